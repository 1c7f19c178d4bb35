//! A request that has been checked, and is ready to be routed.

use fulmar_route::RequestInfo;
use http::header::{self, HeaderName};
use http::{HeaderMap, Method, Request, Uri};

use super::caller::Caller;
use crate::{Body, Error, Options, Origin};

/// They describe one HTTP/1.1 connection, and are malformed elsewhere (RFC 9114 §4.2).
const HOP_BY_HOP: [HeaderName; 5] = [
    header::CONNECTION,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];

/// A request as the caller gave it, or as a redirect left it.
pub(super) struct Outgoing {
    pub(super) method: Method,
    pub(super) uri: Uri,
    pub(super) origin: Origin,
    pub(super) headers: HeaderMap,
    pub(super) body: Body,
}

impl Outgoing {
    pub(super) fn new(request: Request<Body>) -> Result<Self, Error> {
        let (http::request::Parts { method, uri, mut headers, .. }, body) = request.into_parts();
        // The URL is left out of the message, since it may hold a secret.
        let origin =
            Origin::of(&uri).map_err(|error| Error::invalid(format!("bad URL: {error}")))?;
        if method == Method::CONNECT {
            return Err(Error::invalid("CONNECT is not supported"));
        }
        HOP_BY_HOP.iter().for_each(|name| drop(headers.remove(name)));
        if headers.get_all(header::TE).iter().any(|value| value != "trailers") {
            headers.remove(header::TE);
        }
        let outgoing = Self { method, uri, origin, headers, body };
        outgoing.length()?;
        Ok(outgoing)
    }

    /// The body's length, if the body or the caller's `Content-Length` tells.
    pub(super) fn length(&self) -> Result<Option<u64>, Error> {
        let mut length = self.body.length();
        for value in self.headers.get_all(header::CONTENT_LENGTH) {
            let stated = value.to_str().ok().and_then(|text| text.parse().ok());
            if stated.is_none() || length.is_some_and(|length| Some(length) != stated) {
                return Err(Error::invalid(format!(
                    "Content-Length {value:?} is not the body's length"
                )));
            }
            length = stated;
        }
        Ok(length)
    }

    pub(super) fn info(&self, caller: &Caller, options: &Options) -> RequestInfo {
        RequestInfo {
            origin: self.origin.clone(),
            scope: caller.dialer.scope,
            method: self.method.clone(),
            has_body: !self.body.is_empty(),
            one_shot: self.body.is_one_shot(),
            may_expire: self.uri.query().is_some()
                || self.headers.contains_key(http::header::AUTHORIZATION),
            retry: options.retry,
            tcp_only: options.tcp_only,
        }
    }

    pub(super) fn head(&self, length: Option<u64>) -> Request<()> {
        let mut head = Request::new(());
        (*head.method_mut(), *head.uri_mut()) = (self.method.clone(), self.uri.clone());
        *head.headers_mut() = self.headers.clone();
        let expects_body = [Method::POST, Method::PUT, Method::PATCH].contains(&self.method);
        if let Some(length) = length.filter(|&length| length > 0 || expects_body) {
            head.headers_mut().insert(header::CONTENT_LENGTH, length.into());
        }
        head
    }

    /// Asks for gzip, unless the caller or the host's stack deals with codings.
    #[cfg(feature = "gzip")]
    pub(super) fn ask_for_gzip(&mut self, caller: &Caller) -> bool {
        let theirs =
            [header::ACCEPT_ENCODING, header::RANGE].iter().any(|n| self.headers.contains_key(n));
        let ours = !theirs && !caller.dialer.settings.host_tcp;
        if ours {
            self.headers.insert(header::ACCEPT_ENCODING, http::HeaderValue::from_static("gzip"));
        }
        ours
    }
}
