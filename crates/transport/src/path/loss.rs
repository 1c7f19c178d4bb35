//! Tells the loss that a path always has from the loss that we cause.
//!
//! The model is a baseline, and two tests for loss above it (Page's cumulative sums). A keen one
//! watches packets that met the queue at its highest, which is where a full buffer drops. A slow
//! one watches all packets, for a policer, which drops with no queue. The tests count runs of
//! losses, so that a fade is one event however many packets it takes. The length of a run counts
//! only when we were pressing on the path, since a burst into a small buffer loses its whole end.

use std::ops::AddAssign;
use std::time::Instant;

use super::rtt::Queue;

/// More loss than this is congestion, whatever else is seen.
pub(super) const MAX_RADIO_LOSS: f64 = 0.35;

/// The rise in loss that the tests are tuned to find.
const RISE: f64 = 0.15;

/// Evidence, in nats, at which a test calls congestion. On a path that has been clean, one loss at
/// a full queue is enough, as it is for Cubic, so the two back off together.
const OVERFLOW_EVIDENCE: f64 = 4.0;
const EXCESS_EVIDENCE: f64 = 8.0;

/// The chance that a run goes on: the least and the most that a radio is granted, and what a
/// full buffer gives.
const RADIO_PERSISTENCE: (f64, f64) = (0.6, 0.85);
const OVERFLOW_PERSISTENCE: f64 = 0.97;

/// The baseline remembers about this many rounds, and at least this many packets. It must outlast
/// the window's growth, or a slow rise in drops would pass for the radio's.
const MEMORY_ROUNDS: f64 = 32.0;
const MEMORY_PACKETS: f64 = 256.0;

/// Packets sent after a back-off that check whether it helped.
const CHECK_PACKETS: f64 = 40.0;

/// How many packets a hint from an earlier connection is worth.
const HINT_PACKETS: f64 = 32.0;

/// A longer run is an outage, which no repair could cover, and the rest of it is not counted.
const MAX_RUN: u32 = 16;

/// The loss that is not congestion.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Loss {
    /// The share of packets lost.
    pub(crate) share: f64,
    /// The variance of the number lost in a flight, over what independent losses would give.
    pub(crate) clustering: f64,
    /// How many packets the estimate rests on.
    pub(crate) packets: f64,
}

#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    arrived: f64,
    lost: f64,
    runs: f64,
}

impl Tally {
    fn packets(self) -> f64 {
        self.arrived + self.lost
    }

    fn scale(&mut self, factor: f64) {
        *self = Self {
            arrived: self.arrived * factor,
            lost: self.lost * factor,
            runs: self.runs * factor,
        };
    }

    /// The chance that a run starts, on the high side of what has been seen.
    fn onset_bound(self) -> f64 {
        ((self.runs + self.runs.sqrt() + 2.0) / (self.arrived + 8.0)).min(MAX_RADIO_LOSS)
    }

    /// The chance that a run goes on.
    fn persistence(self) -> f64 {
        (1.0 - (self.runs + 1.0) / (self.lost + 1.0))
            .clamp(RADIO_PERSISTENCE.0, RADIO_PERSISTENCE.1)
    }
}

/// One packet's fate, and what it met.
#[derive(Debug, Clone, Copy)]
pub(super) struct Verdict {
    pub(super) sent: Instant,
    pub(super) arrived: bool,
    pub(super) queue: Queue,
    /// It was sent much faster than the path has been seen to carry.
    pub(super) overdriven: bool,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.arrived += other.arrived;
        self.lost += other.lost;
        self.runs += other.runs;
    }
}

#[derive(Debug, Default)]
pub(crate) struct LossModel {
    baseline: Tally,
    /// Packets that met a high queue and were cleared. They sharpen the estimate until congestion
    /// is next called, but the tests never go by them, or drops would come to pass for the radio's.
    cleared: Tally,
    /// Packets since the evidence was last zero, bound for those two if it returns there.
    suspect: [Tally; 2],
    overflow: f64,
    excess: f64,
    run: u32,
    /// When congestion was last called. Packets sent before then say nothing new.
    called: Option<Instant>,
    /// What was sent since then and met a low queue, until there is enough to judge.
    check: Option<Tally>,
}

impl LossModel {
    pub(super) fn new(hint: f64) -> Self {
        let mut model = Self::default();
        model.hint(hint);
        model
    }

    /// Takes in what an earlier connection saw.
    pub(crate) fn hint(&mut self, share: f64) {
        if share > 0.0 {
            let lost = share.min(MAX_RADIO_LOSS) * HINT_PACKETS;
            let arrived = HINT_PACKETS - lost;
            self.baseline += Tally { arrived, lost, runs: lost * arrived / HINT_PACKETS };
        }
    }

    pub(super) fn on_round(&mut self) {
        for tally in [&mut self.baseline, &mut self.cleared] {
            tally.scale((MEMORY_PACKETS / tally.packets()).clamp(1.0 - MEMORY_ROUNDS.recip(), 1.0));
        }
    }

    /// Takes the next packet in sending order, and says whether it completes a case for congestion.
    pub(super) fn observe(&mut self, now: Instant, verdict: Verdict) -> bool {
        let Verdict { sent, arrived, queue, overdriven } = verdict;
        let in_run = self.run > 0;
        self.run = if arrived { 0 } else { self.run.saturating_add(1) };
        if self.called.is_some_and(|called| sent < called) {
            return false;
        }
        let packet = Tally {
            arrived: f64::from(arrived),
            lost: f64::from(!arrived),
            runs: f64::from(!arrived && !in_run),
        };

        let checking = queue == Queue::Low && self.check.is_some();
        if !in_run {
            let usual = if checking { MAX_RADIO_LOSS } else { self.baseline.onset_bound() };
            self.weigh(
                if arrived { 1.0 - RISE / (1.0 - usual) } else { 1.0 + RISE / usual },
                queue,
            );
        } else if !arrived && (overdriven || queue == Queue::High) {
            self.weigh(OVERFLOW_PERSISTENCE / self.baseline.persistence(), Queue::High);
        }
        if self.overflow >= OVERFLOW_EVIDENCE || self.excess >= EXCESS_EVIDENCE {
            let check = Some(Tally::default());
            *self = Self {
                baseline: self.baseline,
                run: self.run,
                called: Some(now),
                check,
                ..Self::default()
            };
            return true;
        }

        if self.run > MAX_RUN {
            return false;
        }
        if checking {
            self.recheck(packet);
        } else {
            self.suspect[usize::from(queue == Queue::High)] += packet;
        }
        if self.overflow == 0.0 && self.excess == 0.0 {
            let [low, high] = std::mem::take(&mut self.suspect);
            self.baseline += low;
            self.cleared += high;
        }
        false
    }

    /// Adds to the evidence an outcome that congestion makes `odds` times as likely.
    fn weigh(&mut self, odds: f64, queue: Queue) {
        if odds < 1.0 && self.overflow == 0.0 && self.excess == 0.0 {
            return;
        }
        let evidence = odds.ln();
        self.excess = (self.excess + evidence).max(0.0);
        self.overflow = match queue {
            Queue::High => (self.overflow + evidence).max(0.0),
            Queue::Low => (self.overflow + evidence.min(0.0)).max(0.0),
            Queue::Rising => 0.0,
        };
    }

    /// Loss that goes on after a back-off, with the queue low, is the path's new baseline.
    fn recheck(&mut self, packet: Tally) {
        let Some(check) = &mut self.check else { return };
        *check += packet;
        if check.packets() < CHECK_PACKETS {
            return;
        }
        if check.runs > self.baseline.onset_bound() * check.arrived + 2.0 {
            self.baseline.scale((CHECK_PACKETS / self.baseline.packets()).min(1.0));
        }
        self.baseline += *check;
        self.check = None;
    }

    pub(crate) fn estimate(&self) -> Loss {
        let mut all = self.baseline;
        [self.cleared, self.suspect[0], self.suspect[1]].into_iter().for_each(|tally| all += tally);
        if all.runs == 0.0 {
            return Loss { share: 0.0, clustering: 1.0, packets: all.packets() };
        }
        // The correlation between neighbours in Gilbert's two-state model, shrunk while runs are few.
        let correlation = 1.0 - all.runs / all.arrived.max(all.runs) - all.runs / all.lost;
        let correlation = (correlation * all.runs / (all.runs + 4.0)).clamp(0.0, 0.8);
        Loss {
            share: (all.lost / all.packets()).min(MAX_RADIO_LOSS),
            clustering: (1.0 + correlation) / (1.0 - correlation),
            packets: all.packets(),
        }
    }
}
