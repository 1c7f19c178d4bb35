//! Calls congestion when packets are lost faster than is excused.
//!
//! It is Page's cumulative sum, over the starts of runs, so a fade is one event however many
//! packets it takes. The length of a run counts only if we were pressing on the path, since a
//! burst into a small buffer loses its whole end.

use super::radio::Excuse;

/// The rise in loss that the test is tuned to find. It sees about half of this too, in time.
const RISE: f64 = 0.15;

/// The evidence needed, in nats, beside the logarithm of the flight. That term keeps false calls
/// equally many round trips apart on any path.
const THRESHOLD: f64 = 2.5;

/// The chance that a run goes on: the least and the most that a radio is granted, and what a
/// full buffer gives.
const RADIO_PERSISTENCE: (f64, f64) = (0.6, 0.85);
const OVERFLOW_PERSISTENCE: f64 = 0.97;

#[derive(Debug, Default)]
pub(super) struct Alarm {
    evidence: f64,
}

impl Alarm {
    /// Weighs the next packet in sending order, which followed `run` losses.
    pub(super) fn observe(&mut self, arrived: bool, run: u32, pressing: bool, excuse: Excuse) {
        let persistence =
            (1.0 - excuse.length.recip()).clamp(RADIO_PERSISTENCE.0, RADIO_PERSISTENCE.1);
        let odds = match (arrived, run) {
            (true, 0) if self.evidence > 0.0 => 1.0 - RISE / (1.0 - excuse.benefit),
            (false, 0) => 1.0 + RISE / excuse.benefit,
            (false, _) if pressing => OVERFLOW_PERSISTENCE / persistence,
            // The end of a run refunds what one of the radio's would have added.
            (true, 1..) if pressing => {
                (persistence / OVERFLOW_PERSISTENCE).powf(excuse.length - 1.0)
            }
            _ => return,
        };
        self.evidence = (self.evidence + odds.ln()).max(0.0);
    }

    /// Whether the case is complete, with this many packets in flight. It then starts afresh.
    pub(super) fn calls(&mut self, flight: u64) -> bool {
        let called = self.evidence >= THRESHOLD + (flight.max(4) as f64).ln();
        if called {
            self.evidence = 0.0;
        }
        called
    }
}
