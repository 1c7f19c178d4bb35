//! The native half of `sdk/okhttp`. It translates, and holds no policy.
//!
//! Java never blocks in here on the network, and never holds a pointer. It names objects by number
//! ([`handles`]), polls them, and waits on a monitor of its own until it is woken. So timeouts,
//! interrupts and cancellation are plain Java, and a stale number is an error and not a crash.
//! Anything with structure crosses as one byte array ([`message`]).

mod callbacks;
mod config;
mod engine;
mod exchange;
#[allow(unsafe_code, reason = "exported symbols")]
mod exports;
mod fault;
mod handles;
mod inbox;
#[allow(unsafe_code, reason = "calls into the virtual machine")]
mod java;
mod lock;
mod message;
mod record;
mod scope;
mod trial;
mod upload;
