//! One connection: the engine, with our sender and receiver around it.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustls::pki_types::CertificateDer;

use crate::ack_spacing::AckSpacing;
use crate::config::Config;
use crate::datagram::{Ecn, Transmit, has_short_header};
use crate::engine::{self, Delivery, Opened};
use crate::error::CloseReason;
use crate::handshake::Handshake;
use crate::liveness::Liveness;
use crate::migration::Migration;
use crate::packet::Space;
#[cfg(feature = "qlog")]
use crate::qlog::Qlog;
use crate::receiver::{Receiver, Wire};
use crate::repair::{Channel, Decoder, Message, Offer};
use crate::sender::Sender;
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

/// One QUIC connection. Its streams are reached through [`Quic`].
pub struct Connection {
    pub(crate) engine: engine::Connection,
    pub(crate) sender: Sender,
    pub(crate) receiver: Receiver,
    acks: AckSpacing,
    liveness: Liveness,
    offer: Option<Offer>,
    /// Whether datagrams that overtake the handshake are kept, which goes with copies.
    holds: bool,
    migration: Migration,
    handshake: Handshake,
    events: VecDeque<Event>,
    /// Closing needs the time, so it waits for the next poll.
    closing: Option<(u64, String)>,
    opened: Vec<Opened>,
    stats: Stats,
    #[cfg(feature = "qlog")]
    qlog: Option<Box<Qlog>>,
}

impl Connection {
    /// `unvalidated` is the size of a client's first datagram, if its address is unproven.
    pub(crate) fn new(
        now: Instant,
        engine: engine::Connection,
        config: &Config,
        unvalidated: Option<usize>,
    ) -> Self {
        let mut receiver = Receiver::default();
        receiver.decoder = (config.repair && !config.data_saver).then(Decoder::default);
        let mut connection = Self {
            #[cfg(feature = "qlog")]
            qlog: config.qlog.as_ref().zip(engine.first_id()).and_then(|(open, id)| {
                Some(Box::new(Qlog::new(now, open(&id)?, &id, engine.remote())))
            }),
            migration: Migration::new(engine.remote()),
            handshake: Handshake::new(now, config.idle_timeout),
            engine,
            sender: Sender::new(now, config, unvalidated),
            receiver,
            acks: AckSpacing::default(),
            liveness: Liveness::default(),
            offer: Offer::of(config),
            holds: config.copies,
            events: VecDeque::new(),
            closing: None,
            opened: Vec::new(),
            stats: Stats::default(),
        };
        connection.sender.fit_buffer(&mut connection.engine);
        connection.log(now);
        connection
    }

    #[cfg(feature = "qlog")]
    fn log(&mut self, now: Instant) {
        if let Some(mut qlog) = self.qlog.take() {
            qlog.catch_up(now, self);
            self.qlog = Some(qlog);
        }
    }

    #[cfg(not(feature = "qlog"))]
    fn log(&mut self, _: Instant) {}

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

    /// The peer's certificate chain, once connected. A resumed session gives the original one.
    pub fn peer_certificates(&self) -> Vec<CertificateDer<'static>> {
        self.engine.peer_certificates()
    }

    /// The cipher suite that the server chose for this client.
    pub fn cipher_suite(&self) -> Option<rustls::CipherSuite> {
        self.engine.cipher_suite()
    }

    /// Estimates and counters.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats { mtu: self.engine.mtu() as u16, ..self.stats };
        self.sender.fill(&self.engine, &mut stats);
        stats
    }

    /// Asks the peer for an acknowledgement.
    pub fn ping(&mut self) {
        self.acks.release();
        self.engine.ping();
    }

    /// Moves to new packet keys (RFC 9001 §6). It also happens by itself.
    pub fn update_keys(&mut self) {
        self.engine.update_keys();
    }

    /// Tells a client that it now sends from another address. The path model starts afresh.
    pub fn network_changed(&mut self, now: Instant) {
        self.acks.release();
        self.engine.network_changed(now);
        self.sender.on_moved(now, false);
    }

    pub(crate) fn receive(&mut self, now: Instant, delivery: Delivery, wire: &Wire<'_>) {
        if !wire.replayed {
            self.stats.datagrams_received += 1;
            self.stats.bytes_received += wire.bytes.len() as u64;
            if wire.remote == self.migration.remote() {
                self.sender.on_datagram(wire.bytes.len());
            }
        }
        let (handshaking, short) = (self.is_handshaking(), has_short_header(wire.bytes));
        if handshaking && self.engine.is_false_retry(wire.bytes) {
            return;
        }
        if handshaking && short && self.holds {
            return self.receiver.hold(wire);
        }

        if !wire.replayed
            && let Some(old) = self.migration.retreat(now, self.sender.path.rtt.patience())
        {
            return self.receiver.redirect(wire, old);
        }

        self.sender.shield(&mut self.engine);
        self.engine.receive(delivery, &mut self.opened);
        let remote = self.engine.remote();
        if remote != self.migration.remote() {
            // A new port alone is a NAT's doing, on the same network (RFC 9000 §9.4).
            self.sender.on_moved(now, remote.ip() == self.migration.remote().ip());
            self.migration.on_moved(now, remote);
        }
        for packet in &self.opened {
            self.sender.on_packet(now, packet, &mut self.engine);
            let busy = packet.contents.awaited || packet.contents.challenges;
            self.events.extend(self.liveness.on_arrival(now, busy));
            let fresh = packet.space == Space::Data && !wire.replayed;
            let in_order = fresh && self.sender.inbound.on_packet(packet.number);
            let marked = wire.ecn == Some(Ecn::Ce);
            self.acks.on_packet(in_order && !marked && packet.contents.is_routine());
            if short {
                self.receiver.on_packet(now, wire, packet, &mut self.stats);
            }
        }

        match (handshaking, self.opened.is_empty()) {
            (true, true) if self.holds => self.receiver.hold(wire),
            (true, false) => self.on_handshake_progress(now),
            (false, true) if short => self.receive_repair(now, wire),
            _ => {}
        }
        self.log(now);
    }

    fn on_handshake_progress(&mut self, now: Instant) {
        if self.side() == Side::Client {
            self.handshake.on_server_heard(now);
        }
        let handshaking = self.is_handshaking();
        self.receiver.release(handshaking);
        if !handshaking && self.receiver.decoder.is_some() {
            self.sender.channel = Channel::new(&self.engine).map(Box::new);
        }
    }

    fn receive_repair(&mut self, now: Instant, wire: &Wire<'_>) {
        self.acks.release();
        match self.sender.channel.as_ref().and_then(|channel| channel.open(wire.id_len, wire.bytes))
        {
            Some(Message::Report(report)) => self.sender.on_report(&report),
            Some(Message::Symbol(symbol)) => {
                self.receiver.on_symbol(now, wire, symbol, &mut self.stats)
            }
            None => {}
        }
    }

    pub(crate) fn poll_transmit(
        &mut self,
        now: Instant,
        max_segments: usize,
        buf: &mut Vec<u8>,
    ) -> Option<Transmit> {
        if let Some((code, reason)) = self.closing.take() {
            self.engine.close(now, code, reason);
        } else if self.quiet_until(now).is_some() {
            return None;
        }
        let rtt = &self.sender.path.rtt;
        if self.is_watching() && self.liveness.poll_ping(now, rtt.smoothed())
            || self.is_handshaking() && self.handshake.poll_ping(now, rtt.patience())
        {
            self.engine.ping();
            self.sender.permit_probe(now);
        }
        // A report goes before the ACK of the packets that it says were rebuilt.
        let report = self.receiver.decoder.as_mut().and_then(Decoder::poll_report);
        let transmit = report
            .and_then(|report| self.sender.seal(&Message::Report(report), buf, &mut self.stats))
            .or_else(|| {
                self.sender.poll_transmit(now, &mut self.engine, max_segments, buf, &mut self.stats)
            })?;
        if transmit.remote == self.migration.remote() {
            self.migration.on_sent(now, self.sender.last_packets());
        }
        self.acks.on_sent(now);
        self.stats.bytes_sent += buf.len() as u64;
        self.stats.datagrams_sent += buf.len().div_ceil(transmit.segment_size) as u64;
        self.log(now);
        Some(transmit)
    }

    fn quiet_until(&self, now: Instant) -> Option<Instant> {
        let until = self.acks.quiet_until(self.sender.path.rtt.min());
        until.filter(|&until| until > now && self.sender.is_idle())
    }

    /// Whether silence means anything. The handshake has timers of its own.
    fn is_watching(&self) -> bool {
        !self.is_handshaking() && !self.is_closed()
    }

    /// The next timer, once everything that could be sent at `now` has been.
    pub(crate) fn poll_timeout(&mut self, now: Instant) -> Option<Instant> {
        let timers = [
            self.engine.poll_timeout(),
            self.is_handshaking()
                .then(|| self.handshake.poll_timeout(self.sender.path.rtt.patience())),
            self.sender.poll_timeout(now),
            self.quiet_until(now),
            self.receiver.decoder.as_ref().and_then(Decoder::poll_timeout),
            self.liveness
                .poll_timeout(self.sender.path.rtt.smoothed())
                .filter(|_| self.is_watching()),
        ];
        // The engine rounds a wait of under a nanosecond to none, and would spin on a virtual clock.
        timers.into_iter().flatten().min().map(|time| time.max(now + Duration::from_nanos(1)))
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        self.acks.release();
        if self.is_handshaking() && now >= self.handshake.deadline {
            self.engine.close(now, 0, String::new());
            self.events.push_back(Event::Closed(CloseReason::TimedOut));
        }
        self.engine.handle_timeout(now);
        if let Some(decoder) = &mut self.receiver.decoder {
            decoder.handle_timeout(now);
        }
        while let Some(event) = self.liveness.poll_event(now, self.sender.path.rtt.smoothed()) {
            self.events.push_back(event);
        }
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        if let Some(event) = self.events.pop_front() {
            return Some(event);
        }
        let event = self.engine.poll_event()?;
        if event == Event::Connected && self.engine.refused_early_data() {
            self.sender.on_early_data_rejected();
            self.sender.fit_buffer(&mut self.engine);
            self.liveness = Liveness::default();
            self.events.push_back(event);
            return Some(Event::EarlyDataRejected);
        }
        Some(event)
    }
}

impl Quic for Connection {
    fn open(&mut self, dir: Dir) -> Option<StreamId> {
        let id = self.engine.open(dir);
        if dir == Dir::Bi {
            self.liveness.expect(id);
        }
        id
    }

    fn read(&mut self, id: StreamId, max: usize) -> Result<Option<Bytes>, ReadError> {
        let read = self.engine.read(id, max);
        if !matches!(read, Ok(Some(_)) | Err(ReadError::Blocked)) {
            self.liveness.settle(id);
        }
        read
    }

    fn write(&mut self, id: StreamId, data: &mut Bytes) -> Result<(), WriteError> {
        self.acks.release();
        self.engine.write(id, data)
    }

    fn finish(&mut self, id: StreamId) -> Result<(), WriteError> {
        self.acks.release();
        self.engine.finish(id)
    }

    fn reset(&mut self, id: StreamId, code: u64) {
        self.engine.reset(id, code);
    }

    fn stop(&mut self, id: StreamId, code: u64) {
        self.engine.stop(id, code);
        self.liveness.settle(id);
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
        self.offer.map(Offer::encode)
    }

    fn set_peer_repair_offer(&mut self, offer: Option<u64>) {
        let offer = Offer::decode(offer.unwrap_or(0));
        if offer.is_some_and(|offer| offer.save_data) {
            self.sender.stop_copies();
        }
        match offer.filter(|offer| !offer.save_data && self.receiver.decoder.is_some()) {
            Some(offer) => self.sender.start_repair(offer.loss),
            None => (self.receiver.decoder, self.sender.channel) = (None, None),
        }
    }
}
