//! PINGs while a response is due, and never otherwise: they notice a server that has gone quiet,
//! and keep the connection from timing out.
//!
//! A client that only acknowledges has no timer in QUIC. Without these PINGs neither a black hole
//! nor a changed address would ever be found. But each one wakes a radio, so once the peer has
//! shown that it is there and has nothing to say, only the idle timeout and NATs set the pace.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use crate::stream::{Side, StreamId};

/// Many NATs forget a flow after 30 s (RFC 9000 §10.1.2).
const NAT_TIMEOUT: Duration = Duration::from_secs(30);

/// How long before a timeout a client sends its PING, which leaves time to repeat it. A server
/// allows itself half of this, so that it stays quiet where the client does the work.
const LEAD: Duration = Duration::from_secs(5);

/// Until a response begins, the path is checked at doubling intervals up to this. The request has
/// woken the radio for about as long as they add up to.
const SLOWEST_CHECK: Duration = Duration::from_secs(3);

/// Unanswered PINGs slow down to this, so that a run of 60 losses fits in the idle timeout.
const SLOWEST_RETRY: Duration = Duration::from_millis(500);

/// After this many bare answers, over a minute's worth, no stream is expected any more. Its request
/// may have been cancelled, and must not keep the connection alive for ever.
const MAX_BARE_ANSWERS: u32 = 12;

/// A peer may hold its ACK for 25 ms (RFC 9000 §18.2).
const ANSWER_DELAY: Duration = Duration::from_millis(30);

/// How far a response has come.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Response {
    Unbegun,
    Begun,
    /// Its end has arrived, and it waits only for its reader.
    Ended,
    /// Its end has arrived, and its reader has met a gap.
    Gapped,
}

#[derive(Debug)]
pub(crate) struct Liveness {
    side: Side,
    idle_timeout: Duration,
    /// Those that a client has not read to their end, or that a server has not delivered.
    responses: HashMap<StreamId, Response>,
    /// A request waits for the server to allow a stream.
    stream_wanted: bool,
    /// When something last arrived, or a response fell due.
    quiet_since: Option<Instant>,
    /// Silences in a row that ended in a bare answer.
    bare_answers: u32,
    /// PINGs of this silence that could still be answered in time.
    pending: VecDeque<Instant>,
    last_ping: Option<Instant>,
    /// The application wants a PING now.
    asked: bool,
    unanswered: u32,
}

impl Liveness {
    pub(crate) fn new(side: Side, idle_timeout: Duration) -> Self {
        Self {
            side,
            idle_timeout,
            responses: HashMap::new(),
            stream_wanted: false,
            quiet_since: None,
            bare_answers: 0,
            pending: VecDeque::new(),
            last_ping: None,
            asked: false,
            unanswered: 0,
        }
    }

    /// Takes the timeout that both ends agreed on.
    pub(crate) fn set_idle_timeout(&mut self, timeout: Duration) {
        self.idle_timeout = timeout;
    }

    /// A request has got its stream, or could get none.
    pub(crate) fn expect(&mut self, id: Option<StreamId>) {
        self.responses.extend(id.map(|id| (id, Response::Unbegun)));
        self.stream_wanted = id.is_none();
        self.on_write();
    }

    /// What is written after a quiet spell is watched as closely as a new request.
    pub(crate) fn on_write(&mut self) {
        if std::mem::take(&mut self.bare_answers) > 0 && self.last_ping.is_none() {
            self.quiet_since = self.quiet_since.filter(|_| self.side == Side::Server);
        }
    }

    pub(crate) fn on_streams_granted(&mut self) {
        self.stream_wanted = false;
    }

    pub(crate) fn on_readable(&mut self, id: StreamId) {
        self.advance(id, Response::Unbegun, Response::Begun);
        self.advance(id, Response::Gapped, Response::Ended);
    }

    /// A packet has brought the end of a stream, or its reset.
    pub(crate) fn on_end(&mut self, id: StreamId) {
        self.advance(id, Response::Unbegun, Response::Ended);
        self.advance(id, Response::Begun, Response::Ended);
    }

    pub(crate) fn on_read_blocked(&mut self, id: StreamId) {
        self.advance(id, Response::Ended, Response::Gapped);
    }

    /// What a server receives is the request, which says nothing of the response.
    fn advance(&mut self, id: StreamId, from: Response, to: Response) {
        if self.side == Side::Client
            && let Some(response) = self.responses.get_mut(&id).filter(|it| **it == from)
        {
            *response = to;
        }
    }

    /// The half of a stream that `sender` writes is over.
    pub(crate) fn settle(&mut self, id: StreamId, sender: Side) {
        if sender == Side::Server {
            self.responses.remove(&id);
        }
    }

    /// `busy` says that the peer has had more to say than an answer. Returns whether this ends a
    /// silence that was reported.
    pub(crate) fn on_arrival(&mut self, now: Instant, busy: bool) -> bool {
        let answered = u32::from(self.last_ping.take().is_some());
        self.bare_answers =
            if busy { 0 } else { (self.bare_answers + answered).min(MAX_BARE_ANSWERS) };
        self.stream_wanted &= self.bare_answers < MAX_BARE_ANSWERS;
        self.quiet_since = Some(now);
        self.pending.clear();
        std::mem::take(&mut self.unanswered) > 0
    }

    pub(crate) fn ask(&mut self) {
        self.asked = true;
    }

    /// Whether a client's PING has yet to be answered.
    pub(crate) fn is_asking(&self) -> bool {
        self.side == Side::Client && self.last_ping.is_some()
    }

    pub(crate) fn is_awaiting(&self) -> bool {
        self.stream_wanted || self.responses.values().any(|it| *it != Response::Ended)
    }

    /// Whether a PING is to be sent now.
    pub(crate) fn poll_ping(&mut self, now: Instant, rtt: Duration) -> bool {
        let asked = std::mem::take(&mut self.asked);
        if !self.is_awaiting() {
            (self.quiet_since, self.last_ping) = (None, None);
            self.pending.clear();
            return false;
        }
        self.quiet_since.get_or_insert(now);
        let due = asked || self.next_ping(rtt).is_some_and(|time| time <= now);
        if due {
            self.last_ping = Some(now);
            self.pending.extend((self.side == Side::Client).then_some(now));
        }
        due
    }

    /// The length of the silence and its unanswered PINGs, each time that one becomes overdue.
    pub(crate) fn poll_silence(&mut self, now: Instant, rtt: Duration) -> Option<(Duration, u32)> {
        self.pending.pop_front_if(|sent| *sent + rtt + ANSWER_DELAY <= now)?;
        self.unanswered += 1;
        self.silence(now)
    }

    pub(crate) fn silence(&self, now: Instant) -> Option<(Duration, u32)> {
        Some((now - self.quiet_since?, self.unanswered)).filter(|_| self.unanswered > 0)
    }

    pub(crate) fn poll_timeout(&self, rtt: Duration) -> Option<Instant> {
        let overdue = self.pending.front().map(|&sent| sent + rtt + ANSWER_DELAY);
        overdue.into_iter().chain(self.next_ping(rtt)).min()
    }

    fn next_ping(&self, rtt: Duration) -> Option<Instant> {
        let since = self.quiet_since?;
        let timeout = self.idle_timeout.min(NAT_TIMEOUT);
        let lead = LEAD.min(timeout / 2);
        match (self.side, self.last_ping) {
            (Side::Server, None) => Some(since + timeout - lead / 2),
            // The engine repeats it, and a client that has gone must cost little.
            (Side::Server, Some(_)) => None,
            (Side::Client, None) => Some(since + self.check(rtt).min(timeout - lead)),
            (Side::Client, Some(last)) => Some(
                last + (rtt / 2).max(ANSWER_DELAY).max(((last - since) / 8).min(SLOWEST_RETRY)),
            ),
        }
    }

    /// The silence after which a client checks the path, for that reason alone.
    fn check(&self, rtt: Duration) -> Duration {
        let wait = (rtt * 2 + ANSWER_DELAY) * (1 << self.bare_answers);
        let unbegun =
            || self.stream_wanted || self.responses.values().any(|it| *it == Response::Unbegun);
        if self.bare_answers == 0 || wait <= SLOWEST_CHECK && unbegun() {
            wait
        } else {
            Duration::MAX
        }
    }
}
