//! Writes a command's result.

use std::io::{self, Write};
use std::process::ExitCode;

use crate::failure::Failure;

/// A reader that has gone, as `head` does, is no failure.
pub(crate) fn print(text: impl AsRef<str>) -> Result<ExitCode, Failure> {
    match io::stdout().write_all(text.as_ref().as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::runtime(format_args!("can't write to standard output: {error}")))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}
