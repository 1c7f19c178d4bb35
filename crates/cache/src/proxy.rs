//! What only a proxy asks of its cache. Nothing else in the crate calls it, so a client links none.

use std::time::SystemTime;

use http::{HeaderMap, Response, Uri};

use crate::directives::{IF_ERROR, WHILE_REVALIDATING};
use crate::{Body, Cache, Filling, Pending, head};

impl Cache {
    /// Drops every variant of one URL, for every audience. `headers` are as for a lookup.
    pub fn remove(&self, uri: &Uri, headers: &HeaderMap) {
        self.store.remove_url(head::url_key(uri, headers));
    }

    /// Drops the entries whose [name](Filling::finish_with) `matches`, and counts them. Those with
    /// no name go too, as all on disk do. Responses still arriving are the caller's to drop.
    pub fn purge(&self, matches: impl Fn(&str) -> bool) -> usize {
        self.store.remove_named(matches)
    }
}

impl Pending {
    /// Names the stored response that this request would renew, so that one request does for all.
    pub fn renews(&self) -> Option<u128> {
        self.stale.as_ref().map(|((url, variant), ..)| url.wrapping_add(*variant))
    }

    /// The stored response, if `stale-while-revalidate` lets it answer while the origin is asked.
    pub fn while_revalidating(&self, now: SystemTime) -> Option<Response<Body>> {
        self.stale_by(WHILE_REVALIDATING, &self.headers, now)
    }

    /// The stored response, if `stale-if-error` lets it take the place of a 500, 502, 503 or 504.
    pub fn if_error(&self, now: SystemTime) -> Option<Response<Body>> {
        // RFC 5861 §4: "regardless of other freshness information", such as the request's.
        self.stale_by(IF_ERROR, &HeaderMap::new(), now)
    }

    /// The head of a response that is still arriving for another request, if this one would be
    /// given it once it is stored.
    pub fn follow(&self, filling: &Filling, now: SystemTime) -> Option<Response<()>> {
        let (sharing, head) = (self.cache.sharing.as_ref()?, &filling.head);
        let variant = head.variant(&self.headers);
        let mut keys = sharing.audiences(&self.headers).map(|it| it.key(self.url, variant));
        let fits = self.method.is_safe()
            && filling.is_current()
            && keys.any(|key| key == filling.key)
            && sharing.directives(head).satisfies(&self.headers, now);
        fits.then(|| head.respond((), now))
    }

    fn stale_by(
        &self,
        leave: &str,
        request: &HeaderMap,
        now: SystemTime,
    ) -> Option<Response<Body>> {
        let (_, head, body) = self.stale.as_ref()?;
        let allowed = self.cache.directives(head).satisfies_stale(leave, request, now);
        allowed.then(|| head.respond(body.clone(), now))
    }
}
