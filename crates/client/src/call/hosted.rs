//! An exchange whose attempt a host's stack carries.

use std::any::Any;

use fulmar_route::{Attempt, Dispatch, Failure, FailureKind, Verdict};
use http::{HeaderMap, StatusCode};

use super::exchange::Exchange;
use crate::handover::{Follower, Handover};
use crate::state::Order;
use crate::{Error, ErrorKind, Protocol, Record};

struct Hosted {
    exchange: Box<Exchange>,
    attempt: Attempt,
}

pub(super) fn hand_over(mut exchange: Box<Exchange>, dispatch: &Dispatch) -> Handover {
    Handover {
        request: Box::new(exchange.request_for(dispatch)),
        follower: Box::new(Hosted { exchange, attempt: dispatch.attempt }),
        resuming: dispatch.resume.is_some(),
        tunnel: dispatch.relayed.then(|| dispatch.conn.number()),
    }
}

/// The exchange of a handover whose host could not fetch the rest, if HTTP/3 still can.
pub(super) fn take_back(handover: Handover) -> Result<Box<Exchange>, Handover> {
    let follower: &dyn Any = &*handover.follower;
    if !follower.downcast_ref::<Hosted>().is_some_and(|hosted| hosted.exchange.is_provisional()) {
        return Err(handover);
    }
    let follower: Box<dyn Any> = handover.follower;
    let Hosted { mut exchange, attempt } = *follower.downcast().expect("it was just looked at");
    // The only error is an upload's, and a GET has none.
    let _ = exchange.failed(attempt, Failure::new(FailureKind::Lost, "the host gave it back"));
    Ok(exchange)
}

impl Hosted {
    /// Why the router no longer listens to the host's attempt.
    fn dismissal(&mut self) -> Error {
        let error = match self.exchange.take_order(None) {
            Some(Order::Fail(error)) => error,
            _ => Error::over(),
        };
        self.fail(error.kind());
        error
    }
}

impl Follower for Hosted {
    fn record(&self) -> &Record {
        &self.exchange.record
    }

    fn record_mut(&mut self) -> &mut Record {
        &mut self.exchange.record
    }

    fn sent(&mut self, bytes: u64) {
        self.exchange.set_bytes_sent(bytes);
    }

    fn response(
        &mut self,
        protocol: Protocol,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Result<u64, Error> {
        self.exchange.note_hosts_way();
        match self.exchange.judge(self.attempt, protocol, status, headers) {
            Verdict::Deliver => Ok(0),
            Verdict::Append { skip } => Ok(skip),
            Verdict::Discard if self.exchange.is_provisional() => Err(Error::over()),
            Verdict::Discard => Err(self.dismissal()),
        }
    }

    fn waiting(&mut self) {
        self.exchange.waiting(self.attempt);
    }

    fn received(&mut self, bytes: u64) -> Result<(), Error> {
        if self.exchange.count(self.attempt, bytes) { Ok(()) } else { Err(self.dismissal()) }
    }

    fn finish(&mut self) -> Result<(), Error> {
        if !self.exchange.is_whole(self.attempt) {
            return Err(self.dismissal());
        }
        self.exchange.end(None);
        Ok(())
    }

    fn fail(&mut self, kind: ErrorKind) {
        self.exchange.end(Some(kind));
    }
}
