//! The tables of a run.

use super::{Table, number, standing};
use crate::{
    results::{CellResult, Measure, Mode, Results, Series},
    stats::{PERCENTILES, quantile},
    units::Share,
};

/// A column that tells cells apart.
type Label = (&'static str, fn(&CellResult) -> String);

impl Results {
    /// Only the labels that vary, and the network's name.
    fn labels(&self) -> Vec<Label> {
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

    /// The run's tables, as Markdown.
    pub fn text(&self) -> String {
        self.tables().iter().map(Table::to_string).collect::<Vec<_>>().join("\n")
    }

    pub(super) fn tables(&self) -> Vec<Table> {
        let measures = self.shown_measures();
        let mut tables: Vec<_> = match measures.len() {
            ..=3 => measures.iter().map(|&measure| self.by_contender(measure)).collect(),
            _ => vec![self.by_measure(&measures)],
        };
        tables.extend(
            self.reductions.then(|| self.reduction_table()).filter(|table| !table.is_empty()),
        );
        tables.extend(self.verdict_table());
        tables
    }

    fn method(&self) -> String {
        let mode = if self.mode == Mode::Sim { "simulated" } else { "live" };
        let counts = self.cells.iter().flat_map(|cell| &cell.series).map(|s| s.trials.len());
        let least = match counts.min().unwrap_or(0) {
            least if least == self.trials => String::new(),
            0 => "up to ".to_owned(),
            least => format!("{least} to "),
        };
        format!("of {least}{} {mode} trial{}", self.trials, if self.trials == 1 { "" } else { "s" })
    }

    /// A row for each cell, and a column for each contender.
    fn by_contender(&self, measure: Measure) -> Table {
        let labels = self.labels();
        let headline = measure == self.headline();
        let floor =
            measure == Measure::Time && self.cells.iter().any(|cell| cell.floor_s.is_some());
        // Users pay for the mean of the data.
        let mean = measure == Measure::WireBytes;
        let ratio = self.contenders.len() > 1
            && matches!(
                measure,
                Measure::Time | Measure::RequestTime | Measure::QueueDelay | Measure::Goodput
            );
        let caption = if headline {
            format!(
                "{}: median (90th percentile) {}; a trial fails after {} s",
                measure.label(),
                self.method(),
                self.timeout_s
            )
        } else {
            format!("{}: {}", measure.label(), if mean { "mean" } else { "median" })
        };
        let names = self.contenders.iter().map(String::as_str);
        let figures =
            floor.then_some("Floor").into_iter().chain(names).chain(ratio.then_some("/ best peer"));
        let mut table = Table::new(caption, labels.iter().map(|label| label.0), figures);
        for cell in &self.cells {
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
        if measure == Measure::OverFloor && self.cells.len() > 1 {
            let geometric_mean = |contender: usize| {
                let logs =
                    self.cells.iter().map(|cell| cell.series[contender].median(measure).ln());
                number((logs.sum::<f64>() / self.cells.len() as f64).exp())
            };
            let blanks = vec![String::new(); labels.len() - 1];
            let name = ["Geometric mean".to_owned()].into_iter().chain(blanks);
            table.push(name.chain((0..self.contenders.len()).map(geometric_mean)));
        }
        table
    }

    /// A row for each contender in each cell, and a column for each measure.
    fn by_measure(&self, measures: &[Measure]) -> Table {
        let labels = self.labels();
        let head = labels.iter().map(|label| label.0).chain(["Contender"]);
        let figures = measures.iter().map(|measure| measure.label()).chain(["Failed".to_owned()]);
        let mut table = Table::new(format!("Medians {}", self.method()), head, figures);
        for cell in &self.cells {
            for series in cell.series.iter().filter(|series| !series.trials.is_empty()) {
                let place =
                    labels.iter().map(|label| label.1(cell)).chain([series.contender.clone()]);
                let medians = measures.iter().map(|&measure| number(series.median(measure)));
                table.push(place.chain(medians).chain([series.failures.to_string()]));
            }
        }
        table
    }

    fn reduction_table(&self) -> Table {
        let (labels, measure) = (self.labels(), self.headline());
        let subject = self.contenders.last().map_or("", String::as_str);
        let head = labels.iter().map(|label| label.0).chain(["Against"]);
        let figures = ["Mean".to_owned()].into_iter().chain(PERCENTILES.map(|p| format!("p{p}")));
        let mut table = Table::new(format!("Reduction by {subject}, %"), head, figures);
        let statistics = |series: &Series| {
            let values = series.sorted(measure);
            let mean = values.iter().sum::<f64>() / values.len() as f64;
            [mean].into_iter().chain(PERCENTILES.map(|p| quantile(&values, f64::from(p) / 100.0)))
        };
        for cell in &self.cells {
            let Some((ours, peers)) = cell.series.split_last() else { continue };
            for peer in peers {
                let reductions =
                    statistics(ours).zip(statistics(peer)).map(|(ours, theirs)| {
                        match (ours, theirs) {
                            _ if ours.is_infinite() => "failed".to_owned(),
                            _ if theirs.is_infinite() => "peer failed".to_owned(),
                            _ if !(ours / theirs).is_finite() => "-".to_owned(),
                            _ => format!("{:.1}", 100.0 * (1.0 - ours / theirs)),
                        }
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

    /// The published figures, each beside our medians in the cells that it is about.
    pub(super) fn published_table(&self) -> Option<Table> {
        let (published, measure) = (self.published.as_ref()?, self.headline());
        let caption = format!("{}, beside our medians ({})", published.source, measure.label());
        let mut table = Table::new(caption, ["Cell", "Published"], &self.contenders);
        let label = self.labeller();
        for figure in &published.figures {
            let cells = self.cells.iter().filter(|cell| figure.is_about(&cell.network, cell.loss));
            for (row, cell) in cells.enumerate() {
                let text = if row == 0 { &figure.text } else { "as above" };
                let ours = cell.series.iter().map(|series| number(series.median(measure)));
                table.push([label(cell), text.to_owned()].into_iter().chain(ours));
            }
        }
        Some(table)
    }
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
            let tables = results(measure, &CELLS).tables();
            assert_eq!(last_column(&tables[0]), ["0.50", "∞", "failed", "peers failed", "-"]);
            assert_eq!(last_column(&tables[1]), ["50.0", "-", "failed", "peer failed", "failed"]);
        }
    }
}
