use fulmar_route::*;

use crate::server::get;
use crate::world::{RATE, World, cost};

fn on_quic(world: &World) -> Vec<bool> {
    world.calls.values().map(|call| call.sends.last().unwrap().0).collect()
}

fn switches(world: &World) -> usize {
    on_quic(world).windows(2).filter(|pair| pair[0] != pair[1]).count()
}

#[test]
fn throttled_udp_is_left_in_the_first_download() {
    let percent = cost(20, 1, &get(2_000_000), |world| world.net.udp = RATE / 10.0);
    assert!(percent <= 106, "{percent}");
}

#[test]
fn a_path_that_passes_pings_and_no_data_is_left_in_mid_body() {
    let mut world = World::new(Mode::Http3);
    let id = world.submit(get(2_000_000));
    world.pass(1000);
    world.net.udp = 1.0;
    assert!(world.wait(id).took() < 7000);
}

#[test]
fn a_link_that_is_slow_for_both_keeps_http3_and_pays_little_for_finding_out() {
    let mut world = World::new(Mode::Http3);
    (world.net.link, world.net.loss) = (RATE / 10.0, 0.2);
    world.run(20, 1, &get(2_000_000));
    assert!(world.calls.values().all(|call| call.sends == [(true, Why::Hint)]));
    assert!((1..20 * 2_000_000 / 200).contains(&world.shadow_bytes), "{}", world.shadow_bytes);
}

#[test]
fn a_fast_link_spends_the_whole_budget_only_if_it_has_room() {
    for (link, switched) in [(RATE, false), (RATE * 10.0, true)] {
        let mut world = World::new(Mode::Http3);
        (world.net.link, world.net.udp) = (link, RATE);
        let on_tcp = !world.fetch(get(20_000_000)).sends.last().unwrap().0;
        assert_eq!((on_tcp, world.shadow_bytes > 320_000), (switched, switched));
    }
}

#[test]
fn a_comparison_that_a_silence_cuts_short_is_soon_held_again() {
    let moments: [fn(&World) -> bool; 2] = [|w| w.tcp_dials() > 0, |w| w.shadow_bytes > 0];
    for has_come in moments {
        let mut world = World::new(Mode::Http3);
        world.net.udp = RATE / 8.0;
        let id = world.submit(get(4_000_000));
        while !has_come(&world) {
            assert!(world.pending > 0);
            world.tick();
        }
        world.net.link = 0.0;
        world.pass(700);
        world.net.link = RATE;
        let took = world.wait(id).took();
        assert!(took < 12_000, "{took}");
    }
}

#[test]
fn short_work_is_never_compared() {
    let mut world = World::new(Mode::Http3);
    world.net.loss = 0.2;
    world.run(16, 1, &get(45_000));
    world.run(2, 1, &get(2_000_000));
    assert_eq!(world.tcp_dials(), 0);
}

#[test]
fn http3_is_tried_again_ever_more_rarely_and_is_taken_back_when_the_throttle_ends() {
    let mut world = World::new(Mode::Http3);
    world.net.udp = RATE / 10.0;
    world.run(700, 1, &get(2_000_000));
    let tries =
        world.calls.values().filter(|call| call.sends[0].0).map(|call| call.began.as_secs() / 60);
    assert_eq!(tries.collect::<Vec<_>>(), [0, 5, 15]);
    world.net.udp = f64::MAX;
    world.run(200, 1, &get(2_000_000));
    assert_eq!((switches(&world), on_quic(&world).last()), (1, Some(&true)));
}

#[test]
fn a_throttle_that_starts_after_http3_has_won_is_still_noticed() {
    let mut world = World::new(Mode::Http3);
    world.run(30, 1, &get(2_000_000));
    assert!(world.shadow_bytes > 0 && switches(&world) == 0);
    world.net.udp = RATE / 10.0;
    let call = world.fetch(get(2_000_000));
    assert!(call.took() < 8000 && !call.sends.last().unwrap().0, "{call:?}");
}

#[test]
fn tcp_is_left_early_when_it_becomes_the_slower_one() {
    let mut world = World::new(Mode::Http3);
    world.net.udp = RATE / 4.0;
    world.run(5, 1, &get(4_000_000));
    world.net.tcp = RATE / 10.0;
    world.run(5, 1, &get(1_000_000));
    assert_eq!((switches(&world), on_quic(&world).last()), (1, Some(&true)));
}

#[test]
fn the_quality_estimate_follows_the_network() {
    let mut world = World::new(Mode::Http3);
    world.net.loss = 0.1;
    world.fetch(get(4_000_000));
    let quality = world.router.quality();
    assert_eq!((quality.rtt(), quality.loss()), (Some(world.net.rtt), Some(0.1)));
    assert!((0.9..1.01).contains(&(quality.download_rate().unwrap() as f64 / RATE)));
    world.change_network("other");
    assert_eq!(world.router.quality().download_rate(), None);
}
