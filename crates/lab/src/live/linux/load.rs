//! Decides when the machine has room for another live trial.

use std::{
    fs, mem,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use crate::run::cores;

/// A busier machine would finish sooner, but its trials would wait for each other's CPU.
const BUSY_SHARE: f64 = 0.5;
/// Below this rate a busy machine is not our doing, and holding trials back would not help. A packet
/// wakes a sender, the link twice and a receiver, which takes about 100 µs on a virtual machine.
const LIGHT_PACKETS_PER_CORE_SECOND: f64 = 2000.0;
/// Starting a trial takes some CPU, and its work takes a while to show.
const CORE_TIME_PER_START: Duration = Duration::from_millis(100);
/// Shorter is quicker to see a rise, and longer is slower to take a lull for room.
const HALF_LIFE: Duration = Duration::from_millis(200);

/// What running trials tell of their work.
#[derive(Debug, Default)]
pub(super) struct Load {
    /// Sent since the gauge last looked. A costly client's count several times.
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
    read_at: Instant,
    cpu_seconds: f64,
    /// Running means: packets a second, and cores in use.
    rate: f64,
    busy: f64,
}

impl<'a> Gauge<'a> {
    pub(super) fn new(load: &'a Load) -> Self {
        Self {
            load,
            cores: cores(),
            read_at: Instant::now(),
            cpu_seconds: cpu_seconds(),
            rate: 0.0,
            busy: 0.0,
        }
    }

    /// Waits for the least time between two starts, and says whether there is room then.
    pub(super) fn next_has_room(&mut self) -> bool {
        thread::sleep(CORE_TIME_PER_START / self.cores as u32);
        let elapsed = mem::replace(&mut self.read_at, Instant::now()).elapsed();
        let before = mem::replace(&mut self.cpu_seconds, cpu_seconds());
        let weight = 1.0 - 0.5f64.powf(elapsed.div_duration_f64(HALF_LIFE));
        let follow = |mean: &mut f64, amount: f64| {
            *mean += weight * (amount / elapsed.as_secs_f64() - *mean)
        };
        follow(&mut self.rate, self.load.packets.swap(0, Relaxed) as f64);
        follow(&mut self.busy, self.cpu_seconds - before);
        let cores = self.cores as f64;
        (self.busy < BUSY_SHARE * cores || self.rate < LIGHT_PACKETS_PER_CORE_SECOND * cores)
            && self.load.starting.load(Relaxed) < self.cores.div_ceil(2)
    }
}

/// What the whole machine has spent, but for niced work, which gives way. NaN if it won't say.
fn cpu_seconds() -> f64 {
    let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
    let hundredths: Vec<f64> =
        stat.split_whitespace().skip(1).map_while(|field| field.parse().ok()).collect();
    match hundredths[..] {
        [user, _nice, system, _idle, _io_wait, irq, soft_irq, ..] => {
            (user + system + irq + soft_irq) / 100.0
        }
        _ => f64::NAN,
    }
}
