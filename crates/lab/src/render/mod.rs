//! Results for people: tables, a page with charts, and CSV.

mod charts;
mod closeups;
mod csv;
mod finding;
mod intervals;
mod page;
mod summary;
mod svg;
mod table;

use std::{
    fmt, fs, io,
    path::{Path, PathBuf},
};

pub(crate) use table::Table;
pub use table::plain;

use crate::results::{Call, Measure, Results, Standing};

impl Results {
    /// Writes `results.json`, `results.csv`, `chart.svg` and `report.html`, and gives their paths.
    ///
    /// Each replaces its predecessor whole, so a full disk costs no earlier result.
    pub fn save(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        /// The finding is for scripts. It follows from the trials, so it is never read back.
        #[derive(serde::Serialize)]
        struct Stored<'a> {
            #[serde(flatten)]
            results: &'a Results,
            finding: String,
            verdict: Option<Call>,
        }
        let verdict = self.groups().next().and_then(|group| Some(group.verdict()?.1.call()));
        let stored = Stored { results: self, finding: self.finding(), verdict };
        let files = [
            ("results.json", serde_json::to_string_pretty(&stored)? + "\n"),
            ("results.csv", csv::trials(self)),
            ("chart.svg", charts::poster(self)),
            ("report.html", page::page(self)),
        ];
        let save = |(name, contents): (&str, String)| {
            let (draft, path) = (folder.join(format!(".{name}.new")), folder.join(name));
            fs::write(&draft, contents).and_then(|()| fs::rename(&draft, &path)).inspect_err(
                |_| {
                    let _ = fs::remove_file(&draft);
                },
            )?;
            Ok(path)
        };
        files.into_iter().map(save).collect()
    }
}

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
fn standing(standing: Standing, turn: fn(f64) -> f64) -> String {
    match standing {
        Standing::Unknown => "-".to_owned(),
        Standing::Failed => "failed".to_owned(),
        Standing::PeersFailed => "peers failed".to_owned(),
        Standing::Ratio(ratio) if turn(ratio).is_infinite() => "∞".to_owned(),
        Standing::Ratio(ratio) => number(turn(ratio)),
    }
}

/// Text that stays text in HTML and SVG.
struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        plain(self.0).chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            c => write!(f, "{c}"),
        })
    }
}
