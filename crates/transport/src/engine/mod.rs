//! The seam to `noq-proto`, which speaks QUIC for us. No type of its leaves this module.

mod connection;
mod endpoint;
mod gate;
mod old_key;
mod paths;
mod refill;
mod settings;
mod slack;
mod streams;
mod tap;
mod tokens;
mod unprotected;

pub(crate) use connection::{Connection, Poll};
pub(crate) use endpoint::{Delivery, Endpoint, Key, Routed};
pub(crate) use paths::PathNews;
pub(crate) use settings::{MAX_MTU, MIN_MTU, ServerKeys, StockController, TokenCache};
pub(crate) use tap::{Opened, Plaintext, Sealed, Shield};
pub(crate) use unprotected::is_retry;
