//! For a host that has an HTTP stack of its own, such as OkHttp or `NSURLSession`.
//!
//! Without the `tcp` feature, or with [`Builder::tcp_stack`](crate::Builder::tcp_stack), the client
//! speaks only HTTP/3, and still makes every decision. When the answer is TCP, [`Client::start`]
//! or [`ResponseBody::next`] yields a [`Handover`]. The host sends its request, and says how it
//! goes, so that discovery, switching and records cover TCP too. Those bytes never pass through
//! the client, and a request never comes back from the host.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fulmar_route::Attempt;
use http::{HeaderMap, Request, Response, StatusCode};

use crate::call::{self, Exchange};
pub use crate::call::{Route, Staged};
use crate::dialer::Dialer;
use crate::{
    Body, Client, Error, ErrorKind, Options, Origin, Protocol, Record, Resolver, ResponseBody,
    Verifier,
};

/// A connection being made. It is dropped if it is no longer needed.
pub type Connecting = Pin<Box<dyn Future<Output = io::Result<()>> + Send>>;

/// The side jobs of a host's stack. Both are called on the client's runtime, and must not block.
pub trait TcpStack: Send + Sync + 'static {
    /// Opens a connection to `origin`, to race HTTP/3 or to show that the network is up. It must
    /// be a new one, and is best kept for the request that may follow.
    ///
    /// With `None`, the default, the client opens a bare TCP connection itself, and drops it.
    fn connect(&self, origin: &Origin) -> Option<Connecting> {
        let _ = origin;
        None
    }

    /// Sends a request whose only purpose is to measure TCP: a part of a body that HTTP/3 is
    /// fetching slowly. Treat it as any handover, past all caches, and throw the bytes away.
    ///
    /// The default drops it, and then a slow HTTP/3 is never given up for being slow.
    fn measure(&self, handover: Handover) {
        drop(handover);
    }
}

/// How a request began.
#[derive(Debug)]
pub enum Started {
    /// The client carries it.
    Response(Response<ResponseBody>),
    /// The host is to send it. A streamed body has not been touched.
    Tcp(Handover),
}

/// The next part of a body.
#[derive(Debug)]
pub enum Next {
    /// Bytes, never none.
    Data(Bytes),
    /// The body is whole. [`ResponseBody::trailers`] may now have something.
    End,
    /// The host is to fetch the rest.
    Tcp(Handover),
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
    pub(crate) exchange: Box<Exchange>,
    pub(crate) attempt: Attempt,
    pub(crate) request: Box<Request<()>>,
    pub(crate) resuming: bool,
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

    /// The record so far. Its `why` says why TCP.
    pub fn record(&self) -> &Record {
        &self.exchange.record
    }

    /// For the record: the host looked up the name for this request, which took so long.
    pub fn resolved(&mut self, lookup: Duration) {
        if !self.resuming {
            self.exchange.record.dns = Some(lookup);
        }
    }

    /// For the record: the host made a connection for this request, which took so long with its TLS.
    pub fn connected(&mut self, handshake: Duration) {
        if !self.resuming {
            self.exchange.record.handshake = Some(handshake);
        }
    }

    /// For the record: the host has sent this much of the request's body, in all.
    pub fn sent(&mut self, bytes: u64) {
        self.exchange.host_sent(bytes);
    }

    /// The response's head, as it came off the wire. Returns how many bytes to drop, unreported,
    /// from the start of its body: not zero only when resuming from a server that ignores `Range`.
    pub fn response(
        &mut self,
        protocol: Protocol,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Result<u64, Error> {
        self.exchange.host_response(self.attempt, protocol, status, headers)
    }

    /// The host is about to wait for body bytes.
    pub fn waiting(&mut self) {
        self.exchange.waiting(self.attempt);
    }

    /// The host has read this many body bytes, counted before decoding.
    pub fn received(&mut self, bytes: u64) -> Result<(), Error> {
        self.exchange.host_data(self.attempt, bytes)
    }

    /// The body has ended. It is an error if it is shorter than was announced.
    pub fn finish(mut self) -> Result<(), Error> {
        self.exchange.host_finish(self.attempt)
    }

    /// The host's stack failed.
    pub fn fail(mut self, kind: ErrorKind) {
        self.exchange.end(Some(kind));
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

/// What a [`Client::scoped`] client does in its own way. The rest is as in its parent.
#[derive(Default, Clone)]
#[non_exhaustive]
pub struct Overrides {
    /// Looks up names.
    pub resolver: Option<Arc<dyn Resolver>>,
    /// Judges certificates.
    pub verifier: Option<Arc<dyn Verifier>>,
    /// Does the side jobs, if the parent's TCP leg is the host's.
    pub tcp_stack: Option<Arc<dyn TcpStack>>,
}

impl Client {
    /// Like [`send_with`](Self::send_with), but the answer may be that the host is to send it.
    pub async fn start(
        &self,
        request: Request<impl Into<Body>>,
        options: Options,
    ) -> Result<Started, Error> {
        call::start(self, request.map(Into::into), options).await
    }

    /// A client with connections and session tickets of its own, for a part of the app that has
    /// its own trust or names. State, policy and records stay shared. Keep it for reuse.
    pub fn scoped(&self, overrides: Overrides) -> Self {
        let dialer = Dialer::new(
            overrides.resolver.unwrap_or_else(|| self.dialer.resolver.clone()),
            overrides.verifier.unwrap_or_else(|| self.dialer.verifier.clone()),
            overrides.tcp_stack.or_else(|| self.dialer.stack.clone()),
        );
        Self::new(self.core.clone(), dialer)
    }
}
