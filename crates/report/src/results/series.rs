//! The trials of one contender in one cell.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{closeup::Packets, lateness::Lateness, measure::Measure};
use crate::stats::quantile;

/// One contender's trials in one cell.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Series {
    pub(crate) contender: String,
    /// Of the headline measure, for scripts. Null where that rank is a failure.
    median: Option<f64>,
    p90: Option<f64>,
    pub(crate) failures: usize,
    pub(crate) trials: Vec<Trial>,
}

/// What one trial measured, or why it failed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Trial {
    /// From 1. In a cell, trials of one number share the link's seed.
    pub number: usize,
    /// Why it failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Each measure that applies.
    pub values: BTreeMap<Measure, f64>,
    /// Of a live link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lateness: Option<Lateness>,
    /// Of an emulated link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packets: Option<Packets>,
}

impl Trial {
    /// A failure is infinitely bad.
    pub(crate) fn value(&self, measure: Measure) -> Option<f64> {
        let worst = if measure.less_is_better() { f64::INFINITY } else { f64::NEG_INFINITY };
        self.error.as_ref().map(|_| worst).or(self.values.get(&measure).copied())
    }
}

impl Series {
    /// With no trials yet.
    pub fn new(contender: String) -> Self {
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
    pub(crate) fn unbroken(&self) -> impl Iterator<Item = &Trial> {
        self.trials.iter().zip(1..).map_while(|(trial, n)| (trial.number == n).then_some(trial))
    }

    /// Each trial with the `peer`'s of the same seed. Those meet the same stretch of a trace, which
    /// matters far more than who runs them.
    pub(crate) fn pairs<'a>(&'a self, peer: &'a Self) -> impl Iterator<Item = [&'a Trial; 2]> {
        self.unbroken().zip(peer.unbroken()).map(Into::into)
    }

    /// How many trials it has.
    pub fn count(&self) -> usize {
        self.trials.len()
    }

    /// The trials' values in rising order.
    pub fn sorted(&self, measure: Measure) -> Vec<f64> {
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
    pub(crate) fn over(&self, peer: &Self, measure: Measure) -> f64 {
        let ratio = |[ours, theirs]: [&Trial; 2]| {
            let [ours, theirs] = [ours.value(measure)?, theirs.value(measure)?];
            Some(if ours == theirs { 1.0 } else { ours.max(0.0) / theirs.max(0.0) })
        };
        let mut ratios: Vec<_> = self.pairs(peer).filter_map(ratio).collect();
        ratios.sort_by(f64::total_cmp);
        quantile(&ratios, 0.5)
    }
}
