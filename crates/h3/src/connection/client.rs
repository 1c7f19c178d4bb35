//! The client's side: making requests, 0-RTT, and GOAWAY.

use fulmar_transport::{Dir, Quic, Side, varint};
use http::Request;

use super::exchange::Exchange;
use super::{Connection, Phase};
use crate::error::{Code, Error};
use crate::event::{Event, RequestId};
use crate::inbox::Expect;
use crate::priority::Priority;
use crate::{frame, message};

/// Put in a request's extensions to keep it out of 0-RTT even though its method is safe.
#[derive(Debug, Clone, Copy)]
pub struct NotEarly;

impl<Q: Quic> Connection<'_, Q> {
    /// Starts a request. Follow it with any body, and then [`finish`](Self::finish).
    ///
    /// It leaves as soon as there is a stream for it: in 0-RTT if its method is safe, and
    /// otherwise with the end of the handshake. It never waits for the server's SETTINGS.
    pub fn send_request(&mut self, request: &Request<()>) -> Result<RequestId, Error> {
        if self.state.side == Side::Server {
            return Err(Error::Invalid("a request from a server"));
        }
        if self.state.is_closed() || self.state.go_away.is_some() {
            return Err(Error::Unprocessed);
        }
        let mut exchange = Exchange::new(Expect::response_to(request.method()));
        exchange.outbox.push(message::encode_request(request, self.state.peer_field_limit)?);
        exchange.early =
            request.method().is_safe() && request.extensions().get::<NotEarly>().is_none();
        exchange.head_sent = true;
        exchange.held = true;
        let id = self.insert(exchange);
        self.state.unopened.push_back(id);
        self.start();
        Ok(id)
    }

    /// Requests that wait for the handshake or for the server to allow more streams.
    pub fn waiting_requests(&self) -> usize {
        self.state.unopened.len()
    }

    /// Changes the priority of a response with PRIORITY_UPDATE. A request's first priority is
    /// its `priority` header.
    pub fn set_priority(&mut self, id: RequestId, priority: Priority) {
        if let (Side::Client, Some(exchange)) = (self.state.side, self.state.exchanges.get_mut(&id))
        {
            exchange.priority = Some(priority);
            self.send_priority(id);
        }
    }

    fn send_priority(&mut self, id: RequestId) {
        self.schedule(id);
        let Some(exchange) = self.state.exchanges.get(&id) else { return };
        let Some(stream) = exchange.stream_id() else { return };
        if let Some(priority) = exchange.priority {
            let mut payload = Vec::new();
            varint::put(&mut payload, stream.0);
            payload.extend_from_slice(priority.to_string().as_bytes());
            self.send_control(frame::PRIORITY_UPDATE, &payload);
        }
    }

    pub(super) fn open_requests(&mut self) {
        let handshaking = self.state.phase == Phase::Handshaking;
        let mut place = 0;
        while let Some(&id) = self.state.unopened.get(place) {
            let Some(exchange) = self.state.exchanges.get_mut(&id) else { return };
            if handshaking && !exchange.early {
                place += 1;
                continue;
            }
            let Some(stream) = self.quic.open(Dir::Bi) else { return };
            exchange.early = handshaking;
            self.state.unopened.remove(place);
            self.attach(id, stream);
            self.send_priority(id);
            if self.flush(id) {
                self.push_event(Event::Writable(id));
            }
        }
    }

    /// After rejected 0-RTT, every live request waits for a stream again.
    pub(super) fn rewind(&mut self) {
        self.state.control = None;
        self.state.by_stream.clear();
        self.state.unopened.clear();
        for id in self.state.requests() {
            let Some(exchange) = self.state.exchanges.get_mut(&id) else { continue };
            exchange.stream = None;
            exchange.outbox.rewind();
            if exchange.failure.is_none() {
                self.state.unopened.push_back(id);
            }
        }
    }

    pub(super) fn handle_go_away(&mut self, first_refused: u64) {
        if self.state.go_away.replace(first_refused).is_none() {
            self.push_event(Event::GoAway);
        }
        self.refuse_unopened();
        for id in self.state.requests() {
            let stream = self.state.exchanges.get(&id).and_then(|exchange| exchange.stream_id());
            if stream.is_some_and(|stream| stream.0 >= first_refused) {
                self.fail(id, Error::Unprocessed, Code::H3_REQUEST_CANCELLED);
            }
        }
    }

    pub(super) fn refuse_unopened(&mut self) {
        for id in std::mem::take(&mut self.state.unopened) {
            self.fail(id, Error::Unprocessed, Code::H3_REQUEST_CANCELLED);
        }
    }
}
