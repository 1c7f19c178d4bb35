//! Origins that are reached through a relay, and never worse than directly.

use std::time::Duration;

use fulmar_route::*;

use crate::server::{Spec, get, post};
use crate::world::{RATE, RTT, World};

const RELAYED: [(bool, Why); 1] = [(true, Why::Relay)];
const HEAD_START: u128 = 250;
/// The model's ticks.
const SLACK: u128 = 30;

pub(crate) fn config(hosts: &[&str]) -> Config {
    let hosts: Vec<_> = hosts.iter().map(|&host| host.to_owned()).collect();
    let relay = Relay::new(Origin::https("relay.test", 443).unwrap(), &hosts).unwrap();
    Config { relay: Some(relay), ..Config::default() }
}

fn world_with(config: Config) -> World {
    let mut world = World::with(config, Memory::new("install".into()));
    world.server.alt_svc = None;
    world
}

fn world() -> World {
    world_with(config(&["*.example"]))
}

fn at(host: &'static str) -> Spec {
    Spec { host, ..get(100) }
}

/// The time beside the direct way's, in percent.
fn cost(count: usize, spec: &Spec, network: impl Fn(&mut World)) -> (u128, World) {
    let [(ours, world), (direct, _)] = [world(), world_with(Config::default())].map(|mut world| {
        network(&mut world);
        (world.run(count, 1, spec), world)
    });
    (ours * 100 / direct, world)
}

#[test]
fn a_second_host_shares_the_connection_and_takes_two_round_trips() {
    for host_tcp in [false, true] {
        let mut world = world_with(Config { host_tcp, ..config(&["*.example"]) });
        for (host, round_trips) in [("a.example", 3), ("b.example", 2), ("b.example", 1)] {
            let call = world.fetch(at(host));
            assert_eq!((&call.sends[..], call.took() / RTT), (&RELAYED[..], round_trips));
        }
        assert_eq!(world.quic_dials(), 1);
    }
}

#[test]
fn hosts_that_are_unlisted_hinted_or_known_to_be_edges_are_reached_directly() {
    let mut hinting = config(&["*.example"]);
    hinting.origins.insert(Origin::https("a.example", 443).unwrap(), Mode::Http3);
    let mut first = world_with(hinting);
    assert_eq!(first.fetch(at("other.test")).sends, [(false, Why::Undiscovered)]);
    first.server.alt_svc = Some(r#"h3=":443""#);
    assert_eq!(first.fetch(at("a.example")).sends, [(true, Why::Hint)]);
    for _ in 0..2 {
        assert_eq!(first.fetch(at("b.example")).sends, RELAYED, "Alt-Svc alone makes no edge");
    }
    let stored = Memory::parse(&first.router.snapshot().unwrap().to_json()).unwrap();
    let mut next = World::with(config(&["*"]), stored);
    assert_eq!(next.fetch(at("a.example")).sends, [(true, Why::AltSvc)]);
    assert_eq!(next.fetch(at("b.example")).sends, RELAYED);
}

#[test]
fn the_policy_switches_it_from_the_next_request() {
    let mut world = world();
    for (arm, why) in [
        ("http3", Why::Relay),
        ("http3-no-relay", Why::Undiscovered),
        ("http3-no-repair", Why::Relay),
        ("tcp", Why::Policy),
    ] {
        // The relay's own host is left in the default arm.
        let rule =
            format!(r#"{{"hosts": ["a.example"], "arms": [{{"arm": "{arm}", "percent": 100}}]}}"#);
        let policy = format!(r#"{{"version": 1, "default": "tcp", "rules": [{rule}]}}"#);
        world.router.set_policy(world.now(), Policy::parse(policy.as_bytes()).unwrap());
        assert_eq!(world.fetch(get(100)).sends[0].1.as_str(), why.as_str(), "{arm}");
        let newest = world.conns.values().rfind(|conn| conn.quic && conn.address.is_some());
        assert!(why != Why::Relay || newest.unwrap().repair == (arm == "http3"));
        world.pass(40_000);
    }
}

#[test]
fn blocked_udp_costs_one_head_start_for_all_hosts_and_is_remembered() {
    let mut world = world();
    world.net.udp = 0.0;
    assert!(world.fetch(at("a.example")).took() <= HEAD_START + 3 * RTT + SLACK);
    assert!(world.fetch(at("b.example")).took() <= 3 * RTT + SLACK);
    world.pass(5000);
    let stored = Memory::parse(&world.router.snapshot().unwrap().to_json()).unwrap();
    let mut next = World::with(config(&["*"]), stored);
    next.elapsed = world.elapsed;
    assert_eq!(next.fetch(at("c.example")).sends, [(false, Why::RelayBroken)]);
    next.pass(400_000);
    next.server.alt_svc = None;
    assert_eq!((next.fetch(at("d.example")).sends.len(), next.quic_dials()), (1, 1));
}

#[test]
fn a_refusal_or_a_hang_is_held_against_that_host_alone() {
    for refuses in [true, false] {
        let mut world = world();
        world.net.unrelayed = Some(("a.example", refuses));
        assert!(world.fetch(at("a.example")).took() <= HEAD_START + 3 * RTT + SLACK);
        world.pass(5000);
        assert_eq!(world.fetch(at("a.example")).sends, [(false, Why::RelayBroken)]);
        assert_eq!(world.fetch(at("b.example")).sends, RELAYED);
    }
}

#[test]
fn a_refusal_is_not_held_against_another_token() {
    let with = |token| {
        let config = config(&["*"]);
        Config { relay: config.relay.clone().map(|relay| relay.token(token)), ..config }
    };
    let mut first = world_with(with("old"));
    first.net.unrelayed = Some(("a.example", true));
    first.fetch(at("a.example"));
    let memory = first.router.snapshot().unwrap();
    for (token, sends) in [("old", [(false, Why::RelayBroken)]), ("new", RELAYED)] {
        let mut next = World::with(with(token), memory.clone());
        next.pass(5000);
        assert_eq!(next.fetch(at("a.example")).sends, sends);
    }
}

#[test]
fn a_relay_whose_udp_is_policed_is_left_within_a_screenful() {
    let mut world = world();
    (world.net.udp, world.net.loss) = (60e3, 0.1);
    world.run(12, 1, &get(45_000));
    assert_eq!(world.fetch(get(100)).sends, [(false, Why::Faster)]);
}

#[test]
fn a_refused_host_gets_its_own_http3_and_one_with_no_direct_way_the_relay() {
    let mut world = world();
    (world.net.unrelayed, world.server.alt_svc) = (Some(("a.example", true)), Some(r#"h3=":443""#));
    world.run(3, 1, &get(100));
    assert_eq!(world.fetch(get(100)).sends, [(true, Why::AltSvc)]);

    let mut world = self::world();
    world.net.unrelayed = Some(("a.example", true));
    world.fetch(get(100));
    world.pass(40_000);
    (world.net.unrelayed, world.net.tcp_refused) = (None, true);
    assert_eq!(world.fetch(get(100)).sends, RELAYED);
}

#[test]
fn a_long_detour_is_left_within_a_few_requests_unless_loss_pays_for_it() {
    for (detour, loss, stays) in
        [(10, 0.0, true), (60, 0.0, false), (60, 0.1, true), (400, 0.1, false)]
    {
        let mut world = world();
        (world.net.detour, world.net.loss) = (Duration::from_millis(detour), loss);
        world.run(5, 1, &get(45_000));
        assert_eq!(world.fetch(get(45_000)).sends == RELAYED, stays, "{detour} ms at {loss}");
    }
}

#[test]
fn a_relay_that_is_throttled_is_left_and_its_bodies_move() {
    let (cost, mut world) = cost(1, &get(20_000_000), |world| world.net.udp = RATE / 10.0);
    assert!(cost < 120, "{cost}");
    assert_eq!(world.fetch(get(100)).sends, [(false, Why::Faster)]);
}

#[test]
fn a_relay_that_falls_silent_gives_up_its_bodies_and_no_post_runs_twice() {
    let mut world = world();
    let body = world.submit(get(2_000_000));
    let slow = world.submit(Spec { think: Duration::from_secs(3), ..post() });
    world.pass(1000);
    world.net.udp = 0.0;
    assert!(world.wait(body).took() < 2500 + 3 * RTT + 1500);
    let slow = world.wait(slow);
    assert_eq!((slow.runs, slow.failure().kind), (1, FailureKind::Lost));
    assert_eq!(world.fetch(at("b.example")).sends, [(false, Why::RelayBroken)]);
}

#[test]
fn a_hosts_body_is_cut_and_not_left_hanging_when_the_relay_falls_silent() {
    let mut world = world_with(Config { host_tcp: true, ..config(&["*"]) });
    let body = world.submit(get(2_000_000));
    world.pass(1000);
    world.net.udp = 0.0;
    let call = world.wait(body);
    assert_eq!((&call.sends[..], call.failure().kind), (&RELAYED[..], FailureKind::Lost));
    assert!(world.elapsed < Duration::from_millis(2500));
}

#[test]
fn a_tunnel_outlives_a_change_of_network() {
    let mut world = world();
    let body = world.submit(Spec { etag: false, ..get(2_000_000) });
    world.pass(1000);
    world.change_network("other");
    assert!(world.wait(body).took() < 2500 + 4 * RTT);
}

#[test]
fn a_host_that_opens_no_tunnels_is_handed_the_requests_for_its_own_proxy() {
    let mut world = world_with(Config { host_tcp: true, tunnels: false, ..config(&["*"]) });
    world.server.alt_svc = Some(r#"h3=":443""#);
    for _ in 0..2 {
        assert_eq!(world.fetch(get(100)).sends, [(false, Why::Relay)]);
    }
    let (now, origin) = (world.now(), Origin::https("a.example", 443).unwrap());
    assert_eq!(
        world.router.relay_head_start(now, &origin, Scope(0)).unwrap().as_millis(),
        HEAD_START
    );
    world.router.tunnel_news(now, &origin, Scope(0), TunnelNews::Silent);
    assert_eq!(world.router.relay_head_start(now, &origin, Scope(0)), None);
}
