//! How fast a link carries packets.

use std::time::Duration;

/// Bytes in a full IP packet: the default MTU, and what one line of a trace carries.
pub const FULL_PACKET: usize = 1500;

/// A rate that counts whole IP packets. Never zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate(u64);

impl Rate {
    /// A rate in bits a second, raised to at least one.
    pub fn from_bits_per_second(bits: u64) -> Self {
        Self(bits.max(1))
    }

    /// A rate in millions of bits a second.
    pub fn from_mbit(mbit: f64) -> Self {
        Self::from_bits_per_second((mbit * 1e6).round() as u64)
    }

    /// The rate in bits a second.
    pub fn bits_per_second(self) -> u64 {
        self.0
    }

    /// How long `bytes` take to cross.
    pub fn time_for(self, bytes: usize) -> Duration {
        Duration::from_secs_f64(bytes as f64 * 8.0 / self.0 as f64)
    }

    /// How many bytes cross in `time`.
    pub fn bytes_in(self, time: Duration) -> f64 {
        time.as_nanos() as f64 * self.0 as f64 / 8e9
    }
}
