//! When the peer last took in stream data, which tells a slow upload from a stalled one.

use std::time::Instant;

#[derive(Debug, Default)]
pub(crate) struct Uptake {
    /// The numbers of the newest packet with stream data, and of the newest acknowledged.
    sent: Option<u64>,
    acknowledged: Option<u64>,
    last: Option<Instant>,
}

impl Uptake {
    pub(crate) fn on_data_sent(&mut self, number: u64) {
        self.sent = Some(number);
    }

    /// An answer to a PING is no uptake, unless data was outstanding.
    pub(crate) fn on_ack(&mut self, now: Instant, largest: u64) {
        if self.acknowledged < self.sent.min(Some(largest)) {
            self.last = Some(now);
        }
        self.acknowledged = self.acknowledged.max(Some(largest));
    }

    pub(crate) fn last(&self) -> Option<Instant> {
        self.last
    }
}
