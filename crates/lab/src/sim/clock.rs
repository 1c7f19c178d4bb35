//! Virtual time, and how much is sent in an instant of it.

use std::time::{Duration, Instant};

/// Datagrams asked for at once, as a socket with segmentation offload would.
pub(super) const BATCH: usize = 32;

/// Virtual time, in the path's form and in the endpoints'.
#[derive(Debug, Clone, Copy)]
pub(super) struct Clock {
    pub(super) epoch: Instant,
    pub(super) now: Duration,
}

impl Clock {
    pub(super) fn instant(self) -> Instant {
        self.epoch + self.now
    }
}
