//! A response on its way from the network's thread to the app's.
//!
//! A task reads a little ahead, as OkHttp does over HTTP/2. So a small response gives its stream
//! back even if the app never reads or closes it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes};
use fulmar::host::{Handover, Next, Staged, Started};
use fulmar::{ErrorKind, Peer, ResponseBody};
use http::response::Parts;

use crate::fault::{self, Fault, Result};
use crate::lock::lock;
use crate::message::Writer;

/// It holds most API responses whole. Beyond it, bytes wait in the transport, under flow control.
const READ_AHEAD: usize = 128 * 1024;

/// What follows the bytes in the queue.
pub(crate) enum Last {
    /// With the trailers.
    End(Writer),
    Tcp(Handover),
    Failed(Fault),
}

#[derive(Default)]
pub(crate) struct Inbox {
    pub(crate) head: Option<Writer>,
    pieces: VecDeque<Bytes>,
    bytes: usize,
    pub(crate) last: Option<Last>,
    /// The app found nothing, and is to be woken.
    pub(crate) wanted: bool,
    aborted: Option<ErrorKind>,
    pump: Option<Waker>,
    /// The task's own, which is never locked with the inbox held.
    pub(crate) stage: Weak<Mutex<Stage>>,
}

impl Inbox {
    /// Gives `copy` up to `room` bytes in pieces, each with its offset. Returns how many.
    pub(crate) fn drain(&mut self, room: usize, mut copy: impl FnMut(usize, &[u8])) -> usize {
        let (was_full, mut done) = (self.bytes > READ_AHEAD / 2, 0);
        while let Some(piece) = self.pieces.front_mut().filter(|_| done < room) {
            let length = piece.len().min(room - done);
            copy(done, &piece[..length]);
            piece.advance(length);
            (done, self.bytes) = (done + length, self.bytes - length);
            if piece.is_empty() {
                self.pieces.pop_front();
            }
        }
        if was_full && self.bytes <= READ_AHEAD / 2 {
            self.wake_pump();
        }
        done
    }

    /// Stops the task, which records `kind`. Only the first call counts.
    pub(crate) fn abort(&mut self, kind: ErrorKind) {
        self.aborted.get_or_insert(kind);
        self.wake_pump();
    }

    fn wake_pump(&mut self) {
        self.pump.take().into_iter().for_each(Waker::wake);
    }
}

pub(crate) enum Stage {
    Head(Box<Staged>),
    Body(ResponseBody),
}

/// Fills `inbox` until the response is over or unwanted.
pub(crate) async fn pump(stage: Stage, inbox: Arc<Mutex<Inbox>>, app: Waker) {
    let stage = Arc::new(Mutex::new(stage));
    lock(&inbox).stage = Arc::downgrade(&stage);
    let last = poll_fn(|cx| {
        let polled = fault::contain(|| Ok(fill(&mut lock(&stage), &inbox, cx)));
        let polled = polled.unwrap_or_else(|panic| Poll::Ready(Err(panic)));
        let mut inbox = lock(&inbox);
        if polled.is_pending() && inbox.wanted && (inbox.head.is_some() || inbox.bytes > 0) {
            inbox.wanted = false;
            drop(inbox);
            app.wake_by_ref();
        }
        polled
    });
    let last = last.await.unwrap_or_else(Last::Failed);
    lock(&inbox).last = Some(last);
    app.wake();
}

fn fill(stage: &mut Stage, inbox: &Mutex<Inbox>, cx: &mut Context<'_>) -> Poll<Result<Last>> {
    let (aborted, mut queued) = {
        let mut inbox = lock(inbox);
        inbox.pump = Some(cx.waker().clone());
        (inbox.aborted, inbox.bytes)
    };
    loop {
        match (&mut *stage, aborted) {
            (Stage::Head(staged), Some(kind)) => break staged.abort(kind),
            (Stage::Body(body), Some(kind)) => break body.abort(kind),
            (Stage::Head(staged), None) => match ready!(staged.poll_start(cx))? {
                Started::Tcp(handover) => return Poll::Ready(Ok(Last::Tcp(handover))),
                Started::Response(response) => {
                    let (head, body) = response.into_parts();
                    lock(inbox).head = Some(describe(&head));
                    *stage = Stage::Body(body);
                }
            },
            (Stage::Body(_), None) if queued >= READ_AHEAD => return Poll::Pending,
            (Stage::Body(body), None) => match ready!(body.poll_next(cx))? {
                Next::Data(piece) => {
                    let mut inbox = lock(inbox);
                    inbox.bytes += piece.len();
                    inbox.pieces.push_back(piece);
                    queued = inbox.bytes;
                }
                Next::Tcp(handover) => return Poll::Ready(Ok(Last::Tcp(handover))),
                Next::End => {
                    let trailers = body.trailers().map(|map| Writer::default().headers(map));
                    return Poll::Ready(Ok(Last::End(trailers.unwrap_or_default())));
                }
            },
        }
    }
    Poll::Ready(Err(Fault::closed()))
}

/// The status, the cipher suite or 0, the certificates as a message of their own, and the headers.
fn describe(head: &Parts) -> Writer {
    let peer = head.extensions.get::<Peer>();
    let chain = Writer::default().each(peer.iter().flat_map(|peer| peer.certificates.iter()));
    Writer::default()
        .number(head.status.as_u16())
        .number(peer.and_then(|peer| peer.cipher_suite).unwrap_or(0))
        .bytes(chain.0)
        .headers(&head.headers)
}
