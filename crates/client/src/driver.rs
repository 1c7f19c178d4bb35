//! The router behind a lock, and the carrying out of its actions.
//!
//! A request's own future moves its bytes. The router reaches it by leaving an [`Order`] in its
//! slot. Lookups, handshakes and the timer run as tasks that hold the core only weakly.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;
use std::time::Duration;

use fulmar_route::{
    Action, ConnId, Dispatch, Failure, FailureKind, RequestId, Router, Scope, Time,
};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use crate::clock::Clock;
use crate::dialer::{Dialer, Settings};
use crate::leg::{Link, Stream};
use crate::record::Recorder;
use crate::store::Store;
use crate::{Error, Options, call, lock};

/// Measurements change with every request, so writes are gathered.
const SAVE_DELAY: Duration = Duration::from_secs(5);
/// The same for news that the next launch needs, since a process may be killed at any moment.
const URGENT_SAVE_DELAY: Duration = Duration::from_millis(200);

/// What the clones and scopes of one client share.
pub(crate) struct Core {
    pub(crate) runtime: Handle,
    pub(crate) settings: Settings,
    pub(crate) defaults: Options,
    pub(crate) install_id: Arc<str>,
    pub(crate) recorder: Recorder,
    pub(crate) store: Option<Store>,
    pub(crate) state: Mutex<State>,
}

pub(crate) struct State {
    pub(crate) router: Router,
    pub(crate) slots: BTreeMap<RequestId, Slot>,
    pub(crate) dialers: BTreeMap<Scope, Weak<Dialer>>,
    pub(crate) conns: BTreeMap<ConnId, Conn>,
    pub(crate) closed: bool,
    clock: Clock,
    timer: Option<(Time, Task)>,
    saver: Option<Task>,
    to_wake: Vec<Waker>,
    /// Streams to act on once the lock is free, since dropping one may run a host's code.
    to_touch: Vec<(Weak<Mutex<Stream>>, Touch)>,
}

type Touch = fn(&mut Stream);

/// A task that ends with its owner.
pub(crate) struct Task(AbortHandle);

impl Task {
    pub(crate) fn spawn(runtime: &Handle, work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(runtime.spawn(work).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(crate) struct Conn {
    /// Set once the connection can carry requests.
    pub(crate) link: Option<Link>,
    _task: Task,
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

/// Each order ends the current attempt.
pub(crate) enum Order {
    /// No link means the host's stack, or a connection that has gone since.
    Send(Box<Dispatch>, Option<Link>),
    Wait,
    Finish,
    Fail(Error),
}

impl State {
    pub(crate) fn new(router: Router) -> Self {
        Self {
            router,
            slots: BTreeMap::new(),
            dialers: BTreeMap::new(),
            conns: BTreeMap::new(),
            closed: false,
            clock: Clock::new(),
            timer: None,
            saver: None,
            to_wake: Vec::new(),
            to_touch: Vec::new(),
        }
    }

    fn order(&mut self, id: RequestId, order: Order) {
        if let Some(slot) = self.slots.get_mut(&id) {
            slot.order = Some(order);
            self.to_wake.extend(slot.waker.take());
        }
    }

    fn touch(&mut self, id: RequestId, touch: Touch) {
        self.to_touch.extend(self.slots.get(&id).map(|slot| (slot.stream.clone(), touch)));
    }

    fn link(&self, conn: ConnId) -> Option<&Link> {
        self.conns.get(&conn)?.link.as_ref()
    }

    /// Fails every request with `error`.
    pub(crate) fn fail_all(&mut self, now: Time, error: &Error) {
        // The newest go first, so that no waiting request takes the place of a cancelled one.
        for id in self.slots.keys().rev().copied().collect::<Vec<_>>() {
            self.router.cancel(now, id);
            self.order(id, Order::Fail(error.clone()));
            self.touch(id, Stream::abort);
        }
    }

    /// Stops the timers, and gives up the connections.
    pub(crate) fn shut_down(&mut self) -> Vec<Link> {
        (self.closed, self.timer, self.saver) = (true, None, None);
        let links: Vec<_> =
            std::mem::take(&mut self.conns).into_values().filter_map(|c| c.link).collect();
        links.iter().for_each(Link::close);
        links
    }
}

impl Core {
    /// Runs `event` under the lock, then does what the router asks.
    pub(crate) fn with<T>(self: &Arc<Self>, event: impl FnOnce(&mut State, Time) -> T) -> T {
        let mut state = lock(&self.state);
        let now = state.clock.now();
        let result = event(&mut state, now);
        while let Some(action) = state.router.poll_action() {
            if !state.closed {
                self.carry_out(&mut state, now, action);
            }
        }
        self.set_timer(&mut state, now);
        let to_wake = std::mem::take(&mut state.to_wake);
        let to_touch = std::mem::take(&mut state.to_touch);
        drop(state);
        for (stream, touch) in to_touch {
            stream.upgrade().inspect(|stream| touch(&mut lock(stream)));
        }
        to_wake.into_iter().for_each(Waker::wake);
        result
    }

    fn carry_out(self: &Arc<Self>, state: &mut State, now: Time, action: Action) {
        let dialer = |scope| state.dialers.get(&scope).and_then(Weak::upgrade);
        let (core, gone) = (Arc::downgrade(self), "its client was dropped");
        match action {
            Action::Resolve { lookup, scope, host, port } => match dialer(scope) {
                Some(dialer) => drop(self.runtime.spawn(dialer.resolve(core, lookup, host, port))),
                None => state.router.resolved(now, lookup, Err(gone.into())),
            },
            Action::ConnectQuic { conn, scope, origin, address, repair, hint } => {
                let Some(dialer) = dialer(scope) else {
                    return state.router.closed(
                        now,
                        conn,
                        Failure::new(FailureKind::Connect, gone),
                    );
                };
                let config = self.settings.quic(repair, state.router.data_saver(), hint);
                self.adopt(state, conn, dialer.run_quic(core, conn, origin, address, config));
            }
            Action::ConnectTcp { conn, scope, origin, address } => match dialer(scope) {
                Some(dialer) => {
                    self.adopt(state, conn, dialer.run_tcp(core, conn, origin, address))
                }
                None => state.router.closed(now, conn, Failure::new(FailureKind::Connect, gone)),
            },
            Action::Send(dispatch) => {
                let link = state.link(dispatch.conn).cloned();
                state.order(dispatch.attempt.request, Order::Send(Box::new(dispatch), link));
            }
            Action::Shadow { of, dispatch } => {
                let id = dispatch.attempt.request;
                let Some((head, dialer)) =
                    state.slots.get(&of).and_then(|slot| slot.original.clone())
                else {
                    return state.router.cancel(now, id);
                };
                let link = state.link(dispatch.conn).cloned();
                let order = Some(Order::Send(Box::new(dispatch), link));
                state.slots.insert(id, Slot { order, ..Slot::default() });
                self.runtime.spawn(call::shadow(core, id, head, dialer));
            }
            Action::Abort(attempt) => {
                state.order(attempt.request, Order::Wait);
                state.touch(attempt.request, Stream::abort);
            }
            Action::Demote(id) => state.touch(id, Stream::demote),
            Action::Finish(id) => state.order(id, Order::Finish),
            Action::Fail(id, failure) => state.order(id, Order::Fail(Error::from_failure(failure))),
            Action::Inspect(conn) => {
                if let Some(quic) = state.link(conn).and_then(Link::quic) {
                    let report = quic.report();
                    state.router.path(now, conn, &report);
                }
            }
            Action::Ping(conn) => {
                state.link(conn).and_then(Link::quic).map_or((), |quic| quic.ping())
            }
            Action::Migrate(conn) => {
                state.link(conn).and_then(Link::quic).map_or((), |quic| quic.migrate())
            }
            Action::Close(conn) => {
                state.conns.remove(&conn).and_then(|c| c.link).map_or((), |l| l.close())
            }
            Action::Save { .. } if self.store.is_none() => {}
            Action::Save { urgent } => {
                state.saver = Some(Task::spawn(&self.runtime, async move {
                    tokio::time::sleep(if urgent { URGENT_SAVE_DELAY } else { SAVE_DELAY }).await;
                    tokio::task::spawn_blocking(move || core.upgrade().map(|core| core.save()));
                }));
            }
        }
    }

    fn adopt(
        &self,
        state: &mut State,
        conn: ConnId,
        life: impl Future<Output = ()> + Send + 'static,
    ) {
        state.conns.insert(conn, Conn { link: None, _task: Task::spawn(&self.runtime, life) });
    }

    /// A timer that is early is left alone: it finds nothing due, and is set again.
    fn set_timer(self: &Arc<Self>, state: &mut State, now: Time) {
        let Some(at) = state.router.poll_timeout().filter(|_| !state.closed) else {
            state.timer = None;
            return;
        };
        // One that is overdue has slept through a suspend.
        let slack = Duration::from_secs(1);
        if state.timer.as_ref().is_some_and(|(set, _)| *set <= at && now < *set + slack) {
            return;
        }
        let (core, deadline) = (Arc::downgrade(self), tokio::time::Instant::now() + (at - now));
        let timer = Task::spawn(&self.runtime, async move {
            tokio::time::sleep_until(deadline).await;
            report(&core, |state, now| {
                state.timer = None;
                state.router.handle_timeout(now);
            });
        });
        state.timer = Some((at, timer));
    }

    /// Writes what was learnt since the last time. Blocks.
    pub(crate) fn save(&self) {
        let Some(store) = &self.store else { return };
        store.in_turn(|| {
            let snapshot = lock(&self.state).router.snapshot();
            snapshot.map(|memory| store.save(memory));
        });
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        lock(&self.state).shut_down();
        self.save();
    }
}

/// Tells the router something, if the client still exists.
pub(crate) fn report(core: &Weak<Core>, event: impl FnOnce(&mut State, Time)) {
    if let Some(core) = core.upgrade() {
        core.with(event);
    }
}
