//! What changed between two runs.

use std::{collections::HashMap, fmt};

use crate::{
    results::{CellResult, Measure, Results, Series},
    stats::{chance_of_rise, quantile},
    text::{Table, number, plain, with_unit},
    verdict::{Call, Contrast},
};

/// A smaller change of the median is not worth anyone's time.
const WORTH_TELLING: f64 = 0.05;
/// Four trials a side reach this only if they don't overlap. A gallery of 72 series shows about
/// one false alarm.
const CHANCE: f64 = 0.02;
/// That a gate fails a run in which nothing changed. The subject's cells share it, two tests each.
const GATE_CHANCE: f64 = 0.05;

/// The series whose headline measure clearly moved.
#[derive(Debug)]
pub struct Comparison {
    table: Table,
    compared: usize,
    unmatched: usize,
    regressions: usize,
    same_mode: bool,
    /// Says so if the runs timed different requests, which leaves nothing to compare.
    other_request: Option<String>,
    breaches: Vec<String>,
}

impl Comparison {
    /// Matches series by their workload, the link's settings and the contender's name. For a `gate`,
    /// more cells need more evidence, so that false alarms stay rare for the run as a whole.
    pub fn new(old: &Results, new: &Results, gate: bool) -> Self {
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
        let other_request = match (&old.request, &new.request) {
            (Some(was), Some(now)) if was.to_lowercase() != now.to_lowercase() => {
                Some(format!("The old run timed request {was}, and this one {now}."))
            }
            _ => None,
        };
        let before: HashMap<_, _> = keyed(old).filter(|_| other_request.is_none()).collect();
        let mut table = Table::new(
            format!("Changes: {}", measure.label()),
            ["Cell", "Contender"],
            ["Before", "Now", "Verdict"],
        );
        let shared = GATE_CHANCE / (2 * new.cells.len()) as f64;
        let chance = if gate { shared.min(CHANCE) } else { CHANCE };
        let (subject, label) = (&new.contenders[new.subject()], new.labeller());
        let (mut compared, mut unmatched, mut regressions) = (0, 0, 0);
        let (mut breaches, mut judged) = (Vec::new(), 0);
        for (key, (cell, now)) in keyed(new) {
            let was = before.get(&key).map(|&(_, series)| series);
            let Some((was, call)) =
                was.and_then(|was| Some((was, change(was, now, measure, chance)?)))
            else {
                unmatched += 1;
                continue;
            };
            compared += 1;
            regressions += usize::from(call == Call::Worse);
            let medians = [was, now].map(|series| series.median(measure));
            if gate && now.contender == *subject {
                judged += 1;
                let (cell, key) = (label(cell), measure.key());
                let [from, to] = medians.map(|median| match median.is_finite() {
                    true => with_unit(median, measure),
                    false => "a failure".to_owned(),
                });
                breaches.extend(match call {
                    Call::Worse => Some(format!(
                        "On {cell}, the {key} of {subject} regressed from {from} to {to}."
                    )),
                    Call::Open => {
                        Some(format!("On {cell}, there are too few trials to tell a regression."))
                    }
                    Call::Better | Call::Level => None,
                });
            }
            let verdict = match call {
                Call::Worse => "REGRESSED",
                Call::Better => "improved",
                Call::Level | Call::Open => continue,
            };
            let [from, to] = medians.map(number);
            table.push([label(cell), now.contender.clone(), from, to, verdict.to_owned()]);
        }
        if gate && judged == 0 {
            let no_cell = || format!("The old run has no cell of {subject} to compare with.");
            breaches.push(other_request.clone().unwrap_or_else(no_cell));
        }
        let same_mode = old.mode == new.mode;
        Self { table, compared, unmatched, regressions, same_mode, other_request, breaches }
    }

    /// For a gate: a sentence for each cell in which the subject regressed, or could have unseen.
    pub fn breaches(&self) -> &[String] {
        &self.breaches
    }
}

/// Level unless a test shows a change, and open if neither could have. Ranks tell from few trials,
/// and pairs tell through the noise of a trace. There is none if either series lacks the measure.
fn change(was: &Series, now: &Series, measure: Measure, chance: f64) -> Option<Call> {
    let [old, new] = [was, now].map(|series| series.sorted(measure));
    if old.is_empty() || new.is_empty() {
        return None;
    }
    let far_above = |low, high| quantile(high, 0.5) > quantile(low, 0.5) * (1.0 + WORTH_TELLING);
    let paired = Contrast::new(&[[now, was]], measure, chance).call();
    let [rise, fall] = if measure.less_is_better() {
        [Call::Worse, Call::Better]
    } else {
        [Call::Better, Call::Worse]
    };
    for (low, high, call) in [(&old, &new, rise), (&new, &old, fall)] {
        if far_above(low, high) && (paired == call || chance_of_rise(low, high) < chance) {
            return Some(call);
        }
    }
    let could_tell = chance_of_rise(&vec![0.0; old.len()], &vec![1.0; new.len()]) < chance;
    Some(if could_tell { Call::Level } else { Call::Open })
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { table, compared, unmatched, regressions, same_mode, other_request, .. } = self;
        if *compared == 0 {
            let why = other_request.as_deref().unwrap_or(
                "The old run lacks this measure, or has no series of the same workload, link and contender.",
            );
            return writeln!(f, "Nothing was compared. {}", plain(why));
        }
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
