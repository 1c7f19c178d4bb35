//! One connection's trust in its server.
//!
//! A host's verifier may be slow, and rustls can't wait without blocking. So chains are judged
//! outside it: the known ones before the handshake, which may then resume, and a new one after.

use std::fmt;
use std::sync::{Arc, Mutex};

use rustls::client::{ClientSessionStore, Tls12ClientSessionValue, Tls13ClientSessionValue};
use rustls::pki_types::ServerName;
use rustls::{CertificateError, NamedGroup, OtherError};

use super::sessions::Sessions;
use super::verifier::{Chain, Verifier, judge};
use crate::lock;

/// More tickets than this before the verdict are dropped.
const MAX_HELD: usize = 8;

enum Ticket {
    Tls12(Tls12ClientSessionValue),
    Tls13(Tls13ClientSessionValue),
}

pub(crate) struct Visit {
    name: ServerName<'static>,
    verifier: Arc<dyn Verifier>,
    sessions: Arc<Sessions>,
    /// Every chain that the name's tickets may come from, just accepted again. Or none.
    accepted: Vec<Chain>,
    /// Tickets that came before the server's chain was accepted. `None` after that.
    held: Mutex<Option<Vec<Ticket>>>,
}

impl Visit {
    pub(super) async fn begin(
        name: ServerName<'static>,
        verifier: Arc<dyn Verifier>,
        sessions: Arc<Sessions>,
    ) -> Self {
        let mut accepted = sessions.chains(&name);
        for chain in accepted.clone() {
            if judge(&verifier, &name.to_str(), &chain).await.is_err() {
                accepted.clear();
                break;
            }
        }
        if accepted.is_empty() {
            sessions.forget(&name);
        }
        Self { name, verifier, sessions, accepted, held: Mutex::new(Some(Vec::new())) }
    }

    #[cfg(feature = "tcp")]
    pub(crate) fn name(&self) -> ServerName<'static> {
        self.name.clone()
    }

    /// Judges the chain of a finished handshake. Nothing may be sent or believed before it agrees.
    pub(crate) async fn approve(&self, chain: Chain) -> Result<(), rustls::Error> {
        if !self.accepted.contains(&chain) {
            judge(&self.verifier, &self.name.to_str(), &chain).await.map_err(|why| {
                let why = Box::<dyn std::error::Error + Send + Sync>::from(why);
                CertificateError::Other(OtherError(why.into()))
            })?;
        }
        self.sessions.remember(self.name.clone(), chain);
        let held = lock(&self.held).take();
        held.into_iter().flatten().for_each(|ticket| self.keep(ticket));
        Ok(())
    }

    fn keep(&self, ticket: Ticket) {
        let (tickets, name) = (&self.sessions.tickets, self.name.clone());
        match (&mut *lock(&self.held), ticket) {
            (Some(held), _) if held.len() == MAX_HELD => {}
            (Some(held), ticket) => held.push(ticket),
            (None, Ticket::Tls12(session)) => tickets.set_tls12_session(name, session),
            (None, Ticket::Tls13(ticket)) => tickets.insert_tls13_ticket(name, ticket),
        }
    }

    fn resumable(&self) -> Option<&impl ClientSessionStore> {
        (!self.accepted.is_empty()).then_some(&self.sessions.tickets)
    }
}

impl fmt::Debug for Visit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Visit").field(&self.name).finish()
    }
}

impl ClientSessionStore for Visit {
    fn set_kx_hint(&self, name: ServerName<'static>, group: NamedGroup) {
        self.sessions.tickets.set_kx_hint(name, group);
    }

    fn kx_hint(&self, name: &ServerName<'_>) -> Option<NamedGroup> {
        self.sessions.tickets.kx_hint(name)
    }

    fn set_tls12_session(&self, _: ServerName<'static>, session: Tls12ClientSessionValue) {
        self.keep(Ticket::Tls12(session));
    }

    fn tls12_session(&self, name: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        self.resumable()?.tls12_session(name)
    }

    fn remove_tls12_session(&self, name: &ServerName<'static>) {
        self.sessions.tickets.remove_tls12_session(name);
    }

    fn insert_tls13_ticket(&self, _: ServerName<'static>, ticket: Tls13ClientSessionValue) {
        self.keep(Ticket::Tls13(ticket));
    }

    fn take_tls13_ticket(&self, name: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        self.resumable()?.take_tls13_ticket(name)
    }
}
