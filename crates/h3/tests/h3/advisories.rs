//! The engine descends from quinn-proto. These are the inputs of that crate's advisories, given to
//! endpoints in memory.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fulmar_h3::{Endpoint, Event};
use fulmar_transport::{Admission, Datagram};
use ring::{aead, hkdf};
use rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::quic::{ClientConnection, Version};
use rustls::{KeyLog, Side};

use crate::endpoints::{World, address, listener};

fn two_bytes(value: usize) -> [u8; 2] {
    (0x4000 | value as u16).to_be_bytes()
}

fn crypto_frame(offset: usize, data: &[u8]) -> Vec<u8> {
    [&[6][..], &two_bytes(offset), &two_bytes(data.len()), data].concat()
}

/// A client's Initial for connection `id`. Its keys are public (RFC 9001 §5.2).
fn initial(id: u64, number: u8, frames: &[u8]) -> Vec<u8> {
    let (id, mut payload) = (id.to_be_bytes(), frames.to_vec());
    payload.resize(1200, 0);
    let suite = TLS13_AES_128_GCM_SHA256.tls13().unwrap().quic_suite().unwrap();
    let keys = suite.keys(&id, Side::Client, Version::V1).local;
    let mut header =
        [&[0xc0, 0, 0, 0, 1, 8][..], &id, &[0, 0], &two_bytes(1217), &[number]].concat();
    let tag = keys.packet.encrypt_in_place(number.into(), &header, &mut payload).unwrap();
    let [first, .., last] = &mut header[..] else { unreachable!() };
    keys.header.encrypt_in_place(&payload[3..19], first, std::slice::from_mut(last)).unwrap();
    [&header, &payload, tag.as_ref()].concat()
}

#[derive(Debug, Default)]
struct Secret(OnceLock<Vec<u8>>);

impl KeyLog for Secret {
    fn log(&self, label: &str, _: &[u8], secret: &[u8]) {
        if label == "CLIENT_TRAFFIC_SECRET_0" {
            self.0.get_or_init(|| secret.to_vec());
        }
    }
}

/// A client that has finished its handshake, and writes its own packets from then on.
struct Connected {
    world: World,
    secret: hkdf::Prk,
    id: Vec<u8>,
    number: u32,
}

impl Connected {
    fn new() -> Self {
        let (mut world, secret) = (World::new(), Arc::new(Secret::default()));
        Arc::make_mut(&mut world.tls).key_log = secret.clone();
        let handle = world.connect();
        (0..4).for_each(|_| world.round_trip());
        let mut connection = world.client.connection(handle).unwrap();
        let suite = connection.quic().cipher_suite();
        assert_eq!(suite, Some(rustls::CipherSuite::TLS13_AES_256_GCM_SHA384));
        connection.quic().ping();
        let id = offer(&mut world.client, world.now, 443, &[])[0][1..9].to_vec();
        let secret = hkdf::Prk::new_less_safe(hkdf::HKDF_SHA384, secret.0.get().unwrap());
        Self { world, secret, id, number: 1000 }
    }

    /// RFC 8446 §7.1.
    fn expand<const N: usize>(&self, label: &str) -> [u8; N] {
        struct Length(usize);
        impl hkdf::KeyType for Length {
            fn len(&self) -> usize {
                self.0
            }
        }
        let info: [&[u8]; _] =
            [&[0, N as u8, 6 + label.len() as u8], b"tls13 ", label.as_bytes(), &[0]];
        let mut key = [0; N];
        self.secret.expand(&info, Length(N)).unwrap().fill(&mut key).unwrap();
        key
    }

    /// Sends a 1-RTT packet (RFC 9001 §5.3 and §5.4), and gives the server's events. The server
    /// gets no turn to send, as if its window were full.
    fn send(&mut self, frames: &[u8]) -> Vec<Event> {
        self.number += 1;
        let number = self.number.to_be_bytes();
        let (mut header, mut payload) =
            ([&[0x43][..], &self.id, &number].concat(), frames.to_vec());
        let mut nonce: [u8; 12] = self.expand("quic iv");
        nonce[8..].iter_mut().zip(number).for_each(|(byte, number)| *byte ^= number);
        let key = aead::UnboundKey::new(&aead::AES_256_GCM, &self.expand::<32>("quic key"));
        let (nonce, signed) = (aead::Nonce::assume_unique_for_key(nonce), aead::Aad::from(&header));
        let key = aead::LessSafeKey::new(key.unwrap());
        key.seal_in_place_append_tag(nonce, signed, &mut payload).unwrap();

        let key = self.expand::<32>("quic hp");
        let key = aead::quic::HeaderProtectionKey::new(&aead::quic::AES_256, &key).unwrap();
        let [first, rest @ ..] = key.new_mask(&payload[..16]).unwrap();
        header[0] ^= first & 0x1f;
        header[9..].iter_mut().zip(rest).for_each(|(byte, mask)| *byte ^= mask);

        let payload = [header, payload].concat()[..].into();
        let datagram = Datagram { remote: address(5000), local_ip: None, ecn: None, payload };
        self.world.server.receive(self.world.now, datagram);
        std::iter::from_fn(|| self.world.server.poll_event()).map(|(_, event)| event).collect()
    }

    /// Sends packets until the server closes the connection, and gives its reason.
    fn closes_within(mut self, packets: usize, frames: impl Fn(usize) -> Vec<u8>) -> String {
        let events = (0..packets).map(|index| self.send(&frames(index))).find(|e| !e.is_empty());
        match events.as_deref() {
            Some([Event::Closed(cause)]) => cause.to_string(),
            other => panic!("{other:?}"),
        }
    }
}

/// Delivers a datagram, and gives what comes back.
fn offer(
    endpoint: &mut Endpoint,
    now: std::time::Instant,
    port: u16,
    bytes: &[u8],
) -> Vec<Vec<u8>> {
    let datagram =
        Datagram { remote: address(port), local_ip: None, ecn: None, payload: bytes.into() };
    endpoint.receive(now, datagram);
    let mut buf = Vec::new();
    std::iter::from_fn(|| endpoint.poll_transmit(now, 1, &mut buf).map(|_| buf.clone())).collect()
}

/// Lets closed connections drain, for far less than the idle timeout, and checks that none is
/// left and that the server still works.
fn assert_unharmed(mut world: World) {
    for _ in 0..50 {
        world.now += Duration::from_millis(100);
        world.round_trip();
    }
    assert_eq!(world.server.connections(), 0);
    assert_eq!(world.fetch("GET"), (2, false));
}

/// RUSTSEC-2023-0063.
#[test]
fn an_unknown_frame_type_closes_its_connection() {
    let mut world = World::new();
    assert!(!offer(&mut world.server, world.now, 1, &initial(1, 0, &[0x7f, 0xff])).is_empty());
    assert_unharmed(world);
}

/// RUSTSEC-2024-0373.
#[test]
fn retries_and_refusals_of_one_hello_leave_no_state() {
    let mut world = World::new();
    for admission in [Admission::Retry, Admission::Refuse].repeat(3) {
        world.server.set_listener(listener(&world.identity).admit(move |_| admission));
        assert_eq!(offer(&mut world.server, world.now, 1, &initial(1, 0, &[1])).len(), 1);
    }
    world.server.set_listener(listener(&world.identity));
    assert_unharmed(world);
}

/// RUSTSEC-2026-0037.
#[test]
fn a_cut_transport_parameter_closes_its_connection() {
    let mut world = World::new();
    for id in (0..0x40).chain([0x2ab2, 0xff04_de1b_u64]) {
        // One byte of an eight-byte integer.
        let parameters = [&(id | 3 << 62).to_be_bytes()[..], &[1, 0xc0]].concat();
        let name = "example.com".try_into().unwrap();
        let mut hello = Vec::new();
        let mut tls =
            ClientConnection::new(world.tls.clone(), Version::V1, name, parameters).unwrap();
        tls.write_hs(&mut hello);
        let packet = initial(id, 0, &crypto_frame(0, &hello));
        assert!(!offer(&mut world.server, world.now, 1 + id as u16, &packet).is_empty());
    }
    assert_unharmed(world);
}

/// RUSTSEC-2026-0185.
#[test]
fn thousands_of_gaps_in_a_handshake_close_their_connection() {
    let mut world = World::new();
    for packet in 0..20 {
        let frames = (0..200).flat_map(|frame| crypto_frame(1 + 2 * (packet * 200 + frame), &[0]));
        offer(&mut world.server, world.now, 1, &initial(1, packet as u8, &Vec::from_iter(frames)));
        if packet == 0 {
            assert_eq!(world.server.connections(), 1);
        }
    }
    assert_unharmed(world);
}

/// RUSTSEC-2026-0341: six bytes in each packet, and one missing between them.
#[test]
fn thousands_of_gaps_in_a_stream_close_their_connection() {
    let frame = |index| {
        let offset = (0x8000_0001 + 7 * index as u32).to_be_bytes();
        [&[0x0c, 0][..], &offset, &[0; 6]].concat()
    };
    let cause = Connected::new().closes_within(5000, frame);
    assert!(cause.contains("gaps"), "{cause}");
}

/// RUSTSEC-2026-0339. The first frame retires 10,000 IDs, and the others name those.
#[test]
fn ids_that_are_retired_without_end_close_their_connection() {
    let frame = |index| {
        let (sequence, retired) = if index == 0 { (10_000, 10_000) } else { (100 + index, 0) };
        [&[0x18][..], &two_bytes(sequence), &two_bytes(retired), &[8], &[index as u8; 24]].concat()
    };
    let cause = Connected::new().closes_within(200, frame);
    assert!(cause.contains("retired"), "{cause}");
}

/// RUSTSEC-2026-0523.
#[test]
fn credit_for_a_stream_past_the_limit_opens_none() {
    let mut client = Connected::new();
    let credit = |stream: u64| [&[0x11][..], &(stream | 3 << 62).to_be_bytes(), &[63]].concat();
    for (stream, open) in [(1 << 42, 0), (4 * 128, 0), (4 * 2, 3)] {
        assert!(client.send(&credit(stream)).is_empty());
        let server = client.world.server.connection(fulmar_transport::Handle(0)).unwrap();
        assert_eq!(server.active_requests(), open);
    }
}

/// RUSTSEC-2026-0524.
#[test]
fn a_client_ignores_a_retry_token_that_no_packet_could_carry() {
    for length in [100, 1190, 1160, 1130, 1400, 9000] {
        let mut world = World::new();
        world.connect();
        let hello = offer(&mut world.client, world.now, 443, &[]).remove(0);
        let (server_id, client_id) = (&hello[5..14], &hello[14..23]);
        let retry = [&[0xf0, 0, 0, 0, 1][..], client_id, &[8; 9], &vec![7; length]].concat();

        // RFC 9001 §5.8.
        let key = 0xbe0c690b9f66575a1d766b54e368c84e_u128.to_be_bytes();
        let nonce = &0x461599d35d632bf2239825bb_u128.to_be_bytes()[4..];
        let key = aead::LessSafeKey::new(aead::UnboundKey::new(&aead::AES_128_GCM, &key).unwrap());
        let nonce = aead::Nonce::try_assume_unique_for_key(nonce).unwrap();
        let signed = aead::Aad::from([server_id, &retry].concat());
        let tag = key.seal_in_place_separate_tag(nonce, signed, &mut []).unwrap();

        let later = world.now + Duration::from_millis(50);
        let answers = offer(&mut world.client, later, 443, &[&retry, tag.as_ref()].concat());
        assert_eq!(answers.is_empty(), length > 100, "{length}");
    }
}
