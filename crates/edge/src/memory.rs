//! Shares out the memory that bodies take while they wait for a slow peer.
//!
//! Below half of the limit nobody waits. Above it, connections that hold more than a modest
//! amount wait for their own bytes to drain, which leaves the other half to everyone else. At the
//! limit a connection gets one chunk at a time. Its small responses are counted apart from its large
//! ones, so that they never wait for those to drain.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;

use crate::body::guarded;
use crate::lock::Lock;

/// Enough to keep a phone's link full, so that a connection with no more is never the culprit.
const MODEST: u64 = 256 << 10;

/// An upload this small is never refused, and a response doesn't wait for larger ones.
const SMALL: u64 = 16 << 10;

#[derive(Clone, Copy)]
enum Use {
    Sending,
    SendingSmall,
    Receiving,
    ReadAhead,
}

impl Use {
    fn response(length: u64) -> Self {
        if length <= SMALL { Self::SendingSmall } else { Self::Sending }
    }
}

/// One connection's part in the total.
pub(crate) struct Account {
    total: Arc<AtomicU64>,
    /// By [`Use`].
    held: [AtomicU64; 4],
    waiting: Mutex<Vec<Waker>>,
}

/// Bytes counted until this is dropped.
pub(crate) struct Hold {
    account: Arc<Account>,
    bytes: u64,
    of: Use,
}

impl Account {
    pub(crate) fn new(total: &Arc<AtomicU64>) -> Arc<Self> {
        let (held, waiting) = Default::default();
        Arc::new(Self { total: total.clone(), held, waiting })
    }

    fn held(&self, of: Use) -> u64 {
        self.held[of as usize].load(Relaxed)
    }

    /// Bytes of responses that the transport still holds.
    pub(crate) fn sending(&self) -> u64 {
        self.held(Use::Sending) + self.held(Use::SendingSmall)
    }

    fn has_room(&self, of: Use, limit: u64) -> bool {
        let (held, total) = (self.held(of), self.total.load(Relaxed));
        held == 0 || total < limit / 2 || (total < limit && held < MODEST)
    }

    /// Whether a response would have to wait for this connection's earlier ones.
    pub(crate) fn is_over(&self, limit: u64) -> bool {
        self.total.load(Relaxed) >= limit && self.sending() + self.held(Use::ReadAhead) >= MODEST
    }

    /// Ready when this connection may take another chunk of a response, known to have at least
    /// `length` bytes.
    pub(crate) fn poll_room(&self, cx: &Context<'_>, length: u64, limit: u64) -> Poll<()> {
        let of = Use::response(length);
        if self.has_room(of, limit) {
            return Poll::Ready(());
        }
        // Looking again under the lock misses no release.
        let mut waiting = self.waiting.locked();
        if self.has_room(of, limit) {
            return Poll::Ready(());
        }
        if !waiting.iter().any(|waker| waker.will_wake(cx.waker())) {
            waiting.push(cx.waker().clone());
        }
        Poll::Pending
    }

    /// Counts a chunk against the room that was found for the same `length`.
    pub(crate) fn count(self: &Arc<Self>, chunk: Bytes, length: u64) -> Bytes {
        let hold = self.hold(chunk.len() as u64, Use::response(length));
        guarded(chunk, hold)
    }

    /// Counts what an origin may have sent that nobody has read yet.
    pub(crate) fn read_ahead(self: &Arc<Self>, bytes: u64) -> Hold {
        self.hold(bytes, Use::ReadAhead)
    }

    /// Sets aside the window of an upload, if there is room.
    pub(crate) fn reserve(self: &Arc<Self>, window: u64, limit: u64) -> Option<Hold> {
        let fits = self.total.load(Relaxed) < limit && self.has_room(Use::Receiving, limit);
        (fits || window <= SMALL).then(|| self.hold(window, Use::Receiving))
    }

    fn hold(self: &Arc<Self>, bytes: u64, of: Use) -> Hold {
        self.total.fetch_add(bytes, Relaxed);
        self.held[of as usize].fetch_add(bytes, Relaxed);
        Hold { account: self.clone(), bytes, of }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let Account { total, held, waiting } = &*self.account;
        total.fetch_sub(self.bytes, Relaxed);
        held[self.of as usize].fetch_sub(self.bytes, Relaxed);
        waiting.locked().drain(..).for_each(Waker::wake);
    }
}
