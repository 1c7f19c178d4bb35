//! The life of a request: sending it, and following its response.

use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};

use super::retry::RETRY_BUDGET;
use super::{Leg, Site};
use crate::discovery::Target;
use crate::reader::Reader;
use crate::resume::{Version, content_length};
use crate::router::Context;
use crate::{
    Action, Arm, Attempt, Dispatch, Failure, FailureKind, Origin, RequestId, RequestInfo, Retry,
    Time, Verdict, Why,
};

/// Smaller bodies say more about the round trip than about the rate.
const MIN_METERED: u64 = 8 * 1024;
/// A connection that still delivers at this age was not cut off after its handshake.
const PROVEN: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Caller,
    /// Ends as soon as it has a connection.
    Preconnect,
    Shadow,
}

#[derive(Debug)]
pub(crate) struct Request {
    pub(super) kind: Kind,
    method: Method,
    has_body: bool,
    pub(super) one_shot: bool,
    retry: Retry,
    pub(super) queued: Time,
    pub(super) attempts: u32,
    pub(super) retry_budget: u8,
    /// Why it was last taken off a connection.
    pub(super) setback: Option<Failure>,
    /// Why each leg could not connect while it waited.
    pub(super) dial_failures: [Option<Failure>; 2],
    /// HTTP/3 let it down.
    pub(super) fled: bool,
    /// 0-RTT let it down.
    pub(super) too_early: bool,
    pub(super) flight: Option<Flight>,
    /// Set once the caller has the head.
    pub(super) body: Option<Body>,
    pub(super) reader: Reader,
}

/// The current attempt.
#[derive(Debug)]
pub(super) struct Flight {
    pub(super) conn: u64,
    pub(super) leg: Leg,
    pub(super) sent: Time,
    pub(super) early: bool,
    pub(super) metered: bool,
    waiting: bool,
    pub(super) shadowed: bool,
}

#[derive(Debug)]
pub(super) struct Body {
    pub(super) version: Option<Version>,
    length: Option<u64>,
    pub(super) received: u64,
}

impl Body {
    pub(super) fn remaining(&self) -> Option<u64> {
        self.length.map(|length| length.saturating_sub(self.received))
    }
}

impl Request {
    pub(super) fn new(now: Time, kind: Kind) -> Self {
        Self {
            kind,
            method: Method::GET,
            has_body: false,
            one_shot: false,
            retry: Retry::default(),
            queued: now,
            attempts: 0,
            retry_budget: RETRY_BUDGET,
            setback: None,
            dial_failures: [None, None],
            fled: false,
            too_early: false,
            flight: None,
            body: None,
            reader: Reader::default(),
        }
    }

    pub(super) fn has_caller(&self) -> bool {
        self.kind == Kind::Caller
    }

    /// Its attempt, unless its caller has paused.
    pub(super) fn awaited_flight(&self) -> Option<&Flight> {
        self.flight.as_ref().filter(|_| !self.reader.is_paused())
    }

    pub(super) fn is_plain_get(&self) -> bool {
        self.method == Method::GET && !self.has_body
    }

    /// An attacker can replay 0-RTT, so only safe methods go there (RFC 8470 §4).
    pub(super) fn may_go_early(&self) -> bool {
        self.has_caller() && self.method.is_safe() && !self.one_shot && !self.too_early
    }

    /// Whether it can start again elsewhere, though the server may have processed it.
    pub(super) fn is_movable(&self) -> bool {
        match &self.body {
            Some(body) => body.version.is_some() || body.remaining() == Some(0),
            None => (self.method.is_idempotent() || self.retry == Retry::Always) && !self.one_shot,
        }
    }

    /// Whether its caller takes a request that was never acknowledged for one that was refused.
    pub(super) fn trusts_silence(&self) -> bool {
        self.body.is_none() && self.retry != Retry::IfIdempotent
    }
}

impl Site {
    pub(super) fn request_id(&self, serial: u64) -> RequestId {
        RequestId { site: self.id, serial }
    }

    /// Queues a request, or with no `info` a wish for a connection.
    pub(crate) fn submit(&mut self, now: Time, serial: u64, info: Option<&RequestInfo>) {
        let request = match info {
            None => Request::new(now, Kind::Preconnect),
            Some(info) => Request {
                method: info.method.clone(),
                has_body: info.has_body,
                one_shot: info.one_shot,
                retry: info.retry,
                ..Request::new(now, Kind::Caller)
            },
        };
        self.requests.insert(serial, request);
        self.queue.insert(serial);
    }

    pub(super) fn send(&mut self, cx: &mut Context, serial: u64, conn: u64, why: Why, arm: Arm) {
        if !self.requests[&serial].has_caller() {
            self.remove(cx, serial);
            return cx.act(Action::Finish(self.request_id(serial)));
        }
        let dispatch = self.dispatch(cx, serial, conn, why, arm);
        cx.act(Action::Send(dispatch));
    }

    pub(super) fn dispatch(
        &mut self,
        cx: &Context,
        serial: u64,
        to: u64,
        why: Why,
        arm: Arm,
    ) -> Dispatch {
        let (id, conn_id) = (self.request_id(serial), self.conn_id(to));
        let request = self.requests.get_mut(&serial).expect("the caller just saw the request");
        let conn = self.conns.get_mut(&to).expect("the caller just chose the connection");
        self.queue.remove(&serial);
        conn.active += 1;
        let (leg, early) = (conn.leg, conn.is_connecting());
        request.attempts += 1;
        if !early {
            request.dial_failures = [None, None];
        }
        let sent = cx.now;
        request.flight = Some(Flight {
            conn: to,
            leg,
            sent,
            early,
            metered: false,
            waiting: false,
            shadowed: false,
        });

        let is_new = early || conn.started + conn.setup.handshake > request.queued;
        let elsewhere = conn.target.as_ref().filter(|target| **target != Target::of(&self.origin));
        let alternative =
            elsewhere.and_then(|target| Origin::https(&target.host, target.port).ok());
        Dispatch {
            attempt: Attempt { request: id, number: request.attempts },
            conn: conn_id,
            quic: leg == Leg::Quic,
            resume: request.body.as_ref().and_then(|b| Some(b.version.as_ref()?.rest(b.received))),
            alt_used: alternative.map(|alternative| alternative.to_string()),
            early,
            why,
            arm,
            setup: is_new.then_some(conn.setup),
        }
    }

    /// The request and its flight, unless the attempt is over.
    pub(super) fn current(&mut self, attempt: Attempt) -> Option<(&mut Request, Leg)> {
        let request = self.requests.get_mut(&attempt.request.serial)?;
        let leg = request.flight.as_ref().filter(|_| request.attempts == attempt.number)?.leg;
        Some((request, leg))
    }

    pub(crate) fn response(
        &mut self,
        cx: &mut Context,
        attempt: Attempt,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Verdict {
        let serial = attempt.request.serial;
        let Some((request, leg)) = self.current(attempt) else { return Verdict::Discard };
        let early = request.flight.as_ref().is_some_and(|flight| flight.early);
        let conn = request.flight.as_ref().map(|flight| flight.conn);
        let misdirected = status == StatusCode::MISDIRECTED_REQUEST;
        // Both statuses promise that nothing was done (RFC 8470 §5.2, RFC 7838 §6).
        if status == StatusCode::TOO_EARLY && early {
            request.too_early = true;
            self.requeue(cx, serial);
            return Verdict::Discard;
        }
        if misdirected && leg == Leg::Quic && self.misdirected(cx, serial) {
            return Verdict::Discard;
        }
        if !misdirected {
            self.discover(cx, headers);
        }
        if leg == Leg::Tcp {
            self.note_tcp_success(cx);
        }
        if let Some(conn) = conn.and_then(|conn| self.conns.get_mut(&conn)) {
            conn.answered = true;
        }

        let Some((request, _)) = self.current(attempt) else { return Verdict::Discard };
        let version = Version::of(status, headers).filter(|_| request.is_plain_get());
        let verdict = if let Some(body) = &request.body {
            let pair = body.version.as_ref().zip(version.as_ref());
            let Some(skip) = pair.and_then(|(first, next)| first.joins(body.received, next)) else {
                let detail = format!(
                    "the transfer broke after {} bytes, and the server did not send the rest of \
                     the same version (status {})",
                    body.received,
                    status.as_u16()
                );
                self.give_up(cx, serial, Failure::new(FailureKind::Changed, detail));
                return Verdict::Discard;
            };
            Verdict::Append { skip }
        } else {
            let empty = request.method == Method::HEAD || matches!(status.as_u16(), 204 | 304);
            let length = version.as_ref().and_then(Version::length).or(content_length(headers));
            let length = if empty { Some(0) } else { length };
            request.body = Some(Body { version, length, received: 0 });
            request.reader.take(cx.now);
            Verdict::Deliver
        };
        let remaining = request.body.as_ref().and_then(Body::remaining);
        let resumable = request.body.as_ref().is_some_and(|body| body.version.is_some());
        let metered = request.kind == Kind::Shadow || remaining.is_some_and(|n| n >= MIN_METERED);
        if let Some(flight) = request.flight.as_mut().filter(|flight| metered && !flight.metered) {
            flight.metered = true;
            self.meters[leg as usize].begin_body(cx.now, self.rtt);
            if leg == Leg::Quic {
                self.switching.resumable = resumable;
            }
        }
        verdict
    }

    pub(crate) fn waiting(&mut self, cx: &mut Context, attempt: Attempt) {
        let Some((request, leg)) = self.current(attempt) else { return };
        let was_paused = request.reader.is_paused();
        request.reader.wait();
        if let Some(flight) = request.flight.as_mut().filter(|f| f.metered && !f.waiting) {
            flight.waiting = true;
            self.meters[leg as usize].begin_wait(cx.now);
        }
        if was_paused {
            self.advance(cx);
        }
    }

    pub(crate) fn data(&mut self, cx: &mut Context, attempt: Attempt, bytes: u64) -> bool {
        let Some((request, leg)) = self.current(attempt) else { return false };
        let (Some(body), Some(flight)) = (&mut request.body, &mut request.flight) else {
            return false;
        };
        if body.remaining().is_some_and(|remaining| bytes > remaining) {
            let failure = Failure::new(FailureKind::Protocol, "the body is longer than announced");
            self.give_up(cx, attempt.request.serial, failure);
            self.advance(cx);
            return false;
        }
        body.received = body.received.saturating_add(bytes);
        if bytes > 0 {
            request.retry_budget = RETRY_BUDGET;
        }
        let was_paused = request.reader.is_paused();
        request.reader.take(cx.now);
        let pauses_at = request.reader.pauses_at();
        let waited = std::mem::take(&mut flight.waiting);
        if flight.metered {
            let meter = &mut self.meters[leg as usize];
            if waited {
                meter.end_wait(cx.now);
            }
            meter.add(bytes);
            self.roll_meter(cx, leg);
        }
        if was_paused {
            self.advance(cx);
        } else if let Some(at) = pauses_at {
            self.due(cx, at);
        }
        true
    }

    pub(crate) fn finished(&mut self, cx: &mut Context, attempt: Attempt) -> bool {
        let Some((request, leg)) = self.current(attempt) else { return false };
        if let Some(missing @ 1..) = request.body.as_ref().and_then(Body::remaining) {
            let detail = format!("the body ended {missing} bytes short");
            self.failed(cx, attempt, Failure::new(FailureKind::Lost, detail));
            return false;
        }
        let conn = request.flight.as_ref().map(|flight| flight.conn);
        let age = conn.and_then(|conn| self.conns.get(&conn)).map(|conn| cx.now - conn.started);
        let broken = self.notes(cx).broken;
        if leg == Leg::Quic
            && age > Some(PROVEN)
            && broken.since > Time::default()
            && !broken.holds(cx.now)
        {
            self.edit_notes(cx).broken = Default::default();
        }
        self.remove(cx, attempt.request.serial);
        true
    }

    pub(crate) fn remove(&mut self, cx: &Context, serial: u64) -> Option<Request> {
        self.land(cx.now, serial);
        self.queue.remove(&serial);
        self.requests.remove(&serial)
    }

    /// Frees what the current attempt held, and returns its number.
    pub(super) fn land(&mut self, now: Time, serial: u64) -> Option<u32> {
        let request = self.requests.get_mut(&serial)?;
        let flight = request.flight.take()?;
        let meter = &mut self.meters[flight.leg as usize];
        if flight.waiting {
            meter.end_wait(now);
        }
        if flight.metered {
            meter.end_body();
        }
        if let Some(conn) = self.conns.get_mut(&flight.conn) {
            conn.active -= 1;
            conn.used = now;
        }
        Some(request.attempts)
    }
}
