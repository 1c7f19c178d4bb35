//! Keeps a server trying to follow a client that has moved.
//!
//! The engine challenges a new address about twice. If both tries are lost it neither goes back to
//! the old address, as RFC 9000 §9.3.2 requires, nor tries again, and the connection is mute until
//! it times out. Passing off one packet as coming from the old address takes it back there, and
//! the client's next packet starts a new validation.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::engine::Sealed;

/// How much longer than the old path's the new path's round trip may be, before a retreat throws
/// away an answer that is on its way. The engine gives up at about the same time.
const SLOWER_PATH: Duration = Duration::from_millis(700);

#[derive(Debug)]
pub(crate) struct Migration {
    remote: SocketAddr,
    /// The last address that was validated, and when the present one was last challenged.
    unproven: Option<(SocketAddr, Instant)>,
}

impl Migration {
    pub(crate) fn new(remote: SocketAddr) -> Self {
        Self { remote, unproven: None }
    }

    pub(crate) fn remote(&self) -> SocketAddr {
        self.remote
    }

    pub(crate) fn is_unproven(&self) -> bool {
        self.unproven.is_some()
    }

    pub(crate) fn on_moved(&mut self, now: Instant, remote: SocketAddr) {
        self.unproven = Some((self.unproven.map_or(self.remote, |(proven, _)| proven), now));
        self.remote = remote;
    }

    /// The engine sends neither ACKs nor data to an address until it is validated.
    pub(crate) fn on_sent(&mut self, now: Instant, packets: &[Sealed]) {
        for Sealed { contents, .. } in packets {
            let validated = contents.awaited || !contents.acks.is_empty();
            self.unproven = self.unproven.filter(|_| !validated).map(|(proven, challenged)| {
                (proven, if contents.challenges { now } else { challenged })
            });
        }
    }

    /// The address to pass the next packet off as, if validation has stalled.
    pub(crate) fn retreat(&self, now: Instant, patience: Duration) -> Option<SocketAddr> {
        let (proven, challenged) = self.unproven?;
        (proven != self.remote && now > challenged + patience * 2 + SLOWER_PATH).then_some(proven)
    }
}
