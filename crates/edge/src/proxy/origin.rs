//! One origin server: its address, its health, and each worker's connections to it.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use http::Uri;
use http::uri::{Authority, Scheme};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;

use super::channel::{Channel, Exclusive, Shared};
use super::health::Health;
use crate::body::BoxError;
use crate::config::Protocol;
use crate::dial::Dialer;
use crate::error::Error;
use crate::lock::Lock;

/// Idle HTTP/1.1 connections kept by one worker, and for how long. nginx keeps them for 75 s.
const MAX_IDLE: usize = 256;
const IDLE_FOR: Duration = Duration::from_secs(30);

/// Connections, and until when each may be used.
#[derive(Default)]
struct Pool {
    idle: Vec<(Exclusive, Instant)>,
    shared: Vec<(Shared, Instant)>,
}

impl Pool {
    fn sweep(&mut self) {
        let now = Instant::now();
        self.idle.retain(|(connection, until)| connection.is_ready() && now < *until);
        self.shared.retain(|(it, until)| it.is_open() && (it.requests() > 0 || now < *until));
    }
}

pub(crate) struct Origin {
    /// Its scheme and authority.
    pub(super) label: Arc<str>,
    pub(super) scheme: Scheme,
    pub(super) authority: Authority,
    /// Put in front of each request's path. It doesn't end in `/`.
    pub(super) base: String,
    pub(super) tls: Option<Arc<ClientConfig>>,
    name: ServerName<'static>,
    dialer: Dialer,
    pools: Mutex<HashMap<usize, Pool>>,
    health: Mutex<Health>,
}

impl Origin {
    pub(super) fn new(url: &str) -> Result<Self, Error> {
        let wrong = |why| Error::config(format_args!("origin {url:?} {why}"));
        let uri: Uri = url.parse().map_err(|_| wrong("is not a URL"))?;
        let scheme = uri.scheme().filter(|&s| *s == Scheme::HTTP || *s == Scheme::HTTPS);
        let (Some(scheme), Some(authority)) = (scheme, uri.authority()) else {
            return Err(wrong("must start with http:// or https://"));
        };
        if authority.as_str().contains('@') || url.contains(['?', '#']) {
            return Err(wrong("may have no user, query or fragment"));
        }
        if authority.as_str() != authority.host() && authority.port_u16().is_none_or(|p| p == 0) {
            return Err(wrong("has an invalid port"));
        }
        let name = ServerName::try_from(authority.host().trim_matches(['[', ']']).to_owned());
        Ok(Self {
            label: format!("{scheme}://{authority}").into(),
            scheme: scheme.clone(),
            authority: authority.clone(),
            base: uri.path().trim_end_matches('/').to_owned(),
            tls: None,
            name: name.map_err(|_| wrong("has an invalid host"))?,
            dialer: Dialer::default(),
            pools: Mutex::default(),
            health: Mutex::default(),
        })
    }

    pub(super) fn health(&self) -> MutexGuard<'_, Health> {
        self.health.locked()
    }

    pub(crate) fn is_up(&self) -> bool {
        self.health().is_up(Instant::now())
    }

    fn pools(&self) -> MutexGuard<'_, HashMap<usize, Pool>> {
        self.pools.locked()
    }

    /// Closes connections that have been idle for long.
    pub(super) fn sweep(&self) {
        self.pools().values_mut().for_each(Pool::sweep);
    }

    /// Uses none of the present connections again. Requests that are on them go on.
    pub(super) fn retire_connections(&self, worker: usize) {
        self.pools().remove(&worker);
    }

    /// An open connection of this worker's that has room.
    pub(super) fn reuse(&self, worker: usize) -> Option<Channel> {
        let (mut pools, now) = (self.pools(), Instant::now());
        let pool = pools.get_mut(&worker)?;
        pool.shared.retain(|(connection, _)| connection.is_open());
        if let Some((connection, until)) = pool.shared.iter_mut().find(|(it, _)| it.has_room()) {
            *until = now + IDLE_FOR;
            return Some(Channel::Http2(connection.clone()));
        }
        let mut idle = std::iter::from_fn(|| pool.idle.pop());
        idle.find(|(it, until)| it.is_ready() && now < *until).map(|(it, _)| Channel::Http1(it))
    }

    /// Lets this worker's other requests use a new connection, if it can carry several.
    pub(super) fn share(&self, worker: usize, channel: &Channel) {
        if let Channel::Http2(connection) = channel {
            let entry = (connection.clone(), Instant::now() + IDLE_FOR);
            self.pools().entry(worker).or_default().shared.push(entry);
        }
    }

    /// Keeps a connection for the next request, once the exchange whose head has just come has
    /// ended cleanly. `keep_alive` is counted from now, since the origin may have written all of
    /// the body long before the client has read it.
    pub(super) fn recycle(
        self: &Arc<Self>,
        worker: usize,
        mut connection: Exclusive,
        keep_alive: Option<Duration>,
    ) {
        let (origin, answered) = (self.clone(), Instant::now());
        let closing = keep_alive.and_then(|time| answered.checked_add(time));
        tokio::spawn(async move {
            if connection.ready().await {
                let until = Instant::now() + IDLE_FOR;
                let mut pools = origin.pools();
                let idle = &mut pools.entry(worker).or_default().idle;
                if idle.len() < MAX_IDLE {
                    idle.push((connection, closing.map_or(until, |closing| closing.min(until))));
                }
            }
        });
    }

    pub(super) async fn connect(
        &self,
        protocol: Protocol,
        limit: Duration,
    ) -> Result<Channel, BoxError> {
        let connect = async {
            let port =
                self.authority.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
            let stream = self.dialer.connect(&self.name.to_str(), port).await?;
            let Some(tls) = &self.tls else {
                return Channel::open(stream, protocol == Protocol::Http2).await;
            };
            let offers: &[&[u8]] = match protocol {
                Protocol::Auto => &[b"h2", b"http/1.1"],
                Protocol::Http1 => &[b"http/1.1"],
                Protocol::Http2 => &[b"h2"],
            };
            let connector = TlsConnector::from(tls.clone());
            let connector =
                connector.with_alpn(offers.iter().map(|offer| offer.to_vec()).collect());
            let stream = connector.connect(self.name.clone(), stream).await?;
            let agreed = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            Channel::open(stream, agreed || protocol == Protocol::Http2).await
        };
        Box::pin(tokio::time::timeout(limit, connect)).await?
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}
