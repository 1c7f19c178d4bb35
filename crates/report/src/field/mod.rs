//! Field results: compares the arms of a rollout, from the request records of real installs.

mod bootstrap;
mod records;
mod tally;
mod text;

use std::{collections::BTreeMap, path::PathBuf};

use fulmar_input::InputError;
use fulmar_link::Rng;
use serde::Serialize;

use self::{
    bootstrap::Contrast,
    records::{Record, Skipped},
    tally::{CLUSTERS, Sample, Tally},
};

const VERSION: u32 = 1;
const MAX_ARMS: usize = 8;
/// Values of one dimension that are kept apart: more than there are countries.
const MAX_VALUES: usize = 256;
/// Tags that are compared without being asked for.
const MAX_TAGS: usize = 8;
/// Where values past the limit go.
const OTHER: &str = "(other)";
const USUAL: [&str; 3] = ["network", "host", "hour"];

/// What to compare.
#[derive(Debug, Default)]
pub struct Question {
    /// The arm that others are compared with. By default `tcp`, or else the first by name.
    pub baseline: Option<String>,
    /// `network`, `host`, `hour` or names of tags. By default all of them.
    pub by: Vec<String>,
    /// Compare the time to the first byte, and not to the last.
    pub first_byte: bool,
    /// Hours east of UTC, for the hour of day.
    pub utc_offset: f64,
}

/// The answer: it prints as text, and serialises as JSON.
#[derive(Debug, Serialize)]
pub struct FieldReport {
    version: u32,
    measure: &'static str,
    baseline: String,
    records: u64,
    /// Cancelled by the app, and so left out.
    cancelled: u64,
    skipped: Skipped,
    comparisons: Vec<Comparison>,
}

#[derive(Debug, Serialize)]
struct Comparison {
    arm: String,
    /// The dimension and its value, or neither for all requests.
    by: Option<String>,
    value: Option<String>,
    #[serde(flatten)]
    contrast: Contrast,
}

/// A tally for each arm, in the order of [`Tallies::arms`].
type Group = Vec<Tally>;

#[derive(Default)]
struct Tallies {
    arms: Vec<String>,
    all: Group,
    dimensions: Vec<(String, BTreeMap<String, Group>)>,
    records: u64,
    cancelled: u64,
}

impl FieldReport {
    /// Reads every file once, in memory that doesn't grow with the number of records or installs.
    pub fn new(files: &[PathBuf], question: &Question) -> Result<Self, InputError> {
        let by: Vec<_> = if question.by.is_empty() {
            USUAL.map(String::from).into()
        } else {
            question.by.clone()
        };
        let mut tallies = Tallies {
            dimensions: by.into_iter().map(|name| (name, BTreeMap::new())).collect(),
            ..Tallies::default()
        };
        let mut skipped = Skipped::default();
        for file in files {
            records::read(file, &mut skipped, |record| tallies.add(record, question))?;
        }
        let Tallies { arms, all, dimensions, records, cancelled } = tallies;
        let find = |name: &str| arms.iter().position(|arm| arm.eq_ignore_ascii_case(name));
        let baseline = match &question.baseline {
            _ if arms.is_empty() => {
                return Err(InputError::new("there are no records of finished requests"));
            }
            None => find("tcp").or_else(|| find(arms.iter().min()?)).unwrap_or(0),
            Some(name) => find(name).ok_or_else(|| {
                InputError::new(format_args!(
                    "no arm is called {name:?}; there are {}",
                    arms.join(", ")
                ))
            })?,
        };
        if let Some((name, _)) = dimensions.iter().find(|(_, groups)| groups.is_empty()) {
            return Err(InputError::new(format_args!("no record has a tag called {name:?}")));
        }
        let slices = dimensions.iter().flat_map(|(by, groups)| {
            groups.iter().map(move |(value, group)| (Some(by), Some(value), group))
        });
        let groups: Vec<_> = [(None, None, &all)].into_iter().chain(slices).collect();
        let mut others: Vec<_> =
            arms.iter().enumerate().filter(|&(arm, _)| arm != baseline).collect();
        others.sort_by_key(|&(_, name)| name);
        let (nothing, mut comparisons) = (Tally::default(), Vec::new());
        for (arm, name) in others {
            for &(by, value, group) in &groups {
                let contrast = Contrast::new(
                    group.get(baseline).unwrap_or(&nothing),
                    group.get(arm).unwrap_or(&nothing),
                );
                comparisons.push(Comparison {
                    arm: name.clone(),
                    by: by.cloned(),
                    value: value.cloned(),
                    contrast,
                });
            }
        }
        let measure = if question.first_byte { "first byte" } else { "last byte" };
        Ok(Self {
            version: VERSION,
            measure,
            baseline: arms[baseline].clone(),
            records,
            cancelled,
            skipped,
            comparisons,
        })
    }
}

impl Tallies {
    fn add(&mut self, record: &Record<'_>, question: &Question) -> Result<(), String> {
        self.records += 1;
        if record.error.as_deref() == Some("cancelled") {
            self.cancelled += 1;
            return Ok(());
        }
        let arm = self
            .arms
            .iter()
            .position(|arm| arm.eq_ignore_ascii_case(&record.arm))
            .unwrap_or(self.arms.len());
        if arm == MAX_ARMS {
            return Err(format!("there are more than {MAX_ARMS} arms"));
        } else if arm == self.arms.len() {
            self.arms.push(record.arm.to_string());
        }
        let millis = if question.first_byte { record.first_byte_ms } else { record.last_byte_ms };
        let sample = Sample {
            cluster: cluster(&record.install_id),
            millis: millis.filter(|_| record.error.is_none()),
            fell_back: record.fell_back(),
        };
        let add = |group: &mut Group| {
            group.resize_with(group.len().max(arm + 1), Tally::default);
            group[arm].add(sample);
        };
        add(&mut self.all);

        for tag in record.tags.keys().filter(|_| question.by.is_empty()) {
            if self.dimensions.len() < USUAL.len() + MAX_TAGS
                && self.dimensions.iter().all(|(name, _)| name != tag)
            {
                self.dimensions.push((tag.clone(), BTreeMap::new()));
            }
        }
        let hour = format!(
            "{:02}",
            (record.time_ms as f64 / 3.6e6 + question.utc_offset).rem_euclid(24.0) as u8
        );
        for (name, groups) in &mut self.dimensions {
            let value: &str = match (name.as_str(), record.tags.get(name)) {
                ("network", _) => &record.network,
                ("host", _) => &record.host,
                ("hour", _) => &hour,
                (_, Some(value)) => value,
                (_, None) => continue,
            };
            let value =
                if groups.len() < MAX_VALUES || groups.contains_key(value) { value } else { OTHER };
            match groups.get_mut(value) {
                Some(group) => add(group),
                None => add(groups.entry(value.to_owned()).or_default()),
            }
        }
        Ok(())
    }
}

/// FNV-1a, then mixed. It is the same everywhere, so the same files give the same report.
fn cluster(install: &str) -> usize {
    let hash = install.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    Rng::new(hash).below(CLUSTERS as u64) as usize
}
