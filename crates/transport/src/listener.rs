//! What a server adds to [`Config`]: its certificates, whom it admits and how it names connections.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::config::Config;
use crate::engine::ServerKeys;
use crate::error::SetupError;

/// A client's first packet, before any work is spent on it.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Arrival {
    /// Where it claims to come from.
    pub remote: SocketAddr,
    /// Whether a token proves that address.
    pub validated: bool,
    /// Connections that this endpoint holds.
    pub connections: usize,
    /// Those among them whose handshake has not ended.
    pub handshakes: usize,
}

/// What to do with an [`Arrival`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// Start the handshake.
    Accept,
    /// Have it prove its address first (RFC 9000 §8.1.2). One that just has is accepted.
    Retry,
    /// Tell it to go away.
    Refuse,
}

pub(crate) type Admit = Arc<dyn Fn(&Arrival) -> Admission + Send + Sync>;
pub(crate) type Stamp = Arc<dyn Fn(&mut [u8]) + Send + Sync>;

/// A server's settings. Clones honour each other's address tokens.
#[derive(Clone)]
pub struct Listener {
    pub(crate) keys: ServerKeys,
    pub(crate) config: Config,
    pub(crate) admit: Admit,
    pub(crate) id_len: usize,
    pub(crate) stamp: Option<Stamp>,
    pub(crate) reset_secret: Option<[u8; 32]>,
}

impl Listener {
    /// Admits everyone. `tls` needs TLS 1.3 and its ALPN set; it accepts 0-RTT if its
    /// `max_early_data_size` is `u32::MAX`.
    pub fn new(tls: Arc<rustls::ServerConfig>, config: Config) -> Result<Self, SetupError> {
        Ok(Self {
            keys: ServerKeys::new(tls)?,
            config,
            admit: Arc::new(|_| Admission::Accept),
            id_len: 8,
            stamp: None,
            reset_secret: None,
        })
    }

    /// Decides on each new client.
    pub fn admit(mut self, admit: impl Fn(&Arrival) -> Admission + Send + Sync + 'static) -> Self {
        self.admit = Arc::new(admit);
        self
    }

    /// Connection IDs have `len` bytes, from 8 to 20. Each starts out random, and `stamp` writes
    /// into it what a balancer routes on. It must leave at least four bytes' worth of randomness.
    pub fn connection_ids(
        mut self,
        len: usize,
        stamp: impl Fn(&mut [u8]) + Send + Sync + 'static,
    ) -> Self {
        self.id_len = len.clamp(8, 20);
        self.stamp = Some(Arc::new(stamp));
        self
    }

    /// The secret behind stateless resets. With the same one, a restarted server can tell its old
    /// clients at once. Endpoints that could get each other's packets must not share it
    /// (RFC 9000 §21.11). By default it comes from the endpoint's seed.
    pub fn reset_secret(mut self, secret: [u8; 32]) -> Self {
        self.reset_secret = Some(secret);
        self
    }
}
