//! Sends the few datagrams that everything waits for again, without waiting for a timeout.

use std::time::{Duration, Instant};

use crate::packet::Space;
use crate::path::Rtt;

/// Datagrams that may wait to be copied. A handshake needs a handful, and so does a round trip of
/// small messages.
const MAX_WAITING: usize = 32;

/// The most copies that follow an original closely.
const MAX_CLOSE_COPIES: u32 = 3;

/// Up to this size a datagram costs so little that more copies are worth it.
pub(super) const TINY: usize = 400;

/// The longest that a peer holds an ACK by default (RFC 9000 §18.2).
const ACK_DELAY: Duration = Duration::from_millis(25);

/// A copy that was held back this long is dropped. Its ACK would be timed from the original, and
/// every timeout after it would be seconds long.
const TOO_LATE: Duration = Duration::from_secs(1);

/// A datagram, and the packets in it that the peer has yet to acknowledge.
#[derive(Debug, Clone)]
pub(super) struct Original {
    pub(super) bytes: Vec<u8>,
    pub(super) packets: Vec<(Space, u64)>,
    pub(super) sent: Instant,
}

#[derive(Debug)]
struct Waiting {
    original: Original,
    /// Latest first.
    due: Vec<Instant>,
}

#[derive(Debug, Default)]
pub(super) struct Copies {
    waiting: Vec<Waiting>,
}

impl Copies {
    /// For a handshake, or a new path's validation. Nothing is known of the loss yet and everything
    /// waits, so two copies follow closely, and one more when the ACK is overdue. While the round
    /// trip is a guess that one is left to the engine's timeout: on a slow link it would only stand
    /// in the way of the next flight.
    pub(super) fn add_vital(&mut self, original: Original, rtt: &Rtt) {
        let (span, measured) = (rtt.smoothed(), rtt.is_measured());
        let delays = [span + span / 8, span / 4, span / 16];
        let due = delays
            .iter()
            .skip(usize::from(!measured))
            .map(|&delay| original.sent + delay)
            .collect();
        self.add(original, due);
    }

    /// Copies at even steps for as long as they are not too late, whatever the round trip. A few
    /// follow much later, since after a long stall the next timeout can be past the deadline.
    pub(super) fn add_spread(&mut self, original: Original) {
        let steps = [120, 100, 80, 60, 40, 4, 3, 2, 1];
        let due = steps.map(|step| original.sent + TOO_LATE * step / 5).to_vec();
        self.add(original, due);
    }

    /// Sends enough copies to make losing all of them rare, and one more if the ACK is overdue:
    /// the engine's timeout would only ask what happened, which takes another round trip.
    pub(super) fn add_data(
        &mut self,
        now: Instant,
        original: Original,
        loss: f64,
        patience: Duration,
    ) {
        let risk = if original.bytes.len() <= TINY { 0.005 } else { 0.045 };
        let close = (0..MAX_CLOSE_COPIES).take_while(|&n| loss.powi(n as i32 + 1) > risk);
        let gap = (patience / 32).clamp(Duration::from_millis(1), Duration::from_millis(10));
        let mut due: Vec<_> = close.map(|n| now + gap * 4u32.pow(n)).collect();
        due.push(*due.last().unwrap_or(&now) + patience + ACK_DELAY);
        due.reverse();
        self.add(original, due);
    }

    fn add(&mut self, original: Original, due: Vec<Instant>) {
        if self.waiting.len() < MAX_WAITING {
            self.waiting.push(Waiting { original, due });
        }
    }

    /// Stops copying for the sake of these packets.
    pub(super) fn forget(&mut self, done: impl Fn((Space, u64)) -> bool) {
        self.waiting.retain_mut(|waiting| {
            waiting.original.packets.retain(|&packet| !done(packet));
            !waiting.original.packets.is_empty()
        });
    }

    pub(super) fn drop_late(&mut self, now: Instant) {
        self.waiting.retain(|waiting| waiting.due.last().is_some_and(|&due| now < due + TOO_LATE));
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.waiting.iter().filter_map(|waiting| waiting.due.last().copied()).min()
    }

    /// The copy that has been due longest.
    pub(super) fn take_due(&mut self, now: Instant) -> Option<Original> {
        let due = self.next_due().filter(|&due| due <= now)?;
        let index = self.waiting.iter().position(|waiting| waiting.due.last() == Some(&due))?;
        let waiting = &mut self.waiting[index];
        waiting.due.pop();
        Some(if waiting.due.is_empty() {
            self.waiting.remove(index).original
        } else {
            waiting.original.clone()
        })
    }
}
