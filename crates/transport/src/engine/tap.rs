//! Watches each packet as the engine encrypts or decrypts it.
//!
//! The engine's congestion callbacks name no number space, give no ACK delay and skip late ACKs.
//! Wrapping its packet keys shows all of that, and costs one pass over the frame headers.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::BytesMut;
use noq_proto::coding::Encodable;
use noq_proto::crypto::{
    self, CryptoError, ExportKeyingMaterialError, HeaderKey, KeyPair, Keys, PacketKey, Session,
    UnsupportedVersion,
};
use noq_proto::transport_parameters::TransportParameters;
use noq_proto::{ConnectError, ConnectionId, Side, TransportError};

use super::old_key::OldKey;
use super::slack::Slack;
use crate::frame::{AckFrame, PATH_ACK, PathId};
use crate::packet::{Contents, Space};
use crate::varint;

/// Enough of a ServerHello to hold its cipher suite, which the engine keeps to itself.
const HELLO_PREFIX: usize = 41;

/// A packet that the engine built.
#[derive(Debug)]
pub(crate) struct Sealed {
    pub(crate) path: PathId,
    pub(crate) space: Space,
    pub(crate) number: u64,
    pub(crate) len: usize,
    /// The length of the peer's connection ID, if the header is short.
    pub(crate) id_len: Option<usize>,
    pub(crate) contents: Contents,
}

/// A packet that proved authentic. It may be a duplicate.
#[derive(Debug)]
pub(crate) struct Opened {
    pub(crate) path: PathId,
    pub(crate) space: Space,
    pub(crate) number: u64,
    pub(crate) contents: Contents,
}

/// A packet of either direction, kept whole for a qlog.
#[derive(Debug)]
pub(crate) struct Plaintext {
    pub(crate) sent: bool,
    pub(crate) first_byte: u8,
    pub(crate) number: u64,
    pub(crate) len: usize,
    pub(crate) payload: Vec<u8>,
}

/// Packets whose loss the engine is not to hear of yet, because repair is on its way.
///
/// The engine resends whatever an ACK shows missing, and no later ACK cancels that. So a packet
/// that holds only such an ACK is dropped after we have read it, as if the path had lost it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Shield {
    pub(crate) packets: Vec<u64>,
    /// An ACK of this packet or a later one always passes, so the engine's probes end any wait.
    pub(crate) horizon: u64,
}

impl Shield {
    fn hides(&self, ack: &AckFrame) -> bool {
        let largest = ack.largest();
        largest < self.horizon
            && self.packets.iter().any(|&number| number < largest && !ack.contains(number))
    }
}

#[derive(Debug, Default)]
pub(super) struct Seen {
    pub(super) sealed: Vec<Sealed>,
    pub(super) opened: Vec<Opened>,
    pub(super) shields: Vec<(PathId, Shield)>,
    /// For each path whose data is to be resent on another, a later packet that delivers nothing.
    /// The engine has no way to ask for that, so an ACK of this packet alone is put into the next
    /// that comes by another path. All before it then count as lost.
    pub(super) write_offs: Vec<(PathId, u64)>,
    /// The ACKs of the last packet that a shield hid.
    hidden: Vec<(PathId, AckFrame)>,
    /// The path of the last packet that did not open, as one of repair does not.
    pub(super) tried: PathId,
    /// The start of the peer's first handshake message.
    pub(super) hello: Vec<u8>,
    /// Whether the Handshake keys have been made, so that the next are for 1-RTT.
    has_handshake_keys: bool,
    /// `None` until someone asks for them.
    pub(super) plaintexts: Option<Vec<Plaintext>>,
}

impl Seen {
    /// The PATH_ACK frames to put into a 1-RTT packet that came by `path`.
    fn forged_acks(&self, path: PathId) -> Vec<u8> {
        let mut frames = Vec::new();
        for &(id, blank) in self.write_offs.iter().filter(|(id, _)| *id != path) {
            // What a shield has kept from the engine did arrive, and must not be resent.
            let hidden =
                self.hidden.iter().find(|(of, ack)| *of == id && ack.largest() + 1 < blank);
            let ranges = hidden.map_or(&[][..], |(_, ack)| &ack.ranges);
            let mut put =
                |fields: &[u64]| fields.iter().for_each(|&it| varint::put(&mut frames, it));
            put(&[PATH_ACK, id.0.into(), blank, 0, ranges.len() as u64, 0]);
            let mut low = blank;
            for range in ranges {
                put(&[low - range.end() - 2, range.end() - range.start()]);
                low = *range.start();
            }
        }
        frames
    }

    fn keep(&mut self, sent: bool, first_byte: u8, number: u64, len: usize, payload: &[u8]) {
        if let Some(kept) = &mut self.plaintexts {
            kept.push(Plaintext { sent, first_byte, number, len, payload: payload.into() });
        }
    }
}

/// Shared by one connection and its keys.
#[derive(Clone, Default)]
pub(super) struct Tap {
    seen: Arc<Mutex<Seen>>,
    pub(super) old_key: OldKey,
    pub(super) slack: Slack,
}

impl Tap {
    pub(super) fn lock(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn around<T>(&self, inner: T) -> Tapped<T> {
        Tapped { inner, tap: self.clone() }
    }

    fn key(&self, key: Box<dyn PacketKey>) -> Box<dyn PacketKey> {
        Box::new(self.around(key))
    }

    fn pair(&self, pair: KeyPair<Box<dyn PacketKey>>) -> KeyPair<Box<dyn PacketKey>> {
        KeyPair { local: self.key(pair.local), remote: self.key(pair.remote) }
    }

    fn one_rtt_pair(&self, pair: KeyPair<Box<dyn PacketKey>>) -> KeyPair<Box<dyn PacketKey>> {
        // A kept key must not hold the tap that holds it, or neither would ever be freed.
        let remote = self.key(self.old_key.packet_key(pair.remote));
        KeyPair { local: self.slack.key(self.key(pair.local)), remote }
    }

    fn keys(&self, keys: Keys) -> Keys {
        Keys { header: keys.header, packet: self.pair(keys.packet) }
    }
}

/// A key, or something that makes keys, that reports to a [`Tap`].
pub(super) struct Tapped<T> {
    inner: T,
    tap: Tap,
}

/// The engine shows a path's number only by encoding it.
pub(super) fn our_path(path: noq_proto::PathId) -> PathId {
    let mut encoded = [0; 8];
    path.encode(&mut &mut encoded[..]);
    PathId(varint::take(&mut &encoded[..]).unwrap_or(0) as u32)
}

impl PacketKey for Tapped<Box<dyn PacketKey>> {
    fn encrypt(&self, path: noq_proto::PathId, number: u64, packet: &mut [u8], header_len: usize) {
        let first = packet[0];
        let number_len = usize::from(first & 0b11) + 1;
        let payload = &packet[header_len..packet.len() - self.tag_len()];
        let mut seen = self.tap.lock();
        seen.keep(true, first, number, packet.len(), payload);
        seen.sealed.push(Sealed {
            path: our_path(path),
            space: Space::of(first),
            number,
            len: packet.len(),
            id_len: (first & 0x80 == 0).then(|| header_len - 1 - number_len),
            contents: Contents::scan(payload),
        });
        self.inner.encrypt(path, number, packet, header_len);
    }

    fn decrypt(
        &self,
        path: noq_proto::PathId,
        number: u64,
        header: &[u8],
        payload: &mut BytesMut,
    ) -> Result<(), CryptoError> {
        if let Err(error) = self.inner.decrypt(path, number, header, payload) {
            self.tap.lock().tried = our_path(path);
            return Err(error);
        }
        let first = *header.first().ok_or(CryptoError)?;
        let (space, contents) = (Space::of(first), Contents::scan(payload));
        let mut seen = self.tap.lock();
        seen.keep(false, first, number, header.len() + payload.len() + self.tag_len(), payload);
        // The engine would parse each byte as a frame. One stays, since a packet must have a frame.
        payload.truncate(payload.len() - contents.padding.saturating_sub(1));
        let hides = |(path, ack): &(PathId, AckFrame)| {
            seen.shields.iter().any(|(shielded, shield)| shielded == path && shield.hides(ack))
        };
        let mut hidden =
            space == Space::Data && !contents.ack_eliciting && contents.acks.iter().any(hides);
        let (path, short) = (our_path(path), first & 0x80 == 0);
        let forged = seen.forged_acks(path);
        if short && !forged.is_empty() {
            // They go first, since a STREAM frame may run to the end.
            (*payload, hidden) = ([&forged[..], payload].concat()[..].into(), false);
        }
        if hidden {
            seen.hidden = contents.acks.to_vec();
        }
        seen.opened.push(Opened { path, space, number, contents });
        if hidden { Err(CryptoError) } else { Ok(()) }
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

impl Session for Tapped<Box<dyn Session>> {
    fn initial_keys(&self, id: ConnectionId, side: Side) -> Keys {
        self.tap.keys(self.inner.initial_keys(id, side))
    }

    fn early_crypto(&self) -> Option<(Box<dyn HeaderKey>, Box<dyn PacketKey>)> {
        self.inner.early_crypto().map(|(header, packet)| (header, self.tap.key(packet)))
    }

    fn write_handshake(&mut self, buf: &mut Vec<u8>) -> Option<Keys> {
        let mut keys = self.inner.write_handshake(buf)?;
        if !std::mem::replace(&mut self.tap.lock().has_handshake_keys, true) {
            return Some(self.tap.keys(keys));
        }
        keys.header.remote = self.tap.old_key.header_key(keys.header.remote);
        keys.packet = self.tap.one_rtt_pair(keys.packet);
        Some(keys)
    }

    fn next_1rtt_keys(&mut self) -> Option<KeyPair<Box<dyn PacketKey>>> {
        self.inner.next_1rtt_keys().map(|pair| self.tap.one_rtt_pair(pair))
    }

    fn handshake_data(&self) -> Option<Box<dyn Any>> {
        self.inner.handshake_data()
    }

    fn peer_identity(&self) -> Option<Box<dyn Any>> {
        self.inner.peer_identity()
    }

    fn early_data_accepted(&self) -> Option<bool> {
        self.inner.early_data_accepted()
    }

    fn is_handshaking(&self) -> bool {
        self.inner.is_handshaking()
    }

    fn read_handshake(&mut self, buf: &[u8]) -> Result<bool, TransportError> {
        let hello = &mut self.tap.lock().hello;
        hello.extend(buf.iter().take(HELLO_PREFIX - hello.len()));
        self.inner.read_handshake(buf)
    }

    fn transport_parameters(&self) -> Result<Option<TransportParameters>, TransportError> {
        self.inner.transport_parameters()
    }

    fn is_valid_retry(&self, id: ConnectionId, header: &[u8], payload: &[u8]) -> bool {
        payload.len() <= super::stock::MAX_TOKEN && self.inner.is_valid_retry(id, header, payload)
    }

    fn export_keying_material(
        &self,
        output: &mut [u8],
        label: &[u8],
        context: &[u8],
    ) -> Result<(), ExportKeyingMaterialError> {
        self.inner.export_keying_material(output, label, context)
    }
}

impl crypto::ClientConfig for Tapped<crypto::rustls::QuicClientConfig> {
    fn start_session(
        &self,
        version: u32,
        name: &str,
        params: &TransportParameters,
    ) -> Result<Box<dyn Session>, ConnectError> {
        Ok(Box::new(self.tap.around(self.inner.start_session(version, name, params)?)))
    }
}

impl crypto::ServerConfig for Tapped<Arc<dyn crypto::ServerConfig>> {
    fn start_session(&self, version: u32, params: &TransportParameters) -> Box<dyn Session> {
        Box::new(self.tap.around(self.inner.start_session(version, params)))
    }

    fn initial_keys(&self, version: u32, id: ConnectionId) -> Result<Keys, UnsupportedVersion> {
        self.inner.initial_keys(version, id)
    }

    fn retry_tag(&self, version: u32, id: ConnectionId, packet: &[u8]) -> [u8; 16] {
        self.inner.retry_tag(version, id, packet)
    }
}
