//! What a server adds to [`Config`]: its certificates, whom it admits and how it names connections.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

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
    pub(crate) hellos: usize,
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
            hellos: 1024,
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

    /// How many handshakes may be unfinished: 1,024 by default, and half as many from one address.
    /// Past either, the oldest is dropped.
    pub fn max_hellos(mut self, limit: usize) -> Self {
        self.hellos = limit.max(2);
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

    /// The secret behind address tokens, and the `date` that it is `now`. Listeners with the same
    /// one honour each other's tokens, in any process.
    pub fn token_secret(mut self, secret: &[u8; 32], now: Instant, date: SystemTime) -> Self {
        self.keys.share_tokens(secret, now, date);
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
