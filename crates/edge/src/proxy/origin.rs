//! One origin server: its address, its health, and each worker's connections to it.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use http::Uri;
use http::uri::{Authority, Scheme};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;

use crate::body::{Body, BoxError};
use crate::config::Protocol;
use crate::error::Error;
use crate::lock::Lock;

/// Idle HTTP/1.1 connections kept by one worker, and for how long. nginx keeps them for 75 s.
const MAX_IDLE: usize = 256;
const IDLE_FOR: Duration = Duration::from_secs(30);

/// Requests on one HTTP/2 connection: the least that RFC 9113 §6.5.2 recommends servers allow.
const STREAMS: usize = 100;

/// Unread response bytes on one HTTP/2 stream. The connection's window covers all of its streams,
/// so that clients who read slowly never stall the others.
const STREAM_WINDOW: u32 = 512 << 10;

/// The most that is read from an HTTP/1.1 origin at a time, and so its largest head.
const READ_BUFFER: usize = 128 << 10;

/// A way to send one request.
pub(super) enum Channel {
    Http1(http1::SendRequest<Body>),
    /// The request counts as in flight until the second field is dropped.
    Http2(http2::SendRequest<Body>, Arc<()>),
}

impl Channel {
    /// The most of a response that may be read before anyone asks for it.
    pub(super) fn read_ahead(&self) -> u64 {
        match self {
            Self::Http1(_) => READ_BUFFER as u64,
            Self::Http2(..) => STREAM_WINDOW.into(),
        }
    }
}

#[derive(Default)]
struct Pool {
    idle: Vec<(http1::SendRequest<Body>, Instant)>,
    shared: Vec<(http2::SendRequest<Body>, Arc<()>, Instant)>,
}

impl Pool {
    fn sweep(&mut self) {
        self.idle.retain(|(sender, since)| !sender.is_closed() && since.elapsed() < IDLE_FOR);
        self.shared.retain(|(sender, load, used)| {
            !sender.is_closed() && (Arc::strong_count(load) > 1 || used.elapsed() < IDLE_FOR)
        });
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Health {
    /// Checks failed in a row.
    pub(super) failures: u32,
    /// It refused a connection, and is avoided until then.
    pub(super) avoided_until: Option<Instant>,
}

/// One lost check is not an outage.
pub(super) const FAILURES_FOR_DOWN: u32 = 2;

pub(crate) struct Origin {
    /// Its scheme and authority.
    pub(super) label: Arc<str>,
    pub(super) scheme: Scheme,
    pub(super) authority: Authority,
    /// Put in front of each request's path. It doesn't end in `/`.
    pub(super) base: String,
    pub(super) tls: Option<Arc<ClientConfig>>,
    name: ServerName<'static>,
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
            pools: Mutex::default(),
            health: Mutex::default(),
        })
    }

    pub(super) fn health(&self) -> MutexGuard<'_, Health> {
        self.health.locked()
    }

    pub(crate) fn is_up(&self) -> bool {
        let health = *self.health();
        health.failures < FAILURES_FOR_DOWN
            && health.avoided_until.is_none_or(|t| Instant::now() >= t)
    }

    fn pools(&self) -> MutexGuard<'_, HashMap<usize, Pool>> {
        self.pools.locked()
    }

    /// Closes connections that have been idle for long.
    pub(super) fn sweep(&self) {
        self.pools().values_mut().for_each(Pool::sweep);
    }

    /// An open connection of this worker's that has room.
    pub(super) fn reuse(&self, worker: usize) -> Option<Channel> {
        let mut pools = self.pools();
        let pool = pools.get_mut(&worker)?;
        let mut shared = pool.shared.iter_mut();
        if let Some((sender, load, used)) = shared
            .find(|(sender, load, _)| !sender.is_closed() && Arc::strong_count(load) <= STREAMS)
        {
            *used = Instant::now();
            return Some(Channel::Http2(sender.clone(), load.clone()));
        }
        let mut idle = std::iter::from_fn(|| pool.idle.pop());
        idle.find(|(sender, _)| sender.is_ready()).map(|(sender, _)| Channel::Http1(sender))
    }

    /// Lets this worker's other requests use a new connection, if it can carry several.
    pub(super) fn share(&self, worker: usize, channel: &Channel) {
        if let Channel::Http2(sender, load) = channel {
            let entry = (sender.clone(), load.clone(), Instant::now());
            self.pools().entry(worker).or_default().shared.push(entry);
        }
    }

    /// Keeps a connection for the next request, once this one's exchange has ended cleanly.
    pub(super) fn recycle(self: &Arc<Self>, worker: usize, mut sender: http1::SendRequest<Body>) {
        let origin = self.clone();
        tokio::spawn(async move {
            if sender.ready().await.is_ok() {
                let mut pools = origin.pools();
                let idle = &mut pools.entry(worker).or_default().idle;
                if idle.len() < MAX_IDLE {
                    idle.push((sender, Instant::now()));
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
            let stream = TcpStream::connect((&*self.name.to_str(), port)).await?;
            stream.set_nodelay(true)?;
            let Some(tls) = &self.tls else {
                return handshake(stream, protocol == Protocol::Http2).await;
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
            handshake(stream, agreed || protocol == Protocol::Http2).await
        };
        Box::pin(tokio::time::timeout(limit, connect)).await?
    }
}

async fn handshake<S>(stream: S, multiplexed: bool) -> Result<Channel, BoxError>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    // A connection's failure reaches whoever has a request on it.
    let io = TokioIo::new(stream);
    if multiplexed {
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * (STREAMS as u32 + 1))
            .max_header_list_size(READ_BUFFER as u32)
            .handshake(io)
            .await?;
        tokio::spawn(connection);
        return Ok(Channel::Http2(sender, Arc::default()));
    }
    let (sender, connection) =
        http1::Builder::new().max_buf_size(READ_BUFFER).handshake(io).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(Channel::Http1(sender))
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}
