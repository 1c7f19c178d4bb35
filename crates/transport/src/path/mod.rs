//! What the sender has measured of the path: its delay, its rate, and which losses are congestion.

mod alarm;
mod delivery;
mod inbound;
mod log;
mod radio;
mod rtt;
mod stalls;
mod tally;
#[cfg(test)]
mod tests;

use std::mem::replace;
use std::time::{Duration, Instant};

use alarm::Alarm;
use delivery::Delivery;
pub(crate) use inbound::Inbound;
pub(crate) use log::{Packet, SendLog};
pub(crate) use radio::Loss;
use radio::Radio;
pub(crate) use rtt::Rtt;

use crate::config::PathHint;
use crate::controller::{Feedback, Limit};
use crate::datagram::MAX_MTU;
use crate::frame::AckFrame;
use crate::packet::Space;
use crate::rate::Rate;

/// A pace this many times what a round delivers could overflow any buffer or bucket.
const OVERDRIVE: f64 = 2.5;

/// A silence of this many timeouts took the probes too, which a full buffer would not have.
const OUTAGE: u32 = 4;

/// The rate that a scheduler assumes before the first sample.
const UNMEASURED: Rate = Rate::from_bytes_per_second(40_000);

/// The model of one network path.
#[derive(Debug)]
pub(crate) struct Path {
    pub(crate) log: SendLog,
    pub(crate) rtt: Rtt,
    pub(crate) loss: Radio,
    /// The sender may wait for as long as a queue keeps the link busy.
    pub(crate) thrifty: bool,
    alarm: Alarm,
    /// When congestion was last called, or an outage ended. Packets sent before then say nothing.
    called: Instant,
    /// How many packets have been lost in a row.
    run: u32,
    /// Where the last packet that told of loss ended.
    judged: u64,
    delivery: Delivery,
    marks: [u64; 3],
    round_start: Instant,
    last_ack: Instant,
    pub(crate) packets_lost: u64,
    /// The packets that the last ACK showed lost.
    pub(crate) just_lost: Vec<(Space, u64)>,
}

impl Path {
    pub(crate) fn new(now: Instant, hint: &PathHint) -> Self {
        let mut loss = Radio::new(now);
        loss.hint(hint.loss);
        Self {
            log: SendLog::default(),
            rtt: Rtt::new(now, hint.first_rtt()),
            loss,
            thrifty: false,
            alarm: Alarm::default(),
            called: now,
            run: 0,
            judged: 0,
            delivery: Delivery::default(),
            marks: [0; 3],
            round_start: now,
            last_ack: now,
            packets_lost: 0,
            just_lost: Vec::new(),
        }
    }

    /// Starts afresh on another network. Only what belongs to the connection is kept.
    pub(crate) fn restart(&mut self, now: Instant) {
        let hint = PathHint { rtt: Some(self.rtt.smoothed()), ..PathHint::default() };
        *self =
            Self { marks: self.marks, packets_lost: self.packets_lost, ..Self::new(now, &hint) };
    }

    pub(crate) fn best_rate(&self) -> Option<Rate> {
        self.delivery.fastest()
    }

    /// How long the link takes over `bytes`. One that is yet to be measured is taken to be slow.
    pub(crate) fn time_for(&self, bytes: u64) -> Duration {
        self.best_rate().unwrap_or(UNMEASURED).time_for(bytes)
    }

    /// How long a packet that left now would take to arrive.
    pub(crate) fn delay(&self) -> Duration {
        self.rtt.min() / 2 + self.queue()
    }

    /// How much of that it would wait.
    pub(crate) fn queue(&self) -> Duration {
        let carrying = self.time_for(self.log.in_flight() + MAX_MTU as u64);
        // The best rate flatters a link that swings, and its round trips don't.
        let seen = if self.log.in_flight() > 0 { self.rtt.expected() } else { Duration::ZERO };
        carrying.max(seen).saturating_sub(self.rtt.min())
    }

    /// The share of the flight that a thrifty sender may send at once: what waits in a standing
    /// queue, or twice that until congestion has shown where the buffer ends.
    pub(crate) fn spare_share(&self) -> f64 {
        let standing = self.rtt.standing();
        let trust = if self.loss.called { 1.0 } else { 2.0 };
        match self.thrifty && standing > self.rtt.min() {
            true => trust * (1.0 - self.rtt.min().div_duration_f64(standing)),
            false => 0.0,
        }
    }

    /// Learns from an ACK that the peer held for `delay`. `None` if it says nothing new.
    pub(crate) fn on_ack(
        &mut self,
        now: Instant,
        space: Space,
        ack: &AckFrame,
        delay: Duration,
        inbound: &Inbound,
    ) -> Option<Feedback> {
        self.log.learn_reordering(space, ack, self.rtt.min());
        let (newest, delivered) = self.log.acknowledge(space, ack)?;
        let new_round = newest.sent >= self.round_start;
        if new_round {
            self.round_start = now;
            self.loss.on_round(now, inbound.tally());
            self.delivery.on_round();
        }

        // An ACK tells when its largest packet arrived, unless that was a copy or was rebuilt.
        let timed = newest.number == ack.largest()
            && newest.resent.is_none_or(|resent| now < resent + self.rtt.min() + delay);
        self.delivery.count(now, delivered, self.rtt.min());
        if timed {
            let rtt = self.rtt.sample(now, &newest, delay, self.delivery.fastest());
            let covered = if self.thrifty { rtt - self.rtt.min() } else { Duration::ZERO };
            self.delivery.sample(&newest, newest.sent + rtt, self.rtt.min(), covered);
        } else {
            self.rtt.bound(now - newest.sent);
        }

        let seen = &mut self.marks[space as usize];
        let mut congested = ack.marks > *seen && newest.sent >= self.called;
        *seen = ack.marks.max(*seen);

        let (mut lost, mut excess) = (0, 0.0);
        self.just_lost.clear();
        let rates = self.delivery.rates();
        let packet_time = self.best_rate().unwrap_or(newest.pace).time_for(MAX_MTU as u64);
        let unqueued = self.rtt.unqueued(packet_time);
        let queued = self.rtt.present() > unqueued;
        self.loss.on_rtt(now, queued, self.rtt.min()..unqueued);
        let excuse = self.loss.excuse(queued);
        let overdrive = Rate::of(self.delivery.per_round(), self.rtt.min()) * OVERDRIVE;
        if now > replace(&mut self.last_ack, now) + self.rtt.patience() * OUTAGE {
            self.called = now;
        }
        while let Some((packet, arrived)) = self.log.next_verdict(space, now, self.rtt.patience()) {
            if packet.telling {
                let run = self.run;
                self.run = if arrived { 0 } else { run.saturating_add(1) };
                let next = replace(&mut self.judged, packet.offset) + packet.size == packet.offset;
                if arrived {
                    self.loss.count(run, packet.follows && next);
                }
                if packet.sent >= self.called && !congested {
                    excess += if arrived { -excuse.runs } else { f64::from(run == 0) };
                    self.alarm.observe(arrived, run, queued || packet.pace > overdrive, excuse);
                    congested = !arrived && self.alarm.calls(self.log.in_flight() / MAX_MTU as u64);
                }
            }
            if !arrived {
                lost += if packet.telling { packet.size } else { 0 };
                self.packets_lost += 1;
                self.just_lost.push((space, packet.number));
            }
        }
        if congested {
            (self.called, self.loss.called) = (now, true);
        }
        Some(Feedback {
            now,
            sent: newest.sent,
            new_round,
            limit: if timed { newest.limit } else { Limit::Application },
            delivered,
            lost,
            congested,
            excess,
            excused: excuse.benefit,
            radio_loss: self.loss.estimate().share,
            rtt: timed.then(|| self.rtt.present()),
            standing_rtt: self.rtt.standing(),
            jitter: self.rtt.stalls.usual(),
            link_rate: rates.map(|rates| rates.carried()),
            spread: rates.is_some_and(|rates| rates.spread),
            goodput: rates.map(|rates| rates.delivered),
            least_rtt: self.rtt.min(),
            queued,
            frequent_stall: self.rtt.stalls.frequent(),
        })
    }
}
