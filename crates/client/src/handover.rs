//! A request in the hands of a host's own stack.

use std::time::Duration;

use http::{HeaderMap, Request, StatusCode};

use crate::{Error, ErrorKind, Protocol, Record};

/// The client's end of a handover. It hears how the request goes.
pub(crate) trait Follower: std::any::Any + Send + Sync {
    fn record(&self) -> &Record;
    fn record_mut(&mut self) -> &mut Record;
    fn sent(&mut self, bytes: u64);
    fn response(
        &mut self,
        protocol: Protocol,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Result<u64, Error>;
    fn waiting(&mut self);
    fn received(&mut self, bytes: u64) -> Result<(), Error>;
    fn finish(&mut self) -> Result<(), Error>;
    fn fail(&mut self, kind: ErrorKind);
}

/// A request that the host's stack is to send.
///
/// Call [`response`](Self::response), then [`waiting`](Self::waiting) and
/// [`received`](Self::received) around each read, then [`finish`](Self::finish) or
/// [`fail`](Self::fail). Dropping it records a cancellation. No call blocks. Redirects and timeouts
/// are the host's from here on.
///
/// When [`is_resuming`](Self::is_resuming), an error from any call must fail the transfer.
/// Otherwise it only means that the client has stopped listening.
pub struct Handover {
    pub(crate) follower: Box<dyn Follower>,
    pub(crate) request: Box<Request<()>>,
    pub(crate) resuming: bool,
    pub(crate) tunnel: Option<u64>,
}

impl Handover {
    /// What to send. After a redirect it is not what the caller gave, and when resuming it has
    /// `Range` and `If-Range`.
    pub fn request(&self) -> &Request<()> {
        &self.request
    }

    /// Whether it asks for the rest of a body. If so, the response must not be decoded or cached.
    pub fn is_resuming(&self) -> bool {
        self.resuming
    }

    /// The connection from `TcpStack::connect_relayed` to send it on, or `None` to go directly.
    #[doc(hidden)]
    pub fn tunnel(&self) -> Option<u64> {
        self.tunnel
    }

    /// The record so far. Its `why` says why TCP.
    pub fn record(&self) -> &Record {
        self.follower.record()
    }

    /// For the record: the host looked up the name for this request, which took so long.
    pub fn resolved(&mut self, lookup: Duration) {
        if !self.resuming {
            self.follower.record_mut().dns = Some(lookup);
        }
    }

    /// For the record: the host made a connection for this request, which took so long with its TLS.
    pub fn connected(&mut self, handshake: Duration) {
        if !self.resuming {
            self.follower.record_mut().handshake = Some(handshake);
        }
    }

    /// For the record: the host has sent this much of the request's body, in all.
    pub fn sent(&mut self, bytes: u64) {
        self.follower.sent(bytes);
    }

    /// The response's head, as it came off the wire. Returns how many bytes to drop, unreported,
    /// from the start of its body: not zero only when resuming from a server that ignores `Range`.
    pub fn response(
        &mut self,
        protocol: Protocol,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Result<u64, Error> {
        self.follower.response(protocol, status, headers)
    }

    /// The host is about to wait for body bytes.
    pub fn waiting(&mut self) {
        self.follower.waiting();
    }

    /// The host has read this many body bytes, counted before decoding.
    pub fn received(&mut self, bytes: u64) -> Result<(), Error> {
        self.follower.received(bytes)
    }

    /// The body has ended. It is an error if it is shorter than was announced.
    pub fn finish(mut self) -> Result<(), Error> {
        self.follower.finish()
    }

    /// The host's stack failed.
    pub fn fail(mut self, kind: ErrorKind) {
        self.follower.fail(kind);
    }

    pub(crate) fn decline(self) -> Error {
        let why = self.record().why.map_or("", |why| why.as_str());
        let message =
            format!("the request must go over TCP ({why}), and this client has no TCP leg");
        self.fail(ErrorKind::NeedsTcp);
        Error::new(ErrorKind::NeedsTcp, message)
    }
}

impl std::fmt::Debug for Handover {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Handover").field("record", self.record()).finish_non_exhaustive()
    }
}
