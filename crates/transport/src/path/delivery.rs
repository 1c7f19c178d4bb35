//! The rate at which a flight comes out of the path.
//!
//! A short response never fills the pipe, so bytes per round trip say nothing of the link. But a
//! flight sent faster than the link leaves it spread out, and the spread of its ACKs is the rate.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::log::Packet;
use super::radio::MAX_RADIO_LOSS;
use crate::rate::Rate;

/// Fewer bytes than this give no rate: one late ACK would skew it too much.
const MIN_BYTES: u64 = 6_000;

/// A slow link may spread two packets over this long, which is as telling.
const LONG_ENOUGH: Duration = Duration::from_millis(40);

/// A rate covers at least half a round trip and this many bytes, where the flight is that long.
const ENOUGH_BYTES: u64 = 32_000;

/// After this long without an ACK, the last rate is no longer passed off as a measurement.
const SHELF_LIFE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub(super) struct Rates {
    /// Of everything sent, lost or not.
    passed: Rate,
    /// Of what arrived.
    pub(super) delivered: Rate,
    /// The flight took clearly longer to arrive than to leave.
    pub(super) spread: bool,
}

impl Rates {
    /// What the link carried. A radio loses a packet after spending time on it, and a full queue
    /// before, so lost bytes count only as far as a radio could be to blame.
    pub(super) fn carried(self) -> Rate {
        self.passed.min(self.delivered * (1.0 - MAX_RADIO_LOSS).recip())
    }
}

#[derive(Debug, Clone, Copy)]
struct Point {
    sent: Instant,
    acked: Instant,
    offset: u64,
    delivered: u64,
}

#[derive(Debug, Default)]
pub(super) struct Delivery {
    points: VecDeque<Point>,
    delivered: u64,
    last_counted: Option<Instant>,
    rates: Option<Rates>,
    fastest: Option<Rate>,
    /// What had arrived when this round began, and in the round before.
    before_round: u64,
    last_round: u64,
}

impl Delivery {
    pub(super) fn count(&mut self, now: Instant, delivered: u64, min_rtt: Duration) {
        let last = self.last_counted.replace(now);
        if last.is_some_and(|last| now - last > SHELF_LIFE.max(min_rtt * 8)) {
            self.rates = None;
        }
        self.delivered += delivered;
    }

    /// `packet` is the newest to have arrived, and an undelayed ACK of it came at `acked`. A queue
    /// has `covered` for a pause of this long before it.
    pub(super) fn sample(
        &mut self,
        packet: &Packet,
        acked: Instant,
        min_rtt: Duration,
        covered: Duration,
    ) {
        let end =
            Point { sent: packet.sent, acked, offset: packet.offset, delivered: self.delivered };
        if let Some(last) = self.points.back() {
            let Some(bytes) = end.offset.checked_sub(last.offset) else { return };
            // A pause in sending would be read as a slow link.
            if end.sent - last.sent > packet.pace.time_for(bytes) * 2 + min_rtt / 8 + covered {
                self.points.clear();
            }
        }
        self.points.push_back(end);
        while self.points.get(1).is_some_and(|next| {
            end.offset - next.offset >= ENOUGH_BYTES && end.acked - next.acked >= min_rtt / 2
        }) {
            self.points.pop_front();
        }

        let start = self.points[0];
        let bytes = end.offset - start.offset;
        // ACKs can bunch up on their way, but nothing arrives faster than it was sent.
        let time = (end.acked - start.acked).max(end.sent - start.sent);
        let spread = time > (end.sent - start.sent) * 9 / 8;
        if bytes >= MIN_BYTES || spread && time >= LONG_ENOUGH && bytes >= MIN_BYTES / 3 {
            let passed = Rate::of(bytes, time).min(packet.pace);
            let delivered = Rate::of(end.delivered - start.delivered, time).min(passed);
            let rates = self.rates.insert(Rates { passed, delivered, spread });
            self.fastest = self.fastest.max(Some(rates.carried()));
        }
    }

    /// The bytes that arrive in a round, however they are bunched.
    pub(super) fn per_round(&self) -> u64 {
        self.last_round.max(self.delivered - self.before_round)
    }

    pub(super) fn on_round(&mut self) {
        self.last_round =
            self.delivered - std::mem::replace(&mut self.before_round, self.delivered);
        self.fastest = self.fastest.map(|rate| rate * 0.98).max(self.rates.map(Rates::carried));
    }

    /// The best of the last few dozen rounds: nearer the whole link's rate than our share of it is.
    pub(super) fn fastest(&self) -> Option<Rate> {
        self.fastest
    }

    /// The latest measurement. It outlives its flight.
    pub(super) fn rates(&self) -> Option<Rates> {
        self.rates
    }
}
