//! Finds Retry and Version Negotiation packets that are not what they claim to be.
//!
//! Neither is encrypted, so one flipped bit turns another packet into one. The engine would close
//! the connection for it, or refuse every genuine Retry afterwards.

use crate::varint;

const VERSION: [u8; 4] = [0, 0, 0, 1];

/// A long header, as far as every version has it (RFC 8999 §5.1).
struct Long<'a> {
    first: u8,
    version: &'a [u8],
    source_id: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Long<'a> {
    fn parse(packet: &'a [u8]) -> Option<Self> {
        let (&first, rest) = packet.split_first().filter(|(first, _)| *first & 0x80 != 0)?;
        let (version, rest) = rest.split_at_checked(4)?;
        let id = |bytes: &'a [u8]| bytes.get(1..)?.split_at_checked(bytes[0].into());
        let (source_id, rest) = id(id(rest)?.1)?;
        Some(Self { first, version, source_id, rest })
    }

    fn negotiates(&self) -> bool {
        self.version == [0; 4]
    }

    fn is_retry(&self) -> bool {
        !self.negotiates() && self.first & 0x30 == 0x30
    }

    /// What follows this packet in its datagram (RFC 9000 §17.2).
    fn next(&self) -> Option<&'a [u8]> {
        let skip = |mut bytes: &'a [u8]| {
            let len = varint::take(&mut bytes)?;
            bytes.get(len.try_into().ok()?..)
        };
        skip(if self.first & 0x30 == 0 { skip(self.rest)? } else { self.rest })
    }
}

/// How much of a datagram comes before a Retry or Version Negotiation that follows another packet.
/// Genuine ones travel alone (RFC 9000 §12.2).
pub(crate) fn plausible_len(datagram: &[u8]) -> usize {
    let mut rest = datagram;
    while let Some(header) = Long::parse(rest) {
        if header.negotiates() || header.is_retry() {
            return datagram.len() - if rest.len() < datagram.len() { rest.len() } else { 0 };
        }
        rest = header.next().filter(|_| header.version == VERSION).unwrap_or_default();
    }
    datagram.len()
}

/// Whether a datagram has the form of a Retry.
pub(crate) fn is_retry(datagram: &[u8]) -> bool {
    Long::parse(datagram).is_some_and(|header| header.is_retry())
}

/// Whether a datagram is a Retry that fails `is_valid_retry` (RFC 9001 §5.8), or a Version
/// Negotiation that doesn't echo `first_id` (RFC 9000 §17.2.1), which only a client has, or that
/// offers the version in use (§6.2).
pub(crate) fn is_false(
    datagram: &[u8],
    first_id: Option<&[u8]>,
    is_valid_retry: impl FnOnce() -> bool,
) -> bool {
    Long::parse(datagram).is_some_and(|header| {
        let offers_ours = header.rest.chunks(4).any(|version| version == VERSION);
        header.negotiates() && (first_id != Some(header.source_id) || offers_ours)
            || header.is_retry() && !is_valid_retry()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const INITIAL: [u8; 14] = [0xc0, 0, 0, 0, 1, 1, 7, 1, 8, 1, 9, 2, 0, 0];
    const HANDSHAKE: [u8; 12] = [0xe0, 0, 0, 0, 1, 1, 7, 1, 8, 2, 0, 0];

    #[test]
    fn a_datagram_ends_before_a_packet_that_must_travel_alone() {
        let whole = [&INITIAL[..], &HANDSHAKE, &[0x40, 7, 0]].concat();
        assert_eq!(plausible_len(&whole), whole.len());
        for (index, bit) in [(0, 0x10), (4, 1)] {
            let mut damaged = whole.clone();
            damaged[INITIAL.len() + index] ^= bit;
            assert_eq!(plausible_len(&damaged), INITIAL.len());
            assert_eq!(plausible_len(&damaged[INITIAL.len()..]), HANDSHAKE.len() + 3);
        }
        assert!((0..whole.len()).all(|len| plausible_len(&whole[..len]) == len));
    }

    #[test]
    fn version_negotiation_must_echo_the_clients_id_and_not_offer_its_version() {
        let mut packet = INITIAL;
        assert!(!is_false(&packet, None, || false));
        packet[4] = 0;
        assert!(!is_false(&packet, Some(&[8]), || false));
        assert!(is_false(&packet, Some(&[6]), || true) && is_false(&packet, None, || true));
        let offer = |version| [&packet[..9], &[0x0a; 4], &[0, 0, 0, version]].concat();
        assert!(is_false(&offer(1), Some(&[8]), || true));
        assert!(!is_false(&offer(2), Some(&[8]), || true));
    }
}
