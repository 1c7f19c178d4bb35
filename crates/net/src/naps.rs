//! When a client may leave its socket alone for a moment.
//!
//! On a slow link nearly all of a download's CPU time goes on waking for each packet. In the middle
//! of long bodies nothing is gained by that, so packets are read a few at a time. While they come
//! steadily the newest has waited less than one packet's time, so the server's round trips stay true.

use std::time::{Duration, Instant};

use fulmar_transport::Stats;

/// A shorter nap would mostly be the timer's lateness, and a longer one would pass the
/// `max_ack_delay` that we announce.
const SHORTEST: Duration = Duration::from_millis(2);
const LONGEST: Duration = Duration::from_millis(24);
/// A nap lasts for two packets, which share an ACK anyway, or for this fraction of a round trip if
/// that is longer. More makes the sender's window move in larger steps.
const PER_ROUND_TRIP: u32 = 8;
const MOST_PACKETS: u32 = 10;
/// Packets that are further apart are no steady flow.
const LONGEST_GAP: Duration = Duration::from_millis(30);
/// A flow must last this long, and four round trips, so that no sender is still finding its rate.
const SETTLED: Duration = Duration::from_millis(250);
/// With more loss, a gap should be reported at once.
const CLEAN: f64 = 0.005;
/// No body may end within this many naps, which allows for a rate that doubles.
const MARGIN: f64 = 3.0;

#[derive(Debug, Default)]
pub(crate) struct Naps(Option<Flow>);

#[derive(Debug)]
struct Flow {
    began: Instant,
    last_read: Instant,
    /// Sums that fade with each read.
    seconds: f64,
    packets: f64,
    bytes: f64,
}

impl Flow {
    /// The mean time between packets.
    fn gap(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.seconds / self.packets).ok()
    }
}

impl Naps {
    /// The socket was read, and held this much.
    pub(crate) fn on_read(&mut self, now: Instant, packets: u32, bytes: usize) {
        match &mut self.0 {
            // Another timer has cut the nap short.
            Some(flow)
                if packets == 0
                    && flow.gap().is_some_and(|gap| now - flow.last_read < gap * 3 / 2) => {}
            Some(flow) if now - flow.last_read <= LONGEST_GAP * packets => {
                let elapsed = now - std::mem::replace(&mut flow.last_read, now);
                flow.seconds = flow.seconds * 0.9 + elapsed.as_secs_f64();
                flow.packets = flow.packets * 0.9 + f64::from(packets);
                flow.bytes = flow.bytes * 0.9 + bytes as f64;
            }
            flow => {
                let fresh =
                    Flow { began: now, last_read: now, seconds: 0.0, packets: 0.0, bytes: 0.0 };
                *flow = (packets > 0).then_some(fresh);
            }
        }
    }

    /// When to read next, if not as soon as there is something. `to_come` is the least that any
    /// response still lacks.
    pub(crate) fn next_read(&self, stats: &Stats, to_come: u64) -> Option<Instant> {
        let flow = self.0.as_ref()?;
        let settled = flow.last_read - flow.began >= SETTLED.max(stats.min_rtt * 4);
        let gap = flow.gap()?;
        let nap = (stats.min_rtt / PER_ROUND_TRIP).clamp(gap * 2, gap * MOST_PACKETS).min(LONGEST);
        let far_from_any_end =
            to_come as f64 > flow.bytes / flow.seconds * nap.as_secs_f64() * MARGIN;
        let pays = nap >= SHORTEST.max(gap * 3 / 2);
        (settled && far_from_any_end && pays && stats.inbound_loss < CLEAN)
            .then(|| flow.last_read + nap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(rtt_ms: u64, loss: f64) -> Stats {
        let mut stats = Stats::default();
        (stats.min_rtt, stats.inbound_loss) = (Duration::from_millis(rtt_ms), loss);
        stats
    }

    /// A packet of 1,000 bytes every `gap_us`, for a second.
    fn flow(gap_us: u64) -> (Naps, Instant) {
        let (mut naps, mut now) = (Naps::default(), Instant::now());
        for _ in 0..1_000_000 / gap_us {
            now += Duration::from_micros(gap_us);
            naps.on_read(now, 1, 1000);
        }
        (naps, now)
    }

    fn nap_ms(gap_us: u64, stats: &Stats, to_come: u64) -> Option<f64> {
        let (naps, now) = flow(gap_us);
        naps.next_read(stats, to_come).map(|at| ((at - now).as_secs_f64() * 1e3).round())
    }

    #[test]
    fn a_nap_is_two_to_ten_packets_long_and_never_past_the_ack_delay() {
        for (gap_us, rtt, nap) in [
            (11_000, 40, Some(22.0)),
            (2000, 80, Some(10.0)),
            (500, 80, Some(5.0)),
            (4000, 240, Some(24.0)),
            (100, 80, None),
            (20_000, 80, None),
        ] {
            assert_eq!(nap_ms(gap_us, &path(rtt, 0.0), 1 << 20), nap, "{gap_us} us, {rtt} ms");
        }
    }

    #[test]
    fn there_is_none_near_an_end_under_loss_or_in_the_first_round_trips() {
        assert_eq!(nap_ms(2000, &path(80, 0.0), 16_000), Some(10.0));
        assert_eq!(nap_ms(2000, &path(80, 0.0), 14_000), None);
        assert_eq!(nap_ms(2000, &path(80, 0.01), 1 << 20), None);
        assert_eq!(nap_ms(2000, &path(300, 0.0), 1 << 20), None);
    }

    #[test]
    fn a_pause_or_an_empty_nap_ends_the_flow() {
        for (ms, packets, goes_on) in [(10, 5, true), (1, 0, true), (10, 0, false), (100, 1, false)]
        {
            let (mut naps, now) = flow(2000);
            naps.on_read(now + Duration::from_millis(ms), packets, 1000 * packets as usize);
            assert_eq!(naps.next_read(&path(80, 0.0), 1 << 20).is_some(), goes_on);
        }
    }
}
