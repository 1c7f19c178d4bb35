//! Mixed requests under random faults. The world itself checks every byte.

use std::time::Duration;

use fulmar_link::Rng;
use fulmar_route::*;
use http::Method;

use crate::relay;
use crate::server::{Server, Spec};
use crate::world::{Net, RATE, World};

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.below(choices.len() as u64) as usize].clone()
}

fn request(rng: &mut Rng) -> Spec {
    let method = pick(rng, &[Method::GET, Method::GET, Method::GET, Method::POST, Method::PUT]);
    Spec {
        may_expire: false,
        host: pick(rng, &["a.example", "b.example", "c.example"]),
        size: rng.log_uniform(1.0, 2e6) as u64,
        etag: rng.chance(0.8),
        ranges: rng.chance(0.8),
        sized: rng.chance(0.8),
        one_shot: !method.is_safe() && rng.chance(0.3),
        retry: Retry::IfIdempotent,
        think: if rng.chance(0.1) { rng.exponential(1.0) } else { Duration::ZERO },
        method,
    }
}

fn fault(world: &mut World, rng: &mut Rng) {
    let conns: Vec<_> =
        world.conns.iter().filter(|(_, conn)| conn.open).map(|(&id, _)| id).collect();
    match rng.below(24) {
        0 => world.net.udp = 0.0,
        1 => world.net.udp = RATE / 10.0,
        2 => world.net.link = 0.0,
        3 => world.net.tcp_refused = true,
        4 => world.net.dns = Err("no such name".into()),
        5 => {
            let addresses = ["2001:db8::1", "192.0.2.1"].map(|text| text.parse().unwrap());
            (world.net.dns, world.net.ipv6_dead) = (Ok(addresses.to_vec().into()), rng.chance(0.5));
        }
        6 | 7 => world.change_network(&rng.below(100).to_string()),
        8 | 9 if !conns.is_empty() => world.kill(pick(rng, &conns)),
        10 | 11 if !conns.is_empty() => world.go_away(pick(rng, &conns)),
        12 => {
            world.server = Server {
                alt_svc: pick(
                    rng,
                    &[None, Some("clear"), Some(r#"h3=":443"; persist=1"#), Some(r#"h3="x:1""#)],
                ),
                version: world.server.version + 1,
                http1: rng.chance(0.2),
                streams: pick(rng, &[2, 100]),
                early_data: rng.chance(0.7),
                too_early: rng.chance(0.2),
                refuses_ranges: false,
                misdirected: rng.chance(0.05),
                loss_tolerant: rng.chance(0.5),
            };
        }
        13 => {
            let arm = pick(rng, &["tcp", "http3", "http3-no-relay", "http3-no-repair"]);
            let policy = format!(r#"{{"version": 1, "default": "{arm}"}}"#);
            world.router.set_policy(world.now(), Policy::parse(policy.as_bytes()).unwrap());
        }
        14 => {
            let running = world.calls.iter().rev().find(|(_, call)| call.end.is_none());
            running.map(|(&id, _)| id).into_iter().for_each(|id| world.cancel(id));
        }
        _ => {
            let rtt = Duration::from_secs_f64(rng.log_uniform(0.02, 0.5));
            world.net = Net { rtt, loss: rng.unit() * 0.1, ..Net::default() };
        }
    }
    world.obey();
}

fn simulate(seed: u64, requests: usize, config: Config) -> World {
    // The relay's connection starts to idle only when its last idle tunnel has closed.
    let relay_idles = config.relay.as_ref().map_or(0, |_| config.idle_timeout.as_millis() as u64);
    let (mut rng, mut world) = (Rng::new(seed), World::with(config, Memory::new("install".into())));
    let mut progress = Duration::ZERO;
    while world.calls.len() < requests {
        if world.pending < 24 && rng.chance(0.03) {
            world.submit(request(&mut rng));
            progress = world.elapsed;
        }
        if rng.chance(0.004) {
            fault(&mut world, &mut rng);
        }
        world.tick();
        assert!(world.elapsed - progress < Duration::from_secs(300), "seed {seed} hangs");
    }
    world.net = Net::default();
    for id in world.calls.keys().copied().collect::<Vec<_>>() {
        let call = world.wait(id);
        assert!(call.spec.method != Method::POST || call.runs <= 1, "seed {seed}: {call:?}");
    }
    world.pass(60_000 + relay_idles);
    assert_eq!((world.conns.len(), world.router.poll_timeout()), (0, None), "seed {seed} leaks");
    world
}

/// `FULMAR_SEEDS=500` searches further.
#[test]
fn in_every_mode_nothing_hangs_no_byte_is_wrong_and_no_post_runs_twice() {
    let seeds = std::env::var("FULMAR_SEEDS").map_or(8, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mode = [Mode::Discover, Mode::Http3, Mode::Http3Only, Mode::TcpOnly][seed as usize % 4];
        let relaying = matches!(mode, Mode::Discover | Mode::TcpOnly)
            .then(|| relay::config(&["a.example", "b.example"]));
        for config in relaying.into_iter().chain([Config::default()]) {
            let world =
                simulate(100 + seed, 500, Config { mode, host_tcp: seed % 8 >= 4, ..config });
            let whole = world.calls.values().filter(|call| call.end.as_ref().unwrap().1.is_ok());
            assert!(whole.count() > 300, "seed {seed}");
        }
    }
}
