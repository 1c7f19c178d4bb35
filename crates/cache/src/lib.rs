//! A size-bounded HTTP cache (RFC 9111), in memory or on disk.
//!
//! It sends nothing and reads no clock for its decisions. [`Cache::lookup`] gives either a response
//! or a [`Pending`], which says what to add to the request and is then shown the origin's answer.
//! With a disk cache every call may block on the file system. [`Cache::fetch`] takes a client's
//! request through those steps.
//!
//! Trouble with an entry is a miss, never an error: the origin can always be asked.

#![forbid(unsafe_code)]

mod config;
mod directives;
mod disk;
mod fetch;
mod head;
mod index;
mod proxy;
mod sharing;
mod store;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use http::{HeaderMap, Method, Response, StatusCode, Uri, header};

pub use crate::config::Config;
use crate::directives::Directives;
pub use crate::fetch::Exchange;
use crate::head::Head;
pub use crate::head::strip_hop_by_hop;
use crate::index::{Audience, Key};
pub use crate::sharing::Sharing;
use crate::store::Store;
pub use crate::store::{Body, Filling};

/// Stored responses, of which the least recently used make room. Clones are one cache.
#[derive(Debug, Clone)]
pub struct Cache {
    store: Arc<Store>,
    /// `None` in a private cache.
    sharing: Option<Sharing>,
}

/// What the cache has for a request.
#[derive(Debug)]
pub enum Lookup {
    /// The answer. It is always the whole response: a proxy applies `Range`, `If-None-Match` and
    /// `HEAD` to it by itself. A private cache leaves such requests to the origin.
    Hit(Response<Body>),
    /// Ask the origin.
    Miss(Box<Pending>),
}

/// What to do with the origin's response.
#[derive(Debug)]
pub enum Outcome {
    /// It was a 304 to the cache's own question. Answer with this instead.
    Validated(Response<Body>),
    /// Pass it on, and copy its body in here.
    Store(Box<Filling>),
    /// Pass it on.
    Pass,
}

/// A request on its way to the origin.
#[derive(Debug)]
pub struct Pending {
    cache: Cache,
    url: u128,
    method: Method,
    headers: HeaderMap,
    stale: Option<(Key, Head, Body)>,
    validators: HeaderMap,
}

impl Cache {
    /// A cache that ends with the process.
    pub fn memory(config: Config) -> Self {
        Self::new(Store::memory(config))
    }

    /// A cache in `dir`, which is made if need be. Files that are not the cache's are left alone.
    /// It fails if another cache has the folder open.
    pub fn disk(dir: impl Into<PathBuf>, config: Config) -> io::Result<Self> {
        Ok(Self::new(Store::disk(dir.into(), config)?))
    }

    fn new(store: Store) -> Self {
        Self { sharing: store.config.shared.then(Sharing::default), store: Arc::new(store) }
    }

    /// The same cache, for requests that `sharing` applies to. It means nothing to a private one.
    pub fn with_sharing(&self, sharing: &Sharing) -> Self {
        Self { store: self.store.clone(), sharing: self.sharing.as_ref().map(|_| sharing.clone()) }
    }

    /// Looks for an answer. Show it every request, since one that changes a resource drops what
    /// is stored of it. `uri` must be absolute, or different hosts would share entries.
    pub fn lookup(
        &self,
        method: &Method,
        uri: &Uri,
        headers: &HeaderMap,
        now: SystemTime,
    ) -> Lookup {
        let shared = self.sharing.is_some();
        let has = |names: &[header::HeaderName]| names.iter().any(|n| headers.contains_key(n));
        let for_origin = has(&[header::IF_MATCH, header::IF_UNMODIFIED_SINCE]);
        let plain = method == Method::GET
            && !has(&[header::RANGE, header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE]);
        let eligible =
            !for_origin && (plain || shared && matches!(*method, Method::GET | Method::HEAD));

        let url = head::url_key(uri, headers);
        let stale = match eligible.then(|| self.find(url, headers)).flatten() {
            Some((_, head, body)) if self.directives(&head).satisfies(headers, now) => {
                return Lookup::Hit(head.respond(body, now));
            }
            found => found.filter(|_| plain),
        };
        if head::has_directive(headers, "only-if-cached") {
            let mut response = Response::new(Body::default());
            *response.status_mut() = StatusCode::GATEWAY_TIMEOUT;
            return Lookup::Hit(response);
        }
        let validators = stale.as_ref().map(|(_, head, _)| head.validators()).unwrap_or_default();
        Lookup::Miss(Box::new(Pending {
            cache: self.clone(),
            url,
            method: method.clone(),
            headers: headers.clone(),
            stale: stale.filter(|_| shared || !validators.is_empty()),
            validators,
        }))
    }

    /// The bytes that its entries take.
    pub fn size(&self) -> u64 {
        self.store.size()
    }

    /// Drops every entry, and every response that is still arriving.
    pub fn clear(&self) {
        self.store.clear();
    }

    fn find(&self, url: u128, request: &HeaderMap) -> Option<(Key, Head, Body)> {
        let find = |audience| self.store.find(url, audience, request);
        match &self.sharing {
            Some(sharing) => sharing.audiences(request).find_map(find),
            None => find(Audience::EVERYONE),
        }
    }

    fn directives(&self, head: &Head) -> Directives {
        self.sharing.as_ref().map_or_else(|| Directives::private(head), |it| it.directives(head))
    }

    /// Where the response to `request` is stored, if it may be.
    fn place(&self, url: u128, head: &Head, request: &HeaderMap) -> Option<Key> {
        let audience = match &self.sharing {
            Some(sharing) => sharing.audience(head, request)?,
            None => Audience::EVERYONE,
        };
        self.directives(head)
            .allows_storing(head, request)
            .then(|| audience.key(url, head.variant(request)))
    }
}

impl Pending {
    /// Headers to add to the request, which ask whether the stored response still holds.
    pub fn validators(&self) -> &HeaderMap {
        &self.validators
    }

    /// Takes the head of the origin's response.
    pub fn response(self, status: StatusCode, headers: &HeaderMap, now: SystemTime) -> Outcome {
        let Self { cache, url, method, headers: request, stale, validators } = self;
        let store = &cache.store;
        // RFC 9111 §4.4.
        if !method.is_safe() && (status.is_success() || status.is_redirection()) {
            store.remove_url(url);
        }
        if method != Method::GET {
            return Outcome::Pass;
        }
        let mut outdated = None;
        if let Some((key, old, body)) = stale {
            if status == StatusCode::NOT_MODIFIED && !validators.is_empty() {
                // A 304 for another version says nothing of this body (RFC 9111 §4.3.4).
                let (confirmed, received) = (old.is_confirmed_by(headers), old.received);
                let head = if confirmed { old.refreshed(headers, now) } else { old };
                match confirmed && cache.place(url, &head, &request) == Some(key) {
                    true => store.refresh(key, received, &head, &body),
                    false => store.remove(key),
                }
                let mut response = head.respond(body, now);
                copy_cookies(headers, response.headers_mut());
                return Outcome::Validated(response);
            }
            outdated = Some(key).filter(|_| !status.is_server_error());
        }
        let head = Head::new(status, headers, now);
        let key = cache.place(url, &head, &request);
        let filling = key.and_then(|key| Filling::new(store.clone(), key, head));
        // A proxy may serve the old response stale until the new one is whole.
        let replaced = cache.sharing.is_some() && filling.is_some() && key == outdated;
        if let Some(key) = outdated.filter(|_| !replaced) {
            store.remove(key);
        }
        filling.map_or(Outcome::Pass, |filling| Outcome::Store(Box::new(filling)))
    }
}

/// A cookie is for the one request that it answered.
fn copy_cookies(from: &HeaderMap, to: &mut HeaderMap) {
    for value in from.get_all(header::SET_COOKIE) {
        to.append(header::SET_COOKIE, value.clone());
    }
}
