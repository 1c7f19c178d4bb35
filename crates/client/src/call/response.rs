//! A response's body.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Response};
use http_body::Frame;

use super::exchange::{Exchange, Step};
use super::hosted::{self, hand_over};
use crate::handover::Handover;
use crate::{Error, ErrorKind, Record};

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

/// A response's body. It ends only if it is whole, and dropping it cancels the rest.
///
/// It may move from one connection to another as it is read, without the reader seeing it.
pub struct ResponseBody {
    state: State,
    #[cfg(feature = "gzip")]
    decoder: Option<Box<super::gzip::Decoder>>,
}

enum State {
    Reading(Box<Exchange>),
    Over(Box<Outcome>),
}

struct Outcome {
    record: Record,
    result: Result<Option<HeaderMap>, Error>,
}

impl ResponseBody {
    pub(super) fn new(exchange: Box<Exchange>) -> Self {
        Self {
            state: State::Reading(exchange),
            #[cfg(feature = "gzip")]
            decoder: None,
        }
    }

    #[cfg(feature = "gzip")]
    pub(super) fn decoded_by(self, decoder: Option<Box<super::gzip::Decoder>>) -> Self {
        Self { decoder, ..self }
    }

    /// Goes on over HTTP/3 with a body whose rest the host asked for in vain, if that is possible.
    #[doc(hidden)]
    pub fn take_back(handover: Handover) -> Result<Self, Handover> {
        hosted::take_back(handover).map(Self::new)
    }

    /// The next bytes, or `None` at the end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        poll_fn(|cx| self.poll_chunk(cx)).await
    }

    /// All the remaining bytes. More than `limit` of them is an error.
    pub async fn collect(&mut self, limit: usize) -> Result<Bytes, Error> {
        let mut all = BytesMut::new();
        while let Some(chunk) = self.chunk().await? {
            if chunk.len() > limit - all.len() {
                return Err(
                    self.fail(Error::invalid(format!("the body is longer than {limit} bytes")))
                );
            }
            all.extend_from_slice(&chunk);
        }
        Ok(all.freeze())
    }

    /// Like [`chunk`](Self::chunk), but the answer may be that the host is to fetch the rest.
    pub async fn next(&mut self) -> Result<Next, Error> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    /// [`next`](Self::next), for a caller that has no `async`.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Next, Error>> {
        #[cfg(feature = "gzip")]
        while let Some(decoder) = &mut self.decoder {
            match decoder.pull() {
                Ok(Some(piece)) => return Poll::Ready(Ok(Next::Data(piece))),
                Ok(None) if matches!(self.state, State::Over(_)) => break,
                Ok(None) => {}
                Err(error) => return Poll::Ready(Err(self.fail(error))),
            }
            match (ready!(self.poll_coded(cx))?, &mut self.decoder) {
                (Next::Data(bytes), Some(decoder)) => decoder.push(bytes),
                (Next::End, Some(decoder)) => decoder.end(),
                (other, _) => return Poll::Ready(Ok(other)),
            }
        }
        self.poll_coded(cx)
    }

    /// Cancels the rest, and records `kind` as the reason. Does nothing once the body is over.
    pub fn abort(&mut self, kind: ErrorKind) {
        if matches!(self.state, State::Reading(_)) {
            self.fail(Error::new(kind, "the body was aborted"));
        }
    }

    /// The trailers, once the body has ended.
    pub fn trailers(&self) -> Option<&HeaderMap> {
        let State::Over(outcome) = &self.state else { return None };
        outcome.result.as_ref().ok()?.as_ref()
    }

    /// The request's record so far. It is final once the body has ended or failed.
    pub fn record(&self) -> &Record {
        match &self.state {
            State::Reading(exchange) => &exchange.record,
            State::Over(outcome) => &outcome.record,
        }
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Error>> {
        Poll::Ready(match ready!(self.poll_next(cx))? {
            Next::Data(bytes) => Ok(Some(bytes)),
            Next::End => Ok(None),
            Next::Tcp(handover) => Err(self.fail(handover.decline())),
        })
    }

    fn poll_coded(&mut self, cx: &mut Context<'_>) -> Poll<Result<Next, Error>> {
        let exchange = match &mut self.state {
            State::Reading(exchange) => exchange,
            State::Over(outcome) => {
                return Poll::Ready(
                    outcome.result.as_ref().map(|_| Next::End).map_err(Error::clone),
                );
            }
        };
        Poll::Ready(match ready!(exchange.poll(cx)) {
            Ok(Step::Data(bytes)) => Ok(Next::Data(bytes)),
            Ok(Step::End) => {
                let trailers = exchange.trailers.take();
                self.close(Ok(trailers));
                Ok(Next::End)
            }
            Ok(Step::Tcp(dispatch)) => {
                let moved = Error::new(ErrorKind::NeedsTcp, "the body was handed to the host");
                match self.close(Err(moved.clone())) {
                    State::Reading(exchange) => Ok(Next::Tcp(hand_over(exchange, &dispatch))),
                    State::Over(_) => Err(moved),
                }
            }
            Ok(Step::Head(_)) => unreachable!("an exchange yields one head"),
            Err(error) => Err(self.fail(error)),
        })
    }

    fn fail(&mut self, error: Error) -> Error {
        if let State::Reading(exchange) = &mut self.state {
            exchange.end(Some(error.kind()));
        }
        #[cfg(feature = "gzip")]
        self.decoder.take();
        self.close(Err(error.clone()));
        error
    }

    fn close(&mut self, result: Result<Option<HeaderMap>, Error>) -> State {
        let outcome = Outcome { record: self.record().clone(), result };
        std::mem::replace(&mut self.state, State::Over(Box::new(outcome)))
    }
}

impl http_body::Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        Poll::Ready(match (ready!(self.poll_chunk(cx))?, &mut self.state) {
            (Some(bytes), _) => Some(Ok(Frame::data(bytes))),
            (None, State::Over(outcome)) => outcome
                .result
                .as_mut()
                .ok()
                .and_then(Option::take)
                .map(|map| Ok(Frame::trailers(map))),
            (None, State::Reading(_)) => None,
        })
    }
}

impl std::fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ResponseBody").field("record", self.record()).finish_non_exhaustive()
    }
}
