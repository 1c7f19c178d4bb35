//! Telling a path that drops QUIC from an outage and from heavy loss.
//!
//! Silence alone fits all three. So silence only starts a TCP connection, as a witness that the
//! network is up. The verdict comes when PINGs that had the same network go unanswered: those
//! sent beside its handshake if nothing held that up, and otherwise more that are sent after it.
//!
//! A connection whose address the device can no longer reach, as on a network with only IPv6, is
//! left in the same way. A new connection of either kind is its witness, and HTTP/3 is not blamed.
//! So is one that fails to move to a second link, as before its handshake is confirmed.

use std::time::Duration;

use super::leg::Leg;
use super::plan::{Choice, Plan, Wants};
use super::pool::Conn;
use super::traffic::Traffic;
use crate::context::Context;
use crate::{Action, PathReport, Time};

/// Shorter silences are common on a radio that is waking up.
const MIN_SILENCE: Duration = Duration::from_millis(400);
/// With 20% loss each way one PING in three is lost. These and the transport's own make more
/// than ten, which are all lost once in 30,000 silences.
const PINGS: u32 = 6;
/// Allows for a delayed ACK and a busy server, beyond the round trip.
const ANSWER_SLACK: Duration = Duration::from_millis(100);
/// How long requests that can't be moved may hope for the path to return.
pub(super) const LAST_HOPE: Duration = Duration::from_secs(3);
/// TCP repeats a lost SYN after as long (RFC 6298 §2.1), so a quicker witness passed at its first try.
const WITNESS_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Watch {
    next_look: Time,
    next_witness: Time,
    next_redial: Time,
    /// At most one for each connection.
    suspicions: Vec<Suspicion>,
    min_rtt: Duration,
    /// In the latest report.
    silence: Duration,
}

/// What a report on a connection has changed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Finding {
    Suspected,
    Cleared,
    /// Its address or its link is out of reach, and another is not.
    Stranded,
    BlackHole,
    /// What could not be moved off it has waited long enough.
    Hopeless,
}

#[derive(Debug, Clone, Copy)]
struct Suspicion {
    conn: u64,
    since: Time,
    stage: Stage,
    round: Round,
    /// The system refuses to send to it.
    stranded: bool,
    /// Its witness was TCP on the preferred link.
    blamed: bool,
}

#[derive(Debug, Clone, Copy)]
enum Stage {
    AwaitingWitness,
    /// The first report after this time and the round's end decides.
    Listening(Time),
    /// What is left on the connection fails after this time.
    Condemned(Time),
}

/// PINGs, spread over one round trip.
#[derive(Debug, Clone, Copy)]
struct Round {
    left: u32,
    last: Time,
    rtt: Duration,
}

impl Round {
    fn new(rtt: Duration) -> Self {
        Self { left: PINGS, last: Time::default(), rtt }
    }

    /// Whether a PING is to be sent now.
    fn poll(&mut self, cx: &mut Context) -> bool {
        let gap = (self.rtt / PINGS).max(Duration::from_millis(10));
        let due = self.left > 0 && cx.due(self.last + gap);
        if due {
            (self.left, self.last) = (self.left - 1, cx.now);
            cx.due(cx.now + gap);
        }
        due
    }

    fn is_over(&self, now: Time) -> bool {
        self.left == 0 && self.last + self.rtt + ANSWER_SLACK <= now
    }
}

impl Watch {
    /// Looks at the QUIC connections that someone waits on. Returns the witnesses that are needed.
    pub(super) fn look(&mut self, cx: &mut Context, traffic: &Traffic, plan: &Plan) -> Wants {
        self.suspicions.retain(|it| traffic.pool.get(it.conn).is_some());
        let is_awaited = |serial| {
            let mut flights = traffic.iter().filter_map(|(_, request)| request.awaited_flight());
            flights.any(|flight| flight.conn == serial)
        };
        let open = traffic.pool.iter().filter(|(_, it)| it.leg == Leg::Quic && !it.is_connecting());
        let busy: Vec<_> = open.map(|(serial, _)| serial).filter(|&it| is_awaited(it)).collect();
        let mut wants = Wants::default();
        if busy.is_empty() {
            return wants;
        }
        let look = self.next_look <= cx.now;
        let mut interval = look_interval(cx.now, traffic, self.silence);
        for serial in busy {
            let id = traffic.pool.id(serial);
            if look {
                cx.act(Action::Inspect(id));
            }
            let Some(suspicion) = self.suspicions.iter_mut().find(|it| it.conn == serial) else {
                continue;
            };
            interval = Duration::from_millis(40);
            if suspicion.round.poll(cx) {
                cx.act(Action::Ping(id));
            }
            if matches!(suspicion.stage, Stage::AwaitingWitness) {
                wants.tcp_now = plan.choice != Choice::QuicOnly;
                let uses_quic = matches!(plan.choice, Choice::Race | Choice::QuicOnly);
                let overdue = cx.config.has_metered && cx.now >= suspicion.since + WITNESS_RETRY;
                if (suspicion.stranded || overdue) && uses_quic && self.next_redial <= cx.now {
                    (self.next_redial, wants.quic) = (cx.now + WITNESS_RETRY, true);
                }
            }
        }
        // A new request does not wait out the long interval of a quiet stream beside it.
        let next = cx.now + interval;
        self.next_look = if look { next } else { self.next_look.min(next) };
        cx.due(self.next_look);
        wants.tcp_now = wants.tcp_now && cx.due(self.next_witness);
        wants
    }

    /// Whether a connection that has requests is under suspicion.
    pub(super) fn is_uneasy(&self, traffic: &Traffic) -> bool {
        self.suspicions
            .iter()
            .any(|it| traffic.pool.get(it.conn).is_some_and(|conn| conn.active > 0))
    }

    pub(super) fn network_changed(&mut self) {
        self.suspicions.clear();
    }

    pub(super) fn measure(&mut self, report: &PathReport) {
        (self.min_rtt, self.silence) = (report.min_rtt, report.silence);
    }

    /// `rtt` is what was measured before.
    pub(super) fn witness_connected(&mut self, cx: &Context, witness: &Conn, rtt: Duration) {
        let (now, by_tcp) = (cx.now, witness.leg == Leg::Tcp);
        // The queue that the silent connection last saw may be gone, or longer. TCP has just
        // measured it, in a handshake of up to two round trips that may have lost a packet.
        let rtt = (witness.setup.handshake / 2).min(rtt * 4).max(self.min_rtt);
        for suspicion in &mut self.suspicions {
            let counts = by_tcp || suspicion.stranded || cx.config.has_metered;
            if counts && matches!(suspicion.stage, Stage::AwaitingWitness) {
                let unhindered = (self.min_rtt * 3 + ANSWER_SLACK).max(WITNESS_RETRY);
                let beside = now - suspicion.since < unhindered;
                suspicion.round = if beside { suspicion.round } else { Round::new(rtt) };
                (suspicion.round.rtt, suspicion.blamed) = (rtt, by_tcp && !witness.metered);
                suspicion.stage = Stage::Listening(now + ANSWER_SLACK);
            }
        }
    }

    pub(super) fn witness_failed(&mut self, now: Time) {
        self.next_witness = now + WITNESS_RETRY;
    }

    pub(super) fn judge(
        &mut self,
        now: Time,
        traffic: &Traffic,
        serial: u64,
        report: &PathReport,
    ) -> Option<Finding> {
        let conn = traffic.pool.get(serial).filter(|conn| !conn.is_connecting())?;
        let stranded = report.refused.is_some();
        let Some(suspicion) = self.suspicions.iter_mut().find(|it| it.conn == serial) else {
            // While a server thinks, a lost PING is likelier than a lost path.
            let enough = if traffic.meters[Leg::Quic as usize].has_bodies() { 1 } else { 2 };
            let silent = report.silence >= MIN_SILENCE && report.unanswered >= enough;
            return ((silent || stranded) && conn.active > 0).then(|| {
                let (stage, round) = (Stage::AwaitingWitness, Round::new(report.min_rtt));
                self.suspicions.push(Suspicion {
                    conn: serial,
                    since: now,
                    stage,
                    round,
                    stranded,
                    blamed: false,
                });
                Finding::Suspected
            });
        };
        suspicion.stranded = stranded;
        match suspicion.stage {
            _ if !stranded && report.silence < (now - suspicion.since) + MIN_SILENCE / 2 => {
                self.suspicions.retain(|it| it.conn != serial);
                Some(Finding::Cleared)
            }
            Stage::Listening(until) if until <= now && suspicion.round.is_over(now) => {
                suspicion.stage = Stage::Condemned(now + LAST_HOPE);
                Some(if suspicion.blamed && !stranded {
                    Finding::BlackHole
                } else {
                    Finding::Stranded
                })
            }
            Stage::Condemned(until) if until <= now => Some(Finding::Hopeless),
            _ => None,
        }
    }
}

/// Each look wakes the processor. So a download is next looked at when its silence could matter,
/// and long polls and event streams rarely.
fn look_interval(now: Time, traffic: &Traffic, silence: Duration) -> Duration {
    const OFTEN: Duration = Duration::from_millis(100);
    const RARELY: Duration = Duration::from_secs(1);
    let flights = traffic.iter().filter_map(|(_, request)| request.awaited_flight());
    let intervals = flights.map(|flight| match (flight.metered, (now - flight.sent).as_secs()) {
        (true, 1..) => MIN_SILENCE.saturating_sub(silence).max(OFTEN),
        (false, 10..) => RARELY,
        _ => OFTEN,
    });
    intervals.min().unwrap_or(RARELY)
}
