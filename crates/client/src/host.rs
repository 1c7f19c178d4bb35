//! For a host that has an HTTP stack of its own, such as OkHttp or `NSURLSession`.
//!
//! Without the `tcp` feature, or with [`Builder::tcp_stack`](crate::Builder::tcp_stack), the client
//! speaks only HTTP/3, and still makes every decision. When the answer is TCP, [`Client::start`]
//! or [`ResponseBody::next`](crate::ResponseBody::next) yields a [`Handover`]. The host sends its request, and says how it
//! goes, so that discovery, switching and records cover TCP too. Those bytes never pass through
//! the client, and a request never comes back from the host.

use std::sync::Arc;

use http::Request;

pub use crate::call::{Next, Route, Staged, Started};
use crate::dialer::Dialer;
pub use crate::handover::Handover;
pub use crate::tcp_stack::{Connecting, TcpStack};
use crate::{Body, Client, Error, Options, Resolver, Verifier, call};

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
        call::start(&self.caller, request.map(Into::into), options).await
    }

    /// Starts to find a connection for a request, and sends nothing.
    pub fn stage(
        &self,
        request: Request<impl Into<Body>>,
        options: Options,
    ) -> Result<Staged, Error> {
        Staged::new(&self.caller, request.map(Into::into), options)
    }

    /// A client with connections and session tickets of its own, for a part of the app that has
    /// its own trust or names. State, policy and records stay shared. Keep it for reuse.
    pub fn scoped(&self, overrides: Overrides) -> Self {
        let own = &self.caller.dialer;
        let dialer = Dialer::new(
            own.settings.clone(),
            overrides.resolver.unwrap_or_else(|| own.resolver.clone()),
            overrides.verifier.unwrap_or_else(|| own.verifier.clone()),
            overrides.tcp_stack.or_else(|| own.stack.clone()),
        );
        Self::new(self.caller.core.clone(), dialer)
    }
}
