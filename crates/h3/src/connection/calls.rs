//! A request and its response: the calls that both ends make on one.

use std::cmp::Reverse;

use bytes::Bytes;
use fulmar_transport::{Quic, Side, StreamEvent, StreamId, WriteError};
use http::HeaderMap;

use super::exchange::Exchange;
use super::{Connection, Phase, State};
use crate::error::{Code, Error};
use crate::event::{Event, RequestId};
use crate::frame;
use crate::inbox::{Inbox, Part};
use crate::message::{self, Fault};
use crate::outbox::{Outbox, SHORT};
use crate::priority::Priority;
use crate::sorted::sorted;

impl State {
    /// The fewest bytes that any of the peer's unfinished messages is known to have left. It is
    /// zero if one has no head or no length, or if there is none.
    pub fn least_remaining(&self) -> u64 {
        let open = self.exchanges.values().filter(|it| !it.inbox_is(Inbox::has_ended));
        open.map(|it| it.stream.as_ref().map_or(0, |(_, inbox)| inbox.remaining()))
            .min()
            .unwrap_or(0)
    }
}

impl<Q: Quic> Connection<'_, Q> {
    /// The next part of the peer's message, or `None` until [`Event::Readable`].
    ///
    /// Flow credit is returned only for what is read, so a slow reader slows the sender.
    pub fn read(&mut self, id: RequestId) -> Result<Option<Part>, Error> {
        let closed = self.state.is_closed();
        let exchange = self.state.exchanges.get_mut(&id).ok_or(Error::Cancelled)?;
        let part = match (&mut exchange.stream, exchange.failure) {
            (Some((_, inbox)), _) if inbox.has_ended() => Ok(Part::End),
            (_, Some(error)) => return Err(error),
            (Some((_, inbox)), None) => inbox.part(self.quic),
            (None, None) => Err(Fault::Blocked),
        };
        match part {
            Ok(part) => Ok(Some(part)),
            Err(Fault::Blocked) if closed => Err(Error::ConnectionClosed),
            Err(Fault::Blocked) => Ok(None),
            Err(Fault::Stream(error)) => Err(self.fail_reading(id, error)),
            Err(Fault::Connection(violation)) => {
                self.violate(violation);
                Err(Error::ConnectionClosed)
            }
        }
    }

    /// Whether the peer's message is known to have no more parts.
    pub fn has_ended(&self, id: RequestId) -> bool {
        self.state.exchanges.get(&id).is_some_and(|exchange| exchange.inbox_is(Inbox::has_ended))
    }

    /// On a server: whether the request came before the handshake was complete, and so may be a
    /// replay (RFC 8470). On a client that has a response: whether it answers a 0-RTT request.
    pub fn is_early(&self, id: RequestId) -> bool {
        self.state.exchanges.get(&id).is_some_and(|exchange| exchange.early)
    }

    /// Whether the peer has acknowledged all of our message, or has asked for no more of it.
    pub fn is_delivered(&self, id: RequestId) -> bool {
        self.state.exchanges.get(&id).is_some_and(|it| it.delivered || it.stopped.is_some())
    }

    /// The stream that the request is on, once it has one.
    pub fn stream(&self, id: RequestId) -> Option<StreamId> {
        self.state.exchanges.get(&id)?.stream_id()
    }

    /// Whether the transport has taken all that was sent. Fails if no more can be sent.
    pub fn is_writable(&mut self, id: RequestId) -> Result<bool, Error> {
        self.sending(id).map(|exchange| exchange.outbox.is_empty())
    }

    /// Sends some of the body, without copying it.
    pub fn send_data(&mut self, id: RequestId, data: Bytes) -> Result<(), Error> {
        let outbox = self.body(id)?;
        if !data.is_empty() {
            let was_short = outbox.shortness() > 0;
            outbox.push(frame::encode(frame::DATA, data.len(), &[]));
            outbox.push(data);
            if was_short {
                self.schedule(id);
            }
            self.flush(id);
        }
        Ok(())
    }

    /// Ends our message with trailers.
    pub fn send_trailers(&mut self, id: RequestId, trailers: &HeaderMap) -> Result<(), Error> {
        let frame = message::encode(&[], trailers, self.state.peer_field_limit)?;
        self.body(id)?.push(frame);
        self.finish(id)
    }

    /// Ends our message.
    pub fn finish(&mut self, id: RequestId) -> Result<(), Error> {
        self.body(id)?.finish();
        self.flush(id);
        Ok(())
    }

    /// Abandons both directions, and tells the peer `code`.
    pub fn abort(&mut self, id: RequestId, code: Code) {
        self.fail(id, Error::Cancelled, code);
    }

    /// Forgets the request. If the response is unfinished, that cancels it; a finished one is
    /// still delivered.
    pub fn release(&mut self, id: RequestId) {
        let Some(exchange) = self.state.exchanges.get_mut(&id) else { return };
        exchange.held = false;
        let ended = exchange.inbox_is(Inbox::has_ended);
        if !exchange.outbox.is_finishing() || (self.state.side == Side::Client && !ended) {
            self.abort(id, Code::H3_REQUEST_CANCELLED);
        } else if let (false, Some(stream)) = (ended, exchange.stream_id()) {
            // RFC 9114 §4.1: a whole response needs no more of its request.
            self.quic.stop(stream, Code::H3_NO_ERROR.0);
        }
        self.collect(id);
    }

    pub(super) fn sending(&mut self, id: RequestId) -> Result<&mut Exchange, Error> {
        let closed = self.state.is_closed().then_some(Error::ConnectionClosed);
        let exchange = self.state.exchanges.get_mut(&id).ok_or(Error::Cancelled)?;
        match exchange.failure.or(exchange.stopped.map(Error::Stopped)).or(closed) {
            Some(error) => Err(error),
            None => Ok(exchange),
        }
    }

    fn body(&mut self, id: RequestId) -> Result<&mut Outbox, Error> {
        let exchange = self.sending(id)?;
        if !exchange.head_sent || exchange.outbox.is_finishing() {
            return Err(Error::Invalid("a body before the head or after the end"));
        }
        Ok(&mut exchange.outbox)
    }

    /// Tells the transport where our message stands among the others.
    pub(super) fn schedule(&mut self, id: RequestId) {
        let Some(exchange) = self.state.exchanges.get(&id) else { return };
        let Some(stream) = exchange.stream_id() else { return };
        let priority = exchange.priority.unwrap_or(Priority::UNSTATED);
        // Requests always take turns, or a long upload would hold up every later request.
        let incremental = priority.is_incremental() || self.state.side == Side::Client;
        self.quic.set_priority(stream, priority.rank(exchange.lead(incremental)), incremental);
    }

    /// Writes what is queued, and says whether all of it went.
    pub(super) fn flush(&mut self, id: RequestId) -> bool {
        let early = self.state.side == Side::Client && self.state.phase == Phase::Handshaking;
        let Some(exchange) = self.state.exchanges.get_mut(&id) else { return false };
        let Some(stream) = exchange.stream_id() else { return false };
        let mut result = exchange.outbox.flush(self.quic, Q::write, stream, early);
        let overfill = result == Err(WriteError::Blocked) && self.may_overfill(id);
        let Some(exchange) = self.state.exchanges.get_mut(&id) else { return false };
        if overfill {
            result = exchange.outbox.flush(self.quic, Q::write_past_buffer, stream, early);
        }
        match result {
            Err(WriteError::Blocked) if !std::mem::replace(&mut exchange.blocked, true) => {
                self.state.blocked.push(id);
            }
            Err(WriteError::Stopped(code)) => self.handle_stopped(id, Code(code)),
            _ => {}
        }
        result.is_ok()
    }

    /// Whether a message need not wait for room in a send buffer that longer ones keep full. It
    /// must be short even with all that are more urgent or under twice its length, or a crowd of
    /// short messages would leave no room for an urgent one.
    fn may_overfill(&self, id: RequestId) -> bool {
        let State { exchanges, by_stream, .. } = &*self.state;
        let Some(own) = exchanges.get(&id).filter(|it| it.outbox.shortness() > 0) else {
            return false;
        };
        let is_rival = |other: &Exchange| {
            other.urgency() < own.urgency() || other.outbox.length() / 2 <= own.outbox.length()
        };
        let open = by_stream.values().filter_map(|id| exchanges.get(id));
        open.filter(|other| !other.delivered && is_rival(other))
            .try_fold(usize::from(SHORT), |left, rival| left.checked_sub(rival.outbox.length()))
            .is_some()
    }

    /// Offers room in the transport to every blocked message, most urgent first, then the shortest,
    /// and otherwise in turn. The transport names one stream, but the room may be the whole
    /// connection's, and that stream would keep all of it for as long as it had data.
    ///
    /// If `patient`, what is left after a message that has more to come is kept from less urgent
    /// ones until [`share_room`](Self::share_room), so that its writer can have a turn first.
    pub(super) fn flush_blocked(&mut self, patient: bool) {
        let order = |state: &State, id: RequestId| {
            let exchange = state.exchanges.get(&id);
            // A client's priorities are for the responses. Its requests take turns.
            let stated = exchange.and_then(|it| it.priority).filter(|_| state.side == Side::Server);
            let priority = stated.unwrap_or(Priority::UNSTATED);
            let (urgency, nth) = priority.order(id.0);
            (urgency, Reverse(exchange.map_or(0, |it| it.lead(priority.is_incremental()))), nth)
        };
        let blocked = std::mem::take(&mut self.state.blocked).into_iter().enumerate();
        let blocked = sorted(blocked.map(|(turn, id)| (order(self.state, id), turn, id)));
        let mut served = Vec::new();
        for (_, _, id) in blocked {
            let (urgency, _, nth) = order(self.state, id);
            let order = (urgency, nth);
            if self.state.room_kept_for.is_some_and(|kept| kept < order) {
                self.state.blocked.push(id);
                continue;
            }
            let Some(exchange) = self.state.exchanges.get_mut(&id) else { continue };
            exchange.blocked = false;
            let (held, more) = (exchange.held, !exchange.outbox.is_finishing());
            let taken = exchange.outbox.taken();
            if self.flush(id) && held {
                self.push_event(Event::Writable(id));
                if patient && more {
                    self.state.room_kept_for = Some(order);
                }
            } else if self.state.exchanges.get(&id).is_some_and(|it| it.outbox.taken() > taken) {
                // It has had its turn, however much of it is left.
                served.extend(self.state.blocked.pop_if(|last| *last == id));
            }
        }
        self.state.blocked.append(&mut served);
    }

    /// Offers all messages the room that was kept for an urgent one. Call it before sending.
    pub fn share_room(&mut self) {
        if self.state.room_kept_for.take().is_some() {
            self.flush_blocked(false);
        }
    }

    pub(super) fn handle_request_stream(&mut self, id: RequestId, event: StreamEvent) {
        let Some(exchange) = self.state.exchanges.get_mut(&id) else { return };
        let held = exchange.held;
        match event {
            StreamEvent::Readable(_) if held => self.push_event(Event::Readable(id)),
            StreamEvent::Readable(_) if !exchange.head_sent => self.read_request(id),
            StreamEvent::Delivered(_) => {
                exchange.delivered = true;
                self.collect(id);
            }
            StreamEvent::Stopped(_, code) => self.handle_stopped(id, Code(code)),
            _ => {}
        }
    }

    pub(super) fn push_event(&mut self, event: Event) {
        self.state.events.push_back(event);
    }

    fn handle_stopped(&mut self, id: RequestId, code: Code) {
        if self.state.side == Side::Server {
            self.count_abandoned(id);
            return self.fail(id, Error::Stopped(code), Code::H3_REQUEST_CANCELLED);
        }
        let Some(exchange) = self.state.exchanges.get_mut(&id) else { return };
        exchange.stopped = Some(code);
        exchange.outbox = Outbox::default();
        if let Some(stream) = exchange.stream_id() {
            self.quic.reset(stream, code.0);
        }
        self.notify(id);
        self.collect(id);
    }

    /// Ends a request whose incoming message is at fault, and gives the error to report.
    pub(super) fn fail_reading(&mut self, id: RequestId, error: Error) -> Error {
        let answered = self.state.exchanges.get(&id).is_some_and(|e| e.inbox_is(Inbox::has_head));
        let client = self.state.side == Side::Client;
        let (error, code) = match error {
            Error::Reset(Code::H3_REQUEST_REJECTED) if client && !answered => {
                (Error::Unprocessed, Code::H3_REQUEST_CANCELLED)
            }
            Error::Reset(_) if client => (error, Code::H3_REQUEST_CANCELLED),
            Error::Reset(_) => (error, Code::H3_REQUEST_INCOMPLETE),
            Error::FieldsTooLarge(_) => (error, Code::H3_EXCESSIVE_LOAD),
            _ => (error, Code::H3_MESSAGE_ERROR),
        };
        self.count_abandoned(id);
        self.fail(id, error, code);
        error
    }

    fn count_abandoned(&mut self, id: RequestId) {
        let live = self.state.exchanges.get(&id).is_some_and(|e| e.failure.is_none());
        let counts = live && self.state.side == Side::Server;
        self.state.abandoned = self.state.abandoned.saturating_add(counts.into());
    }

    pub(super) fn fail(&mut self, id: RequestId, error: Error, code: Code) {
        let Some(exchange) = self.state.exchanges.get_mut(&id) else { return };
        if exchange.failure.is_none() {
            exchange.failure = Some(error);
            exchange.outbox = Outbox::default();
            match exchange.stream_id() {
                Some(stream) => {
                    self.quic.reset(stream, code.0);
                    self.quic.stop(stream, code.0);
                }
                None => self.state.unopened.retain(|&waiting| waiting != id),
            }
            self.notify(id);
        }
        self.collect(id);
    }

    /// Makes whoever waits on either direction look again.
    pub(super) fn notify(&mut self, id: RequestId) {
        if self.state.exchanges.get(&id).is_some_and(|exchange| exchange.held) {
            self.state.events.extend([Event::Readable(id), Event::Writable(id)]);
        }
    }

    /// Drops a request that neither the application nor the peer needs any more.
    pub(super) fn collect(&mut self, id: RequestId) {
        let Some(exchange) = self.state.exchanges.get(&id) else { return };
        let over = exchange.delivered || exchange.stopped.is_some() || exchange.failure.is_some();
        if !exchange.held && (over || self.state.is_closed()) {
            if let Some(stream) = exchange.stream_id() {
                self.state.by_stream.remove(&stream);
            }
            if exchange.blocked {
                self.state.blocked.retain(|&waiting| waiting != id);
            }
            self.state.exchanges.remove(&id);
        }
    }

    pub(super) fn insert(&mut self, exchange: Exchange) -> RequestId {
        let id = RequestId(self.state.next_request);
        self.state.next_request += 1;
        self.state.exchanges.insert(id, Box::new(exchange));
        id
    }

    pub(super) fn attach(&mut self, id: RequestId, stream: StreamId) {
        if let Some(exchange) = self.state.exchanges.get_mut(&id) {
            let inbox = Inbox::new(stream, exchange.expect, self.state.field_limit);
            exchange.stream = Some((stream, inbox));
            self.state.by_stream.insert(stream, id);
        }
    }
}
