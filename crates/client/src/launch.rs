//! What one launch leaves for the next one's warm start: the origins that it used first.

use std::net::{IpAddr, SocketAddr};

use fulmar_route::{Network, Origin, Scope};
use fulmar_transport::Config;
use serde::{Deserialize, Serialize};

const VERSION: u64 = 1;
/// An API and a few media hosts. Each more is a handshake that competes with the first screen.
const MAX_ORIGINS: usize = 4;
/// The longest file. Four of the longest names and tokens take under 14 KB.
pub(crate) const MAX_LEN: usize = 16 * 1024;

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    version: u64,
    origins: Vec<Opening>,
}

/// An origin, and how it was reached.
#[derive(Serialize, Deserialize)]
struct Opening {
    host: String,
    port: u16,
    /// The only network on which the address and the token are likely to hold.
    network: String,
    address: String,
    /// An address token (RFC 9000 §8.1.3), or nothing.
    token: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Launch {
    /// A process has only one.
    begun: bool,
    /// Whose requests are noted.
    scope: Option<Scope>,
    /// The last launch's origins, until this one sends a request.
    stored: Stored,
    inherited: bool,
    unsaved: bool,
}

impl Launch {
    /// Starts to note the origins of `scope`. Returns those in the last launch's `file`, each with
    /// its address on this network, and moves their tokens into `transport`.
    ///
    /// A file that is damaged, or of another version, only costs the warm start.
    pub(crate) fn begin(
        &mut self,
        scope: Scope,
        file: &[u8],
        network: &Network,
        transport: &Config,
    ) -> Vec<(Origin, Option<IpAddr>)> {
        let mut found = Vec::new();
        if std::mem::replace(&mut self.begun, true) {
            return found;
        }
        let stored = serde_json::from_slice(file).ok().filter(|it: &Stored| it.version == VERSION);
        self.stored = stored.unwrap_or(Stored { version: VERSION, origins: Vec::new() });
        self.stored.origins.truncate(MAX_ORIGINS);
        (self.scope, self.inherited) = (Some(scope), true);
        for opening in &mut self.stored.origins {
            // A token that is used twice lets an observer link the two connections.
            let token = std::mem::take(&mut opening.token);
            self.unsaved |= !token.is_empty();
            let here = opening.network == network.key();
            if here && !token.is_empty() {
                transport.add_token(&opening.host, token);
            }
            if let Ok(origin) = Origin::https(&opening.host, opening.port) {
                found.push((origin, opening.address.parse().ok().filter(|_| here)));
            }
        }
        found
    }

    /// A request was sent, over HTTP/3 if it has a `quic` origin and address.
    pub(crate) fn note(
        &mut self,
        scope: Scope,
        network: &Network,
        quic: Option<(&Origin, SocketAddr)>,
    ) {
        if self.scope != Some(scope) {
            return;
        }
        let origins = &mut self.stored.origins;
        // Even by TCP, or an origin that has left HTTP/3 could be dialled at every launch.
        if std::mem::take(&mut self.inherited) {
            self.unsaved |= !std::mem::take(origins).is_empty();
        }
        let Some((origin, address)) = quic else { return };
        let is_known = |it: &Opening| it.host == origin.host() && it.port == origin.port();
        if origins.len() == MAX_ORIGINS || origins.iter().any(is_known) {
            return;
        }
        origins.push(Opening {
            host: origin.host().to_owned(),
            port: origin.port(),
            network: network.key().to_owned(),
            address: address.ip().to_string(),
            token: Vec::new(),
        });
        self.unsaved = true;
    }

    pub(crate) fn is_unsaved(&self) -> bool {
        self.unsaved
    }

    /// The file, if it has changed. Each origin of this launch takes a token from `transport`.
    pub(crate) fn snapshot(&mut self, transport: &Config) -> Option<Vec<u8>> {
        for opening in self.stored.origins.iter_mut().filter(|_| !self.inherited) {
            if opening.token.is_empty()
                && let Some(token) = transport.take_token(&opening.host)
            {
                (opening.token, self.unsaved) = (token, true);
            }
        }
        std::mem::take(&mut self.unsaved).then(|| serde_json::to_vec(&self.stored).ok())?
    }

    /// Drops what was noted, and notes no more.
    pub(crate) fn forget(&mut self) {
        *self = Self { begun: true, ..Self::default() };
    }
}
