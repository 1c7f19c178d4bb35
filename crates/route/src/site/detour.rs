//! Leaving a relay that lies too far out of the way.
//!
//! Each request pays for the detour, and only loss can earn that back. So the two ways are timed
//! once, and the relay is kept for as long as the link's loss would cost TCP more.

use std::time::Duration;

use crate::{Echoes, PathReport, Time};

/// A detour this short is always worth the relay's sender, and is within a radio's jitter.
const SLACK: Duration = Duration::from_millis(20);
/// Trades a wasted TLS hello against how late a relay that has moved away is found out.
const TIMED_FOR: Duration = Duration::from_secs(600);
/// TCP with BBR takes about 1.5 times as long at 5% loss, and twice as long at 10%.
const COST_OF_LOSS: f64 = 10.0;
/// Losses that are taken on trust, so that a short clean spell is no verdict.
const BENEFIT_OF_DOUBT: f64 = 1.5;

#[derive(Debug, Default)]
pub(super) struct Detour {
    next_timing: Time,
    echoes: Option<Echoes>,
}

impl Detour {
    /// Whether to time the direct way, given what the `relayed` one took.
    pub(super) fn wants_echoes(&mut self, now: Time, relayed: Duration) -> bool {
        let wanted = relayed > SLACK && self.next_timing <= now;
        if wanted {
            self.next_timing = now + TIMED_FOR;
        }
        wanted
    }

    pub(super) fn take_echoes(&mut self, echoes: Echoes) {
        self.echoes = Some(echoes);
    }

    /// Whether the relay is to be left. If so, its next turn is timed afresh.
    pub(super) fn is_too_long(&mut self, path: &PathReport) -> bool {
        let Some(Echoes { relayed, direct }) = self.echoes else { return false };
        let loss = path.loss + BENEFIT_OF_DOUBT / path.received.max(1) as f64;
        let too_long = relayed > direct.mul_f64(1.05 + COST_OF_LOSS * loss) + SLACK;
        if too_long {
            *self = Self::default();
        }
        too_long
    }
}
