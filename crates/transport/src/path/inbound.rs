//! The loss on the way in, from gaps in the peer's packet numbers.

use super::tally::{MAX_RUN, Tally};

/// Counts halve when they reach this many packets, so the estimate follows the path.
const MEMORY: f64 = 1024.0;

#[derive(Debug, Default)]
pub(crate) struct Inbound {
    next: u64,
    /// Bit n is set if the packet n before the newest was counted as lost.
    missing: u128,
    tally: Tally,
    /// For the latest request streams, by their numbers: the ID, and how far its data has come.
    streams: [(u64, u64); 32],
    /// Holes that were found in those. They fade with the tally.
    holes: f64,
}

impl Inbound {
    /// Whether a packet is newer than all that came before.
    pub(crate) fn is_newest(&self, number: u64) -> bool {
        number >= self.next
    }

    /// Says whether the packet came in order.
    pub(crate) fn on_packet(&mut self, number: u64) -> bool {
        let Some(gap) = number.checked_sub(self.next) else {
            let age = u32::try_from(self.next - 1 - number).ok();
            let bit = age.and_then(|age| 1u128.checked_shl(age)).unwrap_or(0);
            if self.missing & bit != 0 {
                self.missing ^= bit;
                self.tally.lost = (self.tally.lost - 1.0).max(0.0);
                self.tally.runs = self.tally.runs.min(self.tally.lost);
            }
            return false;
        };
        // Numbering may start anywhere.
        let gap = if self.next == 0 { 0 } else { gap.min(MAX_RUN.into()) as u32 };
        self.next = number + 1;
        self.missing = (self.missing << (gap + 1)) | (((1 << gap) - 1) << 1);
        self.tally.count(gap);
        if self.tally.packets >= MEMORY {
            self.tally.fade(0.5);
            self.holes /= 2.0;
        }
        gap == 0
    }

    /// Takes a STREAM frame's ID and offsets. A hole shows that a gap was not a skipped number.
    pub(crate) fn on_piece(&mut self, (id, start, end): (u64, u64, u64)) {
        let (latest, reached) = &mut self.streams[(id / 4 % 32) as usize];
        if id.is_multiple_of(4) && id >= *latest {
            let known = if id == *latest { *reached } else { 0 };
            self.holes += f64::from(u8::from(start > known));
            (*latest, *reached) = (id, known.max(end));
        }
    }

    /// The share, with no gap forgiven that left a hole. It shows a first loss far sooner.
    pub(crate) fn proven_share(&self) -> f64 {
        self.share().max(Tally { lost: self.holes.min(self.tally.lost), ..self.tally }.share())
    }

    /// Senders skip a number now and then (RFC 9000 §21.4). The engine does so once by its 64th
    /// packet, and once more as the count doubles, so that many gaps are forgiven.
    pub(crate) fn share(&self) -> f64 {
        let skipped = (self.tally.packets.log2().ceil() - 5.0).max(1.0);
        Tally { lost: (self.tally.lost - skipped).max(0.0), ..self.tally }.share()
    }

    pub(super) fn tally(&self) -> Tally {
        self.tally
    }

    /// How many packets the share rests on.
    pub(crate) fn packets(&self) -> f64 {
        self.tally.packets
    }
}
