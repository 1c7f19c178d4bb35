//! Whether one path still answers, and what is stuck on it. It is fed only where there may be another.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::engine::Sealed;

/// The engine resends a packet once one this many numbers later is acknowledged (RFC 9002 §6.1.1).
const OVERTAKING: u8 = 3;

/// A longer packet with only a PING is an MTU probe.
const LONGEST_BLANK: usize = 200;

/// The probes of a doubted path slow down to this.
const SLOWEST_PROBE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Watch {
    pub(crate) opened: Instant,
    /// Since when the path has not been trusted. A new one isn't.
    pub(crate) doubted: Option<Instant>,
    /// When a packet last came by it, or one that left by it was acknowledged.
    pub(crate) heard: Instant,
    /// The same for stream data. A peer's PINGs show only that one direction works.
    pub(crate) moved: Instant,
    /// When a packet that wants an answer last came by it.
    pub(crate) asked: Instant,
    /// When it last carried stream data, either way.
    pub(crate) carried: Instant,
    /// How long the newest answer took, until that is judged. One to a packet from before a doubt
    /// says nothing of the present.
    pub(crate) answer: Option<Duration>,
    /// When to send a PING.
    pub(crate) ping_at: Option<Instant>,
    /// The packets that want an ACK, since the newest that got one.
    unanswered: VecDeque<(u64, Instant)>,
    /// The newest of those that has something to deliver.
    load: Option<(u64, Instant)>,
    /// The newest packet that has nothing.
    blank: u64,
    pings: u8,
    /// When the path was last probed, and how often in this doubt.
    probed: (Instant, u32),
    /// When blanks were last sent to overtake its load.
    overtaken: Option<Instant>,
}

impl Watch {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            opened: now,
            doubted: None,
            heard: now,
            moved: now,
            asked: now,
            carried: now,
            answer: None,
            ping_at: None,
            unanswered: VecDeque::new(),
            load: None,
            blank: 0,
            pings: 0,
            probed: (now, 0),
            overtaken: None,
        }
    }

    pub(crate) fn on_sent(&mut self, now: Instant, packet: &Sealed) {
        let Sealed { number, len, contents, .. } = packet;
        if !contents.ack_eliciting {
            return;
        }
        self.unanswered.push_back((*number, now));
        self.pings = self.pings.saturating_sub(contents.pings.into());
        if contents.awaited {
            self.carried = now;
        }
        if contents.delivers {
            self.load = Some((*number, now));
        } else if contents.acks.is_empty() && *len <= LONGEST_BLANK {
            self.blank = *number;
        }
    }

    /// The ACK may have taken `detour` longer, for coming back by another path.
    pub(crate) fn on_ack(&mut self, now: Instant, largest: u64, detour: Duration) {
        while let Some((_, sent)) = self.unanswered.pop_front_if(|(number, _)| *number <= largest) {
            let telling = self.doubted.is_none_or(|since| sent >= since);
            self.answer = telling.then(|| (now - sent).saturating_sub(detour));
            (self.heard, self.moved) = (now, now);
        }
        self.load = self.load.filter(|&(number, _)| number > largest);
    }

    pub(crate) fn trust(&mut self) {
        (self.doubted, self.probed.1, self.overtaken) = (None, 0, None);
    }

    /// When the oldest packet left that is still to be answered.
    pub(crate) fn waiting_since(&self) -> Option<Instant> {
        self.unanswered.front().map(|&(_, sent)| sent)
    }

    /// Since when an answer has been due with nothing moving.
    pub(crate) fn silent_since(&self) -> Option<Instant> {
        Some(self.waiting_since()?.max(self.moved))
    }

    /// When the newest packet left that someone still waits for.
    pub(crate) fn loaded_at(&self) -> Option<Instant> {
        self.load.map(|(_, sent)| sent)
    }

    pub(crate) fn ping(&mut self) {
        self.pings = self.pings.max(1);
    }

    pub(crate) fn owes_ping(&self) -> bool {
        self.pings > 0
    }

    /// When a doubted path is next to be probed. A sign of life brings that forward.
    pub(crate) fn next_probe(&self, patience: Duration) -> Instant {
        let (last, count) = self.probed;
        let doublings = if self.heard > last { 0 } else { count.min(8) };
        last + (patience / 2 * (1 << doublings)).min(SLOWEST_PROBE.max(patience))
    }

    pub(crate) fn probe(&mut self, now: Instant) {
        self.probed = (now, self.probed.1 + 1);
        self.ping();
    }

    /// Gives up the load, and returns a blank packet whose ACK would have the engine resend all of
    /// it. Until there is one, it asks for PINGs, at most once in `patience`.
    pub(crate) fn write_off(&mut self, now: Instant, patience: Duration) -> Option<u64> {
        let (load, _) = self.load?;
        if self.blank >= load + u64::from(OVERTAKING) {
            self.load = None;
            return Some(self.blank);
        }
        if self.overtaken.is_none_or(|last| now >= last + patience) {
            (self.pings, self.overtaken) = (OVERTAKING, Some(now));
        }
        None
    }
}
