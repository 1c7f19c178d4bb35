//! `fulmar edge`, as an operator runs it and as clients reach it.

mod bad_input;
mod cache;
mod certificates;
mod client;
mod compression;
mod connect;
mod files;
mod fronts;
mod handshake;
pub(crate) mod harness;
mod interop;
mod limits;
mod load;
mod neighbours;
mod operation;
pub(crate) mod origin;
mod priority;
mod proxy;
mod relay;
mod rules;
mod stalls;
#[cfg(target_os = "linux")]
mod upgrade;
mod wire;
