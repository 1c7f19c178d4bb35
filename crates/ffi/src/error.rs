//! Error codes, the last message, and the guard that keeps panics inside.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use fulmar::ErrorKind;

use crate::text::c_string;

/// What went wrong. Later versions may add codes at the end.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(dead_code, reason = "a build with every feature has no use for Unsupported")]
pub enum Code {
    /// Success, also named FULMAR_OK.
    None,
    /// An argument is wrong: a null pointer, bad UTF-8, a URL, a header or a document.
    Invalid,
    /// The call came at the wrong time, such as a header for a request that has started.
    State,
    /// This build lacks the feature.
    Unsupported,
    /// The system refused a thread, a file or a folder.
    System,
    /// A fault in the library, which was contained.
    Internal,
    /// The client has been freed.
    Closed,
    /// The request was cancelled.
    Cancelled,
    /// The host's own stack is to send it: see fulmar_request_take_handover.
    NeedsTcp,
    /// The host name gave no address.
    Dns,
    /// The server refused the connection, or can't be reached.
    Connect,
    /// The server did not answer a handshake in time.
    ConnectTimeout,
    /// The server's certificate was not accepted.
    Certificate,
    /// Any other failure of TLS.
    Tls,
    /// One of the request's time limits ran out.
    Timeout,
    /// The server kept saying that it had not processed the request.
    Refused,
    /// The connection ended or went silent. The server may have processed the request.
    ConnectionLost,
    /// The server abandoned the response.
    Reset,
    /// The server broke the protocol.
    Protocol,
    /// The transfer broke, and the server no longer has the same version of the body.
    Changed,
    /// Too many redirects, or one that leads nowhere.
    Redirect,
    /// The response's content coding is damaged.
    Decode,
    /// The upload does not have the length that was stated.
    Body,
}

const KINDS: [(Code, ErrorKind); 18] = [
    (Code::Invalid, ErrorKind::Invalid),
    (Code::Closed, ErrorKind::Closed),
    (Code::Cancelled, ErrorKind::Cancelled),
    (Code::NeedsTcp, ErrorKind::NeedsTcp),
    (Code::Dns, ErrorKind::Dns),
    (Code::Connect, ErrorKind::Connect),
    (Code::ConnectTimeout, ErrorKind::ConnectTimeout),
    (Code::Certificate, ErrorKind::Certificate),
    (Code::Tls, ErrorKind::Tls),
    (Code::Timeout, ErrorKind::Timeout),
    (Code::Refused, ErrorKind::Refused),
    (Code::ConnectionLost, ErrorKind::ConnectionLost),
    (Code::Reset, ErrorKind::Reset),
    (Code::Protocol, ErrorKind::Protocol),
    (Code::Changed, ErrorKind::Changed),
    (Code::Redirect, ErrorKind::Redirect),
    (Code::Decode, ErrorKind::Decode),
    (Code::Body, ErrorKind::Body),
];

/// The kind to record for a code that the host reports.
pub(crate) fn kind_of(code: i32) -> ErrorKind {
    let known = KINDS.iter().find(|(known, _)| *known as i32 == code);
    known.map_or(ErrorKind::ConnectionLost, |(_, kind)| *kind)
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) code: Code,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::Invalid, message)
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(Code::Cancelled, "the request was cancelled")
    }

    pub(crate) fn panicked(panic: &(dyn Any + Send)) -> Self {
        let words = panic.downcast_ref::<String>().map(String::as_str);
        let words = words.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Self::new(Code::Internal, format!("a fault in Fulmar: {words}"))
    }
}

impl From<fulmar::Error> for Failure {
    fn from(error: fulmar::Error) -> Self {
        let known = KINDS.iter().find(|(_, kind)| *kind == error.kind());
        Self::new(known.map_or(Code::Internal, |(code, _)| *code), error.to_string())
    }
}

thread_local! {
    static LAST: RefCell<CString> = RefCell::default();
}

/// Runs the body of an exported function.
pub(crate) fn guard(body: impl FnOnce() -> Result<(), Failure>) -> Code {
    let result = catch_unwind(AssertUnwindSafe(body));
    result
        .unwrap_or_else(|panic| Err(Failure::panicked(&*panic)))
        .map_or_else(keep, |()| Code::None)
}

/// [`guard`], for a function that can't fail.
pub(crate) fn contain(body: impl FnOnce()) {
    guard(|| {
        body();
        Ok(())
    });
}

fn keep(failure: Failure) -> Code {
    // A thread that is ending has nowhere to keep a message.
    let _ = LAST.try_with(|last| last.replace(c_string(failure.message)));
    failure.code
}

/// One line on why this thread's latest call failed. It lasts until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_last_error() -> *const c_char {
    LAST.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_code_and_a_message() {
        assert_eq!(guard(|| panic!("number\0{}", 7)), Code::Internal);
        assert_eq!(LAST.take(), c"a fault in Fulmar: number7".to_owned());
    }
}
