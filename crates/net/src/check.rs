//! A check of the server's certificates that may take its time.

use std::pin::Pin;

use rustls::pki_types::CertificateDer;

/// A verdict on its way.
pub type Checking = Pin<Box<dyn Future<Output = Result<(), rustls::Error>> + Send>>;

/// Judges the chain whose key the server has proved to hold, or a resumed session's original one.
///
/// It is asked as soon as TLS has finished. Until it agrees the connection stands still: nothing
/// is sent, not even the client's Finished, and nothing is taken in or reported.
pub type Check = Box<dyn FnOnce(Vec<CertificateDer<'static>>) -> Checking + Send + Sync>;
