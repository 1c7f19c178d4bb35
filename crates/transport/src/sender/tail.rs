//! The newest datagrams that someone waits for, kept in case the data ends with them.
//!
//! In mid-transfer a retransmission costs no time, so nothing is protected there. At the end it
//! costs a round trip, and the link is idle.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::copies::Original;
use crate::frame::AckFrame;
use crate::packet::Space;
use crate::repair::MAX_SPAN;

#[derive(Debug)]
pub(super) struct Kept {
    pub(super) number: u64,
    pub(super) bytes: Vec<u8>,
    pub(super) sent: Instant,
    pub(super) fin: bool,
}

impl From<Kept> for Original {
    fn from(kept: Kept) -> Self {
        Self { bytes: kept.bytes, packets: vec![(Space::Data, kept.number)], sent: kept.sent }
    }
}

#[derive(Debug, Default)]
pub(super) struct Tail {
    kept: VecDeque<Kept>,
}

impl Tail {
    pub(super) fn push(&mut self, kept: Kept) {
        while self.kept.pop_front_if(|old| old.number + MAX_SPAN <= kept.number).is_some() {}
        self.kept.push_back(kept);
    }

    /// Drops what has arrived, and what the engine now resends (RFC 9002 §6.1.1).
    pub(super) fn on_ack(&mut self, ack: &AckFrame) {
        let largest = ack.largest();
        if self.kept.front().is_some_and(|oldest| oldest.number <= largest) {
            self.kept.retain(|kept| kept.number + 3 > largest && !ack.contains(kept.number));
        }
    }

    /// When a sender that has run dry should take this for the end. It is the end at once if a
    /// stream has finished; otherwise more data may be about to come.
    pub(super) fn ends_at(&self, rtt: Duration) -> Option<Instant> {
        let last = self.kept.back()?.sent;
        Some(if self.kept.iter().any(|kept| kept.fin) { last } else { last + rtt / 16 })
    }

    pub(super) fn take(&mut self) -> Vec<Kept> {
        std::mem::take(&mut self.kept).into()
    }
}
