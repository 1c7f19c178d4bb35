//! Following a redirect (RFC 9110 §15.4).

use http::header::{self, HeaderName};
use http::{HeaderMap, Method, StatusCode, Uri};

use super::outgoing::Outgoing;
use crate::{Body, Error, ErrorKind, Origin};

/// What only the origin that the caller named may see.
const CREDENTIALS: [HeaderName; 4] =
    [header::AUTHORIZATION, header::PROXY_AUTHORIZATION, header::COOKIE, header::HOST];
const ABOUT_THE_BODY: [HeaderName; 5] = [
    header::CONTENT_LENGTH,
    header::CONTENT_TYPE,
    header::CONTENT_ENCODING,
    header::CONTENT_LANGUAGE,
    header::CONTENT_LOCATION,
];

/// Turns `request` into the next one. Returns false if the response is the caller's to see: it is
/// no redirect, or the body that it asks for again is gone.
pub(super) fn follow(
    request: &mut Outgoing,
    status: StatusCode,
    headers: &HeaderMap,
) -> Result<bool, Error> {
    let becomes_get = match status.as_u16() {
        301 | 302 => request.method == Method::POST,
        303 => request.method != Method::HEAD,
        307 | 308 => false,
        _ => return Ok(false),
    };
    let Some(location) = headers.get(header::LOCATION) else { return Ok(false) };
    if request.body.is_one_shot() && !becomes_get {
        return Ok(false);
    }
    let nowhere = |cause: &dyn std::fmt::Display| {
        Error::new(
            ErrorKind::Redirect,
            format!("cannot follow the redirect to {location:?}: {cause}"),
        )
    };
    let uri: Uri = join(&request.uri, location.as_bytes()).parse().map_err(|e| nowhere(&e))?;
    let origin = Origin::of(&uri).map_err(|error| nowhere(&error))?;
    if origin != request.origin {
        CREDENTIALS.iter().for_each(|name| drop(request.headers.remove(name)));
        let secret = request.headers.iter().filter(|(_, value)| value.is_sensitive());
        for name in secret.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            request.headers.remove(name);
        }
    }
    if becomes_get {
        ABOUT_THE_BODY.iter().for_each(|name| drop(request.headers.remove(name)));
        (request.method, request.body) = (Method::GET, Body::empty());
    }
    (request.uri, request.origin) = (uri, origin);
    Ok(true)
}

/// Resolves a reference (RFC 3986 §5.2). Spaces and non-ASCII bytes are escaped, as browsers do.
fn join(base: &Uri, reference: &[u8]) -> String {
    let mut text = String::new();
    for &byte in reference.trim_ascii().iter().take_while(|&&byte| byte != b'#') {
        match byte {
            b'"' | b'<' | b'>' | b'`' | ..=b' ' | 0x7f.. => text += &format!("%{byte:02X}"),
            _ => text.push(byte.into()),
        }
    }
    let (rest, query) = text.split_at(text.find('?').unwrap_or(text.len()));
    let (scheme, rest) = match rest.split_once(':').filter(|(scheme, _)| !scheme.contains('/')) {
        Some((scheme, rest)) if rest.starts_with("//") => (scheme, rest),
        Some(_) => return text,
        None => (base.scheme_str().unwrap_or_default(), rest),
    };
    let own = base.authority().map_or("", |authority| authority.as_str());
    let (authority, path) = match rest.strip_prefix("//") {
        Some(rest) => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            (authority, path.to_owned())
        }
        None if rest.starts_with('/') => (own, rest.to_owned()),
        None if rest.is_empty() && query.is_empty() => return base.to_string(),
        None if rest.is_empty() => (own, base.path().to_owned()),
        None => (own, format!("{}/{rest}", base.path().rsplit_once('/').unwrap_or_default().0)),
    };

    let mut kept = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(kept.pop()),
            name => kept.push(name),
        }
    }
    if path.ends_with("/.") || path.ends_with("/..") {
        kept.push("");
    }
    format!("{scheme}://{authority}/{}{query}", kept.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_resolve_against_the_request() {
        let base = "https://a/b/c/d?q".parse().unwrap();
        for (reference, expected) in [
            ("g", "https://a/b/c/g"),
            ("./g/", "https://a/b/c/g/"),
            ("/g?x=../y#top", "https://a/g?x=../y"),
            ("//other:8443", "https://other:8443/"),
            ("?y", "https://a/b/c/d?y"),
            ("#top", "https://a/b/c/d?q"),
            ("..", "https://a/b/"),
            ("../../../g", "https://a/g"),
            ("http://b/./x//y", "http://b/x//y"),
            ("/at/12:30?t=a:b", "https://a/at/12:30?t=a:b"),
            ("/a b/é", "https://a/a%20b/%C3%A9"),
            ("mailto:me", "mailto:me"),
        ] {
            assert_eq!(join(&base, reference.as_bytes()), expected);
        }
    }
}
