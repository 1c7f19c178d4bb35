//! The two messages of repair: a symbol, and the receiver's report on its block.

use crate::datagram::MAX_MTU;
use crate::frame::Reader;

/// A block's packets lie within this many numbers. The engine drops a packet more than 128 behind
/// the newest as a possible duplicate, and some room is left for what follows the block.
pub(crate) const MAX_SPAN: u64 = 104;

/// The rows of the code. With the 128 columns they use up GF(256).
pub(super) const MAX_ROWS: u8 = 128;

/// No symbol is longer: two bytes of length, and the largest datagram that is coded.
pub(super) const MAX_SYMBOL: usize = 2 + MAX_MTU;

const MASK_BYTES: usize = MAX_SPAN as usize / 8;
const REPORT: u8 = 3;

/// A set of packet numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Numbers {
    pub(super) base: u64,
    /// Bit `i` stands for `base + i`.
    pub(super) mask: u128,
}

impl Numbers {
    pub(crate) fn numbers(self) -> impl Iterator<Item = u64> {
        (0..MAX_SPAN).filter(move |i| self.mask >> i & 1 == 1).map(move |i| self.base + i)
    }

    pub(super) fn filter(self, keep: impl Fn(u64) -> bool) -> Self {
        let mask =
            self.numbers().filter(|&n| keep(n)).fold(0, |mask, n| mask | 1 << (n - self.base));
        Self { mask, ..self }
    }

    pub(super) fn len(self) -> usize {
        self.mask.count_ones() as usize
    }

    fn encode(self, out: &mut Vec<u8>) {
        // A variable-length integer (RFC 9000 §16) of four bytes, or of eight when it must be.
        match u32::try_from(self.base) {
            Ok(base) if base < 1 << 30 => out.extend((base | 0b10 << 30).to_be_bytes()),
            _ => out.extend((self.base | 0b11 << 62).to_be_bytes()),
        }
        out.extend(&self.mask.to_le_bytes()[..MASK_BYTES]);
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let base = reader.varint()?;
        let mut mask = [0; 16];
        mask[..MASK_BYTES].copy_from_slice(reader.take(MASK_BYTES as u64)?);
        Some(Self { base, mask: u128::from_le_bytes(mask) })
    }
}

/// How much of a symbol a message holds. It comes in halves where the path is too narrow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Whole = 0,
    Front = 1,
    Back = 2,
}

/// One row of the code over one block.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Symbol {
    pub(super) part: Part,
    pub(super) block: Numbers,
    pub(super) row: u8,
    pub(super) data: Vec<u8>,
}

/// Where the receiver stands with a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Report {
    /// The block's base, and those of its packets that never came by themselves.
    pub(crate) lacked: Numbers,
    /// One more than the highest row received.
    pub(super) heard: u8,
    /// How many more symbols it needs.
    pub(super) deficit: u8,
    /// The longest symbol that has arrived whole.
    pub(super) longest: u16,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Message {
    Symbol(Symbol),
    Report(Report),
}

impl Message {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Symbol(symbol) => {
                out.push(symbol.part as u8);
                symbol.block.encode(out);
                out.push(symbol.row);
                out.extend(&symbol.data);
            }
            Self::Report(report) => {
                out.push(REPORT);
                report.lacked.encode(out);
                out.extend([report.heard, report.deficit]);
                out.extend(report.longest.to_be_bytes());
            }
        }
    }

    /// `None` for a message that is malformed or of an unknown kind, which is ignored.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (&kind, rest) = bytes.split_first()?;
        let mut reader = Reader(rest);
        let numbers = Numbers::decode(&mut reader)?;
        if kind == REPORT {
            let &[heard, deficit, high, low] = reader.0.first_chunk()?;
            let longest = u16::from_be_bytes([high, low]);
            return Some(Self::Report(Report { lacked: numbers, heard, deficit, longest }));
        }
        let part = *[Part::Whole, Part::Front, Part::Back].get(usize::from(kind))?;
        let (&row, data) = reader.0.split_first()?;
        (row < MAX_ROWS && (2..=MAX_SYMBOL).contains(&data.len()))
            .then(|| Self::Symbol(Symbol { part, block: numbers, row, data: data.to_vec() }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn encoded(message: &Message) -> Vec<u8> {
        let mut bytes = Vec::new();
        message.encode(&mut bytes);
        bytes
    }

    #[test]
    fn a_symbol_has_the_documented_bytes() {
        let block = Numbers { base: 300, mask: 0x0105 };
        let symbol = Symbol { part: Part::Whole, block, row: 7, data: vec![0xaa, 0xbb] };
        let expected = [0, 0x80, 0, 1, 44, 5, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 7, 0xaa, 0xbb];
        assert_eq!(encoded(&Message::Symbol(symbol)), expected);
        assert_eq!(block.numbers().collect::<Vec<_>>(), [300, 302, 308]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_report_survives_the_wire(base in 0..1u64 << 62, shift in 0..62, mask in 0..1u128 << MAX_SPAN) {
            let lacked = Numbers { base: base >> shift, mask };
            let report = Message::Report(Report { lacked, heard: 9, deficit: 2, longest: 1402 });
            prop_assert_eq!(Message::decode(&encoded(&report)), Some(report));
        }

        #[test]
        fn whatever_decodes_encodes_to_the_same_message(kind in 0..5u8, rest: Vec<u8>) {
            if let Some(message) = Message::decode(&[&[kind], &rest[..]].concat()) {
                prop_assert_eq!(Message::decode(&encoded(&message)), Some(message));
            }
        }
    }
}
