//! The client against a scripted server, over real sockets on loopback.

mod certificates;
mod controls;
mod fallback;
mod host;
mod monitoring;
mod offline;
mod pages;
mod pauses;
mod requests;
mod server;
mod sharing;
mod state;
#[cfg(target_os = "linux")]
mod two_links;
mod warm_start;
