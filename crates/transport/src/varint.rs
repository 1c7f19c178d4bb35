//! QUIC's variable-length integers (RFC 9000 §16).

/// The largest value that fits.
pub const MAX: u64 = (1 << 62) - 1;

/// Appends `value`, which must not exceed [`MAX`], in its shortest form.
pub fn put(out: &mut Vec<u8>, value: u64) {
    debug_assert!(value <= MAX);
    let (tag, length) = match value {
        ..0x40 => (0, 1),
        0x40..0x4000 => (1, 2),
        0x4000..0x4000_0000 => (2, 4),
        _ => (3, 8),
    };
    let tagged = value | tag << (length * 8 - 2);
    out.extend_from_slice(&tagged.to_be_bytes()[8 - length..]);
}

/// Takes one integer from the front of `input`, or leaves it alone if it is cut short.
pub fn take(input: &mut &[u8]) -> Option<u64> {
    let first = *input.first()?;
    let (bytes, rest) = input.split_at_checked(1 << (first >> 6))?;
    *input = rest;
    Some(bytes[1..].iter().fold(u64::from(first & 0x3f), |sum, &byte| sum << 8 | u64::from(byte)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rfc_examples_go_both_ways() {
        let examples: [(&[u8], u64); 4] = [
            (&[0xc2, 0x19, 0x7c, 0x5e, 0xff, 0x14, 0xe8, 0x8c], 151_288_809_941_952_652),
            (&[0x9d, 0x7f, 0x3e, 0x7d], 494_878_333),
            (&[0x7b, 0xbd], 15_293),
            (&[0x25], 37),
        ];
        for (wire, value) in examples {
            let mut out = Vec::new();
            put(&mut out, value);
            assert_eq!(out, wire);
            assert_eq!(take(&mut &wire[..]), Some(value));
            assert_eq!(take(&mut &wire[..wire.len() - 1]), None);
        }
    }
}
