//! What has crossed a path, and what has not.

use std::{fmt, time::Duration};

use fulmar_link::Counters;

/// A path's figures at one moment. As text, they are a line of totals for each direction.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic(pub(super) [Tally; 2]);

/// One direction's figures. Bytes are of whole IP packets.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) link: Counters,
    /// Packets that the middlebox took, which the link never saw.
    pub(super) blocked: u64,
    /// Of those that were delivered.
    pub(super) udp_bytes: u64,
    /// The longest wait in the queue: of all, and since the figures were last taken.
    pub(super) longest_wait: Duration,
    pub(super) recent_wait: Duration,
}

impl Tally {
    fn offered(&self) -> u64 {
        self.link.sent + self.blocked
    }

    fn drops(&self) -> [(u64, &'static str); 6] {
        let Counters { lost, overflowed, policed, outage, too_big, .. } = self.link;
        [
            (lost, "at random"),
            (overflowed, "by the queue"),
            (policed, "by the policer"),
            (outage, "in an outage"),
            (too_big, "over the MTU"),
            (self.blocked, "by the firewall or NAT"),
        ]
    }

    fn dropped(&self) -> u64 {
        self.drops().iter().map(|drops| drops.0).sum()
    }

    fn since(&self, before: &Self, time: Duration) -> String {
        let bytes = self.link.delivered_bytes - before.link.delivered_bytes;
        format!(
            "{:6.2} Mbit/s {:3.0}% UDP {:4} dropped {:4} ms queued",
            bytes as f64 * 8e-6 / time.as_secs_f64(),
            percent(self.udp_bytes - before.udp_bytes, bytes),
            self.dropped() - before.dropped(),
            self.recent_wait.as_millis(),
        )
    }
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (bytes, offered, dropped) = (self.link.delivered_bytes, self.offered(), self.dropped());
        match bytes as f64 {
            bytes if bytes >= 1e6 => write!(f, "{:.2} MB", bytes / 1e6)?,
            bytes => write!(f, "{:.1} KB", bytes / 1e3)?,
        }
        write!(
            f,
            ", {:.0}% UDP; {dropped} of {offered} packets dropped",
            percent(self.udp_bytes, bytes)
        )?;
        let causes = self.drops().into_iter().filter(|drops| drops.0 > 0);
        let causes = Vec::from_iter(causes.map(|(count, cause)| format!("{count} {cause}")));
        if !causes.is_empty() {
            write!(f, " ({:.1}%: {})", percent(dropped, offered), causes.join(", "))?;
        }
        write!(f, "; queued for up to {} ms", self.longest_wait.as_millis())
    }
}

impl Traffic {
    /// One line on the `time` since `before`, unless no packet was sent or delivered in it.
    pub fn since(&self, before: &Self, time: Duration) -> Option<String> {
        let events = |all: &Self| all.0.map(|way| (way.offered(), way.link.delivered));
        let [up, down] = [0, 1].map(|way| self.0[way].since(&before.0[way], time));
        (events(self) != events(before)).then(|| format!("down {down} | up {up}"))
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [up, down] = &self.0;
        write!(f, "down  {down}\nup    {up}")
    }
}
