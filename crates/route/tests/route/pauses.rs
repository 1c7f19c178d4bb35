//! Bodies that are left unread, as a video feed leaves them.

use fulmar_route::*;

use crate::server::{Spec, get};
use crate::world::{RTT, World};

const VIDEO: u64 = 20_000_000;

fn pause(world: &mut World, count: usize, spec: &Spec) -> Vec<RequestId> {
    let start = |_| {
        let id = world.submit(spec.clone());
        world.pause(id);
        world.pass(500);
        id
    };
    let ids = (0..count).map(start).collect();
    world.pass(5000);
    ids
}

#[test]
fn fifty_paused_downloads_keep_eight_streams_and_each_can_be_finished() {
    for mode in [Mode::Http3, Mode::TcpOnly] {
        let mut world = World::new(mode);
        let ids = pause(&mut world, 50, &get(VIDEO));
        assert_eq!((world.streams(), world.demoted, world.shadow_bytes), (8, 50, 0));
        assert_eq!(world.fetch(get(100)).took() / RTT, 1);
        for (id, sends) in [(ids[0], 2), (ids[49], 1)] {
            world.resume(id);
            let call = world.wait(id);
            assert_eq!((call.received, call.sends.len()), (VIDEO, sends));
        }
    }
}

#[test]
fn a_body_that_cannot_be_resumed_keeps_its_stream_and_needs_no_timer() {
    let mut world = World::new(Mode::Http3);
    let ids = pause(&mut world, 20, &Spec { etag: false, ..get(VIDEO) });
    world.pass(200_000);
    assert_eq!((world.streams(), world.router.poll_timeout()), (20, None));
    world.resume(ids[0]);
    assert_eq!(world.wait(ids[0]).received, VIDEO);
}

#[test]
fn a_long_pause_gives_up_its_connection() {
    let mut world = World::new(Mode::Http3);
    let id = pause(&mut world, 1, &get(VIDEO))[0];
    world.pass(100_000);
    assert_eq!(world.streams(), 1);
    world.pass(60_000);
    assert_eq!((world.conns.len(), world.router.poll_timeout()), (0, None));
    world.resume(id);
    assert_eq!(world.wait(id).received, VIDEO);
}

#[test]
fn slow_readers_are_not_shelved_again_and_again() {
    let mut world = World::new(Mode::Http3);
    let ids = pause(&mut world, 20, &get(VIDEO));
    for _ in 0..10 {
        for &id in &ids {
            world.resume(id);
            world.pause(id);
        }
        world.pass(4000);
    }
    assert!(ids.iter().all(|id| world.calls[id].sends.len() <= 2));
}

#[test]
fn paused_downloads_do_not_use_up_the_connections_of_http1() {
    let mut world = World::new(Mode::TcpOnly);
    world.server.http1 = true;
    pause(&mut world, 10, &Spec { etag: false, ..get(VIDEO) });
    assert!(world.fetch(get(100)).took() / RTT <= 3);
}

#[test]
fn a_request_that_may_expire_keeps_its_stream() {
    let mut world = World::new(Mode::Http3);
    let ids = pause(&mut world, 10, &Spec { may_expire: true, ..get(VIDEO) });
    world.pass(200_000);
    assert_eq!(world.streams(), 10);
    world.resume(ids[0]);
    let call = world.wait(ids[0]);
    assert_eq!((call.received, call.sends.len()), (VIDEO, 1));
}

#[test]
fn past_the_ceiling_the_longest_paused_fail_unless_they_can_be_resumed() {
    let mut world = World::new(Mode::Http3);
    let signed = pause(&mut world, 1, &Spec { may_expire: true, ..get(VIDEO) })[0];
    let ids = pause(&mut world, 65, &Spec { etag: false, ..get(VIDEO) });
    assert_eq!(world.streams(), 64);
    let end = format!("{:?}", world.calls[&ids[0]].end);
    assert!(end.contains("over 256 MiB"), "{end}");
    for (id, sends) in [(signed, 2), (ids[1], 1)] {
        world.resume(id);
        let call = world.wait(id);
        assert_eq!((call.received, call.sends.len()), (VIDEO, sends));
    }
}

#[test]
fn short_answers_with_no_length_can_all_be_read_late() {
    let mut world = World::new(Mode::Http3);
    let ids = pause(&mut world, 70, &Spec { etag: false, sized: false, ..get(1000) });
    world.resume(ids[0]);
    assert_eq!(world.wait(ids[0]).received, 1000);
}
