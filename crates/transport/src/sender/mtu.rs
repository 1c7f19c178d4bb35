//! Sends large packets only for as long as they are acknowledged.
//!
//! The engine finds the MTU, but sees it shrink only after four separate runs of loss, each a
//! timeout long. Small packets cost under 1% more headers, so here a doubt is enough to fall back,
//! and one large packet that arrives ends it (RFC 8899 §4.3).

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::datagram::MIN_MTU;
use crate::frame::AckFrame;

/// Large packets in a row that must be overdue. With one, every lost tail would be resent in two
/// packets; each more costs a sender of short replies a timeout.
const DOUBTFUL: usize = 2;

/// The least run of losses that is put down to size, if it also lasted half a round trip. A full
/// buffer or a policer takes shorter runs, and the controller must hear of those.
const EXCUSED_RUN: usize = 8;

/// The longest that a peer holds an ACK by default (RFC 9000 §18.2).
const ACK_DELAY: Duration = Duration::from_millis(25);

/// The wait between trials triples up to this. Each that fails costs one retransmission.
const SLOWEST_TRIAL: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Mtu {
    /// The large packets sent since the newest one that arrived.
    unanswered: VecDeque<(u64, Instant)>,
    narrow: Option<Narrow>,
}

#[derive(Debug)]
struct Narrow {
    /// When to try one large packet. It is set once a small one has overtaken the last.
    trial: Option<Instant>,
    wait: Duration,
}

impl Mtu {
    /// The size of ordinary datagrams, where the engine has found `found`.
    pub(super) fn size(&self, found: usize) -> usize {
        if self.narrow.is_some() { MIN_MTU } else { found }
    }

    /// Whether the next datagram may be large, though the others are not.
    pub(super) fn is_trial_due(&self, now: Instant) -> bool {
        self.narrow.as_ref().and_then(|narrow| narrow.trial).is_some_and(|time| time <= now)
    }

    /// A packet that asks for an ACK has left. One above `found` is a probe of the engine's.
    pub(super) fn on_sent(&mut self, now: Instant, number: u64, len: usize, found: usize) {
        if found == MIN_MTU {
            *self = Self::default();
        } else if len > MIN_MTU {
            if self.narrow.as_mut().and_then(|narrow| narrow.trial.take()).is_some() {
                self.unanswered = VecDeque::new();
            }
            self.unanswered.push_back((number, now));
        }
    }

    pub(super) fn on_ack(&mut self, now: Instant, ack: &AckFrame, patience: Duration) {
        let passed = self.unanswered.partition_point(|&(number, _)| number <= ack.largest());
        let newest = self.unanswered.range(..passed).rposition(|&(number, _)| ack.contains(number));
        if let Some(newest) = newest {
            self.unanswered.drain(..=newest);
            self.narrow = None;
        } else if let Some(narrow @ Narrow { trial: None, .. }) = &mut self.narrow
            && passed == self.unanswered.len()
        {
            narrow.trial = Some(now + narrow.wait);
            narrow.wait = (narrow.wait * 3).max(patience).min(SLOWEST_TRIAL);
        }
    }

    /// The packets whose loss `ack` shows to be no sign of congestion: for a long stretch every
    /// large one was lost, and a small one has arrived since. Ask before [`on_ack`](Self::on_ack).
    pub(super) fn too_large(&self, ack: &AckFrame, rtt: Duration) -> impl Iterator<Item = u64> {
        let run = &self.unanswered;
        let excused = matches!(self.narrow, Some(Narrow { trial: None, .. }))
            && run.len() >= EXCUSED_RUN
            && run[run.len() - 1].1 >= run[0].1 + rtt / 2
            && run.iter().all(|&(number, _)| number < ack.largest() && !ack.contains(number));
        run.iter().take_while(move |_| excused).map(|&(number, _)| number)
    }

    /// When to fall back, unless a large packet is acknowledged first.
    pub(super) fn poll_timeout(&self, patience: Duration) -> Option<Instant> {
        let (_, sent) = self.unanswered.get(DOUBTFUL - 1).filter(|_| self.narrow.is_none())?;
        Some(*sent + patience + ACK_DELAY)
    }

    /// Falls back if it is time to, and says whether it was.
    pub(super) fn poll_fallback(&mut self, now: Instant, patience: Duration) -> bool {
        let due = self.poll_timeout(patience).is_some_and(|time| time <= now);
        if due {
            self.narrow = Some(Narrow { trial: None, wait: Duration::ZERO });
        }
        due
    }
}
