//! Telling a path that drops QUIC from an outage and from heavy loss.
//!
//! Silence alone fits all three. So silence only starts a TCP connection, as a witness that the
//! network is up. The verdict comes when PINGs sent after that also go unanswered.
//!
//! A server that has restarted looks the same, so a first verdict is lifted if a new handshake
//! succeeds. A path that passes only handshakes gains one more try by that, and no second.
//!
//! A connection whose address the device can no longer reach, as on a network with only IPv6, is
//! left in the same way. A new connection of either kind is its witness, and HTTP/3 is not blamed.

use std::collections::BTreeSet;
use std::time::Duration;

use super::plan::{Choice, Plan};
use super::request::Request;
use super::{Leg, Site};
use crate::router::Context;
use crate::{Action, Failure, FailureKind, PathHint, PathReport, Time};

/// Shorter silences are common on a radio that is waking up.
const MIN_SILENCE: Duration = Duration::from_millis(400);
/// With 20% loss each way one PING in three is lost. These and the transport's own make more
/// than ten, which are all lost once in 30,000 silences.
const PINGS: u32 = 6;
/// Allows for a delayed ACK and a busy server, beyond the round trip.
const ANSWER_SLACK: Duration = Duration::from_millis(100);
/// How long requests that can't be moved may hope for the path to return.
const LAST_HOPE: Duration = Duration::from_secs(3);
const WITNESS_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Watch {
    next_look: Time,
    next_witness: Time,
    next_redial: Time,
    min_rtt: Duration,
    /// The handshake in progress may lift the mark.
    pub(super) appeal: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Suspicion {
    since: Time,
    stage: Stage,
    /// The system refuses to send to it.
    stranded: bool,
}

#[derive(Debug, Clone, Copy)]
enum Stage {
    AwaitingWitness,
    Pinging {
        left: u32,
        next: Time,
        rtt: Duration,
    },
    /// The first report after this time decides.
    Listening(Time),
    /// What is left on the connection fails after this time.
    Condemned(Time),
}

impl Site {
    /// Looks at the busy QUIC connections. Returns whether a new TCP connection is needed.
    pub(super) fn watch_paths(&mut self, cx: &mut Context, plan: &Plan) -> bool {
        let flights = self.requests.values().filter_map(Request::awaited_flight);
        let mut busy = BTreeSet::new();
        busy.extend(flights.filter(|flight| flight.leg == Leg::Quic).map(|flight| flight.conn));
        busy.retain(|serial| self.conns.get(serial).is_some_and(|conn| !conn.is_connecting()));
        if busy.is_empty() {
            return false;
        }
        let look = self.watch.next_look <= cx.now;
        let (mut wants_witness, mut interval) = (false, self.look_interval(cx.now));
        for serial in busy {
            let id = self.conn_id(serial);
            if look {
                cx.act(Action::Inspect(id));
            }
            let Some(Suspicion { stage, stranded, .. }) =
                self.conns.get_mut(&serial).and_then(|conn| conn.suspicion.as_mut())
            else {
                continue;
            };
            interval = Duration::from_millis(40);
            match *stage {
                Stage::AwaitingWitness => {
                    wants_witness = plan.choice != Choice::QuicOnly;
                    let uses_quic = matches!(plan.choice, Choice::Race | Choice::QuicOnly);
                    if *stranded && uses_quic && self.watch.next_redial <= cx.now {
                        self.watch.next_redial = cx.now + WITNESS_RETRY;
                        self.start_dial(cx, Leg::Quic);
                    }
                }
                Stage::Pinging { left, next, rtt } if next <= cx.now => {
                    cx.act(Action::Ping(id));
                    let next = cx.now + (rtt / PINGS).max(Duration::from_millis(10));
                    *stage = match left - 1 {
                        0 => Stage::Listening(cx.now + rtt + ANSWER_SLACK),
                        left => Stage::Pinging { left, next, rtt },
                    };
                    self.due(cx, next);
                }
                Stage::Pinging { next, .. } => _ = self.due(cx, next),
                Stage::Listening(_) | Stage::Condemned(_) => {}
            }
        }
        if look {
            self.watch.next_look = cx.now + interval;
        }
        self.due(cx, self.watch.next_look);
        wants_witness && self.due(cx, self.watch.next_witness)
    }

    /// Long polls and event streams are looked at rarely, to spare the battery.
    fn look_interval(&self, now: Time) -> Duration {
        const LONG_LIVED: Duration = Duration::from_secs(10);
        let mut flights = self.requests.values().filter_map(Request::awaited_flight);
        let lively = flights.any(|flight| flight.metered || now - flight.sent < LONG_LIVED);
        Duration::from_millis(if lively { 100 } else { 1000 })
    }

    pub(super) fn witness_connected(&mut self, now: Time, leg: Leg, handshake: Duration) {
        // The queue that the silent connection last saw may be gone, or longer. TCP has just
        // measured it, in a handshake of up to two round trips that may have lost a packet.
        let floor = self.watch.min_rtt;
        let rtt = (handshake / 2).min(self.rtt * 4).max(floor);
        for suspicion in self.conns.values_mut().filter_map(|conn| conn.suspicion.as_mut()) {
            let counts = leg == Leg::Tcp || suspicion.stranded;
            if counts && matches!(suspicion.stage, Stage::AwaitingWitness) {
                suspicion.stage = Stage::Pinging { left: PINGS, next: now, rtt };
            }
        }
    }

    pub(super) fn witness_failed(&mut self, cx: &Context) {
        self.watch.next_witness = cx.now + WITNESS_RETRY;
    }

    pub(crate) fn path(&mut self, cx: &mut Context, serial: u64, report: &PathReport) {
        if let Some(refused) = report.refused {
            // The network has gone or changed, so the addresses may have too.
            if self.dials.iter().all(Option::is_none) {
                self.drop_answers();
            }
            self.retire(serial);
            let detail = format!("the system refuses to send to {}", self.origin);
            self.fail_unacknowledged(cx, (serial, report.heard), &detail, |_, age| age >= refused);
        }
        if report.unanswered < 2 && self.conns.get(&serial).is_some_and(|conn| conn.is_open()) {
            self.learn_path(cx, report);
        }
        // While a server thinks, a lost PING is likelier than a lost path.
        let enough = if self.meters[Leg::Quic as usize].has_bodies() { 1 } else { 2 };
        let Some(conn) = self.conns.get_mut(&serial).filter(|conn| !conn.is_connecting()) else {
            return;
        };
        let stranded = report.refused.is_some();
        conn.suspicion.iter_mut().for_each(|suspicion| suspicion.stranded = stranded);
        let Some(Suspicion { since, stage, .. }) = conn.suspicion else {
            let silent = report.silence >= MIN_SILENCE && report.unanswered >= enough;
            if (silent || stranded) && conn.active > 0 {
                conn.suspicion =
                    Some(Suspicion { since: cx.now, stage: Stage::AwaitingWitness, stranded });
                self.abandon_comparison(cx);
            }
            return;
        };
        let silence = || {
            let detail = format!("the HTTP/3 connection to {} went silent", self.origin);
            Failure::new(FailureKind::Lost, detail)
        };
        match stage {
            _ if !stranded && report.silence < (cx.now - since) + MIN_SILENCE / 2 => {
                conn.suspicion = None;
                // The gap was the network's fault, and must not count against HTTP/3.
                self.meters[Leg::Quic as usize].restart(cx.now);
            }
            Stage::Listening(until) if until <= cx.now => {
                conn.suspicion = Some(Suspicion {
                    since,
                    stage: Stage::Condemned(cx.now + LAST_HOPE),
                    stranded,
                });
                if stranded {
                    return self.evacuate(cx, serial, None);
                }
                let (failure, answered) = (silence(), conn.answered);
                self.retire_leg(Leg::Quic);
                self.mark_broken(cx);
                if answered && self.notes(cx).broken.is_first() {
                    self.start_dial(cx, Leg::Quic);
                    self.hurry_quic(cx.now + LAST_HOPE);
                    self.watch.appeal = true;
                }
                let unheard = (serial, report.heard);
                self.fail_unacknowledged(cx, unheard, &failure.detail, |it, _| it.trusts_silence());
                self.evacuate(cx, serial, Some(&failure));
            }
            Stage::Condemned(until) if until <= cx.now => {
                let failure = silence();
                for request in self.requests_on(serial) {
                    self.give_up(cx, request, failure.clone());
                }
            }
            _ => {}
        }
    }

    fn learn_path(&mut self, cx: &mut Context, report: &PathReport) {
        (self.rtt, self.watch.min_rtt) = (report.rtt, report.min_rtt);
        self.switching.stock_under_loss = !report.loss_tolerant && report.loss >= 0.01;
        self.switching.loss_tolerant = report.loss_tolerant;
        let quality = &mut cx.edit_network().quality;
        quality.add_rtt(report.rtt);
        quality.add_loss(report.loss);
        let hint = &mut self.edit_notes(cx).hint;
        let send_rate = report.send_rate.or(hint.and_then(|old| old.send_rate()));
        *hint = Some(PathHint::new(report.rtt, send_rate, report.loss));
    }
}
