//! What a connection tells the application.

use std::time::Duration;

use crate::error::CloseReason;
use crate::stream::StreamEvent;

/// Something that happened to a connection.
#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// A server has read a client's hello. Streams open from now on, and what arrives before
    /// [`Connected`](Self::Connected) is early data.
    Accepted,
    /// The server refused 0-RTT. Every stream is gone and numbering starts again.
    /// [`Connected`](Self::Connected) follows.
    EarlyDataRejected,
    /// The handshake is complete.
    Connected,
    /// A stream changed.
    Stream(StreamEvent),
    /// A response is due and the server has gone quiet. Raised for each PING that has had a round
    /// trip and no answer. At 20% loss each way, about one in three goes unanswered by chance.
    Silent {
        /// Time since anything arrived.
        silent_for: Duration,
        /// PINGs unanswered since then.
        unanswered: u32,
    },
    /// Something arrived after [`Silent`](Self::Silent).
    Heard,
    /// The connection ended, by either end's doing. Streams can still be read until it is released.
    Closed(CloseReason),
}
