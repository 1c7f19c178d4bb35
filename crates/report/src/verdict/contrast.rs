//! How one series differs from another, from their trials in pairs.

use crate::{
    results::{Measure, Series, Trial},
    stats::{median_interval, quantile},
};

/// Ratios within 3% of 1 are level. This is the logarithm of 1.03.
const LEVEL_RATIO: f64 = 0.029_558_802;
/// So are differences within one millisecond or percentage point.
const LEVEL_DIFFERENCE: f64 = 1.0;

/// What an interval shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Call {
    /// The first is ahead, beyond chance.
    Better,
    /// The first is behind, beyond chance.
    Worse,
    /// Any difference is too small to matter.
    Level,
    /// There are too few trials to tell.
    Open,
}

/// The median shift from one series to another: the logarithm of a ratio, or a difference for a
/// measure that doesn't go [by ratio](Measure::by_ratio). Against a failure it is infinite.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Contrast {
    pub(crate) measure: Measure,
    /// Those in which both failed tell nothing, and are left out.
    pub(crate) pairs: usize,
    /// NaN if there are no pairs.
    pub(crate) median: f64,
    pub(crate) interval: Option<[f64; 2]>,
    /// The first one's wire bytes over the second's, in the pairs that both finished.
    pub(crate) data: Option<f64>,
    /// It is open because its cells have firm verdicts that differ, so it may never settle.
    pub(crate) mixed: bool,
}

impl Contrast {
    /// Takes as many pairs from each couple of series as the shortest has, so that all weigh alike.
    /// The interval is wrong with at most that `chance`.
    pub(crate) fn new(couples: &[[&Series; 2]], measure: Measure, chance: f64) -> Self {
        let counts = couples.iter().map(|[ours, theirs]| ours.pairs(theirs).count());
        let each = counts.filter(|&count| count > 0).min().unwrap_or(0);
        let pairs = || couples.iter().flat_map(|[ours, theirs]| ours.pairs(theirs).take(each));
        let mut shifts: Vec<_> = pairs().filter_map(|pair| shift(pair, measure)).collect();
        shifts.sort_by(f64::total_cmp);
        let bytes = pairs().filter_map(|pair| {
            let [ours, theirs] = pair.map(|trial| trial.values.get(&Measure::WireBytes));
            Some((*ours?, *theirs?))
        });
        Self {
            measure,
            pairs: shifts.len(),
            median: quantile(&shifts, 0.5),
            interval: median_interval(&shifts, chance),
            data: bytes.reduce(|a, b| (a.0 + b.0, a.1 + b.1)).map(|(ours, theirs)| ours / theirs),
            mixed: false,
        }
    }

    pub(crate) fn call(&self) -> Call {
        let level = if self.measure.by_ratio() { LEVEL_RATIO } else { LEVEL_DIFFERENCE };
        match self.interval {
            Some([low, high]) if -level <= low && high <= level => Call::Level,
            Some([low, high]) if high < 0.0 || low > 0.0 => {
                if self.harm() > 0.0 {
                    Call::Worse
                } else {
                    Call::Better
                }
            }
            _ => Call::Open,
        }
    }

    /// The median, with the sign that makes it greater for the worse.
    pub(crate) fn harm(&self) -> f64 {
        if self.measure.less_is_better() { self.median } else { -self.median }
    }
}

pub(super) fn shift([ours, theirs]: [&Trial; 2], measure: Measure) -> Option<f64> {
    let [ours, theirs] = [ours.value(measure)?, theirs.value(measure)?];
    let difference = Some(ours - theirs).filter(|difference| !difference.is_nan())?;
    Some(if difference.is_normal() && measure.by_ratio() {
        (ours / theirs).ln()
    } else {
        difference
    })
}
