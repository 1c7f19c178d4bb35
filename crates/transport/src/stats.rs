//! What a connection has measured and spent.

use std::time::Duration;

use crate::rate::Rate;

/// A connection's estimates and counters. Bytes are UDP payload.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// The smoothed round trip, or a guess before the first sample.
    pub rtt: Duration,
    /// The round trip with no queue.
    pub min_rtt: Duration,
    /// The best rate at which our recent flights crossed the link, or the pacing rate before one has.
    pub send_rate: Rate,
    /// The recent share of our packets that the path lost without being congested.
    pub loss: f64,
    /// The recent share of the peer's packets that did not arrive, mended ones included.
    pub inbound_loss: f64,
    /// The largest UDP payload known to pass.
    pub mtu: u16,
    /// Whether both ends offered repair.
    pub repair_agreed: bool,
    /// Everything sent, copies and repair included.
    pub bytes_sent: u64,
    /// Datagrams sent, copies and repair included.
    pub datagrams_sent: u64,
    /// Everything that arrived.
    pub bytes_received: u64,
    /// Datagrams that arrived.
    pub datagrams_received: u64,
    /// Our packets that did not arrive, mended ones included.
    pub packets_lost: u64,
    /// Copies sent.
    pub copies_sent: u64,
    /// Bytes of copies sent.
    pub copy_bytes_sent: u64,
    /// Repair symbols sent.
    pub repair_sent: u64,
    /// Bytes sent of repair symbols and of reports on the peer's.
    pub repair_bytes_sent: u64,
    /// Repair symbols that arrived.
    pub repair_received: u64,
    /// The peer's packets that were rebuilt from repair.
    pub packets_recovered: u64,
}
