//! A data rate, so that bits, bytes and seconds can't be mixed up.

use std::ops::Mul;
use std::time::Duration;

/// Bytes of UDP payload per second.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate(u64);

impl Rate {
    /// A rate of `bytes` each second.
    pub const fn from_bytes_per_second(bytes: u64) -> Self {
        Self(bytes)
    }

    /// The rate that carries `bytes` in `time`. Times under a microsecond count as one.
    pub fn of(bytes: u64, time: Duration) -> Self {
        Self((bytes as f64 / time.as_secs_f64().max(1e-6)) as u64)
    }

    /// The rate in bytes each second.
    pub const fn bytes_per_second(self) -> u64 {
        self.0
    }

    /// How much this rate carries in `time`.
    pub fn bytes_in(self, time: Duration) -> u64 {
        (self.0 as f64 * time.as_secs_f64()) as u64
    }

    /// How long this rate takes to carry `bytes`. A rate of zero counts as one byte a second.
    pub fn time_for(self, bytes: u64) -> Duration {
        Duration::from_nanos((bytes as f64 * 1e9 / self.0.max(1) as f64) as u64)
    }
}

impl Mul<f64> for Rate {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as u64)
    }
}
