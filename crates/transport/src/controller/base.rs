//! The base round trip: the least that we can make it by sending less.
//!
//! It expires unless it is seen again, and the window then dips to look for it. A queue that is
//! ours gives way. One that stays is a rival's or a longer route, and becomes part of the base.

use std::time::{Duration, Instant};

use super::feedback::Feedback;

/// How long the base holds unseen, at least, and in round trips. Longer costs fewer dips, and
/// yields more to a rival.
const LIFETIME: Duration = Duration::from_secs(2);
const LIFETIME_ROUNDS: u32 = 10;

#[derive(Debug, Clone, Copy)]
struct Dip {
    /// What is left of the window: enough to fill the link, if all of the queue is ours.
    share: f64,
    /// It ends when a packet sent at this time has landed.
    until: Instant,
    least: Duration,
    /// A round trip below this shows that the queue gave way.
    mark: Duration,
}

/// A round trip that has stayed within a fiftieth of this since then, when the window was this.
#[derive(Debug, Clone, Copy)]
struct Plateau {
    rtt: Duration,
    since: Instant,
    window: f64,
}

#[derive(Debug, Default)]
pub(super) struct Base {
    rtt: Duration,
    seen: Option<Instant>,
    dip: Option<Dip>,
    plateau: Option<Plateau>,
    /// What the last dip found, if the queue stayed.
    stayed: Option<Duration>,
}

impl Base {
    pub(super) fn new(guess: Duration) -> Self {
        Self { rtt: guess, ..Self::default() }
    }

    /// Says whether the route has proved to be longer.
    pub(super) fn sample(&mut self, feedback: &Feedback, window: f64) -> bool {
        let Feedback { now, least_rtt, queued, rtt: Some(rtt), .. } = *feedback else {
            return false;
        };
        let level = self.plateau.filter(|plateau| plateau.rtt.abs_diff(rtt) < rtt / 50);
        let plateau = *self.plateau.insert(level.unwrap_or(Plateau { rtt, since: now, window }));
        if window < 0.7 * plateau.window && feedback.sent > plateau.since + rtt && queued {
            // Giving way has been as good as a dip, and has changed nothing.
            *self = Self { rtt, seen: Some(now), stayed: Some(rtt), dip: None, plateau: None };
            return true;
        }
        if let Some(dip) = &mut self.dip {
            dip.least = dip.least.min(rtt);
            if feedback.sent >= dip.until || !queued {
                let (least, stayed) = (dip.least, queued && dip.least > dip.mark);
                // A stall may hold up a whole dip, so a link that has them is asked twice.
                let steady = feedback.jitter * 8 < least.saturating_sub(self.rtt);
                self.rtt = match self.stayed {
                    _ if !queued => least_rtt,
                    _ if stayed && steady => least,
                    Some(before) if stayed => least.min(before),
                    _ => least.min(self.rtt),
                };
                (self.seen, self.dip, self.stayed) = (Some(now), None, stayed.then_some(least));
            }
        } else if self.seen.is_none() || rtt < self.rtt || !queued {
            self.rtt = if self.seen.is_none() { rtt } else { self.rtt.min(rtt) };
            (self.seen, self.stayed) = (Some(now), self.stayed.filter(|_| queued));
        } else if self.seen < now.checked_sub(self.lifetime(rtt)) {
            // A known rival takes whatever we leave.
            let rival = self.stayed.is_some() && self.rtt > least_rtt * 3 / 2;
            let share = least_rtt.div_duration_f64(rtt).max(if rival { 0.5 } else { 0.25 });
            let mark = rtt.mul_f64(0.4 + 0.6 * share);
            self.dip = Some(Dip { share, until: now + rtt, least: rtt, mark });
        }
        false
    }

    /// A second opinion is sought sooner. Either way the window has three rounds to be steered in.
    fn lifetime(&self, rtt: Duration) -> Duration {
        let doubted = self.stayed.is_some_and(|stayed| stayed > self.rtt * 3 / 2);
        (LIFETIME.max(self.rtt * LIFETIME_ROUNDS) / if doubted { 4 } else { 1 }).max(rtt * 3)
    }

    pub(super) fn rtt(&self) -> Duration {
        self.rtt
    }

    /// What is left of the window, during a dip.
    pub(super) fn dip(&self) -> Option<f64> {
        self.dip.map(|dip| dip.share)
    }
}
