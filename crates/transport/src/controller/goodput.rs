//! The goodput controller: fill the link, keep its queue short, and ignore loss that isn't ours.
//!
//! The first flight measures the link, and the window jumps to fit. From then on the window grows
//! until the round trip rises or the path calls congestion, and falls by just enough to empty the
//! queue. The base round trip is learnt again after each fall. Alone, that keeps the queue short.
//! Beside a flow that holds the queue full, the base rises with it, and we compete as it does.

use std::time::{Duration, Instant};

use super::{Controller, Feedback, Limit};
use crate::engine::MAX_MTU;
use crate::rate::Rate;

const PACKET: f64 = MAX_MTU as f64;

/// The first flight leaves in this fraction of a round trip, so it can measure a link that many
/// times faster than the first window alone would fill.
const FIRST_FLIGHT_GAIN: f64 = 8.0;

/// Pacing runs this far ahead of the window, which leaves the ACK clock in charge.
const PACING_GAIN: f64 = 1.2;

/// The queue at which the window falls, as a share of the base round trip. More leaves the link
/// idle less often, and delays other traffic more.
const QUEUE_LIMIT: f64 = 0.25;

/// A queue shorter than this can't be told from the two hosts' scheduling.
const MIN_QUEUE_LIMIT: Duration = Duration::from_millis(5);

/// A link that stalls is allowed this many stalls' worth of queue, to use the bursts in between.
const STALLS_QUEUED: u32 = 2;

/// What congestion leaves of the window, at most. It is what Cubic leaves (RFC 9438 §4.6).
const LOSS_FACTOR: f64 = 0.7;

/// What delay alone leaves of it, at least. A radio's rate often comes back within a moment.
const DELAY_FACTOR: f64 = 0.65;

/// A fall leaves this many packets beyond what fills the link, since ACKs come for two at a time.
const SPARE_PACKETS: f64 = 2.0;

/// If the base has risen, the window is this much smaller still for one round after a fall, to lay
/// bare any queue that had crept into it.
const DIP: f64 = 0.92;

/// How long a queue may stand before it is probed. Shorter yields more to a flow that keeps it full.
const PROBE_INTERVAL: Duration = Duration::from_secs(4);

/// Cubic grows by the clock, not by the round. Beside such a rival, so do we, once a round takes
/// longer than this.
const RIVAL_ROUND: Duration = Duration::from_millis(120);

/// A shallow buffer drops TCP's bursts far more often than our paced packets, so waiting for our own
/// loss would push TCP out. The queue is kept to this fraction of what the buffer was seen to hold.
const BUFFER_PARTS: u32 = 2;

/// The link is measured again if a full window goes unanswered for this long (RFC 9002 §7.6).
const OUTAGE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    /// No queue has formed yet.
    Search,
    /// A queue has formed. Packets sent before this time go on refining the rate.
    Measure(Instant),
    /// The window fell at this time, and nothing sent since has been acknowledged.
    Drain(Instant),
    /// The round that shows what is left of the queue, until a packet sent at this time lands.
    Rebase(Instant),
    Cruise,
    /// The window is cut for two rounds, to see if everyone on the link cuts theirs too.
    Probe(Probe),
}

/// Flows that each took the others' queue into their base would ratchet it up between them. They
/// all saw it empty at the same moment, so they all probe at the same moment, and see it go.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Probe {
    until: Instant,
    cut: f64,
    /// The round trip that says that the whole queue followed the cut.
    hoped: Duration,
}

/// What the present round has shown.
#[derive(Debug, Clone, Copy)]
struct Round {
    limit: Limit,
    queued: bool,
}

impl Round {
    const NEW: Self = Self { limit: Limit::Application, queued: false };
}

#[derive(Debug)]
pub(crate) struct Goodput {
    phase: Phase,
    /// In bytes.
    window: f64,
    first_window: f64,
    rtt: Duration,
    /// The least round trip since the window last fell.
    base: Duration,
    /// The least round trip of all, and when the queue was last that short or last due a probe.
    lowest: Duration,
    emptied: Option<Instant>,
    /// The last probe left the queue standing, so it is someone else's.
    rivalled: bool,
    last_feedback: Option<Instant>,
    /// Whether a flight has shown a rate.
    measured: bool,
    /// The window at which the path last called congestion.
    ceiling: f64,
    /// The queue at that moment.
    buffer: Duration,
    round: Round,
    /// Rounds in a row in which we were held back and still found no queue.
    spare_rounds: i32,
}

impl Goodput {
    /// `known` is the rate of an earlier connection on this path. Half of it is trusted, as in
    /// Careful Resume (RFC 9959).
    pub(crate) fn new(rtt: Duration, known: Option<Rate>, first_window: u32) -> Self {
        let first_window = f64::from(first_window);
        let resumed = known.unwrap_or_default().bytes_in(rtt / 2) as f64;
        Self {
            phase: Phase::Search,
            window: resumed.clamp(first_window, first_window * FIRST_FLIGHT_GAIN / PACING_GAIN),
            first_window,
            rtt,
            base: Duration::MAX,
            lowest: Duration::MAX,
            emptied: None,
            rivalled: false,
            last_feedback: None,
            measured: false,
            ceiling: 0.0,
            buffer: Duration::MAX,
            round: Round::NEW,
            spare_rounds: 0,
        }
    }

    /// How long the link takes over one packet.
    fn packet_time(&self, feedback: &Feedback) -> Duration {
        let own = || Rate::of(self.window as u64, self.rtt);
        feedback.link_rate.unwrap_or_else(own).time_for(PACKET as u64)
    }

    /// Whether the round trip shows a queue at all.
    fn is_queued(&self, feedback: &Feedback) -> bool {
        let noise = (self.base / 16).max(MIN_QUEUE_LIMIT / 4).max(self.packet_time(feedback) * 2);
        self.rtt > self.base + noise + feedback.jitter
    }

    fn is_bloated(&self, feedback: &Feedback) -> bool {
        let room = if may_be_shared(feedback) { self.buffer / BUFFER_PARTS } else { Duration::MAX };
        let wanted = self.base.mul_f64(QUEUE_LIMIT).min(room);
        let steady = wanted.max(MIN_QUEUE_LIMIT).max(self.packet_time(feedback) * 4);
        let limit = steady.max(steady / 2 + feedback.jitter * STALLS_QUEUED);
        // A rival that fills a deep buffer would take all that we gave up to delay.
        let outgrown = self.rivalled && self.base > self.lowest * 2;
        feedback.standing_rtt > self.base + limit && !outgrown
    }

    /// The window that keeps a link of this rate busy through stalls, and delayed and lost ACKs.
    fn fit(&self, rate: Rate, feedback: &Feedback) -> f64 {
        rate.bytes_in(padded(self.base) + feedback.jitter * STALLS_QUEUED) as f64 + 3.0 * PACKET
    }

    fn on_rtt(&mut self, rtt: Duration, feedback: &Feedback) {
        self.rtt = rtt.max(Duration::from_micros(1));
        match self.phase {
            Phase::Drain(since) if feedback.sent >= since => {
                self.phase = Phase::Rebase(feedback.now);
                let spare = self.packet_time(feedback).mul_f64(SPARE_PACKETS).min(self.rtt / 8);
                // The queue that the fall left for stalls must not pass for the base, or each fall
                // would leave as much again.
                let kept = spare + feedback.jitter * STALLS_QUEUED;
                self.base = self.rtt.saturating_sub(kept).max(self.lowest.min(self.rtt));
            }
            Phase::Probe(probe) if self.rtt > probe.hoped => {}
            _ => self.base = self.base.min(self.rtt),
        }
        self.lowest = self.lowest.min(self.rtt);
        if self.rtt <= padded(self.lowest) + self.lowest / 16 {
            (self.emptied, self.rivalled) = (Some(feedback.now), false);
        }
    }

    fn search(&mut self, feedback: &Feedback) {
        let held_back = feedback.limit != Limit::Application;
        let shown = feedback.link_rate.map_or(0.0, |rate| self.fit(rate, feedback));
        self.measured |= feedback.link_rate.is_some() && (held_back || feedback.spread);
        self.window = if feedback.spread { shown } else { self.window.max(shown) };
        if self.measured && self.is_queued(feedback) {
            self.phase = Phase::Measure(feedback.now);
        } else if held_back && !feedback.spread {
            // Slow start, as far as twice what has been shown to pass.
            self.grow_by((feedback.delivered + feedback.lost) as f64, shown * 2.0);
        }
    }

    /// Once a round.
    fn cruise(&mut self, feedback: &Feedback) {
        let Round { limit, queued } = self.round;
        if limit == Limit::Application {
            return;
        }
        // Below the last ceiling an empty queue is what a competing flow has just given up.
        let contested = self.window < self.ceiling && may_be_shared(feedback);
        self.spare_rounds = if queued || contested { 0 } else { self.spare_rounds + 1 };
        // Spare room is taken by 1/32 of the window, then 1/16, and only past the ceiling by up to 1/2.
        let boldness = self.spare_rounds.min(if self.window < self.ceiling * 1.25 { 2 } else { 5 });
        let spare = if boldness == 0 { 0.0 } else { self.window * 2f64.powi(boldness - 6) };
        // Growth by the square root lets flows converge, and still scales to a long, fat path.
        let steady = if limit == Limit::Window { (self.window * PACKET).sqrt() / 8.0 } else { 0.0 };
        let shown = feedback.link_rate.map_or(f64::MAX, |rate| self.fit(rate, feedback) * 2.0);
        let haste = if self.rivalled { self.base.div_duration_f64(RIVAL_ROUND) } else { 1.0 };
        self.grow_by(spare.max(steady * haste.clamp(1.0, 5.0).powi(2)), shown);
    }

    fn grow_by(&mut self, bytes: f64, most: f64) {
        self.window = (self.window + bytes).min(most.max(self.window));
    }

    fn fall(&mut self, feedback: &Feedback) {
        let wanted = self.base + feedback.jitter * STALLS_QUEUED;
        let queued = self.rtt.saturating_sub(feedback.jitter).max(feedback.standing_rtt);
        // What arrived is all that the path will take, however much more we offered.
        let taken = feedback.goodput.map(|goodput| goodput * (1.0 - feedback.radio_loss).recip());
        let mut window = (self.window * wanted.div_duration_f64(queued).max(DELAY_FACTOR))
            .max(taken.unwrap_or_default().bytes_in(self.base) as f64 + SPARE_PACKETS * PACKET)
            .min(self.window);
        if feedback.congested {
            self.ceiling = self
                .window
                .min(taken.map_or(f64::MAX, |rate| rate.bytes_in(self.rtt) as f64 * 1.1));
            self.buffer = self.rtt - self.lowest;
            window = window.min(self.ceiling * LOSS_FACTOR);
        }
        self.window = window;
        self.phase = Phase::Drain(feedback.now);
        self.spare_rounds = 0;
    }

    fn probe_if_due(&mut self, feedback: &Feedback) {
        let due = self.emptied.map(|time| time + PROBE_INTERVAL);
        if due.is_none_or(|due| due > feedback.now) {
            return;
        }
        self.emptied = due;
        let cut = self.lowest.div_duration_f64(self.rtt).max(0.5) * DIP;
        let hoped = padded(self.rtt.mul_f64(cut).max(self.lowest)).mul_f64(1.1);
        if self.base > hoped && feedback.limit == Limit::Window && self.phase != Phase::Search {
            self.phase = Phase::Probe(Probe { until: feedback.now + self.rtt, cut, hoped });
        }
    }
}

/// Where the radio loses packets, no flow that minds loss can be using the link.
fn may_be_shared(feedback: &Feedback) -> bool {
    feedback.radio_loss < 0.02
}

/// A round trip, with room for the hosts to be a little late.
fn padded(rtt: Duration) -> Duration {
    rtt + rtt / 32 + MIN_QUEUE_LIMIT / 4
}

impl Controller for Goodput {
    fn on_feedback(&mut self, feedback: &Feedback) {
        let silence = self.last_feedback.map_or(Duration::ZERO, |last| feedback.now - last);
        let unanswered = feedback.lost > 0 && feedback.limit == Limit::Window;
        if unanswered && silence > OUTAGE.max(self.rtt * 8) {
            *self = Self::new(self.rtt, None, self.first_window as u32);
        }
        self.last_feedback = Some(feedback.now);
        if let Some(rtt) = feedback.rtt {
            self.on_rtt(rtt, feedback);
        }
        if self.base == Duration::MAX {
            return;
        }

        match self.phase {
            Phase::Drain(_) => {}
            _ if feedback.congested => self.fall(feedback),
            Phase::Search => self.search(feedback),
            Phase::Measure(until) | Phase::Rebase(until) if feedback.sent >= until => {
                self.phase = Phase::Cruise
            }
            Phase::Probe(probe) if feedback.sent >= probe.until => {
                self.rivalled = self.base > probe.hoped;
                self.window *= if self.rivalled { 1.0 } else { probe.cut };
                self.phase = Phase::Cruise;
            }
            Phase::Cruise if feedback.rtt.is_some() && self.is_bloated(feedback) => {
                self.fall(feedback)
            }
            Phase::Cruise if feedback.new_round => self.cruise(feedback),
            _ => {}
        }
        if let (Phase::Measure(_), Some(rate)) = (self.phase, feedback.link_rate) {
            self.window = self.fit(rate, feedback);
        }
        self.probe_if_due(feedback);
        // Under loss a smaller window often loses all its ACKs.
        self.window = self.window.max((4.0 + 12.0 * feedback.radio_loss) * PACKET);

        if feedback.new_round {
            self.round = Round::NEW;
        }
        self.round.limit = self.round.limit.max(feedback.limit);
        self.round.queued |= self.is_queued(feedback);
    }

    fn pacing_rate(&self) -> Rate {
        let rtt = padded(self.rtt.min(self.base));
        if self.phase == Phase::Search && !self.measured {
            return Rate::of(self.first_window as u64, rtt) * FIRST_FLIGHT_GAIN;
        }
        Rate::of(self.window as u64, rtt) * PACING_GAIN
    }

    fn window(&self) -> u64 {
        let dip = match self.phase {
            Phase::Drain(_) if self.base > padded(self.lowest) => DIP,
            Phase::Probe(probe) => probe.cut,
            _ => 1.0,
        };
        (self.window * dip) as u64
    }
}
