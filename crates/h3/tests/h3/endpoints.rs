//! Two endpoints over the real transport, counting flights.

#![allow(deprecated, reason = "rustls deprecates ring for its lack of post-quantum key exchange")]

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fulmar_h3::{ALPN, Closed, Code, Endpoint, Event, Limits, Part, RequestId};
use fulmar_transport::{CloseReason, Config, Datagram, Handle, Listener};
use rustls::crypto::ring::default_provider;
use rustls::pki_types::PrivateKeyDer;

use crate::memory::{request, response};

const ONE_WAY: Duration = Duration::from_millis(20);

pub(crate) fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

pub(crate) struct World {
    pub(crate) now: Instant,
    pub(crate) identity: rcgen::CertifiedKey<rcgen::KeyPair>,
    pub(crate) tls: Arc<rustls::ClientConfig>,
    pub(crate) client: Endpoint,
    pub(crate) server: Endpoint,
    /// Whether each request that the server saw was early.
    served: Vec<bool>,
}

impl World {
    pub(crate) fn new() -> Self {
        let identity = rcgen::generate_simple_self_signed(["example.com".to_owned()]).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(identity.cert.der().clone()).unwrap();
        let mut tls = rustls::ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        tls.alpn_protocols = vec![ALPN.to_vec()];
        tls.enable_early_data = true;
        let server = Endpoint::server(listener(&identity), [2; 32]);
        let client = Endpoint::client([1; 32]);
        Self { now: Instant::now(), identity, tls: tls.into(), client, server, served: Vec::new() }
    }

    pub(crate) fn connect(&mut self) -> Handle {
        let tls = self.tls.clone();
        self.client.connect(self.now, address(443), "example.com", tls, &Config::stock()).unwrap()
    }

    fn ask(&mut self, handle: Handle, method: &str) -> RequestId {
        let mut connection = self.client.connection(handle).unwrap();
        let id = connection.send_request(&request(method, "/")).unwrap();
        connection.finish(id).unwrap();
        id
    }

    /// The client's flight, and the server's answer to it.
    pub(crate) fn round_trip(&mut self) {
        carry(&mut self.now, &mut self.client, &mut self.server, address(5000));
        while let Some((handle, event)) = self.server.poll_event() {
            if let (Event::Request(id, _), Some(mut h3)) = (event, self.server.connection(handle)) {
                self.served.push(h3.is_early(id));
                let _ = h3.send_response(id, &response(200)).and_then(|()| h3.finish(id));
                h3.release(id);
            }
        }
        carry(&mut self.now, &mut self.server, &mut self.client, address(443));
    }

    /// Round trips from a new connection to a response, and whether the request was early.
    pub(crate) fn fetch(&mut self, method: &str) -> (usize, bool) {
        let handle = self.connect();
        let id = self.ask(handle, method);
        let trips = (1..9).find(|_| {
            self.round_trip();
            let part = self.client.connection(handle).unwrap().read(id).unwrap();
            matches!(part, Some(Part::Response(_)))
        });
        // Tickets follow the handshake.
        self.round_trip();
        (trips.unwrap(), self.client.connection(handle).unwrap().is_early(id))
    }
}

/// Each has a ticket store of its own.
pub(crate) fn listener(identity: &rcgen::CertifiedKey<rcgen::KeyPair>) -> Listener {
    listener_with(identity, Config::stock())
}

pub(crate) fn listener_with(
    identity: &rcgen::CertifiedKey<rcgen::KeyPair>,
    config: Config,
) -> Listener {
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let builder = rustls::ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let mut tls = builder.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    tls.alpn_protocols = vec![ALPN.to_vec()];
    tls.max_early_data_size = u32::MAX;
    Listener::new(tls.into(), config).unwrap()
}

fn carry(now: &mut Instant, from: &mut Endpoint, to: &mut Endpoint, remote: SocketAddr) {
    from.handle_timeout(*now);
    let mut buf = Vec::new();
    while from.poll_transmit(*now, 1, &mut buf).is_some() {
        let datagram = Datagram { remote, local_ip: None, ecn: None, payload: buf[..].into() };
        to.receive(*now + ONE_WAY, datagram);
    }
    *now += ONE_WAY;
}

#[test]
fn a_reply_takes_two_round_trips_cold_and_one_resumed() {
    let mut world = World::new();
    assert_eq!(world.fetch("GET"), (2, false));
    assert_eq!(world.fetch("GET"), (1, true));
    assert_eq!(world.fetch("POST"), (2, false));
    assert_eq!(world.served, [false, true, false]);
}

#[test]
fn rejected_early_data_costs_no_more_than_a_cold_start() {
    let mut world = World::new();
    world.fetch("GET");
    world.server.set_listener(listener(&world.identity));
    assert_eq!(world.fetch("GET"), (2, false));
    assert_eq!(world.served, [false, false]);
}

#[test]
fn the_servers_settings_come_with_its_first_flight() {
    let mut world = World::new();
    world.server.set_limits(Limits { field_section: 100, ..Limits::default() });
    let handle = world.connect();
    world.round_trip();
    let sent = world.client.connection(handle).unwrap().send_request(&request("GET", "/"));
    assert_eq!(sent, Err(fulmar_h3::Error::FieldsTooLarge(100)));
}

#[test]
fn a_client_that_resets_too_fast_is_closed() {
    for (resets, closed) in [(20, false), (21, true)] {
        let mut world = World::new();
        world.server.set_limits(Limits { resets_per_second: 20, ..Limits::default() });
        let handle = world.connect();
        world.round_trip();
        for _ in 0..resets {
            let id = world.ask(handle, "GET");
            world.client.connection(handle).unwrap().release(id);
        }
        world.round_trip();
        let code =
            std::iter::from_fn(|| world.client.poll_event()).find_map(|event| match event.1 {
                Event::Closed(Closed::Transport(CloseReason::Application { code, .. })) => {
                    Some(code)
                }
                _ => None,
            });
        assert_eq!(code.map(Code), closed.then_some(Code::H3_EXCESSIVE_LOAD));
    }
}
