//! The engine's endpoint: finds a datagram's connection, and makes new ones.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use noq_proto::crypto::rustls::QuicClientConfig;
use noq_proto::{
    ClientConfig, ConnectError, ConnectionHandle, ConnectionId, ConnectionIdGenerator,
    DatagramEvent, EcnCodepoint, EndpointConfig, FourTuple, Incoming,
};
use ring::hmac;

use super::connection::{Connection, Delivery, Key, transmit};
use super::settings::{self, NO_INITIAL_SUITE};
use super::tap::Tap;
use super::unprotected;
use crate::config::Config;
use crate::datagram::{Datagram, MIN_MTU, Transmit, has_short_header};
use crate::error::SetupError;
use crate::listener::{Admission, Arrival, Listener, Stamp};
use crate::stream::Side;

/// Where a datagram belongs.
pub(crate) enum Routed {
    Known(Key, Delivery),
    /// It started a connection, and says whether a token proved the client's address.
    Accepted(Box<Connection>, bool),
    /// It gets this answer, and no state is kept.
    Answered(Transmit, Vec<u8>),
    Dropped,
}

pub(crate) struct Endpoint {
    inner: noq_proto::Endpoint,
    listener: Option<Listener>,
    /// What becomes of a hello. As a pointer that only a server sets, it keeps the code that accepts
    /// connections out of the phones' libraries.
    on_hello: fn(&mut Self, Instant, Incoming, usize) -> Routed,
    first_ids: Ids,
    /// The seed of the one that [renews](Self::renew) this.
    next_seed: [u8; 32],
}

impl Endpoint {
    pub(crate) fn client(seed: [u8; 32]) -> Self {
        Self::new(seed, None)
    }

    pub(crate) fn server(seed: [u8; 32], listener: Listener) -> Self {
        Self { on_hello: Self::admit, ..Self::new(seed, Some(listener)) }
    }

    fn new(seed: [u8; 32], mut listener: Option<Listener>) -> Self {
        let derive = |label: &[u8]| {
            let mut secret = [0; 32];
            secret.copy_from_slice(hmac::sign(&hmac_key(&seed), label).as_ref());
            secret
        };
        let reset = listener.as_ref().and_then(|l| l.reset_secret).unwrap_or(derive(b"reset"));
        listener.iter_mut().for_each(|listener| listener.reset_secret = Some(reset));
        let ids = Ids {
            key: hmac_key(&derive(b"ids")),
            issued: 0,
            len: listener.as_ref().map_or(8, |l| l.id_len),
            stamp: listener.as_ref().and_then(|l| l.stamp.clone()),
        };
        let first_ids =
            Ids { key: hmac_key(&derive(b"first ids")), issued: 0, len: 8, stamp: None };
        let mut config = EndpointConfig::new(Arc::new(hmac_key(&reset)));
        config
            .rng_seed(Some(derive(b"engine")))
            .supported_versions(vec![1])
            // Some balancers and firewalls know QUIC by the fixed bit.
            .grease_quic_bit(false)
            .cid_generator(Arc::new(move || Box::new(ids.clone())));
        let server = listener.as_ref().map(|l| l.keys.base.clone());
        Self {
            inner: noq_proto::Endpoint::new(Arc::new(config), server, true),
            listener,
            on_hello: |this, _, incoming, _| this.ignore(incoming),
            first_ids,
            next_seed: derive(b"next"),
        }
    }

    /// Frees the engine's tables, which never shrink. It must have no connections.
    pub(crate) fn renew(&mut self) {
        *self = Self { on_hello: self.on_hello, ..Self::new(self.next_seed, self.listener.take()) };
    }

    pub(crate) fn listener(&self) -> Option<&Listener> {
        self.listener.as_ref()
    }

    pub(crate) fn set_listener(&mut self, mut listener: Listener) {
        if let Some(old) = self.listener.take() {
            (listener.id_len, listener.stamp) = (old.id_len, old.stamp);
            listener.reset_secret = old.reset_secret;
        }
        self.inner.set_server_config(Some(listener.keys.base.clone()));
        (self.listener, self.on_hello) = (Some(listener), Self::admit);
    }

    pub(crate) fn connect(
        &mut self,
        now: Instant,
        remote: SocketAddr,
        name: &str,
        tls: Arc<rustls::ClientConfig>,
        config: &Config,
    ) -> Result<Connection, SetupError> {
        let tap = Tap::default();
        let crypto = QuicClientConfig::try_from(tls).map_err(|_| NO_INITIAL_SUITE)?;
        let first_id = self.first_ids.generate_cid();
        let mut client = ClientConfig::new(Arc::new(tap.around(crypto)));
        client
            .transport_config(settings::transport(config, Side::Client))
            .token_store(Arc::new(config.tokens.clone()))
            .initial_dst_cid_provider(Arc::new(move || first_id));
        match self.inner.connect(now, client, remote, name) {
            Ok((handle, inner)) => {
                let mut connection = Connection::new(handle.0, inner, tap);
                connection.first_id = Some(first_id);
                Ok(connection)
            }
            Err(ConnectError::InvalidServerName(name)) => Err(SetupError::ServerName(name)),
            Err(ConnectError::InvalidRemoteAddress(remote)) => Err(SetupError::Address(remote)),
            Err(_) => Err(SetupError::Exhausted),
        }
    }

    /// The length of our connection IDs.
    pub(crate) fn id_len(&self) -> usize {
        self.listener.as_ref().map_or(8, |l| l.id_len)
    }

    pub(crate) fn route(
        &mut self,
        now: Instant,
        mut datagram: Datagram,
        handshakes: usize,
    ) -> Routed {
        datagram.payload.truncate(unprotected::plausible_len(&datagram.payload));
        let may_start = !has_short_header(&datagram.payload);
        if let Some(listener) = &self.listener {
            listener.keys.clock.advance(now);
        }
        let small = datagram.payload.len() < MIN_MTU;
        let path = FourTuple::new(datagram.remote, datagram.local_ip);
        let ecn = datagram.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
        let mut answer = Vec::new();
        match self.inner.handle(now, path, ecn, datagram.payload, &mut answer) {
            Some(DatagramEvent::ConnectionEvent(handle, event)) => {
                Routed::Known(handle.0, Delivery(event))
            }
            Some(DatagramEvent::NewConnection(incoming)) => {
                (self.on_hello)(self, now, incoming, handshakes)
            }
            // The engine would negotiate versions with any datagram; RFC 9000 §5.2.2 forbids it
            // for one too small to start a connection.
            Some(DatagramEvent::Response(_)) if may_start && small => Routed::Dropped,
            // A client has no use for stateless resets, and would answer stray copies with them.
            Some(DatagramEvent::Response(_)) if self.listener.is_none() => Routed::Dropped,
            Some(DatagramEvent::Response(sent)) => Routed::Answered(transmit(&sent), answer),
            None => Routed::Dropped,
        }
    }

    fn ignore(&mut self, incoming: Incoming) -> Routed {
        self.inner.ignore(incoming);
        Routed::Dropped
    }

    fn admit(&mut self, now: Instant, incoming: Incoming, handshakes: usize) -> Routed {
        let Some(listener) = &self.listener else { return self.ignore(incoming) };
        let arrival = Arrival {
            remote: incoming.remote_address(),
            validated: incoming.remote_address_validated(),
            connections: self.inner.open_connections(),
            handshakes,
        };
        let mut answer = Vec::new();
        let sent = match (listener.admit)(&arrival) {
            Admission::Refuse => Some(self.inner.refuse(incoming, &mut answer)),
            Admission::Retry if incoming.may_retry() => {
                self.inner.retry(incoming, &mut answer).ok()
            }
            Admission::Accept | Admission::Retry => {
                let tap = Tap::default();
                let mut server = (*listener.keys.base).clone();
                server.crypto = Arc::new(tap.around(server.crypto));
                server.transport = settings::transport(&listener.config, Side::Server);
                match self.inner.accept(incoming, now, &mut answer, Some(Arc::new(server))) {
                    Ok((handle, inner)) => {
                        let connection = Connection::new(handle.0, inner, tap);
                        return Routed::Accepted(Box::new(connection), arrival.validated);
                    }
                    Err(error) => error.response,
                }
            }
        };
        sent.map_or(Routed::Dropped, |sent| Routed::Answered(transmit(&sent), answer))
    }

    /// Lets a connection register and retire its IDs.
    pub(crate) fn attend(&mut self, connection: &mut Connection) {
        let handle = ConnectionHandle(connection.key());
        while let Some(event) = connection.inner.poll_endpoint_events() {
            if let Some(reply) = self.inner.handle_event(handle, event) {
                connection.inner.handle_event(reply);
            }
        }
    }
}

fn hmac_key(secret: &[u8]) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret)
}

/// Connection IDs that nobody can predict without the seed, and that repeat with it.
#[derive(Clone)]
struct Ids {
    key: hmac::Key,
    issued: u64,
    len: usize,
    stamp: Option<Stamp>,
}

impl ConnectionIdGenerator for Ids {
    fn generate_cid(&mut self) -> ConnectionId {
        self.issued += 1;
        let mut id =
            hmac::sign(&self.key, &self.issued.to_be_bytes()).as_ref()[..self.len].to_vec();
        if let Some(stamp) = &self.stamp {
            stamp(&mut id);
        }
        ConnectionId::new(&id)
    }

    fn cid_len(&self) -> usize {
        self.len
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}
