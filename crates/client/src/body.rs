//! A request's body.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use crate::{Error, ErrorKind, lock};

/// What a request sends. A whole body can be sent again after a failure or a redirect, and a
/// streamed one can't.
#[derive(Default)]
pub struct Body(Kind);

#[derive(Clone)]
enum Kind {
    Whole(Bytes),
    /// Empty once an upload that had begun is over.
    Stream(Arc<Mutex<Option<Box<dyn Source>>>>),
}

impl Default for Kind {
    fn default() -> Self {
        Self::Whole(Bytes::new())
    }
}

/// Any `http_body::Body`, with its error put in words.
trait Source: Send {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, String>>>;
    fn length(&self) -> Option<u64>;
}

impl<B> Source for Pin<Box<B>>
where
    B: http_body::Body<Data = Bytes, Error: fmt::Display> + Send,
{
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, String>>> {
        B::poll_frame(self.as_mut(), cx).map_err(|error| error.to_string())
    }

    fn length(&self) -> Option<u64> {
        B::size_hint(self).exact()
    }
}

impl Body {
    /// No body.
    pub fn empty() -> Self {
        Self::default()
    }

    /// A body that is read as fast as the network takes it, and only once. It is not polled until
    /// a connection is ready for it.
    pub fn stream<B>(body: B) -> Self
    where
        B: http_body::Body<Data = Bytes, Error: fmt::Display> + Send + 'static,
    {
        Self(Kind::Stream(Arc::new(Mutex::new(Some(Box::new(Box::pin(body)))))))
    }

    /// The same body. Of a streamed one, only one holder may read.
    pub(crate) fn share(&self) -> Self {
        Self(self.0.clone())
    }

    pub(crate) fn length(&self) -> Option<u64> {
        match &self.0 {
            Kind::Whole(bytes) => Some(bytes.len() as u64),
            Kind::Stream(source) => lock(source).as_ref()?.length(),
        }
    }

    pub(crate) fn is_one_shot(&self) -> bool {
        matches!(self.0, Kind::Stream(_))
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(&self.0, Kind::Whole(bytes) if bytes.is_empty())
    }

    /// This body for one attempt. With a `length`, any other amount is an error.
    pub(crate) fn upload(&self, length: Option<u64>, progress: Arc<Mutex<Progress>>) -> Upload {
        Upload { kind: self.0.clone(), length, sent: 0, begun: false, progress }
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").field("length", &self.length()).finish()
    }
}

impl From<()> for Body {
    fn from((): ()) -> Self {
        Self::empty()
    }
}

macro_rules! whole_body_from {
    ($($source:ty),*) => {$(
        impl From<$source> for Body {
            fn from(bytes: $source) -> Self {
                Self(Kind::Whole(bytes.into()))
            }
        }
    )*};
}
whole_body_from!(Bytes, Vec<u8>, String, &'static [u8], &'static str);

/// How an upload is going, for the request that waits on its response.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    pub(crate) bytes: u64,
    /// The caller has nothing to send just now, which is no stall.
    pub(crate) starved: bool,
    /// The fault was the body's and not the network's.
    pub(crate) error: Option<Error>,
    pub(crate) waker: Option<std::task::Waker>,
}

/// A body on its way out.
pub(crate) struct Upload {
    kind: Kind,
    length: Option<u64>,
    sent: u64,
    begun: bool,
    progress: Arc<Mutex<Progress>>,
}

impl Upload {
    /// A whole body is handed out in pieces, so that progress shows.
    const PIECE: usize = 16 * 1024;

    fn checked(&mut self, frame: Option<Frame<Bytes>>) -> Result<Option<Frame<Bytes>>, String> {
        let data = frame.as_ref().and_then(Frame::data_ref);
        self.sent += data.map_or(0, |data| data.len() as u64);
        match self.length {
            Some(length) if self.sent > length || (data.is_none() && self.sent < length) => {
                Err(format!("it does not have the {length} bytes that Content-Length says"))
            }
            _ => Ok(frame),
        }
    }
}

impl Drop for Upload {
    /// Dropping the source tells a writer that nobody will read on, as after an early 413.
    fn drop(&mut self) {
        if let (true, Kind::Stream(source)) = (self.begun, &self.kind) {
            let spent = lock(source).take();
            drop(spent);
        }
    }
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        self.begun = true;
        let frame = match &mut self.kind {
            Kind::Whole(rest) if rest.is_empty() => Ok(None),
            Kind::Whole(rest) => Ok(Some(Frame::data(rest.split_to(rest.len().min(Self::PIECE))))),
            Kind::Stream(source) => {
                let spent = Poll::Ready(Some(Err("it was read before".into())));
                let polled = lock(source).as_mut().map_or(spent, |source| source.poll_frame(cx));
                lock(&self.progress).starved = polled.is_pending();
                ready!(polled).transpose()
            }
        };
        let frame = frame.and_then(|frame| self.checked(frame)).map_err(|cause| {
            Error::new(ErrorKind::Body, format!("cannot send the request's body: {cause}"))
        });
        let mut progress = lock(&self.progress);
        progress.bytes = self.sent;
        if let Err(error) = &frame {
            progress.error = Some(error.clone());
            progress.waker.take().into_iter().for_each(std::task::Waker::wake);
        }
        Poll::Ready(frame.transpose())
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.kind, Kind::Whole(rest) if rest.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.length.map(|length| length.saturating_sub(self.sent));
        rest.map(SizeHint::with_exact).unwrap_or_default()
    }
}
