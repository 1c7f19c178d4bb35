//! The certificates of `--cacert`.

use std::path::Path;

use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde::{Deserialize, Serialize};

use crate::{InputError, input::read_text};

/// A system's whole bundle is a few hundred kilobytes.
const MAX_MB: u64 = 16;

/// Certificates to trust, in DER. There is at least one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Roots(Vec<Vec<u8>>);

impl Roots {
    /// Reads a PEM file.
    pub fn load(path: &Path) -> Result<Self, InputError> {
        let text = read_text(path, MAX_MB)?;
        let usable = |certificate: &CertificateDer<'_>| {
            RootCertStore::empty().add(certificate.clone()).is_ok()
        };
        let certificates =
            CertificateDer::pem_slice_iter(text.as_bytes()).map_while(Result::ok).filter(usable);
        let roots = Self(certificates.map(|certificate| certificate.to_vec()).collect());
        if roots.0.is_empty() {
            Err(InputError::in_file(path, "has no certificate in PEM"))
        } else {
            Ok(roots)
        }
    }

    pub(crate) fn certificates(&self) -> Vec<CertificateDer<'static>> {
        self.0.iter().cloned().map(CertificateDer::from).collect()
    }

    pub(crate) fn trusted_by(&self, builder: fulmar::Builder) -> fulmar::Builder {
        self.0.iter().fold(builder, |builder, certificate| builder.root_certificates(certificate))
    }
}
