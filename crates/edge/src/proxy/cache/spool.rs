//! A body on its way into the cache, which any number of clients read, each at its own pace.
//!
//! It is gathered at the origin's pace. One that outgrows its room can't be stored, and goes on as
//! a window of the same size that moves with the fastest reader.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::sync::watch;

use super::room::Claim;
use crate::body::{Body, BoxError, guarded};
use crate::lock::Lock;

/// Bodies are handed out in pieces of this size, so that flow control has small steps.
pub(super) const CHUNK: u64 = 64 << 10;

/// How long a body of unknown length is gathered for nobody. It may have no end.
const UNATTENDED: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Spool {
    state: watch::Sender<State>,
    /// The furthest offset that a reader has asked for.
    wanted: watch::Sender<u64>,
}

/// One reader's hold on a spool.
pub(super) struct Tap {
    state: watch::Receiver<State>,
    wanted: watch::Sender<u64>,
}

pub(super) enum Read {
    Data(Bytes),
    End(Option<HeaderMap>),
    /// The only reader left takes the origin's body from here.
    Rest(Body),
    /// The window has moved on.
    Missed,
}

struct State {
    held: Held,
    /// The offsets of the first byte held, and of the one after the last.
    start: u64,
    end: u64,
    declared: Option<u64>,
    ending: Option<Ending>,
}

enum Held {
    Arriving(VecDeque<u8>, Claim),
    Whole(Bytes),
}

enum Ending {
    Complete(Option<HeaderMap>),
    Failed(String),
    Rest(Mutex<Option<Body>>),
}

/// How the gathering of a body ended.
pub(super) enum Gathered {
    Whole(Bytes),
    /// It is too large, or has trailers.
    Unfit,
    Broken,
}

impl Spool {
    /// A body of `declared` length has all its room from the start, or no spool.
    pub(super) fn new(mut claim: Claim, declared: Option<u64>) -> Option<Self> {
        let size = declared.unwrap_or(0);
        claim.resize(size).then(|| {
            let held = Held::Arriving(VecDeque::with_capacity(size as usize), claim);
            let state = State { held, start: 0, end: 0, declared, ending: None };
            Self { state: watch::Sender::new(state), wanted: watch::Sender::new(0) }
        })
    }

    pub(super) fn tap(&self) -> Tap {
        Tap { state: self.state.subscribe(), wanted: self.wanted.clone() }
    }

    /// Reads `body` for as long as it is of use, and stores up to `limit` bytes. `settle` is called
    /// before any reader sees the end or the window moves, and no tap may be made after it.
    pub(super) async fn fill(self, mut body: Body, limit: u64, settle: impl FnOnce(Gathered)) {
        let mut deserted = pin!(self.deserted());
        let ending = loop {
            let next = tokio::select! {
                next = next_data(&mut body) => next,
                () = &mut deserted => Err(Ending::Failed("the fetch was abandoned".into())),
            };
            let data = match next {
                Ok(data) => data,
                Err(ending) => break ending,
            };
            if !self.state.send_if_modified(|state| state.append(&data, limit)) {
                settle(Gathered::Unfit);
                return self.relay(data, body).await;
            }
        };
        settle(match ending {
            Ending::Complete(None) => self.seal(),
            Ending::Complete(Some(_)) => Gathered::Unfit,
            _ => Gathered::Broken,
        });
        self.end(ending);
    }

    async fn deserted(&self) {
        if self.state.borrow().declared.is_some() {
            return std::future::pending().await;
        }
        loop {
            self.state.closed().await;
            tokio::time::sleep(UNATTENDED).await;
            if self.state.is_closed() {
                return;
            }
        }
    }

    fn seal(&self) -> Gathered {
        let mut whole = Bytes::new();
        self.state.send_modify(|state| {
            whole = match std::mem::replace(&mut state.held, Held::Whole(Bytes::new())) {
                Held::Arriving(buffer, mut claim) => {
                    claim.resize(buffer.len() as u64);
                    guarded(Vec::from(buffer).into_boxed_slice().into(), claim)
                }
                Held::Whole(bytes) => bytes,
            };
            state.held = Held::Whole(whole.clone());
        });
        Gathered::Whole(whole)
    }

    /// Passes on `data` and the rest of `body`, as the fastest reader asks for them.
    async fn relay(&self, mut data: Bytes, mut body: Body) {
        let relaying = async {
            let mut wanted = self.wanted.subscribe();
            loop {
                let end = self.state.borrow().end;
                drop(wanted.wait_for(|&wanted| wanted >= end).await);
                self.state.send_modify(|state| state.slide(&data));
                if self.state.receiver_count() == 1 {
                    return Ending::Rest(Mutex::new(Some(body)));
                }
                match next_data(&mut body).await {
                    Ok(next) => data = next,
                    Err(ending) => return ending,
                }
            }
        };
        tokio::select! {
            ending = relaying => self.end(ending),
            () = self.state.closed() => {}
        }
    }

    fn end(&self, ending: Ending) {
        self.state.send_modify(|state| state.ending = Some(ending));
    }
}

async fn next_data(body: &mut Body) -> Result<Bytes, Ending> {
    match body.frame().await.map(|frame| frame.map(Frame::into_data)) {
        Some(Ok(Ok(data))) => Ok(data),
        Some(Ok(Err(trailers))) => Err(Ending::Complete(trailers.into_trailers().ok())),
        Some(Err(error)) => Err(Ending::Failed(error.to_string())),
        None => Err(Ending::Complete(None)),
    }
}

impl State {
    /// Copies, since a small chunk may keep a connection's whole read buffer alive.
    fn append(&mut self, data: &[u8], limit: u64) -> bool {
        let Held::Arriving(buffer, claim) = &mut self.held else { return false };
        let end = self.end + data.len() as u64;
        if end > buffer.capacity() as u64 {
            let size = end.next_power_of_two().min(limit);
            if end > limit || !claim.resize(size) {
                return false;
            }
            buffer.reserve_exact(size as usize - buffer.len());
        }
        buffer.extend(data);
        self.end = end;
        true
    }

    /// Makes room by dropping the oldest bytes. The window is at least one chunk.
    fn slide(&mut self, data: &[u8]) {
        let Held::Arriving(buffer, _) = &mut self.held else { return };
        let excess = (buffer.len() + data.len()).saturating_sub(buffer.capacity());
        self.start += buffer.drain(..excess.min(buffer.len())).len() as u64;
        buffer.reserve_exact(data.len());
        buffer.extend(data);
        self.end += data.len() as u64;
    }

    /// `None` until there is something at `offset`.
    fn read(&self, offset: u64, max: u64) -> Option<Result<Read, BoxError>> {
        // The last byte waits for the end, so a client that has it all knows that it is stored.
        let withheld = self.ending.is_none() && self.declared == Some(self.end);
        let count = self.end.saturating_sub(offset + u64::from(withheld)).min(max) as usize;
        let Some(skip) = offset.checked_sub(self.start).map(|skip| skip as usize) else {
            return Some(Ok(Read::Missed));
        };
        if count > 0 {
            return Some(Ok(Read::Data(match &self.held {
                Held::Whole(bytes) => bytes.slice(skip..skip + count),
                Held::Arriving(buffer, _) => {
                    let (front, back) = buffer.as_slices();
                    let part = match skip.checked_sub(front.len()) {
                        Some(skip) => &back[skip..],
                        None => &front[skip..],
                    };
                    Bytes::copy_from_slice(&part[..count.min(part.len())])
                }
            })));
        }
        Some(match self.ending.as_ref()? {
            Ending::Complete(trailers) => Ok(Read::End(trailers.clone())),
            Ending::Failed(why) => Err(why.as_str().into()),
            Ending::Rest(body) => Ok(body.locked().take().map_or(Read::Missed, Read::Rest)),
        })
    }
}

impl Tap {
    /// Up to `max` bytes from `offset` on, once there are any.
    pub(super) async fn read(&mut self, offset: u64, max: u64) -> Result<Read, BoxError> {
        loop {
            if let Some(read) = self.state.borrow_and_update().read(offset, max) {
                return read;
            }
            self.wanted.send_if_modified(|it| std::mem::replace(it, offset.max(*it)) < offset);
            self.state.changed().await.map_err(|_| "the fetch was abandoned")?;
        }
    }
}
