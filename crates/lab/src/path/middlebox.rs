//! The firewall and NAT on the server's side of the link.

use std::time::Duration;

use fulmar_link::TokenBucket;

use super::packet::{Direction, IpPacket};
use crate::{network::Faults, units::Onset};

/// A rebinding inverts each port. Ephemeral ports start here, so no old port is a new one.
const FIRST_EPHEMERAL: u16 = 0x8000;

#[derive(Debug)]
pub(super) struct Middlebox {
    faults: Faults,
    /// Indexed by direction.
    udp_buckets: Option<[TokenBucket; 2]>,
}

impl Middlebox {
    pub(super) fn new(faults: Faults) -> Self {
        let udp_buckets = faults.udp_limit.map(|policer| [policer; 2].map(TokenBucket::new));
        Self { faults, udp_buckets }
    }

    /// Says whether the packet goes on, and translates its port if so.
    pub(super) fn pass(&mut self, now: Duration, way: Direction, packet: &mut IpPacket) -> bool {
        if !packet.is_udp() {
            return true;
        }
        let swallowed = match self.faults.black_hole {
            None => false,
            Some(Onset::At(time)) => now >= time,
            // Only handshake packets have a long header (RFC 9000 §17.2).
            Some(Onset::AfterHandshake) => {
                packet.udp_payload().and_then(<[u8]>::first).is_none_or(|first| first & 0x80 == 0)
            }
        };
        if self.faults.udp_blocked || swallowed {
            return false;
        }
        if self.faults.rebind.is_some_and(|time| now >= time) && packet.udp_payload().is_some() {
            match way {
                Direction::Up => packet.set_udp_source_port(!packet.source().port()),
                Direction::Down if packet.destination().port() >= FIRST_EPHEMERAL => return false,
                Direction::Down => {
                    packet.set_udp_destination_port(!packet.destination().port());
                }
            }
        }
        let len = packet.as_bytes().len();
        self.udp_buckets.as_mut().is_none_or(|buckets| buckets[way as usize].admit(now, len))
    }
}
