//! Whatever the path does, every byte arrives once and in order.

use std::time::Duration;

use fulmar_link::{Burst, Policer, Rate, Rng};
use fulmar_transport::{Admission, Config, Congestion, Datagram, Link, Listener, Multipath};

use crate::app::{GALLERY, Workload};
use crate::measure::{drawn, surveyed};
use crate::tls;
use crate::world::{Network, SERVER, World, ms};

fn faulty(seed: u64, rng: &mut Rng) -> Network {
    let mut network = if seed.is_multiple_of(2) {
        drawn(seed, 0.3)
    } else {
        let (down, up) = fulmar_link::draw(seed, 0.3);
        Network::of(down, up)
    };
    for link in [&mut network.down, &mut network.up] {
        let mut sometimes = |most: f64| if rng.chance(0.3) { most * rng.unit() } else { 0.0 };
        link.reorder += sometimes(0.2);
        (link.duplicate, link.corrupt) = (sometimes(0.2), sometimes(0.1));
        link.jitter += Duration::from_secs_f64(sometimes(0.05));
        link.mtu -= sometimes(272.0) as usize;
        if rng.chance(0.1) {
            link.burst = Burst::Time(ms(1 + rng.below(100)));
        }
        if rng.chance(0.1) {
            link.policer =
                Some(Policer { rate: Rate::from_mbit(rng.log_uniform(0.2, 10.0)), burst: 10_000 });
        }
        if rng.chance(0.1) {
            let start = ms(rng.below(1000));
            link.outages.push(start..start + ms(rng.below(3000)));
        }
    }
    network
}

fn config(rng: &mut Rng) -> Config {
    let others = [Congestion::Cubic, Congestion::NewReno, Congestion::Bbr];
    let congestion = others.get(rng.below(15) as usize).cloned().unwrap_or_default();
    let config =
        Config::default().controller(congestion).copies(rng.chance(0.9)).repair(rng.chance(0.9));
    if rng.chance(0.1) { config.stream_window(5000).max_streams(2) } else { config }
}

/// Two connections, so that the second resumes. The applications check every byte.
fn run(seed: u64) -> Result<(), String> {
    let mut rng = Rng::new(!seed);
    let network = faulty(seed, &mut rng);
    let mut world = World::new(&network, seed);
    let admission = if rng.chance(0.15) { Admission::Retry } else { Admission::Accept };
    let (chain, server, client) = (1 + rng.below(12) as usize, config(&mut rng), config(&mut rng));
    let listener = Listener::new(tls::server(chain), server).unwrap();
    world.add_flow(&client, listener.admit(move |_| admission));
    (0..2).try_for_each(|_| {
        let (up, down) = (rng.log_uniform(1.0, 2e4) as u64, rng.log_uniform(1.0, 1e5) as u64);
        let (requests, parallel) = (1 + rng.below(4) as usize, 1 + rng.below(3) as usize);
        world.connect(0, Workload { requests, parallel, up, down, tunnel: false });
        world.run_for(world.down.queue_delay(world.now) + ms(rng.below(1500)));
        // A server needs the handshake to end before it follows a client elsewhere.
        let settled = world.server().apps.values().last().is_some_and(|app| app.received > 0)
            && !world.server().connection().is_handshaking()
            && !world.client().connection().is_handshaking();
        let port = world.flows[0].address.port();
        match rng.below(6) {
            0 if settled => world.flows[0].address.set_port(port + 1),
            1 if settled => world.flows[0].address = ([203, 0, 113, 1], port + 1).into(),
            2 if settled => world.client().connection().update_keys(),
            3 if settled => world.server().connection().update_keys(),
            _ => {}
        }
        let finished = world.try_finish();
        let closed = &world.flows[0].client.app().closed;
        finished.map(drop).ok_or_else(|| format!("seed {seed}: {closed:?} at {:?}", world.now))
    })
}

/// Each link is faulty, and one at a time dies, comes back or rebinds.
fn run_on_two_links(seed: u64) -> Result<(), String> {
    let mut rng = Rng::new(!seed);
    let mut networks = [seed, seed + 1_000_001].map(|seed| faulty(seed, &mut rng));
    let (accepts, mut at) = (rng.chance(0.85), ms(rng.below(2000)));
    for turn in 0..rng.below(5) as usize {
        let spell = at..at + ms(rng.below(6000));
        at = spell.end + ms(rng.below(2000));
        let Network { down, up, .. } = &mut networks[turn % 2];
        match rng.below(4) {
            0 => down.outages.push(spell),
            1 => up.outages.push(spell),
            2 => [down, up].into_iter().for_each(|link| link.stalls.push(spell.clone())),
            _ => [down, up].into_iter().for_each(|link| link.outages.push(spell.clone())),
        }
    }
    let mut world = World::new(&networks[0], seed).with_second(&networks[1]);
    let mode = [Multipath::Handover, Multipath::Interactive, Multipath::Aggregate];
    let first = if rng.chance(0.2) { Link::Metered } else { Link::Preferred };
    let client = config(&mut rng).multipath(mode[rng.below(3) as usize], first);
    let server = config(&mut rng).accept_multipath(accepts);
    world.add_flow(&client, Listener::new(tls::server(1), server).unwrap());
    let (up, down) = (rng.log_uniform(1.0, 1e5) as u64, rng.log_uniform(1e3, 3e5) as u64);
    let (requests, parallel) = (1 + rng.below(8) as usize, 1 + rng.below(3) as usize);
    world.connect(0, Workload { requests, parallel, up, down, tunnel: false });
    (0..2).try_for_each(|round| {
        if round > 0 {
            world.run_for(ms(rng.below(5000)));
            world.repeat();
            world.run_for(ms(rng.below(500)));
            let now = world.instant();
            match rng.below(6) {
                0 => world.flows[0].address.set_port(1),
                1 => world.flows[0].metered.iter_mut().for_each(|address| address.set_port(1)),
                2 => {
                    world.flows[0].address = ([203, 0, 113, 1], 1).into();
                    world.client().connection().network_changed(now);
                }
                3 => world.server().connection().update_keys(),
                _ => {}
            }
        }
        let finished = world.try_finish();
        let closed = &world.flows[0].client.app().closed;
        finished.map(drop).ok_or_else(|| format!("seed {seed}: {closed:?} at {:?}", world.now))
    })
}

/// `FULMAR_SEEDS=0..100000` runs more of them.
fn run_all(usual: &str, run: fn(u64) -> Result<(), String>) {
    let seeds = std::env::var("FULMAR_SEEDS").unwrap_or(usual.into());
    let (first, end) = seeds.split_once("..").expect("FULMAR_SEEDS is FIRST..END");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let outcome = |seed| {
        std::panic::catch_unwind(|| run(seed)).unwrap_or(Err(format!("seed {seed} panicked")))
    };
    let failed = seeds.filter_map(|seed| outcome(seed).err()).inspect(|error| println!("{error}"));
    assert_eq!(failed.count(), 0);
}

#[test]
fn mixed_faults_cause_no_error_hang_panic_or_wrong_byte() {
    run_all("0..600", run);
}

#[test]
fn nor_do_they_on_two_links() {
    run_all("0..200", run_on_two_links);
    // Two stalls end at once. One end's path is closed while the other's word of it is lost.
    assert_eq!([1126, 933].map(run_on_two_links), [Ok(()), Ok(())]);
}

/// A long stall before the Finished, a true Version Negotiation before a Retry, a late Finished.
#[test]
fn runs_with_rare_handshakes_end_whole() {
    assert_eq!([39_473, 81_773, 95_327].map(run), [Ok(()), Ok(()), Ok(())]);
}

#[test]
fn a_seed_repeats_exactly() {
    let run = || {
        let mut world =
            World::start(&surveyed()[1].clone().loss(0.2), 7, &Config::default(), GALLERY);
        (world.finish(), world.down.counters(), world.up.counters())
    };
    assert_eq!(run(), run());
}

#[test]
fn mangled_datagrams_change_nothing() {
    let mut rng = Rng::new(1);
    let mut world = World::start(&surveyed()[2].clone().loss(0.1), 0, &Config::default(), GALLERY);
    while !world.client().app().is_done() {
        world.run_for(ms(1));
        let mut payload = world.last_sent.clone();
        let index = rng.below(payload.len() as u64) as usize;
        match rng.below(3) {
            0 => payload.truncate(index),
            1 => payload[index % 24] ^= 1 << rng.below(8),
            _ => payload[index..].fill_with(|| rng.next_u64() as u8),
        }
        let (now, client) = (world.instant(), world.flows[0].address);
        let from =
            |remote| Datagram { remote, local_ip: None, ecn: None, payload: payload[..].into() };
        world.server().endpoint.receive(now, from(client));
        world.client().endpoint.receive(now, from(SERVER.parse().unwrap()));
    }
    assert_eq!(world.client().app().finished.len(), GALLERY.requests);
}
