//! A generative model of a mobile radio's capacity.
//!
//! The root of the rate wanders about its mean (an Ornstein-Uhlenbeck process), which gives the
//! long low spells of recorded links. The rate also flutters from one tick to the next, and stalls
//! come at random with heavy-tailed lengths.

use std::time::Duration;

use crate::{FULL_PACKET, Rate, Rng, Trace};

const TICK_MS: u32 = 100;
/// The standard deviation of a tick's rate about that second's, as a share of it.
const FLUTTER: f64 = 0.25;
/// The least root of the rate, over its mean. Anything slower is a stall.
const LEAST_ROOT: f64 = 0.25;
/// Stalls' lengths are Pareto: a quarter of them pass 300 ms, and one in sixteen a second.
const STALL_MS: (f64, f64) = (100.0, 6000.0);
const STALL_TAIL: f64 = 1.2;
/// With the longest length, this bounds a trace at 200 MB.
const MAX_BITS_PER_SECOND: u64 = 1_000_000_000;
const MAX_LENGTH: Duration = Duration::from_secs(600);

/// One direction of a radio. Start from [`Radio::new`] and set the fields that differ.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Radio {
    /// The mean rate, stalls included. At most 1 Gbit/s is used.
    pub rate: Rate,
    /// About the standard deviation of each second's rate, over the mean. Recordings have 0.2 to 0.9.
    pub spread: f64,
    /// How long a rate lasts: the time in which its autocorrelation falls to 1/e.
    pub persistence: Duration,
    /// Stalls of 100 ms or more in a minute. Most recordings have 4 to 45.
    pub stalls_per_minute: f64,
}

impl Radio {
    /// A radio that varies like the median of recorded 3G and LTE links.
    pub fn new(rate: Rate) -> Self {
        Self { rate, spread: 0.6, persistence: Duration::from_secs(6), stalls_per_minute: 10.0 }
    }

    /// A trace of about `length`, from a second to ten minutes. Radios that are given one seed
    /// fade together, as the two directions of one phone do.
    pub fn trace(&self, length: Duration, seed: u64) -> Trace {
        let length = length.clamp(Duration::from_secs(1), MAX_LENGTH);
        let weights = self.weights(length.as_millis() as usize, seed);
        let rate = self.rate.min(Rate::from_bits_per_second(MAX_BITS_PER_SECOND));
        let scale = rate.bytes_in(length) / FULL_PACKET as f64 / weights.iter().sum::<f64>();
        let (mut millis, mut slots) = (Vec::new(), 0.0);
        for (time, weight) in (1..).zip(&weights) {
            slots += weight * scale;
            millis.resize(millis.len().max(slots as usize), time);
        }
        // The last slot gives a trace its period.
        millis.push(weights.len() as u32);
        Trace::from_millis(millis)
    }

    /// The relative capacity of each millisecond.
    fn weights(&self, length_ms: usize, seed: u64) -> Vec<f64> {
        let mut rng = Rng::new(seed);
        let mut stalls = rng.fork();
        let kept = (-f64::from(TICK_MS) / 1e3 / self.persistence.as_secs_f64()).exp();
        let mut level = normal(&mut rng);
        let mut weights = vec![0.0; length_ms];
        for tick in weights.chunks_mut(TICK_MS as usize) {
            level = kept * level + (1.0 - kept * kept).sqrt() * normal(&mut rng);
            let root = (1.0 + level * self.spread / 2.0).max(LEAST_ROOT);
            tick.fill(root * root * (FLUTTER * normal(&mut rng)).exp());
        }
        let mut at = 0usize;
        loop {
            let gap = stalls.exponential(60.0 / self.stalls_per_minute).as_millis();
            at = at.saturating_add(usize::try_from(gap).unwrap_or(usize::MAX).max(1));
            let Some(rest) = weights.get_mut(at..) else { return weights };
            let stall = (STALL_MS.0 / (1.0 - stalls.unit()).powf(1.0 / STALL_TAIL)).min(STALL_MS.1);
            rest.iter_mut().take(stall as usize).for_each(|weight| *weight = 0.0);
            at += stall as usize;
        }
    }
}

/// A standard normal variate (Box and Muller).
fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.unit()).ln()).sqrt() * (std::f64::consts::TAU * rng.unit()).cos()
}
