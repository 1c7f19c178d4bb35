//! TLS towards clients and origins.

use std::path::Path;
use std::sync::Arc;

use fulmar_tls::provider;
use rustls::crypto::CryptoProvider;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::error::Error;
use crate::identity::{Identity, certificates};
use crate::names::Names;
use crate::sessions::Sessions;
use crate::{compression, key_exchange};

/// Picks a certificate by SNI. A client that names no host of ours gets that of the host with no
/// names, or else the first.
#[derive(Debug)]
pub(crate) struct Identities {
    pub(crate) names: Arc<Names>,
    pub(crate) by_host: Vec<Arc<Identity>>,
    pub(crate) prefer_p384: bool,
}

impl ResolvesServerCert for Identities {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        key_exchange::consider(&hello, self.prefer_p384);
        let host = self.names.find(hello.server_name().unwrap_or_default());
        self.by_host.get(host.unwrap_or(0))?.key()
    }
}

/// The configurations for QUIC and for TCP.
pub(crate) fn server(
    identities: Identities,
    sessions: &Sessions,
    early_data: bool,
) -> Result<(Arc<ServerConfig>, Arc<ServerConfig>), Error> {
    let provider = CryptoProvider { kx_groups: key_exchange::groups(), ..provider() };
    let chains = identities.by_host.len();
    let mut tcp = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(Error::tls)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(identities));
    compression::offer(&mut tcp, chains);
    let mut quic = tcp.clone();
    quic.alpn_protocols = vec![fulmar_h3::ALPN.to_vec()];
    quic.session_storage = sessions.tickets.clone();
    quic.max_early_data_size = if early_data { u32::MAX } else { 0 };
    tcp.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    tcp.ticketer = sessions.sealer.clone();
    Ok((quic.into(), tcp.into()))
}

/// For origins: trusts the certificates in `ca`, or else the system's.
pub(crate) fn client(ca: Option<&Path>) -> Result<ClientConfig, Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match ca {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        return Err(Error::config("no certificate to trust: set ca, or install the system's"));
    }
    let builder = ClientConfig::builder_with_provider(provider().into());
    let builder = builder.with_safe_default_protocol_versions().map_err(Error::tls)?;
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    fulmar_tls::shape_hello(&mut config);
    Ok(config)
}
