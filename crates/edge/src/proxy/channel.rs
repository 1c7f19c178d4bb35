//! One request and its response's head, on a connection to an origin of either protocol.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use fulmar_net::wire::Wire;
use http::header::TRANSFER_ENCODING;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::AbortHandle;

use super::headers::{has_token, tokens};
use super::upload::Leash;
use crate::body::{self, Body, BoxError, declared_length};

/// Fields in one HTTP/1.1 head, a client's or an origin's: as many as 64 KiB hold over HTTP/2.
pub(crate) const MAX_FIELDS: usize = 2048;

/// Requests on one HTTP/2 connection: the least that RFC 9113 §6.5.2 recommends servers allow.
const STREAMS: usize = 100;

/// Unread response bytes on one HTTP/2 stream. The connection's window covers all of its streams,
/// so that clients who read slowly never stall the others.
const STREAM_WINDOW: u32 = 512 << 10;

/// The most that is read from an HTTP/1.1 origin at a time, and so its largest head.
const READ_BUFFER: usize = 128 << 10;

/// A way to send one request.
pub(super) enum Channel {
    Http1(Exclusive),
    Http2(Shared),
}

/// What goes with a response, for as long as its body is read.
pub(super) struct Delivery {
    /// The most of the body that may be read before anyone asks for it.
    pub(super) read_ahead: u64,
    /// The origin refused an upload, and its response ends at the close. Closing a socket with
    /// unread bytes resets it, so that is no sign of a cut.
    pub(super) may_end_in_reset: bool,
    pub(super) upload: Option<Leash>,
    pub(super) reusable: Option<Exclusive>,
    /// Keeps the request counted on its connection.
    _shared: Option<Shared>,
}

/// Why there is no response.
pub(super) struct Lost {
    pub(super) cause: BoxError,
    /// The request was never written, or the origin said that it did not act on it.
    pub(super) unprocessed: bool,
}

type Sent = Result<(Response<Body>, Delivery), Lost>;

impl Channel {
    pub(super) async fn open<S>(stream: S, multiplexed: bool) -> Result<Self, BoxError>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        // A connection's failure reaches whoever has a request on it.
        let wire = Wire::unasked(stream);
        if multiplexed {
            let (sender, connection) = h2::client::Builder::new()
                .initial_window_size(STREAM_WINDOW)
                .initial_connection_window_size(STREAM_WINDOW * (STREAMS as u32 + 1))
                .initial_max_send_streams(STREAMS)
                .max_header_list_size(READ_BUFFER as u32)
                .enable_push(false)
                .handshake(wire)
                .await?;
            tokio::spawn(connection);
            return Ok(Self::Http2(Shared(Arc::new(sender))));
        }
        // A proxy is to mend folded lines, and spaces before a colon (RFC 9112 §5). Names go as the
        // client wrote them or in their usual case, since some origins know them in no other.
        let (sender, connection) = http1::Builder::new()
            .max_buf_size(READ_BUFFER)
            .max_headers(MAX_FIELDS)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .preserve_header_case(true)
            .title_case_headers(true)
            .handshake(TokioIo::new(wire))
            .await?;
        let task = tokio::spawn(connection.with_upgrades()).abort_handle();
        Ok(Self::Http1(Exclusive { sender, task }))
    }

    /// `inform` gets each 1xx response.
    pub(super) async fn send<F>(self, request: Request<Body>, inform: F) -> Sent
    where
        F: Fn(StatusCode, &HeaderMap) + Send + Sync + 'static,
    {
        match self {
            Self::Http1(connection) => connection.send(request, inform).await,
            Self::Http2(connection) => connection.send(request, inform).await,
        }
    }
}

/// An HTTP/1.1 connection.
pub(super) struct Exclusive {
    sender: http1::SendRequest<Body>,
    task: AbortHandle,
}

impl Exclusive {
    pub(super) fn is_ready(&self) -> bool {
        self.sender.is_ready()
    }

    /// Waits for the exchange to end, and says whether another may follow.
    pub(super) async fn ready(&mut self) -> bool {
        self.sender.ready().await.is_ok()
    }

    async fn send<F>(mut self, request: Request<Body>, inform: F) -> Sent
    where
        F: Fn(StatusCode, &HeaderMap) + Send + Sync + 'static,
    {
        let (head, body) = request.into_parts();
        let (body, leash) = Leash::tie(body);
        let (mut request, upload) = (Request::from_parts(head, body), leash(self.task.clone()));
        hyper::ext::on_informational(&mut request, move |it| inform(it.status(), it.headers()));
        let response = self.sender.try_send_request(request).await.map_err(|mut error| Lost {
            unprocessed: error.take_message().is_some(),
            cause: error.into_error().into(),
        })?;
        let (status, headers) = (response.status(), response.headers());
        let plain =
            |it: &[u8]| [&b"chunked"[..], b"identity"].iter().any(|p| it.eq_ignore_ascii_case(p));
        if !tokens(headers, TRANSFER_ENCODING).all(plain) {
            let cause = "it has a transfer coding other than chunked".into();
            return Err(Lost { cause, unprocessed: false });
        }
        let chunked = has_token(headers, TRANSFER_ENCODING, "chunked");
        let until_close = !chunked && response.body().size_hint().exact().is_none();
        // A body that follows a 204 all the same would be taken for the next response.
        let announces = chunked || declared_length(headers).is_some_and(|length| length > 0);
        let delivery = Delivery {
            read_ahead: READ_BUFFER as u64,
            may_end_in_reset: until_close && upload.is_some() && status.as_u16() >= 400,
            upload,
            reusable: (status != StatusCode::NO_CONTENT || !announces).then_some(self),
            _shared: None,
        };
        Ok((response.map(|body| body.map_err(Into::into).boxed_unsync()), delivery))
    }
}

/// An HTTP/2 connection. The pool has one handle on it, and each request another.
#[derive(Clone)]
pub(super) struct Shared(Arc<h2::client::SendRequest<Bytes>>);

impl Shared {
    pub(super) fn is_open(&self) -> bool {
        let ready = (*self.0).clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        !matches!(ready, Poll::Ready(Err(_)))
    }

    pub(super) fn requests(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    pub(super) fn has_room(&self) -> bool {
        self.requests() < STREAMS.min(self.0.current_max_send_streams())
    }

    async fn send(self, request: Request<Body>, inform: impl Fn(StatusCode, &HeaderMap)) -> Sent {
        let (head, body) = request.into_parts();
        let (empty, (body, leash)) = (body.is_end_stream(), Leash::tie(body));
        let sent = (*self.0).clone().send_request(Request::from_parts(head, ()), empty);
        let (mut response, stream) =
            sent.map_err(|error| Lost { cause: error.into(), unprocessed: true })?;
        let send = || body::http2::send(body, stream, h2::Reason::INTERNAL_ERROR);
        let sending = (!empty).then(send).map(tokio::spawn);
        let upload = sending.and_then(|task| leash(task.abort_handle()));
        // An error comes again with the response.
        while let Some(Ok(interim)) = poll_fn(|cx| response.poll_informational(cx)).await {
            inform(interim.status(), interim.headers());
        }
        // RFC 9113 §8.7. h2 gives a GOAWAY only to the streams beyond its last.
        let response = response.await.map_err(|error| Lost {
            unprocessed: error.is_remote()
                && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM)),
            cause: error.into(),
        })?;
        let (head, stream) = response.into_parts();
        let body = body::http2::receive(stream, &head.headers, || {});
        let delivery = Delivery {
            read_ahead: STREAM_WINDOW.into(),
            may_end_in_reset: false,
            upload,
            reusable: None,
            _shared: Some(self),
        };
        Ok((Response::from_parts(head, body), delivery))
    }
}
