//! What happened inside trials, small enough to keep.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Why a packet never arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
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
pub struct Packets {
    /// Lost ones included.
    pub sent: u64,
    /// Only the causes that occurred.
    pub lost: BTreeMap<Cause, u64>,
}

/// One trial from start to end. Its length is cut into equal bins.
#[derive(Debug, Serialize, Deserialize)]
pub struct Timeline {
    /// Which contender, and in which cell.
    pub subject: String,
    /// In seconds.
    pub length_s: f64,
    /// Wire bytes that arrived in each bin, in the direction of the bodies.
    pub arrived_bytes: Vec<u64>,
    /// Packets sent in each bin that never arrived.
    pub lost: Vec<u64>,
    /// Packets rebuilt from repair. A live client learns of them as each request ends.
    pub repaired: Vec<u64>,
    /// Requests that ended in each bin.
    pub finished: Vec<u64>,
}

/// The requests of a cell, in one trial of each contender.
#[derive(Debug, Serialize, Deserialize)]
pub struct Waterfall {
    /// The number of those trials.
    pub trial: usize,
    /// How many trials it was chosen from, which also give each request's spread.
    pub among: usize,
    /// How many requests the workload has. A long one has rows for only some.
    pub requests: usize,
    /// In the workload's order.
    pub rows: Vec<Row>,
}

/// One request of a [`Waterfall`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    /// From 1.
    pub number: usize,
    /// What it is, with nothing of its URL unless the user asked for that.
    pub label: String,
    /// Whether `request-time` runs to its end.
    pub named: bool,
    /// One for each contender, or none if its trial failed.
    pub spans: Vec<Option<Span>>,
}

/// When a request ran, in seconds from the trial's start.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Span {
    /// When it was made.
    pub start: f64,
    /// When its response began.
    pub first_byte: f64,
    /// When its response ended.
    pub end: f64,
    /// The 10th and the 90th percentile of its end, over the trials that finished.
    pub spread: [f64; 2],
}
