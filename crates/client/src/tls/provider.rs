//! The ciphers and key exchanges to offer.

use std::sync::Arc;

use rustls::CipherSuite;
use rustls::crypto::{CryptoProvider, KeyProvider};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::SigningKey;

/// Puts the fastest cipher for this CPU first.
pub(super) fn provider() -> CryptoProvider {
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
    let mut provider = CryptoProvider { key_provider: &NoKeys, ..fulmar_tls::provider() };
    if let Some(index) = provider.cipher_suites.iter().position(|suite| suite.suite() == best) {
        provider.cipher_suites[..=index].rotate_right(1);
    }
    provider
}

/// The client has no certificate of its own, and this keeps the code that signs out of a phone.
#[derive(Debug)]
struct NoKeys;

impl KeyProvider for NoKeys {
    fn load_private_key(
        &self,
        _: PrivateKeyDer<'static>,
    ) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        Err(rustls::Error::General("client certificates are not supported".into()))
    }
}
