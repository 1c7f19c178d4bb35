//! The sending half of a request stream.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use fulmar_h3::Code;
use http::{HeaderMap, Response};
use http_body::Body;

use crate::error::{Error, SendBodyError};
use crate::shared::{Exchange, Half};

/// Sends a client's request body, or a server's response.
///
/// Dropping it unfinished cancels the request, unless the peer had asked for no more.
pub struct Sender {
    exchange: Arc<Exchange>,
    finished: bool,
}

impl Sender {
    pub(crate) fn new(exchange: Arc<Exchange>, finished: bool) -> Self {
        Self { exchange, finished }
    }

    /// On a server, sends the response's head, or a 1xx ahead of it.
    pub fn send_response(&mut self, head: &Response<()>) -> Result<(), Error> {
        self.exchange.call(|h3, id| h3.send_response(id, head))
    }

    /// Ready when the transport has taken all that was sent. Waiting for it between chunks is
    /// what bounds memory.
    pub fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.exchange.poll(cx, Half::Write, |h3, id| Ok(h3.is_writable(id)?.then_some(())))
    }

    /// Ready when no more can be sent, as when the peer cancels.
    pub fn poll_stopped(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        let stopped = self.exchange.poll(cx, Half::Write, |h3, id| {
            h3.is_writable(id).map(|_| None::<std::convert::Infallible>)
        });
        stopped.map(|Err(error)| error)
    }

    /// Queues some of the body, without copying it.
    pub fn send_data(&mut self, data: Bytes) -> Result<(), Error> {
        self.exchange.call(|h3, id| h3.send_data(id, data))
    }

    /// Ends the message with trailers.
    pub fn send_trailers(&mut self, trailers: &HeaderMap) -> Result<(), Error> {
        self.exchange.call(|h3, id| h3.send_trailers(id, trailers))?;
        self.finished = true;
        Ok(())
    }

    /// Ends the message. What is queued is still delivered after this half is dropped.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.exchange.call(|h3, id| h3.finish(id))?;
        self.finished = true;
        Ok(())
    }

    /// Abandons the request in both directions, and tells the peer `code`.
    pub fn abort(&mut self, code: Code) {
        self.exchange.lease.act(|h3| h3.abort(self.exchange.id, code));
    }

    /// Sends all of `body` with back-pressure, and ends the message. It stops as soon as the peer
    /// does, even while `body` has nothing to give.
    pub async fn send_body<B>(&mut self, body: B) -> Result<(), SendBodyError<B::Error>>
    where
        B: Body<Data = Bytes>,
    {
        self.send_body_or(body, Code::H3_INTERNAL_ERROR).await
    }

    /// The same, with the code that tells the peer if the body fails.
    pub async fn send_body_or<B>(
        &mut self,
        body: B,
        code: Code,
    ) -> Result<(), SendBodyError<B::Error>>
    where
        B: Body<Data = Bytes>,
    {
        let mut body = pin!(body);
        while !body.is_end_stream() {
            poll_fn(|cx| self.poll_ready(cx)).await.map_err(SendBodyError::Send)?;
            let next = poll_fn(|cx| match body.as_mut().poll_frame(cx) {
                Poll::Ready(next) => Poll::Ready(Ok(next)),
                Poll::Pending => self.poll_stopped(cx).map(Err),
            });
            let frame = match next.await.map_err(SendBodyError::Send)? {
                None => break,
                Some(Ok(frame)) => frame,
                Some(Err(error)) => {
                    self.abort(code);
                    return Err(SendBodyError::Body(error));
                }
            };
            if let Some(trailers) = frame.trailers_ref() {
                return self.send_trailers(trailers).map_err(SendBodyError::Send);
            }
            self.send_data(frame.into_data().unwrap_or_default()).map_err(SendBodyError::Send)?;
        }
        self.finish().map_err(SendBodyError::Send)
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if !self.finished {
            let _ = self.exchange.call(|h3, id| {
                h3.is_writable(id).map(|_| h3.abort(id, Code::H3_REQUEST_CANCELLED))
            });
        }
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sender").field(&self.exchange.id).finish()
    }
}
