//! How much loss to excuse as the radio's.
//!
//! What lets one flow fill a link at 20% loss would let a crowd cause 20%, so the amount of loss
//! proves nothing. But packets leave in trains, and a policer or a full buffer that has no room for
//! one packet has none for the packet right behind it. So a follower that arrives is a witness:
//! there was room, and if the packet ahead of it was lost, something else took it.
//!
//! That may be a managed queue, which drops single packets on purpose. It does so only while a
//! queue stands, and only where the data flows. So witnessed loss is excused as far as it also
//! shows with no queue, or in the other direction.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::tally::Tally;

/// More loss than this is congestion, whatever else is seen.
pub(super) const MAX_RADIO_LOSS: f64 = 0.35;

/// The level of loss rests on this many packets. More are steadier, and follow a change later.
const RECENT_PACKETS: f64 = 1500.0;

/// What was seen with no queue fades by a factor of e in this time, so it has to be seen again.
const UNQUEUED_MEMORY: Duration = Duration::from_secs(20);

/// CoDel drops nothing until a queue has stood for 100 ms (RFC 8289 §4.2).
const YOUNG_QUEUE: Duration = Duration::from_millis(80);

/// The benefit of the doubt: with no queue, and with one. A single loss behind a queue is
/// congestion, as it is for Cubic, so the two back off together.
const STRAY_LOSS: (f64, f64) = (0.01, 0.0001);

/// How many packets a hint from an earlier connection is worth.
const HINT_PACKETS: f64 = 32.0;

/// The loss that is not congestion.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Loss {
    /// The share of packets lost.
    pub(crate) share: f64,
    /// The variance of the number lost in a flight, over what independent losses would give.
    pub(crate) clustering: f64,
    /// How many packets the estimate rests on.
    pub(crate) packets: f64,
}

/// The most loss that is not taken for congestion.
#[derive(Debug, Clone, Copy)]
pub(super) struct Excuse {
    /// Runs of losses, for each packet that arrives.
    pub(super) runs: f64,
    /// The same, or the stray loss if that is more.
    pub(super) benefit: f64,
    /// Their mean length.
    pub(super) length: f64,
}

#[derive(Debug)]
pub(crate) struct Radio {
    all: Tally,
    /// Followers that arrived, and the losses just ahead of them.
    witnessed: Tally,
    /// Those of them that found no queue, or one too young to be managed.
    unqueued: Tally,
    /// The least round trip known when that count began.
    floor: Duration,
    /// When there was last no queue, and whether one has stood since for long enough to drop from.
    clear: Instant,
    standing: bool,
    inbound: Tally,
    aged: Instant,
    /// Congestion has been called, so only the losses that were witnessed are believed.
    pub(super) called: bool,
}

impl Radio {
    pub(super) fn new(now: Instant) -> Self {
        let none = Tally::default();
        Self {
            all: none,
            witnessed: none,
            unqueued: none,
            inbound: none,
            floor: Duration::MAX,
            clear: now,
            standing: false,
            aged: now,
            called: false,
        }
    }

    /// Takes in what an earlier connection saw.
    pub(crate) fn hint(&mut self, share: f64) {
        if share > 0.0 {
            let lost = share.min(MAX_RADIO_LOSS) * HINT_PACKETS;
            self.all.packets += HINT_PACKETS;
            self.all.lost += lost;
            self.all.runs += lost * (1.0 - lost / HINT_PACKETS);
        }
    }

    /// Takes note of the queue, and of the round trips that show none. A flow that joins a queue
    /// takes it for the floor, so once the floor falls, what it counted as unqueued is void.
    pub(super) fn on_rtt(&mut self, now: Instant, queued: bool, unqueued: Range<Duration>) {
        if self.floor > unqueued.end {
            (self.unqueued, self.floor) = (Tally::default(), unqueued.start);
        }
        if !queued {
            self.clear = now;
        }
        self.standing = now > self.clear + YOUNG_QUEUE;
    }

    /// Counts a packet that arrived after `run` were lost.
    pub(super) fn count(&mut self, run: u32, follows: bool) {
        self.all.count(run);
        if follows {
            self.witnessed.count(run);
        }
        if follows && !self.standing {
            self.unqueued.count(run);
        }
    }

    /// Forgets what is old, and takes note of the other direction.
    pub(super) fn on_round(&mut self, now: Instant, inbound: Tally) {
        let since = now - std::mem::replace(&mut self.aged, now);
        self.unqueued.fade((-since.div_duration_f64(UNQUEUED_MEMORY)).exp());
        for tally in [&mut self.all, &mut self.witnessed, &mut self.unqueued] {
            tally.fade(RECENT_PACKETS / tally.packets);
        }
        self.inbound = inbound;
    }

    /// Whether no packet has lately been lost, for any reason.
    pub(crate) fn is_clean(&self) -> bool {
        self.all.lost < 0.5
    }

    pub(super) fn excuse(&self, queued: bool) -> Excuse {
        let unmanaged = self.unqueued.runs_shown().max(self.inbound.runs_possible());
        let most = MAX_RADIO_LOSS / (1.0 - MAX_RADIO_LOSS);
        let runs = self.witnessed.runs_possible().min(unmanaged).min(most);
        let benefit = runs.max(if queued { STRAY_LOSS.1 } else { STRAY_LOSS.0 });
        Excuse { runs, benefit, length: self.witnessed.run_length() }
    }

    /// The best guess, which is what repair is sized by.
    pub(crate) fn estimate(&self) -> Loss {
        let Tally { packets, lost, runs } = if self.called { self.witnessed } else { self.all };
        if runs == 0.0 {
            return Loss { share: 0.0, clustering: 1.0, packets };
        }
        // The correlation between neighbours in Gilbert's two-state model, shrunk while runs are few.
        let correlation = 1.0 - runs / (packets - lost).max(runs) - runs / lost;
        let correlation = (correlation * runs / (runs + 4.0)).clamp(0.0, 0.8);
        let excuse = self.excuse(true);
        let odds = excuse.runs * excuse.length;
        Loss {
            share: (lost / packets).min(odds / (1.0 + odds)).min(MAX_RADIO_LOSS),
            clustering: (1.0 + correlation) / (1.0 - correlation),
            packets,
        }
    }
}
