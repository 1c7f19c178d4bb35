//! A client's connection, on a socket of its own.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use fulmar_h3 as h3;
use fulmar_transport::{self as transport, Config, Link, Multipath, Side, Stats};
use http::Request;

use crate::check::Check;
use crate::driver::{Driver, Role};
use crate::error::{Closed, ConnectError, Error};
use crate::interface::{Interface, Purse};
use crate::metered::Metered;
use crate::receiver::Receiver;
use crate::sender::Sender;
use crate::shared::{Core, Exchange, Lease, Shared, Status, random_seed};
use crate::socket::Socket;

/// After a sleep this long the server or a NAT may have forgotten the connection. Finding out
/// costs a timeout, and a new connection with 0-RTT costs nothing.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// The interfaces that a connection may use.
#[derive(Clone, Default)]
pub struct Links {
    /// `None` leaves the choice to the system.
    pub preferred: Option<Arc<dyn Interface>>,
    /// A second link, and how it is used.
    pub metered: Option<(Arc<Purse>, Multipath)>,
    /// Which takes the handshake.
    pub first: Link,
}

/// An HTTP/3 connection to a server. It closes when the last clone and the last request are dropped.
#[derive(Clone)]
pub struct Connection {
    lease: Arc<Lease>,
    /// Both clocks at the last request. Only the wall clock runs while a device sleeps.
    clocks: Arc<Mutex<(Instant, SystemTime)>>,
}

impl Connection {
    /// Opens a socket and starts the handshake, in a task of the current tokio runtime.
    /// `tls` must offer [`fulmar_h3::ALPN`].
    pub fn connect(
        remote: SocketAddr,
        name: &str,
        tls: Arc<rustls::ClientConfig>,
        config: &Config,
    ) -> Result<Self, ConnectError> {
        let remote = canonical(remote);
        let role = Role::client(remote, None, None, None);
        Self::connect_from(Socket::towards(remote, None)?, role, remote, name, tls, config)
    }

    /// The same by these `links`, with a `check` of the certificates that comes after any that `tls` makes.
    pub async fn connect_by(
        links: Links,
        remote: SocketAddr,
        name: &str,
        tls: Arc<rustls::ClientConfig>,
        config: &Config,
        check: Option<Check>,
    ) -> Result<Self, ConnectError> {
        let (remote, mut config, mut metered) = (canonical(remote), config.clone(), None);
        if let Some((purse, mode)) = links.metered {
            config = config.multipath(mode, links.first);
            let link = metered.insert(Box::new(Metered::new(purse, mode, remote)));
            if links.first == Link::Metered {
                link.bring_up().await?;
            }
        }
        let bound = Socket::towards(remote, links.preferred.as_deref());
        // The metered link does without it. Its stand-in is never sent on.
        let unbound = bound.is_err() && links.first == Link::Metered;
        let socket = if unbound { Socket::towards(remote, None) } else { bound }?;
        let role = Role::client(remote, check, links.preferred, metered);
        let connection = Self::connect_from(socket, role, remote, name, tls, &config)?;
        connection.lease.act(|h3| h3.quic().set_link_ready(Link::Preferred, !unbound));
        Ok(connection)
    }

    fn connect_from(
        socket: Socket,
        role: Role,
        remote: SocketAddr,
        name: &str,
        tls: Arc<rustls::ClientConfig>,
        config: &Config,
    ) -> Result<Self, ConnectError> {
        let now = Instant::now();
        let mut endpoint = h3::Endpoint::client(random_seed()?);
        let handle = endpoint.connect(now, remote, name, tls, config)?;
        let shared = Shared::new(endpoint, None);
        shared.lock().insert(handle);
        let lease = Lease::new(&shared, &shared.lock(), handle);
        Driver::spawn(shared, socket, role);
        Ok(Self { lease, clocks: Arc::new(Mutex::new((now, SystemTime::now()))) })
    }

    /// Starts a request, which has no body if `end`. Before the handshake is complete it goes in
    /// 0-RTT if it may, and otherwise with the client's Finished.
    pub fn request(&self, head: &Request<()>, end: bool) -> Result<(Sender, Receiver), Error> {
        let mut core = self.lease.shared.lock();
        self.notice_age(&mut core);
        if self.lease.status.borrow().going_away || core.refused.is_some() {
            return Err(Error::Request(h3::Error::Unprocessed));
        }
        let id = self.lease.act_in(&mut core, |h3| {
            let id = h3.send_request(head)?;
            if end {
                // If this fails, so will reading the response.
                let _ = h3.finish(id);
            }
            Ok(id)
        });
        drop(core);
        let exchange =
            Arc::new(Exchange { lease: self.lease.clone(), id: id.map_err(Error::Request)? });
        Ok((Sender::new(exchange.clone(), end), Receiver::new(exchange, Side::Client, false)))
    }

    /// Gives up a connection that the server may have forgotten, or soon will. The process may have
    /// been frozen or the device asleep, with our task yet to run since.
    fn notice_age(&self, core: &mut Core) {
        let (now, wall) = (Instant::now(), SystemTime::now());
        core.endpoint.handle_timeout(now);
        core.dispatch();
        core.nudge();
        let mut clocks = self.clocks.lock().unwrap_or_else(PoisonError::into_inner);
        let (then, wall_then) = std::mem::replace(&mut *clocks, (now, wall));
        let slept = wall.duration_since(wall_then).unwrap_or_default().saturating_sub(now - then);
        let expiring = core.endpoint.peek(self.lease.handle).is_some_and(|it| it.is_expiring(now));
        let stale = expiring || slept > LONGEST_SLEEP;
        if let Some(slot) = core.slots.get(&self.lease.handle).filter(|_| stale) {
            slot.status.send_modify(|status| status.going_away = true);
        }
    }

    /// Where the connection stands now.
    pub fn status(&self) -> Status {
        self.lease.status.borrow().clone()
    }

    /// Waits until the status differs from `seen`. A closed connection answers at once.
    pub async fn changed(&self, seen: &Status) -> Status {
        self.lease.status_when(|status| status != seen).await
    }

    /// Waits for the handshake to complete.
    pub async fn handshake(&self) -> Result<(), Closed> {
        self.lease.handshake().await
    }

    /// Waits for the connection to end.
    pub async fn closed(&self) -> Closed {
        loop {
            if let Some(cause) = self.lease.status_when(|_| false).await.closed {
                return cause;
            }
        }
    }

    /// Whether a ticket lets safe requests leave before the handshake is complete.
    pub fn has_early_data(&self) -> bool {
        self.inspect(transport::Connection::has_early_data)
    }

    /// When the system refused to send the latest datagram, if it did, as in airplane mode. The
    /// connection then takes no request, and lives on in case the network returns.
    pub fn refused(&self) -> Option<Instant> {
        self.lease.shared.lock().refused
    }

    /// The transport's estimates and counters.
    pub fn stats(&self) -> Stats {
        self.inspect(transport::Connection::stats)
    }

    /// The UDP payload that has crossed the preferred link and the metered one, both ways.
    pub fn link_bytes(&self) -> [u64; 2] {
        let (stats, metered) = (self.stats(), self.lease.shared.lock().metered_bytes);
        [(stats.bytes_sent + stats.bytes_received).saturating_sub(metered), metered]
    }

    /// Looks at the transport, under the connection's lock: `look` must not use any handle.
    pub fn inspect<T>(&self, look: impl FnOnce(&transport::Connection) -> T) -> T {
        self.lease.inspect(look)
    }

    /// Requests that wait for the handshake, or for the server to allow more streams.
    pub fn waiting_requests(&self) -> usize {
        self.lease.act(|h3| h3.waiting_requests())
    }

    /// Asks the server for an acknowledgement.
    pub fn ping(&self) {
        self.lease.act(|h3| h3.quic().ping());
    }

    /// Tries the preferred link again.
    pub fn recall(&self) {
        self.lease.act(|h3| h3.quic().recall());
    }

    /// Moves to a new socket. Requests go on, and the path model starts afresh.
    pub fn network_changed(&self) {
        let mut core = self.lease.shared.lock();
        core.rebind = true;
        core.nudge();
    }

    /// Closes at once, and fails the requests in flight. A program about to exit should wait for
    /// [`closed`](Self::closed), so that the server is told.
    pub fn close(&self) {
        self.lease.act(|h3| h3.close());
    }
}

fn canonical(remote: SocketAddr) -> SocketAddr {
    match remote.ip().to_canonical() {
        ip if ip.is_ipv4() => SocketAddr::new(ip, remote.port()),
        _ => remote,
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.status()).finish()
    }
}

#[cfg(test)]
mod tests;
