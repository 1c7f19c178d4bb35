//! Dividing data between paths that are all in use, so that the last byte comes no later for it.

use std::time::{Duration, Instant};

use crate::lane::{Lane, Lanes};

/// Data is divided only if the lead would take this much longer than a round trip of the other
/// path. Less gains little, and one loss on the other path costs more.
const WORTHWHILE: Duration = Duration::from_millis(150);

/// Nor is it divided with a path that has shown under this share of the lead's rate.
const SLIGHT: f64 = 0.12;

/// What resending takes beyond its round trips and its bytes.
const OVERHEAD: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub(super) struct Split {
    /// What has waited since there was last nothing to send was worth dividing.
    bulk: bool,
}

impl Split {
    pub(super) fn is_bulk(&self) -> bool {
        self.bulk
    }

    /// Keeps new data off a path if the lead would deliver all that waits before it delivered any.
    pub(super) fn share(&mut self, lanes: &mut Lanes, backlog: u64) {
        let Some((lead, others)) = lanes.split_first_mut() else { return };
        let ours = &lead.sender.path;
        let carrying = ours.best_rate().map_or(Duration::ZERO, |rate| rate.time_for(backlog));
        self.bulk &= backlog > 0;
        let mut coupled = false;
        for lane in others {
            let theirs = &lane.sender.path;
            let rates = theirs.best_rate().zip(ours.best_rate());
            let fit = lane.wanted && rates.is_none_or(|(theirs, ours)| theirs > ours * SLIGHT);
            self.bulk |= fit && carrying > theirs.rtt.min() + WORTHWHILE;
            let helps = self.bulk && theirs.delay() + theirs.queue() < ours.delay() + carrying;
            lane.benched = lane.wanted && !helps;
            lane.sender.couple(lane.wanted);
            coupled |= lane.wanted && self.bulk;
        }
        lead.benched = false;
        lead.sender.couple(coupled);
    }
}

/// When the last data on `lane` is better sent again on `other`, which has nothing left to send.
/// One that `leads` is given its own time first.
pub(super) fn lags_at(now: Instant, lane: &Lane, other: &Lane, leads: bool) -> Option<Instant> {
    let (ours, theirs) = (&lane.sender.path, &other.sender.path);
    let answered = lane.watch.loaded_at()? + ours.rtt.expected();
    // It takes a round trip to have the engine resend, and then the data must cross.
    let again = theirs.rtt.min() * 2 + theirs.time_for(ours.log.in_flight()) + OVERHEAD;
    Some(if answered > now + again && !leads { now } else { answered + again })
}
