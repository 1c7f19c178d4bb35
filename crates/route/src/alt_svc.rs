//! The `Alt-Svc` header (RFC 7838 §3).

use std::time::Duration;

use http::HeaderMap;
use http::header::{AGE, ALT_SVC};

use crate::origin::canonical_host;

/// RFC 7838 §3.1.
const DEFAULT_MAX_AGE: u64 = 24 * 3600;

/// One HTTP/3 alternative as a server wrote it.
#[derive(Debug, PartialEq)]
pub(crate) struct Advertised {
    /// `None` for the origin's own host.
    pub(crate) host: Option<String>,
    pub(crate) port: u16,
    pub(crate) fresh_for: Duration,
    /// Whether it outlives a change of network.
    pub(crate) persist: bool,
}

/// The HTTP/3 alternatives that replace those known, best first.
///
/// The list is empty after `clear`, or when only other protocols are offered. `None` means that
/// the response says nothing readable, and changes nothing.
pub(crate) fn parse(headers: &HeaderMap) -> Option<Vec<Advertised>> {
    let age = headers.get(AGE).and_then(|age| seconds(age.to_str().ok()?)).unwrap_or(0);
    let mut found: Option<Vec<_>> = None;
    let lines = headers.get_all(ALT_SVC).iter().filter_map(|line| line.to_str().ok());
    for member in lines.flat_map(|line| split_unquoted(line, ',')) {
        if member == "clear" {
            return Some(Vec::new());
        }
        if let Some((is_http3, alternative)) = parse_member(member, age) {
            found.get_or_insert_default().extend(is_http3.then_some(alternative));
        }
    }
    found
}

/// The host, unless it is the origin's own, and the port of the best HTTP/3 alternative.
pub fn best_alternative(headers: &HeaderMap) -> Option<(Option<String>, u16)> {
    parse(headers)?.into_iter().next().map(|best| (best.host, best.port))
}

fn parse_member(member: &str, age: u64) -> Option<(bool, Advertised)> {
    let mut parts = split_unquoted(member, ';');
    let (protocol, authority) = parts.next()?.split_once('=')?;
    let authority = unquote(authority.trim())?;
    let (host, port) = authority.rsplit_once(':')?;
    let host = if host.is_empty() { None } else { Some(canonical_host(host)?) };
    let port = u16::try_from(seconds(port)?).ok().filter(|&port| port != 0)?;

    let (mut max_age, mut persist) = (DEFAULT_MAX_AGE, false);
    for (name, value) in parts.filter_map(|parameter| parameter.split_once('=')) {
        let (name, value) = (name.trim(), unquote(value.trim())?);
        if name.eq_ignore_ascii_case("ma") {
            max_age = seconds(&value)?;
        } else if name.eq_ignore_ascii_case("persist") {
            persist = value == "1";
        }
    }
    let fresh_for = Duration::from_secs(max_age.saturating_sub(age));
    // Token characters are never percent-encoded (§3), so "h3" has one spelling.
    Some((protocol.trim() == "h3", Advertised { host, port, fresh_for, persist }))
}

/// Digits only. Too many of them mean "very long" (RFC 9111 §1.2.2).
fn seconds(text: &str) -> Option<u64> {
    let is_number = !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    is_number.then(|| text.parse().unwrap_or(u64::MAX))
}

fn split_unquoted(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut quoted, mut escaped) = (false, false);
    let is_separator = move |c: char| {
        match c {
            _ if escaped => escaped = false,
            '\\' if quoted => escaped = true,
            '"' => quoted = !quoted,
            _ => return !quoted && c == separator,
        }
        false
    };
    text.split(is_separator).map(str::trim)
}

/// The value of a token or a quoted string (RFC 9110 §5.6.4).
fn unquote(text: &str) -> Option<String> {
    let Some(inner) = text.strip_prefix('"') else { return Some(text.to_owned()) };
    let mut chars = inner.strip_suffix('"')?.chars();
    let mut value = String::new();
    while let Some(c) = chars.next() {
        value.push(if c == '\\' { chars.next()? } else { c });
    }
    Some(value)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(lines: &[&str]) -> Option<String> {
        let mut headers = HeaderMap::new();
        for line in lines {
            match line.strip_prefix("age ") {
                Some(age) => headers.append(AGE, age.parse().unwrap()),
                None => headers.append(ALT_SVC, line.parse().unwrap()),
            };
        }
        let show = |a: &Advertised| {
            let (host, mark) = (a.host.as_deref().unwrap_or(""), if a.persist { "!" } else { "" });
            format!("{host}:{} {}{mark}", a.port, a.fresh_for.as_secs())
        };
        Some(parse(&headers)?.iter().map(show).collect::<Vec<_>>().join(", "))
    }

    #[test]
    fn reads_what_servers_send() {
        for (lines, expected) in [
            (&[r#"h3=":443"; ma=2592000,h3-29=":443"; ma=2592000"#][..], ":443 2592000"),
            (&[r#"h3="Alt.Example:8443""#], "alt.example:8443 86400"),
            (&[r#"h3="[::1]:443" ; MA="60" ; persist=1"#], "::1:443 60!"),
            (&[r#"h3=":1"; persist=2; v="46,43;\"", h3=":2""#], ":1 86400, :2 86400"),
            (&[r#"h2=":1""#, r#",, h3=":\2""#], ":2 86400"),
            (&[r#"h3=":1"; ma=60"#, "age 25"], ":1 35"),
            (&[r#"h3=":0", h3=":70000", h3="a b:1", h3=":1"; ma=-1, h3=":3""#], ":3 86400"),
        ] {
            assert_eq!(read(lines).as_deref(), Some(expected), "{lines:?}");
        }
    }

    #[test]
    fn clear_and_other_protocols_empty_the_list_but_nonsense_changes_nothing() {
        assert_eq!(read(&[r#"h3=":443""#, "clear"]).as_deref(), Some(""));
        assert_eq!(read(&[r#"h2=":443""#]).as_deref(), Some(""));
        for nonsense in [&[][..], &[""], &["h3"], &[r#"h3=":443"#], &["Clear"]] {
            assert_eq!(read(nonsense), None, "{nonsense:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_header_yields_port_zero(line in r#"(h3|=|"|:|;|,|\\|ma|0|9{1,25}|\[|\]| ){0,24}"#) {
            prop_assert!(!read(&[&line]).unwrap_or_default().contains(":0 ") || line.contains('['));
        }
    }
}
