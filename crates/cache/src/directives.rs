//! What a response says of caching, and what RFC 9111 makes of that.
//!
//! `http-cache-semantics` decides what may be stored and for how long. It reads directives in lower
//! case only and keeps one value for each header, so it sees a tidied copy.

use std::time::{Duration, SystemTime};

use http::header::{self, HeaderName};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_cache_semantics::{CacheOptions, CachePolicy};
use sfv::{BareItem, Dictionary, ListEntry};

use crate::head::{Head, MAX_AGE, MAX_FIELDS, has_directive, list};

const CDN_CACHE_CONTROL: HeaderName = HeaderName::from_static("cdn-cache-control");

/// RFC 5861 §3 and §4.
pub(crate) const WHILE_REVALIDATING: &str = "stale-while-revalidate";
pub(crate) const IF_ERROR: &str = "stale-if-error";

pub(crate) struct Directives {
    status: StatusCode,
    headers: HeaderMap,
    received: SystemTime,
    shared: bool,
    /// The origin spoke to caches in some way that may not be among `headers`.
    addressed: bool,
}

impl Directives {
    pub(crate) fn private(head: &Head) -> Self {
        let dates = [header::DATE, header::EXPIRES, header::LAST_MODIFIED];
        Self::new(head, tidy(&head.headers, &dates), false)
    }

    /// Without `Last-Modified`, from which a lifetime would be guessed.
    pub(crate) fn shared(head: &Head) -> Self {
        let Some(targeted) = targeted(&head.headers) else {
            let stated =
                Self::new(head, tidy(&head.headers, &[header::DATE, header::EXPIRES]), true);
            // A malformed field allows nothing, but its meaning may still be plain.
            let forbids = list(&head.headers, CDN_CACHE_CONTROL)
                .any(|item| ["no-", "private"].iter().any(|word| item.contains(word)));
            return if forbids { stated.with("no-store".into()) } else { stated };
        };
        targeted.into_iter().fold(Self::new(head, HeaderMap::new(), true), Self::with)
    }

    fn new(head: &Head, mut headers: HeaderMap, shared: bool) -> Self {
        // Taking an old response for new would mislead all of a shared cache's users.
        let age = if shared && head.has_doubtful_age() { MAX_AGE } else { head.age() };
        headers.insert(header::AGE, age.into());
        let addressed =
            [header::PRAGMA, CDN_CACHE_CONTROL].iter().any(|name| head.headers.contains_key(name));
        Self { status: head.status, headers, received: head.received, shared, addressed }
    }

    pub(crate) fn with(mut self, directive: String) -> Self {
        if let Ok(value) = HeaderValue::try_from(directive) {
            self.headers.append(header::CACHE_CONTROL, value);
        }
        self
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        has_directive(&self.headers, name)
    }

    /// Whether it says how long it is fresh, even if that is not at all.
    pub(crate) fn has_lifetime(&self) -> bool {
        self.headers.contains_key(header::EXPIRES)
            || ["max-age", "s-maxage", "no-cache"].iter().any(|name| self.has(name))
    }

    /// Whether it leaves its lifetime to the cache.
    pub(crate) fn is_silent(&self) -> bool {
        let limits = ["no-store", "private", "must-revalidate", "proxy-revalidate"];
        !(self.addressed || self.has_lifetime() || limits.iter().any(|name| self.has(name)))
    }

    /// Whether `head` may be stored, and could ever be used again.
    pub(crate) fn allows_storing(&self, head: &Head, request: &HeaderMap) -> bool {
        self.policy(request).is_storable()
            && head.headers.len() <= MAX_FIELDS
            && list(&head.headers, header::VARY).all(|name| name != "*")
            && (self.is_fresh_at(head.received)
                || self.may_serve_stale()
                || !head.validators().is_empty())
    }

    pub(crate) fn is_fresh_at(&self, now: SystemTime) -> bool {
        !self.policy(&HeaderMap::new()).is_stale(now)
    }

    /// Whether the response answers `request` without the origin being asked.
    pub(crate) fn satisfies(&self, request: &HeaderMap, now: SystemTime) -> bool {
        let policy = self.policy(&HeaderMap::new());
        // After the clock was set back, its age is unknown.
        now + Duration::from_secs(1) >= self.received
            && !has_directive(request, "no-store")
            && !(policy.is_stale(now) && self.forbids_stale())
            && policy.before_request(&tidy_request(request), now).satisfies_without_revalidation()
    }

    pub(crate) fn may_serve_stale(&self) -> bool {
        self.shared && (self.has(WHILE_REVALIDATING) || self.has(IF_ERROR))
    }

    /// As [`Self::satisfies`], with as much staleness as the directive `leave` allows.
    pub(crate) fn satisfies_stale(
        &self,
        leave: &str,
        request: &HeaderMap,
        now: SystemTime,
    ) -> bool {
        let seconds = list(&self.headers, header::CACHE_CONTROL).find_map(|item| {
            item.strip_prefix(leave)?.strip_prefix('=')?.trim_matches('"').parse::<u64>().ok()
        });
        let tolerance =
            seconds.and_then(|it| HeaderValue::try_from(format!("max-stale={it}")).ok());
        let Some(tolerance) = tolerance.filter(|_| self.shared) else { return false };
        let mut request = tidy(request, &[]);
        request.append(header::CACHE_CONTROL, tolerance);
        self.satisfies(&request, now)
    }

    /// RFC 9111 §4.2.4.
    fn forbids_stale(&self) -> bool {
        self.has("no-cache")
            || self.shared && (self.has("proxy-revalidate") || self.has("s-maxage"))
    }

    fn policy(&self, request: &HeaderMap) -> CachePolicy {
        let mut response = Response::new(());
        (*response.status_mut(), *response.headers_mut()) = (self.status, self.headers.clone());
        let mut options = CacheOptions { shared: self.shared, ..CacheOptions::default() };
        if self.shared {
            options.immutable_min_time_to_live = Duration::ZERO;
        }
        CachePolicy::new_options(&tidy_request(request), &response, self.received, options)
    }
}

/// The directives of a valid `CDN-Cache-Control`, which replace those of `Cache-Control` and
/// `Expires` (RFC 9213 §2.2).
fn targeted(headers: &HeaderMap) -> Option<Vec<String>> {
    let lines: Vec<_> = headers.get_all(CDN_CACHE_CONTROL).iter().map(|v| v.as_bytes()).collect();
    let members: Dictionary = sfv::Parser::new(&lines.join(&b',')).parse().ok()?;
    let directives = members.iter().filter_map(|(name, member)| {
        let ListEntry::Item(item) = member else { return None };
        match (name.as_str(), &item.bare_item) {
            (name, BareItem::Integer(n)) => Some(format!("{name}={n}")),
            ("max-age" | "s-maxage", _) | (_, BareItem::Boolean(false)) => None,
            (name, _) => Some(name.to_owned()),
        }
    });
    (!members.is_empty()).then(|| directives.collect())
}

/// The directives in lower case, and the headers in `verbatim` as they are.
fn tidy(headers: &HeaderMap, verbatim: &[HeaderName]) -> HeaderMap {
    let mut tidy = HeaderMap::new();
    for name in [header::CACHE_CONTROL, header::PRAGMA] {
        let items: Vec<_> = list(headers, name.clone()).filter(|item| item.is_ascii()).collect();
        if let Some(value) = HeaderValue::try_from(items.join(",")).ok().filter(|v| !v.is_empty()) {
            tidy.insert(name, value);
        }
    }
    tidy.extend(
        verbatim.iter().filter_map(|name| Some((name.clone(), headers.get(name)?.clone()))),
    );
    tidy
}

fn tidy_request(headers: &HeaderMap) -> Request<()> {
    let mut request = Request::new(());
    *request.headers_mut() = tidy(headers, &[]);
    request
}
