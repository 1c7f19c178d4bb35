//! One request: what it is, its attempt, and how far its response has come.

use http::{HeaderMap, Method, StatusCode};

use super::leg::Leg;
use super::retry::{Retries, Standing};
use crate::reader::Reader;
use crate::resume::{Version, content_length};
use crate::{Failure, FailureKind, RequestInfo, Retry, Time, Verdict};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Caller,
    /// Ends as soon as it has a connection.
    Preconnect,
    Shadow,
    /// A seat on the relay's connection. The relayed origin's site does the watching.
    Tunnel,
}

#[derive(Debug)]
pub(super) struct Request {
    pub(super) kind: Kind,
    method: Method,
    has_body: bool,
    pub(super) one_shot: bool,
    may_expire: bool,
    retry: Retry,
    pub(super) tcp_only: bool,
    pub(super) queued: Time,
    pub(super) attempts: u32,
    pub(super) retries: Retries,
    /// Why each leg could not connect while it waited.
    pub(super) dial_failures: [Option<Failure>; 2],
    pub(super) flight: Option<Flight>,
    /// The attempt before, while it is kept in case the current one fails.
    pub(super) kept: Option<Flight>,
    /// It has come back from TCP once.
    pub(super) returned: bool,
    /// Set once the caller has the head.
    pub(super) body: Option<Body>,
    pub(super) reader: Reader,
}

/// The current attempt.
#[derive(Debug, Clone, Copy)]
pub(super) struct Flight {
    pub(super) conn: u64,
    pub(super) leg: Leg,
    /// The host's stack carries it, so it can't be stopped or sent again from here.
    pub(super) hosted: bool,
    pub(super) sent: Time,
    pub(super) early: bool,
    /// Its body counts towards its leg's meter, and is keeping that meter's clock running.
    pub(super) metered: bool,
    pub(super) waiting: bool,
}

#[derive(Debug)]
pub(super) struct Body {
    pub(super) version: Option<Version>,
    length: Option<u64>,
    pub(super) received: u64,
}

impl Request {
    pub(super) fn new(now: Time, kind: Kind) -> Self {
        Self {
            kind,
            method: if kind == Kind::Tunnel { Method::CONNECT } else { Method::GET },
            has_body: false,
            one_shot: false,
            may_expire: false,
            retry: Retry::default(),
            tcp_only: false,
            queued: now,
            attempts: 0,
            retries: Retries::default(),
            dial_failures: [None, None],
            flight: None,
            kept: None,
            returned: false,
            body: None,
            reader: Reader::default(),
        }
    }

    pub(super) fn of(now: Time, info: &RequestInfo) -> Self {
        let RequestInfo { has_body, one_shot, may_expire, retry, tcp_only, .. } = *info;
        Self {
            method: info.method.clone(),
            has_body,
            one_shot,
            may_expire,
            retry,
            tcp_only,
            ..Self::new(now, Kind::Caller)
        }
    }

    pub(super) fn has_caller(&self) -> bool {
        matches!(self.kind, Kind::Caller | Kind::Tunnel)
    }

    /// Its attempt, unless its caller has paused.
    pub(super) fn awaited_flight(&self) -> Option<Flight> {
        self.flight.filter(|_| !self.reader.is_paused() && self.kind != Kind::Tunnel)
    }

    pub(super) fn is_plain_get(&self) -> bool {
        self.method == Method::GET && !self.has_body
    }

    /// An attacker can replay 0-RTT, so only safe methods go there (RFC 8470 §4).
    pub(super) fn may_go_early(&self) -> bool {
        self.has_caller() && self.method.is_safe() && !self.one_shot && !self.retries.too_early
    }

    /// What has yet to be read of the response's body, if that is known.
    pub(super) fn remaining(&self) -> Option<u64> {
        let body = self.body.as_ref()?;
        Some(body.length?.saturating_sub(body.received))
    }

    /// What is likely to be left of the body: with no length, as much again as has been read.
    pub(super) fn likely_remaining(&self) -> u64 {
        self.remaining().or(self.body.as_ref().map(|body| body.received)).unwrap_or(0)
    }

    /// Whether the rest of the response's body can be asked for.
    pub(super) fn is_resumable(&self) -> bool {
        self.body.as_ref().is_some_and(|body| body.version.is_some())
    }

    /// Whether a healthy stream can be given up, trusting the server to send the rest later.
    pub(super) fn may_shelve(&self) -> bool {
        self.is_resumable() && !self.may_expire
    }

    pub(super) fn is_hosted(&self) -> bool {
        self.flight.is_some_and(|flight| flight.hosted)
    }

    /// Whether it can start again elsewhere, though the server may have processed it.
    pub(super) fn is_movable(&self) -> bool {
        match self.body {
            Some(_) => self.is_resumable() || self.remaining() == Some(0),
            None => (self.method.is_idempotent() || self.retry == Retry::Always) && !self.one_shot,
        }
    }

    /// Whether its caller takes a request that was never acknowledged for one that was refused.
    pub(super) fn trusts_silence(&self) -> bool {
        self.body.is_none() && self.retry != Retry::IfIdempotent
    }

    pub(super) fn standing(&self, flight: Flight) -> Standing {
        Standing {
            leg: flight.leg,
            early: flight.early,
            ours: self.has_caller() && !flight.hosted,
            one_shot: self.one_shot,
            movable: self.is_movable(),
            trusts_silence: self.trusts_silence(),
        }
    }

    /// Takes a response's head: the first, or one that must go on with the same version.
    pub(super) fn take_head(
        &mut self,
        now: Time,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Result<Verdict, Failure> {
        let version = Version::of(status, headers).filter(|_| self.is_plain_get());
        let Some(body) = &self.body else {
            let empty = self.method == Method::HEAD || matches!(status.as_u16(), 204 | 304);
            let length = version.as_ref().and_then(Version::length).or(content_length(headers));
            let length = if empty { Some(0) } else { length };
            self.body = Some(Body { version, length, received: 0 });
            self.reader.take(now);
            return Ok(Verdict::Deliver);
        };
        let pair = body.version.as_ref().zip(version.as_ref());
        let skip = pair.and_then(|(first, next)| first.joins(body.received, next));
        skip.map(|skip| Verdict::Append { skip }).ok_or_else(|| {
            let detail = format!(
                "the transfer broke after {} bytes, and the server did not send the rest of the \
                 same version (status {})",
                body.received,
                status.as_u16()
            );
            Failure::new(FailureKind::Changed, detail)
        })
    }
}
