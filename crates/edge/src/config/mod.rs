//! The edge's configuration, as its TOML file spells it.

mod file;
mod headers;
mod relay;
mod route;
mod self_signed;
mod units;
mod upstream;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

pub use fulmar_transport::Congestion;
use serde::Deserialize;

pub(crate) use self::file::read;
pub use self::headers::{Edits, Headers};
pub use self::relay::Relay;
pub use self::route::{Cache, Route};
pub use self::self_signed::SelfSigned;
pub use self::units::{Hex, Network, Size, Time};
pub use self::upstream::{Protocol, Upstream};

/// The version of the file's format.
pub const VERSION: u32 = 1;

/// Everything that the edge is told.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The format's version.
    pub version: u32,
    /// Where to listen, on UDP and TCP alike. Port 0 picks a free one.
    #[serde(deserialize_with = "units::addresses")]
    pub listen: Vec<SocketAddr>,
    /// Where to listen for plain HTTP, which gets only redirects and ACME's challenges.
    #[serde(deserialize_with = "units::addresses")]
    pub listen_http: Vec<SocketAddr>,
    /// Whether to listen on TCP. Off, another server can keep that port.
    pub tcp: bool,
    /// Whether to serve HTTP/3. Off, responses say `Alt-Svc: clear` and HTTP/3 is drained.
    pub http3: bool,
    /// The UDP port to advertise, where it differs from the one listened on.
    pub alt_svc_port: Option<u16>,
    /// The host to advertise, where HTTP/3 is served under another name.
    pub alt_svc_host: Option<String>,
    /// Whether text is compressed for clients that accept it.
    pub compress: bool,
    /// Where `/metrics` and `/healthz` are served, over plain HTTP.
    pub admin: Option<SocketAddr>,
    /// Threads that serve connections. Zero means one for each core.
    pub workers: usize,
    /// Where a JSON line for each request goes; `-` is standard output.
    pub access_log: Option<PathBuf>,
    /// Peers whose forwarding headers are believed, and whose connections aren't limited by address.
    #[serde(deserialize_with = "units::list")]
    pub trusted_proxies: Vec<Network>,
    /// Balancers, whose TCP connections must begin with the PROXY protocol's header.
    #[serde(deserialize_with = "units::list")]
    pub proxy_protocol: Vec<Network>,
    /// How long a busy edge goes on serving after SIGTERM, for a new one to take over.
    pub successor_wait: Time,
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
    /// Where CONNECT may lead.
    pub relay: Relay,
    /// Where hosts with no `cert` get one.
    pub acme: Option<Acme>,
    /// Rules for header fields, applied in order.
    pub headers: Vec<Headers>,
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
            listen_http: Vec::new(),
            tcp: true,
            http3: true,
            alt_svc_port: None,
            alt_svc_host: None,
            compress: true,
            admin: None,
            workers: 0,
            access_log: None,
            trusted_proxies: Vec::new(),
            proxy_protocol: Vec::new(),
            successor_wait: Time::seconds(5),
            drain_delay: Time::default(),
            drain_timeout: Time::seconds(600),
            transport: Transport::default(),
            limits: Limits::default(),
            cache: Cache::default(),
            cluster: Cluster::default(),
            relay: Relay::default(),
            acme: None,
            headers: Vec::new(),
            hosts: Vec::new(),
            upstreams: BTreeMap::new(),
        }
    }
}

impl Config {
    pub(crate) fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(address))
    }

    /// Whether an address speaks for many clients, and so has no limit of its own.
    pub(crate) fn is_front(&self, address: IpAddr) -> bool {
        self.trusts(address) || self.is_balancer(address)
    }

    pub(crate) fn is_balancer(&self, address: IpAddr) -> bool {
        self.proxy_protocol.iter().any(|network| network.contains(address))
    }
}

/// A certificate authority that speaks ACME (RFC 8555).
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Acme {
    /// The URL of its directory. Naming it agrees to its terms of service.
    pub directory: String,
    /// The folder for the account and the certificates.
    pub storage: PathBuf,
    /// Where the authority may write to.
    pub email: Option<String>,
    /// The certificates to trust for its own URLs, in place of the system's.
    pub ca: Option<PathBuf>,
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
    /// Whether a client may use two paths at once.
    pub multipath: bool,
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
            multipath: true,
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
    /// Requests in flight on those. Each may hold a file, or one of the 28,000 ports towards an origin.
    pub requests_per_address: usize,
    /// QUIC handshakes in progress on one worker before new clients must prove their address.
    pub handshakes: usize,
    /// Unfinished handshakes on one worker, of QUIC and of TLS each. One address may have half.
    pub hellos: usize,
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
    /// How long a client may take none of what waits for it. It is never under `idle_timeout`.
    pub send_timeout: Time,
    /// Response bytes waiting for clients, and uploads waiting for origins, in all.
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
            requests_per_address: 16_384,
            handshakes: 512,
            hellos: 1024,
            streams: 128,
            header_size: Size(http3.field_section),
            body_size: Size(16 << 30),
            resets_per_second: http3.resets_per_second,
            idle_timeout: Time::seconds(30),
            send_timeout: Time::seconds(120),
            buffer_memory: Size(1 << 30),
            upload_window: Size(2 << 20),
            send_multiple: 5,
            tickets: 65_536,
        }
    }
}

impl Limits {
    pub(crate) fn most_requests_per_address(&self) -> usize {
        self.requests_per_address.max(self.connections_per_address)
    }

    pub(crate) fn longest_pause(&self) -> std::time::Duration {
        self.send_timeout.0.max(self.idle_timeout.0)
    }

    /// Those that wait for their Retry's answer must not be displaced by those that needed none.
    pub(crate) fn most_hellos(&self) -> usize {
        self.hellos.max(self.handshakes.saturating_mul(2))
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
    /// Holds the secret of stateless resets, in place of the machine's own. Made if missing.
    pub reset_key_file: Option<PathBuf>,
}

/// A site: its names, its certificate and its routes.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Host {
    /// Exact names, or wildcards such as `*.example.com`. With none it takes every other name.
    #[serde(deserialize_with = "units::list")]
    pub names: Vec<String>,
    /// The certificate chain, in PEM. Without one it comes from [`Acme`].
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
