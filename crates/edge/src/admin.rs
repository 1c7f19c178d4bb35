//! `/metrics` and `/healthz`, over plain HTTP.

use std::convert::Infallible;
use std::sync::Arc;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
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
        _ => return Refusal::new(StatusCode::NOT_FOUND, "try /metrics or /healthz").response(),
    };
    let mut response = Response::new(body::full(text));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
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
