//! What happens to a datagram beside the engine: it is held, remembered, or read as repair.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use crate::datagram::{Datagram, Ecn, has_short_header};
use crate::engine::Opened;
use crate::repair::{Decoder, Symbol};
use crate::stats::Stats;

/// Datagrams that may wait for the handshake: a first window's worth.
const MAX_HELD: usize = 48;

/// A datagram as it came off the wire.
pub(crate) struct Wire<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) remote: SocketAddr,
    pub(crate) local_ip: Option<IpAddr>,
    pub(crate) ecn: Option<Ecn>,
    /// The length of our connection IDs.
    pub(crate) id_len: usize,
    /// It was held back or rebuilt here, and has been counted.
    pub(crate) replayed: bool,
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
    /// Present from the start if we offer repair: the peer's SETTINGS may be overtaken.
    pub(crate) decoder: Option<Decoder>,
    held: Vec<Datagram>,
    replays: VecDeque<Datagram>,
}

impl Receiver {
    /// Keeps a datagram that overtook the keys it needs. The engine would drop it, and a 1-RTT
    /// packet it would also mark as seen, so that every copy was dropped too.
    pub(crate) fn hold(&mut self, wire: &Wire<'_>) {
        if self.held.len() < MAX_HELD && self.held.iter().all(|held| held.payload != wire.bytes) {
            self.held.push(wire.datagram(wire.bytes));
        }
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

    /// Remembers a 1-RTT packet, in case repair refers to it.
    pub(crate) fn on_packet(
        &mut self,
        now: Instant,
        wire: &Wire<'_>,
        packet: &Opened,
        stats: &mut Stats,
    ) {
        if let Some(decoder) = self.decoder.as_mut().filter(|_| packet.contents.awaited) {
            let rebuilt = decoder.on_datagram(now, packet.number, wire.bytes);
            self.replay(wire, &rebuilt, stats);
        }
    }

    pub(crate) fn on_symbol(
        &mut self,
        now: Instant,
        wire: &Wire<'_>,
        symbol: Symbol,
        stats: &mut Stats,
    ) {
        if let Some(decoder) = &mut self.decoder {
            stats.repair_received += 1;
            let rebuilt = decoder.on_symbol(now, symbol);
            self.replay(wire, &rebuilt, stats);
        }
    }

    fn replay(&mut self, wire: &Wire<'_>, rebuilt: &[Vec<u8>], stats: &mut Stats) {
        stats.packets_recovered += rebuilt.len() as u64;
        self.replays.extend(rebuilt.iter().map(|bytes| wire.datagram(bytes)));
    }
}
