//! Connecting ahead of the first request, to an address that may be stale.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use fulmar_route::*;

use crate::server::get;
use crate::world::{RTT, World};

/// What the resolver gives.
const CURRENT: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
const OTHER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 9));
const V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1));

fn warm_up(world: &mut World, guess: IpAddr) {
    let origin = Origin::https("a.example", 443).unwrap();
    world.router.warm_up(world.now(), &origin, Scope(0), Some(guess));
    world.obey();
}

fn with_lookups_of(millis: u128) -> World {
    let mut world = World::new(Mode::Http3);
    world.net.dns_delay = Duration::from_millis(millis as u64);
    world
}

#[test]
fn a_request_one_round_trip_after_the_launch_takes_one_though_the_lookup_takes_one_too() {
    for (warm, round_trips) in [(false, 3), (true, 1)] {
        let mut world = with_lookups_of(RTT);
        if warm {
            warm_up(&mut world, CURRENT);
        }
        world.pass(RTT as u64);
        assert_eq!((world.fetch(get(100)).took() + RTT / 2) / RTT, round_trips);
        assert_eq!(world.dials.len(), 1);
    }
}

#[test]
fn a_stored_address_carries_nothing_until_the_resolver_gives_it_too() {
    for guess in [CURRENT, OTHER] {
        let mut world = with_lookups_of(5 * RTT);
        world.server.early_data = true;
        warm_up(&mut world, guess);
        let id = world.submit(get(100));
        world.pass(5 * RTT as u64 - 10);
        assert_eq!(world.calls[&id].sends, []);
        assert_eq!(world.wait(id).sends, [(true, Why::Hint)]);
        assert!(world.conns.values().all(|conn| conn.address.unwrap().ip() == CURRENT));
    }
}

#[test]
fn a_name_that_the_resolver_refuses_is_not_reached() {
    let mut world = with_lookups_of(2 * RTT);
    world.net.dns = Err("blocked".into());
    warm_up(&mut world, CURRENT);
    assert_eq!(world.fetch(get(100)).failure().kind, FailureKind::Dns);
    assert!(world.conns.is_empty());
}

#[test]
fn the_first_request_is_never_slower_for_it() {
    let troubles: [fn(&mut World); 5] = [
        |_| {},
        |world| world.net.ipv6_dead = true,
        |world| (world.net.ipv6_dead, world.net.dns) = (true, Ok(vec![CURRENT, V6].into())),
        |world| (world.net.ipv6_dead, world.net.dns) = (true, Ok(vec![V6, CURRENT].into())),
        |world| world.net.udp = 0.0,
    ];
    for (nth, trouble) in troubles.into_iter().enumerate() {
        for guess in [CURRENT, OTHER, V6] {
            for (lookup, wait) in [(0, 0), (0, 50), (60, 0), (400, 200), (0, 4_900), (0, 6_000)] {
                let [cold, warm] = [false, true].map(|warm| {
                    let mut world = with_lookups_of(lookup);
                    trouble(&mut world);
                    if warm {
                        warm_up(&mut world, guess);
                    }
                    world.pass(wait);
                    world.fetch(get(100)).took()
                });
                assert!(warm <= cold, "{warm} > {cold} for {nth}, {guess}, {lookup}, {wait}");
            }
        }
    }
}

#[test]
fn a_launch_in_an_outage_gives_up_soon_and_leaves_no_mark() {
    let mut world = World::new(Mode::Http3);
    world.net.link = 0.0;
    warm_up(&mut world, CURRENT);
    world.pass(5_100);
    assert!(world.conns.is_empty() && world.router.poll_timeout().is_none());
    (world.net.link, world.net.udp) = (1e6, 0.0);
    world.fetch(get(100));
    world.net.udp = 1e6;
    world.pass(500);
    assert_eq!(world.fetch(get(100)).sends, [(true, Why::Hint)]);
}

#[test]
fn no_packet_leaves_where_http3_is_off_or_data_is_saved() {
    let switches: [fn(&mut Router, Time); 4] = [
        |router, now| router.set_enabled(now, false),
        |router, now| router.set_data_saver(now, true),
        |router, now| router.set_policy(now, policy(r#""kill": true"#)),
        |router, now| router.set_policy(now, policy(r#""default": "tcp""#)),
    ];
    fn policy(field: &str) -> Policy {
        Policy::parse(format!(r#"{{"version": 1, {field}}}"#).as_bytes()).unwrap()
    }
    for switch in switches {
        let mut world = with_lookups_of(RTT);
        let now = world.now();
        switch(&mut world.router, now);
        warm_up(&mut world, CURRENT);
        world.pass(1000);
        assert_eq!(world.dials, []);

        let mut late = with_lookups_of(RTT);
        warm_up(&mut late, CURRENT);
        switch(&mut late.router, now);
        late.obey();
        assert!(late.conns.is_empty());
    }
}
