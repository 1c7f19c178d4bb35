//! The engine's streams, in our types.

use std::slice;

use bytes::Bytes;
use noq_proto::FinishError;

use super::connection::{Connection, varint};
use crate::stream::{Dir, ReadError, StreamId, WriteError};

impl Connection {
    pub(crate) fn open(&mut self, dir: Dir) -> Option<StreamId> {
        let dir = match dir {
            Dir::Bi => noq_proto::Dir::Bi,
            Dir::Uni => noq_proto::Dir::Uni,
        };
        self.inner.streams().open(dir).map(|id| StreamId(id.into()))
    }

    pub(crate) fn read(&mut self, id: StreamId, max: usize) -> Result<Option<Bytes>, ReadError> {
        let mut stream = self.receiving(id).ok_or(ReadError::Closed)?;
        let mut chunks = stream.read(true).map_err(|_| ReadError::Closed)?;
        match chunks.next(max) {
            Ok(chunk) => Ok(chunk.map(|chunk| chunk.bytes)),
            Err(noq_proto::ReadError::Blocked) => Err(ReadError::Blocked),
            Err(noq_proto::ReadError::Reset(code)) => Err(ReadError::Reset(code.into())),
        }
    }

    pub(crate) fn write(&mut self, id: StreamId, data: &mut Bytes) -> Result<(), WriteError> {
        self.write_within(self.send_window, id, data)
    }

    pub(crate) fn write_past_buffer(
        &mut self,
        id: StreamId,
        data: &mut Bytes,
    ) -> Result<(), WriteError> {
        self.write_within(u64::MAX, id, data)
    }

    fn write_within(
        &mut self,
        buffer: u64,
        id: StreamId,
        data: &mut Bytes,
    ) -> Result<(), WriteError> {
        let offered = data.len();
        self.inner.set_send_window(buffer);
        let result = self.write_all(id, data);
        self.backlog += (offered - data.len()) as u64;
        self.refill.on_write(id, offered - data.len());
        self.inner.set_send_window(self.refill.low_water(self.send_window));
        if self.is_handshaking() {
            self.written_early += (offered - data.len()) as u64;
        }
        result
    }

    fn write_all(&mut self, id: StreamId, data: &mut Bytes) -> Result<(), WriteError> {
        let mut stream = self.sending(id).ok_or(WriteError::Closed)?;
        // Only a write that takes nothing asks the engine for a `Writable` event.
        while !data.is_empty() {
            stream.write_chunks(&mut slice::from_mut(data)).map_err(|error| match error {
                noq_proto::WriteError::Blocked => WriteError::Blocked,
                noq_proto::WriteError::Stopped(code) => WriteError::Stopped(code.into()),
                noq_proto::WriteError::ClosedStream => WriteError::Closed,
            })?;
        }
        Ok(())
    }

    pub(crate) fn finish(&mut self, id: StreamId) -> Result<(), WriteError> {
        self.sending(id).ok_or(WriteError::Closed)?.finish().map_err(|error| match error {
            FinishError::Stopped(code) => WriteError::Stopped(code.into()),
            FinishError::ClosedStream => WriteError::Closed,
        })
    }

    pub(crate) fn reset(&mut self, id: StreamId, code: u64) {
        if let Some(mut stream) = self.sending(id) {
            stream.reset(varint(code)).ok();
        }
    }

    pub(crate) fn stop(&mut self, id: StreamId, code: u64) {
        if let Some(mut stream) = self.receiving(id) {
            stream.stop(varint(code)).ok();
        }
    }

    pub(crate) fn set_priority(&mut self, id: StreamId, priority: i32, incremental: bool) {
        if let Some(mut stream) = self.sending(id) {
            stream.set_priority(priority).and_then(|()| stream.set_incremental(incremental)).ok();
        }
    }

    // The engine panics when asked for the half that a one-way stream lacks.
    fn sending(&mut self, id: StreamId) -> Option<noq_proto::SendStream<'_>> {
        self.held = false;
        (id.dir() == Dir::Bi || id.opener() == self.side())
            .then(|| self.inner.send_stream(varint(id.0).into()))
    }

    fn receiving(&mut self, id: StreamId) -> Option<noq_proto::RecvStream<'_>> {
        self.held = false;
        (id.dir() == Dir::Bi || id.opener() != self.side())
            .then(|| self.inner.recv_stream(varint(id.0).into()))
    }
}
