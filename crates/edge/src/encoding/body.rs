//! A body, compressed as it streams.

use std::io::{self, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use brotli::CompressorWriter;
use bytes::Bytes;
use flate2::write::GzEncoder;
use http_body::Frame;
use http_body_util::BodyExt;

use crate::body::{Body, BoxError};
use crate::memory::{Account, Hold};

/// Compressed in one turn, about a millisecond's work, before the worker's others get theirs.
const TURN: usize = 32 << 10;

#[derive(Debug, Clone, Copy)]
pub(super) enum Coding {
    Gzip,
    Brotli,
}

impl Coding {
    pub(super) fn name(self) -> &'static str {
        ["gzip", "br"][self as usize]
    }
}

enum Encoder {
    Gzip(Box<GzEncoder<Vec<u8>>>),
    Brotli(Box<CompressorWriter<Vec<u8>>>),
}

impl Encoder {
    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Gzip(encoder) => encoder,
            Self::Brotli(encoder) => encoder,
        }
    }

    fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(match self {
            Self::Gzip(encoder) => encoder.get_mut(),
            Self::Brotli(encoder) => encoder.get_mut(),
        })
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(encoder) => encoder.finish(),
            Self::Brotli(encoder) => Ok(encoder.into_inner()),
        }
    }
}

/// The levels are the last before time grows much faster than size falls.
pub(super) fn compress(
    plain: Body,
    coding: Coding,
    length: Option<u64>,
    memory: &Arc<Account>,
) -> Body {
    let (encoder, size) = match coding {
        Coding::Gzip => {
            let encoder = GzEncoder::new(Vec::new(), flate2::Compression::new(5));
            (Encoder::Gzip(encoder.into()), 384 << 10)
        }
        Coding::Brotli => {
            let encoder = CompressorWriter::new(Vec::new(), 4096, 4, 18);
            (
                Encoder::Brotli(encoder.into()),
                (640 << 10) + 3 * length.unwrap_or(u64::MAX).min(512 << 10),
            )
        }
    };
    let (unread, trailers, unflushed, due_a_pause) = Default::default();
    let encoder = Some((encoder, memory.buffers(size)));
    Compressed { plain, encoder, unread, trailers, unflushed, due_a_pause }.boxed_unsync()
}

struct Compressed {
    plain: Body,
    /// `None` once the data has ended.
    encoder: Option<(Encoder, Hold)>,
    unread: Bytes,
    trailers: Option<Frame<Bytes>>,
    unflushed: bool,
    due_a_pause: bool,
}

impl http_body::Body for Compressed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        loop {
            let Some((encoder, _)) = &mut this.encoder else {
                return Poll::Ready(this.trailers.take().map(Ok));
            };
            if std::mem::take(&mut this.due_a_pause) {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            let output = if !this.unread.is_empty() {
                let piece = this.unread.split_to(this.unread.len().min(TURN));
                encoder.writer().write_all(&piece)?;
                (this.unflushed, this.due_a_pause) = (true, true);
                encoder.take_output()
            } else {
                match Pin::new(&mut this.plain).poll_frame(cx)? {
                    Poll::Ready(Some(frame)) if frame.is_data() => {
                        this.unread = frame.into_data().unwrap_or_default();
                        continue;
                    }
                    Poll::Ready(trailers) => {
                        this.trailers = trailers;
                        this.encoder
                            .take()
                            .map_or(Ok(Vec::new()), |(encoder, _)| encoder.finish())?
                    }
                    // What the origin has said so far must not wait for what it says next.
                    Poll::Pending if std::mem::take(&mut this.unflushed) => {
                        encoder.writer().flush()?;
                        encoder.take_output()
                    }
                    Poll::Pending => return Poll::Pending,
                }
            };
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output.into()))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.encoder.is_none() && self.trailers.is_none()
    }
}
