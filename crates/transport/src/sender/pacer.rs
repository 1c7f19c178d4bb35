//! Spreads datagrams over time, in batches large enough for segmentation offload.

use std::time::{Duration, Instant};

use crate::rate::Rate;

/// A batch is what the rate carries in this part of a round trip, within these bounds. Longer costs
/// less CPU and more queue.
const BATCHES_PER_ROUND: u32 = 16;
const BATCH_TIME: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(8));

/// A batch has at least two datagrams, so that each train has a leader and a follower to compare.
/// More than eight would save little, and overflow small buffers.
const BATCH: (u64, u64) = (2, 8);

/// A thrifty batch is at most this share of the window and this many datagrams. More saves little
/// CPU, and all of it joins the queue.
const THRIFTY: (f64, u64) = (0.25, 16);

/// Timers fire late, and this much lateness is made up for.
const CATCH_UP: Duration = Duration::from_millis(3);

/// A token bucket, counted in bytes.
#[derive(Debug)]
pub(super) struct Pacer {
    tokens: f64,
    filled: Instant,
}

impl Pacer {
    pub(super) fn new(now: Instant) -> Self {
        Self { tokens: f64::MAX, filled: now }
    }

    /// How many datagrams are worth waiting for.
    pub(super) fn batch(rate: Rate, mtu: u64, rtt: Duration) -> u64 {
        let time = (rtt / BATCHES_PER_ROUND).clamp(BATCH_TIME.0, BATCH_TIME.1);
        (rate.bytes_in(time) / mtu).clamp(BATCH.0, BATCH.1).max(rate.bytes_in(BATCH_TIME.0) / mtu)
    }

    /// The same where the path can take this `spare` share of a `window` of datagrams at once.
    pub(super) fn thrifty_batch(window: u64, spare: f64) -> u64 {
        ((window as f64 * spare.min(THRIFTY.0)) as u64).min(THRIFTY.1)
    }

    /// How many datagrams may leave now, or when `batch` of them may. A sender that was `idle` is
    /// not late, and starts with no more than two batches. At low rates the rest leave in pairs, which
    /// the smallest of buckets takes.
    pub(super) fn allow(
        &mut self,
        now: Instant,
        rate: Rate,
        mtu: u64,
        batch: u64,
        idle: bool,
    ) -> Result<u64, Instant> {
        let late = rate.bytes_in(if idle { BATCH_TIME.0 } else { CATCH_UP });
        let spare = if idle { batch * mtu } else { late.min(batch * mtu) };
        let capacity = (late + mtu).max(batch * mtu + spare) as f64;
        let earned = rate.bytes_per_second() as f64 * (now - self.filled).as_secs_f64();
        self.tokens = (self.tokens + earned).min(capacity);
        self.filled = now;
        let lacking = (batch * mtu) as f64 - self.tokens;
        if lacking > 0.0 {
            return Err(now + rate.time_for(lacking as u64 + 2).max(Duration::from_micros(1)));
        }
        Ok(self.tokens as u64 / mtu)
    }

    pub(super) fn spend(&mut self, bytes: u64) {
        self.tokens -= bytes as f64;
    }
}
