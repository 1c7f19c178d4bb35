//! Which hosts a tunnel may lead to, and which of their addresses.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use http::uri::Authority;
use ipnet::{Ipv4Net, Ipv6Net};
use rustls::pki_types::DnsName;

use crate::error::Error;
use crate::names;

/// What IANA's registry of special-purpose addresses has as not globally reachable, with multicast.
const SPECIAL_V4: [([u8; 4], u8); 14] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

/// The same within 2000::/3, by their first 32 bits. Teredo and 6to4 carry an IPv4 address inside.
const SPECIAL_V6: [([u16; 2], u8); 4] =
    [([0x2001, 0], 23), ([0x2001, 0xdb8], 32), ([0x2002, 0], 16), ([0x3fff, 0], 20)];

/// A CONNECT's target, in one spelling.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    Address(SocketAddr),
    Name(String, u16),
}

impl Target {
    pub(crate) fn new(authority: &Authority) -> Option<Self> {
        let port =
            authority.port_u16().filter(|&port| port != 0 && !authority.as_str().contains('@'))?;
        let host = names::plain(authority.host());
        match host.parse::<IpAddr>() {
            Ok(address) => Some(Self::Address((address.to_canonical(), port).into())),
            Err(_) => DnsName::try_from(&*host).is_ok().then(|| Self::Name(host.clone(), port)),
        }
    }
}

#[derive(Default)]
pub(crate) struct Targets {
    exact: HashSet<Target>,
    /// What follows each `*.`.
    parents: HashSet<Target>,
}

impl Targets {
    pub(crate) fn new(listed: &[String]) -> Result<Self, Error> {
        let mut all = Self::default();
        for text in listed {
            let wrong = |why| Error::config(format_args!("relay target {text:?} {why}"));
            let parent = text.strip_prefix("*.");
            let target = parent.unwrap_or(text).parse().ok().as_ref().and_then(Target::new);
            let target =
                target.ok_or_else(|| wrong("is not HOST:PORT, such as \"img.example.com:443\""))?;
            match &target {
                _ if parent.is_none() => all.exact.insert(target),
                Target::Name(name, _) if name.contains('.') => all.parents.insert(target),
                _ => return Err(wrong("needs at least two labels after its wildcard")),
            };
        }
        Ok(all)
    }

    pub(super) fn lists(&self, target: &Target) -> bool {
        let under_wildcard = |name: &str, port| {
            let mut parents = name.match_indices('.').map(|(dot, _)| name[dot + 1..].to_owned());
            parents.any(|parent| self.parents.contains(&Target::Name(parent, port)))
        };
        self.exact.contains(target)
            || matches!(target, Target::Name(name, port) if under_wildcard(name, *port))
    }

    /// Whether a name may lead there. `own` are this machine's addresses.
    pub(super) fn may_dial(&self, address: SocketAddr, own: &[IpAddr]) -> bool {
        let ip = address.ip().to_canonical();
        self.exact.contains(&Target::Address((ip, address.port()).into()))
            || is_public(behind_nat64(ip)) && !own.contains(&behind_nat64(ip))
    }
}

/// The IPv4 address that the well-known prefix stands for (RFC 6052 §2.1).
fn behind_nat64(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        other => other,
    }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => !SPECIAL_V4
            .iter()
            .any(|&(net, bits)| Ipv4Net::new_assert(net.into(), bits).contains(&v4)),
        IpAddr::V6(v6) => {
            let within = |&([a, b], bits): &([u16; 2], u8)| {
                Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), bits).contains(&v6)
            };
            within(&([0x2000, 0], 3)) && !SPECIAL_V6.iter().any(within)
        }
    }
}

/// The addresses of this machine's interfaces, as they are now.
pub(super) fn own_addresses() -> io::Result<Vec<IpAddr>> {
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let v6 = || Some(address.as_sockaddr_in6()?.ip().into());
        address.as_sockaddr_in().map(|v4| v4.ip().into()).or_else(v6)
    });
    Ok(addresses.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn targets(listed: &[&str]) -> Result<Targets, Error> {
        Targets::new(&Vec::from_iter(listed.iter().map(|&it| it.to_owned())))
    }

    #[test]
    fn a_target_is_listed_by_whole_labels_and_its_port() {
        let all = targets(&["*.CDN.test:443", "img.test.:8443", "[::ffff:10.0.0.1]:80"]).unwrap();
        let lists =
            |text: &str| Target::new(&text.parse().unwrap()).is_some_and(|it| all.lists(&it));
        for listed in ["a.cdn.test:443", "a.b.Cdn.test.:443", "IMG.test:8443", "10.0.0.1:80"] {
            assert!(lists(listed), "{listed}");
        }
        let others = "cdn.test:443 .cdn.test:443 acdn.test:443 a.cdn.test:80 a.cdn.test a.cdn.test.x:443 \
                      *.cdn.test:443 x@a.cdn.test:443 a.img.test:8443 10.1:80 167772161:80 10.0.0.1:81";
        for other in others.split_whitespace() {
            assert!(!lists(other), "{other}");
        }
        for wrong in [
            "*:443",
            "*.test:443",
            "*.test.:443",
            "*.0.0.1:443",
            "*.10.0.0.1:443",
            "a.*.test:443",
            "a.test",
            "a.test:0",
        ] {
            assert!(targets(&[wrong]).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_name_leads_only_to_others_public_addresses_and_those_written_out() {
        let (all, own) =
            (targets(&["10.0.0.1:443", "10.0.0.2:80"]).unwrap(), ["11.0.0.9".parse().unwrap()]);
        let may = |text: &str| all.may_dial((text.parse::<IpAddr>().unwrap(), 443).into(), &own);
        for allowed in
            "11.0.0.1 172.32.0.1 2400::1 ::ffff:11.0.0.1 64:ff9b::b00:1 10.0.0.1 ::ffff:10.0.0.1"
                .split(' ')
        {
            assert!(may(allowed), "{allowed}");
        }
        let barred = "0.0.0.0 127.9.9.9 10.0.0.2 100.64.0.1 169.254.0.1 172.31.0.1 192.168.0.1 224.0.0.1 \
                      255.255.255.255 :: ::1 ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::7f00:1 64:ff9b:1::1 fe80::1 \
                      fd00::1 fec0::1 ff02::1 2002:7f00:1:: 2001::1 11.0.0.9 ::ffff:11.0.0.9 64:ff9b::b00:9";
        for barred in barred.split_whitespace() {
            assert!(!may(barred), "{barred}");
        }
        assert!(own_addresses().unwrap().contains(&Ipv4Addr::LOCALHOST.into()));
    }
}
