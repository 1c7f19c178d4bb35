//! The router's time: steady like the monotonic clock, but counting a suspend, which that omits.

use std::time::{Duration, SystemTime};

use fulmar_route::Time;
use tokio::time::Instant;

/// A smaller lead of the wall clock is drift, not a suspend.
const JUMP: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Clock {
    anchor: (Instant, Time),
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self { anchor: (Instant::now(), wall()) }
    }

    pub(crate) fn now(&mut self) -> Time {
        self.read(Instant::now(), wall())
    }

    fn read(&mut self, steady: Instant, wall: Time) -> Time {
        let now = self.anchor.1 + steady.saturating_duration_since(self.anchor.0);
        if wall - now < JUMP {
            return now;
        }
        self.anchor = (steady, wall);
        wall
    }
}

fn wall() -> Time {
    Time::from_unix(since_epoch())
}

pub(crate) fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_the_wall_clock_forwards_but_never_back() {
        let mut clock = Clock::new();
        let ((steady, start), second) = (clock.anchor, Duration::from_secs(1));
        assert_eq!(clock.read(steady + second, Time::default()), start + second);
        assert_eq!(clock.read(steady + second, start + second * 3600), start + second * 3600);
        assert_eq!(clock.read(steady + second * 2, start), start + second * 3601);
    }
}
