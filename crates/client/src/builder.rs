//! Setting up a client.

use std::io::Write;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fulmar_route::{Config, Memory, Policy, Router};
use tokio::runtime::Handle;

use crate::congestion::Congestion;
use crate::dialer::{Dialer, Settings};
use crate::driver::{Core, Relaying};
use crate::record::Recorder;
use crate::state::State;
use crate::store::{Store, Warn};
use crate::tcp_stack::TcpStack;
use crate::tls::Roots;
use crate::{
    Client, Error, Metered, Mode, Network, Options, Origin, Record, Relay, Resolver, Verifier,
    call, lock, logs, resolver,
};

/// Makes a [`Client`]. A bad argument is reported by [`build`](Self::build).
#[derive(Default)]
#[must_use]
pub struct Builder {
    config: Config,
    settings: Settings,
    transport: fulmar_transport::Config,
    host_gives_back: bool,
    host_opens_tunnels: bool,
    relay: Option<Relaying>,
    defaults: Options,
    roots: Roots,
    verifier: Option<Arc<dyn Verifier>>,
    resolver: Option<Arc<dyn Resolver>>,
    stack: Option<Arc<dyn TcpStack>>,
    state_dir: Option<PathBuf>,
    policy: Policy,
    network: Network,
    recorder: Recorder,
    warn: Option<Warn>,
    runtime: Option<Handle>,
    error: Option<Error>,
}

impl Client {
    /// Starts to set up a client.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

/// Protocols.
impl Builder {
    /// How origins are reached, unless [`origin_mode`](Self::origin_mode) says otherwise. The
    /// default is [`Mode::Discover`].
    pub fn mode(mut self, mode: Mode) -> Self {
        self.config.mode = mode;
        self
    }

    /// Says that `https://host:port` speaks HTTP/3, so that its first request can use it.
    pub fn hint(self, host: &str, port: u16) -> Self {
        self.origin_mode(host, port, Mode::Http3)
    }

    /// Forces HTTP/3 on or off for `https://host:port`, or gives it any other mode.
    pub fn origin_mode(mut self, host: &str, port: u16, mode: Mode) -> Self {
        if let Some(origin) = self.check(Origin::https(host, port)) {
            self.config.origins.insert(origin, mode);
        }
        self
    }

    /// The host passes each handover that fails to resume to [`ResponseBody::take_back`].
    ///
    /// [`ResponseBody::take_back`]: crate::ResponseBody::take_back
    #[doc(hidden)]
    pub fn host_gives_back(mut self) -> Self {
        self.host_gives_back = true;
        self
    }

    /// Keeps HTTP/3 for Fulmar edges, and leaves every other server to TCP unless its mode is
    /// [`Mode::Http3Only`]. Finding one out takes a handshake, which carries no request.
    pub fn edges_only(mut self, on: bool) -> Self {
        (self.config.edges_only, self.settings.edges_only) = (on, on);
        self
    }

    /// Reaches the relay's hosts through it, unless they are hinted or known to be Fulmar edges. They
    /// are reached directly whenever it fails or proves slower.
    pub fn relay(mut self, relay: Relay) -> Self {
        (self.config.relay, self.relay) = self.check(relay.check()).unzip();
        self
    }

    /// Binds the client's own sockets to an interface's name, or to one of the device's addresses.
    pub fn interface(mut self, name_or_address: &str) -> Self {
        self.settings.preferred = Some(Arc::new(fulmar_net::Named(name_or_address.into())));
        self
    }

    /// Gives the client a second link. Without this it never uses one.
    pub fn multipath(mut self, metered: Metered) -> Self {
        (self.config.has_metered, self.settings.metered) = (true, Some(metered));
        self
    }

    /// The host's stack implements [`TcpStack::connect_relayed`], and heeds [`Handover::tunnel`].
    ///
    /// [`Handover::tunnel`]: crate::host::Handover::tunnel
    #[doc(hidden)]
    pub fn host_opens_tunnels(mut self) -> Self {
        self.host_opens_tunnels = true;
        self
    }

    /// The policy until one is set with [`Client::set_policy`], now or in an earlier run.
    /// `{"version": 1, "kill": true}` starts a fresh install switched off.
    pub fn initial_policy(mut self, json: &[u8]) -> Self {
        self.policy = self.check(Policy::parse(json)).unwrap_or_default();
        self
    }

    /// The network that the device is on at the start.
    pub fn network(mut self, network: Network) -> Self {
        self.network = network;
        self
    }

    /// Makes the host's own HTTP stack the TCP leg: see [`host`](crate::host).
    pub fn tcp_stack(mut self, stack: Arc<dyn TcpStack>) -> Self {
        self.stack = Some(stack);
        self
    }
}

/// Names and trust.
impl Builder {
    /// Trusts these roots, and no longer the system's: any number in PEM, or one in DER.
    pub fn root_certificates(mut self, file: &[u8]) -> Self {
        let added = self.roots.add(file);
        self.check(added);
        self
    }

    /// Lets the host judge certificates. Roots are then not used.
    pub fn verifier(mut self, verifier: Arc<dyn Verifier>) -> Self {
        self.verifier = Some(verifier);
        self
    }

    /// Lets the host look up names.
    pub fn resolver(mut self, resolver: Arc<dyn Resolver>) -> Self {
        self.config.https_records = resolver.has_https_records();
        self.resolver = Some(resolver);
        self
    }

    /// Uses `address` for `host` at `port`, with no lookup. Repeat it for more addresses. They
    /// also serve for any port of that host that has none of its own.
    pub fn resolve(mut self, host: &str, port: u16, address: IpAddr) -> Self {
        if let Some(origin) = self.check(Origin::https(host, port)) {
            self.settings.fixed.push((origin, address));
        }
        self
    }
}

/// Limits and the transport.
impl Builder {
    /// The options of [`Client::send`] and [`Client::get`].
    pub fn defaults(mut self, options: Options) -> Self {
        self.defaults = options;
        self
    }

    /// The time for a name lookup and a handshake together. The default, 20 s, allows for a SYN
    /// that is lost four times.
    pub fn connect_timeout(mut self, limit: Duration) -> Self {
        self.config.connect_timeout = limit;
        self
    }

    /// How long an unused connection is kept, and how many of them. The defaults are 35 s and 16.
    /// HTTP/3 ends sooner, by QUIC's idle timeout of 30 s or the server's shorter one.
    pub fn idle_connections(mut self, timeout: Duration, max: usize) -> Self {
        (self.config.idle_timeout, self.config.max_idle) = (timeout, max);
        self
    }

    /// The congestion controller for what the client sends over HTTP/3.
    pub fn controller(mut self, congestion: Congestion) -> Self {
        self.transport = self.transport.controller(congestion);
        self
    }

    /// Replaces the transport's settings, for experiments.
    #[doc(hidden)]
    pub fn transport(mut self, config: fulmar_transport::Config) -> Self {
        self.transport = config;
        self
    }

    /// Picks Linux's TCP congestion controller by name, for experiments.
    #[doc(hidden)]
    #[cfg(feature = "tcp")]
    pub fn tcp_congestion(mut self, name: &str) -> Self {
        self.settings.tcp_congestion = Some(name.to_owned());
        self
    }

    /// The runtime for the client's own tasks. The default is the one that `build` is called in.
    /// It needs I/O and timers. Requests may be polled from anywhere.
    pub fn runtime(mut self, runtime: Handle) -> Self {
        self.runtime = Some(runtime);
        self
    }
}

/// State and monitoring.
impl Builder {
    /// Keeps what the client learns, its install ID and its policy in this folder. Processes may
    /// share one. Without it nothing is stored.
    pub fn state_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.state_dir = Some(dir.into());
        self
    }

    /// Takes the warnings, in place of `tracing`: one for trouble with the state folder, and one
    /// for trouble with the relay.
    pub fn on_warning(mut self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.warn = Some(Arc::new(listener));
        self
    }

    /// Adds a listener for each request's record. It is called where the request ends, so it
    /// should be quick.
    pub fn on_record(mut self, listener: impl Fn(&Record) + Send + Sync + 'static) -> Self {
        self.recorder.listeners.push(Box::new(listener));
        self
    }

    /// Writes each request's record as a line of JSON. After a failed write it stops, and warns.
    pub fn record_lines(self, out: impl Write + Send + 'static) -> Self {
        let out = Mutex::new(Some(out));
        self.on_record(move |record| {
            let (line, mut out) = (record.to_json() + "\n", lock(&out));
            let write =
                |out: &mut dyn Write| out.write_all(line.as_bytes()).and_then(|()| out.flush());
            if let Some(Err(error)) = out.as_mut().map(|out| write(out)) {
                tracing::warn!("no longer writing request records: {error}");
                *out = None;
            }
        })
    }

    /// Writes a qlog of each QUIC connection into this folder, as `ID.sqlog`, up to 256 MiB in all.
    pub fn qlog_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        let dir = dir.into();
        let made = logs::qlogs(dir.clone(), logs::QLOG_LIMIT);
        if let Some(opener) = self.check(made.map_err(|error| cannot_write(&dir, &error))) {
            self.transport = self.transport.qlog(opener);
        }
        self
    }

    /// Appends each connection's TLS secrets to this file, for Wireshark, until it has 16 MiB.
    /// Whoever has them can read the traffic, so the file is made private to its owner.
    pub fn key_log(mut self, file: impl Into<PathBuf>) -> Self {
        let file = file.into();
        let log = logs::key_log(&file, logs::KEY_LOG_LIMIT);
        if let Some(log) = self.check(log.map_err(|error| cannot_write(&file, &error))) {
            self.settings.key_log = Some(Arc::new(log));
        }
        self
    }
}

impl Builder {
    /// Makes the client. With a state folder, this reads it.
    pub fn build(mut self) -> Result<Client, Error> {
        if let Some(error) = self.error {
            return Err(error);
        }
        let Some(verifier) = self.verifier.or_else(|| self.roots.into_verifier()) else {
            return Err(Error::invalid("this build has no system roots: give roots or a verifier"));
        };
        let runtime = self.runtime.or_else(|| Handle::try_current().ok());
        let runtime = runtime
            .ok_or_else(|| Error::invalid("build the client in a tokio runtime, or name one"))?;

        let mut memory = Memory::new(crate::secret::random_hex()?);
        let warn = self.warn.unwrap_or_else(|| Arc::new(|line| tracing::warn!("{line}")));
        let store = self.state_dir.map(|dir| Store::new(dir, warn.clone()));
        if let Some(store) = &store {
            memory = store.load(memory);
            self.policy = store.load_policy().unwrap_or(self.policy);
        }
        self.config.host_tcp = self.stack.is_some() || !cfg!(feature = "tcp");
        self.settings.host_tcp = self.config.host_tcp;
        self.config.compares = self.stack.is_some() || cfg!(feature = "tcp");
        self.config.can_return = !self.config.host_tcp || self.host_gives_back;
        self.config.tunnels = !self.config.host_tcp || self.host_opens_tunnels;
        self.settings.tunnels = self.config.tunnels;
        let install_id = memory.install_id().into();
        let core = Arc::new(Core {
            runtime,
            shadow: |core, id, head, dialer| Box::pin(call::shadow(core, id, head, dialer)),
            defaults: self.defaults,
            install_id,
            recorder: self.recorder,
            store,
            relay: self.relay,
            metered: self.settings.metered.clone(),
            warn,
            state: Mutex::new(State::new(Router::new(self.config, memory), self.transport)),
        });
        let resolver = self.resolver.unwrap_or_else(|| Arc::new(resolver::System));

        core.with(|state, now| {
            state.router.set_policy(now, self.policy);
            state.router.network_changed(now, self.network);
        });
        Ok(Client::new(core, Dialer::new(self.settings.into(), resolver, verifier, self.stack)))
    }

    /// Keeps the first error for `build`.
    fn check<T>(&mut self, result: Result<T, impl ToString>) -> Option<T> {
        result.map_err(|error| self.error.get_or_insert(Error::invalid(error.to_string()))).ok()
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder").field("routing", &self.config).finish_non_exhaustive()
    }
}

fn cannot_write(path: &Path, error: &std::io::Error) -> String {
    format!("cannot write to {}: {error}", path.display())
}
