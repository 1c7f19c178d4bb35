//! An origin's connections: which has room, when another is allowed, and when one is closed.

use std::time::Duration;

use super::leg::Leg;
use crate::context::Context;
use crate::discovery::Target;
use crate::serial_map::SerialMap;
use crate::{Action, Arm, ConnId, Protocol, Setup, Time};

const MAX_MULTIPLEXED: usize = 4;
/// What browsers allow themselves.
const MAX_HTTP1: usize = 6;
/// The streams to count on before the handshake is over.
const EARLY_STREAMS: usize = 32;
const TICKET_SLACK: Duration = Duration::from_millis(50);
/// Idle for this long, a connection may have been forgotten by a server that restarted.
const SETTLING: Duration = Duration::from_millis(500);
/// The pause after an additional connection could not be made.
const GROWTH_PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Connecting,
    /// Connecting, and able to carry 0-RTT.
    Early,
    Open,
    /// Finishing its requests, and taking no more.
    Retired,
}

#[derive(Debug)]
pub(super) struct Conn {
    pub(super) leg: Leg,
    state: State,
    /// It runs through the relay.
    pub(super) is_tunnel: bool,
    /// It is the host's own.
    pub(super) hosted: bool,
    /// It began on the metered link.
    pub(super) metered: bool,
    /// Where a QUIC connection leads.
    pub(super) target: Option<Target>,
    /// The arm and the data saver that it was made under.
    settings: (Arm, bool),
    pub(super) multiplexed: bool,
    streams: usize,
    pub(super) active: usize,
    /// It has brought a response or stood idle, so a silence need not have begun with its handshake.
    pub(super) settled: bool,
    pub(super) started: Time,
    pub(super) setup: Setup,
    /// When it last had a request.
    pub(super) used: Time,
    /// Until then, this connection being full is no reason to open another.
    alone_until: Time,
}

impl Conn {
    pub(super) fn new(cx: &Context, leg: Leg, arm: Arm) -> Self {
        Self {
            leg,
            state: State::Connecting,
            is_tunnel: false,
            hosted: leg == Leg::Tcp && cx.config.host_tcp,
            metered: false,
            target: None,
            settings: (arm, cx.data_saver),
            multiplexed: true,
            streams: EARLY_STREAMS,
            active: 0,
            settled: false,
            started: cx.now,
            setup: Setup::default(),
            used: cx.now,
            alone_until: cx.now,
        }
    }

    pub(super) fn tunnel(cx: &Context, arm: Arm) -> Self {
        Self { is_tunnel: true, hosted: cx.config.host_tcp, ..Self::new(cx, Leg::Quic, arm) }
    }

    pub(super) fn open(&mut self, now: Time, protocol: Protocol, streams: usize) {
        self.state = State::Open;
        self.multiplexed = protocol != Protocol::Http1;
        self.streams = streams.max(1);
        self.setup.handshake = now - self.started;
        self.used = now;
    }

    pub(super) fn is_connecting(&self) -> bool {
        matches!(self.state, State::Connecting | State::Early)
    }

    pub(super) fn is_open(&self) -> bool {
        self.state == State::Open
    }
}

#[derive(Debug)]
pub(super) struct Pool {
    site: u64,
    conns: SerialMap<Conn>,
}

impl Pool {
    pub(super) fn new(site: u64) -> Self {
        Self { site, conns: SerialMap::new() }
    }

    pub(super) fn get(&self, serial: u64) -> Option<&Conn> {
        self.conns.get(&serial)
    }

    pub(super) fn get_mut(&mut self, serial: u64) -> Option<&mut Conn> {
        self.conns.get_mut(&serial)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, &Conn)> {
        self.conns.iter().map(|(&serial, conn)| (serial, conn))
    }

    pub(super) fn add(&mut self, cx: &mut Context, conn: Conn) -> ConnId {
        let serial = cx.next_serial();
        self.conns.insert(serial, conn);
        self.id(serial)
    }

    /// A request has left the connection.
    pub(super) fn release(&mut self, now: Time, serial: u64) {
        if let Some(conn) = self.conns.get_mut(&serial) {
            (conn.active, conn.used) = (conn.active - 1, now);
        }
    }

    /// Forgets a connection that has ended.
    pub(super) fn remove(&mut self, serial: u64) {
        self.conns.remove(&serial);
    }

    pub(super) fn handshakes(&self, leg: Leg) -> Vec<u64> {
        let running = self.iter().filter(|(_, conn)| conn.leg == leg && conn.is_connecting());
        running.map(|(serial, _)| serial).collect()
    }

    pub(super) fn id(&self, serial: u64) -> ConnId {
        ConnId { site: self.site, serial }
    }

    fn open_connections(&self, leg: Leg) -> impl Iterator<Item = &Conn> {
        self.conns.values().filter(move |conn| conn.leg == leg && conn.is_open())
    }

    pub(super) fn has_open(&self, leg: Leg) -> bool {
        self.open_connections(leg).next().is_some()
    }

    /// Whether another connection may be opened.
    pub(super) fn has_room(&self, leg: Leg, now: Time) -> bool {
        let multiplexed = self.open_connections(leg).any(|conn| conn.multiplexed);
        self.open_connections(leg).count() < if multiplexed { MAX_MULTIPLEXED } else { MAX_HTTP1 }
            && self.open_connections(leg).all(|conn| conn.alone_until <= now)
    }

    pub(super) fn stop_growing(&mut self, cx: &Context, leg: Leg) {
        for conn in self.conns.values_mut().filter(|conn| conn.leg == leg) {
            conn.alone_until = cx.now + GROWTH_PAUSE;
        }
    }

    /// The connection has more requests than the server allows. Returns false if it has only one,
    /// which has to wait wherever it is.
    pub(super) fn lower_limit(&mut self, serial: u64) -> bool {
        let conn = self.conns.get_mut(&serial).filter(|conn| conn.active > 1);
        conn.map(|conn| conn.streams = conn.streams.min(conn.active - 1)).is_some()
    }

    /// A connection with a free stream: an open one, or one in 0-RTT if `early`.
    ///
    /// The newest is taken, since it was the last to show that its path works.
    pub(super) fn free_connection(&self, leg: Leg, early: bool) -> Option<u64> {
        let state = if early { State::Early } else { State::Open };
        let fits =
            |conn: &Conn| conn.leg == leg && conn.state == state && conn.active < conn.streams;
        self.conns.iter().rev().find(|(_, conn)| fits(conn)).map(|(&serial, _)| serial)
    }

    /// Stands for whatever connection the host's own stack will use.
    pub(super) fn assume_host_connection(&mut self, cx: &mut Context) -> u64 {
        let mut conn = Conn::new(cx, Leg::Tcp, Arm::Tcp);
        conn.open(cx.now, Protocol::Http2, usize::MAX);
        self.add(cx, conn).serial
    }

    pub(super) fn early_data_ready(&mut self, serial: u64) {
        if let Some(conn) = self.conns.get_mut(&serial).filter(|conn| conn.is_connecting()) {
            conn.state = State::Early;
        }
    }

    pub(super) fn retire(&mut self, serial: u64) {
        if let Some(conn) = self.conns.get_mut(&serial).filter(|conn| conn.is_open()) {
            conn.state = State::Retired;
        }
    }

    fn retire_if(&mut self, unfit: impl Fn(&Conn) -> bool) {
        for conn in self.conns.values_mut().filter(|conn| conn.is_open() && unfit(conn)) {
            conn.state = State::Retired;
        }
    }

    pub(super) fn retire_leg(&mut self, leg: Leg) {
        self.retire_if(|conn| conn.leg == leg);
    }

    pub(super) fn retire_all(&mut self) {
        self.retire_if(|_| true);
    }

    /// Gives up the QUIC connections that were made under another arm or data saver. Returns
    /// whether a handshake is among them.
    pub(super) fn retire_misfits(&mut self, settings: (Arm, bool)) -> bool {
        let misfit = |conn: &Conn| conn.leg == Leg::Quic && conn.settings != settings;
        self.retire_if(misfit);
        self.conns.values().any(|conn| conn.is_connecting() && misfit(conn))
    }

    /// The open connections with no request, and since when.
    pub(super) fn idle_connections(&self) -> impl Iterator<Item = (Time, ConnId)> {
        let idle = self.conns.iter().filter(|(_, conn)| conn.is_open() && conn.active == 0);
        idle.map(|(&serial, conn)| (conn.used, self.id(serial)))
    }

    pub(super) fn close(&mut self, cx: &mut Context, serial: u64) {
        if self.conns.remove(&serial).is_some() {
            cx.act(Action::Close(self.id(serial)));
        }
    }

    /// Closes the connections that are retired and empty, or have been unused for too long.
    pub(super) fn expire(&mut self, cx: &mut Context, rtt: Duration) {
        let mut next = 0;
        while let Some((serial, conn)) = self.conns.at_or_after(next) {
            next = serial + 1;
            conn.settled |= conn.is_open() && conn.active == 0 && cx.now - conn.used > SETTLING;
            let expires = conn.used + cx.config.idle_timeout;
            // We can't see a host's connection die, and an unread body shows nothing of it.
            if conn.hosted && conn.is_open() && cx.due(expires) {
                conn.state = State::Retired;
            }
            let over = match conn.state {
                _ if conn.active > 0 => false,
                // Session tickets follow the handshake by a round trip, and the next 0-RTT needs one.
                State::Retired if conn.leg == Leg::Quic && !conn.is_tunnel => {
                    cx.due(conn.started + conn.setup.handshake + rtt * 3 + TICKET_SLACK)
                }
                State::Retired => true,
                State::Open => cx.due(expires),
                State::Connecting | State::Early => false,
            };
            if over {
                self.close(cx, serial);
            }
        }
    }
}
