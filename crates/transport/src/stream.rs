//! Streams: what an application protocol sees of a connection.

use std::fmt;

use bytes::Bytes;

/// Which end of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The end that connected.
    Client,
    /// The end that accepted.
    Server,
}

impl Side {
    pub(crate) fn peer(self) -> Self {
        if self == Self::Client { Self::Server } else { Self::Client }
    }
}

/// Which ways a stream carries data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dir {
    /// Both ways.
    Bi,
    /// Only from the end that opened it.
    Uni,
}

/// A stream's number on the wire (RFC 9000 §2.1).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub u64);

impl StreamId {
    /// The end that opened the stream.
    pub fn opener(self) -> Side {
        if self.0 & 1 == 0 { Side::Client } else { Side::Server }
    }

    /// Which ways the stream carries data.
    pub fn dir(self) -> Dir {
        if self.0 & 2 == 0 { Dir::Bi } else { Dir::Uni }
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stream {}", self.0)
    }
}

/// A change in a stream. Events are edges: each is raised once, so act until blocked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StreamEvent {
    /// The peer opened this stream. It may be readable already.
    Opened(StreamId),
    /// Data, the stream's end or a reset may be waiting.
    Readable(StreamId),
    /// A write that was blocked may now succeed.
    Writable(StreamId),
    /// The peer acknowledged the whole stream, its end included.
    Delivered(StreamId),
    /// The peer asked us to stop sending, with this code.
    Stopped(StreamId, u64),
    /// [`Quic::open`] may succeed again.
    Available(Dir),
}

/// Why a read gave no data.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// Wait for [`StreamEvent::Readable`].
    #[error("no data yet")]
    Blocked,
    /// The peer abandoned the stream with this code.
    #[error("reset by the peer with code {0:#x}")]
    Reset(u64),
    /// The stream was read to its end, stopped, or never opened.
    #[error("the stream is closed")]
    Closed,
}

/// Why a write took no data.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    /// Wait for [`StreamEvent::Writable`].
    #[error("blocked by flow control")]
    Blocked,
    /// The peer asked us to stop, with this code.
    #[error("stopped by the peer with code {0:#x}")]
    Stopped(u64),
    /// The stream was finished, reset, or never opened.
    #[error("the stream is closed")]
    Closed,
}

/// The part of a connection that HTTP/3 needs. Tests implement it in memory.
pub trait Quic {
    /// Opens a stream, unless the peer's limit is reached or not yet known.
    fn open(&mut self, dir: Dir) -> Option<StreamId>;

    /// Takes up to `max` bytes in order, or `None` at the end. Reading returns flow credit.
    fn read(&mut self, id: StreamId, max: usize) -> Result<Option<Bytes>, ReadError>;

    /// Takes from the front of `data` as much as flow control allows, without copying.
    ///
    /// Succeeds only when `data` is left empty.
    fn write(&mut self, id: StreamId, data: &mut Bytes) -> Result<(), WriteError>;

    /// Like [`write`](Self::write), but a full send buffer doesn't stop it. So the caller must
    /// limit what each stream writes this way.
    fn write_past_buffer(&mut self, id: StreamId, data: &mut Bytes) -> Result<(), WriteError> {
        self.write(id, data)
    }

    /// Ends the sending half after what was written.
    fn finish(&mut self, id: StreamId) -> Result<(), WriteError>;

    /// Abandons the sending half. Does nothing if it is closed.
    fn reset(&mut self, id: StreamId, code: u64);

    /// Asks the peer to stop sending, and discards what it sent. Does nothing if closed.
    fn stop(&mut self, id: StreamId, code: u64);

    /// Streams of higher `priority` are sent first. Among equals, `incremental` ones take turns
    /// and the others go one by one. The default is 0, not incremental.
    fn set_priority(&mut self, id: StreamId, priority: i32, incremental: bool);

    /// Tells a server that this stream is a tunnel. It has no end to wait for, so keeping the
    /// connection alive is left to the client. And nothing in it can overtake, so from now on the
    /// send buffer is kept short.
    fn mark_tunnel(&mut self, _id: StreamId) {}

    /// Closes the connection with an application error code.
    fn close(&mut self, code: u64, reason: &str);

    /// The value of the repair setting to send to the peer, if any.
    fn repair_offer(&self) -> Option<u64>;

    /// Hands over the repair setting from the peer's SETTINGS, or its absence.
    fn set_peer_repair_offer(&mut self, offer: Option<u64>);
}
