//! When HTTP/3 is marked broken: only if it fails where TCP works.
//!
//! A server that has restarted looks like a black hole, so a first mark for silence is lifted if a
//! new handshake succeeds. A path that passes only handshakes gains one more try, and no second.

use std::time::Duration;

use super::notes::Notes;
use crate::Time;
use crate::context::Context;

const LONGEST_BROKEN: Duration = Duration::from_secs(2 * 86_400);
/// After this long the network may simply have come back.
const SAME_CONDITIONS: Duration = Duration::from_secs(5);
/// A connection that still delivers at this age was not cut off after its handshake.
const PROVEN: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Health {
    /// When TCP last connected or brought a response.
    tcp_worked: Option<Time>,
    /// When HTTP/3 failed, while it is still unknown whether TCP does better.
    quic_failed: Option<Time>,
    /// The handshake in progress may lift the mark.
    appeal: bool,
}

impl Health {
    pub(super) fn mark_broken(&mut self, cx: &mut Context, notes: &Notes) {
        let now = cx.now;
        self.quic_failed = None;
        cx.save(true);
        notes.edit_broken(cx, !cx.relay_is_up, &|mark| mark.strike(now, LONGEST_BROKEN));
    }

    /// Returns whether the next handshake may lift the mark that was just set.
    pub(super) fn appeal(&mut self, cx: &Context, notes: &Notes) -> bool {
        self.appeal = notes.path(cx).broken.is_first();
        self.appeal
    }

    pub(super) fn quic_dial_ended(&mut self) {
        self.appeal = false;
    }

    /// HTTP/3 failed at some time after `since`.
    pub(super) fn quic_failed(&mut self, cx: &mut Context, notes: &Notes, since: Time) {
        match self.tcp_worked {
            Some(at) if at >= since => self.mark_broken(cx, notes),
            _ => self.quic_failed = Some(cx.now),
        }
    }

    pub(super) fn quic_misbehaved(&mut self, now: Time) {
        self.quic_failed = Some(now);
    }

    pub(super) fn quic_connected(&mut self, cx: &mut Context, notes: &Notes) {
        self.quic_failed = None;
        if self.appeal {
            let now = cx.now;
            cx.save(true);
            notes.edit_broken(cx, true, &|mark| mark.lift(now));
        }
    }

    /// A QUIC connection of this `age` brought a whole body, which may clear the record.
    pub(super) fn quic_delivered(&self, cx: &mut Context, notes: &Notes, age: Duration) {
        let broken = notes.path(cx).broken;
        if age > PROVEN && broken.since > Time::default() && !broken.holds(cx.now) {
            notes.edit_broken(cx, true, &|mark| *mark = Default::default());
        }
    }

    pub(super) fn tcp_worked(&mut self, cx: &mut Context, notes: &Notes) {
        self.tcp_worked = Some(cx.now);
        if self.quic_failed.take().is_some_and(|at| cx.now - at < SAME_CONDITIONS) {
            self.mark_broken(cx, notes);
        }
    }
}
