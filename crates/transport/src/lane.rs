//! Everything that a connection has one of for each path.

use std::net::SocketAddr;
use std::slice;
use std::time::{Duration, Instant};

use crate::config::Config;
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
}

impl Lane {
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

/// A connection's paths. The first carries the handshake and repair, whose messages name no path.
pub(crate) struct Lanes {
    lanes: Vec<Lane>,
    max_buffer: u64,
    has_tunnels: bool,
    /// The engine's packets in the last datagrams that left.
    sealed: Vec<Sealed>,
}

impl Lanes {
    /// `unvalidated` is the size of a client's first datagram, if its address is unproven.
    pub(crate) fn new(
        now: Instant,
        remote: SocketAddr,
        config: &Config,
        unvalidated: Option<usize>,
    ) -> Self {
        let first = Lane {
            sender: Sender::new(now, PathId::FIRST, config, unvalidated),
            decoder: (config.repair && !config.data_saver).then(Decoder::default),
            migration: Migration::new(remote),
            uptake: Uptake::default(),
        };
        Self {
            lanes: vec![first],
            max_buffer: config.send_buffer.into(),
            has_tunnels: false,
            sealed: Vec::new(),
        }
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

    pub(crate) fn iter_mut(&mut self) -> slice::IterMut<'_, Lane> {
        self.lanes.iter_mut()
    }

    /// Gives each ACK in a packet to the path that it names, which need not be the one it came by.
    pub(crate) fn on_acks(
        &mut self,
        now: Instant,
        packet: &Opened,
        engine: &mut engine::Connection,
    ) {
        for (id, ack) in &packet.contents.acks {
            if let Some(lane) = self.get_mut(*id) {
                lane.sender.on_ack(now, packet.space, ack, engine);
                if packet.space == Space::Data {
                    lane.uptake.on_ack(now, ack.largest());
                }
                self.fit_buffer(engine);
            }
        }
    }

    pub(crate) fn shorten_buffer(&mut self, engine: &mut engine::Connection) {
        self.has_tunnels = true;
        self.fit_buffer(engine);
    }

    /// Lets the application run only a little ahead of the windows. More would hold memory, and
    /// leave the processor's cache before its turn came.
    pub(crate) fn fit_buffer(&self, engine: &mut engine::Connection) {
        let windows = self.lanes.iter().map(|lane| lane.sender.window_and_rate(engine).0);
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
        self.sealed.is_empty() && self.lanes.iter().all(|lane| lane.sender.is_idle())
    }

    pub(crate) fn poll_transmit(
        &mut self,
        now: Instant,
        engine: &mut engine::Connection,
        max_segments: usize,
        buf: &mut Vec<u8>,
        stats: &mut Stats,
    ) -> Option<Transmit> {
        let Self { lanes, sealed, .. } = self;
        // A report goes before the ACK of the packets that it says were rebuilt.
        let report = |lane: &mut Lane| {
            let report = lane.decoder.as_mut()?.poll_report()?;
            lane.sender.seal(&Message::Report(report), buf, stats)
        };
        if let Some(transmit) = lanes.iter_mut().find_map(report) {
            return Some(transmit);
        }
        sealed.clear();
        let transmit = lanes.iter_mut().find_map(|lane| {
            lane.sender.poll_transmit(now, engine, max_segments, buf, sealed, stats)
        })?;
        // Whichever path asked, the engine may have answered with another's ACK or probe.
        let id = sealed.first().map(|packet| packet.path);
        if let Some(lane) = lanes.iter_mut().find(|lane| Some(lane.sender.id) == id) {
            lane.sender.count_sent(buf.len());
            for packet in sealed.iter() {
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
        self.lanes.iter().flat_map(timers).flatten().min()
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
