//! How a command fails: one line on standard error, and an exit status.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use clap::error::ErrorKind;

/// Why a command gave up.
#[derive(Debug)]
pub(crate) struct Failure {
    status: u8,
    message: String,
}

impl Failure {
    /// Something went wrong at run time: exit status 1.
    pub(crate) fn runtime(message: impl Display) -> Self {
        Self { status: 1, message: message.to_string() }
    }

    /// The call, or a file that it names, is wrong: exit status 2.
    pub(crate) fn usage(message: impl Display) -> Self {
        Self { status: 2, message: message.to_string() }
    }

    /// Keeps clap's complaint and its hints, and drops the usage text. Exits if help was asked for.
    pub(crate) fn from_clap(error: clap::Error) -> Self {
        if !error.use_stderr()
            || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
        {
            error.exit();
        }
        let text = error.to_string();
        let paragraphs: Vec<&str> = text
            .trim_start_matches("error: ")
            .split("\n\n")
            .take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more"))
            .map(str::trim)
            .collect();
        Self::usage(format_args!("{} (see --help)", paragraphs.join("; ")))
    }

    /// Prints the line and gives the exit status.
    pub(crate) fn report(&self) -> ExitCode {
        // With standard error closed there is nobody left to tell.
        let _ = writeln!(std::io::stderr(), "fulmar: {}", one_line(&self.message));
        ExitCode::from(self.status)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

/// Joins lines, and escapes the control characters that a file name or a server may have supplied.
pub(crate) fn one_line(message: &str) -> String {
    let parts = message.lines().map(str::trim).filter(|part| !part.is_empty());
    parts.map(fulmar_lab::plain).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::one_line;

    #[test]
    fn a_message_stays_on_one_line_and_cannot_drive_the_terminal() {
        assert_eq!(one_line("no such file:\n  a\x1b[2Jb\r\n"), "no such file: a\\u{1b}[2Jb");
    }
}
