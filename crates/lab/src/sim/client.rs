//! The simulated client: it warms up if it should, follows its plan, and checks each body.

use std::{collections::BTreeMap, mem, net::SocketAddrV4, sync::Arc, time::Duration};

use fulmar_h3::{Endpoint, Event, Part, RequestId};
use fulmar_transport::{Config, Datagram, Link, PathHint};
use rustls::{ClientConfig, RootCertStore};

use super::{clock::Clock, connection::Connection};
use crate::{
    client::{SETTLE, timed_out},
    experiment::{Flow, Paths, Start},
    measure::Observed,
    tls::{self, NAME, identity},
    workload::{Check, Exchange, Fetch, Host, Script},
};

/// A connection goes by its port, which is one of the upper half.
type Port = u16;
const FIRST_PORT: Port = 50_000;
/// As in the real client, a handshake that takes this long is raced by one on the metered link.
const HEAD_START: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    WarmingUp,
    /// The plan starts, or started, at this time.
    Plan(Duration),
    Done(Duration),
}

/// A request under way. Its times are the clock's.
struct Pending {
    fetch: Fetch,
    check: Check,
    start: Duration,
    first_byte: Duration,
}

/// What the client has of one host.
struct Peer {
    address: SocketAddrV4,
    /// With its tickets.
    tls: Arc<ClientConfig>,
    config: Config,
    connection: Option<Port>,
    /// When its handshake is to be raced, and the connection that races it.
    race: Option<Duration>,
    rival: Option<Port>,
    /// Its handshake is complete.
    connected: bool,
    /// The next request gets a new connection.
    retired: bool,
    /// On the present connection.
    recovered: u64,
}

pub(super) struct Client<'a> {
    /// Those that were given up stay until they have drained.
    connections: BTreeMap<Port, Connection>,
    dialled: u32,
    secret: [u8; 32],
    flow: &'a Flow<'a>,
    timeout: Duration,
    /// By the host's number.
    peers: Vec<Peer>,
    phase: Phase,
    script: Script<'a>,
    pending: BTreeMap<(Port, RequestId), Pending>,
    /// Bytes of bodies, since the plan started.
    received: u64,
    repairs: Vec<(Duration, u64)>,
}

impl<'a> Client<'a> {
    pub(super) fn new(
        flow: &'a Flow<'a>,
        server: SocketAddrV4,
        timeout: Duration,
        secret: [u8; 32],
    ) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        roots.add(identity().0.into()).map_err(|error| error.to_string())?;
        let peer = |host| {
            let port = server.port() + u16::from(flow.contender.leaves(host));
            Ok(Peer {
                address: SocketAddrV4::new(*server.ip(), port),
                tls: tls::client(roots.clone()).map_err(|error| error.to_string())?,
                config: flow.contender.transport(),
                connection: None,
                race: None,
                rival: None,
                connected: false,
                retired: false,
                recovered: 0,
            })
        };
        Ok(Self {
            connections: BTreeMap::new(),
            dialled: 0,
            secret,
            flow,
            timeout,
            peers: flow.plan.hosts().into_iter().map(peer).collect::<Result<_, String>>()?,
            phase: if flow.contender.start == Start::Cold {
                Phase::Plan(flow.delay)
            } else {
                Phase::WarmingUp
            },
            script: Script::new(&flow.plan),
            pending: BTreeMap::new(),
            received: 0,
            repairs: Vec::new(),
        })
    }

    pub(super) fn connections(&mut self) -> impl Iterator<Item = (Port, &mut Connection)> {
        self.connections.iter_mut().map(|(&port, connection)| (port, connection))
    }

    pub(super) fn receive(&mut self, clock: Clock, port: Port, link: Link, datagram: Datagram) {
        if let Some(connection) = self.connections.get_mut(&port) {
            connection.receive(clock, link, datagram);
        }
    }

    pub(super) fn advance(&mut self, clock: Clock) -> Result<(), String> {
        self.connections.retain(|_, Connection { endpoint, .. }| {
            endpoint.handle_timeout(clock.instant());
            endpoint.connections() > 0
        });
        self.note_repairs(clock.now);
        // A connection that closes fails its requests first, and only then tells why.
        let mut outcome = Ok(());
        while let Some((port, event)) = self.poll_event() {
            if let Event::Connected = event {
                self.end_race(port)?;
            }
            let peer = self.peers.iter_mut().find(|peer| peer.connection == Some(port));
            match (event, peer) {
                (Event::Readable(id), _) if outcome.is_ok() => {
                    outcome = self.read(port, id, clock.now)
                }
                (Event::Connected, Some(peer)) => peer.connected = true,
                (Event::Closed(reason), Some(peer)) => {
                    if self.pending.keys().any(|key| key.0 == port) {
                        let what = if peer.connected { "connection" } else { "handshake" };
                        return Err(format!("the {what} failed: {reason}"));
                    }
                    peer.retired = true;
                }
                _ => {}
            }
        }
        outcome?;
        for host in 0..self.peers.len() {
            if self.peers[host].race.take_if(|at| *at <= clock.now).is_some() {
                self.peers[host].rival = Some(self.dial(host, Link::Metered, clock)?);
            }
        }
        match self.phase {
            Phase::WarmingUp if self.pending.is_empty() => {
                for host in self.flow.plan.hosts() {
                    self.send(Fetch { host, ..Fetch::warm_up() }, clock)?;
                }
            }
            Phase::Plan(start) if clock.now >= start => {
                while let Some(fetch) = self.script.poll(clock.now - start) {
                    self.send(fetch, clock)?;
                }
                if self.script.is_over(clock.now - start) {
                    self.phase = Phase::Done(start);
                }
            }
            _ => {}
        }
        if clock.now >= self.deadline() { Err(timed_out(self.timeout)) } else { Ok(()) }
    }

    /// When to advance again, if no packet or transport timer comes first.
    pub(super) fn wake(&self) -> Duration {
        let wake = match (self.phase, self.script.wake()) {
            (Phase::Plan(start), Some(wake)) => self.deadline().min(start + wake),
            _ => self.deadline(),
        };
        self.peers.iter().filter_map(|peer| peer.race).fold(wake, Duration::min)
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Done(_))
    }

    pub(super) fn into_observed(self) -> Observed {
        let start = if let Phase::Done(start) = self.phase { start } else { Duration::ZERO };
        let Self { script, repairs, received, .. } = self;
        Observed {
            exchanges: script.into_exchanges(),
            received,
            repairs,
            start,
            ..Observed::default()
        }
    }

    fn deadline(&self) -> Duration {
        match self.phase {
            Phase::WarmingUp => self.timeout,
            Phase::Plan(start) => start + self.timeout,
            Phase::Done(_) => Duration::MAX,
        }
    }

    fn note_repairs(&mut self, now: Duration) {
        for peer in &mut self.peers {
            let connection = peer.connection.and_then(|port| self.connections.get(&port));
            let Some(connection) = connection.and_then(|it| it.endpoint.peek(it.handle)) else {
                continue;
            };
            let before = mem::replace(&mut peer.recovered, connection.stats().packets_recovered);
            if let (Phase::Plan(start), true) = (self.phase, peer.recovered > before) {
                let new = peer.recovered - before;
                self.repairs.extend(now.checked_sub(start).map(|time| (time, new)));
            }
        }
    }

    fn poll_event(&mut self) -> Option<(Port, Event)> {
        self.connections().find_map(|(port, it)| Some((port, it.endpoint.poll_event()?.1)))
    }

    fn release(&mut self, port: Option<Port>) {
        if let Some(connection) = port.and_then(|port| self.connections.get_mut(&port)) {
            connection.endpoint.release(connection.handle);
        }
    }

    /// Gives up the handshake that `winner` has beaten, and moves its requests.
    fn end_race(&mut self, winner: Port) -> Result<(), String> {
        let runs = |peer: &&mut Peer| [peer.connection, peer.rival].contains(&Some(winner));
        let Some(peer) = self.peers.iter_mut().find(runs) else { return Ok(()) };
        let both = [peer.connection.replace(winner), peer.rival.take()];
        let loser = both.into_iter().flatten().find(|&port| port != winner);
        peer.race = None;
        self.release(loser);
        let stranded = self.pending.extract_if(.., |key, _| Some(key.0) == loser);
        for (_, Pending { fetch, start, .. }) in stranded.collect::<Vec<_>>() {
            self.ask(winner, fetch, start)?;
        }
        Ok(())
    }

    fn dial(&mut self, host: usize, link: Link, clock: Clock) -> Result<Port, String> {
        let (peer, mode) = (&self.peers[host], self.flow.contender.multipath.mode());
        let config =
            mode.into_iter().fold(peer.config.clone(), |it, mode| it.multipath(mode, link));
        let mut secret = self.secret;
        secret.iter_mut().zip(self.dialled.to_le_bytes()).for_each(|(byte, count)| *byte ^= count);
        let mut endpoint = Endpoint::client(secret);
        let handle =
            endpoint.connect(clock.instant(), peer.address.into(), NAME, peer.tls.clone(), &config);
        let connection = Connection::new(
            endpoint,
            handle.map_err(|error| error.to_string())?,
            link,
            mode.is_some(),
        );
        let port = FIRST_PORT.wrapping_add(self.dialled as Port) | 0x8000;
        self.dialled += 1;
        self.connections.insert(port, connection);
        Ok(port)
    }

    fn connect(&mut self, host: Host, clock: Clock) -> Result<Port, String> {
        let peer = &mut self.peers[host.number];
        if let Some(old) = peer.connection {
            if !peer.retired {
                return Ok(old);
            }
            // The real client remembers its network in the same way.
            let old = self.connections.get(&old).and_then(|it| it.endpoint.peek(it.handle));
            if let Some(stats) = old.map(|connection| connection.stats()) {
                let hint = PathHint {
                    rtt: Some(stats.rtt),
                    rate: self.flow.plan.uploads().then_some(stats.send_rate),
                    loss: stats.inbound_loss,
                };
                peer.config = peer.config.clone().path_hint(hint);
            }
        }
        let (old, paths) = ([peer.connection, peer.rival.take()], self.flow.contender.multipath);
        (peer.connected, peer.retired, peer.recovered) = (false, false, 0);
        peer.race = paths.mode().map(|_| clock.now + HEAD_START);
        old.into_iter().for_each(|port| self.release(port));
        let link = if paths == Paths::SecondOnly { Link::Metered } else { Link::Preferred };
        let port = self.dial(host.number, link, clock)?;
        Ok(*self.peers[host.number].connection.insert(port))
    }

    fn send(&mut self, fetch: Fetch, clock: Clock) -> Result<(), String> {
        let port = self.connect(fetch.host, clock)?;
        self.ask(port, fetch, clock.now)
    }

    fn ask(&mut self, port: Port, fetch: Fetch, start: Duration) -> Result<(), String> {
        let h3 = self.connections.get_mut(&port).and_then(|it| it.endpoint.connection(it.handle));
        let mut h3 = h3.ok_or("the connection is gone")?;
        let id = h3
            .send_request(&fetch.request(NAME).map_err(|error| error.to_string())?)
            .map_err(|error| error.to_string())?;
        let mut upload = fetch.upload.into_iter().flat_map(|body| body.chunks());
        upload
            .try_for_each(|chunk| h3.send_data(id, chunk))
            .and_then(|()| h3.finish(id))
            .map_err(|error| error.to_string())?;
        let check = Check::new(fetch.response);
        self.pending.insert((port, id), Pending { fetch, check, start, first_byte: start });
        Ok(())
    }

    fn read(&mut self, port: Port, id: RequestId, now: Duration) -> Result<(), String> {
        let h3 = self.connections.get_mut(&port).and_then(|it| it.endpoint.connection(it.handle));
        let (Some(pending), Some(mut h3)) = (self.pending.get_mut(&(port, id)), h3) else {
            return Ok(());
        };
        loop {
            match h3.read(id).map_err(|error| error.to_string())? {
                None => return Ok(()),
                Some(Part::Response(_)) => pending.first_byte = now,
                Some(Part::Data(data)) => {
                    pending.check.feed(&data)?;
                    if let Phase::Plan(_) = self.phase {
                        self.received += data.len() as u64;
                    }
                }
                Some(Part::End) => break pending.check.finish()?,
                Some(_) => {}
            }
        }
        h3.release(id);
        let peer = &mut self.peers[pending.fetch.host.number];
        match self.phase {
            Phase::WarmingUp => {
                peer.retired = self.flow.contender.start == Start::Resumed;
                if self.pending.len() == 1 {
                    self.phase = Phase::Plan(now + SETTLE + self.flow.delay);
                }
            }
            Phase::Plan(start) => {
                let exchange = Exchange {
                    index: pending.fetch.index,
                    start: pending.start - start,
                    first_byte: pending.first_byte - start,
                    end: now - start,
                    down: pending.fetch.response.len,
                    up: pending.fetch.upload.map_or(0, |body| body.len),
                    http3: true,
                };
                self.script.finish(pending.fetch.index, exchange);
                peer.retired = self.flow.plan.fresh_connections();
            }
            Phase::Done(_) => {}
        }
        self.pending.remove(&(port, id));
        Ok(())
    }
}
