//! Answers an HTTP/1.1 client that closes its side once it has asked, as `nc` does.
//!
//! Nothing tells that from a client that has left, until a write fails. So the close is kept from
//! hyper, which would cancel the request, only for as long as the response keeps moving.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

use crate::peer::Peer;

/// Longer serves slower origins, and keeps them working for clients that are gone.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct HalfClosable<S> {
    stream: S,
    peer: Arc<Peer>,
    grace: Option<Pin<Box<Sleep>>>,
    /// Since the grace began.
    wrote: bool,
    full: bool,
}

impl<S> HalfClosable<S> {
    pub(super) fn new(stream: S, peer: Arc<Peer>) -> Self {
        Self { stream, peer, grace: None, wrote: false, full: false }
    }

    pub(super) fn into_inner(self) -> S {
        self.stream
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for HalfClosable<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (this, before) = (self.get_mut(), buf.filled().len());
        let result = ready!(Pin::new(&mut this.stream).poll_read(cx, buf));
        let closed = match &result {
            Ok(()) => buf.filled().len() == before,
            Err(error) => error.kind() == ErrorKind::UnexpectedEof,
        };
        // In a tunnel the close is for the other end to hear.
        while closed
            && this.peer.activity().tunnels == 0
            && (this.full || this.peer.activity().in_flight > 0)
        {
            let grace = this.grace.get_or_insert_with(|| {
                this.wrote = false;
                Box::pin(sleep(GRACE))
            });
            ready!(grace.as_mut().poll(cx));
            if !this.full && !this.wrote {
                break;
            }
            this.grace = None;
        }
        Poll::Ready(result)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for HalfClosable<S> {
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
        let polled = Pin::new(&mut self.stream).poll_write_vectored(cx, bufs);
        (self.wrote, self.full) = (true, polled.is_pending());
        polled
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_flush(cx);
        self.full = polled.is_pending();
        polled
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
