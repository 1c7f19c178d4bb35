//! Where bodies go: files, standard output in the order of the URLs, or nowhere.

use std::fs;
use std::io::{self, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fulmar::bytes::Bytes;
use fulmar::http::Uri;
use tempfile::{NamedTempFile, SpooledTempFile};
use tokio::sync::mpsc;

/// A body that waits for its turn is kept in memory up to this size, and then on disk.
const SPOOLED: usize = 256 * 1024;

/// HTTP/3 hands over a packet at a time, and files are written in pieces of this size.
const WRITE: usize = 32 * 1024;

/// Standard output, written on a thread so that a slow reader never holds up the network.
pub(super) struct Printer {
    pub(super) queue: mpsc::Sender<Print>,
    thread: std::thread::JoinHandle<io::Result<()>>,
}

pub(super) enum Print {
    Bytes(Bytes),
    Spool(SpooledTempFile),
}

impl Printer {
    pub(super) fn new() -> Self {
        let (queue, mut items) = mpsc::channel(64);
        let thread = std::thread::spawn(move || {
            let mut out = io::BufWriter::with_capacity(SPOOLED, io::stdout().lock());
            while let Some(item) = items.blocking_recv() {
                match item {
                    Print::Bytes(bytes) => out.write_all(&bytes)?,
                    Print::Spool(mut spool) => {
                        spool.rewind()?;
                        io::copy(&mut spool, &mut out)?;
                    }
                }
                if items.is_empty() {
                    out.flush()?;
                }
            }
            out.flush()
        });
        Self { queue, thread }
    }

    /// Waits until everything is written.
    pub(super) fn finish(self) -> io::Result<()> {
        drop(self.queue);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// One body's destination.
pub(super) enum Sink {
    Nowhere,
    Stdout(mpsc::Sender<Print>),
    /// Printed when the URLs before it are done.
    Spool(SpooledTempFile),
    /// Takes its name only when whole.
    File(io::BufWriter<NamedTempFile>, PathBuf),
}

impl Sink {
    pub(super) fn spool() -> Self {
        Self::Spool(SpooledTempFile::new(SPOOLED))
    }

    pub(super) fn file(dir: &Path, uri: &Uri) -> Result<Self, String> {
        let path = dir.join(file_name(uri));
        let mut draft = tempfile::Builder::new();
        // The umask narrows this, as for any new file.
        draft.prefix(".fulmar-").permissions(fs::Permissions::from_mode(0o666));
        let draft = draft.tempfile_in(dir).map_err(|error| unwritable(&path, &error))?;
        Ok(Self::File(io::BufWriter::with_capacity(WRITE, draft), path))
    }

    pub(super) async fn write(&mut self, bytes: Bytes) -> Result<(), String> {
        match self {
            Self::Nowhere => Ok(()),
            Self::Stdout(queue) => queue
                .send(Print::Bytes(bytes))
                .await
                .map_err(|_| "standard output is closed".into()),
            Self::Spool(spool) => {
                spool.write_all(&bytes).map_err(|error| unwritable(&std::env::temp_dir(), &error))
            }
            Self::File(draft, path) => {
                draft.write_all(&bytes).map_err(|error| unwritable(path, &error))
            }
        }
    }

    /// The body is whole. Returns it if it is still to be printed.
    pub(super) fn commit(self) -> Result<Option<SpooledTempFile>, String> {
        match self {
            Self::Nowhere | Self::Stdout(_) => Ok(None),
            Self::Spool(spool) => Ok(Some(spool)),
            Self::File(draft, path) => {
                let whole =
                    draft.into_inner().map_err(|failed| unwritable(&path, failed.error()))?;
                whole
                    .persist(&path)
                    .map(|_| None)
                    .map_err(|failed| unwritable(&path, &failed.error))
            }
        }
    }
}

fn unwritable(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}", path.display())
}

/// The last path segment as the URL spells it, as in curl. Escapes are left alone, so no name can
/// leave the folder.
fn file_name(uri: &Uri) -> &str {
    match uri.path().rsplit('/').next() {
        None | Some("" | "." | "..") => "index.html",
        Some(name) => name,
    }
}
