//! One request and its response, over as many attempts as the router orders.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use fulmar_route::{
    Attempt, ConnId, Dispatch, Failure, FailureKind, RequestId, Time, Verdict, Why,
};
use http::{HeaderMap, HeaderValue, Request, StatusCode, response};
use tokio::time::Instant;

use super::caller::Caller;
use super::outgoing::Outgoing;
use super::patience::Patience;
use crate::body::Progress;
use crate::leg::{Link, Stream};
use crate::state::{Order, Slot, State};
use crate::{Body, Error, ErrorKind, Options, Origin, Priority, Protocol, Record, lock};

/// An HTTP/3 connection that is ready for a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The server's address.
    pub address: SocketAddr,
    /// Whether the request waited for a new connection.
    pub fresh: bool,
}

pub(super) enum Step {
    Head(response::Parts),
    Data(Bytes),
    End,
    /// The host's stack takes over.
    Tcp(Box<Dispatch>),
}

pub(super) struct Exchange {
    caller: Caller,
    id: RequestId,
    head: Arc<Request<()>>,
    body: (Body, Option<u64>),
    upload: Arc<Mutex<Progress>>,
    priority: Option<Priority>,
    pub(super) patience: Patience,
    current: Option<Current>,
    /// The attempt before a provisional one.
    kept: Option<Current>,
    started: Instant,
    /// It has a caller, and so a record to give out.
    recorded: bool,
    ended: bool,
    pub(super) record: Record,
    pub(super) trailers: Option<HeaderMap>,
}

/// The attempt in progress.
struct Current {
    attempt: Attempt,
    conn: ConnId,
    why: Why,
    link: Link,
    stream: Arc<Mutex<Stream>>,
    /// `None` until the head has come; then, the bytes that the caller has had already.
    skip: Option<u64>,
    recovered_before: u64,
}

impl Exchange {
    pub(super) fn submit(
        caller: &Caller,
        request: &Outgoing,
        options: &Options,
        patience: Patience,
    ) -> Result<Box<Self>, Error> {
        let length = request.length()?;
        let head = Arc::new(request.head(length));
        let info = request.info(caller, options);
        let mut exchange = Self::enter(caller, head, |state, now| state.router.submit(now, &info))?;
        exchange.body = (request.body.share(), length);
        (exchange.priority, exchange.patience) = (options.priority.clone(), patience);
        (exchange.recorded, exchange.record.tags) = (true, options.tags.clone());
        exchange.record.host = request.origin.host().to_owned();
        let state = lock(&caller.core.state);
        exchange.record.arm = state.router.arm(request.origin.host());
        exchange.record.network = state.router.network().kind();
        Ok(exchange)
    }

    pub(super) fn preconnect(caller: &Caller, origin: &Origin) -> Result<Box<Self>, Error> {
        let scope = caller.dialer.scope;
        Self::enter(caller, Arc::default(), |state, now| {
            state.router.preconnect(now, origin, scope)
        })
    }

    fn enter(
        caller: &Caller,
        head: Arc<Request<()>>,
        submit: impl FnOnce(&mut State, Time) -> RequestId,
    ) -> Result<Box<Self>, Error> {
        let original = Some((head.clone(), caller.dialer.clone()));
        let id = caller.core.with(|state, now| {
            let id = (!state.closed).then(|| submit(state, now))?;
            state.slots.insert(id, Slot { original, ..Slot::default() });
            Some(id)
        });
        Ok(Self::unrecorded(caller.clone(), id.ok_or_else(Error::closed)?, head))
    }

    /// Takes charge of a request that has a slot.
    pub(super) fn unrecorded(caller: Caller, id: RequestId, head: Arc<Request<()>>) -> Box<Self> {
        Box::new(Self {
            record: Record::new(caller.core.install_id.clone(), head.method().clone()),
            caller,
            id,
            head,
            body: (Body::empty(), None),
            upload: Arc::default(),
            priority: None,
            patience: Patience::default(),
            current: None,
            kept: None,
            started: Instant::now(),
            recorded: false,
            ended: false,
            trailers: None,
        })
    }

    /// Waits for an order to send, and leaves it in the slot.
    pub(super) fn poll_route(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Route>, Error>> {
        let route = self.with_slot(Some(cx), |slot| match slot.order.as_ref()? {
            Order::Send(dispatch, link) => {
                let fresh = dispatch.setup.is_some();
                match link.as_ref().and_then(Link::quic) {
                    Some(quic) => Some(Ok(Some(Route { address: quic.address(), fresh }))),
                    None => Some(Ok(None)),
                }
            }
            Order::Fail(error) => Some(Err(error.clone())),
            Order::Return(_) | Order::Wait | Order::Finish => None,
        });
        match route {
            Some(route) => Poll::Ready(route),
            None => {
                self.wait(cx)?;
                Poll::Pending
            }
        }
    }

    /// Replaces a request that has not been sent with one that is routed alike.
    pub(super) fn amend(&mut self, request: &Outgoing) -> Result<(), Error> {
        let length = request.length()?;
        (self.head, self.body) = (Arc::new(request.head(length)), (request.body.share(), length));
        let original = (self.head.clone(), self.caller.dialer.clone());
        self.with_slot(None, |slot| slot.original.replace(original));
        Ok(())
    }

    /// Becomes `next`, which inherits the start time. The caller made one request, so it gets one record.
    pub(super) fn give_way_to(&mut self, mut next: Box<Self>) {
        (next.started, next.record.time) = (self.started, self.record.time);
        self.recorded = false;
        std::mem::swap(self, &mut next);
    }

    /// The next step. Not to be called again after an error, `End` or `Tcp`.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step, Error>> {
        let mut polled = self.poll_attempts(cx);
        if polled.is_pending() {
            polled = self.wait(cx).map_or_else(|error| Poll::Ready(Err(error)), |()| Poll::Pending);
        }
        let step = ready!(polled);
        self.patience.progress();
        match &step {
            Ok(Step::End) => self.end(None),
            Err(error) => self.end(Some(error.kind())),
            Ok(_) => {}
        }
        Poll::Ready(step)
    }

    fn poll_attempts(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step, Error>> {
        loop {
            self.patience.check_deadline()?;
            if let Some(order) = self.take_order(Some(cx)) {
                self.make_way_for(&order);
                match order {
                    Order::Return(attempt) if self.current.is_none() => {
                        let gone = Failure::new(FailureKind::Lost, "the stream was given up");
                        self.failed(attempt, gone)?;
                    }
                    Order::Return(_) => {}
                    Order::Send(dispatch, Some(link)) => self.begin(&dispatch, link),
                    Order::Send(dispatch, None)
                        if !dispatch.quic && self.caller.dialer.settings.host_tcp =>
                    {
                        return Poll::Ready(Ok(Step::Tcp(dispatch)));
                    }
                    Order::Send(dispatch, None) => {
                        let gone = Failure::new(FailureKind::Unsent, "the connection closed");
                        self.failed(dispatch.attempt, gone)?;
                    }
                    Order::Wait if self.recorded => {}
                    Order::Wait | Order::Finish => return Poll::Ready(Ok(Step::End)),
                    Order::Fail(error) => return Poll::Ready(Err(error)),
                }
                continue;
            }
            let Some(current) = &mut self.current else { return Poll::Pending };
            let attempt = current.attempt;
            let outcome = match current.skip {
                None => {
                    let head = ready!(lock(&current.stream).poll_head(cx));
                    head.map(|head| self.head_came(attempt, head))
                }
                Some(_) => {
                    let frame = ready!(lock(&current.stream).poll_frame(cx));
                    frame.map(|frame| self.frame_came(attempt, frame))
                }
            };
            match outcome {
                Ok(Some(step)) => return Poll::Ready(Ok(step)),
                Ok(None) => {}
                Err(failure) => self.failed(attempt, failure)?,
            }
        }
    }

    /// Leaves in `current` only an attempt that the order goes on with.
    fn make_way_for(&mut self, order: &Order) {
        let (kept, current) = (self.kept.take(), self.current.as_ref().map(|it| it.attempt));
        match order {
            Order::Send(dispatch, _) if dispatch.provisional => self.kept = self.current.take(),
            // The move was undone before we heard of it.
            Order::Return(attempt) if kept.is_none() && current == Some(*attempt) => {}
            Order::Return(_) => {
                self.record.why = kept.as_ref().map(|it| it.why).or(self.record.why);
                self.record.relayed = self.record.why == Some(Why::Relay);
                self.current = kept;
                let stream = self.current.as_ref().map(|it| Arc::downgrade(&it.stream));
                self.with_slot(None, |slot| Some(std::mem::replace(&mut slot.stream, stream?)));
            }
            _ => self.stop_attempt(),
        }
    }

    /// Whether there is an attempt to go back to.
    pub(super) fn is_provisional(&self) -> bool {
        self.kept.is_some()
    }

    pub(super) fn last_uptake(&self) -> Option<std::time::Instant> {
        lock(&self.current.as_ref()?.stream).last_uptake()
    }

    fn wait(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        let mut upload = lock(&self.upload);
        upload.error.clone().map_or(Ok(()), Err)?;
        upload.waker = Some(cx.waker().clone());
        let uploaded = (self.current.is_some() && !upload.starved).then_some(upload.bytes);
        drop(upload);
        // The end of an upload is still crossing a slow link long after it was handed over.
        if (self.patience.is_stalled() || self.patience.is_check_due())
            && let Some(at) = self.last_uptake()
        {
            self.patience.progress_at(at.into());
        }
        let waited = self.patience.wait(cx, &self.caller.core.runtime, uploaded);
        if self.patience.take_check()
            && let Some(quic) = self.current.as_ref().and_then(|current| current.link.carrier())
        {
            quic.ping();
        }
        match &self.current {
            // The connection may be dead, and the next request must not wait on it too.
            Some(current) if waited.is_err() && self.patience.is_stalled() => {
                self.caller.core.with(|state, now| state.router.going_away(now, current.conn));
            }
            Some(current) if self.record.status.is_some() => self.waiting(current.attempt),
            None if self.record.status.is_some() => {
                self.caller.core.with(|state, now| state.router.wanted(now, self.id));
            }
            _ => {}
        }
        waited
    }

    pub(super) fn take_order(&self, cx: Option<&Context<'_>>) -> Option<Order> {
        self.with_slot(cx, |slot| slot.order.take())
    }

    /// Looks into the slot, and with `cx` asks to be woken by its next order.
    fn with_slot<T>(
        &self,
        cx: Option<&Context<'_>>,
        look: impl FnOnce(&mut Slot) -> Option<T>,
    ) -> Option<T> {
        let mut state = lock(&self.caller.core.state);
        let slot = state.slots.get_mut(&self.id)?;
        let stale =
            cx.filter(|cx| !slot.waker.as_ref().is_some_and(|set| set.will_wake(cx.waker())));
        if let Some(cx) = stale {
            slot.waker = Some(cx.waker().clone());
        }
        look(slot)
    }

    /// The request for this attempt.
    pub(super) fn request_for(&mut self, dispatch: &Dispatch) -> Request<()> {
        self.record.attempts += 1;
        (self.record.why, self.record.arm) = (Some(dispatch.why), dispatch.arm);
        self.record.relayed = dispatch.relayed;
        if let Some(setup) = dispatch.setup.filter(|_| self.record.status.is_none()) {
            (self.record.dns, self.record.handshake) = (Some(setup.dns), Some(setup.handshake));
        }
        let mut request = Request::clone(&self.head);
        if let Some(resume) = &dispatch.resume {
            resume.apply(request.headers_mut());
        }
        let priority = self.priority.as_ref().map(|priority| priority.get().to_string());
        for (name, value) in [("alt-used", &dispatch.alt_used), ("priority", &priority)] {
            if let Some(Ok(value)) = value.as_deref().map(HeaderValue::from_str) {
                request.headers_mut().insert(name, value);
            }
        }
        request
    }

    fn begin(&mut self, dispatch: &Dispatch, link: Link) {
        let priority = self.priority.clone().map(|priority| (priority.get(), priority));
        let request = self.request_for(dispatch);
        let upload = self.body.0.upload(self.body.1, self.upload.clone());
        let recovered_before = link.carrier().map_or(0, |quic| quic.stats().packets_recovered);
        let stream = link.send(request, upload, priority, &self.caller.core.runtime);
        let stream = Arc::new(Mutex::new(stream));
        self.with_slot(None, |slot| {
            Some(std::mem::replace(&mut slot.stream, Arc::downgrade(&stream)))
        });
        let Dispatch { attempt, conn, why, .. } = *dispatch;
        if link.quic().is_some_and(|quic| quic.is_full()) {
            self.caller.core.with(|state, now| state.router.out_of_streams(now, attempt));
        }
        self.patience.progress();
        self.current =
            Some(Current { attempt, conn, why, link, stream, skip: None, recovered_before });
    }

    fn head_came(&mut self, attempt: Attempt, mut head: response::Parts) -> Option<Step> {
        let current = self.current.as_ref()?;
        let (protocol, peer) = (current.link.protocol(), current.link.peer());
        let zero_rtt = lock(&current.stream).went_early();
        let verdict = self.judge(attempt, protocol, head.status, &head.headers);
        self.current.as_mut()?.skip = Some(match verdict {
            Verdict::Deliver => 0,
            Verdict::Append { skip } => skip,
            Verdict::Discard => {
                self.stop_attempt();
                return None;
            }
        });
        self.patience.progress();
        (verdict == Verdict::Deliver).then(|| {
            self.record.zero_rtt = zero_rtt;
            head.extensions.insert(peer);
            Step::Head(head)
        })
    }

    pub(super) fn judge(
        &mut self,
        attempt: Attempt,
        protocol: Protocol,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Verdict {
        let verdict = self
            .caller
            .core
            .with(|state, now| state.router.response(now, attempt, status, headers));
        if verdict == Verdict::Deliver {
            self.record.status = Some(status.as_u16());
            self.record.first_byte = Some(self.started.elapsed());
        }
        if verdict != Verdict::Discard {
            (self.record.protocol, self.kept) = (Some(protocol), None);
        }
        verdict
    }

    fn frame_came(
        &mut self,
        attempt: Attempt,
        frame: Option<http_body::Frame<Bytes>>,
    ) -> Option<Step> {
        let mut data = match frame.map(http_body::Frame::into_data) {
            Some(Ok(data)) => data,
            Some(Err(trailers)) => {
                self.trailers = trailers.into_trailers().ok();
                return None;
            }
            None => {
                self.stop_attempt();
                return self.is_whole(attempt).then_some(Step::End);
            }
        };
        let skip = self.current.as_mut()?.skip.as_mut()?;
        let skipped = (*skip).min(data.len() as u64);
        *skip -= skipped;
        data.advance(skipped as usize);
        self.patience.progress();
        if data.is_empty() {
            return None;
        }
        if self.count(attempt, data.len() as u64) {
            return Some(Step::Data(data));
        }
        self.stop_attempt();
        None
    }

    /// Whether these bytes still belong to the body.
    pub(super) fn count(&mut self, attempt: Attempt, bytes: u64) -> bool {
        let current = self.caller.core.with(|state, now| state.router.data(now, attempt, bytes));
        self.record.bytes_received += if current { bytes } else { 0 };
        current
    }

    /// Reports the body's end, and says whether it came in full.
    pub(super) fn is_whole(&self, attempt: Attempt) -> bool {
        self.caller.core.with(|state, now| state.router.finished(now, attempt))
    }

    /// A host that chooses its own connections is taken to use a relayed one if it has one.
    pub(super) fn note_hosts_way(&mut self) {
        if !self.caller.dialer.settings.tunnels {
            let piped = &lock(&self.caller.core.state).piped;
            self.record.relayed = Origin::of(self.head.uri()).is_ok_and(|it| piped.contains(&it));
        }
    }

    pub(super) fn set_bytes_sent(&self, bytes: u64) {
        lock(&self.upload).bytes = bytes;
    }

    pub(super) fn waiting(&self, attempt: Attempt) {
        self.caller.core.with(|state, now| state.router.waiting(now, attempt));
    }

    pub(super) fn failed(&mut self, attempt: Attempt, failure: Failure) -> Result<(), Error> {
        self.stop_attempt();
        lock(&self.upload).error.clone().map_or(Ok(()), Err)?;
        self.caller.core.with(|state, now| state.router.failed(now, attempt, failure));
        Ok(())
    }

    /// Drops the stream, and notes what its path was like.
    fn stop_attempt(&mut self) {
        let Some(current) = self.current.take() else { return };
        let [preferred, metered] = current.link.take_link_bytes();
        self.record.preferred_bytes += preferred;
        self.record.metered_bytes += metered;
        let Some(quic) = current.link.carrier().filter(|_| current.skip.is_some()) else { return };
        let (stats, report) = (quic.stats(), quic.report());
        (self.record.rtt, self.record.loss) = (Some(stats.rtt), Some(stats.inbound_loss));
        self.record.packets_recovered +=
            stats.packets_recovered.saturating_sub(current.recovered_before);
        let (core, host) = (&self.caller.core, quic.origin().host());
        self.record.multipath = core.with(|state, now| {
            state.router.path(now, current.conn, &report);
            core.metered.as_ref()?.mode(&state.router, host)
        });
    }

    /// Ends a redirect. Its body is read if it has already come, which keeps an HTTP/1.1
    /// connection alive.
    pub(super) async fn leave(&mut self) {
        const PIECES: usize = 8;
        poll_fn(|cx| {
            for _ in 0..PIECES {
                if !matches!(self.poll_attempts(cx), Poll::Ready(Ok(Step::Data(_)))) {
                    break;
                }
            }
            Poll::Ready(())
        })
        .await;
        self.end(None);
    }

    /// Frees everything, and gives out the record. Only the first call counts.
    pub(super) fn end(&mut self, error: Option<ErrorKind>) {
        if std::mem::replace(&mut self.ended, true) {
            return;
        }
        self.stop_attempt();
        self.kept = None;
        let slot = self.caller.core.with(|state, now| {
            state.router.cancel(now, self.id);
            state.slots.remove(&self.id)
        });
        // It may hold the last reference to a host's objects, which must not die under the lock.
        drop(slot);
        self.record.bytes_sent = lock(&self.upload).bytes;
        (self.record.last_byte, self.record.error) = (Some(self.started.elapsed()), error);
        if self.recorded {
            self.caller.core.recorder.add(&self.record);
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.end(Some(ErrorKind::Cancelled));
    }
}
