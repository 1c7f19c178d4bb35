//! A request's path, as the segments that routes and files are matched on.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::error::{Error, Refusal};

/// The segments of a prefix that the configuration names.
pub(crate) fn prefix(text: &str) -> Result<Vec<Vec<u8>>, Error> {
    let plain = (text.is_empty() || text.starts_with('/')) && !text.contains(['*', '?', '#']);
    let path = Path::new(text).ok().filter(|_| plain);
    let path = path.ok_or(Error::config("path must be a plain prefix that starts with /"))?;
    Ok(path.segments().map(Vec::from).collect())
}

#[derive(Debug)]
pub(crate) struct Path<'a> {
    raw: &'a str,
    /// Each segment that isn't empty, decoded, and where it ends in `raw`.
    segments: Vec<(Cow<'a, [u8]>, usize)>,
}

impl<'a> Path<'a> {
    /// Refuses `.` and `..` in any spelling that a file system or an origin might resolve, since
    /// they could lead out of the route that matched.
    pub(crate) fn new(raw: &'a str) -> Result<Self, Refusal> {
        let mut segments = Vec::new();
        let mut start = 0;
        for segment in raw.split('/') {
            let decoded = Cow::from(percent_decode_str(segment));
            let mut pieces = decoded.split(|byte| b"/\\".contains(byte));
            if decoded.contains(&0)
                || pieces.any(|p| p == b"." || p == b".." || p.starts_with(b"..;"))
            {
                return Err(Refusal::bad_request("the path has a dot segment or a NUL"));
            }
            if !segment.is_empty() {
                segments.push((decoded, start + segment.len()));
            }
            start += segment.len() + 1;
        }
        Ok(Self { raw, segments })
    }

    pub(crate) fn segments(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.segments.iter().map(|(segment, _)| &**segment)
    }

    pub(crate) fn starts_with(&self, prefix: &[Vec<u8>]) -> bool {
        self.segments().take(prefix.len()).eq(prefix)
    }

    /// The path as it was written, without its first `skip` segments.
    pub(crate) fn raw_after(&self, skip: usize) -> &'a str {
        let start = skip.checked_sub(1).and_then(|last| self.segments.get(last)).map_or(0, |s| s.1);
        Some(&self.raw[start..]).filter(|rest| !rest.is_empty()).unwrap_or("/")
    }
}

#[cfg(test)]
mod tests {
    use super::Path;

    #[test]
    fn prefixes_match_whole_decoded_segments() {
        let prefix = [b"a b".to_vec()];
        for (raw, rest) in [("/a%20b", "/"), ("//a%20b/", "/"), ("/%61%20b/c%2Fd//e", "/c%2Fd//e")]
        {
            let path = Path::new(raw).unwrap();
            assert!(path.starts_with(&prefix));
            assert_eq!((path.raw_after(0), path.raw_after(1)), (raw, rest));
        }
        for raw in ["/", "/a%20bc", "/a%20b%2Fc"] {
            assert!(!Path::new(raw).unwrap().starts_with(&prefix));
        }
    }

    #[test]
    fn dot_segments_are_refused_in_every_spelling() {
        for raw in ["/..", "/a/./b", "/%2e%2E/x", "/a%2f..%2fb", "/a%5c..", "/..;/x", "/a%00"] {
            assert!(Path::new(raw).is_err(), "{raw}");
        }
        assert!(Path::new("/.../a..b/.x").is_ok());
    }
}
