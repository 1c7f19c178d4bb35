//! The state folder: `state.json` for what was learnt, `policy.json` and `launch.json`.
//!
//! Files are replaced whole, so a reader needs no lock. Writers take one, and merge what another
//! process wrote. Trouble here costs one warning, and never a request.

use std::fs::{self, File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fulmar_route::{Memory, MemoryError, Policy};
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

const STATE: &str = "state.json";
const POLICY: &str = "policy.json";
const LAUNCH: &str = "launch.json";

pub(crate) type Warn = Arc<dyn Fn(&str) + Send + Sync>;

pub(crate) struct Store {
    dir: PathBuf,
    warn: Warn,
    warned: AtomicBool,
    turn: Mutex<()>,
    /// `flock` itself, since std's file locks don't work on Android before Rust 1.98.
    try_lock: fn(&File) -> Result<(), Errno>,
}

impl Store {
    pub(crate) fn new(dir: PathBuf, warn: Warn) -> Self {
        let try_lock = |file: &File| flock(file, FlockOperation::NonBlockingLockExclusive);
        Self { dir, warn, warned: AtomicBool::new(false), turn: Mutex::new(()), try_lock }
    }

    /// Keeps this client's writes in the order of the changes that they record.
    pub(crate) fn in_turn(&self, change_and_write: impl FnOnce()) {
        let _turn = crate::lock(&self.turn);
        change_and_write();
    }

    /// What is stored. If nothing usable is, `fresh` is stored, so that its install ID lasts.
    pub(crate) fn load(&self, fresh: Memory) -> Memory {
        match self.read(STATE, Memory::MAX_LEN).map(|json| Memory::parse(&json)) {
            Ok(Ok(stored)) => stored,
            _ => self.save(fresh),
        }
    }

    /// Merges `memory` into the file, and returns the result.
    pub(crate) fn save(&self, mut memory: Memory) -> Memory {
        let written = self.locked(|suffix| {
            match self.read(STATE, Memory::MAX_LEN).map(|json| Memory::parse(&json)) {
                Ok(Ok(stored)) => {
                    let ours = std::mem::replace(&mut memory, stored);
                    memory.merge(ours);
                }
                Ok(Err(newer @ MemoryError::Newer(_))) => return Err(io::Error::other(newer)),
                Ok(Err(damaged)) => self.warn("starting afresh with", STATE, &damaged),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
            self.replace(STATE, suffix, &memory.to_json())
        });
        if let Err(error) = written {
            self.warn("not keeping state in", STATE, &error);
        }
        memory
    }

    pub(crate) fn load_policy(&self) -> Option<Policy> {
        let policy = self.read(POLICY, Policy::MAX_LEN);
        match policy.and_then(|json| Policy::parse(&json).map_err(io::Error::other)) {
            Ok(policy) => return Some(policy),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => self.warn("ignoring", POLICY, &error),
        }
        None
    }

    pub(crate) fn save_policy(&self, json: &[u8]) {
        if let Err(error) = self.locked(|suffix| self.replace(POLICY, suffix, json)) {
            self.warn("not keeping the policy in", POLICY, &error);
        }
    }

    /// Empty if there is none.
    pub(crate) fn load_launch(&self) -> Vec<u8> {
        self.read(LAUNCH, crate::launch::MAX_LEN).unwrap_or_default()
    }

    pub(crate) fn save_launch(&self, json: &[u8]) {
        if let Err(error) = self.locked(|suffix| self.replace(LAUNCH, suffix, json)) {
            self.warn("not keeping the warm start in", LAUNCH, &error);
        }
    }

    pub(crate) fn forget_launch(&self) {
        match fs::remove_file(self.dir.join(LAUNCH)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                self.warn("unable to delete", LAUNCH, &error)
            }
            _ => {}
        }
    }

    /// Reads one byte past `limit` at most, which is enough for the parser to refuse it.
    fn read(&self, name: &str, limit: usize) -> io::Result<Vec<u8>> {
        let path = self.dir.join(name);
        // Opening a pipe would wait for ever.
        if !fs::metadata(&path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn replace(&self, name: &str, suffix: &str, bytes: &[u8]) -> io::Result<()> {
        let draft = self.dir.join(format!("{name}.{suffix}"));
        let written = create_private(&draft)
            .and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_data()))
            .and_then(|()| fs::rename(&draft, self.dir.join(name)));
        if written.is_err() {
            // The first error is the one to report.
            let _ = fs::remove_file(&draft);
        }
        written
    }

    /// Waits two seconds at most, since the holder may be a suspended app. `work` gets a suffix
    /// for its draft that no other writer is using.
    fn locked(&self, work: impl FnOnce(&str) -> io::Result<()>) -> io::Result<()> {
        fs::create_dir_all(&self.dir)?;
        let file = create_private(&self.dir.join("lock"))?;
        for _ in 0..200 {
            match (self.try_lock)(&file) {
                Ok(()) => return work("tmp"),
                Err(Errno::WOULDBLOCK | Errno::INTR) => {
                    std::thread::sleep(Duration::from_millis(10))
                }
                // Where there are no locks, a race loses one side's news and nothing else.
                Err(_) => return work(&format!("{:016x}.tmp", RandomState::new().hash_one(()))),
            }
        }
        Err(io::Error::other("another process keeps it locked"))
    }

    fn warn(&self, consequence: &str, name: &str, cause: &dyn std::error::Error) {
        if self.warned.swap(true, Ordering::Relaxed) {
            return;
        }
        (self.warn)(&format!("{consequence} {}: {cause}", self.dir.join(name).display()));
    }
}

/// The state names the hosts that were visited, so only its owner may read it.
fn create_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(true).open(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four writers, as of four processes, that start at once. Returns the IDs that they began with.
    fn race(dir: &Path, adjust: fn(&mut Store)) -> Vec<String> {
        let start = std::sync::Barrier::new(4);
        let writer = |n: usize| {
            let mut store = Store::new(dir.into(), Arc::new(|line| panic!("{line}")));
            adjust(&mut store);
            start.wait();
            let memory = store.load(Memory::new("x".repeat(1 + 20 * n)));
            for _ in 0..25 {
                store.save(memory.clone());
            }
            memory.install_id().to_owned()
        };
        std::thread::scope(|scope| {
            let writers = [0, 1, 2, 3].map(|n| scope.spawn(move || writer(n)));
            writers.map(|writer| writer.join().unwrap()).into()
        })
    }

    #[test]
    fn writers_that_start_together_agree_on_one_install() {
        let ids = race(tempfile::tempdir().unwrap().path(), |_| {});
        assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
    }

    #[test]
    fn without_locks_no_writer_finds_a_torn_file() {
        let dir = tempfile::tempdir().unwrap();
        let ids = race(dir.path(), |store| store.try_lock = |_| Err(Errno::NOSYS));
        let stored = Memory::parse(&fs::read(dir.path().join(STATE)).unwrap()).unwrap();
        assert!(ids.iter().any(|id| id == stored.install_id()));
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2, "a draft was left");
    }
}
