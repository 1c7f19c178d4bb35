//! The ciphers and key exchanges to offer.

use rustls::CipherSuite;
use rustls::crypto::CryptoProvider;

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
    // A build with no TCP of its own is a phone's, where size counts for more.
    let mut provider =
        if cfg!(feature = "tcp") { fulmar_tls::provider() } else { fulmar_tls::small_provider() };
    if let Some(index) = provider.cipher_suites.iter().position(|suite| suite.suite() == best) {
        provider.cipher_suites[..=index].rotate_right(1);
    }
    provider
}
