//! Carries bytes both ways between a CONNECT's stream and a TCP connection. Each way ends by itself,
//! a failure resets both, and neither keeps a buffer while it is idle.
//!
//! The target takes what the edge has received for delivered, and may be gone long before a slow
//! client has it. So its reset waits behind those bytes.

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
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::intake::Intake;
use super::quota::Share;
use crate::asker::Asker;
use crate::body::{Body, BoxError, ClientLeft, guarded};
use crate::lock::Lock;
use crate::metrics::Protocol;

/// Read from the target at a time.
const CHUNK: usize = 32 << 10;

/// A tunnel has no end to wait for, so a drain with no successor ends one that is quiet for this long.
const DRAIN_QUIET: Duration = Duration::from_secs(2);

/// The head start that the target's last bytes get over its reset. QUIC lets go of a short chunk
/// before it has sent it.
const BEFORE_RESET: Duration = Duration::from_millis(200);

/// How long an HTTP/1.1 client may go on sending to a target that has gone. A close would meet those
/// bytes with a reset, which discards what the kernel has yet to deliver (RFC 9112 §9.6).
const LINGER: Duration = Duration::from_secs(5);

struct Tunnel {
    socket: TcpStream,
    /// Each chunk on its way to the client shares this.
    moved: Arc<Mutex<Moved>>,
    /// The socket reports a reset once. If a write was told, reading meets what looks like an end.
    cut: Mutex<Option<io::Error>>,
    asker: Arc<Asker>,
}

/// When bytes last moved.
#[derive(Clone, Copy)]
struct Moved {
    either_way: Instant,
    down: Option<Instant>,
}

/// Goes with a chunk until the transport lets go of it.
struct Underway(Arc<Mutex<Moved>>);

impl Drop for Underway {
    fn drop(&mut self) {
        self.0.locked().either_way = Instant::now();
    }
}

/// Starts on `from_client`, and gives what the target, which is `rtt` away, sends.
pub(super) fn open(
    socket: TcpStream,
    rtt: Duration,
    mut from_client: Body,
    asker: Arc<Asker>,
    shares: Vec<Share>,
) -> Body {
    let intake = Intake::new(Instant::now(), rtt);
    intake.apply(&socket);
    let moved = Arc::new(Mutex::new(Moved { either_way: Instant::now(), down: None }));
    let tunnel = Arc::new(Tunnel { socket, moved, cut: None.into(), asker: asker.clone() });
    let ((ended, read_to_end), (fail, failure)) = (oneshot::channel(), oneshot::channel());
    let body = FromTarget {
        tunnel: Arc::downgrade(&tunnel),
        intake,
        ended: Some(ended),
        failure: Some(failure),
    };
    let open = asker.peer.open_tunnel();
    tokio::spawn(async move {
        let draining = async {
            asker.peer.state.hurried(Duration::ZERO).await;
            tunnel.quiet_for(DRAIN_QUIET).await;
        };
        let result = tokio::select! {
            result = tunnel.carry(&mut from_client, read_to_end) => result,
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
    async fn carry(
        &self,
        from_client: &mut Body,
        read_to_end: oneshot::Receiver<io::Result<()>>,
    ) -> Result<(), BoxError> {
        let downward = async {
            let end = read_to_end.await?;
            while end.is_err() && self.is_delivering() {
                sleep(BEFORE_RESET).await;
            }
            Ok(end?)
        };
        let (whole, ()) = tokio::try_join!(self.upward(from_client), downward)?;
        if !whole && self.asker.peer.protocol == Protocol::Http1 {
            let discard = async { while let Some(Ok(_)) = from_client.frame().await {} };
            let _ = timeout(LINGER, discard).await;
        }
        Ok(())
    }

    fn is_delivering(&self) -> bool {
        Arc::strong_count(&self.moved) > 1
            || self.moved.locked().down.is_some_and(|last| last.elapsed() < BEFORE_RESET)
    }

    /// Says whether the target took it all. Only the client's failure is an error.
    async fn upward(&self, body: &mut Body) -> Result<bool, BoxError> {
        let (asker, memory) = (&self.asker, &self.asker.peer.memory);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| ClientLeft)?;
            let (mut data, mut window) = (frame.into_data().unwrap_or_default(), None);
            while !data.is_empty() {
                match self.try_write(&data) {
                    Ok(written) => {
                        data.advance(written);
                        memory.moved(written as u64);
                        asker.peer.state.metrics.relayed_up.inc_by(written as u64);
                        self.moved.locked().either_way = Instant::now();
                    }
                    Err(ErrorKind::WouldBlock) => {
                        window.get_or_insert_with(|| {
                            memory.request(asker.config.limits.upload_window.0)
                        });
                        self.socket.writable().await?;
                    }
                    Err(_) => return Ok(false),
                }
            }
        }
        // It fails only if the target has reset the connection, which reading will show.
        let _ = SockRef::from(&self.socket).shutdown(Shutdown::Write);
        Ok(true)
    }

    fn try_write(&self, data: &[u8]) -> Result<usize, ErrorKind> {
        let mut cut = self.cut.locked();
        self.socket.try_write(data).map_err(|error| {
            let kind = error.kind();
            // A broken pipe is a reset that came after the target's orderly end.
            if !matches!(kind, ErrorKind::WouldBlock | ErrorKind::BrokenPipe) {
                *cut = Some(error);
            }
            kind
        })
    }

    /// The next chunk, or `None` at the target's orderly end.
    fn poll_read(
        &self,
        cx: &mut Context<'_>,
        intake: &mut Intake,
    ) -> Poll<io::Result<Option<Bytes>>> {
        loop {
            ready!(self.socket.poll_read_ready(cx))?;
            let mut chunk = Vec::with_capacity(CHUNK);
            return Poll::Ready(match self.socket.try_read_buf(&mut chunk) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                Err(error) => Err(error),
                Ok(0) => self.cut.locked().take().map_or(Ok(None), Err),
                Ok(read) => {
                    let now = Instant::now();
                    if intake.on_read(now, read) {
                        intake.apply(&self.socket);
                    }
                    *self.moved.locked() = Moved { either_way: now, down: Some(now) };
                    self.asker.peer.state.metrics.relayed_down.inc_by(read as u64);
                    Ok(Some(guarded(chunk.into_boxed_slice().into(), Underway(self.moved.clone()))))
                }
            });
        }
    }

    async fn quiet_for(&self, limit: Duration) {
        loop {
            let until = self.moved.locked().either_way + limit;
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
    intake: Intake,
    /// Told how reading ended. Dropping it fails the tunnel.
    ended: Option<oneshot::Sender<io::Result<()>>>,
    /// `None` once the body is over.
    failure: Option<oneshot::Receiver<BoxError>>,
}

impl http_body::Body for FromTarget {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some(failure) = &mut self.failure else { return Poll::Ready(None) };
        if let Poll::Ready(failure) = Pin::new(failure).poll(cx) {
            self.failure = None;
            return Poll::Ready(Some(Err(failure.unwrap_or_else(Into::into))));
        }
        let Some(tunnel) = self.tunnel.upgrade().filter(|_| self.ended.is_some()) else {
            return Poll::Pending;
        };
        let end = match ready!(tunnel.poll_read(cx, &mut self.intake)) {
            Ok(Some(chunk)) => return Poll::Ready(Some(Ok(Frame::data(chunk)))),
            end => end.map(drop),
        };
        let orderly = end.is_ok();
        self.ended.take().map(|ended| ended.send(end));
        if !orderly {
            // It comes back as the failure, when its time has come.
            return Poll::Pending;
        }
        self.failure = None;
        Poll::Ready(None)
    }
}
