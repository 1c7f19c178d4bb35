//! The key and the clock of a server's address tokens (RFC 9000 §8.1).

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use noq_proto::TimeSource;
use noq_proto::crypto::{CryptoError, HandshakeTokenKey};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;

/// The engine's own kind of key can't be made from a secret.
pub(super) struct TokenKey(hmac::Key);

impl TokenKey {
    pub(super) fn new(secret: &[u8; 32]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    /// Each token has a key of its own, so the cipher's nonce may be constant.
    fn cipher(&self, token: u128) -> Result<(LessSafeKey, Nonce), CryptoError> {
        let key = UnboundKey::new(&AES_256_GCM, hmac::sign(&self.0, &token.to_be_bytes()).as_ref());
        Ok((LessSafeKey::new(key.or(Err(CryptoError))?), Nonce::assume_unique_for_key([0; 12])))
    }
}

impl HandshakeTokenKey for TokenKey {
    fn seal(&self, token: u128, data: &mut Vec<u8>) -> Result<(), CryptoError> {
        let (key, nonce) = self.cipher(token)?;
        key.seal_in_place_append_tag(nonce, Aad::empty(), data).or(Err(CryptoError))
    }

    fn open<'a>(&self, token: u128, data: &'a mut [u8]) -> Result<&'a [u8], CryptoError> {
        let (key, nonce) = self.cipher(token)?;
        Ok(key.open_in_place(nonce, Aad::empty(), data).or(Err(CryptoError))?)
    }
}

/// Dates tokens by the time passed in. For a key that dies with the process any epoch will do.
#[derive(Default)]
pub(super) struct TokenClock {
    /// An instant, and its date in seconds.
    start: OnceLock<(Instant, u64)>,
    seconds: AtomicU64,
}

impl TokenClock {
    pub(super) fn at(now: Instant, date: SystemTime) -> Self {
        let seconds = date.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        Self { start: (now, seconds).into(), seconds: seconds.into() }
    }

    pub(super) fn advance(&self, now: Instant) {
        let &(start, date) = self.start.get_or_init(|| (now, 0));
        let seconds = date + now.saturating_duration_since(start).as_secs();
        if seconds > self.seconds.load(Relaxed) {
            self.seconds.fetch_max(seconds, Relaxed);
        }
    }
}

impl TimeSource for TokenClock {
    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(self.seconds.load(Relaxed))
    }
}
