//! A driver for the router over a fluid model of a network: handshakes take whole round trips,
//! bodies share a rate, and nothing moves while its protocol is cut off.
//!
//! Whatever the test, it checks that each byte given to a caller is the next of one version.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use fulmar_route::*;
use http::HeaderMap;

use crate::server::{Call, Reply, Server, Spec};

const TICK: Duration = Duration::from_millis(5);
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
pub(crate) const RTT: u128 = 120;
/// 6.4 Mbit/s.
pub(crate) const RATE: f64 = 800e3;

#[derive(Debug, Clone)]
pub(crate) struct Net {
    pub(crate) rtt: Duration,
    /// What QUIC's reports add to it.
    pub(crate) queue: Duration,
    /// Bytes per second: the link, and the most that UDP and TCP each get of it. Zero cuts off.
    pub(crate) link: f64,
    pub(crate) udp: f64,
    pub(crate) tcp: f64,
    pub(crate) tcp_refused: bool,
    pub(crate) ipv6_dead: bool,
    /// The system refuses to send over IPv4, and over IPv6.
    pub(crate) no_route: [bool; 2],
    pub(crate) loss: f64,
    pub(crate) dns: Result<Resolution, String>,
    pub(crate) dns_delay: Duration,
    /// What the way through the relay adds to a round trip.
    pub(crate) detour: Duration,
    /// A host that the relay can't reach, and whether it says so.
    pub(crate) unrelayed: Option<(&'static str, bool)>,
}

impl Default for Net {
    fn default() -> Self {
        let dns = Ok(vec![IpAddr::from([192, 0, 2, 1])].into());
        let (rtt, link) = (Duration::from_millis(RTT as u64), RATE);
        Self {
            rtt,
            queue: Duration::ZERO,
            link,
            udp: f64::MAX,
            tcp: f64::MAX,
            tcp_refused: false,
            ipv6_dead: false,
            no_route: [false; 2],
            loss: 0.0,
            dns,
            dns_delay: Duration::ZERO,
            detour: Duration::ZERO,
            unrelayed: None,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Conn {
    pub(crate) quic: bool,
    pub(crate) address: Option<SocketAddr>,
    pub(crate) repair: bool,
    /// Time for which its packets have passed.
    age: Duration,
    pub(crate) open: bool,
    silence: Duration,
    /// It is bound to a network that has gone.
    pub(crate) stranded: bool,
    tunnel: Option<Tunnel>,
}

impl Conn {
    fn new(quic: bool, address: Option<SocketAddr>, repair: bool) -> Self {
        let (age, open, silence, stranded, tunnel) = Default::default();
        Self { quic, address, repair, age, open, silence, stranded, tunnel }
    }
}

#[derive(Debug)]
struct Tunnel {
    origin: Origin,
    seat: RequestId,
    carrier: Option<ConnId>,
}

#[derive(Debug)]
struct Flight {
    dispatch: Dispatch,
    call: RequestId,
    shadow: bool,
    age: Duration,
    reply: Option<Reply>,
    /// `None` until the head has come.
    skip: Option<u64>,
    unread: bool,
}

pub(crate) struct World {
    pub(crate) router: Router,
    pub(crate) net: Net,
    pub(crate) server: Server,
    pub(crate) elapsed: Duration,
    pub(crate) calls: BTreeMap<RequestId, Call>,
    pub(crate) conns: BTreeMap<ConnId, Conn>,
    /// Each handshake that was begun: when, whether QUIC, and to where.
    pub(crate) dials: Vec<(u128, bool, Option<SocketAddr>)>,
    pub(crate) shadow_bytes: u64,
    pub(crate) pending: usize,
    udp_bytes: u64,
    /// Calls whose bodies nobody reads.
    paused: BTreeSet<RequestId>,
    pub(crate) demoted: usize,
    pub(crate) urgent_saves: usize,
    flights: BTreeMap<Attempt, Flight>,
    /// Those that wait for the outcome of a provisional one.
    kept: BTreeMap<RequestId, Flight>,
    /// Slow lookups, and when each is answered.
    lookups: Vec<(Duration, LookupId)>,
}

impl World {
    pub(crate) fn new(mode: Mode) -> Self {
        Self::with(Config { mode, ..Config::default() }, Memory::new("install".into()))
    }

    pub(crate) fn with(config: Config, memory: Memory) -> Self {
        Self {
            router: Router::new(Config { can_return: !config.host_tcp, ..config }, memory),
            net: Net::default(),
            server: Server::default(),
            elapsed: Duration::ZERO,
            calls: BTreeMap::new(),
            conns: BTreeMap::new(),
            dials: Vec::new(),
            shadow_bytes: 0,
            pending: 0,
            udp_bytes: 0,
            paused: BTreeSet::new(),
            demoted: 0,
            urgent_saves: 0,
            flights: BTreeMap::new(),
            kept: BTreeMap::new(),
            lookups: Vec::new(),
        }
    }

    /// A new process at the same moment, with what this one stored.
    pub(crate) fn restart(mut self, mode: Mode) -> Self {
        let stored = Memory::parse(&self.router.snapshot().unwrap().to_json()).unwrap();
        let fresh = Self::with(Config { mode, ..Config::default() }, stored);
        Self { net: self.net, server: self.server, elapsed: self.elapsed, ..fresh }
    }

    pub(crate) fn now(&self) -> Time {
        Time::from_unix(Duration::from_secs(1_800_000_000) + self.elapsed)
    }

    pub(crate) fn submit(&mut self, spec: Spec) -> RequestId {
        let info = RequestInfo {
            origin: Origin::https(spec.host, 443).unwrap(),
            scope: Scope(0),
            method: spec.method.clone(),
            has_body: !spec.method.is_safe(),
            one_shot: spec.one_shot,
            may_expire: spec.may_expire,
            retry: spec.retry,
            tcp_only: false,
        };
        let (id, began) = (self.router.submit(self.now(), &info), self.elapsed);
        let sends = Vec::new();
        self.calls.insert(
            id,
            Call { spec, began, sends, runs: 0, status: None, version: 0, received: 0, end: None },
        );
        self.pending += 1;
        self.obey();
        id
    }

    pub(crate) fn fetch(&mut self, spec: Spec) -> &Call {
        let id = self.submit(spec);
        self.wait(id)
    }

    pub(crate) fn wait(&mut self, id: RequestId) -> &Call {
        while self.calls[&id].end.is_none() {
            assert!(self.elapsed - self.calls[&id].began < Duration::from_secs(600), "it hangs");
            self.tick();
        }
        &self.calls[&id]
    }

    /// Makes `count` requests, `parallel` at a time. Returns the milliseconds that they took.
    pub(crate) fn run(&mut self, count: usize, parallel: usize, spec: &Spec) -> u128 {
        let (began, mut ids) = (self.elapsed, Vec::new());
        while ids.len() < count {
            match self.pending < parallel {
                true => ids.push(self.submit(spec.clone())),
                false => self.tick(),
            }
        }
        ids.into_iter().for_each(|id| _ = self.wait(id).took());
        (self.elapsed - began).as_millis()
    }

    pub(crate) fn pass(&mut self, millis: u64) {
        let until = self.elapsed + Duration::from_millis(millis);
        while self.elapsed < until {
            self.tick();
        }
    }

    pub(crate) fn cancel(&mut self, id: RequestId) {
        self.router.cancel(self.now(), id);
        self.flights.retain(|attempt, _| attempt.request != id);
        self.end(id, Err(Failure::new(FailureKind::Reset, "cancelled")));
        self.obey();
    }

    /// The caller stops reading after the next bytes.
    pub(crate) fn pause(&mut self, id: RequestId) {
        self.paused.insert(id);
    }

    pub(crate) fn resume(&mut self, id: RequestId) {
        self.paused.remove(&id);
        match self.flights.iter_mut().find(|(attempt, _)| attempt.request == id) {
            Some((&attempt, flight)) => {
                flight.unread = false;
                self.router.waiting(self.now(), attempt);
            }
            None => self.router.wanted(self.now(), id),
        }
        self.obey();
    }

    pub(crate) fn streams(&self) -> usize {
        self.flights.len()
    }

    /// The old network goes silent, with no error.
    pub(crate) fn change_network(&mut self, name: &str) {
        self.conns.values_mut().for_each(|conn| conn.stranded = true);
        self.router.network_changed(self.now(), Network::new(NetworkKind::Wifi, name));
        self.obey();
    }

    /// The server starts afresh, and ignores the connections that it had.
    pub(crate) fn restart_server(&mut self) {
        self.conns.values_mut().for_each(|conn| conn.stranded = true);
    }

    /// The connection dies, and both ends know.
    pub(crate) fn kill(&mut self, id: ConnId) {
        let lost = Failure::new(FailureKind::Lost, "the connection died");
        self.close(id);
        self.router.closed(self.now(), id, lost.clone());
        while let Some(tunnel) = self.find_tunnel(|it| it.carrier == Some(id)) {
            self.kill(tunnel);
        }
        self.fail_flights(id, &lost, |_| true);
    }

    fn close(&mut self, id: ConnId) {
        if let Some(Tunnel { seat, .. }) = self.conns.remove(&id).and_then(|conn| conn.tunnel) {
            self.router.cancel(self.now(), seat);
        }
    }

    fn find_tunnel(&self, which: impl Fn(&Tunnel) -> bool) -> Option<ConnId> {
        self.conns.iter().find(|(_, it)| it.tunnel.as_ref().is_some_and(&which)).map(|it| *it.0)
    }

    fn refuse(&mut self, id: ConnId, failure: Failure) {
        self.close(id);
        self.router.closed(self.now(), id, failure);
    }

    /// Its TLS takes a round trip, once it has a seat.
    fn open_tunnel(&mut self, id: ConnId) {
        let (now, relayed) = (self.now(), self.net.rtt + self.net.detour);
        let conn = self.conns.get_mut(&id).unwrap();
        let Some(Tunnel { origin, carrier: Some(_), .. }) = &conn.tunnel else { return };
        match self.net.unrelayed.filter(|(host, _)| *host == origin.host()) {
            _ if conn.age < relayed => {}
            Some((_, true)) => self.refuse(id, Failure::new(FailureKind::Connect, "403")),
            Some(_) => {}
            None => {
                if self.router.wants_echoes(now, origin, Scope(0), relayed) {
                    let echoes = TunnelNews::Echoes(Echoes { relayed, direct: self.net.rtt });
                    self.router.tunnel_news(now, origin, Scope(0), echoes);
                }
                conn.open = true;
                self.router.connected(now, id, Protocol::Http2, self.server.streams);
            }
        }
    }

    /// The server refuses what it has not yet run, and finishes the rest.
    pub(crate) fn go_away(&mut self, id: ConnId) {
        self.router.going_away(self.now(), id);
        self.fail_flights(id, &Failure::new(FailureKind::Unprocessed, "GOAWAY"), |f| {
            f.reply.is_none()
        });
    }

    fn fail_flights(&mut self, conn: ConnId, failure: &Failure, which: fn(&Flight) -> bool) {
        let failed =
            self.flights.extract_if(.., |_, flight| flight.dispatch.conn == conn && which(flight));
        for (attempt, _) in failed.collect::<Vec<_>>() {
            self.router.failed(self.now(), attempt, failure.clone());
        }
        self.obey();
    }

    fn refuses(net: &Net, conn: &Conn) -> bool {
        conn.address.is_some_and(|address| net.no_route[usize::from(address.is_ipv6())])
    }

    fn passes(net: &Net, conn: &Conn) -> bool {
        let dead = net.ipv6_dead && conn.address.is_some_and(|address| address.is_ipv6());
        let dead = dead || Self::refuses(net, conn);
        !dead && !conn.stranded && net.link.min(if conn.quic { net.udp } else { net.tcp }) > 0.0
    }

    pub(crate) fn tick(&mut self) {
        self.elapsed += TICK;
        while self.lookups.first().is_some_and(|&(due, _)| due <= self.elapsed) {
            let (_, lookup) = self.lookups.remove(0);
            self.router.resolved(self.now(), lookup, self.net.dns.clone());
            self.obey();
        }
        for id in self.conns.keys().copied().collect::<Vec<_>>() {
            self.tick_connection(id);
        }
        let watched = |flight: &Flight| {
            let conn = self.conns.get(&flight.dispatch.conn);
            !flight.unread && conn.is_some_and(|conn| conn.quic && conn.open)
        };
        let soon =
            self.router.poll_timeout().is_some_and(|at| at - self.now() <= Duration::from_secs(1));
        assert!(soon || !self.flights.values().any(watched), "nothing would notice a black hole");
        let share = self.shares();
        for attempt in self.flights.keys().copied().collect::<Vec<_>>() {
            self.tick_flight(attempt, share);
            self.obey();
        }
        if self.router.poll_timeout().is_some_and(|at| at <= self.now()) {
            self.router.handle_timeout(self.now());
            self.obey();
            assert!(self.router.poll_timeout().is_none_or(|at| at > self.now()), "the timer spins");
        }
    }

    fn tick_connection(&mut self, id: ConnId) {
        let now = self.now();
        let Some(conn) = self.conns.get_mut(&id) else { return };
        if !conn.open && Self::refuses(&self.net, conn) {
            let kind = if conn.quic { FailureKind::Offline } else { FailureKind::Connect };
            self.conns.remove(&id);
            self.router.closed(now, id, Failure::new(kind, "no route"));
            return self.obey();
        }
        if !Self::passes(&self.net, conn) {
            conn.silence += TICK;
            if conn.silence > IDLE_TIMEOUT {
                self.kill(id);
            }
            return;
        }
        (conn.age, conn.silence) = (conn.age + TICK, Duration::ZERO);
        if !conn.open && conn.tunnel.is_some() {
            self.open_tunnel(id);
        } else if !conn.open && !conn.quic && self.net.tcp_refused && conn.age >= self.net.rtt {
            self.conns.remove(&id);
            self.router.closed(now, id, Failure::new(FailureKind::Connect, "refused"));
        } else if !conn.open && conn.age >= self.net.rtt * if conn.quic { 1 } else { 2 } {
            conn.open = true;
            let (protocol, streams) = match conn.quic {
                true => (Protocol::Http3, self.server.streams),
                false if self.server.http1 => (Protocol::Http1, 1),
                false => (Protocol::Http2, self.server.streams),
            };
            if conn.quic {
                self.router.identified(now, id, self.server.loss_tolerant);
            }
            self.router.connected(now, id, protocol, streams);
        }
        self.obey();
    }

    /// The bytes that each body gets in a tick, on TCP and on QUIC. Two busy protocols split the link.
    fn shares(&self) -> [u64; 2] {
        let bodies = [false, true].map(|quic| {
            let flowing = self.flights.values().filter(|f| f.skip.is_some() && !f.unread);
            flowing.filter(|f| (f.dispatch.quic || f.dispatch.relayed) == quic).count() as f64
        });
        let wants =
            [self.net.tcp.min(bodies[0] * f64::MAX), self.net.udp.min(bodies[1] * f64::MAX)];
        [0, 1].map(|leg| {
            let rate = wants[leg].min(self.net.link - wants[1 - leg].min(self.net.link / 2.0));
            (rate * TICK.as_secs_f64() / bodies[leg].max(1.0)).ceil() as u64
        })
    }

    fn tick_flight(&mut self, attempt: Attempt, share: [u64; 2]) {
        let now = self.now();
        let Some(flight) = self.flights.get_mut(&attempt).filter(|f| !f.unread) else { return };
        let Dispatch { conn, quic, relayed, early, .. } = flight.dispatch;
        let rtt = self.net.rtt + self.net.detour * u32::from(relayed);
        // A connection that the router only assumed is the host's, and needs no handshake here.
        if self.conns.get(&conn).is_some_and(|conn| !Self::passes(&self.net, conn)) {
            return;
        }
        flight.age += TICK;
        let call = self.calls.get_mut(&flight.call).unwrap();
        if flight.reply.is_none() && flight.age >= self.net.rtt / 2 {
            let mut headers = HeaderMap::new();
            flight.dispatch.resume.iter().for_each(|resume| resume.apply(&mut headers));
            let reply = self.server.answer(&call.spec, &headers, quic, early);
            call.runs += u32::from(reply.status.is_success() && !flight.shadow);
            flight.reply = Some(reply);
        }
        let Some(reply) = flight.reply.as_mut().filter(|_| flight.age >= rtt + call.spec.think)
        else {
            return;
        };
        let Some(skip) = &mut flight.skip else {
            match self.router.response(now, attempt, reply.status, &reply.headers) {
                Verdict::Discard => return drop(self.flights.remove(&attempt)),
                Verdict::Append { skip } => flight.skip = Some(skip),
                Verdict::Deliver if flight.shadow => flight.skip = Some(0),
                Verdict::Deliver => {
                    assert_eq!(call.status.replace(reply.status), None, "a second head");
                    (call.version, flight.skip) = (reply.version, Some(0));
                }
            }
            return self.router.waiting(now, attempt);
        };

        let arrived = share[usize::from(quic || relayed)].min(reply.bytes.end - reply.bytes.start);
        self.udp_bytes += arrived * u64::from(quic || relayed);
        let skipped = arrived.min(*skip);
        *skip -= skipped;
        let (offset, bytes) = (reply.bytes.start + skipped, arrived - skipped);
        reply.bytes.start += arrived;
        if bytes > 0 && self.router.data(now, attempt, bytes) {
            if flight.shadow {
                self.shadow_bytes += bytes;
            } else {
                assert_eq!((reply.version, offset), (call.version, call.received), "a wrong byte");
                call.received += bytes;
            }
            flight.unread = self.paused.contains(&attempt.request);
            if !flight.unread {
                self.router.waiting(now, attempt);
            }
        }
        if reply.bytes.is_empty() {
            let shadow = flight.shadow;
            self.flights.remove(&attempt);
            if self.router.finished(now, attempt) && !shadow {
                self.end(attempt.request, Ok(()));
            }
        }
    }

    fn end(&mut self, id: RequestId, result: Result<(), Failure>) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        let whole = call.received == call.spec.size || call.status.is_some_and(|s| !s.is_success());
        assert!(result.is_err() || whole, "a short success: {call:?}");
        assert!(call.end.replace((self.elapsed, result)).is_none(), "a second end");
        self.pending -= 1;
    }

    pub(crate) fn obey(&mut self) {
        let now = self.now();
        while let Some(action) = self.router.poll_action() {
            match action {
                Action::Resolve { lookup, .. } if !self.net.dns_delay.is_zero() => {
                    self.lookups.push((self.elapsed + self.net.dns_delay, lookup))
                }
                Action::Resolve { lookup, .. } => {
                    self.router.resolved(now, lookup, self.net.dns.clone())
                }
                Action::ConnectQuic { conn, address, repair, .. } => {
                    self.dial(conn, true, Some(address), repair);
                    if self.server.early_data {
                        self.router.early_data_ready(now, conn);
                    }
                }
                Action::ConnectTcp { conn, address, .. } => self.dial(conn, false, address, false),
                Action::ConnectTunnel { conn, origin, scope } => {
                    let seat = self.router.open_tunnel(now, &origin, scope).unwrap();
                    let tunnel = Some(Tunnel { origin, seat, carrier: None });
                    self.conns.insert(conn, Conn { tunnel, ..Conn::new(true, None, false) });
                }
                Action::Send(dispatch) if !self.calls.contains_key(&dispatch.attempt.request) => {
                    let seated = self.find_tunnel(|it| it.seat == dispatch.attempt.request);
                    if let Some(conn) = seated.and_then(|id| self.conns.get_mut(&id)) {
                        conn.tunnel.as_mut().unwrap().carrier = Some(dispatch.conn);
                        conn.age = Duration::ZERO;
                    }
                }
                Action::Sever(id) => {
                    self.kill(self.conns[&id].tunnel.as_ref().unwrap().carrier.unwrap())
                }
                Action::Send(dispatch) => {
                    let call = self.calls.get_mut(&dispatch.attempt.request).unwrap();
                    assert!(!dispatch.early || call.spec.method.is_safe(), "unsafe 0-RTT");
                    assert!(
                        !call.spec.one_shot || call.sends.is_empty(),
                        "a stream was sent twice"
                    );
                    call.sends.push((dispatch.quic || dispatch.relayed, dispatch.why));
                    let id = dispatch.attempt.request;
                    if dispatch.provisional {
                        let before = self.flights.extract_if(.., |it, _| it.request == id).next();
                        self.kept.insert(id, before.unwrap().1);
                    }
                    self.fly(id, dispatch, false);
                }
                Action::Return(attempt) => {
                    self.flights.retain(|it, _| it.request != attempt.request);
                    let kept = self.kept.remove(&attempt.request).unwrap();
                    let conn = kept.dispatch.conn;
                    self.flights.insert(attempt, kept);
                    if !self.conns.contains_key(&conn) {
                        self.fail_flights(conn, &Failure::new(FailureKind::Lost, "gone"), |_| true);
                    }
                }
                Action::Shadow { of, dispatch } => self.fly(of, dispatch, true),
                Action::Abort(attempt) => drop(self.flights.remove(&attempt)),
                Action::Recall(attempt) => {
                    if self
                        .flights
                        .get(&attempt)
                        .is_some_and(|it| it.dispatch.quic && it.reply.is_none())
                    {
                        self.flights.remove(&attempt);
                        let silence = Failure::new(FailureKind::Unacknowledged, "recalled");
                        self.router.failed(now, attempt, silence);
                    }
                }
                Action::Demote(_) => self.demoted += 1,
                Action::Finish(id) => self.end(id, Ok(())),
                Action::Fail(id, failure) => match self.find_tunnel(|it| it.seat == id) {
                    Some(tunnel) => self.refuse(tunnel, failure),
                    None => self.end(id, Err(failure)),
                },
                Action::Inspect(id) => {
                    let Some(conn @ &Conn { silence, .. }) = self.conns.get(&id) else { continue };
                    // The transport sends a PING after two round trips, and then two in each.
                    let half_trips = (silence.as_micros() * 2 / self.net.rtt.as_micros()) as u32;
                    let report = PathReport {
                        rtt: self.net.rtt + self.net.queue,
                        min_rtt: self.net.rtt,
                        silence,
                        unanswered: half_trips.saturating_sub(5),
                        heard: silence,
                        refused: Self::refuses(&self.net, conn).then_some(Duration::ZERO),
                        send_rate: None,
                        loss: self.net.loss,
                        received: 10 + self.udp_bytes / 1400,
                        loss_tolerant: Some(self.server.loss_tolerant),
                    };
                    self.router.path(now, id, &report);
                }
                Action::Migrate(id) => self.conns.get_mut(&id).unwrap().stranded = false,
                Action::Close(id) => {
                    assert!(self.flights.values().all(|f| f.dispatch.conn != id), "closed in use");
                    self.close(id);
                }
                Action::Save { urgent } => self.urgent_saves += usize::from(urgent),
                Action::Ping(_) => {}
            }
        }
    }

    fn dial(&mut self, id: ConnId, quic: bool, address: Option<SocketAddr>, repair: bool) {
        self.dials.push((self.elapsed.as_millis(), quic, address));
        self.conns.insert(id, Conn::new(quic, address, repair));
    }

    fn fly(&mut self, call: RequestId, dispatch: Dispatch, shadow: bool) {
        let (attempt, age) = (dispatch.attempt, Duration::ZERO);
        self.flights.insert(
            attempt,
            Flight { dispatch, call, shadow, age, reply: None, skip: None, unread: false },
        );
    }

    pub(crate) fn quic_dials(&self) -> usize {
        self.dials.iter().filter(|(_, quic, _)| *quic).count()
    }

    pub(crate) fn tcp_dials(&self) -> usize {
        self.dials.len() - self.quic_dials()
    }

    pub(crate) fn first_connection(&self) -> ConnId {
        *self.conns.keys().next().unwrap()
    }
}

/// The time beside TCP alone, in percent.
pub(crate) fn cost(count: usize, parallel: usize, spec: &Spec, network: fn(&mut World)) -> u128 {
    let [ours, tcp] = [Mode::Http3, Mode::TcpOnly].map(|mode| {
        let mut world = World::new(mode);
        network(&mut world);
        world.run(count, parallel, spec)
    });
    ours * 100 / tcp
}
