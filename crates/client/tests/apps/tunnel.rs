//! A connection through the relay: a real CONNECT stream, with no TLS in it. Its requests cross the
//! relay's connection beside it, so they share its fate.

use fulmar_h3::{self as h3, Part};
use fulmar_route::{ConnId, Failure, FailureKind, RequestId};
use http::Request;

use crate::quic::Quic;

pub(crate) struct Tunnel {
    pub(crate) seat: RequestId,
    /// The relay's connection, and the stream on it.
    pub(crate) stream: Option<(ConnId, h3::RequestId)>,
    open: bool,
}

impl Tunnel {
    pub(crate) fn new(seat: RequestId) -> Self {
        Self { seat, stream: None, open: false }
    }

    pub(crate) fn carrier(&self) -> Option<ConnId> {
        self.stream.map(|(carrier, _)| carrier)
    }

    pub(crate) fn request() -> Request<()> {
        Request::connect("app.test:443").body(()).unwrap()
    }

    /// Whether it has just opened.
    pub(crate) fn advance(&mut self, quic: &mut Quic) -> Result<bool, Failure> {
        let Some((_, stream)) = self.stream else { return Ok(false) };
        let answered = matches!(quic.read(stream, self.open)?, Some(Part::Response(_)));
        self.open |= answered;
        Ok(answered)
    }
}

/// TLS over a tunnel can't tell what its server has had.
pub(crate) fn inside(failure: Failure) -> Failure {
    match failure.kind {
        FailureKind::Unacknowledged => Failure { kind: FailureKind::Lost, ..failure },
        _ => failure,
    }
}
