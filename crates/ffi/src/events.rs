//! What a request's callbacks are, and what they are shown.

use std::ffi::{CString, c_char, c_void};

use http::HeaderMap;

use crate::args::c_string;
use crate::error::Code;
use crate::record::Record;
use crate::request::Request;

/// What carried a response.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum Protocol {
    /// Nothing did: there is no response, or it came from the cache.
    None,
    /// HTTP/1.1 or 1.0.
    Http1,
    /// HTTP/2.
    Http2,
    /// HTTP/3.
    Http3,
}

impl From<Option<fulmar::Protocol>> for Protocol {
    fn from(protocol: Option<fulmar::Protocol>) -> Self {
        match protocol {
            Some(fulmar::Protocol::Http1) => Self::Http1,
            Some(fulmar::Protocol::Http2) => Self::Http2,
            Some(fulmar::Protocol::Http3) => Self::Http3,
            _ => Self::None,
        }
    }
}

/// A protocol's name in records: "h3", "h2", "http/1.1", or "" for any other. The text is static.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_protocol_name(
    protocol: std::mem::MaybeUninit<Protocol>,
) -> *const c_char {
    // SAFETY: C passes an initialised enum.
    let name = unsafe { crate::args::choice(protocol, "", &[c"", c"http/1.1", c"h2", c"h3"]) };
    name.unwrap_or(c"").as_ptr()
}

/// One header line. Names from the library are in lower case. A server's value need not be UTF-8.
#[repr(C)]
pub struct Header {
    pub name: *const c_char,
    pub value: *const c_char,
}

/// A response's head. Later versions may add fields at the end.
#[repr(C)]
pub struct Response {
    pub status: u16,
    pub protocol: Protocol,
    /// Whether the body comes from the cache. `protocol` then tells whether the server was asked.
    pub from_cache: bool,
    /// The URL, after any redirects.
    pub url: *const c_char,
    pub headers: *const Header,
    pub header_count: usize,
}

/// How a request ended. Later versions may add fields at the end.
#[repr(C)]
pub struct Outcome {
    /// FULMAR_OK in on_done, and only there.
    pub error: Code,
    /// One line that names the cause. Empty in on_done.
    pub message: *const c_char,
    /// What carried the last byte.
    pub protocol: Protocol,
    /// Whether the request went in 0-RTT.
    pub zero_rtt: bool,
    /// The request's record, as one line of JSON. NULL if it never went to the network.
    pub record: *const c_char,
    pub trailers: *const Header,
    pub trailer_count: usize,
    /// The record's main fields. NULL when `record` is.
    pub fields: *const Record,
}

/// A request's callbacks. Each may be NULL, but a streamed upload needs on_writable.
///
/// They come one at a time, on the client's thread: on_response at most once, then on_data any
/// number of times, then exactly one of on_done, on_failed and on_cancelled. Nothing follows that
/// one, so it is the place to let go of `user_data`. They must not throw or longjmp.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Callbacks {
    /// Set it to sizeof(fulmar_callbacks), so that later versions can add callbacks.
    pub size: usize,
    /// The head has come. Any status is success.
    pub on_response: Option<
        extern "C" fn(user_data: *mut c_void, request: *mut Request, response: *const Response),
    >,
    /// The body's next bytes, never none.
    pub on_data: Option<
        extern "C" fn(user_data: *mut c_void, request: *mut Request, data: *const u8, size: usize),
    >,
    /// The upload has room. Answer with one fulmar_request_write, now or later.
    pub on_writable: Option<extern "C" fn(user_data: *mut c_void, request: *mut Request)>,
    /// The body was whole.
    pub on_done: Option<
        extern "C" fn(user_data: *mut c_void, request: *mut Request, outcome: *const Outcome),
    >,
    /// It failed, perhaps after a part of the body.
    pub on_failed: Option<
        extern "C" fn(user_data: *mut c_void, request: *mut Request, outcome: *const Outcome),
    >,
    /// It was cancelled or freed, or its client was freed.
    pub on_cancelled: Option<
        extern "C" fn(user_data: *mut c_void, request: *mut Request, outcome: *const Outcome),
    >,
}

/// Headers as C reads them.
pub(crate) struct HeaderList {
    pub(crate) lines: Vec<Header>,
    _text: Vec<(CString, CString)>,
}

impl HeaderList {
    pub(crate) fn new(headers: &HeaderMap) -> Self {
        let text = headers.iter().map(|(n, v)| (c_string(n.as_str()), c_string(v.as_bytes())));
        let text: Vec<_> = text.collect();
        let lines = text.iter().map(|(n, v)| Header { name: n.as_ptr(), value: v.as_ptr() });
        Self { lines: lines.collect(), _text: text }
    }
}
