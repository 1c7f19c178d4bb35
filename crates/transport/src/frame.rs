//! Reads the frames of a packet's plaintext (RFC 9000 §19). The engine judges them.

use std::ops::RangeInclusive;

use crate::varint;

pub(crate) const PING: u64 = 0x01;
pub(crate) const RESET_STREAM: u64 = 0x04;
pub(crate) const PATH_CHALLENGE: u64 = 0x1a;
pub(crate) const PATH_RESPONSE: u64 = 0x1b;
pub(crate) const HANDSHAKE_DONE: u64 = 0x1e;
pub(crate) const IMMEDIATE_ACK: u64 = 0x1f;
pub(crate) const PATH_ACK: u64 = 0x3e;

/// Names one of a connection's paths (RFC 10069). It stays when the path changes its address.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct PathId(pub(crate) u32);

impl PathId {
    /// The handshake's path, and the only one unless both ends agree on more.
    pub(crate) const FIRST: Self = Self(0);
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Frame<'a> {
    Padding(usize),
    /// ACK, or PATH_ACK.
    Ack(PathId, AckFrame),
    Crypto {
        offset: u64,
        len: u64,
    },
    Stream {
        id: u64,
        offset: u64,
        len: u64,
        fin: bool,
    },
    /// Any other, with the integers that it starts with, still encoded.
    Other {
        kind: u64,
        integers: &'a [u8],
    },
    /// One that is unknown or cut short, and so the last that can be read.
    Unreadable,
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

/// The name of a [`Frame::Other`] and those of its integers, as qlog spells them.
pub(crate) fn layout(kind: u64) -> Option<(&'static str, &'static [&'static str])> {
    Some(match kind {
        0x01 => ("ping", &[]),
        RESET_STREAM => ("reset_stream", &["stream_id", "error_code", "final_size"]),
        0x05 => ("stop_sending", &["stream_id", "error_code"]),
        0x07 => ("new_token", &[]),
        0x10 => ("max_data", &["maximum"]),
        0x11 => ("max_stream_data", &["stream_id", "maximum"]),
        0x12 | 0x13 => ("max_streams", &["maximum"]),
        0x14 => ("data_blocked", &["limit"]),
        0x15 => ("stream_data_blocked", &["stream_id", "limit"]),
        0x16 | 0x17 => ("streams_blocked", &["limit"]),
        0x18 => ("new_connection_id", &["sequence_number", "retire_prior_to"]),
        0x19 => ("retire_connection_id", &["sequence_number"]),
        PATH_CHALLENGE => ("path_challenge", &[]),
        PATH_RESPONSE => ("path_response", &[]),
        0x1c => ("connection_close", &["error_code", "trigger_frame_type"]),
        0x1d => ("connection_close", &["error_code"]),
        HANDSHAKE_DONE => ("handshake_done", &[]),
        0x1f => ("immediate_ack", &[]),
        0xaf => (
            "ack_frequency",
            &[
                "sequence_number",
                "ack_eliciting_threshold",
                "requested_max_ack_delay",
                "reordering_threshold",
            ],
        ),
        0x3e75 => ("path_abandon", &["path_id", "error_code"]),
        0x3e76 => ("path_status_backup", &["path_id", "path_status_sequence_number"]),
        0x3e77 => ("path_status_available", &["path_id", "path_status_sequence_number"]),
        0x3e78 => ("path_new_connection_id", &["path_id", "sequence_number", "retire_prior_to"]),
        0x3e79 => ("path_retire_connection_id", &["path_id", "sequence_number"]),
        0x3e7a => ("max_path_id", &["maximum_path_id"]),
        0x3e7b => ("paths_blocked", &["maximum_path_id"]),
        0x3e7c => ("path_cids_blocked", &["path_id", "next_sequence_number"]),
        _ => return None,
    })
}

pub(crate) fn frames(payload: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    let mut reader = Reader(payload);
    std::iter::from_fn(move || {
        (!reader.0.is_empty()).then(|| {
            reader.frame().unwrap_or_else(|| {
                reader.0 = &[];
                Frame::Unreadable
            })
        })
    })
}

/// The transport parameters that start with an integer, by their IDs (RFC 9000 §18).
pub(crate) fn parameters(encoded: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    let mut reader = Reader(encoded);
    std::iter::from_fn(move || Some((reader.varint()?, reader.prefixed()?)))
        .filter_map(|(id, value)| Some((id, Reader(value).varint()?)))
}

/// Takes fields off the front of a slice. `None` means that it ended too soon.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn take(&mut self, len: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(len).ok()?)
    }

    pub(crate) fn varint(&mut self) -> Option<u64> {
        varint::take(&mut self.0)
    }

    fn varints(&mut self, count: usize) -> Option<&'a [u8]> {
        let start = self.0;
        (0..count).try_for_each(|_| self.varint().map(drop))?;
        Some(&start[..start.len() - self.0.len()])
    }

    fn prefixed(&mut self) -> Option<&'a [u8]> {
        let len = self.varint()?;
        self.take(len)
    }

    fn frame(&mut self) -> Option<Frame<'a>> {
        Some(match self.varint()? {
            0x00 => {
                let more = self.0.iter().take_while(|&&byte| byte == 0).count();
                Frame::Padding(1 + self.take(more as u64)?.len())
            }
            kind @ (0x02 | 0x03) => Frame::Ack(PathId::FIRST, self.ack(kind == 0x03)?),
            kind @ (PATH_ACK | 0x3f) => {
                Frame::Ack(PathId(self.varint()?.try_into().ok()?), self.ack(kind == 0x3f)?)
            }
            0x06 => Frame::Crypto { offset: self.varint()?, len: self.prefixed()?.len() as u64 },
            kind @ 0x08..=0x0f => {
                let id = self.varint()?;
                let offset = if kind & 0x04 != 0 { self.varint()? } else { 0 };
                let len = if kind & 0x02 != 0 { self.varint()? } else { self.0.len() as u64 };
                self.take(len)?;
                Frame::Stream { id, offset, len, fin: kind & 0x01 != 0 }
            }
            kind => {
                let integers = self.varints(layout(kind)?.1.len())?;
                match kind {
                    // A token, or a reason.
                    0x07 | 0x1c | 0x1d => self.prefixed(),
                    // A connection ID and its reset token.
                    0x18 | 0x3e78 => self.prefixed().and_then(|_| self.take(16)),
                    PATH_CHALLENGE | PATH_RESPONSE => self.take(8),
                    _ => self.take(0),
                }?;
                Frame::Other { kind, integers }
            }
        })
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
        let marks = if with_marks { self.varints(2).and_then(|_| self.varint())? } else { 0 };
        Some(AckFrame { ranges, delay, marks })
    }
}
