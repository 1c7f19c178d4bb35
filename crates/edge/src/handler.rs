//! Answers a request, whichever protocol brought it.

use std::sync::Arc;
use std::time::SystemTime;

use http::header::{ALT_SVC, CONNECTION, DATE, HOST};
use http::uri::Authority;
use http::{HeaderValue, Method, Request, Response, StatusCode, request};

use crate::body::{Body, declared_length};
use crate::error::Refusal;
use crate::metrics::{Limit, Protocol};
use crate::path::Path;
use crate::peer::Peer;
use crate::proxy::{self, Forward};
use crate::ranges;
use crate::site::Target;
use crate::state::Phase;
use crate::visit::{Outgoing, Visit};

/// `early` says that the request came in 0-RTT, and that the handshake is still incomplete.
pub(crate) async fn handle(
    peer: Arc<Peer>,
    request: Request<Body>,
    early: bool,
) -> Response<Outgoing> {
    let (mut head, body) = request.into_parts();
    let mut visit = Visit::new(peer, &head, early);
    let mut response = route(&mut visit, &mut head, body).await.unwrap_or_else(|refusal| {
        visit.error = Some(refusal.describe());
        refusal.response()
    });

    let (peer, status) = (&visit.peer, response.status());
    if head.method == Method::HEAD || matches!(status.as_u16(), 204 | 304) {
        *response.body_mut() = Body::default();
    }
    let headers = response.headers_mut();
    if let Some(alternative) = peer.alt_svc(&visit.generation.site.config) {
        headers.insert(ALT_SVC, alternative);
    }
    match peer.protocol {
        // Hyper dates the other two.
        Protocol::Http3 if !headers.contains_key(DATE) => {
            ranges::insert(headers, DATE, httpdate::fmt_http_date(SystemTime::now()));
        }
        Protocol::Http1 if peer.state.phase() == Phase::Draining && !status.is_informational() => {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        _ => {}
    }
    visit.respond(response)
}

async fn route(
    visit: &mut Visit,
    head: &mut request::Parts,
    body: Body,
) -> Result<Response<Body>, Refusal> {
    let (generation, peer) = (visit.generation.clone(), visit.peer.clone());
    let (site, limits) = (&generation.site, &generation.site.config.limits);
    if head.method == Method::CONNECT {
        return Err(Refusal::new(StatusCode::NOT_IMPLEMENTED, "this is not a forward proxy"));
    }
    if declared_length(&head.headers).is_some_and(|length| length > limits.body_size.0) {
        peer.state.metrics.limited(Limit::BodySize);
        return Err(proxy::TOO_LARGE);
    }
    if peer.memory.is_over(limits.buffer_memory.0) {
        peer.state.metrics.limited(Limit::BufferMemory);
        return Err(proxy::NO_MEMORY);
    }
    let authority = authority(head)?;
    let uri = head.uri.clone();
    let path = Path::new(uri.path())?;
    let routes = site.host(authority.host());
    let routes =
        routes.ok_or(Refusal::new(StatusCode::MISDIRECTED_REQUEST, "no such host here"))?;
    let route = routes.iter().find(|route| route.matches(&path));
    let route = route.ok_or(Refusal::new(StatusCode::NOT_FOUND, "no route for this path"))?;

    let (upstream, sharing) = match &route.target {
        Target::Files(root) => return root.serve(head, &path, route.skip),
        Target::Proxy(upstream) => (upstream, None),
        Target::Cached(upstream, sharing) => (upstream, Some(sharing)),
    };
    // Boxed, so that a request for a file doesn't pay for the size of these futures.
    let forward = Forward::new(visit, upstream, head, authority, path.raw_after(route.skip));
    match sharing {
        None => Box::pin(forward.send(body)).await,
        Some(sharing) => {
            let (result, response) = Box::pin(site.cache.serve(forward, head, body, sharing)).await;
            visit.cache = Some(result);
            response
        }
    }
}

/// The one name that routing, the cache and the origin all go by.
fn authority(head: &request::Parts) -> Result<Authority, Refusal> {
    let mut hosts = head.headers.get_all(HOST).into_iter();
    let named = match (head.uri.authority(), hosts.next(), hosts.next()) {
        (_, _, Some(_)) | (None, None, _) => None,
        (Some(authority), ..) => Some(authority.clone()),
        (None, Some(host), _) => Authority::try_from(host.as_bytes()).ok(),
    };
    // These could end a parameter of the Forwarded header, or make a list of X-Forwarded-Host.
    let plain = named.filter(|name| !name.as_str().contains(['@', ',', ';', '=']));
    plain.ok_or(Refusal::bad_request("the request needs exactly one valid Host"))
}
