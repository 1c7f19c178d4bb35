//! What any thread can ask of a running request: cancel, pause, and the next piece of its upload.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use crate::lock;

#[derive(Default)]
pub(crate) struct Control(Mutex<State>);

#[derive(Default)]
struct State {
    cancelled: bool,
    paused: bool,
    turn: Turn,
    /// The request's task, which calls the callbacks.
    task: Option<Waker>,
    /// The connection's task, which waits for the upload.
    sender: Option<Waker>,
}

/// Whose move it is in a streamed upload. At most one piece is ever held.
#[derive(Default)]
enum Turn {
    #[default]
    Idle,
    /// The connection has room, and the host has yet to hear of it.
    Wanted,
    Asked,
    Written {
        piece: Bytes,
        last: bool,
    },
    Ended,
}

impl Control {
    pub(crate) fn cancel(&self) {
        self.signal(|state| state.cancelled = true);
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        self.signal(|state| state.paused = paused);
    }

    /// Returns false unless the host has been asked for a piece.
    pub(crate) fn write(&self, piece: Bytes, last: bool) -> bool {
        let mut state = lock(&self.0);
        let asked = matches!(state.turn, Turn::Asked);
        if asked {
            state.turn = Turn::Written { piece, last };
            let sender = state.sender.take();
            drop(state);
            sender.into_iter().for_each(Waker::wake);
        }
        asked
    }

    /// Makes every later change wake this task, or none.
    pub(crate) fn watch(&self, task: Option<&Waker>) {
        lock(&self.0).task = task.cloned();
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        lock(&self.0).cancelled
    }

    pub(crate) fn may_deliver(&self) -> bool {
        let state = lock(&self.0);
        !state.cancelled && !state.paused
    }

    /// Whether to call `on_writable` now.
    pub(crate) fn take_demand(&self) -> bool {
        let mut state = lock(&self.0);
        let wanted = !state.cancelled && matches!(state.turn, Turn::Wanted);
        if wanted {
            state.turn = Turn::Asked;
        }
        wanted
    }

    fn signal(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.0);
        change(&mut state);
        let task = state.task.clone();
        drop(state);
        task.into_iter().for_each(Waker::wake);
    }
}

/// A streamed upload, as the connection reads it.
pub(crate) struct Upload {
    pub(crate) control: Arc<Control>,
    pub(crate) length: Option<u64>,
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let mut polled = Poll::Pending;
        self.control.signal(|state| {
            state.sender = Some(cx.waker().clone());
            state.turn = match std::mem::take(&mut state.turn) {
                Turn::Written { piece, last } if !piece.is_empty() => {
                    polled = Poll::Ready(Some(Ok(Frame::data(piece))));
                    if last { Turn::Ended } else { Turn::Idle }
                }
                Turn::Written { last: true, .. } | Turn::Ended => {
                    polled = Poll::Ready(None);
                    Turn::Ended
                }
                Turn::Written { .. } | Turn::Idle | Turn::Wanted => Turn::Wanted,
                Turn::Asked => Turn::Asked,
            };
        });
        polled
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map(SizeHint::with_exact).unwrap_or_default()
    }
}
