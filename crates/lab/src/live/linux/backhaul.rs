//! The clean stretch from the far end of a link, where a relay stands, to an origin.
//!
//! It carries packets and only delays them, so TCP pays its handshake and its slow start there.

use std::{collections::BTreeMap, time::Duration};

use super::host::Host;
use crate::path::IpPacket;

/// A namespace that lies beyond the link.
#[derive(Debug)]
pub(super) struct Origin {
    pub(super) host: Host,
    /// There and back.
    pub(super) delay: Duration,
}

/// The packets on their way to or from origins.
#[derive(Debug, Default)]
pub(super) struct Backhaul {
    /// By arrival, and then in the order sent.
    packets: BTreeMap<(Duration, u64), IpPacket>,
    sent: u64,
}

impl Backhaul {
    pub(super) fn send(&mut self, now: Duration, origin: &Origin, packet: IpPacket) {
        self.sent += 1;
        self.packets.insert((now + origin.delay / 2, self.sent), packet);
    }

    pub(super) fn next_arrival(&self) -> Option<Duration> {
        self.packets.first_key_value().map(|(&(due, _), _)| due)
    }

    pub(super) fn recv(&mut self, now: Duration) -> Option<IpPacket> {
        Some(self.packets.first_entry().filter(|first| first.key().0 <= now)?.remove())
    }
}
