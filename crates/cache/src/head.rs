//! A stored response's head: the headers that are served, `Vary` and 304s.

use std::sync::Arc;
use std::time::SystemTime;

use http::header::{self, HeaderName};
use http::{HeaderMap, HeaderValue, Response, StatusCode, Uri};
use ring::digest::{Context, SHA256};

/// They describe the stored bytes, so a 304 can't change them (§3.2).
const OF_THE_BODY: [&str; 4] =
    ["content-encoding", "content-length", "content-md5", "content-range"];
/// The greatest `Age` (§1.2.2).
pub(crate) const MAX_AGE: u64 = 1 << 31;
/// More header lines than this are not stored.
pub(crate) const MAX_FIELDS: usize = 1024;

#[derive(Debug, Clone)]
pub(crate) struct Head {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) received: SystemTime,
    /// The cookie itself is never stored.
    pub(crate) sets_cookie: bool,
    /// What a proxy purges it by. It is never written to disk.
    pub(crate) name: Option<Arc<str>>,
}

impl Head {
    pub(crate) fn new(status: StatusCode, headers: &HeaderMap, received: SystemTime) -> Self {
        let mut kept = headers.clone();
        strip_hop_by_hop(&mut kept);
        kept.remove(header::TRAILER);
        let sets_cookie = kept.remove(header::SET_COOKIE).is_some();
        Self { status, headers: kept, received, sets_cookie, name: None }
    }

    pub(crate) fn validators(&self) -> HeaderMap {
        [(header::ETAG, header::IF_NONE_MATCH), (header::LAST_MODIFIED, header::IF_MODIFIED_SINCE)]
            .into_iter()
            .filter_map(|(stored, asked)| Some((asked, self.headers.get(stored)?.clone())))
            .collect()
    }

    /// Whether a 304 is about this very response (§4.3.4).
    pub(crate) fn is_confirmed_by(&self, headers: &HeaderMap) -> bool {
        fn tag(headers: &HeaderMap) -> Option<&[u8]> {
            let tag = headers.get(header::ETAG)?.as_bytes();
            Some(tag.strip_prefix(b"W/").unwrap_or(tag))
        }
        tag(headers).is_none_or(|new| tag(&self.headers) == Some(new))
    }

    /// This head, updated by a 304.
    pub(crate) fn refreshed(&self, headers: &HeaderMap, now: SystemTime) -> Self {
        let mut news = Self::new(self.status, headers, now);
        OF_THE_BODY.iter().for_each(|name| drop(news.headers.remove(*name)));
        let mut headers = self.headers.clone();
        headers.remove(header::AGE);
        headers.extend(news.headers);
        Self { headers, name: self.name.clone(), ..news }
    }

    pub(crate) fn respond<B>(&self, body: B, now: SystemTime) -> Response<B> {
        let resident = now.duration_since(self.received).unwrap_or_default();
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (self.status, self.headers.clone());
        response.headers_mut().insert(header::AGE, (self.age() + resident.as_secs()).into());
        response
    }

    /// Names the values that `request` has for this response's `Vary`, without keeping them.
    pub(crate) fn variant(&self, request: &HeaderMap) -> u128 {
        let mut parts = Vec::new();
        for name in list(&self.headers, header::VARY) {
            let values = request.get_all(&name).iter().map(|value| value.as_bytes().to_vec());
            parts.extend(values.chain([format!("\n{name}").into_bytes()]));
        }
        hash(parts.iter().map(Vec::as_slice))
    }

    pub(crate) fn content_length(&self) -> Option<u64> {
        self.headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
    }

    /// A copy whose values don't keep a connection's read buffer alive.
    pub(crate) fn detached(&self) -> Self {
        let mut copy = self.clone();
        for value in copy.headers.values_mut() {
            *value = HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone());
        }
        copy
    }

    pub(crate) fn size(&self) -> u64 {
        let fields = self.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        (fields.sum::<usize>() + self.name.as_deref().map_or(0, str::len)) as u64
    }

    pub(crate) fn age(&self) -> u64 {
        let stated = list(&self.headers, header::AGE).next();
        let digits = stated.filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
        digits.map_or(0, |digits| digits.parse().unwrap_or(MAX_AGE).min(MAX_AGE))
    }

    /// Whether `Age` is malformed or repeated. Lines that were joined on the way are told from a
    /// list, whose first member counts (§5.1), by the space that joining adds (RFC 9110 §5.3).
    pub(crate) fn has_doubtful_age(&self) -> bool {
        let mut lines = self.headers.get_all(header::AGE).into_iter();
        let is_sound = |line: &HeaderValue| {
            let mut members = line.as_bytes().split(|&byte| byte == b',');
            members.all(|it| !it.is_empty() && it.iter().all(u8::is_ascii_digit))
        };
        !lines.next().is_none_or(is_sound) || lines.next().is_some()
    }
}

/// Removes the fields that describe one connection, which are neither forwarded nor stored
/// (RFC 9110 §7.6.1).
pub fn strip_hop_by_hop(headers: &mut HeaderMap) {
    const ALWAYS: [&str; 8] = [
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "transfer-encoding",
        "upgrade",
    ];
    let named: Vec<_> = list(headers, header::CONNECTION).collect();
    for name in named.iter().map(String::as_str).chain(ALWAYS) {
        headers.remove(name);
    }
}

pub(crate) fn url_key(uri: &Uri, request: &HeaderMap) -> u128 {
    let authority = uri.authority().map_or("", |authority| authority.as_str()).to_ascii_lowercase();
    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    let host = request.get(header::HOST).map(|host| host.as_bytes().to_ascii_lowercase());
    let host = host.as_deref().unwrap_or(authority.as_bytes());
    hash([uri.scheme_str().unwrap_or("").as_bytes(), authority.as_bytes(), host, path.as_bytes()])
}

pub(crate) fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u128 {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    context.finish().as_ref()[..16].iter().fold(0, |hash, &byte| hash << 8 | u128::from(byte))
}

pub(crate) fn has_directive(headers: &HeaderMap, name: &str) -> bool {
    list(headers, header::CACHE_CONTROL)
        .any(|item| item.split('=').next().map(str::trim) == Some(name))
}

/// The members of a list header, in lower case, over all its lines.
pub(crate) fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    let items = headers.get_all(name).into_iter().flat_map(|v| v.as_bytes().split(|&b| b == b','));
    let items = items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty());
    items.map(|item| String::from_utf8_lossy(item).to_ascii_lowercase())
}
