//! When repair and copies are sent, and when they are not.

use fulmar_transport::{Config, Listener, PathHint};

use crate::app::{GALLERY, Workload, download};
use crate::measure::{cell, quantile, surveyed};
use crate::tls;
use crate::world::{Network, World};

fn lossy() -> Network {
    surveyed()[2].clone().loss(0.2)
}

fn between(client: Config, server: Config, workload: Workload) -> World {
    let mut world = World::new(&lossy(), 1);
    world.add_flow(&client, Listener::new(tls::server(1), server).unwrap());
    world.connect(0, workload);
    world.finish();
    world
}

#[test]
fn a_clean_link_gets_none() {
    for network in surveyed() {
        let mut world = World::start(&network, 0, &Config::default(), GALLERY);
        world.finish();
        let stats = world.server().stats();
        assert!(stats.repair_agreed);
        assert_eq!((stats.repair_bytes_sent, stats.loss), (0, 0.0));
    }
}

#[test]
fn it_works_in_both_directions() {
    let mut world =
        between(Config::default(), Config::default(), Workload { up: 45_000, ..GALLERY });
    for stats in [world.client().stats(), world.server().stats()] {
        assert!(stats.packets_recovered >= 40, "{stats:?}");
    }
}

#[test]
fn a_peer_that_does_not_offer_it_gets_none() {
    let (on, off) = (Config::default, || Config::default().repair(false));
    for (client, server) in [(on(), off()), (off(), on())] {
        let mut world = between(client, server, Workload { up: 45_000, ..GALLERY });
        for stats in [world.client().stats(), world.server().stats()] {
            assert!(!stats.repair_agreed && stats.copies_sent > 0);
            assert_eq!(stats.repair_bytes_sent, 0);
        }
    }
}

#[test]
fn data_saver_stops_both_ends() {
    let mut world = between(Config::default().data_saver(true), Config::default(), GALLERY);
    let (client, server) = (world.client().stats(), world.server().stats());
    assert_eq!((client.copies_sent, client.repair_bytes_sent, server.repair_bytes_sent), (0, 0, 0));
    assert!(server.copies_sent <= 9, "only the handshake precedes the setting: {server:?}");
}

#[test]
fn rebuilt_packets_still_count_as_lost() {
    let estimate = |seed| {
        let mut world =
            World::start(&surveyed()[0].clone().loss(0.2), seed, &Config::default(), GALLERY);
        world.finish();
        world.server().stats().loss
    };
    let median = quantile((0..9).map(estimate).collect(), 0.5);
    assert!((0.17..0.23).contains(&median), "{median}");
}

#[test]
fn a_loss_is_not_paid_for_twice() {
    // Resending what repair also mends would add a fifth of the body to this.
    assert!(cell(&surveyed()[0].clone().loss(0.2), &Config::default(), GALLERY, 7).bytes <= 1.62);
}

#[test]
fn a_hint_lets_the_first_response_be_repaired() {
    let hinted = Config::default().path_hint(PathHint { loss: 0.2, ..PathHint::default() });
    let time = |config| {
        let trial = |seed| {
            let mut world = World::new(&lossy(), seed);
            world.add_flow(config, Listener::new(tls::server(1), Config::default()).unwrap());
            world.connect(0, download(45_000));
            world.finish().as_secs_f64()
        };
        quantile((0..21).map(trial).collect(), 0.5)
    };
    assert!(time(&hinted) < 0.9 * time(&Config::default()));
}

#[test]
fn a_false_claim_of_loss_costs_little() {
    let liar = Config::default().path_hint(PathHint { loss: 1.0, ..PathHint::default() });
    let mut world = World::new(&surveyed()[0], 0);
    world.add_flow(&liar, Listener::new(tls::server(1), Config::default()).unwrap());
    world.connect(0, GALLERY);
    world.finish();
    assert!(world.server().stats().bytes_sent <= 16 * 45_000 * 3 / 2);
}

#[test]
fn symbols_are_halved_where_only_plain_packets_fit() {
    for mtu in [1228, 1428] {
        let network = lossy().both(|link| link.mtu = mtu);
        assert!(cell(&network, &Config::default(), GALLERY, 7).median <= 1.7, "{mtu}");
        let mut world = World::start(&network, 0, &Config::default(), GALLERY);
        world.finish();
        assert!(world.client().stats().packets_recovered >= 40, "{mtu}");
    }
}
