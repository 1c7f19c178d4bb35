//! The most that may be in flight once the path has called congestion.
//!
//! It falls and regrows much as Cubic's window does (RFC 9438), so the two share a full buffer.

use std::time::Duration;

use super::feedback::PACKET;

/// What congestion leaves (§4.6), and the curve's scale in packets per second cubed (§5.1).
const BETA: f64 = 0.7;
const C: f64 = 0.4;

/// What a mark leaves. It comes while the queue is short, so it needs less of a cut (RFC 8511).
const MARKED_BETA: f64 = 0.85;

/// Each round it gains at least this times its cube root, and this share of itself. That is Reno's
/// pace (§4.3) at 25 packets. More evens flows out sooner, and drops more in a crowd.
const GROWTH: (f64, f64) = (0.12, 0.008);

/// Behind a policer, which has no buffer to spare a crowd of tiny windows, at most this share.
const POLICED_GROWTH: f64 = 0.04;

/// What it gains each round where there is plainly room: a share of itself, or of its lead.
const QUICK_GROWTH: f64 = 0.2;

/// The variance, in packets squared, that the radio's losses may add for each packet sent.
const NOISE: f64 = 0.2;

/// How much faster it grows where all of the round trip is a rival's queue, and rounds are long.
const RIVALRY: f64 = 2.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Cause {
    Mark,
    Overflow,
    /// Loss with no queue, so an empty queue does not show room.
    Policer,
}

/// In packets.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ceiling {
    level: f64,
    /// Where it last fell from.
    peak: f64,
    /// How long it has held the sender back, less the time that the curve takes to the peak.
    seconds: f64,
    pub(super) cause: Cause,
}

impl Ceiling {
    /// Congestion was called with this many bytes in flight. It falls no lower than `least` bytes.
    pub(super) fn under(bytes: f64, least: f64, cause: Cause) -> Self {
        let (peak, beta) = (bytes / PACKET, if cause == Cause::Mark { MARKED_BETA } else { BETA });
        let seconds = -(peak * (1.0 - beta) / C).cbrt();
        Self { level: (peak * beta).max(least / PACKET), peak, seconds, cause }
    }

    /// Makes room for this many bytes.
    pub(super) fn lift(&mut self, bytes: f64) {
        if bytes > self.bytes() {
            *self = Self::under(bytes / BETA, bytes, Cause::Overflow);
        }
    }

    /// There were `excess` more runs of losses than the `excused` for each arrival, or fewer. Every
    /// run is charged and every arrival refunded, so the radio's cancel out and the rest add up.
    pub(super) fn charge(&mut self, excess: f64, excused: f64) {
        let most = self.level * (1.0 - BETA);
        let cut = (excess * (NOISE / excused).sqrt().min(most)).min(most);
        if cut > 0.0 {
            (self.peak, self.seconds) = (self.level, -(cut / C).cbrt());
        } else {
            self.peak -= cut;
        }
        self.level = (self.level - cut).max(self.level.min(1.0));
    }

    /// It has held the sender back for this part of a round, with no queue for `clear_rounds`.
    /// `foreign` is the share of the base round trip that others have queued.
    pub(super) fn rise(&mut self, rounds: f64, rtt: Duration, clear_rounds: u32, foreign: f64) {
        self.seconds += rounds * rtt.as_secs_f64();
        let room = match clear_rounds {
            0 => 0.0,
            2.. if self.cause != Cause::Policer => self.level,
            _ => self.level - self.peak,
        };
        let mut gain = GROWTH.0 * self.level.cbrt() + GROWTH.1 * self.level;
        if self.cause == Cause::Policer {
            gain = gain.min(POLICED_GROWTH * self.level);
        }
        let gain = gain.max(QUICK_GROWTH * room) * (1.0 + RIVALRY * foreign);
        self.level = (self.level + rounds * gain).max(self.peak + C * self.seconds.powi(3));
    }

    pub(super) fn bytes(self) -> f64 {
        self.level * PACKET
    }
}
