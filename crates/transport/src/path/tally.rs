//! A count of packets and of those that were lost.

/// A longer run is an outage, which no repair could cover, and the rest of it is not counted.
pub(super) const MAX_RUN: u32 = 16;

/// The runs that may have gone unseen by chance, and the packets after which none have. More lets
/// a lossy link off to a better start, and a crowd to a worse.
const DOUBT: f64 = 2.5;
const ENOUGH: f64 = 500.0;

/// Counts fade, so they are not whole numbers.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) packets: f64,
    pub(super) lost: f64,
    /// Losses that followed an arrival.
    pub(super) runs: f64,
}

impl Tally {
    /// Counts a packet that arrived after `run` were lost.
    pub(super) fn count(&mut self, run: u32) {
        let lost = f64::from(run.min(MAX_RUN));
        self.packets += lost + 1.0;
        self.lost += lost;
        self.runs += lost.min(1.0);
    }

    /// Keeps this share of the counts, or all of them if it is over one.
    pub(super) fn fade(&mut self, kept: f64) {
        let kept = kept.min(1.0);
        *self =
            Self { packets: self.packets * kept, lost: self.lost * kept, runs: self.runs * kept };
    }

    pub(super) fn share(self) -> f64 {
        self.lost / self.packets.max(1.0)
    }

    /// The mean length of a run.
    pub(super) fn run_length(self) -> f64 {
        (self.lost + 1.0) / (self.runs + 1.0)
    }

    /// The runs for each arrival. A few arrivals are assumed, so that the first loss isn't all.
    pub(super) fn runs_shown(self) -> f64 {
        self.runs / (self.packets - self.lost + 4.0)
    }

    /// The same, or more while the packets are too few to rule it out.
    pub(super) fn runs_possible(self) -> f64 {
        let runs = self.runs + DOUBT * (1.0 - self.packets / ENOUGH).max(0.0);
        Self { runs, ..self }.runs_shown()
    }
}
