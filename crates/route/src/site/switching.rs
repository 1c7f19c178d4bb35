//! Live switching: finding out that TCP delivers more than HTTP/3, whatever the cause.
//!
//! A slow link and throttled UDP look alike until something crosses on TCP. So once enough time is
//! at stake, a part of what HTTP/3 is fetching is fetched over TCP as well. These shadows are only
//! measured: no caller's request leaves HTTP/3 until TCP has clearly won.

use std::time::Duration;

use super::leg::Leg;
use super::notes::Notes;
use super::plan::{Choice, Plan};
use super::request::{Kind, Request};
use super::traffic::Traffic;
use crate::context::Context;
use crate::meter::Reading;
use crate::{Action, PathReport, Time, Why};

/// Seconds of waiting, past and foreseen, that make a comparison worth its cost of about one.
const STAKE: f64 = 12.0;
/// The same where TCP won the last time, or a relay looks throttled.
const STAKE_AFTER_DEFEAT: f64 = 4.0;
/// It does if it loses this share of packets, and delivers under this many bytes a second.
const THROTTLED: (f64, f64) = (0.02, 125e3);
/// How many times HTTP/3's rate TCP must deliver. The gap is what prevents flapping.
const MARGIN: f64 = 1.5;
/// The same against a sender that tolerates loss, and so is rarely the cause.
const MARGIN_TOLERANT: f64 = 2.0;
/// The bounds on the bytes that a comparison fetches twice.
const BUDGET: (f64, f64) = (64e3, 1e6);
/// The part of the budget that is asked for at first. TCP can't take back what a server has
/// written, so the rest waits until the link has shown room for it.
const FIRST_PART: u64 = 320_000;
/// The least time between two changes of mind.
const DWELL: Duration = Duration::from_secs(30);
/// A comparison that finds too little to measure ends after this long.
const LONGEST_COMPARISON: Duration = Duration::from_secs(15);
const LONGEST_SETTLED: Duration = Duration::from_secs(6 * 3600);

#[derive(Debug, Default)]
pub(super) struct Switching {
    loss_tolerant: bool,
    loss: f64,
    /// Whether the last sizeable response on HTTP/3 was one to shadow.
    shadowing: bool,
    not_before: Time,
    comparison: Option<Comparison>,
    /// The attempts, by request and number, that have had a shadow for the present part.
    shadowed: Vec<(u64, u32)>,
}

#[derive(Debug, Clone, Copy)]
struct Comparison {
    ends: Time,
    /// What HTTP/3 delivered with the link to itself, in bytes per second.
    baseline: f64,
    budget: u64,
    /// What shadows may still ask for.
    unspent: u64,
    /// What is held back beyond [`FIRST_PART`].
    held: u64,
    /// Both meters when TCP was ready.
    start: Option<[Reading; 2]>,
}

impl Comparison {
    fn rest_is_due(&self, tcp: Reading) -> bool {
        self.held > 0 && tcp.bytes >= FIRST_PART * 3 / 4
    }
}

impl Switching {
    pub(super) fn measure(&mut self, report: &PathReport) {
        self.loss = report.loss;
        self.loss_tolerant = report.loss_tolerant.unwrap_or(self.loss_tolerant);
    }

    /// A sizeable body has begun on HTTP/3. With no validator it has no "rest" to ask for, and
    /// from a stock sender a short one loses little by going over TCP.
    pub(super) fn quic_body_began(&mut self, resumable: bool, length: u64) {
        self.shadowing = resumable && (self.loss_tolerant || length as f64 > BUDGET.1);
    }

    /// Whether whole requests stand in for shadows.
    pub(super) fn is_diverting(&self) -> bool {
        !self.shadowing && self.comparison.is_some_and(|comparison| comparison.start.is_some())
    }

    pub(super) fn roll_meter(
        &self,
        cx: &mut Context,
        traffic: &mut Traffic,
        notes: &Notes,
        leg: Leg,
    ) {
        let length = window(traffic);
        let Some(window) = traffic.meters[leg as usize].roll(cx.now, length) else { return };
        if self.comparison.is_none() {
            cx.edit_network().quality.add_rate(window.rate());
        }
        if leg == Leg::Tcp {
            review_tcp(cx, traffic, notes);
        }
    }

    /// Starts, feeds and judges a comparison. None starts while it is `deferred`. Returns
    /// whether a TCP connection is needed.
    pub(super) fn compare(
        &mut self,
        cx: &mut Context,
        traffic: &mut Traffic,
        notes: &Notes,
        plan: &Plan,
        deferred: bool,
    ) -> bool {
        if plan.choice != Choice::Race {
            self.abandon(cx, traffic);
            if plan.choice == Choice::TcpFirst(Why::Faster) && traffic.pool.has_open(Leg::Tcp) {
                leave_quic(cx, traffic, plan);
            }
            return false;
        }
        self.roll_meter(cx, traffic, notes, Leg::Quic);
        if self.comparison.is_none() && !deferred {
            self.comparison = self.begin(cx, traffic, notes);
        }
        let Some(mut comparison) = self.comparison else { return false };
        if cx.due(comparison.ends) {
            self.end(cx, traffic);
            return false;
        }
        if !traffic.pool.has_open(Leg::Tcp) {
            return true;
        }
        let readings = traffic.meters.each_mut().map(|meter| meter.read(cx.now));
        let start = *comparison.start.get_or_insert(readings);
        let (quic, tcp) = (readings[0] - start[0], readings[1] - start[1]);
        match self.tcp_wins(&comparison, traffic.rtt, quic, tcp) {
            Some(tcp_wins) => self.conclude(cx, traffic, notes, tcp_wins, comparison.baseline),
            None => {
                if comparison.rest_is_due(tcp) {
                    comparison.unspent += std::mem::take(&mut comparison.held);
                    self.shadowed.clear();
                }
                if self.shadowing {
                    self.cast_shadows(cx, traffic, plan, &mut comparison.unspent);
                }
                self.comparison = Some(comparison);
                cx.due(cx.now + Duration::from_millis(50));
            }
        }
        false
    }

    fn begin(&self, cx: &Context, traffic: &Traffic, notes: &Notes) -> Option<Comparison> {
        let meter = &traffic.meters[Leg::Quic as usize];
        let baseline = meter.recent_rate().filter(|_| cx.now >= self.not_before)?;
        let suspect = notes.is_relayed() && self.loss >= THROTTLED.0 && baseline < THROTTLED.1;
        let notes = notes.path(cx);
        // A verdict for HTTP/3 stands only while HTTP/3 keeps up half of what earned it.
        let settled = notes.settled.holds(cx.now) && baseline * 2.0 >= notes.quic_rate as f64;
        // One comparison can meet a bad moment, and a throttled relay costs too much to rest on it.
        if settled && !(suspect && notes.settled.is_first()) {
            return None;
        }
        let backlog = backlog(traffic, Leg::Quic);
        let stake = meter.waited.as_secs_f64() + backlog as f64 / baseline.max(1.0);
        let lost_before = notes.tcp_faster.since > notes.settled.since;
        let needed = if lost_before || suspect { STAKE_AFTER_DEFEAT } else { STAKE };
        if backlog == 0 || stake < needed * if cx.data_saver { 4.0 } else { 1.0 } {
            return None;
        }
        let budget =
            (baseline * 2.0 * window(traffic).as_secs_f64()).clamp(BUDGET.0, BUDGET.1) as u64;
        let ends = cx.now + LONGEST_COMPARISON;
        let unspent = budget.min(FIRST_PART);
        Some(Comparison { ends, baseline, budget, unspent, held: budget - unspent, start: None })
    }

    /// The verdict, from what each leg has delivered since TCP was ready.
    fn tcp_wins(
        &self,
        comparison: &Comparison,
        rtt: Duration,
        quic: Reading,
        tcp: Reading,
    ) -> Option<bool> {
        let margin = if self.loss_tolerant { MARGIN_TOLERANT } else { MARGIN };
        // If HTTP/3 does better beside TCP than it did alone, the baseline caught a bad moment.
        let beside = if quic.time >= rtt * 2 { quic.rate() } else { 0.0 };
        let bar = comparison.baseline.max(beside).max(1e3) * margin;
        if tcp.bytes >= comparison.budget / 2 && tcp.rate() >= bar {
            return Some(true);
        }
        let allowed = Duration::from_secs_f64(comparison.budget as f64 / bar);
        // When the two only share what HTTP/3 had alone, the link is the limit. Far less is a stall.
        let shared = (comparison.rest_is_due(tcp) || tcp.time >= (allowed / 2).max(rtt * 4))
            && (0.5..1.2).contains(&((tcp.rate() + beside) / comparison.baseline));
        (shared || tcp.time >= allowed || tcp.bytes >= comparison.budget).then_some(false)
    }

    fn cast_shadows(
        &mut self,
        cx: &mut Context,
        traffic: &mut Traffic,
        plan: &Plan,
        unspent: &mut u64,
    ) {
        let rests = traffic.resumable_on_quic().map(|(serial, _, remaining)| (serial, remaining));
        for (original, remaining) in rests.collect::<Vec<_>>() {
            let Some(conn) = traffic.pool.free_connection(Leg::Tcp, false).filter(|_| *unspent > 0)
            else {
                return;
            };
            let Some(Request { attempts, body: Some(body), .. }) = traffic.get(original) else {
                continue;
            };
            let fresh = !self.shadowed.contains(&(original, *attempts));
            let Some(version) = body.version.as_ref().filter(|_| fresh) else { continue };
            self.shadowed.push((original, *attempts));
            let bytes = remaining.min(*unspent);
            let part = version.rest(body.received).limited(bytes);
            *unspent -= bytes;

            let serial = cx.next_serial();
            traffic.submit(serial, Request::new(cx.now, Kind::Shadow));
            let mut dispatch = traffic.dispatch(cx.now, serial, conn, Why::Trial, plan.arm);
            dispatch.resume = Some(part);
            cx.act(Action::Shadow { of: traffic.id(original), dispatch });
        }
    }

    fn conclude(
        &mut self,
        cx: &mut Context,
        traffic: &mut Traffic,
        notes: &Notes,
        tcp_wins: bool,
        quic_rate: f64,
    ) {
        self.end(cx, traffic);
        traffic.meters[Leg::Quic as usize].waited = Duration::ZERO;
        if tcp_wins {
            return notes.prefer_tcp(cx, quic_rate);
        }
        let now = cx.now;
        let notes = notes.edit_path(cx);
        notes.quic_rate = quic_rate as u64;
        notes.settled.strike(now, LONGEST_SETTLED);
    }

    pub(super) fn is_shadowing(&self) -> bool {
        self.shadowing && self.comparison.is_some()
    }

    /// Stops a comparison that has run its course, and rests before the next.
    pub(super) fn end(&mut self, cx: &mut Context, traffic: &mut Traffic) {
        if self.comparison.is_some() {
            self.not_before = cx.now + DWELL;
        }
        self.abandon(cx, traffic);
    }

    /// Stops a comparison that was disturbed. The next starts as soon as there is a new baseline.
    pub(super) fn abandon(&mut self, cx: &mut Context, traffic: &mut Traffic) {
        if self.comparison.take().is_none() {
            return;
        }
        traffic.meters.iter_mut().for_each(|meter| meter.restart(cx.now));
        self.shadowed.clear();
        let shadows = traffic.iter().filter(|(_, request)| request.kind == Kind::Shadow);
        for serial in shadows.map(|(serial, _)| serial).collect::<Vec<_>>() {
            traffic.abort(cx, serial);
            traffic.remove(cx.now, serial);
        }
    }
}

fn window(traffic: &Traffic) -> Duration {
    (traffic.rtt * 6).max(Duration::from_secs(1))
}

/// Gives HTTP/3 its next turn early if TCP, with plenty to fetch, no longer beats it.
fn review_tcp(cx: &mut Context, traffic: &Traffic, notes: &Notes) {
    let (known, now) = (notes.path(cx), cx.now);
    let Some(rate) = traffic.meters[Leg::Tcp as usize].recent_rate() else { return };
    if known.tcp_faster.holds(now)
        && now - known.tcp_faster.since >= DWELL
        && rate < known.quic_rate as f64
        && backlog(traffic, Leg::Tcp) as f64 > rate * 2.0
    {
        let notes = notes.edit_path(cx);
        notes.tcp_faster.lift(now);
        notes.settled.strike(now, LONGEST_SETTLED);
    }
}

fn backlog(traffic: &Traffic, leg: Leg) -> u64 {
    traffic.bodies(leg).fold(0, |sum, (.., remaining)| sum.saturating_add(remaining))
}

fn leave_quic(cx: &mut Context, traffic: &mut Traffic, plan: &Plan) {
    for serial in traffic.movable_on_quic().map(|(serial, ..)| serial).collect::<Vec<_>>() {
        if !cx.config.can_return {
            traffic.requeue(cx, serial);
        } else if let Some(conn) = traffic.pool.free_connection(Leg::Tcp, false) {
            traffic.offer(cx, serial, conn, Why::Faster, plan.arm);
        }
    }
}
