//! Limits that a run's subject must keep.

use std::str::FromStr;

use clap::ValueEnum;
use fulmar_input::units::{Share, Size, Speed, Time};

use crate::{
    results::{CellResult, Measure, Results},
    text::with_unit,
};

/// The worst that a measure may be, as in `time=2s` or `time.p90=3s`.
#[derive(Debug, Clone, PartialEq)]
pub struct Budget {
    measure: Measure,
    /// The percentage of trials that must keep the limit.
    percentile: u8,
    /// In the measure's unit.
    limit: f64,
}

impl FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, limit) = text.split_once('=').ok_or("write it like time=2s or time.p90=3s")?;
        let (name, percentile) = name.split_once('.').unwrap_or((name, "p50"));
        let measure = Measure::from_str(name.trim(), true).map_err(|_| {
            let keys: Vec<_> = Measure::value_variants().iter().map(|known| known.key()).collect();
            format!("{name:?} is not one of {}", keys.join(", "))
        })?;
        let percentile = (percentile.trim().strip_prefix(['p', 'P']))
            .and_then(|number| number.parse().ok().filter(|number| (1..=100).contains(number)))
            .ok_or_else(|| format!("{percentile:?} is not a percentile from p1 to p100"))?;
        let limit = match measure.unit() {
            "s" => limit.parse::<Time>()?.0.as_secs_f64(),
            "ms" => limit.parse::<Time>()?.0.as_secs_f64() * 1e3,
            "%" => limit.parse::<Share>()?.0 * 100.0,
            "MB" => limit.parse::<Size>()?.0 as f64 / 1e6,
            "Mbit/s" => {
                let rate = limit.parse::<Speed>()?.0.ok_or("a budget can't be unlimited")?;
                rate.bits_per_second() as f64 / 1e6
            }
            _ => (limit.trim().parse().ok().filter(|limit| (0.0..f64::INFINITY).contains(limit)))
                .ok_or_else(|| format!("{limit:?} is not a plain number, like 1.2"))?,
        };
        Ok(Self { measure, percentile, limit })
    }
}

impl Budget {
    /// A sentence for each cell in which the subject breaks it, or has nothing to show.
    pub fn breaches(&self, results: &Results) -> Vec<String> {
        let Self { measure, percentile, limit } = *self;
        let (less, share) = (measure.less_is_better(), f64::from(percentile) / 100.0);
        let (subject, label) = (results.subject(), results.labeller());
        let what = match percentile {
            50 => format!("the median {}", measure.key()),
            _ => format!("{}.p{percentile}", measure.key()),
        };
        let breach = |cell: &CellResult| {
            let value =
                cell.series[subject].quantile(measure, if less { share } else { 1.0 - share });
            let found = match value {
                _ if (less && value <= limit) || (!less && value >= limit) => return None,
                _ if value.is_nan() => "was not measured".to_owned(),
                _ if value.is_infinite() => "is a failed trial".to_owned(),
                _ => format!("is {}", with_unit(value, measure)),
            };
            let (name, limit) = (&results.contenders[subject], with_unit(limit, measure));
            Some(format!("On {}, {what} of {name} {found}; the limit is {limit}.", label(cell)))
        };
        results.cells.iter().filter_map(breach).collect()
    }
}
