use fulmar_route::*;

use crate::server::{get, post};
use crate::world::{RTT, World};

fn over_tcp_alone() -> u128 {
    World::new(Mode::TcpOnly).fetch(get(2_000_000)).took()
}

#[test]
fn a_working_http3_never_opens_tcp() {
    let mut world = World::new(Mode::Http3);
    assert_eq!(world.fetch(get(100)).took() / RTT, 2);
    assert_eq!((world.quic_dials(), world.tcp_dials()), (1, 0));
}

#[test]
fn blocked_udp_costs_the_head_start_once_and_nothing_after_a_restart() {
    let mut world = World::new(Mode::Http3);
    world.net.udp = 0.0;
    let call = world.fetch(get(2_000_000));
    assert_eq!((call.took() - over_tcp_alone(), call.runs), (250, 1));
    assert_eq!(world.restart(Mode::Http3).fetch(get(2_000_000)).took(), over_tcp_alone());
}

#[test]
fn a_broken_mark_lasts_five_minutes_then_ten_and_holds_on_its_network_only() {
    let mut world = World::new(Mode::Http3);
    world.net.udp = 0.0;
    let mut tries = Vec::new();
    for minute in 0..20 {
        let before = world.quic_dials();
        world.fetch(get(100)).took();
        tries.extend((world.quic_dials() > before).then_some(minute));
        world.pass(60_000);
    }
    assert_eq!(tries, [0, 6, 16]);
    world.net.udp = f64::MAX;
    world.change_network("other");
    assert_eq!(world.fetch(get(100)).sends, [(true, Why::Hint)]);
}

#[test]
fn http3_is_not_blamed_when_tcp_fails_too() {
    let mut world = World::new(Mode::Http3);
    world.net.link = 0.0;
    assert_eq!(world.fetch(get(100)).failure().kind, FailureKind::ConnectTimeout);
    assert_eq!(world.elapsed.as_secs(), 20);
    world.net.link = 1e6;
    assert_eq!(world.fetch(get(100)).sends, [(true, Why::Hint)]);
}

#[test]
fn r3_a_dead_ipv6_address_delays_http3_over_ipv4_by_200_ms() {
    for early_data in [false, true] {
        let mut world = World::new(Mode::Http3);
        let addresses =
            ["2001:db8::1", "2001:db8::2", "192.0.2.1"].map(|text| text.parse().unwrap());
        (world.net.dns, world.net.ipv6_dead) = (Ok(addresses.to_vec().into()), true);
        world.server.early_data = early_data;
        let call = world.fetch(get(100));
        assert!(
            call.took() <= 200 + 2 * RTT + 10 && call.sends.iter().all(|(quic, _)| *quic),
            "{call:?}"
        );
    }
}

#[test]
fn a_server_with_no_tcp_is_reached_and_a_dead_one_is_soon_given_up() {
    let mut world = World::new(Mode::Http3);
    (world.net.tcp_refused, world.net.rtt) = (true, std::time::Duration::from_millis(600));
    world.fetch(get(100)).took();

    let mut world = World::new(Mode::Http3);
    (world.net.tcp_refused, world.net.udp, world.server.early_data) = (true, 0.0, true);
    assert_eq!(world.fetch(get(100)).failure().detail, "refused");
    assert_eq!((world.elapsed.as_secs(), world.tcp_dials()), (3, 1));
}

#[test]
fn a_failed_lookup_is_an_error_and_is_not_remembered() {
    let mut world = World::new(Mode::Http3);
    let answer = std::mem::replace(&mut world.net.dns, Err("no such name".into()));
    assert_eq!(world.fetch(get(100)).failure().detail, "cannot resolve a.example: no such name");
    world.net.dns = answer;
    assert_eq!(world.fetch(get(100)).sends, [(true, Why::Hint)]);
}

#[test]
fn only_safe_methods_go_in_0_rtt_and_a_425_is_sent_again_after_the_handshake() {
    for (spec, too_early, trips) in [(get(100), false, 1), (post(), false, 2), (get(100), true, 2)]
    {
        let mut world = World::new(Mode::Http3);
        (world.server.early_data, world.server.too_early) = (true, too_early);
        let call = world.fetch(spec);
        assert_eq!((call.took() / RTT, call.status.unwrap().as_u16(), call.runs), (trips, 200, 1));
    }
}

#[test]
fn a_request_in_0_rtt_still_falls_back_after_the_head_start() {
    let mut world = World::new(Mode::Http3);
    (world.server.early_data, world.net.udp) = (true, 0.0);
    assert_eq!(world.fetch(get(2_000_000)).took() - over_tcp_alone(), 250);
}

#[test]
fn a_hosts_stack_gets_an_unknown_origin_at_once_and_is_raced_for_a_known_one() {
    let mut world =
        World::with(Config { host_tcp: true, ..Config::default() }, Memory::new("i".into()));
    world.net.udp = 0.0;
    let id = world.submit(get(100));
    assert_eq!(
        (&world.calls[&id].sends[..], world.dials.len()),
        (&[(false, Why::Undiscovered)][..], 0)
    );
    world.wait(id);
    world.change_network("same");
    world.fetch(get(100));
    world.router.retire_connections(world.now());
    assert_eq!(world.fetch(get(100)).sends, [(false, Why::WonRace)]);
    assert_eq!(world.dials.last().map(|&(_, quic, address)| (quic, address)), Some((false, None)));
}

#[test]
fn an_unread_body_does_not_vouch_for_a_hosts_connection_for_ever() {
    let mut world =
        World::with(Config { host_tcp: true, ..Config::default() }, Memory::new("i".into()));
    let unread = world.submit(get(5_000_000));
    world.pass(500);
    world.pause(unread);
    assert_eq!(world.calls[&unread].sends, [(false, Why::Undiscovered)]);
    world.pass(120_000);
    assert_eq!(world.tcp_dials(), 0);
    assert!(matches!(world.fetch(get(100)).sends[..], [(true, _)]));
    world.resume(unread);
    assert!(world.wait(unread).end.as_ref().unwrap().1.is_ok());
}
