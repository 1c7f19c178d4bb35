//! Counts the memory of every body that the cache has gathered, until its last holder lets go.
//! The store can't: a slow client keeps a body alive after it is evicted.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(super) struct Room {
    used: AtomicU64,
    limit: u64,
}

/// One body's part, given back when it is dropped.
pub(super) struct Claim {
    room: Arc<Room>,
    bytes: u64,
}

impl Room {
    pub(super) fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { used: AtomicU64::new(0), limit })
    }

    pub(super) fn claim(self: &Arc<Self>) -> Claim {
        Claim { room: self.clone(), bytes: 0 }
    }
}

impl Claim {
    /// Returns false, and stays as it is, if there is no room.
    pub(super) fn resize(&mut self, bytes: u64) -> bool {
        let Room { used, limit } = &*self.room;
        let resized = |used: u64| (used - self.bytes).checked_add(bytes).filter(|it| it <= limit);
        let fits = used.fetch_update(Relaxed, Relaxed, resized).is_ok();
        if fits {
            self.bytes = bytes;
        }
        fits
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.room.used.fetch_sub(self.bytes, Relaxed);
    }
}
