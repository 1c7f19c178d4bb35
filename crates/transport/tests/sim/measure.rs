//! The measurements behind the tests of speed and of fairness.

use std::time::Duration;

use fulmar_link::{Burst, Rng};
use fulmar_transport::Config;

use crate::app::{ENDLESS, Workload};
use crate::world::{Network, World, ms};

pub(crate) const LOSSES: [f64; 6] = [0.0, 0.015, 0.05, 0.1, 0.15, 0.2];

/// A far Wi-Fi, a slow 4G and a faster one.
pub(crate) fn surveyed() -> [Network; 3] {
    [
        Network::new(5.7, 2.8, ms(466)),
        Network::new(2.3, 4.7, ms(68)),
        Network::new(6.3, 9.7, ms(123)),
    ]
}

/// 0.3 to 100 Mbit/s, 5 to 800 ms, and a buffer of a tenth to ten times their product. Half lose
/// packets in runs.
pub(crate) fn drawn(seed: u64, max_loss: f64) -> Network {
    let mut rng = Rng::new(seed);
    let (mbit, rtt) = (rng.log_uniform(0.3, 100.0), rng.log_uniform(0.005, 0.8));
    let buffer = (rng.log_uniform(0.1, 10.0) * mbit * 1e6 / 8.0 * rtt / 1500.0).max(8.0) as usize;
    let loss = rng.unit() * max_loss;
    let burst =
        if rng.chance(0.5) { Burst::Packets(1.5 + 2.5 * rng.unit()) } else { Burst::Independent };
    Network::new(mbit, mbit, Duration::from_secs_f64(rtt)).loss(loss).both(|link| {
        (link.buffer, link.burst) = (buffer, burst);
    })
}

pub(crate) fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

pub(crate) fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

/// Times are multiples of the floor, and bytes are the server's for each byte of body.
#[derive(Debug)]
pub(crate) struct Cell {
    pub(crate) median: f64,
    pub(crate) p90: f64,
    pub(crate) bytes: f64,
}

pub(crate) fn cell(network: &Network, config: &Config, workload: Workload, trials: u64) -> Cell {
    let trial = |seed| {
        let mut world = World::light(network, seed);
        world.join(config, workload);
        let time = world
            .try_finish()
            .map_or(f64::INFINITY, |t| t.div_duration_f64(network.floor(workload)));
        (
            time,
            world.down.counters().sent_bytes as f64
                / (workload.down * workload.requests as u64) as f64,
        )
    };
    let (times, bytes): (Vec<_>, Vec<_>) = (0..trials).map(trial).unzip();
    Cell {
        median: quantile(times.clone(), 0.5),
        p90: quantile(times, 0.9),
        bytes: quantile(bytes, 0.5),
    }
}

/// What long downloads do to a link.
#[derive(Debug)]
pub(crate) struct Sharing {
    /// Each flow's goodput in Mbit/s.
    pub(crate) mbit: Vec<f64>,
    /// The share of packets that the queue or the policer dropped.
    pub(crate) dropped: f64,
    /// The 95th percentile of the round trip, over its base.
    pub(crate) rtt_p95: f64,
    /// The loss that the first flow blames on the radio.
    pub(crate) radio_loss: f64,
}

impl Sharing {
    pub(crate) fn total(&self) -> f64 {
        self.mbit.iter().sum()
    }

    pub(crate) fn jain(&self) -> f64 {
        self.total().powi(2)
            / self.mbit.iter().map(|rate| rate * rate).sum::<f64>()
            / self.mbit.len() as f64
    }
}

/// Flows start 2 s apart, and are measured from 2 s after the last.
pub(crate) fn share(network: &Network, configs: &[Config], seed: u64, seconds: u64) -> Sharing {
    let mut world = World::light(network, seed);
    for config in configs {
        world.join(config, ENDLESS);
        world.run_for(ms(2000 + seed * 37 % 100));
    }
    watch(world, network, seconds)
}

/// Clients that start at random, at most `gap` milliseconds apart.
pub(crate) fn gather(
    network: &Network,
    config: &Config,
    workload: Workload,
    clients: usize,
    gap: u64,
) -> World {
    let (mut world, mut rng) = (World::light(network, 0), Rng::new(0));
    for _ in 0..clients {
        world.join(config, workload);
        world.run_for(ms(rng.below(gap)));
    }
    world
}

/// Measures the next `seconds`. Drops count from the start.
pub(crate) fn watch(mut world: World, network: &Network, seconds: u64) -> Sharing {
    let received = |world: &World| {
        world.flows.iter().map(|flow| flow.client.app().received).collect::<Vec<_>>()
    };
    let before = received(&world);
    let rtts = (0..seconds * 50).map(|_| {
        world.run_for(ms(20));
        1.0 + world.down.queue_delay(world.now).div_duration_f64(network.rtt())
    });
    let rtt_p95 = quantile(rtts.collect(), 0.95);
    let mbit = |(after, before): (u64, u64)| (after - before) as f64 * 8e-6 / seconds as f64;
    let counters = world.down.counters();
    Sharing {
        mbit: received(&world).into_iter().zip(before).map(mbit).collect(),
        dropped: (counters.overflowed + counters.policed) as f64 / counters.sent as f64,
        rtt_p95,
        radio_loss: world.server().stats().loss,
    }
}
