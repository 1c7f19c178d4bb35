//! Keeps the peer's key until the peer has followed a key update.
//!
//! On a resumed connection, the server engine's timer for the 0-RTT key also discards the key from
//! before an update, though the peer may still use it (RFC 9001 §6.1). If that peer has not seen the
//! update, neither end reads the other again. So a key that the engine drops too soon is kept here,
//! and its packets are passed off as being of the present phase.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::BytesMut;
use noq_proto::PathId;
use noq_proto::crypto::{CryptoError, HeaderKey, PacketKey};

/// In the first byte of a short header (RFC 9000 §17.3.1).
const KEY_PHASE: u8 = 0x04;

/// Shared by the keys that open one connection's 1-RTT packets.
#[derive(Clone, Default)]
pub(super) struct OldKey(Arc<State>);

#[derive(Default)]
struct State {
    /// Keys wrapped so far. Each is the next generation, whose parity is its phase.
    generations: AtomicU64,
    /// The newest generation that has opened a packet.
    in_use: AtomicU64,
    /// That generation's key, if the engine has dropped it.
    kept: Mutex<Option<Arc<dyn PacketKey>>>,
    /// Whether there is one, for reading without the lock.
    keeps: AtomicBool,
    /// The packet being opened has had its phase changed.
    disguised: AtomicBool,
}

impl OldKey {
    /// Whether the peer has yet to follow an update that the engine takes for done.
    pub(super) fn is_kept(&self) -> bool {
        self.0.keeps.load(Relaxed)
    }

    pub(super) fn header_key(&self, inner: Box<dyn HeaderKey>) -> Box<dyn HeaderKey> {
        Box::new(Header { inner, old: self.clone() })
    }

    /// Call it for each generation in turn.
    pub(super) fn packet_key(&self, inner: Box<dyn PacketKey>) -> Box<dyn PacketKey> {
        let generation = self.0.generations.fetch_add(1, Relaxed);
        Box::new(Generation { inner: inner.into(), generation, old: self.clone() })
    }

    fn kept(&self) -> MutexGuard<'_, Option<Arc<dyn PacketKey>>> {
        self.0.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn keep(&self, key: Option<Arc<dyn PacketKey>>) {
        self.0.keeps.store(key.is_some(), Relaxed);
        *self.kept() = key;
    }
}

struct Header {
    inner: Box<dyn HeaderKey>,
    old: OldKey,
}

impl HeaderKey for Header {
    fn decrypt(&self, number_offset: usize, packet: &mut [u8]) {
        self.inner.decrypt(number_offset, packet);
        let phase = u64::from(packet[0] & KEY_PHASE != 0);
        let stale = self.old.is_kept() && phase == self.old.0.in_use.load(Relaxed) % 2;
        self.old.0.disguised.store(stale, Relaxed);
        if stale {
            packet[0] ^= KEY_PHASE;
        }
    }

    fn encrypt(&self, number_offset: usize, packet: &mut [u8]) {
        self.inner.encrypt(number_offset, packet);
    }

    fn sample_size(&self) -> usize {
        self.inner.sample_size()
    }
}

struct Generation {
    inner: Arc<dyn PacketKey>,
    generation: u64,
    old: OldKey,
}

impl Drop for Generation {
    fn drop(&mut self) {
        if self.generation == self.old.0.in_use.load(Relaxed) {
            self.old.keep(Some(self.inner.clone()));
        }
    }
}

impl PacketKey for Generation {
    fn decrypt(
        &self,
        path: PathId,
        number: u64,
        header: &[u8],
        payload: &mut BytesMut,
    ) -> Result<(), CryptoError> {
        if self.old.0.disguised.load(Relaxed) {
            let mut header = header.to_vec();
            header[0] ^= KEY_PHASE;
            return self
                .old
                .kept()
                .as_ref()
                .ok_or(CryptoError)?
                .decrypt(path, number, &header, payload);
        }
        self.inner.decrypt(path, number, header, payload)?;
        if self.generation > self.old.0.in_use.load(Relaxed) {
            self.old.0.in_use.store(self.generation, Relaxed);
            self.old.keep(None);
        }
        Ok(())
    }

    fn encrypt(&self, path: PathId, number: u64, packet: &mut [u8], header_len: usize) {
        self.inner.encrypt(path, number, packet, header_len);
    }

    fn tag_len(&self) -> usize {
        self.inner.tag_len()
    }

    fn confidentiality_limit(&self) -> u64 {
        self.inner.confidentiality_limit()
    }

    fn integrity_limit(&self) -> u64 {
        self.inner.integrity_limit()
    }
}
