//! A certificate that is the same on every run, so that packet sizes are too.

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

pub(crate) const NAME: &str = "edge.test";

/// An Ed25519 key (RFC 8410 §7), whose signatures have one length.
static KEY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    [&b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20"[..], &[7; 32]].concat()
});

static CERTIFICATE: LazyLock<CertificateDer<'static>> = LazyLock::new(|| {
    let key = rcgen::KeyPair::try_from(&KEY[..]).unwrap();
    rcgen::CertificateParams::new([NAME.to_owned()]).unwrap().self_signed(&key).unwrap().into()
});

/// A longer chain makes a handshake of more datagrams.
pub(crate) fn server(chain_len: usize) -> Arc<ServerConfig> {
    server_with(fulmar_tls::provider(), chain_len)
}

pub(crate) fn server_with(provider: CryptoProvider, chain_len: usize) -> Arc<ServerConfig> {
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![CERTIFICATE.clone(); chain_len],
            PrivatePkcs8KeyDer::from(KEY.clone()).into(),
        )
        .unwrap();
    config.max_early_data_size = u32::MAX;
    config.alpn_protocols = vec![b"test".to_vec()];
    Arc::new(config)
}

/// It offers what the shipped client does, so its hello fills two datagrams.
pub(crate) fn client() -> Arc<ClientConfig> {
    let mut config = client_with(fulmar_tls::provider());
    fulmar_tls::shape_hello(&mut config);
    Arc::new(config)
}

/// With no post-quantum key, each end's first flight is one datagram.
pub(crate) fn light_client() -> Arc<ClientConfig> {
    let kx_groups = rustls::crypto::ring::DEFAULT_KX_GROUPS.into();
    Arc::new(client_with(CryptoProvider { kx_groups, ..fulmar_tls::provider() }))
}

fn client_with(provider: CryptoProvider) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add(CERTIFICATE.clone()).unwrap();
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.enable_early_data = true;
    config.alpn_protocols = vec![b"test".to_vec()];
    config
}
