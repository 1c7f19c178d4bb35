//! The words for a verdict, which sentences, tables and charts share.

use std::collections::BTreeSet;

use fulmar_input::units::Share;

use crate::{
    results::{CellResult, Measure},
    verdict::{Call, Contrast, Group},
};

/// Scripts look for these words.
pub(crate) const OPEN: &str = "too few trials";

pub(crate) fn kind(cell: &CellResult) -> &'static str {
    match (cell.settings.is_empty(), cell.stress) {
        (true, _) => "real",
        (false, true) => "stress test",
        (false, false) => "typical",
    }
}

/// The opening of a sentence about these cells.
pub(crate) fn place(group: &Group<'_>) -> String {
    let links: BTreeSet<_> =
        group.cells.iter().map(|cell| (&cell.network, &cell.settings)).collect();
    let CellResult { network, loss, settings, .. } = group.cells[0];
    let loss = if *loss > 0.0 { format!(" at {} loss", Share(*loss)) } else { String::new() };
    match (links.len(), group.is_stress()) {
        (1, _) if settings.is_empty() => format!("On {network}"),
        (1, false) => format!("On {network}{loss}, a typical network"),
        (1, true) => format!("On {network}{loss}, a stress test"),
        (count, false) => format!("On {count} typical networks"),
        (count, true) => format!("In {count} stress tests"),
    }
}

/// A shift as people say it: in per cent of the rival's value, or in the measure's own unit.
pub(crate) fn amount(shift: f64, measure: Measure) -> f64 {
    if measure.by_ratio() { 100.0 * shift.exp_m1() } else { shift }
}

/// The unit of an [`amount`], as it follows a number.
pub(crate) fn amount_unit(measure: Measure) -> &'static str {
    match measure.unit() {
        "ms" => " ms",
        "%" => " points",
        _ => "%",
    }
}

/// The words for a fall and for a rise.
pub(crate) fn directions(measure: Measure) -> [&'static str; 2] {
    match measure {
        Measure::Time | Measure::RequestTime | Measure::Startup | Measure::Setup => {
            ["sooner", "later"]
        }
        _ => ["lower", "higher"],
    }
}

/// The size of a shift, rounded by `round`: to tenths while it is small.
fn size(shift: f64, measure: Measure, round: fn(f64) -> f64) -> f64 {
    match (amount(shift, measure).abs() * 1e6).round() / 1e6 {
        small @ ..1.0 => round(small * 10.0) / 10.0,
        large => round(large),
    }
}

/// What a contrast shows, in a few words. Its interval is rounded outwards.
pub(crate) fn change(contrast: &Contrast) -> String {
    let (measure, unit) = (contrast.measure, amount_unit(contrast.measure));
    let (Some([low, high]), Call::Better | Call::Worse) = (contrast.interval, contrast.call())
    else {
        return match contrast.call() {
            Call::Level => "level".to_owned(),
            _ if contrast.mixed => "mixed".to_owned(),
            _ => OPEN.to_owned(),
        };
    };
    let [fall, rise] = directions(measure);
    let (near, far, way) = if high < 0.0 { (high, low, fall) } else { (low, high, rise) };
    match [size(near, measure, f64::floor), size(far, measure, f64::ceil)] {
        _ if near.is_infinite() => format!("far {way}"),
        [near, _] if far.is_infinite() => format!("at least {near}{unit} {way}"),
        [near, far] if near == far => format!("{near}{unit} {way}"),
        [near, far] => format!("{near} to {far}{unit} {way}"),
    }
}

/// What an open verdict has ruled out so far.
pub(crate) fn bounds(contrast: &Contrast) -> Option<String> {
    let finite = contrast.interval.filter(|interval| interval.iter().all(|end| end.is_finite()))?;
    let [low, high] = finite.map(|end| size(end, contrast.measure, f64::ceil));
    let ([fall, rise], unit) = (directions(contrast.measure), amount_unit(contrast.measure));
    Some(format!("between {low}{unit} {fall} and {high}{unit} {rise}"))
}

/// The cost in data, to end a sentence with.
pub(crate) fn price(contrast: &Contrast) -> String {
    let data = contrast.data.filter(|_| contrast.measure != Measure::WireBytes);
    match data.map(|ratio| (100.0 * (ratio - 1.0)).round()) {
        None => String::new(),
        Some(0.0) => ", for the same data".to_owned(),
        Some(more @ 0.0..) => format!(", for {more}% more data"),
        Some(less) => format!(", for {}% less data", -less),
    }
}
