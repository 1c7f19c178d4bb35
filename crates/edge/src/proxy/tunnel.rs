//! WebSockets and other upgrades: after a 101, bytes are copied both ways.

use std::sync::Arc;
use std::time::Duration;

use http::header::{CONNECTION, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderValue, request};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::headers::{has_token, tokens};
use crate::body::declared_length;
use crate::peer::Peer;

/// A tunnel has no end to wait for, so a drain with no successor gives it only this long.
const DRAIN_GRACE: Duration = Duration::from_secs(5);

/// Each becomes a field. Clients offer one.
const MAX_PROTOCOLS: usize = 8;

/// The client's side of the tunnel, if the request asks for one.
pub(super) fn requested(head: &mut request::Parts) -> Option<OnUpgrade> {
    let upgrade = head.extensions.remove()?;
    // Bytes of a body that an origin leaves unread would be taken for the tunnel's.
    let bodiless = declared_length(&head.headers).unwrap_or(0) == 0
        && !head.headers.contains_key(TRANSFER_ENCODING);
    (bodiless && !protocols(&head.headers).is_empty()).then_some(upgrade)
}

/// The protocols that a message switches to, but for those that carry HTTP: one such as `h2c` would
/// let a client talk to the origin past every route and limit.
pub(super) fn protocols(headers: &HeaderMap) -> Vec<HeaderValue> {
    let allowed = |name: &&[u8]| {
        let name = name.to_ascii_lowercase();
        let is_token = name.iter().all(|b| b.is_ascii_alphanumeric() || b"-._/+".contains(b));
        let carries_http = ["h2", "http", "tls"].iter().any(|it| name.starts_with(it.as_bytes()));
        !name.is_empty() && is_token && !carries_http
    };
    let names = tokens(headers, UPGRADE).filter(|_| has_token(headers, CONNECTION, "upgrade"));
    names.filter(allowed).take(MAX_PROTOCOLS).flat_map(HeaderValue::from_bytes).collect()
}

pub(super) fn mark(headers: &mut HeaderMap, protocols: Vec<HeaderValue>) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    for protocol in protocols {
        headers.append(UPGRADE, protocol);
    }
}

/// `peer` keeps the connection counted for as long as the tunnel lasts.
pub(super) async fn run(peer: Arc<Peer>, client: OnUpgrade, origin: OnUpgrade) {
    let (Ok(client), Ok(origin)) = (client.await, origin.await) else { return };
    let _in_flight = peer.state.begin();
    let (mut client, mut origin) = (TokioIo::new(client), TokioIo::new(origin));
    tokio::select! {
        _ = tokio::io::copy_bidirectional(&mut client, &mut origin) => {}
        () = peer.state.hurried(DRAIN_GRACE) => {}
    }
}
