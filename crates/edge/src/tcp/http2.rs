//! HTTP/2 on the h2 crate itself, since hyper's server can send no 1xx response.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::{Builder, SendResponse};
use http::header::CONTENT_LENGTH;
use http::{Request, Response};
use http_body::Body as _;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use crate::body;
use crate::config::Limits;
use crate::generation::Live;
use crate::handler;
use crate::lock::Lock;
use crate::peer::Peer;

/// What one response may have queued in the library. Less would leave a fast link idle between
/// two turns of its task.
const SEND_BUFFER: usize = 400 << 10;

/// An upload that was answered early is reset with NO_ERROR once its stream is let go. curl drops a
/// response that comes together with that, and a client that writes before it reads waits this long.
const BEFORE_RESET: Duration = Duration::from_secs(1);

/// As a future, it starts a task for each request until the connection ends.
pub(super) struct Connection<'a, S> {
    streams: h2::server::Connection<S, Bytes>,
    live: &'a Arc<Live>,
    peer: &'a Arc<Peer>,
}

impl<'a, S: AsyncRead + AsyncWrite + Unpin> Connection<'a, S> {
    pub(super) async fn open(
        stream: S,
        live: &'a Arc<Live>,
        peer: &'a Arc<Peer>,
        limits: &Limits,
    ) -> Option<Box<Self>> {
        let window = limits.upload_window.0 as u32;
        let opening = Builder::new()
            .max_concurrent_streams(limits.streams)
            .max_header_list_size(limits.header_size.0 as u32)
            .max_pending_accept_reset_streams(limits.resets_per_second as usize)
            .initial_window_size(window)
            .initial_connection_window_size(2 * window)
            .max_send_buffer_size(SEND_BUFFER)
            .handshake(stream);
        Some(Box::new(Self { streams: opening.await.ok()?, live, peer }))
    }

    pub(super) fn shut_down(&mut self) {
        self.streams.graceful_shutdown();
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Future for Connection<'_, S> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        while let Some(Ok((request, sender))) = ready!(self.streams.poll_accept(cx)) {
            self.peer.activity().uploaded = !request.body().is_end_stream();
            tokio::spawn(exchange(self.live.clone(), self.peer.clone(), request, sender));
        }
        Poll::Ready(())
    }
}

async fn exchange(
    live: Arc<Live>,
    peer: Arc<Peer>,
    request: Request<RecvStream>,
    sender: SendResponse<Bytes>,
) {
    let (head, stream) = request.into_parts();
    let uploading = Arc::new(AtomicBool::new(!stream.is_end_stream()));
    let flag = uploading.clone();
    let body = body::http2::receive(stream, &head.headers, move || flag.store(false, Relaxed));
    let (request, sender) = (Request::from_parts(head, body), Mutex::new(sender));
    // If this fails, so will the response.
    let inform = |head| drop(sender.locked().send_informational(head));
    let response = tokio::select! {
        biased;
        response = handler::handle(peer, live.current(), request, false, inform) => response,
        _ = poll_fn(|cx| sender.locked().poll_reset(cx)) => return,
    };
    let (mut head, body) = response.into_parts();
    let empty = body.is_end_stream();
    if let Some(length) = body.size_hint().exact().filter(|_| !empty) {
        head.headers.entry(CONTENT_LENGTH).or_insert_with(|| length.into());
    }
    let sent = sender.locked().send_response(Response::from_parts(head, ()), empty);
    let Ok(stream) = sent else { return };
    match empty {
        true => drop(body),
        false => body::http2::send(body, stream).await,
    }
    if uploading.load(Relaxed) {
        let _ = timeout(BEFORE_RESET, poll_fn(|cx| sender.locked().poll_reset(cx))).await;
    }
}
