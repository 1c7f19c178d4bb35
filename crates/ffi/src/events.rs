//! What a request's callbacks are, and what they are shown.

use std::ffi::{c_char, c_void};

use crate::error::Code;
use crate::handle::Request;
use crate::message::{Header, Protocol};
use crate::record::Record;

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
