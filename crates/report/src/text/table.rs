//! A table of text, for a terminal or a page.

use std::fmt;

use super::escape::{Escaped, plain};

/// Columns of labels, then columns of figures.
#[derive(Debug)]
pub(crate) struct Table {
    caption: String,
    head: Vec<String>,
    labels: usize,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn new(
        caption: impl Into<String>,
        labels: impl IntoIterator<Item: Into<String>>,
        figures: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        let mut head: Vec<String> = labels.into_iter().map(Into::into).collect();
        let labels = head.len();
        head.extend(figures.into_iter().map(Into::into));
        Self { caption: caption.into(), head, labels, rows: Vec::new() }
    }

    pub(crate) fn push(&mut self, row: impl IntoIterator<Item = String>) {
        self.rows.push(row.into_iter().collect());
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(crate) fn html(&self) -> String {
        let row = |cells: &[String], tag: &str| {
            let cell = |(column, text): (usize, &String)| {
                let class = if column < self.labels { "" } else { " class=\"n\"" };
                format!("<{tag}{class}>{}</{tag}>", Escaped(text))
            };
            format!("<tr>{}</tr>\n", cells.iter().enumerate().map(cell).collect::<String>())
        };
        let body: String = self.rows.iter().map(|cells| row(cells, "td")).collect();
        let (caption, head) = (Escaped(&self.caption), row(&self.head, "th"));
        format!(
            "<h3>{caption}</h3><div class=\"scroll\" tabindex=\"0\"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>"
        )
    }
}

/// Aligned Markdown, which reads as well in a terminal as in a pull request.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = [&self.head].into_iter().chain(&self.rows);
        let lines: Vec<Vec<_>> = lines
            .map(|row| row.iter().map(|text| plain(text).replace('|', "\\|")).collect())
            .collect();
        let width =
            |column: usize| lines.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.head.len()).map(width).collect();
        writeln!(f, "{}\n", plain(&self.caption))?;
        for (number, row) in lines.iter().enumerate() {
            for (column, (text, &width)) in row.iter().zip(&widths).enumerate() {
                let pad = " ".repeat(width - text.chars().count());
                if column < self.labels {
                    write!(f, "| {text}{pad} ")?
                } else {
                    write!(f, "| {pad}{text} ")?
                }
            }
            writeln!(f, "|")?;
            if number == 0 {
                for (column, &width) in widths.iter().enumerate() {
                    write!(
                        f,
                        "|{}{}",
                        "-".repeat(width + 1),
                        if column < self.labels { '-' } else { ':' }
                    )?;
                }
                writeln!(f, "|")?;
            }
        }
        Ok(())
    }
}
