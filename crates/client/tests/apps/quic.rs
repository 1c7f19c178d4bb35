//! A client's QUIC connection, kept as `fulmar-net` keeps one, on a socket of its own.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use fulmar_h3::{self as h3, Endpoint, Event, Part, RequestId};
use fulmar_net::{Closed, Error};
use fulmar_route::{Failure, PathHint};
use fulmar_transport::{self as transport, Config, Handle, Link, Multipath, Rate};
use http::Request;

use crate::network::{Network, SERVER};
use crate::script::Spell;
use crate::server::{HOST, IDENTITY};
use crate::{evidence, limits};

/// One process's session tickets and address tokens.
pub(crate) struct Dialer(Arc<rustls::ClientConfig>, Config);

impl Dialer {
    pub(crate) fn new() -> Self {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(IDENTITY.0.clone()).unwrap();
        let builder = rustls::ClientConfig::builder_with_provider(fulmar_tls::provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        let mut tls = builder.with_root_certificates(roots).with_no_client_auth();
        (tls.alpn_protocols, tls.enable_early_data) = (vec![h3::ALPN.into()], true);
        fulmar_tls::shape_hello(&mut tls);
        Self(tls.into(), Config::default().connection_window(limits::CONNECTION_WINDOW))
    }

    pub(crate) fn dial(
        &self,
        now: Instant,
        seed: [u8; 32],
        port: u16,
        hint: Option<PathHint>,
        links: Option<(Multipath, Link)>,
    ) -> Quic {
        let hint = hint.map_or_else(Default::default, |hint| transport::PathHint {
            rtt: Some(hint.rtt()),
            rate: hint.send_rate().map(Rate::from_bytes_per_second),
            loss: hint.loss(),
        });
        let (mut endpoint, config) = (Endpoint::client(seed), self.1.clone().path_hint(hint));
        let config = links.into_iter().fold(config, |it, (mode, first)| it.multipath(mode, first));
        let handle = endpoint.connect(now, SERVER.into(), HOST, self.0.clone(), &config).unwrap();
        let mut quic = Quic { endpoint, handle, port, refused: None, closed: None };
        for link in [Link::Preferred, Link::Metered] {
            quic.h3().quic().set_link_ready(link, true);
        }
        quic
    }
}

pub(crate) struct Quic {
    pub(crate) endpoint: Endpoint,
    handle: Handle,
    pub(crate) port: u16,
    pub(crate) refused: Option<Instant>,
    pub(crate) closed: Option<Closed>,
}

impl Quic {
    pub(crate) fn h3(&mut self) -> h3::Connection<'_, transport::Connection> {
        self.endpoint.connection(self.handle).unwrap()
    }

    pub(crate) fn transport(&self) -> &transport::Connection {
        self.endpoint.peek(self.handle).unwrap()
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        let (_, event) = self.endpoint.poll_event()?;
        if let Event::Closed(cause) = &event {
            self.closed.get_or_insert(Closed::Http3(cause.clone()));
        }
        Some(event)
    }

    pub(crate) fn transmit(&mut self, network: &mut Network<'_>) {
        if network.transmit(&mut self.endpoint, Some((self.handle, self.port))) {
            self.refused = network.is(Spell::Offline).then(|| network.instant());
        }
        if self.refused.is_some() && self.transport().last_heard().is_none() {
            self.closed.get_or_insert(Closed::Unreachable(std::io::ErrorKind::NetworkUnreachable));
            self.h3().close();
        }
    }

    pub(crate) fn send(
        &mut self,
        now: Instant,
        head: &Request<()>,
        body: Bytes,
    ) -> Result<RequestId, Failure> {
        let fit = self.refused.is_none() && !self.transport().is_expiring(now);
        let mut h3 = self.h3();
        let id = if fit { h3.send_request(head) } else { Err(h3::Error::Unprocessed) };
        let id = id.map_err(|error| evidence::refusal(&Error::Request(error)))?;
        if head.method() != http::Method::CONNECT {
            h3.send_data(id, body).and_then(|()| h3.finish(id)).unwrap();
        }
        Ok(id)
    }

    pub(crate) fn read(&mut self, id: RequestId, has_head: bool) -> Result<Option<Part>, Failure> {
        self.h3().read(id).map_err(|error| {
            let closed = self.closed.clone().filter(|_| error == h3::Error::ConnectionClosed);
            let error = closed.map_or(Error::Request(error), Error::Closed);
            match has_head {
                true => evidence::failure(&error),
                false => evidence::headless(&error, self.h3().is_delivered(id)),
            }
        })
    }
}
