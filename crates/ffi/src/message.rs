//! Protocols and headers, as C reads and writes them.

use std::ffi::{CString, c_char};

use http::HeaderMap;

use crate::text::c_string;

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
