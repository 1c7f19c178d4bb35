//! What a QUIC packet's plaintext says, as far as the sender needs to know.

use tinyvec::TinyVec;

use crate::frame::{
    self, AckFrame, Frame, HANDSHAKE_DONE, IMMEDIATE_ACK, PATH_CHALLENGE, PATH_RESPONSE, PING,
    PathId, RESET_STREAM,
};
use crate::varint;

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

/// The frames of one packet, in summary.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Contents {
    /// The peer must acknowledge it.
    pub(crate) ack_eliciting: bool,
    /// It has stream or handshake data, so someone waits for it.
    pub(crate) awaited: bool,
    /// It has a frame other than padding, an ACK or a PING.
    pub(crate) delivers: bool,
    /// The stream that it has most of, and how much.
    pub(crate) main_stream: Option<(u64, u64)>,
    /// Each STREAM frame's stream, and the offsets at which it starts and ends.
    pub(crate) pieces: TinyVec<[(u64, u64, u64); 2]>,
    /// It ends a stream.
    pub(crate) fin: bool,
    /// The streams that it ends or resets.
    pub(crate) ends: TinyVec<[u64; 2]>,
    /// It has HANDSHAKE_DONE.
    pub(crate) confirms: bool,
    /// It has PING or IMMEDIATE_ACK.
    pub(crate) pings: bool,
    /// It has PATH_CHALLENGE.
    pub(crate) challenges: bool,
    /// It has PATH_RESPONSE.
    pub(crate) responds: bool,
    /// The offset at which its handshake data ends.
    pub(crate) crypto_end: u64,
    /// The bytes of PADDING at its end.
    pub(crate) padding: usize,
    /// Each with the path whose packets it acknowledges.
    pub(crate) acks: TinyVec<[(PathId, AckFrame); 1]>,
}

impl Contents {
    pub(crate) fn stream_bytes(&self) -> u64 {
        self.pieces.iter().map(|(_, start, end)| end - start).sum()
    }

    pub(crate) fn is_bare_probe(&self) -> bool {
        self.pings && !self.awaited && self.acks.is_empty()
    }

    pub(crate) fn scan(payload: &[u8]) -> Self {
        let mut contents = Self::default();
        for frame in frame::frames(payload) {
            contents.ack_eliciting |= !matches!(frame, Frame::Padding(_) | Frame::Ack(..));
            contents.delivers |= !matches!(
                frame,
                Frame::Padding(_)
                    | Frame::Ack(..)
                    | Frame::Other { kind: PING | IMMEDIATE_ACK, .. }
            );
            contents.awaited |= matches!(frame, Frame::Crypto { .. } | Frame::Stream { .. });
            contents.padding = if let Frame::Padding(len) = frame { len } else { 0 };
            match frame {
                Frame::Ack(path, ack) => contents.acks.push((path, ack)),
                Frame::Crypto { offset, len } => {
                    contents.crypto_end = contents.crypto_end.max(offset + len);
                }
                Frame::Stream { id, offset, len, fin } => {
                    contents.pieces.push((id, offset, offset + len));
                    let longer = contents.main_stream.filter(|&(_, most)| most > len);
                    contents.main_stream = longer.or(Some((id, len)));
                    contents.fin |= fin;
                    contents.ends.extend(fin.then_some(id));
                }
                Frame::Other { kind: RESET_STREAM, mut integers } => {
                    contents.ends.extend(varint::take(&mut integers));
                }
                Frame::Other { kind: PING | IMMEDIATE_ACK, .. } => contents.pings = true,
                Frame::Other { kind: PATH_CHALLENGE, .. } => contents.challenges = true,
                Frame::Other { kind: PATH_RESPONSE, .. } => contents.responds = true,
                Frame::Other { kind: HANDSHAKE_DONE, .. } => contents.confirms = true,
                _ => {}
            }
        }
        contents
    }

    /// Whether it is from the middle of a stream, and asks for nothing but an ACK.
    pub(crate) fn is_routine(&self) -> bool {
        self.awaited && !self.fin && !self.challenges && self.acks.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_ack_gives_its_ranges_delay_and_marks() {
        let contents = Contents::scan(&[0x03, 20, 5, 1, 2, 1, 3, 9, 0, 4, 0, 0]);
        let (path, ack) = contents.acks[0].clone();
        assert_eq!(path, PathId::FIRST);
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
    fn only_padding_after_the_last_frame_counts() {
        let padding = |payload: &[u8]| Contents::scan(payload).padding;
        assert_eq!(padding(&[0, 0, 0x01, 0, 0, 0]), 3);
        assert_eq!(
            [padding(&[0, 0, 0x01]), padding(&[0x08, 4, 0, 0]), padding(&[0x21, 0])],
            [0; 3]
        );
    }

    #[test]
    fn each_path_ack_names_its_path() {
        let contents = Contents::scan(&[0x3e, 2, 7, 0, 0, 1, 0x3f, 0, 9, 3, 0, 0, 5, 0, 1]);
        let ack = |range, delay, marks| AckFrame { ranges: vec![range], delay, marks };
        assert_eq!(
            contents.acks[..],
            [(PathId(2), ack(6..=7, 0, 0)), (PathId(0), ack(9..=9, 3, 1))]
        );
        assert!(!contents.ack_eliciting);
    }

    #[test]
    fn frames_are_found_behind_each_multipath_frame() {
        let new_id = [&[1, 5, 0, 4][..], &[0x21; 20]].concat();
        let bodies: [&[u8]; 8] =
            [&[1, 33], &[1, 33], &[1, 33], &new_id, &[1, 33], &[33], &[33], &[1, 33]];
        for (kind, body) in (0x75..).zip(bodies) {
            let payload = [&[0x7e, kind], body, &[0x1e]].concat();
            let frames: Vec<_> = frame::frames(&payload).collect();
            assert_eq!(frames[1..], [Frame::Other { kind: HANDSHAKE_DONE, integers: &[] }]);
        }
    }

    #[test]
    fn an_ack_below_zero_is_left_to_the_engine() {
        let contents = Contents::scan(&[0x02, 3, 0, 0, 4]);
        assert!(contents.acks.is_empty());
        assert!(contents.ack_eliciting);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_payload_scans_and_its_ranges_descend(payload in prop::collection::vec(0..0x48u8, 0..60)) {
            for (_, AckFrame { ranges, .. }) in Contents::scan(&payload).acks {
                prop_assert!(ranges.windows(2).all(|pair| pair[0].start() > pair[1].end()));
            }
        }
    }
}
