//! Certificates, and TLS towards clients and origins.

use std::path::Path;
use std::sync::Arc;

use fulmar_tls::provider;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{
    ClientHello, ParsedCertificate, ProducesTickets, ResolvesServerCert, ServerSessionMemoryCache,
    StoresServerSessions,
};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::config::{self, Host};
use crate::error::Error;
use crate::names::Names;
use crate::{compression, key_exchange};

fn tls_error(error: impl std::fmt::Display) -> Error {
    Error::system("set up TLS", error)
}

/// A certificate that signs itself, with a key that never leaves memory.
#[derive(Debug, Clone)]
pub struct SelfSigned {
    pem: String,
    key: Arc<CertifiedKey>,
}

impl SelfSigned {
    /// Makes one for these host names and addresses.
    pub fn new(names: Vec<String>) -> Result<Self, Error> {
        let made = rcgen::generate_simple_self_signed(names).map_err(tls_error)?;
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let key = CertifiedKey::from_der(vec![made.cert.der().clone()], key, &provider());
        Ok(Self { pem: made.cert.pem(), key: key.map_err(tls_error)?.into() })
    }

    /// The certificate, for clients to trust.
    pub fn pem(&self) -> &str {
        &self.pem
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let text = config::read("certificate", path)?;
    let chain = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
    chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| {
        Error::config(format_args!("certificate {}: no certificate in PEM form", path.display()))
    })
}

/// Loads a host's certificate, and checks that it suits its key and its names.
pub(crate) fn identity(host: &Host) -> Result<Arc<CertifiedKey>, Error> {
    if let Some(self_signed) = &host.self_signed {
        return Ok(self_signed.key.clone());
    }
    let (Some(cert_path), Some(key_path)) = (&host.cert, &host.key) else {
        return Err(Error::config("cert and key are both needed"));
    };
    let (cert_name, key_name) = (cert_path.display(), key_path.display());
    let chain = certificates(cert_path)?;
    let parsed = ParsedCertificate::try_from(&chain[0])
        .map_err(|error| Error::config(format_args!("certificate {cert_name}: {error}")))?;
    for name in &host.names {
        let sample = name.replacen('*', "any", 1);
        let sample = ServerName::try_from(sample.trim_matches(['[', ']']))
            .map_err(|_| Error::config(format_args!("{name:?} is not a host name")))?;
        if rustls::client::verify_server_name(&parsed, &sample).is_err() {
            return Err(Error::config(format_args!(
                "certificate {cert_name} isn't valid for {name}"
            )));
        }
    }
    let key =
        PrivateKeyDer::from_pem_slice(config::read("key", key_path)?.as_bytes()).map_err(|_| {
            Error::config(format_args!("key {key_name}: no unencrypted private key in PEM form"))
        })?;
    match CertifiedKey::from_der(chain, key, &provider()) {
        Ok(identity) => Ok(identity.into()),
        Err(rustls::Error::InconsistentKeys(_)) => Err(Error::config(format_args!(
            "key {key_name} doesn't belong to certificate {cert_name}"
        ))),
        Err(_) => Err(Error::config(format_args!(
            "key {key_name} is not RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519. Or it lacks \
             its public half, as Java's do: `openssl ec -in {key_name} -out new.pem` adds that"
        ))),
    }
}

/// Picks a certificate by SNI. A client that names no host of ours gets that of the host with no
/// names, or else the first.
#[derive(Debug)]
pub(crate) struct Identities {
    pub(crate) names: Arc<Names>,
    pub(crate) by_host: Vec<Arc<CertifiedKey>>,
    pub(crate) prefer_p384: bool,
}

impl ResolvesServerCert for Identities {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        key_exchange::consider(&hello, self.prefer_p384);
        let host = self.names.find(hello.server_name().unwrap_or_default());
        self.by_host.get(host.unwrap_or(0)).cloned()
    }
}

/// What lets sessions resume. It outlives reloads, and is shared by all workers.
#[derive(Debug, Clone)]
pub(crate) struct Sessions {
    /// QUIC's tickets are kept here, which is what makes each good for one 0-RTT only.
    store: Arc<dyn StoresServerSessions>,
    ticketer: Arc<dyn ProducesTickets>,
}

impl Sessions {
    pub(crate) fn new(tickets: usize) -> Result<Self, Error> {
        let ticketer = rustls::crypto::ring::Ticketer::new().map_err(tls_error)?;
        Ok(Self { store: ServerSessionMemoryCache::new(tickets), ticketer })
    }

    /// The configurations for QUIC and for TCP.
    pub(crate) fn serve(
        &self,
        identities: Identities,
        early_data: bool,
    ) -> Result<(Arc<ServerConfig>, Arc<ServerConfig>), Error> {
        let provider = CryptoProvider { kx_groups: key_exchange::groups(), ..provider() };
        let chains = identities.by_host.len();
        let mut tcp = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(tls_error)?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(identities));
        compression::offer(&mut tcp, chains);
        let mut quic = tcp.clone();
        quic.alpn_protocols = vec![fulmar_h3::ALPN.to_vec()];
        quic.session_storage = self.store.clone();
        quic.max_early_data_size = if early_data { u32::MAX } else { 0 };
        tcp.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        tcp.ticketer = self.ticketer.clone();
        Ok((quic.into(), tcp.into()))
    }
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
    let builder = builder.with_safe_default_protocol_versions().map_err(tls_error)?;
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    fulmar_tls::shape_hello(&mut config);
    Ok(config)
}
