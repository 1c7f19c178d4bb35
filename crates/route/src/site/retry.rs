//! Whether a request is sent again, or the rest of its body asked for, after a failure.

use super::leg::Leg;
use crate::{Failure, FailureKind};

/// What a request may spend on retries between two signs of progress. A refusal costs 1 and a
/// lost connection 3, since the request itself may be what kills the server. One that was
/// never acknowledged costs 2: a restart ends all connections, and a retry may land on the next.
const BUDGET: u8 = 8;

/// What is true of a request and of its attempt that failed.
#[derive(Debug, Clone, Copy)]
pub(super) struct Standing {
    pub(super) leg: Leg,
    pub(super) early: bool,
    /// Retrying is the router's job, and neither a host's nor pointless.
    pub(super) ours: bool,
    pub(super) one_shot: bool,
    /// It can start again elsewhere, though the server may have processed it.
    pub(super) movable: bool,
    /// Its caller takes a request that was never acknowledged for one that was refused.
    pub(super) trusts_silence: bool,
}

/// A request's failures so far.
#[derive(Debug, Default)]
pub(super) struct Retries {
    spent: u8,
    /// Why it was last taken off a connection.
    pub(super) setback: Option<Failure>,
    /// HTTP/3 let it down.
    pub(super) fled: bool,
    /// 0-RTT let it down.
    pub(super) too_early: bool,
}

impl Retries {
    pub(super) fn progress(&mut self) {
        self.spent = 0;
    }

    /// Allows another attempt, or gives the error for the caller.
    pub(super) fn after(&mut self, mut failure: Failure, it: Standing) -> Result<(), Failure> {
        use FailureKind::*;
        let as_refusal = failure.kind == Unacknowledged && it.trusts_silence;
        let (allowed, cost) = match failure.kind {
            _ if !it.ours => (false, 0),
            Unsent => (true, 1),
            Unprocessed => (!it.one_shot, 1),
            // The connection's own fate decides the error when its handshake is what failed.
            Connect | Offline | ConnectTimeout | Certificate | Tls if it.early => (true, 1),
            _ if as_refusal => (!it.one_shot, 3),
            Unacknowledged => (it.movable, 2),
            Lost => (it.movable, 3),
            Protocol if it.leg == Leg::Quic => (it.movable, 3),
            _ => (false, 0),
        };
        self.spent = self.spent.saturating_add(cost);
        self.too_early |= it.early;
        self.fled |= it.leg == Leg::Quic && (failure.kind.is_loss() || failure.kind == Protocol);
        self.setback = Some(failure.clone());
        // Only its caller can send a streamed body again, and has said that it would.
        if as_refusal && it.one_shot {
            failure.kind = Unprocessed;
        }
        if allowed && self.spent <= BUDGET { Ok(()) } else { Err(failure) }
    }

    /// The error when no connection can be had. One that was sent must not look as if it never left.
    pub(super) fn explain(self, last: Failure) -> Failure {
        match self.setback.filter(|first| first.kind.is_loss()) {
            Some(first) => {
                Failure::new(first.kind, format!("{}; then {}", first.detail, last.detail))
            }
            None => last,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use FailureKind::{Lost, Unacknowledged};

    fn resends(failures: &[FailureKind]) -> usize {
        let get = Standing {
            leg: Leg::Quic,
            early: false,
            ours: true,
            one_shot: false,
            movable: true,
            trusts_silence: false,
        };
        let mut retries = Retries::default();
        failures.iter().map_while(|&kind| retries.after(Failure::new(kind, ""), get).ok()).count()
    }

    #[test]
    fn a_get_outlives_two_restarts_though_one_also_takes_its_retry() {
        assert_eq!(resends(&[Lost, Unacknowledged, Lost, Lost]), 3);
        assert_eq!(resends(&[Lost; 9]), 2);
        assert_eq!(resends(&[Unacknowledged; 9]), 4);
    }
}
