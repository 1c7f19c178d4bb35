//! What one protocol delivers from one origin.
//!
//! The clock runs only while a caller is waiting for body bytes, so neither a server's thinking
//! nor a slow reader looks like a slow network.

use std::ops::Sub;
use std::time::Duration;

use crate::Time;

/// Rates older than this say nothing about the network as it is.
const STALE: Duration = Duration::from_secs(60);

/// Bytes, and the time that they took.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) bytes: u64,
    pub(crate) time: Duration,
}

impl Reading {
    /// In bytes per second.
    pub(crate) fn rate(self) -> f64 {
        self.bytes as f64 / self.time.as_secs_f64().max(1e-3)
    }
}

impl Sub for Reading {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self { bytes: self.bytes - earlier.bytes, time: self.time - earlier.time }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Meter {
    bodies: u32,
    waiting: u32,
    updated: Time,
    total: Reading,
    /// Time spent waiting, without the round trips that [`Self::begin_body`] adds.
    pub(crate) waited: Duration,
    /// The totals at the last three window edges, oldest first.
    edges: [Reading; 3],
    windows: u8,
}

impl Meter {
    /// The first body of a burst is charged a round trip. Without it, one that fits a single
    /// flight would seem to take no time at all.
    pub(crate) fn begin_body(&mut self, now: Time, rtt: Duration) {
        if self.bodies == 0 {
            if now - self.updated > STALE {
                self.restart(now);
            }
            self.total.time += rtt;
        }
        self.bodies += 1;
    }

    pub(crate) fn has_bodies(&self) -> bool {
        self.bodies > 0
    }

    pub(crate) fn end_body(&mut self) {
        self.bodies -= 1;
    }

    pub(crate) fn begin_wait(&mut self, now: Time) {
        self.read(now);
        self.waiting += 1;
    }

    pub(crate) fn end_wait(&mut self, now: Time) {
        self.read(now);
        self.waiting -= 1;
    }

    pub(crate) fn add(&mut self, bytes: u64) {
        self.total.bytes = self.total.bytes.saturating_add(bytes);
    }

    /// The totals so far.
    pub(crate) fn read(&mut self, now: Time) -> Reading {
        if self.waiting > 0 {
            self.total.time += now - self.updated;
            self.waited += now - self.updated;
        }
        self.updated = now;
        self.total
    }

    /// Closes the current window if it is `length` long or holds a megabyte, and returns it.
    pub(crate) fn roll(&mut self, now: Time, length: Duration) -> Option<Reading> {
        let window = self.read(now) - self.edges[2];
        (window.time >= length || window.bytes >= 1 << 20).then(|| {
            self.edges = [self.edges[1], self.edges[2], self.total];
            self.windows = self.windows.saturating_add(1);
            window
        })
    }

    /// The rate over the last two windows.
    pub(crate) fn recent_rate(&self) -> Option<f64> {
        (self.windows >= 2).then(|| (self.edges[2] - self.edges[0]).rate())
    }

    /// Forgets the recent rate, after an outage or a change of network.
    pub(crate) fn restart(&mut self, now: Time) {
        self.edges = [self.read(now); 3];
        self.windows = 0;
    }
}
