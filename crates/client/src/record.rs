//! One record for each request, for monitoring and experiments.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fulmar_route::{Arm, NetworkKind, Protocol, Why};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::{ErrorKind, Multipath, lock};

/// The version of the JSON form.
const FORMAT: u32 = 1;
/// Enough for the last few screens of an app.
const RECENT: usize = 128;

/// What happened to one request. Each redirect is a request of its own.
///
/// It holds no query string, header or body.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Record {
    /// When the request began, from the Unix epoch.
    pub time: Duration,
    /// The random name of this install.
    pub install_id: Arc<str>,
    /// The policy's arm.
    pub arm: Arm,
    /// The kind of network when it began.
    pub network: NetworkKind,
    /// The request's method.
    pub method: http::Method,
    /// The URL's host.
    pub host: String,
    /// The app's labels.
    pub tags: BTreeMap<String, String>,
    /// The response's status.
    pub status: Option<u16>,
    /// What carried the latest byte.
    pub protocol: Option<Protocol>,
    /// Whether that ran through the relay.
    pub relayed: bool,
    /// Why it went that way.
    pub why: Option<Why>,
    /// How many times it, or a request for the rest of its body, was sent.
    pub attempts: u32,
    /// Whether it went in 0-RTT, and the server took it so.
    pub zero_rtt: bool,
    /// The name lookup, if it waited for a new connection.
    pub dns: Option<Duration>,
    /// The handshake, if it waited for a new connection. Zero in 0-RTT.
    pub handshake: Option<Duration>,
    /// From the start to the response's head.
    pub first_byte: Option<Duration>,
    /// From the start to the end, be it success or failure.
    pub last_byte: Option<Duration>,
    /// Bytes of the request's body.
    pub bytes_sent: u64,
    /// Bytes of the response's body, before decoding.
    pub bytes_received: u64,
    /// The round-trip time at the end. Only for HTTP/3 and the relay.
    pub rtt: Option<Duration>,
    /// The recent share of the server's packets that were lost. Only for HTTP/3 and the relay.
    pub loss: Option<f64>,
    /// Packets that repair rebuilt on its connection while it ran.
    pub packets_recovered: u64,
    /// How its QUIC connection could use the metered link when it ended, if at all.
    pub multipath: Option<Multipath>,
    /// What that connection carried on the preferred link since its last record, in UDP payload both
    /// ways. So sums over records count each byte once.
    pub preferred_bytes: u64,
    /// The same on the metered link.
    pub metered_bytes: u64,
    /// Why it failed.
    pub error: Option<ErrorKind>,
}

impl Record {
    pub(crate) fn new(install_id: Arc<str>, method: http::Method) -> Self {
        Self {
            time: crate::clock::since_epoch(),
            install_id,
            arm: Arm::default(),
            network: NetworkKind::default(),
            method,
            host: String::new(),
            tags: BTreeMap::new(),
            status: None,
            protocol: None,
            relayed: false,
            why: None,
            attempts: 0,
            zero_rtt: false,
            dns: None,
            handshake: None,
            first_byte: None,
            last_byte: None,
            bytes_sent: 0,
            bytes_received: 0,
            rtt: None,
            loss: None,
            packets_recovered: 0,
            multipath: None,
            preferred_bytes: 0,
            metered_bytes: 0,
            error: None,
        }
    }

    /// One line of JSON, without its line break.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&Line(self)).expect("every key is a string")
    }
}

/// Keeps `serde` out of the public interface.
struct Line<'a>(&'a Record);

impl Serialize for Line<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let record = self.0;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("format", &FORMAT)?;
        map.serialize_entry("time_ms", &(record.time.as_millis() as u64))?;
        for (key, text) in [
            ("version", Some(env!("CARGO_PKG_VERSION"))),
            ("install_id", Some(&*record.install_id)),
            ("arm", Some(record.arm.as_str())),
            ("network", Some(record.network.as_str())),
            ("method", Some(record.method.as_str())),
            ("host", Some(record.host.as_str())),
            ("protocol", record.protocol.map(Protocol::as_str)),
            ("why", record.why.map(Why::as_str)),
            ("multipath", record.multipath.map(Multipath::as_str)),
            ("error", record.error.map(ErrorKind::as_str)),
        ] {
            map.serialize_entry(key, &text)?;
        }
        map.serialize_entry("tags", &record.tags)?;
        map.serialize_entry("zero_rtt", &record.zero_rtt)?;
        map.serialize_entry("relayed", &record.relayed)?;
        for (key, count) in [
            ("status", record.status.map(u64::from)),
            ("attempts", Some(record.attempts.into())),
            ("bytes_sent", Some(record.bytes_sent)),
            ("bytes_received", Some(record.bytes_received)),
            ("packets_recovered", Some(record.packets_recovered)),
            ("preferred_bytes", Some(record.preferred_bytes)),
            ("metered_bytes", Some(record.metered_bytes)),
        ] {
            map.serialize_entry(key, &count)?;
        }
        let millis = |span: Option<Duration>| span.map(|span| span.as_micros() as f64 / 1e3);
        for (key, figure) in [
            ("dns_ms", millis(record.dns)),
            ("handshake_ms", millis(record.handshake)),
            ("first_byte_ms", millis(record.first_byte)),
            ("last_byte_ms", millis(record.last_byte)),
            ("rtt_ms", millis(record.rtt)),
            ("loss", record.loss.map(|loss| (loss * 1e4).round() / 1e4)),
        ] {
            map.serialize_entry(key, &figure)?;
        }
        map.end()
    }
}

pub(crate) type Listener = Box<dyn Fn(&Record) + Send + Sync>;

/// Hands finished records to the listeners, and keeps the latest.
#[derive(Default)]
pub(crate) struct Recorder {
    pub(crate) listeners: Vec<Listener>,
    recent: Mutex<VecDeque<Record>>,
}

impl Recorder {
    pub(crate) fn add(&self, record: &Record) {
        {
            let mut recent = lock(&self.recent);
            if recent.len() == RECENT {
                recent.pop_front();
            }
            recent.push_back(record.clone());
        }
        self.listeners.iter().for_each(|listener| listener(record));
    }

    pub(crate) fn recent(&self) -> Vec<Record> {
        lock(&self.recent).iter().cloned().collect()
    }
}
