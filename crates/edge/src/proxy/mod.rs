//! Passes a request to an origin, and its response back, streaming both.

pub(crate) mod cache;
mod channel;
mod download;
mod headers;
mod health;
mod origin;
mod replay;
mod tunnel;
mod upload;
mod upstream;

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, HOST, TE, TRANSFER_ENCODING};
use http::uri::Authority;
use http::{Extensions, HeaderMap, HeaderValue, Method, Request, Response, StatusCode, request};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use tokio::time::Instant;

pub(crate) use self::cache::Cache;
pub(crate) use self::channel::MAX_FIELDS;
use self::channel::{Channel, Delivery};
use self::download::Download;
use self::origin::Origin;
use self::replay::Content;
pub(crate) use self::upload::TOO_LARGE;
use self::upload::{Monitor, Upload};
pub(crate) use self::upstream::{Upstream, watch_health};
use crate::asker::{Asker, REQUEST_ID};
use crate::body::{Body, declared_length};
use crate::config::Protocol;
use crate::error::Refusal;
use crate::metrics::Limit;
use crate::peer::Peer;

pub(crate) const NO_MEMORY: Refusal =
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "too much is waiting to be transferred");
const UNREACHABLE: Refusal = Refusal::new(StatusCode::BAD_GATEWAY, "the origin can't be reached");
const BROKEN: Refusal = Refusal::new(StatusCode::BAD_GATEWAY, "the origin gave no valid response");
const TIMED_OUT: Refusal = Refusal::new(StatusCode::GATEWAY_TIMEOUT, "the origin took too long");

/// How often one request may be written to an origin. More would let a request that crashes its
/// server go on to crash them all.
const MAX_SENDS: usize = 2;

/// How often one request may be turned away unprocessed. It is first on a new connection after the
/// first time, so more than a few mean that the origins want none.
const MAX_REFUSALS: usize = 4;

/// A request that is ready for an origin, but for its body.
#[derive(Clone)]
pub(crate) struct Forward {
    peer: Arc<Peer>,
    asker: Arc<Asker>,
    upstream: Arc<Upstream>,
    method: Method,
    authority: Authority,
    /// The path and query.
    target: String,
    headers: HeaderMap,
    declared: Option<u64>,
    tunnel: Option<OnUpgrade>,
    /// The client waits for a 100 before it sends the body.
    expects: bool,
    /// They hold the case in which an HTTP/1.1 client wrote its fields' names.
    extensions: Extensions,
}

/// Tells the log of an origin and its time, however the try ends.
struct Timed<'a>(Arc<Asker>, &'a Arc<str>, Instant);

impl Drop for Timed<'_> {
    fn drop(&mut self) {
        self.0.note_origin((self.1.clone(), self.2.elapsed()));
    }
}

impl Forward {
    pub(crate) fn new(
        asker: &Arc<Asker>,
        upstream: &Arc<Upstream>,
        head: &mut request::Parts,
        authority: Authority,
        path: &str,
    ) -> Self {
        let tunnel = tunnel::requested(head);
        let mut headers = head.headers.clone();
        headers::to_origin(&mut headers, asker, &authority);
        if tunnel.is_some() {
            tunnel::mark(&mut headers, tunnel::protocols(&head.headers));
        }
        Self {
            peer: asker.peer.clone(),
            asker: asker.clone(),
            upstream: upstream.clone(),
            method: head.method.clone(),
            authority,
            target: head
                .uri
                .query()
                .map_or_else(|| path.to_owned(), |query| format!("{path}?{query}")),
            declared: declared_length(&head.headers),
            headers,
            tunnel,
            expects: headers::has_token(&head.headers, EXPECT, "100-continue"),
            extensions: head.extensions.clone(),
        }
    }

    /// The fields that the origin is to get, and that the cache goes by.
    pub(crate) fn headers_mut(&mut self) -> &mut HeaderMap {
        &mut self.headers
    }

    /// Tries again only where that is safe, and the body is still at hand: when the origin is known
    /// not to have acted on the request, or when the request is idempotent (RFC 9110 §9.2.2).
    pub(crate) async fn send(mut self, body: Body) -> Result<Response<Body>, Refusal> {
        let monitor = Monitor::new();
        let content = self.prepare(body, &monitor).await?;
        let (upstream, worker) = (self.upstream.clone(), self.peer.from.worker);
        let (mut tried, mut sends, mut refusals, mut failure) = (Vec::new(), 0, 0, UNREACHABLE);
        let began = Instant::now();
        while let Some(origin) = upstream.pick(&tried) {
            let (_timed, asked) = (Timed(self.asker.clone(), &origin.label, began), Instant::now());
            if sends + refusals + tried.len() > 0 {
                self.peer.state.metrics.retries.inc();
            }
            // After a pooled connection has failed, its neighbours are suspect too.
            let pooled = self.tunnel.is_none() && sends + refusals == 0;
            let reused = pooled.then(|| origin.reuse(worker)).flatten();
            let fresh = reused.is_none();
            let channel = match reused {
                Some(channel) => channel,
                None => match self.connect(origin).await {
                    Ok(channel) => channel,
                    Err(refusal) => {
                        tried.push(origin);
                        failure = refusal;
                        continue;
                    }
                },
            };
            // Only HTTP/2 can turn away a request whose body has begun to leave.
            let body = content.body(matches!(channel, Channel::Http2(_)).then_some(&self.asker));
            let invalid = |error| Refusal::bad_request("the target is invalid").because(&error);
            let request = self.request(origin, &channel, body).map_err(invalid)?;
            let result = tokio::select! {
                biased;
                result = channel.send(request, self.informer()) => result,
                () = monitor.origin_silent_for(upstream.settings.response_timeout.0) => {
                    // One that a firewall has forgotten would swallow every request after this.
                    origin.retire_connections(worker);
                    self.blame_silence(origin, asked);
                    return Err(TIMED_OUT);
                }
            };
            let lost = match result {
                Ok((response, delivery)) => {
                    return self.pass_on(origin, response, delivery, monitor);
                }
                Err(lost) => lost,
            };
            let fault = monitor.progress().fault.take();
            failure = fault.unwrap_or_else(|| BROKEN.because(&*lost.cause));
            let allowed = if lost.unprocessed {
                refusals += 1;
                refusals < MAX_REFUSALS
            } else {
                sends += 1;
                tried.extend(fresh.then_some(origin));
                sends < MAX_SENDS && self.method.is_idempotent()
            };
            if !allowed || !content.rewind() {
                break;
            }
        }
        if failure.status == TOO_LARGE.status {
            self.peer.state.metrics.limited(Limit::BodySize);
        }
        Err(failure)
    }

    /// Takes up the body, and leaves at most one Content-Length, which is right.
    async fn prepare(&mut self, body: Body, monitor: &Monitor) -> Result<Content, Refusal> {
        let bodiless = !matches!(self.method, Method::POST | Method::PUT | Method::PATCH);
        let content = if body.is_end_stream() && self.declared.unwrap_or(0) == 0 {
            Content::Whole(Bytes::new())
        } else {
            if self.expects {
                self.asker.interim.push(StatusCode::CONTINUE, HeaderMap::new());
            }
            Upload::new(body, self.declared, &self.asker, monitor.clone()).settle(bodiless).await?
        };
        let stated = self.headers.remove(CONTENT_LENGTH).is_some();
        let length = match &content {
            // Many origins answer 411 to an empty POST that states no length.
            Content::Whole(bytes) if stated || !bodiless || !bytes.is_empty() => {
                Some(bytes.len() as u64)
            }
            _ => self.declared.filter(|_| stated),
        };
        self.headers.extend(length.map(|length| (CONTENT_LENGTH, length.into())));
        Ok(content)
    }

    async fn connect(&self, origin: &Origin) -> Result<Channel, Refusal> {
        let (settings, began) = (&self.upstream.settings, Instant::now());
        let protocol = if self.tunnel.is_some() { Protocol::Http1 } else { settings.protocol };
        let error = match origin.connect(protocol, settings.connect_timeout.0).await {
            Ok(channel) => {
                origin.health().connected();
                origin.share(self.peer.from.worker, &channel);
                return Ok(channel);
            }
            Err(error) => error,
        };
        if origin.health().refused(Instant::now() + settings.health_interval.0) {
            (self.peer.state.report)(&format!("can't connect to origin {origin}: {error}"));
        }
        let slow = error.is::<tokio::time::error::Elapsed>();
        if slow {
            self.blame_silence(origin, began);
        }
        Err(if slow { TIMED_OUT } else { UNREACHABLE }.because(&*error))
    }

    fn blame_silence(&self, origin: &Origin, since: Instant) {
        if self.upstream.take_out(origin, since) {
            (self.peer.state.report)(&format!("origin {origin} is down: it has stopped answering"));
        }
    }

    /// Passes on an origin's 1xx responses. A 100 is the edge's own to send.
    fn informer(&self) -> impl Fn(StatusCode, &HeaderMap) + Send + Sync + use<> {
        let asker = Arc::downgrade(&self.asker);
        move |status, fields| {
            if let Some(asker) = asker.upgrade().filter(|_| status.as_u16() > 101) {
                let mut fields = fields.clone();
                headers::to_client(&mut fields, status);
                asker.interim.push(status, fields);
            }
        }
    }

    fn request(
        &self,
        origin: &Origin,
        channel: &Channel,
        body: Body,
    ) -> http::Result<Request<Body>> {
        let preserve = self.upstream.settings.preserve_host.unwrap_or(origin.tls.is_none());
        let host = if preserve { &self.authority } else { &origin.authority };
        let base = if self.target == "*" { "" } else { &origin.base };
        let uri = http::Uri::builder().path_and_query(format!("{base}{}", self.target));
        let mut headers = self.headers.clone();
        headers.entry(REQUEST_ID).or_insert_with(|| self.asker.request_id());
        let uri = match channel {
            Channel::Http1(_) => {
                headers.insert(HOST, HeaderValue::from_str(host.as_str())?);
                if headers.contains_key(TE) {
                    headers.append(CONNECTION, HeaderValue::from_static("te"));
                }
                if !body.is_end_stream() && !headers.contains_key(CONTENT_LENGTH) {
                    headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
                }
                uri
            }
            Channel::Http2(_) => uri.scheme(origin.scheme.clone()).authority(host.clone()),
        };
        let mut request = Request::builder().method(&self.method).uri(uri.build()?).body(body)?;
        (*request.headers_mut(), *request.extensions_mut()) = (headers, self.extensions.clone());
        Ok(request)
    }

    fn pass_on(
        mut self,
        origin: &Arc<Origin>,
        mut response: Response<Body>,
        mut delivery: Delivery,
        monitor: Monitor,
    ) -> Result<Response<Body>, Refusal> {
        if origin.health().answered(Instant::now()) {
            (self.peer.state.report)(&format!("origin {origin} is up"));
        }
        if let Some(connection) = delivery.reusable.take() {
            let keep_alive = fulmar_net::wire::usable_for(response.headers());
            origin.recycle(self.peer.from.worker, connection, keep_alive);
        }
        let status = response.status();
        let switched = status == StatusCode::SWITCHING_PROTOCOLS;
        let agreed = switched.then(|| tunnel::protocols(response.headers()));
        headers::to_client(response.headers_mut(), status);
        if let Some(protocols) = agreed {
            let client = self.tunnel.take().filter(|_| !protocols.is_empty()).ok_or(BROKEN)?;
            let origin = hyper::upgrade::on(&mut response);
            tokio::spawn(tunnel::run(self.peer.clone(), client, origin));
            tunnel::mark(response.headers_mut(), protocols);
        }
        *response.version_mut() = http::Version::default();
        let (memory, patience) = (&self.peer.memory, self.upstream.settings.response_timeout.0);
        // Requests that came all at once were let in before any of them held memory. One that
        // may have changed something must have its answer.
        let limit = self.asker.config.limits.buffer_memory.0;
        if self.method.is_safe() && !response.body().is_end_stream() && memory.is_over(limit) {
            self.peer.state.metrics.limited(Limit::BufferMemory);
            return Err(NO_MEMORY);
        }
        let accepted = status.is_success().then_some(monitor);
        let download = |body| Download::new(body, delivery, accepted, memory, patience);
        Ok(response.map(|body| download(body).boxed_unsync()))
    }
}
