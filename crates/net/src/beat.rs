//! When a server may leave its socket alone for a moment.
//!
//! Distant clients acknowledge a few packets at a time, and waking for each ACK costs more than
//! the packets that it lets out. So a server with a crowd of them reads on a beat. The kernel dates
//! each datagram, which keeps the wait out of the round trips and rates that are measured.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// The load is judged anew this often.
const PERIOD: Duration = Duration::from_millis(100);

/// This many clients within a period are a crowd. A browser may have two connections.
const CROWD: usize = 3;

/// A beat is this fraction of the nearest client's round trip, within these bounds. A request waits
/// half a beat on average, and a shorter one would mostly be the timer's lateness.
const PER_ROUND_TRIP: u32 = 16;
const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(5);

/// After this long with no new connection or request, only downloads wait, and beats are doubled.
const LULL: Duration = Duration::from_millis(500);

/// A nearby client is remembered for one or two such spans, so that its next request doesn't wait.
const MEMORY: Duration = Duration::from_secs(5);

/// A beat is to gather no more datagrams than this. Twice as many fit Linux's default buffer.
const MOST_DATAGRAMS: u32 = 64;

#[derive(Debug)]
pub(crate) struct Beat {
    /// When this period began, and who and how much has been heard in it.
    began: Instant,
    clients: Vec<SocketAddr>,
    datagrams: u32,
    /// The mean time between datagrams in the last period, if that had a crowd.
    gap: Option<Duration>,
    /// The least round trip of this span and of the one before, and when this one began.
    nearest: [Duration; 2],
    span: Instant,
    last_read: Instant,
    last_request: Instant,
}

impl Beat {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            began: now,
            clients: Vec::new(),
            datagrams: 0,
            gap: None,
            nearest: [Duration::MAX; 2],
            span: now,
            last_read: now,
            last_request: now,
        }
    }

    /// The socket was read, and held datagrams from these addresses.
    pub(crate) fn on_read(&mut self, now: Instant, from: impl Iterator<Item = SocketAddr>) {
        self.last_read = now;
        if now >= self.began + PERIOD {
            let elapsed = now - std::mem::replace(&mut self.began, now);
            self.gap = (self.clients.len() >= CROWD).then(|| elapsed / self.datagrams);
            self.clients.clear();
            self.datagrams = 0;
        }
        let before = self.datagrams;
        for client in from {
            self.datagrams += 1;
            if self.clients.len() < CROWD && !self.clients.contains(&client) {
                self.clients.push(client);
            }
        }
        if self.datagrams - before >= 2 * MOST_DATAGRAMS {
            self.gap = self.gap.map(|_| Duration::ZERO);
        }
    }

    /// A client this far away has been heard.
    pub(crate) fn on_round_trip(&mut self, rtt: Duration) {
        if self.last_read >= self.span + MEMORY {
            (self.nearest, self.span) = ([rtt, self.nearest[0]], self.last_read);
        }
        self.nearest[0] = self.nearest[0].min(rtt);
    }

    /// The last read brought a new connection or a request.
    pub(crate) fn on_request(&mut self) {
        self.last_request = self.last_read;
    }

    /// Whether several clients keep the server busy, however near they are.
    pub(crate) fn has_crowd(&self) -> bool {
        self.gap.is_some_and(|gap| gap <= LONGEST)
    }

    /// When to read next, if not as soon as there is something.
    pub(crate) fn next_read(&self) -> Option<Instant> {
        let (gap, nearest) = (self.gap?, self.nearest[0].min(self.nearest[1]));
        let stretch = if self.last_read >= self.last_request + LULL { 2 } else { 1 };
        let usual = Some(nearest / PER_ROUND_TRIP).filter(|&usual| usual >= SHORTEST)?;
        let beat = (usual.min(LONGEST) * stretch).min(gap * MOST_DATAGRAMS);
        (beat >= SHORTEST.max(gap)).then(|| self.last_read + beat)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(port: u32) -> SocketAddr {
        ([192, 0, 2, 1], port as u16).into()
    }

    /// For `ms`, a datagram comes every `gap_us` from one of `clients`, all `rtt_ms` away.
    fn hear(beat: &mut Beat, ms: u32, gap_us: u32, clients: u32, rtt_ms: u64) {
        for n in 0..ms * 1000 / gap_us {
            let now = beat.last_read + Duration::from_micros(gap_us.into());
            beat.on_read(now, [client(n % clients)].into_iter());
            beat.on_round_trip(Duration::from_millis(rtt_ms));
        }
    }

    fn wait_us(beat: &Beat) -> Option<u128> {
        beat.next_read().map(|at| (at - beat.last_read).as_micros())
    }

    #[test]
    fn only_a_busy_and_distant_crowd_gets_a_beat() {
        for (gap_us, clients, rtt_ms, wait, crowd) in [
            (500, 20, 80, Some(5000), true),
            (500, 3, 32, Some(2000), true),
            (500, 20, 600, Some(5000), true),
            (25, 20, 80, Some(1600), true),
            (10, 20, 80, None, true),
            (500, 20, 10, None, true),
            (500, 2, 80, None, false),
            (10_000, 20, 80, None, false),
        ] {
            let mut beat = Beat::new(Instant::now());
            hear(&mut beat, 300, gap_us, clients, rtt_ms);
            let case = format!("{gap_us} us, {clients} clients, {rtt_ms} ms");
            assert_eq!((wait_us(&beat), beat.has_crowd()), (wait, crowd), "{case}");
        }
    }

    #[test]
    fn a_nearby_client_stops_it_at_once_and_for_seconds() {
        let mut beat = Beat::new(Instant::now());
        hear(&mut beat, 4900, 500, 20, 80);
        hear(&mut beat, 1, 1000, 1, 1);
        assert_eq!(wait_us(&beat), None);
        hear(&mut beat, 5000, 500, 20, 80);
        assert_eq!(wait_us(&beat), None);
        hear(&mut beat, 200, 500, 20, 80);
        assert!(wait_us(&beat).is_some());
    }

    #[test]
    fn it_is_twice_as_long_while_nobody_asks_for_anything() {
        for (rtt_ms, usual, doubled) in [(80, Some(5000), Some(10_000)), (10, None, None)] {
            let mut beat = Beat::new(Instant::now());
            hear(&mut beat, 500, 500, 20, rtt_ms);
            assert_eq!(wait_us(&beat), doubled);
            beat.on_request();
            assert_eq!(wait_us(&beat), usual);
        }
    }

    #[test]
    fn a_flood_stops_it_at_once_and_a_silence_soon() {
        for (reads, datagrams, goes_on) in [(1, 127, true), (1, 128, false), (40, 0, false)] {
            let mut beat = Beat::new(Instant::now());
            hear(&mut beat, 300, 500, 20, 80);
            for _ in 0..reads {
                beat.on_read(beat.last_read + LONGEST, (0..datagrams).map(client));
            }
            assert_eq!(wait_us(&beat).is_some(), goes_on, "{reads} reads of {datagrams}");
        }
    }
}
