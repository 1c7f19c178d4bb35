//! What changed between two runs.

use std::{collections::HashMap, fmt};

use super::{CellResult, Results, Series};
use crate::{
    render::{Table, number},
    stats::{chance_of_rise, quantile},
};

/// A smaller change of the median is not worth anyone's time.
const WORTH_TELLING: f64 = 0.05;
/// Four trials a side reach this only if they don't overlap. A gallery of 72 series shows about
/// one false alarm.
const CHANCE: f64 = 0.02;

/// The series whose headline measure clearly moved.
#[derive(Debug)]
pub struct Comparison {
    table: Table,
    compared: usize,
    unmatched: usize,
    regressions: usize,
    same_mode: bool,
}

impl Comparison {
    /// Matches series by their workload, the link's settings and the contender's name.
    pub fn new(old: &Results, new: &Results) -> Self {
        fn keyed(results: &Results) -> impl Iterator<Item = ([&str; 4], (&CellResult, &Series))> {
            let all = results
                .cells
                .iter()
                .flat_map(|cell| cell.series.iter().map(move |series| (cell, series)));
            all.filter(|(_, series)| !series.trials.is_empty()).map(|(cell, series)| {
                (
                    [&*cell.workload, &cell.network, &cell.settings, &series.contender],
                    (cell, series),
                )
            })
        }
        let measure = new.headline();
        let before: HashMap<_, _> = keyed(old).collect();
        let mut table = Table::new(
            format!("Changes: {}", measure.label()),
            ["Cell", "Contender"],
            ["Before", "Now", "Verdict"],
        );
        let (mut compared, mut unmatched, mut regressions) = (0, 0, 0);
        for (key, (cell, series)) in keyed(new) {
            let was =
                before.get(&key).map(|(_, series)| series.sorted(measure)).unwrap_or_default();
            let now = series.sorted(measure);
            if was.is_empty() || now.is_empty() {
                unmatched += 1;
                continue;
            }
            compared += 1;
            let clearly_above = |low: &[f64], high: &[f64]| {
                quantile(high, 0.5) > quantile(low, 0.5) * (1.0 + WORTH_TELLING)
                    && chance_of_rise(low, high) < CHANCE
            };
            let (rose, fell) = (clearly_above(&was, &now), clearly_above(&now, &was));
            if rose || fell {
                let worse = rose == measure.less_is_better();
                regressions += usize::from(worse);
                let [was, now] = [&was, &now].map(|values| number(quantile(values, 0.5)));
                let verdict = if worse { "REGRESSED" } else { "improved" };
                table.push([
                    new.label(cell),
                    series.contender.clone(),
                    was,
                    now,
                    verdict.to_owned(),
                ]);
            }
        }
        Self { table, compared, unmatched, regressions, same_mode: old.mode == new.mode }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { table, compared, unmatched, regressions, same_mode } = self;
        if !table.is_empty() {
            writeln!(f, "{table}")?;
        }
        write!(
            f,
            "{regressions} of {compared} series regressed by more than 5% and beyond chance."
        )?;
        if *unmatched > 0 {
            write!(f, " The old run has nothing to match {unmatched} more.")?;
        }
        if !same_mode {
            write!(f, " One run was live and the other simulated.")?;
        }
        writeln!(f, " It takes 5 trials a side to tell.")
    }
}
