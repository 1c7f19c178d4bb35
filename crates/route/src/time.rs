//! The router's clock, and marks that expire on it.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A moment, counted from the Unix epoch so that it means the same after a restart.
///
/// The driver never lets it run backwards, and lets it jump forwards after a suspend.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time {
    micros: u64,
}

impl Time {
    /// The moment that lies `elapsed` after the Unix epoch.
    pub fn from_unix(elapsed: Duration) -> Self {
        Self::default() + elapsed
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        let span = u64::try_from(span.as_micros()).unwrap_or(u64::MAX);
        Self { micros: self.micros.saturating_add(span) }
    }
}

impl Sub for Time {
    type Output = Duration;

    /// Zero if `earlier` is in fact later.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.micros.saturating_sub(earlier.micros))
    }
}

/// A mark that lasts twice as long each time that it is set.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Backoff {
    pub(crate) since: Time,
    pub(crate) until: Time,
    strikes: u8,
}

impl Backoff {
    const FIRST: Duration = Duration::from_secs(5 * 60);
    /// A mark that stayed off for this long starts again from [`Self::FIRST`].
    const FORGOTTEN: Duration = Duration::from_secs(12 * 3600);

    /// A mark from the future, left by a clock that was since set back, does not hold.
    pub(crate) fn holds(&self, now: Time) -> bool {
        (self.since..self.until).contains(&now)
    }

    /// Sets the mark. Several witnesses of one fault count once.
    pub(crate) fn strike(&mut self, now: Time, longest: Duration) {
        if self.holds(now) {
            return;
        }
        let strikes = if now - self.until > Self::FORGOTTEN { 0 } else { self.strikes.min(16) };
        let span = (Self::FIRST * (1 << strikes)).min(longest);
        *self = Self { since: now, until: now + span, strikes: strikes + 1 };
    }

    /// Whether it has been set only once of late.
    pub(crate) fn is_first(&self) -> bool {
        self.strikes == 1
    }

    /// Ends the mark early. The next one is still longer.
    pub(crate) fn lift(&mut self, now: Time) {
        self.until = self.until.min(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_doubles_up_to_its_limit_and_is_forgotten_after_a_quiet_spell() {
        let longest = Duration::from_secs(30 * 60);
        let (mut mark, mut now) =
            (Backoff::default(), Time::from_unix(Duration::from_secs(1 << 30)));
        for minutes in [5, 10, 20, 30, 30] {
            mark.strike(now, longest);
            mark.strike(now, longest);
            assert_eq!((mark.until - now).as_secs(), minutes * 60);
            now = mark.until;
            assert!(!mark.holds(now));
        }
        now = now + Duration::from_secs(86_400);
        mark.strike(now, longest);
        assert_eq!(mark.until - now, Backoff::FIRST);
        assert!(!mark.holds(Time::default()), "the clock was set back");
    }
}
