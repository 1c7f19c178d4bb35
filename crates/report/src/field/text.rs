//! A field report in words and tables.

use std::fmt;

use super::{
    Comparison, FieldReport,
    bootstrap::{Contrast, Estimate, MIN_INSTALLS, Statistic},
};
use crate::text::{Table, number, plain};

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.interval {
            None => f.write_str("too few"),
            Some([low, high]) => {
                write!(
                    f,
                    "{:.1} ({low:.1} to {high:.1}){}",
                    self.value,
                    if self.is_clear() { "*" } else { " " }
                )
            }
        }
    }
}

impl fmt::Display for FieldReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.comparisons.is_empty() {
            writeln!(
                f,
                "The data can't tell: every record is in one arm, {}.\n",
                plain(&self.baseline)
            )?;
        }
        for of_arm in self.comparisons.chunk_by(|a, b| a.arm == b.arm) {
            let Comparison { arm, contrast, .. } = &of_arm[0];
            writeln!(
                f,
                "{}\n\n{}",
                plain(&self.verdict(arm, contrast)),
                self.overall(arm, contrast)
            )?;
            for slices in
                of_arm[1..].chunk_by(|a, b| a.by == b.by).filter(|slices| slices.len() > 1)
            {
                self.breakdown(f, slices)?;
            }
        }
        writeln!(
            f,
            "Times are to the {}, of requests that succeeded. Intervals are 95%, resampled by install.\n\
             * marks one that leaves out zero; between equal arms, 1 in 20 does so by chance.",
            self.measure
        )?;
        write!(
            f,
            "Records: {}. Cancelled and left out: {}. Lines skipped: {}",
            self.records, self.cancelled, self.skipped.lines
        )?;
        match &self.skipped.first {
            Some(first) => writeln!(f, " (the first: {}).", plain(first)),
            None => writeln!(f, "."),
        }
    }
}

impl FieldReport {
    /// It rests on the mean alone, so that its error rate is the interval's.
    fn verdict(&self, arm: &str, contrast: &Contrast) -> String {
        let (baseline, mean) = (&self.baseline, contrast.mean());
        let verdict = match mean.interval {
            None => format!(
                "The data can't tell {arm} from {baseline}: each arm needs about {MIN_INSTALLS} installs or more."
            ),
            Some([low, high]) if !mean.is_clear() => format!(
                "The data can't tell {arm} from {baseline}: at the mean it is between {:.1}% slower and {high:.1}% faster.",
                low.abs()
            ),
            Some([low, high]) if low > 0.0 => format!(
                "{arm} is {:.1}% faster than {baseline} at the mean ({low:.1} to {high:.1}%).",
                mean.value
            ),
            Some([low, high]) => format!(
                "{arm} is {:.1}% slower than {baseline} at the mean ({:.1} to {:.1}%).",
                -mean.value, -high, -low
            ),
        };
        match contrast.added_errors {
            added if !added.is_clear() => verdict,
            added => format!(
                "{verdict} It fails {} often, which the times leave out.",
                if added.value > 0.0 { "more" } else { "less" }
            ),
        }
    }

    fn overall(&self, arm: &str, contrast: &Contrast) -> Table {
        let mut table = Table::new("All requests", [""], [&self.baseline, arm, "Reduction, %"]);
        let mut row = |name: &str, [baseline, arm]: [String; 2], last: String| {
            table.push([name.to_owned(), baseline, arm, last])
        };
        row("Requests", contrast.requests.map(|count| count.to_string()), String::new());
        for Statistic { name, baseline_ms, arm_ms, reduction } in &contrast.times {
            row(&format!("{name}, ms"), [*baseline_ms, *arm_ms].map(number), reduction.to_string());
        }
        row("Errors, %", contrast.error_rate.map(number), String::new());
        row("Fallbacks, %", contrast.fallback_rate.map(number), String::new());
        table
    }

    fn breakdown(&self, f: &mut fmt::Formatter<'_>, slices: &[Comparison]) -> fmt::Result {
        let by = slices[0].by.as_deref().unwrap_or_default();
        let shown =
            |statistic: &&Statistic| matches!(&*statistic.name, "mean" | "p50" | "p95" | "p99");
        let errors = format!("Errors, % ({})", self.baseline);
        let figures = ["Requests", "Mean", "p50", "p95", "p99", &errors, "Fallbacks, %"];
        let mut table =
            Table::new(format!("Reduction by {}, %, by {by}", slices[0].arm), [by], figures);
        let (told, untold): (Vec<_>, Vec<_>) =
            slices.iter().partition(|slice| slice.contrast.mean().interval.is_some());
        for Comparison { value, contrast, .. } in told {
            let [baseline_errors, errors] = contrast.error_rate.map(number);
            let start = [value.clone().unwrap_or_default(), contrast.requests[1].to_string()];
            let reductions = contrast
                .times
                .iter()
                .filter(shown)
                .map(|statistic| statistic.reduction.to_string());
            table.push(start.into_iter().chain(reductions).chain([
                format!("{errors} ({baseline_errors})"),
                number(contrast.fallback_rate[1]),
            ]));
        }
        if !table.is_empty() {
            writeln!(f, "{table}")?;
        }
        if !untold.is_empty() {
            writeln!(
                f,
                "Too few installs to tell in {} of {} values of {}.\n",
                untold.len(),
                slices.len(),
                plain(by)
            )?;
        }
        Ok(())
    }
}
