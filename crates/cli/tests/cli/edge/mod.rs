//! `fulmar edge`, as an operator runs it and as clients reach it.

mod bad_input;
mod cache;
mod client;
mod files;
mod harness;
mod interop;
mod limits;
mod neighbours;
mod operation;
mod origin;
mod proxy;
mod relay;
