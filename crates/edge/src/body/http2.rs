//! Bodies on HTTP/2 streams, a client's or an origin's.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream};
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;

use super::{Body, BoxError, declared_length};

/// The body that follows a head with these fields. `whole` is called once it has been read to its
/// end and dropped.
pub(crate) fn receive<F>(stream: RecvStream, headers: &HeaderMap, whole: F) -> Body
where
    F: Fn() + Send + Unpin + 'static,
{
    match stream.is_end_stream() {
        true => Body::default(),
        false => Received { stream, left: declared_length(headers), whole }.boxed_unsync(),
    }
}

struct Received<F: Fn()> {
    stream: RecvStream,
    left: Option<u64>,
    whole: F,
}

impl<F: Fn()> Drop for Received<F> {
    fn drop(&mut self) {
        if self.stream.is_end_stream() {
            (self.whole)();
        }
    }
}

impl<F: Fn() + Unpin> http_body::Body for Received<F> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Poll::Ready(match ready!(self.stream.poll_data(cx)) {
            Some(Ok(data)) => {
                self.stream.flow_control().release_capacity(data.len())?;
                self.left = self.left.map(|left| left.saturating_sub(data.len() as u64));
                Some(Ok(Frame::data(data)))
            }
            // Only a length can show that a body is whole without the stream's end.
            Some(Err(error))
                if self.left == Some(0) && error.reason() == Some(Reason::NO_ERROR) =>
            {
                None
            }
            Some(Err(error)) => Some(Err(error.into())),
            None => ready!(self.stream.poll_trailers(cx))?.map(Frame::trailers).map(Ok),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

/// Sends all of `body` with back-pressure, or resets with `failed`. It stops as soon as the peer does.
pub(crate) async fn send<B>(body: B, mut stream: SendStream<Bytes>, failed: Reason)
where
    B: http_body::Body<Data = Bytes, Error = BoxError> + Unpin,
{
    if pass(body, &mut stream).await.is_err() {
        // Never the code that the other side gave: clients take NO_ERROR for a body's end.
        stream.send_reset(failed);
    }
}

async fn pass<B>(mut body: B, stream: &mut SendStream<Bytes>) -> Result<(), BoxError>
where
    B: http_body::Body<Data = Bytes, Error = BoxError> + Unpin,
{
    const RESET: &str = "the stream was reset";
    loop {
        let next = poll_fn(|cx| match stream.poll_reset(cx) {
            Poll::Ready(_) => Poll::Ready(Some(Err(RESET.into()))),
            Poll::Pending => Pin::new(&mut body).poll_frame(cx),
        });
        let (data, last) = match next.await.transpose()?.map(Frame::into_data) {
            Some(Ok(data)) => (data, body.is_end_stream()),
            Some(Err(frame)) => {
                return Ok(stream.send_trailers(frame.into_trailers().unwrap_or_default())?);
            }
            None => (Bytes::new(), true),
        };
        // Room is asked for only with data in hand, so a quiet body takes none from the others.
        if !data.is_empty() {
            stream.reserve_capacity(1);
            while stream.capacity() == 0 {
                poll_fn(|cx| stream.poll_capacity(cx)).await.ok_or(RESET)??;
            }
        }
        stream.send_data(data, last)?;
        if last {
            return Ok(());
        }
    }
}
