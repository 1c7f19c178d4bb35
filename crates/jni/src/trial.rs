//! Shows in a file whether this library's code is running, so that the next run can tell a death
//! in here from any other. `CrashGuard.kt` writes the file and reads it.
//!
//! Its first byte is `1` while any thread is inside, and `0` while all wait or are in Java.

use std::cell::Cell;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::lock::lock;

/// How many stretches of work are shown, at two small writes each. They cover a run's first
/// handshakes and responses, where a library that doesn't suit the device would crash.
const STRETCHES: u32 = 1000;

static RUNNING: AtomicBool = AtomicBool::new(false);
static TRIAL: Mutex<Option<Trial>> = Mutex::new(None);

thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });

struct Trial {
    file: File,
    threads: u32,
    stretches: u32,
}

impl Trial {
    /// A thread has entered or left. Returns whether the trial goes on.
    fn count(&mut self, entered: bool) -> bool {
        self.threads = if entered { self.threads + 1 } else { self.threads.saturating_sub(1) };
        self.stretches += u32::from(entered);
        let goes_on = self.stretches <= STRETCHES;
        // A full disk costs the guard and nothing else.
        let _ = self.file.write_at(if goes_on && self.threads > 0 { b"1" } else { b"0" }, 0);
        goes_on
    }
}

/// Takes over the file at `path`. It is called once, before any other work.
pub(crate) fn begin(path: &str) {
    if let Ok(file) = OpenOptions::new().write(true).open(path) {
        let _ = file.write_at(b"0", 0);
        *lock(&TRIAL) = Some(Trial { file, threads: 0, stretches: 0 });
        RUNNING.store(true, Ordering::Relaxed);
    }
}

/// Says where this thread is from now on, and returns where it was.
pub(crate) fn set_inside(inside: bool) -> bool {
    if !RUNNING.load(Ordering::Relaxed) {
        return false;
    }
    let was = INSIDE.replace(inside);
    if was != inside && lock(&TRIAL).take_if(|trial| !trial.count(inside)).is_some() {
        RUNNING.store(false, Ordering::Relaxed);
    }
    was
}

/// Runs `work` with this thread counted as inside, or as not.
pub(crate) fn with_inside<T>(inside: bool, work: impl FnOnce() -> T) -> T {
    let was = set_inside(inside);
    let result = work();
    set_inside(was);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_counts_only_while_a_thread_is_inside_and_only_at_first() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "1 rest").unwrap();
        let read = || std::fs::read_to_string(&file).unwrap();
        begin(file.path().to_str().unwrap());
        assert_eq!(read(), "0 rest");
        with_inside(true, || {
            assert_eq!(with_inside(false, read), "0 rest");
            std::thread::spawn(|| with_inside(true, || ())).join().unwrap();
            assert_eq!(read(), "1 rest");
        });
        assert_eq!(read(), "0 rest");
        let shown = (0..2 * STRETCHES).filter(|_| with_inside(true, read) == "1 rest").count();
        assert_eq!(shown as u32, STRETCHES - 3);
    }
}
