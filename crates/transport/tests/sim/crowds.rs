//! Many flows that start together don't flood the link that they share.

use fulmar_link::{CoDel, Policer, Rate};
use fulmar_transport::Config;

use crate::app::{ENDLESS, GALLERY};
use crate::measure::{Sharing, gather, geometric_mean, watch};
use crate::world::{Network, World, ms};

/// The share of a packet that is payload.
const PAYLOAD: f64 = 0.94;

fn crowd(network: &Network, flows: usize) -> Sharing {
    watch(gather(network, &Config::default(), ENDLESS, flows, 20), network, 20)
}

/// Under radio loss each flow has its own estimate of it, so they share less evenly.
fn assert_safe(network: &Network, mbit: f64, flows: usize) {
    for (loss, jain) in [(0.0, 0.9), (0.08, 0.65)] {
        let crowd = crowd(&network.clone().loss(loss), flows);
        let used = crowd.total() / (mbit * PAYLOAD * (1.0 - loss));
        assert!(crowd.dropped <= 0.15 && used >= 0.8 && crowd.jain() >= jain, "{loss} {crowd:?}");
    }
}

#[test]
fn behind_a_policer() {
    for (burst, flows) in [(15_000, 2), (15_000, 8), (100_000, 4), (100_000, 8)] {
        let policer = Some(Policer { rate: Rate::from_mbit(4.0), burst });
        let network = Network::new(20.0, 20.0, ms(60)).down(|link| link.policer = policer);
        assert_safe(&network, 4.0, flows);
    }
}

#[test]
fn behind_a_policer_that_allows_less_than_a_packet_each_in_a_round_trip() {
    let policer = Some(Policer { rate: Rate::from_mbit(1.5), burst: 15_000 });
    let crowd = crowd(&Network::new(30.0, 5.0, ms(25)).down(|link| link.policer = policer), 6);
    assert!(crowd.dropped <= 0.3 && crowd.total() >= 1.2, "{crowd:?}");
}

#[test]
fn in_buffers_of_a_quarter_to_four_products() {
    for (buffer, flows) in [(13, 2), (32, 8), (64, 16), (200, 32)] {
        let network = Network::new(10.0, 10.0, ms(60)).down(|link| link.buffer = buffer);
        assert_safe(&network, 10.0, flows);
    }
}

#[test]
fn behind_a_managed_queue() {
    let network = Network::new(10.0, 10.0, ms(60))
        .down(|link| (link.buffer, link.codel) = (500, Some(CoDel::default())));
    let crowd = crowd(&network, 4);
    assert!(crowd.dropped <= 0.05 && crowd.jain() >= 0.9, "{crowd:?}");
}

#[test]
fn thirty_galleries_end_within_three_percent_of_cubics() {
    let ratios = [50, 100, 200, 400].map(|buffer| {
        let network = Network::new(20.0, 20.0, ms(60)).down(|link| link.buffer = buffer);
        let [ours, cubic] = [Config::default(), Config::stock()].map(|config| {
            let mut world = gather(&network, &config, GALLERY, 30, 200);
            let done = |world: &World| world.flows.iter().all(|flow| flow.client.app().is_done());
            world.run(ms(60_000), done);
            let bytes = world.down.counters().sent_bytes as f64 / (30.0 * 16.0 * 45e3);
            assert!(bytes <= 1.25, "{buffer}: {bytes}");
            world.now
        });
        ours.div_duration_f64(cubic)
    });
    assert!(geometric_mean(&ratios) <= 1.03, "{ratios:.3?}");
}
