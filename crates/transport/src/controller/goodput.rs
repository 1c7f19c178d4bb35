//! The goodput controller: fill the link, keep its queue short, and ignore loss that isn't ours.
//!
//! One rule moves the window: towards where the standing round trip is the [`Base`] plus some
//! headroom. While no queue shows, it jumps to the rate that the link has shown instead. Loss sets
//! two bounds on it: the credit, which acts at once, and the [`Ceiling`], which lasts.

use std::time::{Duration, Instant};

use super::base::Base;
use super::ceiling::{Cause, Ceiling};
use super::feedback::{Controller, Feedback, Limit, PACKET};
use crate::rate::Rate;

/// A flight's first window leaves in this fraction of a round trip, so it can measure a link that
/// many times faster than the window alone would fill.
const FIRST_FLIGHT_GAIN: f64 = 8.0;

/// Pacing runs this far ahead of the window, which leaves the ACK clock in charge. The second is
/// for a queue that marks, where a burst would be marked.
const PACING_GAIN: (f64, f64) = (1.2, 1.1);

/// The queue to aim for, as shares of the base round trip and of the link's stalls. More rides out
/// a radio's swings, which a short flight can't make up for, and delays all that follows a long one.
const SHORT_HEADROOM: (f64, f64) = (0.5, 2.0);
const LONG_HEADROOM: (f64, f64) = (0.2, 0.25);

/// A flight is short up to this many bytes, and long from twice as many.
const SHORT_FLIGHT: f64 = 600e3;

/// The credit that a delivered byte earns, before congestion is called and after. More fills a fat
/// path in fewer rounds, and loses more to a policer. A lost byte takes back twice as much, so
/// whatever else is believed, the flight shrinks while a third of it is lost.
const EARNINGS: (f64, f64) = (10.0, 1.5);

/// Credit to spare, so that a fade of ten packets leaves the window alone.
const RESERVE: f64 = 200.0 * PACKET;

/// Congestion may take the window below a packet, and so the pace down to this many bytes a second.
const SLOWEST: f64 = 8.0 * PACKET;

/// While two paths are filled they may share a bottleneck, so each has half of a flow's claim on a
/// queue. Its ceiling regrows at this share of the usual pace, which gives about half of a flow too.
const COUPLED_REGROWTH: f64 = 0.3;

#[derive(Debug)]
pub(crate) struct Goodput {
    /// In bytes, as are the next four.
    window: f64,
    first_window: f64,
    /// The window before it gave way to the present queue.
    held: f64,
    credit: f64,
    /// What has landed since the sender last had nothing to do, which was at `rested`.
    landed: f64,
    rested: Instant,
    /// Too little of this flight has landed to show a rate.
    opening: bool,
    base: Base,
    ceiling: Option<Ceiling>,
    /// When the window last fell or dipped. What was sent before then can't steer it.
    upset: Instant,
    /// Rounds since a queue last showed.
    clear_rounds: u32,
    radio_loss: f64,
    standing_rtt: Duration,
    /// Another path of the connection is being filled too.
    pub(crate) coupled: bool,
}

impl Goodput {
    /// `known` is the rate of an earlier connection on this path. Half of it is trusted, as in
    /// Careful Resume (RFC 9959).
    pub(crate) fn new(now: Instant, rtt: Duration, known: Option<Rate>, first_window: u32) -> Self {
        let first_window = f64::from(first_window);
        let resumed = known.unwrap_or_default().bytes_in(rtt / 2) as f64;
        let window = resumed.clamp(first_window, first_window * FIRST_FLIGHT_GAIN / PACING_GAIN.0);
        Self {
            window,
            first_window,
            held: 0.0,
            credit: window,
            landed: 0.0,
            rested: now,
            opening: true,
            base: Base::new(rtt),
            ceiling: None,
            upset: now,
            clear_rounds: u32::MAX,
            radio_loss: 0.0,
            standing_rtt: rtt,
            coupled: false,
        }
    }

    /// The sender has nothing to send. Once the queue has drained, what comes next is a new flight.
    pub(crate) fn on_idle(&mut self, now: Instant, in_flight: u64) {
        if in_flight as f64 <= self.window / 2.0 {
            (self.rested, self.opening, self.landed) = (now, true, 0.0);
            self.window = self.window.max(self.first_window).min(self.most());
            self.credit = self.credit.max(self.first_window);
        }
    }

    /// Whether it is emptying the queue, to see the base round trip.
    pub(crate) fn is_dipping(&self) -> bool {
        self.base.dip().is_some()
    }

    fn most(&self) -> f64 {
        self.ceiling.map_or(f64::MAX, Ceiling::bytes)
    }

    fn allowed(&self) -> f64 {
        self.window.min(self.credit) * self.base.dip().unwrap_or(1.0)
    }

    /// The round trip to aim for. A rival that overflows the buffer may queue as much again before
    /// we give way. To grant that to every rival would set Fulmar flows outbidding each other.
    fn target(&self, feedback: &Feedback) -> Duration {
        let base = self.base.rtt();
        let long = (self.landed / SHORT_FLIGHT - 1.0).clamp(0.0, 1.0);
        let own = base.mul_f64(SHORT_HEADROOM.0 * (1.0 - long) + LONG_HEADROOM.0 * long);
        let own = if self.coupled { own / 2 } else { own };
        let stalls = SHORT_HEADROOM.1 * (1.0 - long) + LONG_HEADROOM.1 * long;
        let rival =
            self.ceiling.map_or(Duration::ZERO, |_| base.saturating_sub(feedback.least_rtt));
        let headroom = own.max(Duration::from_millis(4)) + feedback.jitter.mul_f64(stalls);
        // Jitter raises the round trip with no queue at all, so to yield to it would never end.
        base + headroom.max(feedback.frequent_stall * 2) + rival
    }

    /// Each round closes half the gap and adds a packet, which evens out flows that share a queue.
    fn steer(&mut self, landed: f64, feedback: &Feedback) {
        let target = self.target(feedback);
        let gap = target.div_duration_f64(feedback.standing_rtt) - 1.0;
        if gap > -0.1 {
            self.held = self.window;
        }
        let claim = if self.coupled { PACKET / 2.0 } else { PACKET };
        let mut window = self.window + landed * (gap.min(1.0) / 2.0 + claim / self.window);
        let shown = feedback.link_rate.map_or(0.0, |rate| rate.bytes_in(target) as f64);
        // A first flight makes a short queue of its own. Most of it must land before it is believed.
        let first = self.landed / self.first_window;
        // The queue takes some rounds to return after a dip.
        let clear = self.clear_rounds >= 2 && feedback.sent > self.upset + 2 * self.base.rtt();
        if clear || (first < 1.25 && gap > -0.5) {
            let most = if first < 0.75 { self.window + landed } else { self.credit };
            // In a crowd, others' bursts pass for stalls. So their headroom is reached by steps.
            let shown = shown * (2.0 * self.base.rtt().div_duration_f64(target)).min(1.0);
            window = window.max((shown * if feedback.spread { 1.0 } else { 1.5 }).min(most));
        }
        let unused = feedback.limit == Limit::Application;
        let most = if unused { 0.0 } else { 2.0 * shown + 4.0 * PACKET };
        self.window = window.min(most.max(self.window)).max(2.0 * PACKET);
    }

    /// The base has grown by `stretch`. The queue wasn't ours, so neither was the need to give way,
    /// and we take back the rate that we had. But a queue that hasn't overflowed may be other Fulmar
    /// flows', which would outbid us in turn, so there we take a part.
    fn take_back(&mut self, stretch: f64, longer: bool) {
        self.held *=
            if longer || self.ceiling.is_some() { stretch } else { (stretch / 3.0).max(0.7) };
        if let Some(ceiling) = &mut self.ceiling {
            ceiling.lift(self.held);
        }
        self.window = self.window.max(self.held);
    }

    /// What arrived is about all that the path will take, however much more we offered. A few
    /// losses can't show that it takes under half, nor can a flight that the application held back.
    fn fall(&mut self, feedback: &Feedback) {
        let rtt = feedback.rtt.unwrap_or(feedback.standing_rtt);
        let arrived = feedback.goodput.map_or(0, |goodput| goodput.bytes_in(rtt)) as f64;
        let unused = feedback.limit == Limit::Application;
        let kept = if unused { 1.0 } else { 0.5 + feedback.radio_loss };
        let least =
            (kept * self.window.min(self.credit)).max(0.3 * self.window.min(self.first_window));
        let peak = (1.15 * arrived / (1.0 - feedback.radio_loss)).clamp(least, self.window);
        let cause = match (feedback.lost, self.clear_rounds) {
            (0, _) => Cause::Mark,
            (_, 0..2) => Cause::Overflow,
            _ => Cause::Policer,
        };
        let slowest = SLOWEST * feedback.least_rtt.as_secs_f64();
        self.ceiling = Some(Ceiling::under(peak, slowest.min(PACKET), cause));
        self.upset = feedback.now;
    }
}

impl Controller for Goodput {
    fn on_feedback(&mut self, feedback: &Feedback) {
        let Feedback { now, sent, delivered, lost, .. } = *feedback;
        let before = self.base.rtt();
        let longer = self.base.sample(feedback, self.window);
        if self.base.rtt() > before * 5 / 4 && self.held > self.window {
            self.take_back(self.base.rtt().div_duration_f64(before), longer);
        }
        let landed = (delivered + lost) as f64;
        self.landed += landed;
        self.opening &= sent < self.rested || self.landed < 4.0 * PACKET;
        (self.radio_loss, self.standing_rtt) = (feedback.radio_loss, feedback.standing_rtt);
        let rounds = self.clear_rounds.saturating_add(feedback.new_round.into());
        self.clear_rounds = if feedback.queued { 0 } else { rounds };
        let earnings = if self.ceiling.is_none() { EARNINGS.0 } else { EARNINGS.1 };
        self.credit += earnings * (delivered as f64 - 2.0 * lost as f64);
        self.credit = self.credit.clamp(4.0 * PACKET, 2.0 * self.window + RESERVE);

        if let Some(ceiling) = &mut self.ceiling {
            ceiling.charge(feedback.excess, feedback.excused);
        }
        if self.base.dip().is_some() {
            self.upset = now;
        } else if sent >= self.upset && !feedback.congested {
            if let Some(ceiling) = &mut self.ceiling
                && self.window >= 0.95 * ceiling.bytes()
                && feedback.limit != Limit::Application
            {
                let foreign = 1.0 - feedback.least_rtt.div_duration_f64(self.base.rtt()).min(1.0);
                let pace =
                    if self.coupled && self.clear_rounds < 2 { COUPLED_REGROWTH } else { 1.0 };
                let rounds = pace * landed / self.window.max(PACKET);
                ceiling.rise(rounds, self.standing_rtt, self.clear_rounds, foreign);
                self.window = self.window.max(0.95 * ceiling.bytes());
            }
            self.steer(landed, feedback);
        }
        if feedback.congested {
            self.fall(feedback);
        }
        // What congestion cuts can't be taken back later.
        self.held *= (self.most() / self.window).min(1.0).powi(2);
        self.window = self.window.min(self.most());
    }

    fn pacing_rate(&self) -> Rate {
        if self.window() as f64 > self.window {
            return Rate::of(self.allowed() as u64, self.standing_rtt);
        }
        let rtt = self.base.rtt() * 33 / 32 + Duration::from_millis(1);
        let first = if self.opening && self.ceiling.is_none() { self.first_window } else { 0.0 };
        let marked = self.ceiling.is_some_and(|ceiling| ceiling.cause == Cause::Mark);
        let gain = if marked { PACING_GAIN.1 } else { PACING_GAIN.0 };
        Rate::of((self.allowed() * gain).max(first * FIRST_FLIGHT_GAIN) as u64, rtt)
    }

    fn window(&self) -> u64 {
        // Under loss a smaller window often loses all its ACKs. The pace still holds.
        self.allowed().max((4.0 + 12.0 * self.radio_loss) * PACKET) as u64
    }
}
