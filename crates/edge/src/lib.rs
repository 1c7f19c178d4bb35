//! The edge: a reverse proxy and file server for HTTP/3, HTTP/2 and HTTP/1.1.
//!
//! Each worker is a thread with a runtime of its own, and a connection stays on one for life.
//! The caller's runtime accepts TCP, checks origins' health and serves the admin port.

#![forbid(unsafe_code)]

mod access_log;
mod admin;
mod body;
mod compression;
pub mod config;
mod connection_id;
mod error;
mod files;
mod gate;
mod handler;
mod key_exchange;
mod listen;
mod lock;
mod memory;
mod metrics;
mod names;
mod path;
mod peer;
mod proxy;
mod quic;
mod ranges;
mod site;
mod state;
mod tcp;
mod tls;
mod turns;
mod visit;

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

pub use crate::config::Config;
use crate::connection_id::{Layout, ResetKey};
pub use crate::error::Error;
use crate::listen::Port;
use crate::metrics::Metrics;
use crate::site::Site;
use crate::state::{Generation, Phase, State};
pub use crate::tls::SelfSigned;

/// Checks a configuration and every file that it names. It opens no socket and writes nothing.
pub fn check(config: Config) -> Result<(), Error> {
    ResetKey::new(config.cluster.reset_key_file.as_deref(), false)?;
    let made = [&config.access_log, &config.cluster.reset_key_file].into_iter().flatten();
    for folder in made.filter_map(|file| file.parent()).filter(|f| !f.as_os_str().is_empty()) {
        if !folder.is_dir() {
            return Err(Error::config(format_args!("there is no folder {}", folder.display())));
        }
    }
    Site::new(config, None).map(drop)
}

/// A running edge. Dropping it stops it at once; [`drain`](Self::drain) first to be gentle.
pub struct Edge {
    state: Arc<State>,
    addresses: Vec<SocketAddr>,
    admin: Option<SocketAddr>,
    endpoints: Vec<quic::Endpoint>,
    health_checks: JoinSet<()>,
    _listeners: JoinSet<()>,
    _workers: Vec<oneshot::Sender<()>>,
}

impl Edge {
    /// Opens the ports and starts serving, inside a tokio runtime. `report` is given a line
    /// whenever something happens that an operator should know, such as an origin going down.
    pub fn start(
        config: Config,
        report: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let metrics = Metrics::new();
        let generation = Generation::new(config, None, &metrics)?;
        let config = &generation.site.config;
        let reset_key = ResetKey::new(config.cluster.reset_key_file.as_deref(), true)?;
        let layout = Layout::new(&config.cluster);
        let count = match config.workers {
            0 => std::thread::available_parallelism().map_or(1, usize::from).min(256),
            count => count,
        };

        listen::raise_descriptor_limit();
        let ports = config.listen.iter().map(|&address| Port::open(config, address, count));
        let ports = ports.collect::<Result<Vec<_>, _>>()?;
        let admin = config.admin.map(|address| listen::tcp(address, false)).transpose()?;
        let workers = (0..count).map(start_worker).collect::<std::io::Result<Vec<_>>>();
        let (workers, stops): (Vec<_>, _) =
            workers.map_err(|error| Error::system("start a worker", error))?.into_iter().unzip();

        let state = Arc::new(State::new(generation, metrics, Box::new(report)));
        let (mut listeners, mut endpoints, mut addresses) =
            (JoinSet::new(), Vec::new(), Vec::new());
        let register = |listener| {
            tokio::net::TcpListener::from_std(listener).map_err(|e| Error::system("listen", e))
        };
        for Port { address, tcp, udp } in ports {
            let secret = reset_key.secret(&layout, address);
            endpoints.extend(quic::listen(&state, &workers, udp, address.port(), &layout, secret)?);
            if let Some(listener) = tcp {
                let workers = workers.clone();
                listeners.spawn(tcp::accept(
                    state.clone(),
                    register(listener)?,
                    address.port(),
                    workers,
                ));
            }
            addresses.push(address);
        }
        let admin_address = admin.as_ref().and_then(|listener| listener.local_addr().ok());
        if let Some(listener) = admin {
            listeners.spawn(admin::serve(state.clone(), register(listener)?));
        }
        Ok(Self {
            health_checks: proxy::watch_health(&state),
            state,
            addresses,
            admin: admin_address,
            endpoints,
            _listeners: listeners,
            _workers: stops,
        })
    }

    /// Where it listens, with any port 0 filled in.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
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
        self.state.metrics.reloads.get_or_create(&[("result", label)]).inc();
        result
    }

    fn replace(&mut self, config: Config) -> Result<(), Error> {
        let old = self.state.current();
        if let Some(setting) = config.needs_restart(&old.site.config) {
            return Err(Error::config(format_args!("{setting} can only change with a restart")));
        }
        let generation = Generation::new(config, Some(&old.site), &self.state.metrics)?;
        let listener = quic::listener(&self.state, &generation.site)?;
        self.state.replace(generation);
        self.endpoints.iter().for_each(|endpoint| endpoint.reconfigure(&self.state, &listener));
        self.health_checks = proxy::watch_health(&self.state);
        Ok(())
    }

    /// Stops taking connections and waits for the requests in flight, up to `drain_timeout`.
    /// Gives the number of connections that were still open then.
    pub async fn drain(&self) -> usize {
        let generation = self.state.current();
        let config = &generation.site.config;
        self.state.enter(Phase::Leaving);
        tokio::time::sleep(config.drain_delay.0).await;
        self.state.enter(Phase::Draining);
        let emptied = async {
            // Connections that had arrived are counted by then, and the last to close is told.
            tokio::time::sleep(state::SETTLE).await;
            self.state.gate.empty().await;
            tokio::time::sleep(state::SETTLE).await;
        };
        let _ = tokio::time::timeout(config.drain_timeout.0, emptied).await;
        generation.log.iter().for_each(access_log::AccessLog::flush);
        self.state.gate.open()
    }
}

/// A thread with a runtime, which ends when the sender is dropped.
fn start_worker(index: usize) -> std::io::Result<(Handle, oneshot::Sender<()>)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
    std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
        let _ = runtime.block_on(stopped);
        runtime.shutdown_background();
    })?;
    Ok((handle, stop))
}
