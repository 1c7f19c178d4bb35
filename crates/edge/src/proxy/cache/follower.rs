//! One client's copy of a body that is still arriving.

use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, ETAG, LAST_MODIFIED};
use http::{HeaderValue, Response, StatusCode};
use http_body::Frame;
use http_body_util::BodyExt;
use ring::digest::{self, SHA256};

use super::spool::{CHUNK, Read, Tap};
use crate::body::{Body, BoxError};
use crate::proxy::Forward;

const CHANGED: &str =
    "the client fell behind a shared fetch, and the origin's response has changed";

type Next = Result<Option<Frame<Bytes>>, BoxError>;

/// What tells one version of a response from another, besides its bytes.
type Version = (StatusCode, [Option<HeaderValue>; 3]);

fn version<B>(response: &Response<B>) -> Version {
    let field = |name| response.headers().get(name).cloned();
    (response.status(), [ETAG, LAST_MODIFIED, CONTENT_ENCODING].map(field))
}

/// The way on for a client that the spool leaves behind: its own request, whose response must
/// begin with the very bytes that it has had.
pub(super) struct Recourse {
    request: Forward,
    version: Version,
    sent: digest::Context,
}

impl Recourse {
    pub(super) fn new(request: Forward, response: &Response<()>) -> Self {
        Self { request, version: version(response), sent: digest::Context::new(&SHA256) }
    }

    /// The first bytes from `offset` on, and the rest.
    async fn resume(self, mut offset: u64) -> Result<(Bytes, Body), BoxError> {
        let response = self.request.send(Body::default()).await?;
        if version(&response) != self.version {
            return Err(CHANGED.into());
        }
        let (mut body, mut data) = (response.into_body(), Bytes::new());
        let mut skipped = digest::Context::new(&SHA256);
        while offset > 0 {
            data = body.frame().await.ok_or(CHANGED)??.into_data().map_err(|_| CHANGED)?;
            let part = data.split_to(offset.min(data.len() as u64) as usize);
            skipped.update(&part);
            offset -= part.len() as u64;
        }
        let same = skipped.finish().as_ref() == self.sent.finish().as_ref();
        if same { Ok((data, body)) } else { Err(CHANGED.into()) }
    }
}

enum Source {
    Spool(Tap),
    Origin(Body),
}

struct Follower {
    source: Source,
    left: Range<u64>,
    recourse: Option<Box<Recourse>>,
}

/// The bytes in `range`, which may reach past the end.
pub(super) fn follow(tap: Tap, range: Range<u64>, recourse: Option<Recourse>) -> Body {
    let (source, recourse) = (Source::Spool(tap), recourse.map(Box::new));
    Following(Box::pin(Follower { source, left: range, recourse }.step())).boxed_unsync()
}

impl Follower {
    async fn step(mut self) -> (Next, Self) {
        (self.next().await, self)
    }

    async fn next(&mut self) -> Next {
        while !self.left.is_empty() {
            let Range { start, end } = self.left;
            let tap = match &mut self.source {
                Source::Spool(tap) => tap,
                Source::Origin(body) => return body.frame().await.transpose(),
            };
            match tap.read(start, CHUNK.min(end - start)).await? {
                Read::Data(data) => {
                    self.left.start += data.len() as u64;
                    self.recourse.iter_mut().for_each(|recourse| recourse.sent.update(&data));
                    return Ok(Some(Frame::data(data)));
                }
                Read::End(trailers) => {
                    self.left.end = start;
                    return Ok(trailers.map(Frame::trailers));
                }
                Read::Rest(body) => self.source = Source::Origin(body),
                Read::Missed => {
                    // The spool's memory goes with its last tap.
                    self.source = Source::Origin(Body::default());
                    let recourse = self.recourse.take().ok_or("the fetch was abandoned")?;
                    let (data, body) = Box::pin(recourse.resume(start)).await?;
                    self.source = Source::Origin(body);
                    if !data.is_empty() {
                        return Ok(Some(Frame::data(data)));
                    }
                }
            }
        }
        Ok(None)
    }
}

struct Following(Pin<Box<dyn Future<Output = (Next, Follower)> + Send>>);

impl http_body::Body for Following {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let (next, follower) = ready!(self.0.as_mut().poll(cx));
        self.0 = Box::pin(follower.step());
        Poll::Ready(next.transpose())
    }
}
