//! QUIC connections that stay fast under loss.
//!
//! Nothing here reads a clock or a socket: time is an argument and output is polled.

mod ack_spacing;
mod config;
mod congestion;
mod connection;
mod controller;
mod datagram;
mod endpoint;
mod engine;
mod error;
mod event;
mod frame;
#[doc(hidden)]
pub mod fuzzing;
mod handshake;
#[doc(hidden)]
pub mod hellos;
mod lane;
mod listener;
mod liveness;
mod migration;
mod multipath;
mod packet;
mod path;
mod qlog;
mod rate;
mod receiver;
mod repair;
mod sender;
mod stats;
mod stream;
mod uptake;
pub mod varint;
mod watch;

pub use config::{Config, Link, Multipath, PathHint, QlogOpener};
pub use congestion::{Congestion, UnknownController};
pub use connection::Connection;
pub use controller::{Controller, Feedback, Limit};
pub use datagram::{Datagram, Ecn, Transmit};
pub use endpoint::{Endpoint, Handle};
pub use error::{CloseReason, SetupError};
pub use event::Event;
pub use listener::{Admission, Arrival, Listener};
pub use rate::Rate;
#[doc(hidden)]
pub use repair::field::Kernel;
pub use stats::Stats;
pub use stream::{Dir, Quic, ReadError, Side, StreamEvent, StreamId, WriteError};

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
