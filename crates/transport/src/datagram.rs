//! What crosses between an endpoint and its socket.

use std::net::{IpAddr, SocketAddr};

use bytes::BytesMut;

/// The UDP payload that every QUIC path carries (RFC 9000 §14).
pub(crate) const MIN_MTU: usize = 1200;

/// Where MTU discovery stops. A repair symbol over such packets still fits the 1,452 bytes that
/// Ethernet leaves under IPv6.
pub(crate) const MAX_MTU: usize = 1400;

/// An explicit congestion mark, with its value in the IP header (RFC 3168 §5).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ecn {
    /// ECT(0).
    Ect0 = 0b10,
    /// ECT(1).
    Ect1 = 0b01,
    /// Congestion experienced.
    Ce = 0b11,
}

impl Ecn {
    /// Reads the low two bits of a traffic class.
    pub fn from_bits(bits: u8) -> Option<Self> {
        [None, Some(Self::Ect1), Some(Self::Ect0), Some(Self::Ce)][usize::from(bits & 0b11)]
    }
}

/// One UDP datagram that arrived.
#[derive(Debug, Clone)]
pub struct Datagram {
    /// Who sent it.
    pub remote: SocketAddr,
    /// The address it was written to, where the socket says.
    pub local_ip: Option<IpAddr>,
    /// Its mark.
    pub ecn: Option<Ecn>,
    /// The UDP payload.
    pub payload: BytesMut,
}

/// Datagrams to send now. Their bytes fill the buffer that was polled with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Transmit {
    /// Where they go.
    pub remote: SocketAddr,
    /// The address to send from, where it matters.
    pub local_ip: Option<IpAddr>,
    /// The mark to set.
    pub ecn: Option<Ecn>,
    /// The size of each datagram. The last may be shorter.
    pub segment_size: usize,
}

/// Whether a datagram starts with a 1-RTT packet, and so holds no other (RFC 9000 §12.2).
pub(crate) fn has_short_header(datagram: &[u8]) -> bool {
    datagram.first().is_some_and(|first| first & 0x80 == 0)
}
