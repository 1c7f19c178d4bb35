//! A packet's way through one direction of a link.

use std::{collections::VecDeque, time::Duration};

use crate::{
    Config, FULL_PACKET, Rng, TokenBucket, bottleneck::Bottleneck, config::stepped, loss::Loss,
};

/// What a link carries.
pub trait Packet: Clone {
    /// The size of the whole IP packet: for UDP over IPv4, the payload and 28 bytes.
    fn wire_len(&self) -> usize;

    /// The bytes in which corruption may flip a bit.
    fn bytes_mut(&mut self) -> &mut [u8];

    /// Sets ECN's "congestion experienced", and says whether the packet could carry it.
    fn mark_congested(&mut self) -> bool {
        false
    }
}

/// A whole IP packet.
impl Packet for Vec<u8> {
    fn wire_len(&self) -> usize {
        self.len()
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        self
    }
}

/// What becomes of a packet. It is for the observer: a sender must not be told.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// It arrives at this time.
    Arrives(Duration),
    /// It is larger than the MTU.
    TooBig,
    /// The policer had no tokens for it.
    Policed,
    /// The queue was full, or CoDel dropped it.
    Overflowed,
    /// It left the queue during an outage.
    Outage,
    /// The radio lost it.
    Lost,
}

/// What a link has done so far, in packets unless named otherwise. Cross traffic is left out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Offered to the link.
    pub sent: u64,
    /// Bytes offered to the link.
    pub sent_bytes: u64,
    /// Handed out by [`Link::recv`], duplicates included.
    pub delivered: u64,
    /// Bytes handed out by [`Link::recv`].
    pub delivered_bytes: u64,
    /// See [`Fate::TooBig`].
    pub too_big: u64,
    /// See [`Fate::Policed`].
    pub policed: u64,
    /// See [`Fate::Overflowed`].
    pub overflowed: u64,
    /// See [`Fate::Outage`].
    pub outage: u64,
    /// See [`Fate::Lost`].
    pub lost: u64,
    /// Had a bit flipped.
    pub corrupted: u64,
    /// Held back.
    pub reordered: u64,
    /// Sent on twice.
    pub duplicated: u64,
    /// Marked as congested.
    pub marked: u64,
    /// Sent again by the link layer.
    pub retried: u64,
}

/// One direction of a link. Times count from its making, and must not go backwards.
#[derive(Debug)]
pub struct Link<P> {
    config: Config,
    policer: Option<TokenBucket>,
    bottleneck: Bottleneck,
    loss: Loss,
    rng: Rng,
    cross_rng: Rng,
    next_cross: Duration,
    /// Batches are released at this time, and every [`Config::batch`] before and after.
    batch_phase: Duration,
    /// The latest arrival among packets that keep their order.
    in_order_until: Duration,
    /// Sorted by arrival.
    in_flight: VecDeque<(Duration, P)>,
    counters: Counters,
}

impl<P: Packet> Link<P> {
    /// An idle link. Give each direction a seed of its own.
    pub fn new(config: Config, seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        Self {
            policer: config.policer.map(TokenBucket::new),
            bottleneck: Bottleneck::default(),
            loss: Loss::new(config.loss, config.burst, rng.fork()),
            cross_rng: rng.fork(),
            batch_phase: config.batch.mul_f64(Rng::new(!seed).unit()),
            rng,
            next_cross: Duration::ZERO,
            in_order_until: Duration::ZERO,
            in_flight: VecDeque::new(),
            counters: Counters::default(),
            config,
        }
    }

    /// Offers a packet to the link.
    pub fn send(&mut self, now: Duration, packet: P) -> Fate {
        self.counters.sent += 1;
        self.counters.sent_bytes += packet.wire_len() as u64;
        let fate = self.carry(now, packet);
        match fate {
            Fate::Arrives(_) => {}
            Fate::TooBig => self.counters.too_big += 1,
            Fate::Policed => self.counters.policed += 1,
            Fate::Overflowed => self.counters.overflowed += 1,
            Fate::Outage => self.counters.outage += 1,
            Fate::Lost => self.counters.lost += 1,
        }
        fate
    }

    /// Takes other settings at `now`, which is time zero from then on. Packets that have left the
    /// queue arrive as they would have, and those still in it join the new one. Counters go on.
    pub fn change(&mut self, now: Duration, config: Config) {
        let seed = self.rng.next_u64();
        let old = std::mem::replace(self, Self::new(config, seed));
        self.counters = old.counters;
        let Config { jitter, batch, retry_delay, reorder_delay, .. } = old.config;
        let latest = now + old.config.delay_at(now) + jitter + batch + retry_delay + reorder_delay;
        for (arrival, packet) in old.in_flight {
            if arrival <= latest {
                self.in_order_until = arrival.saturating_sub(now);
                self.launch(self.in_order_until, packet);
            } else {
                self.send(Duration::ZERO, packet);
                (self.counters.sent, self.counters.sent_bytes) =
                    (old.counters.sent, old.counters.sent_bytes);
            }
        }
    }

    /// When [`recv`](Self::recv) next has a packet.
    pub fn next_arrival(&self) -> Option<Duration> {
        self.in_flight.front().map(|&(arrival, _)| arrival)
    }

    /// Takes the next packet that has arrived by `now`.
    pub fn recv(&mut self, now: Duration) -> Option<P> {
        if self.next_arrival()? > now {
            return None;
        }
        let (_, packet) = self.in_flight.pop_front()?;
        self.counters.delivered += 1;
        self.counters.delivered_bytes += packet.wire_len() as u64;
        Some(packet)
    }

    /// How long a packet sent at `now` would wait behind those already queued.
    pub fn queue_delay(&self, now: Duration) -> Duration {
        self.bottleneck.wait(now)
    }

    /// What the link has done so far.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    fn carry(&mut self, now: Duration, mut packet: P) -> Fate {
        let len = packet.wire_len();
        if len > stepped(&self.config.mtu_steps, now).unwrap_or(self.config.mtu) {
            return Fate::TooBig;
        }
        if self.policer.as_mut().is_some_and(|bucket| !bucket.admit(now, len)) {
            return Fate::Policed;
        }
        self.queue_cross_traffic(now);
        let wait = self.bottleneck.wait(now);
        let mut marked = false;
        let mark = || {
            marked = packet.mark_congested();
            marked
        };
        let Some(departure) = self.bottleneck.enqueue(&self.config, now, len, mark) else {
            return Fate::Overflowed;
        };
        if self.config.outages.iter().any(|outage| outage.contains(&departure)) {
            return Fate::Outage;
        }
        if self.loss.takes(departure) {
            return Fate::Lost;
        }
        let late = self.config.mark_after.is_some_and(|limit| wait > limit);
        if marked || late && packet.mark_congested() {
            self.counters.marked += 1;
        }
        if self.rng.chance(self.config.corrupt) {
            self.flip_a_bit(packet.bytes_mut());
        }
        let arrival = self.arrival(departure);
        if self.rng.chance(self.config.duplicate) {
            self.counters.duplicated += 1;
            self.launch(arrival, packet.clone());
        }
        self.launch(arrival, packet);
        Fate::Arrives(arrival)
    }

    fn queue_cross_traffic(&mut self, now: Duration) {
        let Some(rate) = self.config.cross_traffic else { return };
        let gap = rate.time_for(FULL_PACKET).as_secs_f64();
        while self.next_cross < now {
            self.bottleneck.enqueue(&self.config, self.next_cross, FULL_PACKET, || false);
            self.next_cross += self.cross_rng.exponential(gap);
        }
    }

    fn flip_a_bit(&mut self, bytes: &mut [u8]) {
        let bit = self.rng.below(bytes.len() as u64 * 8) as usize;
        if let Some(byte) = bytes.get_mut(bit / 8) {
            *byte ^= 1 << (bit % 8);
            self.counters.corrupted += 1;
        }
    }

    fn arrival(&mut self, departure: Duration) -> Duration {
        let jitter = self.config.jitter.mul_f64(self.rng.unit());
        let mut ready = departure + self.config.delay_at(departure) + jitter;
        if self.rng.chance(self.config.retry) {
            self.counters.retried += 1;
            ready += self.config.retry_delay;
        }
        self.in_order_until = self.in_order_until.max(self.next_batch(ready));
        if self.rng.chance(self.config.reorder) {
            self.counters.reordered += 1;
            return self.in_order_until + self.config.reorder_delay;
        }
        self.in_order_until
    }

    fn next_batch(&self, ready: Duration) -> Duration {
        let period = self.config.batch.as_nanos();
        if period == 0 {
            return ready;
        }
        let batches = ready.saturating_sub(self.batch_phase).as_nanos().div_ceil(period);
        self.batch_phase + Duration::from_nanos((batches * period) as u64)
    }

    fn launch(&mut self, arrival: Duration, packet: P) {
        let place = self.in_flight.partition_point(|&(other, _)| other <= arrival);
        self.in_flight.insert(place, (arrival, packet));
    }
}
