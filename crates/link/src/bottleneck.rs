//! The drop-tail queue and what drains it.
//!
//! The queue is first in, first out and its capacity is known ahead, so a packet's departure is
//! worked out as it arrives and the queue needs no timer.

use std::{collections::VecDeque, time::Duration};

use crate::{Capacity, FULL_PACKET};

#[derive(Debug)]
pub(crate) struct Bottleneck {
    capacity: Capacity,
    limit: usize,
    /// When each queued packet will have left.
    departures: VecDeque<Duration>,
    /// Bytes of a trace's slots that are used or have gone by.
    trace_position: u64,
}

impl Bottleneck {
    pub(crate) fn new(capacity: Capacity, limit: usize) -> Self {
        Self { capacity, limit, departures: VecDeque::new(), trace_position: 0 }
    }

    /// How long a packet that arrives at `now` waits for those ahead of it.
    pub(crate) fn wait(&self, now: Duration) -> Duration {
        self.departures.back().map_or(Duration::ZERO, |last| last.saturating_sub(now))
    }

    /// Queues a packet and says when it will have left, unless the queue is full.
    pub(crate) fn enqueue(&mut self, now: Duration, bytes: usize) -> Option<Duration> {
        while self.departures.front().is_some_and(|&left| left <= now) {
            self.departures.pop_front();
        }
        if self.departures.len() >= self.limit {
            return None;
        }
        let departure = match &self.capacity {
            Capacity::Unlimited => now,
            Capacity::Rate(rate) => now + self.wait(now) + rate.time_for(bytes),
            Capacity::Trace(trace) => {
                let slot = FULL_PACKET as u64;
                let start = self.trace_position.max(trace.slot_at(now) * slot);
                self.trace_position = start + bytes.max(1) as u64;
                trace.time_of((self.trace_position - 1) / slot)
            }
        };
        self.departures.push_back(departure);
        Some(departure)
    }
}
