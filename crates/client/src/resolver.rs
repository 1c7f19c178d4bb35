//! Turning names into addresses.

use std::io;
use std::net::ToSocketAddrs;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use fulmar_route::Resolution;

/// How long a lookup has before the metered link's DNS is asked too.
const HEAD_START: Duration = Duration::from_millis(400);

/// A lookup in progress.
pub type Resolving = Pin<Box<dyn Future<Output = io::Result<Resolution>> + Send>>;

/// Looks up host names in place of the system's resolver.
pub trait Resolver: Send + Sync + 'static {
    /// Starts a lookup. It is called on the client's runtime, so it must not block. `port` matters
    /// only for HTTPS records (RFC 9460 §9.1).
    fn resolve(&self, host: &str, port: u16) -> Resolving;

    /// The same by the [metered link's](crate::Metered) own DNS, if it can. It is asked when the
    /// usual lookup is slow.
    fn resolve_metered(&self, _host: &str, _port: u16) -> Option<Resolving> {
        None
    }

    /// Whether answers may hold HTTPS records. If so, an origin is looked up even when the host's
    /// own TCP stack will carry its request.
    fn has_https_records(&self) -> bool {
        false
    }
}

/// Looks a name up, on both links if the first is slow and the second is then `allowed`. The first
/// link's answer stands even if it is a failure.
pub(crate) async fn race(
    resolver: &dyn Resolver,
    host: &str,
    port: u16,
    allowed: &(dyn Fn() -> bool + Sync),
) -> io::Result<Resolution> {
    let mut usual = resolver.resolve(host, port);
    if !allowed() {
        return usual.await;
    }
    let mut metered = pin!(async {
        tokio::time::sleep(HEAD_START).await;
        if let Some(lookup) = allowed().then(|| resolver.resolve_metered(host, port)).flatten()
            && let Ok(found) = lookup.await
        {
            return Ok(found);
        }
        std::future::pending().await
    });
    std::future::poll_fn(|cx| match usual.as_mut().poll(cx) {
        Poll::Pending => metered.as_mut().poll(cx),
        answer => answer,
    })
    .await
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
