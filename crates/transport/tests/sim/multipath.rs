//! A client with two links: what each mode gains, and what it spends on the metered one.

use std::time::Duration;

use fulmar_link::{Radio, Rate};
use fulmar_transport::Multipath::{self, Aggregate, Handover, Interactive};
use fulmar_transport::{Config, Link, Listener};

use crate::app::{ENDLESS, FEED, GALLERY, Workload};
use crate::measure::{geometric_mean, quantile, watch};
use crate::tls;
use crate::world::{Network, World, ms};

const IMAGES: Workload = Workload { requests: 40, ..GALLERY };
const SEGMENTS: Workload = Workload { requests: 4, down: 600_000, ..GALLERY };
const UPLOADS: Workload = Workload { up: 600_000, down: 100, ..SEGMENTS };

fn wifi() -> Network {
    Network::new(25.0, 25.0, ms(30))
}

fn cellular() -> Network {
    Network::new(10.0, 10.0, ms(70))
}

fn silent(from: u64, to: u64) -> Network {
    wifi().both(|link| link.outages.push(ms(from)..ms(to)))
}

fn client(mode: Multipath) -> Config {
    Config::default().multipath(mode, Link::Preferred)
}

fn start(networks: [&Network; 2], client: &Config, server: Config, workload: Workload) -> World {
    let mut world = World::light(networks[0], 0).with_second(networks[1]);
    world.add_flow(client, Listener::new(tls::server(1), server).unwrap());
    world.connect(0, workload);
    world
}

fn load(networks: [&Network; 2], client: &Config, workload: Workload) -> World {
    let mut world = start(networks, client, Config::default(), workload);
    world.finish();
    world
}

/// Each response's time, in milliseconds, but for the first's.
fn times(world: &World) -> Vec<f64> {
    let ends = &world.flows[0].client.app().finished;
    ends.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64() * 1e3).collect()
}

/// How much longer the slowest response took than one over the metered link does.
fn worst_delay(world: &World) -> f64 {
    let usual = quantile(times(&load([&cellular(); 2], &Config::default(), GALLERY)), 0.5);
    quantile(times(world), 1.0) - usual
}

/// What was sent both ways, on the preferred link and on the metered one.
fn bytes(world: &World) -> [u64; 2] {
    let [down, up] = world.second.as_ref().unwrap();
    [[&world.down, &world.up], [down, up]]
        .map(|links| links.iter().map(|link| link.counters().sent_bytes).sum())
}

#[test]
fn a_healthy_link_leaves_the_metered_one_asleep() {
    let alone = load([&wifi(), &cellular()], &Config::default(), IMAGES).now;
    for mode in [Handover, Interactive] {
        let world = load([&wifi(), &cellular()], &client(mode), IMAGES);
        assert_eq!(bytes(&world)[1], 0);
        assert!(world.now <= alone + ms(2), "{:?} against {alone:?}", world.now);
    }
}

#[test]
fn a_link_that_goes_silent_delays_one_image_by_little() {
    for (mode, most) in [(Interactive, 400.0), (Aggregate, 400.0), (Handover, 1000.0)] {
        // It dies at each point of an exchange.
        let delays = (1000..1050).step_by(5).map(|at| {
            worst_delay(&load([&silent(at, u64::MAX >> 20), &cellular()], &client(mode), IMAGES))
        });
        let delays: Vec<_> = delays.collect();
        assert!(delays.iter().all(|&delay| delay <= most), "{mode:?}: {delays:.0?}");
    }
}

#[test]
fn so_does_one_that_loses_only_one_direction() {
    for way in 0..2 {
        let mut network = wifi();
        [&mut network.down, &mut network.up][way].outages.push(ms(1000)..ms(1 << 30));
        let world = load([&network, &cellular()], &client(Interactive), IMAGES);
        assert!(worst_delay(&world) <= 500.0, "{:.0?}", times(&world));
        assert!(world.now < ms(4500), "{:?}", world.now);
    }
}

#[test]
fn a_path_that_moves_to_an_address_which_hears_nothing_is_closed() {
    for (mode, at) in [(Interactive, 1000), (Interactive, 1030), (Handover, 1000), (Handover, 1030)]
    {
        let network = wifi().down(|link| link.outages.push(ms(at)..ms(1 << 30)));
        let mut world = start([&network, &cellular()], &client(mode), Config::default(), IMAGES);
        world.run_for(ms(at));
        world.flows[0].address = "198.51.100.9:50000".parse().unwrap();
        world.finish();
        assert!(worst_delay(&world) <= 2100.0, "{mode:?}: {:.0?}", times(&world));
    }
}

#[test]
fn the_preferred_link_takes_over_again_and_the_metered_one_is_let_go() {
    let many = Workload { requests: 300, ..GALLERY };
    for (back, accepts) in [(2000, true), (9000, true), (22_000, true), (2000, false)] {
        let server = Config::default().accept_multipath(accepts);
        let mut world = start([&silent(1000, back), &cellular()], &client(Handover), server, many);
        let grace = if accepts { 1500 } else { 5000 };
        world.run_for(ms(back + grace));
        let before = bytes(&world)[1];
        world.finish();
        assert!(
            before > 100_000 && bytes(&world)[1] < before + 3000,
            "{before}, {:?}",
            bytes(&world)
        );
        assert!(worst_delay(&world) <= 1000.0 && world.flows[0].metered.is_none());
    }
}

#[test]
fn nothing_is_sent_on_the_metered_link_soon_after_the_last_response() {
    for (network, mode) in [(silent(1000, 1 << 30), Interactive), (wifi(), Aggregate)] {
        let mut world = load([&network, &cellular()], &client(mode), IMAGES);
        world.run_for(ms(4000));
        let before = bytes(&world)[1];
        world.run_for(ms(20_000));
        assert_eq!(bytes(&world)[1], before, "{mode:?}");
        assert!(mode != Aggregate || world.flows[0].metered.is_none());
        world.repeat();
        assert!(world.finish() < ms(5000));
    }
}

#[test]
fn a_link_may_fail_and_return_any_number_of_times() {
    let flapping = wifi().both(|link| {
        link.outages.extend((0..8).map(|n| ms(1000 + n * 12_000)..ms(7000 + n * 12_000)));
    });
    let calls = Workload { requests: 2000, down: 2000, ..GALLERY };
    let world = load([&flapping, &cellular()], &client(Interactive), calls);
    assert!(world.now > ms(80_000) && worst_delay(&world) <= 400.0, "{}", worst_delay(&world));
    assert!(world.flows[0].sockets >= 7);
}

#[test]
fn a_connection_that_began_on_the_metered_link_leaves_it() {
    let config = Config::default().multipath(Handover, Link::Metered);
    let mut world = load([&wifi(), &cellular()], &config, IMAGES);
    world.run_for(ms(3000));
    assert!(world.second.as_ref().unwrap()[1].counters().sent < 100);
    assert!(bytes(&world)[1] < 150_000 && world.flows[0].metered.is_none(), "{:?}", bytes(&world));
}

#[test]
fn two_slow_links_add_up() {
    let networks = [&Network::new(4.0, 4.0, ms(40)), &Network::new(3.0, 3.0, ms(110))];
    let ratios = [SEGMENTS, UPLOADS].map(|workload| {
        let world = load(networks, &client(Aggregate), workload);
        world.now.div_duration_f64(networks[0].floor(workload))
    });
    println!("{ratios:.3?}");
    assert!(ratios.iter().all(|&ratio| ratio <= 0.7), "{ratios:.3?}");
}

#[test]
fn a_second_radio_covers_the_stalls_of_the_first() {
    let radio = |seed, stalls: Vec<_>| {
        let link = |mbit, seed| {
            let trace = Radio::new(Rate::from_mbit(mbit)).trace(Duration::from_secs(120), seed);
            fulmar_link::Config { buffer: 1000, ..fulmar_link::Config::new(trace, ms(100)) }
        };
        Network::of(link(1.5, seed), link(0.8, seed)).both(|link| link.stalls.clone_from(&stalls))
    };
    let mut ratios: [Vec<f64>; 3] = Default::default();
    for seed in 0..12 {
        let stall = |at| ms(at + seed * 90)..ms(at + 2000 + seed * 200);
        let networks = [&radio(seed, vec![stall(1000), stall(6500)]), &radio(seed + 50, vec![])];
        let floors = networks.map(|network| network.floor(GALLERY));
        let [both, alone] =
            [client(Interactive), Config::default()].map(|it| load(networks, &it, GALLERY));
        let spent = |world| bytes(world).iter().sum::<u64>() as f64;
        ratios[0].push(both.now.div_duration_f64(floors[0].min(floors[1])));
        ratios[1].push(quantile(times(&both), 0.95) / quantile(times(&alone), 0.95));
        ratios[2].push(spent(&both) / spent(&alone));
    }
    println!("{ratios:.2?}");
    let [time, tail, bytes] = ratios.each_ref().map(|it| geometric_mean(it));
    assert!(time <= 1.2 && tail <= 0.5 && bytes <= 1.15, "{time} {tail} {bytes}");
}

#[test]
fn a_second_link_seldom_costs_time_whatever_the_two_are() {
    let pairs = std::env::var("FULMAR_PAIRS").map_or(60, |count| count.parse().unwrap());
    let ratios = (0..pairs).map(|seed| {
        let [first, second] = [seed, seed + 100_000].map(|seed| {
            let (down, up) = fulmar_link::draw(seed, 0.1);
            Network::of(down, up)
        });
        let workload = [GALLERY, FEED, Workload { requests: 2, ..SEGMENTS }][seed as usize % 3];
        // Any change deals the losses afresh, so each time is the median of three.
        let time = |config: Config| {
            let trial = |trial| {
                let mut world = World::light(&first, trial).with_second(&second);
                world.join(&config, workload);
                world.finish().as_secs_f64()
            };
            quantile((0..3).map(trial).collect(), 0.5)
        };
        let alone = time(Config::default());
        [Handover, Interactive, Aggregate].map(|mode| time(client(mode)) / alone)
    });
    let ratios: Vec<_> = ratios.collect();
    for (index, mode) in [Handover, Interactive, Aggregate].into_iter().enumerate() {
        let all: Vec<_> = ratios.iter().map(|it| it[index]).collect();
        let slower = all.iter().filter(|&&ratio| ratio > 1.05).count();
        println!("{mode:?}: {:.2} of the time, and over 1.05 in {slower}", geometric_mean(&all));
    }
    assert!(quantile(ratios.concat(), 0.95) <= 1.05);
}

#[test]
fn two_paths_through_one_bottleneck_take_one_flows_share() {
    let mut shares = Vec::new();
    for rival in [Config::default(), Config::stock()] {
        for buffer in [30, 200] {
            let network = Network::new(10.0, 10.0, ms(50)).both(|link| link.buffer = buffer);
            let [two, one] = [client(Aggregate), Config::default()].map(|ours| {
                let mut world = World::light(&network, 0);
                world.join(&rival, ENDLESS);
                world.run_for(ms(1000));
                world.join(&ours, ENDLESS);
                world.run_for(ms(5000));
                let sharing = watch(world, &network, 15);
                sharing.mbit[1] / sharing.total()
            });
            shares.push((two, one));
        }
    }
    println!("{shares:.2?}");
    assert!(shares.iter().all(|(two, one)| *two <= one.max(0.5) + 0.05), "{shares:.2?}");
}
