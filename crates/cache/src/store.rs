//! Keeps entries within the capacity, wherever their bytes are.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use bytes::Bytes;
use http::HeaderMap;

use crate::config::Config;
use crate::disk::{self, Draft, Folder};
use crate::head::Head;
use crate::index::{Audience, Index, Key};

/// About what an entry in memory takes besides its bytes: the index and a header table.
const OVERHEAD: u64 = 1024;

/// A memory cache's entry. A disk cache has `None` in its index.
type Resident = Option<Arc<(Head, Bytes)>>;

#[derive(Debug)]
pub(crate) struct Store {
    pub(crate) config: Config,
    index: Mutex<Index<Resident>>,
    folder: Option<Folder>,
    /// The bytes that all fillings hold.
    arriving: AtomicU64,
    /// How often it was cleared. A filling from before is not kept.
    epoch: AtomicU64,
}

/// A stored body. It stays readable if its entry is evicted.
#[derive(Debug, Clone)]
pub struct Body(Source);

#[derive(Debug, Clone)]
enum Source {
    Memory(Bytes),
    Disk(Arc<File>, u64),
}

/// A response that is being stored. Dropping it stores nothing.
#[derive(Debug)]
pub struct Filling {
    store: Arc<Store>,
    pub(crate) key: Key,
    pub(crate) head: Head,
    epoch: u64,
    length: u64,
    /// `None` once it has given up.
    sink: Option<Sink>,
}

#[derive(Debug)]
enum Sink {
    Memory(Vec<u8>),
    Disk(Draft),
}

impl Store {
    pub(crate) fn memory(config: Config) -> Self {
        let index = Mutex::new(Index::new(config.capacity));
        Self { config, index, folder: None, arriving: 0.into(), epoch: 0.into() }
    }

    pub(crate) fn disk(dir: PathBuf, config: Config) -> io::Result<Self> {
        let (folder, entries) = Folder::open(dir)?;
        let store = Self { folder: Some(folder), ..Self::memory(config) };
        for (key, size) in entries {
            store.insert(&mut store.index(), key, None, size);
        }
        Ok(store)
    }

    pub(crate) fn is_on_disk(&self) -> bool {
        self.folder.is_some()
    }

    pub(crate) fn size(&self) -> u64 {
        self.index().size()
    }

    pub(crate) fn find(
        &self,
        url: u128,
        audience: Audience,
        request: &HeaderMap,
    ) -> Option<(Key, Head, Body)> {
        let variants = self.index().variants(audience.key(url, 0).0);
        variants.into_iter().find_map(|key| {
            let Some((head, body)) = self.read(key) else {
                self.remove(key);
                return None;
            };
            (audience.key(url, head.variant(request)) == key).then(|| {
                self.index().touch(key);
                if let Source::Disk(file, _) = &body.0 {
                    disk::touch(file);
                }
                (key, head, body)
            })
        })
    }

    /// Gives `body` a new head, unless the entry that was `received` then has been replaced or
    /// dropped meanwhile.
    pub(crate) fn refresh(&self, key: Key, received: SystemTime, head: &Head, body: &Body) {
        let mut index = self.index();
        match (&body.0, index.get(key)) {
            (Source::Memory(bytes), Some(Some(entry)))
                // All empty bodies have one address.
                if entry.1.as_ptr() == bytes.as_ptr() && entry.0.received == received =>
            {
                self.keep(&mut index, key, head, bytes.clone());
            }
            (Source::Disk(file, length), Some(_)) if disk::is_linked(file) => {
                // A head that was written in part fails its hash at the next lookup.
                if let Ok(size) = disk::write_head(file, *length, head) {
                    self.insert(&mut index, key, None, size);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn remove(&self, key: Key) {
        self.remove_all(&mut self.index(), [key]);
    }

    pub(crate) fn remove_url(&self, url: u128) {
        let mut index = self.index();
        let keys = index.of_url(url);
        self.remove_all(&mut index, keys);
    }

    pub(crate) fn remove_named(&self, matches: impl Fn(&str) -> bool) -> usize {
        let mut index = self.index();
        let name = |key| index.get(key)?.as_ref()?.0.name.as_deref();
        let mut keys = index.keys();
        keys.retain(|&key| name(key).is_none_or(&matches));
        self.remove_all(&mut index, keys.iter().copied());
        keys.len()
    }

    pub(crate) fn clear(&self) {
        let mut index = self.index();
        self.epoch.fetch_add(1, Relaxed);
        let keys = index.keys();
        self.remove_all(&mut index, keys);
    }

    fn read(&self, key: Key) -> Option<(Head, Body)> {
        let Some(folder) = &self.folder else {
            let entry = self.index().get(key)?.clone()?;
            return Some((entry.0.clone(), Body(Source::Memory(entry.1.clone()))));
        };
        let (head, file, length) = folder.read(key)?;
        Some((head, Body(Source::Disk(Arc::new(file), length))))
    }

    fn keep(&self, index: &mut Index<Resident>, key: Key, head: &Head, body: Bytes) {
        let size = OVERHEAD + head.size() + body.len() as u64;
        self.insert(index, key, Some(Arc::new((head.detached(), body))), size);
    }

    fn insert(&self, index: &mut Index<Resident>, key: Key, entry: Resident, size: u64) {
        let evicted = index.insert(key, entry, size);
        self.remove_all(index, evicted);
    }

    fn remove_all(&self, index: &mut Index<Resident>, keys: impl IntoIterator<Item = Key>) {
        for key in keys {
            index.remove(key);
            self.folder.iter().for_each(|folder| folder.remove(key));
        }
    }

    fn index(&self) -> MutexGuard<'_, Index<Resident>> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Body {
    /// Its length in bytes.
    pub fn len(&self) -> u64 {
        match &self.0 {
            Source::Memory(bytes) => bytes.len() as u64,
            Source::Disk(_, length) => *length,
        }
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Up to `max` bytes from `offset` on: none at or past the end.
    pub fn read_at(&self, offset: u64, max: usize) -> io::Result<Bytes> {
        let offset = offset.min(self.len());
        let count = (self.len() - offset).min(max as u64) as usize;
        match &self.0 {
            Source::Memory(bytes) => Ok(bytes.slice(offset as usize..offset as usize + count)),
            Source::Disk(file, _) => {
                let mut buffer = vec![0; count];
                file.read_exact_at(&mut buffer, offset)?;
                Ok(buffer.into())
            }
        }
    }
}

impl Default for Body {
    fn default() -> Self {
        Self(Source::Memory(Bytes::new()))
    }
}

impl Filling {
    pub(crate) fn new(store: Arc<Store>, key: Key, head: Head) -> Option<Self> {
        if head.content_length().is_some_and(|length| length > store.config.max_body) {
            return None;
        }
        let sink = match &store.folder {
            Some(folder) => Sink::Disk(folder.draft().ok()?),
            None => Sink::Memory(Vec::new()),
        };
        Some(Self {
            epoch: store.epoch.load(Relaxed),
            store,
            key,
            head,
            length: 0,
            sink: Some(sink),
        })
    }

    /// Adds the body's next bytes. Returns false once it has given up: the body is too long, too
    /// much is arriving at once, or the disk is full.
    pub fn push(&mut self, bytes: &[u8]) -> bool {
        let (config, count) = (&self.store.config, bytes.len() as u64);
        let Some(sink) = &mut self.sink else { return false };
        self.length += count;
        let arriving = self.store.arriving.fetch_add(count, Relaxed) + count;
        let fits = self.length <= config.max_body && arriving <= config.capacity;
        let written = fits
            && match sink {
                Sink::Memory(buffer) => buffer.write_all(bytes).is_ok(),
                Sink::Disk(draft) => draft.file.write_all(bytes).is_ok(),
            };
        if !written {
            self.sink = None;
            self.store.arriving.fetch_sub(std::mem::take(&mut self.length), Relaxed);
        }
        written
    }

    /// The body has ended. Returns whether it was stored; one that falls short of its
    /// `Content-Length` is not.
    pub fn finish(mut self) -> bool {
        let kept = match self.sink.take().filter(|_| self.is_whole(self.length)) {
            Some(Sink::Memory(buffer)) => self.keep(&self.head, buffer.into_boxed_slice().into()),
            Some(Sink::Disk(draft)) => self.commit(draft, self.length),
            None => None,
        };
        kept.is_some()
    }

    /// In place of [`push`](Self::push) and [`finish`](Self::finish), for a proxy that gathers the
    /// body itself: stores `body`, in memory without a copy. [`Cache::purge`](crate::Cache::purge)
    /// will know it by `name`.
    pub fn finish_with(&self, name: &str, body: Bytes) -> bool {
        let length = body.len() as u64;
        let kept = match &self.store.folder {
            _ if length > self.store.config.max_body || !self.is_whole(length) => None,
            None => self.keep(&Head { name: Some(name.into()), ..self.head.clone() }, body),
            Some(folder) => folder.draft().ok().and_then(|mut draft| {
                draft.file.write_all(&body).ok()?;
                self.commit(draft, length)
            }),
        };
        kept.is_some()
    }

    fn is_whole(&self, length: u64) -> bool {
        self.head.content_length().is_none_or(|declared| declared == length)
    }

    /// Whether the cache has not been cleared since it began.
    pub(crate) fn is_current(&self) -> bool {
        self.store.epoch.load(Relaxed) == self.epoch
    }

    fn index(&self) -> Option<MutexGuard<'_, Index<Resident>>> {
        Some(self.store.index()).filter(|_| self.is_current())
    }

    fn keep(&self, head: &Head, body: Bytes) -> Option<()> {
        self.store.keep(&mut *self.index()?, self.key, head, body);
        Some(())
    }

    fn commit(&self, draft: Draft, length: u64) -> Option<()> {
        let size = disk::write_head(&draft.file, length, &self.head).ok()?;
        // Or a power cut could leave a sound head after a body of zeros.
        draft.file.sync_data().ok()?;
        let mut index = self.index()?;
        self.store.folder.as_ref()?.commit(draft, self.key).ok()?;
        self.store.insert(&mut index, self.key, None, size);
        Some(())
    }
}

impl Drop for Filling {
    fn drop(&mut self) {
        self.store.arriving.fetch_sub(self.length, Relaxed);
    }
}
