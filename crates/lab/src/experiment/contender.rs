//! Contenders: the protocols and settings that an experiment compares.

use std::time::Duration;

use clap::ValueEnum;
use fulmar_transport::{Config, Congestion, Multipath};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{
    network::Network,
    units::{Size, Time, keyword},
    workload::Host,
};

/// Longer than any way round the world.
const MAX_ORIGIN_DELAY: Time = Time(Duration::from_secs(2));

/// How a contender's client speaks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum, Serialize)]
pub(crate) enum Protocol {
    /// HTTP/2 over the kernel's TCP.
    H2,
    /// HTTP/3 alone.
    #[default]
    H3,
    /// HTTP/3 raced against TCP, with fallback and switching.
    Auto,
}

/// What the client has when the clock starts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum, Serialize)]
pub(crate) enum Start {
    /// Nothing.
    #[default]
    Cold,
    /// A session ticket.
    Resumed,
    /// A connection.
    Open,
}

/// Who answers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum, Serialize)]
pub(crate) enum Server {
    /// `fulmar edge`.
    #[default]
    Edge,
    /// `fulmar edge` standing in for an ordinary server: its QUIC has Cubic, and no copies or repair.
    Stock,
    /// `caddy`, from PATH.
    Caddy,
    /// `tquic_server` with its BBR, from PATH. It has only HTTP/3, and only serves files.
    Tquic,
}

impl Server {
    /// The program, if it is someone else's.
    pub(crate) fn program(self) -> Option<&'static str> {
        match self {
            Self::Edge | Self::Stock => None,
            Self::Caddy => Some("caddy"),
            Self::Tquic => Some("tquic_server"),
        }
    }
}

/// Who asks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum, Serialize)]
pub(crate) enum Client {
    /// The `fulmar` library.
    #[default]
    Fulmar,
    /// OkHttp on a JVM: plain for HTTP/2, and otherwise with Fulmar's interceptor.
    Okhttp,
    /// `chromium`, from PATH, over HTTP/3.
    Chromium,
}

/// What a client does with a network's second link.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum, Serialize)]
pub(crate) enum Paths {
    /// Nothing.
    #[default]
    Off,
    /// It uses that one alone.
    #[serde(rename = "second-only")]
    SecondOnly,
    Handover,
    Interactive,
    Aggregate,
}

impl Paths {
    /// How it uses both links, if it does.
    pub(crate) fn mode(self) -> Option<Multipath> {
        match self {
            Self::Off | Self::SecondOnly => None,
            Self::Handover => Some(Multipath::Handover),
            Self::Interactive => Some(Multipath::Interactive),
            Self::Aggregate => Some(Multipath::Aggregate),
        }
    }
}

/// A contender as users write it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
#[serde(expecting = "a table such as { name = \"Cubic\", controller = \"cubic\" }")]
pub(super) struct ContenderSpec {
    name: String,
    #[serde(default, deserialize_with = "given")]
    protocol: Option<Protocol>,
    controller: Option<String>,
    tcp_controller: Option<String>,
    repair: Option<bool>,
    copies: Option<bool>,
    first_window: Option<Size>,
    #[serde(default, deserialize_with = "keyword")]
    start: Start,
    #[serde(default, deserialize_with = "given")]
    server: Option<Server>,
    #[serde(default, deserialize_with = "keyword")]
    client: Client,
    #[serde(default)]
    relay: bool,
    #[serde(default)]
    origin_delay: Time,
    #[serde(default, deserialize_with = "keyword")]
    multipath: Paths,
}

fn given<'de, D: Deserializer<'de>, T: ValueEnum>(deserializer: D) -> Result<Option<T>, D::Error> {
    keyword(deserializer).map(Some)
}

/// A checked contender. Its settings hold at both ends, as far as the server is ours.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Contender {
    pub(crate) name: String,
    #[serde(deserialize_with = "keyword")]
    pub(crate) protocol: Protocol,
    /// The name of QUIC's controller.
    pub(crate) controller: String,
    /// The kernel's name for TCP's controller, if TCP is used.
    pub(crate) tcp_controller: Option<String>,
    pub(crate) repair: bool,
    pub(crate) copies: bool,
    /// In bytes, if it is not the transport's own.
    pub(crate) first_window: Option<u32>,
    #[serde(deserialize_with = "keyword")]
    pub(crate) start: Start,
    #[serde(deserialize_with = "keyword")]
    pub(crate) server: Server,
    #[serde(deserialize_with = "keyword")]
    pub(crate) client: Client,
    /// Whether an edge at the link's end relays to servers, which it reaches over TCP.
    pub(crate) relay: bool,
    /// The round trip from the link's end to the server.
    pub(crate) origin_delay: Duration,
    #[serde(deserialize_with = "keyword")]
    pub(crate) multipath: Paths,
}

impl TryFrom<ContenderSpec> for Contender {
    type Error = String;

    fn try_from(spec: ContenderSpec) -> Result<Self, String> {
        let usual = if spec.relay { (Protocol::Auto, Server::Caddy) } else { Default::default() };
        let (protocol, server) = (spec.protocol.unwrap_or(usual.0), spec.server.unwrap_or(usual.1));
        if spec.relay && protocol != Protocol::Auto {
            return Err("a relay has protocol \"auto\"; leave protocol out".into());
        }
        if spec.origin_delay.0 > MAX_ORIGIN_DELAY.0 {
            return Err(format!(
                "an origin-delay of {} is over {MAX_ORIGIN_DELAY}",
                spec.origin_delay
            ));
        }
        if spec.client == Client::Okhttp && (protocol == Protocol::H3 || spec.start != Start::Cold)
        {
            return Err("OkHttp starts cold, with protocol \"h2\" or \"auto\"".into());
        }
        if spec.client == Client::Chromium
            && (protocol != Protocol::H3 || spec.start != Start::Cold)
        {
            return Err("Chromium starts cold, with protocol \"h3\"".into());
        }
        if spec.multipath != Paths::Off && spec.client != Client::Fulmar {
            return Err("multipath is for client \"fulmar\"".into());
        }
        if server == Server::Tquic && protocol != Protocol::H3 {
            return Err("TQUIC's server has only protocol \"h3\"".into());
        }
        if let Some(size) = spec.first_window.filter(|size| !(2400..=1_000_000).contains(&size.0)) {
            return Err(format!("a first-window of {size} is not from 2.4 KB to 1 MB"));
        }
        let kernel_name = |name: Option<String>| match name.map(|name| name.trim().to_lowercase()) {
            None => Some("cubic".to_owned()),
            Some(name) if name == "newreno" => Some("reno".to_owned()),
            name => name,
        };
        let (controller, tcp_controller) = match protocol {
            Protocol::Auto => (spec.controller, kernel_name(spec.tcp_controller)),
            _ if spec.tcp_controller.is_some() => {
                return Err("tcp-controller is for protocol \"auto\"; use controller".into());
            }
            Protocol::H2 if spec.repair == Some(true) || spec.copies == Some(true) => {
                return Err("HTTP/2 has neither repair nor copies".into());
            }
            Protocol::H2 => (None, kernel_name(spec.controller)),
            Protocol::H3 => (spec.controller, None),
        };
        let controller = controller.map_or(Ok(Congestion::default()), |name| name.parse());
        Ok(Self {
            name: spec.name,
            protocol,
            controller: controller.map_err(|error| error.to_string())?.to_string(),
            tcp_controller,
            repair: spec.repair.unwrap_or(true),
            copies: spec.copies.unwrap_or(true),
            first_window: spec.first_window.map(|size| size.0 as u32),
            start: spec.start,
            server,
            client: spec.client,
            relay: spec.relay,
            origin_delay: spec.origin_delay.0,
            multipath: spec.multipath,
        })
    }
}

impl Contender {
    /// The whole way to its server: the link, and the origin's delay.
    pub(crate) fn way_over(&self, mut network: Network) -> Network {
        for link in [&mut network.down, &mut network.up] {
            let steps = link.delay_steps.iter_mut().map(|step| &mut step.1);
            steps.chain([&mut link.delay]).for_each(|delay| *delay += self.origin_delay / 2);
        }
        network.second = network.second.map(|second| self.way_over(*second).into());
        network
    }

    /// Whether the host is left to an ordinary server, beside the contender's own.
    pub(crate) fn leaves(&self, host: Host) -> bool {
        host.foreign && self.server != Server::Stock
    }

    /// A relay carries the hosts that are listed. With no list it carries all, unless it only adds
    /// to an edge. The edge's own hosts are reached directly.
    pub(crate) fn relays(&self, host: Host) -> bool {
        let has_edge = self.server == Server::Edge;
        self.relay && (host.foreign || !has_edge) && host.relayed.unwrap_or(!has_edge)
    }

    /// How the host is spoken to, directly or inside a tunnel.
    pub(crate) fn protocol_to(&self, host: Host) -> Protocol {
        let as_today = host.foreign || self.server == Server::Stock;
        let lacks_http3 =
            if as_today { host.tcp_only } else { self.relay && self.server == Server::Caddy };
        match self.protocol {
            _ if lacks_http3 || self.relays(host) => Protocol::H2,
            Protocol::H3 if host.foreign => Protocol::Auto,
            protocol => protocol,
        }
    }

    /// The settings of its server, or of the ordinary one that has the hosts it [`leaves`](Self::leaves).
    pub(crate) fn serving(&self, left: bool) -> Self {
        if !left && self.server != Server::Stock {
            return self.clone();
        }
        Self {
            server: Server::Stock,
            controller: Congestion::Cubic.to_string(),
            repair: false,
            copies: false,
            first_window: None,
            ..self.clone()
        }
    }

    pub(crate) fn congestion(&self) -> Congestion {
        self.controller.parse().unwrap_or_default()
    }

    pub(crate) fn transport(&self) -> Config {
        let config =
            Config::default().controller(self.congestion()).copies(self.copies).repair(self.repair);
        self.first_window.into_iter().fold(config, Config::first_window)
    }
}
