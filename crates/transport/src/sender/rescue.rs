//! Repeats what the engine resends for a handshake that has stalled.
//!
//! Its timeouts give each flight only a few tries before the deadline, and a server, or a client
//! that has sent its Finished, has no PING that could prompt more. The timeouts bound these copies,
//! so they need no credit and no window, and are sent with copies switched off too.

use std::time::Instant;

use super::copies::{Copies, Original};
use crate::engine::Sealed;
use crate::frame::AckFrame;
use crate::handshake::STALLED;
use crate::packet::Space;

#[derive(Debug)]
pub(super) struct Rescue {
    stalls_at: Instant,
    copies: Copies,
}

impl Rescue {
    pub(super) fn new(now: Instant) -> Self {
        Self { stalls_at: now + STALLED, copies: Copies::default() }
    }

    pub(super) fn on_sent(&mut self, now: Instant, datagram: &[u8], packets: &[Sealed]) {
        let vital = packets.iter().filter(|p| p.space != Space::Data && p.contents.awaited);
        let packets: Vec<_> = vital.map(|packet| (packet.space, packet.number)).collect();
        if now >= self.stalls_at && !packets.is_empty() {
            self.copies.add_spread(Original { bytes: datagram.to_vec(), packets, sent: now });
        }
    }

    pub(super) fn on_ack(&mut self, space: Space, ack: &AckFrame) {
        self.copies.forget(|(theirs, number)| theirs == space && ack.contains(number));
    }

    /// Gives up on the packets of these spaces.
    pub(super) fn forget(&mut self, done: impl Fn(Space) -> bool) {
        self.copies.forget(|(space, _)| done(space));
    }

    pub(super) fn poll_copy(&mut self, now: Instant) -> Option<Original> {
        self.copies.drop_late(now);
        self.copies.take_due(now)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.copies.next_due()
    }
}
