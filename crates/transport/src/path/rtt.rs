//! The round trip: its floor, its present level, its jitter, and how full that says the queue is.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::log::Packet;
use crate::rate::Rate;

/// Delays below this are lost in the timers of the two hosts (RFC 9002 §6.1.2).
const GRANULARITY: Duration = Duration::from_millis(1);

/// The present level is the least of at least this many samples. More ride out more jitter, and
/// see a queue later.
const MIN_SAMPLES: u64 = 3;

/// A stall fades by a factor of e in this time.
const JITTER_MEMORY: Duration = Duration::from_secs(2);

/// A longer stall is an outage, which no queue should be kept to ride out.
const MAX_JITTER: Duration = Duration::from_millis(200);

/// Stalls are worth a queue once they take about this share of the time, as a radio's do. A busy
/// host's are rarer, and a queue would win back less than it costs.
const STALLED_SHARE: f64 = 0.05;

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

/// The least of the latest samples.
#[derive(Debug, Default)]
struct Least {
    /// Rising candidates: when, which sample, and its value.
    candidates: VecDeque<(Instant, u64, Duration)>,
}

impl Least {
    fn push(&mut self, now: Instant, index: u64, rtt: Duration, span: Duration) {
        while self.candidates.pop_back_if(|(.., older)| *older >= rtt).is_some() {}
        self.candidates.push_back((now, index, rtt));
        let stale = |&mut (time, at, _): &mut (Instant, u64, Duration)| {
            at + MIN_SAMPLES <= index && now - time > span
        };
        while self.candidates.pop_front_if(stale).is_some() {}
    }

    fn get(&self) -> Option<Duration> {
        self.candidates.front().map(|&(.., rtt)| rtt)
    }
}

#[derive(Debug)]
pub(crate) struct Rtt {
    samples: u64,
    min: Duration,
    smoothed: Duration,
    latest: Duration,
    previous: Duration,
    present: Least,
    standing: Least,
    /// When the packet behind the latest sample was sent, and its offset.
    last_timed: Option<(Instant, u64)>,
    /// The longest recent stall.
    jitter: Duration,
    /// The fading sum of the stalls' squares, and of the time in which they fell, in seconds.
    stalled: (f64, f64),
    jitter_faded: Option<Instant>,
    /// The highest sample of this span of rounds, and of the one before.
    peaks: [Duration; 2],
    /// The same of the standing round trip, which a stall doesn't raise.
    plateaus: [Duration; 2],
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
            previous: Duration::ZERO,
            present: Least::default(),
            standing: Least::default(),
            last_timed: None,
            jitter: Duration::ZERO,
            stalled: (0.0, 0.0),
            jitter_faded: None,
            peaks: [Duration::ZERO; 2],
            plateaus: [Duration::ZERO; 2],
            rounds: 0,
            risen_to: Duration::ZERO,
        }
    }

    /// Takes a sample, and returns it without the peer's `delay` (RFC 9002 §5.3).
    pub(super) fn sample(
        &mut self,
        now: Instant,
        packet: &Packet,
        delay: Duration,
        link: Option<Rate>,
    ) -> Duration {
        let elapsed = now - packet.sent;
        self.bound(elapsed);
        self.samples += 1;
        self.min = self.min.min(elapsed);
        let rtt = elapsed.saturating_sub(delay).max(self.min);
        // The first samples may have been earned by copies, so they are forgotten faster.
        let weight = self.samples.min(8) as u32;
        self.smoothed = (self.smoothed * (weight - 1) + rtt) / weight;
        self.previous = std::mem::replace(&mut self.latest, rtt);
        self.peaks[0] = self.peaks[0].max(rtt);
        self.present.push(now, self.samples, rtt, self.min / 8);
        self.standing.push(now, self.samples, rtt, self.min);
        self.plateaus[0] = self.plateaus[0].max(self.standing());
        self.note_jitter(now, packet, link);
        rtt
    }

    /// Jitter is a leap in the round trip that our own bytes can't explain: the link stalled.
    fn note_jitter(&mut self, now: Instant, packet: &Packet, link: Option<Rate>) {
        let last = self.last_timed.replace((packet.sent, packet.offset));
        let (Some((sent, offset)), Some(link)) = (last, link) else { return };
        let gap = packet.sent - sent;
        let ours = link.time_for(packet.offset.saturating_sub(offset)).saturating_sub(gap);
        // Other flows may have filled the queue while we weren't looking.
        let leap = self.latest.saturating_sub(self.previous + ours + gap / 2).min(MAX_JITTER);
        let since = now - self.jitter_faded.replace(now).unwrap_or(now);
        let fading = (-since.div_duration_f64(JITTER_MEMORY.max(self.min * 8))).exp();
        self.jitter = self.jitter.mul_f64(fading).max(leap);
        let (squares, time) = self.stalled;
        self.stalled =
            (squares * fading + leap.as_secs_f64().powi(2), time * fading + since.as_secs_f64());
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
            self.plateaus = [self.standing(), self.plateaus[0]];
        }
    }

    /// What the packets between the last two samples met. `packet_time` is how long the link takes
    /// over one.
    pub(super) fn queue(&mut self, packet_time: Duration) -> Queue {
        let peak = self.peaks[0].max(self.peaks[1]);
        let tolerance = (packet_time * 2).max(GRANULARITY / 2);
        self.risen_to = self.risen_to.min(peak);
        if peak > self.risen_to + tolerance {
            self.risen_to = peak;
            return Queue::Rising;
        }
        let is_high = |level: Duration, peak: Duration| {
            level + tolerance.max(peak.saturating_sub(self.min) / 4) >= peak
                && level > self.min + tolerance
        };
        // One rare stall would hide a full buffer for as long as its peak is remembered, and the
        // drops there would pass for the radio's. The first rounds have no plateau yet.
        let misleading = self.rounds >= PEAK_ROUNDS && self.jitter() < self.jitter;
        let high = is_high(self.latest.max(self.previous), peak)
            || misleading && is_high(self.standing(), self.plateaus[0].max(self.plateaus[1]));
        if high { Queue::High } else { Queue::Low }
    }

    pub(crate) fn min(&self) -> Duration {
        self.min
    }

    pub(crate) fn smoothed(&self) -> Duration {
        self.smoothed
    }

    /// The least sample of the last eighth of a round trip.
    pub(super) fn present(&self) -> Duration {
        self.present.get().unwrap_or(self.latest)
    }

    /// The least sample of the last round trip: a lasting queue raises it, and jitter hardly does.
    pub(super) fn standing(&self) -> Duration {
        self.standing.get().unwrap_or(self.latest)
    }

    /// The longest recent stall, or less if such stalls are rare.
    pub(super) fn jitter(&self) -> Duration {
        let (squares, time) = self.stalled;
        Duration::from_secs_f64((squares / (time * STALLED_SHARE)).min(self.jitter.as_secs_f64()))
    }

    /// How long an answer that is sent at once may take before it is overdue.
    pub(crate) fn patience(&self) -> Duration {
        self.smoothed.max(self.latest) * 9 / 8 + self.jitter + GRANULARITY * 2
    }
}
