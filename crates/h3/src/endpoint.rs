//! A transport endpoint with HTTP/3 on each of its connections.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fulmar_transport::{
    self as transport, Config, Datagram, Handle, Listener, SetupError, Side, StreamEvent, Transmit,
};
use rustc_hash::FxHashMap;

use crate::connection::{Connection, State};
use crate::error::Code;
use crate::event::{Closed, Event};
use crate::message::{DecodeRequest, Fault, decode_request};

/// What a peer may ask of one connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// The largest header or trailer section: names, values, and 32 bytes a field. The default,
    /// 64 KiB, is above what common servers take.
    pub field_section: u64,
    /// Requests that a client may cancel or botch in a second. Each frees its stream at once, so
    /// the stream limit doesn't bound them. The default, 1,000, is far above a fast scroll.
    pub resets_per_second: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { field_section: 64 << 10, resets_per_second: 1000 }
    }
}

struct Slot {
    state: State,
    early_data_rejected: bool,
    /// When the current second of resets began, and how many it has had.
    resets: Option<(Instant, u32)>,
}

/// All the HTTP/3 connections on one socket.
///
/// After any input, or any use of a connection, drain [`poll_event`](Self::poll_event), then drain
/// [`poll_transmit`](Self::poll_transmit), then wait for [`poll_timeout`](Self::poll_timeout).
pub struct Endpoint {
    transport: transport::Endpoint,
    limits: Limits,
    slots: FxHashMap<Handle, Box<Slot>>,
    events: VecDeque<(Handle, Event)>,
    /// The connection last lent out, which may have events of its own.
    lent: Option<Handle>,
    /// Connections that have had room to write in since the last packet was sent.
    writable: Vec<Handle>,
    /// The time of input whose events HTTP/3 has yet to see.
    unseen_input: Option<Instant>,
    decode_request: DecodeRequest,
}

impl Endpoint {
    /// An endpoint that only connects. `seed` must be secret and random outside simulations.
    pub fn client(seed: [u8; 32]) -> Self {
        Self::new(transport::Endpoint::client(seed))
    }

    /// An endpoint that accepts. `seed` must be secret and random outside simulations.
    pub fn server(listener: Listener, seed: [u8; 32]) -> Self {
        Self { decode_request, ..Self::new(transport::Endpoint::server(listener, seed)) }
    }

    fn new(transport: transport::Endpoint) -> Self {
        let (limits, slots, events, writable) = Default::default();
        Self {
            transport,
            limits,
            slots,
            events,
            writable,
            lent: None,
            unseen_input: None,
            decode_request: |_, _| Err(Fault::Blocked),
        }
    }

    /// Applies to connections made from now on.
    pub fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    /// Applies to connections accepted from now on.
    pub fn set_listener(&mut self, listener: Listener) {
        self.decode_request = decode_request;
        self.transport.set_listener(listener);
    }

    /// See [`transport::Endpoint::set_thrifty`].
    pub fn set_thrifty(&mut self, thrifty: bool) {
        self.transport.set_thrifty(thrifty);
    }

    /// See [`transport::Endpoint::take_nearest`].
    pub fn take_nearest(&mut self) -> Option<Duration> {
        self.transport.take_nearest()
    }

    /// Starts a handshake. Requests may be made at once. `tls` must offer [`ALPN`](crate::ALPN).
    pub fn connect(
        &mut self,
        now: Instant,
        remote: SocketAddr,
        name: &str,
        tls: Arc<rustls::ClientConfig>,
        config: &Config,
    ) -> Result<Handle, SetupError> {
        let handle = self.transport.connect(now, remote, name, tls, config)?;
        self.insert(handle, Side::Client);
        Ok(handle)
    }

    /// The connection, until it is released.
    pub fn connection(&mut self, handle: Handle) -> Option<Connection<'_, transport::Connection>> {
        // A request must not be written to a stream that rejected 0-RTT has just taken away.
        if self.unseen_input.is_some() {
            self.advance();
        }
        if let Some(other) = self.lent.replace(handle).filter(|&other| other != handle) {
            self.gather(other);
        }
        Some(self.slots.get_mut(&handle)?.state.with(self.transport.connection(handle)?))
    }

    /// See [`State::least_remaining`].
    pub fn least_remaining(&self, handle: Handle) -> u64 {
        self.slots.get(&handle).map_or(0, |slot| slot.state.least_remaining())
    }

    /// The connection's transport, only to look at, which costs no polling.
    pub fn peek(&self, handle: Handle) -> Option<&transport::Connection> {
        self.transport.peek(handle)
    }

    /// Gives up a handle, and closes its connection if that is still open.
    pub fn release(&mut self, handle: Handle) {
        if let Some(mut connection) = self.connection(handle) {
            connection.close();
        }
        self.slots.remove(&handle);
        if self.slots.is_empty() {
            // A table never shrinks.
            self.slots = FxHashMap::default();
        }
        self.transport.release(handle);
    }

    /// Connections held, counting released ones that are still draining.
    pub fn connections(&self) -> usize {
        self.transport.connections()
    }

    /// Takes in a datagram.
    pub fn receive(&mut self, now: Instant, datagram: Datagram) {
        self.transport.receive(now, datagram);
        self.unseen_input = Some(now);
    }

    /// Runs the timers that are due. Calling it early is harmless.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.transport.handle_timeout(now);
        self.unseen_input = Some(now);
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). Right once `poll_transmit` is drained.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.transport.poll_timeout()
    }

    /// The next thing that happened to a connection.
    pub fn poll_event(&mut self) -> Option<(Handle, Event)> {
        loop {
            if self.events.is_empty() {
                self.advance();
            }
            let (handle, event) = self.events.pop_front()?;
            if self.slots.contains_key(&handle) {
                return Some((handle, event));
            }
        }
    }

    /// Replaces `buf` with up to `max_segments` datagrams for one peer, to be sent at once. It may
    /// cause events.
    pub fn poll_transmit(
        &mut self,
        now: Instant,
        max_segments: usize,
        buf: &mut Vec<u8>,
    ) -> Option<Transmit> {
        if self.unseen_input.is_some() {
            self.advance();
        }
        while let Some(handle) = self.writable.pop() {
            if let Some(mut connection) = self.connection(handle) {
                connection.share_room();
            }
        }
        self.transport.poll_transmit(now, max_segments, buf)
    }

    fn insert(&mut self, handle: Handle, side: Side) {
        let mut state = State::decoding(side, self.limits.field_section, self.decode_request);
        if let Some(quic) = self.transport.connection(handle) {
            state.with(quic).start();
        }
        self.slots
            .insert(handle, Box::new(Slot { state, early_data_rejected: false, resets: None }));
    }

    /// Lets HTTP/3 act on all that the transport has to say.
    fn advance(&mut self) {
        if let Some(handle) = self.lent.take() {
            self.gather(handle);
        }
        let now = self.unseen_input.take();
        while let Some((handle, event)) = self.transport.poll_event() {
            if event == transport::Event::Accepted {
                self.insert(handle, Side::Server);
            }
            let event = self.apply(handle, event, now);
            // Nothing follows `Closed`, and the others explain what comes after them.
            let (before, after) = match event {
                Some(Event::Closed(_)) => (None, event),
                _ => (event, None),
            };
            self.events.extend(before.map(|event| (handle, event)));
            self.gather(handle);
            self.events.extend(after.map(|event| (handle, event)));
        }
    }

    fn apply(
        &mut self,
        handle: Handle,
        event: transport::Event,
        now: Option<Instant>,
    ) -> Option<Event> {
        let slot = self.slots.get_mut(&handle)?;
        let quic = self.transport.connection(handle)?;
        match event {
            transport::Event::Accepted => Some(Event::Accepted),
            transport::Event::EarlyDataRejected => {
                slot.early_data_rejected = true;
                None
            }
            transport::Event::Connected => {
                slot.state.with(quic).handle_connected(slot.early_data_rejected);
                Some(Event::Connected)
            }
            transport::Event::Stream(event) => {
                if matches!(event, StreamEvent::Writable(_))
                    && self.writable.last() != Some(&handle)
                {
                    self.writable.push(handle);
                }
                slot.state.with(quic).handle_stream(event);
                if now.is_some_and(|now| slot.count_resets(now) > self.limits.resets_per_second) {
                    let violation = Code::H3_EXCESSIVE_LOAD.because("too many requests reset");
                    slot.state.with(quic).violate(violation);
                }
                None
            }
            transport::Event::Silent { .. } | transport::Event::Heard => None,
            transport::Event::Closed(reason) => {
                slot.state.with(quic).handle_closed();
                let violation = slot.state.violation();
                Some(Event::Closed(violation.map_or(Closed::Transport(reason), Closed::Violation)))
            }
        }
    }

    fn gather(&mut self, handle: Handle) {
        if let Some(slot) = self.slots.get_mut(&handle) {
            self.events.extend(std::iter::from_fn(|| Some((handle, slot.state.poll_event()?))));
        }
    }
}

impl Slot {
    /// Resets in the current second.
    fn count_resets(&mut self, now: Instant) -> u32 {
        let current = self.resets.filter(|&(start, _)| now < start + Duration::from_secs(1));
        let (start, count) = current.unwrap_or((now, 0));
        self.resets.insert((start, count.saturating_add(self.state.take_abandoned()))).1
    }
}
