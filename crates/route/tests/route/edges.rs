//! HTTP/3 only with Fulmar edges.

use fulmar_route::*;

use crate::server::get;
use crate::world::{RTT, World};

fn world(mode: Mode, is_edge: bool, memory: Memory) -> World {
    let mut world = World::with(Config { mode, edges_only: true, ..Config::default() }, memory);
    (world.server.loss_tolerant, world.server.early_data) = (is_edge, true);
    world
}

fn fresh() -> Memory {
    Memory::new("install".into())
}

#[test]
fn another_server_gets_one_handshake_a_day_and_no_request() {
    for mode in [Mode::Discover, Mode::Http3] {
        let mut first = world(mode, false, fresh());
        assert!(matches!(first.fetch(get(200_000)).sends[..], [(false, _)]));
        assert_eq!(first.fetch(get(100)).sends, [(false, Why::NotAnEdge)]);
        assert_eq!(first.quic_dials(), 1);

        let stored = Memory::parse(&first.router.snapshot().unwrap().to_json()).unwrap();
        for (hours, dials) in [(23, 0), (25, 1)] {
            let mut next = world(mode, false, stored.clone());
            next.elapsed = std::time::Duration::from_secs(hours * 3600);
            let call = next.fetch(get(100));
            assert!(matches!(call.sends[..], [(false, _)]) && call.took() < 3 * RTT + 20);
            assert_eq!(next.quic_dials(), dials);
        }
    }
}

#[test]
fn an_edge_gets_http3_and_once_it_is_known_early_data_too() {
    let mut world = world(Mode::Http3, true, fresh());
    for round_trips in [2, 1] {
        let call = world.fetch(get(100));
        assert_eq!((&call.sends[..], call.took() / RTT), (&[(true, Why::Hint)][..], round_trips));
        world.pass(40_000);
    }
}

#[test]
fn a_mode_that_allows_nothing_else_outranks_it() {
    assert_eq!(world(Mode::Http3Only, false, fresh()).fetch(get(100)).sends, [(true, Why::Forced)]);
}
