//! Two QUIC connections to an origin: a cold one, and one that tries 0-RTT.

use std::{
    io::ErrorKind,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use fulmar_net::{Closed, Connection};
use fulmar_transport::{CloseReason, Config};
use http::{Request, Uri};
use rustls::ClientConfig;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::trust;
use crate::units::rounded;

#[derive(Debug, Serialize)]
pub(super) struct Http3 {
    pub(super) status: u16,
    pub(super) handshake_ms: f64,
    pub(super) rtt_ms: f64,
    pub(super) zero_rtt: bool,
    pub(super) repair: bool,
}

pub(super) fn millis(time: Duration) -> f64 {
    rounded(time.as_secs_f64() * 1e3)
}

/// Why there was no HTTP/3.
pub(super) struct Failure {
    /// Whether anything came back over UDP.
    pub(super) heard: bool,
    pub(super) cause: String,
}

/// A new connection, and how long its handshake took.
pub(super) async fn open(
    server: SocketAddr,
    name: &str,
    tls: Arc<ClientConfig>,
    limit: Duration,
) -> Result<(Connection, Duration), Failure> {
    let start = Instant::now();
    let connection = Connection::connect(server, name, tls, &Config::default())
        .map_err(|error| Failure { heard: false, cause: error.to_string() })?;
    let cause = match timeout(limit, connection.handshake()).await {
        Ok(Ok(())) => return Ok((connection, start.elapsed())),
        Ok(Err(closed)) => words(name, closed),
        Err(_) => "the handshake timed out".into(),
    };
    Err(Failure { heard: connection.stats().datagrams_received > 0, cause })
}

fn words(name: &str, closed: Closed) -> String {
    use fulmar_h3::Closed::Transport;
    match closed {
        Closed::Unreachable(ErrorKind::ConnectionRefused) => {
            "nothing listens on that UDP port".into()
        }
        Closed::Http3(Transport(CloseReason::Tls(error))) => trust::words(name, &error),
        Closed::Http3(Transport(CloseReason::Aborted { code: code @ 0x100..0x200, .. })) => {
            trust::refusal(name, (code as u8).into())
        }
        other => format!("the handshake failed: {other}"),
    }
}

pub(super) async fn examine(
    server: SocketAddr,
    name: &str,
    url: &Uri,
    tls: Arc<ClientConfig>,
    limit: Duration,
) -> Result<Http3, Failure> {
    let (cold, handshake) = open(server, name, tls.clone(), limit).await?;
    let fail = |cause| Failure { heard: true, cause };
    let (status, _) = head(&cold, url, limit).await.map_err(|cause| {
        fail(format!("the handshake passed, and then the request failed: {cause}"))
    })?;
    // Tickets and the server's SETTINGS may trail the response, or have been lost once.
    sleep(3 * cold.stats().rtt + Duration::from_millis(50)).await;
    let stats = cold.stats();
    close(&cold).await;

    let mut zero_rtt = false;
    if let Ok(resumed) = Connection::connect(server, name, tls, &Config::default()) {
        zero_rtt = resumed.has_early_data()
            && head(&resumed, url, limit).await.is_ok_and(|(_, early)| early);
        close(&resumed).await;
    }
    Ok(Http3 {
        status,
        handshake_ms: millis(handshake),
        rtt_ms: millis(stats.min_rtt),
        zero_rtt,
        repair: stats.repair_agreed,
    })
}

/// The status of a HEAD request, and whether it was answered in 0-RTT.
async fn head(connection: &Connection, url: &Uri, limit: Duration) -> Result<(u16, bool), String> {
    let request = Request::head(url).body(()).map_err(|error| error.to_string())?;
    let (_sender, mut receiver) =
        connection.request(&request, true).map_err(|error| error.to_string())?;
    let response = timeout(limit, receiver.response()).await.map_err(|_| "it timed out")?;
    let status = response.map_err(|error| error.to_string())?.status();
    Ok((status.as_u16(), receiver.is_early() && status != http::StatusCode::TOO_EARLY))
}

pub(super) async fn close(connection: &Connection) {
    connection.close();
    connection.closed().await;
}
