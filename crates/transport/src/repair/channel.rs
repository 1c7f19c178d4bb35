//! Protects repair messages, in datagrams that look like the connection's 1-RTT packets.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ring::aead::quic::{CHACHA20, HeaderProtectionKey};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};

use super::message::Message;
use crate::engine;
use crate::stream::Side;

const LABEL: &[u8] = b"EXPORTER-fulmar-repair-v1";
const COUNTER_LEN: usize = 4;
const SAMPLE_LEN: usize = 16;

/// The short header's form and fixed bits (RFC 9000 §17.3.1).
const FIRST_BYTE: u8 = 0b0100_0000;

/// The keys of one direction. ChaCha20 is quick on every phone, whatever TLS chose.
struct Keys {
    payload: LessSafeKey,
    header: HeaderProtectionKey,
}

impl Keys {
    fn new(secret: &[u8; 64]) -> Option<Self> {
        let (payload, header) = secret.split_at(32);
        Some(Self {
            payload: LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, payload).ok()?),
            header: HeaderProtectionKey::new(&CHACHA20, header).ok()?,
        })
    }

    /// Hides or shows the counter and the first byte's low bits, as RFC 9001 §5.4 does.
    fn toggle_mask(&self, header: &mut [u8], sealed: &[u8]) -> Option<()> {
        let mask = self.header.new_mask(sealed.get(..SAMPLE_LEN)?).ok()?;
        header[0] ^= mask[0] & 0x1f;
        let counter = header.last_chunk_mut::<COUNTER_LEN>()?;
        counter.iter_mut().zip(&mask[1..]).for_each(|(byte, mask)| *byte ^= mask);
        Some(())
    }
}

fn nonce(counter: [u8; COUNTER_LEN]) -> Nonce {
    let mut nonce = [0; 12];
    nonce[12 - COUNTER_LEN..].copy_from_slice(&counter);
    Nonce::assume_unique_for_key(nonce)
}

/// All of a connection's paths share one, so that no nonce is used twice.
pub(crate) struct Channel {
    ours: Keys,
    theirs: Keys,
    sent: AtomicU64,
}

impl Channel {
    /// `None` until the handshake has ended.
    pub(crate) fn new(engine: &engine::Connection) -> Option<Self> {
        let keys = |sender: &[u8]| {
            let mut secret = [0; 64];
            engine.export(LABEL, sender, &mut secret)?;
            Keys::new(&secret)
        };
        let (client, server) = (keys(b"client")?, keys(b"server")?);
        let (ours, theirs) = match engine.side() {
            Side::Client => (client, server),
            Side::Server => (server, client),
        };
        Some(Self { ours, theirs, sent: 0.into() })
    }

    /// Writes a datagram into the empty `out`. `None` once the counter has run out.
    pub(crate) fn seal(&self, peer_id: &[u8], message: &Message, out: &mut Vec<u8>) -> Option<()> {
        let counter = u32::try_from(self.sent.fetch_add(1, Relaxed) + 1).ok()?.to_be_bytes();
        out.push(FIRST_BYTE);
        out.extend(peer_id.iter().chain(&counter));
        let header_len = out.len();
        message.encode(out);
        let (header, payload) = out.split_at_mut(header_len);
        let tag = self.ours.payload.seal_in_place_separate_tag(
            nonce(counter),
            Aad::from(header),
            payload,
        );
        out.extend(tag.ok()?.as_ref());
        let (header, sealed) = out.split_at_mut(header_len);
        self.ours.toggle_mask(header, sealed)
    }

    /// `None` unless the peer sealed this datagram.
    pub(crate) fn open(&self, id_len: usize, datagram: &[u8]) -> Option<Message> {
        let mut datagram = datagram.to_vec();
        let (header, sealed) = datagram.split_at_mut_checked(1 + id_len + COUNTER_LEN)?;
        self.theirs.toggle_mask(header, sealed)?;
        let nonce = nonce(*header.last_chunk()?);
        Message::decode(self.theirs.payload.open_in_place(nonce, Aad::from(header), sealed).ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::super::message::{Numbers, Report};
    use super::*;

    #[test]
    fn only_an_untouched_datagram_opens() {
        let keys = || Keys::new(&[7; 64]).unwrap();
        let channel = Channel { ours: keys(), theirs: keys(), sent: 0.into() };
        let lacked = Numbers { base: 5, mask: 3 };
        let message = Message::Report(Report { lacked, heard: 1, deficit: 1, longest: 9 });
        let (mut first, mut second) = (Vec::new(), Vec::new());
        channel.seal(&[9; 8], &message, &mut first).unwrap();
        channel.seal(&[9; 8], &message, &mut second).unwrap();

        assert_eq!((first[0] & 0xe0, &first[1..9]), (0x40, &[9; 8][..]));
        assert_ne!(first[9..12], second[9..12], "the counter shows");
        assert_eq!(channel.open(8, &first), Some(message));
        for index in 0..first.len() {
            let mut changed = first.clone();
            changed[index] ^= 1;
            assert_eq!(channel.open(8, &changed), None);
            assert_eq!(channel.open(8, &first[..index]), None);
        }
    }
}
