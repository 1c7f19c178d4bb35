//! The sending half of a stream: what waits for flow credit, and what 0-RTT may have to send again.

use std::collections::VecDeque;

use bytes::Bytes;
use fulmar_transport::{Quic, StreamId, WriteError};

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    waiting: VecDeque<Bytes>,
    /// Everything written in 0-RTT, until the server's verdict. Flow control bounds it.
    early: Vec<Bytes>,
    finishing: bool,
    finished: bool,
}

impl Outbox {
    pub(crate) fn push(&mut self, bytes: Bytes) {
        self.waiting.push_back(bytes);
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

    /// Hands the transport as much as it takes. If `early`, keeps it for [`Self::rewind`].
    pub(crate) fn flush(
        &mut self,
        quic: &mut impl Quic,
        stream: StreamId,
        early: bool,
    ) -> Result<(), WriteError> {
        while let Some(front) = self.waiting.front_mut() {
            let before = early.then(|| front.clone());
            let result = quic.write(stream, front);
            self.early.extend(before.map(|before| before.slice(..before.len() - front.len())));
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
