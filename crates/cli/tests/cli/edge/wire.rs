//! What anyone on the path can read of a QUIC handshake.

use fulmar_transport::varint;
use rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::quic::Version;
use rustls::{NamedGroup, Side};

/// A packet with a long header (RFC 9000 §17.2).
struct Long<'a> {
    bytes: &'a [u8],
    destination: &'a [u8],
    number_at: usize,
}

impl<'a> Long<'a> {
    fn take(datagram: &mut &'a [u8]) -> Option<Self> {
        let first = *datagram.first().filter(|&first| first & 0x80 != 0)?;
        let mut rest = datagram.get(5..)?;
        let mut field = || {
            let len = varint::take(&mut rest)?;
            rest.split_off(..len as usize)
        };
        let (destination, _source) = (field()?, field()?);
        if first & 0x30 == 0 {
            let _token = field()?;
        }
        let payload = field()?.len();
        let bytes = datagram.split_off(..datagram.len() - rest.len())?;
        Some(Self { bytes, destination, number_at: bytes.len() - payload })
    }
}

/// Whether the datagram ends in a 1-RTT packet. A client can send none before it has the server's
/// whole handshake.
pub(crate) fn has_one_rtt(mut datagram: &[u8]) -> bool {
    while Long::take(&mut datagram).is_some() {}
    datagram.first().is_some_and(|first| first & 0xc0 == 0x40)
}

/// Whether this datagram of a server's begins a ServerHello that takes X25519MLKEM768, in answer to
/// the client that began with `hello`.
pub(crate) fn takes_hybrid(mut hello: &[u8], mut datagram: &[u8]) -> bool {
    let mut plaintext = || {
        let suite = TLS13_AES_128_GCM_SHA256.tls13()?.quic_suite()?;
        let keys =
            suite.keys(Long::take(&mut hello)?.destination, Side::Client, Version::V1).remote;
        let Long { bytes, number_at, .. } = Long::take(&mut datagram)?;
        let mut packet = bytes.to_vec();
        let (first, rest) = packet.split_first_mut()?;
        let (number, sample) = rest.get_mut(number_at - 1..number_at + 19)?.split_at_mut(4);
        keys.header.decrypt_in_place(sample, first, number).ok()?;
        let header_len = number_at + usize::from(*first & 3) + 1;
        let (header, payload) = packet.split_at_mut(header_len);
        let number = header[number_at..].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        Some(keys.packet.decrypt_in_place(number, header, payload).ok()?.to_vec())
    };
    // The key_share extension's type and length, then its group and the length of its key.
    let share = [0x33, 1124, NamedGroup::X25519MLKEM768.into(), 1120].map(u16::to_be_bytes);
    plaintext().is_some_and(|frames| frames.windows(8).any(|bytes| bytes == share.as_flattened()))
}
