//! QPACK (RFC 9204) with the static table only.
//!
//! With no dynamic table a field section never waits for another stream, which is worth more
//! under loss than the bytes that a table saves.

mod huffman;
mod table;

use self::table::Match;
use crate::error::{Code, Violation};

/// Required Insert Count and Base, both zero: how every section of ours begins (§4.5.1).
pub(crate) const PREFIX: [u8; 2] = [0, 0];

/// What a field counts for against a limit (RFC 9114 §4.2.2).
pub(crate) fn field_size(name: &[u8], value: &[u8]) -> u64 {
    (name.len() + value.len() + 32) as u64
}

/// Appends one field line. A `sensitive` one is marked so that no intermediary indexes it.
pub(crate) fn encode_field(out: &mut Vec<u8>, name: &[u8], value: &[u8], sensitive: bool) {
    let never_indexed = u8::from(sensitive);
    match table::find(name, value) {
        Match::Field(index) if !sensitive => return put_integer(out, 0xc0, 6, index),
        Match::Field(index) | Match::Name(index) => {
            put_integer(out, 0x50 | never_indexed << 5, 4, index);
        }
        Match::Nothing => put_string(out, 0x20 | never_indexed << 4, 3, name),
    }
    put_string(out, 0, 7, value);
}

fn put_integer(out: &mut Vec<u8>, flags: u8, bits: u8, value: usize) {
    let full = (1 << bits) - 1;
    out.push(flags | value.min(full) as u8);
    if let Some(mut rest) = value.checked_sub(full) {
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }
}

fn put_string(out: &mut Vec<u8>, flags: u8, bits: u8, text: &[u8]) {
    let coded = huffman::encoded_len(text);
    if coded < text.len() {
        put_integer(out, flags | 1 << bits, bits, coded);
        huffman::encode(text, out);
    } else {
        put_integer(out, flags, bits, text.len());
        out.extend_from_slice(text);
    }
}

/// One decoded field line.
#[derive(Debug, Clone, Copy)]
pub struct Field<'a> {
    /// The name, as sent.
    pub name: &'a [u8],
    /// The value, as sent.
    pub value: &'a [u8],
    /// Whether the sender forbade indexing it.
    pub sensitive: bool,
}

/// Reads the fields of one section in turn.
#[derive(Debug)]
pub struct Decoder<'a> {
    input: &'a [u8],
    text: Vec<u8>,
}

const CUT: Violation = Code::QPACK_DECOMPRESSION_FAILED.because("a field section is cut short");
const DYNAMIC: Violation =
    Code::QPACK_DECOMPRESSION_FAILED.because("a reference to the dynamic table, which is off");

impl<'a> Decoder<'a> {
    /// Starts on the payload of a HEADERS frame.
    pub fn new(section: &'a [u8]) -> Result<Self, Violation> {
        let mut decoder = Self { input: section, text: Vec::new() };
        let required_inserts = decoder.integer(8)?;
        let negative_base = decoder.input.first().is_some_and(|byte| byte & 0x80 != 0);
        decoder.integer(7)?;
        if required_inserts != 0 || negative_base { Err(DYNAMIC) } else { Ok(decoder) }
    }

    /// The next field, or `None` after the last.
    pub fn next_field(&mut self) -> Result<Option<Field<'_>>, Violation> {
        let Some(&first) = self.input.first() else { return Ok(None) };
        self.text.clear();
        let sensitive = match first {
            0xc0.. => {
                let (name, value) = self.entry(6)?;
                let (name, value) = (name.as_bytes(), value.as_bytes());
                return Ok(Some(Field { name, value, sensitive: false }));
            }
            0x50..0x60 | 0x70..0x80 => {
                let name = self.entry(4)?.0;
                self.text.extend_from_slice(name.as_bytes());
                first & 0x20 != 0
            }
            0x20..0x40 => {
                self.string(3)?;
                first & 0x10 != 0
            }
            _ => return Err(DYNAMIC),
        };
        let name_length = self.text.len();
        self.string(7)?;
        let (name, value) = self.text.split_at(name_length);
        Ok(Some(Field { name, value, sensitive }))
    }

    fn entry(&mut self, bits: u8) -> Result<(&'static str, &'static str), Violation> {
        let entry = table::ENTRIES.get(self.integer(bits)?).copied();
        entry.ok_or(Code::QPACK_DECOMPRESSION_FAILED.because("an index past the static table"))
    }

    fn byte(&mut self) -> Result<u8, Violation> {
        self.input.split_off_first().copied().ok_or(CUT)
    }

    /// An integer with a prefix of `bits` (RFC 7541 §5.1).
    fn integer(&mut self, bits: u8) -> Result<usize, Violation> {
        let full = (1u64 << bits) - 1;
        let mut value = u64::from(self.byte()?) & full;
        if value < full {
            return Ok(value as usize);
        }
        for shift in (0..63).step_by(7) {
            let byte = self.byte()?;
            value += u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(usize::try_from(value).unwrap_or(usize::MAX));
            }
        }
        Err(Code::QPACK_DECOMPRESSION_FAILED.because("an integer is too large"))
    }

    fn string(&mut self, bits: u8) -> Result<(), Violation> {
        let coded = self.input.first().is_some_and(|byte| byte & 1 << bits != 0);
        let length = self.integer(bits)?;
        let bytes = self.input.split_off(..length).ok_or(CUT)?;
        if !coded {
            self.text.extend_from_slice(bytes);
            return Ok(());
        }
        huffman::decode(bytes, &mut self.text)
            .ok_or(Code::QPACK_DECOMPRESSION_FAILED.because("bad Huffman coding"))
    }
}

/// Checks the peer's encoder stream. With no table, it may only set the capacity to zero (§4.3).
pub(crate) fn check_encoder_stream(bytes: &[u8]) -> Result<(), Violation> {
    if bytes.iter().all(|&byte| byte == 0x20) {
        return Ok(());
    }
    Err(Code::QPACK_ENCODER_STREAM_ERROR.because("a use of the dynamic table, which is off"))
}

/// Checks the peer's decoder stream. With no table, it may only cancel streams (§4.4).
#[derive(Debug, Default)]
pub(crate) struct DecoderStream {
    inside_integer: bool,
}

impl DecoderStream {
    pub(crate) fn check(&mut self, bytes: &[u8]) -> Result<(), Violation> {
        for &byte in bytes {
            self.inside_integer = match (self.inside_integer, byte) {
                (true, _) => byte >= 0x80,
                (false, 0x40..0x80) => byte == 0x7f,
                _ => {
                    let reason = "an acknowledgement of table entries that were never sent";
                    return Err(Code::QPACK_DECODER_STREAM_ERROR.because(reason));
                }
            };
        }
        Ok(())
    }
}
