//! Loads stay near the floor, and within their allowance of bytes.

use std::sync::Arc;

use fulmar_link::Burst;
use fulmar_transport::{Config, Congestion, Controller, Feedback, PathHint, Rate};

use crate::app::{FEED, GALLERY, Workload, download};
use crate::measure::{LOSSES, cell, drawn, surveyed};
use crate::world::{Network, World, ms};

#[test]
fn the_gallery_is_near_the_floor_at_every_loss() {
    for (network, loss) in surveyed().iter().flat_map(|n| LOSSES.map(|loss| (n, loss))) {
        let cell = cell(&network.clone().loss(loss), &Config::default(), GALLERY, 11);
        assert!(cell.median <= 1.25 && cell.p90 <= 1.5, "{loss} {:?}: {cell:?}", network.rtt());
        assert!(cell.bytes <= (1.12 + 2.5 * loss) / (1.0 - loss), "{loss}: {cell:?}");
    }
}

#[test]
fn a_cold_feed_is_near_the_floor_at_every_loss() {
    let mut product = 1.0;
    for (network, loss) in surveyed().iter().flat_map(|n| LOSSES.map(|loss| (n, loss))) {
        let cell = cell(&network.clone().loss(loss), &Config::default(), FEED, 5);
        assert!(cell.median <= 1.6, "{loss} {:?}: {cell:?}", network.rtt());
        product *= cell.median;
    }
    assert!(product.powf(1.0 / 18.0) <= 1.25);
}

#[test]
fn the_gallery_is_near_the_floor_on_drawn_networks() {
    let slow = |seed: &u64| cell(&drawn(*seed, 0.2), &Config::default(), GALLERY, 3).median > 1.6;
    let slow: Vec<_> = (1000..1100).filter(slow).collect();
    assert!(slow.len() <= 5, "{slow:?}");
}

#[test]
fn an_upload_is_near_its_floor() {
    let photo = Workload { up: 2_000_000, ..download(100) };
    for network in surveyed() {
        assert!(cell(&network.loss(0.1), &Config::default(), photo, 3).median <= 1.3);
    }
}

#[test]
fn a_known_rate_speeds_up_the_first_upload() {
    let (network, photo) =
        (Network::new(20.0, 20.0, ms(200)), Workload { up: 200_000, ..download(100) });
    let rate = Some(Rate::from_bytes_per_second(2_500_000));
    let hinted = Config::default().path_hint(PathHint { rtt: Some(ms(200)), rate, loss: 0.0 });
    let time = |config| World::start(&network, 0, &config, photo).finish();
    assert!(time(hinted) + ms(100) < time(Config::default()));
}

#[test]
fn a_near_fast_clean_link_is_no_slower_than_with_cubic() {
    for (mbit, workload) in [(100.0, GALLERY), (500.0, FEED), (500.0, download(10_000_000))] {
        let time =
            |config| World::start(&Network::new(mbit, mbit, ms(5)), 0, &config, workload).finish();
        assert!(time(Config::default()) <= time(Config::stock()), "{mbit} {workload:?}");
    }
}

#[test]
fn each_of_the_three_changes_pays_for_itself() {
    let goodput = Config::default().copies(false).repair(false);
    let steps = [Config::stock(), goodput.clone(), goodput.copies(true), Config::default()];
    for burst in [Burst::Independent, Burst::Packets(3.0)] {
        let network = surveyed()[2].clone().loss(0.2).both(|link| link.burst = burst);
        let times = steps.each_ref().map(|config| cell(&network, config, GALLERY, 7).median);
        assert!(times.windows(2).all(|pair| pair[1] < 0.95 * pair[0]), "{burst:?}: {times:?}");
    }
}

#[test]
fn acks_do_not_choke_a_thin_uplink() {
    for (down, up, loss) in [(100.0, 1.0, 0.0), (100.0, 1.0, 0.02), (20.0, 0.3, 0.02)] {
        let network = Network::new(down, up, ms(80)).loss(loss);
        let cell = cell(&network, &Config::default(), download(down as u64 * 300_000), 1);
        assert!(cell.median <= 1.3, "{down} {loss}: {cell:?}");
    }
}

#[test]
fn jitter_is_not_taken_for_a_queue() {
    let network = Network::new(10.0, 10.0, ms(60)).both(|link| link.jitter = ms(20));
    assert!(cell(&network, &Config::default(), download(10_000_000), 3).median <= 1.3);
}

#[test]
fn nor_is_jitter_that_dwarfs_the_round_trip() {
    for (rtt, jitter) in [(40, 30), (10, 60)] {
        let network = Network::new(8.0, 2.0, ms(rtt))
            .both(|link| (link.jitter, link.buffer) = (ms(jitter), 300));
        assert!(cell(&network, &Config::default(), download(10_000_000), 3).median <= 1.35);
    }
}

#[test]
fn a_longer_route_is_not_taken_for_a_queue_for_long() {
    let network = Network::new(10.0, 10.0, ms(40))
        .both(|link| (link.buffer, link.delay_steps) = (300, vec![(ms(1000), ms(100))]));
    let time = |config| World::start(&network, 0, &config, download(5_000_000)).finish();
    assert!(time(Config::default()) <= time(Config::stock()) + ms(1500));
}

#[test]
fn a_feed_opens_quickly_on_a_fat_path_and_on_wifi_that_delivers_in_batches() {
    let wifi = Network::new(20.0, 20.0, ms(40)).both(|link| link.batch = ms(25));
    for (network, most) in [(Network::new(150.0, 50.0, ms(140)), 1.9), (wifi, 1.6)] {
        let cell = cell(&network, &Config::default(), FEED, 5);
        assert!(cell.median <= most, "{:?}: {cell:?}", network.rtt());
    }
}

#[test]
fn every_controller_works_with_copies_and_repair() {
    for name in ["goodput", "Cubic", "newreno", " bbr"] {
        let config = Config::default().controller(name.parse().unwrap());
        let mut world = World::start(&surveyed()[1].clone().loss(0.1), 0, &config, GALLERY);
        world.finish();
        let stats = world.server().stats();
        assert!(stats.repair_sent + stats.copies_sent >= 16, "{name}: {stats:?}");
    }
    assert!("vegas".parse::<Congestion>().unwrap_err().to_string().contains("\"vegas\""));
}

#[test]
fn a_custom_controller_sets_the_pace() {
    struct Fixed;
    impl Controller for Fixed {
        fn on_feedback(&mut self, _: &Feedback) {}
        fn pacing_rate(&self) -> Rate {
            Rate::from_bytes_per_second(100_000)
        }
        fn window(&self) -> u64 {
            u64::MAX
        }
    }
    let config = Config::default().controller(Congestion::Custom(Arc::new(|| Box::new(Fixed))));
    let time =
        World::start(&Network::new(100.0, 100.0, ms(10)), 0, &config, download(500_000)).finish();
    assert!((ms(5000)..ms(5300)).contains(&time), "{time:?}");
}
