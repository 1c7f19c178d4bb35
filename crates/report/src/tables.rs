//! The tables of a run.

use crate::{
    results::{Measure, Mode, Results, Series},
    stats::{PERCENTILES, quantile},
    text::{
        Table, number,
        phrases::{change, kind},
        standing,
    },
    verdict::Group,
};

pub(crate) fn tables(results: &Results) -> Vec<Table> {
    let measures = results.shown_measures();
    let mut tables: Vec<_> = match measures.len() {
        ..=3 => measures.iter().map(|&measure| by_contender(results, measure)).collect(),
        _ => vec![by_measure(results, &measures)],
    };
    tables.extend(
        results.reductions.then(|| reduction_table(results)).filter(|table| !table.is_empty()),
    );
    tables.extend(verdict_table(results));
    tables
}

fn method(results: &Results) -> String {
    let mode = if results.mode == Mode::Sim { "simulated" } else { "live" };
    let counts = results.cells.iter().flat_map(|cell| &cell.series).map(|s| s.trials.len());
    let least = match counts.min().unwrap_or(0) {
        least if least == results.trials => String::new(),
        0 => "up to ".to_owned(),
        least => format!("{least} to "),
    };
    format!(
        "of {least}{} {mode} trial{}",
        results.trials,
        if results.trials == 1 { "" } else { "s" }
    )
}

/// A row for each cell, and a column for each contender.
fn by_contender(results: &Results, measure: Measure) -> Table {
    let labels = results.labels();
    let headline = measure == results.headline();
    let floor = measure == Measure::Time && results.cells.iter().any(|cell| cell.floor_s.is_some());
    // Users pay for the mean of the data.
    let mean = measure == Measure::WireBytes;
    let ratio = results.contenders.len() > 1
        && matches!(
            measure,
            Measure::Time | Measure::RequestTime | Measure::QueueDelay | Measure::Goodput
        );
    let caption = if headline {
        format!(
            "{}: median (90th percentile) {}; a trial fails after {} s",
            measure.label(),
            method(results),
            results.timeout_s
        )
    } else {
        format!("{}: {}", measure.label(), if mean { "mean" } else { "median" })
    };
    let names = results.contenders.iter().map(String::as_str);
    let figures =
        floor.then_some("Floor").into_iter().chain(names).chain(ratio.then_some("/ best peer"));
    let mut table = Table::new(caption, labels.iter().map(|label| label.0), figures);
    for cell in &results.cells {
        let floor = floor.then(|| number(cell.floor_s.unwrap_or(f64::NAN)));
        let figure = |series: &Series| match (headline, mean) {
            (true, _) => in_full(series, measure),
            (false, true) => number(series.mean(measure)),
            (false, false) => number(series.median(measure)),
        };
        let ratio = ratio.then(|| standing(cell.against_best_peer(measure), |ratio| ratio));
        table.push(
            labels
                .iter()
                .map(|label| label.1(cell))
                .chain(floor)
                .chain(cell.series.iter().map(figure))
                .chain(ratio),
        );
    }
    if measure == Measure::OverFloor && results.cells.len() > 1 {
        let geometric_mean = |contender: usize| {
            let logs = results.cells.iter().map(|cell| cell.series[contender].median(measure).ln());
            number((logs.sum::<f64>() / results.cells.len() as f64).exp())
        };
        let blanks = vec![String::new(); labels.len() - 1];
        let name = ["Geometric mean".to_owned()].into_iter().chain(blanks);
        table.push(name.chain((0..results.contenders.len()).map(geometric_mean)));
    }
    table
}

/// A row for each contender in each cell, and a column for each measure.
fn by_measure(results: &Results, measures: &[Measure]) -> Table {
    let labels = results.labels();
    let head = labels.iter().map(|label| label.0).chain(["Contender"]);
    let figures = measures.iter().map(|measure| measure.label()).chain(["Failed".to_owned()]);
    let mut table = Table::new(format!("Medians {}", method(results)), head, figures);
    for cell in &results.cells {
        for series in cell.series.iter().filter(|series| !series.trials.is_empty()) {
            let place = labels.iter().map(|label| label.1(cell)).chain([series.contender.clone()]);
            let medians = measures.iter().map(|&measure| number(series.median(measure)));
            table.push(place.chain(medians).chain([series.failures.to_string()]));
        }
    }
    table
}

fn reduction_table(results: &Results) -> Table {
    let (labels, measure) = (results.labels(), results.headline());
    let subject = results.contenders.last().map_or("", String::as_str);
    let head = labels.iter().map(|label| label.0).chain(["Against"]);
    let figures = ["Mean".to_owned()].into_iter().chain(PERCENTILES.map(|p| format!("p{p}")));
    let mut table = Table::new(format!("Reduction by {subject}, %"), head, figures);
    let statistics = |series: &Series| {
        let values = series.sorted(measure);
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        [mean].into_iter().chain(PERCENTILES.map(|p| quantile(&values, f64::from(p) / 100.0)))
    };
    for cell in &results.cells {
        let Some((ours, peers)) = cell.series.split_last() else { continue };
        for peer in peers {
            let reductions =
                statistics(ours).zip(statistics(peer)).map(|(ours, theirs)| match (ours, theirs) {
                    _ if ours.is_infinite() => "failed".to_owned(),
                    _ if theirs.is_infinite() => "peer failed".to_owned(),
                    _ if !(ours / theirs).is_finite() => "-".to_owned(),
                    _ => format!("{:.1}", 100.0 * (1.0 - ours / theirs)),
                });
            table.push(
                labels
                    .iter()
                    .map(|label| label.1(cell))
                    .chain([peer.contender.clone()])
                    .chain(reductions),
            );
        }
    }
    table
}

/// A row for each kind of network, and then for each of its cells if any has an interval.
fn verdict_table(results: &Results) -> Option<Table> {
    let steps = results.baseline().map(|_| results.matches());
    let (subject, measure) = (&results.contenders[results.subject()], results.judged().name());
    let (who, head) = match (&steps, &results.baseline) {
        (Some(steps), Some(baseline)) => (
            format!("each step against {baseline}"),
            steps.iter().map(|step| results.contenders[step[0]].as_str()).collect(),
        ),
        _ => (format!("{subject} against its best peer"), vec!["Peer", "Verdict"]),
    };
    let caption = format!("{measure}, {who}: 98% intervals, from trials paired by seed");
    let labels = ["Cell", "Kind"].into_iter().chain(head);
    let (mut table, label) = (Table::new(caption, labels, ["Pairs"]), results.labeller());

    for all in Group::all(results) {
        let cells = all.each().map(|cell| Some((label(cell.cells[0]), cell.verdict()?, cell)));
        let mut rows = cells.collect::<Option<Vec<_>>>()?;
        if rows.len() > 1 {
            if rows.iter().all(|(_, (_, contrast), _)| contrast.interval.is_none()) {
                rows.clear();
            }
            rows.insert(0, (format!("All {}", all.cells.len()), all.verdict()?, all));
        }
        for (name, (rival, contrast), group) in rows {
            let verdicts = match &steps {
                Some(steps) => steps.iter().map(|&step| change(&group.contrast(step))).collect(),
                None => vec![results.contenders[rival].clone(), change(&contrast)],
            };
            let row = [name, kind(group.cells[0]).to_owned()].into_iter().chain(verdicts);
            table.push(row.chain([contrast.pairs.to_string()]));
        }
    }
    (!table.is_empty()).then_some(table)
}

/// The published figures, each beside our medians in the cells that it is about.
pub(crate) fn published_table(results: &Results) -> Option<Table> {
    let (published, measure) = (results.published.as_ref()?, results.headline());
    let caption = format!("{}, beside our medians ({})", published.source, measure.label());
    let mut table = Table::new(caption, ["Cell", "Published"], &results.contenders);
    let label = results.labeller();
    for figure in &published.figures {
        let cells = results.cells.iter().filter(|cell| figure.is_about(&cell.network, cell.loss));
        for (row, cell) in cells.enumerate() {
            let text = if row == 0 { &figure.text } else { "as above" };
            let ours = cell.series.iter().map(|series| number(series.median(measure)));
            table.push([label(cell), text.to_owned()].into_iter().chain(ours));
        }
    }
    Some(table)
}

/// The median, the 90th percentile and the failures.
fn in_full(series: &Series, measure: Measure) -> String {
    let [median, p90] = [0.5, 0.9].map(|q| series.quantile(measure, q));
    let figure = |value: f64| if value.is_finite() { number(value) } else { "-".to_owned() };
    match series.failures {
        0 if median.is_nan() => number(median),
        0 => format!("{} ({})", figure(median), figure(p90)),
        failures if median.is_finite() => {
            format!("{} ({}), {failures} failed", figure(median), figure(p90))
        }
        failures => format!("{failures} failed"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Each cell has one trial of a peer and one of the subject. `None` is a failure.
    fn results(measure: &str, cells: &[[Option<f64>; 2]]) -> Results {
        let series = |value: Option<f64>| {
            let trial = match value {
                Some(value) => json!({ "number": 1, "values": { measure: value } }),
                None => json!({ "number": 1, "values": {}, "error": "timed out" }),
            };
            json!({ "contender": "", "failures": u8::from(value.is_none()), "trials": [trial] })
        };
        let cell = |values: &[Option<f64>; 2]| {
            json!({
                "network": "n", "workload": "w", "rtt_ms": 1, "loss": 0, "settings": "",
                "series": values.map(series),
            })
        };
        serde_json::from_value(json!({
            "version": 1, "mode": "sim", "experiment": "", "title": "", "about": "", "host": "",
            "seed": 1, "trials": 1, "timeout_s": 1, "interrupted": false, "notes": [],
            "measures": [measure], "reductions": true, "contenders": ["Peer", "Ours"],
            "cells": cells.iter().map(cell).collect::<Value>(),
        }))
        .unwrap()
    }

    const CELLS: [[Option<f64>; 2]; 5] = [
        [Some(4.0), Some(2.0)],
        [Some(0.0), Some(3.0)],
        [Some(1.0), None],
        [None, Some(1.0)],
        [None, None],
    ];

    #[test]
    fn only_a_failure_is_shown_as_one() {
        for measure in ["queue-delay", "goodput"] {
            let last_column = |table: &Table| {
                let last = |row: &str| row.rsplit('|').nth(1).unwrap().trim().to_owned();
                table.to_string().lines().skip(4).map(last).collect::<Vec<_>>()
            };
            let tables = tables(&results(measure, &CELLS));
            assert_eq!(last_column(&tables[0]), ["0.50", "∞", "failed", "peers failed", "-"]);
            assert_eq!(last_column(&tables[1]), ["50.0", "-", "failed", "peer failed", "failed"]);
        }
    }
}
