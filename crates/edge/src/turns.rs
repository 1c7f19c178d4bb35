//! Orders one HTTP/2 connection's responses by their priority (RFC 9218).
//!
//! The HTTP/2 library sends whatever it has been given in turns. So a response is given no more
//! while one that outranks it has bytes there, unless those wait only for the client to read.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use fulmar_h3::Priority;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep};

use crate::body::guarded;
use crate::lock::Lock;

/// Bytes that stay this long while the socket has room are held by their stream's window. Longer
/// leaves the link idle behind a slow reader; shorter lets others in between two writes.
const UNREAD: Duration = Duration::from_millis(20);

/// See [`Priority::order`].
type Rank = (u8, u64);

#[derive(Default)]
pub(crate) struct Turns(Mutex<Queues>);

#[derive(Default)]
struct Queues {
    /// Chunks that the library holds, and when one last came to an empty queue or left.
    held: BTreeMap<Rank, (usize, Instant)>,
    socket_full: bool,
    /// By request.
    waiting: BTreeMap<u64, Waker>,
}

impl Queues {
    fn wake(&mut self) {
        std::mem::take(&mut self.waiting).into_values().for_each(Waker::wake);
    }
}

/// One response's place.
pub(crate) struct Turn {
    turns: Arc<Turns>,
    rank: Rank,
    request: u64,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Turn {
    /// `request` numbers the connection's requests.
    pub(crate) fn new(turns: Arc<Turns>, priority: Priority, request: u64) -> Self {
        Self { turns, rank: priority.order(request), request, timer: None }
    }

    pub(crate) fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut queues = self.turns.0.locked();
        let moved = queues.held.range(..self.rank).map(|(_, &(_, moved))| moved).max();
        let Some(until) = moved.map(|moved| moved + UNREAD) else { return Poll::Ready(()) };
        queues.waiting.insert(self.request, cx.waker().clone());
        if queues.socket_full {
            return Poll::Pending;
        }
        if until > Instant::now() {
            ready!(self.timer.insert(Box::pin(tokio::time::sleep_until(until))).as_mut().poll(cx));
        }
        Poll::Ready(())
    }

    pub(crate) fn count(&self, chunk: Bytes) -> Bytes {
        self.turns.0.locked().held.entry(self.rank).or_insert((0, Instant::now())).0 += 1;
        guarded(chunk, Held(self.turns.clone(), self.rank))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.turns.0.locked().waiting.remove(&self.request);
    }
}

/// Counts a chunk until the library has written it.
struct Held(Arc<Turns>, Rank);

impl Drop for Held {
    fn drop(&mut self) {
        let mut queues = self.0.0.locked();
        match queues.held.get_mut(&self.1) {
            Some((chunks @ 2.., moved)) => (*chunks, *moved) = (*chunks - 1, Instant::now()),
            _ => {
                queues.held.remove(&self.1);
                queues.wake();
            }
        }
    }
}

/// A connection's socket, which tells its [`Turns`] when it is full.
pub(crate) struct Watched<S>(pub(crate) S, pub(crate) Arc<Turns>);

impl<S> Watched<S> {
    fn note<T>(&self, polled: Poll<T>) -> Poll<T> {
        let mut queues = self.1.0.locked();
        if std::mem::replace(&mut queues.socket_full, polled.is_pending()) && polled.is_ready() {
            queues.wake();
        }
        polled
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.0).poll_write_vectored(cx, bufs);
        self.note(polled)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.0).poll_flush(cx);
        self.note(polled)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
