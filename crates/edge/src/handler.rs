//! Answers a request, whichever protocol brought it.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use http::header::{ALT_SVC, CONNECTION, DATE, HOST, TRANSFER_ENCODING};
use http::uri::Authority;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, request};
use http_body::Body as _;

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
/// `inform` sends a 1xx ahead of the response.
/// The request is in flight from this call on, even before the future is polled.
pub(crate) fn handle(
    peer: Arc<Peer>,
    generation: Arc<Generation>,
    request: Request<Body>,
    early: bool,
    inform: impl FnMut(Response<()>),
) -> impl Future<Output = Response<Outgoing>> {
    let (head, body) = request.into_parts();
    answer(Visit::new(peer, generation, &head, early), head, body, inform)
}

async fn answer(
    mut visit: Visit,
    mut head: request::Parts,
    body: Body,
    inform: impl FnMut(Response<()>),
) -> Response<Outgoing> {
    let generation = visit.generation.clone();
    let mut later = Later::default();
    let answer = route(&generation.site, &mut visit, &mut head, body, &mut later, inform).await;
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
    let is_last = match head.method == Method::CONNECT {
        // What the client has sent for the tunnel must not be read as requests.
        true => !status.is_success(),
        // Nothing else could end such a body.
        false
            if head.version == Version::HTTP_10
                && declared_length(response.headers()).is_none() =>
        {
            !response.body().is_end_stream() || peer.state.phase() >= Phase::Draining
        }
        false => peer.state.phase() >= Phase::Draining && !status.is_informational(),
    };
    let headers = response.headers_mut();
    match peer.protocol {
        // Hyper dates HTTP/1.1.
        Protocol::Http2 | Protocol::Http3 if !headers.contains_key(DATE) => {
            ranges::insert(headers, DATE, httpdate::fmt_http_date(SystemTime::now()));
        }
        Protocol::Http1 if is_last => {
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
    mut inform: impl FnMut(Response<()>),
) -> Result<Response<Body>, Refusal> {
    let (asker, limits) = (visit.asker.clone(), &site.config.limits);
    let peer = &asker.peer;
    if head.method == Method::CONNECT {
        let opened = Box::pin(site.relay.connect(&asker, head, body)).await;
        let result = opened.as_ref().map_or_else(|failure| failure.kind, |_| "opened");
        peer.state.metrics.tunnels.get_or_create(&[("result", result)]).inc();
        return Ok(opened.unwrap_or_else(|failure| {
            visit.error = Some(failure.refusal.describe());
            failure.response()
        }));
    }
    // Any other coding would reach the origin with its name removed (RFC 9112 §6.1).
    let mut codings = head.headers.get_all(TRANSFER_ENCODING).into_iter().enumerate();
    if codings.any(|(n, coding)| n > 0 || !coding.as_bytes().eq_ignore_ascii_case(b"chunked")) {
        return Err(Refusal::new(StatusCode::NOT_IMPLEMENTED, "only chunked is understood"));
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
    let crowded = peer.place.requests.load(Relaxed) > limits.most_requests_per_address();
    if crowded && !site.config.is_front(peer.from.address) {
        peer.state.metrics.limited(Limit::RequestsPerAddress);
        return Err(Refusal::new(
            StatusCode::TOO_MANY_REQUESTS,
            "this address has too many requests in flight",
        ));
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
    // Boxed, so that a request for a file doesn't pay for the size of this future.
    let mut response = Box::pin(async {
        let Some(sharing) = sharing else { return forward.send(body).await };
        let (result, response) = Box::pin(site.cache.serve(forward, head, body, sharing)).await;
        visit.cache = Some(result);
        response
    });
    poll_fn(|cx| {
        let polled = response.as_mut().poll(cx);
        for mut interim in asker.interim.take(cx) {
            later.rules.edit_response(&mut interim, &asker);
            inform(interim);
        }
        polled
    })
    .await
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
