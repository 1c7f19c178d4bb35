//! Shares out the memory that bodies take while they wait for a slow peer.
//!
//! Below half of the limit nobody waits. Above it, connections that hold more than a modest
//! amount wait for their own bytes to drain, which leaves the other half to everyone else. At the
//! limit a connection gets one chunk at a time.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;

/// Enough to keep a phone's link full, so that a connection with no more is never the culprit.
const MODEST: u64 = 256 << 10;

/// An upload this small is never refused.
const SMALL_UPLOAD: u64 = 16 << 10;

/// One connection's part in the total.
pub(crate) struct Account {
    total: Arc<AtomicU64>,
    sending: AtomicU64,
    receiving: AtomicU64,
    waiting: Mutex<Vec<Waker>>,
}

/// Bytes counted until this is dropped.
pub(crate) struct Hold {
    account: Arc<Account>,
    bytes: u64,
    sending: bool,
}

/// A chunk that is counted until the transport lets go of the last of it.
struct Counted {
    chunk: Bytes,
    _hold: Hold,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.chunk
    }
}

impl Account {
    pub(crate) fn new(total: &Arc<AtomicU64>) -> Arc<Self> {
        let (sending, receiving, waiting) = Default::default();
        Arc::new(Self { total: total.clone(), sending, receiving, waiting })
    }

    /// Bytes of responses that the transport still holds.
    pub(crate) fn sending(&self) -> u64 {
        self.sending.load(Relaxed)
    }

    fn has_room(&self, held: &AtomicU64, limit: u64) -> bool {
        let (held, total) = (held.load(Relaxed), self.total.load(Relaxed));
        held == 0 || total < limit / 2 || (total < limit && held < MODEST)
    }

    /// Whether a response would have to wait for this connection's earlier ones.
    pub(crate) fn is_over(&self, limit: u64) -> bool {
        self.total.load(Relaxed) >= limit && self.sending.load(Relaxed) >= MODEST
    }

    /// Ready when this connection may take another chunk of a response.
    pub(crate) fn poll_room(&self, cx: &Context<'_>, limit: u64) -> Poll<()> {
        if self.has_room(&self.sending, limit) {
            return Poll::Ready(());
        }
        // Looking again under the lock misses no release.
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        if self.has_room(&self.sending, limit) {
            return Poll::Ready(());
        }
        if !waiting.iter().any(|waker| waker.will_wake(cx.waker())) {
            waiting.push(cx.waker().clone());
        }
        Poll::Pending
    }

    pub(crate) fn count(self: &Arc<Self>, chunk: Bytes) -> Bytes {
        let hold = self.hold(chunk.len() as u64, true);
        Bytes::from_owner(Counted { chunk, _hold: hold })
    }

    /// Sets aside the window of an upload, if there is room.
    pub(crate) fn reserve(self: &Arc<Self>, window: u64, limit: u64) -> Option<Hold> {
        let fits = self.total.load(Relaxed) < limit && self.has_room(&self.receiving, limit);
        (fits || window <= SMALL_UPLOAD).then(|| self.hold(window, false))
    }

    fn hold(self: &Arc<Self>, bytes: u64, sending: bool) -> Hold {
        self.total.fetch_add(bytes, Relaxed);
        if sending { &self.sending } else { &self.receiving }.fetch_add(bytes, Relaxed);
        Hold { account: self.clone(), bytes, sending }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let Account { total, sending, receiving, waiting } = &*self.account;
        total.fetch_sub(self.bytes, Relaxed);
        if self.sending { sending } else { receiving }.fetch_sub(self.bytes, Relaxed);
        waiting.lock().unwrap_or_else(PoisonError::into_inner).drain(..).for_each(Waker::wake);
    }
}
