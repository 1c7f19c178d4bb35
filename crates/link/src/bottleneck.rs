//! The queue.
//!
//! It is first in, first out and its capacity is known ahead, so a packet's departure is worked
//! out as it arrives and the queue needs no timer.

use std::{collections::VecDeque, time::Duration};

use crate::{Config, codel::Schedule, drain::Drain};

#[derive(Debug, Default)]
pub(crate) struct Bottleneck {
    drain: Drain,
    codel: Schedule,
    /// When each queued packet will have left.
    departures: VecDeque<Duration>,
}

impl Bottleneck {
    /// How long a packet that arrives at `now` waits for those ahead of it.
    pub(crate) fn wait(&self, now: Duration) -> Duration {
        self.drain.busy_until.saturating_sub(now)
    }

    /// Queues a packet and says when it will have left, unless it is dropped. `mark` tries to mark
    /// it as congested instead.
    pub(crate) fn enqueue(
        &mut self,
        config: &Config,
        now: Duration,
        bytes: usize,
        mark: impl FnOnce() -> bool,
    ) -> Option<Duration> {
        while self.departures.front().is_some_and(|&left| left <= now) {
            self.departures.pop_front();
        }
        if self.departures.len() >= config.buffer {
            return None;
        }
        if let Some(codel) = config.codel {
            let turn = { self.drain }.take(config, now, 0);
            let signal = self.codel.signals(codel, turn, turn - now, self.departures.len());
            if signal && !(codel.mark && mark()) {
                // It holds its place until its turn, but uses no capacity.
                self.departures.push_back(turn);
                return None;
            }
        }
        let departure = self.drain.take(config, now, bytes);
        self.departures.push_back(departure);
        Some(departure)
    }
}
