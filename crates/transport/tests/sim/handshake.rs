//! How connections start.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use fulmar_link::Link;
use fulmar_transport::{
    Admission, CloseReason, Config, Datagram, Event, Listener, SetupError, Side,
};

use crate::app::{Workload, download};
use crate::measure::quantile;
use crate::tls;
use crate::world::{Network, SERVER, World, ms};

fn network() -> Network {
    Network::new(50.0, 50.0, ms(100))
}

fn listener(chain_len: usize) -> Listener {
    Listener::new(tls::server(chain_len), Config::default()).unwrap()
}

fn serve(network: &Network, seed: u64, listener: Listener) -> World {
    let mut world = World::new(network, seed);
    world.add_flow(&Config::default(), listener);
    world.connect(0, download(2000));
    world
}

/// As when it waits for a slow check of the certificates, or for the CPU.
#[test]
fn a_client_may_be_held_up_at_any_point_of_the_handshake() {
    for held_at in 95..140 {
        let mut world = serve(&Network::new(2.0, 2.0, ms(100)), 0, listener(8));
        world.run(ms(held_at), |_| false);
        world.now += ms(1000);
        world.finish();
    }
}

#[test]
fn heavy_loss_rarely_costs_a_round_trip() {
    for chain_len in [1, 8] {
        let time =
            |seed| serve(&network().loss(0.2), seed, listener(chain_len)).finish().as_secs_f64();
        let times: Vec<_> = (0..100).map(time).collect();
        assert!(quantile(times.clone(), 0.5) <= 0.25 && quantile(times, 0.9) <= 0.5, "{chain_len}");
    }
}

#[test]
fn a_resumed_connection_answers_in_one_round_trip() {
    let mut world = serve(&network(), 0, listener(1));
    assert!(world.finish() >= ms(200));
    world.run_for(ms(500));
    world.connect(0, download(30_000));
    assert!(world.finish() <= ms(120));
    assert!(world.client().connection().early_data_accepted());
    let suite = world.client().connection().cipher_suite();
    assert_eq!(suite, Some(rustls::CipherSuite::TLS13_AES_256_GCM_SHA384));
}

/// The server has spent all that it may send on a reply that never arrived.
#[test]
fn a_resumed_handshake_goes_on_after_an_outage() {
    for (outage, copies) in (52..3000).step_by(150).flat_map(|n| [(ms(n), true), (ms(n), false)]) {
        let network = network().down(|link| link.outages.push(ms(1000)..ms(1000) + outage));
        let listener = Listener::new(tls::server(1), Config::default().copies(copies)).unwrap();
        let mut world = serve(&network, 0, listener);
        world.run_for(ms(1000));
        // Its token no longer proves the client's address.
        world.flows[0].address = ([203, 0, 113, 1], 1).into();
        world.connect(0, download(100_000));
        let time = world.finish();
        assert!(time < outage * 3 + ms(1500), "{outage:?} {copies}: {time:?}");
    }
}

/// Loses the next `count` datagrams that `chosen` picks.
fn lose(world: &mut World, mut count: u32, chosen: impl Fn(Side, &[u8]) -> bool + 'static) {
    world.filter = Box::new(move |side, datagram| {
        let lost = count > 0 && chosen(side, datagram);
        count -= u32::from(lost);
        !lost
    });
}

#[test]
fn a_handshake_outlasts_a_long_run_of_losses_in_any_flight() {
    let flights: [fn(Side, &[u8]) -> bool; 3] = [
        |side, _| side == Side::Client,
        |side, datagram| side == Side::Server && datagram.len() > 200,
        |side, datagram| {
            side == Side::Client && datagram[0] & 0x80 != 0 && handshake_at(datagram).is_some()
        },
    ];
    for (flight, config) in
        flights.into_iter().flat_map(|f| [(f, Config::default()), (f, Config::stock())])
    {
        let mut world = World::start(&network(), 0, &config, download(2000));
        lose(&mut world, 40, flight);
        world.finish();
    }
}

/// Where a Handshake packet starts in this datagram.
fn handshake_at(datagram: &[u8]) -> Option<usize> {
    datagram.windows(5).position(|start| start[0] & 0xf0 == 0xe0 && start[1..] == [0, 0, 0, 1])
}

#[test]
fn a_retry_token_lasts_as_long_as_the_handshake() {
    let mut world = serve(&network(), 0, listener(1).admit(|_| Admission::Retry));
    world.run_for(ms(90));
    world.up = Link::new(network().both(|link| link.outages.push(ms(0)..ms(25_000))).up, 0);
    assert!(world.finish() > ms(24_000));
}

#[test]
fn a_flipped_bit_makes_no_retry_or_version_negotiation() {
    type Flip = fn(Side, &mut [u8]) -> Option<()>;
    let flips: [Flip; 2] = [
        |side, datagram| (side == Side::Server).then(|| datagram[4] ^= 1),
        |side, datagram| {
            handshake_at(datagram)
                .filter(|_| side == Side::Client)
                .map(|start| datagram[start] ^= 0x10)
        },
    ];
    for flip in flips {
        let (mut world, mut flipped) = (serve(&network(), 0, listener(1)), None);
        world.filter = Box::new(move |side, datagram| {
            flipped = flipped.or_else(|| flip(side, datagram));
            true
        });
        world.finish();
    }
}

#[test]
fn a_window_full_of_early_data_does_not_hold_up_the_handshake() {
    let mut world = World::start(&network(), 0, &Config::stock(), download(1));
    world.finish();
    world.run_for(ms(500));
    // The server can acknowledge 0-RTT only in 1-RTT packets.
    world.filter = Box::new(|side, datagram| side == Side::Client || datagram[0] & 0x80 != 0);
    world.connect(0, Workload { up: 100_000, ..download(1) });
    world.run_for(ms(200));
    assert!(!world.server().connection().is_handshaking());
}

#[test]
fn refused_early_data_is_announced_before_the_connection() {
    let mut world = serve(&network(), 0, listener(1));
    world.finish();
    world.run_for(ms(500));
    world.server().endpoint.set_listener(listener(1));
    world.connect(0, download(30_000));
    world.finish();
    let events: Vec<_> =
        world.client().app().events.iter().map(|(_, event)| event.clone()).collect();
    assert_eq!(events, [Event::EarlyDataRejected, Event::Connected]);
    assert_eq!(world.client().stats().packets_lost, 0);
}

#[test]
fn a_refused_upload_that_filled_the_send_buffer_is_sent_again() {
    let mut world = World::new(&network(), 0);
    world.add_flow(&Config::default().send_buffer(100_000), listener(1));
    for _ in 0..2 {
        world.connect(0, Workload { up: 1_000_000, ..download(1) });
        world.finish();
        world.server().endpoint.set_listener(listener(1));
    }
    assert_eq!(world.client().app().events[0].1, Event::EarlyDataRejected);
}

#[test]
fn an_unproven_address_gets_three_times_what_it_sent() {
    for chain_len in [1, 4, 30] {
        let mut world = World::new(&network().down(|link| link.loss = 1.0), 0);
        world.add_flow(&Config::stock(), listener(chain_len));
        world.connect(0, download(1));
        for _ in 0..500 {
            world.run_for(ms(10));
            let (up, down) = (world.up.counters(), world.down.counters());
            assert!(
                down.sent_bytes - 28 * down.sent <= 3 * (up.delivered_bytes - 28 * up.delivered)
            );
        }
        assert!(world.down.counters().sent >= 3);
    }
}

#[test]
fn a_retry_costs_one_round_trip() {
    let proven = Arc::new(AtomicU32::new(0));
    let count = proven.clone();
    let listener = listener(1).admit(move |arrival| {
        count.fetch_add(arrival.validated.into(), Relaxed);
        Admission::Retry
    });
    assert!((ms(300)..ms(320)).contains(&serve(&network(), 0, listener).finish()));
    assert_eq!(proven.load(Relaxed), 1);
}

#[test]
fn a_refusal_and_a_silent_server_are_told_apart() {
    let mut refused = serve(&network(), 0, listener(1).admit(|_| Admission::Refuse));
    let mut silent = serve(&network().loss(1.0), 0, listener(1));
    assert_eq!((refused.try_finish(), silent.try_finish()), (None, None));
    assert_eq!(refused.client().app().closed, Some(CloseReason::Refused));
    assert_eq!(silent.client().app().closed, Some(CloseReason::TimedOut));
}

#[test]
fn an_unknown_version_is_offered_version_one_if_it_could_start_a_connection() {
    let mut world = World::new(&network(), 0);
    world.add_flow(&Config::default(), listener(1));
    let (now, remote, mut buf) = (world.instant(), world.flows[0].address, Vec::new());
    let mut answer = |len| {
        let mut payload = [&[0xc0, 0x1a, 0x2a, 0x3a, 0x4a, 8][..], &[1; 8], &[0]].concat();
        payload.resize(len, 0);
        let endpoint = &mut world.server().endpoint;
        endpoint.receive(
            now,
            Datagram { remote, local_ip: None, ecn: None, payload: payload[..].into() },
        );
        endpoint.poll_transmit(now, 1, &mut buf).map(|_| buf.clone())
    };
    assert_eq!(answer(1199), None);
    let offer = answer(1200).unwrap();
    assert!(offer[1..5] == [0; 4] && offer.ends_with(&[0, 0, 0, 1]));
}

#[test]
fn a_bad_name_or_address_is_refused_at_once() {
    let mut world = serve(&network(), 0, listener(1));
    let now = world.instant();
    let mut connect = |remote: &str, name| {
        world.client().endpoint.connect(
            now,
            remote.parse().unwrap(),
            name,
            tls::client(),
            &Config::default(),
        )
    };
    assert_eq!(connect(SERVER, "a b"), Err(SetupError::ServerName("a b".into())));
    assert!(matches!(connect("192.0.2.1:0", tls::NAME), Err(SetupError::Address(_))));
}

#[test]
fn connection_ids_bear_the_stamp() {
    let mut world =
        serve(&network(), 0, listener(1).connection_ids(12, |id| id[..2].copy_from_slice(b"id")));
    world.finish();
    world.run_for(ms(200));
    assert_eq!(&world.last_sent[1..3], b"id");
}

#[test]
fn a_released_connection_closes_and_is_freed_at_both_ends() {
    let mut world = serve(&network(), 0, listener(1));
    world.finish();
    let (handle, _) = world.client().apps.pop_last().unwrap();
    world.client().endpoint.release(handle);
    world.run_for(ms(3000));
    let (handle, app) = world.server().apps.pop_last().unwrap();
    assert_eq!(app.closed, Some(CloseReason::Application { code: 0, reason: String::new() }));
    world.server().endpoint.release(handle);
    world.run_for(ms(1));
    assert_eq!(
        (world.client().endpoint.connections(), world.server().endpoint.connections()),
        (0, 0)
    );
}
