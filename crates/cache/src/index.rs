//! Which entries there are, how large, and which was used longest ago.

use std::collections::BTreeMap;

/// The hashes of a URL, and of the request's values for the response's `Vary`.
pub(crate) type Key = (u128, u128);

/// The requests that may have an entry: all, or those whose headers have this hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Audience(pub(crate) u128);

impl Audience {
    pub(crate) const EVERYONE: Self = Self(0);

    /// Each audience has its own variants. Those of one URL stay side by side, to be dropped at once.
    pub(crate) fn key(self, url: u128, variant: u128) -> Key {
        (url ^ (self.0 & AUDIENCE_BITS), variant ^ self.0)
    }
}

const AUDIENCE_BITS: u128 = u64::MAX as u128;

/// A lookup tries each variant of its URL, so `Vary: Cookie` must not breed them without end.
const MAX_VARIANTS: usize = 8;

#[derive(Debug)]
pub(crate) struct Index<T> {
    slots: BTreeMap<Key, Slot<T>>,
    by_use: BTreeMap<u64, Key>,
    clock: u64,
    size: u64,
    capacity: u64,
}

#[derive(Debug)]
struct Slot<T> {
    value: T,
    size: u64,
    used: u64,
}

impl<T> Index<T> {
    pub(crate) fn new(capacity: u64) -> Self {
        Self { slots: BTreeMap::new(), by_use: BTreeMap::new(), clock: 0, size: 0, capacity }
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn keys(&self) -> Vec<Key> {
        self.slots.keys().copied().collect()
    }

    pub(crate) fn get(&self, key: Key) -> Option<&T> {
        self.slots.get(&key).map(|slot| &slot.value)
    }

    /// Every variant, for every audience.
    pub(crate) fn of_url(&self, url: u128) -> Vec<Key> {
        let all = (url & !AUDIENCE_BITS, 0)..=(url | AUDIENCE_BITS, u128::MAX);
        self.slots.range(all).map(|(&key, _)| key).collect()
    }

    /// The most recently used comes first.
    pub(crate) fn variants(&self, url: u128) -> Vec<Key> {
        let mut slots: Vec<_> = self.slots.range((url, 0)..=(url, u128::MAX)).collect();
        slots.sort_unstable_by_key(|(_, slot)| std::cmp::Reverse(slot.used));
        slots.into_iter().map(|(&key, _)| key).collect()
    }

    pub(crate) fn touch(&mut self, key: Key) {
        let Some(slot) = self.slots.get_mut(&key) else { return };
        self.clock += 1;
        self.by_use.remove(&std::mem::replace(&mut slot.used, self.clock));
        self.by_use.insert(self.clock, key);
    }

    /// Returns the keys that had to go, among them `key` itself if it can never fit.
    pub(crate) fn insert(&mut self, key: Key, value: T, size: u64) -> Vec<Key> {
        self.remove(key);
        if size > self.capacity {
            return vec![key];
        }
        let mut evicted: Vec<_> = self.variants(key.0).into_iter().skip(MAX_VARIANTS - 1).collect();
        evicted.iter().for_each(|&key| self.remove(key));
        while self.size > self.capacity - size
            && let Some((_, &oldest)) = self.by_use.first_key_value()
        {
            self.remove(oldest);
            evicted.push(oldest);
        }
        self.clock += 1;
        self.size += size;
        self.slots.insert(key, Slot { value, size, used: self.clock });
        self.by_use.insert(self.clock, key);
        evicted
    }

    pub(crate) fn remove(&mut self, key: Key) {
        if let Some(slot) = self.slots.remove(&key) {
            self.by_use.remove(&slot.used);
            self.size -= slot.size;
        }
    }
}
