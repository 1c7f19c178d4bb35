//! One HTTP/3 connection: its state, and what both ends do with the transport's events.

mod calls;
mod client;
mod exchange;
mod server;

use std::collections::VecDeque;

use bytes::Bytes;
use fulmar_transport::{Dir, Quic, Side, StreamEvent, StreamId, WriteError};
use rustc_hash::FxHashMap;

pub use self::client::NotEarly;
use self::exchange::Exchange;
use crate::control::{CONTROL_STREAM, CRITICAL_CLOSED, PeerStreams, Signal};
use crate::error::{Code, Error, Violation};
use crate::event::{Event, RequestId};
use crate::frame;
use crate::message::{self, DecodeRequest};
use crate::outbox::Outbox;
use crate::priority::Priority;
use crate::settings::Settings;
use crate::sorted::sorted;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Handshaking,
    Established,
    Closed,
}

/// All that HTTP/3 remembers of one connection. [`State::with`] joins it to its transport.
#[derive(Debug)]
pub struct State {
    side: Side,
    phase: Phase,
    violation: Option<Violation>,
    events: VecDeque<Event>,
    control: Option<(StreamId, Outbox)>,
    peer_streams: PeerStreams,
    /// The largest field sections that we and the peer take.
    field_limit: u64,
    peer_field_limit: u64,
    exchanges: FxHashMap<RequestId, Box<Exchange>>,
    by_stream: FxHashMap<StreamId, RequestId>,
    /// Messages that wait for room in the transport, longest-waiting first.
    blocked: Vec<RequestId>,
    /// The [`Priority::order`] after which those may take no room for now.
    room_kept_for: Option<(u8, u64)>,
    next_request: u64,
    /// The first stream that the server won't process, from its last GOAWAY.
    go_away: Option<u64>,
    /// Client: requests that have no stream yet, oldest first.
    unopened: VecDeque<RequestId>,
    /// Server: one past the last request stream that the client opened.
    next_stream: u64,
    /// Server: PRIORITY_UPDATEs that overtook their requests.
    early_priorities: FxHashMap<StreamId, Priority>,
    /// Server: requests that the client cancelled or botched since the count was last taken.
    abandoned: u32,
    /// As a pointer that only a server sets, it keeps that code out of the phones' libraries.
    decode_request: DecodeRequest,
}

impl State {
    /// `field_limit` is the largest header or trailer section to take, counted as in RFC 9114
    /// §4.2.2: names, values, and 32 bytes a field.
    pub fn new(side: Side, field_limit: u64) -> Self {
        Self::decoding(side, field_limit, message::decode_request)
    }

    pub(crate) fn decoding(side: Side, field_limit: u64, decode_request: DecodeRequest) -> Self {
        Self {
            side,
            phase: Phase::Handshaking,
            violation: None,
            events: VecDeque::new(),
            control: None,
            peer_streams: PeerStreams::new(side),
            field_limit,
            peer_field_limit: u64::MAX,
            exchanges: FxHashMap::default(),
            by_stream: FxHashMap::default(),
            blocked: Vec::new(),
            room_kept_for: None,
            next_request: 0,
            go_away: None,
            unopened: VecDeque::new(),
            next_stream: 0,
            early_priorities: FxHashMap::default(),
            abandoned: 0,
            decode_request,
        }
    }

    /// The connection that this state and `quic` make up.
    pub fn with<'a, Q: Quic>(&'a mut self, quic: &'a mut Q) -> Connection<'a, Q> {
        Connection { state: self, quic }
    }

    /// The next change for the application.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// What the peer did, if that is why the connection closed.
    pub fn violation(&self) -> Option<Violation> {
        self.violation
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    pub(crate) fn take_abandoned(&mut self) -> u32 {
        std::mem::take(&mut self.abandoned)
    }

    /// In order, so that a simulation repeats.
    fn requests(&self) -> Vec<RequestId> {
        sorted(self.exchanges.keys().copied())
    }
}

/// An HTTP/3 connection, borrowed for a few calls.
///
/// Sending never blocks: what flow control doesn't admit is queued, and a caller that streams
/// waits for [`is_writable`](Self::is_writable) between chunks. Nothing leaves before the
/// transport is next polled, so a head, body and end given together share packets.
/// Every request must be [released](Self::release) in the end.
#[derive(Debug)]
pub struct Connection<'a, Q> {
    state: &'a mut State,
    quic: &'a mut Q,
}

impl<Q: Quic> Connection<'_, Q> {
    /// The transport, for its statistics and PINGs. Its streams belong to HTTP/3.
    pub fn quic(&mut self) -> &mut Q {
        self.quic
    }

    /// Requests not yet released, and responses not yet acknowledged.
    pub fn active_requests(&self) -> usize {
        self.state.exchanges.len()
    }

    /// Opens whatever the transport now allows, SETTINGS first. Call it as soon as the connection
    /// exists and whenever the handshake advances, so that SETTINGS ride in the first flight.
    pub fn start(&mut self) {
        if self.state.is_closed() {
            return;
        }
        if self.state.control.is_none()
            && let Some(stream) = self.quic.open(Dir::Uni)
        {
            self.quic.set_priority(stream, i32::MAX, false);
            let settings = Settings {
                max_field_section_size: Some(self.state.field_limit),
                repair: self.quic.repair_offer(),
            };
            let mut outbox = Outbox::default();
            outbox.push(Bytes::from_static(&[CONTROL_STREAM]));
            self.state.control = Some((stream, outbox));
            self.send_control(frame::SETTINGS, &settings.encode());
            self.send_go_away();
        }
        self.open_requests();
    }

    /// The handshake is complete. If the server rejected a client's 0-RTT, the transport has
    /// forgotten every stream, and all that was written is sent again.
    pub fn handle_connected(&mut self, early_data_rejected: bool) {
        if self.state.phase != Phase::Handshaking {
            return;
        }
        self.state.phase = Phase::Established;
        if early_data_rejected {
            self.rewind();
        }
        self.state.exchanges.values_mut().for_each(|exchange| exchange.outbox.confirm());
        self.start();
    }

    /// Acts on an event of the transport.
    pub fn handle_stream(&mut self, event: StreamEvent) {
        if self.state.is_closed() {
            return;
        }
        match event {
            StreamEvent::Available(_) => self.start(),
            StreamEvent::Opened(stream) if stream.dir() == Dir::Uni => {
                self.state.peer_streams.open(stream);
                self.read_one_way(stream);
            }
            StreamEvent::Opened(stream) if self.state.side == Side::Server => self.accept(stream),
            StreamEvent::Opened(_) => {
                self.violate(
                    Code::H3_STREAM_CREATION_ERROR.because("a two-way stream from a server"),
                );
            }
            StreamEvent::Readable(stream) if stream.dir() == Dir::Uni => self.read_one_way(stream),
            StreamEvent::Writable(_) => {
                self.flush_control();
                self.flush_blocked(true);
            }
            StreamEvent::Stopped(stream, _) if stream.dir() == Dir::Uni => {
                self.violate(CRITICAL_CLOSED);
            }
            StreamEvent::Readable(stream)
            | StreamEvent::Delivered(stream)
            | StreamEvent::Stopped(stream, _) => {
                if let Some(&id) = self.state.by_stream.get(&stream) {
                    self.handle_request_stream(id, event);
                }
            }
        }
    }

    /// The transport has closed. What had already arrived can still be read.
    pub fn handle_closed(&mut self) {
        if self.state.is_closed() {
            return;
        }
        self.state.phase = Phase::Closed;
        self.refuse_unopened();
        for id in self.state.requests() {
            self.notify(id);
            self.collect(id);
        }
    }

    /// Closes at once. Requests in flight fail.
    pub fn close(&mut self) {
        if !self.state.is_closed() {
            self.quic.close(Code::H3_NO_ERROR.0, "");
            self.handle_closed();
        }
    }

    pub(crate) fn violate(&mut self, violation: Violation) {
        if self.state.is_closed() {
            return;
        }
        self.state.violation = Some(violation);
        self.quic.close(violation.code.0, violation.reason);
        self.handle_closed();
        for exchange in self.state.exchanges.values_mut() {
            exchange.failure.get_or_insert(Error::ConnectionClosed);
        }
    }

    fn read_one_way(&mut self, stream: StreamId) {
        loop {
            match self.state.peer_streams.read(self.quic, stream) {
                Ok(None) => return,
                Ok(Some(Signal::Settings(settings))) => {
                    self.state.peer_field_limit =
                        settings.max_field_section_size.unwrap_or(u64::MAX);
                    self.quic.set_peer_repair_offer(settings.repair);
                }
                // A client's GOAWAY only limits pushes, which we never make.
                Ok(Some(Signal::GoAway(_))) if self.state.side == Side::Server => {}
                Ok(Some(Signal::GoAway(first))) => self.handle_go_away(first),
                Ok(Some(Signal::Priority(stream, priority))) => self.reprioritize(stream, priority),
                Err(violation) => return self.violate(violation),
            }
        }
    }

    fn send_control(&mut self, kind: u64, payload: &[u8]) {
        if let Some((_, outbox)) = &mut self.state.control {
            outbox.push(frame::whole(kind, payload));
            self.flush_control();
        }
    }

    fn flush_control(&mut self) {
        if let Some((stream, outbox)) = &mut self.state.control
            && let Err(WriteError::Stopped(_)) = outbox.flush(self.quic, Q::write, *stream, false)
        {
            self.violate(CRITICAL_CLOSED);
        }
    }
}
