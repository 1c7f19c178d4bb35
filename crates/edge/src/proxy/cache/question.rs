//! A request, as the store is asked about it.

use std::sync::Arc;
use std::time::SystemTime;

use fulmar_cache::{Lookup, Sharing};
use http::header::{self, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, Uri, request};

use super::url;
use crate::proxy::Forward;

/// What makes an origin answer with less than the whole object.
pub(super) const NARROWING: [HeaderName; 4] =
    [header::RANGE, header::IF_RANGE, header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE];

#[derive(Clone)]
pub(super) struct Question {
    pub(super) uri: Uri,
    pub(super) name: Arc<str>,
    pub(super) upstream: HeaderValue,
    headers: HeaderMap,
    sharing: Sharing,
    store: fulmar_cache::Cache,
}

impl Question {
    pub(super) fn new(
        store: &fulmar_cache::Cache,
        forward: &Forward,
        head: &request::Parts,
        sharing: &Sharing,
    ) -> Option<Self> {
        let uri = Uri::builder().scheme("https").authority(forward.authority.clone());
        let uri = uri.path_and_query(head.uri.path_and_query()?.clone()).build().ok()?;
        let mut headers = forward.headers.clone();
        NARROWING.iter().for_each(|name| drop(headers.remove(name)));
        // The store's key includes Host, so a route that moves to another upstream starts empty.
        let upstream = HeaderValue::from_bytes(forward.upstream.name.as_bytes()).ok()?;
        headers.insert(HOST, upstream.clone());
        let (name, store) = (url::name(&uri).into(), store.with_sharing(sharing));
        Some(Self { uri, name, upstream, headers, sharing: sharing.clone(), store })
    }

    /// As a GET of the whole object, from which a HEAD is answered too.
    pub(super) fn look_up(&self) -> Lookup {
        self.store.lookup(&Method::GET, &self.uri, &self.headers, SystemTime::now())
    }

    /// Tells the client of the route's default lifetime, if the response has it.
    pub(super) fn announce<B>(&self, mut response: Response<B>) -> Response<B> {
        self.sharing.announce(&self.headers, &mut response);
        response
    }
}

/// The request for the whole object.
pub(super) fn whole(forward: &Forward) -> Forward {
    let mut whole = forward.clone();
    whole.method = Method::GET;
    NARROWING.iter().for_each(|name| drop(whole.headers.remove(name)));
    whole
}
