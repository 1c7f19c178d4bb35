//! The round trip: its floor, its present level, and how full that says the queue is.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Delays below this are lost in the timers of the two hosts (RFC 9002 §6.1.2).
const GRANULARITY: Duration = Duration::from_millis(1);

/// The standing round trip is the least of this many samples, or of an eighth of a round trip's.
/// More ride out more jitter, and see a queue later.
const STANDING_SAMPLES: u64 = 3;

/// The highest round trip is remembered for one to two spans of this many rounds.
const PEAK_ROUNDS: u32 = 16;

/// How full the bottleneck's queue is, as far as the round trip shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Queue {
    /// Empty, or well below what it has lately held.
    Low,
    /// Higher than before: it had room all along.
    Rising,
    /// At its recent highest, where a full buffer would hold it.
    High,
}

#[derive(Debug)]
pub(crate) struct Rtt {
    samples: u64,
    min: Duration,
    smoothed: Duration,
    latest: Duration,
    jitter: Duration,
    /// Candidates for the standing round trip, rising: when, which sample, and its value.
    recent: VecDeque<(Instant, u64, Duration)>,
    /// The highest sample of this span of rounds, and of the one before.
    peaks: [Duration; 2],
    rounds: u32,
    /// The peak when the queue was last called [`Queue::Rising`].
    risen_to: Duration,
}

impl Rtt {
    pub(super) fn new(guess: Duration) -> Self {
        Self {
            samples: 0,
            min: guess,
            smoothed: guess,
            latest: guess,
            jitter: Duration::ZERO,
            recent: VecDeque::new(),
            peaks: [Duration::ZERO; 2],
            rounds: 0,
            risen_to: Duration::ZERO,
        }
    }

    /// Takes a sample, and returns it without the peer's `delay` (RFC 9002 §5.3).
    pub(super) fn sample(&mut self, now: Instant, elapsed: Duration, delay: Duration) -> Duration {
        if self.samples == 0 {
            (self.min, self.smoothed, self.latest) = (elapsed, elapsed, elapsed);
        }
        self.samples += 1;
        self.min = self.min.min(elapsed);
        let rtt = elapsed.saturating_sub(delay).max(self.min);
        // The first samples may have been earned by copies, so they are forgotten faster.
        let weight = self.samples.min(8) as u32;
        self.smoothed = (self.smoothed * (weight - 1) + rtt) / weight;
        self.jitter = (self.jitter * 7 + rtt.abs_diff(self.latest)) / 8;
        self.latest = rtt;
        self.peaks[0] = self.peaks[0].max(rtt);

        while self.recent.pop_back_if(|(.., older)| *older >= rtt).is_some() {}
        self.recent.push_back((now, self.samples, rtt));
        let stale = |&mut (time, index, _): &mut (Instant, u64, Duration)| {
            index + STANDING_SAMPLES <= self.samples && now - time > self.min / 8
        };
        while self.recent.pop_front_if(stale).is_some() {}
        rtt
    }

    /// The round trip is no longer than `elapsed`, though it may be shorter.
    pub(super) fn bound(&mut self, elapsed: Duration) {
        if self.samples == 0 {
            (self.min, self.smoothed, self.latest) = (elapsed, elapsed, elapsed);
        }
    }

    pub(super) fn on_round(&mut self) {
        self.rounds += 1;
        if self.rounds.is_multiple_of(PEAK_ROUNDS) {
            self.peaks = [self.latest, self.peaks[0]];
        }
    }

    /// Where the latest sample stands. `packet_time` is how long the link takes over a packet.
    pub(super) fn queue(&mut self, packet_time: Duration) -> Queue {
        let peak = self.peaks[0].max(self.peaks[1]);
        let tolerance = (packet_time * 2).max(GRANULARITY);
        self.risen_to = self.risen_to.min(peak);
        if peak > self.risen_to + tolerance {
            self.risen_to = peak;
            return Queue::Rising;
        }
        let near_peak = self.latest + tolerance.max(peak.saturating_sub(self.min) / 4) >= peak;
        if near_peak && self.latest > self.min + tolerance { Queue::High } else { Queue::Low }
    }

    pub(crate) fn min(&self) -> Duration {
        self.min
    }

    pub(crate) fn smoothed(&self) -> Duration {
        self.smoothed
    }

    /// The least of the last few samples: a queue raises it, and jitter hardly does.
    pub(super) fn standing(&self) -> Duration {
        self.recent.front().map_or(self.latest, |&(.., rtt)| rtt)
    }

    /// The mean step between one sample and the next.
    pub(super) fn jitter(&self) -> Duration {
        self.jitter
    }

    /// How long an answer that is sent at once may take before it is overdue.
    pub(crate) fn patience(&self) -> Duration {
        self.smoothed.max(self.latest) * 9 / 8 + self.jitter * 2 + GRANULARITY * 2
    }
}
