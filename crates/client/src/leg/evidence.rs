//! What a QUIC connection's state and errors tell the router. Nothing here does I/O, so the app
//! runs in virtual time use it too.

use std::time::{Duration, Instant};

use fulmar_h3 as h3;
use fulmar_net::{Closed, Error};
use fulmar_route::{Failure, FailureKind, PathReport};
use fulmar_transport::{CloseReason, Connection};

/// Until this much has been sent, the sending rate is a guess and not worth remembering.
const RATE_PROVEN: u64 = 256 * 1024;

/// How long a caller with this time `limit` waits before its connection is checked. A quiet one is
/// otherwise checked every 25 s. The lead is enough to find a dead one, and to move the request.
pub(crate) fn check_after(limit: Duration) -> Duration {
    limit - (limit / 2).min(Duration::from_secs(3))
}

/// `refused` is when the system refused to send the latest datagram, if it did.
pub(crate) fn report(quic: &Connection, refused: Option<Instant>, now: Instant) -> PathReport {
    let (stats, (silence, unanswered)) = (quic.stats(), quic.silence(now).unwrap_or_default());
    PathReport {
        rtt: stats.rtt,
        min_rtt: stats.min_rtt,
        silence,
        unanswered,
        heard: quic.last_heard().map_or(Duration::MAX, |at| now - at),
        refused: refused.map(|at| now - at),
        send_rate: (stats.bytes_sent >= RATE_PROVEN).then(|| stats.send_rate.bytes_per_second()),
        loss: stats.inbound_loss,
        received: stats.datagrams_received,
        loss_tolerant: quic.peer_offers_repair(),
    }
}

/// Why a request could not be put on a connection.
pub(crate) fn refusal(error: &Error) -> Failure {
    match error {
        Error::Request(h3::Error::FieldsTooLarge(_)) => {
            Failure::new(FailureKind::Invalid, error.to_string())
        }
        _ if error.is_unprocessed() => {
            Failure::new(FailureKind::Unsent, "the connection is closing")
        }
        _ => failure(error),
    }
}

/// Why a request got no head. It was `delivered` if the server acknowledged all of it.
pub(crate) fn headless(error: &Error, delivered: bool) -> Failure {
    use CloseReason::{Aborted, Application};
    // A server that closes a connection need not first acknowledge what it has had.
    let told = matches!(
        error,
        Error::Closed(Closed::Http3(h3::Closed::Transport(Application { .. } | Aborted { .. })))
    );
    let mut failure = failure(error);
    if failure.kind == FailureKind::Lost && !delivered && !told {
        failure.kind = FailureKind::Unacknowledged;
    }
    failure
}

pub(crate) fn recalled() -> Failure {
    let detail = "the HTTP/3 connection went silent before the request was acknowledged";
    Failure::new(FailureKind::Unacknowledged, detail)
}

pub(crate) fn failure(error: &Error) -> Failure {
    let kind = match error {
        Error::Request(h3::Error::Unprocessed) => FailureKind::Unprocessed,
        Error::Request(h3::Error::Invalid(_)) => FailureKind::Invalid,
        Error::Request(h3::Error::ConnectionClosed) => FailureKind::Lost,
        Error::Request(h3::Error::Reset(h3::Code::H3_VERSION_FALLBACK)) => FailureKind::Protocol,
        // One bad message is no reason to think that TCP would bring a better one.
        Error::Request(_) => FailureKind::Reset,
        Error::Closed(Closed::Http3(
            h3::Closed::Violation(_) | h3::Closed::Transport(CloseReason::Protocol(_)),
        )) => FailureKind::Protocol,
        Error::Closed(_) => FailureKind::Lost,
    };
    Failure::new(kind, error.to_string())
}
