//! Whether a body's caller is reading it, and what a body that is left alone may cost.

use std::time::Duration;

use crate::Time;

/// The unread bytes that a driver lets one response hold.
pub const STREAM_WINDOW: u32 = 4 << 20;
/// What the paused bodies of all origins may hold before some are shelved: eight videos.
pub(crate) const MAX_PAUSED_BYTES: u64 = 8 * STREAM_WINDOW as u64;
/// What large paused bodies may hold even if they can't be shelved: 64 videos.
pub(crate) const PAUSED_CEILING: u64 = 64 * STREAM_WINDOW as u64;
/// A smaller rest is cheaper to keep than to ask for again.
pub(crate) const WORTH_SHELVING: u64 = 256 << 10;
/// After this long, keeping a connection alive costs more battery than a new request would.
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// A caller that stays away for this long has paused.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Default, Clone, Copy, PartialEq)]
enum State {
    /// For the head, or for body bytes.
    #[default]
    Waiting,
    /// It took something at this time, and has not asked for more.
    Away(Time),
    Paused(Time),
    /// Its stream was given up. The rest is asked for when it returns.
    Shelved,
}

#[derive(Debug, Default)]
pub(crate) struct Reader {
    state: State,
    shelvings: u32,
}

impl Reader {
    pub(crate) fn wait(&mut self) {
        self.state = State::Waiting;
    }

    pub(crate) fn take(&mut self, now: Time) {
        self.state = State::Away(now);
    }

    /// When being away becomes a pause. Each shelving throws bytes away, so a caller that came
    /// back from one is given eight times as long.
    pub(crate) fn pauses_at(&self) -> Option<Time> {
        let State::Away(since) = self.state else { return None };
        Some(since + FIRST_PATIENCE * 8u32.pow(self.shelvings.min(3)))
    }

    pub(crate) fn pause(&mut self) {
        if let State::Away(since) = self.state {
            self.state = State::Paused(since);
        }
    }

    /// When a caller that has paused last took something.
    pub(crate) fn paused_since(&self) -> Option<Time> {
        let State::Paused(since) = self.state else { return None };
        Some(since)
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused_since().is_some()
    }

    pub(crate) fn shelve(&mut self) {
        (self.state, self.shelvings) = (State::Shelved, self.shelvings.saturating_add(1));
    }

    pub(crate) fn is_shelved(&self) -> bool {
        self.state == State::Shelved
    }
}
