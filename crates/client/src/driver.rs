//! The carrying out of the router's actions.
//!
//! Lookups, connections and the timer run as tasks that hold the core only weakly.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use fulmar_net::Links;
use fulmar_route::{
    Action, ConnId, Failure, FailureKind, Origin, Protocol, RequestId, Router, Time,
};
use http::HeaderValue;
use tokio::runtime::Handle;

use crate::dialer::{Dialer, quic_config};
use crate::leg::limits::STREAMS;
use crate::leg::{Link, Stream, quic};
use crate::record::Recorder;
use crate::state::{Conn, Order, Slot, State};
use crate::store::{Store, Warn};
use crate::task::{self, Boxed, Task};
use crate::{Error, Metered, Options, lock};

/// Measurements change with every request, so writes are gathered.
const SAVE_DELAY: Duration = Duration::from_secs(5);
/// The same for news that the next launch needs, since a process may be killed at any moment.
const URGENT_SAVE_DELAY: Duration = Duration::from_millis(200);

/// A connection that only the metered link carries is left alone for this long before TCP is tried
/// on the preferred one, and again after that has worked.
const EXILE: Duration = Duration::from_secs(1);

/// The longest wait between two such tries.
const SLOWEST_WITNESS: Duration = Duration::from_secs(16);

/// A TCP connection on the metered link takes no request after this, so that the preferred link is
/// tried again.
#[cfg(feature = "tcp")]
const METERED_TCP_LIFE: Duration = Duration::from_secs(10);

const GONE: &str = "its client was dropped";

/// Runs a request that has a slot and no caller, and only measures TCP.
pub(crate) type Shadow =
    fn(Weak<Core>, RequestId, Arc<http::Request<()>>, Arc<Dialer>) -> Boxed<()>;

/// Runs the whole life of a connection through the relay.
pub(crate) type RunTunnel = fn(Weak<Core>, Arc<Dialer>, ConnId, Origin) -> Boxed<()>;

/// What it takes to use the relay.
pub(crate) struct Relaying {
    pub(crate) credentials: Option<HeaderValue>,
    run: RunTunnel,
    warned: AtomicBool,
}

impl Relaying {
    pub(crate) fn new(credentials: Option<HeaderValue>, run: RunTunnel) -> Self {
        Self { credentials, run, warned: AtomicBool::new(false) }
    }
}

/// What the clones and scopes of one client share.
pub(crate) struct Core {
    pub(crate) runtime: Handle,
    pub(crate) shadow: Shadow,
    pub(crate) defaults: Options,
    pub(crate) install_id: Arc<str>,
    pub(crate) recorder: Recorder,
    pub(crate) store: Option<Store>,
    pub(crate) relay: Option<Relaying>,
    pub(crate) metered: Option<Metered>,
    pub(crate) warn: Warn,
    pub(crate) state: Mutex<State>,
}

impl Core {
    /// Runs `event` under the lock, then does what the router asks.
    pub(crate) fn with<T>(self: &Arc<Self>, event: impl FnOnce(&mut State, Time) -> T) -> T {
        let mut state = lock(&self.state);
        let now = state.clock.now();
        let result = event(&mut state, now);
        self.metered.iter().for_each(|metered| metered.follow(&state.router, state.saves_metered));
        while let Some(action) = state.router.poll_action() {
            if !state.closed {
                self.carry_out(&mut state, now, action);
            }
        }
        self.set_timer(&mut state, now);
        let deferred = std::mem::take(&mut state.deferred);
        drop(state);
        deferred.run();
        result
    }

    fn carry_out(self: &Arc<Self>, state: &mut State, now: Time, action: Action) {
        let dialer = |scope| state.dialers.iter().find(|(of, _)| *of == scope)?.1.upgrade();
        let core = Arc::downgrade(self);
        match action {
            Action::Resolve { lookup, scope, host, port } => match dialer(scope) {
                Some(dialer) => drop(task::spawn(&self.runtime, async move {
                    let answer = dialer.look_up(&host, port).await;
                    report(&core, |state, now| state.router.resolved(now, lookup, answer));
                })),
                None => state.router.resolved(now, lookup, Err(GONE.into())),
            },
            Action::ConnectQuic { conn, scope, origin, address, repair, hint, metered } => {
                let config = quic_config(&state.transport, repair, state.router.data_saver(), hint);
                match way(dialer(scope), &state.router, &origin, metered) {
                    Ok(way) => {
                        self.adopt(state, conn, run_quic(way, core, conn, origin, address, config))
                    }
                    Err(failure) => state.router.closed(now, conn, failure),
                }
            }
            Action::ConnectTcp { conn, scope, origin, address, metered } => {
                match way(dialer(scope), &state.router, &origin, metered) {
                    Ok(way) => self.adopt(state, conn, run_tcp(way, core, conn, origin, address)),
                    Err(failure) => state.router.closed(now, conn, failure),
                }
            }
            Action::ConnectTunnel { conn, scope, origin } => match dialer(scope)
                .zip(self.relay.as_ref())
            {
                Some((dialer, relay)) => {
                    self.adopt(state, conn, (relay.run)(core, dialer, conn, origin))
                }
                None => state.router.closed(now, conn, Failure::new(FailureKind::Connect, GONE)),
            },
            Action::Send(dispatch) => {
                if let Some(seat) = state.take_seat(dispatch.attempt.request) {
                    let carrier = state.carrier(dispatch.conn).cloned();
                    return carrier.map_or((), |it| drop(seat.send(Ok((dispatch.conn, it)))));
                }
                let link = state.link(dispatch.conn).cloned();
                state.note_use(dispatch.attempt.request, link.as_ref());
                state.order(dispatch.attempt.request, Order::Send(Box::new(dispatch), link));
            }
            Action::Shadow { of, dispatch } => {
                let id = dispatch.attempt.request;
                let Some((head, dialer)) =
                    state.slots.get(&of).and_then(|slot| slot.original.clone())
                else {
                    return state.router.cancel(now, id);
                };
                let link = state.link(dispatch.conn).cloned();
                let order = Some(Order::Send(Box::new(dispatch), link));
                state.slots.insert(id, Slot { order, ..Slot::default() });
                self.runtime.spawn((self.shadow)(core, id, head, dialer));
            }
            Action::Abort(attempt) => {
                state.order(attempt.request, Order::Wait);
                state.touch(attempt.request, Stream::abort);
            }
            Action::Recall(attempt) => {
                state.touch(attempt.request, Stream::recall);
                state.wake(attempt.request);
            }
            Action::Return(attempt) => state.order(attempt.request, Order::Return(attempt)),
            Action::Demote(id) => state.touch(id, Stream::demote),
            Action::Finish(id) => state.order(id, Order::Finish),
            Action::Fail(id, failure) => match state.take_seat(id) {
                Some(seat) => drop(seat.send(Err(failure))),
                None => state.order(id, Order::Fail(Error::from_failure(failure))),
            },
            Action::Inspect(conn) => {
                if let Some(quic) = state.carrier(conn) {
                    let report = quic.report();
                    state.router.path(now, conn, &report);
                }
            }
            Action::Ping(conn) => state.carrier(conn).map_or((), |quic| quic.ping()),
            Action::Sever(conn) => state.carrier(conn).map_or((), |quic| quic.close()),
            Action::Migrate(conn) => {
                state.link(conn).and_then(Link::quic).map_or((), |quic| quic.migrate())
            }
            Action::Close(conn) => {
                state.conns.remove(&conn).and_then(|c| c.link).map_or((), |l| l.close())
            }
            Action::Save { .. } if self.store.is_none() => {}
            Action::Save { urgent } => {
                state.saver = Some(Task::spawn(&self.runtime, async move {
                    tokio::time::sleep(if urgent { URGENT_SAVE_DELAY } else { SAVE_DELAY }).await;
                    task::blocking(move || core.upgrade().map_or((), |core| core.save()));
                }));
            }
        }
    }

    fn adopt(
        &self,
        state: &mut State,
        conn: ConnId,
        life: impl Future<Output = ()> + Send + 'static,
    ) {
        let task = Task::spawn(&self.runtime, life);
        state
            .conns
            .insert(conn, Conn { link: None, carrier: None, pipes: Vec::new(), _task: task });
    }

    /// A timer that is early is left alone: it finds nothing due, and is set again.
    fn set_timer(self: &Arc<Self>, state: &mut State, now: Time) {
        let Some(at) = state.router.poll_timeout().filter(|_| !state.closed) else {
            state.timer = None;
            return;
        };
        // One that is overdue has slept through a suspend.
        let slack = Duration::from_secs(1);
        if state.timer.as_ref().is_some_and(|(set, _)| *set <= at && now < *set + slack) {
            return;
        }
        let (core, deadline) = (Arc::downgrade(self), tokio::time::Instant::now() + (at - now));
        let timer = Task::spawn(&self.runtime, async move {
            tokio::time::sleep_until(deadline).await;
            report(&core, |state, now| {
                state.timer = None;
                state.router.handle_timeout(now);
            });
        });
        state.timer = Some((at, timer));
    }

    /// Only the first is given, since a relay that is down fails again and again.
    pub(crate) fn warn_of_relay(&self, line: &str) {
        if self.relay.as_ref().is_some_and(|relay| !relay.warned.swap(true, Ordering::Relaxed)) {
            (self.warn)(line);
        }
    }

    /// Writes what was learnt since the last time. Blocks.
    pub(crate) fn save(&self) {
        let Some(store) = &self.store else { return };
        store.in_turn(|| {
            let (memory, launch) = {
                let state = &mut *lock(&self.state);
                (state.router.snapshot(), state.launch.snapshot(&state.transport))
            };
            memory.map(|memory| store.save(memory));
            launch.inspect(|json| store.save_launch(json));
        });
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        lock(&self.state).shut_down();
        self.save();
    }
}

/// Tells the router something, if the client still exists.
pub(crate) fn report(core: &Weak<Core>, event: impl FnOnce(&mut State, Time)) {
    if let Some(core) = core.upgrade() {
        core.with(event);
    }
}

/// Who makes a connection, and by which links.
type Way = (Arc<Dialer>, Links);

fn way(
    dialer: Option<Arc<Dialer>>,
    router: &Router,
    origin: &Origin,
    metered: bool,
) -> Result<Way, Failure> {
    let dialer = dialer.ok_or_else(|| Failure::new(FailureKind::Connect, GONE))?;
    let barred = || Failure::new(FailureKind::Offline, "the metered link may not be used");
    let links = dialer.links(router, origin, metered).ok_or_else(barred)?;
    Ok((dialer, links))
}

/// The whole life of a QUIC connection.
async fn run_quic(
    (dialer, links): Way,
    core: Weak<Core>,
    id: ConnId,
    origin: Origin,
    address: SocketAddr,
    config: fulmar_transport::Config,
) {
    let life = async {
        let has_metered = links.metered.is_some();
        let conn = dialer.connect_quic(links, origin, address, &config).await?;
        publish(&core, id, Link::Quic(conn.clone()));
        if conn.has_early_data() {
            report(&core, |state, now| state.router.early_data_ready(now, id));
        }
        conn.handshake().await?;
        if dialer.settings.edges_only {
            let is_edge = conn.is_edge().await?;
            report(&core, |state, now| state.router.identified(now, id, is_edge));
        }
        report(&core, |state, now| state.router.connected(now, id, Protocol::Http3, STREAMS));
        // The server's settings follow its handshake by a datagram or so.
        if conn.is_edge().await.is_ok() {
            report(&core, |state, now| state.router.path(now, id, &conn.report()));
        }
        let exile = || watch_exile(core.clone(), dialer.clone(), id, conn.clone());
        let _watching = has_metered.then(|| Task::spawn(&Handle::current(), exile()));
        conn.going_away().await;
        report(&core, |state, now| state.router.going_away(now, id));
        Ok(conn.closed().await)
    };
    let (Ok(failure) | Err(failure)) = life.await;
    bury(&core, id, failure);
}

/// The whole life of a TCP connection, or with no `address` the host's attempt at one.
async fn run_tcp(
    (dialer, links): Way,
    core: Weak<Core>,
    id: ConnId,
    origin: Origin,
    address: Option<SocketAddr>,
) {
    #[cfg(feature = "tcp")]
    if let Some(address) = address {
        let weak = core.clone();
        let retire = async move {
            tokio::time::sleep(METERED_TCP_LIFE).await;
            report(&weak, |state, now| state.router.going_away(now, id));
        };
        let metered = links.first == fulmar_transport::Link::Metered;
        let connected = dialer.connect_tcp(&links, &origin, address).await;
        let _retiring = metered.then(|| Task::spawn(&Handle::current(), retire));
        let failure = match connected {
            Ok((conn, life)) => serve_tcp(&core, id, conn, life).await,
            Err(failure) => failure,
        };
        return bury(&core, id, failure);
    }
    drop(links);
    debug_assert!(address.is_none(), "without a TCP leg of our own the host is the TCP leg");
    match dialer.connect_host(&origin).await {
        Ok(()) => {
            report(&core, |state, now| state.router.connected(now, id, Protocol::Http2, usize::MAX))
        }
        Err(failure) => bury(&core, id, failure),
    }
}

/// Offers a connection to the router, and runs it to its end.
#[cfg(feature = "tcp")]
pub(crate) async fn serve_tcp(
    core: &Weak<Core>,
    id: ConnId,
    conn: crate::leg::tcp::Conn,
    life: Boxed<()>,
) -> Failure {
    let protocol = conn.protocol();
    let streams = if protocol == Protocol::Http1 { 1 } else { STREAMS };
    publish(core, id, Link::Tcp(conn));
    report(core, |state, now| state.router.connected(now, id, protocol, streams));
    life.await;
    Failure::new(FailureKind::Lost, "the connection closed")
}

/// Makes a connection known to requests, unless the router has given up on it meanwhile.
fn publish(core: &Weak<Core>, id: ConnId, link: Link) {
    report(core, |state, _| match state.conns.get_mut(&id) {
        Some(conn) => conn.link = Some(link),
        None => link.close(),
    });
}

pub(crate) fn bury(core: &Weak<Core>, id: ConnId, failure: Failure) {
    report(core, |state, now| {
        state.conns.remove(&id);
        state.router.closed(now, id, failure);
    });
}

/// A network that only blocks UDP must not move an app onto its user's data plan. So while the
/// metered link carries a connection alone, TCP is tried on the preferred one.
async fn watch_exile(core: Weak<Core>, dialer: Arc<Dialer>, id: ConnId, conn: quic::Conn) {
    let mut pause = EXILE;
    while conn.exile().await {
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(SLOWEST_WITNESS);
        let witness = dialer.witness(conn.origin(), conn.address());
        if conn.is_exiled() && witness.await.is_ok() && conn.is_exiled() {
            conn.recall();
            tokio::time::sleep(EXILE).await;
            if conn.is_exiled() {
                return report(&core, |state, now| state.router.udp_blocked(now, id));
            }
        }
    }
}
