//! The larger batches of a busy server.

use fulmar_link::{CoDel, Rng};
use fulmar_transport::Config;

use crate::app::{ENDLESS, Workload, download};
use crate::measure::{drawn, geometric_mean, quantile, watch};
use crate::world::{Network, World, ms};

fn start(network: &Network, seed: u64, workload: Workload, thrifty: bool) -> World {
    let mut world = World::light(network, seed);
    world.join(&Config::default(), workload);
    world.server().endpoint.set_thrifty(thrifty);
    world
}

/// The mean number of datagrams that leave together.
fn batch(world: &mut World) -> f64 {
    let sent = |world: &World| world.down.counters().sent;
    let first = sent(world);
    let busy = (0..2000).filter(|_| {
        let before = sent(world);
        world.run_for(ms(1));
        sent(world) > before
    });
    let batches = busy.count();
    (sent(world) - first) as f64 / batches as f64
}

#[test]
fn batches_grow_behind_a_standing_queue_and_the_link_stays_full() {
    let deep = Network::new(5.0, 5.0, ms(80));
    let shallow = deep.clone().down(|link| link.buffer = 8);
    let managed = deep.clone().down(|link| link.codel = Some(CoDel::default()));
    for (network, growth) in [(deep, 2.2), (shallow, 0.9), (managed, 0.9)] {
        let [usual, thrifty] = [false, true].map(|thrifty| {
            let mut world = start(&network, 0, ENDLESS, thrifty);
            world.run_for(ms(4000));
            (batch(&mut world), watch(world, &network, 10))
        });
        let case = format!("{usual:?} {thrifty:?}");
        assert!(thrifty.0 >= usual.0 * growth, "{case}");
        assert!(thrifty.1.total() >= usual.1.total() * 0.98, "{case}");
        assert!(thrifty.1.dropped <= usual.1.dropped + 0.005, "{case}");
        assert!(thrifty.1.rtt_p95 <= usual.1.rtt_p95 + 0.3, "{case}");
    }
}

#[test]
fn downloads_take_no_longer_on_drawn_networks() {
    let slowdown = |seed| {
        let network = drawn(seed, if seed % 2 == 0 { 0.0 } else { 0.15 });
        let workload = download(Rng::new(!seed).log_uniform(50e3, 2e6) as u64);
        let [usual, thrifty] = [false, true].map(|it| start(&network, seed, workload, it).finish());
        thrifty.div_duration_f64(usual)
    };
    let slowdowns: Vec<_> = (0..120).map(slowdown).collect();
    let (mean, p95) = (geometric_mean(&slowdowns), quantile(slowdowns, 0.95));
    assert!(mean < 1.01 && p95 < 1.1, "{mean} {p95}");
}
