//! All the connections on one socket.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::config::Config;
use crate::connection::Connection;
use crate::datagram::{Datagram, Transmit, has_short_header};
use crate::engine::{self, Routed};
use crate::error::SetupError;
use crate::event::Event;
use crate::hellos::{Hellos, Unfinished};
use crate::listener::Listener;
use crate::receiver::Wire;

/// Stateless answers that may wait for the socket. Past it they are dropped, as a full link would.
const MAX_ANSWERS: usize = 256;

/// What all unfinished handshakes together may hold of datagrams that overtook their keys.
const MAX_HELD_BYTES: usize = 4 << 20;

/// Tables that have held this many connections are freed once the last has gone.
const CROWD: usize = 64;

/// Names a connection of one [`Endpoint`]. It is never used again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Handle(pub u64);

/// All the connections on one socket.
///
/// After any input, or any use of a connection, drain [`poll_event`](Self::poll_event), then drain
/// [`poll_transmit`](Self::poll_transmit), then wait for [`poll_timeout`](Self::poll_timeout).
/// Time must never run backwards.
pub struct Endpoint {
    engine: engine::Endpoint,
    /// The keys of both tables are counted out here, so a peer can't make them collide.
    slots: FxHashMap<Handle, Slot>,
    by_key: FxHashMap<engine::Key, Handle>,
    next_handle: u64,
    handshakes: usize,
    hellos: Option<Box<dyn Unfinished>>,
    held_bytes: usize,
    timers: BTreeSet<(Instant, Handle)>,
    may_have_events: VecDeque<Handle>,
    may_transmit: VecDeque<Handle>,
    answers: VecDeque<(Transmit, Vec<u8>)>,
    /// The datagram being received, as it came: the engine decrypts in place.
    wire: Vec<u8>,
    /// Connections that may need that. With none, it is not copied.
    rereaders: usize,
    /// It has held a [`CROWD`] since it was last empty.
    grown: bool,
    thrifty: bool,
    nearest: Option<Duration>,
}

struct Slot {
    connection: Box<Connection>,
    timer: Option<Instant>,
    queued_for_events: bool,
    queued_to_transmit: bool,
    handshaking: bool,
    held_bytes: usize,
    rereads: bool,
    /// The engine's key is still this connection's.
    keyed: bool,
    /// The application holds the handle, or is about to.
    claimed: bool,
    released: bool,
}

impl Endpoint {
    /// An endpoint that only connects. `seed` must be secret and random outside simulations.
    pub fn client(seed: [u8; 32]) -> Self {
        Self::new(engine::Endpoint::client(seed))
    }

    /// An endpoint that accepts. `seed` must be secret and random outside simulations.
    pub fn server(listener: Listener, seed: [u8; 32]) -> Self {
        Self {
            hellos: Some(Box::<Hellos>::default()),
            ..Self::new(engine::Endpoint::server(seed, listener))
        }
    }

    fn new(engine: engine::Endpoint) -> Self {
        Self {
            engine,
            slots: FxHashMap::default(),
            by_key: FxHashMap::default(),
            next_handle: 0,
            handshakes: 0,
            hellos: None,
            held_bytes: 0,
            timers: BTreeSet::new(),
            may_have_events: VecDeque::new(),
            may_transmit: VecDeque::new(),
            answers: VecDeque::new(),
            wire: Vec::new(),
            rereaders: 0,
            grown: false,
            thrifty: false,
            nearest: None,
        }
    }

    /// Applies to connections accepted from now on. Connection IDs and the reset secret stay.
    pub fn set_listener(&mut self, listener: Listener) {
        self.hellos.get_or_insert_with(|| Box::<Hellos>::default());
        self.engine.set_listener(listener);
    }

    /// Has senders save CPU with larger batches, wherever a queue on the path keeps its link busy
    /// meanwhile. It is for a server with many clients: a batch lengthens that queue for a moment.
    pub fn set_thrifty(&mut self, thrifty: bool) {
        self.thrifty = thrifty;
    }

    /// The least round trip of the connections that have had a datagram since the last call.
    pub fn take_nearest(&mut self) -> Option<Duration> {
        self.nearest.take()
    }

    /// Starts a handshake. `tls` needs TLS 1.3 and its ALPN set. With `enable_early_data` and a
    /// ticket, streams open at once: see [`Connection::has_early_data`].
    pub fn connect(
        &mut self,
        now: Instant,
        remote: SocketAddr,
        name: &str,
        tls: Arc<rustls::ClientConfig>,
        config: &Config,
    ) -> Result<Handle, SetupError> {
        let engine = self.engine.connect(now, remote, name, tls, config)?;
        Ok(self.insert(Connection::new(now, engine, remote, config, None), true))
    }

    /// The connection, until it is released.
    pub fn connection(&mut self, handle: Handle) -> Option<&mut Connection> {
        self.wake(handle).filter(|slot| !slot.released).map(|slot| &mut *slot.connection)
    }

    /// The connection, only to look at, which costs no polling.
    pub fn peek(&self, handle: Handle) -> Option<&Connection> {
        self.slots.get(&handle).filter(|slot| !slot.released).map(|slot| &*slot.connection)
    }

    /// Gives up a handle. A connection that is still open is closed with code 0.
    pub fn release(&mut self, handle: Handle) {
        if let Some(slot) = self.wake(handle) {
            crate::Quic::close(&mut *slot.connection, 0, "");
            slot.released = true;
        }
    }

    /// Connections held, counting released ones that are still draining.
    pub fn connections(&self) -> usize {
        self.slots.len()
    }

    /// Counts the datagrams that wait for their handshakes, for tests.
    #[doc(hidden)]
    pub fn held_bytes(&self) -> usize {
        self.slots.values().map(|slot| slot.connection.receiver.held_bytes()).sum()
    }

    /// Takes in a datagram. Nothing in it can cause a panic.
    pub fn receive(&mut self, now: Instant, datagram: Datagram) {
        let Some(handle) = self.deliver(now, datagram, false) else { return };
        while let Some(datagram) =
            self.slots.get_mut(&handle).and_then(|slot| slot.connection.receiver.poll_replay())
        {
            self.deliver(now, datagram, true);
        }
    }

    fn deliver(&mut self, now: Instant, datagram: Datagram, replayed: bool) -> Option<Handle> {
        self.wire.clear();
        if self.rereaders > 0 {
            self.wire.extend_from_slice(&datagram.payload);
        }
        let (len, short) = (datagram.payload.len(), has_short_header(&datagram.payload));
        let (remote, local_ip, ecn) = (datagram.remote, datagram.local_ip, datagram.ecn);
        match self.engine.route(now, datagram, self.handshakes) {
            Routed::Known(key, delivery) => {
                let handle = *self.by_key.get(&key)?;
                let slot = self.slots.get_mut(&handle)?;
                let (bytes, id_len) = (&self.wire, self.engine.id_len());
                let room = self.held_bytes + len <= MAX_HELD_BYTES;
                let wire =
                    Wire { bytes, len, short, remote, local_ip, ecn, id_len, replayed, room };
                slot.connection.receive(now, delivery, &wire);
                let rtt = slot.connection.rtt().min();
                self.nearest = Some(self.nearest.map_or(rtt, |nearest| nearest.min(rtt)));
                self.attend(handle);
                self.wake(handle).map(|_| handle)
            }
            Routed::Accepted(engine, validated) => {
                let listener = self.engine.listener()?;
                let (received, limit) = ((!validated).then_some(len), listener.hellos);
                let connection = Connection::new(now, *engine, remote, &listener.config, received);
                if let Some(oldest) =
                    self.hellos.as_mut()?.begin(self.next_handle, remote.ip(), limit)
                {
                    self.wake(Handle(oldest))?.connection.abandon(now);
                    self.attend(Handle(oldest));
                }
                Some(self.insert(connection, false))
            }
            Routed::Answered(transmit, bytes) if self.answers.len() < MAX_ANSWERS => {
                self.answers.push_back((transmit, bytes));
                None
            }
            Routed::Answered(..) | Routed::Dropped => None,
        }
    }

    /// The next thing that happened to a connection.
    pub fn poll_event(&mut self) -> Option<(Handle, Event)> {
        while let Some(&handle) = self.may_have_events.front() {
            if let Some(slot) = self.slots.get_mut(&handle) {
                while let Some(event) = slot.connection.poll_event() {
                    slot.claimed |= event == Event::Accepted;
                    if slot.claimed && !slot.released {
                        return Some((handle, event));
                    }
                    slot.released |= matches!(event, Event::Closed(_));
                }
                slot.queued_for_events = false;
            }
            self.may_have_events.pop_front();
            self.attend(handle);
        }
        None
    }

    /// Replaces `buf` with up to `max_segments` datagrams for one peer. Send them at once: they
    /// are already paced, and timed from `now`. Connections take turns.
    pub fn poll_transmit(
        &mut self,
        now: Instant,
        max_segments: usize,
        buf: &mut Vec<u8>,
    ) -> Option<Transmit> {
        buf.clear();
        if let Some((transmit, bytes)) = self.answers.pop_front() {
            buf.extend_from_slice(&bytes);
            return Some(transmit);
        }
        while let Some(handle) = self.may_transmit.pop_front() {
            let Some(slot) = self.slots.get_mut(&handle) else { continue };
            slot.connection.lanes.first_mut().sender.path.thrifty = self.thrifty;
            if let Some(transmit) = slot.connection.poll_transmit(now, max_segments.max(1), buf) {
                self.may_transmit.push_back(handle);
                return Some(transmit);
            }
            slot.queued_to_transmit = false;
            let timer = slot.connection.poll_timeout(now);
            if timer != slot.timer {
                if let Some(old) = mem::replace(&mut slot.timer, timer) {
                    self.timers.remove(&(old, handle));
                }
                self.timers.extend(timer.map(|time| (time, handle)));
            }
            self.attend(handle);
        }
        None
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). Right once `poll_transmit` is drained.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.timers.first().map(|&(time, _)| time)
    }

    /// Runs the timers that are due. Calling it early is harmless.
    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some(&(time, handle)) = self.timers.first().filter(|(time, _)| *time <= now) {
            self.timers.remove(&(time, handle));
            if let Some(slot) = self.wake(handle) {
                slot.timer = None;
                slot.connection.handle_timeout(now);
            }
            self.attend(handle);
        }
    }

    fn insert(&mut self, connection: Connection, claimed: bool) -> Handle {
        let handle = Handle(self.next_handle);
        self.next_handle += 1;
        self.handshakes += 1;
        self.by_key.insert(connection.engine.key(), handle);
        let slot = Slot {
            connection: Box::new(connection),
            timer: None,
            queued_for_events: false,
            queued_to_transmit: false,
            handshaking: true,
            held_bytes: 0,
            rereads: false,
            keyed: true,
            claimed,
            released: false,
        };
        self.slots.insert(handle, slot);
        self.grown |= self.slots.len() >= CROWD;
        self.attend(handle);
        self.wake(handle);
        handle
    }

    /// Queues a connection to be polled.
    fn wake(&mut self, handle: Handle) -> Option<&mut Slot> {
        let slot = self.slots.get_mut(&handle)?;
        if !mem::replace(&mut slot.queued_for_events, true) {
            self.may_have_events.push_back(handle);
        }
        if !mem::replace(&mut slot.queued_to_transmit, true) {
            self.may_transmit.push_back(handle);
        }
        Some(slot)
    }

    /// Keeps the tables in step with a connection, and frees it when nobody needs it.
    fn attend(&mut self, handle: Handle) {
        let Some(slot) = self.slots.get_mut(&handle) else { return };
        let rereads = slot.connection.rereads() && !slot.connection.engine.is_drained();
        self.rereaders += usize::from(rereads);
        self.rereaders -= usize::from(mem::replace(&mut slot.rereads, rereads));
        let engine = &mut slot.connection.engine;
        if slot.keyed {
            self.engine.attend(engine);
        }
        if slot.handshaking {
            slot.handshaking = engine.is_handshaking();
            let held = if slot.handshaking { slot.connection.receiver.held_bytes() } else { 0 };
            self.held_bytes = self.held_bytes + held - mem::replace(&mut slot.held_bytes, held);
            if !slot.handshaking {
                self.handshakes -= 1;
                self.hellos.iter_mut().for_each(|hellos| hellos.end(handle.0));
            }
        }
        if !engine.is_drained() {
            return;
        }
        if mem::take(&mut slot.keyed) {
            self.by_key.remove(&engine.key());
        }
        if slot.released {
            if let Some(time) = slot.timer {
                self.timers.remove(&(time, handle));
            }
            self.slots.remove(&handle);
            if self.slots.is_empty() && mem::take(&mut self.grown) {
                self.engine.renew();
                (self.slots, self.by_key) = Default::default();
            }
        }
    }
}
