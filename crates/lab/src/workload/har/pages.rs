//! Picks the pages of a recording that make one run.

use std::{collections::HashMap, num::NonZeroUsize};

use super::entry::Entry;

/// The pages of a recording, numbered from 0 as they began.
#[derive(Debug)]
pub(super) struct Pages {
    /// The page of each entry.
    pub(super) of_entries: Vec<usize>,
    count: usize,
    /// The pages before the first page is loaded again.
    first_run: usize,
}

impl Pages {
    /// From entries in the order of their starts. One that names no page belongs to the latest.
    pub(super) fn new<'a>(entries: impl Iterator<Item = &'a Entry>) -> Self {
        let (mut numbers, mut urls, mut of_entries) = (HashMap::new(), Vec::new(), Vec::new());
        for entry in entries {
            let name = Some(&entry.pageref).filter(|name| !name.is_null() && *name != "");
            let latest = urls.len().saturating_sub(1);
            of_entries.push(name.map_or(latest, |name| {
                *numbers.entry(name.to_string()).or_insert_with(|| {
                    urls.push(entry.url().split(['?', '#']).next());
                    urls.len() - 1
                })
            }));
        }
        let count = urls.len().max(1);
        let first_run = (1..count).find(|&page| urls[page] == urls[0]).unwrap_or(count);
        Self { of_entries, count, first_run }
    }

    /// The pages that are `wanted`, which count from 1, or else those of the first run.
    pub(super) fn pick(&self, wanted: &[NonZeroUsize]) -> Result<Vec<usize>, String> {
        if let Some(page) = wanted.iter().find(|page| page.get() > self.count) {
            return Err(format!("it has no page {page}; its last is page {}", self.count));
        }
        let mut picked: Vec<_> = wanted.iter().map(|page| page.get() - 1).collect();
        picked.sort_unstable();
        picked.dedup();
        Ok(if picked.is_empty() { (0..self.first_run).collect() } else { picked })
    }

    /// Says what was picked, if there was a choice.
    pub(super) fn describe(&self, picked: &[usize]) -> Option<String> {
        let numbers: Vec<_> = picked.iter().map(|page| (page + 1).to_string()).collect();
        let which = match numbers.len() {
            all if all == self.count => "All are".to_owned(),
            1 => format!("Page {} is", numbers[0]),
            _ => format!("Pages {} are", numbers.join(", ")),
        };
        let again = match self.first_run < self.count {
            true => format!(", and page {} begins another run", self.first_run + 1),
            false => String::new(),
        };
        let count = self.count;
        (count > 1)
            .then(|| format!("It has {count} pages{again}. {which} replayed; --page N picks one."))
    }
}
