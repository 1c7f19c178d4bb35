//! What a TCP leg runs over.

use tokio::io::{AsyncRead, AsyncWrite};

/// A stream of bytes: a socket, a tunnel, or TLS in either.
pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}
