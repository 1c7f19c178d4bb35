//! The state of a policer.

use std::time::Duration;

use crate::Policer;

/// Decides which packets a [`Policer`] lets through.
#[derive(Debug, Clone)]
pub struct TokenBucket {
    policer: Policer,
    tokens: f64,
    filled_at: Duration,
}

impl TokenBucket {
    /// A full bucket.
    pub fn new(policer: Policer) -> Self {
        Self { policer, tokens: policer.burst as f64, filled_at: Duration::ZERO }
    }

    /// Takes `bytes` tokens if the bucket has them.
    pub fn admit(&mut self, now: Duration, bytes: usize) -> bool {
        let earned = self.policer.rate.bytes_in(now.saturating_sub(self.filled_at));
        self.tokens = (self.tokens + earned).min(self.policer.burst as f64);
        self.filled_at = self.filled_at.max(now);
        let admitted = self.tokens >= bytes as f64;
        if admitted {
            self.tokens -= bytes as f64;
        }
        admitted
    }
}
