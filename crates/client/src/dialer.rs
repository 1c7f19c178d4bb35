//! Making connections: one scope's resolver, trust and TCP stack, and the task behind each
//! connection.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use fulmar_route::{
    ConnId, Failure, FailureKind, LookupId, Origin, PathHint, Protocol, Resolution, Scope,
};
use fulmar_transport::Rate;

use crate::driver::{Core, report};
use crate::host::TcpStack;
use crate::leg::{CONNECTION_WINDOW, Link, STREAMS, quic};
use crate::tls::Tls;
use crate::{Resolver, Verifier};

/// How connections are made, in every scope.
#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) transport: fulmar_transport::Config,
    /// Addresses that take the place of a lookup.
    pub(crate) fixed: Vec<(Origin, IpAddr)>,
    pub(crate) host_tcp: bool,
    #[cfg(feature = "tcp")]
    pub(crate) tcp_congestion: Option<String>,
}

impl Settings {
    pub(crate) fn quic(
        &self,
        repair: bool,
        data_saver: bool,
        hint: Option<PathHint>,
    ) -> fulmar_transport::Config {
        let mut config = self.transport.clone().connection_window(CONNECTION_WINDOW);
        if !repair {
            config = config.repair(false);
        }
        if data_saver {
            config = config.data_saver(true);
        }
        let Some(hint) = hint else { return config };
        let rate = hint.send_rate().map(Rate::from_bytes_per_second);
        config.path_hint(fulmar_transport::PathHint {
            rtt: Some(hint.rtt()),
            rate,
            loss: hint.loss(),
        })
    }
}

#[derive(Clone)]
pub(crate) struct Dialer {
    pub(crate) scope: Scope,
    pub(crate) resolver: Arc<dyn Resolver>,
    pub(crate) verifier: Arc<dyn Verifier>,
    pub(crate) stack: Option<Arc<dyn TcpStack>>,
    quic_tls: Tls,
    #[cfg(feature = "tcp")]
    tcp_tls: Tls,
}

impl Dialer {
    pub(crate) fn new(
        resolver: Arc<dyn Resolver>,
        verifier: Arc<dyn Verifier>,
        stack: Option<Arc<dyn TcpStack>>,
    ) -> Self {
        Self {
            scope: new_scope(),
            resolver,
            stack,
            quic_tls: Tls::new(verifier.clone(), &["h3"]),
            #[cfg(feature = "tcp")]
            tcp_tls: Tls::new(verifier.clone(), &["h2", "http/1.1"]),
            verifier,
        }
    }

    /// The same in a new scope, so with the same tickets and none of the connections.
    pub(crate) fn twin(&self) -> Self {
        Self { scope: new_scope(), ..self.clone() }
    }

    async fn look_up(
        &self,
        core: &Weak<Core>,
        host: &str,
        port: u16,
    ) -> Result<Resolution, String> {
        let fixed = core.upgrade().map_or_else(Vec::new, |core| {
            let for_host =
                || core.settings.fixed.iter().filter(|(origin, _)| origin.host() == host);
            // An alternative on another port of the same host is the same machine.
            let exact = for_host().any(|(origin, _)| origin.port() == port);
            let fitting = for_host().filter(|(origin, _)| !exact || origin.port() == port);
            fitting.map(|&(_, address)| address).collect()
        });
        match host.parse() {
            _ if !fixed.is_empty() => Ok(fixed.into()),
            Ok(address) => Ok(vec![address].into()),
            Err(_) => self.resolver.resolve(host, port).await.map_err(|error| error.to_string()),
        }
    }

    pub(crate) async fn resolve(
        self: Arc<Self>,
        core: Weak<Core>,
        lookup: LookupId,
        host: String,
        port: u16,
    ) {
        let answer = self.look_up(&core, &host, port).await;
        report(&core, |state, now| state.router.resolved(now, lookup, answer));
    }

    /// The whole life of a QUIC connection.
    pub(crate) async fn run_quic(
        self: Arc<Self>,
        core: Weak<Core>,
        id: ConnId,
        origin: Origin,
        address: SocketAddr,
        config: fulmar_transport::Config,
    ) {
        let life = async {
            let conn = quic::Conn::connect(origin, address, &self.quic_tls, &config).await?;
            publish(&core, id, Link::Quic(conn.clone()));
            if conn.has_early_data() {
                report(&core, |state, now| state.router.early_data_ready(now, id));
            }
            conn.handshake().await?;
            report(&core, |state, now| state.router.connected(now, id, Protocol::Http3, STREAMS));
            conn.going_away().await;
            report(&core, |state, now| state.router.going_away(now, id));
            Ok(conn.closed().await)
        };
        let (Ok(failure) | Err(failure)) = life.await;
        bury(&core, id, failure);
    }

    /// The whole life of a TCP connection, or with no `address` the host's attempt at one.
    pub(crate) async fn run_tcp(
        self: Arc<Self>,
        core: Weak<Core>,
        id: ConnId,
        origin: Origin,
        address: Option<SocketAddr>,
    ) {
        #[cfg(feature = "tcp")]
        if let Some(address) = address {
            let congestion = core.upgrade().and_then(|core| core.settings.tcp_congestion.clone());
            let tls = &self.tcp_tls;
            let failure = match crate::leg::tcp::connect(&origin, address, tls, congestion).await {
                Ok((conn, life)) => {
                    let protocol = conn.protocol();
                    let streams = if protocol == Protocol::Http1 { 1 } else { STREAMS };
                    publish(&core, id, Link::Tcp(conn));
                    report(&core, |state, now| state.router.connected(now, id, protocol, streams));
                    life.await;
                    Failure::new(FailureKind::Lost, "the connection closed")
                }
                Err(failure) => failure,
            };
            return bury(&core, id, failure);
        }
        debug_assert!(address.is_none(), "without a TCP leg of our own the host is the TCP leg");
        let asked = self.stack.as_ref().and_then(|stack| stack.connect(&origin));
        let outcome = match asked {
            Some(connecting) => connecting.await.map_err(|error| error.to_string()),
            None => self.knock(&core, &origin).await,
        };
        match outcome {
            Ok(()) => report(&core, |state, now| {
                state.router.connected(now, id, Protocol::Http2, usize::MAX)
            }),
            Err(cause) => {
                let detail = format!("cannot connect to {origin}: {cause}");
                bury(&core, id, Failure::new(FailureKind::Connect, detail));
            }
        }
    }

    /// Shows that TCP gets through, by opening a connection and dropping it.
    async fn knock(&self, core: &Weak<Core>, origin: &Origin) -> Result<(), String> {
        let addresses = self.look_up(core, origin.host(), origin.port()).await?.addresses;
        let mut knocks = Vec::new();
        for v6 in [true, false] {
            let family = addresses.iter().filter(|address| address.is_ipv6() == v6);
            let family: Vec<_> = family.map(|&ip| SocketAddr::new(ip, origin.port())).collect();
            if !family.is_empty() {
                knocks.push(Box::pin(
                    async move { tokio::net::TcpStream::connect(&family[..]).await },
                ));
            }
        }
        let mut outcome = Err("it has no address".to_owned());
        std::future::poll_fn(|cx| {
            knocks.retain_mut(|knock| {
                let std::task::Poll::Ready(result) = knock.as_mut().poll(cx) else { return true };
                outcome = outcome.clone().or(result.map(drop).map_err(|error| error.to_string()));
                false
            });
            match outcome.is_ok() || knocks.is_empty() {
                true => std::task::Poll::Ready(outcome.clone()),
                false => std::task::Poll::Pending,
            }
        })
        .await
    }
}

fn new_scope() -> Scope {
    static SCOPES: AtomicU64 = AtomicU64::new(0);
    Scope(SCOPES.fetch_add(1, Ordering::Relaxed))
}

/// Makes a connection known to requests, unless the router has given up on it meanwhile.
fn publish(core: &Weak<Core>, id: ConnId, link: Link) {
    report(core, |state, _| match state.conns.get_mut(&id) {
        Some(conn) => conn.link = Some(link),
        None => link.close(),
    });
}

fn bury(core: &Weak<Core>, id: ConnId, failure: Failure) {
    report(core, |state, now| {
        state.conns.remove(&id);
        state.router.closed(now, id, failure);
    });
}
