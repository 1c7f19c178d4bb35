//! What one connection carries, on either leg.

use fulmar_route::STREAM_WINDOW;

/// RFC 9113 and RFC 9114 both ask servers to allow this many requests at once.
pub(crate) const STREAMS: usize = 100;
/// Twice what all streams can hold, since credit is returned late. So paused bodies never use it
/// up, and it is the router that limits their memory.
pub(crate) const CONNECTION_WINDOW: u32 = 2 * STREAMS as u32 * STREAM_WINDOW;
