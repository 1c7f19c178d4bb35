//! One connection: the engine, with our sender and receiver around it.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustls::pki_types::CertificateDer;

use crate::ack_spacing::AckSpacing;
use crate::config::{Config, Link, Multipath};
use crate::datagram::{Ecn, Transmit};
use crate::engine::{self, Delivery, Opened};
use crate::error::CloseReason;
use crate::event::Event;
use crate::handshake::Handshake;
use crate::lane::{Lane, Lanes};
use crate::liveness::Liveness;
use crate::multipath::{Links, Scheduler};
use crate::packet::Space;
use crate::path::Rtt;
use crate::qlog::Qlog;
use crate::receiver::{Receiver, Wire};
use crate::repair::{Channel, Message, Offer};
use crate::stats::Stats;
use crate::stream::{Dir, Quic, ReadError, Side, StreamEvent, StreamId, WriteError};

/// One QUIC connection. Its streams are reached through [`Quic`].
pub struct Connection {
    pub(crate) engine: engine::Connection,
    pub(crate) lanes: Lanes,
    pub(crate) receiver: Receiver,
    /// Present while there may be more than one path.
    scheduler: Option<Box<Scheduler>>,
    acks: AckSpacing,
    liveness: Liveness,
    /// Ours, until the handshake shows that the peer's is shorter.
    idle_timeout: Duration,
    last_heard: Option<Instant>,
    offer: Option<Offer>,
    peer_offers_repair: Option<bool>,
    /// Whether datagrams that overtake the handshake are kept, which goes with copies.
    holds: bool,
    handshake: Handshake,
    events: VecDeque<Event>,
    /// Closing needs the time, so it waits for the next poll.
    closing: Option<(u64, String)>,
    opened: Vec<Opened>,
    stats: Stats,
    qlog: Option<Box<Qlog>>,
}

impl Connection {
    /// `unvalidated` is the size of a client's first datagram, if its address is unproven.
    pub(crate) fn new(
        now: Instant,
        engine: engine::Connection,
        remote: SocketAddr,
        config: &Config,
        unvalidated: Option<usize>,
    ) -> Self {
        let mut connection = Self {
            qlog: config
                .qlog
                .as_ref()
                .zip(engine.first_id())
                .and_then(|(open, id)| Some(Box::new(Qlog::new(now, open(&id)?, &id, remote)))),
            handshake: Handshake::new(now, config.idle_timeout, engine.side()),
            liveness: Liveness::new(engine.side(), config.idle_timeout),
            idle_timeout: config.idle_timeout,
            last_heard: None,
            scheduler: Scheduler::of(now, config, engine.side()),
            engine,
            lanes: Lanes::new(now, remote, config, unvalidated),
            receiver: Receiver::default(),
            acks: AckSpacing::default(),
            offer: Offer::of(config),
            peer_offers_repair: None,
            holds: config.copies,
            events: VecDeque::new(),
            closing: None,
            opened: Vec::new(),
            stats: Stats::default(),
        };
        connection.lanes.fit_buffer(&mut connection.engine);
        connection.log(now);
        connection
    }

    fn log(&mut self, now: Instant) {
        if let Some(mut qlog) = self.qlog.take() {
            let stats = self.stats();
            qlog.catch_up(now, &mut self.engine, &mut self.lanes.first_mut().sender, &stats);
            self.qlog = Some(qlog);
        }
    }

    /// Which end this is.
    pub fn side(&self) -> Side {
        self.engine.side()
    }

    /// The peer's present address.
    pub fn remote(&self) -> SocketAddr {
        self.lanes.first().migration.remote()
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

    /// Whether the peer has offered any version of repair, wanted or not. `None` until it has said.
    pub fn peer_offers_repair(&self) -> Option<bool> {
        self.peer_offers_repair
    }

    /// When an authentic packet last arrived. Nothing sent since then has been acknowledged.
    pub fn last_heard(&self) -> Option<Instant> {
        self.last_heard
    }

    /// How long the server has been quiet while a response was due, and the PINGs that it has
    /// left unanswered, if there are any.
    pub fn silence(&self, now: Instant) -> Option<(Duration, u32)> {
        self.liveness.silence(now).filter(|_| !self.is_closed())
    }

    /// When the server last acknowledged some of a request whose response has yet to end.
    pub fn last_uptake(&self, id: StreamId) -> Option<Instant> {
        self.lanes.iter().filter_map(|lane| lane.uptake.last(id)).max()
    }

    /// Whether the peer's idle timeout could run out before a packet sent now, or its first
    /// retransmission, gets there (RFC 9000 §10.1.1).
    pub fn is_expiring(&self, now: Instant) -> bool {
        let margin = (self.rtt().smoothed() * 3).max(Duration::from_secs(1));
        let usable = self.idle_timeout - margin.min(self.idle_timeout / 3);
        self.last_heard.is_some_and(|heard| now.saturating_duration_since(heard) > usable)
    }

    /// Estimates and counters.
    pub fn stats(&self) -> Stats {
        let mut stats = self.stats;
        self.lanes.first().sender.fill(&self.engine, &mut stats);
        stats
    }

    /// Asks the peer for an acknowledgement. While a response is due, a full window does not hold
    /// it back, and it is repeated until it has one.
    pub fn ping(&mut self) {
        self.acks.release();
        self.engine.ping_path(self.lanes.first().sender.id);
        self.liveness.ask();
    }

    /// Moves to new packet keys (RFC 9001 §6). It also happens by itself.
    pub fn update_keys(&mut self) {
        self.engine.update_keys();
    }

    /// Tells a client that it now sends from another address. The path model starts afresh.
    pub fn network_changed(&mut self, now: Instant) {
        self.acks.release();
        self.engine.network_changed(now);
        let moved = self.lanes.iter_mut().filter(|lane| lane.link == Link::Preferred);
        moved.for_each(|lane| lane.sender.on_moved(now, false));
    }

    /// Whether a client with [two links](Config::multipath) should have a socket on this one. Ask
    /// once there is nothing more to send.
    pub fn wants_link(&self, link: Link) -> bool {
        self.links().map_or(link == Link::Preferred, |links| links.wants(link) && !self.is_closed())
    }

    /// Says whether it has one.
    pub fn set_link_ready(&mut self, link: Link, ready: bool) {
        self.links_mut().into_iter().for_each(|links| links.set_ready(link, ready));
    }

    /// Changes how such a client uses its metered link.
    pub fn set_multipath(&mut self, mode: Multipath) {
        self.links_mut().into_iter().for_each(|links| links.set_mode(mode));
    }

    /// Whether the metered link carries the connection, for want of the preferred one.
    pub fn is_exiled(&self) -> bool {
        let works = |lane: &Lane| lane.link == Link::Preferred && lane.is_trusted();
        self.links().is_some_and(Links::tries_preferred)
            && self.lanes.first().link == Link::Metered
            && !self.lanes.iter().any(works)
    }

    /// Tries the preferred link now, since something else has crossed it.
    pub fn recall(&mut self) {
        self.links_mut().into_iter().for_each(|links| links.recalled = true);
        let preferred =
            self.lanes.iter_mut().filter(|it| it.link == Link::Preferred && it.is_open());
        preferred.for_each(|lane| lane.watch.ping());
    }

    /// The link that the datagrams of the last transmit are for.
    pub fn sent_by(&self) -> Link {
        self.lanes.sent_by
    }

    fn links(&self) -> Option<&Links> {
        self.scheduler.as_ref()?.links.as_ref()
    }

    fn links_mut(&mut self) -> Option<&mut Links> {
        self.scheduler.as_mut()?.links.as_mut()
    }

    /// Whether a datagram may be needed again after the engine has decrypted it in place.
    pub(crate) fn rereads(&self) -> bool {
        self.is_handshaking() || self.lanes.rereads()
    }

    pub(crate) fn receive(&mut self, now: Instant, delivery: Delivery, wire: &Wire<'_>) {
        if !wire.replayed {
            self.stats.datagrams_received += 1;
            self.stats.bytes_received += wire.len as u64;
            if wire.remote == self.remote() {
                self.lanes.first_mut().sender.on_datagram(wire.len);
            }
        }
        let (handshaking, short) = (self.is_handshaking(), wire.short);
        if handshaking && self.engine.is_false(wire.bytes) {
            return;
        }
        if handshaking && engine::is_retry(wire.bytes) && self.handshake.follows_retry() {
            self.lanes.first_mut().sender.on_retry();
        }
        if handshaking && short && self.holds {
            return self.receiver.hold(wire);
        }

        let alone = self.lanes.len() == 1;
        for lane in self.lanes.iter_mut() {
            if !wire.replayed
                && (alone || wire.remote == lane.migration.remote())
                && let Some(old) = lane.migration.retreat(now, lane.sender.path.rtt.patience())
            {
                return self.receiver.redirect(wire, old);
            }
            lane.sender.shield(&mut self.engine);
        }

        self.engine.receive(delivery, &mut self.opened);
        for packet in &self.opened {
            if let Some(scheduler) = self.scheduler.as_ref().filter(|_| self.lanes.watched) {
                if self.lanes.get_mut(packet.path).is_none() {
                    let (lanes, engine) = (&mut self.lanes, &mut self.engine);
                    scheduler.adopt(now, packet.path, Link::Preferred, lanes, engine);
                }
                self.lanes.watch(now, packet, &mut self.engine);
            }
            let Some(lane) = self.lanes.get_mut(packet.path) else { continue };
            if wire.remote != lane.migration.remote() {
                lane.follow(now, &mut self.engine);
            }
            lane.sender.on_packet(now, packet, &self.engine);
            self.last_heard = Some(now);
            let fresh = packet.space == Space::Data && !wire.replayed;
            let in_order = fresh && lane.sender.inbound.on_packet(packet.number);
            packet.contents.pieces.iter().for_each(|&piece| lane.sender.inbound.on_piece(piece));
            // Out of order, even a bare answer may come from a peer that had more to say.
            let busy = packet.contents.awaited || packet.contents.challenges || !in_order;
            // A peer that only probes may not be hearing us, so that is no answer to a PING.
            let probe = packet.contents.is_bare_probe();
            if !(probe && self.liveness.is_asking()) {
                let heard = self.liveness.on_arrival(now, busy || probe);
                self.events.extend(heard.then_some(Event::Heard));
            }
            packet.contents.ends.iter().for_each(|&id| self.liveness.on_end(StreamId(id)));
            let marked = wire.ecn == Some(Ecn::Ce);
            self.acks.on_packet(in_order && !marked && packet.contents.is_routine());
            if let Some(decoder) =
                lane.decoder.as_mut().filter(|_| short && packet.contents.awaited)
            {
                let rebuilt = decoder.on_datagram(now, packet.number, wire.bytes);
                self.receiver.replay(wire, &rebuilt, &mut self.stats);
            }
            self.lanes.on_acks(now, packet, &mut self.engine);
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
        if let Some(theirs) = self.engine.peer_idle_timeout() {
            self.idle_timeout = self.idle_timeout.min(theirs);
            self.liveness.set_idle_timeout(self.idle_timeout);
        }
        let lane = self.lanes.first_mut();
        if !handshaking && lane.decoder.is_some() {
            lane.sender.channel = Channel::new(&self.engine).map(Arc::new);
        }
        if !handshaking {
            // A client can still move its one path between its links.
            self.scheduler.take_if(|it| it.links.is_none() && !self.engine.is_multipath());
            self.lanes.watched = self.scheduler.is_some();
        }
    }

    fn receive_repair(&mut self, now: Instant, wire: &Wire<'_>) {
        self.acks.release();
        let Some(lane) = self.lanes.get_mut(self.engine.last_tried()) else { return };
        let (Some(channel), Some(decoder)) = (&lane.sender.channel, &mut lane.decoder) else {
            return;
        };
        match channel.open(wire.id_len, wire.bytes) {
            Some(Message::Report(report)) => lane.sender.on_report(&report),
            Some(Message::Symbol(symbol)) => {
                self.stats.repair_received += 1;
                self.receiver.replay(wire, &decoder.on_symbol(now, symbol), &mut self.stats);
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
        let steers = self.lanes.watched && !self.is_closed();
        if let Some(scheduler) = self.scheduler.as_mut().filter(|_| steers)
            && scheduler.steer(now, &mut self.lanes, &mut self.engine, self.liveness.is_awaiting())
        {
            self.acks.release();
        }
        if let Some((code, reason)) = self.closing.take() {
            self.engine.close(now, code, reason);
        } else if self.quiet_until(now).is_some() {
            return None;
        }
        let rtt = &self.lanes.first().sender.path.rtt;
        if self.is_watching() && self.liveness.poll_ping(now, rtt.expected())
            || self.is_handshaking() && self.handshake.poll_ping(now, rtt.patience())
        {
            let lead = &mut self.lanes.first_mut().sender;
            self.engine.ping_path(lead.id);
            lead.permit_probe(now);
        }
        let transmit =
            self.lanes.poll_transmit(now, &mut self.engine, max_segments, buf, &mut self.stats)?;
        self.acks.on_sent(now);
        self.stats.bytes_sent += buf.len() as u64;
        self.stats.datagrams_sent += buf.len().div_ceil(transmit.segment_size) as u64;
        self.log(now);
        Some(transmit)
    }

    fn done_reading(&mut self, id: StreamId) {
        self.liveness.settle(id, self.side().peer());
        self.lanes.iter_mut().for_each(|lane| lane.uptake.forget(id));
    }

    pub(crate) fn rtt(&self) -> &Rtt {
        &self.lanes.first().sender.path.rtt
    }

    fn quiet_until(&self, now: Instant) -> Option<Instant> {
        let until = self.acks.quiet_until(self.rtt().min());
        until.filter(|&until| until > now && self.lanes.is_idle())
    }

    /// Whether silence means anything. The handshake has timers of its own.
    fn is_watching(&self) -> bool {
        !self.is_handshaking() && !self.is_closed()
    }

    /// The next timer, once everything that could be sent at `now` has been.
    pub(crate) fn poll_timeout(&mut self, now: Instant) -> Option<Instant> {
        let timers = [
            self.engine.poll_timeout(),
            self.is_handshaking().then(|| self.handshake.poll_timeout(self.rtt().patience())),
            self.lanes.poll_timeout(now),
            self.scheduler.as_ref().and_then(|it| it.poll_timeout()).filter(|_| self.is_watching()),
            self.quiet_until(now),
            self.liveness.poll_timeout(self.rtt().expected()).filter(|_| self.is_watching()),
        ];
        // The engine rounds a wait of under a nanosecond to none, and would spin on a virtual clock.
        timers.into_iter().flatten().min().map(|time| time.max(now + Duration::from_nanos(1)))
    }

    fn give_up(&mut self, now: Instant) {
        self.engine.close(now, 0, String::new());
        self.events.push_back(Event::Closed(CloseReason::TimedOut));
    }

    /// Ends a handshake without a word, and without the wait that would keep its memory.
    pub(crate) fn abandon(&mut self, now: Instant) {
        self.give_up(now);
        self.engine.handle_timeout(now + Duration::from_secs(3600));
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        self.acks.release();
        if self.is_handshaking() && now >= self.handshake.deadline {
            self.give_up(now);
        }
        self.engine.handle_timeout(now);
        self.lanes.handle_timeout(now, &mut self.engine);
        let rtt = self.rtt().expected();
        while let Some((silent_for, unanswered)) = self.liveness.poll_silence(now, rtt) {
            self.events.push_back(Event::Silent { silent_for, unanswered });
        }
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        if let Some(event) = self.events.pop_front() {
            return Some(event);
        }
        let event = self.engine.poll_event()?;
        if let Event::Stream(event) = event {
            match event {
                StreamEvent::Available(Dir::Bi) => self.liveness.on_streams_granted(),
                StreamEvent::Opened(id) if id.dir() == Dir::Bi => self.liveness.expect(Some(id)),
                StreamEvent::Readable(id) => self.liveness.on_readable(id),
                StreamEvent::Delivered(id) | StreamEvent::Stopped(id, _) => {
                    self.liveness.settle(id, self.side());
                }
                _ => {}
            }
        }
        if event == Event::Connected && self.engine.refused_early_data() {
            self.lanes.first_mut().sender.on_early_data_rejected();
            self.lanes.fit_buffer(&mut self.engine);
            self.liveness = Liveness::new(Side::Client, self.idle_timeout);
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
            id.inspect(|&id| self.lanes.iter_mut().for_each(|lane| lane.uptake.follow(id)));
        }
        id
    }

    fn read(&mut self, id: StreamId, max: usize) -> Result<Option<Bytes>, ReadError> {
        let read = self.engine.read(id, max);
        match read {
            Ok(Some(_)) => {}
            Err(ReadError::Blocked) => self.liveness.on_read_blocked(id),
            Ok(None) | Err(_) => self.done_reading(id),
        }
        read
    }

    fn write(&mut self, id: StreamId, data: &mut Bytes) -> Result<(), WriteError> {
        self.acks.release();
        self.liveness.on_write();
        self.engine.write(id, data)
    }

    fn write_past_buffer(&mut self, id: StreamId, data: &mut Bytes) -> Result<(), WriteError> {
        self.acks.release();
        self.engine.write_past_buffer(id, data)
    }

    fn finish(&mut self, id: StreamId) -> Result<(), WriteError> {
        self.acks.release();
        self.engine.finish(id)
    }

    fn reset(&mut self, id: StreamId, code: u64) {
        self.engine.reset(id, code);
        self.liveness.settle(id, self.side());
    }

    fn stop(&mut self, id: StreamId, code: u64) {
        self.engine.stop(id, code);
        self.done_reading(id);
    }

    fn set_priority(&mut self, id: StreamId, priority: i32, incremental: bool) {
        self.engine.set_priority(id, priority, incremental);
    }

    fn mark_tunnel(&mut self, id: StreamId) {
        self.liveness.settle(id, self.side());
        self.lanes.shorten_buffer(&mut self.engine);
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
        self.peer_offers_repair = Some(offer.is_some());
        let offer = Offer::decode(offer.unwrap_or(0));
        if offer.is_some_and(|offer| offer.save_data) {
            self.lanes.iter_mut().for_each(|lane| lane.sender.stop_copies());
        }
        for lane in self.lanes.iter_mut() {
            match offer.filter(|offer| !offer.save_data && lane.decoder.is_some()) {
                Some(offer) => lane.sender.start_repair(offer.loss),
                None => (lane.decoder, lane.sender.channel) = (None, None),
            }
        }
    }
}
