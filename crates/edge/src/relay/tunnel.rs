//! Carries bytes both ways between a CONNECT's stream and a TCP connection. Each way ends by itself,
//! a failure resets both, and neither keeps a buffer while it is idle.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http_body::Frame;
use http_body_util::BodyExt;
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::quota::Share;
use crate::asker::Asker;
use crate::body::{Body, BoxError};
use crate::lock::Lock;

/// Read from the target at a time, and what the kernel may hold of it. The responses in a tunnel
/// come in order, so an urgent one waits behind all that was read ahead. Less would slow a far target.
const CHUNK: usize = 32 << 10;
const READ_AHEAD: usize = 128 << 10;

/// A tunnel has no end to wait for, so a drain with no successor ends one that is quiet for this long.
const DRAIN_QUIET: Duration = Duration::from_secs(2);

struct Tunnel {
    socket: TcpStream,
    moved: Mutex<Instant>,
    asker: Arc<Asker>,
}

/// Starts on `from_client`, and gives what the target sends.
pub(super) fn open(
    socket: TcpStream,
    from_client: Body,
    asker: Arc<Asker>,
    shares: Vec<Share>,
) -> Body {
    let _ = SockRef::from(&socket).set_recv_buffer_size(READ_AHEAD);
    let tunnel = Arc::new(Tunnel { socket, moved: Instant::now().into(), asker: asker.clone() });
    let ((ended, read_to_end), (fail, failure)) = (oneshot::channel(), oneshot::channel());
    let body = FromTarget { tunnel: Arc::downgrade(&tunnel), ended: Some(ended), failure };
    let open = asker.peer.open_tunnel();
    tokio::spawn(async move {
        let downward = async { read_to_end.await.map_err(BoxError::from) };
        let draining = async {
            asker.peer.state.hurried(Duration::ZERO).await;
            tunnel.quiet_for(DRAIN_QUIET).await;
        };
        let result = tokio::select! {
            result = async { tokio::try_join!(tunnel.upward(from_client), downward) } => result.map(drop),
            () = tunnel.quiet_for(asker.config.relay.idle_timeout.0) => Err("the tunnel was idle".into()),
            () = draining => Err("the edge is draining".into()),
        };
        if let Err(error) = result {
            let _ = SockRef::from(&tunnel.socket).set_linger(Some(Duration::ZERO));
            let _ = fail.send(error);
        }
        drop((shares, open));
    });
    body.boxed_unsync()
}

impl Tunnel {
    async fn upward(&self, mut body: Body) -> Result<(), BoxError> {
        let (asker, memory) = (&self.asker, &self.asker.peer.memory);
        while let Some(frame) = body.frame().await {
            let (mut data, mut window) = (frame?.into_data().unwrap_or_default(), None);
            while !data.is_empty() {
                match self.socket.try_write(&data) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {
                        window.get_or_insert_with(|| {
                            memory.request(asker.config.limits.upload_window.0)
                        });
                        self.socket.writable().await?;
                    }
                    written => {
                        let written = written?;
                        data.advance(written);
                        memory.moved(written as u64);
                        asker.peer.state.metrics.relayed_up.inc_by(written as u64);
                        *self.moved.locked() = Instant::now();
                    }
                }
            }
        }
        // It fails only if the target has reset the connection, which reading will show.
        let _ = SockRef::from(&self.socket).shutdown(Shutdown::Write);
        Ok(())
    }

    fn poll_read(&self, cx: &mut Context<'_>) -> Poll<io::Result<Bytes>> {
        loop {
            ready!(self.socket.poll_read_ready(cx))?;
            let mut chunk = Vec::with_capacity(CHUNK);
            match self.socket.try_read_buf(&mut chunk) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => {
                    *self.moved.locked() = Instant::now();
                    self.asker.peer.state.metrics.relayed_down.inc_by(chunk.len() as u64);
                    return Poll::Ready(read.map(|_| chunk.into_boxed_slice().into()));
                }
            }
        }
    }

    async fn quiet_for(&self, limit: Duration) {
        loop {
            let until = *self.moved.locked() + limit;
            if until <= Instant::now() {
                return;
            }
            sleep_until(until).await;
        }
    }
}

struct FromTarget {
    /// A client that reads nothing must not keep the target waiting once the tunnel has failed.
    tunnel: Weak<Tunnel>,
    /// Told of an orderly end. Dropping it fails the tunnel.
    ended: Option<oneshot::Sender<()>>,
    failure: oneshot::Receiver<BoxError>,
}

impl http_body::Body for FromTarget {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.ended.is_none() {
            return Poll::Ready(None);
        }
        if let Poll::Ready(failure) = Pin::new(&mut self.failure).poll(cx) {
            self.ended = None;
            return Poll::Ready(Some(Err(failure.unwrap_or_else(Into::into))));
        }
        let chunk = ready!(self.tunnel.upgrade().ok_or("the tunnel has closed")?.poll_read(cx))?;
        if chunk.is_empty() {
            self.ended.take().map(|ended| ended.send(()));
        }
        Poll::Ready((!chunk.is_empty()).then(|| Ok(Frame::data(chunk))))
    }
}
