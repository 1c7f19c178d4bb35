//! Cuts a whole response, wherever its body is, down to what one request asks for.

use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Response, StatusCode, request};
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;

use super::follower::{Recourse, follow};
use super::spool::{CHUNK, Tap};
use crate::body::{Body, BoxError, declared_length};
use crate::proxy::Forward;
use crate::ranges;

pub(super) fn stored(
    head: &request::Parts,
    stored: Response<fulmar_cache::Body>,
) -> Response<Body> {
    let (whole, body) = split(stored);
    let length = body.len();
    narrow(head, whole, Some(length), |part| {
        Stored { body, range: part.unwrap_or(0..length) }.boxed_unsync()
    })
}

/// `request` fetches the whole response again, should the client fall behind.
pub(super) fn arriving(
    head: &request::Parts,
    arriving: Response<Tap>,
    request: Forward,
) -> Response<Body> {
    let (whole, tap) = split(arriving);
    let length = declared_length(whole.headers());
    // A body of known length never outgrows its spool.
    let recourse = length.is_none().then(|| Recourse::new(request, &whole));
    narrow(head, whole, length, |part| follow(tap, part.unwrap_or(0..u64::MAX), recourse))
}

/// For a request with no range, whose conditions the origin wasn't shown.
pub(super) fn passing(head: &request::Parts, response: Response<Body>) -> Response<Body> {
    let (whole, body) = split(response);
    let length = declared_length(whole.headers());
    narrow(head, whole, length, |_| body)
}

fn split<B>(response: Response<B>) -> (Response<()>, B) {
    let (parts, body) = response.into_parts();
    (Response::from_parts(parts, ()), body)
}

/// `body` is told a range only if that is less than all. Without a length, no range can be stated.
fn narrow(
    head: &request::Parts,
    whole: Response<()>,
    length: Option<u64>,
    body: impl FnOnce(Option<Range<u64>>) -> Body,
) -> Response<Body> {
    match length {
        _ if whole.status() != StatusCode::OK => whole.map(|()| body(None)),
        Some(length) => {
            ranges::answer(head, whole, length, |it| body(Some(it).filter(|it| *it != (0..length))))
        }
        None => ranges::by_conditions(head, &whole).unwrap_or_else(|| whole.map(|()| body(None))),
    }
}

struct Stored {
    body: fulmar_cache::Body,
    range: Range<u64>,
}

impl http_body::Body for Stored {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Range { start, end } = self.range;
        let chunk = self.body.read_at(start, (end - start).min(CHUNK) as usize)?;
        self.range.start += chunk.len() as u64;
        Poll::Ready((!chunk.is_empty()).then(|| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.range.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.range.end - self.range.start)
    }
}
