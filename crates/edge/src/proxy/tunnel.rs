//! WebSockets: after a 101, bytes are copied both ways.

use std::sync::Arc;
use std::time::Duration;

use http::header::{CONNECTION, UPGRADE};
use http::{HeaderMap, HeaderValue, Method, request};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::headers::has_token;
use crate::peer::Peer;

/// A WebSocket has no end to wait for, so a drain with no successor gives it only this long.
const DRAIN_GRACE: Duration = Duration::from_secs(5);

/// The client's side of the tunnel, if the request asks for one. No other upgrade is passed on:
/// one to `h2c` would let a client talk to the origin past every route and limit.
pub(super) fn requested(head: &mut request::Parts) -> Option<OnUpgrade> {
    let asks = head.method == Method::GET && is_upgrade(&head.headers);
    asks.then(|| head.extensions.remove()).flatten()
}

pub(super) fn is_upgrade(headers: &HeaderMap) -> bool {
    has_token(headers, CONNECTION, "upgrade") && has_token(headers, UPGRADE, "websocket")
}

pub(super) fn mark(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// `peer` keeps the connection counted for as long as the tunnel lasts.
pub(super) async fn tunnel(peer: Arc<Peer>, client: OnUpgrade, origin: OnUpgrade) {
    let (Ok(client), Ok(origin)) = (client.await, origin.await) else { return };
    let _in_flight = peer.state.begin();
    let (mut client, mut origin) = (TokioIo::new(client), TokioIo::new(origin));
    tokio::select! {
        _ = tokio::io::copy_bidirectional(&mut client, &mut origin) => {}
        () = peer.state.hurried(DRAIN_GRACE) => {}
    }
}
