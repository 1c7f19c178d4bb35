//! Origins (RFC 6454): the unit that connections, alternatives and marks belong to.

use std::fmt;
use std::net::Ipv6Addr;
use std::sync::Arc;

use http::Uri;

/// A scheme, a host and a port.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin {
    host: Arc<str>,
    port: u16,
    secure: bool,
}

/// Why a URL names no origin.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum OriginError {
    /// Neither `https` nor `http`.
    #[error("it must start with https:// or http://")]
    Scheme,
    /// Not a DNS name or an IP address.
    #[error("{0:?} is not a host name or an IP address")]
    Host(String),
    /// Not in 1 to 65535.
    #[error("{0:?} is not a port from 1 to 65535")]
    Port(String),
    /// RFC 9110 §4.2.4 forbids them.
    #[error("a URL may not hold a user name or password; send an Authorization header")]
    Credentials,
}

impl Origin {
    /// The origin `https://host:port`. An IPv6 address may come with or without brackets.
    pub fn https(host: &str, port: u16) -> Result<Self, OriginError> {
        if port == 0 {
            return Err(OriginError::Port(port.to_string()));
        }
        let host = canonical_host(host).ok_or_else(|| OriginError::Host(host.to_owned()))?;
        Ok(Self { host: host.into(), port, secure: true })
    }

    /// The origin of an absolute URL.
    pub fn of(uri: &Uri) -> Result<Self, OriginError> {
        let secure = match uri.scheme_str() {
            Some(scheme) if scheme.eq_ignore_ascii_case("https") => true,
            Some(scheme) if scheme.eq_ignore_ascii_case("http") => false,
            _ => return Err(OriginError::Scheme),
        };
        let authority = uri.authority().ok_or_else(|| OriginError::Host(String::new()))?;
        if authority.as_str().contains('@') {
            return Err(OriginError::Credentials);
        }
        // `Uri::port` reads a port that is out of range as no port at all.
        let port = match &authority.as_str()[authority.host().len()..] {
            "" | ":" if secure => 443,
            "" | ":" => 80,
            rest => {
                let digits = rest.strip_prefix(':').unwrap_or_default();
                digits.parse().map_err(|_| OriginError::Port(digits.to_owned()))?
            }
        };
        Ok(Self { secure, ..Self::https(authority.host(), port)? })
    }

    /// In lower case, and without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port, given or implied.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether the scheme is `https`.
    pub fn is_secure(&self) -> bool {
        self.secure
    }
}

impl fmt::Display for Origin {
    /// `host:port`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// One spelling for each host, or `None` for what is no host.
pub(crate) fn canonical_host(host: &str) -> Option<String> {
    let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
    if let Ok(address) = bare.parse::<Ipv6Addr>() {
        return Some(address.to_string());
    }
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
    };
    let name = host.strip_suffix('.').unwrap_or(host);
    (name.len() <= 253 && name.split('.').all(is_label)).then(|| host.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(url: &str) -> Result<String, OriginError> {
        Origin::of(&url.parse().unwrap()).map(|origin| origin.to_string())
    }

    #[test]
    fn spellings_of_one_origin_agree() {
        assert_eq!(of("HTTPS://Example.COM/a").unwrap(), "example.com:443");
        assert_eq!(of("http://example.com:/").unwrap(), "example.com:80");
        assert_eq!(of("https://[0:0::1]:8443").unwrap(), "[::1]:8443");
    }

    #[test]
    fn a_bad_url_names_its_fault() {
        assert_eq!(of("ftp://example.com"), Err(OriginError::Scheme));
        assert_eq!(of("/path"), Err(OriginError::Scheme));
        assert_eq!(of("https://a:99999/"), Err(OriginError::Port("99999".into())));
        assert_eq!(of("https://a:0/"), Err(OriginError::Port("0".into())));
        assert_eq!(of("https://a..b/"), Err(OriginError::Host("a..b".into())));
        assert_eq!(of("https://me:pw@a/"), Err(OriginError::Credentials));
    }
}
