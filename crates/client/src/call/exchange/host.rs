//! What a host does to an exchange: hold it back, amend it, or carry it on its own stack.

use std::sync::Arc;
use std::task::{Context, Poll};

use fulmar_route::{Attempt, Dispatch, Verdict};
use http::{HeaderMap, StatusCode};

use super::Exchange;
use crate::call::Outgoing;
use crate::call::staged::{Route, over};
use crate::driver::Order;
use crate::host::Handover;
use crate::leg::Link;
use crate::{Error, Protocol};

impl Exchange {
    /// Waits for an order to send, and leaves it in the slot.
    pub(in crate::call) fn poll_route(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Route>, Error>> {
        let route = self.with_slot(Some(cx), |slot| match slot.order.as_ref()? {
            Order::Send(dispatch, link) => {
                let fresh = dispatch.setup.is_some();
                match link.as_ref().and_then(Link::quic) {
                    Some(quic) => Some(Ok(Some(Route { address: quic.address(), fresh }))),
                    None => Some(Ok(None)),
                }
            }
            Order::Fail(error) => Some(Err(error.clone())),
            Order::Wait | Order::Finish => None,
        });
        match route {
            Some(route) => Poll::Ready(route),
            None => {
                self.wait(cx)?;
                Poll::Pending
            }
        }
    }

    /// Replaces a request that has not been sent with one that is routed alike.
    pub(in crate::call) fn amend(&mut self, request: &Outgoing) -> Result<(), Error> {
        let length = request.length()?;
        (self.head, self.body) = (Arc::new(request.head(length)), (request.body.share(), length));
        let original = (self.head.clone(), self.client.dialer.clone());
        self.with_slot(None, |slot| slot.original.replace(original));
        Ok(())
    }

    /// Becomes `next`, which inherits the start time. The caller made one request, so it gets one record.
    pub(in crate::call) fn give_way_to(&mut self, mut next: Box<Self>) {
        (next.started, next.record.time) = (self.started, self.record.time);
        self.recorded = false;
        std::mem::swap(self, &mut next);
    }

    pub(in crate::call) fn hand_over(mut self: Box<Self>, dispatch: &Dispatch) -> Handover {
        let request = Box::new(self.request_for(dispatch));
        Handover {
            exchange: self,
            attempt: dispatch.attempt,
            request,
            resuming: dispatch.resume.is_some(),
        }
    }

    pub(crate) fn host_response(
        &mut self,
        attempt: Attempt,
        protocol: Protocol,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Result<u64, Error> {
        match self.judge(attempt, protocol, status, headers) {
            Verdict::Deliver => Ok(0),
            Verdict::Append { skip } => Ok(skip),
            Verdict::Discard => Err(self.dismissal()),
        }
    }

    pub(crate) fn host_sent(&self, bytes: u64) {
        crate::lock(&self.upload).bytes = bytes;
    }

    pub(crate) fn host_data(&mut self, attempt: Attempt, bytes: u64) -> Result<(), Error> {
        if self.count(attempt, bytes) { Ok(()) } else { Err(self.dismissal()) }
    }

    pub(crate) fn host_finish(&mut self, attempt: Attempt) -> Result<(), Error> {
        if !self.client.core.with(|state, now| state.router.finished(now, attempt)) {
            return Err(self.dismissal());
        }
        self.end(None);
        Ok(())
    }

    /// Why the router no longer listens to the host's attempt.
    fn dismissal(&mut self) -> Error {
        let error = match self.take_order(None) {
            Some(Order::Fail(error)) => error,
            _ => over(),
        };
        self.end(Some(error.kind()));
        error
    }
}
