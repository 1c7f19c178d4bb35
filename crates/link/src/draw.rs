//! Networks drawn at random, so that nothing can be tuned to them.

use std::time::Duration;

use crate::{Burst, Capacity, CoDel, Config, FULL_PACKET, Policer, Radio, Rate, Rng};

/// Draws the directions towards the client and towards the server, in that order.
///
/// Rates are log-uniform over 0.3 to 100 Mbit/s, with an uplink of a tenth of that to all of it,
/// and round trips over 5 to 800 ms. Four networks in ten are radios, with buffers of 0.3 to 3 s;
/// the others have 0.1 to 10 bandwidth-delay products, and at least 8 packets. Half lose up to
/// `max_loss`. Each of these is on some: bursts and fades, retries, batches, jitter, reordering,
/// steps in rate, delay and MTU, stalls, CoDel and policers. Steps and stalls begin in the first
/// 10 s, and the MTU stays at 1,280 or more, so there is always a way through.
pub fn draw(seed: u64, max_loss: f64) -> (Config, Config) {
    let rng = &mut Rng::new(seed);
    let mbit = rng.log_uniform(0.3, 100.0);
    let rates = [mbit, (mbit * rng.log_uniform(0.1, 1.0)).max(0.2)];
    let rtt = millis(rng, 5.0, 800.0);
    let radio = rng.chance(0.4).then(|| Radio {
        spread: 0.3 + 0.6 * rng.unit(),
        persistence: millis(rng, 2e3, 15e3),
        stalls_per_minute: rng.log_uniform(2.0, 45.0),
        ..Radio::new(Rate::from_mbit(mbit))
    });
    let depth = match radio {
        Some(_) => millis(rng, 300.0, 3000.0),
        None => rtt.mul_f64(rng.log_uniform(0.1, 10.0)),
    };
    // What both directions share is drawn twice from one seed.
    let shared = rng.next_u64();
    let [mut down, mut up] = rates.map(|mbit| {
        let rate = Rate::from_mbit(mbit);
        let capacity = radio.map_or(Capacity::Rate(rate), |radio| {
            Radio { rate, ..radio }.trace(Duration::from_secs(60), shared).into()
        });
        let buffer = ((rate.bytes_in(depth) / FULL_PACKET as f64).ceil() as usize).max(8);
        let mut config = Config { buffer, ..Config::new(capacity, rtt) };
        impair(&mut config, mbit, max_loss, &mut Rng::new(!shared));
        config.policer = rng.chance(0.12).then(|| Policer {
            rate: Rate::from_mbit((mbit * rng.log_uniform(0.1, 0.7)).max(0.1)),
            burst: rng.log_uniform(10e3, 500e3) as usize,
        });
        config
    });
    for (config, chance, longest) in [(&mut down, 0.2, 25.0), (&mut up, 0.4, 40.0)] {
        if rng.chance(chance) {
            config.batch = millis(rng, 5.0, longest);
        }
    }
    (down, up)
}

fn impair(config: &mut Config, mbit: f64, max_loss: f64, rng: &mut Rng) {
    if rng.chance(0.5) {
        config.loss = (rng.unit() * max_loss * 1e3).floor() / 1e3;
        config.burst = match rng.below(4) {
            0 => Burst::Packets((2 + rng.below(4)) as f64),
            1 => Burst::Time(millis(rng, 5.0, 100.0)),
            _ => Burst::Independent,
        };
    }
    if rng.chance(0.4) {
        config.retry = rng.log_uniform(0.005, 0.1);
    }
    if rng.chance(0.2) {
        config.jitter = millis(rng, 1.0, 30.0);
    }
    if rng.chance(0.1) {
        config.reorder = rng.log_uniform(0.002, 0.05);
    }
    if rng.chance(0.15) {
        config.codel = Some(CoDel { mark: rng.chance(0.3), ..CoDel::default() });
    }
    let onset = |rng: &mut Rng| millis(rng, 300.0, 10e3);
    if rng.chance(0.25) && matches!(config.capacity, Capacity::Rate(_)) {
        let rate = Rate::from_mbit((mbit * rng.log_uniform(0.1, 4.0)).max(0.1));
        config.rate_steps.push((onset(rng), rate));
    }
    if rng.chance(0.15) {
        config.delay_steps.push((onset(rng), config.delay.mul_f64(rng.log_uniform(0.4, 3.0))));
    }
    if rng.chance(0.2) {
        let start = onset(rng);
        config.stalls.push(start..start + millis(rng, 100.0, 3000.0));
    }
    if rng.chance(0.05) {
        config.mtu_steps.push((onset(rng), 1280 + rng.below(150) as usize));
    }
}

fn millis(rng: &mut Rng, least: f64, most: f64) -> Duration {
    Duration::from_millis(rng.log_uniform(least, most) as u64)
}
