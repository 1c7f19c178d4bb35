//! Charts of what happened inside trials.

use std::collections::BTreeMap;

use fulmar_input::units::rounded;

use super::svg::{INK, RIGHT, Scale, Style, Svg, cut};
use crate::{
    results::{Cause, CellResult, Packets, Results, Series, Timeline, Waterfall},
    stats::spread,
    text::number,
};

/// A waterfall with more rows is drawn thin, with each label left to its row's tooltip.
const MAX_LABELLED: usize = 60;

/// A panel for each contender, all on one scale, with its description.
pub(super) fn waterfalls(results: &Results, waterfall: &Waterfall) -> Vec<(String, Svg)> {
    let Waterfall { rows, .. } = waterfall;
    let labelled = rows.len() <= MAX_LABELLED;
    let longest = rows.iter().map(|row| row.label.chars().count()).max().unwrap_or(0).min(20);
    let (left, height) = if labelled { (40.0 + 6.6 * longest as f64, 15.0) } else { (34.0, 3.0) };
    let (top, bottom) = (26.0, 26.0 + height * rows.len() as f64);
    let spans = rows.iter().flat_map(|row| row.spans.iter().flatten());
    let x = Scale::new(spans.flat_map(|span| [span.end, span.spread[1]]), false, (left, RIGHT));
    let panel = |(contender, name): (usize, &String)| {
        let ends = rows.iter().filter_map(|row| Some(row.spans[contender]?.end));
        let Some(end) = ends.reduce(f64::max) else {
            let heading = format!("{}: this trial failed", cut(name, 28));
            return (heading.clone(), Svg::panel(&heading, 24.0));
        };
        let heading = format!("{}: {} s", cut(name, 36), number(end));
        let mut svg = Svg::panel(&heading, bottom + 40.0);
        svg.x_axis(&x, top, bottom, "Time, s");
        let colour = Style::of(contender, results.contenders.len()).colour;
        for (place, row) in rows.iter().enumerate() {
            let Some(span) = row.spans[contender] else { continue };
            let (y, thick) = (top + height * (place as f64 + 0.5), (height * 0.6).max(2.0));
            let [start, first_byte, end] = [span.start, span.first_byte, span.end];
            let times = [start, first_byte, end].map(rounded);
            let tip = format!(
                "#{} {}: made at {} s, first byte at {} s, ended at {} s",
                row.number, row.label, times[0], times[1], times[2]
            );
            svg.with_tooltip(&tip, |svg| {
                if row.named {
                    svg.bar((0.0, RIGHT), y, height.max(7.0), "#f0e442", 0.6);
                }
                svg.bar((x.at(start), x.at(first_byte)), y, thick, colour, 0.3);
                svg.bar((x.at(first_byte), x.at(end)), y, thick, colour, 1.0);
                let [low, high] = span.spread.map(|time| x.at(time));
                svg.bar((low, high), y, if labelled { 1.0 } else { 0.4 }, INK, 0.8);
            });
            if labelled {
                svg.text(2.0, y, "start", &format!("#{} {}", row.number, tail(&row.label, 20)));
            } else if place % 20 == 2 {
                svg.text(2.0, y, "start", &row.number.to_string());
            }
        }
        (format!("Requests of {heading}"), svg)
    };
    results.contenders.iter().enumerate().map(panel).collect()
}

/// The end of a path tells the most.
fn tail(text: &str, most: usize) -> String {
    cut(&text.chars().rev().collect::<String>(), most).chars().rev().collect()
}

/// A cause's name, what it means, and its colour.
pub(super) fn explain(cause: Cause) -> (&'static str, &'static str, &'static str) {
    match cause {
        Cause::Radio => ("radio", "the link's own loss, which no sender can avoid", "#56b4e9"),
        Cause::Queue => {
            ("queue", "sent faster than the link carries, into a full queue", "#d55e00")
        }
        Cause::Policer => ("policer", "sent faster than a rate limit allows", "#e69f00"),
        Cause::Outage => ("outage", "sent while the link was down", "#525d6b"),
        Cause::Mtu => ("too large", "larger than the link's MTU", "#009e73"),
        Cause::Firewall => ("firewall", "UDP that a firewall or a NAT dropped", "#cc79a7"),
    }
}

fn packets(series: &Series) -> impl Iterator<Item = &Packets> {
    series.trials.iter().filter_map(|trial| trial.packets.as_ref())
}

/// The percentage of a series' packets that each cause took.
pub(super) fn shares(series: &Series) -> BTreeMap<Cause, f64> {
    let sent: u64 = packets(series).map(|packets| packets.sent).sum();
    let mut shares = BTreeMap::new();
    for (&cause, &count) in packets(series).flat_map(|packets| &packets.lost) {
        *shares.entry(cause).or_default() += 100.0 * count as f64 / sent as f64;
    }
    shares
}

/// A bar for each contender, in a piece for each cause.
pub(super) fn losses(heading: &str, cell: &CellResult) -> Svg {
    const ROW: f64 = 40.0;
    let spread = |series: &Series| {
        let lost = |p: &Packets| 100.0 * p.lost.values().sum::<u64>() as f64 / p.sent as f64;
        spread(packets(series).map(lost).collect())
    };
    let (top, bottom) = (24.0, 24.0 + ROW * cell.series.len() as f64);
    let reach = |series| [spread(series)[1], shares(series).values().sum()];
    let x = Scale::new(cell.series.iter().flat_map(reach), false, (14.0, RIGHT));
    let mut svg = Svg::panel(heading, bottom + 40.0);
    svg.x_axis(&x, top, bottom, "Packets lost, %");
    for (row, series) in cell.series.iter().enumerate() {
        let (y, shares, mut sum) = (top + ROW * row as f64 + 29.0, shares(series), 0.0);
        for (&cause, share) in &shares {
            svg.bar((x.at(sum), x.at(sum + share)), y, 12.0, explain(cause).2, 1.0);
            sum += share;
        }
        let [low, high] = spread(series);
        if high > 0.0 {
            svg.bar((x.at(low), x.at(high)), y, 1.5, INK, 1.0);
        }
        let words = match shares.iter().max_by(|a, b| a.1.total_cmp(b.1)) {
            Some((&cause, _)) if shares.len() == 1 => {
                format!("{}%, {}", number(sum), explain(cause).0)
            }
            Some((&cause, _)) => format!("{}%, mostly {}", number(sum), explain(cause).0),
            None if high.is_nan() => "no trial finished".to_owned(),
            None => "none".to_owned(),
        };
        svg.text(18.0, y - 17.0, "start", &cut(&series.contender, 26));
        svg.text(RIGHT - 4.0, y - 17.0, "end", &words);
    }
    svg
}

pub(super) fn timeline(timeline: &Timeline) -> Svg {
    let (left, top, curve, bottom) = (46.0, 46.0, 160.0, 286.0);
    let x = Scale::new([timeline.length_s].into_iter(), false, (left, RIGHT));
    let at = |bin: usize| {
        x.at(timeline.length_s * (bin as f64 + 0.5) / timeline.arrived_bytes.len() as f64)
    };
    let totals = timeline.arrived_bytes.iter().scan(0.0, |total, &bytes| {
        *total += bytes as f64 / 1e6;
        Some(*total)
    });
    let y = Scale::new(totals.clone(), false, (curve, top));
    let mut svg = Svg::panel(&timeline.subject, bottom + 40.0);
    svg.text(2.0, 29.0, "start", "Arrived, MB");
    svg.x_axis(&x, top, bottom, "Time, s");
    svg.y_axis(&y, left, RIGHT);
    svg.line(
        &totals.enumerate().map(|(bin, total)| (at(bin), y.at(total))).collect::<Vec<_>>(),
        Style::SUBJECT,
    );
    let lanes = [
        ("packets lost", &timeline.lost),
        ("packets rebuilt from repair", &timeline.repaired),
        ("requests finished", &timeline.finished),
    ];
    for (lane, (name, bins)) in (1..).zip(lanes) {
        let (base, most) =
            (curve + 42.0 * f64::from(lane), bins.iter().copied().max().unwrap_or(0));
        svg.text(left + 4.0, base - 27.0, "start", &format!("{} {name}", bins.iter().sum::<u64>()));
        svg.rule((left, base), (RIGHT, base));
        for (bin, &count) in bins.iter().enumerate().filter(|&(_, &count)| count > 0) {
            svg.tick(at(bin), base, 5.0 + 13.0 * count as f64 / most as f64);
        }
    }
    svg
}
