use std::time::Duration;

use fulmar_route::*;
use http::Method;

use crate::server::{Spec, get, post};
use crate::world::{RTT, World};

const SIZE: u64 = 2_000_000;

fn undisturbed(mode: Mode) -> u128 {
    World::new(mode).fetch(get(SIZE)).took()
}

/// UDP dies `after` milliseconds into a request.
fn black_hole(spec: Spec, after: u64) -> (World, RequestId) {
    let mut world = World::new(Mode::Http3);
    let id = world.submit(spec);
    world.pass(after);
    world.net.udp = 0.0;
    (world, id)
}

#[test]
fn a_black_hole_after_the_handshake_or_in_mid_body_costs_under_1500_ms() {
    for after in [RTT as u64, 1000] {
        let (mut world, id) = black_hole(get(SIZE), after);
        let call = world.wait(id);
        assert!(call.took() - undisturbed(Mode::TcpOnly) < 1500, "{call:?}");
        assert_eq!(world.fetch(get(100)).sends, [(false, Why::Broken)]);
    }
}

#[test]
fn a_path_that_died_while_idle_is_noticed_as_soon() {
    let mut world = World::new(Mode::Http3);
    world.fetch(get(100));
    world.pass(5000);
    world.net.udp = 0.0;
    assert!(world.fetch(get(100)).took() < 1500);
}

#[test]
fn a_server_that_ignores_range_is_read_again_from_the_start() {
    let (mut world, id) = black_hole(Spec { ranges: false, ..get(SIZE) }, 1000);
    assert!(world.wait(id).took() > undisturbed(Mode::TcpOnly) + 1500);
}

#[test]
fn two_versions_are_never_joined() {
    let (mut world, id) = black_hole(get(SIZE), 1000);
    world.server.version = 2;
    assert_eq!(world.wait(id).failure().kind, FailureKind::Changed);
}

#[test]
fn what_cannot_move_fails_within_seconds_and_is_not_sent_again() {
    let slow = |spec| Spec { think: Duration::from_secs(2), ..spec };
    let streamed_put = Spec { method: Method::PUT, one_shot: true, ..get(100) };
    for spec in [Spec { etag: false, ..get(SIZE) }, slow(post()), slow(streamed_put)] {
        let (mut world, id) = black_hole(spec, 1000);
        let call = world.wait(id);
        assert_eq!((call.failure().kind, call.sends.len()), (FailureKind::Lost, 1));
        assert!(world.elapsed < Duration::from_secs(6));
    }
}

#[test]
fn r1_a_post_whose_connection_dies_is_an_error_and_ran_once() {
    for mode in [Mode::Http3, Mode::TcpOnly] {
        let mut world = World::new(mode);
        let slow = |method| Spec { method, think: Duration::from_secs(2), ..get(100) };
        let (post, put) = (world.submit(slow(Method::POST)), world.submit(slow(Method::PUT)));
        world.pass(1000);
        world.kill(world.first_connection());
        assert_eq!(world.wait(post).failure().kind, FailureKind::Lost);
        world.wait(put).took();
        assert_eq!((world.calls[&post].runs, world.calls[&put].runs), (1, 2));
    }
}

#[test]
fn a_request_that_keeps_killing_its_connection_is_tried_three_times() {
    let mut world = World::new(Mode::TcpOnly);
    let id = world.submit(Spec { think: Duration::from_secs(5), ..get(100) });
    while world.pending > 0 {
        world.pass(1000);
        world.kill(world.first_connection());
    }
    assert_eq!(world.calls[&id].runs, 3);
}

#[test]
fn an_outage_of_any_length_and_a_slow_server_cause_no_switch() {
    for outage in [500, 1000, 2000, 10_000] {
        let mut world = World::new(Mode::Http3);
        let id = world.submit(get(SIZE * 4));
        world.pass(3000);
        let link = std::mem::replace(&mut world.net.link, 0.0);
        world.pass(outage);
        world.net.link = link;
        assert_eq!(world.wait(id).sends, [(true, Why::Hint)]);
        assert_eq!(
            world.fetch(Spec { think: Duration::from_secs(20), ..get(100) }).sends,
            [(true, Why::Hint)]
        );
    }
}

#[test]
fn r2_a_download_goes_on_over_a_new_network_within_a_few_round_trips() {
    for (mode, trips, sends) in [(Mode::Http3, 0, 1), (Mode::TcpOnly, 3, 2)] {
        let mut world = World::new(mode);
        let id = world.submit(get(SIZE));
        world.pass(1000);
        world.change_network("other");
        let call = world.wait(id);
        assert!(
            call.took() <= undisturbed(mode) + trips * RTT && call.sends.len() == sends,
            "{call:?}"
        );
    }
}

#[test]
fn with_no_fallback_allowed_a_black_hole_opens_no_tcp() {
    let mut world = World::new(Mode::Http3Only);
    let id = world.submit(get(SIZE));
    world.pass(1000);
    world.net.udp = 0.0;
    assert_eq!(world.wait(id).failure().kind, FailureKind::Lost);
    assert_eq!(world.tcp_dials(), 0);
}

fn after_a_restart(spec: Spec) -> (World, RequestId) {
    let mut world = World::new(Mode::Http3);
    world.fetch(get(100));
    world.restart_server();
    world.pass(2000);
    let id = world.submit(spec);
    world.wait(id);
    (world, id)
}

#[test]
fn a_post_to_a_restarted_server_is_sent_again_only_if_its_caller_allows_it() {
    for retry in [Retry::IfUnacknowledged, Retry::Always] {
        let (world, id) = after_a_restart(Spec { retry, ..post() });
        assert!(world.calls[&id].took() < 1000 && world.calls[&id].runs == 1);
        let (world, id) = after_a_restart(Spec { retry, one_shot: true, ..post() });
        assert_eq!(world.calls[&id].failure().kind, FailureKind::Unprocessed);
    }
    let (world, id) = after_a_restart(post());
    assert_eq!((world.calls[&id].failure().kind, world.calls[&id].runs), (FailureKind::Lost, 0));
}

#[test]
fn a_post_that_was_acknowledged_is_sent_again_only_if_it_is_marked_safe() {
    for (retry, runs) in [(Retry::IfUnacknowledged, 1), (Retry::Always, 2)] {
        let (mut world, id) =
            black_hole(Spec { retry, think: Duration::from_secs(2), ..post() }, 1000);
        let call = world.wait(id);
        assert_eq!((call.runs, call.end.as_ref().unwrap().1.is_ok()), (runs, runs == 2));
    }
}

#[test]
fn a_restarted_server_keeps_http3_but_one_that_falls_silent_again_does_not() {
    let (mut world, _) = after_a_restart(get(100));
    world.pass(500);
    assert_eq!(world.fetch(get(100)).sends, [(true, Why::Hint)]);
    world.restart_server();
    world.conns.values_mut().filter(|conn| !conn.quic).for_each(|conn| conn.stranded = false);
    world.fetch(get(100)).took();
    world.pass(500);
    assert_eq!(world.fetch(get(100)).sends, [(false, Why::Broken)]);
}

#[test]
fn a_restart_costs_a_call_less_than_a_second_beyond_what_tcp_would_take() {
    for rtt in [30, 120, 200] {
        let mut world = World::new(Mode::Http3);
        world.net.rtt = Duration::from_millis(rtt);
        world.fetch(get(100));
        world.restart_server();
        world.pass(2000);
        let took = world.fetch(get(100)).took();
        assert!(took < u128::from(3 * rtt + 1000), "{took} ms at {rtt} ms");
    }
}

#[test]
fn a_request_that_went_in_0_rtt_while_tcp_was_refused_can_still_fall_back() {
    let mut world = World::new(Mode::Http3);
    (world.server.early_data, world.net.tcp_refused, world.net.udp) = (true, true, 0.0);
    let id = world.submit(Spec { think: Duration::from_secs(10), ..get(100) });
    world.pass(1000);
    (world.net.tcp_refused, world.net.udp) = (false, f64::MAX);
    world.pass(5000);
    world.net.udp = 0.0;
    assert_eq!(world.wait(id).sends, [(true, Why::Hint), (false, Why::Broken)]);
}

#[test]
fn a_restart_before_a_connections_first_request_keeps_http3() {
    let mut world = World::new(Mode::Discover);
    world.server.alt_svc = Some(r#"h3=":443""#);
    world.fetch(get(100));
    world.pass(1000);
    world.restart_server();
    world.kill(world.first_connection());
    assert_eq!(world.fetch(get(100)).sends, [(true, Why::AltSvc), (false, Why::Broken)]);
    world.pass(500);
    assert_eq!(world.fetch(get(100)).sends, [(true, Why::AltSvc)]);
}
