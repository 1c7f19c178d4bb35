//! Conditions and ranges (RFC 9110 §13, §14), for files and cached objects alike.

use std::ops::Range;

use http::header::{self, CONTENT_LENGTH, CONTENT_RANGE, ETAG, LAST_MODIFIED};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, request};

use crate::body::Body;
use crate::error::Refusal;

/// Cuts a whole 200 of `length` bytes down to what the request asks for.
pub(crate) fn answer(
    request: &request::Parts,
    mut whole: Response<()>,
    length: u64,
    body: impl FnOnce(Range<u64>) -> Body,
) -> Response<Body> {
    if let Some(response) = by_conditions(request, &whole) {
        return response;
    }
    let validators = Validators { asked: &request.headers, ours: whole.headers() };
    let wanted = text(&request.headers, header::RANGE)
        .filter(|_| request.method == Method::GET && length > 0 && validators.range_applies())
        .and_then(|field| parse_range(field, length));
    let range = match wanted {
        None => 0..length,
        Some(range) if range.is_empty() => {
            let refusal =
                Refusal::new(StatusCode::RANGE_NOT_SATISFIABLE, "the range is past the end");
            let mut response = refusal.response();
            insert(response.headers_mut(), CONTENT_RANGE, format!("bytes */{length}"));
            return response;
        }
        Some(range) => {
            *whole.status_mut() = StatusCode::PARTIAL_CONTENT;
            let field = format!("bytes {}-{}/{length}", range.start, range.end - 1);
            insert(whole.headers_mut(), CONTENT_RANGE, field);
            range
        }
    };
    whole.headers_mut().insert(header::ACCEPT_RANGES, HeaderValue::from_static("bytes"));
    whole.headers_mut().insert(CONTENT_LENGTH, (range.end - range.start).into());
    whole.map(|()| body(range))
}

/// The 412 or 304 that takes the place of a 200, if the request's conditions call for one.
pub(crate) fn by_conditions(
    request: &request::Parts,
    whole: &Response<()>,
) -> Option<Response<Body>> {
    let validators = Validators { asked: &request.headers, ours: whole.headers() };
    if !validators.precondition_holds() {
        let refusal = Refusal::new(StatusCode::PRECONDITION_FAILED, "the resource has changed");
        return Some(refusal.response());
    }
    validators.is_unchanged().then(|| {
        let mut response = whole.clone().map(|()| Body::default());
        *response.status_mut() = StatusCode::NOT_MODIFIED;
        for name in [CONTENT_LENGTH, header::CONTENT_TYPE, header::CONTENT_ENCODING] {
            response.headers_mut().remove(name);
        }
        response
    })
}

/// Sets a field whose text the edge has made itself.
pub(crate) fn insert(headers: &mut HeaderMap, name: HeaderName, text: String) {
    if let Ok(value) = HeaderValue::try_from(text) {
        headers.insert(name, value);
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// One range, empty if it lies past the end. Several, or a malformed one, are ignored (§14.2).
fn parse_range(field: &str, length: u64) -> Option<Range<u64>> {
    let (unit, range) = field.split_once('=').filter(|(_, range)| !range.contains(','))?;
    let (first, last) =
        range.trim().split_once('-').filter(|_| unit.eq_ignore_ascii_case("bytes"))?;
    let number = |digits: &str| {
        let numeric = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        numeric.then(|| digits.parse().unwrap_or(u64::MAX))
    };
    match (first, last) {
        ("", suffix) => Some(length.saturating_sub(number(suffix)?)..length),
        (first, "") => Some(number(first)?..length),
        (first, last) => {
            let (first, last) = (number(first)?, number(last)?);
            (first <= last).then(|| first..last.saturating_add(1).min(length))
        }
    }
}

struct Validators<'a> {
    asked: &'a HeaderMap,
    ours: &'a HeaderMap,
}

impl Validators<'_> {
    fn precondition_holds(&self) -> bool {
        let unmodified = || self.modified_after(header::IF_UNMODIFIED_SINCE).map(|after| !after);
        self.lists_our_tag(header::IF_MATCH, true).or_else(unmodified).unwrap_or(true)
    }

    fn is_unchanged(&self) -> bool {
        let unmodified = || self.modified_after(header::IF_MODIFIED_SINCE).map(|after| !after);
        self.lists_our_tag(header::IF_NONE_MATCH, false).or_else(unmodified).unwrap_or(false)
    }

    fn range_applies(&self) -> bool {
        self.asked.get(header::IF_RANGE).is_none_or(|validator| {
            let same = |name| self.ours.get(name) == Some(validator);
            !validator.as_bytes().starts_with(b"W/") && (same(ETAG) || same(LAST_MODIFIED))
        })
    }

    /// `None` if the request has no such field.
    fn lists_our_tag(&self, name: HeaderName, strong: bool) -> Option<bool> {
        let ours = text(self.ours, ETAG).filter(|tag| !(strong && tag.starts_with("W/")));
        let ours = ours.map(|tag| tag.trim_start_matches("W/"));
        let lines = self.asked.get_all(&name).into_iter().filter_map(|line| line.to_str().ok());
        let mut tags = lines.flat_map(|line| line.split(',')).map(str::trim);
        let is_ours =
            |tag: &str| ours == Some(if strong { tag } else { tag.trim_start_matches("W/") });
        self.asked.contains_key(&name).then(|| tags.any(|tag| tag == "*" || is_ours(tag)))
    }

    fn modified_after(&self, name: HeaderName) -> Option<bool> {
        let date = |headers, name| httpdate::parse_http_date(text(headers, name)?).ok();
        let asked = date(self.asked, name)?;
        Some(date(self.ours, LAST_MODIFIED)? > asked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATE: &str = "Sun, 06 Nov 1994 08:49:37 GMT";
    const EARLIER: &str = "Sat, 05 Nov 1994 08:49:37 GMT";

    #[test]
    fn conditions_and_ranges_pick_the_status_and_the_bytes() {
        type Case = (&'static [(&'static str, &'static str)], u16, Option<Range<u64>>);
        let cases: &[Case] = &[
            (&[], 200, Some(0..100)),
            (&[("range", "bytes=10-19")], 206, Some(10..20)),
            (&[("range", "Bytes=90-")], 206, Some(90..100)),
            (&[("range", "bytes=-5")], 206, Some(95..100)),
            (&[("range", "bytes=-500")], 206, Some(0..100)),
            (&[("range", "bytes=5-99999999999999999999999")], 206, Some(5..100)),
            (&[("range", "bytes=100-")], 416, None),
            (&[("range", "bytes=-0")], 416, None),
            (&[("range", "bytes=9-5")], 200, Some(0..100)),
            (&[("range", "bytes=0-1,5-6")], 200, Some(0..100)),
            (&[("range", "bytes=+1-2")], 200, Some(0..100)),
            (&[("range", "bytes=1-"), ("if-range", "\"v\"")], 206, Some(1..100)),
            (&[("range", "bytes=1-"), ("if-range", DATE)], 206, Some(1..100)),
            (&[("range", "bytes=1-"), ("if-range", "W/\"v\"")], 200, Some(0..100)),
            (&[("range", "bytes=1-"), ("if-range", "\"old\"")], 200, Some(0..100)),
            (&[("if-none-match", "\"a\", W/\"v\"")], 304, None),
            (&[("if-none-match", "\"a\""), ("if-modified-since", DATE)], 200, Some(0..100)),
            (&[("if-modified-since", DATE)], 304, None),
            (&[("if-modified-since", EARLIER)], 200, Some(0..100)),
            (&[("if-match", "W/\"v\"")], 412, None),
            (&[("if-match", "*")], 200, Some(0..100)),
            (&[("if-unmodified-since", EARLIER)], 412, None),
        ];
        for (fields, status, bytes) in cases {
            let request = fields.iter().fold(http::Request::get("/"), |r, (n, v)| r.header(*n, *v));
            let whole = Response::builder().header(ETAG, "\"v\"").header(LAST_MODIFIED, DATE);
            let mut read = None;
            let request = request.body(()).unwrap().into_parts().0;
            let response = answer(&request, whole.body(()).unwrap(), 100, |range| {
                read = Some(range);
                Body::default()
            });
            assert_eq!((response.status().as_u16(), &read), (*status, bytes), "{fields:?}");
        }
    }
}
