//! What a run found: the contents of `results.json`.

mod cell;
mod closeup;
mod lateness;
mod measure;
mod published;
mod series;

use std::path::Path;

pub use cell::CellResult;
pub(crate) use cell::Standing;
pub use closeup::{Cause, Packets, Row, Span, Timeline, Waterfall};
use fulmar_input::{InputError, read_text, units::Share};
pub use lateness::Lateness;
pub use measure::Measure;
pub use published::{Figure, Published};
use serde::{Deserialize, Serialize};
pub use series::{Series, Trial};

/// A million trials, the most that a run has, take less.
const MAX_MB: u64 = 2000;

/// A column that tells cells apart.
type Label = (&'static str, fn(&CellResult) -> String);

/// How trials were run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// With real sockets.
    #[default]
    Live,
    /// In virtual time.
    Sim,
}

/// Every trial of a run, and what a report needs to explain them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Results {
    /// Of the format: [`Self::VERSION`].
    pub version: u32,
    /// How its trials were run.
    pub mode: Mode,
    /// The experiment's name.
    pub experiment: String,
    /// For the head of a report.
    pub title: String,
    /// The experiment's own description.
    pub about: String,
    /// The build and the machine.
    pub host: String,
    /// Of every link.
    pub seed: u64,
    /// Of each contender in a cell. Where trials were added as needed, the most that any cell had.
    pub trials: usize,
    /// A trial that took longer has failed.
    pub timeout_s: f64,
    /// See [`Self::interrupted`].
    pub interrupted: bool,
    /// See [`Self::notes`].
    pub notes: Vec<String>,
    /// The first is the headline.
    pub measures: Vec<Measure>,
    /// Whether the tables give reductions at each percentile.
    pub reductions: bool,
    /// The last is the subject.
    pub contenders: Vec<String>,
    /// The contender that the others are steps from, if there is one.
    pub baseline: Option<String>,
    /// What the user called the request that `request-time` runs to.
    pub request: Option<String>,
    /// Each workload on each network.
    pub cells: Vec<CellResult>,
    /// Of one trial.
    pub timeline: Option<Timeline>,
    /// What the experiment quotes.
    pub published: Option<Published>,
}

impl Results {
    /// Of `results.json`. A field that is added has a default, and leaves it as it is.
    pub const VERSION: u32 = 1;

    /// Reads a `results.json`.
    pub fn load(path: &Path) -> Result<Self, InputError> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        let text = read_text(path, MAX_MB)?;
        let wrong = |error| InputError::in_file(path, format_args!("not a results.json: {error}"));
        match serde_json::from_str::<Head>(&text).map_err(wrong)?.version {
            Self::VERSION => serde_json::from_str(&text).map_err(wrong),
            other => Err(InputError::in_file(
                path,
                format_args!("this fulmar reads version {}, not {other}", Self::VERSION),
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

    /// The measure that the verdict is on. Both trials of a pair have one floor.
    pub(crate) fn judged(&self) -> Measure {
        if self.headline() == Measure::OverFloor { Measure::Time } else { self.headline() }
    }

    pub(crate) fn subject(&self) -> usize {
        self.contenders.len() - 1
    }

    pub(crate) fn baseline(&self) -> Option<usize> {
        self.contenders[..self.subject()].iter().position(|c| Some(c) == self.baseline.as_ref())
    }

    /// Each contender with the baseline, or without one the subject with each peer.
    pub(crate) fn matches(&self) -> Vec<[usize; 2]> {
        match self.baseline() {
            Some(base) => (0..=self.subject()).filter(|&c| c != base).map(|c| [c, base]).collect(),
            None => (0..self.subject()).map(|peer| [self.subject(), peer]).collect(),
        }
    }

    /// Only the labels that vary, and the network's name.
    pub(crate) fn labels(&self) -> Vec<Label> {
        let pairs = || self.cells.windows(2);
        let mut labels: Vec<Label> = Vec::new();
        if pairs().any(|pair| pair[0].workload != pair[1].workload) {
            labels.push(("Workload", |cell| cell.workload.clone()));
        }
        labels.push(("Network", |cell| cell.network.clone()));
        if pairs().any(|pair| pair[0].rtt_ms != pair[1].rtt_ms) {
            labels.push(("RTT", CellResult::rtt));
        }
        if self.cells.iter().any(|cell| cell.loss > 0.0) {
            labels.push(("Loss", |cell| Share(cell.loss).to_string()));
        }
        labels
    }

    /// Gives a cell's name in a sentence.
    pub(crate) fn labeller(&self) -> impl Fn(&CellResult) -> String + use<> {
        let labels = self.labels();
        move |cell| {
            let words = labels.iter().filter_map(|&(name, label)| match name {
                "Loss" => (cell.loss > 0.0).then(|| format!("{} loss", label(cell))),
                _ => Some(label(cell)),
            });
            words.collect::<Vec<_>>().join(", ")
        }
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
