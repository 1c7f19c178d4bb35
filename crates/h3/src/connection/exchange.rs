//! What is remembered of a request and its response.

use fulmar_transport::StreamId;

use crate::error::{Code, Error};
use crate::inbox::{Expect, Inbox};
use crate::outbox::Outbox;
use crate::priority::Priority;

#[derive(Debug)]
pub(super) struct Exchange {
    pub(super) expect: Expect,
    /// A client's request has none while it waits for the handshake or the stream limit.
    pub(super) stream: Option<(StreamId, Inbox)>,
    pub(super) outbox: Outbox,
    /// It is in the connection's list of those that wait for room.
    pub(super) blocked: bool,
    /// The last PRIORITY_UPDATE, and on a server also what the headers said.
    pub(super) priority: Option<Priority>,
    /// The request went or came in 0-RTT. Before it has a stream: it may go in 0-RTT.
    pub(super) early: bool,
    /// Our head is sent, so a body may follow.
    pub(super) head_sent: bool,
    /// The application knows of this request and hasn't released it.
    pub(super) held: bool,
    /// The peer has all of our message.
    pub(super) delivered: bool,
    /// The server wants no more of the request, and may still answer.
    pub(super) stopped: Option<Code>,
    /// Both directions are over.
    pub(super) failure: Option<Error>,
}

impl Exchange {
    pub(super) fn new(expect: Expect) -> Self {
        Self {
            expect,
            stream: None,
            outbox: Outbox::default(),
            blocked: false,
            priority: None,
            early: false,
            head_sent: false,
            held: false,
            delivered: false,
            stopped: None,
            failure: None,
        }
    }

    pub(super) fn stream_id(&self) -> Option<StreamId> {
        self.stream.as_ref().map(|(stream, _)| *stream)
    }

    /// How far our message goes ahead of others of its urgency: the shorter, the further. Taking
    /// turns, a small call would wait for a packet of every other message before each of its own.
    pub(super) fn lead(&self, incremental: bool) -> u16 {
        if incremental { self.outbox.shortness() } else { 0 }
    }

    pub(super) fn urgency(&self) -> u8 {
        self.priority.unwrap_or(Priority::UNSTATED).urgency()
    }

    pub(super) fn inbox_is(&self, test: fn(&Inbox) -> bool) -> bool {
        self.stream.as_ref().is_some_and(|(_, inbox)| test(inbox))
    }
}
