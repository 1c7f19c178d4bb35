//! A device that loses its network, or a part of it.

use fulmar_route::*;

use crate::server::{Spec, get, post};
use crate::world::{RTT, World};

#[test]
fn offline_every_call_fails_at_once_and_the_first_after_it_has_http3() {
    for (first, lookup_fails) in [(get(100), false), (post(), false), (get(100), true)] {
        let mut world = World::new(Mode::Http3);
        world.fetch(get(100));
        let online = world.net.clone();
        world.net.no_route = [true; 2];
        if lookup_fails {
            world.net.dns = Err("no network".into());
        }
        world.pass(1000);
        for spec in [first.clone(), get(100), post()] {
            let began = world.elapsed;
            world.fetch(spec).failure();
            assert!((world.elapsed - began).as_millis() <= 150);
        }
        world.net = online;
        // TCP's success so soon after HTTP/3's failure is no evidence against it.
        world.router.set_enabled(world.now(), false);
        world.fetch(get(100)).took();
        world.router.set_enabled(world.now(), true);
        world.fetch(get(100)).took();
        world.pass(1000);
        assert_eq!(world.fetch(post()).sends, [(true, Why::Hint)]);
    }
}

#[test]
fn a_download_outlasts_a_spell_with_no_route() {
    let mut world = World::new(Mode::Http3);
    let id = world.submit(get(2_000_000));
    world.pass(1000);
    world.net.no_route = [true; 2];
    world.pass(5000);
    world.net.no_route = [false; 2];
    assert_eq!(world.wait(id).sends, [(true, Why::Hint)]);
}

#[test]
fn on_a_network_with_only_ipv6_the_name_is_looked_up_again_and_http3_goes_on() {
    for (mode, told) in [(Mode::Http3, true), (Mode::Http3, false), (Mode::Http3Only, true)] {
        let undisturbed = World::new(mode).fetch(get(2_000_000)).took();
        let mut world = World::new(mode);
        let id = world.submit(get(2_000_000));
        world.pass(1000);
        world.net.no_route = [true, false];
        world.net.dns = Ok(vec!["64:ff9b::c000:201".parse().unwrap()].into());
        if told {
            world.change_network("only IPv6");
        }
        let call = world.wait(id);
        assert!(call.took() <= undisturbed + 6 * RTT, "{call:?}");
        assert!(call.sends.iter().all(|(quic, _)| *quic), "{call:?}");
        assert!(world.fetch(post()).sends[0].0);
    }
}

#[test]
fn a_call_beside_a_long_poll_fails_as_soon() {
    for millis in [20_100, 20_600] {
        let mut world = World::new(Mode::Http3);
        world.submit(Spec { think: std::time::Duration::from_secs(60), ..get(100) });
        world.pass(millis);
        world.net.no_route = [true; 2];
        world.pass(5);
        let began = world.elapsed;
        world.fetch(post()).failure();
        assert!((world.elapsed - began).as_millis() <= 150);
    }
}
