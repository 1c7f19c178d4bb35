//! The built-in verifier: a path to a trusted root, and the right name.

use std::sync::{Arc, OnceLock};

use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, RootCertStore};

use super::provider::provider;
use super::verifier::Verifier;
use crate::Error;

#[derive(Default)]
pub(crate) struct Roots {
    given: Vec<CertificateDer<'static>>,
    /// Filled at the first handshake, since reading the system's roots takes milliseconds.
    store: OnceLock<RootCertStore>,
    /// As a pointer that only a root sets, it keeps path building out of a library that is given none.
    share: Option<Share>,
}

type Share = fn(Roots) -> Arc<dyn Verifier>;

const SHARE: Share = |roots| Arc::new(roots);

impl Roots {
    /// Adds one certificate in DER, or any number in PEM.
    pub(crate) fn add(&mut self, file: &[u8]) -> Result<(), Error> {
        let file = file.strip_prefix(b"\xef\xbb\xbf").unwrap_or(file);
        let is_der = matches!(file, [0x30, 0x81..=0x83, ..]);
        let found = if is_der {
            vec![CertificateDer::from(file.to_vec())]
        } else {
            // A certificate that was pasted from a mail or a YAML file comes indented.
            let lines = file.split(|&byte| byte == b'\n' || byte == b'\r').map(<[u8]>::trim_ascii);
            let text = lines.collect::<Vec<_>>().join(&b'\n');
            let found = CertificateDer::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>();
            found.map_err(|_| Error::invalid("its PEM text is cut short or damaged"))?
        };
        // A system's bundle may hold a few relics that nothing can parse.
        let usable = |der: &CertificateDer<'_>| webpki::anchor_from_trusted_cert(der).is_ok();
        let before = self.given.len();
        self.given.extend(found.into_iter().filter(usable));
        self.share = Some(SHARE);
        match self.given.len() > before {
            true => Ok(()),
            false => Err(Error::invalid("it holds no certificate in PEM or DER form")),
        }
    }

    /// `None` if it would trust nothing.
    pub(crate) fn into_verifier(self) -> Option<Arc<dyn Verifier>> {
        let share = if cfg!(feature = "system-roots") { SHARE } else { self.share? };
        Some(share(self))
    }

    fn store(&self) -> &RootCertStore {
        self.store.get_or_init(|| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(self.given.iter().cloned());
            #[cfg(feature = "system-roots")]
            if self.given.is_empty() {
                store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            }
            store
        })
    }

    fn check(
        &self,
        name: &ServerName<'_>,
        chain: &[CertificateDer<'_>],
    ) -> Result<(), rustls::Error> {
        let (own, issuers) = chain.split_first().ok_or(rustls::Error::NoCertificatesPresented)?;
        let parsed = ParsedCertificate::try_from(own)?;
        let algorithms = provider().signature_verification_algorithms.all;
        let (roots, now) = (self.store(), UnixTime::now());
        match verify_server_cert_signed_by_trust_anchor(&parsed, roots, issuers, now, algorithms) {
            // `openssl req -x509` marks its certificate as a CA. Given as a root, it may serve, as
            // it does for curl. Its dates were checked before this error was reached.
            Err(error) if is_ca_as_server(&error) && self.given.contains(own) => {}
            Err(error) if is_ca_as_server(&error) => {
                return Err(CertificateError::UnknownIssuer.into());
            }
            other => other?,
        }
        verify_server_name(&parsed, name)
    }
}

fn is_ca_as_server(error: &rustls::Error) -> bool {
    let rustls::Error::InvalidCertificate(CertificateError::Other(other)) = error else {
        return false;
    };
    other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
}

impl Verifier for Roots {
    fn may_block(&self) -> bool {
        self.given.is_empty() && self.store.get().is_none()
    }

    fn verify(&self, host: &str, chain: &[&[u8]]) -> Result<(), String> {
        use CertificateError::*;
        let name = ServerName::try_from(host).map_err(|error| error.to_string())?;
        let chain: Vec<_> = chain.iter().map(|&der| CertificateDer::from(der)).collect();
        self.check(&name, &chain).map_err(|error| match error {
            rustls::Error::InvalidCertificate(fault) => match fault {
                UnknownIssuer => "it is not signed by a trusted authority".into(),
                BadSignature => "its signature is not that of a trusted authority".into(),
                Expired | ExpiredContext { .. } => "it has expired".into(),
                NotValidYet | NotValidYetContext { .. } => "it is not valid yet".into(),
                NotValidForName | NotValidForNameContext { .. } => {
                    format!("it is not valid for the name {host}")
                }
                other => other.to_string(),
            },
            other => other.to_string(),
        })
    }
}
