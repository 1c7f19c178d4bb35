//! QUIC connections that stay fast under loss.
//!
//! Nothing here reads a clock or a socket: time is an argument and output is polled.

mod stream;

pub use stream::{Dir, Quic, ReadError, Side, StreamEvent, StreamId, WriteError};
