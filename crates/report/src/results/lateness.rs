//! How far the live link fell behind its own schedule.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The link is meant to keep the RTT within this.
const TOLERANCE: Duration = Duration::from_millis(2);

/// How long after their time packets were delivered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Lateness {
    packets: u64,
    total_ms: f64,
    max_ms: f64,
}

impl Lateness {
    /// Counts one packet.
    pub fn record(&mut self, late: Duration) {
        let late_ms = late.as_secs_f64() * 1e3;
        self.merge(Self { packets: 1, total_ms: late_ms, max_ms: late_ms });
    }

    /// Counts all of `other`'s packets.
    pub fn merge(&mut self, other: Self) {
        self.packets += other.packets;
        self.total_ms += other.total_ms;
        self.max_ms = self.max_ms.max(other.max_ms);
    }

    /// The mean over all packets, in milliseconds.
    pub fn mean_ms(&self) -> f64 {
        self.total_ms / self.packets.max(1) as f64
    }

    /// The worst, in milliseconds.
    pub fn max_ms(&self) -> f64 {
        self.max_ms
    }

    /// Whether the two directions together lengthened the mean round trip by more than 2 ms.
    pub fn starved(&self) -> bool {
        2.0 * self.mean_ms() > TOLERANCE.as_secs_f64() * 1e3
    }
}
