//! Compresses text that the origin, or the file, left plain.

mod body;

use http::header::{self, ACCEPT_ENCODING, CONTENT_ENCODING, ETAG, IF_MATCH, IF_NONE_MATCH, VARY};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, request};
use http_body::Body as _;

use self::body::Coding;
use crate::asker::Asker;
use crate::body::{Body, declared_length};
use crate::ranges::insert;

/// A shorter body fits in one packet anyway.
const SHORTEST: u64 = 860;

/// Ends an entity tag that was made weak here, so that the origin's own can be told from it.
const MARK: &str = "-fulmar\"";

/// They describe the bytes as the origin sent them.
const OF_THE_BYTES: [&str; 6] =
    ["content-digest", "content-encoding", "content-md5", "digest", "repr-digest", "signature"];

/// What a request says of compression.
pub(crate) struct Accepted {
    coding: Option<Coding>,
    head_only: bool,
    /// It asks whether a copy that was compressed here still holds.
    has_ours: bool,
}

fn members(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(|member| member.trim().to_ascii_lowercase())
}

impl Accepted {
    /// Also gives the origin's own entity tags back to the request's conditions, so that a client
    /// can update what it fetched compressed.
    pub(crate) fn read(head: &mut request::Parts) -> Self {
        let headers = &mut head.headers;
        // A range would be of the plain bytes, which must not be joined to compressed ones.
        if !headers.contains_key(header::RANGE) {
            restore_tags(headers, IF_MATCH);
        }
        let has_ours = restore_tags(headers, IF_NONE_MATCH);
        // BREACH: another site could have the browser ask again and again, and watch the sizes.
        let exposed = headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site")
            && [header::COOKIE, header::AUTHORIZATION]
                .iter()
                .any(|name| headers.contains_key(name));
        let weight = |wanted: &str| {
            members(headers, ACCEPT_ENCODING).find_map(|member| {
                let (name, weight) = member.split_once(';').unwrap_or((&member, "q=1"));
                let weight = weight.trim().strip_prefix("q=").and_then(|q| q.parse().ok());
                (name.trim() == wanted).then_some(weight.unwrap_or(0f32))
            })
        };
        let offers = [Coding::Gzip, Coding::Brotli].into_iter();
        let offers = offers.filter_map(|coding| Some((coding, weight(coding.name())?)));
        let best = offers
            .filter(|offer| offer.1 > 0.0 && Some(offer.1) >= weight("identity"))
            .max_by(|a, b| a.1.total_cmp(&b.1));
        let coding = best.filter(|_| !exposed).map(|(coding, _)| coding);
        Self { coding, head_only: head.method == Method::HEAD, has_ours }
    }

    pub(crate) fn apply(self, response: &mut Response<Body>, asker: &Asker) {
        if response.status() == StatusCode::NOT_MODIFIED && self.has_ours {
            vary(response.headers_mut());
            return weaken_tag(response.headers_mut());
        }
        let has_body = self.head_only || !response.body().is_end_stream();
        if !has_body
            || matches!(response.status().as_u16(), 204 | 205 | 304)
            || !is_plain_text(response.headers())
        {
            return;
        }
        let headers = response.headers_mut();
        vary(headers);
        let spare = asker.peer.state.memory.used() < asker.config.limits.buffer_memory.0 / 2;
        let Some(coding) = self.coding.filter(|_| spare && !is_part(headers)) else { return };
        let length = declared_length(headers);
        headers.remove(header::CONTENT_LENGTH);
        headers.remove(header::ACCEPT_RANGES);
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static(coding.name()));
        weaken_tag(headers);
        if !self.head_only {
            let plain = std::mem::take(response.body_mut());
            *response.body_mut() = body::compress(plain, coding, length, &asker.peer.memory);
        }
    }
}

fn is_part(headers: &HeaderMap) -> bool {
    headers.contains_key(header::CONTENT_RANGE)
}

fn is_plain_text(headers: &HeaderMap) -> bool {
    let Some(kind) = members(headers, header::CONTENT_TYPE).next() else { return false };
    let kind = kind.split(';').next().unwrap_or_default().trim();
    let endings = ["json", "xml", "javascript", "/wasm", "mpegurl", "yaml", "font/ttf", "font/otf"];
    // An event stream would hold an encoder's memory for hours, and save little.
    (kind.starts_with("text/") && kind != "text/event-stream"
        || endings.iter().any(|ending| kind.ends_with(ending)))
        && (is_part(headers) || declared_length(headers).is_none_or(|length| length >= SHORTEST))
        && !OF_THE_BYTES.iter().any(|name| headers.contains_key(*name))
        && !members(headers, header::CACHE_CONTROL).any(|directive| directive == "no-transform")
}

fn vary(headers: &mut HeaderMap) {
    if !members(headers, VARY).any(|name| name == "accept-encoding" || name == "*") {
        headers.append(VARY, HeaderValue::from_static("accept-encoding"));
    }
}

/// The bytes differ with how the origin's arrived, so nobody may join ranges of them.
fn weaken_tag(headers: &mut HeaderMap) {
    let Some(tag) = headers.get(ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/")).cloned()
    else {
        return;
    };
    match tag.to_str().ok().and_then(|tag| tag.strip_prefix('"')?.strip_suffix('"')) {
        Some(tag) => insert(headers, ETAG, format!("W/\"{tag}{MARK}")),
        None => drop(headers.remove(ETAG)),
    }
}

/// Undoes [`weaken_tag`] in a list, and says whether there was anything to undo.
fn restore_tags(headers: &mut HeaderMap, name: HeaderName) -> bool {
    let lines = headers.get_all(&name).into_iter().filter_map(|line| line.to_str().ok());
    let list = Vec::from_iter(lines).join(", ");
    if !list.contains(MARK) {
        return false;
    }
    // A tag may have a comma, but never a quote.
    let restored = list.split_inclusive(MARK).map(|part| {
        match part.strip_suffix(MARK).and_then(|part| part.rsplit_once('"')) {
            Some((before, tag)) => format!("{}\"{tag}\"", before.trim_end_matches("W/")),
            None => part.to_owned(),
        }
    });
    insert(headers, name, restored.collect());
    true
}
