//! An HTTP/1.1 connection, which carries one request at a time.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Instant;

use fulmar_net::wire::usable_for;
use http::{HeaderMap, HeaderValue, Request, Response, Uri, header};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;

use crate::body::Upload;
use crate::task::Boxed;

/// Fields in a response's head.
const MAX_FIELDS: usize = 2048;

pub(super) struct Sender {
    sender: http1::SendRequest<Upload>,
    stale_from: Option<Instant>,
    /// Ends the connection, which drops what it is sent when it has.
    retire: Option<oneshot::Sender<oneshot::Sender<()>>>,
}

impl Sender {
    /// Heads are read as leniently as browsers and curl read them.
    pub(super) async fn open(
        wire: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> hyper::Result<(Self, Boxed<()>)> {
        let (sender, mut life) = http1::Builder::new()
            .max_headers(MAX_FIELDS)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .title_case_headers(true)
            .handshake(TokioIo::new(wire))
            .await?;
        let (retire, retired) = oneshot::channel();
        let mut retired = Some(retired);
        let life = poll_fn(move |cx| {
            match retired.as_mut().map(|retired| Pin::new(retired).poll(cx)) {
                Some(Poll::Ready(Ok(_))) => return Poll::Ready(()),
                Some(Poll::Ready(Err(_))) => retired = None,
                _ => {}
            }
            Pin::new(&mut life).poll(cx).map(drop)
        });
        Ok((Self { sender, stale_from: None, retire: Some(retire) }, Box::pin(life)))
    }

    /// Waits until a request may be sent. If none may, the connection has ended.
    pub(super) async fn ready(&mut self) -> bool {
        let stale = self.stale_from.is_some_and(|from| Instant::now() >= from);
        if let Some(retire) = self.retire.take_if(|_| stale) {
            let (ending, ended) = oneshot::channel();
            drop(retire.send(ending));
            drop(ended.await);
        }
        !stale && self.sender.ready().await.is_ok()
    }

    pub(super) async fn send(
        &mut self,
        mut request: Request<Upload>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Upload>>> {
        into_origin_form(&mut request);
        let response = self.sender.try_send_request(request).await?;
        let usable = usable_for(response.headers());
        self.stale_from = usable.and_then(|time| Instant::now().checked_add(time));
        Ok(response)
    }
}

/// Whether a body is as it was meant once hyper has read it. It undoes no coding but chunks.
pub(super) fn is_plain(headers: &HeaderMap) -> bool {
    let lines = headers.get_all(header::TRANSFER_ENCODING).into_iter();
    let mut codings = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    let is = |coding: &[u8], name: &str| coding.trim_ascii().eq_ignore_ascii_case(name.as_bytes());
    codings.all(|coding| is(coding, "chunked") || is(coding, "identity"))
}

/// RFC 9112 §3.2.1.
fn into_origin_form(request: &mut Request<Upload>) {
    let uri = std::mem::take(request.uri_mut());
    if let Some(Ok(host)) =
        uri.authority().map(|authority| HeaderValue::from_str(authority.as_str()))
    {
        request.headers_mut().entry(header::HOST).or_insert(host);
    }
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = Uri::try_from(format!("{}{query}", uri.path())).unwrap_or(uri);
    // Left alone, hyper sends no body of unknown length with a GET.
    if request.body().size_hint().exact().is_none() && !request.body().is_end_stream() {
        request
            .headers_mut()
            .insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
}
