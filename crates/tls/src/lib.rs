//! What both ends add to rustls with ring: a post-quantum key exchange, compressed certificates, and a
//! smaller P-256 for phones.

#![forbid(unsafe_code)]

mod hybrid;
mod random;
mod shares;
mod small;
mod zlib;

use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};

pub use hybrid::X25519MLKEM768;
pub use small::small_provider;
pub use zlib::Zlib;

/// ring's algorithms, with the key exchanges in rustls's order of strength.
#[expect(deprecated, reason = "it is deprecated for lacking the group that is added here")]
pub fn provider() -> CryptoProvider {
    let kx_groups = vec![X25519MLKEM768, SECP384R1, X25519, SECP256R1];
    CryptoProvider { kx_groups, ..rustls::crypto::ring::default_provider() }
}

/// Makes a client of [`provider`] send the key shares that spare it a retry, and take certificates
/// in zlib.
pub fn shape_hello(config: &mut ClientConfig) {
    config.kx_selector = &shares::Shares;
    config.cert_decompressors = vec![&Zlib];
}
