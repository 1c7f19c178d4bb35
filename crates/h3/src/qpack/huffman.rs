//! HPACK's Huffman code (RFC 7541 Appendix B).
//!
//! The code is canonical, so decoding needs only each length's first code: half a kilobyte of
//! tables, derived at compile time, where a state machine would cost a phone tens.

use httlib_huffman::encoder::table::ENCODE_TABLE;

const SHORTEST: usize = 5;
const LONGEST: usize = 30;

/// Each symbol's length and code. The last symbol is EOS.
static CODES: [(u8, u32); 257] = ENCODE_TABLE;

struct Canonical {
    /// By length: the first code, one past the last, and the first one's place in `symbols`.
    lengths: [(u32, u32, u16); LONGEST + 1],
    /// Symbols in the order of their codes. EOS comes last and is left out.
    symbols: [u8; 256],
}

static CANONICAL: Canonical = {
    let mut table = Canonical { lengths: [(0, 0, 0); LONGEST + 1], symbols: [0; 256] };
    let (mut length, mut code, mut place) = (SHORTEST, 0, 0);
    while length <= LONGEST {
        let (first_code, first_place) = (code, place);
        let mut symbol = 0;
        while symbol < 256 {
            if ENCODE_TABLE[symbol].0 as usize == length {
                assert!(ENCODE_TABLE[symbol].1 == code, "the code is canonical");
                table.symbols[place] = symbol as u8;
                code += 1;
                place += 1;
            }
            symbol += 1;
        }
        table.lengths[length] = (first_code, code, first_place as u16);
        code <<= 1;
        length += 1;
    }
    table
};

pub(super) fn encoded_len(text: &[u8]) -> usize {
    text.iter().map(|&byte| usize::from(CODES[usize::from(byte)].0)).sum::<usize>().div_ceil(8)
}

pub(super) fn encode(text: &[u8], out: &mut Vec<u8>) {
    let (mut bits, mut count) = (0u64, 0);
    for &byte in text {
        let (length, code) = CODES[usize::from(byte)];
        bits = bits << length | u64::from(code);
        count += length;
        while count >= 8 {
            count -= 8;
            out.push((bits >> count) as u8);
        }
    }
    if count > 0 {
        out.push((bits << (8 - count)) as u8 | 0xff >> count);
    }
}

/// Appends the text to `out`. Fails on EOS, and on padding that is long or not all ones (§5.2).
pub(super) fn decode(mut input: &[u8], out: &mut Vec<u8>) -> Option<()> {
    // The unread bits are the low `count` of `bits`.
    let (mut bits, mut count) = (0u64, 0);
    loop {
        while let (true, [byte, rest @ ..]) = (count < LONGEST, input) {
            bits = bits << 8 | u64::from(*byte);
            count += 8;
            input = rest;
        }
        let found = (SHORTEST..=count.min(LONGEST)).find_map(|length| {
            let code = (bits >> (count - length)) as u32;
            let (first, end, place) = CANONICAL.lengths[length];
            (code < end).then(|| (length, usize::from(place) + (code - first) as usize))
        });
        let Some((length, place)) = found else {
            return (count < 8 && bits == (1 << count) - 1).then_some(());
        };
        out.push(CANONICAL.symbols[place]);
        count -= length;
        bits &= (1 << count) - 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(input: &[u8]) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        decode(input, &mut out).map(|()| out)
    }

    #[test]
    fn the_rfc_example_goes_both_ways() {
        let wire = [0xf1, 0xe3, 0xc2, 0xe5, 0xf2, 0x3a, 0x6b, 0xa0, 0xab, 0x90, 0xf4, 0xff];
        let mut out = Vec::new();
        encode(b"www.example.com", &mut out);
        assert_eq!(out, wire);
        assert_eq!(decoded(&wire).unwrap(), b"www.example.com");
    }

    #[test]
    fn every_byte_survives_at_every_alignment() {
        for lead in 0..8 {
            let text: Vec<u8> = std::iter::repeat_n(b'0', lead).chain(0..=255).collect();
            let mut wire = Vec::new();
            encode(&text, &mut wire);
            assert_eq!(wire.len(), encoded_len(&text));
            assert_eq!(decoded(&wire).unwrap(), text);
        }
    }

    #[test]
    fn bad_padding_and_eos_are_refused() {
        assert_eq!(decoded(&[0x07]).unwrap(), b"0");
        assert_eq!(decoded(&[0x06]), None);
        assert_eq!(decoded(&[0x07, 0xff]), None);
        assert_eq!(decoded(&[0xff, 0xff, 0xff, 0xff]), None);
    }
}
