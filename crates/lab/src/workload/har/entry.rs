//! One entry of a HAR file, in the dialects of browsers, proxies and test tools.

use std::time::Duration;

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use time::{OffsetDateTime, PrimitiveDateTime, format_description::well_known::Iso8601};

/// A server that is silent for longer holds the request open until it has news.
const LONG_POLL: Duration = Duration::from_secs(20);
/// Keeps sums of recorded times far from overflow.
const MAX_MS: f64 = 1e10;

/// Recorders write a number that they don't know as -1 or null, or leave it out, and some quote it.
#[derive(Default, Deserialize)]
#[serde(transparent)]
struct Amount(Value);

fn number(value: &Value) -> Option<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    number.filter(|number: &f64| *number >= 0.0 && number.is_finite())
}

impl Amount {
    fn get(&self) -> Option<f64> {
        number(&self.0)
    }

    fn positive(&self) -> Option<f64> {
        self.get().filter(|&number| number > 0.0)
    }

    fn time(&self) -> Duration {
        Duration::from_micros((self.get().unwrap_or(0.0).min(MAX_MS) * 1e3).round() as u64)
    }
}

/// The length of a recorded body, which is not kept.
fn length<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    Ok(Value::deserialize(deserializer)?.as_str().map_or(0, str::len))
}

fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Default + Deserialize<'de>,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().trim().to_lowercase()
}

#[derive(Default, Deserialize)]
#[serde(transparent)]
struct Headers(Value);

impl Headers {
    fn get(&self, name: &str) -> Option<&Value> {
        let named = |header: &&Value| text(&header["name"]) == name;
        self.0.as_array()?.iter().find(named).map(|header| &header["value"])
    }

    fn text(&self, name: &str) -> String {
        self.get(name).map(text).unwrap_or_default()
    }

    fn content_length(&self) -> Option<f64> {
        number(self.get("content-length")?)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Entry {
    started_date_time: Value,
    #[serde(default)]
    pub(super) pageref: Value,
    #[serde(default)]
    time: Amount,
    timings: Option<Timings>,
    request: Sent,
    #[serde(default, deserialize_with = "or_default")]
    response: Received,
    #[serde(default, rename = "serverIPAddress")]
    server_address: Value,
    /// Chrome: "memory" or "disk".
    #[serde(default, rename = "_fromCache")]
    from_cache: Value,
    /// Safari: "Network Load", "Memory Cache" or "Disk Cache".
    #[serde(default, rename = "_fetchType")]
    fetch_type: Value,
    /// Chrome: a URL, or a table that has one if a parser found this request.
    #[serde(default, rename = "_initiator")]
    initiator: Value,
    /// WebPageTest: bytes on the wire, headers included.
    #[serde(default, rename = "_bytesIn")]
    bytes_in: Amount,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Timings {
    blocked: Amount,
    /// Chrome: the part of `blocked` in which the browser held it back.
    #[serde(rename = "_blocked_queueing")]
    queueing: Amount,
    dns: Amount,
    connect: Amount,
    ssl: Amount,
    send: Amount,
    wait: Amount,
    receive: Amount,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sent {
    #[serde(default)]
    method: Value,
    url: String,
    #[serde(default)]
    headers: Headers,
    #[serde(default)]
    body_size: Amount,
    #[serde(default, deserialize_with = "or_default")]
    post_data: Content,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Received {
    status: Amount,
    http_version: Value,
    headers: Headers,
    body_size: Amount,
    headers_size: Amount,
    #[serde(deserialize_with = "or_default")]
    content: Content,
    #[serde(rename = "redirectURL")]
    redirect: Value,
    /// Chrome and Safari: bytes on the wire, headers included.
    #[serde(rename = "_transferSize")]
    transfer_size: Amount,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Content {
    size: Amount,
    compression: Amount,
    mime_type: Value,
    #[serde(deserialize_with = "length")]
    text: usize,
    encoding: Value,
}

impl Content {
    /// Its size before any compression.
    fn size(&self) -> Option<f64> {
        let bytes = if text(&self.encoding) == "base64" { self.text / 4 * 3 } else { self.text };
        self.size.positive().or((bytes > 0).then_some(bytes as f64))
    }
}

/// What a file as a whole tells of the way to read its entries.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Dialect {
    /// Its `bodySize` counts the headers, as Firefox's does.
    counts_headers: bool,
    /// It fills `_transferSize` in, so 0 there means that nothing crossed.
    counts_transfers: bool,
}

impl Dialect {
    pub(super) fn of(creator: &Value, entries: &[Entry]) -> Self {
        let transferred = |entry: &Entry| entry.response.transfer_size.positive().is_some();
        Self {
            counts_headers: text(&creator["name"]) == "firefox",
            counts_transfers: entries.iter().any(transferred),
        }
    }
}

/// The size of a response's body.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum BodySize {
    /// As it crossed the network.
    Sent(u64),
    /// It crossed compressed, but only its whole size is recorded.
    Unpacked(u64),
    Unknown,
}

impl BodySize {
    pub(super) fn bytes(self) -> u64 {
        match self {
            Self::Sent(bytes) | Self::Unpacked(bytes) => bytes,
            Self::Unknown => 0,
        }
    }
}

impl Entry {
    pub(super) fn url(&self) -> &str {
        self.request.url.trim()
    }

    /// The URL's host in lower case, with its port unless that is the usual one.
    pub(super) fn host(&self) -> Option<String> {
        let (scheme, rest) = self.url().split_once("://")?;
        let usual_port = match scheme.to_lowercase().as_str() {
            "http" => ":80",
            "https" => ":443",
            _ => return None,
        };
        let host = rest.split(['/', '?', '#']).next()?.rsplit('@').next()?;
        Some(host.strip_suffix(usual_port).unwrap_or(host).to_lowercase())
    }

    /// When it began, and whether the file says in which zone.
    pub(super) fn start(&self) -> Result<(OffsetDateTime, bool), String> {
        let given = &self.started_date_time;
        let written = text(given).to_uppercase().replace("UTC", "Z").replace("GMT", "Z");
        let between = if written.contains('T') { "" } else { "T" };
        let iso = written.replacen(' ', between, 1).replace(' ', "");
        let local = |_| PrimitiveDateTime::parse(&iso, &Iso8601::DEFAULT);
        (OffsetDateTime::parse(&iso, &Iso8601::DEFAULT).map(|time| (time, true)))
            .or_else(|error| local(error).map(|time| (time.assume_utc(), false)))
            .map_err(|_| {
                format!("its startedDateTime, {given}, is not like 2025-03-01T12:00:00.250Z")
            })
    }

    fn phases(&self) -> Duration {
        let Some(Timings { blocked, dns, connect, send, wait, receive, .. }) = &self.timings else {
            return Duration::ZERO;
        };
        [blocked, dns, connect, send, wait, receive].into_iter().map(Amount::time).sum()
    }

    pub(super) fn took(&self) -> Duration {
        if self.time.positive().is_some() { self.time.time() } else { self.phases() }
    }

    /// From the request's last byte to the response's first, if that is recorded.
    pub(super) fn wait(&self) -> Option<Duration> {
        let wait = &self.timings.as_ref()?.wait;
        wait.get().map(|_| wait.time())
    }

    /// From its start until the browser let it go.
    pub(super) fn held_back(&self) -> Duration {
        self.timings.as_ref().map_or(Duration::ZERO, |timings| timings.queueing.time())
    }

    /// From the response's first byte to its last.
    pub(super) fn receiving(&self) -> Duration {
        self.timings.as_ref().map_or(Duration::ZERO, |timings| timings.receive.time())
    }

    /// The round trip to its host, if it opened a connection.
    pub(super) fn round_trip(&self) -> Option<Duration> {
        let Timings { connect, ssl, .. } = self.timings.as_ref()?;
        let (connect, ssl) = (connect.time(), ssl.time());
        // `connect` should hold `ssl`, but Firefox counts them apart, and QUIC does both at once.
        let apart = ssl >= connect || self.took() > self.phases() + ssl / 2 || self.used_http3();
        Some(if apart { connect } else { connect - ssl }).filter(|time| !time.is_zero())
    }

    fn used_http3(&self) -> bool {
        let version = text(&self.response.http_version);
        version.starts_with("h3") || version.starts_with("http/3")
    }

    pub(super) fn shows_http3(&self) -> bool {
        self.used_http3() || self.response.headers.text("alt-svc").contains("h3=")
    }

    /// Whether its body is only shown, and so can't tell the app what to fetch next.
    pub(super) fn is_media(&self) -> bool {
        let kind = text(&self.response.content.mime_type);
        ["image/", "font/", "audio/", "video/"].iter().any(|media| kind.starts_with(media))
    }

    /// The URL of the document or style sheet that named it.
    pub(super) fn named_by(&self) -> Option<&str> {
        self.initiator.as_str().or_else(|| self.initiator["url"].as_str())
    }

    pub(super) fn redirects_to(&self) -> Option<&str> {
        self.response.redirect.as_str()
    }

    pub(super) fn upload(&self) -> u64 {
        let Sent { body_size, headers, post_data, .. } = &self.request;
        body_size.positive().or(headers.content_length()).or(post_data.size()).unwrap_or(0.0) as u64
    }

    fn status(&self) -> u64 {
        self.response.status.get().unwrap_or(0.0) as u64
    }

    pub(super) fn can_have_body(&self) -> bool {
        !matches!(self.status(), 204 | 304) && text(&self.request.method) != "head"
    }

    /// The size of the response's body, or why the entry is not replayed.
    pub(super) fn crossed(&self, dialect: Dialect) -> Result<BodySize, &'static str> {
        if self.host().is_none() || text(&self.request.method) == "connect" {
            return Err("not HTTP");
        }
        match self.status() {
            101 => Err("not HTTP"),
            // WebPageTest puts its own error codes here, from 12000 up.
            ..200 | 600.. => Err("failed"),
            _ if self.is_cached(dialect) => Err("cached"),
            _ if self.wait() > Some(LONG_POLL) => Err("held open for over 20 s"),
            _ if self.can_have_body() => Ok(self.body_size(dialect)),
            _ => Ok(BodySize::Sent(0)),
        }
    }

    fn is_cached(&self, dialect: Dialect) -> bool {
        let Received { transfer_size, body_size, content, .. } = &self.response;
        let marked = !text(&self.from_cache).is_empty()
            || self.from_cache == true
            || (text(&self.fetch_type).contains("cache") && self.status() != 304);
        // Firefox marks nothing, but such an entry takes no time and has no server.
        let instant = self.took().is_zero() && text(&self.server_address).is_empty();
        let emptied = body_size.get() == Some(0.0) && content.size().is_some();
        marked
            || match transfer_size.get().filter(|_| dialect.counts_transfers) {
                Some(bytes) => bytes == 0.0,
                None => instant && (self.timings.is_some() || emptied),
            }
    }

    fn body_size(&self, dialect: Dialect) -> BodySize {
        let Received { body_size, headers_size, transfer_size, headers, content, .. } =
            &self.response;
        let less_headers = |size: f64| (size - headers_size.get().unwrap_or(0.0)).max(0.0);
        let stated = headers.content_length();
        // A count may hold headers and framing, and a stated length may never have been fetched.
        let counted = match body_size.positive() {
            Some(size) => {
                let size = if dialect.counts_headers { less_headers(size) } else { size };
                Some(stated.filter(|&stated| stated > 0.0).map_or(size, |stated| stated.min(size)))
            }
            None => (transfer_size.positive().map(less_headers))
                .map(|size| stated.map_or(size, |stated| stated.min(size))),
        };
        let packed = content.size().zip(content.compression.positive());
        let sent = (counted.or(stated))
            .or(packed.map(|(size, saved)| (size - saved).max(0.0)))
            .or(self.bytes_in.positive().map(less_headers));
        let is_packed = !matches!(headers.text("content-encoding").as_str(), "" | "identity");
        match (sent, content.size()) {
            (Some(size), _) => BodySize::Sent(size as u64),
            (None, Some(size)) if is_packed => BodySize::Unpacked(size as u64),
            (None, Some(size)) => BodySize::Sent(size as u64),
            (None, None) => BodySize::Unknown,
        }
    }
}
