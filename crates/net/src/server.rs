//! A server's socket, and the connections that it accepts.

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Instant;

use fulmar_h3::{self as h3, Limits};
use fulmar_transport::{self as transport, Datagram, Listener, Side};
use http::Request;

use crate::beat::Beat;
use crate::driver::{Driver, Role};
use crate::error::Closed;
use crate::receiver::Receiver;
use crate::sender::Sender;
use crate::shared::{Exchange, Lease, Queue, Shared, random_seed};
use crate::socket::{Capacity, Socket};

/// Accepts HTTP/3 connections on one socket. Those it has accepted outlive it.
pub struct Server {
    shared: Arc<Shared>,
}

impl Server {
    /// A server that has yet to [`serve`](Self::serve).
    pub fn new(listener: Listener, limits: Limits) -> io::Result<Self> {
        let mut endpoint = h3::Endpoint::server(listener, random_seed()?);
        endpoint.set_limits(limits);
        Ok(Self { shared: Shared::new(endpoint, Some(Queue::new())) })
    }

    /// Starts on `socket`, in a task of the current tokio runtime. Call it once.
    ///
    /// Where several servers share a port, `steer` passes each datagram that belongs to another
    /// to that one's [`Inlet`], and gives back the rest. Otherwise it is `Some`.
    pub fn serve(
        &self,
        socket: std::net::UdpSocket,
        steer: impl FnMut(Datagram) -> Option<Datagram> + Send + Sync + 'static,
    ) -> io::Result<()> {
        let mut socket = Socket::new(socket, Capacity::SERVER)?;
        let (steer, beat) = (Box::new(steer), Beat::new(Instant::now()));
        let role = Role::Server { steer, beat, dated: socket.date_arrivals() };
        Driver::spawn(self.shared.clone(), socket, role);
        Ok(())
    }

    /// A way in for datagrams that came to another socket.
    pub fn inlet(&self) -> Inlet {
        Inlet(Arc::downgrade(&self.shared))
    }

    /// Stops reading the socket, or starts again, for when another process shares it. It goes on
    /// sending there, and hears through its [`Inlet`]. A read that has begun is still made.
    pub fn set_reading(&self, reading: bool) {
        let mut core = self.shared.lock();
        core.deaf = !reading;
        core.nudge();
    }

    /// Applies to connections accepted from now on.
    pub fn reconfigure(&self, listener: Listener, limits: Limits) {
        let mut core = self.shared.lock();
        core.endpoint.set_listener(listener);
        core.endpoint.set_limits(limits);
    }

    /// The next connection, as soon as its hello has been read. One task may wait at a time.
    pub async fn accept(&self) -> Accepted {
        poll_fn(|cx| {
            let mut core = self.shared.lock();
            let handle = core.arrivals.as_mut().map_or(Poll::Pending, |queue| queue.poll_pop(cx));
            handle.map(|handle| Accepted { lease: Lease::new(&self.shared, &core, handle) })
        })
        .await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let mut core = self.shared.lock();
        for handle in core.arrivals.take().into_iter().flat_map(Queue::into_items) {
            core.release(handle);
        }
        core.nudge();
    }
}

/// Hands datagrams to a [`Server`] from any thread.
#[derive(Clone)]
pub struct Inlet(Weak<Shared>);

impl Inlet {
    /// Takes in `datagram` as if the server's own socket had.
    pub fn deliver(&self, datagram: Datagram) {
        if let Some(shared) = self.0.upgrade() {
            let mut core = shared.lock();
            let now = core.now();
            core.endpoint.receive(now, datagram);
            core.nudge();
        }
    }
}

/// A client's connection to a server. It closes when this and the last request are dropped.
pub struct Accepted {
    lease: Arc<Lease>,
}

impl Accepted {
    /// The next request and the way to answer it, or `None` once the connection has ended.
    pub async fn next_request(&mut self) -> Option<(Request<Receiver>, Sender)> {
        let lease = &self.lease;
        let (id, head, ended) = poll_fn(|cx| {
            let mut core = lease.shared.lock();
            let open = lease.status.borrow().closed.is_none();
            let Some(slot) = core.slots.get_mut(&lease.handle).filter(|_| open) else {
                return Poll::Ready(None);
            };
            let next = slot.requests.poll_pop(cx);
            next.map(|(id, head)| Some((id, head, lease.act_in(&mut core, |h3| h3.has_ended(id)))))
        })
        .await?;
        let exchange = Arc::new(Exchange { lease: lease.clone(), id });
        let body = Receiver::new(exchange.clone(), Side::Server, ended);
        Some((head.map(|()| body), Sender::new(exchange, false)))
    }

    /// The handshake, if it is still going on. Until it completes, a request may be a replay.
    pub fn pending_handshake(&self) -> Option<Handshake> {
        (!self.lease.status.borrow().connected).then(|| Handshake(self.lease.clone()))
    }

    /// Why the connection ended, if it has.
    pub fn close_cause(&self) -> Option<Closed> {
        self.lease.status.borrow().closed.clone()
    }

    /// Looks at the transport, under the socket's lock: `look` must not use any handle.
    pub fn inspect<T>(&self, look: impl FnOnce(&transport::Connection) -> T) -> T {
        self.lease.inspect(look)
    }

    /// Requests still being answered, and responses not yet acknowledged.
    pub fn active_requests(&self) -> usize {
        self.lease.act(|h3| h3.active_requests())
    }

    /// Asks the client for an acknowledgement.
    pub fn ping(&self) {
        self.lease.act(|h3| h3.quic().ping());
    }

    /// Tells the client to make no more requests, and still takes those that are on their way.
    pub fn announce_shutdown(&self) {
        self.lease.act(|h3| h3.announce_shutdown());
    }

    /// Refuses every request that hasn't begun to arrive.
    pub fn go_away(&self) {
        self.lease.act(|h3| h3.go_away());
    }

    /// Closes at once. Requests in flight fail.
    pub fn close(&self) {
        self.lease.act(|h3| h3.close());
    }
}

/// A server's handshake that had not completed when it was asked for.
pub struct Handshake(Arc<Lease>);

impl Handshake {
    /// Waits for it to complete.
    pub async fn complete(self) -> Result<(), Closed> {
        self.0.handshake().await
    }
}
