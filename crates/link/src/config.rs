//! The settings of one direction of a link.

use std::{ops::Range, time::Duration};

use crate::{FULL_PACKET, Rate, Trace};

/// What drains the queue.
#[derive(Debug, Clone)]
pub enum Capacity {
    /// No queue ever forms.
    Unlimited,
    /// A steady rate.
    Rate(Rate),
    /// The recorded capacity of a real network.
    Trace(Trace),
}

impl Capacity {
    /// The long-run rate, if there is a limit.
    pub fn mean_rate(&self) -> Option<Rate> {
        match self {
            Self::Unlimited => None,
            Self::Rate(rate) => Some(*rate),
            Self::Trace(trace) => Some(trace.mean_rate()),
        }
    }
}

impl From<Rate> for Capacity {
    fn from(rate: Rate) -> Self {
        Self::Rate(rate)
    }
}

impl From<Trace> for Capacity {
    fn from(trace: Trace) -> Self {
        Self::Trace(trace)
    }
}

/// How losses cluster. The long-run share that is lost stays [`Config::loss`].
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Burst {
    /// Each packet is lost or not by itself.
    #[default]
    Independent,
    /// Runs of this mean number of packets, geometrically distributed (Gilbert's model).
    Packets(f64),
    /// Fades of this mean length, exponentially distributed, that take every packet in them.
    Time(Duration),
}

/// A token bucket that drops what exceeds it, and queues nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Policer {
    /// How fast the bucket fills.
    pub rate: Rate,
    /// What the bucket holds, in bytes. It starts full.
    pub burst: usize,
}

/// CoDel (RFC 8289), which drops from the head of a queue that has stood for too long.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CoDel {
    /// The wait that is tolerated.
    pub target: Duration,
    /// How long the wait may stay above that.
    pub interval: Duration,
    /// Marks the packets that can carry ECN, and drops only the others.
    pub mark: bool,
}

/// The RFC's 5 ms and 100 ms, with drops.
impl Default for CoDel {
    fn default() -> Self {
        Self { target: Duration::from_millis(5), interval: Duration::from_millis(100), mark: false }
    }
}

/// One direction of a link. Start from [`Config::new`] and set the fields that differ.
///
/// Chances are from 0 to 1. A step is a time, and the value that holds from then on.
#[derive(Debug, Clone)]
pub struct Config {
    /// What drains the queue.
    pub capacity: Capacity,
    /// Packets that the queue holds, the one being sent included.
    pub buffer: usize,
    /// One-way delay.
    pub delay: Duration,
    /// The most extra delay, drawn uniformly for each packet. Order is kept, as a radio keeps it.
    pub jitter: Duration,
    /// The share of packets lost after they have used the link's capacity.
    pub loss: f64,
    /// How those losses cluster.
    pub burst: Burst,
    /// The chance that a packet is held back by `reorder_delay` while others pass it.
    pub reorder: f64,
    /// How long a reordered packet is held back.
    pub reorder_delay: Duration,
    /// The chance that a packet arrives twice.
    pub duplicate: f64,
    /// The chance that one bit of a packet is flipped.
    pub corrupt: f64,
    /// The largest IP packet that passes. Larger ones vanish without an ICMP message.
    pub mtu: usize,
    /// A policer in front of the queue.
    pub policer: Option<Policer>,
    /// Times during which everything that leaves the queue is lost.
    pub outages: Vec<Range<Duration>>,
    /// Other people's full packets, which join the queue at random (Poisson) at this mean rate.
    pub cross_traffic: Option<Rate>,
    /// Packets that wait longer than this in the queue are marked as congested (ECN).
    pub mark_after: Option<Duration>,
    /// The chance that the link layer sends a packet again. It and all behind it wait.
    pub retry: f64,
    /// How long a retry takes.
    pub retry_delay: Duration,
    /// Above zero, packets are held and released together this often: an uplink's grants, or
    /// Wi-Fi's aggregates.
    pub batch: Duration,
    /// Steady rates that take the place of `capacity`, also for what is already queued.
    pub rate_steps: Vec<(Duration, Rate)>,
    /// Changes of `delay`, for packets that leave the queue from then on. Order is kept.
    pub delay_steps: Vec<(Duration, Duration)>,
    /// Changes of `mtu`.
    pub mtu_steps: Vec<(Duration, usize)>,
    /// Times during which nothing leaves the queue. Only a full queue drops.
    pub stalls: Vec<Range<Duration>>,
    /// Manages the queue, which `buffer` still bounds.
    pub codel: Option<CoDel>,
}

impl Config {
    /// A clean direction of a path whose whole round trip takes `rtt`.
    ///
    /// The buffer is one bandwidth-delay product, and at least 50 packets.
    pub fn new(capacity: impl Into<Capacity>, rtt: Duration) -> Self {
        let capacity = capacity.into();
        let product = capacity.mean_rate().map_or(0.0, |rate| rate.bytes_in(rtt));
        Self {
            capacity,
            buffer: ((product / FULL_PACKET as f64).ceil() as usize).max(50),
            delay: rtt / 2,
            jitter: Duration::ZERO,
            loss: 0.0,
            burst: Burst::Independent,
            reorder: 0.0,
            reorder_delay: Duration::from_millis(10),
            duplicate: 0.0,
            corrupt: 0.0,
            mtu: FULL_PACKET,
            policer: None,
            outages: Vec::new(),
            cross_traffic: None,
            mark_after: None,
            retry: 0.0,
            // LTE's hybrid ARQ sends again eight subframes later.
            retry_delay: Duration::from_millis(8),
            batch: Duration::ZERO,
            rate_steps: Vec::new(),
            delay_steps: Vec::new(),
            mtu_steps: Vec::new(),
            stalls: Vec::new(),
            codel: None,
        }
    }

    pub(crate) fn delay_at(&self, now: Duration) -> Duration {
        stepped(&self.delay_steps, now).unwrap_or(self.delay)
    }
}

/// The value of the latest step that has been taken by `now`.
pub(crate) fn stepped<T: Copy>(steps: &[(Duration, T)], now: Duration) -> Option<T> {
    steps.iter().filter(|step| step.0 <= now).max_by_key(|step| step.0).map(|step| step.1)
}
