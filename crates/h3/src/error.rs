//! Error codes on the wire, and the errors that callers see.

use std::fmt;

/// An HTTP/3 or QPACK error code (RFC 9114 §8.1, RFC 9204 §6).
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Code(pub u64);

macro_rules! codes {
    ($($name:ident = $value:literal, $doc:literal;)*) => {
        impl Code {
            $(#[doc = $doc] pub const $name: Self = Self($value);)*

            fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($value => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

codes! {
    H3_NO_ERROR = 0x100, "Nothing went wrong.";
    H3_GENERAL_PROTOCOL_ERROR = 0x101, "A violation that has no code of its own.";
    H3_INTERNAL_ERROR = 0x102, "The sender failed.";
    H3_STREAM_CREATION_ERROR = 0x103, "A stream that may not be opened.";
    H3_CLOSED_CRITICAL_STREAM = 0x104, "A control or QPACK stream ended.";
    H3_FRAME_UNEXPECTED = 0x105, "A frame out of place.";
    H3_FRAME_ERROR = 0x106, "A frame of the wrong layout or size.";
    H3_EXCESSIVE_LOAD = 0x107, "A limit was passed.";
    H3_ID_ERROR = 0x108, "A stream or push ID was misused.";
    H3_SETTINGS_ERROR = 0x109, "A repeated or forbidden setting.";
    H3_MISSING_SETTINGS = 0x10a, "The control stream began with another frame.";
    H3_REQUEST_REJECTED = 0x10b, "The server did not process the request.";
    H3_REQUEST_CANCELLED = 0x10c, "The request or its response was cancelled.";
    H3_REQUEST_INCOMPLETE = 0x10d, "The stream ended before a whole request.";
    H3_MESSAGE_ERROR = 0x10e, "A malformed message.";
    H3_CONNECT_ERROR = 0x10f, "A tunnel's connection failed.";
    H3_VERSION_FALLBACK = 0x110, "The request must be made over HTTP/1.1.";
    QPACK_DECOMPRESSION_FAILED = 0x200, "A field section could not be decoded.";
    QPACK_ENCODER_STREAM_ERROR = 0x201, "A bad instruction on the encoder stream.";
    QPACK_DECODER_STREAM_ERROR = 0x202, "A bad instruction on the decoder stream.";
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "code {:#x}", self.0),
        }
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A breach of the protocol by the peer, which ends the connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the peer broke HTTP/3: {reason} ({code})")]
pub struct Violation {
    /// The code that the connection is closed with.
    pub code: Code,
    /// What the peer did.
    pub reason: &'static str,
}

impl Code {
    pub(crate) const fn because(self, reason: &'static str) -> Violation {
        Violation { code: self, reason }
    }
}

/// Why a request, or one direction of it, failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request was never sent, or the server said that it did not process it. Whatever its
    /// method, it may be sent again.
    #[error("the server did not process the request")]
    Unprocessed,
    /// The peer abandoned its message.
    #[error("the peer reset the stream ({0})")]
    Reset(Code),
    /// The peer wants no more of our message. A client may still get a response.
    #[error("the peer stopped reading ({0})")]
    Stopped(Code),
    /// The peer's message is malformed (RFC 9114 §4.1.2).
    #[error("malformed message: {0}")]
    Malformed(&'static str),
    /// A header or trailer section is over the receiver's limit.
    #[error("the header section is larger than the limit of {0} bytes")]
    FieldsTooLarge(u64),
    /// The connection ended first.
    #[error("the connection closed")]
    ConnectionClosed,
    /// This end aborted or released the request.
    #[error("the request was cancelled")]
    Cancelled,
    /// The caller asked for something that HTTP/3 cannot express.
    #[error("cannot send this: {0}")]
    Invalid(&'static str),
}
