//! Whether an origin should get requests, by its checks and by what became of others.

use std::time::Duration;

use tokio::time::Instant;

/// One lost check is not an outage.
const FAILURES_FOR_DOWN: u32 = 2;

/// An origin that answers probes and no requests stays out twice as long each time, up to this
/// many doublings. More would spare a few timeouts, and keep a mended origin waiting.
const MAX_DOUBLINGS: u32 = 6;

/// The methods that return `bool` say whether the change is news.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Health {
    /// Checks failed in a row.
    failures: u32,
    /// It refused a connection, and is avoided until then.
    avoided_until: Option<Instant>,
    /// It fell silent, and is out until it answers a probe, which it gets from then on.
    silent_until: Option<Instant>,
    /// How often it has fallen silent with no request answered in between.
    silences: u32,
    heard: Option<Instant>,
}

impl Health {
    pub(super) fn is_up(&self, now: Instant) -> bool {
        self.failures < FAILURES_FOR_DOWN
            && self.silent_until.is_none()
            && self.avoided_until.is_none_or(|until| now >= until)
    }

    /// What holds after a reload. Without checks, nothing would undo failed ones.
    pub(super) fn inherited(self, checked: bool) -> Self {
        if checked { self } else { Self { failures: 0, avoided_until: None, ..self } }
    }

    pub(super) fn passed(&mut self) -> bool {
        let before = std::mem::take(self);
        before.failures >= FAILURES_FOR_DOWN || before.silent_until.is_some()
    }

    pub(super) fn failed(&mut self) -> bool {
        self.failures = self.failures.saturating_add(1);
        self.failures == FAILURES_FOR_DOWN
    }

    pub(super) fn connected(&mut self) {
        self.avoided_until = None;
    }

    pub(super) fn refused(&mut self, until: Instant) -> bool {
        self.avoided_until.replace(until).is_none()
    }

    /// A request made at `since` has timed out. If others were answered meanwhile, the fault is
    /// that request's.
    pub(super) fn fell_silent(&mut self, since: Instant, now: Instant, interval: Duration) -> bool {
        let out = self.silent_until.is_none() && self.heard.is_none_or(|heard| heard < since);
        if out {
            let doublings = self.silences.min(MAX_DOUBLINGS);
            self.silent_until = Some(now + interval * ((1 << doublings) - 1));
            self.silences = doublings + 1;
        }
        out
    }

    pub(super) fn is_probe_due(&self, now: Instant) -> bool {
        self.silent_until.is_some_and(|until| now >= until)
    }

    /// It reacted to a probe.
    pub(super) fn stirred(&mut self, now: Instant) -> bool {
        self.heard = Some(now);
        self.silent_until.take().is_some()
    }

    /// It answered a request.
    pub(super) fn answered(&mut self, now: Instant) -> bool {
        self.silences = 0;
        self.stirred(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn one_slow_request_among_answered_ones_takes_no_origin_out() {
        let (mut health, start) = (Health::default(), Instant::now());
        health.answered(start + SECOND);
        assert!(!health.fell_silent(start, start + 2 * SECOND, SECOND));
        assert!(health.is_up(start + 2 * SECOND));
    }

    #[test]
    fn an_origin_that_answers_only_probes_stays_out_ever_longer() {
        let (mut health, mut now) = (Health::default(), Instant::now());
        for expected in [0, 1, 3, 7, 15, 31, 63, 63] {
            now += SECOND;
            assert!(health.fell_silent(now, now, SECOND));
            let waited = (0..100).find(|&waited| health.is_probe_due(now + waited * SECOND));
            assert_eq!(waited, Some(expected));
            now += expected * SECOND;
            assert!(!health.is_up(now) && health.stirred(now) && health.is_up(now));
        }
    }
}
