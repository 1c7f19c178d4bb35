//! Lets a stream that has the send buffer to itself fill it in large steps.
//!
//! The engine offers room after every ACK. Each offer costs a pass through the application, and
//! leaves a sliver in a list that the engine searches for every packet.

use crate::stream::StreamId;

/// A step is this fraction of the buffer, which still leaves most of it waiting to be sent.
const STEPS: u64 = 8;

/// A smaller buffer is a client's, whose progress is to follow the wire, or a limit that binds.
const LEAST_BUFFER: u64 = 512 << 10;

/// The stream that last tried to write, and how much it has written since any other tried.
#[derive(Debug, Default)]
pub(super) struct Refill(Option<(StreamId, u64)>);

impl Refill {
    pub(super) fn on_write(&mut self, id: StreamId, taken: usize) {
        let before = self.0.filter(|&(last, _)| last == id).map_or(0, |(_, run)| run);
        self.0 = Some((id, before + taken as u64));
    }

    /// How far a buffer of this size must have emptied before room is offered. A stream that shares
    /// it may have nothing left to send, so then any room is.
    pub(super) fn low_water(&self, buffer: u64) -> u64 {
        let alone = buffer >= LEAST_BUFFER && self.0.is_some_and(|(_, run)| run >= buffer);
        if alone { buffer - buffer / STEPS } else { buffer }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_saved_up_only_while_one_stream_fills_a_large_buffer() {
        let (mut refill, buffer) = (Refill::default(), 800_000);
        refill.on_write(StreamId(0), 799_999);
        assert_eq!(refill.low_water(buffer), buffer);
        refill.on_write(StreamId(0), 1);
        assert_eq!((refill.low_water(buffer), refill.low_water(80_000)), (700_000, 80_000));
        for id in [4, 0] {
            refill.on_write(StreamId(id), 0);
            assert_eq!(refill.low_water(buffer), buffer);
        }
    }
}
