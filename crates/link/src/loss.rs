//! Which packets the radio loses.

use std::time::Duration;

use crate::{Burst, Rng};

/// A two-state Markov chain that loses every packet in its bad state and none in its good one.
#[derive(Debug)]
pub(crate) struct Loss {
    share: f64,
    burst: Burst,
    rng: Rng,
    bad: bool,
    /// When the state next changes, for bursts in time.
    until: Duration,
}

impl Loss {
    pub(crate) fn new(share: f64, burst: Burst, mut rng: Rng) -> Self {
        // Starting in the steady state treats the handshake like any later packet.
        let bad = rng.chance(share);
        let mut loss = Self { share, burst, rng, bad, until: Duration::ZERO };
        if let Burst::Time(fade) = burst {
            loss.until = loss.stay(fade);
        }
        loss
    }

    /// Whether the packet that crosses at `now` is lost.
    pub(crate) fn takes(&mut self, now: Duration) -> bool {
        if self.share <= 0.0 || self.share >= 1.0 {
            return self.share >= 1.0;
        }
        match self.burst {
            Burst::Packets(run) => {
                // Runs shorter than the odds of a loss can't add up to the share.
                let leave = 1.0 / run.max(1.0).max(self.odds());
                let change = if self.bad { leave } else { leave * self.odds() };
                self.bad ^= self.rng.chance(change);
                self.bad
            }
            Burst::Time(fade) if !fade.is_zero() => {
                while self.until <= now {
                    self.bad = !self.bad;
                    self.until = self.until.saturating_add(self.stay(fade));
                }
                self.bad
            }
            Burst::Time(_) | Burst::Independent => self.rng.chance(self.share),
        }
    }

    fn odds(&self) -> f64 {
        self.share / (1.0 - self.share)
    }

    /// Draws how long the present state lasts.
    fn stay(&mut self, fade: Duration) -> Duration {
        let mean = fade.as_secs_f64() / if self.bad { 1.0 } else { self.odds() };
        self.rng.exponential(mean)
    }
}
