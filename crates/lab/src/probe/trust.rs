//! TLS for the probe's own connections, which judges a certificate as the client does.

use std::{fmt, sync::Arc};

use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError,
    SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
};

use crate::{InputError, Roots};

/// Settings that offer `protocols`, with a ticket store of their own.
pub(super) fn client(
    roots: Option<&Roots>,
    protocols: &[&[u8]],
) -> Result<Arc<ClientConfig>, InputError> {
    let (provider, quic) = (fulmar_tls::provider(), protocols == [fulmar_h3::ALPN]);
    let certificates = roots.map(Roots::certificates).unwrap_or_default();
    let verifier = fulmar::built_in_verifier(&certificates).map_err(InputError::new)?;
    let judge = Judge { verifier, algorithms: provider.signature_verification_algorithms };
    let versions = if quic { &[&rustls::version::TLS13] } else { rustls::ALL_VERSIONS };
    let mut tls = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(versions)
        .map_err(InputError::new)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(judge))
        .with_no_client_auth();
    tls.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    fulmar_tls::shape_hello(&mut tls);
    tls.enable_early_data = quic;
    Ok(tls.into())
}

/// Why a handshake with `host` failed.
pub(super) fn words(host: &str, error: &Error) -> String {
    match error {
        Error::InvalidCertificate(CertificateError::Other(why)) => {
            format!("bad certificate from {host}: {}", why.0)
        }
        Error::AlertReceived(alert) => refusal(host, *alert),
        Error::InvalidMessage(_) => format!("{host} answered with something that is not TLS"),
        other => format!("TLS with {host} failed: {other}"),
    }
}

/// What a server means by a TLS alert (RFC 8446 §6.2).
pub(super) fn refusal(host: &str, alert: AlertDescription) -> String {
    let why = match alert {
        AlertDescription::UnrecognisedName => "it doesn't serve that name",
        AlertDescription::NoApplicationProtocol => "it speaks none of the protocols offered",
        AlertDescription::CertificateRequired => "it wants a client certificate",
        AlertDescription::ProtocolVersion => "it speaks no version of TLS that was offered",
        _ => "it may have no certificate for that name",
    };
    format!("{host} refused the handshake with TLS alert {}: {why}", u8::from(alert))
}

struct Judge {
    verifier: Arc<dyn fulmar::Verifier>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl fmt::Debug for Judge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Judge")
    }
}

impl ServerCertVerifier for Judge {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let chain = Vec::from_iter([own].into_iter().chain(issuers).map(|der| &der[..]));
        match self.verifier.verify(&name.to_str(), &chain) {
            Ok(()) => Ok(ServerCertVerified::assertion()),
            Err(why) => {
                Err(CertificateError::Other(OtherError(Arc::new(InputError::new(why)))).into())
            }
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
