//! Every contender's trials of one workload on one network.

use fulmar_input::units::Time;
use serde::{Deserialize, Serialize};

use super::{closeup::Waterfall, measure::Measure, series::Series};

/// One workload on one network.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CellResult {
    /// The network's name.
    pub network: String,
    /// The workload's name.
    pub workload: String,
    /// With empty queues.
    pub rtt_ms: f64,
    /// From 0 to 1.
    pub loss: f64,
    /// The link in words. Empty for a real network.
    pub settings: String,
    /// Whether the network is a stress test, and not one that users commonly meet.
    #[serde(default)]
    pub stress: bool,
    /// The median of its trials' floors.
    pub floor_s: Option<f64>,
    /// One for each contender, in their order.
    pub series: Vec<Series>,
    /// Only a few cells have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waterfall: Option<Waterfall>,
}

/// How the subject did in a cell, beside its peers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Standing {
    /// There is no peer or no value, or everyone failed.
    Unknown,
    /// It failed, and some peer didn't.
    Failed,
    /// Every peer failed, and it didn't.
    PeersFailed,
    /// Its [ratio](Series::over) to the peer that it compares worst with. Infinite over a zero.
    Ratio(f64),
}

impl Standing {
    /// The ratio of a measure of which less is better, with failures at its extremes.
    pub(crate) fn cost(self) -> Option<f64> {
        match self {
            Self::Unknown => None,
            Self::Failed => Some(f64::INFINITY),
            Self::PeersFailed => Some(0.0),
            Self::Ratio(ratio) => Some(ratio),
        }
    }
}

impl CellResult {
    pub(crate) fn rtt(&self) -> String {
        Time(std::time::Duration::from_micros((self.rtt_ms * 1e3).round() as u64)).to_string()
    }

    /// How many trials every contender has finished, from the first on.
    pub fn rounds(&self) -> usize {
        self.series.iter().map(|series| series.unbroken().count()).min().unwrap_or(0)
    }

    pub(crate) fn against_best_peer(&self, measure: Measure) -> Standing {
        let Some((subject, peers)) = self.series.split_last() else { return Standing::Unknown };
        let worse = if measure.less_is_better() { f64::max } else { f64::min };
        let ratios = peers.iter().map(|peer| subject.over(peer, measure));
        let ratio = ratios.reduce(worse).filter(|ratio| !ratio.is_nan());
        match (ratio, subject.failed(), peers.iter().all(Series::failed)) {
            (None, ..) | (_, true, true) => Standing::Unknown,
            (_, true, false) => Standing::Failed,
            (_, false, true) => Standing::PeersFailed,
            (Some(ratio), false, false) => Standing::Ratio(ratio),
        }
    }
}
