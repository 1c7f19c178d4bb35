//! Why a connection can't start, and why it ended.

use std::net::SocketAddr;

/// Why a connection or a listener can't be set up.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SetupError {
    /// TLS can't use the name.
    #[error("{0:?} is not a valid server name")]
    ServerName(String),
    /// The address is unspecified, or its port is 0.
    #[error("{0} can't be connected to")]
    Address(SocketAddr),
    /// The TLS configuration can't serve QUIC.
    #[error("the TLS configuration doesn't suit QUIC: {0}")]
    Tls(&'static str),
    /// The endpoint can't take another connection.
    #[error("no connection ID is left")]
    Exhausted,
}

/// Why a connection ended.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum CloseReason {
    /// This end closed it.
    #[error("closed")]
    Local,
    /// The peer's application closed it.
    #[error("closed by the peer with code {code:#x} {reason:?}")]
    Application {
        /// The application protocol's code.
        code: u64,
        /// The peer's words.
        reason: String,
    },
    /// The peer's transport closed it.
    #[error("aborted by the peer with QUIC code {code:#x} {reason:?}")]
    Aborted {
        /// The code from RFC 9000 §20.1; 0x100 to 0x1ff are TLS alerts.
        code: u64,
        /// The peer's words.
        reason: String,
    },
    /// The server would not take the connection.
    #[error("refused by the server")]
    Refused,
    /// TLS failed at this end, as it does for a bad certificate.
    #[error(transparent)]
    Tls(rustls::Error),
    /// The peer broke the protocol.
    #[error("QUIC protocol error: {0}")]
    Protocol(String),
    /// The peer speaks no version of ours.
    #[error("the peer doesn't speak QUIC version 1")]
    VersionMismatch,
    /// The peer has forgotten the connection (RFC 9000 §10.3).
    #[error("reset by the peer")]
    Reset,
    /// Nothing arrived for the idle timeout.
    #[error("timed out")]
    TimedOut,
}
