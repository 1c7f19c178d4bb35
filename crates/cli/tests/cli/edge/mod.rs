//! `fulmar edge`, as an operator runs it and as clients reach it.

mod bad_input;
mod cache;
mod client;
mod files;
mod handshake;
pub(crate) mod harness;
mod interop;
mod limits;
mod neighbours;
mod operation;
pub(crate) mod origin;
mod priority;
mod proxy;
mod relay;
mod wire;
