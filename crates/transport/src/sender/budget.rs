//! Two bounds on what leaves, whatever the peer claims and however the path behaves.

use std::time::{Duration, Instant};

/// Copies and repair that may be sent before any data has earned them.
const FIRST_CREDIT: u64 = 24_000;

/// Credit stops growing here, a little above the repair of the largest block.
const MAX_CREDIT: u64 = 200_000;

/// What even the smallest packet earns, so that a request can afford its copies.
const MIN_EARNING: u64 = 600;

#[derive(Debug)]
pub(super) struct Budget {
    /// Bytes that may still go to an address that is not validated (RFC 9000 §8.1). The engine
    /// keeps such a ledger too, but knows nothing of copies.
    unvalidated: Option<u64>,
    /// Bytes of copies and repair that may be sent. A byte of data earns one.
    credit: u64,
    opened: Instant,
}

impl Budget {
    /// `received` is the size of the first datagram, if its source address is unproven.
    pub(super) fn new(now: Instant, received: Option<usize>) -> Self {
        let unvalidated = received.map(|bytes| 3 * bytes as u64);
        Self { unvalidated, credit: FIRST_CREDIT, opened: now }
    }

    pub(super) fn on_received(&mut self, bytes: usize) {
        if let Some(allowed) = &mut self.unvalidated {
            *allowed += 3 * bytes as u64;
        }
    }

    pub(super) fn on_validated(&mut self) {
        self.unvalidated = None;
    }

    /// How many datagrams of this size may go to the peer's address.
    pub(super) fn datagrams(&self, size: u64) -> u64 {
        self.unvalidated.map_or(u64::MAX, |allowed| allowed / size)
    }

    /// How many of those may carry data. Once the handshake is overdue one is kept back, or a reply
    /// to 0-RTT would take them all and the engine's timeout could never resend the handshake.
    pub(super) fn for_data(&self, now: Instant, size: u64, patience: Duration) -> u64 {
        self.datagrams(size).saturating_sub(u64::from(now > self.opened + patience * 2))
    }

    pub(super) fn on_sent(&mut self, bytes: u64) {
        if let Some(allowed) = &mut self.unvalidated {
            *allowed = allowed.saturating_sub(bytes);
        }
    }

    pub(super) fn earn(&mut self, bytes: u64) {
        self.credit = (self.credit + bytes.max(MIN_EARNING)).min(MAX_CREDIT);
    }

    pub(super) fn has_credit(&self) -> bool {
        self.credit > 0
    }

    pub(super) fn spend(&mut self, bytes: u64) {
        self.credit = self.credit.saturating_sub(bytes);
    }
}
