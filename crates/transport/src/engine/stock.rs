//! The engine's ready-made parts that a [`Config`](crate::Config) holds.

use std::sync::Arc;

use noq_proto::congestion::{Bbr3Config, ControllerFactory, CubicConfig, NewRenoConfig};
use noq_proto::{TokenMemoryCache, TokenStore};

use crate::congestion::Congestion;

/// One of the engine's controllers. It is made when it is chosen, so that a library which offers no
/// choice carries none of them.
#[derive(Clone)]
pub(crate) struct StockController(pub(super) Arc<dyn ControllerFactory + Send + Sync>);

impl StockController {
    pub(crate) fn of(congestion: &Congestion) -> Option<Self> {
        Some(Self(match congestion {
            Congestion::Cubic => Arc::new(CubicConfig::default()),
            Congestion::NewReno => Arc::new(NewRenoConfig::default()),
            Congestion::Bbr => Arc::new(Bbr3Config::default()),
            Congestion::Goodput | Congestion::Custom(_) => return None,
        }))
    }
}

/// Tokens that prove a client's address on its next connection (RFC 9000 §8.1.3).
#[derive(Clone, Default)]
pub(crate) struct TokenCache(Arc<TokenMemoryCache>);

/// The longest token that a client takes, with a Retry's tag. The engine puts any into its Initial
/// packets, and fails hard on one that doesn't fit (RUSTSEC-2026-0524).
pub(super) const MAX_TOKEN: usize = 768;

impl TokenCache {
    pub(crate) fn add(&self, server_name: &str, token: bytes::Bytes) {
        if token.len() <= MAX_TOKEN {
            self.0.insert(server_name, token);
        }
    }

    pub(crate) fn take_one(&self, server_name: &str) -> Option<Vec<u8>> {
        self.take(server_name).map(|token| token.to_vec())
    }
}

impl TokenStore for TokenCache {
    fn insert(&self, server_name: &str, token: bytes::Bytes) {
        self.add(server_name, token);
    }

    fn take(&self, server_name: &str) -> Option<bytes::Bytes> {
        self.0.take(server_name)
    }
}
