//! What a socket's task and its handles share, and who is waiting for what.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use fulmar_h3::{self as h3, Event, RequestId};
use fulmar_transport::{self as transport, Handle};
use http::Request;
use ring::rand::{SecureRandom, SystemRandom};
use rustc_hash::FxHashMap;
use tokio::sync::watch;

use crate::error::{Closed, Error};

pub(crate) type Http3<'a> = h3::Connection<'a, transport::Connection>;

/// Where a connection stands.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// The handshake completed. This stays set after the connection closes.
    pub connected: bool,
    /// It takes no new requests: the server sent GOAWAY, or it has been idle or this device asleep
    /// for so long that the server may forget it.
    pub going_away: bool,
    /// Whether the server offers repair, as only Fulmar's edge does. `None` until its SETTINGS come.
    pub offers_repair: Option<bool>,
    /// The metered link carries it, for want of the preferred one.
    pub exiled: bool,
    /// Why it ended.
    pub closed: Option<Closed>,
}

/// Which half of a request a task waits on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Half {
    Read,
    Write,
}

/// Things that wait for one task to take them.
pub(crate) struct Queue<T> {
    items: VecDeque<T>,
    taker: Option<Waker>,
}

impl<T> Queue<T> {
    pub(crate) fn new() -> Self {
        Self { items: VecDeque::new(), taker: None }
    }

    fn push(&mut self, item: T) {
        self.items.push_back(item);
        self.wake();
    }

    fn wake(&mut self) {
        self.taker.take().into_iter().for_each(Waker::wake);
    }

    pub(crate) fn poll_pop(&mut self, cx: &Context<'_>) -> Poll<T> {
        if self.items.is_empty() {
            self.taker = Some(cx.waker().clone());
        }
        self.items.pop_front().map_or(Poll::Pending, Poll::Ready)
    }

    pub(crate) fn into_items(self) -> VecDeque<T> {
        self.items
    }
}

pub(crate) struct Slot {
    pub(crate) status: watch::Sender<Status>,
    pub(crate) requests: Queue<(RequestId, Box<Request<()>>)>,
    waiting: FxHashMap<(RequestId, Half), Waker>,
}

impl Slot {
    fn wake(&mut self, id: RequestId, half: Half) -> bool {
        self.waiting.remove(&(id, half)).map(Waker::wake).is_some()
    }

    fn close(&mut self, cause: Closed) {
        self.status.send_modify(|status| _ = status.closed.get_or_insert(cause));
        self.requests.wake();
    }
}

pub(crate) struct Core {
    pub(crate) endpoint: h3::Endpoint,
    pub(crate) slots: FxHashMap<Handle, Slot>,
    /// New connections, for as long as a server listens.
    pub(crate) arrivals: Option<Queue<Handle>>,
    /// A server leaves what arrives at its socket to another reader.
    pub(crate) deaf: bool,
    /// A client has asked for a new socket.
    pub(crate) rebind: bool,
    /// When the system refused a client's latest datagram, if it did.
    pub(crate) refused: Option<Instant>,
    /// The payload that has crossed a client's metered link.
    pub(crate) metered_bytes: u64,
    /// A client waits for the verdict on the server's certificates, and reports nothing till then.
    pub(crate) checking: bool,
    /// A task was woken that may have more to send.
    pub(crate) writers_woken: bool,
    /// A connection or a request has come since the driver last looked.
    pub(crate) requested: bool,
    /// The endpoint was used since the driver last looked.
    pub(crate) used: bool,
    pub(crate) driver: Option<Waker>,
    /// The latest time that a server's endpoint was told. No datagram may be dated earlier.
    pub(crate) clock: Instant,
}

impl Core {
    pub(crate) fn now(&mut self) -> Instant {
        self.clock = Instant::now();
        self.clock
    }

    /// Gets the driver to poll the endpoint.
    pub(crate) fn nudge(&mut self) {
        self.used = true;
        self.driver.take().into_iter().for_each(Waker::wake);
    }

    pub(crate) fn insert(&mut self, handle: Handle) {
        let status = watch::Sender::new(Status::default());
        let slot = Slot { status, requests: Queue::new(), waiting: FxHashMap::default() };
        self.slots.insert(handle, slot);
    }

    pub(crate) fn release(&mut self, handle: Handle) {
        self.slots.remove(&handle);
        if self.slots.is_empty() {
            // A table never shrinks.
            self.slots = FxHashMap::default();
        }
        self.endpoint.release(handle);
        self.nudge();
    }

    /// Passes the endpoint's events to whoever waits for them.
    pub(crate) fn dispatch(&mut self) {
        while !self.checking
            && let Some((handle, event)) = self.endpoint.poll_event()
        {
            self.requested |= matches!(event, Event::Accepted | Event::Request(..));
            if let Event::Accepted = event {
                self.insert(handle);
                match &mut self.arrivals {
                    Some(arrivals) => arrivals.push(handle),
                    None => self.release(handle),
                }
            }
            let Some(slot) = self.slots.get_mut(&handle) else { continue };
            match event {
                Event::Accepted => {}
                Event::Connected => {
                    slot.status.send_modify(|status| status.connected = status.closed.is_none());
                    self.writers_woken = true;
                }
                Event::Request(id, head) => {
                    slot.requests.push((id, head));
                    self.writers_woken = true;
                }
                Event::Readable(id) => drop(slot.wake(id, Half::Read)),
                Event::Writable(id) => self.writers_woken |= slot.wake(id, Half::Write),
                Event::GoAway => slot.status.send_modify(|status| status.going_away = true),
                Event::Closed(cause) => slot.close(Closed::Http3(cause)),
            }
        }
        // A client has one connection, and a server has no use for this.
        if self.arrivals.is_none()
            && let Some((&handle, slot)) = self.slots.iter().next()
            && slot.status.borrow().offers_repair.is_none()
            && let Some(offers) = self.endpoint.peek(handle).and_then(|it| it.peer_offers_repair())
        {
            slot.status.send_modify(|status| status.offers_repair = Some(offers));
        }
    }

    /// Ends every connection, for a cause that only the socket knows.
    pub(crate) fn fail(&mut self, cause: &Closed) {
        self.checking = false;
        for (&handle, slot) in &mut self.slots {
            slot.close(cause.clone());
            if let Some(mut connection) = self.endpoint.connection(handle) {
                connection.close();
            }
        }
        self.dispatch();
    }
}

pub(crate) struct Shared(Mutex<Core>);

impl Shared {
    pub(crate) fn new(endpoint: h3::Endpoint, arrivals: Option<Queue<Handle>>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Core {
            endpoint,
            slots: FxHashMap::default(),
            arrivals,
            deaf: false,
            rebind: false,
            refused: None,
            metered_bytes: 0,
            checking: false,
            writers_woken: false,
            requested: false,
            used: true,
            driver: None,
            clock: Instant::now(),
        })))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Core> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn random_seed() -> std::io::Result<[u8; 32]> {
    let mut seed = [0; 32];
    SystemRandom::new().fill(&mut seed).map_err(|_| std::io::Error::other("no random source"))?;
    Ok(seed)
}

/// A hold on one connection, which closes when this is dropped.
pub(crate) struct Lease {
    pub(crate) shared: Arc<Shared>,
    pub(crate) handle: Handle,
    pub(crate) status: watch::Receiver<Status>,
}

const HELD: &str = "only dropping its lease releases a connection";

impl Lease {
    pub(crate) fn new(shared: &Arc<Shared>, core: &Core, handle: Handle) -> Arc<Self> {
        let status = core.slots.get(&handle).expect(HELD).status.subscribe();
        Arc::new(Self { shared: shared.clone(), handle, status })
    }

    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&transport::Connection) -> T) -> T {
        look(self.shared.lock().endpoint.peek(self.handle).expect(HELD))
    }

    /// Acts on the connection, and has the driver send what comes of it.
    pub(crate) fn act<T>(&self, action: impl FnOnce(&mut Http3<'_>) -> T) -> T {
        self.act_in(&mut self.shared.lock(), action)
    }

    pub(crate) fn act_in<T>(&self, core: &mut Core, action: impl FnOnce(&mut Http3<'_>) -> T) -> T {
        core.nudge();
        action(&mut core.endpoint.connection(self.handle).expect(HELD))
    }

    /// Waits until `test` holds, or the connection has closed.
    pub(crate) async fn status_when(&self, mut test: impl FnMut(&Status) -> bool) -> Status {
        let mut status = self.status.clone();
        let found = status.wait_for(|status| test(status) || status.closed.is_some()).await;
        found.expect(HELD).clone()
    }

    pub(crate) async fn handshake(&self) -> Result<(), Closed> {
        let status = self.status_when(|status| status.connected).await;
        status.closed.filter(|_| !status.connected).map_or(Ok(()), Err)
    }

    /// Adds the cause to an error that only says that the connection closed.
    fn explain(&self, core: &mut Core, error: h3::Error) -> Error {
        if error != h3::Error::ConnectionClosed {
            return Error::Request(error);
        }
        core.dispatch();
        self.status.borrow().closed.clone().map_or(Error::Request(error), Error::Closed)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.shared.lock().release(self.handle);
    }
}

/// A hold on one request, shared by its two halves.
pub(crate) struct Exchange {
    pub(crate) lease: Arc<Lease>,
    pub(crate) id: RequestId,
}

impl Exchange {
    pub(crate) fn call<T>(
        &self,
        action: impl FnOnce(&mut Http3<'_>, RequestId) -> Result<T, h3::Error>,
    ) -> Result<T, Error> {
        let mut core = self.lease.shared.lock();
        let result = self.lease.act_in(&mut core, |h3| action(h3, self.id));
        result.map_err(|error| self.lease.explain(&mut core, error))
    }

    /// Tries `action`. If it gives nothing, the task is woken when `half` changes.
    pub(crate) fn poll<T>(
        &self,
        cx: &Context<'_>,
        half: Half,
        action: impl FnOnce(&mut Http3<'_>, RequestId) -> Result<Option<T>, h3::Error>,
    ) -> Poll<Result<T, Error>> {
        let mut core = self.lease.shared.lock();
        match self.lease.act_in(&mut core, |h3| action(h3, self.id)) {
            Ok(Some(value)) => Poll::Ready(Ok(value)),
            Err(error) => Poll::Ready(Err(self.lease.explain(&mut core, error))),
            Ok(None) => {
                let slot = core.slots.get_mut(&self.lease.handle).expect(HELD);
                slot.waiting.insert((self.id, half), cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let mut core = self.lease.shared.lock();
        self.lease.act_in(&mut core, |h3| h3.release(self.id));
        let slot = core.slots.get_mut(&self.lease.handle).expect(HELD);
        let stale = [Half::Read, Half::Write].map(|half| slot.waiting.remove(&(self.id, half)));
        drop(core);
        drop(stale);
    }
}
