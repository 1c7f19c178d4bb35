//! Plays a script: makes its calls, and carries out the router's actions as the client does.

use std::collections::BTreeMap;
use std::time::Duration;

use fulmar_h3::{self as h3, Event, Part};
use fulmar_link::Rng;
use fulmar_route::*;
use fulmar_transport::Link;
use http::Request;

use crate::network::{self, SERVER, secret};
use crate::oracle::Call;
use crate::quic::{Dialer, Quic};
use crate::script::{LENGTH, Script, Spell, Step};
use crate::server::{HOST, Server, content};
use crate::tcp::{Crossing, TICK, Transfer};
use crate::tunnel::{self, Tunnel};
use crate::{evidence, limits};

fn origin() -> Origin {
    Origin::https(HOST, SERVER.1).unwrap()
}

struct Flight {
    dispatch: Dispatch,
    /// Its connection, or the one that its tunnel runs on.
    carrier: ConnId,
    way: Way,
    /// `None` until the head has come; then, the bytes that the caller has had already.
    skip: Option<usize>,
}

enum Way {
    Quic(h3::RequestId),
    Tcp(Box<Transfer>),
    /// Its TCP connection belongs to a network that has gone.
    Silent,
    Failed(Failure),
}

/// All that a cold start loses.
struct Process {
    router: Router,
    dialer: Dialer,
    quic: BTreeMap<ConnId, Quic>,
    /// With what is left of each one's handshake.
    tcp: BTreeMap<ConnId, Option<Crossing>>,
    tunnels: BTreeMap<ConnId, Tunnel>,
    calls: BTreeMap<RequestId, Call>,
    flights: BTreeMap<RequestId, Flight>,
}

impl Process {
    fn launch(script: &Script, stored: &[u8]) -> Self {
        let router = Router::new(script.config.clone(), Memory::parse(stored).unwrap());
        let (quic, tcp, tunnels, calls, flights) = Default::default();
        Self { router, dialer: Dialer::new(), quic, tcp, tunnels, calls, flights }
    }

    fn carrier(&self, conn: ConnId) -> ConnId {
        self.tunnels.get(&conn).and_then(Tunnel::carrier).unwrap_or(conn)
    }

    /// Closes a tunnel, and with a `failure` tells the router.
    fn end_tunnel(&mut self, time: Time, id: ConnId, failure: Option<Failure>) {
        let Some(Tunnel { seat, stream, .. }) = self.tunnels.remove(&id) else { return };
        if let Some((quic, stream)) = stream.and_then(|it| Some((self.quic.get_mut(&it.0)?, it.1)))
        {
            quic.h3().release(stream);
        }
        self.router.cancel(time, seat);
        failure.into_iter().for_each(|failure| self.router.closed(time, id, failure));
    }

    fn seated(&self, seat: RequestId) -> Option<ConnId> {
        self.tunnels.iter().find(|(_, tunnel)| tunnel.seat == seat).map(|(&id, _)| id)
    }
}

pub(crate) struct World<'a> {
    script: &'a Script,
    rng: Rng,
    network: network::Network<'a>,
    server: Server<'a>,
    app: Process,
    stored: Vec<u8>,
    last_port: u16,
    ended: Vec<Call>,
    /// Changes each request before the router sees it, to break a rule.
    tamper: fn(&mut RequestInfo),
}

impl<'a> World<'a> {
    /// Gives the calls that no cold start cut short.
    pub(crate) fn play(script: &'a Script, tamper: fn(&mut RequestInfo)) -> Vec<Call> {
        let (mut rng, stored) = (Rng::new(script.seed), Memory::new("install".into()).to_json());
        let (network, server) =
            (network::Network::new(script, &mut rng), Server::new(script, &mut rng));
        let (app, ended) = (Process::launch(script, &stored), Vec::new());
        let mut world =
            Self { script, rng, network, server, app, stored, last_port: 0, ended, tamper };
        let mut steps = script.steps.iter().peekable();
        loop {
            let now = world.network.now;
            assert!(now < LENGTH * 3, "the client is still busy: {:?}", world.app.calls);
            while let Some(&(_, step)) = steps.next_if(|(at, _)| *at <= now) {
                world.take(step);
            }
            let Some(wake) = world.turn().into_iter().chain(steps.peek().map(|it| it.0)).min()
            else {
                break;
            };
            // Timers are no finer than this in the client either.
            world.network.now = wake.max(now + Duration::from_millis(1));
        }
        assert!(world.app.calls.is_empty(), "these hang: {:?}", world.app.calls);
        assert!(world.app.tcp.is_empty() && world.app.quic.is_empty(), "a connection is left");
        world.ended.iter_mut().for_each(|call| call.runs = world.server.runs[call.number]);
        world.ended
    }

    fn time(&self) -> Time {
        Time::from_unix(Duration::from_secs(1_800_000_000) + self.network.now)
    }

    fn take(&mut self, step: Step) {
        let time = self.time();
        match step {
            Step::Call(number) => {
                let spec = &self.script.calls[number];
                let mut info = RequestInfo {
                    origin: origin(),
                    scope: Scope(0),
                    method: spec.method.clone(),
                    has_body: spec.upload > 0,
                    one_shot: false,
                    may_expire: false,
                    tcp_only: false,
                    retry: spec.retry,
                };
                (self.tamper)(&mut info);
                let call = Call::new(number, spec.clone(), self.network.now);
                self.app.calls.insert(self.app.router.submit(time, &info), call);
            }
            Step::ColdStart => {
                let network = self.app.router.network().clone();
                self.app = Process::launch(self.script, &self.stored);
                self.app.router.network_changed(time, network);
            }
            Step::Restart => {
                self.server.restart(&mut self.rng);
                let reset = Failure::new(FailureKind::Lost, "the connection was reset");
                self.break_tcp(|| Way::Failed(reset.clone()));
                for (id, _) in self.app.tcp.extract_if(.., |_, handshake| handshake.is_none()) {
                    self.app.router.closed(time, id, reset.clone());
                }
            }
            Step::Reload => self.server.go_away(),
            Step::Move(name) => {
                self.network.address += 1;
                match self.script.config.host_tcp {
                    true => {
                        self.break_tcp(|| Way::Failed(Failure::new(FailureKind::Lost, "moved")))
                    }
                    false => self.break_tcp(|| Way::Silent),
                }
                self.app
                    .router
                    .network_changed(time, Network::new(NetworkKind::Wifi, &name.to_string()));
            }
            Step::Rebind => self.network.address += 1,
        }
        self.obey();
    }

    fn break_tcp(&mut self, way: impl Fn() -> Way) {
        for flight in self.app.flights.values_mut().filter(|it| matches!(it.way, Way::Tcp(_))) {
            flight.way = way();
        }
    }

    /// Does all that is due, and says when more will be.
    fn turn(&mut self) -> Option<Duration> {
        let (now, instant, time) = (self.network.now, self.network.instant(), self.time());
        while let Some((port, datagram)) = self.network.receive() {
            match self.app.quic.values_mut().find(|quic| Some(quic.port) == port) {
                Some(quic) => quic.endpoint.receive(instant, datagram),
                None if port.is_none() => self.server.endpoint.receive(instant, datagram),
                None => {}
            }
        }
        self.server.endpoint.handle_timeout(instant);
        let mut wakes = vec![self.server.advance(now)];
        self.network.transmit(&mut self.server.endpoint, None);
        self.watch_connections();
        self.watch_tunnels();
        self.app.router.handle_timeout(time);
        self.obey();
        for id in self.app.calls.keys().copied().collect::<Vec<_>>() {
            if self.app.calls.get_mut(&id).is_some_and(|call| call.returns(now)) {
                self.prioritize(id, h3::Priority::UNSTATED);
            }
            while self.read(id).is_some() {
                self.obey();
            }
            wakes.push(self.wait(id));
            self.obey();
        }
        let Process { router, quic, tcp, flights, .. } = &mut self.app;
        for quic in quic.values_mut() {
            let was_open = quic.closed.is_none();
            quic.transmit(&mut self.network);
            wakes.push((was_open && quic.closed.is_some()).then_some(now));
        }
        quic.retain(|id, quic| {
            let in_use = || flights.values().any(|flight| flight.carrier == *id);
            quic.closed.is_none() || quic.endpoint.poll_timeout().is_some() || in_use()
        });
        let endpoints = quic.values().map(|quic| &quic.endpoint).chain([&self.server.endpoint]);
        wakes.extend(endpoints.map(|it| Some(self.network.since_start(it.poll_timeout()?))));
        let fresh = flights.values().any(|it| !matches!(it.way, Way::Quic(_)));
        wakes.push((fresh || tcp.values().any(Option::is_some)).then_some(now + TICK));
        wakes.extend([
            self.network.next_arrival(),
            router.poll_timeout().map(|at| now + (at - time)),
        ]);
        wakes.into_iter().flatten().min()
    }

    fn watch_connections(&mut self) {
        let time = self.time();
        let Process { router, quic, tcp, tunnels, .. } = &mut self.app;
        for (&id, quic) in quic {
            quic.endpoint.handle_timeout(self.network.instant());
            while let Some(event) = quic.poll_event() {
                match event {
                    Event::Connected => {
                        router.connected(time, id, Protocol::Http3, limits::STREAMS)
                    }
                    Event::GoAway => {
                        let on_it = tunnels.iter().filter(|(_, it)| it.carrier() == Some(id));
                        on_it
                            .map(|it| *it.0)
                            .chain([id])
                            .for_each(|id| router.going_away(time, id));
                    }
                    Event::Closed(cause) => {
                        let offline = quic.closed.as_ref().is_some_and(|it| it.is_offline());
                        let kind =
                            if offline { FailureKind::Offline } else { FailureKind::Connect };
                        router.closed(time, id, Failure::new(kind, cause.to_string()));
                    }
                    _ => {}
                }
            }
        }
        tcp.retain(|&id, handshake| {
            let Some(crossing) = handshake else { return true };
            let answered = crossing.advance(&self.network).is_some();
            if self.network.is(Spell::Offline) || answered && self.network.is(Spell::ServerDown) {
                router.closed(time, id, Failure::new(FailureKind::Connect, "TCP cannot connect"));
                return false;
            }
            if answered {
                *handshake = None;
                router.connected(time, id, Protocol::Http2, limits::STREAMS);
            }
            true
        });
    }

    fn watch_tunnels(&mut self) {
        let (time, app) = (self.time(), &mut self.app);
        for id in app.tunnels.keys().copied().collect::<Vec<_>>() {
            let tunnel = app.tunnels.get_mut(&id).unwrap();
            let Some(carrier) = tunnel.carrier() else { continue };
            let gone = || Failure::new(FailureKind::Lost, "the relay's connection has gone");
            match app.quic.get_mut(&carrier).ok_or_else(gone).and_then(|it| tunnel.advance(it)) {
                Ok(true) => app.router.connected(time, id, Protocol::Http2, limits::STREAMS),
                Ok(false) => {}
                Err(failure) => app.end_tunnel(time, id, Some(failure)),
            }
        }
    }

    /// A connection that takes no more requests is found out here, and another is asked for.
    fn seat(&mut self, id: ConnId, carrier: ConnId) {
        let (time, Process { router, quic, tunnels, .. }) = (self.time(), &mut self.app);
        let (tunnel, quic) = (tunnels.get_mut(&id).unwrap(), quic.get_mut(&carrier).unwrap());
        match quic.send(self.network.instant(), &Tunnel::request(), Default::default()) {
            Ok(stream) => tunnel.stream = Some((carrier, stream)),
            Err(_) => {
                router.going_away(time, carrier);
                router.cancel(time, tunnel.seat);
                tunnel.seat = router.open_tunnel(time, &origin(), Scope(0)).unwrap();
            }
        }
    }

    /// Takes the next part of a response, if its caller wants one and there is one.
    fn read(&mut self, id: RequestId) -> Option<()> {
        let (now, time) = (self.network.now, self.time());
        let Process { router, quic, calls, flights, .. } = &mut self.app;
        let call = calls.get_mut(&id).filter(|call| call.away_until <= now)?;
        let Flight { dispatch, carrier, way, skip } = flights.get_mut(&id)?;
        let attempt = dispatch.attempt;
        let part = match way {
            Way::Quic(request) => {
                let part = quic.get_mut(carrier)?.read(*request, skip.is_some()).transpose()?;
                if dispatch.relayed { part.map_err(tunnel::inside) } else { part }
            }
            Way::Tcp(transfer) => {
                Ok(transfer.read(self.script, &self.network, &mut self.server)?)
            }
            Way::Silent => return None,
            Way::Failed(failure) => Err(failure.clone()),
        };
        call.progress(now);
        match part {
            Ok(Part::Response(head)) => {
                match router.response(time, attempt, head.status(), head.headers()) {
                    Verdict::Deliver => {
                        *skip = Some(0);
                        call.take_head(now);
                    }
                    Verdict::Append { skip: bytes } => *skip = Some(bytes as usize),
                    Verdict::Discard => self.land(id),
                }
            }
            Ok(Part::Data(data)) => {
                let skipped = data.len().min(skip.unwrap());
                *skip = skip.map(|skip| skip - skipped);
                match router.data(time, attempt, (data.len() - skipped) as u64) {
                    true => call.take_data(now, &data[skipped..]),
                    false => self.land(id),
                }
            }
            Ok(_) => {
                self.land(id);
                if self.app.router.finished(time, attempt) {
                    self.end(id, None);
                }
            }
            Err(failure) => {
                self.land(id);
                self.app.router.failed(time, attempt, failure);
            }
        }
        Some(())
    }

    /// Keeps a caller's time limits, and says when it next acts.
    fn wait(&mut self, id: RequestId) -> Option<Duration> {
        let (now, time) = (self.network.now, self.time());
        let Process { router, quic, calls, flights, .. } = &mut self.app;
        let call = calls.get_mut(&id)?;
        let cancel = call.spec.cancel_after.map_or(Duration::MAX, |after| call.began + after);
        if cancel <= now {
            call.cancelled = true;
            self.end(id, Some("cancelled".into()));
            return Some(now);
        }
        if call.away_until > now {
            return Some(call.away_until.min(cancel));
        }
        let Some(Flight { dispatch, carrier, way, .. }) = flights.get(&id) else {
            call.received.inspect(|_| router.wanted(time, id));
            return Some(cancel.min(now + Duration::from_secs(1)));
        };
        call.received.inspect(|_| router.waiting(time, dispatch.attempt));
        if let (Way::Quic(request), Some(quic)) = (way, quic.get_mut(carrier)) {
            let uptake = quic.h3().stream(*request).and_then(|it| quic.transport().last_uptake(it));
            uptake.inspect(|&at| call.progress(self.network.since_start(at)));
            if call.check_due() <= now {
                call.checked = Some(call.waiting_since);
                quic.h3().quic().ping();
            }
        }
        let timeout = call.waiting_since + call.spec.stall_timeout;
        let wake = timeout.min(cancel).min(if matches!(way, Way::Quic(_)) {
            call.check_due()
        } else {
            timeout
        });
        if timeout <= now {
            router.going_away(time, dispatch.conn);
            self.end(id, Some("timed out".into()));
        }
        Some(wake)
    }

    fn prioritize(&mut self, id: RequestId, priority: h3::Priority) {
        if let Some(Flight { carrier, way: Way::Quic(request), .. }) = self.app.flights.get(&id) {
            self.app.quic.get_mut(carrier).unwrap().h3().set_priority(*request, priority);
        }
    }

    /// Ends a request's attempt.
    fn land(&mut self, id: RequestId) {
        let time = self.time();
        let Some(Flight { dispatch, carrier, way: Way::Quic(request), skip }) =
            self.app.flights.remove(&id)
        else {
            return;
        };
        let quic = self.app.quic.get_mut(&carrier).unwrap();
        quic.h3().release(request);
        if skip.is_some() {
            let report = evidence::report(quic.transport(), quic.refused, self.network.instant());
            self.app.router.path(time, dispatch.conn, &report);
        }
    }

    fn end(&mut self, id: RequestId, error: Option<String>) {
        self.land(id);
        self.app.router.cancel(self.time(), id);
        let call = self.app.calls.remove(&id);
        self.ended.extend(call.map(|call| Call { ended: self.network.now, error, ..call }));
    }

    fn obey(&mut self) {
        let (instant, time) = (self.network.instant(), self.time());
        while let Some(action) = self.app.router.poll_action() {
            let Process { router, dialer, quic, tcp, tunnels, flights, .. } = &mut self.app;
            let mut on = |id, act: &mut dyn FnMut(&mut Quic)| {
                quic.get_mut(&tunnels.get(&id).and_then(Tunnel::carrier).unwrap_or(id))
                    .map_or((), act)
            };
            match action {
                Action::Resolve { lookup, .. } => {
                    router.resolved(time, lookup, Ok(vec![SERVER.0.into()].into()));
                }
                Action::ConnectQuic { conn, hint, metered, .. } => {
                    let first = if metered { Link::Metered } else { Link::Preferred };
                    let links = self.script.multipath.map(|mode| (mode, first));
                    self.last_port += 1;
                    let new =
                        dialer.dial(instant, secret(&mut self.rng), self.last_port, hint, links);
                    if new.transport().has_early_data() {
                        router.early_data_ready(time, conn);
                    }
                    quic.insert(conn, new);
                }
                Action::ConnectTcp { conn, metered: true, .. } => {
                    router.closed(time, conn, Failure::new(FailureKind::Offline, "not modelled"));
                }
                Action::ConnectTcp { conn, .. } => {
                    tcp.insert(conn, Some(Crossing::new(&self.network, 2.0)));
                }
                Action::ConnectTunnel { conn, origin, scope } => {
                    tunnels.insert(
                        conn,
                        Tunnel::new(router.open_tunnel(time, &origin, scope).unwrap()),
                    );
                }
                Action::Sever(id) => on(id, &mut |quic| quic.h3().close()),
                Action::Send(dispatch) => match self.app.seated(dispatch.attempt.request) {
                    Some(tunnel) => self.seat(tunnel, dispatch.conn),
                    None => self.send(dispatch),
                },
                Action::Shadow { dispatch, .. } => router.cancel(time, dispatch.attempt.request),
                Action::Abort(attempt) => self.land(attempt.request),
                Action::Recall(attempt) => {
                    let Flight { dispatch, way, .. } = &flights[&attempt.request];
                    if matches!(*way, Way::Quic(id) if dispatch.quic && !quic.get_mut(&dispatch.conn).unwrap().h3().is_delivered(id))
                    {
                        self.land(attempt.request);
                        self.app.router.failed(time, attempt, evidence::recalled());
                    }
                }
                Action::Return(_) => unreachable!("this driver has not offered to"),
                Action::Demote(id) => self.prioritize(id, h3::Priority::new(7, true)),
                Action::Finish(id) => self.end(id, None),
                Action::Fail(id, failure) => match self.app.seated(id) {
                    Some(tunnel) => self.app.end_tunnel(time, tunnel, Some(failure)),
                    None => self.end(id, Some(failure.detail)),
                },
                Action::Inspect(id) => on(id, &mut |quic| {
                    router.path(
                        time,
                        id,
                        &evidence::report(quic.transport(), quic.refused, instant),
                    );
                }),
                Action::Ping(id) => on(id, &mut |quic| quic.h3().quic().ping()),
                Action::Migrate(id) if tunnels.contains_key(&id) => {}
                Action::Close(id) if tunnels.contains_key(&id) => {
                    self.app.end_tunnel(time, id, None)
                }
                Action::Migrate(id) => on(id, &mut |quic| {
                    self.last_port += 1;
                    quic.port = self.last_port;
                    quic.h3().quic().network_changed(instant);
                }),
                Action::Close(id) => {
                    assert!(flights.values().all(|it| it.dispatch.conn != id), "closed in use");
                    tcp.remove(&id);
                    on(id, &mut |quic| quic.h3().close());
                }
                Action::Save { .. } => {
                    router.snapshot().inspect(|memory| self.stored = memory.to_json());
                }
            }
        }
    }

    fn send(&mut self, dispatch: Dispatch) {
        let id = dispatch.attempt.request;
        self.land(id);
        let carrier = self.app.carrier(dispatch.conn);
        let Some(call) = self.app.calls.get_mut(&id) else { return };
        assert!(!dispatch.early || call.spec.method.is_safe(), "a POST in 0-RTT");
        call.sends.push((self.network.now, dispatch.quic || dispatch.relayed));
        call.relayed = dispatch.relayed;
        call.fled |= matches!(dispatch.why, Why::Broken | Why::RelayBroken);
        call.progress(self.network.now);
        let head = Request::builder().method(&call.spec.method);
        let mut head = head.uri(format!("https://{HOST}/{}", call.number)).body(()).unwrap();
        dispatch.resume.iter().for_each(|resume| resume.apply(head.headers_mut()));
        let body = content(call.number, call.spec.upload);
        let way = match self.app.quic.get_mut(&carrier) {
            Some(quic) => {
                quic.send(self.network.instant(), &head, body).map_or_else(Way::Failed, Way::Quic)
            }
            None if dispatch.quic || dispatch.relayed => {
                Way::Failed(Failure::new(FailureKind::Unsent, "it has closed"))
            }
            None => Way::Tcp(Box::new(Transfer::new(&self.network, head, body))),
        };
        self.app.flights.insert(id, Flight { dispatch, carrier, way, skip: None });
    }
}
