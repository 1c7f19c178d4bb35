//! An origin's requests: which wait, which are on which connection, and what each leg delivers.

use std::time::Duration;

use super::leg::Leg;
use super::pool::Pool;
use super::request::{Flight, Kind, Request};
use crate::context::Context;
use crate::discovery::Target;
use crate::meter::Meter;
use crate::serial_map::SerialMap;
use crate::{Action, Arm, Attempt, Dispatch, Failure, FailureKind, Origin, RequestId, Time, Why};

/// Smaller bodies say more about the round trip than about the rate.
pub(super) const MIN_METERED: u64 = 8 * 1024;
/// A shorter rest arrives sooner than a new request would.
const WORTH_MOVING: u64 = 4096;
/// The round-trip time to assume until one is measured.
const FIRST_RTT: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Traffic {
    site: u64,
    pub(super) origin: Origin,
    /// Set if the origin is the relay: the arm of the host that its latest tunnel is for.
    pub(super) relay_arm: Option<Arm>,
    requests: SerialMap<Box<Request>>,
    /// The requests that wait for a connection, oldest first.
    queue: SerialMap<()>,
    pub(super) pool: Pool,
    pub(super) meters: [Meter; 2],
    pub(super) rtt: Duration,
    /// The server has answered a request for a healthy body's rest with something else.
    pub(super) refuses_moves: bool,
}

impl Traffic {
    pub(super) fn new(site: u64, origin: Origin) -> Self {
        let (requests, queue, meters) = (SerialMap::new(), SerialMap::new(), Default::default());
        Self {
            site,
            origin,
            relay_arm: None,
            requests,
            queue,
            pool: Pool::new(site),
            meters,
            rtt: FIRST_RTT,
            refuses_moves: false,
        }
    }

    pub(super) fn arm(&self, cx: &Context) -> Arm {
        self.relay_arm.unwrap_or_else(|| cx.arm(self.origin.host()))
    }

    pub(super) fn id(&self, serial: u64) -> RequestId {
        RequestId { site: self.site, serial }
    }

    pub(super) fn get(&self, serial: u64) -> Option<&Request> {
        self.requests.get(&serial).map(Box::as_ref)
    }

    pub(super) fn get_mut(&mut self, serial: u64) -> Option<&mut Request> {
        self.requests.get_mut(&serial).map(Box::as_mut)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, &Request)> {
        self.requests.iter().map(|(&serial, request)| (serial, &**request))
    }

    pub(super) fn queue(&self) -> &SerialMap<()> {
        &self.queue
    }

    /// The request and its flight, unless the attempt is over.
    pub(super) fn current(&mut self, attempt: Attempt) -> Option<(&mut Request, Flight)> {
        let request = self.requests.get_mut(&attempt.request.serial)?;
        let flight = request.flight.filter(|_| request.attempts == attempt.number)?;
        Some((request, flight))
    }

    pub(super) fn on(&self, conn: u64) -> Vec<u64> {
        if self.pool.get(conn).is_none_or(|conn| conn.active == 0) {
            return Vec::new();
        }
        let on_it = self.iter().filter(|(_, it)| it.flight.is_some_and(|f| f.conn == conn));
        on_it.map(|(serial, _)| serial).collect()
    }

    /// The metered bodies that callers await on a leg, and how much of each is to come.
    pub(super) fn bodies(&self, leg: Leg) -> impl Iterator<Item = (u64, &Request, u64)> {
        self.iter().filter_map(move |(serial, it)| {
            it.awaited_flight().filter(|f| f.leg == leg && f.metered && it.has_caller())?;
            Some((serial, it, it.remaining()?))
        })
    }

    /// Those on HTTP/3 whose rest is worth asking TCP for. One that TCP has failed is not.
    pub(super) fn resumable_on_quic(&self) -> impl Iterator<Item = (u64, &Request, u64)> {
        self.bodies(Leg::Quic).filter(|(_, request, remaining)| {
            *remaining >= WORTH_MOVING
                && request.is_resumable()
                && !(request.returned || self.refuses_moves)
                && request.retries.setback.is_none()
        })
    }

    /// Those of them that can be taken off it.
    pub(super) fn movable_on_quic(&self) -> impl Iterator<Item = (u64, &Request, u64)> {
        self.resumable_on_quic().filter(|(_, request, _)| !request.is_hosted())
    }

    /// The requests on connections whose handshakes are not over.
    pub(super) fn in_early_data(&self) -> Vec<u64> {
        self.pool.handshakes(Leg::Quic).into_iter().flat_map(|conn| self.on(conn)).collect()
    }

    /// The awaited attempts on `conn` that were sent in the last `quiet`, and that `which` picks
    /// by their age.
    pub(super) fn sent_within(
        &self,
        now: Time,
        conn: u64,
        quiet: Duration,
        which: impl Fn(&Request, Duration) -> bool,
    ) -> Vec<Attempt> {
        let picked = self.iter().filter(|(_, request)| {
            let age = request.awaited_flight().filter(|f| f.conn == conn).map(|f| now - f.sent);
            age.is_some_and(|age| age < quiet && which(request, age))
        });
        picked
            .map(|(serial, it)| Attempt { request: self.id(serial), number: it.attempts })
            .collect()
    }

    pub(super) fn submit(&mut self, serial: u64, request: Request) {
        self.requests.insert(serial, Box::new(request));
        self.queue.insert(serial, ());
    }

    /// Tells the requests that depend on a dial why it failed.
    pub(super) fn blame_dial(&mut self, leg: Leg, failure: &Failure) {
        for serial in
            self.in_early_data().iter().chain(self.queue.iter().map(|(serial, ())| serial))
        {
            let request = self.requests.get_mut(serial).expect("a listed request exists");
            request.dial_failures[leg as usize] = Some(failure.clone());
        }
    }

    /// Forgets what was found on another network.
    pub(super) fn start_afresh(&mut self, now: Time) {
        for meter in &mut self.meters {
            meter.restart(now);
            meter.waited = Duration::ZERO;
        }
        self.requests.values_mut().for_each(|request| request.dial_failures = [None, None]);
    }

    /// Puts a waiting request on the connection `to`.
    pub(super) fn dispatch(
        &mut self,
        now: Time,
        serial: u64,
        to: u64,
        why: Why,
        arm: Arm,
    ) -> Dispatch {
        let (id, conn_id) = (self.id(serial), self.pool.id(to));
        let request = self.requests.get_mut(&serial).expect("the caller just saw the request");
        let conn = self.pool.get_mut(to).expect("the caller just chose the connection");
        self.queue.remove(&serial);
        conn.active += 1;
        let (leg, hosted, early) = (conn.leg, conn.hosted, conn.is_connecting());
        request.attempts += 1;
        if !early {
            request.dial_failures = [None, None];
        }
        request.flight = Some(Flight {
            conn: to,
            leg,
            hosted,
            sent: now,
            early,
            metered: false,
            waiting: false,
        });

        let is_new = early || conn.started + conn.setup.handshake > request.queued;
        let elsewhere = conn.target.as_ref().filter(|target| **target != Target::of(&self.origin));
        let alternative =
            elsewhere.and_then(|target| Origin::https(&target.host, target.port).ok());
        Dispatch {
            attempt: Attempt { request: id, number: request.attempts },
            conn: conn_id,
            quic: leg == Leg::Quic && !conn.is_tunnel,
            relayed: conn.is_tunnel,
            resume: request.body.as_ref().and_then(|b| Some(b.version.as_ref()?.rest(b.received))),
            alt_used: alternative.map(|alternative| alternative.to_string()),
            early,
            provisional: request.kept.is_some(),
            why,
            arm,
            setup: is_new.then_some(conn.setup),
        }
    }

    /// Starts to meter a body whose head has come, if it is worth it. Returns whether it did.
    pub(super) fn begin_body(&mut self, now: Time, serial: u64) -> bool {
        let Some(request) = self.requests.get_mut(&serial) else { return false };
        let sizeable = request.kind == Kind::Shadow || request.remaining() >= Some(MIN_METERED);
        let flight = request.flight.as_mut().filter(|flight| sizeable && !flight.metered);
        let Some(flight) = flight else { return false };
        flight.metered = true;
        self.meters[flight.leg as usize].begin_body(now, self.rtt);
        true
    }

    /// The caller wants body bytes, and there are none yet.
    pub(super) fn wait(&mut self, now: Time, serial: u64) {
        let Some(request) = self.requests.get_mut(&serial) else { return };
        if request.reader.is_shelved() {
            request.queued = now;
            self.queue.insert(serial, ());
        }
        request.reader.wait();
        if let Some(flight) = request.flight.as_mut().filter(|f| f.metered && !f.waiting) {
            flight.waiting = true;
            self.meters[flight.leg as usize].begin_wait(now);
        }
    }

    /// The caller takes body bytes.
    pub(super) fn take(&mut self, now: Time, serial: u64, bytes: u64) {
        let Some(request) = self.requests.get_mut(&serial) else { return };
        let (Some(body), Some(flight)) = (&mut request.body, &mut request.flight) else { return };
        body.received = body.received.saturating_add(bytes);
        if bytes > 0 {
            request.retries.progress();
        }
        request.reader.take(now);
        let meter = &mut self.meters[flight.leg as usize];
        if std::mem::take(&mut flight.waiting) {
            meter.end_wait(now);
        }
        if flight.metered {
            meter.add(bytes);
        }
    }

    /// Takes the requests that can start again off a connection. With a `failure`, it is QUIC
    /// that let them down.
    pub(super) fn evacuate(&mut self, cx: &mut Context, conn: u64, failure: Option<&Failure>) {
        for serial in self.on(conn) {
            let Some(request) = self.requests.get_mut(&serial) else { continue };
            if request.has_caller() && request.is_movable() && !request.is_hosted() {
                if let Some(failure) = failure {
                    (request.retries.fled, request.retries.setback) = (true, Some(failure.clone()));
                }
                self.requeue(cx, serial);
            } else if self.pool.get(conn).is_some_and(|conn| conn.is_connecting()) {
                // Its head came in 0.5-RTT, and its connection lost the race or failed.
                let cut = Failure::new(FailureKind::Lost, "the handshake was not completed");
                self.give_up(cx, serial, cut);
            }
        }
    }

    /// Ends the current attempt, and lets the request wait for another connection, or first for
    /// its caller if that has paused.
    pub(super) fn requeue(&mut self, cx: &mut Context, serial: u64) {
        self.abort(cx, serial);
        let Some(request) = self.requests.get_mut(&serial) else { return };
        if request.remaining() == Some(0) {
            self.remove(cx.now, serial);
            return cx.act(Action::Finish(self.id(serial)));
        }
        if request.reader.is_paused() {
            return request.reader.shelve();
        }
        request.queued = cx.now;
        self.queue.insert(serial, ());
    }

    pub(super) fn give_up(&mut self, cx: &mut Context, serial: u64, failure: Failure) {
        self.abort(cx, serial);
        if self.remove(cx.now, serial).is_some_and(|request| request.has_caller()) {
            cx.act(Action::Fail(self.id(serial), failure));
        }
    }

    pub(super) fn abort(&mut self, cx: &mut Context, serial: u64) {
        if let Some(number) = self.land(cx.now, serial) {
            cx.act(Action::Abort(Attempt { request: self.id(serial), number }));
        }
    }

    pub(super) fn remove(&mut self, now: Time, serial: u64) -> Option<Request> {
        self.land(now, serial);
        self.queue.remove(&serial);
        self.requests.remove(&serial).map(|request| *request)
    }

    /// Frees what the request's attempts held, and returns the current one's number.
    fn land(&mut self, now: Time, serial: u64) -> Option<u32> {
        self.let_go(now, serial);
        let conn = self.ground(now, serial)?.conn;
        self.pool.release(now, conn);
        Some(self.requests.get(&serial)?.attempts)
    }

    /// Takes the current attempt off its meter.
    fn ground(&mut self, now: Time, serial: u64) -> Option<Flight> {
        let flight = self.requests.get_mut(&serial)?.flight.take()?;
        let meter = &mut self.meters[flight.leg as usize];
        if flight.waiting {
            meter.end_wait(now);
        }
        if flight.metered {
            meter.end_body();
        }
        Some(Flight { waiting: false, metered: false, ..flight })
    }
}

/// Moving a healthy body. Its URL may be single-use, or TCP may reach a server with another ETag,
/// so its stream is given up only once the rest has begun to come.
impl Traffic {
    pub(super) fn offer(&mut self, cx: &mut Context, serial: u64, to: u64, why: Why, arm: Arm) {
        let kept = self.ground(cx.now, serial);
        let Some(request) = self.requests.get_mut(&serial) else { return };
        request.kept = kept;
        cx.act(Action::Send(self.dispatch(cx.now, serial, to, why, arm)));
    }

    /// Gives up the attempt that was kept, if there is one.
    pub(super) fn let_go(&mut self, now: Time, serial: u64) {
        if let Some(kept) = self.requests.get_mut(&serial).and_then(|it| it.kept.take()) {
            self.pool.release(now, kept.conn);
        }
    }

    /// Goes back to the attempt that was kept. Returns whether there was one.
    pub(super) fn take_back(&mut self, cx: &mut Context, serial: u64) -> bool {
        let id = self.id(serial);
        let Some(kept) = self.requests.get_mut(&serial).and_then(|it| it.kept.take()) else {
            return false;
        };
        self.land(cx.now, serial);
        let Some(request) = self.requests.get_mut(&serial) else { return false };
        (request.flight, request.returned) = (Some(kept), true);
        request.attempts -= 1;
        cx.act(Action::Return(Attempt { request: id, number: request.attempts }));
        self.begin_body(cx.now, serial);
        true
    }

    /// News of a kept attempt means that its reader had not yet heard of the move, which is undone.
    pub(super) fn revive(&mut self, cx: &mut Context, attempt: Attempt) {
        let serial = attempt.request.serial;
        if self.get(serial).is_some_and(|it| it.kept.is_some() && it.attempts == attempt.number + 1)
        {
            self.take_back(cx, serial);
        }
    }
}
