//! What we keep of each of the engine's paths.

use super::gate::Latch;
use crate::datagram::MIN_MTU;
use crate::frame::PathId;

/// What became of a path.
pub(crate) enum PathNews {
    Validated,
    /// Whether the peer now wants it used only if no other works.
    Backup(bool),
    Closed,
    /// The engine has forgotten it.
    Gone,
}

pub(super) struct Known {
    pub(super) id: PathId,
    pub(super) gate: Option<Latch>,
    /// As last read. It is kept only while there are several paths.
    pub(super) mtu: usize,
}

impl Known {
    pub(super) fn new(inner: &noq_proto::Connection, id: PathId) -> Self {
        Self { id, gate: inner.congestion_state(id.0.into()).and_then(Latch::of), mtu: MIN_MTU }
    }
}
