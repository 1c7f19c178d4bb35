//! Everything in progress for one origin. Each rule has a type of its own, and [`Site`] passes
//! events and findings between them.
//!
//! An event only records a fact. [`Site::advance`] then works out what follows from all the facts,
//! so the order in which events arrive can't leave a request stranded.

mod balance;
mod black_hole;
mod detour;
mod dial;
mod exposure;
mod health;
mod leg;
mod lookup;
mod notes;
mod pause;
mod placing;
mod plan;
mod pool;
mod request;
mod retry;
mod sharing;
mod stall;
mod switching;
mod traffic;

use std::net::IpAddr;
use std::time::Duration;

use http::{HeaderMap, StatusCode};

use self::black_hole::{Finding, LAST_HOPE, Watch};
use self::detour::Detour;
use self::dial::{Dials, GRACE};
use self::exposure::Exposure;
use self::health::Health;
use self::leg::Leg;
use self::notes::{Advertisement, Notes};
use self::placing::Diversion;
use self::plan::{Choice, Plan, Wants};
use self::request::{Flight, Kind, Request};
use self::sharing::{Shares, Sharing};
use self::stall::Stall;
use self::switching::Switching;
use self::traffic::{MIN_METERED, Traffic};
use crate::context::Context;
use crate::{
    Action, Arm, Attempt, ConnId, Failure, FailureKind, Origin, PathReport, Protocol, RequestInfo,
    Resolution, Scope, Time, TunnelNews, Verdict, Why,
};

#[derive(Debug)]
pub(crate) struct Site {
    traffic: Traffic,
    notes: Notes,
    dials: Dials,
    health: Health,
    watch: Watch,
    exposure: Exposure,
    sharing: Sharing,
    switching: Switching,
    detour: Detour,
    stall: Stall,
    wake: Option<Time>,
}

impl Site {
    pub(crate) fn new(id: u64, origin: Origin, scope: Scope, is_relay: bool) -> Self {
        let (health, watch, exposure, sharing, switching, detour, stall, wake) = Default::default();
        let (notes, dials) = (Notes::new(&origin), Dials::new(id, scope, origin.clone()));
        let mut traffic = Traffic::new(id, origin);
        traffic.relay_arm = is_relay.then(Arm::default);
        Self {
            traffic,
            notes,
            dials,
            health,
            watch,
            exposure,
            sharing,
            switching,
            detour,
            stall,
            wake,
        }
    }

    pub(crate) fn serves(&self, origin: &Origin, scope: Scope, as_relay: bool) -> bool {
        (self.dials.scope, self.traffic.relay_arm.is_some()) == (scope, as_relay)
            && self.traffic.origin == *origin
    }

    pub(crate) fn is_unused(&self) -> bool {
        let traffic = &self.traffic;
        traffic.iter().next().is_none()
            && traffic.pool.iter().next().is_none()
            && self.wake.is_none()
    }

    /// When [`Self::advance`] must run again.
    pub(crate) fn wake(&self) -> Option<Time> {
        self.wake
    }

    fn plan(&self, cx: &Context) -> Plan {
        Plan::new(cx, &self.traffic, &self.notes, self.dials.lookups())
    }

    /// Does whatever is due.
    pub(crate) fn advance(&mut self, cx: &mut Context) {
        loop {
            cx.alarm = None;
            self.choose_way(cx);
            pause::watch_readers(cx, &mut self.traffic);
            self.stall.watch(cx, &mut self.traffic);
            self.traffic.pool.expire(cx, self.traffic.rtt);
            let plan = self.plan(cx);
            let Self { traffic, notes, watch, exposure, sharing, switching, .. } = self;
            let witnesses = watch.look(cx, traffic, &plan);
            let shares = match switching.is_shadowing() {
                true => Shares::default(),
                false => sharing.share(cx, traffic, notes, &plan),
            };
            let deferred =
                !cx.config.compares || watch.is_uneasy(traffic) || sharing.is_measuring();
            let wants_rival = switching.compare(cx, traffic, notes, &plan, deferred);
            let diversion = match shares.balance {
                Some(balance) => Diversion::By(balance),
                None if switching.is_diverting() => Diversion::All,
                None => exposure.allowance(cx, traffic).map_or(Diversion::None, Diversion::Past),
            };
            let queued = traffic.queue().len();
            let mut wants = placing::place_all(cx, traffic, &plan, diversion);
            let placed = traffic.queue().len() < queued;
            wants.quic |= witnesses.quic;
            wants.tcp_now |= witnesses.tcp_now || wants_rival || shares.wants_tcp;
            // A dial that fails changes what its requests can do, and one that was just sent
            // must be watched.
            if !self.run_dials(cx, &plan, wants) && !placed {
                break;
            }
        }
        self.traffic.pool.expire(cx, self.traffic.rtt);
        if self.traffic.relay_arm.is_some() {
            cx.relay_is_up = self.traffic.pool.has_open(Leg::Quic);
        }
        self.wake = cx.alarm.take();
    }

    pub(crate) fn network_changed(&mut self, cx: &mut Context) {
        self.dials.network_changed();
        self.watch.network_changed();
        self.sharing.network_changed();
        (self.health, self.detour, self.stall) = Default::default();
        self.switching.abandon(cx, &mut self.traffic);
        for leg in [Leg::Quic, Leg::Tcp] {
            self.stop_dial(cx, leg);
        }
        self.traffic.start_afresh(cx.now);
        self.retire_misfits(cx);
        let conns = self.traffic.pool.iter().map(|(serial, conn)| (serial, conn.leg));
        for (serial, leg) in conns.collect::<Vec<_>>() {
            if leg == Leg::Quic {
                cx.act(Action::Migrate(self.traffic.pool.id(serial)));
                continue;
            }
            // TCP can't move, and the old network may just go silent. A host's stack is left to
            // deal with that in its own way.
            self.retire(serial);
            if !cx.config.host_tcp {
                self.traffic.evacuate(cx, serial, None);
            }
        }
    }
}

/// Requests.
impl Site {
    /// Queues a request, or with no `info` a wish for a connection.
    pub(crate) fn submit(&mut self, now: Time, serial: u64, info: Option<&RequestInfo>) {
        let request = info.map(|info| Request::of(now, info));
        self.traffic.submit(serial, request.unwrap_or_else(|| Request::new(now, Kind::Preconnect)));
    }

    pub(crate) fn cancel(&mut self, now: Time, serial: u64) {
        self.traffic.remove(now, serial);
    }

    /// QUIC tells a server's limit on streams only by reaching it.
    pub(crate) fn out_of_streams(&mut self, cx: &mut Context, attempt: Attempt) {
        let Some((request, Flight { conn, leg, early: false, .. })) = self.traffic.current(attempt)
        else {
            return;
        };
        // It may get its stream while it is being withdrawn, so only a safe one is.
        let (withdraw, pool) = (request.may_go_early(), &mut self.traffic.pool);
        if pool.has_room(leg, cx.now) && pool.lower_limit(conn) && withdraw {
            self.traffic.requeue(cx, attempt.request.serial);
        }
    }

    pub(crate) fn response(
        &mut self,
        cx: &mut Context,
        attempt: Attempt,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Verdict {
        let serial = attempt.request.serial;
        let Some((request, flight)) = self.traffic.current(attempt) else {
            return Verdict::Discard;
        };
        // Both statuses promise that nothing was done (RFC 8470 §5.2, RFC 7838 §6).
        if status == StatusCode::TOO_EARLY && flight.early {
            request.retries.too_early = true;
            self.traffic.requeue(cx, serial);
            return Verdict::Discard;
        }
        let by_http3 = self.traffic.pool.get(flight.conn).is_none_or(|conn| !conn.is_tunnel);
        if status != StatusCode::MISDIRECTED_REQUEST {
            self.discover(cx, headers);
        } else if flight.leg == Leg::Quic && by_http3 && self.misdirected(cx, serial) {
            return Verdict::Discard;
        }
        if flight.leg == Leg::Tcp {
            self.health.tcp_worked(cx, &self.notes);
        }
        if let Some(conn) = self.traffic.pool.get_mut(flight.conn) {
            conn.settled = true;
        }

        let Some((request, _)) = self.traffic.current(attempt) else { return Verdict::Discard };
        let (verdict, resumable) =
            (request.take_head(cx.now, status, headers), request.is_resumable());
        let length = request.remaining().unwrap_or(0);
        let small = request.remaining().is_some_and(|length| length < MIN_METERED);
        if request.is_plain_get() {
            let movable = resumable && cx.config.can_return && !self.traffic.refuses_moves;
            self.exposure.head_came(!(small || (movable && length > 0)));
        }
        if verdict.is_err() && self.traffic.take_back(cx, serial) {
            self.traffic.refuses_moves = true;
            return Verdict::Discard;
        }
        self.traffic.let_go(cx.now, serial);
        if verdict.is_ok() && self.traffic.begin_body(cx.now, serial) {
            self.sharing.body_began(length, resumable);
            if flight.leg == Leg::Quic {
                self.switching.quic_body_began(resumable, length);
            }
        }
        verdict.unwrap_or_else(|failure| {
            self.traffic.give_up(cx, serial, failure);
            Verdict::Discard
        })
    }

    fn discover(&mut self, cx: &mut Context, headers: &HeaderMap) {
        let before = self.plan(cx).choice;
        match self.notes.discover(cx, &self.traffic.origin, headers) {
            Advertisement::Cleared => self.forget_alternatives(cx),
            // Connecting while this body arrives has HTTP/3 ready for the next request.
            Advertisement::Stored
                if before != Choice::Race && self.plan(cx).choice == Choice::Race =>
            {
                self.dials.start(cx, Leg::Quic);
            }
            Advertisement::Stored | Advertisement::Absent => {}
        }
    }

    fn forget_alternatives(&mut self, cx: &mut Context) {
        if self.notes.forget_alternatives(cx) && self.plan(cx).source == Why::AltSvc {
            self.traffic.pool.retire_leg(Leg::Quic);
        }
    }

    /// An alternative does not serve this origin. Returns whether the request goes to TCP.
    fn misdirected(&mut self, cx: &mut Context, serial: u64) -> bool {
        if self.plan(cx).choice == Choice::QuicOnly {
            return false;
        }
        self.notes.forget_alternatives(cx);
        self.traffic.pool.retire_leg(Leg::Quic);
        self.health.mark_broken(cx, &self.notes);
        let request = self.traffic.get_mut(serial).filter(|it| !it.one_shot && !it.retries.fled);
        let Some(request) = request else { return false };
        request.retries.fled = true;
        self.traffic.requeue(cx, serial);
        true
    }

    /// This and [`Self::data`] come for every packet, so they advance only after a pause.
    pub(crate) fn waiting(&mut self, cx: &mut Context, attempt: Attempt) {
        let Some((request, _)) = self.traffic.current(attempt) else { return };
        let was_paused = request.reader.is_paused();
        self.traffic.wait(cx.now, attempt.request.serial);
        if was_paused {
            self.advance(cx);
        }
    }

    pub(crate) fn data(&mut self, cx: &mut Context, attempt: Attempt, bytes: u64) -> bool {
        let serial = attempt.request.serial;
        self.traffic.revive(cx, attempt);
        let current = self.traffic.current(attempt).filter(|(request, _)| request.body.is_some());
        let Some((request, flight)) = current else { return false };
        if request.remaining().is_some_and(|remaining| bytes > remaining) {
            let failure = Failure::new(FailureKind::Protocol, "the body is longer than announced");
            self.traffic.give_up(cx, serial, failure);
            self.advance(cx);
            return false;
        }
        let was_paused = request.reader.is_paused();
        self.traffic.take(cx.now, serial, bytes);
        if flight.metered {
            self.switching.roll_meter(cx, &mut self.traffic, &self.notes, flight.leg);
        }
        let pauses_at = self.traffic.get(serial).and_then(|request| request.reader.pauses_at());
        self.wake = self.wake.into_iter().chain(pauses_at).min();
        if was_paused {
            self.advance(cx);
        }
        true
    }

    pub(crate) fn finished(&mut self, cx: &mut Context, attempt: Attempt) -> bool {
        self.traffic.revive(cx, attempt);
        let Some((request, flight)) = self.traffic.current(attempt) else { return false };
        if let Some(missing @ 1..) = request.remaining() {
            let detail = format!("the body ended {missing} bytes short");
            self.failed(cx, attempt, Failure::new(FailureKind::Lost, detail));
            return false;
        }
        if let Some(conn) = self.traffic.pool.get(flight.conn).filter(|it| it.leg == Leg::Quic) {
            self.health.quic_delivered(cx, &self.notes, cx.now - conn.started);
        }
        self.traffic.remove(cx.now, attempt.request.serial);
        true
    }

    pub(crate) fn failed(&mut self, cx: &mut Context, attempt: Attempt, failure: Failure) {
        self.traffic.revive(cx, attempt);
        let Some((request, flight)) = self.traffic.current(attempt) else { return };
        if request.kept.is_some() {
            self.retire(flight.conn);
            self.traffic.take_back(cx, attempt.request.serial);
            return;
        }
        // Only a caller that reads can find a failure.
        request.reader.wait();
        let (kind, standing) = (failure.kind, request.standing(flight));
        let outcome = request.retries.after(failure, standing);
        // A rejection of 0-RTT says nothing against the connection.
        if !matches!(kind, FailureKind::Reset | FailureKind::Invalid) && !flight.early {
            self.retire(flight.conn);
        }
        if kind == FailureKind::Protocol && flight.leg == Leg::Quic {
            self.health.quic_misbehaved(cx.now);
        }
        match outcome {
            Ok(()) => self.traffic.requeue(cx, attempt.request.serial),
            Err(failure) => self.traffic.give_up(cx, attempt.request.serial, failure),
        }
    }

    pub(crate) fn paused(&self) -> impl Iterator<Item = pause::Paused> {
        pause::paused(&self.traffic)
    }

    pub(crate) fn evict(&mut self, cx: &mut Context, serial: u64) {
        pause::evict(cx, &mut self.traffic, serial);
    }

    pub(crate) fn unshelve(&mut self, now: Time, serial: u64) {
        self.traffic.wait(now, serial);
    }
}

/// Making connections.
impl Site {
    pub(crate) fn resolved(
        &mut self,
        cx: &mut Context,
        serial: u64,
        answer: Result<Resolution, String>,
    ) {
        self.dials.resolved(cx, serial, answer);
        if let Some((conn, streams)) = self.dials.check_guess(cx, &mut self.traffic.pool) {
            self.connected(cx, conn, Protocol::Http3, streams);
        }
    }

    pub(crate) fn warm_up(&mut self, cx: &mut Context, guess: Option<IpAddr>) {
        self.choose_way(cx);
        let plan = self.plan(cx);
        let uses_quic = matches!(plan.choice, Choice::Race | Choice::QuicOnly) && !plan.relayed;
        if uses_quic && !cx.data_saver && self.is_unused() {
            self.dials.warm_up(cx, &mut self.traffic.pool, &self.notes, &plan, guess);
        }
    }

    pub(crate) fn identified(&mut self, cx: &mut Context, serial: u64, is_edge: bool) {
        if self.traffic.pool.get(serial).is_some() {
            self.notes.identify(cx, is_edge);
        }
    }

    /// Starts, steps and stops the dials. Returns whether one failed.
    fn run_dials(&mut self, cx: &mut Context, plan: &Plan, wants: Wants) -> bool {
        if wants.records {
            self.dials.look_up(cx);
        }
        if matches!(plan.choice, Choice::TcpOnly(_)) && self.stop_dial(cx, Leg::Quic).is_some() {
            return true;
        }
        if wants.quic {
            self.dials.start(cx, Leg::Quic);
        }
        let pool = &self.traffic.pool;
        if wants.tcp_now || wants.tcp_later {
            self.dials.start(cx, Leg::Tcp);
        } else if pool.has_open(Leg::Quic) || pool.handshakes(Leg::Tcp).is_empty() {
            self.stop_dial(cx, Leg::Tcp);
        }
        [Leg::Quic, Leg::Tcp].into_iter().any(|leg| {
            let Self { dials, traffic, notes, .. } = self;
            let held = leg == Leg::Tcp && !wants.tcp_now && !dials.head_start_is_over(cx, notes);
            let stepped = dials.step(cx, &mut traffic.pool, notes, plan, leg, held);
            stepped.map_err(|failure| self.fail_dial(cx, plan, leg, &failure)).is_err()
        })
    }

    /// Ends a dial and the handshakes that it still has running, and says when it had started.
    fn stop_dial(&mut self, cx: &mut Context, leg: Leg) -> Option<Time> {
        for serial in self.traffic.pool.handshakes(leg) {
            self.traffic.evacuate(cx, serial, None);
            self.traffic.pool.close(cx, serial);
        }
        if leg == Leg::Quic {
            self.health.quic_dial_ended();
        }
        self.dials.stop(leg)
    }

    fn fail_dial(&mut self, cx: &mut Context, plan: &Plan, leg: Leg, failure: &Failure) {
        let unasked = self.dials.is_unasked(leg);
        let Some(started) = self.stop_dial(cx, leg) else { return };
        self.dials.doubt_addresses();
        if unasked {
            return;
        }
        // Requests that wait for a second connection can still use the first.
        let has_open = self.traffic.pool.has_open(leg);
        if has_open {
            self.traffic.pool.stop_growing(cx, leg);
        } else {
            self.traffic.blame_dial(leg, failure);
        }
        // These stop TCP too, whose success once the network is back says nothing against HTTP/3.
        let blameless = match failure.kind {
            FailureKind::Offline => true,
            // The relay was going away, and the next tunnel gets a new connection.
            FailureKind::Unprocessed => true,
            FailureKind::Dns => plan.targets.iter().all(|it| it.host == self.traffic.origin.host()),
            _ => false,
        };
        match leg {
            Leg::Quic if has_open || blameless => {}
            Leg::Quic => self.health.quic_failed(cx, &self.notes, started),
            Leg::Tcp => {
                self.watch.witness_failed(cx.now);
                self.sharing.tcp_failed(cx.now);
                self.switching.end(cx, &mut self.traffic);
                if failure.kind != FailureKind::ConnectTimeout {
                    self.dials.hurry_quic(cx.now + GRACE);
                }
            }
        }
    }

    pub(crate) fn early_data_ready(&mut self, cx: &Context, serial: u64) {
        let may_be_other = cx.config.edges_only && self.notes.path(cx).was_edge() != Some(true);
        if !may_be_other && !self.dials.is_guess(serial) {
            self.traffic.pool.early_data_ready(serial);
        }
    }

    pub(crate) fn connected(
        &mut self,
        cx: &mut Context,
        serial: u64,
        protocol: Protocol,
        streams: usize,
    ) {
        let Some(conn) = self.traffic.pool.get_mut(serial).filter(|conn| conn.is_connecting())
        else {
            return;
        };
        if self.dials.holds_back(serial, streams) {
            return;
        }
        conn.open(cx.now, protocol, streams);
        self.watch.witness_connected(cx, conn, self.traffic.rtt);
        let (leg, handshake) = (conn.leg, conn.setup.handshake);
        match leg {
            Leg::Quic => self.health.quic_connected(cx, &self.notes),
            Leg::Tcp => self.health.tcp_worked(cx, &self.notes),
        }
        self.stop_dial(cx, leg);
        // Requests that went in 0-RTT now have their connection, and may need another much later.
        for early in self.traffic.on(serial) {
            self.traffic.get_mut(early).into_iter().for_each(|it| it.dial_failures = [None, None]);
        }
        let traffic = &mut self.traffic;
        if leg == Leg::Quic {
            self.exposure.quic_connected(cx.now + handshake * 3 / 2);
            if cx.network_notes().udp_doubtful {
                cx.edit_network().udp_doubtful = false;
            }
            return cx.act(Action::Inspect(traffic.pool.id(serial)));
        }
        if traffic.pool.has_open(Leg::Quic) {
            return;
        }
        traffic.rtt = handshake / if traffic.origin.is_secure() { 2 } else { 1 };
        cx.edit_network().quality.add_rtt(traffic.rtt);
        for beaten in traffic.pool.handshakes(Leg::Quic) {
            cx.edit_network().udp_doubtful = true;
            self.dials.hurry_quic(cx.now + GRACE.max(handshake * 4));
            traffic.evacuate(cx, beaten, None);
        }
    }
}

/// Connections that are open.
impl Site {
    pub(crate) fn closed(&mut self, cx: &mut Context, serial: u64, failure: Failure) {
        if let Some(conn) = self.traffic.pool.get(serial).filter(|conn| conn.is_connecting()) {
            self.dials.handshake_failed(conn.leg, failure);
            self.traffic.evacuate(cx, serial, None);
        }
        self.traffic.pool.remove(serial);
    }

    pub(crate) fn retire(&mut self, serial: u64) {
        self.traffic.pool.retire(serial);
    }

    pub(crate) fn retire_all(&mut self) {
        self.traffic.pool.retire_all();
    }

    pub(crate) fn evict_connections(&mut self, cx: &mut Context) {
        self.retire_all();
        for leg in [Leg::Quic, Leg::Tcp] {
            self.stop_dial(cx, leg);
        }
    }

    /// Gives up the QUIC connections that were made under other settings.
    pub(crate) fn retire_misfits(&mut self, cx: &mut Context) {
        if self.traffic.pool.retire_misfits((self.traffic.arm(cx), cx.data_saver)) {
            self.stop_dial(cx, Leg::Quic);
        }
    }

    pub(crate) fn idle_connections(&self) -> impl Iterator<Item = (Time, ConnId)> {
        self.traffic.pool.idle_connections()
    }

    pub(crate) fn path(&mut self, cx: &mut Context, serial: u64, report: &PathReport) {
        let is_tunnel = self.traffic.pool.get(serial).is_some_and(|conn| conn.is_tunnel);
        if let Some(refused) = report.refused {
            // The network has gone or changed, so the addresses may have too.
            self.dials.doubt_addresses();
            self.retire(serial);
            let detail = format!("the system refuses to send to {}", self.traffic.origin);
            // What was written to a tunnel can't be taken back, and leaves when the network returns.
            let unsent = |_: &Request, age| age >= refused && !is_tunnel;
            for attempt in self.traffic.sent_within(cx.now, serial, report.heard, unsent) {
                self.failed(cx, attempt, Failure::new(FailureKind::Unacknowledged, &detail));
            }
        }
        if report.unanswered < 2 && self.traffic.pool.get(serial).is_some_and(|it| it.is_open()) {
            self.traffic.rtt = report.rtt;
            self.watch.measure(report);
            self.exposure.measure(report);
            self.sharing.measure(report);
            self.switching.measure(report);
            self.notes.measure(cx, report);
            self.judge_detour(cx, report);
        }
        let Some(finding) = self.watch.judge(cx.now, &self.traffic, serial, report) else { return };
        let kind = if is_tunnel { "relayed" } else { "HTTP/3" };
        let detail = format!("the {kind} connection to {} went silent", self.traffic.origin);
        let silence = Failure::new(FailureKind::Lost, detail);
        match finding {
            Finding::Suspected => self.switching.abandon(cx, &mut self.traffic),
            // The gap was the network's fault, and must not count against HTTP/3.
            Finding::Cleared => self.traffic.meters[Leg::Quic as usize].restart(cx.now),
            Finding::Stranded => {
                self.retire(serial);
                self.traffic.evacuate(cx, serial, None);
            }
            Finding::BlackHole if is_tunnel => {
                cx.relay_is_up = false;
                cx.act(Action::Sever(self.traffic.pool.id(serial)));
                self.leave_black_hole(cx, serial, &silence);
            }
            Finding::BlackHole => self.leave_black_hole(cx, serial, &silence),
            Finding::Hopeless => {
                for request in self.traffic.on(serial) {
                    self.traffic.give_up(cx, request, silence.clone());
                }
            }
        }
    }

    pub(crate) fn udp_blocked(&mut self, cx: &mut Context, serial: u64) {
        if self.traffic.relay_arm.is_some() || self.plan(cx).choice != Choice::QuicOnly {
            self.traffic.pool.retire_leg(Leg::Quic);
            self.health.mark_broken(cx, &self.notes);
            self.traffic.evacuate(cx, serial, None);
        }
    }

    fn leave_black_hole(&mut self, cx: &mut Context, serial: u64, silence: &Failure) {
        // One that is left from the other way says nothing of the present one.
        let conn =
            self.traffic.pool.get(serial).filter(|it| it.is_tunnel == self.notes.is_relayed());
        if let Some(settled) = conn.map(|conn| conn.settled) {
            self.traffic.pool.retire_leg(Leg::Quic);
            self.health.mark_broken(cx, &self.notes);
            if settled && self.health.appeal(cx, &self.notes) {
                self.dials.start(cx, Leg::Quic);
                self.dials.hurry_quic(cx.now + LAST_HOPE);
            }
        }
        self.traffic.evacuate(cx, serial, Some(silence));
        for attempt in
            self.traffic.sent_within(cx.now, serial, Duration::MAX, |it, _| it.trusts_silence())
        {
            cx.act(Action::Recall(attempt));
        }
    }
}

/// The relay.
impl Site {
    /// Goes over to the relay, or back, if that is due.
    fn choose_way(&mut self, cx: &mut Context) {
        let way = cx.config.relay.as_ref().map(|relay| plan::way(cx, &self.traffic, relay));
        let Some(way) = way.filter(|way| way.is_relayed() != self.notes.is_relayed()) else {
            return;
        };
        self.switching.abandon(cx, &mut self.traffic);
        self.stop_dial(cx, Leg::Quic);
        self.traffic.pool.retire_leg(Leg::Quic);
        self.traffic.start_afresh(cx.now);
        (self.notes, self.health) = (way, Health::default());
    }

    /// On the relay's own site, queues a tunnel to a host that is in `arm`.
    pub(crate) fn open_tunnel(&mut self, cx: &mut Context, serial: u64, arm: Arm) {
        self.traffic.relay_arm = Some(if arm == Arm::Http3NoRepair { arm } else { Arm::Http3 });
        self.retire_misfits(cx);
        self.traffic.submit(serial, Request::new(cx.now, Kind::Tunnel));
    }

    pub(crate) fn relay_head_start(&mut self, cx: &mut Context) -> Option<Duration> {
        self.choose_way(cx);
        let plan = self.plan(cx);
        let tried = matches!(plan.choice, Choice::Race | Choice::TcpOnly(Why::Relay));
        (plan.relayed && tried).then(|| dial::head_start(cx, &self.notes))
    }

    pub(crate) fn wants_echoes(&mut self, now: Time, relayed: Duration) -> bool {
        self.detour.wants_echoes(now, relayed)
    }

    pub(crate) fn tunnel_news(&mut self, cx: &mut Context, news: TunnelNews) {
        self.choose_way(cx);
        match news {
            _ if !self.notes.is_relayed() => {}
            TunnelNews::Echoes(echoes) => self.detour.take_echoes(echoes),
            TunnelNews::Path(report) => {
                self.notes.measure(cx, &report);
                self.judge_detour(cx, &report);
            }
            TunnelNews::Failed => {
                self.traffic.pool.retire_leg(Leg::Quic);
                self.health.quic_misbehaved(cx.now);
            }
            TunnelNews::Beaten { pending: true } if cx.relay_is_up => {}
            TunnelNews::Beaten { pending: true } => cx.edit_network().udp_doubtful = true,
            TunnelNews::Beaten { pending: false } | TunnelNews::Silent => {
                cx.relay_is_up &= !matches!(news, TunnelNews::Silent);
                self.health.mark_broken(cx, &self.notes);
            }
        }
    }

    fn judge_detour(&mut self, cx: &mut Context, report: &PathReport) {
        if self.notes.is_relayed() && self.detour.is_too_long(report) {
            self.notes.prefer_tcp(cx, 0.0);
        }
    }
}
