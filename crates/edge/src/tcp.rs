//! HTTP/2 and HTTP/1.1 over TLS.

use std::convert::Infallible;
use std::net::{SocketAddr, TcpStream};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use http::Request;
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::gate::Place;
use crate::handler;
use crate::metrics::{Limit, Protocol};
use crate::peer::{Peer, Source};
use crate::state::State;
use crate::turns::Watched;

/// HTTP/1.1 can't announce a close, so in a drain a quiet connection gets this long to make a
/// request that may be on its way. The response then says `Connection: close`.
const HTTP1_GRACE: Duration = Duration::from_secs(1);

/// How long a connection that is ending has for its goodbyes, once its requests are over.
const GOODBYE: Duration = Duration::from_secs(5);

/// This much has left within [`GOODBYE`], even on a slow link.
const SMALL: u64 = 64 << 10;

/// Accepting fails when descriptors run out, and trying again at once would spin.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Deals connections out to the workers in turn, until the drain.
pub(crate) async fn accept(
    state: Arc<State>,
    listener: TcpListener,
    port: u16,
    workers: Vec<Handle>,
) {
    let mut worker = 0;
    let mut deal = |stream: TcpStream, remote: SocketAddr| {
        let address = remote.ip().to_canonical();
        match state.gate.enter(&state.current().site, address) {
            Ok(place) => {
                worker = (worker + 1) % workers.len();
                workers[worker].spawn(serve(
                    state.clone(),
                    stream,
                    place,
                    Source { address, port, worker },
                ));
            }
            Err(limit) => state.metrics.limited(limit),
        }
    };
    let mut draining = pin!(state.draining());
    let mut failing = false;
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut draining => break,
        };
        match accepted.and_then(|(stream, remote)| Ok((stream.into_std()?, remote))) {
            Ok((stream, remote)) => {
                failing = false;
                deal(stream, remote);
            }
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    (state.report)(&format!("can't accept on TCP port {port}: {error}"));
                }
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    // Those that the kernel has already accepted believe that they are connected.
    if let Ok(listener) = listener.into_std() {
        while let Ok((stream, remote)) = listener.accept() {
            deal(stream, remote);
        }
    }
}

fn prepare(stream: TcpStream, idle: Duration) -> std::io::Result<tokio::net::TcpStream> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    // These find a peer that has vanished, or stopped reading, in the middle of a response.
    let probe = (idle / 3).clamp(Duration::from_secs(1), Duration::from_secs(3600));
    let _ = SockRef::from(&stream)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(probe).with_interval(probe));
    #[cfg(target_os = "linux")]
    let _ = SockRef::from(&stream).set_tcp_user_timeout(Some(idle));
    tokio::net::TcpStream::from_std(stream)
}

async fn serve(state: Arc<State>, stream: TcpStream, place: Place, from: Source) -> Option<()> {
    let (tls, limits) = {
        let site = &state.current().site;
        (site.tcp_tls.clone(), site.config.limits.clone())
    };
    let idle = limits.idle_timeout.0;
    let handshake = timeout(idle, TlsAcceptor::from(tls).accept(prepare(stream, idle).ok()?));
    let mut stream = tokio::select! {
        stream = Box::pin(handshake) => stream.ok()?.ok()?,
        () = async { state.draining().await; sleep(GOODBYE).await } => return None,
    };
    let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    let peer = Peer::new(state, place, from, if http2 { Protocol::Http2 } else { Protocol::Http1 });
    let service = {
        let peer = peer.clone();
        service_fn(move |request: Request<Incoming>| {
            peer.activity().uploaded = !request.body().is_end_stream();
            let request = request.map(|body| body.map_err(Into::into).boxed_unsync());
            let response = handler::handle(peer.clone(), request, false);
            async { Ok::<_, Infallible>(response.await) }
        })
    };
    let header_size = limits.header_size.0 as u32;
    if let Some(turns) = peer.turns.clone() {
        let window = limits.upload_window.0 as u32;
        let connection = http2::Builder::new(TokioExecutor::new())
            .max_concurrent_streams(limits.streams)
            .max_header_list_size(header_size)
            .max_pending_accept_reset_streams(limits.resets_per_second as usize)
            .initial_stream_window_size(window)
            .initial_connection_window_size(2 * window)
            .serve_connection(TokioIo::new(Watched(&mut stream, turns)), service);
        let mut connection = Box::pin(connection);
        run(connection.as_mut(), |c| c.graceful_shutdown(), &peer, idle, Duration::ZERO).await;
    } else {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(idle)
            .max_header_size(header_size as usize)
            .max_buf_size((header_size as usize).max(400 << 10))
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = Box::new(connection.with_upgrades());
        run(Pin::new(&mut *connection), |c| c.graceful_shutdown(), &peer, idle, HTTP1_GRACE).await;
        stream = connection.into_parts()?.io.into_inner();
    }
    linger(stream.get_mut().0, &peer, idle).await;
    Some(())
}

/// Waits for a client that may still be sending to close first: the rest of an upload that was
/// answered early, or window updates for a large response. They would meet a closed socket, and the
/// reset would discard the response (RFC 9112 §9.6).
async fn linger(stream: &mut tokio::net::TcpStream, peer: &Peer, idle: Duration) {
    let activity = *peer.activity();
    let downloading = matches!(peer.protocol, Protocol::Http2) && activity.body_bytes > SMALL;
    if (downloading || activity.uploaded) && activity.in_flight == 0 {
        let _ = SockRef::from(&*stream).shutdown(std::net::Shutdown::Write);
        let limit = if downloading { idle } else { GOODBYE };
        let left = limit.saturating_sub(activity.last_ended.elapsed());
        let _ = timeout(left, tokio::io::copy(stream, &mut tokio::io::sink())).await;
    }
}

/// Drives a connection until it ends, or has to.
async fn run<C: Future>(
    mut connection: Pin<&mut C>,
    shut_down: impl FnOnce(Pin<&mut C>),
    peer: &Peer,
    idle: Duration,
    grace: Duration,
) {
    let life = async {
        tokio::select! {
            _ = &mut connection => return,
            () = peer.idle_for(idle) => {}
            () = async { peer.state.draining().await; sleep(grace).await } => {}
        }
        shut_down(connection.as_mut());
        tokio::select! {
            _ = connection => {}
            () = finished(peer, idle) => {}
        }
    };
    tokio::select! {
        () = life => {}
        () = peer.overloaded.notified() => peer.state.metrics.limited(Limit::Resets),
    }
}

/// Waits until requests are over and their last bytes have stopped leaving.
async fn finished(peer: &Peer, idle: Duration) {
    loop {
        let before = peer.memory.sending();
        sleep(if before == 0 { GOODBYE } else { idle }).await;
        // The tail of a large response may still be in the kernel, out of sight.
        let activity = *peer.activity();
        let settled = activity.body_bytes <= SMALL || activity.last_ended.elapsed() >= idle;
        if activity.in_flight == 0 && settled && peer.memory.sending() == before {
            return;
        }
    }
}
