//! Makes the engine's packets fit the least MTU while it believes in a larger one.
//!
//! Nothing sets the engine's MTU. But it leaves room for as long a tag as its key asks for, so the
//! key asks for the difference too, and that slack is cut off before the datagram leaves.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::BytesMut;
use noq_proto::PathId;
use noq_proto::crypto::{CryptoError, PacketKey};

use crate::datagram::MIN_MTU;

/// The bytes that the engine leaves unused in each 1-RTT packet. Shared with the keys.
#[derive(Debug, Clone, Default)]
pub(super) struct Slack(Arc<AtomicUsize>);

impl Slack {
    /// It must be zero while a 1-RTT packet may share its datagram with another.
    pub(super) fn set(&self, bytes: usize) {
        self.0.store(bytes, Relaxed);
    }

    pub(super) fn key(&self, inner: Box<dyn PacketKey>) -> Box<dyn PacketKey> {
        Box::new(Key { inner, slack: self.clone() })
    }

    /// Cuts the slack off each datagram in `buf`, and returns their new segment size.
    pub(super) fn cut(&self, buf: &mut Vec<u8>, segment_size: usize) -> usize {
        let slack = self.0.load(Relaxed);
        if slack > 0 {
            let mut end = 0;
            for start in (0..buf.len()).step_by(segment_size) {
                let len = real_len(segment_size.min(buf.len() - start), slack);
                buf.copy_within(start..start + len, end);
                end += len;
            }
            buf.truncate(end);
        }
        real_len(segment_size, slack)
    }
}

/// What the engine padded to the least MTU, such as a path challenge, stays that large.
fn real_len(len: usize, slack: usize) -> usize {
    if len < MIN_MTU { len - slack } else { MIN_MTU.max(len - slack) }
}

struct Key {
    inner: Box<dyn PacketKey>,
    slack: Slack,
}

impl PacketKey for Key {
    fn encrypt(&self, path: PathId, number: u64, packet: &mut [u8], header_len: usize) {
        let slack = self.slack.0.load(Relaxed);
        let len = real_len(packet.len(), slack);
        let padding = len + slack - packet.len();
        if padding > 0 {
            // In front, since the last frame may run to the packet's end.
            packet.copy_within(header_len..len - padding, header_len + padding);
            packet[header_len..][..padding].fill(0);
        }
        self.inner.encrypt(path, number, &mut packet[..len], header_len);
    }

    fn decrypt(
        &self,
        path: PathId,
        number: u64,
        header: &[u8],
        payload: &mut BytesMut,
    ) -> Result<(), CryptoError> {
        self.inner.decrypt(path, number, header, payload)
    }

    fn tag_len(&self) -> usize {
        self.inner.tag_len() + self.slack.0.load(Relaxed)
    }

    fn confidentiality_limit(&self) -> u64 {
        self.inner.confidentiality_limit()
    }

    fn integrity_limit(&self) -> u64 {
        self.inner.integrity_limit()
    }
}
