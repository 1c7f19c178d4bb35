//! A caller's request from start to end: checks, redirects, and one [`Exchange`] for each hop.

mod exchange;
#[cfg(feature = "gzip")]
mod gzip;
mod patience;
mod redirect;
mod response;
mod staged;

use std::future::poll_fn;
use std::sync::{Arc, Weak};

use fulmar_route::{RequestId, RequestInfo};
use http::header::{self, HeaderName};
use http::{HeaderMap, Method, Request, Response, Uri};

pub(crate) use self::exchange::Exchange;
use self::exchange::Step;
use self::patience::Patience;
pub use self::response::{Peer, ResponseBody};
pub use self::staged::{Route, Staged};
use crate::dialer::Dialer;
use crate::driver::Core;
use crate::host::Started;
use crate::{Body, Client, Error, ErrorKind, Options, Origin};

/// They describe one HTTP/1.1 connection, and are malformed elsewhere (RFC 9114 §4.2).
const HOP_BY_HOP: [HeaderName; 5] = [
    header::CONNECTION,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];

/// A request as the caller gave it, or as a redirect left it.
struct Outgoing {
    method: Method,
    uri: Uri,
    origin: Origin,
    headers: HeaderMap,
    body: Body,
}

impl Outgoing {
    fn new(request: Request<Body>) -> Result<Self, Error> {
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
    fn length(&self) -> Result<Option<u64>, Error> {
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

    fn info(&self, client: &Client, options: &Options) -> RequestInfo {
        RequestInfo {
            origin: self.origin.clone(),
            scope: client.dialer.scope,
            method: self.method.clone(),
            has_body: !self.body.is_empty(),
            one_shot: self.body.is_one_shot(),
            retry: options.retry,
        }
    }

    fn head(&self, length: Option<u64>) -> Request<()> {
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
    fn ask_for_gzip(&mut self, client: &Client) -> bool {
        let theirs =
            [header::ACCEPT_ENCODING, header::RANGE].iter().any(|n| self.headers.contains_key(n));
        let ours = !theirs && !client.core.settings.host_tcp;
        if ours {
            self.headers.insert(header::ACCEPT_ENCODING, http::HeaderValue::from_static("gzip"));
        }
        ours
    }
}

pub(crate) async fn start(
    client: &Client,
    request: Request<Body>,
    options: Options,
) -> Result<Started, Error> {
    let mut request = Outgoing::new(request)?;
    #[cfg(feature = "gzip")]
    let gzip = options.gzip && request.ask_for_gzip(client);
    let patience = Patience::new(&options);
    let mut redirects = 0;
    loop {
        let mut exchange = Exchange::submit(client, &request, &options, patience.for_next_hop())?;
        let mut head = match poll_fn(|cx| exchange.poll(cx)).await? {
            Step::Head(head) => head,
            Step::Tcp(dispatch) => return Ok(Started::Tcp(exchange.hand_over(&dispatch))),
            Step::Data(_) | Step::End => unreachable!("an exchange yields its head first"),
        };
        let redirected = match options.max_redirects {
            0 => Ok(false),
            limit => {
                redirect::follow(&mut request, head.status, &head.headers).and_then(|follows| {
                    let message = || format!("gave up after {limit} redirects");
                    match follows && redirects == limit {
                        true => Err(Error::new(ErrorKind::Redirect, message())),
                        false => Ok(follows),
                    }
                })
            }
        };
        if redirected.inspect_err(|error| exchange.end(Some(error.kind())))? {
            redirects += 1;
            exchange.leave().await;
            continue;
        }
        head.extensions.insert(request.uri);
        let body = ResponseBody::new(exchange);
        #[cfg(feature = "gzip")]
        let body =
            body.decoded_by(gzip.then(|| gzip::Decoder::for_response(&mut head.headers)).flatten());
        return Ok(Started::Response(Response::from_parts(head, body)));
    }
}

pub(crate) async fn preconnect(client: &Client, uri: Uri) -> Result<(), Error> {
    let mut request = Request::new(Body::empty());
    *request.uri_mut() = uri;
    let mut exchange = Exchange::preconnect(client, &Outgoing::new(request)?.origin)?;
    poll_fn(|cx| exchange.poll(cx)).await.map(drop)
}

/// Runs a request that only measures TCP.
pub(crate) async fn shadow(
    core: Weak<Core>,
    id: RequestId,
    head: Arc<Request<()>>,
    dialer: Arc<Dialer>,
) {
    let Some(core) = core.upgrade() else { return };
    let stack = dialer.stack.clone();
    let mut exchange = Exchange::unrecorded(Client { core, dialer }, id, head);
    loop {
        match (poll_fn(|cx| exchange.poll(cx)).await, &stack) {
            (Ok(Step::Head(_) | Step::Data(_)), _) => {}
            (Ok(Step::Tcp(dispatch)), Some(stack)) => {
                return stack.measure(exchange.hand_over(&dispatch));
            }
            _ => return,
        }
    }
}
