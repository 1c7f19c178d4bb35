//! When the server last took in each request's data, which tells a slow upload from a stalled one.

use std::time::Instant;

use crate::stream::StreamId;

#[derive(Debug, Default)]
pub(crate) struct Uptake {
    /// A client's open requests, oldest first.
    streams: Vec<Stream>,
    /// The number of the newest packet that was acknowledged.
    acknowledged: Option<u64>,
}

#[derive(Debug)]
struct Stream {
    id: StreamId,
    /// The number of its newest packet.
    sent: Option<u64>,
    last: Option<Instant>,
}

impl Uptake {
    /// The same requests, for another path.
    pub(crate) fn sibling(&self) -> Self {
        let fresh = |stream: &Stream| Stream { sent: None, ..*stream };
        Self { streams: self.streams.iter().map(fresh).collect(), acknowledged: None }
    }

    pub(crate) fn follow(&mut self, id: StreamId) {
        self.forget(id);
        self.streams.push(Stream { id, sent: None, last: None });
    }

    pub(crate) fn forget(&mut self, id: StreamId) {
        self.streams.retain(|stream| stream.id != id);
    }

    pub(crate) fn on_data_sent(&mut self, id: StreamId, number: u64) {
        if let Some(stream) = self.streams.iter_mut().find(|stream| stream.id == id) {
            stream.sent = Some(number);
        }
    }

    /// An answer to a PING or to another stream is no uptake, unless data was outstanding.
    pub(crate) fn on_ack(&mut self, now: Instant, largest: u64) {
        for stream in &mut self.streams {
            if self.acknowledged < stream.sent.min(Some(largest)) {
                stream.last = Some(now);
            }
        }
        self.acknowledged = self.acknowledged.max(Some(largest));
    }

    pub(crate) fn last(&self, id: StreamId) -> Option<Instant> {
        self.streams.iter().find(|stream| stream.id == id)?.last
    }
}
