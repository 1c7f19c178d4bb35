//! The seam to `noq-proto`, which speaks QUIC for us. No type of its leaves this module.

mod connection;
mod endpoint;
mod gate;
mod known;
mod old_key;
mod paths;
mod refill;
mod settings;
mod slack;
mod stock;
mod streams;
mod tap;
mod tokens;
pub(crate) mod unprotected;

pub(crate) use connection::{Connection, Delivery, Key, Poll};
pub(crate) use endpoint::{Endpoint, Routed};
pub(crate) use known::PathNews;
pub(crate) use settings::ServerKeys;
pub(crate) use stock::{StockController, TokenCache};
pub(crate) use tap::{Opened, Plaintext, Sealed, Shield};
pub(crate) use unprotected::is_retry;
