//! Words for a failed system call.

use std::io;

/// Says what was being done when a system call failed.
pub(super) fn doing<E: Into<io::Error>>(what: &str) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("can't {what}: {error}"))
    }
}
