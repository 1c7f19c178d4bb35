//! What a run found: the contents of `results.json`.

mod compare;
mod timeline;

use std::{collections::BTreeMap, path::Path};

pub use compare::Comparison;
use serde::{Deserialize, Serialize};
pub(crate) use timeline::Timeline;

use crate::{
    InputError,
    input::read_text,
    live::Lateness,
    measure::Measure,
    stats::quantile,
    units::{Share, Time},
};

pub(crate) const VERSION: u32 = 1;
/// A million trials, the most that a run has, take less.
const MAX_MB: u64 = 2000;

/// How trials were run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    Live,
    Sim,
}

/// Every trial of a run, and what a report needs to explain them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Results {
    pub(crate) version: u32,
    pub(crate) mode: Mode,
    pub(crate) experiment: String,
    pub(crate) title: String,
    pub(crate) about: String,
    /// The build and the machine.
    pub(crate) host: String,
    pub(crate) seed: u64,
    pub(crate) trials: usize,
    pub(crate) timeout_s: f64,
    pub(crate) interrupted: bool,
    pub(crate) notes: Vec<String>,
    /// The first is the headline.
    pub(crate) measures: Vec<Measure>,
    pub(crate) reductions: bool,
    /// The last is the subject.
    pub(crate) contenders: Vec<String>,
    pub(crate) cells: Vec<CellResult>,
    pub(crate) timeline: Option<Timeline>,
    pub(crate) published: Option<Published>,
}

/// One workload on one network.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CellResult {
    pub(crate) network: String,
    pub(crate) workload: String,
    pub(crate) rtt_ms: f64,
    /// From 0 to 1.
    pub(crate) loss: f64,
    pub(crate) settings: String,
    pub(crate) floor_s: Option<f64>,
    /// One for each contender, in their order.
    pub(crate) series: Vec<Series>,
}

/// One contender's trials in one cell.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Series {
    pub(crate) contender: String,
    /// Of the headline measure, for scripts. Null where that rank is a failure.
    median: Option<f64>,
    p90: Option<f64>,
    pub(crate) failures: usize,
    pub(crate) trials: Vec<Trial>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Trial {
    /// From 1. In a cell, trials of one number share the link's seed.
    pub(crate) number: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
    pub(crate) values: BTreeMap<Measure, f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) lateness: Option<Lateness>,
}

/// Someone else's figures, shown beside ours for context.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[serde(expecting = "a table such as { source = \"A paper\", figures = [] }")]
pub(crate) struct Published {
    pub(crate) source: String,
    pub(crate) figures: Vec<Figure>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[serde(expecting = "a table such as { text = \"8% faster\" }")]
pub(crate) struct Figure {
    pub(crate) network: Option<String>,
    pub(crate) loss: Option<Share>,
    pub(crate) text: String,
}

impl Figure {
    pub(crate) fn is_about(&self, network: &str, loss: f64) -> bool {
        self.network.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(network))
            && self.loss.is_none_or(|share| (share.0 - loss).abs() < 1e-9)
    }
}

impl Trial {
    /// A failure is infinitely bad.
    fn value(&self, measure: Measure) -> Option<f64> {
        let worst = if measure.less_is_better() { f64::INFINITY } else { f64::NEG_INFINITY };
        self.error.as_ref().map(|_| worst).or(self.values.get(&measure).copied())
    }
}

impl Series {
    pub(crate) fn new(contender: String, mut trials: Vec<Trial>, headline: Measure) -> Self {
        trials.sort_by_key(|trial| trial.number);
        let failures = trials.iter().filter(|trial| trial.error.is_some()).count();
        let mut series = Self { contender, median: None, p90: None, failures, trials };
        [series.median, series.p90] =
            [0.5, 0.9].map(|q| Some(series.quantile(headline, q)).filter(|v| v.is_finite()));
        series
    }

    /// The trials' values in rising order.
    pub(crate) fn sorted(&self, measure: Measure) -> Vec<f64> {
        let mut values: Vec<_> =
            self.trials.iter().filter_map(|trial| trial.value(measure)).collect();
        values.sort_by(f64::total_cmp);
        values
    }

    /// Infinite if that rank is a failure, and NaN if there is no such value.
    pub(crate) fn quantile(&self, measure: Measure, q: f64) -> f64 {
        quantile(&self.sorted(measure), q)
    }

    pub(crate) fn median(&self, measure: Measure) -> f64 {
        self.quantile(measure, 0.5)
    }

    /// Whether its median trial is a failure.
    pub(crate) fn failed(&self) -> bool {
        self.failures > 0 && 2 * self.failures >= self.trials.len()
    }

    /// Over the trials that finished.
    pub(crate) fn mean(&self, measure: Measure) -> f64 {
        let values = self.trials.iter().filter_map(|trial| trial.values.get(&measure));
        values.clone().sum::<f64>() / values.count() as f64
    }

    /// The median of its values over `peer`'s, trial by trial. Two that share a seed meet the same
    /// stretch of a trace, which matters far more than who runs them. Where both fail, it is 1.
    fn over(&self, peer: &Self, measure: Measure) -> f64 {
        let ratio = |trial: &Trial| {
            let twin = peer.trials.binary_search_by_key(&trial.number, |twin| twin.number).ok()?;
            let [ours, theirs] = [trial.value(measure)?, peer.trials[twin].value(measure)?];
            Some(if ours == theirs { 1.0 } else { ours.max(0.0) / theirs.max(0.0) })
        };
        let mut ratios: Vec<_> = self.trials.iter().filter_map(ratio).collect();
        ratios.sort_by(f64::total_cmp);
        quantile(&ratios, 0.5)
    }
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

impl Results {
    /// Reads a `results.json`.
    pub fn load(path: &Path) -> Result<Self, InputError> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        let text = read_text(path, MAX_MB)?;
        let wrong = |error| InputError::in_file(path, format_args!("not a results.json: {error}"));
        match serde_json::from_str::<Head>(&text).map_err(wrong)?.version {
            VERSION => serde_json::from_str(&text).map_err(wrong),
            other => Err(InputError::in_file(
                path,
                format_args!("this fulmar reads version {VERSION}, not {other}"),
            )),
        }
    }

    /// Whether the run was stopped before every trial had finished.
    pub fn interrupted(&self) -> bool {
        self.interrupted
    }

    /// What a reader must know of this run: what was left out, what failed, how punctual it was.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub(crate) fn headline(&self) -> Measure {
        self.measures[0]
    }

    pub(crate) fn all_trials(&self) -> impl Iterator<Item = &Trial> + Clone {
        self.cells.iter().flat_map(|cell| &cell.series).flat_map(|series| &series.trials)
    }

    /// The experiment's measures, without those that no trial has.
    pub(crate) fn shown_measures(&self) -> Vec<Measure> {
        let found =
            |measure: &Measure| self.all_trials().any(|trial| trial.values.contains_key(measure));
        self.measures
            .iter()
            .copied()
            .filter(|measure| *measure == self.headline() || found(measure))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trials_are_compared_in_pairs_and_a_failure_is_the_worst() {
        let series = |times: [Option<f64>; 3]| {
            let trial = |(number, time): (usize, Option<f64>)| Trial {
                number,
                error: time.is_none().then(String::new),
                values: time.map(|time| (Measure::Time, time)).into_iter().collect(),
                lateness: None,
            };
            Series::new(String::new(), (1..).zip(times).map(trial).collect(), Measure::Time)
        };
        let over = |ours, theirs| series(ours).over(&series(theirs), Measure::Time);
        assert_eq!(over([1.0, 5.0, 8.0].map(Some), [2.0, 4.0, 16.0].map(Some)), 0.5);
        assert_eq!(over([None, None, Some(1.0)], [Some(2.0); 3]), f64::INFINITY);
        assert_eq!(over([None; 3], [None; 3]), 1.0);
    }
}
