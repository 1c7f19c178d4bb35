//! HTTP/3: a task for each connection, and one for each request.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use fulmar_h3::{self as h3, Code};
use fulmar_net::{Accepted, Handshake, Receiver, Sender};
use fulmar_transport::{self as transport, Stats};
use http::{Method, Request, Response};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};

use crate::body::Body;
use crate::config::Limits;
use crate::generation::Live;
use crate::handler;
use crate::lock::Lock;
use crate::metrics::Limit;
use crate::peer::Peer;
use crate::state::SETTLE;

/// How often a connection that sends is looked at. A quiet one never is, even with tunnels or event
/// streams open.
const TICK: Duration = Duration::from_millis(250);

/// What `send_multiple` allows beside bodies: the handshake with its copies; for each request its
/// head, with the copies and repair that a tiny response gets; and the same for each message of a
/// tunnel or an event stream, which may be far smaller than its packet.
const CONNECTION_ALLOWANCE: u64 = 256 << 10;
const REQUEST_ALLOWANCE: u64 = 32 << 10;
const CHUNK_ALLOWANCE: u64 = 512;

/// How far a connection's orderly end has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Ending {
    No,
    /// The client was told, and has until then for requests that it had already made.
    Announced(Instant),
    Refusing,
}

pub(crate) async fn serve(live: Arc<Live>, mut connection: Accepted, peer: Arc<Peer>) {
    let mut watch = Watch { counted: Stats::default(), busy: false, sending: false };
    let mut ending = Ending::No;
    let mut withdrawn = pin!(peer.state.http3_withdrawn());
    let mut reclaimed = pin!(peer.memory.reclaimed());
    let mut tick = pin!(sleep(TICK));
    loop {
        tokio::select! {
            biased;
            () = &mut tick, if watch.sending || ending != Ending::No => {
                let limits = &live.config().limits;
                // Closing would have some clients discard what they have received and not yet read.
                let over = advance(&mut ending, &connection) && !peer.may_be_reading(limits.idle_timeout.0);
                if !watch.look(&connection, &peer, limits) || over {
                    connection.close();
                    break;
                }
                tick.as_mut().reset(Instant::now() + if ending == Ending::No { TICK } else { SETTLE });
            }
            () = &mut reclaimed => {
                connection.close();
                break;
            }
            () = &mut withdrawn, if ending == Ending::No => {
                connection.announce_shutdown();
                // Room for the GOAWAY, or a request that crosses it, to be lost and sent again.
                let rtt = connection.inspect(transport::Connection::stats).rtt;
                ending = Ending::Announced(Instant::now() + (6 * rtt).max(TICK));
            }
            () = peer.stirred.notified(), if watch.busy && !watch.sending => {
                watch.sending = true;
                tick.as_mut().reset(Instant::now() + TICK);
            }
            next = connection.next_request() => {
                let Some((request, sender)) = next else { break };
                watch.busy = true;
                if !std::mem::replace(&mut watch.sending, true) {
                    tick.as_mut().reset(Instant::now() + TICK);
                }
                tokio::spawn(exchange(live.clone(), peer.clone(), request, sender, connection.pending_handshake()));
            }
        }
    }
    if let Some(fulmar_net::Closed::Http3(h3::Closed::Violation(violation))) =
        connection.close_cause()
        && violation.code == Code::H3_EXCESSIVE_LOAD
    {
        peer.state.metrics.limited(Limit::Resets);
    }
    watch.count(&connection, &peer, true);
}

/// Takes the next step of an orderly end, and says whether it was the last.
fn advance(ending: &mut Ending, connection: &Accepted) -> bool {
    match *ending {
        Ending::Announced(until) if Instant::now() >= until => {
            connection.go_away();
            *ending = Ending::Refusing;
            false
        }
        Ending::Refusing => connection.active_requests() == 0,
        _ => false,
    }
}

/// Keeps an eye on a connection while it has requests.
struct Watch {
    /// What the metrics already include.
    counted: Stats,
    /// It has requests in flight.
    busy: bool,
    /// They had bytes under way at the last look, or have stirred since.
    sending: bool,
}

impl Watch {
    /// Says whether the connection may go on.
    fn look(&mut self, connection: &Accepted, peer: &Peer, limits: &Limits) -> bool {
        let before = self.counted.bytes_sent;
        self.count(connection, peer, connection.active_requests() == 0);
        self.sending = self.busy && (self.counted.bytes_sent > before || peer.memory.sending() > 0);
        let (stats, activity) = (&self.counted, *peer.activity());
        let allowed = activity.body_bytes.saturating_mul(limits.send_multiple.into())
            + activity.requests * REQUEST_ALLOWANCE
            + activity.chunks * CHUNK_ALLOWANCE
            + CONNECTION_ALLOWANCE
            + stats.bytes_received;
        if stats.bytes_sent > allowed {
            peer.state.metrics.limited(Limit::SendMultiple);
        }
        stats.bytes_sent <= allowed
    }

    fn count(&mut self, connection: &Accepted, peer: &Peer, at_rest: bool) {
        let stats = connection.inspect(transport::Connection::stats);
        peer.state.metrics.quic_progress(&std::mem::replace(&mut self.counted, stats), &stats);
        if at_rest && std::mem::take(&mut self.busy) {
            peer.state.metrics.quic_path(&stats);
        }
    }
}

async fn exchange(
    live: Arc<Live>,
    peer: Arc<Peer>,
    request: Request<Receiver>,
    sender: Sender,
    mut handshake: Option<Handshake>,
) {
    // RFC 8470 §4: early data may be a replay, which only a finished handshake rules out.
    if let Some(handshake) = handshake.take_if(|_| !request.method().is_safe())
        && handshake.complete().await.is_err()
    {
        return;
    }
    let early = handshake.take().is_some();
    // RFC 9114 §4.4.
    let tunnel = request.method() == Method::CONNECT;
    let failed = if tunnel { Code::H3_CONNECT_ERROR } else { Code::H3_INTERNAL_ERROR };
    let request = request.map(|body| match body.is_end_stream() {
        true => Body::default(),
        false => body.map_err(Into::into).boxed_unsync(),
    });
    let sender = Mutex::new(sender);
    // If this fails, so will the response.
    let inform = |head| drop(sender.locked().send_response(&head));
    let response = tokio::select! {
        biased;
        response = handler::handle(peer, live.current(), request, early, inform) => response,
        _ = poll_fn(|cx| sender.locked().poll_stopped(cx)) => return,
    };
    let mut sender = sender.into_inner().unwrap_or_else(PoisonError::into_inner);
    let (head, body) = response.into_parts();
    if sender.send_response(&Response::from_parts(head, ())).is_ok() {
        // The client learns of a failure from the stream's reset, and the log from the body.
        let _ = sender.send_body_or(body, failed).await;
    }
}
