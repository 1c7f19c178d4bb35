//! Percent-encodes the bytes of HTTP/1.1 request targets that clients such as curl send bare, that
//! other servers take, and that `http::Uri` refuses: the quotes of JSON in a query, or Latin-1.
//!
//! It decides nothing about framing. It learns each body's length from hyper, and where it can't
//! it leaves the rest of the connection alone.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::header::UPGRADE;
use http::{Method, Request};
use http_body::Body;
use percent_encoding::percent_encode_byte;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::lock::Lock;

/// What the next byte for hyper is a part of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Place {
    Method,
    Path,
    Query,
    Line,
    LineStart,
    HeadEnded,
    Body(u64),
    Unknown,
}

impl Place {
    fn refuses(self, byte: u8) -> bool {
        matches!(
            (self, byte),
            (Self::Path | Self::Query, b'<' | b'>' | 0x80..)
                | (Self::Path, b'`')
                | (Self::Query, b'"')
        )
    }

    fn after(self, byte: u8) -> Self {
        match (self, byte) {
            (Self::Method, b' ') => Self::Path,
            (Self::Path, b'?') => Self::Query,
            (Self::Path | Self::Query, b' ') => Self::Line,
            (Self::Line, b'\n') | (Self::LineStart, b'\r') => Self::LineStart,
            (Self::LineStart, b'\n') => Self::HeadEnded,
            (Self::LineStart, _) => Self::Line,
            _ => self,
        }
    }

    /// Moves over the bytes that may go to hyper now and as they are, and gives their number.
    fn pass(&mut self, bytes: &[u8]) -> usize {
        match *self {
            Self::HeadEnded | Self::Unknown => *self = Self::Unknown,
            Self::Body(left) if left > bytes.len() as u64 => {
                *self = Self::Body(left - bytes.len() as u64);
            }
            Self::Body(left) => {
                *self = Self::Method;
                return left as usize;
            }
            _ => {
                for (passed, &byte) in bytes.iter().enumerate() {
                    if *self == Self::HeadEnded || self.refuses(byte) {
                        return passed;
                    }
                    *self = self.after(byte);
                }
            }
        }
        bytes.len()
    }

    /// `bytes`, with what they have of this target escaped.
    fn escape(mut self, bytes: &[u8]) -> Bytes {
        let mut escaped = Vec::with_capacity(bytes.len() + 32);
        let mut rest = bytes;
        while let (Self::Path | Self::Query, Some((&byte, after))) = (self, rest.split_first()) {
            match self.refuses(byte) {
                true => escaped.extend_from_slice(percent_encode_byte(byte).as_bytes()),
                false => escaped.push(byte),
            }
            (self, rest) = (self.after(byte), after);
        }
        escaped.extend_from_slice(rest);
        escaped.into()
    }
}

#[derive(Clone)]
pub(crate) struct Cursor(Arc<Mutex<Place>>);

impl Cursor {
    /// Takes note of a request that hyper has just parsed.
    pub(super) fn follow(&self, request: &Request<impl Body>) {
        let mut place = self.0.locked();
        let known = *place == Place::HeadEnded
            && !request.headers().contains_key(UPGRADE)
            && request.method() != Method::CONNECT;
        *place = match request.body().size_hint().exact().filter(|_| known) {
            Some(0) => Place::Method,
            Some(length) => Place::Body(length),
            None => Place::Unknown,
        };
    }
}

pub(crate) struct Escaping<S> {
    stream: S,
    cursor: Cursor,
    /// The rest of one read.
    held: Bytes,
}

impl<S> Escaping<S> {
    pub(crate) fn new(stream: S) -> (Self, Cursor) {
        let cursor = Cursor(Arc::new(Mutex::new(Place::Method)));
        (Self { stream, cursor: cursor.clone(), held: Bytes::new() }, cursor)
    }

    pub(super) fn into_inner(self) -> S {
        self.stream
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Escaping<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, cursor, held } = self.get_mut();
        if held.is_empty() {
            let start = buf.filled().len();
            ready!(Pin::new(stream).poll_read(cx, buf))?;
            let read = &buf.filled()[start..];
            let passed = cursor.0.locked().pass(read);
            *held = Bytes::copy_from_slice(&read[passed..]);
            buf.set_filled(start + passed);
            if passed > 0 || held.is_empty() {
                return Poll::Ready(Ok(()));
            }
        }
        let mut place = cursor.0.locked();
        if place.refuses(held[0]) {
            *held = place.escape(held);
        }
        let passed = place.pass(&held[..held.len().min(buf.remaining())]);
        buf.put_slice(&held[..passed]);
        held.advance(passed);
        if held.is_empty() {
            // Gives back the allocation.
            *held = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Escaping<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
