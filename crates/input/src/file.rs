//! Reads the files that users bring, and says where they are wrong.

use std::{fmt::Display, fs::File, io::Read, ops::Range, path::Path};

use flate2::read::MultiGzDecoder;
use serde::de::DeserializeOwned;

/// A flag or a file is wrong. The message names the place and the cause.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InputError(String);

impl InputError {
    /// An error that has no file to blame.
    pub fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }

    /// An error about a whole file.
    pub fn in_file(path: &Path, message: impl Display) -> Self {
        Self(format!("{}: {message}", path.display()))
    }
}

/// A text, and the name to blame in messages about it.
#[derive(Debug)]
pub struct Source<'a> {
    /// The name.
    pub path: &'a Path,
    /// The whole text.
    pub text: &'a str,
}

impl Source<'_> {
    /// An error about the bytes at `span`.
    pub fn error(&self, span: Range<usize>, message: impl Display) -> InputError {
        let line = 1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        InputError::in_file(self.path, format_args!("line {line}: {message}"))
    }

    /// Reads it as TOML.
    pub fn toml<T: DeserializeOwned>(&self) -> Result<T, InputError> {
        toml::from_str(self.text)
            .map_err(|error| self.error(error.span().unwrap_or_default(), error.message()))
    }
}

/// Reads a file of at most `limit_mb` megabytes: UTF-8, or UTF-16 with a byte order mark.
/// It may be gzipped, and the limit then holds for the text too.
pub fn read_text(path: &Path, limit_mb: u64) -> Result<String, InputError> {
    let fail = |error| InputError::in_file(path, error);
    let too_large = || InputError::in_file(path, format_args!("larger than {limit_mb} MB"));
    let limit = limit_mb * 1_000_000;
    let file = File::open(path).map_err(fail)?;
    if file.metadata().map_err(fail)?.len() > limit {
        return Err(too_large());
    }
    // A pipe has no length to check beforehand.
    let read = |source: &mut dyn Read, doing: &str| {
        let mut bytes = Vec::new();
        match source.take(limit + 1).read_to_end(&mut bytes) {
            Ok(len) if len as u64 > limit => Err(too_large()),
            Ok(_) => Ok(bytes),
            Err(error) => Err(InputError::in_file(path, format_args!("{doing}{error}"))),
        }
    };
    let mut bytes = read(&mut &file, "")?;
    if bytes.starts_with(b"\x1f\x8b") {
        bytes = read(&mut MultiGzDecoder::new(&bytes[..]), "its gzip is damaged: ")?;
    } else if bytes.starts_with(b"PK\x03\x04") {
        return Err(InputError::in_file(
            path,
            "this is a zip archive; give the file that is in it",
        ));
    }
    Ok(decode(bytes))
}

/// Bytes that are not text become U+FFFD: they are harmless in a comment or a recorded body, and
/// anywhere else the parser names their line.
fn decode(mut bytes: Vec<u8>) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units = rest.as_chunks().0.iter().copied().map(unit);
        char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    };
    match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => return utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => return utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, ..] => drop(bytes.drain(..3)),
        _ => {}
    }
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn byte_order_marks_are_obeyed_and_dropped() {
        for bytes in [&b"\xef\xbb\xbf\xc3\xa9"[..], b"\xff\xfe\xe9\0", b"\xfe\xff\0\xe9"] {
            assert_eq!(decode(bytes.to_vec()), "é");
        }
    }
}
