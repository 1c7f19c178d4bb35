//! Bodies that their callers have stopped reading: they give way to others, and past a limit on
//! memory or time they are shelved, to be resumed by `Range`.

use super::request::Request;
use super::{Leg, Site};
use crate::reader::{LONGEST_PAUSE, STREAM_WINDOW, WORTH_SHELVING};
use crate::router::Context;
use crate::{Action, RequestId, Time};

/// A paused body that still has its stream.
#[derive(Debug)]
pub(crate) struct Paused {
    pub(crate) id: RequestId,
    pub(crate) since: Time,
    /// The most that it can hold in memory.
    pub(crate) bytes: u64,
    pub(crate) may_shelve: bool,
}

impl Request {
    /// What has yet to be read, if it is known and can be asked for again.
    fn resumable_rest(&self) -> Option<u64> {
        self.body.as_ref().filter(|body| body.version.is_some())?.remaining()
    }
}

impl Site {
    /// Notices new pauses, and ends the long ones.
    pub(super) fn watch_readers(&mut self, cx: &mut Context) {
        let next_step = |request: &Request| {
            request.flight.as_ref().filter(|f| f.leg == Leg::Quic || !cx.config.host_tcp)?;
            // A rest that fits the window arrives by itself, and then needs no connection.
            let held_up = request.resumable_rest() > Some(STREAM_WINDOW.into());
            let ends = request.reader.paused_since().filter(|_| held_up);
            request.reader.pauses_at().or(ends.map(|since| since + LONGEST_PAUSE))
        };
        let steps = self.requests.iter().filter_map(|(&serial, it)| Some((serial, next_step(it)?)));
        for (serial, at) in steps.collect::<Vec<_>>() {
            if !self.due(cx, at) {
                continue;
            }
            if self.requests[&serial].reader.is_paused() {
                self.requeue(cx, serial);
            } else {
                self.pause(cx, serial);
            }
        }
    }

    fn pause(&mut self, cx: &mut Context, serial: u64) {
        let id = self.request_id(serial);
        let Some(request) = self.requests.get_mut(&serial) else { return };
        request.reader.pause();
        cx.newly_paused = true;
        if request.body.as_ref().and_then(|body| body.remaining()) > Some(WORTH_SHELVING) {
            cx.act(Action::Demote(id));
        }
        let conn = request.flight.as_ref().map(|flight| flight.conn);
        // HTTP/1.1 has few connections, and one that is held up must not count among them.
        if let Some(conn) = conn.filter(|c| self.conns.get(c).is_some_and(|c| !c.multiplexed)) {
            self.retire(conn);
        }
        self.due(cx, cx.now + LONGEST_PAUSE);
    }

    pub(crate) fn paused(&self) -> impl Iterator<Item = Paused> {
        self.requests.iter().filter_map(|(&serial, request)| {
            let since = request.reader.paused_since()?;
            let rest = request.body.as_ref()?.remaining().unwrap_or(u64::MAX);
            Some(Paused {
                id: self.request_id(serial),
                since,
                bytes: rest.min(STREAM_WINDOW.into()),
                may_shelve: request.resumable_rest() > Some(WORTH_SHELVING),
            })
        })
    }

    /// The caller of a body that has no stream is back.
    pub(crate) fn unshelve(&mut self, now: Time, serial: u64) {
        let Some(request) = self.requests.get_mut(&serial) else { return };
        if request.reader.is_shelved() {
            request.queued = now;
            self.queue.insert(serial);
        }
        request.reader.wait();
    }
}
