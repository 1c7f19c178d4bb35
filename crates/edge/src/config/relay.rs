//! The hosts that clients may reach through CONNECT.

use std::path::PathBuf;

use serde::Deserialize;

use super::units::{self, Time};

/// The relay. It is off while it has no targets.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Relay {
    /// Each is `HOST:PORT`, where `*.` stands for one or more labels.
    #[serde(deserialize_with = "units::list")]
    pub targets: Vec<String>,
    /// A token on each line, of which a client must show one. Without it none is asked for.
    pub token_file: Option<PathBuf>,
    /// Open tunnels on one connection.
    pub tunnels_per_connection: usize,
    /// Those from one IPv4 address or IPv6 /64.
    pub tunnels_per_address: usize,
    /// Those of one token, which a whole app may share.
    pub tunnels_per_token: usize,
    /// How long a lookup may take, and then a connection.
    pub connect_timeout: Time,
    /// How long a tunnel may carry nothing.
    pub idle_timeout: Time,
}

impl Default for Relay {
    fn default() -> Self {
        Self {
            targets: Vec::new(),
            token_file: None,
            tunnels_per_connection: 100,
            tunnels_per_address: 16_384,
            tunnels_per_token: 100_000,
            connect_timeout: Time::seconds(5),
            // As long as OkHttp keeps a connection in its pool.
            idle_timeout: Time::seconds(300),
        }
    }
}
