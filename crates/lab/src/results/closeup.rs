//! What happened inside trials, small enough to keep.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Why a packet never arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Cause {
    /// The link's own loss.
    Radio,
    /// A queue was full, or CoDel dropped it.
    Queue,
    /// A policer had no tokens for it.
    Policer,
    /// The link was down.
    Outage,
    /// It was too large.
    Mtu,
    /// A firewall or a NAT dropped it.
    Firewall,
}

/// The packets of a trial, both ways.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Packets {
    /// Lost ones included.
    pub(crate) sent: u64,
    /// Only the causes that occurred.
    pub(crate) lost: BTreeMap<Cause, u64>,
}

/// One trial from start to end. Its length is cut into equal bins.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Timeline {
    /// Which contender, and in which cell.
    pub(crate) subject: String,
    /// In seconds.
    pub(crate) length_s: f64,
    /// Wire bytes that arrived in each bin, in the direction of the bodies.
    pub(crate) arrived_bytes: Vec<u64>,
    /// Packets sent in each bin that never arrived.
    pub(crate) lost: Vec<u64>,
    /// Packets rebuilt from repair. A live client learns of them as each request ends.
    pub(crate) repaired: Vec<u64>,
    /// Requests that ended in each bin.
    pub(crate) finished: Vec<u64>,
}

/// The requests of a cell, in one trial of each contender.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Waterfall {
    /// The number of those trials.
    pub(crate) trial: usize,
    /// How many trials it was chosen from, which also give each request's spread.
    pub(crate) among: usize,
    /// How many requests the workload has. A long one has rows for only some.
    pub(crate) requests: usize,
    /// In the workload's order.
    pub(crate) rows: Vec<Row>,
}

/// One request of a [`Waterfall`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Row {
    /// From 1.
    pub(crate) number: usize,
    /// What it is, with nothing of its URL unless the user asked for that.
    pub(crate) label: String,
    /// Whether `request-time` runs to its end.
    pub(crate) named: bool,
    /// One for each contender, or none if its trial failed.
    pub(crate) spans: Vec<Option<Span>>,
}

/// When a request ran, in seconds from the trial's start.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Span {
    /// When it was made.
    pub(crate) start: f64,
    /// When its response began.
    pub(crate) first_byte: f64,
    /// When its response ended.
    pub(crate) end: f64,
    /// The 10th and the 90th percentile of its end, over the trials that finished.
    pub(crate) spread: [f64; 2],
}
