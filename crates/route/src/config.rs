//! What the host decides once.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Origin, Relay};

/// Which protocols an origin is reached by.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// TCP until `Alt-Svc`, an HTTPS record or stored state says that HTTP/3 is there.
    #[default]
    Discover,
    /// HTTP/3 at once, raced against TCP, with fallback. This is what a hint means.
    Http3,
    /// HTTP/3, with no fallback.
    Http3Only,
    /// HTTP/2 or HTTP/1.1.
    TcpOnly,
}

/// A router's settings.
#[derive(Debug, Clone)]
pub struct Config {
    /// For origins that are not in `origins`.
    pub mode: Mode,
    /// Hints, and origins forced on or off.
    pub origins: BTreeMap<Origin, Mode>,
    /// The relay, for origins that are neither hinted nor known to be Fulmar edges.
    pub relay: Option<Relay>,
    /// The driver can carry out `ConnectTunnel`. Without that, a relayed origin's requests go to
    /// the host's stack, whose own proxy setting must lead to the relay.
    pub tunnels: bool,
    /// The driver has a second link, onto which handshakes race.
    pub has_metered: bool,
    /// HTTP/3 carries requests only to Fulmar edges, unless the mode allows nothing else. The
    /// driver must then call `identified` for each QUIC connection, before `connected`.
    pub edges_only: bool,
    /// The host has its own TCP stack, which resolves, pools and retries by itself.
    pub host_tcp: bool,
    /// TCP may be tried for being faster. It is off where the host may have no TCP stack at all.
    pub compares: bool,
    /// The driver can carry out `Return`. Without that, a healthy body stays on HTTP/3 unless a
    /// comparison has fetched a part of it over TCP.
    pub can_return: bool,
    /// The resolver may return HTTPS records, so it is worth asking even when the host's TCP
    /// stack needs no address from us.
    pub https_records: bool,
    /// For name lookup and handshake together.
    pub connect_timeout: Duration,
    /// How long an unused connection is kept.
    pub idle_timeout: Duration,
    /// How many unused connections are kept, over all origins.
    pub max_idle: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            origins: BTreeMap::new(),
            relay: None,
            tunnels: true,
            has_metered: false,
            edges_only: false,
            host_tcp: false,
            compares: true,
            can_return: false,
            https_records: false,
            // Allows for a SYN that is lost four times.
            connect_timeout: Duration::from_secs(20),
            // Past QUIC's own 30 s, which end a connection with no packet to wake the radio.
            idle_timeout: Duration::from_secs(35),
            max_idle: 16,
        }
    }
}
