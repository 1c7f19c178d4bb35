//! TCP's session tickets, which clients keep, sealed. rustls's own keys for that can't be handed on.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use rustls::server::ProducesTickets;
use serde::{Deserialize, Serialize};

use crate::lock::Lock;
use crate::secret::random;

/// A key seals for this long, opens for as long again, and is then forgotten.
const TERM: Duration = Duration::from_secs(6 * 3600);

#[derive(Default)]
pub(crate) struct Sealer(pub(super) Mutex<Vec<Key>>);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Key {
    secret: [u8; 32],
    made: SystemTime,
}

impl Key {
    fn is_within(&self, age: Duration) -> bool {
        self.made.elapsed().is_ok_and(|elapsed| elapsed < age)
    }

    fn cipher(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&CHACHA20_POLY1305, &self.secret).ok().map(LessSafeKey::new)
    }
}

impl Sealer {
    /// Newest first.
    fn keys(&self) -> Option<Vec<Key>> {
        let mut keys = self.0.locked();
        keys.retain(|key| key.is_within(2 * TERM));
        if !keys.first().is_some_and(|key| key.is_within(TERM)) {
            keys.insert(0, Key { secret: random().ok()?, made: SystemTime::now() });
        }
        Some(keys.clone())
    }
}

impl ProducesTickets for Sealer {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        2 * TERM.as_secs() as u32
    }

    fn encrypt(&self, plain: &[u8]) -> Option<Vec<u8>> {
        let (nonce, mut sealed) = (random().ok()?, plain.to_vec());
        let cipher = self.keys()?.first()?.cipher()?;
        let unique = Nonce::assume_unique_for_key(nonce);
        cipher.seal_in_place_append_tag(unique, Aad::empty(), &mut sealed).ok()?;
        Some([&nonce[..], &sealed].concat())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (&nonce, sealed) = ticket.split_first_chunk::<NONCE_LEN>()?;
        self.keys()?.iter().find_map(|key| {
            let (nonce, mut sealed) = (Nonce::assume_unique_for_key(nonce), sealed.to_vec());
            Some(key.cipher()?.open_in_place(nonce, Aad::empty(), &mut sealed).ok()?.to_vec())
        })
    }
}

impl std::fmt::Debug for Sealer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Sealer")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_opens_for_two_terms_and_only_unchanged() {
        let sealer = Sealer::default();
        let pass = |time| sealer.0.locked().iter_mut().for_each(|key| key.made -= time);
        let first = sealer.encrypt(b"first").unwrap();
        assert_eq!(sealer.decrypt(&first[..first.len() - 1]), None);
        pass(TERM);
        let second = sealer.encrypt(b"second").unwrap();
        assert_eq!(sealer.decrypt(&first).unwrap(), b"first");
        pass(TERM);
        assert_eq!(
            (sealer.decrypt(&first), sealer.decrypt(&second)),
            (None, Some(b"second".into()))
        );
    }
}
