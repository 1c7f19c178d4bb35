//! URLs, as a purge or an unsafe request names them.

use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;

/// The host, path and query. It is the same for every port and every way to escape a character,
/// so that a purge misses no spelling. It only groups entries, and never selects one.
pub(crate) fn name(url: &Uri) -> String {
    let host = url.host().unwrap_or_default().trim_end_matches('.').to_ascii_lowercase();
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let target = format!("{}{query}", url.path());
    host + &percent_decode_str(&target).decode_utf8_lossy()
}

/// Where `reference` leads from `base` (RFC 3986 §5.2), unless that is another origin.
pub(crate) fn within_origin(base: &Uri, reference: &HeaderValue) -> Option<Uri> {
    let reference = reference.to_str().ok()?.split('#').next()?;
    let (path, query) = reference.split_at(reference.find('?').unwrap_or(reference.len()));
    let has_scheme = path.split('/').next()?.contains(':');
    let path = if has_scheme || path.starts_with("//") {
        let other: Uri =
            format!("{}{path}", if has_scheme { "" } else { "https:" }).parse().ok()?;
        let same = other.scheme() == base.scheme()
            && other.host()?.eq_ignore_ascii_case(base.host()?)
            && other.port_u16().unwrap_or(443) == base.port_u16().unwrap_or(443);
        same.then(|| other.path().to_owned())?
    } else if path.starts_with('/') {
        path.to_owned()
    } else if !path.is_empty() {
        format!("{}/{path}", base.path().rsplit_once('/')?.0)
    } else if query.is_empty() {
        return Some(base.clone());
    } else {
        base.path().to_owned()
    };
    let mut parts = base.clone().into_parts();
    parts.path_and_query = Some((without_dots(&path) + query).parse().ok()?);
    Uri::from_parts(parts).ok()
}

fn without_dots(path: &str) -> String {
    let mut kept = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    if path.ends_with("/.") || path.ends_with("/..") {
        kept.push("");
    }
    format!("/{}", kept.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_is_resolved_within_its_origin_only() {
        let base = Uri::from_static("https://a/b/c/d?q");
        for (reference, target) in [
            ("g", Some("/b/c/g")),
            ("./g/?y/../x#s", Some("/b/c/g/?y/../x")),
            ("?y", Some("/b/c/d?y")),
            ("#s", Some("/b/c/d?q")),
            ("..", Some("/b/")),
            ("../../../g:h", Some("/g:h")),
            ("/g//h", Some("/g//h")),
            ("//a", Some("/")),
            ("HTTPS://A:443/x/../g?y", Some("/g?y")),
            ("//b/g", None),
            ("http://a/g", None),
            ("https://a:8443/g", None),
            ("https://a@b/g", None),
            ("mailto:a", None),
            ("/a b", None),
        ] {
            let found = within_origin(&base, &HeaderValue::from_static(reference));
            let target = target.map(|target| format!("https://a{target}"));
            assert_eq!(found.map(|url| url.to_string()), target, "{reference}");
        }
    }
}
