//! What changes in a message's fields as it crosses the edge.

use http::header::{self, CONTENT_LENGTH, COOKIE, FORWARDED, TE, TRAILER, VIA};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::asker::Asker;
use crate::ranges::insert;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const EARLY_DATA: HeaderName = HeaderName::from_static("early-data");

pub(super) fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

/// Whether a list has this member, with or without a value.
pub(super) fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    let mut names = tokens(headers, name).flat_map(|member| member.split(|&b| b == b'=').take(1));
    names.any(|found| found.eq_ignore_ascii_case(token.as_bytes()))
}

/// Leaves fields that every protocol can carry on the next hop.
fn next_hop(headers: &mut HeaderMap) {
    // Some senders leave spaces around a value, for which others reset the stream (RFC 9113 §8.2.1).
    for value in headers.values_mut() {
        let trimmed = value.as_bytes().trim_ascii();
        if trimmed.len() < value.len()
            && let Ok(trimmed) = HeaderValue::from_bytes(trimmed)
        {
            *value = trimmed;
        }
    }
    // HTTP/1.1 carries trailers only in chunks, and chunks override a length (RFC 9112 §6.3).
    if headers.contains_key(TRAILER) || headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    fulmar_cache::strip_hop_by_hop(headers);
}

/// Removes from trailers what frames or routes a message (RFC 9110 §6.5.1).
pub(super) fn mend_trailers(trailers: &mut HeaderMap) {
    next_hop(trailers);
    trailers.remove(CONTENT_LENGTH);
    trailers.remove(header::HOST);
}

/// Turns an origin's fields into those that the client gets.
pub(super) fn to_client(headers: &mut HeaderMap, status: StatusCode) {
    // HTTP/2 and HTTP/3 clients refuse a length that is repeated, or on a response that can have
    // none (RFC 9110 §8.6).
    let length = {
        let mut lengths = tokens(headers, CONTENT_LENGTH);
        let first = lengths.next().filter(|first| lengths.all(|other| other == *first));
        first.and_then(|first| str::from_utf8(first).ok()?.parse::<u64>().ok())
    };
    match length.filter(|_| !status.is_informational() && status != StatusCode::NO_CONTENT) {
        Some(length) => headers.insert(CONTENT_LENGTH, length.into()),
        None => headers.remove(CONTENT_LENGTH),
    };
    next_hop(headers);
}

/// Removes what a client says of its own address, in the spellings that origins believe. CGI and
/// its heirs read `_` as `-`, and take `Proxy` for their own proxy setting.
pub(super) fn strip_claims(headers: &mut HeaderMap) {
    let is_claim = |name: &&HeaderName| {
        let name = name.as_str().as_bytes();
        let dashed = || name.iter().map(|&byte| if byte == b'_' { b'-' } else { byte });
        let whole = ["forwarded", "x-real-ip", "x-client-ip", "true-client-ip", "proxy"];
        dashed().take(12).eq(*b"x-forwarded-") || whole.iter().any(|w| dashed().eq(w.bytes()))
    };
    for name in headers.keys().filter(is_claim).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// Joins a field's lines into one, with `last` after them.
fn join(headers: &mut HeaderMap, name: HeaderName, separator: &str, last: Option<&str>) {
    let lines = headers.get_all(&name).into_iter().map(HeaderValue::as_bytes);
    let lines: Vec<_> = lines.chain(last.map(str::as_bytes)).collect();
    if (lines.len() > 1 || last.is_some())
        && let Ok(value) = HeaderValue::from_bytes(&lines.join(separator.as_bytes()))
    {
        headers.insert(name, value);
    }
}

/// Turns a client's fields into those that the origin gets, all but Host.
pub(super) fn to_origin(headers: &mut HeaderMap, client: &Asker, authority: &Authority) {
    let wants_trailers = has_token(headers, TE, "trailers");
    let was_early = headers.contains_key(EARLY_DATA);
    next_hop(headers);
    headers.remove(header::HOST);
    // The edge has answered it.
    headers.remove(header::EXPECT);
    if wants_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    // HTTP/2 and HTTP/3 split cookies, and HTTP/1.1 allows one line (RFC 9114 §4.2.1).
    join(headers, COOKIE, "; ", None);

    if !client.trusted {
        strip_claims(headers);
    }
    let address = client.peer.from.address;
    let node = if address.is_ipv6() { format!("\"[{address}]\"") } else { address.to_string() };
    let element = format!("for={node};host=\"{authority}\";proto=https");
    join(headers, FORWARDED, ", ", Some(&element));
    join(headers, FORWARDED_FOR, ", ", Some(&address.to_string()));
    headers.entry(FORWARDED_PROTO).or_insert(HeaderValue::from_static("https"));
    if !headers.contains_key(FORWARDED_HOST) {
        insert(headers, FORWARDED_HOST, authority.to_string());
    }
    let via = ["1.1 fulmar", "2 fulmar", "3 fulmar"][client.peer.protocol as usize];
    headers.append(VIA, HeaderValue::from_static(via));
    // RFC 8470 §5.1: added for a request that may be a replay, and never removed.
    if client.early || was_early {
        headers.insert(EARLY_DATA, HeaderValue::from_static("1"));
    }
}
