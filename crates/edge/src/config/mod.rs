//! The edge's configuration, as its TOML file spells it.

mod file;
mod units;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

pub use fulmar_transport::Congestion;
use serde::Deserialize;

pub(crate) use self::file::read;
pub use self::units::{Hex, Network, Size, Time};
use crate::tls::SelfSigned;

/// The version of the file's format.
pub const VERSION: u32 = 1;

/// Everything that the edge is told.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The format's version.
    pub version: u32,
    /// Where to listen, on UDP and TCP alike. Port 0 picks a free one.
    #[serde(deserialize_with = "units::list")]
    pub listen: Vec<SocketAddr>,
    /// Whether to listen on TCP. Off, another server can keep that port.
    pub tcp: bool,
    /// Whether to serve HTTP/3. Off, responses say `Alt-Svc: clear` and HTTP/3 is drained.
    pub http3: bool,
    /// The UDP port to advertise, where it differs from the one listened on.
    pub alt_svc_port: Option<u16>,
    /// Where `/metrics` and `/healthz` are served, over plain HTTP.
    pub admin: Option<SocketAddr>,
    /// Threads that serve connections. Zero means one for each core.
    pub workers: usize,
    /// Where a JSON line for each request goes; `-` is standard output.
    pub access_log: Option<PathBuf>,
    /// Peers whose forwarding headers are believed, and whose connections aren't limited by address.
    #[serde(deserialize_with = "units::list")]
    pub trusted_proxies: Vec<Network>,
    /// How long to go on serving after SIGTERM with `/healthz` failing, for a balancer to notice.
    pub drain_delay: Time,
    /// How long requests in flight then have to finish.
    pub drain_timeout: Time,
    /// How the edge sends.
    pub transport: Transport,
    /// What clients may ask of it.
    pub limits: Limits,
    /// The cache that routes may use.
    pub cache: Cache,
    /// Its place among several machines.
    pub cluster: Cluster,
    /// The sites that it serves.
    #[serde(rename = "host")]
    pub hosts: Vec<Host>,
    /// Groups of origins, by name.
    #[serde(rename = "upstream")]
    pub upstreams: BTreeMap<String, Upstream>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            version: VERSION,
            listen: Vec::new(),
            tcp: true,
            http3: true,
            alt_svc_port: None,
            admin: None,
            workers: 0,
            access_log: None,
            trusted_proxies: Vec::new(),
            drain_delay: Time::default(),
            drain_timeout: Time::seconds(600),
            transport: Transport::default(),
            limits: Limits::default(),
            cache: Cache::default(),
            cluster: Cluster::default(),
            hosts: Vec::new(),
            upstreams: BTreeMap::new(),
        }
    }
}

/// How the edge sends.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Transport {
    /// QUIC's congestion controller.
    #[serde(deserialize_with = "units::parsed")]
    pub controller: Congestion,
    /// Whether repair is offered.
    pub repair: bool,
    /// Whether handshakes and small flights are copied.
    pub copies: bool,
    /// Whether 0-RTT is accepted.
    pub early_data: bool,
    /// Whether a client that knows P-384 must use it, even at the cost of a round trip and 0-RTT.
    pub prefer_p384: bool,
    /// The kernel's controller for TCP. By default BBR, where the kernel allows it.
    pub tcp_controller: Option<String>,
}

impl Default for Transport {
    fn default() -> Self {
        let controller = Congestion::default();
        Self {
            controller,
            repair: true,
            copies: true,
            early_data: true,
            prefer_p384: false,
            tcp_controller: None,
        }
    }
}

/// What clients may ask of the edge.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Open connections, of all protocols.
    pub connections: usize,
    /// Those from one IPv4 address or IPv6 /64. A carrier's NAT puts thousands behind one.
    pub connections_per_address: usize,
    /// QUIC handshakes in progress on one worker before new clients must prove their address.
    pub handshakes: usize,
    /// Requests in flight on one connection.
    pub streams: u32,
    /// A request's header section.
    pub header_size: Size,
    /// A request's body.
    pub body_size: Size,
    /// Requests that one connection may cancel in a second.
    pub resets_per_second: u32,
    /// How long a peer may be silent.
    pub idle_timeout: Time,
    /// Response bytes waiting for clients, and windows granted to uploads, in all.
    pub buffer_memory: Size,
    /// Unread bytes of one upload. A connection may have twice this.
    pub upload_window: Size,
    /// Bytes sent on a QUIC connection for each byte of body, whatever loss its client reports.
    pub send_multiple: u32,
    /// Session tickets remembered, each good for one resumption with 0-RTT.
    pub tickets: usize,
}

impl Default for Limits {
    fn default() -> Self {
        let http3 = fulmar_h3::Limits::default();
        Self {
            connections: 100_000,
            connections_per_address: 16_384,
            handshakes: 512,
            streams: 128,
            header_size: Size(http3.field_section),
            body_size: Size(16 << 30),
            resets_per_second: http3.resets_per_second,
            idle_timeout: Time::seconds(30),
            buffer_memory: Size(1 << 30),
            upload_window: Size(2 << 20),
            send_multiple: 5,
            tickets: 65_536,
        }
    }
}

/// The cache, shared by the routes that turn it on.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cache {
    /// Memory for stored responses.
    pub size: Size,
    /// The largest body stored. It is never more than half of `size`.
    pub max_object: Size,
}

impl Default for Cache {
    fn default() -> Self {
        Self { size: Size(256 << 20), max_object: Size(32 << 20) }
    }
}

/// What lets several machines stand behind one balancer.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    /// This machine's ID in connection IDs, of 1 to 8 bytes, for a QUIC-LB balancer.
    pub server_id: Option<Hex>,
    /// The balancer's configuration ID, from 0 to 6.
    pub config_id: u8,
    /// The balancer's 16-byte key. Without one the server ID is in the clear.
    pub key: Option<Hex>,
    /// Holds the secret of stateless resets, so that it outlives a restart. Made if missing.
    pub reset_key_file: Option<PathBuf>,
}

/// A site: its names, its certificate and its routes.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Host {
    /// Exact names, or wildcards such as `*.example.com`. With none it takes every other name.
    #[serde(deserialize_with = "units::list")]
    pub names: Vec<String>,
    /// The certificate chain, in PEM.
    pub cert: Option<PathBuf>,
    /// Its private key, in PEM.
    pub key: Option<PathBuf>,
    /// A certificate in memory, in place of those two.
    #[serde(skip)]
    pub self_signed: Option<SelfSigned>,
    /// The route with the longest matching path answers.
    #[serde(rename = "route")]
    pub routes: Vec<Route>,
}

/// What answers the requests under one path.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    /// A prefix of whole segments: `/api` takes `/api` and `/api/x`, but not `/apix`.
    pub path: String,
    /// Whether that prefix is dropped before the rest is looked up or passed on.
    pub strip_prefix: bool,
    /// A folder to serve.
    pub root: Option<PathBuf>,
    /// An upstream's name, or one origin's URL.
    pub upstream: Option<String>,
    /// Whether the upstream's responses may be cached.
    pub cache: bool,
    /// How long to cache a response that says nothing of caching. By default it isn't cached.
    pub default_ttl: Time,
    /// Request headers that make no difference to such a response, or `*` for all. By default
    /// requests that differ in a header don't share it.
    #[serde(deserialize_with = "units::list")]
    pub share_across: Vec<String>,
}

/// Origins that serve the same thing, used in turn.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Upstream {
    /// Their `http://` or `https://` URLs. A URL's path is put in front of each request's.
    #[serde(deserialize_with = "units::list")]
    pub origins: Vec<String>,
    /// What to speak to them.
    pub protocol: Protocol,
    /// The certificates to trust, in PEM, in place of the system's.
    pub ca: Option<PathBuf>,
    /// Whether the client's Host is passed on. By default it is over `http://` only.
    pub preserve_host: Option<bool>,
    /// How long a connection may take, with its TLS handshake.
    pub connect_timeout: Time,
    /// How long an origin may be silent, before its response or in the middle of it.
    pub response_timeout: Time,
    /// A path that a healthy origin answers with 2xx or 3xx.
    pub health_path: Option<String>,
    /// How often that is asked for, and how long an origin that refused a connection is avoided.
    pub health_interval: Time,
}

impl Default for Upstream {
    fn default() -> Self {
        Self {
            origins: Vec::new(),
            protocol: Protocol::Auto,
            ca: None,
            preserve_host: None,
            connect_timeout: Time::seconds(5),
            response_timeout: Time::seconds(60),
            health_path: None,
            health_interval: Time::seconds(5),
        }
    }
}

/// What to speak to an origin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// HTTP/2 where TLS agrees on it, and otherwise HTTP/1.1.
    Auto,
    /// Always HTTP/1.1.
    Http1,
    /// Always HTTP/2, even without TLS.
    Http2,
}

impl FromStr for Protocol {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "http1" | "http/1.1" => Ok(Self::Http1),
            "http2" | "http/2" | "h2" => Ok(Self::Http2),
            _ => Err(format!("unknown protocol {text:?}: use auto, http1 or http2")),
        }
    }
}
