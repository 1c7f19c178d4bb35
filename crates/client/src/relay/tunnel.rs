//! A byte stream to an origin, on a CONNECT stream to the relay (RFC 9114 §4.4).
//!
//! It can be written to at once, so the TLS hello leaves with the CONNECT and a tunnel costs no
//! round trip of its own. A refusal shows at the first read.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use std::{fmt, io};

use bytes::Bytes;
use fulmar_net as net;
use fulmar_route::{ConnId, Echoes, Failure, FailureKind, TunnelNews};
use http::{HeaderMap, HeaderValue, Method, Request, Response, header};
use http_body::Body;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Notify;

use super::hello::greet_directly;
use super::seat::{Seat, Target};
use crate::driver::report;
use crate::leg::evidence;
use crate::leg::quic;

/// A connection that takes no more requests is found out by trying, and so may its successor be.
const SEATINGS: usize = 3;
/// A direct way that takes longer to connect and answer is no rival.
const ECHO_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Tunnel {
    sender: net::Sender,
    receiver: net::Receiver,
    unread: Bytes,
    /// `None` once the origin has answered.
    opening: Option<Opening>,
    pub(super) carrier: quic::Conn,
    /// Notified when bytes pass.
    pub(super) activity: Arc<Notify>,
    conn: ConnId,
    seat: Seat,
}

#[derive(Default)]
struct Opening {
    /// The first bytes, and when they were written.
    hello: Option<(Bytes, Instant)>,
    /// When the relay said that it had connected.
    accepted: Option<Instant>,
    /// The round trip from the relay to the origin, if the relay states it.
    onward: Option<Duration>,
}

/// Why a tunnel was not opened, inside an [`io::Error`].
#[derive(Debug)]
pub(super) struct Unopened(Failure);

impl Unopened {
    pub(super) fn error(failure: Failure) -> io::Error {
        io::Error::other(Self(failure))
    }

    /// Whether `error` says nothing against the relay.
    pub(super) fn is_blameless(error: &io::Error) -> bool {
        let cause = Self::cause(error).map(|failure| failure.kind);
        matches!(cause, Some(FailureKind::Offline | FailureKind::Unprocessed))
    }

    pub(super) fn cause(error: &io::Error) -> Option<Failure> {
        Some(error.get_ref()?.downcast_ref::<Self>()?.0.clone())
    }
}

impl Tunnel {
    pub(super) async fn open(mut seat: Seat) -> Result<Self, Failure> {
        let target = seat.target.clone();
        let head = connect_request(&target);
        for _ in 0..SEATINGS {
            let (conn, carrier) = seat.carrier().await?;
            if let Ok((sender, receiver)) = carrier.open_stream(&head) {
                let (unread, activity) = Default::default();
                let opening = Some(Opening::default());
                return Ok(Self {
                    sender,
                    receiver,
                    unread,
                    opening,
                    carrier,
                    activity,
                    conn,
                    seat,
                });
            }
            report(&target.core, |state, now| state.router.going_away(now, conn));
            seat = Seat::ask(&target);
        }
        Err(target.blame_relay(Failure::new(FailureKind::Connect, "the relay takes no tunnel")))
    }

    fn poll_accepted(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(Opening { accepted: accepted @ None, onward, .. }) = &mut self.opening {
            let head = ready!(self.receiver.poll_response(cx));
            *onward = head.as_ref().ok().and_then(|head| connect_time(head.headers()));
            let verdict = head.map_err(|error| evidence::failure(&error)).and_then(judge);
            verdict.map_err(|failure| Unopened::error(self.seat.target.blame_relay(failure)))?;
            *accepted = Some(Instant::now());
        }
        Poll::Ready(Ok(()))
    }

    /// Sends the same hello directly, if the router wants to know what the detour costs.
    fn time_both_ways(&self, opening: Opening) -> Option<()> {
        let ((hello, sent), target) = (opening.hello?, self.seat.target.clone());
        // The relay's lookup and connection are paid only once, and a lost packet is no distance.
        let onward = opening.onward.unwrap_or(opening.accepted?.elapsed());
        let relayed = sent.elapsed().min(self.carrier.stats().min_rtt + onward);
        let core = target.core.upgrade()?;
        let (origin, scope) = (&target.origin, target.dialer.scope);
        core.with(|state, now| state.router.wants_echoes(now, origin, scope, relayed)).then(|| {
            core.runtime.spawn(Box::pin(async move {
                let timing = tokio::time::timeout(ECHO_LIMIT, greet_directly(&target, &hello));
                if let Ok(Ok(answer)) = timing.await {
                    target.tell(TunnelNews::Echoes(Echoes { relayed, direct: answer.took }));
                }
            }) as crate::task::Boxed<()>);
        })
    }

    /// A relay that refuses also stops the stream, and the refusal that is read next says more.
    fn written(&self, outcome: Result<(), net::Error>) -> io::Result<()> {
        outcome.or_else(|error| self.opening.as_ref().map(drop).ok_or_else(|| broken(&error)))
    }
}

fn connect_request(target: &Target) -> Request<()> {
    let mut head = Request::new(());
    *head.method_mut() = Method::CONNECT;
    *head.uri_mut() = target.origin.to_string().parse().unwrap_or_default();
    // Tunnels take turns, or one download would hold up every later tunnel.
    head.headers_mut().insert("priority", HeaderValue::from_static("i"));
    let credentials =
        target.core.upgrade().and_then(|core| core.relay.as_ref()?.credentials.clone());
    if let Some(credentials) = credentials {
        head.headers_mut().insert(header::PROXY_AUTHORIZATION, credentials);
    }
    head
}

fn judge(head: Response<()>) -> Result<(), Failure> {
    if head.status().is_success() {
        return Ok(());
    }
    let mut detail = format!("the relay answered {}", head.status());
    if let Some(Ok(cause)) = head.headers().get("proxy-status").map(HeaderValue::to_str) {
        detail += &format!(" ({cause:.200})");
    }
    Err(Failure::new(FailureKind::Connect, detail))
}

/// Whole milliseconds from an edge's `Server-Timing: connect;dur=MS`.
pub(super) fn connect_time(headers: &HeaderMap) -> Option<Duration> {
    let millis = headers.get("server-timing")?.to_str().ok()?.strip_prefix("connect;dur=")?;
    Some(Duration::from_millis(millis.split('.').next()?.parse::<u32>().ok()?.into()))
}

fn broken(error: &net::Error) -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionReset, format!("the relay's tunnel broke: {error}"))
}

impl AsyncRead for Tunnel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_accepted(cx))?;
        let room = buf.remaining();
        // A frame is a packet's worth. An end or an error that follows data comes again.
        while buf.remaining() > 0 {
            if self.unread.is_empty() {
                match Pin::new(&mut self.receiver).poll_frame(cx) {
                    Poll::Ready(Some(Ok(frame))) => {
                        self.unread = frame.into_data().unwrap_or_default()
                    }
                    _ if buf.remaining() < room => break,
                    Poll::Ready(Some(Err(error))) => return Poll::Ready(Err(broken(&error))),
                    Poll::Ready(None) => return Poll::Ready(Ok(())),
                    Poll::Pending => return Poll::Pending,
                }
            }
            let len = self.unread.len().min(buf.remaining());
            buf.put_slice(&self.unread.split_to(len));
        }
        self.opening.take().and_then(|opening| self.time_both_ways(opening));
        self.activity.notify_one();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let ready = ready!(self.sender.poll_ready(cx));
        let data = Bytes::copy_from_slice(buf);
        if let Some(opening) = &mut self.opening {
            opening.hello.get_or_insert_with(|| (data.clone(), Instant::now()));
        }
        let outcome = ready.and_then(|()| self.sender.send_data(data));
        self.activity.notify_one();
        Poll::Ready(self.written(outcome).map(|()| buf.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = self.sender.finish();
        Poll::Ready(self.written(outcome))
    }
}

impl Drop for Tunnel {
    /// One that was given up for the relay's silence must not leave the next on the same connection.
    fn drop(&mut self) {
        if self.opening.is_some() && self.carrier.report().unanswered >= 2 {
            report(&self.seat.target.core, |state, now| state.router.going_away(now, self.conn));
        }
    }
}

impl fmt::Display for Unopened {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.detail)
    }
}

impl std::error::Error for Unopened {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_onward_round_trip_is_read_from_an_edges_timing_alone() {
        let read = |value: &str| {
            let field = ("server-timing".parse().unwrap(), value.parse().unwrap());
            connect_time(&HeaderMap::from_iter([field])).map(|time| time.as_millis())
        };
        assert_eq!(["connect;dur=10.6", "connect;dur=7"].map(read), [Some(10), Some(7)]);
        let others = ["db;dur=1", "connect;dur=-1", "connect;dur=99999999999999999999"];
        assert_eq!(others.map(read), [None; 3]);
    }
}
