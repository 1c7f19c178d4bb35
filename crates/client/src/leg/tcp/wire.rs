//! A connection to a server, read to its end however rudely the server closes it.
//!
//! - A server may answer before it has read the request, and close. A failed write then must not
//!   hide the response (RFC 9112 §9.5), so it is reported only once all has been read.
//! - Many close TLS with no `close_notify`. A length, chunks and frames show a cut by themselves.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub(super) struct Wire {
    io: Box<dyn Io>,
    unwritable: Option<ErrorKind>,
}

impl Wire {
    pub(super) fn new(io: Box<dyn Io>) -> Self {
        Self { io, unwritable: None }
    }

    /// `all` is what `write` gives when it succeeds in full.
    fn write<T>(
        &mut self,
        all: T,
        write: impl FnOnce(Pin<&mut dyn Io>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if self.unwritable.is_none() {
            match ready!(write(Pin::new(&mut *self.io))) {
                Err(error) => self.unwritable = Some(error.kind()),
                done => return Poll::Ready(done),
            }
        }
        Poll::Ready(Ok(all))
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        Poll::Ready(match ready!(Pin::new(&mut self.io).poll_read(cx, buf)) {
            Ok(()) if buf.filled().len() > before => Ok(()),
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error),
            // The kernel reports a reset only once, and a write may have taken that.
            _ => match self.unwritable {
                None | Some(ErrorKind::BrokenPipe) => Ok(()),
                Some(kind) => Err(kind.into()),
            },
        })
    }
}

impl AsyncWrite for Wire {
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
        self.write(bufs.iter().map(|buf| buf.len()).sum(), |io| io.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write((), |io| io.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write((), |io| io.poll_shutdown(cx))
    }
}
