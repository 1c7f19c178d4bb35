//! The relay: an edge that carries TLS to other hosts, in tunnels on one QUIC connection.
//!
//! To a relayed origin's site a tunnel is the QUIC leg, so it is raced, watched and compared with
//! direct TCP by the rules that HTTP/3 is. To the relay's own site it is a request.

use std::time::Duration;

use crate::Origin;
use crate::hash::stable_hash;
use crate::hosts::Pattern;

const MAX_HOSTS: usize = 1024;

/// A relay, and the hosts that are reached through it.
#[derive(Debug, Clone)]
pub struct Relay {
    origin: Origin,
    /// `None` for every host.
    hosts: Option<Vec<Pattern>>,
    /// Tells the notes on this relay and token from those on others, and gives neither away.
    mark: u16,
}

impl Relay {
    /// `hosts` are names, `*.` and a name, or `*` for all.
    pub fn new(origin: Origin, hosts: &[String]) -> Result<Self, String> {
        if !(1..=MAX_HOSTS).contains(&hosts.len()) {
            return Err(format!("it needs 1 to {MAX_HOSTS} hosts, and has {}", hosts.len()));
        }
        let named = hosts.iter().filter(|host| host.trim() != "*");
        let named = named.map(|host| Pattern::parse(host)).collect::<Result<Vec<_>, _>>()?;
        let hosts = (named.len() == hosts.len()).then_some(named);
        Ok(Self { origin, hosts, mark: 0 }.token(""))
    }

    /// Says which token is shown, so that a refusal of another is not held against it.
    pub fn token(self, token: &str) -> Self {
        Self { mark: stable_hash(&[&self.origin.to_string(), token]) as u16, ..self }
    }

    pub(crate) fn mark(&self) -> u16 {
        self.mark
    }

    /// Where it is.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// Only TLS is relayed, and the edge's own site is reached directly.
    pub(crate) fn covers(&self, origin: &Origin) -> bool {
        let listed = |hosts: &Vec<Pattern>| hosts.iter().any(|it| it.matches(origin.host()));
        origin.is_secure() && *origin != self.origin && self.hosts.as_ref().is_none_or(listed)
    }
}

/// How long an origin takes to answer a TLS hello, by each way.
#[derive(Debug, Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub struct Echoes {
    pub relayed: Duration,
    pub direct: Duration,
}

/// What a driver has found out about an origin's tunnels, apart from any request.
#[derive(Debug, Clone, Copy)]
pub enum TunnelNews {
    /// Both ways were timed, as `wants_echoes` asked.
    Echoes(Echoes),
    /// A host's own connection could not be made through the relay.
    Failed,
    /// A host's own connection was made directly, while its tunnel was still `pending` or had failed.
    #[allow(missing_docs)]
    Beaten { pending: bool },
    /// The relay's connection stayed silent after the origin had answered directly.
    Silent,
    /// The state of the relay's connection.
    Path(crate::PathReport),
}
