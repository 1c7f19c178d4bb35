//! Plain HTTP gets the answer to an ACME challenge, or is sent on to HTTPS.

use http::header::{CONTENT_LENGTH, LOCATION};
use http::uri::Authority;
use http::{Response, StatusCode, request};

use crate::body::{self, Body};
use crate::error::Refusal;
use crate::ranges::insert;
use crate::site::Site;

/// `port` is where HTTPS is served.
pub(crate) fn answer(
    site: &Site,
    head: &request::Parts,
    authority: &Authority,
    port: u16,
) -> Response<Body> {
    if let Some(proof) = site.acme.as_ref().and_then(|acme| acme.proof(head.uri.path())) {
        let mut response = Response::new(body::full(proof.clone()));
        response.headers_mut().insert(CONTENT_LENGTH, proof.len().into());
        return response;
    }
    // Every client knows 301, but it may turn a POST into a GET.
    let status = match head.method.is_safe() {
        true => StatusCode::MOVED_PERMANENTLY,
        false => StatusCode::PERMANENT_REDIRECT,
    };
    let port = match site
        .config
        .alt_svc_port
        .filter(|_| site.config.alt_svc_host.is_none())
        .unwrap_or(port)
    {
        443 => String::new(),
        other => format!(":{other}"),
    };
    let target = head.uri.path_and_query().map(|it| it.as_str()).filter(|it| it.starts_with('/'));
    let location = format!("https://{}{port}{}", authority.host(), target.unwrap_or("/"));
    let mut response = Refusal::new(status, "use https").response();
    insert(response.headers_mut(), LOCATION, location);
    response
}
