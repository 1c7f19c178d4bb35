//! The user's choices for a replay.

use std::num::NonZeroUsize;

/// What of a recording to replay, and which of its hosts can gain.
#[derive(Debug, Clone, Default, PartialEq, clap::Args)]
pub struct Replay {
    /// Replay this page of the recording, from 1 (repeats) [default: those of its first run]
    #[arg(long = "page", value_name = "N")]
    pub pages: Vec<NonZeroUsize>,
    /// A recorded host, or *.domain, that you can put behind the edge (repeats) [default: the first request's]
    #[arg(long = "edge-host", value_name = "HOST")]
    pub edge_hosts: Vec<String>,
    /// A recorded host, or *.domain, that the relay carries (repeats) [default: all]
    #[arg(long = "relay-host", value_name = "HOST")]
    pub relay_hosts: Vec<String>,
}
