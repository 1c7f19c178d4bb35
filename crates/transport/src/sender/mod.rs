//! Chooses what leaves next on one path: a copy that is due, repair that is owed, or the engine's
//! packets.

mod budget;
mod copies;
mod meter;
mod mtu;
mod pacer;
mod protection;
mod rescue;
mod tail;

use std::sync::Arc;
use std::time::{Duration, Instant};

use budget::Budget;
use meter::Meter;
use mtu::Mtu;
use protection::{Extra, Protection, Sending};
use rescue::Rescue;

use crate::config::Config;
use crate::controller::Limit;
use crate::datagram::Transmit;
use crate::engine::{self, Opened, Poll, Sealed};
use crate::frame::{AckFrame, PathId};
use crate::packet::Space;
use crate::path::{Inbound, Packet, Path};
use crate::rate::Rate;
use crate::repair::{Channel, Message, Report};
use crate::stats::Stats;
use crate::stream::Side;

pub(crate) struct Sender {
    pub(crate) id: PathId,
    pub(crate) path: Path,
    pub(crate) inbound: Inbound,
    /// The keys of repair, once the handshake has given them.
    pub(crate) channel: Option<Arc<Channel>>,
    meter: Meter,
    budget: Budget,
    protection: Protection,
    rescue: Rescue,
    mtu: Mtu,
    /// What held the engine back when it last had nothing to give.
    limit: Limit,
    /// What the engine has is not for this path.
    pub(crate) benched: bool,
    /// When the meter may allow what it has just refused.
    resume: Option<Instant>,
    /// How the engine last sent to the peer, and the connection ID in its last 1-RTT packet.
    route: Option<Transmit>,
    peer_id: Vec<u8>,
}

impl Sender {
    /// `unvalidated` is the size of a client's first datagram, if its address is unproven.
    pub(crate) fn new(
        now: Instant,
        id: PathId,
        config: &Config,
        unvalidated: Option<usize>,
    ) -> Self {
        let path = Path::new(now, &config.hint);
        Self {
            id,
            meter: Meter::new(
                now,
                config.congestion.clone(),
                config.first_window,
                path.rtt.smoothed(),
                config.hint.rate,
            ),
            path,
            inbound: Inbound::default(),
            channel: None,
            budget: Budget::new(now, unvalidated),
            protection: Protection::new(config.copies && !config.data_saver),
            rescue: Rescue::new(now),
            mtu: Mtu::default(),
            limit: Limit::Application,
            benched: false,
            resume: None,
            route: None,
            peer_id: Vec::new(),
        }
    }

    /// Takes what the two ends have agreed from another path's sender.
    pub(crate) fn agree_as(&mut self, other: &Self) {
        self.channel.clone_from(&other.channel);
        self.protection = Protection::new(other.protection.copies.is_some());
        self.protection.encoder = other.protection.encoder.as_ref().map(|_| Default::default());
    }

    /// Says whether another path is being filled too.
    pub(crate) fn couple(&mut self, coupled: bool) {
        self.meter.couple(coupled);
    }

    /// What is in flight goes again on another path, so it needs no copies or repair.
    pub(crate) fn write_off(&mut self) {
        self.protection.forget(|space| space == Space::Data);
    }

    /// `loss` is what the peer saw on earlier connections.
    pub(crate) fn start_repair(&mut self, loss: f64) {
        self.path.loss.hint(loss);
        self.protection.encoder.get_or_insert_default();
    }

    pub(crate) fn stop_copies(&mut self) {
        self.protection.copies = None;
    }

    /// The path has changed. What was kept bears the old connection ID, and would link the two.
    pub(crate) fn on_moved(&mut self, now: Instant, same_network: bool) {
        if !same_network {
            self.path.restart(now);
            self.meter.restart(now, self.path.rtt.smoothed());
        }
        self.forget(|_| true);
        self.route = None;
    }

    /// The server refused 0-RTT, so those packets will never be acknowledged.
    pub(crate) fn on_early_data_rejected(&mut self) {
        self.path.log.discard(Space::Data);
        self.protection.forget(|space| space == Space::Data);
    }

    /// The server kept nothing, and the engine sends it all again in new packets.
    pub(crate) fn on_retry(&mut self) {
        self.path.log.discard(Space::Initial);
        self.path.log.discard(Space::Data);
        self.forget(|_| true);
        self.protection.crypto_sent = [0; 2];
    }

    /// Gives up on the packets of these spaces.
    fn forget(&mut self, done: fn(Space) -> bool) {
        self.protection.forget(done);
        self.rescue.forget(done);
    }

    pub(crate) fn on_datagram(&mut self, bytes: usize) {
        self.budget.on_received(bytes);
    }

    /// Lets the engine's next datagram pass a full window.
    pub(crate) fn permit_probe(&mut self, now: Instant) {
        self.meter.permit_probe(now, Duration::ZERO);
    }

    pub(crate) fn on_packet(&mut self, now: Instant, packet: &Opened, engine: &engine::Connection) {
        let Opened { space, contents, .. } = packet;
        if *space == Space::Handshake {
            // RFC 9000 §8.1, and RFC 9001 §4.9.1.
            self.budget.on_validated();
            self.forget(|space| space == Space::Initial);
        }
        if !engine.is_handshaking() && (engine.side() == Side::Server || contents.confirms) {
            // The peer has the whole handshake (RFC 9001 §4.1.2).
            self.forget(|space| space != Space::Data);
        }
        if contents.ack_eliciting {
            self.meter
                .permit_probe(now, (self.path.rtt.smoothed() / 2).max(Duration::from_millis(20)));
        }
    }

    pub(crate) fn on_ack(
        &mut self,
        now: Instant,
        space: Space,
        ack: &AckFrame,
        engine: &mut engine::Connection,
    ) {
        let delay = if space == Space::Data { engine.ack_delay(ack) } else { Duration::ZERO };
        if space == Space::Data {
            for number in self.mtu.too_large(ack, self.path.rtt.min()) {
                self.path.log.update(space, number, |packet| packet.telling = false);
            }
        }
        if let Some(feedback) = self.path.on_ack(now, space, ack, delay, &self.inbound) {
            self.meter.on_feedback(&feedback);
        }
        self.protection.on_ack(space, ack);
        match space {
            Space::Data => self.mtu.on_ack(now, ack, self.path.rtt.patience()),
            _ => self.rescue.on_ack(space, ack),
        }
    }

    /// Whether the engine had nothing more to send when it was last asked. Under one of its own
    /// controllers there is no telling.
    pub(crate) fn is_idle(&self) -> bool {
        self.meter.gates_engine() && self.limit == Limit::Application
    }

    pub(crate) fn on_report(&mut self, report: &Report) {
        report.lacked.numbers().for_each(|number| self.path.log.rebuilt(number));
        self.protection.on_report(report);
    }

    /// Call before the engine sees a datagram. Its own controllers must hear of every loss, so
    /// only ours get shields.
    pub(crate) fn shield(&mut self, engine: &mut engine::Connection) {
        if let Some(shields) =
            self.protection.changed_shields().filter(|_| self.meter.gates_engine())
        {
            engine.set_shields(self.id, shields);
        }
    }

    /// Puts a message of repair into `buf`. Like an ACK, a report is not metered.
    pub(crate) fn seal(
        &mut self,
        message: &Message,
        buf: &mut Vec<u8>,
        stats: &mut Stats,
    ) -> Option<Transmit> {
        let route = self.route?;
        self.channel.as_ref()?.seal(&self.peer_id, message, buf)?;
        stats.repair_bytes_sent += buf.len() as u64;
        Some(Transmit { segment_size: buf.len(), ..route })
    }

    /// If the datagrams are the engine's, `sealed` gets their packets, and the caller passes them
    /// to their path's [`on_engine_sent`](Self::on_engine_sent).
    pub(crate) fn poll_transmit(
        &mut self,
        now: Instant,
        engine: &mut engine::Connection,
        max_segments: usize,
        buf: &mut Vec<u8>,
        sealed: &mut Vec<Sealed>,
        stats: &mut Stats,
    ) -> Option<Transmit> {
        self.resume = None;
        let mtu = engine.mtu(self.id);
        let most = self.budget.datagrams(mtu as u64).min(max_segments as u64);
        if most == 0 {
            return None;
        }
        if let Some(transmit) = self.send_rescue(now, engine, buf, stats) {
            return Some(transmit);
        }
        if self.mtu.poll_fallback(now, self.path.rtt.patience()) {
            self.permit_probe(now);
        }
        let trial = self.mtu.is_trial_due(now);
        engine.set_narrow(!trial && self.mtu.size(mtu) < mtu);
        let idle = self.limit == Limit::Application;
        let allowance = self.meter.allow(now, engine, self.id, &mut self.path, most, idle);

        let mut owed = self.owes_extra(now, engine);
        if owed && allowance.is_ok() {
            return self.send_extra(now, buf, stats);
        }
        let for_data = self.budget.for_data(now, mtu as u64, self.path.rtt.patience());
        let most = if trial { 1 } else { most };
        let poll = if self.benched {
            Poll::Dry
        } else if self.meter.gates_engine() {
            let datagrams = allowance.unwrap_or(0).min(for_data).min(most);
            engine.poll_transmit(now, self.id, datagrams as usize, buf, sealed)
        } else {
            engine.poll_own_transmit(now, self.id, most as usize, buf, sealed)
        };
        match poll {
            Poll::Sent(transmit) => return Some(transmit),
            Poll::Held => self.limit = allowance.err().map_or(Limit::Pacer, |(limit, _)| limit),
            Poll::Dry => {
                self.limit = Limit::Application;
                self.protection.on_dry(now, &mut self.path, &self.inbound, self.channel.is_some());
                owed = self.owes_extra(now, engine);
            }
        }
        match allowance {
            Ok(_) if owed => return self.send_extra(now, buf, stats),
            // The meter was asked as a busy sender, and allows an idle one more.
            Err(_) if owed && !idle && self.limit == Limit::Application => {
                return self.poll_transmit(now, engine, max_segments, buf, sealed, stats);
            }
            Err((_, due)) if owed || self.limit != Limit::Application => self.resume = Some(due),
            _ => {}
        }
        None
    }

    /// The next time after `now` at which there may be something to send.
    pub(crate) fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        let timers = self.protection.timers(&self.path, self.limit == Limit::Application);
        let own = [self.rescue.poll_timeout(), self.mtu.poll_timeout(self.path.rtt.patience())];
        timers.chain(own.into_iter().flatten()).filter(|&time| time > now).chain(self.resume).min()
    }

    fn owes_extra(&mut self, now: Instant, engine: &engine::Connection) -> bool {
        if !self.budget.has_credit() || engine.is_closed() {
            self.protection.forget(|_| true);
        }
        self.protection.plan(now, &self.path)
    }

    fn send_rescue(
        &mut self,
        now: Instant,
        engine: &engine::Connection,
        buf: &mut Vec<u8>,
        stats: &mut Stats,
    ) -> Option<Transmit> {
        let original = self.rescue.poll_copy(now).filter(|_| !engine.is_closed())?;
        for (space, number) in original.packets {
            self.path
                .log
                .update(space, number, |packet| packet.resent = packet.resent.or(Some(now)));
        }
        let transmit = self.send_copy(&original.bytes, buf, stats)?;
        self.count_sent(buf.len());
        Some(transmit)
    }

    fn send_copy(&self, bytes: &[u8], buf: &mut Vec<u8>, stats: &mut Stats) -> Option<Transmit> {
        let route = self.route?;
        buf.extend_from_slice(bytes);
        stats.copies_sent += 1;
        stats.copy_bytes_sent += bytes.len() as u64;
        Some(Transmit { segment_size: bytes.len(), ..route })
    }

    fn send_extra(
        &mut self,
        now: Instant,
        buf: &mut Vec<u8>,
        stats: &mut Stats,
    ) -> Option<Transmit> {
        let transmit = match self.protection.next_extra(now, &mut self.path)? {
            Extra::Copy(bytes) => self.send_copy(&bytes, buf, stats)?,
            Extra::Repair(symbol) => {
                stats.repair_sent += 1;
                self.seal(&Message::Symbol(symbol), buf, stats)?
            }
        };
        let bytes = buf.len() as u64;
        self.budget.spend(bytes);
        self.budget.on_sent(bytes);
        self.meter.on_sent(now, bytes);
        self.path.log.depart(now, bytes);
        Some(transmit)
    }

    /// The engine has sent this much for the path, to whatever address.
    pub(crate) fn count_sent(&mut self, bytes: usize) {
        self.budget.on_sent(bytes as u64);
    }

    /// The engine has sent these packets to the path's present address.
    pub(crate) fn on_engine_sent(
        &mut self,
        now: Instant,
        engine: &engine::Connection,
        transmit: Transmit,
        buf: &[u8],
        sealed: &[Sealed],
    ) {
        self.route = Some(transmit);
        if let Some(&Sealed { id_len: Some(id_len), len, .. }) = sealed.last() {
            self.peer_id.clear();
            self.peer_id.extend_from_slice(&buf[buf.len() - len + 1..][..id_len]);
        }
        let how = Sending {
            pace: self.window_and_rate(engine).1,
            ordinary: !engine.is_handshaking()
                && transmit.segment_size <= self.mtu.size(engine.mtu(self.id)),
            lossy: self.path.loss.estimate().share > 0.0,
            after_idle: self.limit == Limit::Application,
            by_client: engine.side() == Side::Client,
        };
        let mut rest = sealed;
        for datagram in buf.chunks(transmit.segment_size) {
            let mut filled = 0;
            let fits = |packet: &&Sealed| {
                filled += packet.len;
                filled <= datagram.len()
            };
            let packets;
            (packets, rest) = rest.split_at(rest.iter().take_while(fits).count());
            if let [Sealed { space: Space::Data, number, len, contents, .. }] = packets
                && contents.ack_eliciting
            {
                self.mtu.on_sent(now, *number, *len, engine.mtu(self.id));
            }
            self.log_datagram(now, datagram, packets, how);
        }
    }

    fn log_datagram(&mut self, now: Instant, datagram: &[u8], packets: &[Sealed], how: Sending) {
        let eliciting = packets.iter().filter(|packet| packet.contents.ack_eliciting);
        if eliciting.clone().next().is_none() {
            return;
        }
        let size = datagram.len() as u64;
        let follows = self.meter.on_sent(now, size);
        let offset = self.path.log.depart(now, size);
        for packet in eliciting {
            let logged = Packet {
                number: packet.number,
                sent: now,
                size: packet.len as u64,
                offset,
                pace: how.pace,
                limit: self.limit,
                follows,
                telling: how.ordinary && packet.id_len.is_some(),
                resent: None,
            };
            self.path.log.record(packet.space, logged);
            if packet.contents.awaited {
                self.budget.earn(logged.size);
            }
        }
        self.rescue.on_sent(now, datagram, packets);
        self.protection.on_sent(now, datagram, packets, &self.path, how);
    }

    pub(crate) fn window_and_rate(&self, engine: &engine::Connection) -> (u64, Rate) {
        self.meter.window_and_rate(engine, self.id, &self.path)
    }

    pub(crate) fn fill(&self, engine: &engine::Connection, stats: &mut Stats) {
        stats.mtu = self.mtu.size(engine.mtu(self.id)) as u16;
        stats.rtt = self.path.rtt.smoothed();
        stats.min_rtt = self.path.rtt.min();
        stats.send_rate = self.path.best_rate().unwrap_or_else(|| self.window_and_rate(engine).1);
        stats.loss = self.path.loss.estimate().share;
        stats.inbound_loss = self.inbound.proven_share();
        stats.packets_lost = self.path.packets_lost;
        stats.repair_agreed = self.protection.encoder.is_some();
    }
}
