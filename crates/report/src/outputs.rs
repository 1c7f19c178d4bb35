//! What results give those who asked for them: a verdict, tables and files.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::{
    csv,
    finding::sentences,
    page,
    results::Results,
    tables::tables,
    text::Table,
    verdict::{Call, Group},
};

impl Results {
    /// What was found: the verdict, and then whatever qualifies it.
    pub fn finding(&self) -> String {
        sentences(self).join(" ")
    }

    /// What the finding's first sentence says of the last contender. A lone one has no verdict.
    pub fn verdict(&self) -> Option<Call> {
        let first = Group::all(self).next().and_then(|group| group.verdict());
        (self.subject() > 0).then(|| first.map_or(Call::Open, |(_, contrast)| contrast.call()))
    }

    /// The number of the trial that best stands for a cell, among its first trials up to `last`.
    pub fn usual_trial(&self, cell: usize, last: usize) -> Option<usize> {
        Group::alone(self, &self.cells[cell]).usual_trial(last)
    }

    /// The run's tables, as Markdown.
    pub fn text(&self) -> String {
        tables(self).iter().map(Table::to_string).collect::<Vec<_>>().join("\n")
    }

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
        let stored = Stored { results: self, finding: self.finding(), verdict: self.verdict() };
        let files = [
            ("results.json", serde_json::to_string_pretty(&stored)? + "\n"),
            ("results.csv", csv::trials(self)),
            ("chart.svg", page::poster(self)),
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
