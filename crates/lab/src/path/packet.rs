//! IPv4 packets, as far as the path needs to look into them.

use std::net::{Ipv4Addr, SocketAddrV4};

/// Which way a packet goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    /// Towards the server.
    Up,
    /// Towards the client.
    Down,
}

const UDP: u8 = 17;
const IP_HEADER: usize = 20;
const UDP_HEADER: usize = 8;

/// An IPv4 packet with at least eight bytes after its header.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct IpPacket(Vec<u8>);

impl IpPacket {
    /// Takes a packet from the kernel, unless it is something else, such as IPv6.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let header = usize::from(bytes.first()? & 0x0f) * 4;
        let sound = bytes[0] >> 4 == 4 && header >= IP_HEADER && bytes.len() >= header + UDP_HEADER;
        sound.then(|| Self(bytes.to_vec()))
    }

    /// A UDP packet for the simulator, without checksums. `ecn` is the two-bit codepoint.
    pub(crate) fn udp(from: SocketAddrV4, to: SocketAddrV4, ecn: u8, payload: &[u8]) -> Self {
        let len = IP_HEADER + UDP_HEADER + payload.len();
        let mut bytes = Vec::with_capacity(len);
        bytes.extend([0x45, ecn]);
        bytes.extend((len as u16).to_be_bytes());
        bytes.extend([0, 0, 0, 0, 64, UDP, 0, 0]);
        bytes.extend(from.ip().octets());
        bytes.extend(to.ip().octets());
        for field in [from.port(), to.port(), (len - IP_HEADER) as u16, 0] {
            bytes.extend(field.to_be_bytes());
        }
        bytes.extend_from_slice(payload);
        Self(bytes)
    }

    /// The whole packet.
    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The two-bit ECN codepoint.
    pub(crate) fn ecn(&self) -> u8 {
        self.0[1] & 3
    }

    /// The sender. The port means something only for TCP and UDP.
    pub(crate) fn source(&self) -> SocketAddrV4 {
        self.address(12, 0)
    }

    /// The receiver. The port means something only for TCP and UDP.
    pub(crate) fn destination(&self) -> SocketAddrV4 {
        self.address(16, 2)
    }

    /// Whether this is UDP, or a fragment of it.
    pub(crate) fn is_udp(&self) -> bool {
        self.0[9] == UDP
    }

    /// What follows the UDP header, if the packet has one.
    pub(crate) fn udp_payload(&self) -> Option<&[u8]> {
        let first_fragment = self.word(6) & 0x1fff == 0;
        (self.is_udp() && first_fragment).then(|| &self.0[self.header_len() + UDP_HEADER..])
    }

    pub(super) fn set_udp_source_port(&mut self, port: u16) {
        self.set_udp_word(0, port);
    }

    pub(super) fn set_udp_destination_port(&mut self, port: u16) {
        self.set_udp_word(2, port);
    }

    /// Rewrites a field of the UDP header, and mends the checksum.
    fn set_udp_word(&mut self, offset: usize, new: u16) {
        let (at, checksum_at) = (self.header_len() + offset, self.header_len() + 6);
        let (old, checksum) = (self.word(at), self.word(checksum_at));
        self.0[at..at + 2].copy_from_slice(&new.to_be_bytes());
        // Zero means that there is no checksum, so a sum of zero is sent as all ones (RFC 768).
        if checksum != 0 {
            let mended = mend(checksum, old, new);
            let mended = if mended == 0 { u16::MAX } else { mended };
            self.0[checksum_at..checksum_at + 2].copy_from_slice(&mended.to_be_bytes());
        }
    }

    fn header_len(&self) -> usize {
        usize::from(self.0[0] & 0x0f) * 4
    }

    fn word(&self, at: usize) -> u16 {
        u16::from_be_bytes([self.0[at], self.0[at + 1]])
    }

    fn address(&self, ip_at: usize, port_at: usize) -> SocketAddrV4 {
        let ip = u32::from(self.word(ip_at)) << 16 | u32::from(self.word(ip_at + 2));
        SocketAddrV4::new(Ipv4Addr::from_bits(ip), self.word(self.header_len() + port_at))
    }
}

/// A checksum after one of its words has changed (RFC 1624, equation 3).
fn mend(checksum: u16, old: u16, new: u16) -> u16 {
    let add = |a: u16, b: u16| a.wrapping_add(b) + u16::from(a.overflowing_add(b).1);
    !add(add(!checksum, !old), new)
}

impl fulmar_link::Packet for IpPacket {
    fn wire_len(&self) -> usize {
        self.0.len()
    }

    /// Addresses and ports are spared, so that a corrupt packet still reaches its receiver.
    fn bytes_mut(&mut self) -> &mut [u8] {
        let start = self.header_len() + UDP_HEADER;
        &mut self.0[start..]
    }

    fn mark_congested(&mut self) -> bool {
        if self.ecn() != 0 {
            let checksum = mend(self.word(10), self.word(0), self.word(0) | 3);
            self.0[1] |= 3;
            self.0[10..12].copy_from_slice(&checksum.to_be_bytes());
        }
        self.ecn() != 0
    }
}

#[cfg(test)]
mod tests {
    use fulmar_link::Packet;

    use super::*;

    #[test]
    fn a_mark_needs_ecn_and_keeps_the_sum_of_the_header() {
        let address = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1);
        let [mut plain, mut capable] = [0, 2].map(|ecn| IpPacket::udp(address, address, ecn, &[]));
        let sum = |packet: &IpPacket| {
            (0..IP_HEADER).step_by(2).map(|at| u32::from(packet.word(at))).sum::<u32>() % 0xffff
        };
        let before = sum(&capable);
        assert_eq!((plain.mark_congested(), plain.ecn()), (false, 0));
        assert_eq!((capable.mark_congested(), capable.ecn(), sum(&capable)), (true, 3, before));
    }
}
