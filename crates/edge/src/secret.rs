//! Random secrets, and the files that keep them.

use std::io::{self, Write};
use std::path::Path;

use ring::rand::{SecureRandom, SystemRandom};
use tempfile::NamedTempFile;

use crate::error::Error;

pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|error| Error::system("make a key", error))?;
    Ok(bytes)
}

/// A whole file that only this user can read, ready to be renamed to `path`.
pub(crate) fn draft(path: &Path, text: &str) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(std::path::absolute(path)?.with_file_name(""))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}
