//! Paths whose MTU changes under a transfer.

use std::time::Duration;

use fulmar_link::Burst;
use fulmar_transport::Config;

use crate::app::{ENDLESS, Workload, download};
use crate::measure::surveyed;
use crate::world::{Network, World, ms};

/// It carries QUIC's least datagram and nothing larger.
const NARROW: usize = 1228;

fn networks() -> impl Iterator<Item = Network> {
    surveyed()
        .into_iter()
        .chain([Network::new(20.0, 20.0, ms(10)), Network::new(20.0, 20.0, ms(200))])
}

/// Five seconds' worth, down and then up.
fn transfers(network: &Network) -> [Workload; 2] {
    let bytes =
        |link: &fulmar_link::Config| link.capacity.mean_rate().unwrap().bytes_in(ms(5000)) as u64;
    [download(bytes(&network.down)), Workload { up: bytes(&network.up), ..download(1) }]
}

#[test]
fn a_shrinking_mtu_costs_at_most_half_a_second_and_four_round_trips() {
    for network in networks() {
        for workload in transfers(&network) {
            let time =
                |network: &Network| World::start(network, 0, &Config::default(), workload).finish();
            let plain = time(&network);
            for onset in [0.3, 0.55, 0.8].map(|share| plain.mul_f64(share)) {
                let shrinking = network.clone().both(|link| link.mtu_steps.push((onset, NARROW)));
                let lost = time(&shrinking).saturating_sub(plain);
                assert!(
                    lost <= ms(500) + network.rtt() * 4,
                    "{lost:?} at {onset:?}: {workload:?} {network:?}"
                );
            }
        }
    }
}

#[test]
fn large_packets_return_when_the_mtu_does() {
    for config in [Config::default(), Config::stock()] {
        let network = surveyed()[1]
            .clone()
            .both(|link| link.mtu_steps = vec![(ms(1000), NARROW), (ms(3000), 1500)]);
        let mut world = World::start(&network, 0, &config, ENDLESS);
        let sizes = [990, 2000, 7000].map(|time| {
            world.run_for(ms(time));
            world.server().stats().mtu
        });
        assert_eq!(sizes, [1400, 1200, 1400]);
    }
}

#[test]
fn heavy_loss_shrinks_packets_only_for_moments() {
    for burst in [Burst::Independent, Burst::Packets(4.0), Burst::Time(ms(50))] {
        for seed in 0..4 {
            let network = surveyed()[1].clone().loss(0.2).both(|link| link.burst = burst);
            let mut world = World::start(&network, seed, &Config::default(), ENDLESS);
            world.run(Duration::from_secs(60), |world| {
                let server = &world.flows[0].server;
                !server.apps.is_empty() && server.stats().mtu == 1400
            });
            let mut last_large = world.now;
            for _ in 0..1000 {
                world.run_for(ms(20));
                if world.server().stats().mtu == 1400 {
                    last_large = world.now;
                }
                assert!(world.now <= last_large + ms(4000), "{burst:?} {seed} {last_large:?}");
            }
        }
    }
}
