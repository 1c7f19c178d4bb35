//! The peer's one-way streams: control, QPACK's two, and unknown ones (RFC 9114 §6.2).

use fulmar_transport::{Dir, Quic, Side, StreamId, varint};

use crate::error::{Code, Violation};
use crate::frame::{self, Halt, Reader};
use crate::priority::Priority;
use crate::qpack;
use crate::settings::Settings;

pub(crate) const CONTROL_STREAM: u8 = 0x00;
const PUSH_STREAM: u64 = 0x01;
const ENCODER_STREAM: u64 = 0x02;
const DECODER_STREAM: u64 = 0x03;

/// The largest control frame that we read. Real ones are tens of bytes.
const MAX_CONTROL_FRAME: u64 = 4096;

pub(crate) const CRITICAL_CLOSED: Violation =
    Code::H3_CLOSED_CRITICAL_STREAM.because("a control or QPACK stream was closed");
const NO_PUSH: Violation = Code::H3_ID_ERROR.because("a push that was never allowed or promised");

/// What the peer said on its control stream.
#[derive(Debug)]
pub(crate) enum Signal {
    Settings(Settings),
    GoAway(u64),
    Priority(StreamId, Priority),
}

enum Pause {
    Halt(Halt),
    Violation(Violation),
}

impl From<Halt> for Pause {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

impl From<Violation> for Pause {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

#[derive(Debug)]
struct OneWay {
    reader: Reader,
    /// Unknown until the stream's first bytes arrive.
    kind: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct PeerStreams {
    /// Ours, not the peer's.
    side: Side,
    /// Few: the transport limits how many one-way streams are open.
    streams: Vec<OneWay>,
    decoder: qpack::DecoderStream,
    has_settings: bool,
    go_away: u64,
    max_push_id: u64,
}

impl PeerStreams {
    pub(crate) fn new(side: Side) -> Self {
        let (streams, decoder) = Default::default();
        Self { side, streams, decoder, has_settings: false, go_away: u64::MAX, max_push_id: 0 }
    }

    pub(crate) fn open(&mut self, stream: StreamId) {
        self.streams.push(OneWay { reader: Reader::new(stream), kind: None });
    }

    /// Reads `stream` up to its next signal, or until it blocks.
    pub(crate) fn read(
        &mut self,
        quic: &mut impl Quic,
        stream: StreamId,
    ) -> Result<Option<Signal>, Violation> {
        let Some(index) = self.streams.iter().position(|s| s.reader.stream() == stream) else {
            return Ok(None);
        };
        match self.advance(quic, index) {
            Ok(signal) => Ok(signal),
            Err(Pause::Halt(Halt::Blocked)) => Ok(None),
            Err(Pause::Violation(violation)) => Err(violation),
            // A stream may end before its type, and no other that we keep may end at all.
            Err(Pause::Halt(_)) => match self.streams.swap_remove(index).kind {
                None => Ok(None),
                Some(_) => Err(CRITICAL_CLOSED),
            },
        }
    }

    fn advance(&mut self, quic: &mut impl Quic, index: usize) -> Result<Option<Signal>, Pause> {
        if self.streams[index].kind.is_none() && !self.identify(quic, index)? {
            return Ok(None);
        }
        loop {
            let OneWay { reader, kind } = &mut self.streams[index];
            match kind {
                Some(ENCODER_STREAM) => qpack::check_encoder_stream(&reader.raw(quic)?)?,
                Some(DECODER_STREAM) => self.decoder.check(&reader.raw(quic)?)?,
                _ => {
                    let header = reader.header(quic)?;
                    check_placement(self.side, self.has_settings, header.kind)?;
                    if !frame::is_known(header.kind) {
                        reader.skip(quic)?;
                        continue;
                    }
                    if header.left > MAX_CONTROL_FRAME {
                        Err(Code::H3_EXCESSIVE_LOAD.because("a control frame over 4 KB"))?;
                    }
                    let payload = reader.payload(quic)?;
                    if let Some(signal) = self.interpret(header.kind, &payload)? {
                        return Ok(Some(signal));
                    }
                }
            }
        }
    }

    /// Reads a stream's type, and says whether the stream is kept.
    fn identify(&mut self, quic: &mut impl Quic, index: usize) -> Result<bool, Pause> {
        let kind = self.streams[index].reader.varint(quic)?;
        let creation = |reason| Pause::from(Code::H3_STREAM_CREATION_ERROR.because(reason));
        match kind {
            PUSH_STREAM if self.side == Side::Client => Err(NO_PUSH.into()),
            PUSH_STREAM => Err(creation("a push stream from a client")),
            _ if self.streams.iter().any(|stream| stream.kind == Some(kind)) => {
                Err(creation("a second control or QPACK stream"))
            }
            ..=DECODER_STREAM => {
                self.streams[index].kind = Some(kind);
                Ok(true)
            }
            _ => {
                let stream = self.streams.swap_remove(index).reader.stream();
                quic.stop(stream, Code::H3_STREAM_CREATION_ERROR.0);
                Ok(false)
            }
        }
    }

    fn interpret(&mut self, kind: u64, mut payload: &[u8]) -> Result<Option<Signal>, Violation> {
        if kind == frame::SETTINGS {
            self.has_settings = true;
            return Ok(Some(Signal::Settings(Settings::decode(payload)?)));
        }
        let has_field = matches!(kind, frame::PRIORITY_UPDATE | frame::PUSH_PRIORITY_UPDATE);
        let id = varint::take(&mut payload)
            .filter(|_| has_field || payload.is_empty())
            .ok_or(Code::H3_FRAME_ERROR.because("a control frame of the wrong length"))?;
        let names_request = StreamId(id).opener() == Side::Client && StreamId(id).dir() == Dir::Bi;
        match kind {
            frame::GOAWAY if id <= self.go_away && (names_request || self.side == Side::Server) => {
                self.go_away = id;
                Ok(Some(Signal::GoAway(id)))
            }
            frame::MAX_PUSH_ID if id >= self.max_push_id => {
                self.max_push_id = id;
                Ok(None)
            }
            frame::PRIORITY_UPDATE if names_request => {
                Ok(Some(Signal::Priority(StreamId(id), Priority::default().with_field(payload))))
            }
            frame::CANCEL_PUSH | frame::PUSH_PRIORITY_UPDATE => Err(NO_PUSH),
            _ => Err(Code::H3_ID_ERROR.because("a control frame with an ID that it may not have")),
        }
    }
}

/// Whether a frame of this type may come next on the control stream that `side` reads.
fn check_placement(side: Side, has_settings: bool, kind: u64) -> Result<(), Violation> {
    let allowed = match kind {
        frame::SETTINGS => !has_settings,
        _ if !has_settings => {
            return Err(Code::H3_MISSING_SETTINGS.because("a frame before SETTINGS"));
        }
        frame::GOAWAY | frame::CANCEL_PUSH => true,
        frame::MAX_PUSH_ID | frame::PRIORITY_UPDATE | frame::PUSH_PRIORITY_UPDATE => {
            side == Side::Server
        }
        _ => !frame::is_known(kind),
    };
    let unexpected =
        Code::H3_FRAME_UNEXPECTED.because("a frame out of place on the control stream");
    if allowed { Ok(()) } else { Err(unexpected) }
}
