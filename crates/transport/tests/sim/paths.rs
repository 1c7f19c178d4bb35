//! Paths that change or die under a connection.

use std::time::Duration;

use fulmar_link::Link;
use fulmar_transport::{CloseReason, Config, Endpoint, Event, Listener, Side};

use crate::app::{GALLERY, Workload, download};
use crate::measure::surveyed;
use crate::tls;
use crate::world::{Network, World, ms};

fn network() -> Network {
    surveyed()[2].clone()
}

/// How much longer a 2 MB download takes for `change`, a second into it.
fn delay(network: &Network, change: impl Fn(&mut World)) -> Duration {
    let start = |network| World::start(network, 0, &Config::default(), download(2_000_000));
    let mut world = start(network);
    world.run_for(ms(1000));
    change(&mut world);
    let plain = network.clone().both(|link| link.outages.clear());
    (ms(1000) + world.finish()).saturating_sub(start(&plain).finish())
}

fn unanswered(world: &mut World, count: u32) -> Option<Duration> {
    let reached =
        |event: &Event| matches!(event, Event::Silent { unanswered, .. } if *unanswered == count);
    world.client().app().events.iter().find(|(_, event)| reached(event)).map(|(time, _)| *time)
}

#[test]
fn a_download_survives_a_silent_change_of_address() {
    for address in ["198.51.100.1:50001", "203.0.113.9:50000"] {
        let delay = delay(&network(), |world| world.flows[0].address = address.parse().unwrap());
        assert!(delay <= ms(1000), "{address}: {delay:?}");
    }
}

#[test]
fn a_move_succeeds_though_every_early_challenge_is_lost() {
    let network = network().down(|link| link.outages.push(ms(1000)..ms(4000)));
    for address in ["198.51.100.1:50001", "203.0.113.9:50000"] {
        let delay = delay(&network, |world| world.flows[0].address = address.parse().unwrap());
        assert!(delay <= ms(5000), "{address}: {delay:?}");
    }
}

#[test]
fn an_announced_change_of_address_costs_a_few_round_trips() {
    let delay = delay(&network(), |world| {
        world.flows[0].address = "203.0.113.9:1".parse().unwrap();
        let now = world.instant();
        world.client().connection().network_changed(now);
    });
    assert!(delay <= 5 * network().rtt(), "{delay:?}");
}

#[test]
fn a_download_resumes_soon_after_an_outage() {
    let network = network().both(|link| link.outages.push(ms(1000)..ms(3000)));
    assert!(delay(&network, |_| ()) <= ms(2700));
}

#[test]
fn a_client_that_hears_only_probes_keeps_asking() {
    let mut network = network();
    network.up.outages.push(ms(1000)..ms(26_000));
    let mut world = World::start(&network, 0, &Config::stock(), download(2_000_000));
    world.run_for(ms(6000));
    let before = world.up.counters().sent;
    world.run_for(ms(20_000));
    assert!(world.up.counters().sent >= before + 38);
    world.finish();
}

#[test]
fn a_full_window_of_cubic_does_not_hold_up_recovery_from_an_outage() {
    let network = network().both(|link| link.outages.push(ms(1000)..ms(11_000)));
    let mut world =
        World::start(&network, 0, &Config::stock(), Workload { up: 5_000_000, ..download(1) });
    world.run_for(ms(11_000));
    world.flows[0].address.set_port(1);
    let before = world.server().app().received;
    world.run_for(ms(1500));
    assert!(world.server().app().received > before + 5000);
}

#[test]
fn a_client_that_waits_for_a_stream_is_followed_when_it_moves() {
    let workload = Workload { requests: 3, ..download(1000) };
    let mut world = World::start(&network(), 0, &Config::default().max_streams(1), workload);
    world.run(ms(1000), |world| world.flows[0].client.app().finished.len() == 2);
    // Only ACKs pass, and the grant is shorter.
    world.filter = Box::new(|side, datagram| side == Side::Client || datagram.len() > 32);
    world.run_for(ms(2000));
    assert!(!world.client().app().is_done());
    world.filter = Box::new(|_, _| true);
    world.flows[0].address.set_port(1);
    world.finish();
}

#[test]
fn a_resumed_client_is_understood_though_it_missed_a_key_update() {
    let mut world = World::start(&network(), 0, &Config::default(), download(1000));
    world.run_for(ms(1000));
    world.connect(0, download(1000));
    world.run_for(ms(500));
    for _ in 0..2 {
        world.server().connection().update_keys();
        world.run_for(ms(3000));
        let port = world.flows[0].address.port();
        world.flows[0].address.set_port(port + 1);
        world.repeat();
        world.finish();
    }
}

#[test]
fn a_link_that_slowed_while_the_connection_idled_is_measured_again() {
    let mut world = World::start(
        &Network::new(50.0, 50.0, ms(100)),
        0,
        &Config::default(),
        download(2_000_000),
    );
    world.finish();
    world.run_for(ms(15_000));
    world.down = Link::new(Network::new(2.0, 2.0, ms(100)).down, 0);
    world.repeat();
    world.finish();
    assert!(world.down.counters().overflowed <= 10, "{:?}", world.down.counters());
}

#[test]
fn a_black_hole_is_noticed_within_a_second() {
    let network = network().both(|link| link.outages.push(ms(1000)..ms(3000)));
    let mut world = World::start(&network, 0, &Config::default(), download(2_000_000));
    world.finish();
    assert!(unanswered(&mut world, 6).unwrap() <= ms(2000));
    assert_eq!(world.client().app().events.last().unwrap().1, Event::Heard);
}

#[test]
fn heavy_loss_is_not_taken_for_a_black_hole() {
    for (network, seed) in surveyed().iter().flat_map(|n| (0..10).map(move |seed| (n, seed))) {
        let mut world = World::start(&network.clone().loss(0.2), seed, &Config::default(), GALLERY);
        world.finish();
        assert_eq!(unanswered(&mut world, 4), None);
    }
}

#[test]
fn an_idle_connection_sends_nothing() {
    let mut world = World::start(&network().loss(0.1), 0, &Config::default(), GALLERY);
    world.finish();
    world.run_for(ms(3000));
    let sent = |world: &World| world.up.counters().sent + world.down.counters().sent;
    let before = sent(&world);
    world.run_for(ms(40_000));
    assert_eq!(sent(&world), before);
    assert_eq!(world.client().app().closed, Some(CloseReason::TimedOut));
}

#[test]
fn the_mtu_is_found_or_left_at_the_least() {
    for (mtu, found) in [(1500, 1400), (1400, 1200)] {
        let mut world =
            World::start(&network().both(|link| link.mtu = mtu), 0, &Config::default(), GALLERY);
        world.finish();
        assert_eq!((world.server().stats().mtu, world.server().stats().loss), (found, 0.0));
    }
}

#[test]
fn a_restarted_server_with_the_same_secret_resets_its_clients() {
    let listener =
        || Listener::new(tls::server(1), Config::default()).unwrap().reset_secret([1; 32]);
    let mut world = World::new(&network(), 0);
    world.add_flow(&Config::default(), listener());
    world.connect(0, download(2_000_000));
    world.run_for(ms(1000));
    world.server().endpoint = Endpoint::server(listener(), [9; 32]);
    world.run_for(ms(200));
    assert_eq!(world.client().app().closed, Some(CloseReason::Reset));
}
