//! Shares out the memory that bodies take while they wait for a slow peer.
//!
//! Below half of the limit nobody waits. Above it, connections that hold more than a modest
//! amount wait for their own bytes to drain, which leaves the other half to everyone else. Above
//! three quarters, those that hold the most are closed, unless they drain briskly. At the limit a connection
//! gets one chunk at a time. Its small responses are counted apart from its large ones, so that
//! they never wait for those to drain.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::body::guarded;
use crate::config::Limits;
use crate::lock::Lock;
use crate::metrics::{Limit, Metrics};

/// Enough to keep a phone's link full, so that a connection with no more is never the culprit.
const MODEST: u64 = 256 << 10;

/// A response this small doesn't wait for larger ones.
const SMALL: u64 = 16 << 10;

/// A connection that passes on an eighth of what it holds within this time is never closed for
/// memory. At the limit it has a quarter as long.
const SLUGGISH: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Use {
    Sending,
    SendingSmall,
    /// A response's buffers, which may be full, out of our sight.
    Buffers,
    /// Requests' heads and bodies.
    Requests,
}

impl Use {
    fn response(length: u64) -> Self {
        if length <= SMALL { Self::SendingSmall } else { Self::Sending }
    }

    fn is_sending(self) -> bool {
        matches!(self, Self::Sending | Self::SendingSmall)
    }
}

/// All connections' accounts.
#[derive(Default)]
pub(crate) struct Budget {
    total: AtomicU64,
    accounts: Mutex<Vec<Weak<Account>>>,
}

impl Budget {
    pub(crate) fn used(&self) -> u64 {
        self.total.load(Relaxed)
    }

    pub(crate) fn open_account(self: &Arc<Self>) -> Arc<Account> {
        let (held, closed, closing) = Default::default();
        let now = Instant::now();
        let pace = Mutex::new(Pace { last: now, since: now, moved: 0, waiting: Vec::new() });
        let account = Arc::new(Account { budget: self.clone(), held, pace, closed, closing });
        self.accounts.locked().push(Arc::downgrade(&account));
        account
    }

    pub(crate) fn is_pressed(&self, limits: &Limits) -> bool {
        self.used() > limits.buffer_memory.0 / 4 * 3
    }

    /// Closes connections that have taken nothing for too long, and as many more as it takes to
    /// end the pressure.
    pub(crate) fn reclaim(&self, limits: &Limits, metrics: &Metrics) {
        let accounts: Vec<_> = {
            let mut accounts = self.accounts.locked();
            accounts.retain(|account| account.strong_count() > 0);
            let keep = accounts.len() * 4;
            accounts.shrink_to(keep);
            accounts.iter().filter_map(Weak::upgrade).filter(|it| it.blamed() > 0).collect()
        };
        let (now, limit) = (Instant::now(), limits.buffer_memory.0);
        let grace = if self.used() >= limit { SLUGGISH / 4 } else { SLUGGISH };
        let mut holders = Vec::new();
        for account in accounts.iter().filter(|account| !account.closed.load(Relaxed)) {
            let Pace { last, since, .. } = *account.pace.locked();
            match account.sending() > 0 && now - last >= limits.longest_pause() {
                true => account.close(Limit::SendTimeout, metrics),
                false => holders.push((account.blamed(), now - since, account)),
            }
        }
        // Among those of about one size, the longest to hold it.
        holders.sort_unstable_by_key(|&(held, age, _)| (held.checked_ilog2(), age));
        let mut kept: u64 = holders.iter().map(|holder| holder.0).sum();
        while kept > limit / 4 * 3
            && let Some((held, age, account)) = holders.pop()
        {
            // One that is spared drains or turns sluggish soon, so no smaller one goes in its place.
            if age >= grace {
                account.close(Limit::BufferMemory, metrics);
            }
            kept -= held;
        }
    }
}

/// One connection's part in the total.
pub(crate) struct Account {
    budget: Arc<Budget>,
    /// By [`Use`].
    held: [AtomicU64; 4],
    pace: Mutex<Pace>,
    closed: AtomicBool,
    closing: Notify,
}

struct Pace {
    /// When bytes last left, or began to wait.
    last: Instant,
    /// When an eighth of all that is held had last moved, and what has since.
    since: Instant,
    moved: u64,
    waiting: Vec<Waker>,
}

/// Bytes counted until this is dropped.
pub(crate) struct Hold {
    account: Arc<Account>,
    bytes: u64,
    of: Use,
}

impl Account {
    fn held(&self, of: Use) -> u64 {
        self.held[of as usize].load(Relaxed)
    }

    /// Bytes of responses that the transport still holds.
    pub(crate) fn sending(&self) -> u64 {
        self.held(Use::Sending) + self.held(Use::SendingSmall)
    }

    fn holding(&self) -> u64 {
        self.sending() + self.held(Use::Buffers) + self.held(Use::Requests)
    }

    /// What closing it would free. Responses' buffers are empty while the client keeps up.
    fn blamed(&self) -> u64 {
        if self.sending() > 0 { self.holding() } else { self.held(Use::Requests) }
    }

    fn close(&self, limit: Limit, metrics: &Metrics) {
        metrics.limited(limit);
        self.closed.store(true, Relaxed);
        self.closing.notify_one();
    }

    /// Waits until the connection must end, to give back its memory.
    pub(crate) async fn reclaimed(&self) {
        self.closing.notified().await;
    }

    fn has_room(&self, of: Use, limit: u64) -> bool {
        let (held, total) = (self.held(of), self.budget.used());
        held == 0 || total < limit / 2 || (total < limit && held < MODEST)
    }

    /// Whether a request would have to wait for this connection's earlier ones.
    pub(crate) fn is_over(&self, limit: u64) -> bool {
        self.budget.used() >= limit && self.holding() >= MODEST
    }

    /// Ready when this connection may take another chunk of a response, known to have at least
    /// `length` bytes.
    pub(crate) fn poll_room(&self, cx: &Context<'_>, length: u64, limit: u64) -> Poll<()> {
        let of = Use::response(length);
        if self.has_room(of, limit) {
            return Poll::Ready(());
        }
        // Looking again under the lock misses no release.
        let waiting = &mut self.pace.locked().waiting;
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

    /// Counts what a library's buffers may hold of a response.
    pub(crate) fn buffers(self: &Arc<Self>, bytes: u64) -> Hold {
        self.hold(bytes, Use::Buffers)
    }

    /// Counts what a request's head or body may take.
    pub(crate) fn request(self: &Arc<Self>, bytes: u64) -> Hold {
        self.hold(bytes, Use::Requests)
    }

    /// Notes that so many bytes were passed on.
    pub(crate) fn moved(&self, bytes: u64) {
        let mut pace = self.pace.locked();
        (pace.last, pace.moved) = (Instant::now(), pace.moved + bytes);
        if pace.moved >= self.blamed() / 8 {
            (pace.since, pace.moved) = (pace.last, 0);
        }
        pace.waiting.drain(..).for_each(Waker::wake);
    }

    fn hold(self: &Arc<Self>, bytes: u64, of: Use) -> Hold {
        let (before, starts) = (self.blamed(), of.is_sending() && self.sending() == 0);
        if before == 0 || starts {
            // The age of a few heads, such as an event stream's, isn't held against what follows.
            self.moved(if before < MODEST { before } else { 0 });
        }
        self.budget.total.fetch_add(bytes, Relaxed);
        self.held[of as usize].fetch_add(bytes, Relaxed);
        Hold { account: self.clone(), bytes, of }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.account.budget.total.fetch_sub(self.bytes, Relaxed);
        self.account.held[self.of as usize].fetch_sub(self.bytes, Relaxed);
        if self.of.is_sending() {
            self.account.moved(self.bytes);
        }
    }
}
