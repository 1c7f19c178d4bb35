//! What a connection tells the application.

use fulmar_transport::CloseReason;
use http::Request;

use crate::error::Violation;

/// Names a request and its response on one connection. It stays the same if the request moves to
/// another stream after rejected 0-RTT.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub(crate) u64);

/// Something that happened to a connection. Events are edges, so act until blocked.
#[derive(Debug)]
pub enum Event {
    /// A server has read a client's hello. Requests in early data may follow.
    Accepted,
    /// The handshake is complete.
    Connected,
    /// A client sent this request. Its body, if any, may be readable already.
    Request(RequestId, Box<Request<()>>),
    /// [`Connection::read`](crate::Connection::read) may give a part or an error.
    Readable(RequestId),
    /// [`Connection::is_writable`](crate::Connection::is_writable) may now be true, or an error.
    Writable(RequestId),
    /// The server takes no more requests on this connection.
    GoAway,
    /// The connection ended. What had arrived can be read until it is released.
    Closed(Closed),
}

/// Why a connection ended.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Closed {
    /// Either end closed it, or QUIC failed.
    #[error(transparent)]
    Transport(CloseReason),
    /// This end closed it for something that the peer did.
    #[error(transparent)]
    Violation(Violation),
}
