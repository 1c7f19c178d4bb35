//! The receiving half of a request stream.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use fulmar_h3::{self as h3, Code, Part, Priority};
use fulmar_transport::Side;
use http::Response;
use http_body::{Body, Frame};

use crate::error::Error;
use crate::shared::{Exchange, Half};

/// Parts taken under one lock. Most are one packet's data.
const READ_AHEAD: usize = 32;

/// Receives a client's response, or a server's request body. As a [`Body`] it gives data and
/// trailers, and a message that was cut short ends in an error.
///
/// A client that drops it before the end cancels the request.
pub struct Receiver {
    exchange: Arc<Exchange>,
    side: Side,
    parts: VecDeque<Part>,
    /// No more parts will join `parts`.
    ended: bool,
}

impl Receiver {
    pub(crate) fn new(exchange: Arc<Exchange>, side: Side, ended: bool) -> Self {
        Self { exchange, side, parts: VecDeque::new(), ended }
    }

    /// The next head of a response: any 1xx, and then the final one.
    pub fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response<()>, Error>> {
        Poll::Ready(match ready!(self.poll_part(cx))? {
            Part::Interim(head) | Part::Response(head) => Ok(head),
            part => {
                self.parts.push_front(part);
                Err(Error::Request(h3::Error::Invalid("the head was already taken")))
            }
        })
    }

    /// The head of the final response.
    pub fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response<()>, Error>> {
        loop {
            let head = ready!(self.poll_head(cx))?;
            if !head.status().is_informational() {
                return Poll::Ready(Ok(head));
            }
        }
    }

    /// Waits for the head of the final response.
    pub async fn response(&mut self) -> Result<Response<()>, Error> {
        poll_fn(|cx| self.poll_response(cx)).await
    }

    /// On a server: whether the request came before the handshake was complete. On a client that
    /// has a response: whether it answers a request made in 0-RTT.
    pub fn is_early(&self) -> bool {
        self.exchange.lease.act(|h3| h3.is_early(self.exchange.id))
    }

    /// Whether the peer has acknowledged all of this end's own message, or wants no more of it.
    pub fn is_delivered(&self) -> bool {
        self.exchange.lease.act(|h3| h3.is_delivered(self.exchange.id))
    }

    /// On a client: when the server last acknowledged some of the request.
    pub fn last_uptake(&self) -> Option<Instant> {
        let Exchange { lease, id } = &*self.exchange;
        lease.act(|h3| h3.stream(*id).and_then(|stream| h3.quic().last_uptake(stream)))
    }

    /// A way for a client to change the response's priority later.
    pub fn priority_handle(&self) -> PriorityHandle {
        PriorityHandle(Arc::downgrade(&self.exchange))
    }

    fn poll_part(&mut self, cx: &Context<'_>) -> Poll<Result<Part, Error>> {
        if self.parts.is_empty() && !self.ended {
            ready!(self.exchange.poll(cx, Half::Read, |h3, id| {
                while self.parts.len() < READ_AHEAD && !self.ended {
                    match h3.read(id) {
                        Ok(Some(Part::End)) => self.ended = true,
                        Ok(Some(part)) => self.parts.push_back(part),
                        Err(error) if self.parts.is_empty() => return Err(error),
                        // An error comes again after the parts that precede it.
                        Ok(None) | Err(_) => break,
                    }
                }
                Ok((self.ended || !self.parts.is_empty()).then_some(()))
            }))?;
        }
        Poll::Ready(Ok(self.parts.pop_front().unwrap_or(Part::End)))
    }
}

impl Body for Receiver {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        loop {
            return Poll::Ready(match ready!(self.poll_part(cx))? {
                Part::Interim(_) | Part::Response(_) => continue,
                Part::Data(data) => Some(Ok(Frame::data(data))),
                Part::Trailers(trailers) => Some(Ok(Frame::trailers(trailers))),
                Part::End => None,
            });
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ended && self.parts.is_empty()
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        if self.side == Side::Client && !self.ended {
            self.exchange.lease.act(|h3| h3.abort(self.exchange.id, Code::H3_REQUEST_CANCELLED));
        }
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receiver").field(&self.exchange.id).finish()
    }
}

/// Changes one response's priority. It doesn't keep the request alive.
#[derive(Debug, Clone)]
pub struct PriorityHandle(Weak<Exchange>);

impl PriorityHandle {
    /// Sends PRIORITY_UPDATE, unless the request is over.
    pub fn set(&self, priority: Priority) {
        if let Some(exchange) = self.0.upgrade() {
            exchange.lease.act(|h3| h3.set_priority(exchange.id, priority));
        }
    }
}
