//! Clients and servers that share one link, on a virtual clock.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fulmar_link::{Link, Packet, Rate, Rng, Wave};
use fulmar_transport::Link::Metered;
use fulmar_transport::{
    Config, Connection, Datagram, Ecn, Endpoint, Handle, Listener, Side, Stats,
};

use crate::app::{App, Workload};
use crate::tls;

pub(crate) const SERVER: &str = "192.0.2.1:443";

const METERED: IpAddr = IpAddr::V4(Ipv4Addr::new(100, 64, 0, 1));

pub(crate) const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Both directions of a link.
#[derive(Debug, Clone)]
pub(crate) struct Network {
    pub(crate) down: fulmar_link::Config,
    pub(crate) up: fulmar_link::Config,
    /// How often a second the hosts freeze, as busy ones do, and for how long at most.
    pub(crate) freezes: (f64, Duration),
}

impl Network {
    pub(crate) fn new(down_mbit: f64, up_mbit: f64, rtt: Duration) -> Self {
        let direction = |mbit| fulmar_link::Config::new(Rate::from_mbit(mbit), rtt);
        Self::of(direction(down_mbit), direction(up_mbit))
    }

    pub(crate) fn of(down: fulmar_link::Config, up: fulmar_link::Config) -> Self {
        Self { down, up, freezes: (0.0, Duration::ZERO) }
    }

    pub(crate) fn both(mut self, change: impl Fn(&mut fulmar_link::Config)) -> Self {
        change(&mut self.up);
        self.down(change)
    }

    pub(crate) fn down(mut self, change: impl Fn(&mut fulmar_link::Config)) -> Self {
        change(&mut self.down);
        self
    }

    pub(crate) fn loss(self, share: f64) -> Self {
        self.both(|link| link.loss = share)
    }

    pub(crate) fn rtt(&self) -> Duration {
        self.down.delay + self.up.delay
    }

    /// What no protocol with a handshake of one round trip can beat.
    pub(crate) fn floor(&self, workload: Workload) -> Duration {
        let Workload { requests, parallel, up, down, .. } = workload;
        let wave = |done| {
            let count = parallel.min(requests - done) as u64;
            Wave { up: up * count, down: down * count }
        };
        fulmar_link::floor(&self.down, &self.up, (0..requests).step_by(parallel).map(wave)).unwrap()
    }
}

#[derive(Clone)]
pub(crate) struct Udp {
    flow: usize,
    client: SocketAddr,
    ecn: Option<Ecn>,
    payload: Vec<u8>,
}

impl Packet for Udp {
    fn wire_len(&self) -> usize {
        self.payload.len() + 28
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.payload
    }

    fn mark_congested(&mut self) -> bool {
        self.ecn = self.ecn.map(|_| Ecn::Ce);
        self.ecn.is_some()
    }
}

pub(crate) struct Host {
    pub(crate) endpoint: Endpoint,
    pub(crate) apps: BTreeMap<Handle, App>,
}

impl Host {
    /// The newest connection.
    pub(crate) fn connection(&mut self) -> &mut Connection {
        self.endpoint.connection(*self.apps.keys().last().unwrap()).unwrap()
    }

    pub(crate) fn app(&self) -> &App {
        self.apps.values().last().unwrap()
    }

    pub(crate) fn stats(&self) -> Stats {
        self.endpoint.peek(*self.apps.keys().last().unwrap()).unwrap().stats()
    }

    fn run_apps(&mut self, now: Duration) {
        while let Some((handle, event)) = self.endpoint.poll_event() {
            let connection = self.endpoint.connection(handle).unwrap();
            self.apps.entry(handle).or_default().on_event(now, connection, event);
        }
    }
}

/// A client, and a server of its own.
pub(crate) struct Flow {
    pub(crate) client: Host,
    pub(crate) server: Host,
    /// What is sent to any other address is lost.
    pub(crate) address: SocketAddr,
    /// The same for its metered link, while it has a socket there. Each has a new port.
    pub(crate) metered: Option<SocketAddr>,
    pub(crate) sockets: u16,
    config: Config,
    tls: Arc<rustls::ClientConfig>,
}

/// Sees each datagram that this side sends. It may change it, and says whether it passes.
type Filter = Box<dyn FnMut(Side, &mut Vec<u8>) -> bool>;

pub(crate) struct World {
    pub(crate) now: Duration,
    pub(crate) flows: Vec<Flow>,
    pub(crate) down: Link<Udp>,
    pub(crate) up: Link<Udp>,
    /// The metered link, down and up. Without it, both of a client's links cross the same network.
    pub(crate) second: Option<[Link<Udp>; 2]>,
    /// The last datagram that a client sent.
    pub(crate) last_sent: Vec<u8>,
    pub(crate) filter: Filter,
    client_tls: fn() -> Arc<rustls::ClientConfig>,
    epoch: Instant,
    seed: u64,
    freezes: (f64, Duration),
    rng: Rng,
}

impl World {
    pub(crate) fn new(network: &Network, seed: u64) -> Self {
        Self {
            now: Duration::ZERO,
            flows: Vec::new(),
            down: Link::new(network.down.clone(), 2 * seed),
            up: Link::new(network.up.clone(), 2 * seed + 1),
            second: None,
            last_sent: Vec::new(),
            filter: Box::new(|_, _| true),
            client_tls: tls::client,
            epoch: Instant::now(),
            seed,
            freezes: network.freezes,
            rng: Rng::new(seed),
        }
    }

    /// For measuring the sender, with as little handshake as there can be.
    pub(crate) fn light(network: &Network, seed: u64) -> Self {
        Self { client_tls: tls::light_client, ..Self::new(network, seed) }
    }

    pub(crate) fn with_second(mut self, network: &Network) -> Self {
        let link =
            |config: &fulmar_link::Config, n: u64| Link::new(config.clone(), !(2 * self.seed + n));
        self.second = Some([link(&network.down, 0), link(&network.up, 1)]);
        self
    }

    /// One flow with the same settings at both ends, started.
    pub(crate) fn start(network: &Network, seed: u64, config: &Config, workload: Workload) -> Self {
        let mut world = Self::new(network, seed);
        world.join(config, workload);
        world
    }

    pub(crate) fn join(&mut self, config: &Config, workload: Workload) {
        self.add_flow(config, Listener::new(tls::server(1), config.clone()).unwrap());
        self.connect(self.flows.len() - 1, workload);
    }

    pub(crate) fn add_flow(&mut self, config: &Config, listener: Listener) {
        let seed = |side: u8| {
            let mut seed = [side + 2 * self.flows.len() as u8; 32];
            seed[..8].copy_from_slice(&self.seed.to_be_bytes());
            seed
        };
        let host = |endpoint| Host { endpoint, apps: BTreeMap::new() };
        self.flows.push(Flow {
            client: host(Endpoint::client(seed(0))),
            server: host(Endpoint::server(listener, seed(1))),
            address: "198.51.100.1:50000".parse().unwrap(),
            metered: None,
            sockets: 0,
            config: config.clone(),
            tls: (self.client_tls)(),
        });
    }

    pub(crate) fn connect(&mut self, flow: usize, workload: Workload) {
        let now = self.instant();
        let Flow { client, config, tls, .. } = &mut self.flows[flow];
        let handle = client
            .endpoint
            .connect(now, SERVER.parse().unwrap(), tls::NAME, tls.clone(), config)
            .unwrap();
        let app = client.apps.entry(handle).or_insert(App::client(workload));
        let connection = client.endpoint.connection(handle).unwrap();
        connection.set_link_ready(fulmar_transport::Link::Preferred, true);
        app.start(connection);
        self.flows[flow].metered = None;
        self.flows[flow].follow_wishes();
    }

    /// Has the first client do its workload again, on the same connection.
    pub(crate) fn repeat(&mut self) {
        let Host { endpoint, apps } = self.client();
        let (handle, app) = apps.iter_mut().last().unwrap();
        app.repeat(endpoint.connection(*handle).unwrap());
    }

    pub(crate) fn instant(&self) -> Instant {
        self.epoch + self.now
    }

    pub(crate) fn client(&mut self) -> &mut Host {
        &mut self.flows[0].client
    }

    pub(crate) fn server(&mut self) -> &mut Host {
        &mut self.flows[0].server
    }

    /// Runs until the first client has all its responses, and returns how long that took.
    pub(crate) fn finish(&mut self) -> Duration {
        self.try_finish().unwrap_or_else(|| panic!("failed: {:?}", self.client().app().closed))
    }

    /// `None` if the connection failed. A hang is a panic.
    pub(crate) fn try_finish(&mut self) -> Option<Duration> {
        let start = self.now;
        self.run(start + Duration::from_secs(900), |world| world.flows[0].client.app().is_done());
        let app = self.flows[0].client.app();
        assert!(app.is_done(), "seed {} hangs", self.seed);
        app.closed.is_none().then(|| self.now - start)
    }

    pub(crate) fn run_for(&mut self, time: Duration) {
        self.run(self.now + time, |_| false);
    }

    pub(crate) fn run(&mut self, until: Duration, done: impl Fn(&Self) -> bool) {
        let mut stalls = 0;
        loop {
            self.transmit();
            if done(self) || self.now >= until {
                return;
            }
            let hosts = self.flows.iter().flat_map(|flow| [&flow.client, &flow.server]);
            let timers = hosts.filter_map(|host| Some(host.endpoint.poll_timeout()? - self.epoch));
            let links = [&self.down, &self.up].into_iter().chain(self.second.iter().flatten());
            let next = timers.chain(links.filter_map(Link::next_arrival)).min();
            let next = next.unwrap_or(until).clamp(self.now, until);
            stalls = if next == self.now { stalls + 1 } else { 0 };
            assert!(stalls < 100, "seed {} spins at {next:?}", self.seed);
            let freezes = self.rng.chance(self.freezes.0 * (next - self.now).as_secs_f64());
            self.now = next + self.freezes.1.mul_f64(if freezes { self.rng.unit() } else { 0.0 });
            self.deliver();
        }
    }

    fn deliver(&mut self) {
        let now = self.instant();
        let datagram = |udp: Udp, remote| Datagram {
            remote,
            local_ip: None,
            ecn: udp.ecn,
            payload: udp.payload[..].into(),
        };
        let (time, mut second) = (self.now, self.second.as_mut());
        let mut metered = |way: usize| second.as_mut()?[way].recv(time);
        while let Some(udp) = self.down.recv(time).or_else(|| metered(0)) {
            let flow = &mut self.flows[udp.flow];
            if udp.client == flow.address || Some(udp.client) == flow.metered {
                flow.client.endpoint.receive(now, datagram(udp, SERVER.parse().unwrap()));
            }
        }
        while let Some(udp) = self.up.recv(time).or_else(|| metered(1)) {
            let (flow, client) = (udp.flow, udp.client);
            self.flows[flow].server.endpoint.receive(now, datagram(udp, client));
        }
        for flow in &mut self.flows {
            flow.client.endpoint.handle_timeout(now);
            flow.server.endpoint.handle_timeout(now);
        }
    }

    fn transmit(&mut self) {
        for flow in 0..self.flows.len() {
            self.send(flow, Side::Client);
            if self.flows[flow].follow_wishes() {
                self.send(flow, Side::Client);
            }
            self.send(flow, Side::Server);
        }
    }

    fn send(&mut self, index: usize, side: Side) {
        let (now, mut buf) = (self.instant(), Vec::new());
        let Flow { client, server, address, metered, .. } = &mut self.flows[index];
        let host = if side == Side::Client { client } else { server };
        host.run_apps(self.now);
        while let Some(transmit) = host.endpoint.poll_transmit(now, 16, &mut buf) {
            let newest = host.apps.keys().last().and_then(|&handle| host.endpoint.peek(handle));
            let client = match side {
                Side::Server => transmit.remote,
                Side::Client if newest.is_some_and(|it| it.sent_by() == Metered) => {
                    let Some(metered) = *metered else { continue };
                    metered
                }
                Side::Client => *address,
            };
            let second = self.second.as_mut().filter(|_| client.ip() == METERED);
            let [down, up] = second.map_or([&mut self.down, &mut self.up], |it| it.each_mut());
            let link = if side == Side::Client { up } else { down };
            for payload in buf.chunks(transmit.segment_size) {
                let mut payload = payload.to_vec();
                if (self.filter)(side, &mut payload) {
                    link.send(self.now, Udp { flow: index, client, ecn: transmit.ecn, payload });
                }
            }
            if side == Side::Client {
                self.last_sent.clone_from(&buf);
            }
        }
    }
}

impl Flow {
    /// Opens or closes the metered socket as the newest connection wants. Says whether it did.
    fn follow_wishes(&mut self) -> bool {
        let newest = self.client.apps.keys().last().and_then(|&it| self.client.endpoint.peek(it));
        let Some(wanted) = newest.map(|it| it.wants_link(Metered)) else { return false };
        let changes = wanted != self.metered.is_some();
        if changes {
            self.sockets += u16::from(wanted);
            self.metered = wanted.then(|| (METERED, 40_000 + self.sockets).into());
            self.client.connection().set_link_ready(Metered, wanted);
        }
        changes
    }
}
