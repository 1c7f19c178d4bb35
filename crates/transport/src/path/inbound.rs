//! The loss on the way in, from gaps in the peer's packet numbers.

/// Counts halve when they reach this many packets, so the estimate follows the path.
const MEMORY: f64 = 512.0;

#[derive(Debug, Default)]
pub(crate) struct Inbound {
    next: u64,
    expected: f64,
    missing: f64,
}

impl Inbound {
    /// Says whether the packet came in order.
    pub(crate) fn on_packet(&mut self, number: u64) -> bool {
        let Some(gap) = number.checked_sub(self.next) else { return false };
        // Numbering may start anywhere, and a long gap is an outage rather than a rate of loss.
        let gap = if self.next == 0 { 0.0 } else { gap.min(16) as f64 };
        self.next = number + 1;
        self.expected += gap + 1.0;
        self.missing += gap;
        if self.expected >= MEMORY {
            self.expected /= 2.0;
            self.missing /= 2.0;
        }
        gap == 0.0
    }

    /// One gap is forgiven: senders skip a number now and then (RFC 9000 §21.4).
    pub(crate) fn share(&self) -> f64 {
        (self.missing - 1.0).max(0.0) / self.expected.max(1.0)
    }

    /// How many packets the share rests on.
    pub(crate) fn packets(&self) -> f64 {
        self.expected
    }
}
