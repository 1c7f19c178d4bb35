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

pub(super) struct Download {
    body: Incoming,
    patience: Patience,
    memory: Arc<Account>,
    /// The most that is read from the origin ahead of the client.
    window: u64,
    /// `None` while the origin is waited for, as for most of an event stream's life.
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
        let (patience, memory) = (Patience::new(patience), memory.clone());
        let mut download = Self { body, patience, memory, window, ahead: None, _load: load };
        download.count();
        download
    }

    fn count(&mut self) {
        let left = self.body.size_hint().exact().unwrap_or(u64::MAX);
        self.ahead.get_or_insert_with(|| self.memory.read_ahead(left.min(self.window)));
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
        match polled {
            Poll::Ready(Some(_)) if !self.body.is_end_stream() => self.count(),
            _ => self.ahead = None,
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
