//! The relay: CONNECT (RFC 9110 §9.3.6) to the hosts that the operator lists. The client's own TLS
//! runs through it, and the bad hop gets this edge's sender.

mod intake;
mod quota;
pub(crate) mod targets;
pub(crate) mod tokens;
mod tunnel;

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use fulmar_transport::hellos::subscriber;
use http::header::PROXY_AUTHENTICATE;
use http::{HeaderName, HeaderValue, Response, StatusCode, request};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};

use self::quota::{Holder, Quota, Share};
use self::targets::{Target, Targets};
use self::tokens::{Token, Tokens};
use crate::asker::Asker;
use crate::body::Body;
use crate::error::{Error, Refusal};
use crate::ranges::insert;
use crate::{config, dial};

/// Lookups at a time. One can't be cancelled, and holds a thread of the pool that files and origins
/// need too.
const LOOKUPS: usize = 128;

/// Why there is no tunnel: a type of RFC 9209 §2.3, with its status.
pub(crate) struct Failure {
    pub(crate) kind: &'static str,
    pub(crate) refusal: Refusal,
}

impl Failure {
    fn new(kind: &'static str, status: u16, reason: &'static str) -> Self {
        Self {
            kind,
            refusal: Refusal::new(StatusCode::from_u16(status).unwrap_or_default(), reason),
        }
    }

    fn because(self, error: &io::Error) -> Self {
        Self { refusal: self.refusal.because(error), ..self }
    }

    pub(crate) fn response(&self) -> Response<Body> {
        let mut response = self.refusal.response();
        let (name, headers) = (HeaderName::from_static("proxy-status"), response.headers_mut());
        insert(headers, name, format!("fulmar; error={}", self.kind));
        if self.refusal.status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            headers.insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"fulmar\""));
        }
        response
    }
}

pub(crate) struct Relay {
    targets: Arc<Targets>,
    tokens: Option<Tokens>,
    quota: Arc<Quota>,
    lookups: Arc<Semaphore>,
}

impl Relay {
    /// The tunnels that `previous` opened still count.
    pub(crate) fn new(settings: &config::Relay, previous: Option<&Self>) -> Result<Self, Error> {
        Ok(Self {
            targets: Targets::new(&settings.targets)?.into(),
            tokens: settings.token_file.as_deref().map(Tokens::read).transpose()?,
            quota: previous.map(|previous| previous.quota.clone()).unwrap_or_default(),
            lookups: previous
                .map_or_else(|| Semaphore::new(LOOKUPS).into(), |it| it.lookups.clone()),
        })
    }

    /// The response's body is what the target sends.
    pub(crate) async fn connect(
        &self,
        asker: &Arc<Asker>,
        head: &request::Parts,
        body: Body,
    ) -> Result<Response<Body>, Failure> {
        let denied = |status, reason| Failure::new("http_request_denied", status, reason);
        // Plain HTTP would show the token, and the targets, to the path.
        if asker.config.relay.targets.is_empty() || asker.peer.from.plain {
            return Err(denied(501, "this is not a forward proxy"));
        }
        let token = self.tokens.as_ref().map(|tokens| tokens.shown(&head.headers));
        let token =
            token.map(|shown| shown.ok_or(denied(407, "a valid token is needed"))).transpose()?;
        let target =
            head.uri.authority().filter(|_| head.uri.scheme().is_none()).and_then(Target::new);
        let target = target.ok_or(Failure::new(
            "http_request_error",
            400,
            "the target must be HOST:PORT",
        ))?;
        if !self.targets.lists(&target) {
            return Err(denied(403, "that target is not listed"));
        }
        let shares = self.shares(asker, token)?;
        let began = Instant::now();
        let limit = asker.config.relay.connect_timeout.0;
        let addresses = self.look_up(target, limit).await?;
        let found = Instant::now();
        let socket = reach(addresses, limit).await?;
        let rtt = found.elapsed();
        if let Ok(address) = socket.peer_addr() {
            asker.note_origin((address.to_string().into(), began.elapsed()));
        }
        let mut response = Response::new(tunnel::open(socket, rtt, body, asker.clone(), shares));
        // `fulmar probe` works out from this how far the relay takes a client out of its way.
        let timing = format!("connect;dur={:.1}", rtt.as_secs_f64() * 1e3);
        insert(response.headers_mut(), HeaderName::from_static("server-timing"), timing);
        Ok(response)
    }

    fn shares(&self, asker: &Asker, token: Option<Token>) -> Result<Vec<Share>, Failure> {
        let limits = &asker.config.relay;
        let (connection, address) = (Arc::as_ptr(&asker.peer).addr(), subscriber(asker.client));
        let holders = [
            (
                Some(Holder::Connection(connection)),
                limits.tunnels_per_connection,
                "tunnels_per_connection is met",
            ),
            (
                Some(Holder::Address(address)),
                limits.tunnels_per_address,
                "tunnels_per_address is met",
            ),
            (token.map(Holder::Token), limits.tunnels_per_token, "tunnels_per_token is met"),
        ];
        let shares = holders.into_iter().filter_map(|(holder, limit, reason)| {
            Some(self.quota.take(holder?, limit).ok_or(Failure::new(
                "connection_limit_reached",
                503,
                reason,
            )))
        });
        shares.collect()
    }

    /// These very addresses are dialled, so a second answer from DNS changes nothing.
    async fn look_up(&self, target: Target, limit: Duration) -> Result<Vec<SocketAddr>, Failure> {
        let targets = self.targets.clone();
        let addresses = match target {
            Target::Address(address) => vec![address],
            Target::Name(name, port) => {
                let lookup = async {
                    let turn = self.lookups.clone().acquire_owned().await;
                    let work = move || -> io::Result<Vec<SocketAddr>> {
                        let (found, _turn) = ((name, port).to_socket_addrs()?, turn);
                        let own = targets::own_addresses()?;
                        Ok(found.filter(|&address| targets.may_dial(address, &own)).collect())
                    };
                    spawn_blocking(work).await
                };
                let found = timeout(limit, lookup).await;
                let found = found
                    .map_err(|_| Failure::new("dns_timeout", 504, "the lookup took too long"))?;
                let unknown = |error| {
                    Failure::new("dns_error", 502, "the name can't be looked up").because(&error)
                };
                found.unwrap_or_else(|panic| Err(panic.into())).map_err(unknown)?
            }
        };
        if addresses.is_empty() {
            return Err(Failure::new(
                "destination_ip_prohibited",
                502,
                "the name has no public address",
            ));
        }
        Ok(addresses)
    }
}

async fn reach(addresses: Vec<SocketAddr>, limit: Duration) -> Result<TcpStream, Failure> {
    let connected = timeout(limit, dial::race(&dial::interleave(addresses))).await;
    connected.unwrap_or_else(|late| Err(late.into())).map(|(_, socket)| socket).map_err(|error| {
        let (kind, status) = match error.kind() {
            ErrorKind::TimedOut => ("connection_timeout", 504),
            ErrorKind::ConnectionRefused => ("connection_refused", 502),
            ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => {
                ("destination_ip_unroutable", 502)
            }
            _ => ("destination_unavailable", 503),
        };
        Failure::new(kind, status, "the target can't be reached").because(&error)
    })
}
