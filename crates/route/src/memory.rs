//! What outlives a process: alternatives per origin, and marks and measurements per network.

use std::collections::{BinaryHeap, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

use crate::discovery::{Alternative, MAX_ALTERNATIVES};
use crate::policy::Versioned;
use crate::time::Backoff;
use crate::{Quality, Time};

const VERSION: u64 = 1;
const MAX_ORIGINS: usize = 256;
const MAX_NETWORKS: usize = 32;
const MAX_PATHS: usize = 512;
/// Trades one wasted handshake against how late a newly deployed edge is found.
const NO_EDGE_FOR: Duration = Duration::from_secs(86_400);

/// Why stored state could not be read.
#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    /// A later release wrote it. It should be left as it is.
    #[error("it has version {0}, and only {VERSION} is known")]
    Newer(u64),
    /// It can be replaced.
    #[error("it is damaged: {0}")]
    Damaged(String),
}

/// Everything that a router has learnt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    version: u64,
    install_id: String,
    /// By `host:port`.
    pub(crate) origins: Table<Vec<Alternative>, MAX_ORIGINS>,
    /// By the network's key.
    pub(crate) networks: Table<NetworkNotes, MAX_NETWORKS>,
    /// By both, with a space between.
    pub(crate) paths: Table<PathNotes, MAX_PATHS>,
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NetworkNotes {
    /// TCP won the last race here, and no QUIC handshake has succeeded since.
    pub(crate) udp_doubtful: bool,
    pub(crate) quality: Quality,
}

impl NetworkNotes {
    /// Whether it has carried a download, and lately shown no loss to speak of.
    pub(crate) fn is_clean(&self) -> bool {
        self.quality.download_rate().is_some() && self.quality.loss().is_some_and(|it| it < 0.001)
    }
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PathNotes {
    pub(crate) hint: Option<PathHint>,
    /// Whether the server was a Fulmar edge, and when that was seen.
    pub(crate) identity: Option<(bool, Time)>,
    /// HTTP/3 failed where TCP worked.
    pub(crate) broken: Backoff,
    /// TCP won a comparison.
    pub(crate) tcp_faster: Backoff,
    /// HTTP/3 won one, so there is no need for another yet.
    pub(crate) settled: Backoff,
    /// What HTTP/3 delivered at the last comparison, in bytes per second.
    pub(crate) quic_rate: u64,
}

impl PathNotes {
    /// Whether the server was a Fulmar edge when last seen. `None` if it never was.
    pub(crate) fn was_edge(&self) -> Option<bool> {
        self.identity.map(|(is_edge, _)| is_edge)
    }

    /// Whether it has lately been seen to be some other server.
    pub(crate) fn is_no_edge(&self, now: Time) -> bool {
        matches!(self.identity, Some((false, seen)) if (seen..seen + NO_EDGE_FOR).contains(&now))
    }
}

/// What the last QUIC connection to an origin on this network measured.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PathHint {
    rtt_us: u32,
    send_rate: Option<u64>,
    loss_ppm: u32,
}

impl PathHint {
    pub(crate) fn new(rtt: Duration, send_rate: Option<u64>, loss: f64) -> Self {
        let rtt_us = u32::try_from(rtt.as_micros()).unwrap_or(u32::MAX);
        Self { rtt_us, send_rate, loss_ppm: (loss * 1e6) as u32 }
    }

    /// The round-trip time, between a millisecond and three seconds whatever the file said.
    pub fn rtt(&self) -> Duration {
        Duration::from_micros(self.rtt_us.clamp(1_000, 3_000_000).into())
    }

    /// The client's sending rate, in bytes per second.
    pub fn send_rate(&self) -> Option<u64> {
        self.send_rate.filter(|&rate| rate > 0)
    }

    /// The share of packets lost, up to a half.
    pub fn loss(&self) -> f64 {
        f64::from(self.loss_ppm.min(500_000)) / 1e6
    }
}

impl Memory {
    /// The longest file, in bytes. Full tables of the longest names take about half of it.
    pub const MAX_LEN: usize = 2 * 1024 * 1024;

    /// The memory of a fresh install. `install_id` should be random.
    pub fn new(install_id: String) -> Self {
        Self {
            version: VERSION,
            install_id,
            origins: Table::default(),
            networks: Table::default(),
            paths: Table::default(),
        }
    }

    /// Reads what [`Self::to_json`] wrote.
    pub fn parse(json: &[u8]) -> Result<Self, MemoryError> {
        if json.len() > Self::MAX_LEN {
            return Err(MemoryError::Damaged(format!("longer than {} bytes", Self::MAX_LEN)));
        }
        let json = crate::without_bom(json);
        let damaged = |error: serde_json::Error| MemoryError::Damaged(error.to_string());
        let Versioned { version } = serde_json::from_slice(json).map_err(damaged)?;
        if version > VERSION {
            return Err(MemoryError::Newer(version));
        }
        let stored: Self = serde_json::from_slice(json).map_err(damaged)?;
        if !(1..=64).contains(&stored.install_id.len()) {
            return Err(MemoryError::Damaged("it has no usable install ID".into()));
        }
        let mut memory = Self::new(stored.install_id.clone());
        memory.merge(stored);
        for entry in memory.origins.0.values_mut() {
            entry.value.truncate(MAX_ALTERNATIVES);
        }
        Ok(memory)
    }

    /// The stored form.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("every key is a string")
    }

    /// Takes in what another process learnt. For each entry the later writer wins.
    pub fn merge(&mut self, other: Self) {
        self.origins.merge(other.origins);
        self.networks.merge(other.networks);
        self.paths.merge(other.paths);
    }

    /// The random name of this install.
    pub fn install_id(&self) -> &str {
        &self.install_id
    }
}

/// A map that keeps the `MAX` entries that were written last.
#[derive(Debug, Default, Clone, PartialEq, Deserialize)]
#[serde(transparent)]
pub(crate) struct Table<T, const MAX: usize>(HashMap<String, Entry<T>>);

/// In the order of the keys, so that equal memories are equal files.
impl<T: Serialize, const MAX: usize> Serialize for Table<T, MAX> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let keys = self.0.keys().collect::<BinaryHeap<_>>().into_sorted_vec();
        serializer.collect_map(keys.into_iter().map(|key| (key, &self.0[key])))
    }
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
struct Entry<T> {
    updated: Time,
    value: T,
}

impl<T: Default, const MAX: usize> Table<T, MAX> {
    pub(crate) fn get(&self, key: &str) -> Option<&T> {
        self.0.get(key).map(|entry| &entry.value)
    }

    pub(crate) fn edit(&mut self, key: &str, now: Time) -> &mut T {
        if !self.0.contains_key(key) {
            self.shrink_to(MAX - 1);
        }
        let entry = self.0.entry(key.to_owned()).or_default();
        // Later than what it replaces even if the clock was set back, or a merge would undo it.
        entry.updated = now.max(entry.updated + Duration::from_micros(1));
        &mut entry.value
    }

    fn merge(&mut self, other: Self) {
        for (key, theirs) in other.0 {
            if self.0.get(&key).is_none_or(|ours| ours.updated < theirs.updated) {
                self.0.insert(key, theirs);
                self.shrink_to(MAX);
            }
        }
    }

    fn shrink_to(&mut self, len: usize) {
        while self.0.len() > len {
            // The key settles a tie, so that a simulation repeats.
            let ages = self.0.iter().map(|(key, entry)| (entry.updated, key));
            let Some((_, oldest)) = ages.min() else { break };
            self.0.remove(&oldest.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::discovery::Target;

    fn at(seconds: u64) -> Time {
        Time::from_unix(Duration::from_secs(seconds))
    }

    #[test]
    fn a_table_evicts_and_is_written_the_same_way_every_time() {
        let mut table = Table::<u8, 4>::default();
        for key in ["e", "a", "d", "b", "f", "c"] {
            table.edit(key, at(1));
        }
        let json = serde_json::to_string(&table).unwrap();
        assert_eq!(
            json.split('"').filter(|it| matches!(it.as_bytes(), [b'a'..=b'z'])).collect::<String>(),
            "cdef"
        );
    }

    #[test]
    fn a_merge_keeps_both_sides_news_and_the_later_of_two_writes() {
        let (mut ours, mut theirs) = (Memory::new("a".into()), Memory::new("b".into()));
        ours.paths.edit("ours", at(1)).quic_rate = 1;
        ours.paths.edit("both", at(1)).quic_rate = 2;
        theirs.paths.edit("both", at(2)).quic_rate = 3;
        theirs.paths.edit("theirs", at(0)).quic_rate = 4;
        ours.merge(Memory::parse(&theirs.to_json()).unwrap());
        let rates = ["ours", "both", "theirs"].map(|key| ours.paths.get(key).unwrap().quic_rate);
        assert_eq!((rates, ours.install_id()), ([1, 3, 4], "a"));
    }

    #[test]
    fn full_tables_drop_their_oldest_entries_and_fit_the_file_limit() {
        let mut memory = Memory::new("a".into());
        let name = |n: u64| format!("{n:0>280}");
        for n in 0..2000 {
            let target = Target { host: name(n), port: 443 };
            let alternative = Alternative { target, expires: at(n), network: Some("n".repeat(20)) };
            *memory.origins.edit(&name(n), at(n)) = vec![alternative; MAX_ALTERNATIVES];
            memory.paths.edit(&name(n), at(n));
        }
        assert_eq!((memory.origins.0.len(), memory.paths.0.len()), (MAX_ORIGINS, MAX_PATHS));
        assert!(memory.paths.get(&name(1999)).is_some() && memory.paths.get(&name(0)).is_none());
        assert_eq!(Memory::parse(&memory.to_json()).unwrap(), memory);
    }

    #[test]
    fn a_cut_file_is_damaged_and_a_newer_one_is_not() {
        let json = Memory::new("a".into()).to_json();
        for cut in 0..json.len() {
            assert!(matches!(Memory::parse(&json[..cut]), Err(MemoryError::Damaged(_))));
        }
        assert!(matches!(Memory::parse(br#"{"version": 2}"#), Err(MemoryError::Newer(2))));
    }
}
