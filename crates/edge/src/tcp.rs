//! HTTP/2 and HTTP/1.1 on one connection, from its first request to its close.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::server::TlsStream;

use crate::config::Limits;
use crate::gate::Place;
use crate::generation::Live;
use crate::handler;
use crate::metrics::Protocol;
use crate::peer::{Peer, Source};
use crate::state::Phase;
use crate::turns::Watched;
use crate::visit::Outgoing;

/// HTTP/1.1 can't announce a close, so in a drain a quiet connection gets this long to make a
/// request that may be on its way. The response then says `Connection: close`. With a successor
/// there is no hurry, and it gets as long as ever.
const HTTP1_GRACE: Duration = Duration::from_secs(1);

/// How long a connection that is ending has for its goodbyes, once its requests are over.
pub(crate) const GOODBYE: Duration = Duration::from_secs(5);

/// This much has left within [`GOODBYE`], even on a slow link.
const SMALL: u64 = 64 << 10;

pub(crate) async fn serve(
    live: &Arc<Live>,
    mut stream: TlsStream<TcpStream>,
    place: Place,
    from: Source,
) {
    let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    let protocol = if http2 { Protocol::Http2 } else { Protocol::Http1 };
    let (peer, limits) =
        (Peer::new(live.state.clone(), place, from, protocol), &live.config().limits);
    let Some(turns) = peer.turns.clone() else {
        if let Some((mut stream, end)) = serve_http1(live, stream, &peer, limits).await {
            close(stream.get_mut().0, end, &peer, limits).await;
        }
        return;
    };
    let window = limits.upload_window.0 as u32;
    let connection = http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(limits.streams)
        .max_header_list_size(limits.header_size.0 as u32)
        .max_pending_accept_reset_streams(limits.resets_per_second as usize)
        .initial_stream_window_size(window)
        .initial_connection_window_size(2 * window)
        .serve_connection(
            TokioIo::new(Watched(&mut stream, turns)),
            service_fn(|r| answer(live, &peer, r)),
        );
    let draining = peer.state.reached(Phase::Draining);
    let end =
        run(Box::pin(connection).as_mut(), |c| c.graceful_shutdown(), draining, &peer, limits)
            .await;
    close(stream.get_mut().0, end, &peer, limits).await;
}

pub(crate) async fn serve_plain(live: &Arc<Live>, stream: TcpStream, place: Place, from: Source) {
    let (peer, limits) =
        (Peer::new(live.state.clone(), place, from, Protocol::Http1), &live.config().limits);
    if let Some((mut stream, end)) = serve_http1(live, stream, &peer, limits).await {
        close(&mut stream, end, &peer, limits).await;
    }
}

/// Gives the stream back, unless a tunnel has taken it.
async fn serve_http1<S>(
    live: &Arc<Live>,
    stream: S,
    peer: &Arc<Peer>,
    limits: &Limits,
) -> Option<(S, End)>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let header_size = limits.header_size.0 as usize;
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.idle_timeout.0)
        .max_header_size(header_size)
        .max_buf_size(header_size.max(400 << 10))
        .serve_connection(TokioIo::new(stream), service_fn(|r| answer(live, peer, r)));
    let (mut connection, draining) =
        (Box::new(connection.with_upgrades()), peer.state.hurried(HTTP1_GRACE));
    let end =
        run(Pin::new(&mut *connection), |c| c.graceful_shutdown(), draining, peer, limits).await;
    Some((connection.into_parts()?.io.into_inner(), end))
}

fn answer(
    live: &Live,
    peer: &Arc<Peer>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response<Outgoing>, Infallible>> + use<> {
    peer.activity().uploaded = !request.body().is_end_stream();
    let request = request.map(|body| body.map_err(Into::into).boxed_unsync());
    let response = handler::handle(peer.clone(), live.current(), request, false);
    async { Ok(response.await) }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Orderly,
    Expelled,
}

/// Waits for a client that may still be sending to close first: the rest of an upload that was
/// answered early, or window updates for a large response. They would meet a closed socket, and the
/// reset would discard the response (RFC 9112 §9.6).
async fn close(stream: &mut TcpStream, end: End, peer: &Peer, limits: &Limits) {
    if end == End::Expelled {
        // A reset frees the kernel's buffers too.
        let _ = SockRef::from(&*stream).set_linger(Some(Duration::ZERO));
        return;
    }
    let activity = *peer.activity();
    let downloading = matches!(peer.protocol, Protocol::Http2) && activity.body_bytes > SMALL;
    if (downloading || activity.uploaded) && activity.in_flight == 0 {
        let _ = SockRef::from(&*stream).shutdown(std::net::Shutdown::Write);
        let limit = if downloading { limits.longest_pause() } else { GOODBYE };
        let left = limit.saturating_sub(activity.last_ended.elapsed());
        let _ = timeout(left, tokio::io::copy(stream, &mut tokio::io::sink())).await;
    }
}

/// Drives a connection until it ends, or has to.
async fn run<C: Future>(
    mut connection: Pin<&mut C>,
    shut_down: impl FnOnce(Pin<&mut C>),
    draining: impl Future<Output = ()>,
    peer: &Peer,
    limits: &Limits,
) -> End {
    let life = async {
        tokio::select! {
            _ = &mut connection => return,
            () = peer.idle_for(limits.idle_timeout.0) => {}
            () = draining => {}
        }
        shut_down(connection.as_mut());
        tokio::select! {
            _ = connection => {}
            () = finished(peer, limits.idle_timeout.0) => {}
        }
    };
    tokio::select! {
        () = life => End::Orderly,
        () = peer.expelled() => End::Expelled,
    }
}

/// Waits until requests are over and their last bytes have left.
async fn finished(peer: &Peer, idle: Duration) {
    loop {
        sleep(GOODBYE).await;
        // The tail of a large response may still be in the kernel, out of sight.
        let activity = *peer.activity();
        let settled = activity.body_bytes <= SMALL || activity.last_ended.elapsed() >= idle;
        if activity.in_flight == 0 && settled && peer.memory.sending() == 0 {
            return;
        }
    }
}
