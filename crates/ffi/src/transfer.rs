//! A started request. It alone calls the request's callbacks.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use fulmar::host::{Next, Started};
use fulmar::{Body, Record, ResponseBody};
use http::response::Parts;
use http::{HeaderMap, Uri};

use crate::engine::Engine;
use crate::error::{Code, Failure};
use crate::events::{Callbacks, Outcome, Response};
use crate::handle::Request;
use crate::handover::Handover;
use crate::hook::UserData;
use crate::lock;
use crate::message::HeaderList;
use crate::record::Described;
use crate::text::c_string;

tokio::task_local! {
    /// The record of the request's latest hop. An error carries none, but the client's listener is
    /// called where a request ends, which is in its own task.
    pub(crate) static RECORD: Cell<Option<Record>>;
}

pub(crate) fn note_record(record: &Record) {
    // A handover ends on the host's thread, which has no callback to give it to.
    let _ = RECORD.try_with(|latest| latest.set(Some(record.clone())));
}

/// The trailers, or why there is no whole body.
pub(crate) type Ending = Result<HeaderMap, Failure>;

pub(crate) struct Transfer {
    pub(crate) request: Arc<Request>,
    pub(crate) engine: Engine,
    pub(crate) callbacks: Callbacks,
    pub(crate) user: UserData,
}

impl Transfer {
    pub(crate) async fn send(
        &self,
        head: http::Request<()>,
        body: Option<Body>,
        options: fulmar::Options,
    ) -> Result<(Parts, ResponseBody), Failure> {
        match self.engine.client.start(head.map(|()| body.unwrap_or_default()), options).await? {
            Started::Response(response) => Ok(response.into_parts()),
            Started::Tcp(handover) => Err(self.offer(handover)),
        }
    }

    /// Asks for the upload's next piece, if the connection has room for one.
    pub(crate) fn ask_for_upload(&self) {
        let control = &self.request.control;
        if let Some(on_writable) = self.callbacks.on_writable.filter(|_| control.take_demand()) {
            on_writable(self.user.get(), self.handle());
        }
    }

    pub(crate) async fn next(&self, body: &mut ResponseBody) -> Result<Option<Bytes>, Failure> {
        match body.next().await? {
            Next::Data(bytes) => Ok(Some(bytes)),
            Next::End => Ok(None),
            Next::Tcp(handover) => Err(self.offer(handover)),
        }
    }

    /// The head's extensions hold its URL.
    pub(crate) async fn show(
        &self,
        head: &Parts,
        protocol: Option<fulmar::Protocol>,
        from_cache: bool,
    ) {
        self.unpaused().await;
        let Some(on_response) = self.callbacks.on_response else { return };
        let url = c_string(head.extensions.get::<Uri>().map(Uri::to_string).unwrap_or_default());
        let headers = HeaderList::new(&head.headers);
        let response = Response {
            status: head.status.as_u16(),
            protocol: protocol.into(),
            from_cache,
            url: url.as_ptr(),
            headers: headers.lines.as_ptr(),
            header_count: headers.lines.len(),
        };
        on_response(self.user.get(), self.handle(), &response);
    }

    pub(crate) async fn deliver(&self, bytes: &[u8]) {
        self.unpaused().await;
        if let Some(on_data) = self.callbacks.on_data {
            on_data(self.user.get(), self.handle(), bytes.as_ptr(), bytes.len());
        }
        // A long body that is all at hand must not keep the connections from their timers.
        tokio::task::coop::consume_budget().await;
    }

    pub(crate) async fn end(&self, trailers: Option<&HeaderMap>) -> Ending {
        self.unpaused().await;
        Ok(trailers.cloned().unwrap_or_default())
    }

    /// The task has arranged to be woken by any change.
    async fn unpaused(&self) {
        let control = &self.request.control;
        poll_fn(|_| if control.may_deliver() { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    fn offer(&self, handover: fulmar::host::Handover) -> Failure {
        note_record(handover.record());
        let why = handover.record().why.map_or("", |why| why.as_str());
        *lock(&self.request.handover) = Some(Handover::new(handover));
        Failure::new(Code::NeedsTcp, format!("the request must go over the host's stack ({why})"))
    }

    pub(crate) fn finish(&self, ending: Ending, record: Option<Record>) {
        let Request { registry, control, handover, .. } = &*self.request;
        lock(registry).running.remove(&Arc::as_ptr(control).addr());
        let (error, message, trailers) = match ending {
            Ok(trailers) => (Code::None, String::new(), trailers),
            Err(Failure { code, message }) => (code, message, HeaderMap::new()),
        };
        let untaken = || lock(handover).take();
        if error != Code::NeedsTcp {
            drop(untaken());
        }
        let (message, trailers) = (c_string(message), HeaderList::new(&trailers));
        let described = record.as_ref().map(Described::new);
        let outcome = Outcome {
            error,
            message: message.as_ptr(),
            protocol: record.as_ref().and_then(|record| record.protocol).into(),
            zero_rtt: record.is_some_and(|record| record.zero_rtt),
            record: described.as_ref().map_or(std::ptr::null(), |it| it.json.as_ptr()),
            trailers: trailers.lines.as_ptr(),
            trailer_count: trailers.lines.len(),
            fields: described.as_ref().map_or(std::ptr::null(), |it| &it.fields),
        };
        let callback = match error {
            Code::None => self.callbacks.on_done,
            Code::Cancelled => self.callbacks.on_cancelled,
            _ => self.callbacks.on_failed,
        };
        if let Some(callback) = callback {
            callback(self.user.get(), self.handle(), &outcome);
        }
        if let Some(handover) = untaken() {
            handover.inner.fail(fulmar::ErrorKind::NeedsTcp);
        }
    }

    fn handle(&self) -> *mut Request {
        Arc::as_ptr(&self.request).cast_mut()
    }
}
