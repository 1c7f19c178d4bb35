//! What an application can tell of its upload.

use fulmar_transport::{Config, StreamId};

use crate::app::{Workload, download};
use crate::world::{Network, World, ms};

fn upload(network: &Network, bytes: u64) -> World {
    let mut world = World::light(network, 0);
    world.join(&Config::default(), Workload { up: bytes, ..download(1) });
    world
}

#[test]
fn writes_stay_close_to_what_a_slow_link_has_carried() {
    let mut world = upload(&Network::new(2.0, 0.4, ms(200)), 600_000);
    world.run_for(ms(500));
    while !world.client().app().is_done() {
        let ahead = world.client().app().written().saturating_sub(world.server().app().received);
        // The first window is a guess, and the later ones are measured.
        let most = if world.now < ms(4000) { 150_000 } else { 75_000 };
        assert!(ahead <= most, "{ahead} at {:?}", world.now);
        world.run_for(ms(100));
    }
}

#[test]
fn a_short_buffer_still_fills_the_link() {
    for (mbit, rtt, loss) in [(0.4, 200, 0.0), (5.0, 100, 0.05), (50.0, 40, 0.0)] {
        let (network, up) = (Network::new(50.0, mbit, ms(rtt)).loss(loss), (mbit * 1e6) as u64);
        let floor = network.floor(Workload { up, ..download(1) });
        let took = upload(&network, up).finish();
        assert!(took <= floor.mul_f64(1.2), "{mbit}: {took:?} against {floor:?}");
    }
}

#[test]
fn uptake_is_seen_while_a_streams_own_data_is_acknowledged() {
    let mut world = upload(&Network::new(2.0, 0.1, ms(200)), 100_000);
    let uptake = |world: &mut World| world.client().connection().last_uptake(StreamId(0));
    world.run_for(ms(1000));
    while world.server().app().received < 90_000 {
        assert!(world.instant() - uptake(&mut world).unwrap() < ms(1000));
        world.run_for(ms(100));
    }
    world.server().apps.values_mut().for_each(|app| app.paused = true);
    world.run_for(ms(3000));
    let last = uptake(&mut world).unwrap();
    world.client().connection().ping();
    world.repeat();
    world.run_for(ms(2000));
    assert!(world.client().connection().last_uptake(StreamId(4)) > Some(last));
    assert_eq!(uptake(&mut world), Some(last));
}
