//! An origin's body, which fails if the origin falls silent, and is counted while it waits.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body as _, Frame};

use super::channel::Delivery;
use super::headers::mend_trailers;
use super::upload::Monitor;
use crate::body::{Body, BoxError, Patience};
use crate::memory::{Account, Hold};

/// An origin that is silent for this long is not filling its window. A shorter pause, as between a
/// head and its body, must not make room for more responses than memory can hold.
const LULL: Duration = Duration::from_secs(1);

pub(super) struct Download {
    body: Body,
    delivery: Delivery,
    /// Where the origin accepted the request, and so may want the rest of its body.
    accepted: Option<Monitor>,
    limit: Duration,
    patience: Patience,
    lull: Patience,
    memory: Arc<Account>,
    /// `None` in a lull, as for most of an event stream's life.
    ahead: Option<Hold>,
}

impl Download {
    pub(super) fn new(
        body: Body,
        delivery: Delivery,
        accepted: Option<Monitor>,
        memory: &Arc<Account>,
        limit: Duration,
    ) -> Self {
        let (patience, lull, memory) = (Patience::new(limit), Patience::new(LULL), memory.clone());
        let mut download =
            Self { body, delivery, accepted, limit, patience, lull, memory, ahead: None };
        download.count();
        download
    }

    fn count(&mut self) {
        let left = self.body.size_hint().exact().unwrap_or(u64::MAX);
        self.ahead.get_or_insert_with(|| self.memory.buffers(left.min(self.delivery.read_ahead)));
        if left == 0 {
            self.spare_upload();
        }
    }

    /// For a response that is whole. Any other takes an unfinished upload with it.
    fn spare_upload(&mut self) {
        if let Some(monitor) = self.accepted.take()
            && let Some(leash) = self.delivery.upload.take()
        {
            leash.slacken(monitor, self.limit);
        }
    }
}

impl http_body::Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let polled = match Pin::new(&mut self.body).poll_frame(cx) {
            Poll::Ready(Some(Err(_))) if self.delivery.may_end_in_reset => Poll::Ready(None),
            Poll::Ready(Some(Ok(mut frame))) => {
                frame.trailers_mut().into_iter().for_each(mend_trailers);
                Poll::Ready(Some(Ok(frame)))
            }
            polled => polled,
        };
        let more = match &polled {
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && !self.body.is_end_stream() => {
                Poll::Ready(true)
            }
            Poll::Ready(Some(Err(_))) => Poll::Ready(false),
            Poll::Ready(_) => {
                self.spare_upload();
                Poll::Ready(false)
            }
            Poll::Pending => Poll::Pending,
        };
        match self.lull.watch(cx, more) {
            Poll::Ready(Some(true)) => self.count(),
            Poll::Ready(_) => self.ahead = None,
            Poll::Pending => {}
        }
        let silent = || Some(Err("the origin fell silent in the middle of the body".into()));
        self.patience.watch(cx, polled).map(|frame| frame.unwrap_or_else(silent))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
