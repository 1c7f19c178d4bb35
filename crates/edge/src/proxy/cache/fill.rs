//! Bodies into and out of the cache.

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use fulmar_cache::Filling;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::sync::mpsc;

use super::Lead;
use crate::body::{Body, BoxError};

/// A stored body is sent in pieces of this size, so that flow control has small steps.
const CHUNK: u64 = 64 << 10;

type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

/// Bytes that wait for the client whose request fetched them.
struct Ahead(Arc<AtomicU64>, u64);

impl Drop for Ahead {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

enum Relayed {
    Frame(Result<Frame<Bytes>, BoxError>, Ahead),
    /// Nothing more will be stored, so the client reads the rest at its own pace.
    Rest(Body),
}

/// Stores `body` at the origin's pace, so that one slow client holds up nobody, and gives that
/// client its copy as it comes.
pub(super) fn start(lead: Lead, mut filling: Filling, mut body: Body) -> Body {
    let (relay, relayed) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let (total, limit) = (lead.cache.ahead.clone(), lead.cache.max_ahead);
        loop {
            let Some(frame) = body.frame().await else {
                filling.finish();
                body = Body::default();
                break;
            };
            let data = frame.as_ref().ok().and_then(Frame::data_ref);
            let size = data.map_or(0, Bytes::len) as u64;
            let room = total.fetch_add(size, Relaxed) + size <= limit;
            let stored = data.is_some_and(|data| room && filling.push(data));
            // The client may have left; the others still want the object.
            let _ = relay.send(Relayed::Frame(frame, Ahead(total.clone(), size)));
            if !stored {
                break;
            }
        }
        lead.conclude();
        let _ = relay.send(Relayed::Rest(body));
    });
    Following { relayed, rest: None }.boxed_unsync()
}

struct Following {
    relayed: mpsc::UnboundedReceiver<Relayed>,
    rest: Option<Body>,
}

impl http_body::Body for Following {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        loop {
            if let Some(rest) = &mut self.rest {
                return Pin::new(rest).poll_frame(cx);
            }
            match ready!(self.relayed.poll_recv(cx)) {
                Some(Relayed::Frame(frame, _ahead)) => return Poll::Ready(Some(frame)),
                Some(Relayed::Rest(rest)) => self.rest = Some(rest),
                None => return Poll::Ready(Some(Err("the fetch was abandoned".into()))),
            }
        }
    }
}

pub(super) fn stored(body: fulmar_cache::Body, range: Range<u64>) -> Body {
    Stored { body, range }.boxed_unsync()
}

struct Stored {
    body: fulmar_cache::Body,
    range: Range<u64>,
}

impl http_body::Body for Stored {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Polled {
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

/// The part of a streaming body that lies in `range`.
pub(super) fn cut(body: Body, range: Range<u64>) -> Body {
    Cut { body, skip: range.start, take: range.end - range.start }.boxed_unsync()
}

struct Cut {
    body: Body,
    skip: u64,
    take: u64,
}

impl http_body::Body for Cut {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        while self.take > 0 {
            let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
            let mut data =
                frame.ok_or("the origin's body was cut short")??.into_data().unwrap_or_default();
            let skipped = self.skip.min(data.len() as u64);
            data.advance(skipped as usize);
            data.truncate(self.take.min(data.len() as u64) as usize);
            self.skip -= skipped;
            self.take -= data.len() as u64;
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.take == 0
    }
}
