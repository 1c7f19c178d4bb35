//! HTTP/3: an endpoint for each worker and address, and a task for each connection.

use std::future::poll_fn;
use std::net::UdpSocket;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fulmar_h3::{self as h3, Code};
use fulmar_net::{Accepted, Handshake, Inlet, Receiver, Sender, Server};
use fulmar_transport::{self as transport, Admission, Datagram, Listener, Stats};
use http::header::EXPECT;
use http::{Request, Response, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use crate::body::Body;
use crate::connection_id::Layout;
use crate::error::Error;
use crate::handler;
use crate::metrics::{Limit, Protocol};
use crate::peer::{Peer, Source};
use crate::site::Site;
use crate::state::{SETTLE, State};

/// How often a connection with requests in flight is looked at. An idle one never is.
const TICK: Duration = Duration::from_millis(250);

/// What `send_multiple` allows beside bodies: the handshake with its copies, and for each request
/// its head, with the copies and repair that a tiny response gets.
const CONNECTION_ALLOWANCE: u64 = 256 << 10;
const REQUEST_ALLOWANCE: u64 = 32 << 10;

/// One worker's endpoint on one address.
pub(crate) struct Endpoint {
    server: Arc<Server>,
    stamp: Stamp,
}

#[derive(Clone)]
struct Stamp {
    layout: Layout,
    worker: u8,
}

impl Stamp {
    fn apply(&self, listener: &Listener) -> Listener {
        let Self { layout, worker } = self.clone();
        listener.clone().connection_ids(layout.len(), move |id| layout.stamp(worker, id))
    }
}

impl Endpoint {
    pub(crate) fn reconfigure(&self, state: &State, listener: &Listener) {
        self.server.reconfigure(self.stamp.apply(listener), limits(&state.current().site));
    }
}

fn limits(site: &Site) -> h3::Limits {
    let limits = &site.config.limits;
    h3::Limits { field_section: limits.header_size.0, resets_per_second: limits.resets_per_second }
}

/// What all endpoints share, so that each honours the others' address tokens.
pub(crate) fn listener(state: &Arc<State>, site: &Site) -> Result<Listener, Error> {
    let (sending, limits) = (&site.config.transport, &site.config.limits);
    let window = limits.upload_window.0 as u32;
    let config = transport::Config::default()
        .controller(sending.controller.clone())
        .repair(sending.repair)
        .copies(sending.copies)
        .idle_timeout(limits.idle_timeout.0)
        .max_streams(limits.streams)
        .stream_window(window)
        .connection_window(2 * window);
    let listener = Listener::new(site.quic_tls.clone(), config);
    let state = state.clone();
    Ok(listener.map_err(|error| Error::system("set up QUIC", error))?.admit(move |arrival| {
        if !state.serves_http3() {
            return Admission::Refuse;
        }
        let (admission, limit) = state.gate.admit(&state.current().site, arrival);
        limit.into_iter().for_each(|limit| state.metrics.limited(limit));
        admission
    }))
}

/// Serves each of one address's sockets on a worker.
pub(crate) fn listen(
    state: &Arc<State>,
    workers: &[Handle],
    sockets: Vec<UdpSocket>,
    port: u16,
    layout: &Layout,
    reset_secret: [u8; 32],
) -> Result<Vec<Endpoint>, Error> {
    let failed = |error| Error::system("serve HTTP/3", error);
    let site = &state.current().site;
    let listener = listener(state, site)?.reset_secret(reset_secret);
    let mut endpoints = Vec::new();
    for worker in 0..sockets.len() {
        let stamp = Stamp { layout: layout.clone(), worker: worker as u8 };
        let server = Server::new(stamp.apply(&listener), limits(site)).map_err(failed)?;
        endpoints.push(Endpoint { server: server.into(), stamp });
    }
    let inlets: Arc<[Inlet]> = endpoints.iter().map(|endpoint| endpoint.server.inlet()).collect();
    for (worker, socket) in sockets.into_iter().enumerate() {
        let (layout, inlets, steered) =
            (layout.clone(), inlets.clone(), state.metrics.steered.clone());
        // The kernel picks a socket by address, so after a migration it may pick another worker's.
        let steer = move |datagram: Datagram| {
            let named = layout.worker(&datagram.payload).map(|id| usize::from(id) % inlets.len());
            let Some(owner) = named.filter(|&owner| owner != worker) else { return Some(datagram) };
            steered.inc();
            inlets[owner].deliver(datagram);
            None
        };
        let _on_worker = workers[worker].enter();
        let (state, server) = (state.clone(), endpoints[worker].server.clone());
        server.serve(socket, steer).map_err(failed)?;
        tokio::spawn(async move {
            loop {
                accept(&state, server.accept().await, port, worker);
            }
        });
    }
    Ok(endpoints)
}

fn accept(state: &Arc<State>, connection: Accepted, port: u16, worker: usize) {
    let address = connection.inspect(transport::Connection::remote).ip().to_canonical();
    match state.gate.enter(&state.current().site, address) {
        Ok(place) => {
            let peer =
                Peer::new(state.clone(), place, Source { address, port, worker }, Protocol::Http3);
            tokio::spawn(serve(connection, peer));
        }
        // Others got in between its admission and now. Dropping it closes it.
        Err(limit) => state.metrics.limited(limit),
    }
}

/// How far a connection's orderly end has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Ending {
    No,
    /// The client was told, and has until then for requests that it had already made.
    Announced(Instant),
    Refusing,
}

async fn serve(mut connection: Accepted, peer: Arc<Peer>) {
    let mut watch = Watch { counted: Stats::default(), busy: false };
    let mut ending = Ending::No;
    let mut withdrawn = pin!(peer.state.http3_withdrawn());
    let mut tick = pin!(sleep(TICK));
    loop {
        tokio::select! {
            biased;
            () = &mut tick, if watch.busy || ending != Ending::No => {
                if !watch.look(&connection, &peer) || advance(&mut ending, &connection) {
                    connection.close();
                    break;
                }
                tick.as_mut().reset(Instant::now() + if ending == Ending::No { TICK } else { SETTLE });
            }
            () = &mut withdrawn, if ending == Ending::No => {
                connection.announce_shutdown();
                // Room for the GOAWAY, or a request that crosses it, to be lost and sent again.
                let rtt = connection.inspect(transport::Connection::stats).rtt;
                ending = Ending::Announced(Instant::now() + (6 * rtt).max(TICK));
            }
            next = connection.next_request() => {
                let Some((request, sender)) = next else { break };
                if !std::mem::replace(&mut watch.busy, true) {
                    tick.as_mut().reset(Instant::now() + TICK);
                }
                tokio::spawn(exchange(peer.clone(), request, sender, connection.pending_handshake()));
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
    busy: bool,
}

impl Watch {
    /// Says whether the connection may go on.
    fn look(&mut self, connection: &Accepted, peer: &Peer) -> bool {
        self.count(connection, peer, connection.active_requests() == 0);
        let (stats, limits) = (&self.counted, &peer.state.current().site.config.limits);
        let activity = *peer.activity();
        let allowed = activity.body_bytes.saturating_mul(limits.send_multiple.into())
            + activity.requests * REQUEST_ALLOWANCE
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
    peer: Arc<Peer>,
    request: Request<Receiver>,
    mut sender: Sender,
    mut handshake: Option<Handshake>,
) {
    // RFC 8470 §4: early data may be a replay, which only a finished handshake rules out.
    if let Some(handshake) = handshake.take_if(|_| !request.method().is_safe())
        && handshake.complete().await.is_err()
    {
        return;
    }
    let early = handshake.take().is_some();
    let expects = request.headers().get(EXPECT);
    if expects.is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue")) {
        let mut go_on = Response::new(());
        *go_on.status_mut() = StatusCode::CONTINUE;
        // If this fails, so will the response.
        let _ = sender.send_response(&go_on);
    }
    let request = request.map(|body| match body.is_end_stream() {
        true => Body::default(),
        false => body.map_err(Into::into).boxed_unsync(),
    });
    let response = tokio::select! {
        biased;
        response = handler::handle(peer, request, early) => response,
        _ = poll_fn(|cx| sender.poll_stopped(cx)) => return,
    };
    let (head, body) = response.into_parts();
    if sender.send_response(&Response::from_parts(head, ())).is_ok() {
        // The client learns of a failure from the stream's reset, and the log from the body.
        let _ = sender.send_body(body).await;
    }
}
