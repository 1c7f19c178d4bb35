//! A TCP connection on the metered link, which ends with the budget.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use fulmar_net::Hold;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// The last field has the payload that no record has had yet.
pub(super) struct Counted(pub(super) TcpStream, pub(super) Hold, pub(super) Arc<AtomicU64>);

impl Counted {
    /// Headers and ACKs can't be seen from here, and come to about a sixteenth more.
    fn spend(&self, bytes: usize) -> io::Result<()> {
        self.2.fetch_add(bytes as u64, Relaxed);
        let barred = || io::Error::other("the metered link may no longer be used");
        self.1.spend(bytes + bytes / 16).then_some(()).ok_or_else(barred)
    }
}

impl AsyncRead for Counted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.spend(0)?;
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(cx, buf))?;
        let _ = self.spend(buf.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Counted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.spend(0)?;
        Pin::new(&mut self.0).poll_write(cx, buf).map_ok(|len| {
            let _ = self.spend(len);
            len
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
