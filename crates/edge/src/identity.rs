//! A host's certificate: where it comes from, and how long it lasts.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::{DateTime, Decode};

use crate::config::{self, Host};
use crate::error::Error;
use crate::lock::Lock;
use crate::names;

#[derive(Debug)]
pub(crate) struct Identity {
    /// The host's first name, or `*`.
    pub(crate) label: String,
    pub(crate) names: Vec<String>,
    file: Option<PathBuf>,
    /// It comes by ACME, and `file` has both its key and its chain.
    pub(crate) ordered: bool,
    /// `None` until the first order is filled.
    certificate: Mutex<Option<Certificate>>,
}

#[derive(Debug)]
struct Certificate {
    key: Arc<CertifiedKey>,
    valid: Range<SystemTime>,
    /// A name of the host's that it doesn't cover.
    lacks: Option<String>,
}

impl Identity {
    /// `acme` is the folder of ordered certificates, if there is an authority to order from.
    pub(crate) fn new(host: &Host, acme: Option<&Path>) -> Result<Self, Error> {
        let names: Vec<_> = host.names.iter().map(|name| names::plain(name)).collect();
        let label = names.first().map_or("*", String::as_str).to_owned();
        if let Some(name) = names.iter().find(|name| sample(name).is_none()) {
            return Err(Error::config(format_args!("{name:?} is not a host name")));
        }
        let (file, ordered, certificate) = match (&host.self_signed, &host.cert, &host.key, acme) {
            (Some(made), ..) => (None, false, Some(Certificate::new(made.key.clone(), &[])?)),
            (None, Some(cert), Some(key), _) => {
                let certificate = Certificate::load(cert, key, &names)?;
                if let Some(name) = certificate.lacks {
                    let file = cert.display();
                    return Err(Error::config(format_args!(
                        "certificate {file} isn't valid for {name}"
                    )));
                }
                (Some(cert.clone()), false, Some(certificate))
            }
            (None, None, None, Some(folder)) => {
                let exact = |name: &String| {
                    !name.contains('*') && name.parse::<std::net::IpAddr>().is_err()
                };
                if names.is_empty() || !names.iter().all(exact) {
                    return Err(Error::config(
                        "ACME needs names, with no wildcard or address among them: or set cert and key",
                    ));
                }
                let file = folder.join(format!("{label}.pem"));
                // That of an earlier list of names serves meanwhile, and a broken one is ordered again.
                let mut files = names.iter().map(|name| folder.join(format!("{name}.pem")));
                (Some(file), true, files.find_map(|it| Certificate::load(&it, &it, &names).ok()))
            }
            _ => return Err(Error::config("cert and key are both needed, or neither with [acme]")),
        };
        Ok(Self { label, names, file, ordered, certificate: certificate.into() })
    }

    /// The one that is being kept renewed for the same names, if there is one.
    pub(crate) fn or_among(self, earlier: &[Arc<Self>]) -> Arc<Self> {
        let same = earlier.iter().find(|it| self.ordered && it.ordered && it.names == self.names);
        let Some(same) = same else { return self.into() };
        let mut certificate = same.certificate.locked();
        *certificate = certificate.take().or(self.certificate.locked().take());
        same.clone()
    }

    pub(crate) fn key(&self) -> Option<Arc<CertifiedKey>> {
        Some(self.certificate.locked().as_ref()?.key.clone())
    }

    /// When it is good, if it is for all of the host's names.
    pub(crate) fn validity(&self) -> Option<Range<SystemTime>> {
        let certificate = self.certificate.locked();
        certificate.as_ref().filter(|it| it.lacks.is_none()).map(|it| it.valid.clone())
    }

    /// Below zero once it has expired, and zero while there is none.
    pub(crate) fn days_left(&self) -> f64 {
        let Some(valid) = self.validity() else { return 0.0 };
        let left = valid.end.duration_since(SystemTime::now());
        left.map_or_else(|past| -past.duration().as_secs_f64(), |left| left.as_secs_f64())
            / 86_400.0
    }

    /// Why clients would refuse a certificate that the operator supplies.
    pub(crate) fn fault(&self) -> Option<String> {
        let file = self.file.as_ref().filter(|_| !self.ordered)?.display();
        let (valid, now) = (self.validity()?, SystemTime::now());
        match (now < valid.start, now > valid.end) {
            (true, _) => {
                Some(format!("certificate {file} isn't valid until {}", date(valid.start)))
            }
            (_, true) => Some(format!("certificate {file} expired on {}", date(valid.end))),
            _ => None,
        }
    }

    /// Serves an ordered certificate from now on, and says where it is to be kept.
    pub(crate) fn renew(&self, pem: &str) -> Result<&Path, Error> {
        let file = self.file.as_deref().unwrap_or(Path::new(""));
        let key = identity((file, pem), (file, pem))?;
        *self.certificate.locked() = Some(Certificate::new(key, &self.names)?);
        Ok(file)
    }
}

pub(crate) fn date(time: SystemTime) -> String {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    DateTime::from_unix_duration(since).map(|date| date.to_string()).unwrap_or_default()
}

/// A name that a certificate for `name` is good for.
fn sample(name: &str) -> Option<ServerName<'static>> {
    name.replacen('*', "any", 1).try_into().ok()
}

impl Certificate {
    fn load(cert: &Path, key: &Path, names: &[String]) -> Result<Self, Error> {
        let (chain, secret) = (config::read("certificate", cert)?, config::read("key", key)?);
        let made = Self::new(identity((cert, &chain), (key, &secret))?, names);
        made.map_err(|error| error.within(format_args!("certificate {}", cert.display())))
    }

    fn new(key: Arc<CertifiedKey>, names: &[String]) -> Result<Self, Error> {
        let leaf = key.end_entity_cert().map_err(Error::config)?;
        let parsed = ParsedCertificate::try_from(leaf).map_err(Error::config)?;
        let covers = |name| rustls::client::verify_server_name(&parsed, &name).is_ok();
        let lacks = names.iter().find(|name| !sample(name).is_some_and(covers)).cloned();
        let fields = CertificateInner::<Raw>::from_der(leaf).map_err(Error::config)?;
        let dates = fields.tbs_certificate().validity();
        let [start, end] = [dates.not_before, dates.not_after]
            .map(|it| SystemTime::UNIX_EPOCH + it.to_unix_duration());
        Ok(Self { key, valid: start..end, lacks })
    }
}

pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    chain(path, &config::read("certificate", path)?)
}

fn chain(path: &Path, pem: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    // Files that were joined may have a byte order mark, or no line break, between them.
    let pem = pem.replace('\u{feff}', "").replace("----------", "-----\n-----");
    let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| {
        Error::config(format_args!("certificate {}: no certificate in PEM form", path.display()))
    })
}

/// Pairs a chain with its key. Each is given as a file's name and its text.
fn identity(cert: (&Path, &str), key: (&Path, &str)) -> Result<Arc<CertifiedKey>, Error> {
    let (cert_name, key_name) = (cert.0.display(), key.0.display());
    let chain = chain(cert.0, cert.1)?;
    ParsedCertificate::try_from(&chain[0])
        .map_err(|error| Error::config(format_args!("certificate {cert_name}: {error}")))?;
    let key = PrivateKeyDer::from_pem_slice(key.1.as_bytes()).map_err(|_| {
        Error::config(format_args!("key {key_name}: no unencrypted private key in PEM form"))
    })?;
    match CertifiedKey::from_der(chain, key, &fulmar_tls::provider()) {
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
