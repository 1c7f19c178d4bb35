//! Whom a server lets in, and what it keeps for those who never finish or have left.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use fulmar_transport::{Admission, Config, Datagram, Endpoint, Listener, Quic};

use crate::app::download;
use crate::tls;
use crate::world::{Network, SERVER, World, ms};

/// Only a proven address gets in, so a client with no good token takes a round trip more.
fn listener() -> Listener {
    let listener = Listener::new(tls::server(1), Config::default()).unwrap();
    listener.admit(|arrival| if arrival.validated { Admission::Accept } else { Admission::Retry })
}

fn world(listener: Listener) -> World {
    let mut world = World::new(&Network::new(50.0, 50.0, ms(100)), 0);
    world.add_flow(&Config::default(), listener);
    world
}

fn round_trips(time: Duration) -> u32 {
    (time.as_secs_f64() / 0.1).round() as u32
}

/// Proves `remote`, and sends the first half of a hello with as much junk as a handshake keeps.
fn begin_hello(world: &mut World, remote: SocketAddr) {
    let (now, server_address, mut buf) = (world.instant(), SERVER.parse().unwrap(), Vec::new());
    let from = |remote, bytes: &[u8]| Datagram {
        remote,
        local_ip: None,
        ecn: None,
        payload: bytes.into(),
    };
    let mut seed = [9; 32];
    seed[..2].copy_from_slice(&remote.port().to_be_bytes());
    let (mut client, server) = (Endpoint::client(seed), &mut world.server().endpoint);
    client.connect(now, server_address, tls::NAME, tls::client(), &Config::default()).unwrap();
    client.poll_transmit(now, 1, &mut buf).unwrap();
    server.receive(now, from(remote, &buf));
    assert_eq!(server.poll_transmit(now, 1, &mut buf).unwrap().remote, remote);
    client.receive(now, from(server_address, &buf));
    client.poll_transmit(now, 1, &mut buf).unwrap();
    for _ in 0..50 {
        server.receive(now, from(remote, &buf));
        buf[600] = buf[600].wrapping_add(1);
    }
    assert_eq!(server.poll_event(), None);
}

#[test]
fn half_sent_hellos_stay_within_the_limits_and_let_a_real_client_in() {
    const LIMIT: usize = 100;
    const HELD: usize = 4 << 20;
    let mut world = world(listener().max_hellos(LIMIT));
    let ips = [world.flows[0].address.ip(), [203, 0, 113, 1].into(), [203, 0, 113, 2].into()];
    let (mut most_held, mut began) = (0, Duration::ZERO);
    for n in 0..10 * LIMIT {
        if n == 5 * LIMIT {
            world.connect(0, download(2000));
            began = world.now;
        }
        begin_hello(&mut world, (ips[n % 3], n as u16 + 1).into());
        let (real, server) = (usize::from(n >= 5 * LIMIT), &world.server().endpoint);
        assert!((LIMIT.min(n + 1)..=LIMIT + real).contains(&server.connections()), "{n}");
        most_held = server.held_bytes().max(most_held);
        world.run_for(ms(2));
    }
    assert!((HELD - 1500..=HELD).contains(&most_held), "{most_held}");
    assert_eq!(round_trips(world.client().app().finished[0] - began), 3);
}

#[test]
fn a_token_is_honoured_by_another_listener_only_with_the_same_secret() {
    for (secret, expected) in [(1, 2), (2, 3)] {
        let (mut world, date) = (world(listener()), SystemTime::UNIX_EPOCH + ms(1 << 40));
        // Each has tickets of its own, so no handshake resumes.
        for (seed, secret, expected) in [(7, 1, 3), (8, secret, expected)] {
            let listener =
                listener().token_secret(&[secret; 32], world.instant(), date + world.now);
            world.server().endpoint = Endpoint::server(listener, [seed; 32]);
            world.server().apps.clear();
            world.connect(0, download(2000));
            assert_eq!(round_trips(world.finish()), expected, "secret {secret}");
            world.run_for(ms(5000));
        }
    }
}

#[test]
fn once_a_crowd_has_left_ids_are_new_and_tokens_still_good() {
    let ids = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let issued = ids.clone();
    let mut world =
        world(listener().connection_ids(8, move |id| issued.lock().unwrap().push(id.to_vec())));
    for _ in 0..70 {
        world.connect(0, download(1));
        world.finish();
    }
    world.run_for(ms(500));
    assert_eq!(world.server().endpoint.connections(), 70);
    let flow = &mut world.flows[0];
    for host in [&mut flow.client, &mut flow.server] {
        for handle in std::mem::take(&mut host.apps).into_keys() {
            host.endpoint.connection(handle).unwrap().close(0, "");
            host.endpoint.release(handle);
        }
    }
    world.run_for(ms(5000));
    assert_eq!(world.server().endpoint.connections(), 0);

    let before = ids.lock().unwrap().len();
    world.connect(0, download(2000));
    assert_eq!(round_trips(world.finish()), 1);
    let ids = ids.lock().unwrap();
    assert!(ids.len() > before && ids[before..].iter().all(|id| !ids[..before].contains(id)));
}
