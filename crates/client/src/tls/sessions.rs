//! Session tickets, and the chains that earned them.
//!
//! A resumed handshake shows no certificate, and 0-RTT leaves before the server says anything. So
//! the chains that were accepted for a name are kept, to be judged again before a ticket is used.

use std::collections::HashMap;
use std::sync::Mutex;

use rustls::client::{ClientSessionMemoryCache, ClientSessionStore};
use rustls::pki_types::ServerName;

use super::verifier::Chain;
use crate::lock;

const MAX_NAMES: usize = 64;
/// A name's servers may show several chains, and a ticket does not say which it came from.
const MAX_CHAINS: usize = 3;
/// What rustls keeps for each name.
const TICKETS_PER_NAME: usize = 8;

pub(super) struct Sessions {
    pub(super) tickets: ClientSessionMemoryCache,
    chains: Mutex<HashMap<ServerName<'static>, Vec<Chain>>>,
}

impl Sessions {
    pub(super) fn new() -> Self {
        Self {
            tickets: ClientSessionMemoryCache::new(MAX_NAMES * TICKETS_PER_NAME),
            chains: Mutex::default(),
        }
    }

    pub(super) fn chains(&self, name: &ServerName<'static>) -> Vec<Chain> {
        lock(&self.chains).get(name).cloned().unwrap_or_default()
    }

    pub(super) fn remember(&self, name: ServerName<'static>, chain: Chain) {
        let mut chains = lock(&self.chains);
        let known = chains.get(&name);
        if known.is_some_and(|known| known.contains(&chain)) {
            return;
        }
        let evicted = match known {
            Some(known) => (known.len() == MAX_CHAINS).then(|| name.clone()),
            None => chains.keys().next().filter(|_| chains.len() == MAX_NAMES).cloned(),
        };
        if let Some(evicted) = evicted {
            chains.remove(&evicted);
            self.drop_tickets(&evicted);
        }
        chains.entry(name).or_default().push(chain);
    }

    pub(super) fn forget(&self, name: &ServerName<'static>) {
        lock(&self.chains).remove(name);
        self.drop_tickets(name);
    }

    fn drop_tickets(&self, name: &ServerName<'static>) {
        while self.tickets.take_tls13_ticket(name).is_some() {}
        self.tickets.remove_tls12_session(name);
    }
}
