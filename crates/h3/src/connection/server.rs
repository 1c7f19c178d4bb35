//! The server's side: taking requests, answering them in order of priority, and shutting down.

use fulmar_transport::{Quic, Side, StreamId, varint};
use http::{Method, Response, StatusCode};

use super::exchange::Exchange;
use super::{Connection, Phase};
use crate::error::{Code, Error};
use crate::event::{Event, RequestId};
use crate::frame;
use crate::inbox::Expect;
use crate::message::{self, Fault};
use crate::priority::Priority;

/// How many PRIORITY_UPDATEs may wait for requests that haven't come. More are ignored.
const MAX_EARLY_PRIORITIES: usize = 256;

/// The highest request stream: a GOAWAY with it warns, and refuses nothing (RFC 9114 §5.2).
const LAST_STREAM: u64 = varint::MAX - 3;

impl<Q: Quic> Connection<'_, Q> {
    /// Sends a response's head. After a 1xx another head follows; after any other, the body and
    /// then [`finish`](Self::finish).
    pub fn send_response(&mut self, id: RequestId, response: &Response<()>) -> Result<(), Error> {
        let (status, headers) = (response.status(), response.headers());
        let limit = self.state.peer_field_limit;
        let exchange = self.sending(id)?;
        if exchange.head_sent || status == StatusCode::SWITCHING_PROTOCOLS {
            return Err(Error::Invalid("a second response, or a 101"));
        }
        exchange.outbox.push(message::encode(&[(":status", status.as_str())], headers, limit)?);
        exchange.head_sent = !status.is_informational();
        exchange.priority = Priority::stated(exchange.priority, headers);
        self.schedule(id);
        self.flush(id);
        Ok(())
    }

    /// Tells the client to make no more requests, and still takes those that are on their way.
    /// Follow it with [`go_away`](Self::go_away) a round trip or more later.
    pub fn announce_shutdown(&mut self) {
        self.refuse_from(LAST_STREAM);
    }

    /// Refuses every request that hasn't begun to arrive. The client may send those elsewhere.
    pub fn go_away(&mut self) {
        self.refuse_from(self.state.next_stream);
    }

    fn refuse_from(&mut self, stream: u64) {
        if self.state.side == Side::Server && self.state.go_away.is_none_or(|sent| stream < sent) {
            self.state.go_away = Some(stream);
            self.send_go_away();
        }
    }

    pub(super) fn send_go_away(&mut self) {
        if let (Side::Server, Some(stream)) = (self.state.side, self.state.go_away) {
            let mut payload = Vec::new();
            varint::put(&mut payload, stream);
            self.send_control(frame::GOAWAY, &payload);
        }
    }

    pub(super) fn accept(&mut self, stream: StreamId) {
        self.state.next_stream = self.state.next_stream.max(stream.0 + 4);
        let mut exchange = Exchange::new(Expect::Request);
        exchange.priority = self.state.early_priorities.remove(&stream);
        let id = self.insert(exchange);
        self.attach(id, stream);
        if self.state.go_away.is_some_and(|first_refused| stream.0 >= first_refused) {
            return self.abort(id, Code::H3_REQUEST_REJECTED);
        }
        self.read_request(id);
    }

    pub(super) fn read_request(&mut self, id: RequestId) {
        let Some(exchange) = self.state.exchanges.get_mut(&id) else { return };
        let Some((stream, inbox)) = &mut exchange.stream else { return };
        match inbox.request(self.quic, self.state.decode_request) {
            Ok(request) => {
                if request.method() == Method::CONNECT {
                    self.quic.mark_tunnel(*stream);
                }
                exchange.held = true;
                exchange.early = self.state.phase == Phase::Handshaking;
                // RFC 9218 §7: a PRIORITY_UPDATE outranks the header.
                exchange.priority = exchange.priority.or(Priority::stated(None, request.headers()));
                self.push_event(Event::Request(id, Box::new(request)));
            }
            Err(Fault::Blocked) => {}
            Err(Fault::Stream(Error::FieldsTooLarge(_))) => {
                let mut response = Response::new(());
                *response.status_mut() = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
                // If this can't be sent, releasing resets the stream.
                let _ = self.send_response(id, &response).and_then(|()| self.finish(id));
                self.release(id);
            }
            Err(Fault::Stream(error)) => drop(self.fail_reading(id, error)),
            Err(Fault::Connection(violation)) => self.violate(violation),
        }
    }

    pub(super) fn reprioritize(&mut self, stream: StreamId, priority: Priority) {
        let state = &mut *self.state;
        if let Some(&id) = state.by_stream.get(&stream) {
            if let Some(exchange) = state.exchanges.get_mut(&id) {
                exchange.priority = Some(priority);
            }
            self.schedule(id);
        } else if stream.0 >= state.next_stream
            && state.early_priorities.len() < MAX_EARLY_PRIORITIES
        {
            state.early_priorities.insert(stream, priority);
        }
    }
}
