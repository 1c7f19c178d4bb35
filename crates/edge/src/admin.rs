//! `/metrics`, `/healthz` and `/cache`, over plain HTTP.

use std::convert::Infallible;
use std::sync::Arc;

use http::header::{ALLOW, CONTENT_TYPE, ORIGIN};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use percent_encoding::percent_decode_str;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::body::{self, Body};
use crate::error::Refusal;
use crate::generation::Live;
use crate::listen::ACCEPT_PAUSE;
use crate::state::Phase;

/// Scrapers and balancers are few.
const MAX_CONNECTIONS: usize = 256;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const PURGING: &str =
    "purge with DELETE /cache?url=https://HOST/PATH or DELETE /cache?prefix=https://HOST/PATH";

pub(crate) async fn serve(live: Arc<Live>, listener: TcpListener) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() < MAX_CONNECTIONS {
            let live = live.clone();
            let service = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(answer(&live, &request)))
            });
            let mut http = http1::Builder::new();
            connections.spawn(
                http.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service),
            );
        }
    }
}

fn answer<B>(live: &Live, request: &Request<B>) -> Response<Body> {
    let (kind, text) = match request.uri().path() {
        "/metrics" => (OPEN_METRICS, metrics(live)),
        "/healthz" if live.state.phase() == Phase::Serving => ("text/plain", "ok\n".to_owned()),
        "/healthz" => return Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "draining").response(),
        "/cache" if request.method() != Method::DELETE => {
            let mut response = Refusal::new(StatusCode::METHOD_NOT_ALLOWED, PURGING).response();
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("DELETE"));
            return response;
        }
        "/cache" => match purge(live, request) {
            Ok(count) => ("application/json", format!("{{\"purged\":{count}}}\n")),
            Err(refusal) => return refusal.response(),
        },
        _ => {
            return Refusal::new(StatusCode::NOT_FOUND, "try /metrics, /healthz or /cache")
                .response();
        }
    };
    let mut response = Response::new(body::full(text));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

fn purge<B>(live: &Live, request: &Request<B>) -> Result<usize, Refusal> {
    // A page on another site can't send DELETE without a preflight, which fails. One that has
    // pointed its own name at this port can, and its browser then adds this field.
    if request.headers().contains_key(ORIGIN) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "a web page may not purge the cache"));
    }
    let (key, value) = request.uri().query().and_then(|it| it.split_once('=')).unwrap_or_default();
    // The URL is the whole rest of the query, so that it can be pasted with its own.
    let text = match value.contains("://") {
        true => value.into(),
        false => percent_decode_str(value).decode_utf8_lossy(),
    };
    let url = text.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("https"));
    let cache = &live.current().site.cache;
    match (key, url) {
        (_, Some(url)) if url.host().is_some_and(|host| host.contains('*')) => {
            Err(Refusal::bad_request("name one host, with no wildcard"))
        }
        ("url", Some(url)) => Ok(cache.purge(&url, |name, wanted| name == wanted)),
        ("prefix", Some(url)) => Ok(cache.purge(&url, |name, wanted| name.starts_with(wanted))),
        _ => Err(Refusal::bad_request(PURGING)),
    }
}

fn metrics(live: &Live) -> String {
    let (site, metrics) = (&live.current().site, &live.state.metrics);
    metrics.buffer_bytes.set(live.state.memory.used());
    metrics.cache_bytes.set(site.cache.size());
    metrics.origins.clear();
    for origin in site.upstreams.values().flat_map(|upstream| upstream.origins()) {
        metrics.origins.get_or_create(&[("origin", origin.to_string())]).set(origin.is_up().into());
    }
    metrics.certificates.clear();
    for identity in &site.identities {
        let label = [("host", identity.label.clone())];
        metrics.certificates.get_or_create(&label).set(identity.days_left());
    }
    metrics.encode()
}
