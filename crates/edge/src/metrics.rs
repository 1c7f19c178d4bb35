//! What Prometheus is told.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use fulmar_transport::Stats;
use http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

type Level = Gauge<u64, AtomicU64>;
type By<M> = Family<[(&'static str, &'static str); 1], M>;
type Labels = Vec<(&'static str, String)>;

/// What a client speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Http1,
    Http2,
    Http3,
}

impl Protocol {
    pub(crate) fn name(self) -> &'static str {
        ["http/1.1", "h2", "h3"][self as usize]
    }
}

/// A limit that can be passed, named as the configuration names it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Limit {
    Connections,
    ConnectionsPerAddress,
    Handshakes,
    BodySize,
    Resets,
    BufferMemory,
    SendMultiple,
    SendTimeout,
    Hellos,
    RequestsPerAddress,
}

const LIMITS: [&str; 10] = [
    "connections",
    "connections_per_address",
    "handshakes",
    "body_size",
    "resets_per_second",
    "buffer_memory",
    "send_multiple",
    "send_timeout",
    "hellos",
    "requests_per_address",
];

/// Each of these counts what the transport's statistics do.
type Reading = fn(&Stats) -> u64;
const QUIC_COUNTERS: [(&str, &str, Reading); 7] = [
    ("quic_sent_bytes", "UDP payload sent, with copies and repair", |s| s.bytes_sent),
    ("quic_received_bytes", "UDP payload received", |s| s.bytes_received),
    ("quic_sent_datagrams", "Datagrams sent", |s| s.datagrams_sent),
    ("quic_lost_packets", "Packets that did not arrive, mended ones included", |s| s.packets_lost),
    ("quic_copy_bytes", "Bytes sent as copies", |s| s.copy_bytes_sent),
    ("quic_repair_bytes", "Bytes sent as repair and its reports", |s| s.repair_bytes_sent),
    ("quic_recovered_packets", "Clients' packets rebuilt from repair", |s| s.packets_recovered),
];

/// One protocol's series, looked up once so that a request takes no table's lock.
pub(crate) struct ByProtocol {
    pub(crate) connections: Counter,
    pub(crate) open: Level,
    pub(crate) requests: Requests,
}

/// The requests of one protocol, or of one route.
pub(crate) struct Requests {
    by_status: [Counter; 5],
    body_bytes: Counter,
    duration: Histogram,
}

impl Requests {
    pub(crate) fn count(&self, status: StatusCode, bytes: u64, took: Duration) {
        self.by_status[usize::from(status.as_u16() / 100).clamp(1, 5) - 1].inc();
        self.body_bytes.inc_by(bytes);
        self.duration.observe(took.as_secs_f64());
    }
}

struct RequestFamilies {
    ended: Family<Labels, Counter>,
    body_bytes: Family<Labels, Counter>,
    duration: Family<Labels, Histogram>,
}

impl RequestFamilies {
    fn new(r: &mut Registry) -> Self {
        let duration = Family::<Labels, Histogram>::new_with_constructor(seconds);
        Self {
            ended: add(r, "requests", "Requests ended", Family::default()),
            body_bytes: add(r, "response_body_bytes", "Body bytes sent", Family::default()),
            duration: add(r, "request_duration_seconds", "Time to the last byte queued", duration),
        }
    }

    fn with(&self, labels: Labels) -> Requests {
        let of_class = |class: &str| [&labels[..], &[("status", class.to_owned())]].concat();
        Requests {
            by_status: ["1xx", "2xx", "3xx", "4xx", "5xx"]
                .map(|class| self.ended.get_or_create(&of_class(class)).clone()),
            body_bytes: self.body_bytes.get_or_create(&labels).clone(),
            duration: self.duration.get_or_create(&labels).clone(),
        }
    }
}

pub(crate) struct Metrics {
    registry: Registry,
    protocols: [ByProtocol; 3],
    routes: RequestFamilies,
    limited: [Counter; LIMITS.len()],
    quic: [Counter; QUIC_COUNTERS.len()],
    rtt: Histogram,
    loss: Histogram,
    pub(crate) early_requests: Counter,
    pub(crate) steered: Counter,
    pub(crate) retries: Counter,
    pub(crate) tunnels: By<Counter>,
    pub(crate) open_tunnels: Level,
    pub(crate) relayed_up: Counter,
    pub(crate) relayed_down: Counter,
    pub(crate) log_drops: Counter,
    pub(crate) cache: By<Counter>,
    pub(crate) reloads: By<Counter>,
    pub(crate) cache_bytes: Level,
    pub(crate) buffer_bytes: Level,
    pub(crate) origins: Family<[(&'static str, String); 1], Level>,
    pub(crate) certificates: Family<[(&'static str, String); 1], Gauge<f64, AtomicU64>>,
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn seconds() -> Histogram {
    Histogram::new([0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0])
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("fulmar");
        let r = &mut registry;
        let connections = add(r, "connections", "Connections accepted", By::<Counter>::default());
        let open = add(r, "open_connections", "Connections open", By::<Level>::default());
        let requests = RequestFamilies::new(r);
        let protocols = [Protocol::Http1, Protocol::Http2, Protocol::Http3].map(|protocol| {
            let label = ("protocol", protocol.name());
            ByProtocol {
                connections: connections.get_or_create(&[label]).clone(),
                open: open.get_or_create(&[label]).clone(),
                requests: requests.with(vec![(label.0, label.1.to_owned())]),
            }
        });
        let limited = add(r, "limited", "Times that a limit was met", By::<Counter>::default());
        let shares = Histogram::new([0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4]);
        Self {
            protocols,
            routes: RequestFamilies::new(r.sub_registry_with_prefix("route")),
            limited: LIMITS.map(|limit| limited.get_or_create(&[("limit", limit)]).clone()),
            quic: QUIC_COUNTERS.map(|(name, help, _)| add(r, name, help, Counter::default())),
            rtt: add(r, "quic_rtt_seconds", "Round trip after each burst of requests", seconds()),
            loss: add(r, "quic_loss_ratio", "Loss after each burst of requests", shares),
            early_requests: add(r, "zero_rtt_requests", "Requests in 0-RTT", Counter::default()),
            steered: add(r, "quic_steered_datagrams", "Passed between workers", Counter::default()),
            retries: add(r, "upstream_retries", "Requests tried again", Counter::default()),
            tunnels: add(r, "relay_tunnels", "CONNECT requests", By::default()),
            open_tunnels: add(r, "relay_open_tunnels", "Tunnels open", Level::default()),
            relayed_up: add(r, "relay_up_bytes", "Bytes to targets", Counter::default()),
            relayed_down: add(r, "relay_down_bytes", "Bytes from targets", Counter::default()),
            log_drops: add(r, "access_log_dropped", "Log lines not written", Counter::default()),
            cache: add(r, "cache_requests", "Requests to cached routes", By::default()),
            reloads: add(r, "reloads", "Reloads", By::default()),
            cache_bytes: add(r, "cache_bytes", "Size of the cache", Level::default()),
            buffer_bytes: add(r, "buffer_bytes", "Counted against buffer_memory", Level::default()),
            origins: add(r, "origin_up", "Whether an origin is in use", Family::default()),
            certificates: add(r, "certificate_days_left", "Until it expires", Family::default()),
            registry,
        }
    }

    pub(crate) fn of(&self, protocol: Protocol) -> &ByProtocol {
        &self.protocols[protocol as usize]
    }

    pub(crate) fn limited(&self, limit: Limit) {
        self.limited[limit as usize].inc();
    }

    /// Both names are the configuration's, so no client can add a series.
    pub(crate) fn route(&self, host: &str, path: &str) -> Requests {
        self.routes.with(vec![("host", host.to_owned()), ("route", path.to_owned())])
    }

    /// Adds what a connection has done since `before`.
    pub(crate) fn quic_progress(&self, before: &Stats, now: &Stats) {
        for (counter, (_, _, reading)) in self.quic.iter().zip(QUIC_COUNTERS) {
            counter.inc_by(reading(now).saturating_sub(reading(before)));
        }
    }

    pub(crate) fn quic_path(&self, stats: &Stats) {
        self.rtt.observe(stats.rtt.as_secs_f64());
        self.loss.observe(stats.loss);
    }

    /// In the OpenMetrics text format.
    pub(crate) fn encode(&self) -> String {
        let mut text = String::new();
        // Writing to a string can't fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
