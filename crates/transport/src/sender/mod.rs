//! Chooses what leaves next: a copy that is due, repair that is owed, or the engine's packets.

mod budget;
mod copies;
mod meter;
mod pacer;
mod tail;

use std::time::{Duration, Instant};

use budget::Budget;
use copies::{Copies, Original, TINY};
use meter::Meter;
use tail::{Kept, Tail};

use crate::config::Config;
use crate::controller::Limit;
use crate::datagram::{Transmit, has_short_header};
use crate::engine::{self, Opened, Poll, Sealed};
use crate::packet::Space;
use crate::path::{Inbound, Packet, Path};
use crate::repair::{Channel, Encoder, Report};
use crate::stats::Stats;
use crate::stream::Side;

/// A tail of more packets than this is coded, where the peer agrees. A shorter one is copied.
const MAX_COPIED_WITH_REPAIR: usize = 2;

/// Without repair, this many packets are still copied. Of a longer tail only the last is.
const MAX_COPIED: usize = 8;

/// The loss that copies assume until this many packets have shown the real one.
const UNKNOWN_LOSS: f64 = 0.1;
const KNOWN_AFTER: f64 = 16.0;

pub(crate) struct Sender {
    pub(crate) path: Path,
    pub(crate) inbound: Inbound,
    meter: Meter,
    budget: Budget,
    /// `None` when switched off, as is `encoder` until both ends have agreed.
    copies: Option<Copies>,
    encoder: Option<Encoder>,
    tail: Tail,
    /// How far the handshake data of the first two spaces has been sent.
    crypto_sent: [u64; 2],
    /// What held the engine back when it last had nothing to give.
    limit: Limit,
    /// When the meter may allow what it has just refused.
    resume: Option<Instant>,
    /// Where the engine last sent a 1-RTT packet, and the peer's connection ID in it.
    route: Option<Transmit>,
    peer_id: Vec<u8>,
    sealed: Vec<Sealed>,
}

impl Sender {
    /// `unvalidated` is the size of a client's first datagram, if its address is unproven.
    pub(crate) fn new(now: Instant, config: &Config, unvalidated: Option<usize>) -> Self {
        let path = Path::new(now, &config.hint);
        Self {
            meter: Meter::new(now, config.congestion.clone(), path.rtt.smoothed()),
            path,
            inbound: Inbound::default(),
            budget: Budget::new(unvalidated),
            copies: (config.copies && !config.data_saver).then(Copies::default),
            encoder: None,
            tail: Tail::default(),
            crypto_sent: [0; 2],
            limit: Limit::Application,
            resume: None,
            route: None,
            peer_id: Vec::new(),
            sealed: Vec::new(),
        }
    }

    /// `loss` is what the peer saw on earlier connections.
    pub(crate) fn start_repair(&mut self, loss: f64) {
        self.path.loss.hint(loss);
        self.encoder.get_or_insert_default();
    }

    pub(crate) fn stop_copies(&mut self) {
        self.copies = None;
    }

    /// The path is another now. What was kept names the old one's connection ID, and would link them.
    pub(crate) fn restart(
        &mut self,
        now: Instant,
        engine: &mut engine::Connection,
        same_network: bool,
    ) {
        if !same_network {
            self.path.restart(now);
            self.meter.restart(now, self.path.rtt.smoothed());
        }
        self.forget(|_| true);
        self.tail = Tail::default();
        self.encoder = self.encoder.take().map(|_| Encoder::default());
        engine.set_shields(Vec::new());
    }

    /// The server refused 0-RTT, so those packets will never be acknowledged.
    pub(crate) fn on_early_data_rejected(&mut self) {
        self.path.log.discard(Space::Data);
        self.forget(|space| space == Space::Data);
        self.tail = Tail::default();
    }

    fn forget(&mut self, done: impl Fn(Space) -> bool) {
        if let Some(copies) = &mut self.copies {
            copies.forget(|(space, _)| done(space));
        }
    }

    pub(crate) fn on_datagram(&mut self, bytes: usize) {
        self.budget.on_received(bytes);
    }

    /// Lets the engine's next datagram pass a full window.
    pub(crate) fn permit_probe(&mut self, now: Instant) {
        self.meter.permit_probe(now, Duration::ZERO);
    }

    pub(crate) fn on_packet(
        &mut self,
        now: Instant,
        packet: &Opened,
        engine: &mut engine::Connection,
    ) {
        if packet.space == Space::Handshake {
            // RFC 9000 §8.1, and RFC 9001 §4.9.1.
            self.budget.on_validated();
            self.forget(|space| space == Space::Initial);
        }
        if !engine.is_handshaking() && (engine.side() == Side::Server || packet.contents.confirms) {
            // The peer has the whole handshake (RFC 9001 §4.1.2).
            self.forget(|space| space != Space::Data);
        }
        if packet.contents.ack_eliciting {
            let quiet = (self.path.rtt.smoothed() / 2).max(Duration::from_millis(20));
            self.meter.permit_probe(now, quiet);
        }
        let Some(ack) = &packet.contents.ack else { return };
        let delay =
            if packet.space == Space::Data { engine.ack_delay(ack) } else { Duration::ZERO };
        if let Some(feedback) = self.path.on_ack(now, packet.space, ack, delay) {
            self.meter.on_feedback(&feedback);
        }
        if let Some(copies) = &mut self.copies {
            copies.on_ack(packet.space, ack);
        }
        if packet.space == Space::Data {
            self.tail.on_ack(ack);
            if let Some(encoder) = &mut self.encoder {
                encoder.on_ack(ack);
            }
            self.shield(engine);
        }
    }

    pub(crate) fn on_report(&mut self, report: &Report, engine: &mut engine::Connection) {
        report.lacked.numbers().for_each(|number| self.path.log.rebuilt(number));
        if let Some(encoder) = &mut self.encoder {
            encoder.on_report(report);
        }
        self.shield(engine);
    }

    /// The engine's own controllers must hear of every loss, so only ours get shields.
    fn shield(&mut self, engine: &mut engine::Connection) {
        if let Some(shields) = self.encoder.as_mut().and_then(Encoder::changed_shields)
            && self.meter.gates_engine()
        {
            engine.set_shields(shields);
        }
    }

    /// Where a datagram of our own goes, and the connection ID that it must bear.
    pub(crate) fn route(&self) -> Option<(Transmit, &[u8])> {
        self.route.filter(|_| !self.peer_id.is_empty()).map(|route| (route, &self.peer_id[..]))
    }

    pub(crate) fn poll_transmit(
        &mut self,
        now: Instant,
        engine: &mut engine::Connection,
        mut channel: Option<&mut Channel>,
        max_segments: usize,
        buf: &mut Vec<u8>,
        stats: &mut Stats,
    ) -> Option<Transmit> {
        self.resume = None;
        self.sealed.clear();
        let most = self.budget.datagrams(engine.mtu() as u64).min(max_segments as u64);
        if most == 0 {
            return None;
        }
        let idle = self.limit == Limit::Application;
        if idle {
            self.path.log.expire(now, self.path.rtt.smoothed());
        }
        let allowance = self.meter.allow(now, engine, &self.path, most, idle);

        let mut owed = self.owes_extra(now, engine);
        if owed && allowance.is_ok() {
            return self.send_extra(now, channel, buf, stats);
        }
        let datagrams = if self.meter.gates_engine() { allowance.unwrap_or(0) } else { most };
        match engine.poll_transmit(now, datagrams as usize, buf, &mut self.sealed) {
            Poll::Sent(transmit) => {
                self.on_engine_sent(now, engine, transmit, buf);
                return Some(transmit);
            }
            Poll::Held => self.limit = allowance.err().map_or(Limit::Pacer, |(limit, _)| limit),
            Poll::Dry => {
                self.limit = Limit::Application;
                if self.tail.ends_at(self.path.rtt.smoothed()).is_some_and(|end| end <= now) {
                    self.protect_tail(now, engine, channel.is_some());
                    owed = self.owes_extra(now, engine);
                }
            }
        }
        match allowance {
            Ok(_) if owed => return self.send_extra(now, channel.take(), buf, stats),
            Err((Limit::Window, due)) if owed && self.limit == Limit::Application => {
                let expiry = self.path.log.oldest_departure().map(|time| time + self.path.rtt.smoothed());
                self.resume = Some(expiry.map_or(due, |expiry| expiry.clamp(now, due)));
            }
            Err((_, due)) if owed || self.limit != Limit::Application => self.resume = Some(due),
            _ => {}
        }
        None
    }

    /// The engine's packets in what [`poll_transmit`](Self::poll_transmit) last returned.
    pub(crate) fn last_packets(&self) -> &[Sealed] {
        &self.sealed
    }

    /// The next time after `now` at which there may be something to send.
    pub(crate) fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        let rtt = &self.path.rtt;
        let timers = [
            self.copies.as_ref().and_then(Copies::next_due),
            self.encoder.as_ref().and_then(|encoder| encoder.next_overdue(rtt.patience())),
            self.tail.ends_at(rtt.smoothed()).filter(|_| self.limit == Limit::Application),
        ];
        timers.into_iter().flatten().filter(|&time| time > now).chain(self.resume).min()
    }

    fn owes_extra(&mut self, now: Instant, engine: &mut engine::Connection) -> bool {
        if !self.budget.has_credit() || engine.is_closed() {
            self.restart(now, engine, true);
            return false;
        }
        let (loss, patience) = (self.path.loss.estimate(), self.path.rtt.patience());
        let repair = self.encoder.as_mut().is_some_and(|encoder| encoder.plan(now, loss, patience));
        self.shield(engine);
        repair || self.copies.as_ref().and_then(Copies::next_due).is_some_and(|due| due <= now)
    }

    fn send_extra(
        &mut self,
        now: Instant,
        channel: Option<&mut Channel>,
        buf: &mut Vec<u8>,
        stats: &mut Stats,
    ) -> Option<Transmit> {
        let route = self.route?;
        if self.send_copy(now, buf).is_some() {
            stats.copies_sent += 1;
            stats.copy_bytes_sent += buf.len() as u64;
        } else {
            let symbol = self.encoder.as_mut()?.next_symbol(now)?;
            channel?.seal(&self.peer_id, &symbol.into(), buf)?;
            stats.repair_sent += 1;
            stats.repair_bytes_sent += buf.len() as u64;
        }
        let bytes = buf.len() as u64;
        self.budget.spend(bytes);
        self.budget.on_sent(bytes);
        self.meter.on_sent(now, bytes);
        self.path.log.depart(now, bytes);
        Some(Transmit { segment_size: buf.len(), ..route })
    }

    fn send_copy(&mut self, now: Instant, buf: &mut Vec<u8>) -> Option<()> {
        let Path { log, rtt, .. } = &mut self.path;
        self.copies.as_mut()?.take_due(now, |original| {
            buf.extend_from_slice(&original.bytes);
            for &(space, number) in &original.packets {
                let Some(packet) = log.packet(space, number) else { continue };
                packet.telling = false;
                if now - original.sent > rtt.smoothed() / 2 {
                    packet.resent.get_or_insert(now);
                }
            }
        })
    }

    fn on_engine_sent(
        &mut self,
        now: Instant,
        engine: &mut engine::Connection,
        transmit: Transmit,
        buf: &[u8],
    ) {
        self.budget.on_sent(buf.len() as u64);
        let on_path = transmit.remote == engine.remote();
        if on_path {
            self.route = Some(transmit);
        }
        let sealed = std::mem::take(&mut self.sealed);
        let mut rest = &sealed[..];
        for datagram in buf.chunks(transmit.segment_size).filter(|_| on_path) {
            let mut filled = 0;
            let fits = |packet: &&Sealed| {
                filled += packet.len;
                filled <= datagram.len()
            };
            let packets;
            (packets, rest) = rest.split_at(rest.iter().take_while(fits).count());
            self.log_datagram(now, engine, datagram, packets);
        }
        self.sealed = sealed;
        self.shield(engine);
    }

    fn log_datagram(
        &mut self,
        now: Instant,
        engine: &engine::Connection,
        datagram: &[u8],
        packets: &[Sealed],
    ) {
        let Some(last) = packets.last() else { return };
        if let Some(id_len) = last.id_len {
            self.peer_id.clear();
            self.peer_id.extend_from_slice(&datagram[datagram.len() - last.len + 1..][..id_len]);
        }
        if !packets.iter().any(|packet| packet.contents.ack_eliciting) {
            return;
        }
        let size = datagram.len() as u64;
        self.meter.on_sent(now, size);
        let offset = self.path.log.depart(now, size);
        let (_, pace) = self.meter.window_and_rate(engine, &self.path);
        let mut new_handshake_data = false;
        for packet in packets.iter().filter(|packet| packet.contents.ack_eliciting) {
            let logged = Packet {
                number: packet.number,
                sent: now,
                size: packet.len as u64,
                offset,
                pace,
                limit: self.limit,
                telling: packet.id_len.is_some()
                    && !engine.is_handshaking()
                    && datagram.len() <= engine.mtu(),
                resent: None,
            };
            self.path.log.record(packet.space, logged);
            if let Some(sent) = self.crypto_sent.get_mut(packet.space as usize) {
                new_handshake_data |= packet.contents.crypto_end > *sent;
                *sent = packet.contents.crypto_end.max(*sent);
            } else if let Some(encoder) = &mut self.encoder {
                encoder.on_packet_sent(packet.number);
            }
        }

        let awaited = packets.iter().filter(|packet| packet.contents.awaited);
        if awaited.clone().next().is_some() {
            self.budget.earn(size);
        }
        if new_handshake_data && let Some(copies) = &mut self.copies {
            // Any 1-RTT packet that rides along arrives with them, and its ACK may be delayed.
            let handshake = awaited.filter(|packet| packet.space != Space::Data);
 let packets = handshake.map(|packet| (packet.space, packet.number)).collect();
            let original = Original { bytes: datagram.to_vec(), packets, sent: now };
            copies.add_handshake(original, self.path.rtt.smoothed());
        } else if last.space == Space::Data && last.contents.awaited && self.keeps(datagram, last) {
            let (number, fin) = (last.number, last.contents.fin);
            self.tail.push(Kept { number, bytes: datagram.to_vec(), sent: now, fin });
        }
    }

    /// On a clean path only what could be the last of its flight is worth the memory.
    fn keeps(&self, datagram: &[u8], packet: &Sealed) -> bool {
        let lossy = self.path.loss.estimate().share > 0.0;
        (self.encoder.is_some() || self.copies.is_some())
            && (lossy
                || packet.contents.fin
                || datagram.len() <= TINY
                || self.limit == Limit::Application)
    }

    fn protect_tail(&mut self, now: Instant, engine: &mut engine::Connection, keyed: bool) {
        let mut tail = self.tail.take();
        let loss = self.path.loss.estimate();
        if let Some(encoder) = &mut self.encoder
            && keyed
            && loss.share > 0.0
            && (tail.len() > MAX_COPIED_WITH_REPAIR || self.copies.is_none())
        {
            tail.retain(|kept| has_short_header(&kept.bytes));
            for kept in &tail {
                if let Some(packet) = self.path.log.packet(Space::Data, kept.number) {
                    packet.resent = Some(now);
                }
            }
            encoder
                .add_block(now, tail.into_iter().map(|kept| (kept.number, kept.bytes)).collect());
            self.shield(engine);
        } else if let Some(copies) = &mut self.copies {
            let known = loss.packets.max(self.inbound.packets()) >= KNOWN_AFTER;
            let skipped = if tail.len() > MAX_COPIED { tail.len() - 1 } else { 0 };
            for kept in tail.into_iter().skip(skipped) {
                // Copies hide the loss of small packets, so they go by the other direction's too.
                let tiny = kept.bytes.len() <= TINY;
                let share = match (tiny, known) {
                    (true, false) => loss.share.max(UNKNOWN_LOSS),
                    (true, true) => loss.share.max(self.inbound.share()),
                    (false, _) => loss.share,
                };
                copies.add_data(now, kept.into(), share, self.path.rtt.patience());
            }
        }
    }

    pub(crate) fn fill(&self, engine: &engine::Connection, stats: &mut Stats) {
        stats.rtt = self.path.rtt.smoothed();
        stats.min_rtt = self.path.rtt.min();
        stats.send_rate = self.meter.window_and_rate(engine, &self.path).1;
        stats.loss = self.path.loss.estimate().share;
        stats.inbound_loss = self.inbound.share();
        stats.packets_lost = self.path.packets_lost;
        stats.repair_agreed = self.encoder.is_some();
    }
}
