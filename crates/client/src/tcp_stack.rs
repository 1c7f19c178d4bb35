//! What the client asks of a host's own HTTP stack.

use std::io;
use std::pin::Pin;

use crate::Origin;
use crate::handover::Handover;

/// A connection being made. It is dropped if it is no longer needed.
pub type Connecting = Pin<Box<dyn Future<Output = io::Result<()>> + Send>>;

/// The side jobs of a host's stack. They are called on the client's runtime, and must not block.
pub trait TcpStack: Send + Sync + 'static {
    /// Opens a connection to `origin`, to race HTTP/3 or to show that the network is up. It must
    /// be a new one, and is best kept for the request that may follow.
    ///
    /// With `None`, the default, the client opens a bare TCP connection itself, and drops it.
    fn connect(&self, origin: &Origin) -> Option<Connecting> {
        let _ = origin;
        None
    }

    /// Opens a new connection to `origin` through the client's [`LocalProxy`](crate::LocalProxy),
    /// as the user `tunnel-NUMBER`, and keeps it for the handovers that name this `tunnel`.
    #[doc(hidden)]
    fn connect_relayed(&self, origin: &Origin, tunnel: u64) -> Option<Connecting> {
        let _ = (origin, tunnel);
        None
    }

    /// Sends a request whose only purpose is to measure TCP: a part of a body that HTTP/3 is
    /// fetching slowly. Treat it as any handover, past all caches, and throw the bytes away.
    ///
    /// The default drops it, and then a slow HTTP/3 is never given up for being slow.
    fn measure(&self, handover: Handover) {
        drop(handover);
    }
}
