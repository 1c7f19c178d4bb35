//! HTTP/3 (RFC 9114), QPACK (RFC 9204) and priorities (RFC 9218), for both ends.
//!
//! Nothing here reads a clock or a socket. A [`Connection`] runs over any
//! [`Quic`](fulmar_transport::Quic), and an [`Endpoint`] keeps one for each connection of a
//! transport endpoint.

#![forbid(unsafe_code)]

mod connection;
mod control;
mod endpoint;
mod error;
mod event;
mod frame;
mod inbox;
mod message;
mod outbox;
mod priority;
pub mod qpack;
mod settings;
mod sorted;

pub use connection::{Connection, NotEarly, State};
pub use endpoint::{Endpoint, Limits};
pub use error::{Code, Error, Violation};
pub use event::{Closed, Event, RequestId};
pub use inbox::Part;
pub use priority::Priority;

/// The protocol's name in TLS's ALPN.
pub const ALPN: &[u8] = b"h3";
