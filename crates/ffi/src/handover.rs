//! Requests that the host's own stack sends, and its reports on them.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;

use http::{HeaderMap, StatusCode};

use crate::args::{self, given};
use crate::error::{Code, Failure, guard, kind_of};
use crate::hook::UserData;
use crate::message::{Header, HeaderList, Protocol};
use crate::text::c_string;

/// A request that the host's own stack is to send. The host says how it goes, so that discovery,
/// switching and records cover TCP too. Redirects and timeouts are the host's from here on.
///
/// Use it from one thread at a time. It may outlive its request and its client. While it is
/// resuming, an error from any call must fail the transfer; otherwise errors can be ignored.
pub struct Handover {
    pub(crate) inner: fulmar::host::Handover,
    resend: Resend,
    #[cfg_attr(not(feature = "cache"), expect(dead_code, reason = "`resend` points into it"))]
    text: ([CString; 3], HeaderList),
}

// SAFETY: its pointers lead into its own `text`, which moves with it and never changes.
unsafe impl Send for Handover {}

/// What the host is to send. Later versions may add fields at the end.
#[repr(C)]
pub struct Resend {
    /// After a redirect, method, URL and headers are not the original ones. The body is the
    /// original's if the method is, and a streamed one has not been asked for.
    pub method: *const c_char,
    pub url: *const c_char,
    pub headers: *const Header,
    pub header_count: usize,
    /// Whether it asks for the rest of a body whose start on_data delivered. If so, its response
    /// must not be decoded, cached or shown: its bytes continue that body.
    pub resuming: bool,
    /// Why TCP, as in the record's "why".
    pub why: *const c_char,
}

/// Takes a request whose only purpose is to measure TCP beside a slow HTTP/3. Send it past all
/// caches, report as for any handover, and throw the bytes away. It runs on the client's thread.
pub type OnMeasure = Option<extern "C" fn(user_data: *mut c_void, handover: *mut Handover)>;

pub(crate) struct HostStack {
    pub(crate) measure: OnMeasure,
    pub(crate) user: UserData,
}

impl fulmar::host::TcpStack for HostStack {
    fn measure(&self, handover: fulmar::host::Handover) {
        if let Some(measure) = self.measure {
            measure(self.user.get(), Box::into_raw(Handover::new(handover)));
        }
    }
}

impl Handover {
    pub(crate) fn new(inner: fulmar::host::Handover) -> Box<Self> {
        let request = inner.request();
        let why = inner.record().why.map_or("", |why| why.as_str());
        let words = [request.method().as_str(), &request.uri().to_string(), why].map(c_string);
        let headers = HeaderList::new(request.headers());
        let resend = Resend {
            method: words[0].as_ptr(),
            url: words[1].as_ptr(),
            headers: headers.lines.as_ptr(),
            header_count: headers.lines.len(),
            resuming: inner.is_resuming(),
            why: words[2].as_ptr(),
        };
        Box::new(Self { inner, resend, text: (words, headers) })
    }

    /// Leaves out headers that the cache added, since it won't see the answer.
    #[cfg(feature = "cache")]
    pub(crate) fn omit(&mut self, added: &HeaderMap) {
        let mut headers = self.inner.request().headers().clone();
        added.keys().for_each(|name| drop(headers.remove(name)));
        self.text.1 = HeaderList::new(&headers);
        let lines = &self.text.1.lines;
        (self.resend.headers, self.resend.header_count) = (lines.as_ptr(), lines.len());
    }
}

/// What to send. It lasts as long as the handover. NULL gives NULL.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_handover_resend(handover: Option<&Handover>) -> *const Resend {
    handover.map_or(std::ptr::null(), |handover| &handover.resend)
}

/// Reports the response's head as it came off the wire. `skip`, which may be NULL unless resuming,
/// gets the number of bytes to drop, unreported, from the start of the body.
/// FULMAR_PROTOCOL_NONE, from a stack that does not tell, is recorded as HTTP/2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_handover_response(
    handover: Option<&mut Handover>,
    protocol: MaybeUninit<Protocol>,
    status: u16,
    headers: *const Header,
    header_count: usize,
    skip: Option<&mut MaybeUninit<u64>>,
) -> Code {
    use fulmar::Protocol::{Http1, Http2, Http3};
    guard(|| {
        let handover = given(handover, "handover")?;
        let skip = if handover.resend.resuming { Some(given(skip, "skip")?) } else { skip };
        let status = StatusCode::from_u16(status)
            .map_err(|_| Failure::invalid(format!("{status} is not a status")))?;
        let mut map = HeaderMap::new();
        // SAFETY: the header's rules for pointers, text and enums.
        let protocol = unsafe {
            for line in args::slice(headers, header_count, "headers")? {
                let value = args::raw_text(line.value, "a header's value")?.to_bytes();
                args::add_header(&mut map, args::text(line.name, "a header's name")?, value)?;
            }
            args::choice(protocol, "protocol", &[Http2, Http1, Http2, Http3])?
        };
        let count = handover.inner.response(protocol, status, &map)?;
        if let Some(skip) = skip {
            skip.write(count);
        }
        Ok(())
    })
}

/// Says that the host is about to wait for body bytes. Only time spent so counts towards TCP's rate.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_handover_waiting(handover: Option<&mut Handover>) -> Code {
    guard(|| given(handover, "handover").map(|handover| handover.inner.waiting()))
}

/// Reports that many more bytes of the body, counted before decoding.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_handover_received(handover: Option<&mut Handover>, size: u64) -> Code {
    guard(|| Ok(given(handover, "handover")?.inner.received(size)?))
}

/// Reports the end, with FULMAR_OK or the nearest code for what went wrong, and frees the handover.
/// It returns an error if a body that was said to be whole is not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_handover_end(
    handover: Option<Box<Handover>>,
    error: MaybeUninit<Code>,
) -> Code {
    guard(|| {
        let handover = given(handover, "handover")?.inner;
        // SAFETY: C passes an initialised enum.
        match unsafe { args::number(error) } {
            0 => handover.finish()?,
            code => handover.fail(kind_of(code)),
        }
        Ok(())
    })
}
