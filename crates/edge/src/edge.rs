//! A running edge: its start, its reloads and its end.

use std::net::{Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::accept::Door;
use crate::access_log::AccessLog;
use crate::acme::Renewals;
use crate::config::Config;
use crate::error::Error;
use crate::generation::{Generation, Live};
use crate::handover::{Estate, Predecessor};
use crate::listen::{self, Port, Sockets};
use crate::quic::Endpoints;
use crate::sessions::Sessions;
use crate::state::{Phase, SETTLE, State};
use crate::{admin, chores, secret};

/// An edge that has had no request for this long doesn't wait for a successor.
const QUIET: Duration = Duration::from_millis(500);

/// How an edge comes by its ports. By default it opens them, or takes them from an edge that drains.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Start {
    /// Sockets that stay open when the edge ends, as systemd's do. Each must be in the configuration.
    pub sockets: Sockets,
    /// Whether to take the ports even from an edge that hasn't been told to stop, which then drains.
    pub replace: bool,
}

/// A running edge. Dropping it stops it at once; [`drain`](Self::drain) first to be gentle.
pub struct Edge {
    live: Arc<Live>,
    sessions: Sessions,
    addresses: Vec<SocketAddr>,
    plain: Vec<SocketAddr>,
    admin: Option<SocketAddr>,
    endpoints: Arc<Endpoints>,
    chores: JoinSet<()>,
    renewals: Renewals,
    _listeners: JoinSet<()>,
    _workers: Vec<oneshot::Sender<()>>,
}

/// Every socket that the configuration asks for.
struct Opened {
    ports: Vec<Port>,
    plain: Vec<TcpListener>,
    admin: Option<TcpListener>,
}

impl Opened {
    fn new(config: &Config, sockets: &mut Sockets, workers: usize) -> Result<Self, Error> {
        let ports = config.listen.iter().map(|&address| sockets.port(config, address, workers));
        let ports = ports.collect::<Result<_, _>>()?;
        let plain = config.listen_http.iter().map(|&it| sockets.tcp(it, &config.listen_http));
        let plain = plain.collect::<Result<_, _>>()?;
        Ok(Self { ports, plain, admin: config.admin.map(|it| sockets.tcp(it, &[])).transpose()? })
    }

    fn copies(&self) -> std::io::Result<Sockets> {
        let tcp =
            self.ports.iter().flat_map(|port| &port.tcp).chain(&self.plain).chain(&self.admin);
        let udp = self.ports.iter().flat_map(|port| &port.udp);
        Ok(Sockets {
            tcp: tcp.map(|it| it.try_clone()).collect::<Result<_, _>>()?,
            udp: udp.map(|it| it.try_clone()).collect::<Result<_, _>>()?,
        })
    }
}

impl Edge {
    /// Opens the ports and starts serving, inside a tokio runtime. `report` is given a line
    /// whenever something happens that an operator should know, such as an origin going down.
    pub fn start(
        config: Config,
        report: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        Self::start_with(config, Start::default(), report)
    }

    /// The same, with other ways to come by the ports.
    pub fn start_with(
        config: Config,
        Start { mut sockets, replace }: Start,
        report: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let state = Arc::new(State::new(u64::from_le_bytes(secret::random()?), Box::new(report)));
        let mut sessions = Sessions::new(config.limits.tickets)?;
        let generation = Generation::new(config, None, &sessions, &state)?;
        let (config, kept) = (generation.site.config.clone(), sockets.addresses());
        let named = config.listen.iter().chain(&config.listen_http).chain(&config.admin);
        if let Some(stray) = kept.iter().find(|address| !named.clone().any(|it| it == *address)) {
            return Err(Error::config(format_args!(
                "a socket on {stray} was passed, and none of listen, listen_http and admin names it"
            )));
        }
        listen::raise_descriptor_limit();
        let (workers, stops) = start_workers(config.workers)?;
        // An edge that is exiting, or has just lost its successor, holds its ports and can't be asked.
        let mut tries = if kept.is_empty() { 10 } else { 1 };
        let (opened, predecessor, elders) = loop {
            let found = Predecessor::find(&config.listen, replace, &mut sockets, &mut sessions)?;
            let (predecessor, elders) = found.unzip();
            tries -= 1;
            match Opened::new(&config, &mut sockets, workers.len()) {
                Err(_) if predecessor.is_none() && tries > 0 => std::thread::sleep(SETTLE),
                opened => break (opened?, predecessor, Arc::new(elders.unwrap_or_default())),
            }
        };
        let wildcards = config
            .listen
            .iter()
            .chain(&config.listen_http)
            .filter(|it| it.ip() == Ipv6Addr::UNSPECIFIED);
        for left in sockets.addresses().into_iter().filter(SocketAddr::is_ipv4) {
            if let Some(wildcard) = wildcards.clone().find(|it| it.port() == left.port()) {
                let why = format!(
                    "the running edge's socket there lacks IPv4; list {left} too, or restart"
                );
                return Err(Error::system(format_args!("listen on {wildcard}"), why));
            }
        }
        let copies = opened.copies().map_err(|error| Error::system("listen", error))?;
        let sizes = opened.ports.iter().map(|port| (port.address, port.udp.len()));
        let endpoints = Arc::new(Endpoints::new(
            &state,
            &generation.site,
            sizes,
            elders.clone(),
            sessions.tokens,
        )?);
        let addresses: Vec<_> = opened.ports.iter().map(|port| port.address).collect();

        if let Some(predecessor) = predecessor {
            predecessor.relieve(addresses.clone(), &sessions);
            (state.report)("took over from the running edge");
        }
        let (live, mut listeners) = (Live::new(state.clone(), generation), JoinSet::new());
        let register = |listener| {
            tokio::net::TcpListener::from_std(listener).map_err(|e| Error::system("listen", e))
        };
        for (index, Port { address, tcp, udp }) in opened.ports.into_iter().enumerate() {
            let kept = kept.contains(&address);
            endpoints.serve(&live, index, udp, &workers, kept)?;
            if let Some(listener) = tcp {
                listeners.spawn(
                    Door::new(&live, &workers, address.port(), false)
                        .accept(register(listener)?, kept),
                );
            }
        }
        let plain: Vec<_> = opened.plain.iter().flat_map(TcpListener::local_addr).collect();
        for (listener, address) in opened.plain.into_iter().zip(&plain) {
            let door = Door::new(&live, &workers, addresses[0].port(), true);
            listeners.spawn(door.accept(register(listener)?, kept.contains(address)));
        }
        let admin = opened.admin.as_ref().and_then(|listener| listener.local_addr().ok());
        if let Some(listener) = opened.admin {
            let (serving, state) = (admin::serve(live.clone(), register(listener)?), state.clone());
            // A port that the system picked is no successor's.
            let passes_on = admin == config.admin;
            listeners.spawn(async move {
                tokio::select! {
                    () = serving => {}
                    () = state.reached(Phase::Replaced), if passes_on => {}
                }
            });
        }
        let (chores, mut renewals) =
            (chores::start(&state, &live.current().site), Renewals::default());
        renewals.follow(&state, live.current().site.acme.as_ref(), &live.current().site.identities);
        let (address, ears) = (addresses[0], endpoints.clone());
        let estate = Estate {
            state,
            address,
            sockets: copies,
            admin,
            sessions: sessions.clone(),
            elders,
            ears,
        };
        listeners.spawn(estate.offer());
        Ok(Self {
            live,
            sessions,
            addresses,
            plain,
            admin,
            endpoints,
            chores,
            renewals,
            _listeners: listeners,
            _workers: stops,
        })
    }

    /// Where it listens, with any port 0 filled in.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// Where it listens for plain HTTP.
    pub fn http_addresses(&self) -> &[SocketAddr] {
        &self.plain
    }

    /// Where `/metrics` and `/healthz` are.
    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.admin
    }

    /// Moves to a new configuration, and reads its certificates again. Requests in flight finish
    /// under the old one. If `config` is an error or has one, nothing changes.
    pub fn reload(&mut self, config: Result<Config, Error>) -> Result<(), Error> {
        let result = config.and_then(|config| self.replace(config));
        let label = if result.is_ok() { "ok" } else { "failed" };
        self.live.state.metrics.reloads.get_or_create(&[("result", label)]).inc();
        result
    }

    fn replace(&mut self, config: Config) -> Result<(), Error> {
        let (old, state) = (self.live.current(), &self.live.state);
        if let Some(setting) = config.needs_restart(&old.site.config) {
            return Err(Error::config(format_args!("{setting} can only change with a restart")));
        }
        let generation = Generation::new(config, Some(&old.site), &self.sessions, state)?;
        self.endpoints.reconfigure(state, &generation.site)?;
        self.chores = chores::start(state, &generation.site);
        self.renewals.follow(state, generation.site.acme.as_ref(), &generation.site.identities);
        self.live.replace(generation);
        Ok(())
    }

    /// Opens the access log again, after it was rotated.
    pub fn reopen_log(&self) -> Result<(), Error> {
        let generation = self.live.current();
        let log = generation.log.as_ref().zip(generation.site.config.access_log.as_deref());
        log.map_or(Ok(()), |(log, path)| log.reopen(path))
    }

    /// Waits until a new edge has taken the ports. This one should then [`drain`](Self::drain).
    pub async fn replaced(&self) {
        self.live.state.reached(Phase::Replaced).await;
    }

    /// Stops taking connections, once a successor has had its chance, and waits for the requests in
    /// flight, up to `drain_timeout`. Gives the number of connections that were still open then.
    pub async fn drain(&self) -> usize {
        let (generation, state) = (self.live.current(), &self.live.state);
        let config = &generation.site.config;
        state.enter(Phase::Leaving);
        let lull = timeout(config.successor_wait.0, state.lull(QUIET));
        tokio::select! {
            _ = async { tokio::join!(sleep(config.drain_delay.0), lull) } => {}
            () = state.reached(Phase::Draining) => {}
        }
        state.enter(Phase::Draining);
        let emptied = async {
            // Connections that had arrived are counted by then, and the last to close is told.
            sleep(SETTLE).await;
            loop {
                state.gate.empty().await;
                sleep(SETTLE).await;
                if state.gate.open() == 0 && !state.is_busy() {
                    break;
                }
            }
        };
        let _ = timeout(config.drain_timeout.0, emptied).await;
        generation.log.iter().for_each(AccessLog::flush);
        state.gate.open()
    }
}

/// Threads with a runtime each, which end when their senders are dropped.
fn start_workers(count: usize) -> Result<(Vec<Handle>, Vec<oneshot::Sender<()>>), Error> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from).min(256);
    let workers = (0..if count == 0 { cores } else { count }).map(|index| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        if cfg!(target_env = "gnu") {
            runtime.spawn(chores::gather_spare_blocks());
        }
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
            let _ = runtime.block_on(stopped);
            runtime.shutdown_background();
        })?;
        Ok((handle, stop))
    });
    workers.collect::<std::io::Result<_>>().map_err(|error| Error::system("start a worker", error))
}
