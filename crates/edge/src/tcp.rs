//! HTTP/2 and HTTP/1.1 on one connection, from its first request to its close.

mod connect;
mod half_close;
mod http2;
pub(crate) mod targets;

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::header::HOST;
use http::{HeaderValue, Method, Request, Version};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::server::TlsStream;

use self::connect::{Reply, Switch};
use self::half_close::HalfClosable;
use self::targets::Escaping;
use crate::config::Limits;
use crate::gate::Place;
use crate::generation::Live;
use crate::handler;
use crate::metrics::Protocol;
use crate::peer::{Peer, Source};
use crate::proxy::MAX_FIELDS;
use crate::state::Phase;
use crate::turns::Watched;

/// HTTP/1.1 can't announce a close, so in a drain a quiet connection gets this long to make a
/// request that may be on its way. The response then says `Connection: close`. With a successor
/// there is no hurry, and it gets as long as ever.
const HTTP1_GRACE: Duration = Duration::from_secs(1);

/// How long a connection that is ending has for its goodbyes, once its requests are over.
pub(crate) const GOODBYE: Duration = Duration::from_secs(5);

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
        let name = name_of(stream.get_ref().0, stream.get_ref().1.server_name());
        if let Some((mut stream, end)) = serve_http1(live, stream, name, &peer, limits).await {
            close(stream.get_mut().0, end, &peer, limits).await;
        }
        return;
    };
    let opening =
        Box::pin(http2::Connection::open(Watched(&mut stream, turns), live, &peer, limits));
    let Some(mut connection) = (tokio::select! {
        opened = timeout(limits.idle_timeout.0, opening) => opened.ok().flatten(),
        () = peer.state.hurried(GOODBYE) => None,
    }) else {
        return;
    };
    let (draining, shut_down) = (peer.state.reached(Phase::Draining), http2::Connection::shut_down);
    let end = run(&mut *connection, shut_down, draining, &peer, limits).await;
    drop(connection);
    close(stream.get_mut().0, end.err().unwrap_or(End::Orderly), &peer, limits).await;
}

pub(crate) async fn serve_plain(live: &Arc<Live>, stream: TcpStream, place: Place, from: Source) {
    let (peer, limits) =
        (Peer::new(live.state.clone(), place, from, Protocol::Http1), &live.config().limits);
    let name = name_of(&stream, None);
    if let Some((mut stream, end)) = serve_http1(live, stream, name, &peer, limits).await {
        close(&mut stream, end, &peer, limits).await;
    }
}

/// The host of an HTTP/1.0 request that names none, as a balancer's health check may not.
fn name_of(stream: &TcpStream, server_name: Option<&str>) -> Option<HeaderValue> {
    let address = || Some(stream.local_addr().ok()?.to_string());
    server_name.map(str::to_owned).or_else(address)?.try_into().ok()
}

/// Gives the stream back, unless a tunnel has taken it.
async fn serve_http1<S>(
    live: &Arc<Live>,
    stream: S,
    name: Option<HeaderValue>,
    peer: &Arc<Peer>,
    limits: &Limits,
) -> Option<(S, End)>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (stream, cursor) = Escaping::new(HalfClosable::new(stream, peer.clone()));
    let chunkless = AtomicBool::new(false);
    let answer = |mut request: Request<Incoming>| {
        cursor.follow(&request);
        peer.activity().uploaded = !request.body().is_end_stream();
        chunkless.store(request.version() == Version::HTTP_10, Relaxed);
        if let Some(name) = name.as_ref().filter(|_| request.version() == Version::HTTP_10) {
            request.headers_mut().entry(HOST).or_insert_with(|| name.clone());
        }
        let upgrade =
            (request.method() == Method::CONNECT).then(|| hyper::upgrade::on(&mut request));
        let (switch, rest) = upgrade.map(Switch::new).unzip();
        let request =
            request.map(|body| rest.unwrap_or_else(|| body.map_err(Into::into).boxed_unsync()));
        // Hyper sends 100 by itself, and can send no other 1xx.
        let response = handler::handle(peer.clone(), live.current(), request, false, drop);
        let switch = switch.map(|switch| (switch, peer.clone()));
        async {
            let response = response.await;
            let switch = switch.filter(|_| response.status().is_success());
            Ok::<_, Infallible>(response.map(|body| match switch {
                Some((switch, peer)) => switch.divert(body, peer),
                None => Reply(Some(body)),
            }))
        }
    };
    let header_size = limits.header_size.0 as usize;
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.idle_timeout.0)
        .max_headers(MAX_FIELDS)
        .max_header_size(header_size)
        .max_buf_size(header_size.max(400 << 10))
        .preserve_header_case(true)
        .serve_connection(TokioIo::new(stream), service_fn(answer));
    let (mut connection, draining) =
        (Box::new(connection.with_upgrades()), peer.state.hurried(HTTP1_GRACE));
    let ran = run(&mut *connection, |c| Pin::new(c).graceful_shutdown(), draining, peer, limits);
    let end = match ran.await {
        // Without chunks, only a reset tells a body that was cut from one that has ended.
        Ok(Err(error)) if error.is_user() && chunkless.load(Relaxed) => End::Reset,
        Ok(_) => End::Orderly,
        Err(end) => end,
    };
    Some((connection.into_parts()?.io.into_inner().into_inner().into_inner(), end))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Orderly,
    Reset,
}

/// Waits for a client that may still be sending to close first: the rest of an upload that was
/// answered early, or window updates for a large response. They would meet a closed socket, and the
/// reset would discard the response (RFC 9112 §9.6).
async fn close(stream: &mut TcpStream, end: End, peer: &Peer, limits: &Limits) {
    if end == End::Reset {
        // A reset frees the kernel's buffers too.
        let _ = SockRef::from(&*stream).set_linger(Some(Duration::ZERO));
        return;
    }
    let activity = *peer.activity();
    let downloading =
        peer.protocol == Protocol::Http2 && peer.may_be_reading(limits.longest_pause());
    if (downloading || activity.uploaded) && activity.in_flight == 0 {
        let _ = SockRef::from(&*stream).shutdown(std::net::Shutdown::Write);
        let limit = if downloading { limits.longest_pause() } else { GOODBYE };
        let left = limit.saturating_sub(activity.last_ended.elapsed());
        let _ = timeout(left, tokio::io::copy(stream, &mut tokio::io::sink())).await;
    }
}

/// Drives a connection until it ends, or says how it is to be ended.
async fn run<C: Future + Unpin>(
    connection: &mut C,
    shut_down: impl FnOnce(&mut C),
    draining: impl Future<Output = ()>,
    peer: &Peer,
    limits: &Limits,
) -> Result<C::Output, End> {
    let life = async {
        tokio::select! {
            output = &mut *connection => return Ok(output),
            () = peer.idle_for(limits.idle_timeout.0) => {}
            () = draining => {}
        }
        shut_down(connection);
        tokio::select! {
            output = connection => Ok(output),
            () = finished(peer, limits.idle_timeout.0) => Err(End::Orderly),
        }
    };
    tokio::select! {
        end = life => end,
        () = peer.expelled() => Err(End::Reset),
    }
}

/// Waits until requests are over and their last bytes have left.
async fn finished(peer: &Peer, idle: Duration) {
    loop {
        sleep(GOODBYE).await;
        // The tail of a large response may still be in the kernel, out of sight.
        let at_rest = peer.activity().in_flight == 0 && peer.memory.sending() == 0;
        if at_rest && !peer.may_be_reading(idle) {
            return;
        }
    }
}
