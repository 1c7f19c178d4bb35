//! Orders one HTTP/2 connection's responses by their priority (RFC 9218).
//!
//! The HTTP/2 library sends whatever it has been given in turns. So a response is given no more
//! while one that outranks it still has bytes waiting there.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use fulmar_h3::Priority;
use tokio::time::{Instant, Sleep};

use crate::body::guarded;
use crate::lock::Lock;

/// Bytes that haven't moved for this long hold nobody back: their client may not read them until
/// it has the others. Shorter lets the others in on more links that are merely slow.
const STALLED: Duration = Duration::from_secs(1);

/// See [`Priority::order`].
type Rank = (u8, u64);

#[derive(Default)]
pub(crate) struct Turns(Mutex<Queues>);

#[derive(Default)]
struct Queues {
    /// Chunks that the library holds, and when one last came to an empty queue or left.
    held: BTreeMap<Rank, (usize, Instant)>,
    waiting: Vec<Waker>,
}

/// One response's place.
pub(crate) struct Turn {
    turns: Arc<Turns>,
    rank: Rank,
    timer: Option<Pin<Box<Sleep>>>,
}

/// Counts a chunk until the library has written it.
struct Held(Arc<Turns>, Rank);

impl Turn {
    /// `request` numbers the connection's requests.
    pub(crate) fn new(turns: Arc<Turns>, priority: Priority, request: u64) -> Self {
        Self { turns, rank: priority.order(request), timer: None }
    }

    pub(crate) fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut queues = self.turns.0.locked();
        let moved = queues.held.range(..self.rank).map(|(_, &(_, moved))| moved).max();
        let Some(until) = moved.map(|moved| moved + STALLED) else { return Poll::Ready(()) };
        if until > Instant::now() {
            if !queues.waiting.iter().any(|waker| waker.will_wake(cx.waker())) {
                queues.waiting.push(cx.waker().clone());
            }
            ready!(self.timer.insert(Box::pin(tokio::time::sleep_until(until))).as_mut().poll(cx));
        }
        Poll::Ready(())
    }

    pub(crate) fn count(&self, chunk: Bytes) -> Bytes {
        self.turns.0.locked().held.entry(self.rank).or_insert((0, Instant::now())).0 += 1;
        guarded(chunk, Held(self.turns.clone(), self.rank))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let Queues { held, waiting } = &mut *self.0.0.locked();
        match held.get_mut(&self.1) {
            Some((chunks @ 2.., moved)) => (*chunks, *moved) = (*chunks - 1, Instant::now()),
            _ => {
                held.remove(&self.1);
                waiting.drain(..).for_each(Waker::wake);
            }
        }
    }
}
