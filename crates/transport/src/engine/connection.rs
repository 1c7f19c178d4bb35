//! One of the engine's connections, in our types.

use std::collections::VecDeque;
use std::mem;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use noq_proto::{ConnectionError, ConnectionEvent, TransportErrorCode, VarInt};
use rustls::pki_types::CertificateDer;

use super::gate::Latch;
use super::known::{Known, PathNews};
use super::refill::Refill;
use super::tap::{Opened, Sealed, Shield, Tap};
use super::unprotected;
use crate::datagram::MIN_MTU;
use crate::datagram::{Ecn, Transmit};
use crate::error::CloseReason;
use crate::event::Event;
use crate::frame::{self, AckFrame, PathId};
use crate::packet::Space;
use crate::stream::{Dir, Side, StreamEvent, StreamId};

/// No peer may hold an ACK longer (RFC 9000 §18.2).
const MAX_ACK_DELAY: Duration = Duration::from_millis(1 << 14);

/// The least time between datagrams that pass one of the engine's controllers, however many PINGs
/// the peer sends.
const URGENT_GAP: Duration = Duration::from_millis(10);

/// The engine's number for a connection. It is used again once that has drained.
pub(crate) type Key = usize;

/// A datagram on its way into a connection.
pub(crate) struct Delivery(pub(super) ConnectionEvent);

/// What came of asking the engine for datagrams.
pub(crate) enum Poll {
    Sent(Transmit),
    /// It has data, and was not allowed to send it.
    Held,
    /// It has nothing that it could send.
    Dry,
}

pub(crate) struct Connection {
    pub(super) inner: noq_proto::Connection,
    key: Key,
    pub(super) tap: Tap,
    pub(super) paths: Vec<Known>,
    pub(super) path_news: VecDeque<(PathId, PathNews)>,
    /// About how many stream bytes wait to be sent. Writes add to it, and the lanes take from it.
    pub(crate) backlog: u64,
    /// A PING, or an answer to one, to a challenge or to the handshake, may be waiting for a window.
    urgent: bool,
    /// When the last such datagram was let through.
    last_urgent: Option<Instant>,
    /// The Handshake keys are gone, so a 1-RTT packet has its datagram to itself.
    confirmed: bool,
    /// A client has its last keys, and has yet to be asked for its Finished.
    finishing: bool,
    /// The connection ID that a client first wrote to.
    pub(super) first_id: Option<noq_proto::ConnectionId>,
    ack_delay_exponent: Option<u64>,
    /// Stream bytes written before the handshake ended.
    pub(super) written_early: u64,
    /// The limit on unacknowledged stream bytes. Between writes the engine has `refill`'s.
    pub(super) send_window: u64,
    pub(super) refill: Refill,
    /// The gate held its data back, and only bare ACKs have happened since. Asking it again with the
    /// gate shut would cost about as much as a packet, and give nothing.
    pub(super) held: bool,
    /// The direction in which the peer has opened streams that we have yet to announce.
    accepting: Option<noq_proto::Dir>,
}

impl Connection {
    pub(super) fn new(key: Key, inner: noq_proto::Connection, tap: Tap) -> Self {
        Self {
            paths: vec![Known::new(&inner, PathId::FIRST)],
            path_news: VecDeque::new(),
            backlog: 0,
            inner,
            key,
            tap,
            urgent: false,
            last_urgent: None,
            confirmed: false,
            finishing: false,
            first_id: None,
            ack_delay_exponent: None,
            written_early: 0,
            send_window: 0,
            refill: Refill::default(),
            held: false,
            accepting: None,
        }
    }

    pub(crate) fn key(&self) -> Key {
        self.key
    }

    /// Whether this only looks like a Retry or a Version Negotiation.
    pub(crate) fn is_false(&self, datagram: &[u8]) -> bool {
        let genuine = |id| self.inner.crypto_session().is_valid_retry(id, &[], datagram);
        unprotected::is_false(datagram, self.first_id.as_deref(), || {
            self.first_id.is_some_and(genuine)
        })
    }

    /// Takes in a datagram, and replaces `opened` with its authentic packets.
    pub(crate) fn receive(&mut self, delivery: Delivery, opened: &mut Vec<Opened>) {
        let was_handshaking = self.is_handshaking();
        self.inner.handle_event(delivery.0);
        self.finishing |= was_handshaking && !self.is_handshaking() && self.side() == Side::Client;
        opened.clear();
        mem::swap(opened, &mut self.tap.lock().opened);
        self.held &= !was_handshaking && !self.is_closed();
        for Opened { space, contents, .. } in opened {
            self.held &= !contents.ack_eliciting;
            self.urgent |= *space != Space::Data || contents.pings || contents.challenges;
            self.confirmed |= contents.confirms && self.side() == Side::Client;
        }
        self.confirmed |= self.side() == Side::Server && !self.is_handshaking();
        self.read_mtus();
    }

    /// The path whose connection ID was on the last packet that did not open.
    pub(crate) fn last_tried(&self) -> PathId {
        self.tap.lock().tried
    }

    pub(crate) fn is_confirmed(&self) -> bool {
        self.confirmed
    }

    /// Keeps the datagrams that are built from now on to the least MTU, or lets them be as large
    /// as the engine has found.
    pub(crate) fn set_narrow(&mut self, narrow: bool) {
        // The engine may answer with any path's packet, so this goes by the least MTU.
        let slack = || usize::from(self.inner.current_mtu()) - MIN_MTU;
        self.tap.slack.set(if narrow && self.confirmed { slack() } else { 0 });
    }

    /// Builds up to `datagrams` for `path` into `buf`, and replaces `sealed` with their packets.
    /// One that congestion control doesn't cover, an ACK or a probe, may come for any path and with
    /// none allowed.
    pub(crate) fn poll_transmit(
        &mut self,
        now: Instant,
        path: PathId,
        datagrams: usize,
        buf: &mut Vec<u8>,
        sealed: &mut Vec<Sealed>,
    ) -> Poll {
        if self.held && datagrams == 0 {
            return Poll::Held;
        }
        self.open_gate((datagrams > 0).then_some(path));
        let pushed = |Known { id, gate, .. }: &Known| {
            *id == path && gate.as_ref().is_some_and(Latch::was_pushed)
        };
        let built = self.build(now, datagrams, buf, sealed);
        self.held = built.is_none() && self.paths.iter().any(pushed);
        match built {
            Some(transmit) => Poll::Sent(transmit),
            None if self.held => Poll::Held,
            None => Poll::Dry,
        }
    }

    /// The same under one of the engine's controllers. Those hold back even ACKs, PINGs and the
    /// handshake while data waits for the window, so one urgent datagram is let through.
    pub(crate) fn poll_own_transmit(
        &mut self,
        now: Instant,
        path: PathId,
        datagrams: usize,
        buf: &mut Vec<u8>,
        sealed: &mut Vec<Sealed>,
    ) -> Poll {
        let mut transmit = self.build(now, datagrams, buf, sealed);
        if transmit.is_some() {
            self.urgent &= !sealed.iter().any(|packet| packet.space == Space::Data);
        } else if self.last_urgent.is_none_or(|last| now >= last + URGENT_GAP)
            && mem::take(&mut self.urgent)
        {
            self.open_gate(Some(path));
            transmit = self.build(now, 1, buf, sealed);
            self.open_gate(None);
            self.last_urgent = transmit.map(|_| now);
        }
        transmit.map_or(Poll::Dry, Poll::Sent)
    }

    /// Shuts every other.
    fn open_gate(&self, path: Option<PathId>) {
        for Known { id, gate, .. } in &self.paths {
            gate.iter().for_each(|gate| gate.set_open(Some(*id) == path));
        }
    }

    fn build(
        &mut self,
        now: Instant,
        datagrams: usize,
        buf: &mut Vec<u8>,
        sealed: &mut Vec<Sealed>,
    ) -> Option<Transmit> {
        self.finishing = false;
        let limit = NonZeroUsize::new(datagrams).unwrap_or(NonZeroUsize::MIN);
        let sent = transmit(&self.inner.poll_transmit(now, limit, buf)?);
        sealed.clear();
        mem::swap(sealed, &mut self.tap.lock().sealed);
        Some(Transmit { segment_size: self.tap.slack.cut(buf, sent.segment_size), ..sent })
    }

    /// How long the peer says that it held this 1-RTT ACK.
    pub(crate) fn ack_delay(&mut self, ack: &AckFrame) -> Duration {
        let delay = ack.delay.saturating_mul(1 << self.ack_delay_exponent());
        Duration::from_micros(delay).min(MAX_ACK_DELAY)
    }

    /// The peer's, or the default until that is known (RFC 9000 §18.2).
    pub(crate) fn ack_delay_exponent(&mut self) -> u64 {
        self.ack_delay_exponent = self.ack_delay_exponent.or_else(|| {
            let named = frame::parameters(&self.peer_parameters()?).find(|&(id, _)| id == 0x0a);
            Some(named.map_or(3, |(_, exponent)| exponent.min(20)))
        });
        self.ack_delay_exponent.unwrap_or(3)
    }

    /// The peer's idle timeout, if it has one and the handshake is over (RFC 9000 §18.2).
    pub(crate) fn peer_idle_timeout(&self) -> Option<Duration> {
        let (_, millis) =
            frame::parameters(&self.peer_parameters()?).find(|&(id, _)| id == 0x01)?;
        (millis > 0).then(|| Duration::from_millis(millis))
    }

    /// The peer's transport parameters, encoded, once they can't be a ticket's.
    pub(crate) fn peer_parameters(&self) -> Option<Vec<u8>> {
        let mut encoded = Vec::new();
        let parameters = self.inner.crypto_session().transport_parameters().ok()?;
        parameters.filter(|_| !self.is_handshaking())?.write(&mut encoded);
        Some(encoded)
    }

    /// The packets since the last call. None are kept before the first.
    pub(crate) fn take_plaintexts(&mut self) -> Vec<super::Plaintext> {
        self.tap.lock().plaintexts.replace(Vec::new()).unwrap_or_default()
    }

    /// The connection ID that a client first wrote to, in hexadecimal.
    pub(crate) fn first_id(&self) -> Option<String> {
        self.first_id.map(|id| id.to_string())
    }

    pub(crate) fn set_shields(&mut self, path: PathId, shields: Vec<Shield>) {
        let all = &mut self.tap.lock().shields;
        all.retain(|(id, _)| *id != path);
        all.extend(shields.into_iter().map(|shield| (path, shield)));
    }

    pub(crate) fn poll_timeout(&mut self) -> Option<Instant> {
        self.inner.poll_timeout()
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        self.held = false;
        // With nothing in flight the engine would now probe in the Initial space, whose keys may be
        // gone, and panic. Sending the Finished replaces that timer.
        if !self.finishing {
            self.inner.handle_timeout(now);
        }
        self.read_mtus();
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        use noq_proto::{Event as Theirs, StreamEvent as Stream};
        let ours = |id: noq_proto::StreamId| StreamId(id.into());
        loop {
            if let Some(id) = self.accepting.and_then(|dir| self.inner.streams().accept(dir)) {
                return Some(Event::Stream(StreamEvent::Opened(ours(id))));
            }
            self.accepting = None;
            let event = match self.inner.poll()? {
                Theirs::HandshakeDataReady if self.side() == Side::Server => Event::Accepted,
                Theirs::Connected => Event::Connected,
                Theirs::ConnectionLost { reason } => Event::Closed(close_reason(reason)),
                Theirs::Stream(event) => Event::Stream(match event {
                    Stream::Opened { dir } => {
                        self.accepting = Some(dir);
                        continue;
                    }
                    Stream::Readable { id } => StreamEvent::Readable(ours(id)),
                    Stream::Writable { id } => StreamEvent::Writable(ours(id)),
                    Stream::Finished { id } => StreamEvent::Delivered(ours(id)),
                    Stream::Stopped { id, error_code } => {
                        StreamEvent::Stopped(ours(id), error_code.into())
                    }
                    Stream::Available { dir } => StreamEvent::Available(our_dir(dir)),
                }),
                Theirs::Path(event) => {
                    self.on_path_event(event);
                    continue;
                }
                _ => continue,
            };
            return Some(event);
        }
    }

    pub(crate) fn close(&mut self, now: Instant, code: u64, reason: String) {
        self.held = false;
        self.inner.close(now, varint(code), reason.into());
    }

    /// There is something to send that must not wait for a window.
    pub(super) fn hurry(&mut self) {
        (self.urgent, self.held) = (true, false);
    }

    pub(crate) fn update_keys(&mut self) {
        if !self.tap.old_key.is_kept() {
            self.inner.force_key_update();
        }
    }

    pub(crate) fn set_send_buffer(&mut self, bytes: u64) {
        // The engine goes on counting rejected 0-RTT data as unacknowledged.
        let forgotten = if self.refused_early_data() { self.written_early } else { 0 };
        self.send_window = bytes + forgotten;
        self.inner.set_send_window(self.refill.low_water(self.send_window));
    }

    pub(crate) fn side(&self) -> Side {
        if self.inner.side().is_client() { Side::Client } else { Side::Server }
    }

    pub(crate) fn is_handshaking(&self) -> bool {
        self.inner.is_handshaking()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.inner.is_closed()
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.inner.is_drained()
    }

    pub(crate) fn has_early_data(&self) -> bool {
        self.inner.has_0rtt()
    }

    pub(crate) fn early_data_accepted(&self) -> bool {
        self.inner.accepted_0rtt()
    }

    pub(crate) fn refused_early_data(&self) -> bool {
        self.side() == Side::Client
            && !self.is_handshaking()
            && self.has_early_data()
            && !self.early_data_accepted()
    }

    /// Fills `secret` from the TLS exporter (RFC 8446 §7.5), which needs a finished handshake.
    pub(crate) fn export(&self, label: &[u8], context: &[u8], secret: &mut [u8]) -> Option<()> {
        self.inner.crypto_session().export_keying_material(secret, label, context).ok()
    }

    pub(crate) fn cipher_suite(&self) -> Option<rustls::CipherSuite> {
        // A ServerHello's type, length, version, random and empty session ID come first
        // (RFC 8446 §4.1.3).
        let hello = &self.tap.lock().hello;
        (hello.first() == Some(&2))
            .then_some(u16::from_be_bytes(*hello.get(39..)?.first_chunk()?).into())
    }

    pub(crate) fn peer_certificates(&self) -> Vec<CertificateDer<'static>> {
        let identity = self.inner.crypto_session().peer_identity();
        identity.and_then(|chain| chain.downcast().ok()).map_or_else(Vec::new, |chain| *chain)
    }
}

pub(super) fn varint(code: u64) -> VarInt {
    VarInt::from_u64(code).unwrap_or(VarInt::MAX)
}

pub(super) fn transmit(sent: &noq_proto::Transmit) -> Transmit {
    Transmit {
        remote: sent.destination,
        local_ip: sent.src_ip,
        ecn: sent.ecn.and_then(|ecn| Ecn::from_bits(ecn as u8)),
        segment_size: sent.segment_size.unwrap_or(sent.size),
    }
}

fn close_reason(error: ConnectionError) -> CloseReason {
    let text = |reason: &[u8]| String::from_utf8_lossy(reason).into_owned();
    match error {
        ConnectionError::TransportError(error) => {
            match error.crypto.as_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
                Some(cause) => CloseReason::Tls(cause.clone()),
                None => CloseReason::Protocol(error.to_string()),
            }
        }
        ConnectionError::ConnectionClosed(close) => match close.error_code {
            TransportErrorCode::CONNECTION_REFUSED => CloseReason::Refused,
            code => CloseReason::Aborted { code: code.into(), reason: text(&close.reason) },
        },
        ConnectionError::ApplicationClosed(close) => {
            CloseReason::Application { code: close.error_code.into(), reason: text(&close.reason) }
        }
        ConnectionError::VersionMismatch => CloseReason::VersionMismatch,
        ConnectionError::Reset => CloseReason::Reset,
        ConnectionError::TimedOut => CloseReason::TimedOut,
        ConnectionError::LocallyClosed => CloseReason::Local,
        ConnectionError::CidsExhausted => CloseReason::Protocol(error.to_string()),
    }
}

fn our_dir(dir: noq_proto::Dir) -> Dir {
    match dir {
        noq_proto::Dir::Bi => Dir::Bi,
        noq_proto::Dir::Uni => Dir::Uni,
    }
}
