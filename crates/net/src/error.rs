//! Why a connection can't start, why it ended, and why a request failed.

use std::io;

use fulmar_h3 as h3;
use fulmar_transport::SetupError;

/// Why a connection can't be started.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The name, the address or the TLS configuration is unusable.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// The system gave no socket.
    #[error("can't open a UDP socket: {0}")]
    Socket(#[from] io::Error),
}

/// Why a connection ended.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Closed {
    /// QUIC or HTTP/3 ended it.
    #[error(transparent)]
    Http3(h3::Closed),
    /// Before the server had answered, the system said that it can't be reached.
    #[error("{0}")]
    Unreachable(io::ErrorKind),
    /// The socket failed and so did a new one, or the runtime shut down.
    #[error("the UDP socket failed: {0}")]
    Socket(io::ErrorKind),
}

impl Closed {
    /// Whether the cause lies with this device's own network, and says nothing of the server.
    pub fn is_offline(&self) -> bool {
        matches!(self, Self::Unreachable(kind) if crate::socket::is_offline(*kind))
    }
}

/// Why a request failed.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    /// The fault is this request's alone.
    #[error(transparent)]
    Request(h3::Error),
    /// Its connection ended after it was sent.
    #[error("the connection ended: {0}")]
    Closed(Closed),
}

impl Error {
    /// Whether the request was never sent, or the server said that it did not process it.
    pub fn is_unprocessed(&self) -> bool {
        *self == Self::Request(h3::Error::Unprocessed)
    }
}

/// Why a body was not sent whole.
#[derive(Debug, thiserror::Error)]
pub enum SendBodyError<E> {
    /// The body itself failed. The request has been aborted.
    #[error(transparent)]
    Body(E),
    /// The peer or the connection would take no more.
    #[error(transparent)]
    Send(Error),
}
