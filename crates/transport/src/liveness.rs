//! Notices that a server has gone quiet while a response is due.
//!
//! A client that only acknowledges has no timer in QUIC. Without these PINGs neither a black hole
//! nor a changed address would ever be found.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use crate::connection::Event;
use crate::stream::StreamId;

/// A server that answers PINGs and sends no data is only slow, and is asked ever less often, down
/// to this. It is well inside the idle timeout, which keeps a long poll alive.
const SLOWEST: Duration = Duration::from_secs(8);

/// Unanswered PINGs slow down to this, so that a run of 60 losses fits in the idle timeout.
const SLOWEST_RETRY: Duration = Duration::from_millis(500);

/// After this many bare answers, over a minute's worth, no stream is expected any more. Its request
/// may have been cancelled, and must not keep the connection alive for ever.
const MAX_IDLE_ANSWERS: u32 = 16;

/// A peer may hold its ACK for 25 ms (RFC 9000 §18.2).
const ANSWER_DELAY: Duration = Duration::from_millis(30);

#[derive(Debug, Default)]
pub(crate) struct Liveness {
    /// Requests whose response has not been read to its end.
    due: BTreeSet<StreamId>,
    /// A request waits for the server to allow a stream.
    stream_wanted: bool,
    /// When something last arrived, or a response first fell due.
    quiet_since: Option<Instant>,
    /// Silences in a row that ended in a bare answer.
    idle_answers: u32,
    /// PINGs of this silence that could still be answered in time.
    pending: VecDeque<Instant>,
    last_ping: Option<Instant>,
    unanswered: u32,
}

impl Liveness {
    /// A request has got its stream, or could get none.
    pub(crate) fn expect(&mut self, id: Option<StreamId>) {
        self.due.extend(id);
        self.stream_wanted = id.is_none();
        self.idle_answers = 0;
    }

    pub(crate) fn on_streams_granted(&mut self) {
        self.stream_wanted = false;
    }

    pub(crate) fn settle(&mut self, id: StreamId) {
        if self.due.remove(&id) && self.due.is_empty() {
            *self = Self { stream_wanted: self.stream_wanted, ..Self::default() };
        }
    }

    /// `busy` says that the packet is more than a bare answer.
    pub(crate) fn on_arrival(&mut self, now: Instant, busy: bool) -> Option<Event> {
        let answered = u32::from(self.last_ping.take().is_some());
        self.idle_answers =
            if busy { 0 } else { (self.idle_answers + answered).min(MAX_IDLE_ANSWERS) };
        self.stream_wanted &= self.idle_answers < MAX_IDLE_ANSWERS;
        self.quiet_since = self.is_waiting().then_some(now);
        self.pending.clear();
        (std::mem::take(&mut self.unanswered) > 0).then_some(Event::Heard)
    }

    /// Whether a PING is to be sent now.
    pub(crate) fn poll_ping(&mut self, now: Instant, rtt: Duration) -> bool {
        self.quiet_since = self.is_waiting().then(|| self.quiet_since.unwrap_or(now));
        let due = self.next_ping(rtt).is_some_and(|time| time <= now);
        if due {
            self.last_ping = Some(now);
            self.pending.push_back(now);
        }
        due
    }

    pub(crate) fn poll_event(&mut self, now: Instant, rtt: Duration) -> Option<Event> {
        self.pending.pop_front_if(|sent| *sent + rtt + ANSWER_DELAY <= now)?;
        self.unanswered += 1;
        Some(Event::Silent { silent_for: now - self.quiet_since?, unanswered: self.unanswered })
    }

    pub(crate) fn poll_timeout(&self, rtt: Duration) -> Option<Instant> {
        let overdue = self.pending.front().map(|&sent| sent + rtt + ANSWER_DELAY);
        overdue.into_iter().chain(self.next_ping(rtt)).min()
    }

    fn is_waiting(&self) -> bool {
        self.stream_wanted || !self.due.is_empty()
    }

    fn next_ping(&self, rtt: Duration) -> Option<Instant> {
        let since = self.quiet_since?;
        Some(match self.last_ping {
            None => since + ((rtt * 2 + ANSWER_DELAY) * (1 << self.idle_answers)).min(SLOWEST),
            Some(last) => {
                last + (rtt / 2).max(ANSWER_DELAY).max(((last - since) / 8).min(SLOWEST_RETRY))
            }
        })
    }
}
