//! What Java is told when something fails.

use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) type Result<T> = std::result::Result<T, Fault>;

/// It reaches Java as an `IOException` with the message `KIND: TEXT`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Fault {
    kind: &'static str,
    text: String,
}

impl Fault {
    pub(crate) fn new(kind: &'static str, text: impl ToString) -> Self {
        Self { kind, text: text.to_string() }
    }

    pub(crate) fn invalid(text: impl ToString) -> Self {
        Self::new("invalid", text)
    }

    pub(crate) fn closed() -> Self {
        Self::new("closed", "it is closed")
    }

    /// In the modified UTF-8 that `ThrowNew` takes. That differs from UTF-8 only for NUL and for
    /// characters past the first plane, so those are escaped.
    pub(crate) fn to_java(&self) -> CString {
        let mut text = format!("{}: ", self.kind);
        for c in self.text.chars() {
            match c {
                '\u{1}'..='\u{ffff}' => text.push(c),
                _ => text.extend(c.escape_unicode()),
            }
        }
        CString::new(text).unwrap_or_default()
    }
}

impl From<fulmar::Error> for Fault {
    fn from(error: fulmar::Error) -> Self {
        Self::new(error.kind().as_str(), error)
    }
}

/// Runs `work`, and turns a panic into a fault.
pub(crate) fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let owned = panic.downcast_ref::<String>().map(String::as_str);
        let text = owned.or_else(|| panic.downcast_ref::<&str>().copied());
        Err(Fault::new("panic", text.unwrap_or("no message")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_fault() {
        let index = 7;
        assert_eq!(contain::<()>(|| panic!("at {index}")), Err(Fault::new("panic", "at 7")));
        assert_eq!(contain::<()>(|| panic!("plain")), Err(Fault::new("panic", "plain")));
    }

    #[test]
    fn any_text_is_valid_modified_utf8() {
        let fault = Fault::invalid("é\0🐦");
        assert_eq!(fault.to_java().to_str(), Ok(r"invalid: é\u{0}\u{1f426}"));
    }
}
