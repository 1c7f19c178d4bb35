//! What the router asks of a driver.

use std::net::SocketAddr;
use std::time::Duration;

use crate::{Arm, Failure, Origin, PathHint, Resume, Scope};

/// Names a request from [`Router::submit`](crate::Router::submit) to its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId {
    pub(crate) site: u64,
    pub(crate) serial: u64,
}

/// Names one sending of a request. Events about an attempt that was aborted are ignored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attempt {
    /// The request.
    pub request: RequestId,
    pub(crate) number: u32,
}

/// Names a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId {
    pub(crate) site: u64,
    pub(crate) serial: u64,
}

impl ConnId {
    /// A number that no other connection of this router has.
    pub fn number(self) -> u64 {
        self.serial
    }
}

/// Names a name lookup.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LookupId {
    pub(crate) site: u64,
    pub(crate) serial: u64,
}

/// A step for the driver to take.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Action {
    /// Look up `host` with the resolver of `scope`, then call `resolved`.
    Resolve { lookup: LookupId, scope: Scope, host: String, port: u16 },
    /// Start a QUIC handshake for `origin`. Call `early_data_ready` if it allows 0-RTT, then
    /// `connected` or `closed`. `repair` is the policy's choice, and `hint` what was last seen.
    /// If it is to take the `metered` link and that may not be used, it fails as `Offline`.
    ConnectQuic {
        conn: ConnId,
        scope: Scope,
        origin: Origin,
        address: SocketAddr,
        repair: bool,
        hint: Option<PathHint>,
        metered: bool,
    },
    /// Open a new TCP connection, then call `connected` or `closed`. A host's own stack gets no
    /// `address`.
    ConnectTcp {
        conn: ConnId,
        scope: Scope,
        origin: Origin,
        address: Option<SocketAddr>,
        metered: bool,
    },
    /// Open a new TLS connection to `origin` through the relay, on a seat from `open_tunnel`, then
    /// call `connected` or `closed`. `Inspect`, `Ping` and `Sever` then mean the relay's connection.
    ConnectTunnel { conn: ConnId, scope: Scope, origin: Origin },
    /// Send a request, and report on it with `response`, `waiting`, `data`, `finished`, `failed`.
    Send(Dispatch),
    /// Fetch a part of the response to `of` a second time, to measure TCP. Report on it as on any
    /// request, and throw the bytes away.
    Shadow { of: RequestId, dispatch: Dispatch },
    /// Stop this attempt, and free its stream even if nobody reads it. Unless it is a shadow,
    /// `Send`, `Finish` or `Fail` will follow, for a paused body only after `wanted`.
    Abort(Attempt),
    /// This attempt's connection is dead. Unless the server has acknowledged all of the request,
    /// stop it and report that it failed as `Unacknowledged`.
    Recall(Attempt),
    /// Drop the provisional attempt, and read on from this one, which was kept.
    Return(Attempt),
    /// The caller has paused. Ask the server to send this body last, until it is read again.
    Demote(RequestId),
    /// The body is whole, though its stream did not end in order; or a preconnect is done.
    Finish(RequestId),
    /// Give the caller this error.
    Fail(RequestId, Failure),
    /// Call `path` with this QUIC connection's state.
    Inspect(ConnId),
    /// Send one PING.
    Ping(ConnId),
    /// Move this QUIC connection to a new socket, and start its path model afresh.
    Migrate(ConnId),
    /// Close the relay's connection under this tunnel, which is dead, so that all its tunnels fail.
    Sever(ConnId),
    /// Close this connection, or stop opening it.
    Close(ConnId),
    /// The memory has changed. It is `urgent` if that decides the next launch's protocol, and not
    /// if only measurements have. Each is raised once until `snapshot` is called.
    Save { urgent: bool },
}

/// Where and how to send a request.
#[derive(Debug, Clone, PartialEq)]
pub struct Dispatch {
    /// The name to report under.
    pub attempt: Attempt,
    /// The connection. With a host's own TCP stack it may be one that was never asked for.
    pub conn: ConnId,
    /// Whether that is an HTTP/3 connection.
    pub quic: bool,
    /// Whether it runs in a tunnel through the relay.
    pub relayed: bool,
    /// Ask only for this part of the body.
    pub resume: Option<Resume>,
    /// The value for an `Alt-Used` header (RFC 7838 §5).
    pub alt_used: Option<String>,
    /// The handshake is not over, so the request goes in 0-RTT.
    pub early: bool,
    /// The attempt before is healthy. Keep its stream unread until this one's head is accepted, or
    /// until any action on the request other than `Return`.
    pub provisional: bool,
    /// Why this protocol.
    pub why: Why,
    /// The policy's arm.
    pub arm: Arm,
    /// What the request spent waiting for a new connection. `None` if one was open.
    pub setup: Option<Setup>,
}

/// What it took to open a connection.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Setup {
    /// The name lookup.
    pub dns: Duration,
    /// From the first packet to a usable connection.
    pub handshake: Duration,
}

/// What to do with a response's head.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Give it to the caller.
    Deliver,
    /// The caller has a head already. Drop `skip` bytes of this body without reporting them, and
    /// append the rest.
    Append {
        /// Not zero when the server ignored `Range`.
        skip: u64,
    },
    /// Drop it. An action says what comes next.
    Discard,
}

/// Why a request went by the protocol that it did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Why {
    /// The mode, or the request itself, allows no other protocol.
    Forced,
    /// HTTP/3: the origin was hinted.
    Hint,
    /// HTTP/3: an `Alt-Svc` header named it.
    AltSvc,
    /// HTTP/3: an HTTPS record named it.
    HttpsRecord,
    /// TCP: the URL is `http://`.
    Cleartext,
    /// TCP: the app, the kill switch or the policy's arm says so.
    Policy,
    /// TCP: nothing says that the origin speaks HTTP/3.
    Undiscovered,
    /// TCP: it was ready first.
    WonRace,
    /// TCP: HTTP/3 lately failed on this network where TCP worked.
    Broken,
    /// TCP: it lately delivered more on this network.
    Faster,
    /// TCP: to compare it with HTTP/3.
    Trial,
    /// TCP: this request failed on HTTP/3.
    Fallback,
    /// TCP: the host's stack may encrypt its ClientHello, and HTTP/3 would show the name.
    Ech,
    /// TCP: HTTP/3 is kept for Fulmar edges, and this server is none.
    NotAnEdge,
    /// The host is one of the relay's.
    Relay,
    /// TCP: the relay lately failed or refused on this network, where the direct way worked.
    RelayBroken,
}

impl Why {
    /// The name used in records.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Forced => "forced",
            Self::Hint => "hint",
            Self::AltSvc => "alt-svc",
            Self::HttpsRecord => "https-record",
            Self::Cleartext => "cleartext",
            Self::Policy => "policy",
            Self::Undiscovered => "undiscovered",
            Self::WonRace => "tcp-won-race",
            Self::Broken => "h3-broken",
            Self::Faster => "tcp-faster",
            Self::Trial => "tcp-trial",
            Self::Fallback => "fallback",
            Self::Ech => "ech",
            Self::NotAnEdge => "not-an-edge",
            Self::Relay => "relay",
            Self::RelayBroken => "relay-broken",
        }
    }
}
