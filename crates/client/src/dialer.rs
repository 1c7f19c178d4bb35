//! Making connections with one scope's resolver, trust and TCP stack.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use fulmar_net::{Interface, Links};
use fulmar_route::{Failure, FailureKind, Origin, PathHint, Resolution, Router, Scope};
use fulmar_transport::{Link, Rate};
use tokio::net::TcpStream;

use crate::leg::limits::CONNECTION_WINDOW;
use crate::leg::quic;
use crate::resolver;
use crate::tcp_stack::TcpStack;
use crate::tls::Tls;
use crate::{Metered, Resolver, Verifier, lock};
#[cfg(feature = "tcp")]
use crate::{leg::tcp, task::Boxed};

/// How connections are made, in every scope.
#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) edges_only: bool,
    pub(crate) key_log: Option<Arc<dyn rustls::KeyLog>>,
    /// Addresses that take the place of a lookup.
    pub(crate) fixed: Vec<(Origin, IpAddr)>,
    pub(crate) preferred: Option<Arc<dyn Interface>>,
    pub(crate) metered: Option<Metered>,
    pub(crate) host_tcp: bool,
    /// The router knows which requests are relayed.
    pub(crate) tunnels: bool,
    #[cfg(feature = "tcp")]
    pub(crate) tcp_congestion: Option<String>,
}

/// The client's `base` settings, fitted to one connection.
pub(crate) fn quic_config(
    base: &fulmar_transport::Config,
    repair: bool,
    data_saver: bool,
    hint: Option<PathHint>,
) -> fulmar_transport::Config {
    let mut config = base.clone().connection_window(CONNECTION_WINDOW);
    if !repair {
        config = config.repair(false);
    }
    if data_saver {
        config = config.data_saver(true);
    }
    let Some(hint) = hint else { return config };
    let rate = hint.send_rate().map(Rate::from_bytes_per_second);
    config.path_hint(fulmar_transport::PathHint { rtt: Some(hint.rtt()), rate, loss: hint.loss() })
}

/// Each leg's TLS settings, with its session tickets.
#[derive(Clone)]
struct Legs {
    quic: Tls,
    #[cfg(feature = "tcp")]
    tcp: Tls,
}

impl Legs {
    fn new(verifier: &Arc<dyn Verifier>, settings: &Settings) -> Self {
        let tls = |protocols| Tls::new(verifier.clone(), protocols, settings.key_log.clone());
        Self {
            quic: tls(&["h3"]),
            #[cfg(feature = "tcp")]
            tcp: tls(&["h2", "http/1.1"]),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Dialer {
    pub(crate) scope: Scope,
    pub(crate) settings: Arc<Settings>,
    pub(crate) resolver: Arc<dyn Resolver>,
    pub(crate) verifier: Arc<dyn Verifier>,
    pub(crate) stack: Option<Arc<dyn TcpStack>>,
    tls: Arc<Mutex<Legs>>,
}

impl Dialer {
    pub(crate) fn new(
        settings: Arc<Settings>,
        resolver: Arc<dyn Resolver>,
        verifier: Arc<dyn Verifier>,
        stack: Option<Arc<dyn TcpStack>>,
    ) -> Self {
        Self {
            scope: new_scope(),
            tls: Arc::new(Mutex::new(Legs::new(&verifier, &settings))),
            settings,
            resolver,
            stack,
            verifier,
        }
    }

    /// The same in a new scope, so with the same tickets and none of the connections.
    pub(crate) fn twin(&self) -> Self {
        Self { scope: new_scope(), ..self.clone() }
    }

    /// Tickets that present connections still get go to the old store, and die with them.
    pub(crate) fn forget_tickets(&self) {
        *lock(&self.tls) = Legs::new(&self.verifier, &self.settings);
    }

    pub(crate) async fn look_up(&self, host: &str, port: u16) -> Result<Resolution, String> {
        let for_host = || self.settings.fixed.iter().filter(|(origin, _)| origin.host() == host);
        // An alternative on another port of the same host is the same machine.
        let exact = for_host().any(|(origin, _)| origin.port() == port);
        let fitting = for_host().filter(|(origin, _)| !exact || origin.port() == port);
        let fixed: Vec<_> = fitting.map(|&(_, address)| address).collect();
        match host.parse() {
            _ if !fixed.is_empty() => Ok(fixed.into()),
            Ok(address) => Ok(vec![address].into()),
            Err(_) => {
                let metered = self.settings.metered.as_ref();
                let allowed = || metered.is_some_and(|it| it.purse.limit().is_some());
                let answer = resolver::race(&*self.resolver, host, port, &allowed).await;
                answer.map_err(|error| error.to_string())
            }
        }
    }

    /// The links of a new connection. `None` if it is to start on the `metered` one, and may not.
    pub(crate) fn links(&self, router: &Router, origin: &Origin, metered: bool) -> Option<Links> {
        let Settings { preferred, metered: second, .. } = &*self.settings;
        let granted = second.as_ref().and_then(|it| it.granted(router, origin.host()));
        let allowed = granted.as_ref().is_some_and(|(purse, _)| purse.limit().is_some());
        let first = if metered { Link::Metered } else { Link::Preferred };
        (allowed || !metered).then(|| Links {
            preferred: preferred.clone(),
            metered: granted,
            first,
        })
    }

    /// Shows whether TCP reaches `origin` by the preferred link, with TLS if there is any to hand.
    pub(crate) async fn witness(
        &self,
        origin: &Origin,
        address: SocketAddr,
    ) -> Result<(), Failure> {
        #[cfg(feature = "tcp")]
        if !self.settings.host_tcp {
            let links = Links { preferred: self.settings.preferred.clone(), ..Links::default() };
            let address = SocketAddr::new(address.ip(), origin.port());
            return self.connect_tcp(&links, origin, address).await.map(drop);
        }
        let _ = address;
        self.connect_host(origin).await
    }

    pub(crate) async fn connect_quic(
        &self,
        links: Links,
        origin: Origin,
        address: SocketAddr,
        config: &fulmar_transport::Config,
    ) -> Result<quic::Conn, Failure> {
        let tls = lock(&self.tls).quic.clone();
        quic::Conn::connect(links, origin, address, &tls, config).await
    }

    #[cfg(feature = "tcp")]
    pub(crate) async fn connect_tcp(
        &self,
        links: &Links,
        origin: &Origin,
        address: SocketAddr,
    ) -> Result<(tcp::Conn, Boxed<()>), Failure> {
        let socket =
            tcp::Socket::open(links, origin, address, self.settings.tcp_congestion.clone());
        self.start_http(origin, socket.await?).await
    }

    #[cfg(feature = "tcp")]
    pub(crate) async fn start_http(
        &self,
        origin: &Origin,
        socket: tcp::Socket,
    ) -> Result<(tcp::Conn, Boxed<()>), Failure> {
        let tls = lock(&self.tls).tcp.clone();
        tcp::start(origin, socket, &tls).await
    }

    /// Has the host's stack connect, or else shows that it could.
    pub(crate) async fn connect_host(&self, origin: &Origin) -> Result<(), Failure> {
        let outcome = match self.stack.as_ref().and_then(|stack| stack.connect(origin)) {
            Some(connecting) => connecting.await.map_err(|error| error.to_string()),
            None => self.open_tcp(origin).await.map(drop),
        };
        outcome.map_err(|cause| {
            Failure::new(FailureKind::Connect, format!("cannot connect to {origin}: {cause}"))
        })
    }

    /// A bare TCP connection, by whichever address family is quicker.
    pub(crate) async fn open_tcp(&self, origin: &Origin) -> Result<TcpStream, String> {
        let addresses = self.look_up(origin.host(), origin.port()).await?.addresses;
        let mut attempts = Vec::new();
        for v6 in [true, false] {
            let family = addresses.iter().filter(|address| address.is_ipv6() == v6);
            let family: Vec<_> = family.map(|&ip| SocketAddr::new(ip, origin.port())).collect();
            if !family.is_empty() {
                attempts.push(Box::pin(async move {
                    let stream = TcpStream::connect(&family[..]).await?;
                    stream.set_nodelay(true).map(|()| stream)
                }));
            }
        }
        let (mut stream, mut cause) = (None, "it has no address".to_owned());
        std::future::poll_fn(|cx| {
            attempts.retain_mut(|attempt| {
                match attempt.as_mut().poll(cx) {
                    Poll::Pending => return true,
                    Poll::Ready(Ok(new)) => _ = stream.get_or_insert(new),
                    Poll::Ready(Err(error)) => cause = error.to_string(),
                }
                false
            });
            match stream.is_some() || attempts.is_empty() {
                true => Poll::Ready(stream.take().ok_or_else(|| cause.clone())),
                false => Poll::Pending,
            }
        })
        .await
    }
}

fn new_scope() -> Scope {
    static SCOPES: AtomicU64 = AtomicU64::new(0);
    Scope(SCOPES.fetch_add(1, Ordering::Relaxed))
}
