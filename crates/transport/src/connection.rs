//! One connection: the engine, with our sender and receiver around it.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustls::pki_types::CertificateDer;

use crate::config::Config;
use crate::datagram::{Datagram, Ecn, Transmit};
use crate::engine::{self, Delivery, Poll};
use crate::error::CloseReason;
use crate::stats::Stats;
use crate::stream::{Dir, Quic, ReadError, Side, StreamEvent, StreamId, WriteError};

/// Something that happened to a connection.
#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// A server has read a client's hello. Streams open from now on, and what arrives before
    /// [`Connected`](Self::Connected) is early data.
    Accepted,
    /// The server refused 0-RTT. Every stream is gone and numbering starts again.
    /// [`Connected`](Self::Connected) follows.
    EarlyDataRejected,
    /// The handshake is complete.
    Connected,
    /// A stream changed.
    Stream(StreamEvent),
    /// A response is due and the server has gone quiet. Raised for each PING that has had a round
    /// trip and no answer. At 20% loss each way, about one in three goes unanswered by chance.
    Silent {
        /// Time since anything arrived.
        silent_for: Duration,
        /// PINGs unanswered since then.
        unanswered: u32,
    },
    /// Something arrived after [`Silent`](Self::Silent).
    Heard,
    /// The connection ended, by either end's doing. Streams can still be read until it is released.
    Closed(CloseReason),
}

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

/// One QUIC connection. Its streams are reached through [`Quic`].
pub struct Connection {
    pub(crate) engine: engine::Connection,
    events: VecDeque<Event>,
    /// Closing needs the time, so it waits for the next poll.
    closing: Option<(u64, String)>,
    stats: Stats,
}

impl Connection {
    pub(crate) fn client(_: Instant, engine: engine::Connection, _: &Config) -> Self {
        Self { engine, events: VecDeque::new(), closing: None, stats: Stats::default() }
    }

    pub(crate) fn server(
        now: Instant,
        engine: engine::Connection,
        config: &Config,
        _: Option<usize>,
    ) -> Self {
        Self::client(now, engine, config)
    }

    /// Which end this is.
    pub fn side(&self) -> Side {
        self.engine.side()
    }

    /// The peer's present address.
    pub fn remote(&self) -> SocketAddr {
        self.engine.remote()
    }

    /// Whether the handshake is still going on.
    pub fn is_handshaking(&self) -> bool {
        self.engine.is_handshaking()
    }

    /// Whether either end has closed the connection.
    pub fn is_closed(&self) -> bool {
        self.closing.is_some() || self.engine.is_closed()
    }

    /// Whether a client may send before the handshake ends, or a server takes what is sent so.
    pub fn has_early_data(&self) -> bool {
        self.engine.has_early_data()
    }

    /// Whether the server took this client's 0-RTT. Known once connected.
    pub fn early_data_accepted(&self) -> bool {
        self.engine.early_data_accepted()
    }

    /// The name that the client asked this server for.
    pub fn server_name(&self) -> Option<String> {
        self.engine.server_name()
    }

    /// The peer's certificate chain, once connected. A resumed session gives the original one.
    pub fn peer_certificates(&self) -> Vec<CertificateDer<'static>> {
        self.engine.peer_certificates()
    }

    /// Estimates and counters.
    pub fn stats(&self) -> Stats {
        self.stats
    }

    /// Asks the peer for an acknowledgement.
    pub fn ping(&mut self) {
        self.engine.ping();
    }

    /// Moves to new packet keys (RFC 9001 §6). It also happens by itself.
    pub fn update_keys(&mut self) {
        self.engine.update_keys();
    }

    /// Tells a client that it now sends from another address. The path model starts afresh.
    pub fn network_changed(&mut self, now: Instant) {
        self.engine.network_changed(now);
    }

    pub(crate) fn receive(&mut self, _: Instant, delivery: Delivery, _: &Wire<'_>) {
        self.engine.receive(delivery, &mut Vec::new());
    }

    pub(crate) fn poll_replay(&mut self) -> Option<Datagram> {
        None
    }

    pub(crate) fn poll_transmit(
        &mut self,
        now: Instant,
        max: usize,
        buf: &mut Vec<u8>,
    ) -> Option<Transmit> {
        if let Some((code, reason)) = self.closing.take() {
            self.engine.close(now, code, reason);
        }
        match self.engine.poll_transmit(now, max, buf, &mut Vec::new()) {
            Poll::Sent(transmit) => Some(transmit),
            _ => None,
        }
    }

    pub(crate) fn poll_timeout(&mut self) -> Option<Instant> {
        self.engine.poll_timeout()
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        self.engine.handle_timeout(now);
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        let event = self.events.pop_front();
        if event.is_some() {
            return event;
        }
        let event = self.engine.poll_event()?;
        if event == Event::Connected
            && self.side() == Side::Client
            && self.has_early_data()
            && !self.early_data_accepted()
        {
            self.events.push_back(event);
            return Some(Event::EarlyDataRejected);
        }
        Some(event)
    }
}

impl Quic for Connection {
    fn open(&mut self, dir: Dir) -> Option<StreamId> {
        self.engine.open(dir)
    }

    fn read(&mut self, id: StreamId, max: usize) -> Result<Option<Bytes>, ReadError> {
        self.engine.read(id, max)
    }

    fn write(&mut self, id: StreamId, data: &mut Bytes) -> Result<(), WriteError> {
        self.engine.write(id, data)
    }

    fn finish(&mut self, id: StreamId) -> Result<(), WriteError> {
        self.engine.finish(id)
    }

    fn reset(&mut self, id: StreamId, code: u64) {
        self.engine.reset(id, code);
    }

    fn stop(&mut self, id: StreamId, code: u64) {
        self.engine.stop(id, code);
    }

    fn set_priority(&mut self, id: StreamId, priority: i32, incremental: bool) {
        self.engine.set_priority(id, priority, incremental);
    }

    fn close(&mut self, code: u64, reason: &str) {
        if !self.is_closed() {
            self.closing = Some((code, reason.to_owned()));
            self.events.push_back(Event::Closed(CloseReason::Local));
        }
    }

    fn repair_offer(&self) -> Option<u64> {
        None
    }

    fn set_peer_repair_offer(&mut self, _: Option<u64>) {}
}
