//! HTTP/2 on the h2 crate itself, since hyper's server can send no 1xx response.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::server::{Builder, SendResponse};
use h2::{Reason, RecvStream};
use http::header::CONTENT_LENGTH;
use http::{Method, Request, Response};
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use crate::body::{self, BoxError};
use crate::config::Limits;
use crate::generation::Live;
use crate::handler;
use crate::lock::Lock;
use crate::peer::Peer;
use crate::visit::Outgoing;

/// What one response may have queued in the library. Less would leave a fast link idle between
/// two turns of its task.
const SEND_BUFFER: usize = 400 << 10;

/// An upload that was answered early is reset with NO_ERROR once its stream is let go. curl drops a
/// response that comes together with that, and a client that writes before it reads waits this long.
const BEFORE_RESET: Duration = Duration::from_secs(1);

/// How much of a response that refuses an upload is sent together with its head.
const REFUSAL: usize = 16 << 10;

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
    // RFC 9113 §8.5.
    let failed =
        if head.method == Method::CONNECT { Reason::CONNECT_ERROR } else { Reason::INTERNAL_ERROR };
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
    let refused = uploading.load(Relaxed) && head.status.as_u16() >= 300;
    let mut body = Gathered { frames: VecDeque::new(), ended: empty, rest: body };
    if refused {
        let _ = timeout(BEFORE_RESET, body.gather()).await;
    }
    let sent = sender.locked().send_response(Response::from_parts(head, ()), empty);
    let Ok(stream) = sent else { return };
    match empty {
        true => drop(body),
        false => body::http2::send(body, stream, failed).await,
    }
    if uploading.load(Relaxed) {
        let _ = timeout(BEFORE_RESET, poll_fn(|cx| sender.locked().poll_reset(cx))).await;
    }
}

/// A body whose start was read before its head is sent. At the head of a refusal curl ends its
/// upload short of its length, for which h2 resets the stream and all that has yet to leave.
struct Gathered {
    frames: VecDeque<Result<Frame<Bytes>, BoxError>>,
    ended: bool,
    rest: Outgoing,
}

impl Gathered {
    async fn gather(&mut self) {
        let mut size = 0;
        while !self.ended && size < REFUSAL {
            let frame = self.rest.frame().await;
            let data = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
            size += data.map_or(0, Bytes::len);
            self.ended = data.is_none() || self.rest.is_end_stream();
            self.frames.extend(frame);
        }
    }
}

impl http_body::Body for Gathered {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match self.frames.pop_front() {
            None if !self.ended => Pin::new(&mut self.rest).poll_frame(cx),
            frame => Poll::Ready(frame),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.frames.is_empty() && (self.ended || self.rest.is_end_stream())
    }
}
