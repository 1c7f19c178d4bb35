//! What a run found: the contents of `results.json`.

mod budget;
mod closeup;
mod compare;
mod contrast;
mod measure;
mod verdict;

use std::{collections::BTreeMap, path::Path};

pub use budget::Budget;
pub(crate) use closeup::{Cause, Packets, Row, Span, Timeline, Waterfall};
pub use compare::Comparison;
pub(crate) use contrast::{Call, Contrast};
pub(crate) use measure::Measure;
use serde::{Deserialize, Serialize};
pub(crate) use verdict::Group;

use crate::{
    InputError,
    input::read_text,
    live::Lateness,
    stats::quantile,
    units::{Share, Time},
};

pub(crate) const VERSION: u32 = 1;
/// A million trials, the most that a run has, take less.
const MAX_MB: u64 = 2000;

/// How trials were run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    #[default]
    Live,
    Sim,
}

/// Every trial of a run, and what a report needs to explain them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Results {
    pub(crate) version: u32,
    pub(crate) mode: Mode,
    pub(crate) experiment: String,
    pub(crate) title: String,
    pub(crate) about: String,
    /// The build and the machine.
    pub(crate) host: String,
    pub(crate) seed: u64,
    /// Of each contender in a cell. Where trials were added as needed, the most that any cell had.
    pub(crate) trials: usize,
    pub(crate) timeout_s: f64,
    pub(crate) interrupted: bool,
    pub(crate) notes: Vec<String>,
    /// The first is the headline.
    pub(crate) measures: Vec<Measure>,
    pub(crate) reductions: bool,
    /// The last is the subject.
    pub(crate) contenders: Vec<String>,
    /// The contender that the others are steps from, if there is one.
    pub(crate) baseline: Option<String>,
    /// What the user called the request that `request-time` runs to.
    pub(crate) request: Option<String>,
    pub(crate) cells: Vec<CellResult>,
    pub(crate) timeline: Option<Timeline>,
    pub(crate) published: Option<Published>,
}

/// One workload on one network.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct CellResult {
    pub(crate) network: String,
    pub(crate) workload: String,
    pub(crate) rtt_ms: f64,
    /// From 0 to 1.
    pub(crate) loss: f64,
    pub(crate) settings: String,
    /// Whether the network is a stress test, and not one that users commonly meet.
    #[serde(default)]
    pub(crate) stress: bool,
    pub(crate) floor_s: Option<f64>,
    /// One for each contender, in their order.
    pub(crate) series: Vec<Series>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) waterfall: Option<Waterfall>,
}

/// One contender's trials in one cell.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Series {
    pub(crate) contender: String,
    /// Of the headline measure, for scripts. Null where that rank is a failure.
    median: Option<f64>,
    p90: Option<f64>,
    pub(crate) failures: usize,
    pub(crate) trials: Vec<Trial>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Trial {
    /// From 1. In a cell, trials of one number share the link's seed.
    pub(crate) number: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
    pub(crate) values: BTreeMap<Measure, f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) lateness: Option<Lateness>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) packets: Option<Packets>,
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
    pub(crate) fn new(contender: String) -> Self {
        Self { contender, ..Self::default() }
    }

    /// Trials may come in any order.
    pub(crate) fn push(&mut self, trial: Trial) {
        self.failures += usize::from(trial.error.is_some());
        self.trials.insert(self.trials.partition_point(|t| t.number < trial.number), trial);
    }

    /// Keeps the trials up to number `last`, and works out the figures that scripts read.
    pub(crate) fn close(&mut self, last: usize, headline: Measure) {
        self.trials.retain(|trial| trial.number <= last);
        self.failures = self.trials.iter().filter(|trial| trial.error.is_some()).count();
        [self.median, self.p90] =
            [0.5, 0.9].map(|q| Some(self.quantile(headline, q)).filter(|v| v.is_finite()));
    }

    /// The trials before the first that is missing. Quick trials end first, so in a run that was cut
    /// short those after it would flatter.
    fn unbroken(&self) -> impl Iterator<Item = &Trial> {
        self.trials.iter().zip(1..).map_while(|(trial, n)| (trial.number == n).then_some(trial))
    }

    /// Each trial with the `peer`'s of the same seed. Those meet the same stretch of a trace, which
    /// matters far more than who runs them.
    fn pairs<'a>(&'a self, peer: &'a Self) -> impl Iterator<Item = [&'a Trial; 2]> {
        self.unbroken().zip(peer.unbroken()).map(Into::into)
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

    /// The median of its values over `peer`'s, pair by pair. Where both fail, it is 1.
    fn over(&self, peer: &Self, measure: Measure) -> f64 {
        let ratio = |[ours, theirs]: [&Trial; 2]| {
            let [ours, theirs] = [ours.value(measure)?, theirs.value(measure)?];
            Some(if ours == theirs { 1.0 } else { ours.max(0.0) / theirs.max(0.0) })
        };
        let mut ratios: Vec<_> = self.pairs(peer).filter_map(ratio).collect();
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

    /// How many trials every contender has finished, from the first on.
    pub(crate) fn rounds(&self) -> usize {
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

    /// Whether over a tenth of the live links ran late.
    pub(crate) fn is_starved(&self) -> bool {
        let links = self.all_trials().filter_map(|trial| trial.lateness);
        links.clone().filter(Lateness::starved).count() * 10 > links.count()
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
pub(crate) mod tests;
