//! The two ways to an origin.

/// Indexes the pairs that a site's rules keep.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Leg {
    /// HTTP/3, or for a relayed origin its tunnels.
    Quic,
    Tcp,
}
