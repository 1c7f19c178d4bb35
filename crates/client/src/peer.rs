//! Who sent a response.

use std::net::SocketAddr;
use std::sync::Arc;

/// The server that sent a response's head. Found in the response's extensions.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Peer {
    /// Its address, or the relay's.
    pub address: SocketAddr,
    /// Its certificates in DER, its own first. Empty without TLS.
    pub certificates: Arc<[Vec<u8>]>,
    /// The TLS cipher suite's number, such as `0x1301`. `None` without TLS.
    pub cipher_suite: Option<u16>,
}
