//! What is behind the client's lock: the router, its connections, and a slot for each request.
//!
//! A request's own future moves its bytes. The router reaches it by leaving an [`Order`] in its slot.

use std::collections::{BinaryHeap, HashMap};
use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;

use fulmar_route::{Attempt, ConnId, Dispatch, Failure, Origin, RequestId, Router, Scope, Time};
use tokio::sync::oneshot;

use crate::clock::Clock;
use crate::dialer::Dialer;
use crate::launch::Launch;
use crate::leg::{Link, Stream, quic};
use crate::task::Task;
use crate::{Error, lock};

pub(crate) struct State {
    pub(crate) router: Router,
    /// What QUIC connections start from, with the address tokens.
    pub(crate) transport: fulmar_transport::Config,
    pub(crate) launch: Launch,
    pub(crate) slots: HashMap<RequestId, Slot>,
    /// The tunnels that wait for the relay's connection.
    pub(crate) seats: Vec<(RequestId, oneshot::Sender<Seating>)>,
    /// The origin of each of the host's own connections that runs through the relay.
    pub(crate) piped: Vec<Origin>,
    pub(crate) dialers: Vec<(Scope, Weak<Dialer>)>,
    pub(crate) conns: HashMap<ConnId, Conn>,
    /// The data saver is on for the metered link.
    pub(crate) saves_metered: bool,
    pub(crate) closed: bool,
    pub(crate) clock: Clock,
    pub(crate) timer: Option<(Time, Task)>,
    pub(crate) saver: Option<Task>,
    pub(crate) deferred: Deferred,
}

/// What waits until the lock is free, since it may run a host's code.
#[derive(Default)]
pub(crate) struct Deferred {
    wakers: Vec<Waker>,
    touches: Vec<(Weak<Mutex<Stream>>, Touch)>,
}

impl Deferred {
    pub(crate) fn run(self) {
        for (stream, touch) in self.touches {
            stream.upgrade().inspect(|stream| touch(&mut lock(stream)));
        }
        self.wakers.into_iter().for_each(Waker::wake);
    }
}

pub(crate) type Seating = Result<(ConnId, quic::Conn), Failure>;

type Touch = fn(&mut Stream);

pub(crate) struct Conn {
    /// Set once the connection can carry requests.
    pub(crate) link: Option<Link>,
    /// The relay's connection, if this is the host's and runs through it.
    pub(crate) carrier: Option<quic::Conn>,
    /// What carries it from the proxy on loopback to the relay. HTTP/1.1 takes several.
    pub(crate) pipes: Vec<Task>,
    pub(crate) _task: Task,
}

/// Where a request finds the router's latest word.
#[derive(Default)]
pub(crate) struct Slot {
    pub(crate) order: Option<Order>,
    pub(crate) waker: Option<Waker>,
    /// The attempt's stream, which must be reached even while its caller does not poll.
    pub(crate) stream: Weak<Mutex<Stream>>,
    /// What a shadow of this request would need.
    pub(crate) original: Option<(Arc<http::Request<()>>, Arc<Dialer>)>,
}

/// Each order ends the current attempt, unless it sends a provisional one.
pub(crate) enum Order {
    /// No link means the host's stack, or a connection that has gone since.
    Send(Box<Dispatch>, Option<Link>),
    /// Back to this attempt, from a provisional one.
    Return(Attempt),
    Wait,
    Finish,
    Fail(Error),
}

impl State {
    pub(crate) fn new(router: Router, transport: fulmar_transport::Config) -> Self {
        Self {
            router,
            transport,
            launch: Launch::default(),
            slots: HashMap::new(),
            seats: Vec::new(),
            piped: Vec::new(),
            dialers: Vec::new(),
            conns: HashMap::new(),
            saves_metered: false,
            closed: false,
            clock: Clock::new(),
            timer: None,
            saver: None,
            deferred: Deferred::default(),
        }
    }

    pub(crate) fn order(&mut self, id: RequestId, order: Order) {
        if let Some(slot) = self.slots.get_mut(&id) {
            slot.order = Some(order);
        }
        self.wake(id);
    }

    pub(crate) fn wake(&mut self, id: RequestId) {
        self.deferred.wakers.extend(self.slots.get_mut(&id).and_then(|slot| slot.waker.take()));
    }

    pub(crate) fn touch(&mut self, id: RequestId, touch: Touch) {
        self.deferred.touches.extend(self.slots.get(&id).map(|slot| (slot.stream.clone(), touch)));
    }

    pub(crate) fn link(&self, conn: ConnId) -> Option<&Link> {
        self.conns.get(&conn)?.link.as_ref()
    }

    /// The QUIC connection that `conn` is, or runs on.
    pub(crate) fn carrier(&self, conn: ConnId) -> Option<&quic::Conn> {
        let conn = self.conns.get(&conn)?;
        conn.link.as_ref().and_then(Link::carrier).or(conn.carrier.as_ref())
    }

    pub(crate) fn take_seat(&mut self, id: RequestId) -> Option<oneshot::Sender<Seating>> {
        let index = self.seats.iter().position(|(seat, _)| *seat == id)?;
        Some(self.seats.swap_remove(index).1)
    }

    /// Tells the next launch of a request that is sent.
    pub(crate) fn note_use(&mut self, request: RequestId, link: Option<&Link>) {
        let Some((_, dialer)) = self.slots.get(&request).and_then(|it| it.original.as_ref()) else {
            return;
        };
        let quic = link.and_then(Link::quic).map(|quic| (quic.origin(), quic.address()));
        self.launch.note(dialer.scope, self.router.network(), quic);
        if self.launch.is_unsaved() {
            self.router.save_soon();
        }
    }

    /// Fails every request with `error`.
    pub(crate) fn fail_all(&mut self, now: Time, error: &Error) {
        // The newest go first, so that no waiting request takes the place of a cancelled one.
        let mut ids: BinaryHeap<_> = self.slots.keys().copied().collect();
        while let Some(id) = ids.pop() {
            self.router.cancel(now, id);
            self.order(id, Order::Fail(error.clone()));
            self.touch(id, Stream::abort);
        }
    }

    /// Stops the timers, and gives up the connections.
    pub(crate) fn shut_down(&mut self) -> Vec<Link> {
        (self.closed, self.timer, self.saver) = (true, None, None);
        self.seats.clear();
        let links: Vec<_> =
            std::mem::take(&mut self.conns).into_values().filter_map(|c| c.link).collect();
        links.iter().for_each(Link::close);
        links
    }
}
