//! Rules that set and remove header fields.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::units;

/// One rule. A list that is left empty matches everything.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Headers {
    /// Names, or wildcards such as `*.example.com`.
    #[serde(deserialize_with = "units::list")]
    pub hosts: Vec<String>,
    /// A prefix of whole segments.
    pub path: String,
    /// What the path ends in, such as `js`.
    #[serde(deserialize_with = "units::list")]
    pub extensions: Vec<String>,
    /// Values of the request's `Origin`, for CORS.
    #[serde(deserialize_with = "units::list")]
    pub origins: Vec<String>,
    /// What changes on the way to an origin server.
    pub request: Edits,
    /// What changes on the way to the client.
    pub response: Edits,
}

/// Changes to one message's fields.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Edits {
    /// Fields to add or replace.
    pub set: BTreeMap<String, String>,
    /// Fields to drop.
    #[serde(deserialize_with = "units::list")]
    pub remove: Vec<String>,
}
