//! What the router does for a driver that has a second link.

use fulmar_route::*;

use crate::server::{Spec, get};
use crate::world::World;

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
