//! Routes, and the cache that they share.

use std::path::PathBuf;

use serde::Deserialize;

use super::units::{self, Size, Time};

/// What answers the requests under one path.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    /// A prefix of whole segments: `/api` takes `/api` and `/api/x`, but not `/apix`.
    pub path: String,
    /// Whether that prefix is dropped before the rest is looked up or passed on.
    pub strip_prefix: bool,
    /// A folder to serve.
    pub root: Option<PathBuf>,
    /// An upstream's name, or one origin's URL.
    pub upstream: Option<String>,
    /// Whether text is compressed here, in place of the top-level setting.
    pub compress: Option<bool>,
    /// Whether the upstream's responses may be cached.
    pub cache: bool,
    /// How long to cache a response that says nothing of caching. By default it isn't cached.
    pub default_ttl: Time,
    /// Request headers that make no difference to such a response, or `*` for all. By default
    /// requests that differ in a header don't share it.
    #[serde(deserialize_with = "units::list")]
    pub share_across: Vec<String>,
    /// Whether a request's `Cache-Control` or `Pragma` can send it past the cache.
    pub client_refresh: bool,
}

/// The cache, shared by the routes that turn it on.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cache {
    /// Memory for stored responses.
    pub size: Size,
    /// The largest body stored. It is never more than half of `size`.
    pub max_object: Size,
}

impl Default for Cache {
    fn default() -> Self {
        Self { size: Size(256 << 20), max_object: Size(32 << 20) }
    }
}
