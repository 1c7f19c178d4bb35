//! The edge: a reverse proxy and file server for HTTP/3, HTTP/2 and HTTP/1.1.
//!
//! Each worker is a thread with a runtime of its own, and a connection stays on one for life.
//! The caller's runtime accepts TCP, does the chores and serves the admin port.

#![forbid(unsafe_code)]

mod accept;
mod access_log;
mod acme;
mod admin;
mod asker;
mod body;
mod chores;
mod compression;
pub mod config;
mod connection_id;
mod dial;
mod edge;
mod encoding;
mod error;
mod files;
#[doc(hidden)]
pub mod fuzzing;
mod gate;
mod generation;
mod handler;
mod handover;
mod http3;
mod identity;
mod key_exchange;
mod listen;
mod lock;
mod memory;
mod metrics;
mod names;
mod path;
mod peer;
mod plain;
mod proxy;
mod proxy_protocol;
mod quic;
mod ranges;
mod relay;
mod reset_key;
mod route;
mod rules;
mod secret;
mod sessions;
mod site;
mod state;
mod tcp;
mod tls;
mod turns;
mod visit;

pub use crate::config::{Config, SelfSigned};
pub use crate::edge::{Edge, Start};
pub use crate::error::Error;
pub use crate::listen::Sockets;
use crate::metrics::Metrics;
use crate::sessions::Sessions;
use crate::site::Site;

/// Checks a configuration and every file that it names. It opens no socket and writes nothing.
pub fn check(config: Config) -> Result<(), Error> {
    let reset_key = config.cluster.reset_key_file.as_deref();
    reset_key.filter(|file| file.exists()).map(reset_key::read).transpose()?;
    let made = [config.access_log.as_deref(), reset_key].into_iter().flatten();
    for folder in made.filter_map(|file| file.parent()).filter(|f| !f.as_os_str().is_empty()) {
        if !folder.is_dir() {
            return Err(Error::config(format_args!("there is no folder {}", folder.display())));
        }
    }
    let site = Site::new(config, None, &Sessions::new(0)?, &Metrics::new())?;
    let faults: Vec<_> = site.identities.iter().filter_map(|identity| identity.fault()).collect();
    if faults.is_empty() { Ok(()) } else { Err(Error::config(faults.join("; "))) }
}
