//! Which packets CoDel drops or marks (RFC 8289, section 5).

use std::time::Duration;

use crate::CoDel;

#[derive(Debug, Default)]
pub(crate) struct Schedule {
    /// When the wait will have been above the target for a whole interval.
    standing_at: Option<Duration>,
    dropping: bool,
    next: Duration,
    count: u32,
    count_at_entry: u32,
}

impl Schedule {
    /// Whether to signal congestion with the packet that reaches the head of the queue at `now`.
    ///
    /// The RFC spares a queue that holds one packet at most. What will be behind this packet isn't
    /// known yet, so the number that were `ahead` of it stands in.
    pub(crate) fn signals(
        &mut self,
        CoDel { target, interval, .. }: CoDel,
        now: Duration,
        waited: Duration,
        ahead: usize,
    ) -> bool {
        if waited < target || ahead <= 1 {
            (self.standing_at, self.dropping) = (None, false);
            return false;
        }
        if now < *self.standing_at.get_or_insert(now + interval) {
            return false;
        }
        if !self.dropping {
            // A queue that stands again soon starts from the rate of drops that last cured it.
            let recent = now.saturating_sub(self.next) < interval * 16;
            self.count = if recent { (self.count - self.count_at_entry).max(1) } else { 1 };
            (self.dropping, self.next, self.count_at_entry) = (true, now, self.count);
        } else if now >= self.next {
            self.count = self.count.saturating_add(1);
        } else {
            return false;
        }
        self.next += interval.div_f64(f64::from(self.count).sqrt());
        true
    }
}
