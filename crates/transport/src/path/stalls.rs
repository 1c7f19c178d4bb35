//! How bursty the link is: how long it stalls between its turns.

use std::time::{Duration, Instant};

use super::log::Packet;
use crate::rate::Rate;

/// A stall fades by a factor of e in this time, or in eight round trips if that is longer.
const MEMORY: Duration = Duration::from_secs(2);

/// A longer stall is an outage, which no queue should be kept to ride out.
const MAX_STALL: Duration = Duration::from_millis(200);

/// Stalls are worth a queue once they take about this share of the time, as a radio's do. A busy
/// host's are rarer, and a queue would win back less than it costs.
const STALLED_SHARE: f64 = 0.05;

/// The frequent stall fades by a factor of e in this time, and each longer one raises it by at most
/// this factor. So it settles where about eight a second are longer.
const FREQUENT: (Duration, f64) = (Duration::from_millis(500), 1.3);

#[derive(Debug, Default)]
pub(super) struct Stalls {
    /// The last sample: when it was taken, of what, and its round trip.
    last: Option<(Instant, Packet, Duration)>,
    longest: Duration,
    frequent: Duration,
    /// The fading sum of the stalls' squares, and of the time in which they fell, in seconds.
    squares: f64,
    time: f64,
}

impl Stalls {
    /// A stall is a leap in the round trip that our own bytes, on a link of this rate, can't explain.
    pub(super) fn sample(&mut self, now: Instant, packet: &Packet, rtt: Duration, link: Rate) {
        let Some((then, before, previous)) = self.last.replace((now, *packet, rtt)) else { return };
        let gap = packet.sent.saturating_duration_since(before.sent);
        let ours = link.time_for(packet.offset.saturating_sub(before.offset)).saturating_sub(gap);
        // Other flows may have filled the queue while we weren't looking.
        let leap = rtt.saturating_sub(previous + ours + gap / 2).min(MAX_STALL);
        let kept = (-(now - then).div_duration_f64(MEMORY.max(rtt.min(previous) * 8))).exp();
        self.longest = self.longest.mul_f64(kept).max(leap);
        self.squares = self.squares * kept + leap.as_secs_f64().powi(2);
        let level = self.frequent.mul_f64((-(now - then).div_duration_f64(FREQUENT.0)).exp());
        self.frequent = level.max(leap.min(level.mul_f64(FREQUENT.1) + Duration::from_millis(1)));
        self.time = self.time * kept + (now - then).as_secs_f64();
    }

    pub(super) fn longest(&self) -> Duration {
        self.longest
    }

    /// A stall so common that every round meets one. That is jitter, which no round rides out.
    pub(super) fn frequent(&self) -> Duration {
        self.frequent
    }

    /// The longest recent stall, or less if such stalls are rare.
    pub(super) fn usual(&self) -> Duration {
        let usual = self.squares / (self.time * STALLED_SHARE);
        Duration::from_secs_f64(usual.min(self.longest.as_secs_f64()))
    }
}
