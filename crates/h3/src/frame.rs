//! Frames (RFC 9114 §7): writing them, and reading them from a stream as its bytes arrive.

use bytes::{Buf, Bytes};
use fulmar_transport::{Quic, ReadError, StreamId, varint};

pub(crate) const DATA: u64 = 0x00;
pub(crate) const HEADERS: u64 = 0x01;
pub(crate) const CANCEL_PUSH: u64 = 0x03;
pub(crate) const SETTINGS: u64 = 0x04;
pub(crate) const PUSH_PROMISE: u64 = 0x05;
pub(crate) const GOAWAY: u64 = 0x07;
pub(crate) const MAX_PUSH_ID: u64 = 0x0d;
pub(crate) const PRIORITY_UPDATE: u64 = 0xf0700;
pub(crate) const PUSH_PRIORITY_UPDATE: u64 = 0xf0701;

/// Whether a frame type has a meaning, or is one of HTTP/2's that HTTP/3 forbids (§7.2.8).
/// Any other is skipped.
pub(crate) fn is_known(kind: u64) -> bool {
    matches!(kind, 0x00..=0x09 | MAX_PUSH_ID | PRIORITY_UPDATE | PUSH_PRIORITY_UPDATE)
}

/// A frame's type and length, followed by as much of its payload as is given.
pub(crate) fn encode(kind: u64, length: usize, payload: &[u8]) -> Bytes {
    let mut out = Vec::with_capacity(payload.len() + 12);
    varint::put(&mut out, kind);
    varint::put(&mut out, length as u64);
    out.extend_from_slice(payload);
    out.into()
}

/// A whole frame.
pub(crate) fn whole(kind: u64, payload: &[u8]) -> Bytes {
    encode(kind, payload.len(), payload)
}

/// Why a reader gave nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Halt {
    Blocked,
    /// The stream ended between frames.
    End,
    /// The stream ended inside a frame.
    Truncated,
    Reset(u64),
}

/// The frame being read, and how much of its payload is still to come.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Header {
    pub(crate) kind: u64,
    pub(crate) left: u64,
}

/// Cuts one stream into frames. A call that halts can be repeated later and loses nothing.
#[derive(Debug)]
pub(crate) struct Reader {
    stream: StreamId,
    /// Taken from the transport and not yet parsed.
    chunk: Bytes,
    /// The start of an integer or a payload that spans chunks.
    partial: Vec<u8>,
    kind: Option<u64>,
    current: Option<Header>,
    ended: bool,
}

impl Reader {
    pub(crate) fn new(stream: StreamId) -> Self {
        let (chunk, partial) = Default::default();
        Self { stream, chunk, partial, kind: None, current: None, ended: false }
    }

    pub(crate) fn stream(&self) -> StreamId {
        self.stream
    }

    /// Whether the stream is known to have ended, with nothing left to parse.
    pub(crate) fn at_end(&mut self, quic: &mut impl Quic) -> Result<bool, Halt> {
        match self.fill(quic) {
            Ok(()) | Err(Halt::Blocked | Halt::Truncated) => Ok(false),
            Err(Halt::End) => Ok(true),
            Err(reset) => Err(reset),
        }
    }

    fn fill(&mut self, quic: &mut impl Quic) -> Result<(), Halt> {
        while self.chunk.is_empty() {
            // An empty slice would keep its whole receive buffer alive.
            self.chunk = Bytes::new();
            if self.ended {
                let inside = self.kind.is_some() || self.current.is_some();
                let cut = inside || !self.partial.is_empty();
                return Err(if cut { Halt::Truncated } else { Halt::End });
            }
            match quic.read(self.stream, usize::MAX) {
                Ok(Some(chunk)) => self.chunk = chunk,
                Ok(None) => self.ended = true,
                // A closed stream means a closed connection, which is reported by itself.
                Err(ReadError::Blocked | ReadError::Closed) => return Err(Halt::Blocked),
                Err(ReadError::Reset(code)) => return Err(Halt::Reset(code)),
            }
        }
        Ok(())
    }

    /// Whatever has arrived, for a stream that has no frames.
    pub(crate) fn raw(&mut self, quic: &mut impl Quic) -> Result<Bytes, Halt> {
        self.fill(quic)?;
        Ok(std::mem::take(&mut self.chunk))
    }

    pub(crate) fn varint(&mut self, quic: &mut impl Quic) -> Result<u64, Halt> {
        loop {
            self.fill(quic)?;
            let mut rest = &self.chunk[..];
            if self.partial.is_empty()
                && let Some(value) = varint::take(&mut rest)
            {
                self.chunk.advance(self.chunk.len() - rest.len());
                return Ok(value);
            }
            self.partial.push(self.chunk.get_u8());
            if let Some(value) = varint::take(&mut &self.partial[..]) {
                self.partial.clear();
                return Ok(value);
            }
        }
    }

    /// The current frame, which stays current until its payload has been taken or skipped.
    pub(crate) fn header(&mut self, quic: &mut impl Quic) -> Result<Header, Halt> {
        if let Some(header) = self.current {
            return Ok(header);
        }
        let kind = match self.kind {
            Some(kind) => kind,
            None => self.varint(quic)?,
        };
        self.kind = Some(kind);
        let header = Header { kind, left: self.varint(quic)? };
        self.kind = None;
        self.current = Some(header);
        Ok(header)
    }

    /// The next piece of the current payload, uncopied. It is empty only if the payload is.
    pub(crate) fn piece(&mut self, quic: &mut impl Quic) -> Result<Bytes, Halt> {
        let Some(Header { kind, left: left @ 1.. }) = self.current else {
            self.current = None;
            return Ok(Bytes::new());
        };
        self.fill(quic)?;
        let length = left.min(self.chunk.len() as u64);
        self.current = (length < left).then_some(Header { kind, left: left - length });
        Ok(self.chunk.split_to(length as usize))
    }

    /// The whole of the current payload. The caller has checked its length against a limit.
    pub(crate) fn payload(&mut self, quic: &mut impl Quic) -> Result<Bytes, Halt> {
        loop {
            let piece = self.piece(quic)?;
            if self.current.is_none() && self.partial.is_empty() {
                return Ok(piece);
            }
            self.partial.extend_from_slice(&piece);
            if self.current.is_none() {
                return Ok(std::mem::take(&mut self.partial).into());
            }
        }
    }

    pub(crate) fn skip(&mut self, quic: &mut impl Quic) -> Result<(), Halt> {
        while self.current.is_some() {
            self.piece(quic)?;
        }
        Ok(())
    }
}
