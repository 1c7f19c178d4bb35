use fulmar_route::*;
use http::Method;

use crate::server::{Spec, get};
use crate::world::{RATE, RTT, World, cost};

/// Loss holds HTTP/3 to an eighth of the link, and does not slow TCP.
fn beside_bbr(world: &mut World) {
    (world.net.udp, world.net.loss, world.server.loss_tolerant) = (RATE / 8.0, 0.05, false);
}

fn beside_cubic(world: &mut World) {
    beside_bbr(world);
    world.net.tcp = RATE / 12.0;
}

fn world(network: fn(&mut World)) -> World {
    let mut world = World::new(Mode::Http3);
    network(&mut world);
    world
}

fn on_tcp(world: &World) -> usize {
    world.calls.values().filter(|call| call.sends.last().is_some_and(|send| !send.0)).count()
}

#[test]
fn a_stock_sender_under_loss_is_left_for_its_tcp_whatever_the_workload() {
    for (parallel, etag, most) in
        [(16, true, 115), (1, true, 110), (16, false, 160), (1, false, 110)]
    {
        let percent = cost(320, parallel, &Spec { etag, ..get(45_000) }, beside_bbr);
        assert!(percent <= most, "{parallel} at a time, etag {etag}: {percent}");
    }
}

#[test]
fn one_screen_of_images_is_level_with_a_fast_tcp_and_well_ahead_of_a_slow_one() {
    for parallel in [1, 5, 24] {
        let [bbr, cubic] =
            [beside_bbr, beside_cubic].map(|it| cost(24, parallel, &get(45_000), it));
        assert!(bbr <= 110 && cubic <= 85, "{parallel} at a time: {bbr} and {cubic}");
    }
}

#[test]
fn no_image_is_fetched_twice_even_on_a_slow_link() {
    let slow = |world: &mut World| (world.net.link, world.server.loss_tolerant) = (40e3, false);
    for network in [beside_bbr, beside_cubic, slow] {
        let mut world = world(network);
        world.run(100, 5, &get(45_000));
        assert_eq!((world.shadow_bytes, on_tcp(&world) > 0), (0, true));
    }
}

#[test]
fn a_clear_win_for_tcp_is_remembered_for_that_network_alone() {
    let mut world = world(beside_bbr);
    world.run(24, 5, &get(45_000));
    let mut world = world.restart(Mode::Http3);
    assert_eq!(world.fetch(get(45_000)).sends, [(false, Why::Faster)]);
    world.change_network("other");
    assert_eq!(world.fetch(get(45_000)).sends, [(true, Why::Hint)]);
}

#[test]
fn without_loss_the_spare_connection_is_unused_and_is_not_opened_again() {
    let mut world = world(|world| world.server.loss_tolerant = false);
    world.run(24, 5, &get(45_000));
    assert_eq!((world.tcp_dials(), on_tcp(&world)), (1, 0));
    let mut world = world.restart(Mode::Http3);
    world.run(24, 5, &get(45_000));
    assert_eq!(world.tcp_dials(), 0);
}

#[test]
fn loss_that_shows_during_a_comparison_does_not_wait_for_its_end() {
    let mut world = world(beside_bbr);
    world.net.loss = 0.0;
    let ids = Vec::from_iter((0..24).map(|_| world.submit(get(80_000))));
    world.pass(3000);
    world.net.loss = 0.05;
    let took = ids.into_iter().map(|id| world.wait(id).took()).max().unwrap();
    assert!(took < 6000, "{took}");
}

#[test]
fn a_sender_that_keeps_its_rate_under_loss_is_left_alone() {
    let mut world = world(beside_bbr);
    world.net.udp = RATE;
    let ids = Vec::from_iter((0..24).map(|_| world.submit(get(80_000))));
    world.net.loss = 0.0;
    world.pass(1000);
    world.net.loss = 0.05;
    ids.into_iter().for_each(|id| _ = world.wait(id));
    assert_eq!(on_tcp(&world), 0);
}

#[test]
fn a_body_whose_rest_tcp_does_not_bring_goes_on_over_http3() {
    let troubles: [fn(&mut World); 4] = [
        |world| world.server.refuses_ranges = true,
        |world| world.server.version += 1,
        |world| world.net.tcp = 0.0,
        |world| world.kill(*world.conns.iter().find(|(_, conn)| !conn.quic).unwrap().0),
    ];
    for trouble in troubles {
        let mut world = world(beside_bbr);
        let ids = Vec::from_iter((0..12).map(|_| world.submit(get(100_000))));
        while on_tcp(&world) == 0 && world.pending > 0 {
            world.tick();
        }
        trouble(&mut world);
        ids.into_iter().for_each(|id| _ = world.wait(id).took());
        assert!(world.calls.values().any(|call| call.sends.len() == 2));
    }
}

#[test]
fn after_one_refusal_no_more_bodies_are_moved() {
    let mut world = world(beside_bbr);
    world.server.refuses_ranges = true;
    world.run(60, 5, &get(45_000));
    let moved = world.calls.values().filter(|call| call.sends.len() > 1).count();
    assert!((1..=5).contains(&moved), "{moved}");
}

#[test]
fn a_driver_with_no_way_back_shares_only_new_requests() {
    let config = Config { mode: Mode::Http3, host_tcp: true, ..Config::default() };
    let mut world = World::with(config, Memory::new("install".into()));
    beside_bbr(&mut world);
    world.run(60, 5, &get(45_000));
    assert!(on_tcp(&world) > 40 && world.calls.values().all(|call| call.sends.len() == 1));
}

#[test]
fn few_bodies_that_cannot_move_are_risked_on_http3() {
    for spec in [Spec { etag: false, ..get(45_000) }, Spec { sized: false, ..get(45_000) }] {
        let mut world = world(beside_bbr);
        world.run(24, 24, &spec);
        assert_eq!(on_tcp(&world), 18);
    }
}

#[test]
fn with_tcp_cut_off_they_all_go_over_http3_and_soon() {
    let mut world = world(|world| (world.server.loss_tolerant, world.net.tcp) = (false, 0.0));
    let think = std::time::Duration::from_secs(30);
    world.fetch(Spec { etag: false, ..get(45_000) });
    (0..6).for_each(|_| _ = world.submit(Spec { think, ..get(100) }));
    assert!(world.fetch(get(100)).took() < 1600 && on_tcp(&world) == 0);
}

#[test]
fn a_burst_waits_for_one_head_from_a_stock_server_and_for_none_from_an_edge() {
    let think = std::time::Duration::from_secs(5);
    for (edge, spec, most) in [
        (true, get(100), 2 * RTT + 20),
        (false, get(100), 3 * RTT + 20),
        (false, Spec { think, ..get(100) }, 5000 + 4 * RTT),
    ] {
        let mut world = World::new(Mode::Http3);
        world.server.loss_tolerant = edge;
        let took = world.run(24, 24, &spec);
        assert!(took <= most && on_tcp(&world) == 0, "{took}");
    }
}

#[test]
fn a_host_that_may_have_no_tcp_stack_is_never_asked_to_use_it_for_speed() {
    let config = Config { mode: Mode::Http3, host_tcp: true, compares: false, ..Config::default() };
    let mut world = World::with(config, Memory::new("install".into()));
    beside_bbr(&mut world);
    world.run(100, 24, &get(45_000));
    assert_eq!((world.tcp_dials(), on_tcp(&world)), (0, 0));
}

#[test]
fn small_calls_and_uploads_stay_on_http3() {
    let mut world = world(beside_bbr);
    world.run(50, 2, &get(2000));
    world.run(10, 2, &Spec { method: Method::POST, ..get(45_000) });
    assert_eq!(on_tcp(&world), 0);
}

#[test]
fn a_lone_download_moves_only_if_the_link_has_no_queue() {
    for (queue, moved) in [(0, 1), (100, 0)] {
        let mut world = world(beside_bbr);
        world.net.queue = std::time::Duration::from_millis(queue);
        world.fetch(get(1_000_000));
        assert_eq!(on_tcp(&world), moved);
    }
}

#[test]
fn a_tcp_that_is_refused_is_not_dialled_again_and_again() {
    let mut world = world(beside_bbr);
    world.net.tcp_refused = true;
    world.run(24, 5, &get(45_000));
    assert_eq!(world.tcp_dials(), 1);
}
