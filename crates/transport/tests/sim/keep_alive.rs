//! What a quiet connection sends, and that it lives while a response is due.

use std::cell::Cell;
use std::rc::Rc;

use fulmar_transport::{Config, Listener, Side};

use crate::app::download;
use crate::tls;
use crate::world::{Host, Network, World, ms};

/// Starts a download that `side` holds up: a client doesn't read it, or a server doesn't answer.
fn held_up(side: Side, bytes: u64, client: &Config, server: &Config) -> World {
    let mut world = World::new(&Network::new(20.0, 20.0, ms(100)), 0);
    world.add_flow(client, Listener::new(tls::server(1), server.clone()).unwrap());
    world.connect(0, download(bytes));
    world.run(ms(1000), |world| !world.flows[0].server.apps.is_empty());
    host(&mut world, side).apps.values_mut().for_each(|app| app.paused = true);
    world
}

fn host(world: &mut World, side: Side) -> &mut Host {
    if side == Side::Client { world.client() } else { world.server() }
}

fn resume(world: &mut World, side: Side) {
    let now = world.now;
    let Host { endpoint, apps } = host(world, side);
    let (handle, app) = apps.iter_mut().last().unwrap();
    app.resume(now, endpoint.connection(*handle).unwrap());
}

/// How often in the next `seconds` a second with packets follows one without.
fn wakeups(world: &mut World, seconds: u64) -> usize {
    let sent = |world: &World| world.up.counters().sent + world.down.counters().sent;
    let mut second = |_| {
        let before = sent(world);
        world.run_for(ms(1000));
        sent(world) > before
    };
    let busy: Vec<_> = [false].into_iter().chain((0..seconds).map(&mut second)).collect();
    busy.windows(2).filter(|pair| pair == &[false, true]).count()
}

#[test]
fn a_body_that_has_arrived_costs_no_packet_and_can_be_read_after_the_connection_ends() {
    let mut world = held_up(Side::Client, 200_000, &Config::default(), &Config::default());
    world.run_for(ms(2000));
    assert_eq!(wakeups(&mut world, 100), 0);
    assert!(world.client().app().closed.is_some());
    resume(&mut world, Side::Client);
    assert_eq!(world.client().app().received, 200_000);
}

#[test]
fn a_paused_download_and_a_long_poll_cost_one_exchange_in_25_s() {
    for side in [Side::Client, Side::Server] {
        let mut world = held_up(side, 6_000_000, &Config::default(), &Config::default());
        world.run_for(ms(8000));
        let wakeups = wakeups(&mut world, 250);
        assert!((9..=10).contains(&wakeups), "{side:?}: {wakeups}");
        resume(&mut world, side);
        world.finish();
    }
}

#[test]
fn a_response_may_take_longer_than_either_ends_idle_timeout() {
    for seconds in [1, 5, 10] {
        let (short, usual) =
            (Config::default().idle_timeout(ms(seconds * 1000)), Config::default());
        for (client, server) in [(&short, &usual), (&usual, &short)] {
            for side in [Side::Client, Side::Server] {
                let mut world = held_up(side, 6_000_000, client, server);
                world.run_for(ms(100_000));
                resume(&mut world, side);
                world.finish();
            }
        }
    }
}

#[test]
fn a_server_keeps_alive_a_client_that_only_answers() {
    let short = Config::default().idle_timeout(ms(5000));
    let mut world = held_up(Side::Server, 1000, &short, &Config::default());
    world.run_for(ms(8000));
    // Of the client's packets, only the first after each of the server's passes.
    let asked = Rc::new(Cell::new(false));
    world.filter =
        Box::new(move |side, _| asked.replace(side == Side::Server) || side == Side::Server);
    world.run_for(ms(60_000));
    world.filter = Box::new(|_, _| true);
    resume(&mut world, Side::Server);
    world.finish();
}

#[test]
fn an_idle_connection_serves_until_just_before_the_agreed_timeout() {
    for seconds in [5, 30] {
        let server = Config::default().idle_timeout(ms(seconds * 1000));
        let mut world = held_up(Side::Server, 1000, &Config::default(), &server);
        resume(&mut world, Side::Server);
        world.finish();
        let expiring_after = |world: &mut World, idle| {
            world.run_for(ms(idle));
            let now = world.instant();
            world.client().connection().is_expiring(now)
        };
        assert!(!expiring_after(&mut world, seconds * 1000 - 2000));
        world.repeat();
        assert!(world.finish() < ms(150));
        assert!(expiring_after(&mut world, seconds * 1000 - 500));
    }
}
