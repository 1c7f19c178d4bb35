//! The one error type.

use std::fmt;

use fulmar_route::{Failure, FailureKind};

/// What kind of thing went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A URL, a header, a setting or a document is wrong.
    Invalid,
    /// The host name gave no address.
    Dns,
    /// The server refused the connection, or can't be reached.
    Connect,
    /// The server did not answer a handshake in time.
    ConnectTimeout,
    /// The server's certificate was not accepted.
    Certificate,
    /// Any other failure of TLS.
    Tls,
    /// The request's own time ran out.
    Timeout,
    /// The server kept saying that it had not processed the request.
    Refused,
    /// The connection ended or went silent, and it was not safe to go on elsewhere. The server
    /// may have processed the request.
    ConnectionLost,
    /// The server abandoned the response.
    Reset,
    /// The server broke the protocol.
    Protocol,
    /// The transfer broke, and the server no longer has the same version of the body.
    Changed,
    /// Too many redirects, or one that leads nowhere.
    Redirect,
    /// The response's content coding is damaged.
    Decode,
    /// The request's body could not be read.
    Body,
    /// The caller gave up, or called `cancel_all`.
    Cancelled,
    /// The client was closed.
    Closed,
    /// The request must go over TCP, which is the host's to do: see [`host`](crate::host).
    NeedsTcp,
}

impl ErrorKind {
    /// The name used in records.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::Dns => "dns",
            Self::Connect => "connect",
            Self::ConnectTimeout => "connect-timeout",
            Self::Certificate => "certificate",
            Self::Tls => "tls",
            Self::Timeout => "timeout",
            Self::Refused => "refused",
            Self::ConnectionLost => "connection-lost",
            Self::Reset => "reset",
            Self::Protocol => "protocol",
            Self::Changed => "changed",
            Self::Redirect => "redirect",
            Self::Decode => "decode",
            Self::Body => "body",
            Self::Cancelled => "cancelled",
            Self::Closed => "closed",
            Self::NeedsTcp => "needs-tcp",
        }
    }
}

/// A failure. Its `Display` form is one line that names the cause.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the client is closed")
    }

    pub(crate) fn over() -> Self {
        Self::new(ErrorKind::Cancelled, "the request is over")
    }

    pub(crate) fn from_failure(failure: Failure) -> Self {
        let kind = match failure.kind {
            FailureKind::Invalid => ErrorKind::Invalid,
            FailureKind::Dns => ErrorKind::Dns,
            FailureKind::Connect | FailureKind::Offline => ErrorKind::Connect,
            FailureKind::ConnectTimeout => ErrorKind::ConnectTimeout,
            FailureKind::Certificate => ErrorKind::Certificate,
            FailureKind::Tls => ErrorKind::Tls,
            FailureKind::Unsent | FailureKind::Unprocessed => ErrorKind::Refused,
            FailureKind::Lost | FailureKind::Unacknowledged => ErrorKind::ConnectionLost,
            FailureKind::Reset => ErrorKind::Reset,
            FailureKind::Protocol => ErrorKind::Protocol,
            FailureKind::Changed => ErrorKind::Changed,
        };
        Self::new(kind, failure.detail)
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
