//! TLS for both legs. One verifier judges both, so they can't disagree about a certificate.

mod roots;
mod sessions;

use std::sync::Arc;

use fulmar_route::{Failure, FailureKind};
use rustls::crypto::{CryptoProvider, ring};
use rustls::{CertificateError, CipherSuite, ClientConfig};

pub(crate) use roots::Roots;

/// Judges certificates in place of the built-in check.
///
/// It is asked in every full handshake, and again about the original chain before a session is
/// resumed. It runs on the client's runtime, so it should be quick.
pub trait Verifier: Send + Sync + 'static {
    /// Accepts `chain` (DER, the server's own first) for `host`, or says why not. It must check
    /// the name as well as the trust.
    fn verify(&self, host: &str, chain: &[&[u8]]) -> Result<(), String>;
}

/// The ticket store is the configuration's own, since QUIC and TCP can't use each other's tickets.
pub(crate) fn config(verifier: Arc<dyn Verifier>, protocols: &[&str]) -> Arc<ClientConfig> {
    let provider = provider();
    let sessions = Arc::new(sessions::Sessions::new(verifier, &provider));
    let quic = protocols == ["h3"];
    let versions = if quic { &[&rustls::version::TLS13] } else { rustls::ALL_VERSIONS };
    let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(versions)
        .expect("ring has suites for every version")
        .dangerous()
        .with_custom_certificate_verifier(sessions.clone())
        .with_no_client_auth();
    config.resumption = rustls::client::Resumption::store(sessions);
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    config.enable_early_data = quic;
    Arc::new(config)
}

/// Puts the fastest cipher for this CPU first.
fn provider() -> CryptoProvider {
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    let has_aes = std::arch::is_x86_feature_detected!("aes");
    #[cfg(target_arch = "aarch64")]
    let has_aes = std::arch::is_aarch64_feature_detected!("aes");
    #[cfg(not(any(target_arch = "x86", target_arch = "x86_64", target_arch = "aarch64")))]
    let has_aes = false;

    let best = match has_aes {
        true => CipherSuite::TLS13_AES_128_GCM_SHA256,
        false => CipherSuite::TLS13_CHACHA20_POLY1305_SHA256,
    };
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but fits a phone")]
    let mut provider = ring::default_provider();
    if let Some(index) = provider.cipher_suites.iter().position(|suite| suite.suite() == best) {
        provider.cipher_suites[..=index].rotate_right(1);
    }
    provider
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
