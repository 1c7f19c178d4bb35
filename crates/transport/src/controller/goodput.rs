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

/// Chromium's 32 Ethernet frames. More saves a round trip on larger replies, and overflows more
/// small buffers.
const FIRST_WINDOW: f64 = 48_000.0;

/// The first flight leaves in this fraction of a round trip, so it can measure a link that many
/// times faster than the first window alone would fill.
const FIRST_FLIGHT_GAIN: f64 = 8.0;

/// Pacing runs this far ahead of the window, which leaves the ACK clock in charge.
const PACING_GAIN: f64 = 1.2;

/// The queue at which the window falls, as a share of the base round trip. More rides out more
/// jitter, and delays other traffic more.
const QUEUE_LIMIT: f64 = 0.3;

/// A queue shorter than this can't be told from the two hosts' scheduling.
const MIN_QUEUE_LIMIT: Duration = Duration::from_millis(5);

/// What congestion leaves of the window, at most. Cubic leaves 0.7.
const LOSS_FACTOR: f64 = 0.75;

/// For one round after a fall the window is this much smaller still, to lay bare any queue that
/// had crept into the base.
const DIP: f64 = 0.92;

/// After this long without feedback the link is measured again.
const STALE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The link's rate is unknown, and no queue has formed.
    Search,
    /// A queue has formed. Flights sent before this time go on refining the rate.
    Measure(Instant),
    /// The window fell at this time, and nothing sent since has been acknowledged.
    Drain(Instant),
    /// The round that shows what is left of the queue, until a packet sent at this time lands.
    Rebase(Instant),
    Cruise,
}

#[derive(Debug)]
pub(crate) struct Goodput {
    phase: Phase,
    window: f64,
    /// The least round trip since the window last fell.
    base: Duration,
    rtt: Duration,
    last_feedback: Option<Instant>,
    /// Whether a flight has shown a rate since the search began.
    measured: bool,
    /// The window at which the path last called congestion.
    ceiling: f64,
    round: Round,
    /// Rounds in a row in which we were held back and still found no queue.
    spare_rounds: i32,
}

#[derive(Debug, Clone, Copy)]
struct Round {
    limit: Limit,
    queued: bool,
}

impl Round {
    const NEW: Self = Self { limit: Limit::Application, queued: false };
}

impl Goodput {
    pub(crate) fn new(rtt: Duration) -> Self {
        Self {
            phase: Phase::Search,
            window: FIRST_WINDOW,
            base: Duration::MAX,
            rtt,
            last_feedback: None,
            measured: false,
            ceiling: 0.0,
            round: Round::NEW,
            spare_rounds: 0,
        }
    }

    /// How long the link takes over one packet.
    fn packet_time(&self, feedback: &Feedback) -> Duration {
        let own = || Rate::of(self.window as u64, self.rtt);
        feedback.link_rate.unwrap_or_else(own).time_for(PACKET as u64)
    }

    fn queue(&self) -> Duration {
        self.rtt.saturating_sub(self.base)
    }

    /// Whether the round trip shows a queue at all.
    fn is_queued(&self, feedback: &Feedback) -> bool {
        let noise = (self.base / 16).max(MIN_QUEUE_LIMIT / 4).max(self.packet_time(feedback) * 2);
        self.queue() > noise + feedback.jitter
    }

    fn is_bloated(&self, feedback: &Feedback) -> bool {
        let limit = self.base.mul_f64(QUEUE_LIMIT).max(MIN_QUEUE_LIMIT);
        self.queue() > limit.max(self.packet_time(feedback) * 4 + feedback.jitter * 2)
    }

    /// The window that keeps a link of this rate busy through delayed and lost ACKs.
    fn fit(&self, rate: Rate) -> f64 {
        rate.bytes_in(self.base + self.base / 16 + MIN_QUEUE_LIMIT / 4) as f64 + 3.0 * PACKET
    }

    fn search(&mut self, feedback: &Feedback) {
        let rate = feedback.link_rate.filter(|_| feedback.limit != Limit::Application);
        self.measured |= rate.is_some();
        if self.is_queued(feedback) && self.measured {
            self.phase = Phase::Measure(feedback.now);
        } else if feedback.limit != Limit::Application {
            let doubled = self.window + (feedback.delivered + feedback.lost) as f64;
            let shown = rate.map_or(0.0, |rate| self.fit(rate));
            // A flight smaller than the window proves a rate, not room for more.
            self.window = shown.max(doubled.min(self.window.max(shown * 2.0)));
        }
    }

    fn grow(&mut self, feedback: &Feedback) {
        let Round { limit, queued } = self.round;
        if limit == Limit::Application {
            return;
        }
        // Below the last ceiling an empty queue is what a competing flow has just given up. Where
        // the radio loses packets, no flow that minds loss can be using the link.
        let contested = self.window < self.ceiling && feedback.radio_loss < 0.02;
        self.spare_rounds = if queued || contested { 0 } else { self.spare_rounds + 1 };
        // Growth by the square root lets flows converge, and still scales to a long, fat path.
        let steady = if limit == Limit::Window { (self.window * PACKET).sqrt() / 8.0 } else { 0.0 };
        let spare = match self.spare_rounds {
            0 => 0.0,
            rounds => self.window * 2f64.powi(rounds.min(5) - 6),
        };
        let proven = feedback.link_rate.map_or(f64::MAX, |rate| self.fit(rate) * 2.0);
        self.window = (self.window + steady.max(spare)).min(proven.max(self.window));
    }

    fn fall(&mut self, feedback: &Feedback) {
        let mut window = self.window * self.base.div_duration_f64(self.rtt).min(1.0);
        if feedback.congested {
            // What arrived is all that the path will take, however much more we offered.
            let taken = feedback.goodput.map_or(f64::MAX, |goodput| {
                goodput.bytes_in(self.rtt) as f64 / (1.0 - feedback.radio_loss)
            });
            self.ceiling = self.window.min(taken * 1.1);
            window = window.min(self.ceiling * LOSS_FACTOR);
        }
        self.window = window;
        self.phase = Phase::Drain(feedback.now);
        self.spare_rounds = 0;
    }
}

impl Controller for Goodput {
    fn on_feedback(&mut self, feedback: &Feedback) {
        let silence = self.last_feedback.map_or(Duration::ZERO, |last| feedback.now - last);
        let outage = feedback.lost > 0 && feedback.limit == Limit::Window && silence > self.rtt * 8;
        if silence > STALE || outage && silence > STALE / 10 {
            *self = Self::new(self.rtt);
        }
        self.last_feedback = Some(feedback.now);

        if let Some(rtt) = feedback.rtt {
            self.rtt = rtt.max(Duration::from_micros(1));
            match self.phase {
                Phase::Drain(since) if feedback.sent >= since => {
                    self.phase = Phase::Rebase(feedback.now);
                    self.base = self.rtt;
                }
                _ => self.base = self.base.min(self.rtt),
            }
        }
        if self.base == Duration::MAX {
            return;
        }

        match self.phase {
            Phase::Drain(_) => {}
            _ if feedback.congested => self.fall(feedback),
            Phase::Search => self.search(feedback),
            Phase::Measure(until) | Phase::Rebase(until) if feedback.sent >= until => {
                self.phase = Phase::Cruise;
            }
            Phase::Measure(_) | Phase::Rebase(_) => {}
            Phase::Cruise if feedback.rtt.is_some() && self.is_bloated(feedback) => {
                self.fall(feedback)
            }
            Phase::Cruise if feedback.new_round => self.grow(feedback),
            Phase::Cruise => {}
        }
        if let (Phase::Measure(_), Some(rate)) = (self.phase, feedback.link_rate) {
            self.window = self.fit(rate);
        }
        // Under loss a smaller window often loses all its ACKs, and then waits for a timeout.
        self.window = self.window.max((4.0 + 12.0 * feedback.radio_loss) * PACKET);

        if feedback.new_round {
            self.round = Round::NEW;
        }
        self.round.limit = self.round.limit.max(feedback.limit);
        self.round.queued |= self.is_queued(feedback);
    }

    fn pacing_rate(&self) -> Rate {
        let first_flight = self.phase == Phase::Search && !self.measured;
        let gain = if first_flight { FIRST_FLIGHT_GAIN } else { PACING_GAIN };
        Rate::of(self.window as u64, self.rtt.min(self.base)) * gain
    }

    fn window(&self) -> u64 {
        let dip = if matches!(self.phase, Phase::Drain(_)) { DIP } else { 1.0 };
        (self.window * dip) as u64
    }
}
