//! Keeps a handshake moving, and ends one that takes too long.
//!
//! A server may spend all that it is allowed to send on packets that are lost, and must then wait
//! for the client (RFC 9002 §6.2.2.1). The engine's client forgets that while it has 0-RTT packets
//! in flight, and both would wait until the deadline.

use std::time::{Duration, Instant};

/// No handshake may take longer, whatever the idle timeout.
const LONGEST: Duration = Duration::from_secs(30);

/// The wait between PINGs doubles up to this, where the engine's own timeouts stop doubling.
const SLOWEST: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Handshake {
    /// When to give up, however much junk keeps the connection from being idle.
    pub(crate) deadline: Instant,
    /// When a client last heard from the server, or sent it a PING since.
    quiet_since: Option<Instant>,
    pings: u32,
}

impl Handshake {
    pub(crate) fn new(now: Instant, idle_timeout: Duration) -> Self {
        Self { deadline: now + idle_timeout.min(LONGEST), quiet_since: None, pings: 0 }
    }

    pub(crate) fn on_server_heard(&mut self, now: Instant) {
        self.quiet_since = Some(now);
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
        Some(self.quiet_since? + (patience * (2 << self.pings)).min(SLOWEST.max(patience)))
    }
}
