//! A transport in memory, with flow control and delivery in pieces of any size.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use fulmar_h3::{Code, Connection, Error, Event, Part, RequestId, State};
use fulmar_transport::{Dir, Quic, ReadError, Side, StreamEvent, StreamId, WriteError};
use http::{Request, Response};

pub(crate) const FIELD_LIMIT: u64 = 4096;

#[derive(Debug, Default)]
pub(crate) struct Stream {
    pub(crate) sent: VecDeque<Bytes>,
    pub(crate) finished: bool,
    pub(crate) reset: Option<Code>,
    pub(crate) stop: Option<Code>,
    pub(crate) priority: (i32, bool),
    /// Written and not yet read by the peer.
    unread: usize,
    blocked: bool,
    received: VecDeque<Bytes>,
    peer_finished: bool,
    peer_reset: Option<Code>,
    peer_stop: Option<Code>,
    known: bool,
}

#[derive(Debug)]
pub(crate) struct Memory {
    side: Side,
    pub(crate) streams: BTreeMap<u64, Stream>,
    pub(crate) opened: [u64; 2],
    pub(crate) may_open: [u64; 2],
    pub(crate) window: usize,
    /// Room that all streams share.
    pub(crate) credit: usize,
    pub(crate) closed: Option<Code>,
    pub(crate) offer: Option<u64>,
    pub(crate) peer_offer: Option<Option<u64>>,
}

impl Memory {
    pub(crate) fn stream(&mut self, id: u64) -> &mut Stream {
        self.streams.entry(id).or_default()
    }
}

impl Quic for Memory {
    fn open(&mut self, dir: Dir) -> Option<StreamId> {
        let kind = usize::from(dir == Dir::Uni);
        (self.opened[kind] < self.may_open[kind]).then(|| {
            let id = self.opened[kind] * 4 + kind as u64 * 2 + u64::from(self.side == Side::Server);
            self.opened[kind] += 1;
            self.stream(id).known = true;
            StreamId(id)
        })
    }

    fn read(&mut self, id: StreamId, _: usize) -> Result<Option<Bytes>, ReadError> {
        let stream = self.stream(id.0);
        match (stream.peer_reset, stream.received.pop_front()) {
            (Some(code), _) => Err(ReadError::Reset(code.0)),
            (None, None) if !stream.peer_finished => Err(ReadError::Blocked),
            (None, chunk) => Ok(chunk),
        }
    }

    fn write(&mut self, id: StreamId, data: &mut Bytes) -> Result<(), WriteError> {
        let window = self.window;
        let stream = self.streams.entry(id.0).or_default();
        if let Some(code) = stream.peer_stop {
            return Err(WriteError::Stopped(code.0));
        }
        let length = data.len().min(window - stream.unread).min(self.credit);
        self.credit -= length;
        stream.unread += length;
        stream.sent.push_back(data.split_to(length));
        stream.blocked = !data.is_empty();
        if stream.blocked { Err(WriteError::Blocked) } else { Ok(()) }
    }

    fn finish(&mut self, id: StreamId) -> Result<(), WriteError> {
        self.stream(id.0).finished = true;
        Ok(())
    }

    fn reset(&mut self, id: StreamId, code: u64) {
        self.stream(id.0).reset.get_or_insert(Code(code));
    }

    fn stop(&mut self, id: StreamId, code: u64) {
        self.stream(id.0).stop.get_or_insert(Code(code));
    }

    fn set_priority(&mut self, id: StreamId, priority: i32, incremental: bool) {
        self.stream(id.0).priority = (priority, incremental);
    }

    fn close(&mut self, code: u64, _: &str) {
        self.closed.get_or_insert(Code(code));
    }

    fn repair_offer(&self) -> Option<u64> {
        self.offer
    }

    fn set_peer_repair_offer(&mut self, offer: Option<u64>) {
        self.peer_offer = Some(offer);
    }
}

#[derive(Debug)]
pub(crate) struct End {
    pub(crate) state: State,
    pub(crate) quic: Memory,
}

impl End {
    /// An end that is still in its handshake.
    pub(crate) fn new(side: Side) -> Self {
        let quic = Memory {
            side,
            streams: BTreeMap::new(),
            opened: [0; 2],
            may_open: [100; 2],
            window: usize::MAX,
            credit: usize::MAX,
            closed: None,
            offer: None,
            peer_offer: None,
        };
        Self { state: State::new(side, FIELD_LIMIT), quic }
    }

    pub(crate) fn connected(side: Side) -> Self {
        let mut end = Self::new(side);
        end.h3().handle_connected(false);
        end
    }

    pub(crate) fn h3(&mut self) -> Connection<'_, Memory> {
        self.state.with(&mut self.quic)
    }

    pub(crate) fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.state.poll_event()).collect()
    }

    pub(crate) fn requests(&mut self) -> Vec<(RequestId, Request<()>)> {
        let requests = self.events().into_iter().filter_map(|event| match event {
            Event::Request(id, request) => Some((id, *request)),
            _ => None,
        });
        requests.collect()
    }

    /// Bytes arrive on stream `id`, and then perhaps its end.
    pub(crate) fn feed(&mut self, id: u64, bytes: impl Into<Bytes>, finish: bool) {
        let stream = self.quic.stream(id);
        stream.received.push_back(bytes.into());
        stream.peer_finished |= finish;
        let known = std::mem::replace(&mut stream.known, true);
        let event = if known { StreamEvent::Readable } else { StreamEvent::Opened };
        self.h3().handle_stream(event(StreamId(id)));
    }

    /// Reads until the message ends or blocks, and names each part.
    pub(crate) fn read(&mut self, id: RequestId) -> Result<String, Error> {
        let mut text = String::new();
        loop {
            match self.h3().read(id)? {
                None => return Ok(text),
                Some(Part::End) => return Ok(text + "<end>"),
                Some(Part::Data(data)) => text += &String::from_utf8_lossy(&data),
                Some(Part::Trailers(trailers)) => text += &format!("<{trailers:?}>"),
                Some(Part::Interim(head) | Part::Response(head)) => {
                    text += &format!("<{}>", head.status().as_str());
                }
            }
        }
    }

    /// Moves all that was sent to `peer`, `piece` bytes at a time, and takes its flow credit.
    pub(crate) fn send_to(&mut self, peer: &mut Self, piece: usize) {
        for id in self.quic.streams.keys().copied().collect::<Vec<_>>() {
            let stream = self.quic.stream(id);
            let mut events = Vec::new();
            for mut bytes in std::mem::take(&mut stream.sent) {
                while !bytes.is_empty() {
                    peer.feed(id, bytes.split_to(piece.min(bytes.len())), false);
                }
            }
            if stream.reset.is_some() && peer.quic.stream(id).peer_reset.is_none() {
                peer.quic.stream(id).peer_reset = stream.reset;
                peer.feed(id, "", false);
            } else if std::mem::take(&mut stream.finished) {
                peer.feed(id, "", true);
                events.push(StreamEvent::Delivered(StreamId(id)));
            }
            if let (Some(code), None) = (stream.stop, peer.quic.stream(id).peer_stop) {
                peer.quic.stream(id).peer_stop = Some(code);
                peer.h3().handle_stream(StreamEvent::Stopped(StreamId(id), code.0));
            }
            stream.unread = peer.quic.stream(id).received.iter().map(Bytes::len).sum();
            if stream.blocked && stream.unread < self.quic.window {
                events.push(StreamEvent::Writable(StreamId(id)));
            }
            events.into_iter().for_each(|event| self.h3().handle_stream(event));
        }
        self.h3().share_room();
    }
}

pub(crate) fn request(method: &str, path: &str) -> Request<()> {
    Request::builder().method(method).uri(format!("https://example.com{path}")).body(()).unwrap()
}

pub(crate) fn response(status: u16) -> Response<()> {
    Response::builder().status(status).body(()).unwrap()
}

/// A frame whose type and length each fit in two bytes.
pub(crate) fn frame(kind: u16, payload: &[u8]) -> Vec<u8> {
    let header = [0x4000 | kind, 0x4000 | payload.len() as u16];
    header.into_iter().flat_map(u16::to_be_bytes).chain(payload.iter().copied()).collect()
}

/// A HEADERS frame of literals, from `name=value` words.
pub(crate) fn headers(fields: &str) -> Vec<u8> {
    let mut section = vec![0, 0];
    for field in fields.split(' ') {
        let (name, value) = field.split_once('=').unwrap();
        match name.len() as u8 {
            length @ ..7 => section.push(0x20 | length),
            length => section.extend([0x27, length - 7]),
        }
        section.extend(name.bytes().chain([value.len() as u8]).chain(value.bytes()));
    }
    frame(1, &section)
}
