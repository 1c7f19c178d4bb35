//! Numbers as people read them.

use crate::results::{Measure, Standing};

/// A figure to three or so digits. Infinity is a failure, and NaN is nothing.
pub(crate) fn number(value: f64) -> String {
    match value.abs() {
        size if size.is_nan() => "-".to_owned(),
        f64::INFINITY => "failed".to_owned(),
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        size if size > 0.0 && size < 0.1 => format!("{value:.3}"),
        _ => format!("{value:.2}"),
    }
}

pub(crate) fn with_unit(value: f64, measure: Measure) -> String {
    match measure.unit() {
        unit @ ("" | "%") => format!("{}{unit}", number(value)),
        unit => format!("{} {unit}", number(value)),
    }
}

/// A standing in words, or else its ratio after `turn`.
pub(crate) fn standing(standing: Standing, turn: fn(f64) -> f64) -> String {
    match standing {
        Standing::Unknown => "-".to_owned(),
        Standing::Failed => "failed".to_owned(),
        Standing::PeersFailed => "peers failed".to_owned(),
        Standing::Ratio(ratio) if turn(ratio).is_infinite() => "∞".to_owned(),
        Standing::Ratio(ratio) => number(turn(ratio)),
    }
}
