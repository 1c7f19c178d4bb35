//! What a QUIC packet's plaintext says, as far as the sender needs to know (RFC 9000 §19).

use std::ops::RangeInclusive;

/// A packet number space (RFC 9000 §12.3).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Space {
    Initial,
    Handshake,
    Data,
}

impl Space {
    /// From the first byte of a version 1 header (RFC 9000 §17.2).
    pub(crate) fn of(first_byte: u8) -> Self {
        match first_byte & 0b1011_0000 {
            0b1000_0000 => Self::Initial,
            0b1010_0000 => Self::Handshake,
            _ => Self::Data,
        }
    }
}

/// An ACK frame.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct AckFrame {
    /// Highest first, and never empty.
    pub(crate) ranges: Vec<RangeInclusive<u64>>,
    /// How long the peer held it, before scaling by its exponent.
    pub(crate) delay: u64,
    /// How many congestion marks the peer has seen.
    pub(crate) marks: u64,
}

impl AckFrame {
    pub(crate) fn largest(&self) -> u64 {
        self.ranges.first().map_or(0, |range| *range.end())
    }

    pub(crate) fn contains(&self, number: u64) -> bool {
        let index = self.ranges.partition_point(|range| *range.start() > number);
        self.ranges.get(index).is_some_and(|range| range.contains(&number))
    }
}

/// The frames of one packet, in summary.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Contents {
    /// The peer must acknowledge it.
    pub(crate) ack_eliciting: bool,
    /// It has stream or handshake data, so someone waits for it.
    pub(crate) awaited: bool,
    /// It ends a stream.
    pub(crate) fin: bool,
    /// It has HANDSHAKE_DONE.
    pub(crate) confirms: bool,
    /// It has PATH_CHALLENGE.
    pub(crate) challenges: bool,
    /// It has PATH_RESPONSE.
    pub(crate) responds: bool,
    /// The offset at which its handshake data ends.
    pub(crate) crypto_end: u64,
    pub(crate) ack: Option<AckFrame>,
}

impl Contents {
    /// Reads up to the first frame that is unknown or cut short. The engine judges those.
    pub(crate) fn scan(payload: &[u8]) -> Self {
        let mut contents = Self::default();
        let mut reader = Reader(payload);
        while !reader.0.is_empty() {
            if contents.read_frame(&mut reader).is_none() {
                contents.ack_eliciting = true;
                break;
            }
        }
        contents
    }

    fn read_frame(&mut self, reader: &mut Reader<'_>) -> Option<()> {
        let kind = reader.varint()?;
        self.ack_eliciting |= !matches!(kind, PADDING | ACK | ACK_ECN);
        self.challenges |= kind == PATH_CHALLENGE;
        self.responds |= kind == PATH_RESPONSE;
        self.confirms |= kind == HANDSHAKE_DONE;
        match kind {
            PADDING => reader.skip(reader.0.iter().take_while(|&&byte| byte == 0).count() as u64),
            ACK | ACK_ECN => {
                self.ack = Some(reader.ack(kind == ACK_ECN)?);
                Some(())
            }
            CRYPTO => {
                self.awaited = true;
                let (offset, len) = (reader.varint()?, reader.varint()?);
                self.crypto_end = self.crypto_end.max(offset + len);
                reader.skip(len)
            }
            STREAM..=STREAM_LAST => {
                self.awaited = true;
                self.fin |= kind & 0x01 != 0;
                reader.varints(if kind & 0x04 != 0 { 2 } else { 1 })?;
                let len = if kind & 0x02 != 0 { reader.varint()? } else { reader.0.len() as u64 };
                reader.skip(len)
            }
            NEW_TOKEN => reader.skip_prefixed(),
            NEW_CONNECTION_ID => {
                reader.varints(2)?;
                reader.skip_prefixed()?;
                reader.skip(16)
            }
            PATH_CHALLENGE | PATH_RESPONSE => reader.skip(8),
            _ => reader.varints(integer_fields(kind)?),
        }
    }
}

const PADDING: u64 = 0x00;
const ACK: u64 = 0x02;
const ACK_ECN: u64 = 0x03;
const CRYPTO: u64 = 0x06;
const NEW_TOKEN: u64 = 0x07;
const STREAM: u64 = 0x08;
const STREAM_LAST: u64 = 0x0f;
const NEW_CONNECTION_ID: u64 = 0x18;
const PATH_CHALLENGE: u64 = 0x1a;
const PATH_RESPONSE: u64 = 0x1b;
const HANDSHAKE_DONE: u64 = 0x1e;

/// How many integers make up a frame that holds nothing else.
fn integer_fields(kind: u64) -> Option<usize> {
    match kind {
        // PING, IMMEDIATE_ACK
        0x01 | 0x1f | HANDSHAKE_DONE => Some(0),
        // MAX_DATA, MAX_STREAMS, DATA_BLOCKED, STREAMS_BLOCKED, RETIRE_CONNECTION_ID
        0x10 | 0x12 | 0x13 | 0x14 | 0x16 | 0x17 | 0x19 => Some(1),
        // STOP_SENDING, MAX_STREAM_DATA, STREAM_DATA_BLOCKED
        0x05 | 0x11 | 0x15 => Some(2),
        // RESET_STREAM
        0x04 => Some(3),
        // ACK_FREQUENCY
        0xaf => Some(4),
        _ => None,
    }
}

/// The `ack_delay_exponent` among encoded transport parameters (RFC 9000 §18).
pub(crate) fn ack_delay_exponent(parameters: &[u8]) -> u64 {
    let mut reader = Reader(parameters);
    let mut next = || Some((reader.varint()?, reader.varint().and_then(|len| reader.take(len))?));
    let value = std::iter::from_fn(&mut next).find(|&(id, _)| id == 0x0a);
    value.and_then(|(_, value)| Reader(value).varint()).unwrap_or(3)
}

/// Takes fields off the front of a slice. `None` means that it ended too soon.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn take(&mut self, len: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(len).ok()?)
    }

    /// RFC 9000 §16.
    pub(crate) fn varint(&mut self) -> Option<u64> {
        let first = *self.0.first()?;
        let rest = &self.take(1 << (first >> 6))?[1..];
        Some(rest.iter().fold(u64::from(first & 0x3f), |value, &byte| value << 8 | u64::from(byte)))
    }

    fn varints(&mut self, count: usize) -> Option<()> {
        (0..count).try_for_each(|_| self.varint().map(drop))
    }

    fn skip(&mut self, len: u64) -> Option<()> {
        self.take(len).map(drop)
    }

    fn skip_prefixed(&mut self) -> Option<()> {
        let len = self.varint()?;
        self.skip(len)
    }

    /// RFC 9000 §19.3.
    fn ack(&mut self, with_marks: bool) -> Option<AckFrame> {
        let (mut high, delay, more) = (self.varint()?, self.varint()?, self.varint()?);
        let mut low = high.checked_sub(self.varint()?)?;
        let mut ranges = Vec::with_capacity(more.min(64) as usize + 1);
        ranges.push(low..=high);
        for _ in 0..more {
            high = low.checked_sub(self.varint()? + 2)?;
            low = high.checked_sub(self.varint()?)?;
            ranges.push(low..=high);
        }
        let marks = if with_marks { self.varints(2).and_then(|()| self.varint())? } else { 0 };
        Some(AckFrame { ranges, delay, marks })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_ack_gives_its_ranges_delay_and_marks() {
        let contents = Contents::scan(&[0x03, 20, 5, 1, 2, 1, 3, 9, 0, 4, 0, 0]);
        let ack = contents.ack.unwrap();
        assert_eq!(ack, AckFrame { ranges: vec![18..=20, 12..=15], delay: 5, marks: 4 });
        let acked: Vec<_> = (0..30).filter(|&number| ack.contains(number)).collect();
        assert_eq!(acked, [12, 13, 14, 15, 18, 19, 20]);
        assert!(!contents.ack_eliciting);
    }

    #[test]
    fn stream_frames_are_found_behind_other_frames() {
        let contents = Contents::scan(&[0x01, 0x11, 0, 9, 0x0e, 4, 7, 2, 1, 1, 0x09, 0, 1, 2, 3]);
        assert!(contents.ack_eliciting && contents.awaited && contents.fin);
    }

    #[test]
    fn an_ack_below_zero_is_left_to_the_engine() {
        let contents = Contents::scan(&[0x02, 3, 0, 0, 4]);
        assert_eq!(contents.ack, None);
        assert!(contents.ack_eliciting);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_payload_scans_and_its_ranges_descend(payload in prop::collection::vec(0..0x48u8, 0..60)) {
            let ranges = Contents::scan(&payload).ack.unwrap_or_default().ranges;
            prop_assert!(ranges.windows(2).all(|pair| pair[0].start() > pair[1].end()));
        }
    }
}
