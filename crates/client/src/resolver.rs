//! Turning names into addresses.

use std::io;
use std::net::ToSocketAddrs;
use std::pin::Pin;

use fulmar_route::Resolution;

/// A lookup in progress.
pub type Resolving = Pin<Box<dyn Future<Output = io::Result<Resolution>> + Send>>;

/// Looks up host names in place of the system's resolver.
pub trait Resolver: Send + Sync + 'static {
    /// Starts a lookup. It is called on the client's runtime, so it must not block. `port` matters
    /// only for HTTPS records (RFC 9460 §9.1).
    fn resolve(&self, host: &str, port: u16) -> Resolving;

    /// Whether answers may hold HTTPS records. If so, an origin is looked up even when the host's
    /// own TCP stack will carry its request.
    fn has_https_records(&self) -> bool {
        false
    }
}

/// `getaddrinfo`, which gives no HTTPS records.
pub(crate) struct System;

impl Resolver for System {
    fn resolve(&self, host: &str, port: u16) -> Resolving {
        let host = host.to_owned();
        Box::pin(async move {
            let found = crate::task::blocking(move || (host, port).to_socket_addrs()).await;
            let found = found.map_err(|_| io::Error::other("the lookup did not finish"))??;
            Ok(found.map(|address| address.ip()).collect::<Vec<_>>().into())
        })
    }
}
