//! The receiving half of a request stream: frames in, the parts of one message out (RFC 9114 §4.1).

use bytes::Bytes;
use fulmar_transport::{Quic, StreamId};
use http::{HeaderMap, Method, Request, Response, StatusCode};

use crate::error::{Code, Error};
use crate::frame::{self, Halt, Reader};
use crate::message::{self, Fault, malformed};

/// The next part of the peer's message.
#[derive(Debug)]
pub enum Part {
    /// A 1xx response, ahead of the final one.
    Interim(Response<()>),
    /// The head of the final response.
    Response(Response<()>),
    /// Some of the body. Never empty.
    Data(Bytes),
    /// The fields after the body.
    Trailers(HeaderMap),
    /// The message is whole, and as long as it said. Further reads give this again.
    End,
}

/// What the stream carries towards us.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Expect {
    Request,
    Response,
    ResponseToHead,
    ResponseToConnect,
}

impl Expect {
    pub(crate) fn response_to(method: &Method) -> Self {
        match *method {
            Method::HEAD => Self::ResponseToHead,
            Method::CONNECT => Self::ResponseToConnect,
            _ => Self::Response,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Head,
    Body,
    AfterTrailers,
    Ended,
}

enum Item {
    Fields(Bytes),
    Data(Bytes),
    End,
}

#[derive(Debug)]
pub(crate) struct Inbox {
    reader: Reader,
    expect: Expect,
    stage: Stage,
    /// Body bytes still to come, if the head said.
    remaining: Option<u64>,
    /// The largest field section that we take.
    limit: u64,
}

impl From<Halt> for Fault {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Blocked => Self::Blocked,
            Halt::Reset(code) => Self::Stream(Error::Reset(Code(code))),
            Halt::End | Halt::Truncated => {
                Code::H3_FRAME_ERROR.because("a stream ended inside a frame").into()
            }
        }
    }
}

impl Inbox {
    pub(crate) fn new(stream: StreamId, expect: Expect, limit: u64) -> Self {
        Self { reader: Reader::new(stream), expect, stage: Stage::Head, remaining: None, limit }
    }

    pub(crate) fn has_head(&self) -> bool {
        self.stage != Stage::Head
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.stage == Stage::Ended
    }

    /// The body's bytes that are known to be unread.
    pub(crate) fn remaining(&self) -> u64 {
        self.remaining.unwrap_or(0)
    }

    /// Reads a request's head, and its end too if that is next, so that a proxy knows at once
    /// that there is no body.
    pub(crate) fn request(
        &mut self,
        quic: &mut impl Quic,
        decode: message::DecodeRequest,
    ) -> Result<Request<()>, Fault> {
        let Item::Fields(section) = self.item(quic)? else {
            return Err(Fault::Stream(Error::Reset(Code::H3_REQUEST_INCOMPLETE)));
        };
        let request = decode(&section, self.limit)?;
        self.remaining = message::content_length(request.headers())?;
        self.stage = Stage::Body;
        if self.reader.at_end(quic)? {
            self.end()?;
        }
        Ok(request)
    }

    pub(crate) fn part(&mut self, quic: &mut impl Quic) -> Result<Part, Fault> {
        if self.has_ended() {
            return Ok(Part::End);
        }
        match self.item(quic)? {
            Item::Fields(section) if self.stage == Stage::Head => self.response(&section),
            Item::Fields(section) => {
                self.stage = Stage::AfterTrailers;
                self.check_length()?;
                message::decode_trailers(&section, self.limit).map(Part::Trailers)
            }
            Item::Data(data) => Ok(Part::Data(data)),
            Item::End if self.stage == Stage::Head => Err(malformed("no response")),
            Item::End => self.end().map(|()| Part::End),
        }
    }

    fn response(&mut self, section: &[u8]) -> Result<Part, Fault> {
        let response = message::decode_response(section, self.limit)?;
        let status = response.status();
        if status.is_informational() {
            return Ok(Part::Interim(response));
        }
        // RFC 9110 §6.4.1 lists the responses whose Content-Length describes no body of theirs.
        self.remaining = match (self.expect, status) {
            (Expect::ResponseToConnect, _) if status.is_success() => None,
            (Expect::ResponseToHead, _) => Some(0),
            (_, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) => Some(0),
            _ => message::content_length(response.headers())?,
        };
        self.stage = Stage::Body;
        Ok(Part::Response(response))
    }

    fn check_length(&self) -> Result<(), Fault> {
        match self.remaining {
            Some(1..) => Err(malformed("the body is shorter than its Content-Length")),
            _ => Ok(()),
        }
    }

    fn end(&mut self) -> Result<(), Fault> {
        self.check_length()?;
        self.stage = Stage::Ended;
        Ok(())
    }

    fn item(&mut self, quic: &mut impl Quic) -> Result<Item, Fault> {
        loop {
            let header = match self.reader.header(quic) {
                Err(Halt::End) => return Ok(Item::End),
                header => header?,
            };
            match (header.kind, self.stage) {
                (frame::DATA, Stage::Body) => {
                    if self.remaining.is_some_and(|remaining| header.left > remaining) {
                        return Err(malformed("the body is longer than its Content-Length"));
                    }
                    let data = self.reader.piece(quic)?;
                    if let Some(remaining) = &mut self.remaining {
                        *remaining -= data.len() as u64;
                    }
                    if !data.is_empty() {
                        return Ok(Item::Data(data));
                    }
                }
                (frame::HEADERS, Stage::Head | Stage::Body) => {
                    if header.left > self.limit {
                        return Err(Fault::Stream(Error::FieldsTooLarge(self.limit)));
                    }
                    return Ok(Item::Fields(self.reader.payload(quic)?));
                }
                (frame::PUSH_PROMISE, _) if self.expect != Expect::Request => {
                    return Err(Code::H3_ID_ERROR.because("a push that was never allowed").into());
                }
                (kind, _) if frame::is_known(kind) => {
                    let reason = "a frame out of place on a request stream";
                    return Err(Code::H3_FRAME_UNEXPECTED.because(reason).into());
                }
                _ => self.reader.skip(quic)?,
            }
        }
    }
}
