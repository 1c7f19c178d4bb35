//! What comes from the network.

use std::time::{Duration, Instant, UNIX_EPOCH};

use fulmar_cache::{Cache, Config, Lookup, Outcome, Sharing};
use http::header::{ALT_SVC, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode, Uri};

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii)
}

/// The lines of `text` that are fields.
fn headers(text: &[u8]) -> HeaderMap {
    let field = |line: &[u8]| {
        let (name, rest) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        let value = HeaderValue::from_bytes(rest[1..].trim_ascii());
        HeaderName::from_bytes(name).ok().zip(value.ok())
    };
    lines(text).filter_map(field).collect()
}

/// Alt-Svc headers, one a line.
pub(crate) fn alt_svc(text: &[u8]) {
    let values = lines(text).filter_map(|line| HeaderValue::from_bytes(line).ok());
    let headers: HeaderMap = values.map(|value| (ALT_SVC, value)).collect();
    assert!(fulmar_route::best_alternative(&headers).is_none_or(|(_, port)| port != 0));
}

/// A QPACK field section.
pub(crate) fn qpack(section: &[u8]) {
    let Ok(mut decoder) = fulmar_h3::qpack::Decoder::new(section) else { return };
    let mut fields = 0;
    while let Ok(Some(_)) = decoder.next_field() {
        fields += 1;
        assert!(fields <= section.len());
    }
}

/// Repair messages, ACK frames and long headers from a lying peer, with the path model and the
/// controller behind them.
pub(crate) fn repair(script: &[u8]) {
    fulmar_transport::fuzzing::play(Instant::now(), script);
}

/// A CONNECT and a TLS hello at the client's loopback proxy, and a relay's answer.
pub(crate) fn relay(bytes: &[u8]) {
    fulmar::fuzz_relay(bytes, &headers(bytes));
}

/// A PROXY header, or a request's target and fields, at the edge.
pub(crate) fn edge_request(bytes: &[u8]) {
    fulmar_edge::fuzzing::request(bytes, headers(bytes));
}

/// The fields of requests and of their responses by turns, each ended by a NUL, at a shared cache.
pub(crate) fn cache(script: &[u8]) {
    let sharing = Sharing::new(Duration::from_secs(60), &[]).client_refresh(true);
    let cache = Cache::memory(Config::shared(1 << 16)).with_sharing(&sharing);
    let (mut heads, url) = (script.split(|&byte| byte == 0), Uri::from_static("https://a/"));
    let mut now = UNIX_EPOCH + Duration::from_secs(1_800_000_000);
    while let Some((request, response)) = heads.next().map(headers).zip(heads.next().map(headers)) {
        now += Duration::from_secs(40);
        let Lookup::Miss(pending) = cache.lookup(&Method::GET, &url, &request, now) else {
            continue;
        };
        drop((pending.while_revalidating(now), pending.if_error(now)));
        let unchanged = !pending.validators().is_empty() && response.len() % 2 == 0;
        let status = if unchanged { StatusCode::NOT_MODIFIED } else { StatusCode::OK };
        if let Outcome::Store(mut filling) = pending.response(status, &response, now) {
            let _ = filling.push(b"body") && filling.finish();
        }
        assert!(cache.size() <= 1 << 16);
    }
}
