//! Everything that a connection has one of for each path.

use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use crate::config::{Config, Link};
use crate::datagram::Transmit;
use crate::engine::{self, Opened, Sealed};
use crate::frame::PathId;
use crate::migration::Migration;
use crate::packet::Space;
use crate::repair::{Decoder, Message};
use crate::sender::Sender;
use crate::stats::Stats;
use crate::stream::{Side, StreamId};
use crate::uptake::Uptake;
use crate::watch::Watch;

/// What may wait in the send buffer beyond two windows, so that a busy application can be late.
const READ_AHEAD: u64 = 512 << 10;
/// A short one is what the link carries in this time. An upload's progress runs that far ahead, and
/// an urgent response in a tunnel waits that long.
const SHORT_LEAD: Duration = Duration::from_millis(250);
const LEAST_READ_AHEAD: u64 = 16 << 10;

/// One path, with packet numbers of its own.
pub(crate) struct Lane {
    pub(crate) sender: Sender,
    /// Present from the start if we offer repair: the peer's SETTINGS may be overtaken.
    pub(crate) decoder: Option<Decoder>,
    pub(crate) migration: Migration,
    pub(crate) uptake: Uptake,
    pub(crate) watch: Watch,
    /// Which of a client's it takes.
    pub(crate) link: Link,
    pub(crate) validated: bool,
    pub(crate) closed: bool,
    /// It works, and the client's mode has a use for it.
    pub(crate) wanted: bool,
    /// Our status for it: data and ACKs may take it.
    pub(crate) available: bool,
    /// The lead would deliver all that waits sooner.
    pub(crate) benched: bool,
    /// Since when the peer's status for it has been backup.
    pub(crate) spurned: Option<Instant>,
}

impl Lane {
    fn new(now: Instant, sender: Sender, link: Link, remote: SocketAddr, decodes: bool) -> Self {
        let is_first = sender.id == PathId::FIRST;
        let mut watch = Watch::new(now);
        watch.doubted = (!is_first).then_some(now);
        Self {
            sender,
            decoder: decodes.then(Decoder::default),
            migration: Migration::new(remote),
            uptake: Uptake::default(),
            watch,
            link,
            validated: is_first,
            closed: false,
            wanted: is_first,
            available: is_first,
            benched: false,
            spurned: None,
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.validated && !self.closed
    }

    pub(crate) fn is_trusted(&self) -> bool {
        self.is_open() && self.watch.doubted.is_none()
    }

    /// Follows the engine, if it has moved this path to another address.
    pub(crate) fn follow(&mut self, now: Instant, engine: &mut engine::Connection) {
        let known = self.migration.remote();
        if let Some(remote) = engine.locate(self.sender.id).filter(|&remote| remote != known) {
            // A new port alone is a NAT's doing, on the same network (RFC 9000 §9.4).
            self.sender.on_moved(now, remote.ip() == known.ip());
            self.migration.on_moved(now, remote);
        }
    }
}

/// A connection's paths. There is always one, and the first leads: it stands for the connection.
pub(crate) struct Lanes {
    lanes: Vec<Lane>,
    max_buffer: u64,
    has_tunnels: bool,
    /// The engine's packets in the last datagrams that left.
    sealed: Vec<Sealed>,
    /// Whether the watches are fed.
    pub(crate) watched: bool,
    /// The stream data that has passed either way since they were.
    pub(crate) carried: u64,
    /// The link of the last datagrams that left.
    pub(crate) sent_by: Link,
}

impl Deref for Lanes {
    type Target = [Lane];

    fn deref(&self) -> &[Lane] {
        &self.lanes
    }
}

impl DerefMut for Lanes {
    fn deref_mut(&mut self) -> &mut [Lane] {
        &mut self.lanes
    }
}

impl Lanes {
    /// `unvalidated` is the size of a client's first datagram, if its address is unproven.
    pub(crate) fn new(
        now: Instant,
        remote: SocketAddr,
        config: &Config,
        unvalidated: Option<usize>,
    ) -> Self {
        let sender = Sender::new(now, PathId::FIRST, config, unvalidated);
        let link = config.multipath.map_or(Link::Preferred, |(_, first)| first);
        Self {
            lanes: vec![Lane::new(now, sender, link, remote, config.repair && !config.data_saver)],
            max_buffer: config.send_buffer.into(),
            has_tunnels: false,
            sealed: Vec::new(),
            watched: false,
            carried: 0,
            sent_by: link,
        }
    }

    pub(crate) fn add(
        &mut self,
        now: Instant,
        id: PathId,
        link: Link,
        remote: SocketAddr,
        config: &Config,
    ) {
        let (first, mut sender) = (self.first(), Sender::new(now, id, config, None));
        sender.agree_as(&first.sender);
        let lane = Lane::new(now, sender, link, remote, first.decoder.is_some());
        self.lanes.push(Lane { uptake: first.uptake.sibling(), ..lane });
    }

    pub(crate) fn remove(&mut self, id: PathId) {
        if self.lanes.len() > 1 {
            self.lanes.retain(|lane| lane.sender.id != id);
        }
    }

    pub(crate) fn promote(&mut self, index: usize) {
        self.lanes.swap(0, index);
    }

    pub(crate) fn others(&self, index: usize) -> impl Iterator<Item = &Lane> {
        self.iter().enumerate().filter(move |(other, _)| *other != index).map(|(_, lane)| lane)
    }

    pub(crate) fn first(&self) -> &Lane {
        &self.lanes[0]
    }

    pub(crate) fn first_mut(&mut self) -> &mut Lane {
        &mut self.lanes[0]
    }

    pub(crate) fn get_mut(&mut self, id: PathId) -> Option<&mut Lane> {
        self.iter_mut().find(|lane| lane.sender.id == id)
    }

    /// Gives each ACK in a packet to the path that it names, which need not be the one it came by.
    pub(crate) fn on_acks(
        &mut self,
        now: Instant,
        packet: &Opened,
        engine: &mut engine::Connection,
    ) {
        let came_by = self.iter().find(|lane| lane.sender.id == packet.path);
        let way_back = came_by.map_or(Duration::ZERO, |lane| lane.sender.path.rtt.smoothed());
        for (id, ack) in &packet.contents.acks {
            if let Some(lane) = self.get_mut(*id) {
                lane.sender.on_ack(now, packet.space, ack, engine);
                if packet.space == Space::Data {
                    lane.uptake.on_ack(now, ack.largest());
                    let detour = if *id == packet.path { Duration::ZERO } else { way_back };
                    lane.watch.on_ack(now, ack.largest(), detour);
                }
                self.fit_buffer(engine);
            }
        }
    }

    /// Shows a packet to the watch of the path that it came by, before its number is counted.
    pub(crate) fn watch(&mut self, now: Instant, packet: &Opened, engine: &mut engine::Connection) {
        self.carried += packet.contents.stream_bytes();
        let Some(Lane { watch, sender, .. }) = self.get_mut(packet.path) else { return };
        watch.heard = now;
        if packet.contents.ack_eliciting {
            watch.asked = now;
        }
        if packet.contents.awaited {
            (watch.carried, watch.moved) = (now, now);
        }
        if packet.space == Space::Data && sender.inbound.is_newest(packet.number) {
            engine.settle_write_offs(packet.path);
        }
    }

    pub(crate) fn shorten_buffer(&mut self, engine: &mut engine::Connection) {
        self.has_tunnels = true;
        self.fit_buffer(engine);
    }

    /// Lets the application run only a little ahead of the windows. More would hold memory, and
    /// leave the processor's cache before its turn came.
    pub(crate) fn fit_buffer(&self, engine: &mut engine::Connection) {
        let lanes = self.lanes.iter().filter(|lane| !lane.closed);
        let windows = lanes.map(|lane| lane.sender.window_and_rate(engine).0);
        let ahead = match engine.side() {
            Side::Server if !self.has_tunnels => READ_AHEAD,
            _ => {
                let rate =
                    self.first().sender.path.best_rate().map_or(0, |it| it.bytes_per_second());
                ((rate as f64 * SHORT_LEAD.as_secs_f64()) as u64)
                    .clamp(LEAST_READ_AHEAD, READ_AHEAD)
            }
        };
        let wanted = windows.fold(ahead, |sum, w| sum.saturating_add(w.saturating_mul(2)));
        engine.set_send_buffer(wanted.min(self.max_buffer));
    }

    /// Whether the engine had nothing more to send when it was last asked.
    pub(crate) fn is_idle(&self) -> bool {
        self.sealed.is_empty() && self.is_dry()
    }

    /// Whether no path has had to hold data back.
    pub(crate) fn is_dry(&self) -> bool {
        self.polled().all(|lane| lane.sender.is_idle())
    }

    /// The first is polled even if closed, so that the connection can be.
    fn polled(&self) -> impl Iterator<Item = &Lane> {
        self.lanes[..1].iter().chain(self.lanes[1..].iter().filter(|lane| !lane.closed))
    }

    pub(crate) fn poll_transmit(
        &mut self,
        now: Instant,
        engine: &mut engine::Connection,
        max_segments: usize,
        buf: &mut Vec<u8>,
        stats: &mut Stats,
    ) -> Option<Transmit> {
        let Self { lanes, sealed, sent_by, watched, carried, .. } = self;
        // A report goes before the ACK of the packets that it says were rebuilt.
        let report = |lane: &mut Lane| {
            let report = lane.decoder.as_mut()?.poll_report().filter(|_| !lane.closed)?;
            *sent_by = lane.link;
            lane.sender.seal(&Message::Report(report), buf, stats)
        };
        if let Some(transmit) = lanes.iter_mut().find_map(report) {
            return Some(transmit);
        }
        sealed.clear();
        let mut polled = lanes.iter_mut().enumerate().filter(|(at, lane)| *at == 0 || !lane.closed);
        let mut dry = true;
        let transmit = polled.find_map(|(_, lane)| {
            lane.sender.benched = lane.benched && !dry && !lane.watch.owes_ping();
            if lane.watch.owes_ping() {
                engine.ping_path(lane.sender.id);
                lane.sender.permit_probe(now);
            }
            *sent_by = lane.link;
            let polled = lane.sender.poll_transmit(now, engine, max_segments, buf, sealed, stats);
            dry &= lane.sender.is_idle();
            polled
        });
        let Some(transmit) = transmit else {
            engine.backlog *= u64::from(!self.is_dry());
            return None;
        };
        // Whichever path asked, the engine may have answered with another's ACK or probe.
        let id = sealed.first().map(|packet| packet.path);
        if let Some(lane) = lanes.iter_mut().find(|lane| Some(lane.sender.id) == id) {
            lane.sender.count_sent(buf.len());
            *sent_by = lane.link;
            for packet in sealed.iter() {
                if *watched && packet.id_len.is_some() {
                    lane.watch.on_sent(now, packet);
                    *carried += packet.contents.stream_bytes();
                    engine.backlog = engine.backlog.saturating_sub(packet.contents.stream_bytes());
                }
                if let Some((id, _)) = packet.contents.main_stream {
                    lane.uptake.on_data_sent(StreamId(id), packet.number);
                }
            }
            if transmit.remote == lane.migration.remote() {
                lane.sender.on_engine_sent(now, engine, transmit, buf, sealed);
                lane.migration.on_sent(now, sealed);
            }
        }
        Some(transmit)
    }

    pub(crate) fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        let timers = |lane: &Lane| {
            [lane.sender.poll_timeout(now), lane.decoder.as_ref().and_then(Decoder::poll_timeout)]
        };
        self.polled().flat_map(timers).flatten().min()
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant, engine: &mut engine::Connection) {
        for lane in &mut self.lanes {
            lane.decoder.iter_mut().for_each(|decoder| decoder.handle_timeout(now));
            // The engine may go back to an earlier address when a validation fails.
            if lane.migration.is_unproven() {
                lane.follow(now, engine);
            }
        }
    }

    /// Whether a datagram may be needed again after the engine has had it.
    pub(crate) fn rereads(&self) -> bool {
        self.lanes.iter().any(|lane| lane.decoder.is_some() || lane.migration.is_unproven())
    }
}
