//! Lists of hosts, as policies and relays give them.

use crate::origin::canonical_host;

/// A host, or with a leading dot all the names below one.
#[derive(Debug, Clone, serde::Deserialize)]
#[serde(transparent)]
pub(crate) struct Pattern(String);

impl Pattern {
    pub(crate) fn parse(pattern: &str) -> Result<Self, String> {
        let text = pattern.trim().trim_end_matches('.');
        let (dot, name) = text.strip_prefix("*.").map_or(("", text), |name| (".", name));
        let name = canonical_host(name)
            .ok_or_else(|| format!("{pattern:?} is not a host such as a.example or *.example"))?;
        Ok(Self(format!("{dot}{name}")))
    }

    /// Parses one that was deserialized as it was written.
    pub(crate) fn check(&mut self) -> Result<(), String> {
        Self::parse(&self.0).map(|parsed| *self = parsed)
    }

    /// `host` is in lower case.
    pub(crate) fn matches(&self, host: &str) -> bool {
        let host = host.trim_end_matches('.');
        if self.0.starts_with('.') { host.ends_with(&self.0) } else { host == self.0 }
    }
}
