//! Keeps what the kernel reads ahead from a target to a few of that target's round trips.
//!
//! Left to itself it gathers seconds' worth for a slow client, and an urgent response in the same
//! tunnel waits behind all of it.

use std::time::Duration;

use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::time::Instant;

/// Linux doubles a size, for its own bookkeeping. So this is what every socket starts with.
const FIRST: usize = 64 << 10;
/// The system's own limit may be lower.
const MOST: usize = 4 << 20;

/// However near the target is, the buffer must last while the edge serves others.
const LEAST_SPAN: Duration = Duration::from_millis(10);

/// The size of a receive buffer. It never shrinks, which would drop what is under way.
pub(super) struct Intake {
    size: usize,
    /// Two round trips. A client that takes a buffer's worth in this time gets a larger one. Waiting
    /// for more would read less ahead, and hold back a distant target's slow start.
    span: Duration,
    since: Instant,
    taken: usize,
}

impl Intake {
    pub(super) fn new(now: Instant, rtt: Duration) -> Self {
        Self { size: FIRST, span: (2 * rtt).max(LEAST_SPAN), since: now, taken: 0 }
    }

    /// Says whether the size has changed.
    pub(super) fn on_read(&mut self, now: Instant, bytes: usize) -> bool {
        if now - self.since > self.span {
            (self.since, self.taken) = (now, 0);
        }
        self.taken += bytes;
        let grows = self.taken > self.size && self.size < MOST;
        self.size <<= u32::from(grows);
        grows
    }

    /// A socket that refuses still works.
    pub(super) fn apply(&self, socket: &TcpStream) {
        let _ = SockRef::from(socket).set_recv_buffer_size(self.size);
        // Linux would keep the window to what the buffer allowed at the handshake.
        #[cfg(target_os = "linux")]
        let _ = nix::sys::socket::setsockopt(socket, linux::WindowClamp, &(2 * self.size));
    }
}

#[cfg(target_os = "linux")]
#[allow(unreachable_pub, reason = "the macro writes `pub`")]
mod linux {
    use nix::{libc, setsockopt_impl, sockopt_impl};

    sockopt_impl!(WindowClamp, SetOnly, libc::IPPROTO_TCP, libc::TCP_WINDOW_CLAMP, usize);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size after 2 s of a client that takes up to `mbit`, and a window of that size.
    fn size_for(mbit: usize, rtt_ms: usize) -> usize {
        let (start, ms) = (Instant::now(), |ms| Duration::from_millis(ms as u64));
        let mut intake = Intake::new(start, ms(rtt_ms));
        for time in 0..2000 {
            intake.on_read(start + ms(time), (mbit * 125).min(intake.size / rtt_ms));
        }
        intake.size
    }

    #[test]
    fn a_buffer_grows_to_what_its_client_takes_and_no_further() {
        assert_eq!(size_for(5, 10), FIRST);
        for (mbit, rtt_ms) in [(5, 200), (150, 10), (100, 100)] {
            let product = mbit * 125 * rtt_ms;
            assert!((product..5 * product).contains(&size_for(mbit, rtt_ms)), "{mbit} {rtt_ms}");
        }
        assert_eq!(size_for(10_000, 100), MOST);
    }
}
