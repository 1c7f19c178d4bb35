//! Turns a HAR recording into a list of requests.
//!
//! Only sizes and times are kept. Headers, cookies and bodies are never read, and a URL is looked
//! at only for its scheme, so none of them can reach a result.

use std::{collections::BTreeMap, fmt, path::Path, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use time::{OffsetDateTime, format_description::well_known::Iso8601};

use super::Request;
use crate::{InputError, input::read_text};

/// Recordings hold whole bodies, so they get large.
const MAX_MB: u64 = 1000;
/// A longer silence is someone reading, which no transport shortens.
const MAX_PAUSE: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Har {
    log: Log,
}

#[derive(Deserialize)]
struct Log {
    entries: Vec<Entry>,
}

/// Recorders write a number that they don't know as -1 or null, or leave it out, and some quote it.
#[derive(Default, Deserialize)]
#[serde(transparent)]
struct Amount(Value);

impl Amount {
    fn get(&self) -> Option<f64> {
        let number = self.0.as_f64().or_else(|| self.0.as_str()?.trim().parse().ok());
        number.filter(|number: &f64| *number >= 0.0 && number.is_finite())
    }

    fn positive(&self) -> Option<f64> {
        self.get().filter(|&number| number > 0.0)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    started_date_time: String,
    #[serde(default)]
    time: Amount,
    request: Sent,
    response: Option<Received>,
    /// Chrome: "memory" or "disk".
    #[serde(default, rename = "_fromCache")]
    from_cache: Value,
    /// Safari: "Network Load", "Memory Cache" or "Disk Cache".
    #[serde(default, rename = "_fetchType")]
    fetch_type: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sent {
    method: Option<String>,
    url: String,
    #[serde(default)]
    body_size: Amount,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Received {
    status: Amount,
    body_size: Amount,
    headers_size: Amount,
    content: Option<Content>,
    /// Chrome and Safari: bytes on the wire, headers included.
    #[serde(rename = "_transferSize")]
    transfer_size: Amount,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Content {
    size: Amount,
    compression: Amount,
}

impl Entry {
    /// The size of the body as it crossed the network, or why nothing did.
    fn crossed(&self) -> Result<u64, &'static str> {
        let scheme = self.request.url.split(':').next().unwrap_or_default().to_lowercase();
        let method = self.request.method.as_deref().unwrap_or_default().to_uppercase();
        if !matches!(scheme.as_str(), "http" | "https") || method == "CONNECT" {
            return Err("not HTTP");
        }
        let response = self.response.as_ref().ok_or("failed")?;
        let status = response.status.get().unwrap_or(0.0) as u64;
        match status {
            101 => return Err("not HTTP"),
            // WebPageTest puts its own error codes here, from 12000 up.
            ..200 | 600.. => return Err("failed"),
            _ => {}
        }
        let unpacked = response.content.as_ref().and_then(|content| {
            Some((content.size.positive()? - content.compression.get().unwrap_or(0.0)).max(0.0))
        });
        let bodiless = status == 304 || status == 204 || method == "HEAD";
        let nothing_sent = match response.transfer_size.get() {
            Some(size) => size == 0.0,
            None => !bodiless && response.body_size.get() == Some(0.0) && unpacked.is_some(),
        };
        let marked = self.from_cache.as_str().is_some_and(|cache| !cache.is_empty())
            || self.from_cache == true
            || (self.fetch_type.as_str().is_some_and(|kind| kind.contains("Cache"))
                && status != 304);
        if marked || nothing_sent {
            return Err("cached");
        }
        let headers = response.headers_size.get().unwrap_or(0.0);
        let on_wire = response.transfer_size.get().map(|size| (size - headers).max(0.0));
        let size = response.body_size.positive().or(on_wire).or(unpacked).unwrap_or(0.0);
        Ok(if bodiless { 0 } else { size as u64 })
    }
}

/// The requests of a recording, and a count of the entries left out, by reason.
#[derive(Debug)]
pub(crate) struct Recording {
    pub(crate) requests: Vec<Request>,
    skipped: BTreeMap<&'static str, usize>,
}

impl fmt::Display for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let skipped: usize = self.skipped.values().sum();
        write!(f, "{} entries replayed, {skipped} skipped", self.requests.len())?;
        let reasons: Vec<_> =
            self.skipped.iter().map(|(why, count)| format!("{count} {why}")).collect();
        if skipped > 0 { write!(f, " ({})", reasons.join(", ")) } else { Ok(()) }
    }
}

pub(crate) fn load(path: &Path) -> Result<Recording, InputError> {
    parse(&read_text(path, MAX_MB)?).map_err(|error| InputError::in_file(path, error))
}

fn parse(text: &str) -> Result<Recording, String> {
    let har: Har =
        serde_json::from_str(text).map_err(|error| format!("not a HAR file: {error}"))?;
    let mut skipped = BTreeMap::new();
    let mut kept = Vec::new();
    for (number, entry) in (1..).zip(&har.log.entries) {
        match entry.crossed() {
            Err(why) => *skipped.entry(why).or_default() += 1,
            Ok(down) => {
                let start = &entry.started_date_time;
                let start =
                    OffsetDateTime::parse(start.trim(), &Iso8601::DEFAULT).map_err(|_| {
                        format!("entry {number}: {start:?} is not an ISO 8601 time with a zone")
                    })?;
                let start_ms = (start.unix_timestamp_nanos() / 1000) as f64 / 1e3;
                let up = entry.request.body_size.get().unwrap_or(0.0) as u64;
                kept.push((start_ms, entry.time.get().unwrap_or(0.0), down, up));
            }
        }
    }
    kept.sort_by(|a, b| a.0.total_cmp(&b.0));

    // A recording doesn't say what caused a request. The last one that ended before it began is the
    // likeliest cause, and the gap is the app's own work.
    let first_ms = kept.first().map_or(0.0, |first| first.0);
    let micros = |ms: f64| ((ms - first_ms) * 1e3).round() as u64;
    let mut ends = BTreeMap::new();
    let mut requests = Vec::new();
    for (index, &(start_ms, took_ms, down, up)) in kept.iter().enumerate() {
        let cause = ends.range(..=micros(start_ms)).next_back().map(|(&end, &index)| (end, index));
        let gap = Duration::from_micros(micros(start_ms) - cause.map_or(0, |(end, _)| end));
        let after = cause.map(|(_, index)| index);
        requests.push(Request { down, up, after, delay: gap.min(MAX_PAUSE), url: None });
        ends.insert(micros(start_ms + took_ms), index);
    }
    let recording = Recording { requests, skipped };
    if recording.requests.is_empty() {
        return Err(format!("nothing in it crossed the network: {recording}"));
    }
    Ok(recording)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn entry(start_ms: u32, took_ms: u32, response: Value) -> Value {
        json!({
            "startedDateTime": format!("2025-03-01T12:00:{:02}.{:03}+07:00", start_ms / 1000, start_ms % 1000),
            "time": took_ms,
            "request": { "method": "GET", "url": "https://a.example/?secret", "bodySize": -1 },
            "response": response,
        })
    }

    fn with(mut entry: Value, key: &str, value: Value) -> Value {
        entry[key] = value;
        entry
    }

    #[test]
    fn each_recorders_sizes_are_understood() {
        let plain = |response| entry(0, 0, response);
        let found = json!({ "status": 200, "bodySize": 500 });
        let cases = [
            // Chrome over HTTP/2, then from its cache, then blocked.
            (
                plain(
                    json!({"status": 200, "bodySize": -1, "headersSize": -1, "_transferSize": 700, "content": {"size": 9000}}),
                ),
                Ok(700),
            ),
            (with(plain(found.clone()), "_fromCache", json!("disk")), Err("cached")),
            (plain(json!({"status": 0, "bodySize": -1, "_transferSize": 0})), Err("failed")),
            // Firefox from its cache, then revalidated, then never answered.
            (
                plain(json!({"status": 200, "bodySize": 0, "content": {"size": 9000}})),
                Err("cached"),
            ),
            (plain(json!({"status": 304, "bodySize": 9000, "content": {"size": 9000}})), Ok(0)),
            (plain(json!({"status": 0, "bodySize": null, "content": {}})), Err("failed")),
            // Safari.
            (with(plain(found.clone()), "_fetchType", json!("Memory Cache")), Err("cached")),
            (with(plain(found.clone()), "_fetchType", json!("Network Load")), Ok(500)),
            // Charles.
            (
                with(
                    plain(found.clone()),
                    "request",
                    json!({"method": "CONNECT", "url": "https://a.example"}),
                ),
                Err("not HTTP"),
            ),
            (
                plain(
                    json!({"status": 200, "bodySize": -1, "content": {"size": 900, "compression": 600}}),
                ),
                Ok(300),
            ),
            // WebPageTest.
            (plain(json!({"status": "200", "bodySize": "1234"})), Ok(1234)),
            (plain(json!({"status": 12029, "bodySize": -1})), Err("failed")),
            (
                with(plain(found), "request", json!({"url": "data:image/png;base64,AA"})),
                Err("not HTTP"),
            ),
        ];
        for (entry, expected) in cases {
            assert_eq!(Entry::deserialize(&entry).unwrap().crossed(), expected, "{entry}");
        }
    }

    #[test]
    fn a_request_follows_the_last_one_that_ended_before_it() {
        let sized = |size: u32| json!({ "status": 200, "bodySize": size });
        let entries = [
            entry(130, 500, sized(3)),
            entry(0, 100, sized(1)),
            entry(120, 50, sized(2)),
            entry(50, 0, json!({ "status": 0 })),
            entry(30_000, 10, sized(4)),
        ];
        let recording = parse(&json!({ "log": { "entries": entries } }).to_string()).unwrap();
        let seen = recording.requests.iter().map(|r| (r.down, r.after, r.delay.as_millis()));
        let expected = [(1, None, 0), (2, Some(0), 20), (3, Some(0), 30), (4, Some(2), 1000)];
        assert_eq!(seen.collect::<Vec<_>>(), expected);
        assert_eq!(recording.to_string(), "4 entries replayed, 1 skipped (1 failed)");
    }
}
