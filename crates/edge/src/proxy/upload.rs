//! A request's body on its way to the origin.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::StatusCode;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::headers;
use super::replay::{Content, Replay};
use crate::asker::Asker;
use crate::body::{Body, BoxError, Patience};
use crate::error::Refusal;
use crate::lock::Lock;
use crate::memory::{Account, Hold};

pub(crate) const TOO_LARGE: Refusal =
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "the request's body is over the limit");

/// A body declared no longer than this is read before the origin is asked. The origin then sees
/// nothing of a malformed one, and a sound one can be sent again.
const READ_FIRST: u64 = 16 << 10;

/// What an upload costs even while its client sends nothing: tasks, and a connection to the origin.
const UPKEEP: u64 = 32 << 10;

const WRONG_LENGTH: Refusal = Refusal::bad_request("the body's length differs from Content-Length");

/// How an upload is going, for the task that waits for the response.
#[derive(Debug)]
pub(super) struct Progress {
    /// Since when it has been the origin's turn. `None` while the client is awaited.
    origin_owes: Option<Instant>,
    /// What the client did wrong.
    pub(super) fault: Option<Refusal>,
}

#[derive(Debug, Clone)]
pub(super) struct Monitor(Arc<Mutex<Progress>>);

impl Monitor {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(Progress { origin_owes: Some(Instant::now()), fault: None })))
    }

    pub(super) fn progress(&self) -> MutexGuard<'_, Progress> {
        self.0.locked()
    }

    /// Waits until the origin has neither read nor answered for `limit`.
    pub(super) async fn origin_silent_for(&self, limit: Duration) {
        self.progress().origin_owes = Some(Instant::now());
        loop {
            let silent =
                self.progress().origin_owes.map_or(Duration::ZERO, |since| since.elapsed());
            if silent >= limit {
                return;
            }
            tokio::time::sleep(limit - silent).await;
        }
    }
}

/// Checks a body against its length and the limits as it streams. The last bytes of a declared
/// length wait for the body's end, so that an origin never takes a malformed message for whole.
pub(super) struct Upload {
    body: Body,
    declared: Option<u64>,
    limit: u64,
    received: u64,
    /// Read, and not yet passed on.
    last: Option<Bytes>,
    trailers: Option<Frame<Bytes>>,
    ended: bool,
    patience: Patience,
    monitor: Monitor,
    memory: Arc<Account>,
    /// What the client may send unread. It is counted only while the origin is behind.
    window: (u64, Option<Hold>),
    _upkeep: Hold,
}

impl Upload {
    pub(super) fn new(body: Body, declared: Option<u64>, asker: &Asker, monitor: Monitor) -> Self {
        let (limits, memory) = (&asker.config.limits, &asker.peer.memory);
        let window = declared.unwrap_or(u64::MAX).min(limits.upload_window.0);
        Self {
            body,
            declared,
            limit: limits.body_size.0,
            received: 0,
            last: None,
            trailers: None,
            ended: false,
            patience: Patience::new(limits.idle_timeout.0),
            monitor,
            memory: memory.clone(),
            window: (window, None),
            _upkeep: memory.request(UPKEEP),
        }
    }

    /// Reads a small body whole. For a GET or its like of no stated length, finds out whether it
    /// has a body, since its end may only be a packet behind its head.
    pub(super) async fn settle(mut self, bodiless_method: bool) -> Result<Content, Refusal> {
        let mut whole = BytesMut::new();
        let small = self.declared.is_some_and(|length| length <= READ_FIRST);
        let undecided = bodiless_method && self.declared.is_none();
        while !self.ended && (small || (undecided && whole.is_empty())) {
            let data = std::future::poll_fn(|cx| self.poll_data(cx)).await?;
            whole.extend_from_slice(&data.unwrap_or_default());
        }
        if self.ended && self.trailers.is_none() {
            return Ok(Content::Whole(whole.freeze()));
        }
        self.last = Some(whole.freeze()).filter(|read| !read.is_empty());
        self.count(true);
        Ok(Content::Stream(Replay::new(self.boxed_unsync())))
    }

    fn count(&mut self, origin_behind: bool) {
        let (size, hold) = &mut self.window;
        *hold = origin_behind.then(|| hold.take().unwrap_or_else(|| self.memory.request(*size)));
    }

    /// The next data from the client, or `None` at the end.
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Refusal>> {
        // Hyper never reports the end of a body whose response has already been sent.
        let polled = match self.body.is_end_stream() {
            true => Poll::Ready(None),
            false => Pin::new(&mut self.body).poll_frame(cx),
        };
        let silent = Refusal::new(StatusCode::REQUEST_TIMEOUT, "the request's body stopped coming");
        let frame = ready!(self.patience.watch(cx, polled)).ok_or(silent)?.transpose();
        let broken =
            |error: BoxError| Refusal::bad_request("the request's body is broken").because(&*error);
        match frame.map_err(broken)?.map(Frame::into_data) {
            Some(Ok(data)) => {
                self.received += data.len() as u64;
                self.memory.moved(data.len() as u64);
                Poll::Ready(match self.declared {
                    Some(declared) if self.received > declared => Err(WRONG_LENGTH),
                    _ if self.received > self.limit => Err(TOO_LARGE),
                    _ => Ok(Some(data)),
                })
            }
            Some(Err(mut trailers)) => {
                if let Some(fields) = trailers.trailers_mut() {
                    headers::mend_trailers(fields);
                    headers::strip_claims(fields);
                }
                self.trailers = Some(trailers);
                Poll::Ready(Ok(Some(Bytes::new())))
            }
            None if self.declared.is_some_and(|declared| declared != self.received) => {
                Poll::Ready(Err(WRONG_LENGTH))
            }
            None => {
                self.ended = true;
                Poll::Ready(Ok(None))
            }
        }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Refusal>> {
        loop {
            let may_pass = self.ended || self.declared != Some(self.received);
            if let Some(data) = self.last.take_if(|_| may_pass) {
                return Poll::Ready(Ok(Some(Frame::data(data))));
            }
            if self.ended {
                return Poll::Ready(Ok(self.trailers.take()));
            }
            if let Some(data) = ready!(self.poll_data(cx))?.filter(|data| !data.is_empty()) {
                self.last = Some(data);
            }
        }
    }
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let next = self.poll_next(cx);
        self.count(next.is_ready());
        let mut progress = self.monitor.progress();
        progress.origin_owes = next.is_ready().then(Instant::now);
        let blame = |fault: Refusal| BoxError::from(progress.fault.insert(fault).clone());
        next.map(|next| next.map_err(blame).transpose())
    }

    fn size_hint(&self) -> SizeHint {
        self.declared.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.monitor.progress().origin_owes.get_or_insert_with(Instant::now);
    }
}

/// The task that sends a body to an origin. It is stopped when this is dropped, unless it is done
/// with the body: an HTTP/1.1 connection's task goes on to other requests.
pub(super) struct Leash {
    task: AbortHandle,
    body: Weak<()>,
}

impl Leash {
    /// Gives the body to send, and what puts the leash on the task that has it.
    pub(super) fn tie(body: Body) -> (Body, impl FnOnce(AbortHandle) -> Option<Self>) {
        let (body, alive) = match body.is_end_stream() {
            true => (body, None),
            false => {
                let token = Arc::new(());
                let alive = Arc::downgrade(&token);
                let keep = move |error| (error, token.clone()).0;
                (body.map_err(keep).boxed_unsync(), Some(alive))
            }
        };
        (body, |task| alive.map(|body| Self { task, body }))
    }

    /// Lets an upload outlive its response, for as long as the origin goes on reading.
    pub(super) fn slacken(self, monitor: Monitor, patience: Duration) {
        if self.body.strong_count() > 0 {
            tokio::spawn(async move {
                monitor.origin_silent_for(patience).await;
                drop(self);
            });
        }
    }
}

impl Drop for Leash {
    fn drop(&mut self) {
        if self.body.strong_count() > 0 {
            self.task.abort();
        }
    }
}
