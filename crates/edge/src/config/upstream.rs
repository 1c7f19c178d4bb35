//! Groups of origins.

use std::path::PathBuf;
use std::str::FromStr;

use serde::Deserialize;

use super::units::{self, Time};

/// Origins that serve the same thing, used in turn.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Upstream {
    /// Their `http://` or `https://` URLs. A URL's path is put in front of each request's.
    #[serde(deserialize_with = "units::list")]
    pub origins: Vec<String>,
    /// What to speak to them.
    pub protocol: Protocol,
    /// The certificates to trust, in PEM, in place of the system's.
    pub ca: Option<PathBuf>,
    /// Whether the client's Host is passed on. By default it is over `http://` only.
    pub preserve_host: Option<bool>,
    /// How long a connection may take, with its TLS handshake.
    pub connect_timeout: Time,
    /// How long an origin may be silent, before its response or in the middle of it.
    pub response_timeout: Time,
    /// A path that a healthy origin answers with 2xx or 3xx.
    pub health_path: Option<String>,
    /// How often that is asked for, and how long an origin that refused a connection is avoided.
    /// Without `health_path`, how often one that has stopped answering is probed.
    pub health_interval: Time,
}

impl Default for Upstream {
    fn default() -> Self {
        Self {
            origins: Vec::new(),
            protocol: Protocol::Auto,
            ca: None,
            preserve_host: None,
            connect_timeout: Time::seconds(5),
            response_timeout: Time::seconds(60),
            health_path: None,
            health_interval: Time::seconds(5),
        }
    }
}

/// What to speak to an origin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// HTTP/2 where TLS agrees on it, and otherwise HTTP/1.1.
    Auto,
    /// Always HTTP/1.1.
    Http1,
    /// Always HTTP/2, even without TLS.
    Http2,
}

impl<'de> Deserialize<'de> for Protocol {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        units::parsed(input)
    }
}

impl FromStr for Protocol {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "http1" | "http/1.1" => Ok(Self::Http1),
            "http2" | "http/2" | "h2" => Ok(Self::Http2),
            _ => Err(format!("unknown protocol {text:?}: use auto, http1 or http2")),
        }
    }
}
