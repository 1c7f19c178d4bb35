//! Answers a request, whichever protocol brought it.

use std::sync::Arc;
use std::time::SystemTime;

use http::header::{ALT_SVC, CONNECTION, DATE, HOST};
use http::uri::Authority;
use http::{HeaderValue, Method, Request, Response, StatusCode, request};

use crate::body::{Body, declared_length};
use crate::encoding::Accepted;
use crate::error::Refusal;
use crate::generation::Generation;
use crate::metrics::{Limit, Protocol};
use crate::path::Path;
use crate::peer::Peer;
use crate::proxy::{self, Forward};
use crate::route::Target;
use crate::rules::Matched;
use crate::site::Site;
use crate::state::Phase;
use crate::visit::{Outgoing, Visit};
use crate::{plain, ranges};

/// `early` says that the request came in 0-RTT, and that the handshake is still incomplete.
pub(crate) async fn handle(
    peer: Arc<Peer>,
    generation: Arc<Generation>,
    request: Request<Body>,
    early: bool,
) -> Response<Outgoing> {
    let (mut head, body) = request.into_parts();
    let mut visit = Visit::new(peer, generation.clone(), &head, early);
    let mut later = Later::default();
    let answer = route(&generation.site, &mut visit, &mut head, body, &mut later).await;
    let mut response = answer.unwrap_or_else(|refusal| {
        visit.error = Some(refusal.describe());
        refusal.response()
    });

    let (asker, status) = (&*visit.asker, response.status());
    if head.method == Method::HEAD || matches!(status.as_u16(), 204 | 304) {
        *response.body_mut() = Body::default();
    }
    let peer = &asker.peer;
    if let Some(alternative) = peer.alt_svc(&asker.config).filter(|_| !peer.from.plain) {
        response.headers_mut().insert(ALT_SVC, alternative);
    }
    later.rules.edit_response(&mut response, asker);
    if let Some(accepted) = later.compression {
        accepted.apply(&mut response, asker);
    }
    let headers = response.headers_mut();
    match peer.protocol {
        // Hyper dates the other two.
        Protocol::Http3 if !headers.contains_key(DATE) => {
            ranges::insert(headers, DATE, httpdate::fmt_http_date(SystemTime::now()));
        }
        Protocol::Http1 if peer.state.phase() >= Phase::Draining && !status.is_informational() => {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        _ => {}
    }
    visit.respond(response)
}

/// What routing leaves to be done to the response, even if that is a refusal.
#[derive(Default)]
struct Later<'a> {
    rules: Matched<'a>,
    compression: Option<Accepted>,
}

async fn route<'a>(
    site: &'a Site,
    visit: &mut Visit,
    head: &mut request::Parts,
    body: Body,
    later: &mut Later<'a>,
) -> Result<Response<Body>, Refusal> {
    let (asker, limits) = (visit.asker.clone(), &site.config.limits);
    let peer = &asker.peer;
    if head.method == Method::CONNECT {
        return Err(Refusal::new(StatusCode::NOT_IMPLEMENTED, "this is not a forward proxy"));
    }
    let authority = authority(head)?;
    let uri = head.uri.clone();
    let path = Path::new(uri.path())?;
    let routes = site.host(authority.host());
    let routes =
        routes.ok_or(Refusal::new(StatusCode::MISDIRECTED_REQUEST, "no such host here"))?;
    if peer.from.plain {
        return Ok(plain::answer(site, head, &authority, peer.from.port));
    }
    later.rules = site.rules.find(authority.host(), &path, &head.headers);
    let route = routes.iter().find(|route| route.matches(&path));
    let route = route.ok_or(Refusal::new(StatusCode::NOT_FOUND, "no route for this path"))?;
    visit.route = Some(route.requests.clone());
    if declared_length(&head.headers).is_some_and(|length| length > limits.body_size.0) {
        peer.state.metrics.limited(Limit::BodySize);
        return Err(proxy::TOO_LARGE);
    }
    if peer.memory.is_over(limits.buffer_memory.0) {
        peer.state.metrics.limited(Limit::BufferMemory);
        return Err(proxy::NO_MEMORY);
    }
    later.compression =
        route.compress.unwrap_or(site.config.compress).then(|| Accepted::read(head));

    let (upstream, sharing) = match &route.target {
        Target::Files(root) => return root.serve(head, &path, route.skip),
        Target::Proxy(upstream) => (upstream, None),
        Target::Cached(upstream, sharing) => (upstream, Some(sharing)),
    };
    let mut forward = Forward::new(&asker, upstream, head, authority, path.raw_after(route.skip));
    later.rules.edit_request(forward.headers_mut(), &asker);
    // Boxed, so that a request for a file doesn't pay for the size of these futures.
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
