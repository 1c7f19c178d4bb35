//! What a driver tells the router.

use std::time::Duration;

use http::Method;

use crate::Origin;

/// Requests share connections and lookups only within a scope. A driver gives each pair of
/// resolver and certificate verifier its own.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope(pub u64);

/// What routing needs to know of a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestInfo {
    /// Whom it is for.
    pub origin: Origin,
    /// Whose connections it may use.
    pub scope: Scope,
    /// Decides about 0-RTT, retries and resuming.
    pub method: Method,
    /// Whether it has a body.
    pub has_body: bool,
    /// Whether that body can be sent only once.
    pub one_shot: bool,
    /// Whether it may carry a signature or a token, which the server could refuse later.
    pub may_expire: bool,
    /// When it may be sent again.
    pub retry: Retry,
    /// Whether HTTP/3 is barred to it, whatever its origin's mode.
    pub tcp_only: bool,
}

/// When a request is sent again after its connection was lost, though the server may have
/// processed it. A streamed body never is.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retry {
    /// If its method is idempotent (RFC 9110 §9.2.2). A POST is never run twice.
    #[default]
    IfIdempotent,
    /// Also if the server fell silent on HTTP/3 before acknowledging all of it, as when it has
    /// restarted. That is taken for a refusal, though the acknowledgement may only have been lost.
    IfUnacknowledged,
    /// Whatever its method, as suits a request with an idempotency key.
    Always,
}

/// A version of HTTP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// HTTP/1.1 or 1.0, over TCP.
    Http1,
    /// HTTP/2, over TCP.
    Http2,
    /// HTTP/3, over QUIC.
    Http3,
}

impl Protocol {
    /// The ALPN name: `http/1.1`, `h2` or `h3`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http1 => "http/1.1",
            Self::Http2 => "h2",
            Self::Http3 => "h3",
        }
    }
}

/// What went wrong, as far as it decides what happens next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// The name gave no address.
    Dns,
    /// The server refused, or can't be reached.
    Connect,
    /// The device has no route, or the system bars the app from the network.
    Offline,
    /// No handshake in time.
    ConnectTimeout,
    /// The server's certificate was not accepted.
    Certificate,
    /// Any other failure of TLS.
    Tls,
    /// No byte of the request left, and its body is untouched.
    Unsent,
    /// The server said that it did not process the request.
    Unprocessed,
    /// The connection ended or fell silent.
    Lost,
    /// It fell silent before the server had acknowledged all of the request.
    Unacknowledged,
    /// The server abandoned this request.
    Reset,
    /// The protocol cannot express the request.
    Invalid,
    /// The server broke the protocol.
    Protocol,
    /// The rest of a body was asked for, and the server no longer has that version.
    Changed,
}

impl FailureKind {
    /// Whether a request was sent, and its connection then ended or fell silent.
    pub(crate) fn is_loss(self) -> bool {
        matches!(self, Self::Lost | Self::Unacknowledged)
    }
}

/// A failure and its description.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    /// Its class.
    pub kind: FailureKind,
    /// One line for a person.
    pub detail: String,
}

impl Failure {
    /// A failure of this kind.
    pub fn new(kind: FailureKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into() }
    }
}

/// The state of a QUIC connection's path.
#[derive(Debug, Default, Clone, Copy)]
pub struct PathReport {
    /// The smoothed round-trip time.
    pub rtt: Duration,
    /// The round-trip time with no queue.
    pub min_rtt: Duration,
    /// How long the peer has been silent while a response was due.
    pub silence: Duration,
    /// Probes sent in that time.
    pub unanswered: u32,
    /// How long ago the peer was last heard.
    pub heard: Duration,
    /// How long ago the system refused to send the latest datagram, if it did.
    pub refused: Option<Duration>,
    /// Our own sending rate in bytes per second, once it is measured.
    pub send_rate: Option<u64>,
    /// The recent share of the peer's packets that did not arrive.
    pub loss: f64,
    /// How many did.
    pub received: u64,
    /// The peer offered repair, so its sender does not slow down for random loss. `None`
    /// until its settings come, when a report is due.
    pub loss_tolerant: Option<bool>,
}
