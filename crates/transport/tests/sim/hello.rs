//! A hello that a post-quantum key has spread over two datagrams.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use fulmar_transport::{Admission, Config, Datagram, Listener, Side};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};

use crate::app::download;
use crate::tls;
use crate::world::{Network, World, ms};

/// Certificates in a chain of over 4 KB.
const LONG_CHAIN: usize = 15;

const ADMISSIONS: [(Admission, u32); 2] = [(Admission::Accept, 0), (Admission::Retry, 1)];

/// A client that has yet to connect, or one that has a ticket and is at an address that is unproven.
fn world(config: &Config, admission: Admission, resumed: bool) -> World {
    let mut world = World::new(&Network::new(50.0, 50.0, ms(100)), 0);
    let listener = Listener::new(tls::server(LONG_CHAIN), config.clone()).unwrap();
    world.add_flow(
        config,
        listener.admit(move |arrival| match arrival.validated {
            true => Admission::Accept,
            false => admission,
        }),
    );
    if resumed {
        world.connect(0, download(1));
        world.run_for(ms(1000));
        world.flows[0].address = ([203, 0, 113, 1], 1).into();
    }
    world
}

fn is_initial(side: Side, datagram: &[u8]) -> bool {
    side == Side::Client && datagram[0] & 0xf0 == 0xc0
}

fn round_trips(time: Duration) -> u32 {
    (time.as_secs_f64() / 0.1).round() as u32
}

#[test]
fn losing_either_datagram_or_both_costs_no_round_trip() {
    for (admission, retries) in ADMISSIONS {
        for resumed in [false, true] {
            for lost in [[false, false], [true, false], [false, true], [true, true]] {
                let mut world = world(&Config::default(), admission, resumed);
                // After a Retry it is the second hello, which has a new connection ID, that suffers.
                let (mut ids, mut fates) = (Vec::new(), lost.into_iter());
                world.filter = Box::new(move |side, datagram| {
                    if !is_initial(side, datagram) {
                        return true;
                    }
                    ids.push(datagram[6..14].to_vec());
                    retries == 1 && ids.first() == ids.last() || fates.next() != Some(true)
                });
                world.connect(0, download(2000));
                let time = world.finish();
                let case = format!("{admission:?}, resumed {resumed}, lost {lost:?}: {time:?}");
                assert_eq!(round_trips(time), 2 + retries - u32::from(resumed), "{case}");
            }
        }
    }
}

/// There are no copies here to hide a fault.
#[test]
fn the_datagrams_may_come_in_either_order_and_make_one_connection() {
    for (admission, retries) in ADMISSIONS {
        for order in [&[0, 1][..], &[1, 0], &[1, 1, 0, 0]] {
            let mut world = world(&Config::default().copies(false), admission, false);
            let hello = Rc::new(RefCell::new(Vec::new()));
            let kept = hello.clone();
            world.filter = Box::new(move |_, datagram| {
                kept.borrow_mut().push(datagram.clone());
                false
            });
            world.connect(0, download(2000));
            world.run_for(ms(50));
            world.filter = Box::new(|_, _| true);
            assert_eq!(hello.borrow().len(), 2);

            let (now, remote) = (world.instant(), world.flows[0].address);
            for &index in order {
                let payload = hello.borrow()[index][..].into();
                let datagram = Datagram { remote, local_ip: None, ecn: None, payload };
                world.server().endpoint.receive(now, datagram);
            }
            let time = ms(50) + world.finish();
            assert_eq!(round_trips(time), 2 + retries, "{admission:?} {order:?}: {time:?}");
            assert_eq!(world.server().endpoint.connections(), 1);
        }
    }
}

#[test]
fn only_a_server_with_nothing_but_p256_asks_again_and_only_once() {
    for (group, cold) in
        [(fulmar_tls::X25519MLKEM768, 2), (SECP384R1, 2), (X25519, 2), (SECP256R1, 3)]
    {
        let provider = CryptoProvider { kx_groups: vec![group], ..fulmar_tls::provider() };
        let listener = Listener::new(tls::server_with(provider, 1), Config::default()).unwrap();
        let mut world = World::new(&Network::new(50.0, 50.0, ms(100)), 0);
        world.add_flow(&Config::default(), listener);
        for expected in [cold, 1] {
            world.connect(0, download(2000));
            assert_eq!(round_trips(world.finish()), expected, "{group:?}");
            world.run_for(ms(500));
        }
    }
}
