//! Field sections to and from `http` types, with the rules for a well-formed message (RFC 9114 §4).

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST, TE};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, Version,
};

use crate::error::{Error, Violation};
use crate::{frame, qpack};

/// Why a message can't be read further.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Fault {
    /// More of it has to arrive.
    Blocked,
    /// The request is lost.
    Stream(Error),
    /// The connection is lost.
    Connection(Violation),
}

impl From<Violation> for Fault {
    fn from(violation: Violation) -> Self {
        Self::Connection(violation)
    }
}

pub(crate) fn malformed(reason: &'static str) -> Fault {
    Fault::Stream(Error::Malformed(reason))
}

/// Whether a field belongs to an HTTP/1.1 connection, and so may not appear in HTTP/3 (§4.2).
fn is_connection_specific(name: &HeaderName, value: &HeaderValue) -> bool {
    match name.as_str() {
        "connection" | "keep-alive" | "proxy-connection" | "transfer-encoding" | "upgrade" => true,
        _ => name == TE && !value.as_bytes().eq_ignore_ascii_case(b"trailers"),
    }
}

/// Decodes a section into the values of the pseudo-headers named, and the other fields.
fn decode<const N: usize>(
    section: &[u8],
    limit: u64,
    pseudo_names: [&str; N],
) -> Result<([Option<Bytes>; N], HeaderMap), Fault> {
    let too_large = Fault::Stream(Error::FieldsTooLarge(limit));
    let mut decoder = qpack::Decoder::new(section)?;
    let mut pseudo = [const { None }; N];
    let mut headers = HeaderMap::new();
    let mut size = 0;
    while let Some(field) = decoder.next_field()? {
        size += qpack::field_size(field.name, field.value);
        if size > limit {
            return Err(too_large);
        }
        if field.name.starts_with(b":") {
            let place = pseudo_names.iter().position(|name| name.as_bytes() == field.name);
            let slot =
                &mut pseudo[place.ok_or(malformed("a pseudo-header that doesn't belong"))?];
            if !headers.is_empty() {
                return Err(malformed("a pseudo-header after a regular field"));
            }
            if slot.replace(Bytes::copy_from_slice(field.value)).is_some() {
                return Err(malformed("a repeated pseudo-header"));
            }
            continue;
        }
        let name = HeaderName::from_bytes(field.name)
            .ok()
            .filter(|name| name.as_str().as_bytes() == field.name)
            .ok_or(malformed("a field name that isn't a lower-case token"))?;
        let mut value = HeaderValue::from_bytes(field.value)
            .map_err(|_| malformed("a control character in a field value"))?;
        if is_connection_specific(&name, &value) {
            return Err(malformed("a connection-specific field"));
        }
        value.set_sensitive(field.sensitive);
        headers.try_append(name, value).map_err(|_| too_large)?;
    }
    Ok((pseudo, headers))
}

pub(crate) type DecodeRequest = fn(&[u8], u64) -> Result<Request<()>, Fault>;

pub(crate) fn decode_request(section: &[u8], limit: u64) -> Result<Request<()>, Fault> {
    let ([method, scheme, authority, path], headers) =
        decode(section, limit, [":method", ":scheme", ":authority", ":path"])?;
    let method = method.and_then(|method| Method::from_bytes(&method).ok());
    let method = method.ok_or(malformed("a missing or invalid :method"))?;

    let mut target = http::uri::Parts::default();
    target.authority = Some(request_authority(authority, &headers)?);
    match (method == Method::CONNECT, scheme, path) {
        (true, None, None) => {}
        (true, ..) => return Err(malformed("CONNECT with :scheme or :path")),
        (false, Some(scheme), Some(path)) => {
            let scheme = Scheme::try_from(&scheme[..]).ok().filter(|_| !scheme.is_empty());
            target.scheme = Some(scheme.ok_or(malformed("an invalid :scheme"))?);
            let rooted = path.starts_with(b"/") || (path == "*" && method == Method::OPTIONS);
            // The parser would drop a fragment unseen.
            let path = (rooted && !path.contains(&b'#')).then_some(path);
            let path = path.and_then(|path| PathAndQuery::from_maybe_shared(path).ok());
            target.path_and_query = Some(path.ok_or(malformed("an invalid :path"))?);
        }
        (false, ..) => return Err(malformed("a missing :scheme or :path")),
    }

    let mut request = Request::new(());
    *request.uri_mut() = Uri::from_parts(target).map_err(|_| malformed("an invalid target"))?;
    *request.method_mut() = method;
    *request.version_mut() = Version::HTTP_3;
    *request.headers_mut() = headers;
    Ok(request)
}

/// The authority from `:authority` or Host, which must agree (§4.3.1).
fn request_authority(pseudo: Option<Bytes>, headers: &HeaderMap) -> Result<Authority, Fault> {
    let mut hosts = headers.get_all(HOST).into_iter().map(HeaderValue::as_bytes);
    let named = match (pseudo, hosts.next(), hosts.next()) {
        (_, _, Some(_)) => return Err(malformed("more than one Host")),
        (None, None, _) => return Err(malformed("neither :authority nor Host")),
        (Some(pseudo), Some(host), _) if !pseudo.eq_ignore_ascii_case(host) => {
            return Err(malformed(":authority and Host differ"));
        }
        (Some(pseudo), ..) => pseudo,
        (None, Some(host), _) => Bytes::copy_from_slice(host),
    };
    Authority::from_maybe_shared(named)
        .ok()
        .filter(|authority| !authority.as_str().contains('@'))
        .ok_or(malformed("an invalid authority"))
}

pub(crate) fn decode_response(section: &[u8], limit: u64) -> Result<Response<()>, Fault> {
    let ([status], headers) = decode(section, limit, [":status"])?;
    let mut response = Response::new(());
    *response.status_mut() = status
        .and_then(|status| StatusCode::from_bytes(&status).ok())
        .filter(|&status| status != StatusCode::SWITCHING_PROTOCOLS)
        .ok_or(malformed("a missing or invalid :status"))?;
    *response.version_mut() = Version::HTTP_3;
    *response.headers_mut() = headers;
    Ok(response)
}

pub(crate) fn decode_trailers(section: &[u8], limit: u64) -> Result<HeaderMap, Fault> {
    decode(section, limit, []).map(|([], trailers)| trailers)
}

/// The declared length. It may be repeated only with the same value (RFC 9110 §8.6).
pub(crate) fn content_length(headers: &HeaderMap) -> Result<Option<u64>, Fault> {
    let mut declared = None;
    for value in headers.get_all(CONTENT_LENGTH) {
        let digits = value.to_str().ok().filter(|text| !text.starts_with('+'));
        let length = digits.and_then(|digits| digits.parse::<u64>().ok());
        if length.is_none() || declared.is_some_and(|first| Some(first) != length) {
            return Err(malformed("an invalid Content-Length"));
        }
        declared = length;
    }
    Ok(declared)
}

/// A HEADERS frame, without the fields that HTTP/3 forbids. `limit` is the peer's.
pub(crate) fn encode(
    pseudo: &[(&str, &str)],
    headers: &HeaderMap,
    limit: u64,
) -> Result<Bytes, Error> {
    let has_authority = pseudo.iter().any(|(name, _)| *name == ":authority");
    let pseudo = pseudo.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes(), false));
    let regular = headers
        .iter()
        .filter(|(name, value)| !is_connection_specific(name, value))
        .filter(|(name, _)| !(has_authority && *name == HOST))
        .map(|(name, value)| (name.as_str().as_bytes(), value.as_bytes(), value.is_sensitive()));

    let mut section = Vec::with_capacity(256);
    section.extend_from_slice(&qpack::PREFIX);
    let mut size = 0;
    for (name, value, sensitive) in pseudo.chain(regular) {
        size += qpack::field_size(name, value);
        qpack::encode_field(&mut section, name, value.trim_ascii(), sensitive);
    }
    if size > limit {
        return Err(Error::FieldsTooLarge(limit));
    }
    Ok(frame::whole(frame::HEADERS, &section))
}

/// A Host header takes the place of the URI's authority, as it does in curl.
pub(crate) fn encode_request(request: &Request<()>, limit: u64) -> Result<Bytes, Error> {
    let (uri, headers) = (request.uri(), request.headers());
    let authority = match headers.get(HOST) {
        Some(host) => host.to_str().ok(),
        None => uri.authority().and_then(|authority| authority.as_str().rsplit('@').next()),
    };
    let authority = authority.ok_or(Error::Invalid("the request names no host"))?;
    let path = match uri.query() {
        Some(query) => &format!("{}?{query}", uri.path()),
        None => uri.path(),
    };
    let pseudo = [
        (":method", request.method().as_str()),
        (":authority", authority),
        (":scheme", uri.scheme_str().unwrap_or("https")),
        (":path", if path.is_empty() { "/" } else { path }),
    ];
    encode(if request.method() == Method::CONNECT { &pseudo[..2] } else { &pseudo }, headers, limit)
}
