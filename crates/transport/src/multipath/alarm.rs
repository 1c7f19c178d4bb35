//! The present time, and the earliest later one that a rule has asked about.

use std::time::Instant;

pub(super) struct Alarm {
    pub(super) now: Instant,
    next: Option<Instant>,
}

impl Alarm {
    pub(super) fn new(now: Instant) -> Self {
        Self { now, next: None }
    }

    /// Whether `time` has come. If not, the rules run again then.
    pub(super) fn is_due(&mut self, time: Instant) -> bool {
        if time > self.now {
            self.next = Some(self.next.map_or(time, |next| next.min(time)));
        }
        time <= self.now
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.next
    }
}
