//! What the router does for a driver that has a second link.

use fulmar_route::*;

use crate::server::{Spec, get};
use crate::world::{RATE, World};

#[test]
fn a_body_that_can_be_resumed_leaves_a_silent_tcp_connection() {
    for (has_metered, etag, moves) in
        [(true, true, true), (true, false, false), (false, true, false)]
    {
        let config = Config { has_metered, ..Config::default() };
        let mut world = World::with(config, Memory::new("install".into()));
        let id = world.submit(Spec { etag, ..get(5_000_000) });
        world.pass(1000);
        let rate = std::mem::replace(&mut world.net.tcp, 0.0);
        world.pass(1600);
        assert_eq!(world.calls[&id].sends.iter().any(|(quic, _)| *quic), moves);
        world.net.tcp = rate;
        assert!(world.wait(id).end.as_ref().unwrap().1.is_ok());
    }
}

fn two_links(host_tcp: bool) -> World {
    let config = Config { has_metered: true, host_tcp, mode: Mode::Http3, ..Config::default() };
    World::with(config, Memory::new("install".into()))
}

#[test]
fn gets_that_were_shared_with_tcp_return_to_http3_when_its_link_dies() {
    let mut world = two_links(false);
    (world.net.udp, world.net.loss, world.server.loss_tolerant) = (RATE / 8.0, 0.05, false);
    world.run(4, 1, &get(45_000));
    world.net.tcp = 0.0;
    let id = world.submit(get(45_000));
    world.pass(2500);
    let call = &world.calls[&id];
    assert_eq!(call.sends.iter().map(|(quic, _)| *quic).collect::<Vec<_>>(), [false, true]);
    assert!(call.end.as_ref().unwrap().1.is_ok());
}

#[test]
fn a_connection_that_cannot_move_is_replaced_and_http3_is_not_blamed() {
    for host_tcp in [false, true] {
        let mut world = two_links(host_tcp);
        world.fetch(get(1000));
        world.conns.values_mut().for_each(|conn| conn.stranded = true);
        world.net.tcp = 0.0;
        let id = world.submit(get(1000));
        world.pass(2500);
        assert!(world.calls[&id].end.as_ref().unwrap().1.is_ok());
        assert_eq!(world.fetch(get(1000)).sends, [(true, Why::Hint)]);
    }
}
