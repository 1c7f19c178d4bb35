//! When a request is sent again, or the rest of its body asked for, and when it fails instead.

use std::time::Duration;

use super::request::{Body, Flight, Request};
use super::{Leg, Site};
use crate::router::Context;
use crate::{Action, Attempt, Failure, FailureKind};

/// What a request may spend on retries between two signs of progress. A refusal costs 1 and a
/// lost connection 3, since the request itself may be what kills the server.
pub(super) const RETRY_BUDGET: u8 = 8;

impl Site {
    pub(crate) fn failed(&mut self, cx: &mut Context, attempt: Attempt, mut failure: Failure) {
        let serial = attempt.request.serial;
        let Some((request, leg)) = self.current(attempt) else { return };
        let Some(Flight { conn, early, .. }) = request.flight else { return };
        // Only a caller that reads can find a failure.
        request.reader.wait();
        // The connection's own fate decides the error when its handshake is what failed.
        let handshake = matches!(
            failure.kind,
            FailureKind::Connect
                | FailureKind::Offline
                | FailureKind::ConnectTimeout
                | FailureKind::Certificate
                | FailureKind::Tls
        );
        let (allowed, cost) = match failure.kind {
            _ if !request.has_caller() || (leg == Leg::Tcp && cx.config.host_tcp) => (false, 0),
            FailureKind::Unsent => (true, 1),
            FailureKind::Unprocessed => (!request.one_shot, 1),
            _ if early && handshake => (true, 1),
            FailureKind::Unacknowledged if request.trusts_silence() => (!request.one_shot, 3),
            FailureKind::Lost | FailureKind::Unacknowledged => (request.is_movable(), 3),
            FailureKind::Protocol if leg == Leg::Quic => (request.is_movable(), 3),
            _ => (false, 0),
        };
        let retry = allowed && request.retry_budget >= cost;
        request.retry_budget = request.retry_budget.saturating_sub(cost);
        request.too_early |= early;
        let unhealthy = failure.kind.is_loss() || failure.kind == FailureKind::Protocol;
        request.fled |= unhealthy && leg == Leg::Quic;
        request.setback = Some(failure.clone());
        // Only its caller can send a streamed body again, and has said that it would.
        if failure.kind == FailureKind::Unacknowledged
            && request.trusts_silence()
            && request.one_shot
        {
            failure.kind = FailureKind::Unprocessed;
        }

        // A rejection of 0-RTT says nothing against the connection.
        if !matches!(failure.kind, FailureKind::Reset | FailureKind::Invalid) && !early {
            self.retire(conn);
        }
        if failure.kind == FailureKind::Protocol && leg == Leg::Quic {
            self.quic_failed = Some(cx.now);
        }
        if retry { self.requeue(cx, serial) } else { self.give_up(cx, serial, failure) }
    }

    /// Takes the requests that can start again off a connection. With a `failure`, it is QUIC
    /// that let them down.
    pub(super) fn evacuate(&mut self, cx: &mut Context, conn: u64, failure: Option<&Failure>) {
        for serial in self.requests_on(conn) {
            let Some(request) = self.requests.get_mut(&serial) else { continue };
            if request.has_caller() && request.is_movable() {
                request.fled |= failure.is_some();
                request.setback = failure.cloned().or(request.setback.take());
                self.requeue(cx, serial);
            } else if self.conns.get(&conn).is_some_and(|conn| conn.is_connecting()) {
                // Its head came in 0.5-RTT, and its connection lost the race or failed.
                let cut = Failure::new(FailureKind::Lost, "the handshake was not completed");
                self.give_up(cx, serial, cut);
            }
        }
    }

    /// Ends the attempts on `conn` that `which` picks among those sent in the last `quiet`, during
    /// which the server has not been heard.
    pub(super) fn fail_unacknowledged(
        &mut self,
        cx: &mut Context,
        (conn, quiet): (u64, Duration),
        detail: &str,
        which: impl Fn(&Request, Duration) -> bool,
    ) {
        for serial in self.requests_on(conn) {
            let Some(request) = self.requests.get(&serial) else { continue };
            let age = request.awaited_flight().map(|flight| cx.now - flight.sent);
            if age.is_some_and(|age| age < quiet && which(request, age)) {
                let attempt =
                    Attempt { request: self.request_id(serial), number: request.attempts };
                self.failed(cx, attempt, Failure::new(FailureKind::Unacknowledged, detail));
            }
        }
    }

    pub(super) fn requests_on(&self, conn: u64) -> Vec<u64> {
        if self.conns.get(&conn).is_none_or(|conn| conn.active == 0) {
            return Vec::new();
        }
        let on_it = |request: &Request| request.flight.as_ref().is_some_and(|f| f.conn == conn);
        self.requests.iter().filter(|(_, request)| on_it(request)).map(|(&s, _)| s).collect()
    }

    /// Ends the current attempt, and lets the request wait for another connection, or first for
    /// its caller if that has paused.
    pub(crate) fn requeue(&mut self, cx: &mut Context, serial: u64) {
        self.abort(cx, serial);
        let Some(request) = self.requests.get_mut(&serial) else { return };
        if request.body.as_ref().and_then(Body::remaining) == Some(0) {
            self.remove(cx, serial);
            return cx.act(Action::Finish(self.request_id(serial)));
        }
        if request.reader.is_paused() {
            return request.reader.shelve();
        }
        request.queued = cx.now;
        self.queue.insert(serial);
    }

    pub(super) fn give_up(&mut self, cx: &mut Context, serial: u64, failure: Failure) {
        self.abort(cx, serial);
        if self.remove(cx, serial).is_some_and(|request| request.has_caller()) {
            cx.act(Action::Fail(self.request_id(serial), failure));
        }
    }

    pub(super) fn abort(&mut self, cx: &mut Context, serial: u64) {
        if let Some(number) = self.land(cx.now, serial) {
            cx.act(Action::Abort(Attempt { request: self.request_id(serial), number }));
        }
    }

    /// An alternative does not serve this origin. Returns whether the request goes to TCP.
    pub(super) fn misdirected(&mut self, cx: &mut Context, serial: u64) -> bool {
        if self.plan(cx).choice == super::plan::Choice::QuicOnly {
            return false;
        }
        self.forget_alternatives(cx);
        self.retire_leg(Leg::Quic);
        self.mark_broken(cx);
        let request = self.requests.get_mut(&serial);
        let Some(request) = request.filter(|request| !request.one_shot && !request.fled) else {
            return false;
        };
        request.fled = true;
        self.requeue(cx, serial);
        true
    }

    /// QUIC tells a server's limit on streams only by reaching it.
    pub(crate) fn out_of_streams(&mut self, cx: &mut Context, attempt: Attempt) {
        let Some((request, leg)) = self.current(attempt) else { return };
        // It may get its stream while it is being withdrawn, so only a safe one is.
        let withdraw = request.may_go_early();
        let Some(Flight { conn, early: false, .. }) = request.flight else { return };
        if self.has_room(leg, cx.now) && self.lower_limit(conn) && withdraw {
            self.requeue(cx, attempt.request.serial);
        }
    }
}
