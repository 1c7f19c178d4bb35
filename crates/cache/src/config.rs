//! A cache's settings.

/// A cache's size and role.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Config {
    /// The most bytes that entries take. Responses that are still arriving may take as many again.
    pub capacity: u64,
    /// The longest body. The default is an eighth of the capacity, so one can't empty the cache.
    pub max_body: u64,
    /// Whether it serves many users. If so it stores nothing private, nothing that sets a cookie,
    /// and an answer to `Authorization` only where the origin allows that. It guesses no lifetime,
    /// obeys `CDN-Cache-Control`, and shares only by the origin's leave or by [`Sharing`](crate::Sharing).
    pub shared: bool,
}

impl Config {
    /// For one user.
    pub fn private(capacity: u64) -> Self {
        Self { capacity, max_body: capacity / 8, shared: false }
    }

    /// For a proxy.
    pub fn shared(capacity: u64) -> Self {
        Self { shared: true, ..Self::private(capacity) }
    }
}
