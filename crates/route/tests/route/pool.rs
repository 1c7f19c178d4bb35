use fulmar_route::*;

use crate::server::{Spec, get, post};
use crate::world::{RTT, World};

#[test]
fn parallel_requests_share_one_connection_until_its_streams_run_out() {
    for (mode, parallel, http1, connections) in [
        (Mode::Http3, 100, false, 1),
        (Mode::Http3, 101, false, 2),
        (Mode::Http3Only, 1000, false, 4),
        (Mode::TcpOnly, 100, false, 1),
        (Mode::TcpOnly, 100, true, 6),
    ] {
        let mut world = World::new(mode);
        world.server.http1 = http1;
        world.run(parallel, parallel, &get(5000));
        assert_eq!(world.dials.len(), connections, "{mode:?} {parallel}");
    }
}

#[test]
fn after_goaway_a_new_connection_takes_what_was_refused_and_the_old_one_finishes() {
    let mut world = World::new(Mode::Http3);
    let running = world.submit(get(500_000));
    world.pass(400);
    let (refused, old) = (world.submit(post()), world.first_connection());
    world.go_away(old);
    let call = world.wait(refused);
    assert_eq!((call.took() / RTT, call.runs, call.sends.len()), (2, 1, 2));
    assert_eq!(world.wait(running).sends.len(), 1);
    assert!(!world.conns.contains_key(&old) && world.conns.len() == 1);
}

#[test]
fn a_preconnect_saves_the_handshake() {
    let mut world = World::new(Mode::Http3);
    world.router.preconnect(world.now(), &Origin::https("a.example", 443).unwrap(), Scope(0));
    world.obey();
    world.pass(1000);
    assert_eq!(world.fetch(post()).took() / RTT, 1);
}

#[test]
fn a_post_after_28_idle_seconds_needs_no_handshake() {
    let mut world = World::new(Mode::Http3);
    world.fetch(get(100));
    world.pass(28_000);
    assert_eq!(world.fetch(post()).took() / RTT, 1);
}

#[test]
fn idle_connections_are_limited_in_number_and_time_and_then_no_timer_is_left() {
    let config = Config { mode: Mode::Http3, max_idle: 2, ..Config::default() };
    let mut world = World::with(config, Memory::new("i".into()));
    for host in ["a.example", "b.example", "c.example"] {
        world.fetch(Spec { host, ..get(100) });
    }
    world.pass(1000);
    assert_eq!(world.conns.len(), 2);
    world.pass(35_000);
    assert_eq!((world.conns.len(), world.router.poll_timeout()), (0, None));
}

#[test]
fn r6_after_a_suspend_the_old_connection_is_not_waited_on() {
    let mut world = World::new(Mode::Http3);
    world.fetch(get(100));
    world.elapsed += std::time::Duration::from_secs(3600);
    assert_eq!((world.fetch(get(100)).took() / RTT, world.quic_dials()), (2, 2));
}
