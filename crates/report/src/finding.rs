//! What a run found, in sentences.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    results::{CellResult, Measure, Results, Series},
    text::{
        number,
        phrases::{OPEN, bounds, change, place, price},
        with_unit,
    },
    verdict::{Call, Group},
};

/// A finding names this many cells that go against its verdict. The table has them all.
const MAX_EXCEPTIONS: usize = 3;

/// The first is the verdict.
pub(crate) fn sentences(results: &Results) -> Vec<String> {
    let mut sentences = Vec::new();
    if results.all_trials().all(|trial| trial.error.is_some()) {
        return vec![format!("No trial finished{}.", cause(results.cells.iter()))];
    }
    let label = results.labeller();
    for group in Group::all(results) {
        sentences.push(verdict(results, &group));
        sentences.extend(group.better_step().map(|(step, contrast)| {
            let (name, medians) = (&results.contenders[step], medians(results, &group, step));
            format!("{name} does better: {medians} ({}){}.", change(&contrast), price(&contrast))
        }));
        for (cell, rival, contrast) in group.exceptions().into_iter().take(MAX_EXCEPTIONS) {
            let (place, name) = (label(cell.cells[0]), &results.contenders[results.subject()]);
            let (change, rival) = (change(&contrast), &results.contenders[rival]);
            sentences.push(format!("On {place}, {name} is {change} than {rival}."));
        }
    }
    let mut unjudged = results.cells.iter().filter(|cell| cell.rounds() == 0);
    if let Some(first) = unjudged.next() {
        let more = match unjudged.count() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        let first = label(first);
        sentences.push(format!("On {first}{more}, there are {OPEN} to say anything."));
    }
    let count = |contender: usize, count: fn(&Series) -> usize| -> usize {
        results.cells.iter().map(|cell| count(&cell.series[contender])).sum()
    };
    for contender in [results.subject()].into_iter().chain(results.baseline()) {
        let (name, trials) = (&results.contenders[contender], count(contender, |s| s.trials.len()));
        match count(contender, |series| series.failures) {
            0 => {}
            failed => sentences.push(format!("{name} failed {failed} of its {trials} trials.")),
        }
    }
    sentences.extend(results.interrupted.then(|| "The run was interrupted.".to_owned()));
    sentences.extend(results.is_starved().then(|| "The run was starved of CPU.".to_owned()));
    sentences
}

fn verdict(results: &Results, group: &Group<'_>) -> String {
    let (place, subject) = (place(group), results.subject());
    if !group.cells.iter().flat_map(|cell| &cell.series).any(|s| s.failures < s.trials.len()) {
        return format!("{place}, no trial finished{}.", cause(group.cells.iter().copied()));
    }
    let ours = if group.series(subject).all(Series::failed) {
        format!("{} fails", results.contenders[subject])
    } else {
        format!("{} {}", topic(results, group), figures(results, group, subject))
    };
    let Some((rival, contrast)) = group.verdict() else {
        let trials: usize = group.series(subject).map(|series| series.trials.len()).sum();
        let plural = if trials == 1 { "" } else { "s" };
        return format!("{place}, {ours}, over {trials} trial{plural}.");
    };
    let both = format!("{ours}, against {}", figures(results, group, rival));
    let (subject, rival) = (&results.contenders[subject], &results.contenders[rival]);
    match contrast.call() {
        Call::Open if contrast.mixed => {
            format!(
                "{place}, whether {subject} or {rival} is ahead differs from one to another: {both}."
            )
        }
        Call::Open => {
            let bounds = bounds(&contrast).map(|bounds| format!(" ({bounds})"));
            format!(
                "{place}, there are {OPEN} to tell {subject} from {rival}: {both}{}.",
                bounds.unwrap_or_default()
            )
        }
        _ => format!("{place}, {both} ({}){}.", change(&contrast), price(&contrast)),
    }
}

/// What is measured, with its verb.
fn topic(results: &Results, group: &Group<'_>) -> String {
    let workloads: BTreeSet<_> = group.cells.iter().map(|cell| &cell.workload).collect();
    match (results.judged(), &results.request, workloads.len()) {
        (Measure::Time, _, 1) => format!("{} takes", group.cells[0].workload),
        (Measure::Time, _, count) => format!("the {count} workloads take"),
        (Measure::RequestTime, Some(request), _) => format!("request {request} ends after"),
        (measure, ..) => format!("{} is", measure.noun()),
    }
}

/// A contender's medians and its name.
fn figures(results: &Results, group: &Group<'_>, contender: usize) -> String {
    match results.contenders[contender].as_str() {
        "Today" => format!("{} today", medians(results, group, contender)),
        name => format!("{} with {name}", medians(results, group, contender)),
    }
}

/// The range of a contender's medians over the cells.
pub(crate) fn medians(results: &Results, group: &Group<'_>, contender: usize) -> String {
    let medians = group.series(contender).map(|series| series.median(results.judged()));
    let finite = || medians.clone().filter(|median| median.is_finite());
    let [low, high] = [f64::min, f64::max].map(|pick| finite().fold(f64::NAN, pick));
    let range = match with_unit(high, results.judged()) {
        high_text if number(low) == number(high) => high_text,
        high_text => format!("{} to {high_text}", number(low)),
    };
    match (high.is_nan(), medians.clone().any(f64::is_infinite)) {
        (true, true) => "a failure".to_owned(),
        (true, false) => "an unknown amount".to_owned(),
        (false, true) => format!("{range} or a failure"),
        (false, false) => range,
    }
}

/// The commonest error of these cells, to end a sentence with.
fn cause<'a>(cells: impl Iterator<Item = &'a CellResult>) -> String {
    let mut errors = BTreeMap::<_, usize>::new();
    for trial in cells.flat_map(|cell| &cell.series).flat_map(|series| &series.trials) {
        *errors.entry(trial.error.as_ref()).or_default() += 1;
    }
    match errors.into_iter().max_by_key(|&(_, count)| count) {
        Some((Some(error), _)) => format!(": {error}"),
        _ => format!(" in time, so there are {OPEN} for a verdict"),
    }
}
