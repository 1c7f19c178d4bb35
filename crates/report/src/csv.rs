//! One row for each trial.

use clap::ValueEnum;

use crate::results::{Measure, Results};

pub(crate) fn trials(results: &Results) -> String {
    let measures = Measure::value_variants();
    let keys: Vec<_> = measures.iter().map(|measure| measure.key()).collect();
    let mut csv =
        format!("network,workload,rtt-ms,loss,contender,trial,error,{}\r\n", keys.join(","));
    for cell in &results.cells {
        let place = format!(
            "{},{},{},{}",
            text(&cell.network),
            text(&cell.workload),
            cell.rtt_ms,
            cell.loss
        );
        for series in &cell.series {
            for trial in &series.trials {
                let error = trial.error.as_deref().map(text).unwrap_or_default();
                let value =
                    |measure| trial.values.get(measure).map(f64::to_string).unwrap_or_default();
                let values = measures.iter().map(value).collect::<Vec<_>>().join(",");
                csv += &format!(
                    "{place},{},{},{error},{values}\r\n",
                    text(&series.contender),
                    trial.number
                );
            }
        }
    }
    csv
}

/// Quotes as RFC 4180 does. An apostrophe keeps a spreadsheet from running the text as a formula.
fn text(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("\"{guard}{}\"", text.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_is_never_a_formula() {
        assert_eq!(super::text("=cmd(\"a\",1)"), "\"'=cmd(\"\"a\"\",1)\"");
    }
}
