//! The ports that lead over a link, and where each ends.

use std::{
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    str::FromStr,
};

use crate::InputError;

/// Each has four sockets and its share of two threads.
const MOST: usize = 256;

/// A port, TCP and UDP, and its target: `[PORT=][HOST:]PORT`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Forwarding {
    /// What clients connect to. By default it is the target's.
    pub port: u16,
    /// By default on the machine's loopback.
    pub target: SocketAddr,
}

/// A name is looked up here, once, so the target can't change.
impl FromStr for Forwarding {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "write it as [PORT=][HOST:]PORT, such as 4433 or 8443=localhost:4433";
        let port = |text: &str| {
            let port = text.trim().parse().ok().filter(|&port: &u16| port != 0);
            port.ok_or_else(|| format!("{text:?} is not a port from 1 to 65535; {FORM}"))
        };
        let (own, target) = text.split_once('=').map_or((None, text), |(a, b)| (Some(a), b));
        let (host, far) = target.trim().rsplit_once(':').unwrap_or(("127.0.0.1", target));
        let (own, far) = (own.map(port).transpose()?, port(far)?);
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        if bracketed.is_none() && (host.contains([':', '/']) || host.parse::<u16>().is_ok()) {
            return Err(FORM.into());
        }
        let found = (bracketed.unwrap_or(host), far).to_socket_addrs();
        let found = found.map_err(|error| format!("{host:?} can't be looked up: {error}"))?;
        // UDP can't try one after another, and `localhost` often names ::1 before the server's own.
        let mut target =
            found.min_by_key(SocketAddr::is_ipv6).ok_or(format!("{host:?} has no address"))?;
        target.set_ip(target.ip().to_canonical());
        if target.ip().is_unspecified() {
            target.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        Ok(Self { port: own.unwrap_or(far), target })
    }
}

impl Forwarding {
    /// The same list with each port once.
    pub fn distinct(mut all: Vec<Self>) -> Result<Vec<Self>, InputError> {
        all.sort();
        all.dedup();
        if all.len() > MOST {
            return Err(InputError::new(format_args!("at most {MOST} ports can be forwarded")));
        }
        match all.windows(2).find(|pair| pair[0].port == pair[1].port) {
            Some([one, other]) => Err(InputError::new(format_args!(
                "port {} can't lead to both {} and {}; give one another, as in 8443={2}",
                one.port, one.target, other.target
            ))),
            _ => Ok(all),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_out_is_loopback_and_the_same_port() {
        for (text, port, target) in [
            ("4433", 4433, "127.0.0.1:4433"),
            (" 8443 = 4433 ", 8443, "127.0.0.1:4433"),
            ("192.0.2.1:443", 443, "192.0.2.1:443"),
            ("8443=[::1]:443", 8443, "[::1]:443"),
            ("1=0.0.0.0:2", 1, "127.0.0.1:2"),
        ] {
            assert_eq!(text.parse(), Ok(Forwarding { port, target: target.parse().unwrap() }));
        }
        for wrong in ["0", "65536", "a.test", "8443:4433", "8443:a.test:443", "https://a.test:1"] {
            assert!(wrong.parse::<Forwarding>().unwrap_err().contains("write it as"), "{wrong}");
        }
    }

    #[test]
    fn a_port_has_one_target() {
        let all = |list: [&str; 2]| Forwarding::distinct(list.map(|it| it.parse().unwrap()).into());
        assert_eq!(all(["80", "80=127.0.0.1:80"]).unwrap().len(), 1);
        assert!(all(["80", "80=81"]).unwrap_err().to_string().contains("both"));
    }
}
