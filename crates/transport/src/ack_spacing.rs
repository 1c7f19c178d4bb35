//! Sends fewer ACKs for a fast download, which spares a thin uplink and both hosts' CPU.
//!
//! The engine acknowledges every second packet. Not asking it for packets for a moment makes one
//! ACK of several, and that ACK states the delay (RFC 9000 §13.2.2).

use std::time::{Duration, Instant};

/// A sender measures the link by its first flight, so the ACKs of this many packets never wait.
const FIRST_FLIGHT: u32 = 40;

/// One ACK stands for at most this many packets, unless they arrive together.
const MOST_HELD: u32 = 10;

/// ACKs are this fraction of a round trip apart. Longer makes the sender's window move in larger
/// steps.
const PER_ROUND_TRIP: u32 = 32;

/// A shorter wait would mostly be the timer's lateness, and a longer one could pass the
/// `max_ack_delay` that we announce.
const SHORTEST: Duration = Duration::from_micros(500);
const LONGEST: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub(crate) struct AckSpacing {
    packets: u32,
    /// When we last sent, unless something but data has happened since.
    sent: Option<Instant>,
    held: u32,
}

impl AckSpacing {
    /// A `routine` packet came in order, with the middle of a stream and no mark of congestion.
    pub(crate) fn on_packet(&mut self, routine: bool) {
        self.packets = self.packets.saturating_add(1);
        self.held = self.held.saturating_add(1);
        if !routine {
            self.release();
        }
    }

    /// There may be more to send than an ACK.
    pub(crate) fn release(&mut self) {
        self.sent = None;
    }

    pub(crate) fn on_sent(&mut self, now: Instant) {
        (self.sent, self.held) = (Some(now), 0);
    }

    /// Until when nothing need be sent.
    pub(crate) fn quiet_until(&self, rtt: Duration) -> Option<Instant> {
        let wait = (rtt / PER_ROUND_TRIP).min(LONGEST);
        let holds =
            self.packets > FIRST_FLIGHT && (1..MOST_HELD).contains(&self.held) && wait >= SHORTEST;
        self.sent.filter(|_| holds).map(|sent| sent + wait)
    }
}
