//! Decides when the machine has room for another live trial.

use std::{
    mem,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use crate::bench::cores;

/// Each packet wakes a sender, the link twice and a receiver. More trials at once would finish
/// sooner, but past about this rate they begin to wait for each other's CPU.
const PACKETS_PER_CORE_SECOND: f64 = 5000.0;
/// Starting a trial takes some CPU, and its packets take a while to show in the rate.
const CORE_TIME_PER_START: Duration = Duration::from_millis(100);
/// The estimate of the rate rises at once and falls this slowly, so a lull between flights doesn't
/// pass for room.
const HALF_LIFE: Duration = Duration::from_millis(500);

/// What running trials tell of their work.
#[derive(Debug, Default)]
pub(super) struct Load {
    /// Sent since the gauge last looked.
    pub(super) packets: AtomicU64,
    starting: AtomicUsize,
}

impl Load {
    /// Runs the start of a server, which keeps a core busy.
    pub(super) fn starting<T>(&self, start: impl FnOnce() -> T) -> T {
        self.starting.fetch_add(1, Relaxed);
        let started = start();
        self.starting.fetch_sub(1, Relaxed);
        started
    }
}

#[derive(Debug)]
pub(super) struct Gauge<'a> {
    load: &'a Load,
    cores: usize,
    rate: f64,
    read_at: Instant,
}

impl<'a> Gauge<'a> {
    pub(super) fn new(load: &'a Load) -> Self {
        Self { load, cores: cores(), rate: 0.0, read_at: Instant::now() }
    }

    /// Waits for the least time between two starts, and says whether there is room then.
    pub(super) fn next_has_room(&mut self) -> bool {
        thread::sleep(CORE_TIME_PER_START / self.cores as u32);
        let elapsed = mem::replace(&mut self.read_at, Instant::now()).elapsed();
        let rate = self.load.packets.swap(0, Relaxed) as f64 / elapsed.as_secs_f64();
        self.rate = rate.max(self.rate * 0.5f64.powf(elapsed.div_duration_f64(HALF_LIFE)));
        self.rate < PACKETS_PER_CORE_SECOND * self.cores as f64
            && self.load.starting.load(Relaxed) < self.cores.div_ceil(2)
    }
}
