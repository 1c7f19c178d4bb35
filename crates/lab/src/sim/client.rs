//! The simulated client: it warms up if it should, follows its plan, and checks each body.

use std::{collections::BTreeMap, mem, net::SocketAddrV4, sync::Arc, time::Duration};

use fulmar_h3::{Endpoint, Event, Part, RequestId};
use fulmar_transport::{Config, Handle, PathHint};
use rustls::{ClientConfig, RootCertStore};

use super::{Clock, text};
use crate::{
    client::{SETTLE, timed_out},
    experiment::{Flow, Start},
    measure::Observed,
    tls::{self, NAME, identity},
    workload::{Check, Exchange, Fetch, Host, Script},
};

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
    connection: Option<Handle>,
    /// Its handshake is complete.
    connected: bool,
    /// The next request gets a new connection.
    retired: bool,
    /// On the present connection.
    recovered: u64,
}

pub(super) struct Client<'a> {
    pub(super) endpoint: Endpoint,
    flow: &'a Flow<'a>,
    timeout: Duration,
    /// By the host's number.
    peers: Vec<Peer>,
    phase: Phase,
    script: Script<'a>,
    pending: BTreeMap<(Handle, RequestId), Pending>,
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
        roots.add(identity().0.into()).map_err(text)?;
        let peer = |host| {
            let port = server.port() + u16::from(flow.contender.leaves(host));
            Ok(Peer {
                address: SocketAddrV4::new(*server.ip(), port),
                tls: tls::client(roots.clone()).map_err(text)?,
                config: flow.contender.transport(),
                connection: None,
                connected: false,
                retired: false,
                recovered: 0,
            })
        };
        Ok(Self {
            endpoint: Endpoint::client(secret),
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

    pub(super) fn advance(&mut self, clock: Clock) -> Result<(), String> {
        self.endpoint.handle_timeout(clock.instant());
        self.note_repairs(clock.now);
        // A connection that closes fails its requests first, and only then tells why.
        let mut outcome = Ok(());
        while let Some((handle, event)) = self.endpoint.poll_event() {
            let peer = self.peers.iter_mut().find(|peer| peer.connection == Some(handle));
            match (event, peer) {
                (Event::Readable(id), _) if outcome.is_ok() => {
                    outcome = self.read(handle, id, clock.now)
                }
                (Event::Connected, Some(peer)) => peer.connected = true,
                (Event::Closed(reason), Some(peer)) => {
                    if self.pending.keys().any(|key| key.0 == handle) {
                        let what = if peer.connected { "connection" } else { "handshake" };
                        return Err(format!("the {what} failed: {reason}"));
                    }
                    peer.retired = true;
                }
                _ => {}
            }
        }
        outcome?;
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
        match (self.phase, self.script.wake()) {
            (Phase::Plan(start), Some(wake)) => self.deadline().min(start + wake),
            _ => self.deadline(),
        }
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
            let Some(connection) = peer.connection.and_then(|it| self.endpoint.peek(it)) else {
                continue;
            };
            let before = mem::replace(&mut peer.recovered, connection.stats().packets_recovered);
            if let (Phase::Plan(start), true) = (self.phase, peer.recovered > before) {
                let new = peer.recovered - before;
                self.repairs.extend(now.checked_sub(start).map(|time| (time, new)));
            }
        }
    }

    fn connect(&mut self, host: Host, clock: Clock) -> Result<Handle, String> {
        let peer = &mut self.peers[host.number];
        if let Some(old) = peer.connection {
            if !peer.retired {
                return Ok(old);
            }
            // The real client remembers its network in the same way.
            if let Some(stats) = self.endpoint.peek(old).map(|connection| connection.stats()) {
                let hint = PathHint {
                    rtt: Some(stats.rtt),
                    rate: self.flow.plan.uploads().then_some(stats.send_rate),
                    loss: stats.inbound_loss,
                };
                peer.config = peer.config.clone().path_hint(hint);
            }
            self.endpoint.release(old);
        }
        let handle = self.endpoint.connect(
            clock.instant(),
            peer.address.into(),
            NAME,
            peer.tls.clone(),
            &peer.config,
        );
        (peer.connected, peer.retired, peer.recovered) = (false, false, 0);
        Ok(*peer.connection.insert(handle.map_err(text)?))
    }

    fn send(&mut self, fetch: Fetch, clock: Clock) -> Result<(), String> {
        let handle = self.connect(fetch.host, clock)?;
        let mut h3 = self.endpoint.connection(handle).ok_or("the connection is gone")?;
        let id = h3.send_request(&fetch.request(NAME).map_err(text)?).map_err(text)?;
        let mut upload = fetch.upload.into_iter().flat_map(|body| body.chunks());
        upload
            .try_for_each(|chunk| h3.send_data(id, chunk))
            .and_then(|()| h3.finish(id))
            .map_err(text)?;
        let check = Check::new(fetch.response);
        self.pending.insert(
            (handle, id),
            Pending { fetch, check, start: clock.now, first_byte: clock.now },
        );
        Ok(())
    }

    fn read(&mut self, handle: Handle, id: RequestId, now: Duration) -> Result<(), String> {
        let (Some(pending), Some(mut h3)) =
            (self.pending.get_mut(&(handle, id)), self.endpoint.connection(handle))
        else {
            return Ok(());
        };
        loop {
            match h3.read(id).map_err(text)? {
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
        self.pending.remove(&(handle, id));
        Ok(())
    }
}
