//! What happens to a datagram beside the engine: it is held, or fed to the engine again.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};

use crate::datagram::{Datagram, Ecn, has_short_header};
use crate::stats::Stats;

/// Datagrams that may wait for the handshake: a first window's worth.
const MAX_HELD: usize = 48;

/// A datagram as it came off the wire.
pub(crate) struct Wire<'a> {
    /// Empty unless a connection [rereads](crate::Connection::rereads) its datagrams.
    pub(crate) bytes: &'a [u8],
    pub(crate) len: usize,
    /// It starts with a 1-RTT packet.
    pub(crate) short: bool,
    pub(crate) remote: SocketAddr,
    pub(crate) local_ip: Option<IpAddr>,
    pub(crate) ecn: Option<Ecn>,
    /// The length of our connection IDs.
    pub(crate) id_len: usize,
    /// It was held back or rebuilt here, and has been counted.
    pub(crate) replayed: bool,
    /// The endpoint has room for it to be held.
    pub(crate) room: bool,
}

impl Wire<'_> {
    /// As if `bytes` had come the same way. Without the ECN mark, the peer would stop marking.
    fn datagram(&self, bytes: &[u8]) -> Datagram {
        Datagram {
            remote: self.remote,
            local_ip: self.local_ip,
            ecn: self.ecn,
            payload: bytes.into(),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Receiver {
    held: Vec<Datagram>,
    replays: VecDeque<Datagram>,
}

impl Receiver {
    /// Keeps a datagram that overtook the keys it needs. The engine would drop it, and a 1-RTT
    /// packet it would also mark as seen, so that every copy was dropped too.
    pub(crate) fn hold(&mut self, wire: &Wire<'_>) {
        let room = wire.room && self.held.len() < MAX_HELD;
        if room && self.held.iter().all(|held| held.payload != wire.bytes) {
            self.held.push(wire.datagram(wire.bytes));
        }
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.held.iter().map(|held| held.payload.len()).sum()
    }

    /// The handshake has moved on, so what was held is tried again.
    pub(crate) fn release(&mut self, handshaking: bool) {
        let ready = |held: &mut Datagram| !handshaking || !has_short_header(&held.payload);
        self.replays.extend(self.held.extract_if(.., ready));
    }

    /// Feeds a datagram to the engine as if it had come from `remote`.
    pub(crate) fn redirect(&mut self, wire: &Wire<'_>, remote: SocketAddr) {
        self.replays.push_back(Datagram { remote, ..wire.datagram(wire.bytes) });
    }

    /// The next held or rebuilt datagram to feed to the engine.
    pub(crate) fn poll_replay(&mut self) -> Option<Datagram> {
        self.replays.pop_front()
    }

    /// Feeds the engine what repair rebuilt when `wire` came.
    pub(crate) fn replay(&mut self, wire: &Wire<'_>, rebuilt: &[Vec<u8>], stats: &mut Stats) {
        stats.packets_recovered += rebuilt.len() as u64;
        self.replays.extend(rebuilt.iter().map(|bytes| wire.datagram(bytes)));
    }
}
