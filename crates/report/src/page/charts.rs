//! The charts of a run.

use std::collections::HashMap;

use super::svg::{RIGHT, Scale, Style, Svg, WIDTH, cut};
use crate::{
    finding::sentences,
    results::{CellResult, Measure, Results},
    stats::spread,
};

/// More would make a page that nobody reads; the tables have every cell.
pub(super) const MAX_PANELS: usize = 48;

/// What an experiment sweeps, and so what runs along the bottom of its charts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Sweep {
    Loss,
    Rtt,
}

impl Sweep {
    /// Two points make no curve.
    pub(super) fn of(results: &Results) -> Option<Self> {
        [Self::Loss, Self::Rtt]
            .into_iter()
            .find(|sweep| sweep.groups(results).iter().any(|group| group.len() > 2))
    }

    pub(super) fn name(self) -> &'static str {
        if self == Self::Loss { "loss" } else { "RTT" }
    }

    fn value(self, cell: &CellResult) -> f64 {
        if self == Self::Loss { cell.loss * 100.0 } else { cell.rtt_ms }
    }

    /// Cells that differ only along this sweep, in its order.
    pub(super) fn groups(self, results: &Results) -> Vec<Vec<&CellResult>> {
        let other = if self == Self::Loss { Self::Rtt } else { Self::Loss };
        let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<_>>::new());
        for cell in &results.cells {
            let key = (&cell.workload, &cell.network, other.value(cell).to_bits());
            let place = *places.entry(key).or_insert(groups.len());
            groups.resize_with(groups.len().max(place + 1), Vec::new);
            groups[place].push(cell);
        }
        for group in &mut groups {
            group.sort_by(|a, b| self.value(a).total_cmp(&self.value(b)));
        }
        groups
    }
}

fn floor(cell: &CellResult, measure: Measure) -> Option<f64> {
    match measure {
        Measure::Time => cell.floor_s,
        Measure::OverFloor => Some(1.0),
        _ => None,
    }
}

/// The key to the contenders' lines, wrapped to `width`.
pub(super) fn legend(results: &Results, measure: Measure, width: f64) -> Svg {
    let count = results.contenders.len();
    let named = results
        .contenders
        .iter()
        .enumerate()
        .map(|(index, name)| (cut(name, 40), Style::of(index, count)));
    let floor = results
        .cells
        .iter()
        .any(|cell| floor(cell, measure).is_some())
        .then(|| ("Floor".to_owned(), Style::FLOOR));
    let (mut svg, mut x) = (Svg::new(width, 22.0), 2.0);
    for (name, style) in named.chain(floor) {
        let room = 56.0 + 6.6 * name.chars().count() as f64;
        if x > 2.0 && x + room > width {
            (x, svg.height) = (2.0, svg.height + 20.0);
        }
        let y = svg.height - 11.0;
        svg.line(&[(x, y), (x + 36.0, y)], style);
        svg.marker((x + 18.0, y), style, 1.0);
        svg.text(x + 42.0, y, "start", &name);
        x += room;
    }
    svg
}

/// Medians and their spread along the sweep: a panel for each network and workload, with its description.
pub(super) fn lines(results: &Results, sweep: Sweep, measure: Measure) -> Vec<(String, Svg)> {
    const FAILED: f64 = 50.0;
    let several_workloads =
        results.cells.iter().any(|cell| cell.workload != results.cells[0].workload);
    let panel = |cells: &Vec<&CellResult>| {
        let workload = several_workloads.then(|| cells[0].workload.clone());
        let rtt = (sweep == Sweep::Loss).then(|| format!("RTT {}", cells[0].rtt()));
        let heading = [workload, Some(cells[0].network.clone()), rtt]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(", ");
        let medians =
            || cells.iter().flat_map(|cell| &cell.series).map(|series| series.median(measure));
        let floors =
            || cells.iter().filter_map(|cell| Some((sweep.value(cell), floor(cell, measure)?)));
        let failures = medians().any(f64::is_infinite);
        let (left, top, bottom) = (46.0, if failures { FAILED + 20.0 } else { FAILED }, 222.0);
        let x = Scale::new(cells.iter().map(|cell| sweep.value(cell)), false, (left, RIGHT));
        let spreads =
            cells.iter().flat_map(|cell| &cell.series).flat_map(|s| spread(s.sorted(measure)));
        let values = medians().chain(spreads).chain(floors().map(|(_, floor)| floor));
        let y = Scale::new(values, true, (bottom, top));

        let mut svg = Svg::panel(&heading, 262.0);
        svg.text(
            2.0,
            29.0,
            "start",
            &format!("{}{}", measure.label(), if y.is_log() { " (log scale)" } else { "" }),
        );
        svg.x_axis(
            &x,
            top,
            bottom,
            if sweep == Sweep::Loss { "Loss each way, %" } else { "RTT, ms" },
        );
        svg.y_axis(&y, left, RIGHT);
        if failures {
            svg.text(left - 8.0, FAILED, "end", "failed");
        }
        svg.line(
            &floors().map(|(at, floor)| (x.at(at), y.at(floor))).collect::<Vec<_>>(),
            Style::FLOOR,
        );
        for index in 0..results.contenders.len() {
            let style = Style::of(index, results.contenders.len());
            // Each contender stands a little apart, so that one's spread doesn't hide another's.
            let aside =
                2.5 * (index as f64 - (results.contenders.len() - 1) as f64 / 2.0).clamp(-3.0, 3.0);
            let at = |cell: &CellResult| x.at(sweep.value(cell)) + aside;
            for cell in cells {
                let ends = spread(cell.series[index].sorted(measure));
                // A percentile that is a failure lies beyond the top.
                let [low, high] = ends.map(|end| if end.is_finite() { y.at(end) } else { top });
                if ends.iter().any(|end| end.is_finite()) {
                    svg.whisker(at(cell), (low, high), style.colour);
                }
            }
            let point = |cell: &&CellResult| {
                let median =
                    Some(cell.series[index].median(measure)).filter(|median| !median.is_nan())?;
                Some((at(cell), if median.is_finite() { y.at(median) } else { FAILED }))
            };
            let points: Vec<_> = cells.iter().filter_map(point).collect();
            // A line to a failure would suggest values between.
            points.split(|&(_, y)| failures && y == FAILED).for_each(|run| svg.line(run, style));
            points.iter().for_each(|&point| svg.marker(point, style, 1.0));
        }
        (format!("{} against {}: {heading}", measure.label(), sweep.name()), svg)
    };
    let groups = sweep.groups(results);
    groups.iter().filter(|cells| cells.len() > 1).take(MAX_PANELS).map(panel).collect()
}

/// The cells that get panels of their own: each, or the last of each sweep.
pub(super) fn shown_cells(results: &Results) -> Vec<&CellResult> {
    let Some(sweep) = Sweep::of(results) else {
        return results.cells.iter().take(MAX_PANELS).collect();
    };
    let groups = sweep.groups(results);
    groups.iter().filter_map(|group| group.last().copied()).take(MAX_PANELS).collect()
}

/// Every trial as a point.
pub(super) fn distributions(results: &Results, measure: Measure) -> Vec<(String, Svg)> {
    const ROW: f64 = 38.0;
    let label = results.labeller();
    let panel = |cell: &CellResult| {
        let (top, bottom) = (24.0, 24.0 + ROW * cell.series.len() as f64);
        let x = Scale::new(
            cell.series.iter().flat_map(|series| series.sorted(measure)),
            true,
            (14.0, RIGHT),
        );
        let mut svg = Svg::panel(&label(cell), bottom + 40.0);
        svg.x_axis(
            &x,
            top,
            bottom,
            &format!("{}{}", measure.label(), if x.is_log() { " (log scale)" } else { "" }),
        );
        for (index, series) in cell.series.iter().enumerate() {
            let y = top + ROW * index as f64 + 27.0;
            svg.text(18.0, y - 17.0, "start", &cut(&series.contender, 36));
            if series.failures > 0 {
                svg.text(RIGHT - 4.0, y - 17.0, "end", &format!("{} failed", series.failures));
            }
            let values = series.sorted(measure);
            for &value in values
                .iter()
                .step_by(values.len().div_ceil(200).max(1))
                .filter(|value| value.is_finite())
            {
                svg.marker((x.at(value), y), Style::of(index, cell.series.len()), 0.55);
            }
            if series.median(measure).is_finite() {
                svg.tick(x.at(series.median(measure)), y + 9.0, 18.0);
            }
        }
        (format!("{} of each trial: {}", measure.label(), label(cell)), svg)
    };
    shown_cells(results).into_iter().map(panel).collect()
}

/// The lines of each sweep, and the distribution of each cell that is in none.
pub(super) fn overview(results: &Results, measure: Measure) -> Vec<(String, Svg)> {
    let panels = distributions(results, measure);
    let Some(sweep) = Sweep::of(results) else { return panels };
    let alone = panels.into_iter().zip(sweep.groups(results)).filter(|pair| pair.1.len() == 1);
    lines(results, sweep, measure).into_iter().chain(alone.map(|pair| pair.0)).collect()
}

/// The main chart as one picture, three panels wide.
pub(crate) fn poster(results: &Results) -> String {
    let measure = results.headline();
    let panels = overview(results, measure);
    let width = WIDTH * panels.len().clamp(1, 3) as f64;
    let legend = legend(results, measure, width);
    let mut svg = Svg::new(width + 24.0, legend.height + 20.0);
    svg.place(12.0, 10.0, &legend);
    for row in panels.chunks(3) {
        for (column, (_, panel)) in row.iter().enumerate() {
            svg.place(12.0 + WIDTH * column as f64, svg.height, panel);
        }
        svg.height += row.iter().map(|(_, panel)| panel.height).fold(0.0, f64::max) + 8.0;
    }
    svg.finish(&format!("{}. {}", results.title, sentences(results).join(" ")))
}
