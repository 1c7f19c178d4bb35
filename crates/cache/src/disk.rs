//! Entries as files.
//!
//! `URL-VARIANT.entry` holds the body, then the head, then a footer, so that a 304 rewrites only
//! the end. The head is lines of text: the status, the time received in milliseconds, and
//! `name:value` for each header. The footer is the body's length (8 bytes, big-endian), the head's
//! hash (16) and [`MAGIC`]. A file of another version, or a damaged one, is a miss and is deleted.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use crate::head::{Head, MAX_FIELDS, hash};
use crate::index::Key;

/// Its last character is the format's version.
const MAGIC: &[u8; 8] = b"fulmarc1";
const FOOTER: u64 = 32;
const MAX_HEAD: u64 = 1 << 20;
/// A file takes whole blocks.
const BLOCK: u64 = 4096;

#[derive(Debug)]
pub(crate) struct Folder {
    path: PathBuf,
    drafts: AtomicU64,
    _lock: File,
}

/// An entry that is being written. Dropping it deletes the file, unless it was committed.
#[derive(Debug)]
pub(crate) struct Draft {
    pub(crate) file: File,
    path: PathBuf,
}

impl Folder {
    /// Also lists the entries with their sizes, the least recently used first.
    pub(crate) fn open(path: PathBuf) -> io::Result<(Self, Vec<(Key, u64)>)> {
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        let lock = writing().create(true).open(path.join("fulmar-cache.lock"))?;
        // Where the file system has no locks, the cache still works.
        if flock(&lock, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) {
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, "another cache is using it"));
        }
        let mut found = Vec::new();
        for file in fs::read_dir(&path)?.flatten() {
            let name = file.file_name();
            let name = name.to_str().unwrap_or_default();
            if name.starts_with("fulmar-") && name.ends_with(".draft") {
                let _ = fs::remove_file(file.path());
            } else if let (Some(key), Ok(about)) = (parse_name(name), file.metadata()) {
                found.push((about.modified().ok(), key, about.len().next_multiple_of(BLOCK)));
            }
        }
        found.sort_unstable();
        let found = found.into_iter().map(|(_, key, size)| (key, size)).collect();
        Ok((Self { path, drafts: AtomicU64::new(0), _lock: lock }, found))
    }

    pub(crate) fn draft(&self) -> io::Result<Draft> {
        let number = self.drafts.fetch_add(1, Ordering::Relaxed);
        let path = self.path.join(format!("fulmar-{number}.draft"));
        // A phone's system may delete a cache folder at any time.
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        Ok(Draft { file: writing().create(true).truncate(true).open(&path)?, path })
    }

    pub(crate) fn commit(&self, draft: Draft, key: Key) -> io::Result<()> {
        fs::rename(&draft.path, self.entry(key))
    }

    /// The head, the file and the body's length.
    pub(crate) fn read(&self, key: Key) -> Option<(Head, File, u64)> {
        let file = writing().open(self.entry(key)).ok()?;
        let end = file.metadata().ok()?.len().checked_sub(FOOTER)?;
        let mut footer = [0; FOOTER as usize];
        file.read_exact_at(&mut footer, end).ok()?;
        let (length, rest) = footer.split_first_chunk()?;
        let (sum, magic) = rest.split_first_chunk()?;
        let length = u64::from_be_bytes(*length);
        let size = end.checked_sub(length).filter(|&size| magic == MAGIC && size <= MAX_HEAD)?;
        let mut text = vec![0; size as usize];
        file.read_exact_at(&mut text, length).ok()?;
        let intact = hash([&text[..]]) == u128::from_be_bytes(*sum);
        Some((intact.then(|| decode(&text))??, file, length))
    }

    pub(crate) fn remove(&self, key: Key) {
        let _ = fs::remove_file(self.entry(key));
    }

    fn entry(&self, (url, variant): Key) -> PathBuf {
        self.path.join(format!("{url:032x}-{variant:032x}.entry"))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Ends `file` with `head`, after a body of `length` bytes. Returns the room that it takes.
pub(crate) fn write_head(file: &File, length: u64, head: &Head) -> io::Result<u64> {
    let millis = head.received.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
    let mut text = format!("{}\n{millis}", head.status.as_str()).into_bytes();
    for (name, value) in &head.headers {
        text.extend([b"\n", name.as_str().as_bytes(), b":", value.as_bytes()].concat());
    }
    let sum = hash([&text[..]]);
    text.extend([&length.to_be_bytes()[..], &sum.to_be_bytes(), MAGIC].concat());
    file.write_all_at(&text, length)?;
    let end = length + text.len() as u64;
    file.set_len(end)?;
    Ok(end.next_multiple_of(BLOCK))
}

/// The order of use outlives the process as the files' times.
pub(crate) fn touch(file: &File) {
    let _ = file.set_modified(SystemTime::now());
}

/// Whether `file` is still an entry.
pub(crate) fn is_linked(file: &File) -> bool {
    file.metadata().is_ok_and(|about| about.nlink() > 0)
}

fn decode(text: &[u8]) -> Option<Head> {
    let mut lines = text.split(|&byte| byte == b'\n');
    let status = StatusCode::from_bytes(lines.next()?).ok()?;
    let millis = str::from_utf8(lines.next()?).ok()?.parse().ok()?;
    let mut headers = HeaderMap::new();
    for line in lines.take(MAX_FIELDS) {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        headers
            .append(HeaderName::from_bytes(name).ok()?, HeaderValue::try_from(&value[1..]).ok()?);
    }
    let received = UNIX_EPOCH.checked_add(Duration::from_millis(millis))?;
    Some(Head { status, headers, received, sets_cookie: false, name: None })
}

fn parse_name(name: &str) -> Option<Key> {
    let (url, variant) = name.strip_suffix(".entry")?.split_once('-')?;
    let number = |hex: &str| u128::from_str_radix(hex, 16).ok().filter(|_| hex.len() == 32);
    Some((number(url)?, number(variant)?))
}

fn writing() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}
