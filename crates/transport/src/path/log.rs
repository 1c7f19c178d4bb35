//! What was sent and when, until its fate is known.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::controller::Limit;
use crate::frame::AckFrame;
use crate::packet::Space;
use crate::rate::Rate;

/// A packet is lost once one this many numbers later has arrived (RFC 9002 §6.1.1). On a path that
/// has been seen to reorder, it must be late as well (RFC 8985 §6.2).
const REORDERING: u64 = 3;

/// This many lost packets are watched, in case they turn up.
const MAX_WATCHED: usize = 16;

/// An ack-eliciting packet.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Packet {
    pub(crate) number: u64,
    pub(crate) sent: Instant,
    pub(crate) size: u64,
    /// Bytes sent on the path up to its end, copies and repair included.
    pub(crate) offset: u64,
    /// The pacing rate at the time.
    pub(crate) pace: Rate,
    pub(crate) limit: Limit,
    /// It left right behind another, in a train.
    pub(crate) follows: bool,
    /// Its fate says something of the path's loss. That of an MTU probe or of a copied packet doesn't.
    pub(crate) telling: bool,
    /// When something left that could earn its ACK much later than it would itself.
    pub(crate) resent: Option<Instant>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fate {
    Unknown,
    Arrived,
    Rebuilt,
}

#[derive(Debug, Default)]
struct Numbered {
    packets: VecDeque<(Packet, Fate)>,
    largest_acked: u64,
    /// When the newest packet that arrived was sent.
    newest: Option<Instant>,
    watched: VecDeque<Packet>,
}

#[derive(Debug, Default)]
pub(crate) struct SendLog {
    spaces: [Numbered; 3],
    /// When each offset past `landed` was reached.
    departures: VecDeque<(Instant, u64)>,
    sent: u64,
    sent_at_last_ack: u64,
    /// Everything up to this offset has left the network, delivered or not.
    landed: u64,
    /// By how much packets have been overtaken.
    reordering: Duration,
}

impl SendLog {
    /// Counts bytes that leave now, and returns the offset of their end.
    pub(crate) fn depart(&mut self, now: Instant, bytes: u64) -> u64 {
        self.sent += bytes;
        self.departures.push_back((now, self.sent));
        self.sent
    }

    pub(crate) fn record(&mut self, space: Space, packet: Packet) {
        self.spaces[space as usize].packets.push_back((packet, Fate::Unknown));
    }

    /// Bytes sent after the newest packet that arrived. So a loss frees its room in the window as
    /// soon as a later packet lands, and the ACK clock keeps its pace at any loss rate.
    pub(crate) fn in_flight(&self) -> u64 {
        self.sent - self.landed
    }

    /// Takes what left at least `age` ago as landed, since nothing acknowledges copies or repair,
    /// and returns when more will be. It stops once `limit` bytes have left with no ACK at all.
    pub(crate) fn expire(&mut self, now: Instant, age: Duration, limit: u64) -> Option<Instant> {
        if self.sent - self.sent_at_last_ack > limit {
            return None;
        }
        while let Some((_, offset)) = self.departures.pop_front_if(|(time, _)| *time + age <= now) {
            self.landed = offset;
        }
        self.departures.front().map(|&(time, _)| time + age)
    }

    /// Changes a packet, if its fate is still open.
    pub(crate) fn update(&mut self, space: Space, number: u64, change: impl FnOnce(&mut Packet)) {
        if let Some((packet, _)) = self.entry(space, number) {
            change(packet);
        }
    }

    /// The peer rebuilt this packet from repair, so it was lost, whatever the ACKs say.
    pub(crate) fn rebuilt(&mut self, number: u64) {
        if let Some((_, fate)) = self.entry(Space::Data, number) {
            *fate = Fate::Rebuilt;
        }
    }

    /// Forgets packets that can no longer be acknowledged.
    pub(crate) fn discard(&mut self, space: Space) {
        self.spaces[space as usize].packets = VecDeque::new();
    }

    /// Returns the newest packet that `ack` newly covers, and the bytes of all those.
    pub(super) fn acknowledge(&mut self, space: Space, ack: &AckFrame) -> Option<(Packet, u64)> {
        let numbered = &mut self.spaces[space as usize];
        let (mut newest, mut delivered) = (None, 0);
        let mut ranges = ack.ranges.iter().rev().peekable();
        for (packet, fate) in &mut numbered.packets {
            while ranges.next_if(|range| *range.end() < packet.number).is_some() {}
            let Some(range) = ranges.peek() else { break };
            if *fate == Fate::Unknown && range.contains(&packet.number) {
                *fate = Fate::Arrived;
                delivered += packet.size;
                newest = Some(*packet);
            }
        }
        let newest = newest?;
        numbered.largest_acked = numbered.largest_acked.max(ack.largest());
        numbered.newest = numbered.newest.max(Some(newest.sent));
        self.sent_at_last_ack = self.sent;
        self.landed = self.landed.max(newest.offset);
        while self.departures.pop_front_if(|(_, offset)| *offset <= self.landed).is_some() {}
        Some((newest, delivered))
    }

    /// If `ack` covers a packet that was given up for lost, later ones get more time.
    pub(super) fn learn_reordering(&mut self, space: Space, ack: &AckFrame, rtt: Duration) {
        let watched = &mut self.spaces[space as usize].watched;
        let before = watched.len();
        watched.retain(|packet| !ack.contains(packet.number));
        if watched.len() < before {
            self.reordering = (self.reordering + rtt / 4).min(rtt);
        }
    }

    /// The oldest packet and whether it arrived, once that is known. Verdicts come in sending order.
    pub(super) fn next_verdict(
        &mut self,
        space: Space,
        now: Instant,
        patience: Duration,
    ) -> Option<(Packet, bool)> {
        let Numbered { packets, largest_acked, newest, watched } = &mut self.spaces[space as usize];
        let (packet, fate) = packets.pop_front_if(|(packet, fate)| {
            let overtaken = largest_acked.saturating_sub(packet.number);
            *fate != Fate::Unknown
                || overtaken >= REORDERING && *newest >= Some(packet.sent + self.reordering)
                || overtaken > 0 && now > packet.sent + patience + self.reordering
        })?;
        if fate == Fate::Unknown && packet.telling && packet.resent.is_none() {
            watched.truncate(MAX_WATCHED - 1);
            watched.push_front(packet);
        }
        Some((packet, fate == Fate::Arrived))
    }

    fn entry(&mut self, space: Space, number: u64) -> Option<&mut (Packet, Fate)> {
        let packets = &mut self.spaces[space as usize].packets;
        let index = packets.binary_search_by_key(&number, |(packet, _)| packet.number).ok()?;
        packets.get_mut(index)
    }
}
