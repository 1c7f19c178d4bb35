//! The two ways to a server, behind one face. Their errors become the router's `Failure`s here.

#[cfg(feature = "tcp")]
mod counted;
pub(crate) mod evidence;
mod io;
pub(crate) mod limits;
pub(crate) mod quic;
#[cfg(feature = "tcp")]
pub(crate) mod tcp;

use std::task::{Context, Poll};

use bytes::Bytes;
use fulmar_route::{Failure, FailureKind};
use http::uri::Authority;
use http::{Request, Uri, header, response};
use http_body::Frame;
use tokio::runtime::Handle;

pub(crate) use self::io::Io;
use crate::body::Upload;
use crate::{Peer, Priority, Protocol};

/// A connection.
#[derive(Clone)]
pub(crate) enum Link {
    Quic(quic::Conn),
    #[cfg(feature = "tcp")]
    Tcp(tcp::Conn),
}

/// A request on a connection. Dropping it cancels the request.
pub(crate) enum Stream {
    Quic(quic::Stream),
    #[cfg(feature = "tcp")]
    Tcp(tcp::Stream),
    Failed(Failure),
}

impl Link {
    pub(crate) fn quic(&self) -> Option<&quic::Conn> {
        match self {
            Self::Quic(conn) => Some(conn),
            #[cfg(feature = "tcp")]
            Self::Tcp(_) => None,
        }
    }

    /// The QUIC connection that it is, or that its tunnel runs on.
    pub(crate) fn carrier(&self) -> Option<&quic::Conn> {
        match self {
            Self::Quic(conn) => Some(conn),
            #[cfg(feature = "tcp")]
            Self::Tcp(conn) => conn.carrier.as_ref(),
        }
    }

    /// The bytes on the preferred link and on the metered one since the last call.
    pub(crate) fn take_link_bytes(&self) -> [u64; 2] {
        match self {
            #[cfg(feature = "tcp")]
            Self::Tcp(conn) if conn.carrier.is_none() => {
                [0, conn.metered.swap(0, std::sync::atomic::Ordering::Relaxed)]
            }
            _ => self.carrier().map_or([0; 2], quic::Conn::take_link_bytes),
        }
    }

    pub(crate) fn protocol(&self) -> Protocol {
        match self {
            Self::Quic(_) => Protocol::Http3,
            #[cfg(feature = "tcp")]
            Self::Tcp(conn) => conn.protocol(),
        }
    }

    pub(crate) fn peer(&self) -> Peer {
        match self {
            Self::Quic(conn) => conn.peer(),
            #[cfg(feature = "tcp")]
            Self::Tcp(conn) => conn.peer.clone(),
        }
    }

    /// A TCP connection closes when its last handle is dropped.
    pub(crate) fn close(&self) {
        if let Some(conn) = self.quic() {
            conn.close();
        }
    }

    /// `priority` holds the value that `request` states, and the place where it may change.
    pub(crate) fn send(
        &self,
        mut request: Request<()>,
        upload: Upload,
        priority: Option<(fulmar_h3::Priority, Priority)>,
        runtime: &Handle,
    ) -> Stream {
        if self.protocol() != Protocol::Http1 {
            host_into_authority(&mut request);
        }
        match self {
            Self::Quic(conn) => conn
                .send(&request, upload, priority, runtime)
                .map_or_else(Stream::Failed, Stream::Quic),
            #[cfg(feature = "tcp")]
            Self::Tcp(conn) => Stream::Tcp(conn.send(request.map(|()| upload))),
        }
    }
}

impl Stream {
    /// Cancels the request, and frees what has not been read.
    pub(crate) fn abort(&mut self) {
        *self = Self::Failed(Failure::new(FailureKind::Reset, "the attempt was aborted"));
    }

    /// Gives up a request on a dead connection, unless the server has all of it.
    pub(crate) fn recall(&mut self) {
        if matches!(self, Self::Quic(stream) if !stream.is_delivered()) {
            *self = Self::Failed(evidence::recalled());
        }
    }

    /// Lets other responses go first, until this one is read again. Only HTTP/3 can.
    pub(crate) fn demote(&mut self) {
        if let Self::Quic(stream) = self {
            stream.demote();
        }
    }

    /// When the server last acknowledged some of the request. Only HTTP/3 shows it.
    pub(crate) fn last_uptake(&self) -> Option<std::time::Instant> {
        let Self::Quic(stream) = self else { return None };
        stream.last_uptake()
    }

    /// Whether the server took the request in 0-RTT. Known once the head has come.
    pub(crate) fn went_early(&self) -> bool {
        matches!(self, Self::Quic(stream) if stream.went_early())
    }

    pub(crate) fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<response::Parts, Failure>> {
        match self {
            Self::Quic(stream) => stream.poll_head(cx),
            #[cfg(feature = "tcp")]
            Self::Tcp(stream) => stream.poll_head(cx),
            Self::Failed(failure) => Poll::Ready(Err(failure.clone())),
        }
    }

    /// The next data or trailers, or `None` at the end.
    pub(crate) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Failure>> {
        match self {
            Self::Quic(stream) => stream.poll_frame(cx),
            #[cfg(feature = "tcp")]
            Self::Tcp(stream) => stream.poll_frame(cx),
            Self::Failed(failure) => Poll::Ready(Err(failure.clone())),
        }
    }
}

/// HTTP/2 and HTTP/3 say with `:authority` what HTTP/1.1 says with `Host`, and the two may not
/// differ (RFC 9114 §4.3.1).
fn host_into_authority(request: &mut Request<()>) {
    let host = request.headers_mut().remove(header::HOST);
    if let Some(Ok(authority)) = host.map(|host| Authority::try_from(host.as_bytes())) {
        let mut parts = request.uri().clone().into_parts();
        parts.authority = Some(authority);
        if let Ok(uri) = Uri::from_parts(parts) {
            *request.uri_mut() = uri;
        }
    }
}
