//! A place on the relay's connection, which the router opens, pools and migrates like any other.

use std::sync::{Arc, Weak};

use fulmar_route::{ConnId, Failure, FailureKind, RequestId, TunnelNews};
use tokio::sync::oneshot;

use crate::Origin;
use crate::dialer::Dialer;
use crate::driver::{Core, report};
use crate::leg::quic;
use crate::state::Seating;

/// An origin, and the client and scope that want to reach it.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) core: Weak<Core>,
    pub(super) dialer: Arc<Dialer>,
    pub(super) origin: Origin,
}

impl Target {
    pub(super) fn tell(&self, news: TunnelNews) {
        let (origin, scope) = (&self.origin, self.dialer.scope);
        report(&self.core, |state, now| state.router.tunnel_news(now, origin, scope, news));
    }

    /// Gives the client's one warning about its relay, unless the fault is the device's or passes.
    pub(super) fn blame_relay(&self, failure: Failure) -> Failure {
        if matches!(failure.kind, FailureKind::Offline | FailureKind::Unprocessed) {
            return failure;
        }
        if let Some(core) = self.core.upgrade() {
            core.warn_of_relay(&format!("not relaying {}: {}", self.origin, failure.detail));
        }
        // Its certificate or its name must not be taken for the origin's.
        Failure { kind: FailureKind::Connect, ..failure }
    }
}

/// Keeps the relay's connection open until it is dropped.
pub(super) struct Seat {
    pub(super) target: Target,
    id: Option<RequestId>,
    answer: oneshot::Receiver<Seating>,
}

impl Seat {
    /// Starts to connect to the relay, if that is needed.
    pub(super) fn ask(target: &Target) -> Self {
        let ((tell, answer), mut id) = (oneshot::channel(), None);
        report(&target.core, |state, now| {
            if !state.closed {
                id = state.router.open_tunnel(now, &target.origin, target.dialer.scope);
                state.seats.extend(id.map(|id| (id, tell)));
            }
        });
        Self { target: target.clone(), id, answer }
    }

    /// Waits for the connection. Only to be called once.
    pub(super) async fn carrier(&mut self) -> Result<(ConnId, quic::Conn), Failure> {
        let closed = || Failure::new(FailureKind::Unprocessed, "the client is closed");
        let seating = (&mut self.answer).await.map_err(|_| closed())?;
        seating.map_err(|failure| self.target.blame_relay(failure))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        report(&self.target.core, |state, now| {
            state.take_seat(id);
            state.router.cancel(now, id);
        });
    }
}
