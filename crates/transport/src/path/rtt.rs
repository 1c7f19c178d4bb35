//! The round trip: its floor, its present level, and whether that shows a queue.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::log::Packet;
use super::stalls::Stalls;
use crate::rate::Rate;

/// Delays below this are lost in the timers of the two hosts (RFC 9002 §6.1.2).
const GRANULARITY: Duration = Duration::from_millis(1);

/// A level is the least of at least this many samples. More ride out more jitter, and see a queue
/// later.
const MIN_SAMPLES: u64 = 3;

/// The floor is the least sample of one or two such spans. Longer tells a standing queue for
/// longer, and takes a longer route for a queue for as long.
const FLOOR_SPAN: Duration = Duration::from_secs(10);

/// The least of the latest samples.
#[derive(Debug, Default)]
struct Least {
    /// Rising candidates: when, which sample, and its value.
    candidates: VecDeque<(Instant, u64, Duration)>,
}

impl Least {
    fn push(&mut self, now: Instant, index: u64, rtt: Duration, span: Duration) {
        while self.candidates.pop_back_if(|(.., older)| *older >= rtt).is_some() {}
        self.candidates.push_back((now, index, rtt));
        let stale = |&mut (time, at, _): &mut (Instant, u64, Duration)| {
            at + MIN_SAMPLES <= index && now - time > span
        };
        while self.candidates.pop_front_if(stale).is_some() {}
    }

    fn get(&self) -> Option<Duration> {
        self.candidates.front().map(|&(.., rtt)| rtt)
    }
}

#[derive(Debug)]
pub(crate) struct Rtt {
    samples: u64,
    /// The least sample of this span and of the one before, and when this one began.
    floors: [Duration; 2],
    span: Instant,
    smoothed: Duration,
    latest: Duration,
    present: Least,
    standing: Least,
    pub(super) stalls: Stalls,
}

impl Rtt {
    pub(super) fn new(now: Instant, guess: Duration) -> Self {
        Self {
            samples: 0,
            floors: [guess; 2],
            span: now,
            smoothed: guess,
            latest: guess,
            present: Least::default(),
            standing: Least::default(),
            stalls: Stalls::default(),
        }
    }

    /// Takes a sample, and returns it without the peer's `delay` (RFC 9002 §5.3).
    pub(super) fn sample(
        &mut self,
        now: Instant,
        packet: &Packet,
        delay: Duration,
        link: Option<Rate>,
    ) -> Duration {
        let elapsed = now - packet.sent;
        self.bound(elapsed);
        self.samples += 1;
        if now > self.span + FLOOR_SPAN {
            (self.floors, self.span) = ([elapsed, self.floors[0]], now);
        }
        self.floors[0] = self.floors[0].min(elapsed);
        let rtt = elapsed.saturating_sub(delay).max(self.min());
        // The first samples may have been earned by copies, so they are forgotten faster.
        let weight = self.samples.min(8) as u32;
        self.smoothed = (self.smoothed * (weight - 1) + rtt) / weight;
        self.latest = rtt;
        self.present.push(now, self.samples, rtt, self.min() / 8);
        self.standing.push(now, self.samples, rtt, self.min());
        if let Some(link) = link {
            self.stalls.sample(now, packet, rtt, link);
        }
        rtt
    }

    /// The round trip is no longer than `elapsed`, though it may be shorter.
    pub(crate) fn bound(&mut self, elapsed: Duration) {
        if self.samples == 0 {
            (self.floors, self.smoothed, self.latest) = ([elapsed; 2], elapsed, elapsed);
        }
    }

    /// The longest round trip that shows no queue to drop from, managed or not. `packet_time` is
    /// how long the link takes over a packet.
    pub(super) fn unqueued(&self, packet_time: Duration) -> Duration {
        self.min() + (packet_time * 2).max(GRANULARITY * 3) + self.stalls.usual() / 2
    }

    pub(crate) fn is_measured(&self) -> bool {
        self.samples > 0
    }

    pub(crate) fn min(&self) -> Duration {
        self.floors[0].min(self.floors[1])
    }

    pub(crate) fn smoothed(&self) -> Duration {
        self.smoothed
    }

    /// What the next answer should take. The smoothed time alone keeps a stall's seconds for dozens
    /// of samples, which a quiet connection doesn't get.
    pub(crate) fn expected(&self) -> Duration {
        self.smoothed.min(self.latest * 2)
    }

    /// The least sample of the last eighth of a round trip.
    pub(super) fn present(&self) -> Duration {
        self.present.get().unwrap_or(self.latest)
    }

    /// The least sample of the last round trip: a lasting queue raises it, and jitter hardly does.
    pub(super) fn standing(&self) -> Duration {
        self.standing.get().unwrap_or(self.latest)
    }

    /// How long an answer that is sent at once may take before it is overdue.
    pub(crate) fn patience(&self) -> Duration {
        self.smoothed.max(self.latest) * 9 / 8 + self.stalls.longest() + GRANULARITY * 2
    }
}
