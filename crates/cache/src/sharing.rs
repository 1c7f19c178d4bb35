//! Whom a shared cache may give a response to.
//!
//! An origin may know its user by any header. So unless it says that a response is for everyone,
//! that response is kept for requests which look to the origin like the one that fetched it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::{self, HeaderName};
use http::{HeaderMap, HeaderValue, Response, StatusCode};

use crate::directives::Directives;
use crate::head::{Head, hash, list};
use crate::index::Audience;

/// They say how to deliver a response or which part of it, and not whose it is.
const HARMLESS: [&str; 10] = [
    "cache-control",
    "early-data",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "pragma",
    "priority",
    "range",
    "traceparent",
    "via",
];

/// Stands for the client's address, in `Forwarded` too.
const ADDRESS: &str = "x-forwarded-for";

/// Types that are shared between addresses. Every client has its own, so a default lifetime would
/// otherwise serve nobody.
const MEDIA: [&str; 4] = ["audio/", "font/", "image/", "video/"];

/// Types whose body is a feed: a stored one would replay what is past.
const FEEDS: [&str; 2] = ["multipart/x-mixed-replace", "text/event-stream"];

/// The directives of a request that never add to the origin's work.
const SPARING: [&str; 2] = ["max-stale", "only-if-cached"];

/// What the operator of a shared cache allows, beyond what the origin does.
#[derive(Debug, Clone, Default)]
pub struct Sharing {
    default_ttl: Duration,
    across: Arc<[HeaderName]>,
    client_refresh: bool,
}

impl Sharing {
    /// A 200 that says nothing of caching stays fresh for `default_ttl`; with zero it isn't stored.
    /// Requests that differ only in the headers `across` get one copy, and `*` names them all.
    pub fn new(default_ttl: Duration, across: &[HeaderName]) -> Self {
        Self { default_ttl, across: across.into(), client_refresh: false }
    }

    /// Whether [`screen`](Self::screen) lets a client ask for the origin's own answer.
    pub fn client_refresh(self, client_refresh: bool) -> Self {
        Self { client_refresh, ..self }
    }

    /// Removes from a request the directives that would send it past a stored response, or keep
    /// its own from being stored. A cache is free to ignore them (RFC 9111 §5.2.1).
    pub fn screen(&self, request: &mut HeaderMap) {
        if self.client_refresh {
            return;
        }
        let mut kept: Vec<_> = list(request, header::CACHE_CONTROL).collect();
        kept.retain(|item| item.split('=').next().is_some_and(|name| SPARING.contains(&name)));
        request.remove(header::PRAGMA);
        request.remove(header::CACHE_CONTROL);
        for value in kept.into_iter().filter_map(|item| HeaderValue::try_from(item).ok()) {
            request.append(header::CACHE_CONTROL, value);
        }
    }

    /// Tells the client of the default lifetime, if the response to `request` has it.
    pub fn announce<B>(&self, request: &HeaderMap, response: &mut Response<B>) {
        let head = Head::new(response.status(), response.headers(), SystemTime::UNIX_EPOCH);
        let stated = Directives::shared(&head);
        let Some(directive) = self.default_for(&head, &stated) else { return };
        if head.sets_cookie || has_credentials(request) {
            return;
        }
        // A cache in front of this one would not tell requests apart.
        let scope = if stated.has("public") || self.names("*") { "" } else { "private, " };
        if let Ok(value) = HeaderValue::try_from(format!("{scope}{directive}")) {
            response.headers_mut().append(header::CACHE_CONTROL, value);
        }
    }

    /// The origin's directives, with the default lifetime where it applies.
    pub(crate) fn directives(&self, head: &Head) -> Directives {
        let stated = Directives::shared(head);
        match self.default_for(head, &stated) {
            Some(directive) => stated.with(directive),
            None => stated,
        }
    }

    /// Who may have the response to `request`, if it may be stored.
    pub(crate) fn audience(&self, head: &Head, request: &HeaderMap) -> Option<Audience> {
        let stated = Directives::shared(head);
        let timed = stated.has_lifetime() || self.default_for(head, &stated).is_some();
        // RFC 9111 §3.5.
        let authorized = !request.contains_key(header::AUTHORIZATION)
            || ["public", "s-maxage", "must-revalidate"].iter().any(|name| stated.has(name));
        if head.sets_cookie || !timed || !authorized || is_unfit(head) {
            return None;
        }
        // Leave to revalidate is not leave to share: an origin that compares only dates or
        // versions would confirm one user's copy to the next.
        if stated.has_lifetime() && stated.has("public") || stated.is_fresh_at(head.received) {
            return Some(Audience::EVERYONE);
        }
        if has_credentials(request) {
            return None;
        }
        if stated.has("public") {
            return Some(Audience::EVERYONE);
        }
        Some(self.alike(request, has_type(head, &MEDIA)))
    }

    /// Those that `request` belongs to.
    pub(crate) fn audiences(&self, request: &HeaderMap) -> impl Iterator<Item = Audience> {
        let narrower = [true, false].into_iter().map(|anywhere| self.alike(request, anywhere));
        std::iter::once(Audience::EVERYONE).chain(narrower)
    }

    fn default_for(&self, head: &Head, stated: &Directives) -> Option<String> {
        let seconds = self.default_ttl.as_secs();
        (seconds > 0 && head.status == StatusCode::OK && stated.is_silent() && !is_unfit(head))
            .then(|| format!("max-age={seconds}"))
    }

    fn names(&self, header: &str) -> bool {
        self.across.iter().any(|name| name == header || name == "*")
    }

    /// The requests with the headers of this one, from its address or from `anywhere`.
    fn alike(&self, request: &HeaderMap, anywhere: bool) -> Audience {
        let anywhere = anywhere || self.names(ADDRESS);
        let counts = |name: &str| {
            !(HARMLESS.contains(&name) || self.names(name) || anywhere && name == ADDRESS)
        };
        let mut fields: Vec<_> = request.iter().filter(|(name, _)| counts(name.as_str())).collect();
        fields.sort_by_key(|(name, _)| name.as_str());
        // The settings are part of it, so that no entry outlives the leave that it was stored by.
        let mut parts: Vec<&[u8]> = self.across.iter().map(HeaderName::as_ref).collect();
        parts.push(if anywhere { b"\nanywhere" } else { b"\nhere" });
        for (name, value) in fields {
            parts.extend([b"\n", name.as_str().as_bytes()]);
            match anywhere && name == header::FORWARDED {
                true => parts.extend(without_addresses(value)),
                false => parts.push(value.as_bytes()),
            }
        }
        Audience(hash(parts))
    }
}

/// `Surrogate-Control` is what some origins send in place of `CDN-Cache-Control`. It only forbids.
fn is_unfit(head: &Head) -> bool {
    let mut for_proxies = list(&head.headers, HeaderName::from_static("surrogate-control"));
    has_type(head, &FEEDS) || for_proxies.any(|item| item.starts_with("no-store"))
}

fn has_type(head: &Head, starts: &[&str]) -> bool {
    let stated = list(&head.headers, header::CONTENT_TYPE).next();
    stated.is_some_and(|it| starts.iter().any(|start| it.starts_with(start)))
}

/// With one, a response is likely to change by what its user does, or to be withdrawn.
fn has_credentials(request: &HeaderMap) -> bool {
    request.contains_key(header::COOKIE) || request.contains_key(header::AUTHORIZATION)
}

fn without_addresses(forwarded: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    let pairs = forwarded.as_bytes().split(|byte| b",;".contains(byte)).map(<[u8]>::trim_ascii);
    pairs.filter(|pair| !pair.get(..4).is_some_and(|name| name.eq_ignore_ascii_case(b"for=")))
}
