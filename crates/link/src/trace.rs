//! Capacity traces in Mahimahi's format.
//!
//! A line is a time in milliseconds at which 1,500 bytes may cross. Times may repeat, and the trace
//! starts over at its end.

use std::{str::FromStr, sync::Arc, time::Duration};

use crate::{FULL_PACKET, Rate};

/// An hour at 600 Mbit/s has fewer lines.
const MAX_LINES: usize = 200_000_000;

/// The recorded capacity of one direction of a network. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Trace {
    /// Sorted, not empty, and the last is above zero.
    millis: Arc<[u32]>,
    /// How far into the recording the link's time begins.
    start: Duration,
}

/// Why a trace was refused. Lines count from 1.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TraceError {
    /// A line, and its first characters, that is not a time.
    #[error("line {0}: {1:?} is not a whole number of milliseconds below 2^32")]
    NotATime(usize, String),
    /// A line, its time, and the later time before it.
    #[error("line {0}: the trace runs backwards, to {1} ms after {2} ms")]
    Backwards(usize, u32, u32),
    /// The trace would have no length.
    #[error("the trace has no time above 0 ms")]
    Empty,
    /// The trace is past the limit.
    #[error("the trace has more than {MAX_LINES} lines")]
    TooLong,
}

impl FromStr for Trace {
    type Err = TraceError;

    fn from_str(text: &str) -> Result<Self, TraceError> {
        let mut millis = Vec::new();
        for (line, text) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let text = text.trim();
            if text.is_empty() || text.starts_with('#') {
                continue;
            }
            let time: u32 = text
                .parse()
                .map_err(|_| TraceError::NotATime(line, text.chars().take(40).collect()))?;
            match millis.last() {
                Some(&last) if time < last => return Err(TraceError::Backwards(line, time, last)),
                _ if millis.len() == MAX_LINES => return Err(TraceError::TooLong),
                _ => millis.push(time),
            }
        }
        if millis.last().is_none_or(|&last| last == 0) {
            return Err(TraceError::Empty);
        }
        Ok(Self::from_millis(millis))
    }
}

impl Trace {
    pub(crate) fn from_millis(millis: Vec<u32>) -> Self {
        Self { millis: millis.into(), start: Duration::ZERO }
    }

    /// How long the trace runs before it starts over.
    pub fn period(&self) -> Duration {
        Duration::from_millis(self.period_ms())
    }

    /// The mean capacity over one period.
    pub fn mean_rate(&self) -> Rate {
        let bits = (self.millis.len() * FULL_PACKET) as u64 * 8;
        Rate::from_bits_per_second(bits * 1000 / self.period_ms())
    }

    /// The same recording, played from `start`.
    pub fn starting_at(&self, start: Duration) -> Self {
        Self { millis: self.millis.clone(), start }
    }

    fn period_ms(&self) -> u64 {
        self.millis[self.millis.len() - 1].into()
    }

    /// The link's time of a slot, where slots are numbered through every repetition.
    pub(crate) fn time_of(&self, slot: u64) -> Duration {
        let len = self.millis.len() as u64;
        let millis = slot / len * self.period_ms() + u64::from(self.millis[(slot % len) as usize]);
        Duration::from_millis(millis).saturating_sub(self.start)
    }

    /// The first slot at or after the link's time `now`.
    pub(crate) fn slot_at(&self, now: Duration) -> u64 {
        let millis = (now + self.start).as_nanos().div_ceil(1_000_000) as u64;
        // A whole number of periods is the end of one lap, not the start of the next.
        let lap = millis.saturating_sub(1) / self.period_ms();
        let within = millis - lap * self.period_ms();
        lap * self.millis.len() as u64
            + self.millis.partition_point(|&t| u64::from(t) < within) as u64
    }
}
