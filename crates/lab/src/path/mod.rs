//! Everything between clients and servers, without I/O: live runs and simulations share it.
//!
//! Flows that share the path each have a client and a server, whose addresses end in the flow's
//! number. They are in 198.18.0.0/15, which is set aside for benchmarks (RFC 2544).

mod middlebox;
mod packet;
mod traffic;

use std::{net::Ipv4Addr, time::Duration};

use fulmar_link::{Fate, Link, Rng};
use fulmar_report::Cause;
pub(crate) use packet::{Direction, IpPacket};
pub use traffic::Traffic;

use self::middlebox::Middlebox;
use crate::network::Network;

/// What a live client calls its links.
pub(crate) const DEVICES: [&str; 2] = ["lab0", "lab1"];

/// The address of a flow's server.
pub(crate) fn server_address(flow: usize) -> Ipv4Addr {
    Ipv4Addr::new(198, 18, 0, flow as u8 + 1)
}

/// The address of a flow's origin, where that lies beyond the link's end.
pub(crate) fn origin_address(flow: usize) -> Ipv4Addr {
    Ipv4Addr::new(198, 18, 3, flow as u8 + 1)
}

/// The address of a flow's client, before or after it has `moved`.
pub(crate) fn client_address(flow: usize, moved: bool) -> Ipv4Addr {
    Ipv4Addr::new(198, 18, 1 + u8::from(moved), flow as u8 + 1)
}

/// The address of a flow's client on its second link.
pub(crate) fn second_address(flow: usize) -> Ipv4Addr {
    Ipv4Addr::new(198, 18, 4, flow as u8 + 1)
}

/// Whether a client's address is on its second link. It alone decides which link a packet takes.
pub(crate) fn is_second(address: Ipv4Addr) -> bool {
    address == second_address(flow_of(address))
}

/// The flow that an address belongs to, if it belongs to any.
pub(crate) fn flow_of(address: Ipv4Addr) -> usize {
    usize::from(address.octets()[3].wrapping_sub(1))
}

/// One packet, as an observer of the path saw it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Crossing {
    /// When it was sent.
    pub(crate) sent: Duration,
    /// When it arrived, if it did.
    pub(crate) arrived: Option<Duration>,
    /// Why it didn't, otherwise.
    pub(crate) lost: Option<Cause>,
    /// How long it stood behind others.
    pub(crate) queued: Duration,
    /// Its size on the wire.
    pub(crate) bytes: u16,
    /// Whose it was.
    pub(crate) flow: u8,
    /// Which way it went.
    pub(crate) direction: Direction,
    /// It took the second link.
    pub(crate) second: bool,
}

fn cause(fate: Fate) -> Option<Cause> {
    match fate {
        Fate::Arrives(_) => None,
        Fate::Lost => Some(Cause::Radio),
        Fate::Overflowed => Some(Cause::Queue),
        Fate::Policed => Some(Cause::Policer),
        Fate::Outage => Some(Cause::Outage),
        Fate::TooBig => Some(Cause::Mtu),
    }
}

/// Both directions of one link, behind a middlebox.
#[derive(Debug)]
struct Access {
    /// Indexed by direction.
    links: [Link<IpPacket>; 2],
    middlebox: Middlebox,
    traffic: Traffic,
}

impl Access {
    fn new(network: &Network, rng: &mut Rng) -> Self {
        Self {
            links: [&network.up, &network.down]
                .map(|config| Link::new(config.clone(), rng.next_u64())),
            middlebox: Middlebox::new(network.faults),
            traffic: Traffic::default(),
        }
    }

    fn traffic(&mut self) -> Traffic {
        let mut taken = self.traffic;
        for (way, link) in self.links.iter().enumerate() {
            taken.0[way].link = link.counters();
            self.traffic.0[way].recent_wait = Duration::ZERO;
        }
        taken
    }

    fn recv(&mut self, now: Duration) -> Option<(Direction, IpPacket)> {
        let (direction, packet) = [Direction::Up, Direction::Down]
            .into_iter()
            .find_map(|direction| Some((direction, self.links[direction as usize].recv(now)?)))?;
        if packet.is_udp() {
            self.traffic.0[direction as usize].udp_bytes += packet.as_bytes().len() as u64;
        }
        Some((direction, packet))
    }
}

/// The clients' link, and their second if they have one.
#[derive(Debug)]
pub(crate) struct Path {
    accesses: Vec<Access>,
    log: Option<Vec<Crossing>>,
}

impl Path {
    /// An idle path.
    pub(crate) fn new(network: &Network, seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        Self { accesses: network.links().map(|it| Access::new(it, &mut rng)).collect(), log: None }
    }

    /// A path for one trial: it logs every packet, and the seed picks where its traces start.
    pub(crate) fn for_trial(network: &Network, seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        let network = network.placed(&mut rng);
        Self { log: Some(Vec::new()), ..Self::new(&network, rng.next_u64()) }
    }

    /// The first link becomes another network at `now`, which is time zero from then on.
    pub(crate) fn change(&mut self, now: Duration, network: &Network) {
        let first = &mut self.accesses[0];
        for (link, config) in first.links.iter_mut().zip([&network.up, &network.down]) {
            link.change(now, config.clone());
        }
        first.middlebox = Middlebox::new(network.faults);
    }

    /// The first link's figures so far.
    pub(crate) fn traffic(&mut self) -> Traffic {
        self.accesses[0].traffic()
    }

    /// Each link's.
    pub(crate) fn traffic_by_link(&mut self) -> Vec<Traffic> {
        self.accesses.iter_mut().map(Access::traffic).collect()
    }

    /// Offers a packet to the path.
    pub(crate) fn send(&mut self, now: Duration, direction: Direction, mut packet: IpPacket) {
        let client =
            if direction == Direction::Up { packet.source() } else { packet.destination() };
        let second = self.accesses.len() > 1 && is_second(*client.ip());
        let Access { links, middlebox, traffic } = &mut self.accesses[usize::from(second)];
        let link = &mut links[direction as usize];
        let (bytes, flow) = (packet.as_bytes().len() as u16, flow_of(*packet.source().ip()) as u8);
        let queued = link.queue_delay(now);
        let fate = middlebox.pass(now, direction, &mut packet).then(|| link.send(now, packet));
        let tally = &mut traffic.0[direction as usize];
        tally.blocked += u64::from(fate.is_none());
        tally.recent_wait = tally.recent_wait.max(queued);
        tally.longest_wait = tally.longest_wait.max(queued);
        if let Some(log) = &mut self.log {
            let arrived = if let Some(Fate::Arrives(at)) = fate { Some(at) } else { None };
            let lost = fate.map_or(Some(Cause::Firewall), cause);
            log.push(Crossing { sent: now, arrived, lost, queued, bytes, flow, direction, second });
        }
    }

    /// When [`recv`](Self::recv) next has a packet.
    pub(crate) fn next_arrival(&self) -> Option<Duration> {
        self.accesses.iter().flat_map(|it| &it.links).filter_map(Link::next_arrival).min()
    }

    /// Takes the earliest packet that has arrived by `now`.
    pub(crate) fn recv(&mut self, now: Duration) -> Option<(Direction, IpPacket)> {
        let due = self.next_arrival().filter(|&due| due <= now)?;
        self.accesses.iter_mut().find_map(|access| access.recv(due))
    }

    /// Every packet sent, in order, if this is a trial's path.
    pub(crate) fn into_log(self) -> Vec<Crossing> {
        self.log.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddrV4;

    use super::{Direction::*, *};

    fn path(settings: &str) -> Path {
        Path::new(&Network::new(toml::from_str(settings).unwrap()).unwrap(), 0)
    }

    /// Sends one datagram, and gives the client's port as its receiver sees it.
    fn cross(path: &mut Path, second: u64, way: Direction, port: u16, first: u8) -> Option<u16> {
        let client = SocketAddrV4::new(client_address(0, false), port);
        let server = SocketAddrV4::new(server_address(0), 443);
        let (from, to) = if way == Up { (client, server) } else { (server, client) };
        let now = Duration::from_secs(second);
        path.send(now, way, IpPacket::udp(from, to, 0, &[first; 1200]));
        let (_, packet) = path.recv(now)?;
        Some(if way == Up { packet.source() } else { packet.destination() }.port())
    }

    #[test]
    fn a_black_hole_opens_at_its_time_or_after_the_handshake() {
        let mut timed = path("black-hole = '2s'");
        assert!(cross(&mut timed, 1, Up, 40_000, 0x40).is_some());
        assert!(cross(&mut timed, 2, Down, 40_000, 0xc0).is_none());
        let mut firewall = path("black-hole = 'handshake'");
        assert!(cross(&mut firewall, 0, Up, 40_000, 0xc0).is_some());
        assert!(cross(&mut firewall, 0, Down, 40_000, 0x40).is_none());
    }

    #[test]
    fn a_rebinding_closes_the_old_port_and_opens_a_new_one() {
        let mut path = path("rebind = '1s'");
        assert_eq!(cross(&mut path, 0, Up, 40_000, 0), Some(40_000));
        assert_eq!(cross(&mut path, 1, Down, 40_000, 0), None);
        let outside = cross(&mut path, 1, Up, 40_000, 0).unwrap();
        assert_ne!(outside, 40_000);
        assert_eq!(cross(&mut path, 1, Down, outside, 0), Some(40_000));
    }

    #[test]
    fn the_figures_count_on_through_a_change_and_name_each_cause() {
        let mut path = path("udp-blocked = true");
        assert!(cross(&mut path, 5, Up, 40_000, 0).is_none());
        let before = path.traffic();
        let outage = Network::new(toml::from_str("outage = ['1s..2s']").unwrap()).unwrap();
        path.change(Duration::from_secs(5), &outage);
        assert_eq!(
            [0, 1, 2].map(|second| cross(&mut path, second, Up, 1, 0)),
            [Some(1), None, Some(1)]
        );
        let (after, second) = (path.traffic(), Duration::from_secs(1));
        assert_eq!(
            after.to_string(),
            "down  0.0 KB, 0% UDP; 0 of 0 packets dropped; queued for up to 0 ms\n\
             up    2.5 KB, 100% UDP; 2 of 4 packets dropped (50.0%: 1 in an outage, 1 by the firewall or NAT); queued for up to 0 ms"
        );
        let line = after.since(&before, second).unwrap();
        assert!(
            line.ends_with("| up   0.02 Mbit/s 100% UDP    1 dropped    0 ms queued"),
            "{line}"
        );
        assert_eq!(after.since(&after, second), None);
    }

    #[test]
    fn limited_udp_passes_one_bucket_at_once() {
        let mut path = path("udp-limit = '1mbit'\npolicer-burst = '5KB'");
        assert_eq!((0..10).filter_map(|_| cross(&mut path, 0, Down, 40_000, 0)).count(), 4);
    }
}
