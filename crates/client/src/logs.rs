//! Files for debugging, which only an app's own call turns on: qlogs, and the TLS key log.

use std::fmt::Write as _;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fulmar_transport::QlogOpener;

/// What one client writes in all its qlogs: the packets of about half a gigabyte.
pub(crate) const QLOG_LIMIT: u64 = 256 << 20;
/// The length at which a key log is full: over 15,000 connections.
pub(crate) const KEY_LOG_LIMIT: u64 = 16 << 20;

/// A file that takes each write whole or not at all, and none after the first that doesn't fit.
#[derive(Debug)]
pub(crate) struct Log {
    file: File,
    room: Arc<AtomicU64>,
}

impl Log {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let length = bytes.len() as u64;
        let spend = |room: u64| Some(room.saturating_sub(length));
        match self.room.fetch_update(Relaxed, Relaxed, spend) {
            Ok(room) if room >= length => (&self.file).write_all(bytes),
            _ => Err(io::ErrorKind::FileTooLarge.into()),
        }
    }
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The format is RFC 9850's.
impl rustls::KeyLog for Log {
    fn log(&self, label: &str, client_random: &[u8], secret: &[u8]) {
        let mut line = label.to_owned();
        for field in [client_random, secret] {
            line.push(' ');
            field.iter().for_each(|byte| _ = write!(line, "{byte:02x}"));
        }
        line.push('\n');
        // A full log must not fail the handshake.
        let _ = self.append(line.as_bytes());
    }
}

pub(crate) fn qlogs(dir: PathBuf, limit: u64) -> io::Result<QlogOpener> {
    fs::create_dir_all(&dir)?;
    let room = Arc::new(AtomicU64::new(limit));
    Ok(Arc::new(move |id| {
        let path = (room.load(Relaxed) > 0).then(|| dir.join(format!("{id}.sqlog")))?;
        Some(Box::new(Log { file: File::create(path).ok()?, room: room.clone() }))
    }))
}

/// Appends, as other programs that share the file do.
pub(crate) fn key_log(path: &Path, limit: u64) -> io::Result<Log> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.append(true).create(true).open(path)?;
    let found = file.metadata()?;
    #[cfg(unix)]
    if found.is_file() {
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    }
    Ok(Log { file, room: Arc::new(AtomicU64::new(limit.saturating_sub(found.len()))) })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use rustls::KeyLog;

    use super::*;

    #[test]
    fn qlogs_share_one_limit_and_end_with_a_whole_write() {
        let dir = tempfile::tempdir().unwrap();
        let open = qlogs(dir.path().into(), 10).unwrap();
        let mut logs = ["a", "b"].map(|id| open(id).unwrap());
        let taken = [(0, "1234"), (1, "1234"), (0, "567"), (1, "5")]
            .map(|(log, text)| logs[log].write_all(text.as_bytes()).is_ok());
        assert_eq!(taken, [true, true, false, false]);
        assert_eq!(fs::read(dir.path().join("a.sqlog")).unwrap(), b"1234");
        assert!(open("c").is_none());
    }

    #[test]
    fn a_key_log_is_appended_to_up_to_its_limit_and_made_private() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("keys");
        fs::write(&path, "old\n").unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        let log = key_log(&path, 22).unwrap();
        (0..2).for_each(|_| log.log("A", &[1, 2], &[0xab]));
        assert_eq!(fs::read_to_string(&path).unwrap(), "old\nA 0102 ab\n");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    }
}
