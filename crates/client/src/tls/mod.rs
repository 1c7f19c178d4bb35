//! TLS for both legs. One verifier judges both, so they can't disagree about a certificate.

mod provider;
mod roots;
mod sessions;
mod signatures;
mod verifier;
mod visit;

use std::sync::Arc;

use fulmar_route::{Failure, FailureKind};
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig};

use self::provider::provider;
pub(crate) use self::roots::Roots;
use self::sessions::Sessions;
use self::signatures::Signatures;
pub use self::verifier::Verifier;
pub(crate) use self::visit::Visit;

/// One leg's settings. The tickets are its own, since QUIC and TCP can't use each other's.
#[derive(Clone)]
pub(crate) struct Tls {
    config: Arc<ClientConfig>,
    verifier: Arc<dyn Verifier>,
    sessions: Arc<Sessions>,
}

impl Tls {
    pub(crate) fn new(
        verifier: Arc<dyn Verifier>,
        protocols: &[&str],
        key_log: Option<Arc<dyn rustls::KeyLog>>,
    ) -> Self {
        let provider = provider();
        let signatures = Signatures { algorithms: provider.signature_verification_algorithms };
        let quic = protocols == ["h3"];
        let versions = if quic { &[&rustls::version::TLS13] } else { rustls::ALL_VERSIONS };
        let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(versions)
            .expect("ring has suites for every version")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(signatures))
            .with_no_client_auth();
        fulmar_tls::shape_hello(&mut config);
        config.resumption = Resumption::disabled();
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        config.enable_early_data = quic;
        config.key_log = key_log.unwrap_or(config.key_log);
        Self { config: Arc::new(config), verifier, sessions: Arc::new(Sessions::new()) }
    }

    /// The settings for one connection to `host`, which the visit must then approve.
    pub(crate) async fn visit(
        &self,
        host: &str,
    ) -> Result<(Arc<ClientConfig>, Arc<Visit>), Failure> {
        let name = ServerName::try_from(host.to_owned()).map_err(|_| {
            Failure::new(FailureKind::Connect, format!("{host:?} is not a valid server name"))
        })?;
        let visit =
            Arc::new(Visit::begin(name, self.verifier.clone(), self.sessions.clone()).await);
        let mut config = ClientConfig::clone(&self.config);
        config.resumption = Resumption::store(visit.clone());
        Ok((Arc::new(config), visit))
    }
}

/// For the lab's probe, which makes connections of its own. It is no promise.
pub fn built_in_verifier(roots: &[impl AsRef<[u8]>]) -> Result<Arc<dyn Verifier>, crate::Error> {
    let mut verifier = Roots::default();
    roots.iter().try_for_each(|root| verifier.add(root.as_ref()))?;
    Ok(Arc::new(verifier))
}

/// A failed handshake with `host`, in the same words for both legs.
pub(crate) fn failure(host: &str, error: &rustls::Error) -> Failure {
    let rustls::Error::InvalidCertificate(fault) = error else {
        return Failure::new(FailureKind::Tls, format!("TLS with {host} failed: {error}"));
    };
    let why = match fault {
        CertificateError::Other(words) => words.0.to_string(),
        other => other.to_string(),
    };
    Failure::new(FailureKind::Certificate, format!("bad certificate from {host}: {why}"))
}
