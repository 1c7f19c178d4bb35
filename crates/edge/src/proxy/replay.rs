//! A request's body, kept so that it can be sent again.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::BodyExt;

use crate::asker::Asker;
use crate::body::{self, Body, BoxError};
use crate::lock::Lock;
use crate::memory::Hold;

/// What is sent again at a time.
const PIECE: usize = 64 << 10;

pub(super) enum Content {
    Whole(Bytes),
    Stream(Replay),
}

impl Content {
    /// The body from its start, for one try. What is streamed is kept if there is a `payer`.
    pub(super) fn body(&self, payer: Option<&Arc<Asker>>) -> Body {
        match self {
            Self::Whole(bytes) => body::full(bytes.clone()),
            Self::Stream(Replay(shared)) => {
                let mut tape = shared.locked();
                (tape.position, tape.payer) = (0, payer.cloned());
                Reader(shared.clone(), tape.tries).boxed_unsync()
            }
        }
    }

    /// Ends a try, and says whether another could have all of the body.
    pub(super) fn rewind(&self) -> bool {
        let Self::Stream(Replay(tape)) = self else { return true };
        let mut tape = tape.locked();
        tape.tries += 1;
        tape.kept.is_some()
    }
}

/// Nothing more is kept once this is dropped.
pub(super) struct Replay(Arc<Mutex<Tape>>);

impl Replay {
    pub(super) fn new(source: Body) -> Self {
        let kept = Some(Kept::default());
        Self(Arc::new(Mutex::new(Tape { source, kept, position: 0, payer: None, tries: 0 })))
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        let tape = &mut *self.0.locked();
        tape.payer = None;
        tape.kept.take_if(|kept| kept.data.len() == tape.position && kept.trailers.is_none());
    }
}

struct Tape {
    source: Body,
    /// All that `source` has given, or `None` once some of that is gone.
    kept: Option<Kept>,
    /// How much of it this try has had.
    position: usize,
    payer: Option<Arc<Asker>>,
    tries: usize,
}

#[derive(Default)]
struct Kept {
    /// Copied, since a small chunk may pin a large buffer.
    data: Vec<u8>,
    trailers: Option<HeaderMap>,
    _hold: Option<Hold>,
}

impl Kept {
    /// Fails past one window, and when memory is wanted for more than a retry.
    fn with(mut self, frame: &Frame<Bytes>, payer: &Asker) -> Option<Self> {
        let (limits, data) = (&payer.config.limits, frame.data_ref().map_or(&[][..], |data| data));
        let (length, most) = (self.data.len() + data.len(), limits.upload_window.0 as usize);
        if length > most || payer.peer.state.memory.used() > limits.buffer_memory.0 / 4 {
            return None;
        }
        if length > self.data.capacity() {
            self.data.reserve_exact(length.next_power_of_two().min(most) - self.data.len());
            self._hold = Some(payer.peer.memory.buffers(self.data.capacity() as u64));
        }
        self.data.extend_from_slice(data);
        self.trailers = frame.trailers_ref().cloned();
        Some(self)
    }
}

/// One try's body. It fails once that try is over, so two never share the client's bytes.
struct Reader(Arc<Mutex<Tape>>, usize);

impl http_body::Body for Reader {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let tape = &mut *self.0.locked();
        if tape.tries != self.1 {
            return Poll::Ready(Some(Err("the request was given up".into())));
        }
        if let Some(kept) = &tape.kept {
            if let Some(piece) = kept.data[tape.position..].chunks(PIECE).next() {
                tape.position += piece.len();
                return Poll::Ready(Some(Ok(Frame::data(Bytes::copy_from_slice(piece)))));
            }
            if let Some(trailers) = &kept.trailers {
                return Poll::Ready(Some(Ok(Frame::trailers(trailers.clone()))));
            }
        }
        let next = ready!(Pin::new(&mut tape.source).poll_frame(cx));
        if let Some(frame) = &next {
            let keep = |kept: Kept| kept.with(frame.as_ref().ok()?, tape.payer.as_ref()?);
            tape.kept = tape.kept.take().and_then(keep);
            tape.position = tape.kept.as_ref().map_or(0, |kept| kept.data.len());
        }
        Poll::Ready(next)
    }
}
