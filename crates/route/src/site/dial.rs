//! Racing: the addresses of one leg against each other (RFC 8305), and HTTP/3 against TCP.

use std::net::SocketAddr;
use std::time::Duration;

use super::plan::{Choice, Plan, Wants};
use super::pool::Conn;
use super::{Leg, Site};
use crate::discovery::Target;
use crate::router::Context;
use crate::{Action, Arm, Failure, FailureKind, Protocol, Time};

/// Between the starts of two addresses. Below the head start, so that HTTP/3 over IPv4 still beats
/// TCP when IPv6 is dead.
const STAGGER: Duration = Duration::from_millis(200);
/// HTTP/3's head start with no history: all that a network which blocks UDP ever costs.
const HEAD_START: Duration = Duration::from_millis(250);
/// How long QUIC may go on trying after TCP has had its answer, be it yes or no.
const GRACE: Duration = Duration::from_secs(3);

/// The effort to open one connection on one leg.
#[derive(Debug)]
pub(super) struct Dial {
    started: Time,
    deadline: Time,
    /// When the first and the latest handshake began.
    launched: Option<(Time, Time)>,
    tried: Vec<SocketAddr>,
    failure: Option<Failure>,
}

impl Site {
    pub(super) fn start_dial(&mut self, cx: &Context, leg: Leg) {
        if self.dials.iter().all(Option::is_none) {
            self.drop_old_lookups(cx.now);
            self.drop_failed_lookups();
        }
        self.dials[leg as usize].get_or_insert(Dial {
            started: cx.now,
            deadline: cx.now + cx.config.connect_timeout,
            launched: None,
            tried: Vec::new(),
            failure: None,
        });
    }

    /// Ends a dial, and the handshakes that it still has running.
    pub(super) fn stop_dial(&mut self, cx: &mut Context, leg: Leg) -> Option<Dial> {
        for serial in self.handshakes(leg) {
            self.evacuate(cx, serial, None);
            self.close(cx, serial);
        }
        self.watch.appeal &= leg != Leg::Quic;
        self.dials[leg as usize].take()
    }

    fn handshakes(&self, leg: Leg) -> Vec<u64> {
        let running = self.conns.iter().filter(|(_, conn)| conn.leg == leg && conn.is_connecting());
        running.map(|(&serial, _)| serial).collect()
    }

    /// The requests on connections whose handshakes are not over.
    pub(super) fn in_early_data(&self) -> Vec<u64> {
        self.handshakes(Leg::Quic).into_iter().flat_map(|conn| self.requests_on(conn)).collect()
    }

    /// Starts, steps and stops the dials. Returns whether one failed.
    pub(super) fn run_dials(&mut self, cx: &mut Context, plan: &Plan, wants: Wants) -> bool {
        if matches!(plan.choice, Choice::TcpOnly(_)) && self.stop_dial(cx, Leg::Quic).is_some() {
            return true;
        }
        if wants.quic {
            self.start_dial(cx, Leg::Quic);
        }
        if wants.tcp_now || wants.tcp_later {
            self.start_dial(cx, Leg::Tcp);
        } else if self.has_open(Leg::Quic) || self.handshakes(Leg::Tcp).is_empty() {
            self.stop_dial(cx, Leg::Tcp);
        }
        if self.step(cx, plan, Leg::Quic, false) {
            return true;
        }
        let held = !wants.tcp_now && !self.head_start_is_over(cx);
        self.step(cx, plan, Leg::Tcp, held)
    }

    fn head_start_is_over(&mut self, cx: &Context) -> bool {
        let [Some(quic), Some(_)] = &self.dials else { return true };
        // A lookup of the origin's own name delays both legs alike, so the head start follows it.
        let from = quic.launched.map_or(quic.started, |(first, _)| first);
        let notes = self.notes(cx);
        let lately_broken = notes.broken != Default::default();
        let head_start = match notes.hint {
            _ if lately_broken || cx.network_notes().udp_doubtful => Duration::ZERO,
            // The floor leaves room for the handshake's own arithmetic on a short path.
            Some(hint) => (hint.rtt() * 3 / 2).clamp(HEAD_START / 2, HEAD_START * 4),
            None => HEAD_START,
        };
        self.due(cx, from + head_start)
    }

    /// Starts the leg's next handshake if it is due. Returns whether the dial failed.
    fn step(&mut self, cx: &mut Context, plan: &Plan, leg: Leg, held: bool) -> bool {
        let Some(dial) = &self.dials[leg as usize] else { return false };
        let (started, deadline, launched) = (dial.started, dial.deadline, dial.launched);
        if self.due(cx, deadline) {
            let (name, seconds) =
                (["HTTP/3", "TCP"][leg as usize], (deadline - started).as_secs_f32());
            let failure = match launched {
                Some(_) => Failure::new(
                    FailureKind::ConnectTimeout,
                    format!("no answer from {} over {name} in {seconds:.1} s", self.origin),
                ),
                None => Failure::new(
                    FailureKind::Dns,
                    format!("cannot resolve {}: no answer in {seconds:.1} s", self.origin.host()),
                ),
            };
            return self.fail_dial(cx, leg, failure);
        }
        if held {
            return false;
        }
        if leg == Leg::Tcp && cx.config.host_tcp {
            if launched.is_none() {
                self.launch(cx, plan, leg, None);
            }
        } else {
            let running = !self.handshakes(leg).is_empty();
            let (next, pending) = self.next_address(cx, plan, leg);
            let Some(next) = next else {
                return !pending && !running && self.exhaust_dial(cx, leg);
            };
            if !running || launched.is_none_or(|(_, latest)| self.due(cx, latest + STAGGER)) {
                self.launch(cx, plan, leg, Some(next));
                self.due(cx, cx.now + STAGGER);
            }
            return false;
        }
        self.handshakes(leg).is_empty() && self.exhaust_dial(cx, leg)
    }

    /// The best address not yet tried, and whether a lookup may still bring more.
    fn next_address(
        &mut self,
        cx: &mut Context,
        plan: &Plan,
        leg: Leg,
    ) -> (Option<(Target, SocketAddr)>, bool) {
        let own = [Target::of(&self.origin)];
        let mut pending = false;
        // A handshake with any alternative shows the origin's name, so its records must first allow that.
        let may_be_hidden = cx.config.host_tcp && cx.config.https_records;
        let cleared = !may_be_hidden || matches!(self.addresses(cx, &own[0]), Some(Ok(_)));
        for target in if leg == Leg::Quic && cleared { &plan.targets[..] } else { &own } {
            let answer = self.addresses(cx, target);
            let Some(dial) = &mut self.dials[leg as usize] else { break };
            match answer {
                None => pending = true,
                Some(Err(failure)) => _ = dial.failure.get_or_insert(failure),
                Some(Ok(addresses)) => {
                    let mut all = addresses.into_iter().map(|ip| SocketAddr::new(ip, target.port));
                    if let Some(address) = all.find(|address| !dial.tried.contains(address)) {
                        return (Some((target.clone(), address)), pending);
                    }
                }
            }
        }
        (None, pending)
    }

    fn launch(
        &mut self,
        cx: &mut Context,
        plan: &Plan,
        leg: Leg,
        to: Option<(Target, SocketAddr)>,
    ) {
        let hint = self.notes(cx).hint;
        let Some(dial) = &mut self.dials[leg as usize] else { return };
        let (target, address) = to.unzip();
        dial.tried.extend(address);
        let first = dial.launched.map_or(cx.now, |(first, _)| first);
        dial.launched = Some((first, cx.now));

        let mut conn = Conn::new(cx, leg, plan.arm);
        conn.setup.dns = self.lookup_time(first, leg);
        let serial = cx.next_serial();
        let (id, scope, origin) = (self.conn_id(serial), self.scope, self.origin.clone());
        cx.act(match address.filter(|_| leg == Leg::Quic) {
            Some(address) => {
                conn.target = target;
                let repair = plan.arm == Arm::Http3;
                Action::ConnectQuic { conn: id, scope, origin, address, repair, hint }
            }
            None => Action::ConnectTcp { conn: id, scope, origin, address },
        });
        self.conns.insert(serial, conn);
    }

    /// How long the dial waited for names before its `first` handshake.
    fn lookup_time(&self, first: Time, leg: Leg) -> Duration {
        let Some(dial) = &self.dials[leg as usize] else { return Duration::ZERO };
        self.last_answer(first).map_or(Duration::ZERO, |answered| answered - dial.started)
    }

    fn exhaust_dial(&mut self, cx: &mut Context, leg: Leg) -> bool {
        let failure = self.dials[leg as usize].as_mut().and_then(|dial| dial.failure.take());
        let nowhere = || Failure::new(FailureKind::Connect, format!("no way to {}", self.origin));
        let failure = failure.unwrap_or_else(nowhere);
        self.fail_dial(cx, leg, failure)
    }

    fn fail_dial(&mut self, cx: &mut Context, leg: Leg, failure: Failure) -> bool {
        let Some(dial) = self.stop_dial(cx, leg) else { return false };
        // These stop TCP too, whose success once the network is back says nothing against HTTP/3.
        let blameless = match failure.kind {
            FailureKind::Offline => true,
            FailureKind::Dns => self.plan(cx).targets.iter().all(|t| t.host == self.origin.host()),
            _ => false,
        };
        // The addresses may be out of date, and a failed lookup is worth another try.
        if self.dials.iter().all(Option::is_none) {
            self.drop_answers();
        }
        // Requests that wait for a second connection can still use the first.
        if self.has_open(leg) {
            self.stop_growing(cx, leg);
        } else {
            for serial in self.in_early_data().iter().chain(&self.queue) {
                let request = self.requests.get_mut(serial).expect("a listed request exists");
                request.dial_failures[leg as usize] = Some(failure.clone());
            }
        }
        match leg {
            Leg::Quic if self.has_open(leg) || blameless => {}
            Leg::Quic => self.note_quic_failure(cx, dial.started),
            Leg::Tcp => {
                self.witness_failed(cx);
                self.end_comparison(cx);
                if failure.kind != FailureKind::ConnectTimeout {
                    self.hurry_quic(cx.now + GRACE);
                }
            }
        }
        true
    }

    pub(super) fn hurry_quic(&mut self, deadline: Time) {
        if let Some(dial) = &mut self.dials[Leg::Quic as usize] {
            dial.deadline = dial.deadline.min(deadline);
        }
    }

    pub(crate) fn connected(
        &mut self,
        cx: &mut Context,
        serial: u64,
        protocol: Protocol,
        streams: usize,
    ) {
        let Some(conn) = self.conns.get_mut(&serial).filter(|conn| conn.is_connecting()) else {
            return;
        };
        conn.open(cx.now, protocol, streams);
        let (leg, handshake) = (conn.leg, conn.setup.handshake);
        if leg == Leg::Quic && self.watch.appeal {
            let now = cx.now;
            cx.save(true);
            self.edit_notes(cx).broken.lift(now);
        }
        self.stop_dial(cx, leg);
        self.witness_connected(cx.now, leg, handshake);
        if leg == Leg::Quic {
            self.quic_failed = None;
            if cx.network_notes().udp_doubtful {
                cx.edit_network().udp_doubtful = false;
            }
            return cx.act(Action::Inspect(self.conn_id(serial)));
        }

        self.note_tcp_success(cx);
        if !self.has_open(Leg::Quic) {
            self.rtt = handshake / if self.origin.is_secure() { 2 } else { 1 };
            cx.edit_network().quality.add_rtt(self.rtt);
        }
        let racing = self.handshakes(Leg::Quic);
        if !racing.is_empty() && !self.has_open(Leg::Quic) {
            cx.edit_network().udp_doubtful = true;
            self.hurry_quic(cx.now + GRACE.max(handshake * 4));
            for serial in racing {
                self.evacuate(cx, serial, None);
            }
        }
    }

    pub(crate) fn closed(&mut self, cx: &mut Context, serial: u64, failure: Failure) {
        let Some(conn) = self.conns.get(&serial) else { return };
        if conn.is_connecting() {
            if let Some(dial) = &mut self.dials[conn.leg as usize] {
                // An address that can't be reached says less than one that answered badly.
                let says_more = |old: &Failure| match old.kind {
                    FailureKind::Offline | FailureKind::Dns => false,
                    FailureKind::Connect => failure.kind == FailureKind::Offline,
                    _ => true,
                };
                dial.failure = dial.failure.take().filter(says_more).or(Some(failure));
            }
            self.evacuate(cx, serial, None);
        }
        self.conns.remove(&serial);
    }
}
