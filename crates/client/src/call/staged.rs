//! A request in two steps, for a host that has work to do between choosing a connection and sending.

use std::net::SocketAddr;
use std::task::{Context, Poll, ready};

use http::{Request, Response};

use super::exchange::Step;
use super::{Exchange, Outgoing, Patience, ResponseBody};
use crate::host::Started;
use crate::{Body, Client, Error, ErrorKind, Options};

/// An HTTP/3 connection that is ready for a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The server's address.
    pub address: SocketAddr,
    /// Whether the request waited for a new connection.
    pub fresh: bool,
}

/// A request that is being routed, and is not sent until [`poll_start`](Self::poll_start).
///
/// Redirects and gzip are the host's. Dropping it cancels the request.
pub struct Staged {
    client: Client,
    request: Outgoing,
    options: Options,
    /// `None` once it has started or failed.
    exchange: Option<Box<Exchange>>,
}

impl Client {
    /// Starts to find a connection for a request, and sends nothing.
    pub fn stage(
        &self,
        request: Request<impl Into<Body>>,
        options: Options,
    ) -> Result<Staged, Error> {
        let request = Outgoing::new(request.map(Into::into))?;
        let exchange = Exchange::submit(self, &request, &options, Patience::new(&options))?;
        Ok(Staged { client: self.clone(), request, options, exchange: Some(exchange) })
    }
}

impl Staged {
    /// Waits for the router's choice: an HTTP/3 connection, in 0-RTT perhaps, or `None` for TCP.
    ///
    /// The request may still end up elsewhere, if that connection fails.
    pub fn poll_route(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Route>, Error>> {
        let route = ready!(self.exchange.as_mut().ok_or_else(over)?.poll_route(cx));
        Poll::Ready(route.inspect_err(|error| self.abort(error.kind())))
    }

    /// Replaces the request. If the new one must be routed differently, that starts again.
    pub fn amend(&mut self, request: Request<impl Into<Body>>) -> Result<(), Error> {
        let request = Outgoing::new(request.map(Into::into))?;
        let exchange = self.exchange.as_mut().ok_or_else(over)?;
        let info = |request: &Outgoing| request.info(&self.client, &self.options);
        if info(&request) == info(&self.request) {
            exchange.amend(&request)?;
        } else {
            let patience = exchange.patience.for_next_hop();
            let next = Exchange::submit(&self.client, &request, &self.options, patience)?;
            exchange.give_way_to(next);
        }
        self.request = request;
        Ok(())
    }

    /// Sends the request, and waits for the response's head or for the word to use TCP.
    pub fn poll_start(&mut self, cx: &mut Context<'_>) -> Poll<Result<Started, Error>> {
        let step = ready!(self.exchange.as_mut().ok_or_else(over)?.poll(cx));
        let exchange = self.exchange.take().ok_or_else(over)?;
        Poll::Ready(Ok(match step? {
            Step::Head(mut head) => {
                head.extensions.insert(self.request.uri.clone());
                Started::Response(Response::from_parts(head, ResponseBody::new(exchange)))
            }
            Step::Tcp(dispatch) => Started::Tcp(exchange.hand_over(&dispatch)),
            Step::Data(_) | Step::End => unreachable!("an exchange yields its head first"),
        }))
    }

    /// Ends the request, and records `kind` as the reason.
    pub fn abort(&mut self, kind: ErrorKind) {
        if let Some(mut exchange) = self.exchange.take() {
            exchange.end(Some(kind));
        }
    }
}

impl std::fmt::Debug for Staged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Staged").field("origin", &self.request.origin).finish_non_exhaustive()
    }
}

pub(super) fn over() -> Error {
    Error::new(ErrorKind::Cancelled, "the request is over")
}
