//! Going on with a body from where it stopped, without ever joining two versions of it.

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, ETAG, IF_RANGE, RANGE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

/// The part of one version of a resource that is still wanted.
#[derive(Debug, Clone, PartialEq)]
pub struct Resume {
    first: u64,
    last: Option<u64>,
    etag: HeaderValue,
}

impl Resume {
    /// Sets `Range` and `If-Range`, in place of any that the request had.
    pub fn apply(&self, headers: &mut HeaderMap) {
        let last = self.last.map(|last| last.to_string()).unwrap_or_default();
        let range = HeaderValue::try_from(format!("bytes={}-{last}", self.first));
        headers.insert(RANGE, range.expect("digits are a valid header value"));
        headers.insert(IF_RANGE, self.etag.clone());
    }

    /// The first `bytes` of this part. `bytes` is not zero.
    pub(crate) fn limited(mut self, bytes: u64) -> Self {
        let limit = self.first.saturating_add(bytes - 1);
        self.last = Some(self.last.map_or(limit, |last| last.min(limit)));
        self
    }
}

/// Which bytes of which version a response to a GET holds.
#[derive(Debug, Clone)]
pub(crate) struct Version {
    etag: HeaderValue,
    encoding: Vec<HeaderValue>,
    first: u64,
    /// Set for a 206.
    last: Option<u64>,
    /// The length of the whole resource.
    total: Option<u64>,
}

impl Version {
    /// `None` unless the response has a strong validator and is one run of bytes.
    ///
    /// A date never serves: two versions can share one (RFC 9110 §8.8.2.2).
    pub(crate) fn of(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        let etag =
            only(headers, ETAG).filter(|etag| matches!(etag.as_bytes(), [b'"', .., b'"']))?;
        let (first, last, total) = match status {
            StatusCode::OK => (0, None, content_length(headers)),
            StatusCode::PARTIAL_CONTENT => content_range(only(headers, CONTENT_RANGE)?)?,
            _ => return None,
        };
        let encoding = headers.get_all(CONTENT_ENCODING).iter().cloned().collect();
        Some(Self { etag: etag.clone(), encoding, first, last, total })
    }

    /// The length of this response's body.
    pub(crate) fn length(&self) -> Option<u64> {
        self.last.map(|last| last - self.first + 1).or(self.total)
    }

    /// What is left after `received` bytes.
    pub(crate) fn rest(&self, received: u64) -> Resume {
        Resume {
            first: self.first.saturating_add(received),
            last: self.last,
            etag: self.etag.clone(),
        }
    }

    /// If `next` goes on from `received` bytes of this response, how many of its bytes to skip.
    pub(crate) fn joins(&self, received: u64, next: &Self) -> Option<u64> {
        let same_total = self.total.zip(next.total).is_none_or(|(ours, theirs)| ours == theirs);
        let end = |version: &Self| version.last.or(version.total?.checked_sub(1));
        let same_end = match (end(self), next.last) {
            (Some(ours), _) => {
                end(next).or(self.total.and_then(|n| n.checked_sub(1))) == Some(ours)
            }
            // With no length of our own, only a part that runs to the end will do.
            (None, Some(last)) => next.total == Some(last + 1),
            (None, None) => true,
        };
        let same = self.etag == next.etag && self.encoding == next.encoding;
        let skip = self.first.checked_add(received)?.checked_sub(next.first)?;
        (same && same_total && same_end).then_some(skip)
    }
}

pub(crate) fn content_length(headers: &HeaderMap) -> Option<u64> {
    only(headers, CONTENT_LENGTH)?.to_str().ok()?.trim().parse().ok()
}

fn only(headers: &HeaderMap, name: HeaderName) -> Option<&HeaderValue> {
    let mut values = headers.get_all(name).into_iter();
    values.next().filter(|_| values.next().is_none())
}

/// `bytes first-last/total` (RFC 9110 §14.4).
fn content_range(value: &HeaderValue) -> Option<(u64, Option<u64>, Option<u64>)> {
    let (unit, rest) = value.to_str().ok()?.split_once(' ')?;
    let (range, total) = rest.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
    let total = if total == "*" { None } else { Some(total.parse().ok()?) };
    let valid = first <= last && last < total.unwrap_or(u64::MAX);
    (valid && unit.eq_ignore_ascii_case("bytes")).then_some((first, Some(last), total))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `"200 etag=\"a\"|content-length=5"`.
    fn version(text: &str) -> Option<Version> {
        let (status, fields) = text.split_once(' ').unwrap();
        let mut headers = HeaderMap::new();
        for (name, value) in fields.split('|').filter_map(|field| field.split_once('=')) {
            headers.append(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        }
        Version::of(status.parse().unwrap(), &headers)
    }

    #[test]
    fn only_a_strong_etag_on_one_run_of_bytes_can_be_resumed() {
        for text in [
            r#"200 etag=W/"a""#,
            "200 etag=a",
            "200 last-modified=Mon, 01 Jan 2024 00:00:00 GMT",
            r#"200 etag="a"|etag="b""#,
            r#"404 etag="a""#,
            r#"206 etag="a"|content-type=multipart/byteranges"#,
            r#"206 etag="a"|content-range=bytes 5-4/10"#,
            r#"206 etag="a"|content-range=bytes 5-10/10"#,
        ] {
            assert!(version(text).is_none(), "{text}");
        }
    }

    #[test]
    fn only_the_rest_of_the_same_version_is_joined() {
        let whole = r#"200 etag="a"|content-length=100"#;
        let part = r#"206 etag="a"|content-range=bytes 10-59/100"#;
        let unsized_ = r#"200 etag="a""#;
        for (first, next, skip) in [
            (whole, r#"206 etag="a"|content-range=bytes 40-99/100"#, Some(0)),
            (whole, r#"206 etag="a"|content-range=bytes 32-99/*"#, Some(8)),
            (whole, whole, Some(40)),
            (whole, unsized_, Some(40)),
            (whole, r#"206 etag="b"|content-range=bytes 40-99/100"#, None),
            (whole, r#"206 etag="a"|content-range=bytes 41-99/100"#, None),
            (whole, r#"206 etag="a"|content-range=bytes 40-98/100"#, None),
            (whole, r#"206 etag="a"|content-range=bytes 40-99/101"#, None),
            (whole, r#"206 etag="a"|content-range=bytes 40-99/100|content-encoding=gzip"#, None),
            (part, r#"206 etag="a"|content-range=bytes 50-59/100"#, Some(0)),
            (part, whole, None),
            (unsized_, r#"206 etag="a"|content-range=bytes 40-99/100"#, Some(0)),
            (unsized_, r#"206 etag="a"|content-range=bytes 40-59/100"#, None),
            (unsized_, r#"206 etag="a"|content-range=bytes 40-99/*"#, None),
        ] {
            let joined = version(first).unwrap().joins(40, &version(next).unwrap());
            assert_eq!(joined, skip, "{first} then {next}");
        }
    }

    #[test]
    fn the_rest_of_a_callers_own_range_stays_within_it() {
        let part = version(r#"206 etag="a"|content-range=bytes 10-59/100"#).unwrap();
        let mut headers = HeaderMap::new();
        part.rest(40).apply(&mut headers);
        assert_eq!(
            (&headers[RANGE], &headers[IF_RANGE]),
            (&"bytes=50-59".parse().unwrap(), &part.etag)
        );
    }
}
