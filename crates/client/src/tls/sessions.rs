//! Session tickets that are used only while the verifier still accepts what earned them.
//!
//! A resumed handshake shows no certificate, and 0-RTT leaves before the server says anything. So
//! the chains that were accepted for a name are kept, and judged again before a ticket is given out.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    ClientSessionMemoryCache, ClientSessionStore, Tls12ClientSessionValue, Tls13ClientSessionValue,
};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, NamedGroup, OtherError, SignatureScheme};

use super::Verifier;
use crate::lock;

const MAX_NAMES: usize = 64;
/// A name's servers may show several chains, and a ticket does not say which it came from.
const MAX_CHAINS: usize = 3;
/// What rustls keeps for each name.
const TICKETS_PER_NAME: usize = 8;

type Chain = Arc<[Vec<u8>]>;

pub(super) struct Sessions {
    verifier: Arc<dyn Verifier>,
    algorithms: WebPkiSupportedAlgorithms,
    tickets: ClientSessionMemoryCache,
    chains: Mutex<HashMap<ServerName<'static>, Vec<Chain>>>,
}

impl Sessions {
    pub(super) fn new(verifier: Arc<dyn Verifier>, provider: &CryptoProvider) -> Self {
        Self {
            verifier,
            algorithms: provider.signature_verification_algorithms,
            tickets: ClientSessionMemoryCache::new(MAX_NAMES * TICKETS_PER_NAME),
            chains: Mutex::default(),
        }
    }

    fn judge(&self, name: &ServerName<'_>, chain: &Chain) -> Result<(), String> {
        self.verifier.verify(&name.to_str(), &chain.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }

    fn remember(&self, name: ServerName<'static>, chain: Chain) {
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

    fn drop_tickets(&self, name: &ServerName<'static>) {
        while self.tickets.take_tls13_ticket(name).is_some() {}
        self.tickets.remove_tls12_session(name);
    }

    fn may_resume(&self, name: &ServerName<'static>) -> bool {
        let known = lock(&self.chains).get(name).cloned();
        let good = known.is_some_and(|all| all.iter().all(|chain| self.judge(name, chain).is_ok()));
        if !good {
            lock(&self.chains).remove(name);
            self.drop_tickets(name);
        }
        good
    }
}

impl fmt::Debug for Sessions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sessions").finish_non_exhaustive()
    }
}

impl ServerCertVerifier for Sessions {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let chain: Chain = [own].into_iter().chain(issuers).map(|der| der.to_vec()).collect();
        self.judge(name, &chain).map_err(|why| {
            CertificateError::Other(OtherError(
                Box::<dyn std::error::Error + Send + Sync>::from(why).into(),
            ))
        })?;
        self.remember(name.to_owned(), chain);
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl ClientSessionStore for Sessions {
    fn set_kx_hint(&self, name: ServerName<'static>, group: NamedGroup) {
        self.tickets.set_kx_hint(name, group);
    }

    fn kx_hint(&self, name: &ServerName<'_>) -> Option<NamedGroup> {
        self.tickets.kx_hint(name)
    }

    fn set_tls12_session(&self, name: ServerName<'static>, session: Tls12ClientSessionValue) {
        self.tickets.set_tls12_session(name, session);
    }

    fn tls12_session(&self, name: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        self.tickets.tls12_session(name).filter(|_| self.may_resume(&name.to_owned()))
    }

    fn remove_tls12_session(&self, name: &ServerName<'static>) {
        self.tickets.remove_tls12_session(name);
    }

    fn insert_tls13_ticket(&self, name: ServerName<'static>, ticket: Tls13ClientSessionValue) {
        self.tickets.insert_tls13_ticket(name, ticket);
    }

    fn take_tls13_ticket(&self, name: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        self.tickets.take_tls13_ticket(name).filter(|_| self.may_resume(name))
    }
}
