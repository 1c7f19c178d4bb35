//! Keeps a handshake moving, and ends one that takes too long.
//!
//! A server may spend all that it is allowed to send on packets that are lost, and must then wait
//! for the client (RFC 9002 §6.2.2.1). The engine's client forgets that while it has 0-RTT packets
//! in flight, and both would wait until the deadline. Its timeouts also grow so fast that a run of
//! twenty losses outlasts the deadline.

use std::time::{Duration, Instant};

use crate::stream::Side;

/// No handshake may take longer, whatever the idle timeout.
pub(crate) const LONGEST: Duration = Duration::from_secs(30);

/// A handshake that has taken this long is stalled. Sooner would add packets to those that are only
/// slow.
pub(crate) const STALLED: Duration = Duration::from_secs(2);

/// The wait between a stalled client's PINGs. It fits 56 before the deadline, at 20 kbit/s at most.
const SLOWEST: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) struct Handshake {
    /// When to give up, however much junk keeps the connection from being idle.
    pub(crate) deadline: Instant,
    stalls_at: Instant,
    /// When a client started, last heard from the server, or sent it a PING.
    quiet_since: Option<Instant>,
    heard: bool,
    retried: bool,
    pings: u32,
}

impl Handshake {
    pub(crate) fn new(now: Instant, idle_timeout: Duration, side: Side) -> Self {
        Self {
            deadline: now + idle_timeout.min(LONGEST),
            stalls_at: now + STALLED,
            quiet_since: (side == Side::Client).then_some(now),
            heard: false,
            retried: false,
            pings: 0,
        }
    }

    pub(crate) fn on_server_heard(&mut self, now: Instant) {
        (self.quiet_since, self.heard) = (Some(now), true);
    }

    /// Whether a genuine Retry is followed. Only a server's first word is (RFC 9000 §17.2.5.2), and
    /// each datagram of a hello draws one.
    pub(crate) fn follows_retry(&mut self) -> bool {
        !self.heard && !std::mem::replace(&mut self.retried, true)
    }

    /// Whether a PING is to be sent now.
    pub(crate) fn poll_ping(&mut self, now: Instant, patience: Duration) -> bool {
        let due = self.next_ping(patience).is_some_and(|time| time <= now);
        if due {
            (self.quiet_since, self.pings) = (Some(now), (self.pings + 1).min(10));
        }
        due
    }

    pub(crate) fn poll_timeout(&self, patience: Duration) -> Instant {
        self.next_ping(patience).map_or(self.deadline, |time| time.min(self.deadline))
    }

    fn next_ping(&self, patience: Duration) -> Option<Instant> {
        let since = self.quiet_since?;
        let stalled = self.stalls_at.max(since + SLOWEST);
        Some(if self.heard { stalled.min(since + patience * (2 << self.pings)) } else { stalled })
    }
}
