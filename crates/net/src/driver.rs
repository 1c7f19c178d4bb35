//! The task that moves datagrams between one socket and its endpoint, and keeps its timer.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use fulmar_h3 as h3;
use fulmar_transport::{CloseReason, Datagram, Link, Transmit};
use rustls::pki_types::CertificateDer;
use tokio::io::Ready;
use tokio::time::Sleep;

use crate::beat::Beat;
use crate::check::Check;
use crate::error::Closed;
use crate::interface::Interface;
use crate::metered::Metered;
use crate::naps::Naps;
use crate::shared::{Core, Shared};
use crate::socket::{self, Arrived, Socket};

/// Datagrams taken in, and messages sent, before the other direction and other tasks get a turn.
/// More saves acknowledgements and wake-ups; less keeps the round-trip samples true.
const RECEIVES_PER_TURN: usize = 256;
const SENDS_PER_TURN: usize = 32;

/// The wait for room in the kernel's buffer, which the congestion window seldom fills.
const FULL_BUFFER_PAUSE: Duration = Duration::from_millis(1);

/// A socket that dies this soon after replacing a dead one is not replaced again.
const SHORTEST_SOCKET_LIFE: Duration = Duration::from_secs(1);

/// Keeps a datagram, or takes it away to another endpoint.
pub(crate) type Steer = Box<dyn FnMut(Datagram) -> Option<Datagram> + Send + Sync>;

pub(crate) enum Role {
    Client {
        remote: SocketAddr,
        heard: bool,
        replaced: Option<Instant>,
        check: Option<Check>,
        preferred: Option<Arc<dyn Interface>>,
        metered: Option<Box<Metered>>,
    },
    /// Only a socket whose datagrams are `dated` may be read on the beat.
    Server { steer: Steer, beat: Beat, dated: bool },
}

impl Role {
    pub(crate) fn client(
        remote: SocketAddr,
        check: Option<Check>,
        preferred: Option<Arc<dyn Interface>>,
        metered: Option<Box<Metered>>,
    ) -> Self {
        Self::Client { remote, heard: false, replaced: None, check, preferred, metered }
    }

    fn metered(&mut self) -> Option<&mut Metered> {
        match self {
            Self::Client { metered, .. } => metered.as_deref_mut(),
            Self::Server { .. } => None,
        }
    }
}

pub(crate) struct Driver {
    shared: Arc<Shared>,
    socket: Socket,
    role: Role,
    datagrams: Vec<Arrived>,
    outgoing: Vec<u8>,
    /// What `outgoing` holds, if the socket had no room for it.
    unsent: Option<Transmit>,
    /// Whether the system refused the latest datagram.
    refused: bool,
    naps: Naps,
}

impl Driver {
    pub(crate) fn spawn(shared: Arc<Shared>, socket: Socket, role: Role) {
        let (datagrams, outgoing, naps) = Default::default();
        let mut driver =
            Self { shared, socket, role, datagrams, outgoing, unsent: None, refused: false, naps };
        crate::task::spawn(&tokio::runtime::Handle::current(), async move {
            if let Err(cause) = driver.run().await {
                driver.shared.lock().fail(&cause);
            }
        });
    }

    async fn run(&mut self) -> Result<(), Closed> {
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        let mut ready = Ready::EMPTY;
        loop {
            let mut woken = self.take_in(ready)?;
            if self.check_certificates().await? {
                woken |= self.take_in(Ready::EMPTY)?;
            }
            if woken {
                // What those tasks write now shares packets with what is already due, and keeps
                // the transport from taking a pause for the end of the data.
                tokio::task::yield_now().await;
            }
            let deadline = match self.transmit()? {
                Next::Wait(deadline) => deadline,
                Next::Continue => {
                    tokio::task::yield_now().await;
                    None
                }
                Next::Exit => return Ok(()),
            };
            let next_read = self.next_read();
            self.socket
                .listen(next_read.is_none() && !self.shared.lock().deaf)
                .map_err(|error| Closed::Socket(error.kind()))?;
            let deadline = deadline.into_iter().chain(next_read).min();
            ready = self.wait(timer.as_mut(), deadline).await?;
            let must_read = match self.role {
                // No timer may run while what would answer it lies unread.
                Role::Client { .. } => deadline <= Some(Instant::now()),
                // Nor may the endpoint's clock pass the dates of what does.
                Role::Server { .. } => !self.shared.lock().deaf,
            };
            if next_read.is_some() && must_read {
                ready = Ready::READABLE;
            }
        }
    }

    /// When to read the socket, if not as soon as it has something.
    fn next_read(&self) -> Option<Instant> {
        let core = self.shared.lock();
        if let Role::Server { beat, dated, .. } = &self.role {
            return beat.next_read().filter(|_| *dated && !core.deaf);
        }
        if matches!(&self.role, Role::Client { metered: Some(link), .. } if link.is_up()) {
            return None;
        }
        let &handle = core.slots.keys().next()?;
        self.naps
            .next_read(&core.endpoint.peek(handle)?.stats(), core.endpoint.least_remaining(handle))
    }

    /// Waits for the socket, the deadline, or a handle's use of the endpoint.
    async fn wait(
        &mut self,
        mut timer: Pin<&mut Sleep>,
        deadline: Option<Instant>,
    ) -> Result<Ready, Closed> {
        if let Some(deadline) = deadline.map(Into::into).filter(|&new| new != timer.deadline()) {
            // A timer that is only put off still wakes the thread at its old time.
            timer.set(tokio::time::sleep_until(deadline));
        }
        let mut socket = pin!(self.socket.ready());
        // Tokio's wait for readiness never yields by itself, even under a flood.
        tokio::task::coop::consume_budget().await;
        poll_fn(|cx| {
            if let Poll::Ready(ready) = socket.as_mut().poll(cx) {
                return Poll::Ready(ready.map_err(|error| Closed::Socket(error.kind())));
            }
            let second = self.role.metered().is_some_and(|link| link.poll(cx).is_ready());
            let mut core = self.shared.lock();
            if second || core.used || (deadline.is_some() && timer.as_mut().poll(cx).is_ready()) {
                return Poll::Ready(Ok(Ready::EMPTY));
            }
            core.driver = Some(cx.waker().clone());
            Poll::Pending
        })
        .await
    }

    /// Feeds the endpoint what has arrived, then the time. Says whether that woke a task that
    /// may have more to send.
    fn take_in(&mut self, ready: Ready) -> Result<bool, Closed> {
        if ready.is_error()
            && let Some(error) = self.socket.take_errors()
        {
            self.recover(&error)?;
        }
        if ready.is_read_closed() {
            self.recover(&io::ErrorKind::NotConnected.into())?;
        }
        while ready.is_readable() && self.datagrams.len() < RECEIVES_PER_TURN {
            if let Err(error) = self.socket.receive(&mut self.datagrams) {
                self.recover(&error)?;
                break;
            }
        }
        match &mut self.role {
            Role::Client { heard, metered, .. } => {
                if let Some(link) = metered {
                    link.receive(&mut self.datagrams, 2 * RECEIVES_PER_TURN);
                }
                *heard |= !self.datagrams.is_empty();
                if ready.is_readable() {
                    let bytes = self.datagrams.iter().map(|(it, _)| it.payload.len()).sum();
                    self.naps.on_read(Instant::now(), self.datagrams.len() as u32, bytes);
                }
                // The system picks a client's source address afresh for each datagram.
                self.datagrams.iter_mut().for_each(|(datagram, _)| datagram.local_ip = None);
            }
            // This takes other endpoints' locks, so it comes before ours.
            Role::Server { steer, beat, .. } => {
                beat.on_read(Instant::now(), self.datagrams.iter().map(|(it, _)| it.remote));
                let all = std::mem::take(&mut self.datagrams).into_iter();
                self.datagrams = all.filter_map(|(it, date)| Some((steer(it)?, date))).collect();
            }
        }

        let mut core = self.shared.lock();
        core.driver = None;
        let (mut earliest, now) = (core.clock, core.now());
        // Without a wait for the beat, the time that the endpoint takes to come round is a queue too.
        let today = (!self.socket.is_listening())
            .then(|| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let unchecked = matches!(self.role, Role::Client { check: Some(_), .. });
        let mut arrived = self.datagrams.drain(..);
        while let Some((datagram, date)) = arrived.next() {
            earliest = arrival(earliest, now, today.zip(date));
            core.endpoint.receive(earliest, datagram);
            if unchecked && chain_to_check(&core).is_some() {
                core.checking = true;
                self.datagrams = arrived.collect();
                return Ok(false);
            }
        }
        core.endpoint.handle_timeout(now);
        core.dispatch();
        if let Role::Server { beat, .. } = &mut self.role {
            if std::mem::take(&mut core.requested) {
                beat.on_request();
            }
            core.endpoint.take_nearest().into_iter().for_each(|rtt| beat.on_round_trip(rtt));
            core.endpoint.set_thrifty(beat.has_crowd());
        }
        Ok(std::mem::take(&mut core.writers_woken))
    }

    /// Waits for the verdict if one has just fallen due, and says whether one had.
    async fn check_certificates(&mut self) -> Result<bool, Closed> {
        let Role::Client { check: pending @ Some(_), .. } = &mut self.role else {
            return Ok(false);
        };
        let chain = {
            let core = self.shared.lock();
            core.checking.then(|| chain_to_check(&core).unwrap_or_default())
        };
        let Some((chain, check)) = chain.and_then(|chain| Some((chain, pending.take()?))) else {
            return Ok(false);
        };
        if let Err(error) = check(chain).await {
            let cause = Closed::Http3(h3::Closed::Transport(CloseReason::Tls(error)));
            self.shared.lock().fail(&cause);
            // A closed connection sends only the word that it is.
            self.transmit()?;
            return Err(cause);
        }
        self.shared.lock().checking = false;
        Ok(true)
    }

    fn transmit(&mut self) -> Result<Next, Closed> {
        if std::mem::take(&mut self.shared.lock().rebind) {
            // With no new socket to be had, the old one may still work.
            let _ = self.rebind();
        }
        for _ in 0..SENDS_PER_TURN {
            let transmit = match self.unsent.take() {
                Some(transmit) => transmit,
                None => {
                    let mut core = self.shared.lock();
                    let (now, segments) = (core.now(), self.socket.max_segments());
                    let polled = core.endpoint.poll_transmit(now, segments, &mut self.outgoing);
                    let link = self.role.metered().map(|link| (link, sent_by(&core)));
                    match (polled, link) {
                        (None, Some((link, _))) => match attend(&mut core, link) {
                            true => continue,
                            false => return Ok(rest(&mut core)),
                        },
                        (None, None) => return Ok(rest(&mut core)),
                        (Some(transmit), Some((link, Link::Metered))) => {
                            drop(core);
                            let failed = link.send(&transmit, &self.outgoing).err();
                            if let Some(error) = failed.filter(socket::is_unreachable) {
                                self.recover(&error)?;
                            }
                            continue;
                        }
                        (Some(transmit), _) => transmit,
                    }
                }
            };
            let mut sent = self.socket.send(&transmit, &self.outgoing);
            if let Err(error) = &sent
                && self.recover(error)?
            {
                sent = self.socket.send(&transmit, &self.outgoing);
            }
            if let Role::Client { metered, .. } = &self.role {
                // An error that an ICMP message left does not come twice, so this is the system's.
                let refused = sent.as_ref().is_err_and(socket::is_unreachable)
                    && !metered.as_ref().is_some_and(|link| link.may_serve());
                if std::mem::replace(&mut self.refused, refused) || refused {
                    self.shared.lock().refused = refused.then(Instant::now);
                }
            }
            // Any other failure is a lost packet, which QUIC mends.
            if sent.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                self.unsent = Some(transmit);
                self.shared.lock().used = false;
                return Ok(Next::Wait(Some(Instant::now() + FULL_BUFFER_PAUSE)));
            }
        }
        self.shared.lock().used = true;
        Ok(Next::Continue)
    }

    /// Deals with an error of the socket, and says whether the call is worth repeating.
    fn recover(&mut self, error: &io::Error) -> Result<bool, Closed> {
        match &mut self.role {
            Role::Client { replaced, .. } if socket::is_defunct(error) => {
                let last = replaced.replace(Instant::now());
                if last.is_some_and(|last| last.elapsed() < SHORTEST_SOCKET_LIFE) {
                    return Err(Closed::Socket(error.kind()));
                }
                self.rebind().map(|()| true).map_err(|error| Closed::Socket(error.kind()))
            }
            Role::Client { heard: false, .. } if socket::is_unreachable(error) => {
                Err(Closed::Unreachable(error.kind()))
            }
            // Anyone can forge ICMP, and a network may come back. But an error left by an
            // earlier datagram has just cost this one.
            Role::Client { .. } => Ok(socket::is_unreachable(error)),
            Role::Server { .. } if socket::is_defunct(error) => Err(Closed::Socket(error.kind())),
            Role::Server { .. } => Ok(false),
        }
    }

    /// Moves a client to a new socket, and its connection to a new path.
    fn rebind(&mut self) -> io::Result<()> {
        let Role::Client { remote, preferred, .. } = &self.role else { return Ok(()) };
        self.socket = Socket::towards(*remote, preferred.as_deref())?;
        let core = &mut *self.shared.lock();
        for &handle in core.slots.keys() {
            if let Some(mut connection) = core.endpoint.connection(handle) {
                connection.quic().set_link_ready(Link::Preferred, true);
                connection.quic().network_changed(Instant::now());
            }
        }
        Ok(())
    }
}

enum Next {
    Wait(Option<Instant>),
    Continue,
    Exit,
}

/// When a datagram came, given the wall clock's time `now` and its time then. That clock may have
/// been set in between.
fn arrival(earliest: Instant, now: Instant, dates: Option<(Duration, Duration)>) -> Instant {
    let age = dates.map_or(Duration::ZERO, |(today, then)| today.saturating_sub(then));
    now - age.min(now - earliest)
}

/// The server's certificates, once a client's handshake is over, unless it failed without any.
fn chain_to_check(core: &Core) -> Option<Vec<CertificateDer<'static>>> {
    let quic = core.endpoint.peek(*core.slots.keys().next()?).filter(|it| !it.is_handshaking())?;
    Some(quic.peer_certificates()).filter(|chain| !chain.is_empty() || !quic.is_closed())
}

/// The link that a client's last datagrams are for. A released connection has only its farewell left.
fn sent_by(core: &Core) -> Link {
    let quic = core.slots.keys().next().and_then(|&handle| core.endpoint.peek(handle));
    quic.map_or(Link::Preferred, |quic| quic.sent_by())
}

/// Gives a client's transport the metered socket that it wants. Says whether it may now have more to send.
fn attend(core: &mut Core, link: &mut Metered) -> bool {
    core.metered_bytes += std::mem::take(&mut link.bytes);
    let slot = core.slots.iter().next();
    let quic = slot.and_then(|(&handle, _)| core.endpoint.peek(handle));
    let (wanted, exiled) =
        quic.map_or((false, false), |it| (it.wants_link(Link::Metered), it.is_exiled()));
    let changed = link.follow(wanted);
    let Some((&handle, slot)) = slot else { return false };
    slot.status.send_if_modified(|status| std::mem::replace(&mut status.exiled, exiled) != exiled);
    if changed && let Some(mut connection) = core.endpoint.connection(handle) {
        link.tell(connection.quic());
    }
    changed
}

/// What to do once there is nothing to send.
fn rest(core: &mut Core) -> Next {
    let deadline = core.endpoint.poll_timeout();
    core.used = false;
    core.dispatch();
    let over = || core.slots.values().all(|slot| slot.status.borrow().closed.is_some());
    if core.arrivals.is_none() && deadline.is_none() && over() {
        return Next::Exit;
    }
    Next::Wait(deadline)
}

impl Drop for Driver {
    /// If the runtime shuts down, handles that live elsewhere must not wait for ever.
    fn drop(&mut self) {
        self.shared.lock().fail(&Closed::Socket(io::ErrorKind::ConnectionAborted));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_datagram_is_dated_within_the_time_since_the_endpoint_last_ran() {
        let ms = Duration::from_millis;
        let earliest = Instant::now();
        let at = |then: Option<u64>| {
            arrival(earliest, earliest + ms(5), then.map(|then| (ms(1000), ms(then)))) - earliest
        };
        assert_eq!([Some(998), Some(0), Some(9000), None].map(at), [3, 0, 5, 5].map(ms));
    }
}
