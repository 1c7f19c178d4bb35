//! A client's socket on its metered link, which exists only while the transport wants it.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use fulmar_transport::{self as transport, Link, Multipath, Transmit};
use socket2::Type;

use crate::interface::{Hold, Purse};
use crate::socket::{self, Arrived, Socket};

/// The wait after a socket could not be had.
const RETRY: Duration = Duration::from_secs(2);

type Opening = Pin<Box<dyn Future<Output = io::Result<(Socket, Hold)>> + Send>>;

enum State {
    /// Until this time, at least.
    Down(Instant),
    Opening(Opening),
    Up(Socket, Hold),
}

pub(crate) struct Metered {
    purse: Arc<Purse>,
    mode: Multipath,
    remote: SocketAddr,
    state: State,
    /// What the transport was last told: whether the socket is up, and the mode.
    told: (bool, Multipath),
    /// The payload that has passed since it was last taken.
    pub(crate) bytes: u64,
}

impl Metered {
    pub(crate) fn new(purse: Arc<Purse>, mode: Multipath, remote: SocketAddr) -> Self {
        let state = State::Down(Instant::now());
        Self { purse, mode, remote, state, told: (false, mode), bytes: 0 }
    }

    /// For a connection that starts on this link.
    pub(crate) async fn bring_up(&mut self) -> io::Result<()> {
        let (socket, hold) = open(self.purse.clone(), self.remote).await?;
        (self.state, self.told.0) = (State::Up(socket, hold), true);
        Ok(())
    }

    pub(crate) fn is_up(&self) -> bool {
        matches!(self.state, State::Up(..))
    }

    /// Whether it could stand in for the preferred link.
    pub(crate) fn may_serve(&self) -> bool {
        self.purse.limit().is_some()
            && !matches!(self.state, State::Down(at) if at > Instant::now())
    }

    /// Opens or closes the socket, and says whether the transport is to be [told](Self::tell).
    pub(crate) fn follow(&mut self, wanted: bool) -> bool {
        let limit = self.purse.limit();
        match self.state {
            State::Down(at) if wanted && limit.is_some() && at <= Instant::now() => {
                self.state = State::Opening(Box::pin(open(self.purse.clone(), self.remote)));
            }
            State::Down(_) => {}
            _ if !wanted || limit.is_none() => self.state = State::Down(Instant::now()),
            _ => {}
        }
        let facts = (self.is_up(), limit.map_or(self.mode, |limit| limit.min(self.mode)));
        std::mem::replace(&mut self.told, facts) != facts
    }

    pub(crate) fn tell(&self, quic: &mut transport::Connection) {
        quic.set_link_ready(Link::Metered, self.told.0);
        quic.set_multipath(self.told.1);
    }

    /// Ready once the socket has come up, or has something to read.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match &mut self.state {
            State::Down(_) => Poll::Pending,
            State::Up(socket, _) => socket.poll_readable(cx),
            State::Opening(opening) => opening.as_mut().poll(cx).map(|opened| {
                let failed = State::Down(Instant::now() + RETRY);
                self.state = opened.map_or(failed, |(socket, hold)| State::Up(socket, hold));
            }),
        }
    }

    /// Appends what has arrived, until `datagrams` has `most`.
    pub(crate) fn receive(&mut self, datagrams: &mut Vec<Arrived>, most: usize) {
        let State::Up(socket, _) = &mut self.state else { return };
        let (before, mut outcome) = (datagrams.len(), Ok(()));
        while outcome.is_ok() && datagrams.len() < most {
            outcome = socket.receive(datagrams);
        }
        let bytes = datagrams[before..].iter().map(|(datagram, _)| datagram.payload.len()).sum();
        self.account(bytes, datagrams.len() - before, &outcome);
    }

    /// With no socket, or no room in it, the datagrams are lost.
    pub(crate) fn send(&mut self, transmit: &Transmit, contents: &[u8]) -> io::Result<()> {
        let State::Up(socket, _) = &mut self.state else { return Ok(()) };
        let outcome = socket.send(transmit, contents);
        let bytes = if outcome.is_ok() { contents.len() } else { 0 };
        self.account(bytes, bytes.div_ceil(transmit.segment_size.max(1)), &outcome);
        outcome
    }

    fn account(&mut self, bytes: usize, datagrams: usize, outcome: &io::Result<()>) {
        let State::Up(_, hold) = &self.state else { return };
        let headers = if self.remote.is_ipv4() { 28 } else { 48 };
        self.bytes += bytes as u64;
        let is_gone = |error| socket::is_defunct(error) || socket::is_unreachable(error);
        if !hold.spend(bytes + datagrams * headers) || outcome.as_ref().is_err_and(is_gone) {
            self.state = State::Down(Instant::now() + RETRY);
        }
    }
}

async fn open(purse: Arc<Purse>, remote: SocketAddr) -> io::Result<(Socket, Hold)> {
    let (socket, hold) = purse.open(Type::DGRAM, remote).await?;
    Ok((Socket::client(socket)?, hold))
}
