//! Bodies that their callers have stopped reading: they give way to others, and past a limit on
//! memory or time they are shelved, to be resumed by `Range`.

use super::request::Request;
use super::traffic::Traffic;
use crate::context::Context;
use crate::reader::{LONGEST_PAUSE, PAUSED_CEILING, STREAM_WINDOW, WORTH_SHELVING};
use crate::{Action, Failure, FailureKind, RequestId, Time};

/// A paused body that still has its stream.
#[derive(Debug)]
pub(crate) struct Paused {
    pub(crate) id: RequestId,
    pub(crate) since: Time,
    /// The most that it can hold in memory.
    pub(crate) bytes: u64,
    pub(crate) may_shelve: bool,
    /// Whether it counts towards the ceiling. A short answer with no length must not.
    pub(crate) large: bool,
}

/// Notices new pauses, and ends the long ones.
pub(super) fn watch_readers(cx: &mut Context, traffic: &mut Traffic) {
    let next_step = |request: &Request| {
        request.flight.filter(|flight| !flight.hosted)?;
        // A rest that fits the window arrives by itself, and then needs no connection.
        let held_up = request.may_shelve() && request.remaining() > Some(STREAM_WINDOW.into());
        let ends = request.reader.paused_since().filter(|_| held_up);
        request.reader.pauses_at().or(ends.map(|since| since + LONGEST_PAUSE))
    };
    let steps = traffic.iter().filter_map(|(serial, request)| Some((serial, next_step(request)?)));
    for (serial, at) in steps.collect::<Vec<_>>() {
        if cx.due(at) {
            step(cx, traffic, serial);
        }
    }
}

fn step(cx: &mut Context, traffic: &mut Traffic, serial: u64) {
    let id = traffic.id(serial);
    let Some(request) = traffic.get_mut(serial) else { return };
    if request.reader.is_paused() {
        return traffic.requeue(cx, serial);
    }
    request.reader.pause();
    cx.newly_paused = true;
    cx.due(cx.now + LONGEST_PAUSE);
    if request.remaining() > Some(WORTH_SHELVING) {
        cx.act(Action::Demote(id));
    }
    // HTTP/1.1 has few connections, and one that is held up must not count among them.
    if let Some(flight) = request.flight
        && traffic.pool.get(flight.conn).is_some_and(|conn| !conn.multiplexed)
    {
        traffic.pool.retire(flight.conn);
    }
}

/// Frees a paused body's memory: by shelving if its rest can be asked for, or else by failing it.
pub(super) fn evict(cx: &mut Context, traffic: &mut Traffic, serial: u64) {
    if traffic.get(serial).is_some_and(Request::is_resumable) {
        return traffic.requeue(cx, serial);
    }
    let detail = format!(
        "the body was dropped, since unread bodies could hold over {} MiB: read or close them sooner",
        PAUSED_CEILING >> 20
    );
    traffic.give_up(cx, serial, Failure::new(FailureKind::Reset, detail));
}

pub(super) fn paused(traffic: &Traffic) -> impl Iterator<Item = Paused> {
    traffic.iter().filter_map(|(serial, request)| {
        Some(Paused {
            since: request.reader.paused_since()?,
            id: traffic.id(serial),
            bytes: request.remaining().unwrap_or(u64::MAX).min(STREAM_WINDOW.into()),
            large: request.likely_remaining() > WORTH_SHELVING,
            may_shelve: request.may_shelve() && request.remaining() > Some(WORTH_SHELVING),
        })
    })
}
