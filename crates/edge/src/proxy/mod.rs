//! Passes a request to an origin, and its response back, streaming both.

mod cache;
mod download;
mod headers;
mod origin;
mod upload;
mod upstream;
mod websocket;

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, request};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use tokio::time::Instant;

pub(crate) use self::cache::Cache;
use self::download::Download;
use self::origin::{Channel, Origin};
use self::upload::{Content, Monitor, Upload};
pub(crate) use self::upstream::{Upstream, watch_health};
use crate::asker::{Asker, REQUEST_ID};
use crate::body::{self, Body, declared_length};
use crate::config::Protocol;
use crate::error::Refusal;
use crate::metrics::Limit;
use crate::peer::Peer;

pub(crate) const TOO_LARGE: Refusal =
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "the request's body is over the limit");
pub(crate) const NO_MEMORY: Refusal =
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "too much is waiting to be transferred");
const UNREACHABLE: Refusal = Refusal::new(StatusCode::BAD_GATEWAY, "the origin can't be reached");
const BROKEN: Refusal = Refusal::new(StatusCode::BAD_GATEWAY, "the origin gave no valid response");
const TIMED_OUT: Refusal = Refusal::new(StatusCode::GATEWAY_TIMEOUT, "the origin took too long");

/// How often one request may be written to an origin. More would let a request that crashes its
/// server go on to crash them all.
const MAX_SENDS: usize = 2;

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
}

/// Why one try gave no response.
enum Failure {
    /// Nothing was written, and here is the body back.
    Unsent(Body),
    Sent(Refusal),
    /// The origin is not at fault, and another would do no better.
    Refused(Refusal),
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
        let tunnel = websocket::requested(head);
        let mut headers = head.headers.clone();
        headers::to_origin(&mut headers, asker, &authority);
        if tunnel.is_some() {
            websocket::mark(&mut headers);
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
        }
    }

    /// The fields that the origin is to get, and that the cache goes by.
    pub(crate) fn headers_mut(&mut self) -> &mut HeaderMap {
        &mut self.headers
    }

    /// Tries again only where that is safe: when nothing was written, or when the request is
    /// idempotent and its body is still at hand (RFC 9110 §9.2.2).
    pub(crate) async fn send(mut self, body: Body) -> Result<Response<Body>, Refusal> {
        let monitor = Monitor::new();
        let (whole, mut stream) = match self.prepare(body, &monitor).await? {
            Content::Whole(bytes) => (Some(bytes), None),
            Content::Stream(body) => (None, Some(body)),
        };
        let upstream = self.upstream.clone();
        let (mut tried, mut sends, mut failure) = (Vec::new(), 0, UNREACHABLE);
        // After a pooled connection has failed, its neighbours are suspect too.
        let mut pooled = self.tunnel.is_none();
        let began = Instant::now();
        while let Some(origin) = upstream.pick(&tried) {
            let _timed = Timed(self.asker.clone(), &origin.label, began);
            if sends + tried.len() > 0 {
                self.peer.state.metrics.retries.inc();
            }
            let reused = pooled.then(|| origin.reuse(self.peer.from.worker)).flatten();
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
            let body =
                stream.take().unwrap_or_else(|| body::full(whole.clone().unwrap_or_default()));
            let limit = upstream.settings.response_timeout.0;
            let result = tokio::select! {
                biased;
                result = self.exchange(origin, channel, body) => result,
                () = monitor.origin_silent_for(limit) => return Err(TIMED_OUT),
            };
            match result {
                Ok(response) => return Ok(response),
                Err(Failure::Refused(refusal)) => return Err(refusal),
                Err(Failure::Unsent(body)) => stream = Some(body),
                Err(Failure::Sent(refusal)) => {
                    sends += 1;
                    failure = monitor.progress().fault.take().unwrap_or(refusal);
                    if whole.is_none() || !self.method.is_idempotent() || sends == MAX_SENDS {
                        break;
                    }
                }
            }
            tried.extend(fresh.then_some(origin));
            pooled = false;
        }
        if failure.status == TOO_LARGE.status {
            self.peer.state.metrics.limited(Limit::BodySize);
        }
        Err(failure)
    }

    async fn prepare(&mut self, body: Body, monitor: &Monitor) -> Result<Content, Refusal> {
        if body.is_end_stream() && self.declared.unwrap_or(0) == 0 {
            return Ok(Content::Whole(Bytes::new()));
        }
        let limits = &self.asker.config.limits;
        let bodiless = self.method == Method::GET || self.method == Method::HEAD;
        let memory = &self.peer.memory;
        Upload::new(body, self.declared, limits, monitor.clone(), memory).settle(bodiless).await
    }

    async fn connect(&self, origin: &Origin) -> Result<Channel, Refusal> {
        let settings = &self.upstream.settings;
        let protocol = if self.tunnel.is_some() { Protocol::Http1 } else { settings.protocol };
        let error = match origin.connect(protocol, settings.connect_timeout.0).await {
            Ok(channel) => {
                origin.health().avoided_until = None;
                origin.share(self.peer.from.worker, &channel);
                return Ok(channel);
            }
            Err(error) => error,
        };
        let until = Instant::now() + settings.health_interval.0;
        if origin.health().avoided_until.replace(until).is_none() {
            (self.peer.state.report)(&format!("can't connect to origin {origin}: {error}"));
        }
        let slow = error.is::<tokio::time::error::Elapsed>();
        Err(if slow { TIMED_OUT } else { UNREACHABLE }.because(&*error))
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
            Channel::Http2(..) => uri.scheme(origin.scheme.clone()).authority(host.clone()),
        };
        let mut request = Request::builder().method(&self.method).uri(uri.build()?).body(body)?;
        *request.headers_mut() = headers;
        Ok(request)
    }

    async fn exchange(
        &mut self,
        origin: &Arc<Origin>,
        channel: Channel,
        body: Body,
    ) -> Result<Response<Body>, Failure> {
        let invalid =
            |error| Failure::Refused(Refusal::bad_request("the target is invalid").because(&error));
        let request = self.request(origin, &channel, body).map_err(invalid)?;
        let window = channel.read_ahead();
        let (result, load) = match channel {
            Channel::Http1(mut sender) => {
                let result = sender.try_send_request(request).await;
                origin.recycle(self.peer.from.worker, sender);
                (result, None)
            }
            Channel::Http2(mut sender, load) => {
                (sender.try_send_request(request).await, Some(load))
            }
        };
        let mut response = result.map_err(|mut error| match error.take_message() {
            Some(request) => Failure::Unsent(request.into_body()),
            None => Failure::Sent(BROKEN.because(error.error())),
        })?;

        let switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        let agreed = switched && websocket::is_upgrade(response.headers());
        headers::strip_hop_by_hop(response.headers_mut());
        if let Some(client) = self.tunnel.take_if(|_| agreed) {
            let origin = hyper::upgrade::on(&mut response);
            tokio::spawn(websocket::tunnel(self.peer.clone(), client, origin));
            websocket::mark(response.headers_mut());
        } else if switched {
            return Err(Failure::Sent(BROKEN));
        }
        *response.version_mut() = http::Version::default();
        let (memory, patience) = (&self.peer.memory, self.upstream.settings.response_timeout.0);
        // Requests that came all at once were let in before any of them held memory. One that
        // may have changed something must have its answer.
        let limit = self.asker.config.limits.buffer_memory.0;
        if self.method.is_safe() && !response.body().is_end_stream() && memory.is_over(limit) {
            self.peer.state.metrics.limited(Limit::BufferMemory);
            return Err(Failure::Refused(NO_MEMORY));
        }
        Ok(response.map(|body| Download::new(body, window, memory, patience, load).boxed_unsync()))
    }
}
