use fulmar_route::*;

use crate::server::get;
use crate::world::World;

fn why(world: &mut World) -> Why {
    world.fetch(get(200_000)).sends[0].1
}

#[test]
fn alt_svc_moves_the_next_request_to_http3_and_outlives_the_process() {
    let mut world = World::new(Mode::Discover);
    assert_eq!(world.fetch(get(200_000)).sends, [(false, Why::Undiscovered)]);
    assert_eq!(world.fetch(get(100)).sends, [(true, Why::AltSvc)]);
    let mut world = world.restart(Mode::Discover);
    assert_eq!(world.fetch(get(100)).sends, [(true, Why::AltSvc)]);
    assert_eq!(world.tcp_dials(), 0);
}

#[test]
fn alt_svc_is_recorded_but_not_used_when_tcp_is_forced() {
    let mut world = World::new(Mode::TcpOnly);
    assert_eq!([why(&mut world), why(&mut world)], [Why::Forced; 2]);
    assert_eq!(world.quic_dials(), 0);
    assert_eq!(why(&mut world.restart(Mode::Discover)), Why::AltSvc);
}

#[test]
fn an_alternative_ends_when_it_expires_or_is_cleared() {
    for (later, wait) in [(None, 61_000), (Some("clear"), 0)] {
        let mut world = World::new(Mode::Discover);
        world.server.alt_svc = Some(r#"h3=":443"; ma=60"#);
        why(&mut world);
        world.server.alt_svc = later;
        assert_eq!(why(&mut world), Why::AltSvc);
        world.pass(wait);
        assert_eq!(why(&mut world), Why::Undiscovered);
    }
}

#[test]
fn only_a_persistent_alternative_holds_on_another_network() {
    for (header, expected) in
        [(r#"h3=":443""#, Why::Undiscovered), (r#"h3=":443"; persist=1"#, Why::AltSvc)]
    {
        let mut world = World::new(Mode::TcpOnly);
        world.server.alt_svc = Some(header);
        why(&mut world);
        let mut world = world.restart(Mode::Discover);
        world.change_network("other");
        assert_eq!(why(&mut world), expected);
    }
}

#[test]
fn a_privileged_origin_is_not_moved_to_an_unprivileged_port() {
    let mut world = World::new(Mode::Discover);
    world.server.alt_svc = Some(r#"h3=":8443", h3="alt.example:444""#);
    why(&mut world);
    let ports: Vec<_> = world.dials.iter().map(|(.., address)| address.unwrap().port()).collect();
    assert_eq!(ports, [443, 444]);
}

#[test]
fn an_https_record_gives_the_first_request_http3() {
    let mut world = World::new(Mode::Discover);
    let record = |priority, port, alpn: &str| {
        let mut record = HttpsRecord::default();
        (record.priority, record.port, record.alpn) = (priority, Some(port), vec![alpn.into()]);
        record
    };
    world.net.dns.as_mut().unwrap().https =
        vec![record(3, 3, "h3"), record(1, 1, "h2"), record(2, 2, "h3")];
    assert_eq!(world.fetch(get(100)).sends, [(true, Why::HttpsRecord)]);
    assert_eq!(world.dials, [(0, true, Some("192.0.2.1:2".parse().unwrap()))]);
}

#[test]
fn a_name_that_the_hosts_stack_may_hide_is_never_shown_over_http3() {
    for mode in [Mode::Discover, Mode::Http3] {
        let config = fulmar_route::Config {
            mode,
            host_tcp: true,
            https_records: true,
            ..Default::default()
        };
        let mut world = World::with(config, fulmar_route::Memory::new("i".into()));
        // An address needs no lookup of its own.
        world.server.alt_svc = Some(r#"h3="192.0.2.7:443"; ma=86400"#);
        let mut record = HttpsRecord::default();
        (record.priority, record.ech) = (1, true);
        world.net.dns.as_mut().unwrap().https = vec![record];
        for _ in 0..3 {
            world.fetch(get(100));
            assert_eq!((why(&mut world), world.quic_dials()), (Why::Ech, 0));
            world.pass(100_000);
        }
        world.net.dns.as_mut().unwrap().https.clear();
        world.fetch(get(100));
        world.fetch(get(100));
        assert_eq!(world.quic_dials(), 1);
    }
}

#[test]
fn a_421_sends_even_a_post_to_the_origin_itself() {
    let mut world = World::new(Mode::Http3);
    world.server.misdirected = true;
    let call = world.fetch(crate::server::post());
    assert_eq!((call.status.unwrap().as_u16(), call.runs, call.sends.len()), (200, 1, 2));
    assert_eq!(why(&mut world), Why::Broken);
}

#[test]
fn the_kill_switch_holds_from_the_next_request_and_spares_the_one_in_flight() {
    let mut world = World::new(Mode::Http3Only);
    let first = world.submit(get(2_000_000));
    world.pass(500);
    world
        .router
        .set_policy(world.now(), Policy::parse(br#"{"version": 1, "kill": true}"#).unwrap());
    assert_eq!(world.fetch(get(100)).sends, [(false, Why::Policy)]);
    assert_eq!(world.wait(first).sends, [(true, Why::Forced)]);
    assert!(world.conns.values().all(|conn| !conn.quic));
}

#[test]
fn a_change_of_arm_gets_a_connection_with_that_arms_repair() {
    let mut world = World::new(Mode::Http3);
    why(&mut world);
    let policy = Policy::parse(br#"{"version": 1, "default": "http3-no-repair"}"#).unwrap();
    world.router.set_policy(world.now(), policy);
    why(&mut world);
    assert_eq!(
        world.conns.values().map(|conn| (conn.quic, conn.repair)).collect::<Vec<_>>(),
        [(true, false)]
    );
}

#[test]
fn only_a_change_of_alternatives_is_saved_urgently() {
    let mut world = World::new(Mode::Discover);
    for (alt_svc, saves) in
        [(r#"h3=":443""#, 1), (r#"h3=":443""#, 1), (r#"h3=":444""#, 2), ("clear", 3)]
    {
        world.server.alt_svc = Some(alt_svc);
        world.fetch(get(100));
        assert!(world.router.snapshot().is_some());
        assert_eq!(world.urgent_saves, saves, "{alt_svc}");
    }
}
