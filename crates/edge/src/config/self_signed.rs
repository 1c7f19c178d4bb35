//! A certificate for trying things out.

use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::sign::CertifiedKey;

use crate::error::Error;

/// A certificate that signs itself, with a key that never leaves memory.
#[derive(Debug, Clone)]
pub struct SelfSigned {
    pem: String,
    pub(crate) key: Arc<CertifiedKey>,
}

impl SelfSigned {
    /// Makes one for these host names and addresses.
    pub fn new(names: Vec<String>) -> Result<Self, Error> {
        let made = rcgen::generate_simple_self_signed(names).map_err(Error::tls)?;
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let key =
            CertifiedKey::from_der(vec![made.cert.der().clone()], key, &fulmar_tls::provider());
        Ok(Self { pem: made.cert.pem(), key: key.map_err(Error::tls)?.into() })
    }

    /// The certificate, for clients to trust.
    pub fn pem(&self) -> &str {
        &self.pem
    }
}
