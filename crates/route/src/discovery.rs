//! Where an origin speaks HTTP/3: alternatives from `Alt-Svc` and from HTTPS records (RFC 9460).

use std::net::IpAddr;
use std::time::Duration;

use http::HeaderMap;
use serde::{Deserialize, Serialize};

use crate::origin::canonical_host;
use crate::{Origin, Time, alt_svc};

/// More than any server offers; it bounds the stored state and the length of a race.
pub(crate) const MAX_ALTERNATIVES: usize = 4;
const MAX_LIFETIME: Duration = Duration::from_secs(365 * 86_400);

/// A resolver's answer.
#[derive(Debug, Default, Clone)]
#[non_exhaustive]
pub struct Resolution {
    /// The host's addresses, best first.
    pub addresses: Vec<IpAddr>,
    /// Its HTTPS records in service mode, if the resolver asks for them.
    pub https: Vec<HttpsRecord>,
}

impl From<Vec<IpAddr>> for Resolution {
    fn from(addresses: Vec<IpAddr>) -> Self {
        Self { addresses, https: Vec::new() }
    }
}

/// The parts of an HTTPS record (RFC 9460) that say where HTTP/3 is.
#[derive(Debug, Default, Clone)]
#[non_exhaustive]
pub struct HttpsRecord {
    /// Lower is better. Zero is alias mode, which the resolver must follow itself.
    pub priority: u16,
    /// The name to connect to. Empty or `.` means the origin's host.
    pub target: String,
    /// The `port` parameter.
    pub port: Option<u16>,
    /// The `alpn` parameter.
    pub alpn: Vec<String>,
    /// Whether it has an `ech` parameter, with which a host's own TCP stack may hide the name.
    pub ech: bool,
}

/// A host and a UDP port to try.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Target {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Target {
    pub(crate) fn of(origin: &Origin) -> Self {
        Self { host: origin.host().to_owned(), port: origin.port() }
    }

    /// Anyone on a shared host may listen on a high port, so an origin on a privileged one can't
    /// be moved there (RFC 7838 §9.1).
    fn allowed(origin: &Origin, host: Option<String>, port: u16) -> Option<Self> {
        let host = host.unwrap_or_else(|| origin.host().to_owned());
        (port != 0 && (origin.port() >= 1024 || port < 1024)).then_some(Self { host, port })
    }
}

/// What an `Alt-Svc` header taught.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Alternative {
    pub(crate) target: Target,
    pub(crate) expires: Time,
    /// The only network on which it holds, unless it came with `persist=1` (RFC 7838 §2.2).
    pub(crate) network: Option<String>,
}

/// The alternatives that replace those known, or `None` if the response says nothing.
pub(crate) fn from_headers(
    origin: &Origin,
    headers: &HeaderMap,
    network: &str,
    now: Time,
) -> Option<Vec<Alternative>> {
    let usable = alt_svc::parse(headers)?.into_iter().filter_map(|advertised| {
        Some(Alternative {
            target: Target::allowed(origin, advertised.host, advertised.port)?,
            expires: now + advertised.fresh_for.min(MAX_LIFETIME),
            network: (!advertised.persist).then(|| network.to_owned()),
        })
    });
    Some(usable.filter(|alternative| alternative.expires > now).take(MAX_ALTERNATIVES).collect())
}

/// The HTTP/3 endpoints among `records`, best first.
pub(crate) fn from_records(origin: &Origin, records: &[HttpsRecord]) -> Vec<Target> {
    let mut ranked = std::collections::BinaryHeap::new();
    for (index, record) in records.iter().enumerate() {
        if record.priority != 0 && record.alpn.iter().any(|protocol| protocol == "h3") {
            ranked.push((record.priority, index));
        }
    }
    let targets = ranked.into_sorted_vec().into_iter().filter_map(|(_, index)| {
        let record = &records[index];
        let host = match record.target.trim_end_matches('.') {
            "" => None,
            name => Some(canonical_host(name)?),
        };
        Target::allowed(origin, host, record.port.unwrap_or(origin.port()))
    });
    targets.take(MAX_ALTERNATIVES).collect()
}

/// Alternates the address families, starting with the resolver's first choice (RFC 8305 §4).
pub(crate) fn interleave(addresses: &[IpAddr]) -> Vec<IpAddr> {
    const MAX_ADDRESSES: usize = 8;
    let first_is_v6 = addresses.first().is_some_and(IpAddr::is_ipv6);
    let family = |v6| addresses.iter().copied().filter(move |address| address.is_ipv6() == v6);
    let (mut first, mut second) = (family(first_is_v6), family(!first_is_v6));
    let mut order = Vec::new();
    for _ in 0..MAX_ADDRESSES {
        order.extend(first.next().into_iter().chain(second.next()));
    }
    order.truncate(MAX_ADDRESSES);
    order
}
