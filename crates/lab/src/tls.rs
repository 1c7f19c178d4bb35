//! The certificates of the lab's servers, and TLS settings for HTTP/3.

use std::sync::Arc;

use rcgen::{Certificate, CertificateParams, KeyPair};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, pki_types::PrivatePkcs8KeyDer, version::TLS13,
};

/// The servers' name.
pub(crate) const NAME: &str = "lab.test";
/// The relay's name.
pub(crate) const RELAY_NAME: &str = "relay.lab.test";

/// What live servers present, in PEM: 4.1 KB of RSA certificates, like a public chain, and so more
/// than QUIC lets a server send in answer to one packet. `scripts/make-lab-chain` makes them.
pub(crate) const CHAIN: &str = include_str!("../chain/chain.pem");
/// The key of [`CHAIN`]. It is no secret.
pub(crate) const CHAIN_KEY: &str = include_str!("../chain/key.pem");
/// The SHA-256 of its public key, in Base64, by which Chromium is told to trust it.
pub(crate) const CHAIN_KEY_HASH: &str = include_str!("../chain/key.sha256");
/// What [`CHAIN`] leads to. Only the lab's own clients trust it.
pub(crate) const CHAIN_ROOT: &str = include_str!("../chain/root.pem");

/// The DER of a PKCS #8 Ed25519 key, up to the key itself (RFC 8410 §7).
const PKCS8_PREFIX: [u8; 16] =
    [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

/// The simulated server's self-signed certificate for [`NAME`], and its key.
///
/// The key is no secret, and only the lab's own clients trust it. It is fixed and Ed25519, whose
/// signatures never vary in length, so that a seed replays to the byte.
pub(crate) fn identity() -> (Certificate, KeyPair) {
    let make = || {
        let key = KeyPair::try_from([&PKCS8_PREFIX[..], &[7; 32]].concat())?;
        let certificate = CertificateParams::new([NAME.to_owned()])?.self_signed(&key)?;
        Ok::<_, rcgen::Error>((certificate, key))
    };
    make().expect("the key and the name are constants")
}

/// A client that tries 0-RTT, with a ticket store of its own.
pub(crate) fn client(roots: RootCertStore) -> Result<Arc<ClientConfig>, rustls::Error> {
    let mut tls = ClientConfig::builder_with_provider(fulmar_tls::provider().into())
        .with_protocol_versions(&[&TLS13])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    tls.alpn_protocols = vec![fulmar_h3::ALPN.to_vec()];
    fulmar_tls::shape_hello(&mut tls);
    tls.enable_early_data = true;
    Ok(Arc::new(tls))
}

/// A server for [`NAME`] that takes 0-RTT.
pub(crate) fn server() -> Result<Arc<ServerConfig>, rustls::Error> {
    let (certificate, key) = identity();
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    let mut tls = ServerConfig::builder_with_provider(fulmar_tls::provider().into())
        .with_protocol_versions(&[&TLS13])?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], key.into())?;
    tls.alpn_protocols = vec![fulmar_h3::ALPN.to_vec()];
    tls.cert_compressors = vec![&fulmar_tls::Zlib];
    tls.max_early_data_size = u32::MAX;
    Ok(Arc::new(tls))
}
