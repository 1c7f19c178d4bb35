//! The sending half of a stream: what waits for flow credit, and what 0-RTT may have to send again.

use std::collections::VecDeque;

use bytes::Bytes;
use fulmar_transport::{Quic, StreamId, WriteError};

/// A message is short until this much has been queued for it. Most API calls fit and most images
/// don't. Each stream may hold up the longer ones for as long as this takes to send.
pub(crate) const SHORT: u16 = 16 << 10;

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    waiting: VecDeque<Bytes>,
    /// Everything written in 0-RTT, until the server's verdict. Flow control bounds it.
    early: Vec<Bytes>,
    /// All that was ever queued.
    length: usize,
    /// All that the transport has taken.
    taken: u64,
    finishing: bool,
    finished: bool,
}

impl Outbox {
    pub(crate) fn push(&mut self, bytes: Bytes) {
        self.length = self.length.saturating_add(bytes.len());
        self.waiting.push_back(bytes);
    }

    pub(crate) fn length(&self) -> usize {
        self.length
    }

    pub(crate) fn taken(&self) -> u64 {
        self.taken
    }

    /// How many bytes the message is from being long, or zero if it is.
    pub(crate) fn shortness(&self) -> u16 {
        SHORT.saturating_sub(self.length.try_into().unwrap_or(SHORT))
    }

    /// Ends the stream after what is waiting.
    pub(crate) fn finish(&mut self) {
        self.finishing = true;
    }

    pub(crate) fn is_finishing(&self) -> bool {
        self.finishing
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Hands the transport as much as `write` takes. If `early`, keeps it for [`Self::rewind`].
    pub(crate) fn flush<Q: Quic>(
        &mut self,
        quic: &mut Q,
        write: fn(&mut Q, StreamId, &mut Bytes) -> Result<(), WriteError>,
        stream: StreamId,
        early: bool,
    ) -> Result<(), WriteError> {
        while let Some(front) = self.waiting.front_mut() {
            let (offered, copy) = (front.len(), early.then(|| front.clone()));
            let result = write(quic, stream, front);
            let taken = offered - front.len();
            self.taken += taken as u64;
            self.early.extend(copy.map(|copy| copy.slice(..taken)));
            result?;
            self.waiting.pop_front();
        }
        if self.finishing && !self.finished {
            quic.finish(stream)?;
            self.finished = true;
        }
        Ok(())
    }

    /// The server took the early data.
    pub(crate) fn confirm(&mut self) {
        self.early = Vec::new();
    }

    /// The server refused the early data: all of it waits again, for a new stream.
    pub(crate) fn rewind(&mut self) {
        for bytes in std::mem::take(&mut self.early).into_iter().rev() {
            self.waiting.push_front(bytes);
        }
        self.finished = false;
    }
}
