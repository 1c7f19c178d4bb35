//! The time that no protocol can beat.

use std::time::Duration;

use crate::{Config, drain::Drain};

/// Requests that are made together, once every earlier response has ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Wave {
    /// Bytes in the requests' bodies.
    pub up: u64,
    /// Bytes in the responses' bodies, which start when the requests have arrived.
    pub down: u64,
}

/// The least time for `waves` from a cold start at the link's time 0, for a protocol that sets up
/// its keys in one round trip. There is none if a direction loses everything.
///
/// On a steady link it is `(1 + waves) × RTT + bytes / (rate × (1 − loss))`. Otherwise the same
/// steps are walked through traces, steps and stalls, and behind a policer all but the bucket
/// crosses at the policer's rate. What else holds packets up is left out, so it is still a bound.
pub fn floor(
    down: &Config,
    up: &Config,
    waves: impl IntoIterator<Item = Wave>,
) -> Option<Duration> {
    let [mut down, mut up] = [down, up].map(Walk::new);
    let handshake = Wave::default();
    let mut waves = std::iter::once(handshake).chain(waves);
    waves.try_fold(Duration::ZERO, |now, wave| down.cross(up.cross(now, wave.up)?, wave.down))
}

/// One direction, used by a sender that wastes nothing.
struct Walk<'a> {
    config: &'a Config,
    drain: Drain,
    /// When the policer's bucket will be full again.
    full_at: Duration,
}

impl<'a> Walk<'a> {
    fn new(config: &'a Config) -> Self {
        Self { config, drain: Drain::default(), full_at: Duration::ZERO }
    }

    /// When the last of `bytes` that are ready at `now` arrives.
    fn cross(&mut self, now: Duration, bytes: u64) -> Option<Duration> {
        let config = self.config;
        let bytes = (config.loss < 1.0).then(|| bytes as f64 / (1.0 - config.loss))? as usize;
        let mut left = self.drain.take(config, now, bytes);
        if let Some(policer) = config.policer {
            self.full_at = self.full_at.max(now) + policer.rate.time_for(bytes);
            left = left.max(self.full_at.saturating_sub(policer.rate.time_for(policer.burst)));
        }
        Some(left + config.delay_at(left))
    }
}
