//! The clock, and the way between the device and the server: the links, a NAT and a firewall.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use fulmar_h3::Endpoint;
use fulmar_link::{Config, Link, Rate, Rng};
use fulmar_transport::Link::Metered;
use fulmar_transport::{Datagram, Handle};

use crate::script::{Script, Spell};

pub(crate) const SERVER: ([u8; 4], u16) = ([192, 0, 2, 1], 443);

const CELLULAR: [u8; 4] = [100, 64, 0, 1];

pub(crate) fn secret(rng: &mut Rng) -> [u8; 32] {
    std::array::from_fn(|_| rng.next_u64() as u8)
}

/// A datagram, with its client's address as the server sees it.
#[derive(Clone)]
struct Packet(SocketAddr, Vec<u8>);

impl fulmar_link::Packet for Packet {
    fn wire_len(&self) -> usize {
        self.1.len() + 28
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.1
    }
}

pub(crate) struct Network<'a> {
    script: &'a Script,
    epoch: Instant,
    pub(crate) now: Duration,
    /// Up and down, and the same for the metered link.
    links: Vec<Link<Packet>>,
    /// The last byte of the device's public address.
    pub(crate) address: u8,
    buffer: Vec<u8>,
}

impl<'a> Network<'a> {
    pub(crate) fn new(script: &'a Script, rng: &mut Rng) -> Self {
        let links = script.rates.map(|rate| {
            let stalls = script.times(Spell::Stall).collect();
            let outages = script.times(Spell::Outage).chain(script.times(Spell::Offline)).collect();
            let clean = Config::new(rate, script.rtt);
            Link::new(Config { loss: script.loss, stalls, outages, ..clean }, rng.next_u64())
        });
        let metered = [0, 1].map(|way| {
            let clean = Config::new(Rate::from_mbit(5.0), Duration::from_millis(80));
            Link::new(Config { loss: 0.01, ..clean }, script.seed * 2 + way)
        });
        let links = links.into_iter().chain(metered).collect();
        let (now, buffer) = Default::default();
        Self { script, epoch: Instant::now(), now, links, address: 1, buffer }
    }

    pub(crate) fn instant(&self) -> Instant {
        self.epoch + self.now
    }

    pub(crate) fn since_start(&self, instant: Instant) -> Duration {
        instant - self.epoch
    }

    pub(crate) fn is(&self, spell: Spell) -> bool {
        self.script.is(spell, self.now)
    }

    /// Sends what a client's connection has, from its port, or else the server's. Says whether
    /// there was any.
    pub(crate) fn transmit(
        &mut self,
        endpoint: &mut Endpoint,
        from: Option<(Handle, u16)>,
    ) -> bool {
        let mut any = false;
        while let Some(transmit) = endpoint.poll_transmit(self.instant(), 32, &mut self.buffer) {
            any = true;
            let client = from.map_or(transmit.remote, |(handle, port)| {
                let metered = endpoint.peek(handle).is_some_and(|it| it.sent_by() == Metered);
                if metered { (CELLULAR, port).into() } else { self.public(port) }
            });
            let metered = is_metered(client);
            let passes = (metered || !self.is(Spell::UdpBlocked)) && !self.is(Spell::Offline);
            for datagram in self.buffer.chunks(transmit.segment_size).filter(|_| passes) {
                let link = &mut self.links[usize::from(from.is_none()) + 2 * usize::from(metered)];
                link.send(self.now, Packet(client, datagram.to_vec()));
            }
        }
        any
    }

    /// The next datagram that has arrived, with the client's port unless it is for the server.
    pub(crate) fn receive(&mut self) -> Option<(Option<u16>, Datagram)> {
        loop {
            let mut links = self.links.iter_mut().zip([true, false].into_iter().cycle());
            let (up, Packet(client, bytes)) =
                links.find_map(|(link, up)| Some((up, link.recv(self.now)?)))?;
            let reaches = is_metered(client) || client == self.public(client.port());
            let remote = if up { client } else { SERVER.into() };
            let datagram =
                Datagram { remote, local_ip: None, ecn: None, payload: bytes[..].into() };
            if if up { !self.is(Spell::ServerDown) } else { reaches } {
                return Some(((!up).then_some(client.port()), datagram));
            }
        }
    }

    pub(crate) fn next_arrival(&self) -> Option<Duration> {
        self.links.iter().filter_map(Link::next_arrival).min()
    }

    /// What a round trip takes with the present queues, if anything passes.
    pub(crate) fn round_trip(&self) -> Option<Duration> {
        let down = [Spell::Stall, Spell::Outage, Spell::Offline].into_iter().any(|it| self.is(it));
        let queues: Duration = self.links[..2].iter().map(|link| link.queue_delay(self.now)).sum();
        (!down).then_some(self.script.rtt + queues)
    }

    fn public(&self, port: u16) -> SocketAddr {
        ([198, 51, 100, self.address], port).into()
    }
}

fn is_metered(client: SocketAddr) -> bool {
    client.ip() == std::net::IpAddr::from(CELLULAR)
}
