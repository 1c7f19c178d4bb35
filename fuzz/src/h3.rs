//! HTTP/3 frames on any stream, in pieces of any size, at either end.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use fulmar_h3::{Event, State};
use fulmar_transport::{Dir, Quic, ReadError, Side, StreamEvent, StreamId, WriteError};

/// A transport that takes whatever is written, and holds what the fuzzer has sent.
struct Scripted {
    side: Side,
    opened: [u64; 2],
    /// `None` is the end of a stream.
    inbound: BTreeMap<StreamId, VecDeque<Option<Bytes>>>,
}

impl Quic for Scripted {
    fn open(&mut self, dir: Dir) -> Option<StreamId> {
        let count = &mut self.opened[dir as usize];
        let id = StreamId(*count * 4 + dir as u64 * 2 + self.side as u64);
        *count += 1;
        self.inbound.insert(id, VecDeque::new());
        Some(id)
    }

    fn read(&mut self, id: StreamId, _: usize) -> Result<Option<Bytes>, ReadError> {
        let chunks = self.inbound.get_mut(&id).ok_or(ReadError::Closed)?;
        if chunks.front() == Some(&None) {
            Ok(None)
        } else {
            chunks.pop_front().ok_or(ReadError::Blocked)
        }
    }

    fn write(&mut self, _: StreamId, data: &mut Bytes) -> Result<(), WriteError> {
        data.clear();
        Ok(())
    }

    fn finish(&mut self, _: StreamId) -> Result<(), WriteError> {
        Ok(())
    }

    fn reset(&mut self, _: StreamId, _: u64) {}

    fn stop(&mut self, _: StreamId, _: u64) {}

    fn set_priority(&mut self, _: StreamId, _: i32, _: bool) {}

    fn close(&mut self, _: u64, _: &str) {}

    fn repair_offer(&self) -> Option<u64> {
        Some(1)
    }

    fn set_peer_repair_offer(&mut self, _: Option<u64>) {}
}

pub(crate) fn frames(input: &[u8]) {
    let Some((first, mut script)) = input.split_first() else { return };
    let side = if first & 1 == 0 { Side::Client } else { Side::Server };
    let mut quic = Scripted { side, opened: [0; 2], inbound: BTreeMap::new() };
    let mut state = State::new(side, 4096);
    state.with(&mut quic).start();
    state.with(&mut quic).handle_connected(false);
    if side == Side::Client {
        for method in ["GET", "HEAD", "POST"] {
            let request =
                http::Request::builder().method(method).uri("https://a/").body(()).unwrap();
            state.with(&mut quic).send_request(&request).unwrap();
        }
    }

    // Each step is a stream, a length, and that many bytes. No bytes end the stream.
    while let Some((&[stream, len], rest)) = script.split_first_chunk() {
        let bytes;
        (bytes, script) = rest.split_at(rest.len().min(len.into()));
        let id = StreamId(u64::from(stream % 16));
        let known = quic.inbound.contains_key(&id);
        // QUIC refuses these, and a client allows a server no two-way streams.
        if id.0 % 4 == 1 || id.opener() == side && (!known || id.dir() == Dir::Uni) {
            continue;
        }
        quic.inbound
            .entry(id)
            .or_default()
            .push_back((!bytes.is_empty()).then(|| bytes.to_vec().into()));
        state.with(&mut quic).handle_stream(if known {
            StreamEvent::Readable(id)
        } else {
            StreamEvent::Opened(id)
        });
        while let Some(event) = state.poll_event() {
            if let Event::Request(request, _) | Event::Readable(request) = event {
                let mut connection = state.with(&mut quic);
                while !connection.has_ended(request)
                    && matches!(connection.read(request), Ok(Some(_)))
                {}
            }
        }
    }
}
