//! The tokens of which a client must show one.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderMap;
use http::header::PROXY_AUTHORIZATION;
use ring::digest::{SHA256, digest};
use subtle::{Choice, ConstantTimeEq};

use crate::config;
use crate::error::Error;

/// Each is compared with every request's.
const MOST: usize = 1024;

/// A token's hash. Comparing those gives away not even a length.
pub(crate) type Token = [u8; 32];

#[derive(Default)]
pub(crate) struct Tokens(Vec<Token>);

fn hash(token: &[u8]) -> Token {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest(&SHA256, token).as_ref());
    hash
}

impl Tokens {
    /// One on each line, but for blank ones and those that start with `#`.
    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        let wrong = |why: &str| Error::config(format_args!("token file {}: {why}", path.display()));
        let (text, mut tokens) = (config::read("token file", path)?, Vec::new());
        for (line, number) in text.lines().map(str::trim).zip(1..) {
            match line.bytes().all(|byte| byte.is_ascii_graphic()) {
                _ if line.is_empty() || line.starts_with('#') => {}
                true => tokens.push(hash(line.as_bytes())),
                false => return Err(wrong(&format!("line {number} has a space, or is not ASCII"))),
            }
        }
        match tokens.len() {
            0 => Err(wrong("it has no token")),
            1..=MOST => Ok(Self(tokens)),
            _ => Err(wrong(&format!("it has more than the limit of {MOST}"))),
        }
    }

    /// The one that a request shows, as a bearer token or as the password of any user.
    pub(crate) fn shown(&self, headers: &HeaderMap) -> Option<Token> {
        let (scheme, value) = headers.get(PROXY_AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let shown = match &*scheme.to_ascii_lowercase() {
            "bearer" => hash(value.trim().as_bytes()),
            "basic" => {
                hash(BASE64_STANDARD.decode(value.trim()).ok()?.splitn(2, |&b| b == b':').nth(1)?)
            }
            _ => return None,
        };
        let known = self.0.iter().fold(Choice::from(0), |known, token| known | token.ct_eq(&shown));
        bool::from(known).then_some(shown)
    }
}
