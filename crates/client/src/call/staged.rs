//! A request in two steps, for a host that has work to do between choosing a connection and sending.

use std::task::{Context, Poll, ready};

use http::{Request, Response};

use super::caller::Caller;
use super::exchange::{Exchange, Route, Step};
use super::hosted::hand_over;
use super::outgoing::Outgoing;
use super::patience::Patience;
use super::response::{ResponseBody, Started};
use crate::{Body, Error, ErrorKind, Options};

/// A request that is being routed, and is not sent until [`poll_start`](Self::poll_start).
///
/// Redirects and gzip are the host's. Dropping it cancels the request.
pub struct Staged {
    caller: Caller,
    request: Outgoing,
    options: Options,
    /// `None` once it has started or failed.
    exchange: Option<Box<Exchange>>,
}

impl Staged {
    pub(crate) fn new(
        caller: &Caller,
        request: Request<Body>,
        options: Options,
    ) -> Result<Self, Error> {
        let request = Outgoing::new(request)?;
        let exchange = Exchange::submit(caller, &request, &options, Patience::new(&options))?;
        Ok(Self { caller: caller.clone(), request, options, exchange: Some(exchange) })
    }

    /// Waits for the router's choice: an HTTP/3 connection, in 0-RTT perhaps, or `None` for TCP.
    ///
    /// The request may still end up elsewhere, if that connection fails.
    pub fn poll_route(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Route>, Error>> {
        let route = ready!(self.exchange.as_mut().ok_or_else(Error::over)?.poll_route(cx));
        Poll::Ready(route.inspect_err(|error| self.abort(error.kind())))
    }

    /// Replaces the request. If the new one must be routed differently, that starts again.
    pub fn amend(&mut self, request: Request<impl Into<Body>>) -> Result<(), Error> {
        let request = Outgoing::new(request.map(Into::into))?;
        let exchange = self.exchange.as_mut().ok_or_else(Error::over)?;
        let info = |request: &Outgoing| request.info(&self.caller, &self.options);
        if info(&request) == info(&self.request) {
            exchange.amend(&request)?;
        } else {
            let patience = exchange.patience.for_next_hop();
            let next = Exchange::submit(&self.caller, &request, &self.options, patience)?;
            exchange.give_way_to(next);
        }
        self.request = request;
        Ok(())
    }

    /// Sends the request, and waits for the response's head or for the word to use TCP.
    pub fn poll_start(&mut self, cx: &mut Context<'_>) -> Poll<Result<Started, Error>> {
        let step = ready!(self.exchange.as_mut().ok_or_else(Error::over)?.poll(cx));
        let exchange = self.exchange.take().ok_or_else(Error::over)?;
        Poll::Ready(Ok(match step? {
            Step::Head(mut head) => {
                head.extensions.insert(self.request.uri.clone());
                Started::Response(Response::from_parts(head, ResponseBody::new(exchange)))
            }
            Step::Tcp(dispatch) => Started::Tcp(hand_over(exchange, &dispatch)),
            Step::Data(_) | Step::End => unreachable!("an exchange yields its head first"),
        }))
    }

    /// When the server last acknowledged some of the request's body over HTTP/3. A host that keeps
    /// its own timeouts asks when one runs out, since a body may still be crossing a slow link.
    pub fn last_uptake(&self) -> Option<std::time::Instant> {
        self.exchange.as_ref()?.last_uptake()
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
