//! An origin's body, which fails if the origin falls silent, and is counted while it waits.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame};
use hyper::body::Incoming;

use crate::body::{BoxError, Patience};
use crate::memory::{Account, Hold};

/// An origin that is silent for this long is not filling its window. A shorter pause, as between a
/// head and its body, must not make room for more responses than memory can hold.
const LULL: Duration = Duration::from_secs(1);

pub(super) struct Download {
    body: Incoming,
    patience: Patience,
    lull: Patience,
    memory: Arc<Account>,
    /// The most that is read from the origin ahead of the client.
    window: u64,
    /// `None` in a lull, as for most of an event stream's life.
    ahead: Option<Hold>,
    _load: Option<Arc<()>>,
}

impl Download {
    /// `load` keeps the request counted on its HTTP/2 connection.
    pub(super) fn new(
        body: Incoming,
        window: u64,
        memory: &Arc<Account>,
        patience: Duration,
        load: Option<Arc<()>>,
    ) -> Self {
        let (patience, lull, memory) =
            (Patience::new(patience), Patience::new(LULL), memory.clone());
        let mut download = Self { body, patience, lull, memory, window, ahead: None, _load: load };
        download.count();
        download
    }

    fn count(&mut self) {
        let left = self.body.size_hint().exact().unwrap_or(u64::MAX);
        self.ahead.get_or_insert_with(|| self.memory.buffers(left.min(self.window)));
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        let more = matches!(polled, Poll::Ready(Some(_))) && !self.body.is_end_stream();
        match self.lull.watch(cx, if polled.is_ready() { Poll::Ready(more) } else { Poll::Pending })
        {
            Poll::Ready(Some(true)) => self.count(),
            Poll::Ready(_) => self.ahead = None,
            Poll::Pending => {}
        }
        self.patience.watch(cx, polled).map(|frame| match frame {
            Some(frame) => frame.map(|frame| frame.map_err(Into::into)),
            None => Some(Err("the origin fell silent in the middle of the body".into())),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
