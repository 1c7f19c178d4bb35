//! What the sender has measured of the path: its delay, its rate, and which losses are congestion.

mod delivery;
mod inbound;
mod log;
mod loss;
mod rtt;

use std::time::{Duration, Instant};

use delivery::Delivery;
pub(crate) use inbound::Inbound;
pub(crate) use log::{Packet, SendLog};
pub(crate) use loss::Loss;
use loss::{LossModel, Verdict};
pub(crate) use rtt::Rtt;

use crate::config::PathHint;
use crate::controller::{Feedback, Limit};
use crate::engine::MAX_MTU;
use crate::frame::AckFrame;
use crate::packet::Space;
use crate::rate::Rate;

/// A pace this many times the best rate yet seen could overflow any buffer.
const OVERDRIVE: f64 = 2.0;

/// The round trip assumed before the first sample.
pub(crate) fn first_rtt(hint: &PathHint) -> Duration {
    let guess = hint.rtt.unwrap_or(Duration::from_millis(100));
    guess.clamp(Duration::from_millis(10), Duration::from_secs(1))
}

/// The model of one network path.
#[derive(Debug)]
pub(crate) struct Path {
    pub(crate) log: SendLog,
    pub(crate) rtt: Rtt,
    pub(crate) loss: LossModel,
    delivery: Delivery,
    marks: [u64; 3],
    round_start: Instant,
    pub(crate) packets_lost: u64,
    /// The packets that the last ACK showed lost.
    pub(crate) just_lost: Vec<(Space, u64)>,
}

impl Path {
    pub(crate) fn new(now: Instant, hint: &PathHint) -> Self {
        Self {
            log: SendLog::default(),
            rtt: Rtt::new(first_rtt(hint)),
            loss: LossModel::new(hint.loss),
            delivery: Delivery::default(),
            marks: [0; 3],
            round_start: now,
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

    /// Learns from an ACK that the peer held for `delay`. `None` if it says nothing new.
    pub(crate) fn on_ack(
        &mut self,
        now: Instant,
        space: Space,
        ack: &AckFrame,
        delay: Duration,
    ) -> Option<Feedback> {
        let (newest, delivered) = self.log.acknowledge(space, ack)?;
        let new_round = newest.sent >= self.round_start;
        if new_round {
            self.round_start = now;
            self.rtt.on_round();
            self.loss.on_round();
            self.delivery.on_round();
        }

        // An ACK tells when its largest packet arrived, unless that was a copy or was rebuilt.
        let timed = newest.number == ack.largest()
            && newest.resent.is_none_or(|resent| now < resent + self.rtt.min() + delay);
        self.delivery.count(now, delivered, self.rtt.min());
        if timed {
            let rtt = self.rtt.sample(now, &newest, delay, self.delivery.fastest());
            self.delivery.sample(&newest, newest.sent + rtt, self.rtt.min());
        } else {
            self.rtt.bound(now - newest.sent);
        }

        let seen = &mut self.marks[space as usize];
        let mut congested = ack.marks > *seen;
        *seen = ack.marks.max(*seen);

        let mut lost = 0;
        self.just_lost.clear();
        let rates = self.delivery.rates();
        let fastest = self.delivery.fastest();
        let packet_time = fastest.unwrap_or(newest.pace).time_for(MAX_MTU as u64);
        let queue = self.rtt.queue(packet_time);
        while let Some((packet, arrived)) = self.log.next_verdict(space, now, self.rtt.patience()) {
            if packet.telling {
                let overdriven = fastest.is_none_or(|rate| packet.pace > rate * OVERDRIVE);
                congested |= self
                    .loss
                    .observe(now, Verdict { sent: packet.sent, arrived, queue, overdriven });
            }
            if !arrived {
                lost += packet.size;
                self.packets_lost += 1;
                self.just_lost.push((space, packet.number));
            }
        }

        let radio_loss = self.loss.estimate().share;
        Some(Feedback {
            now,
            sent: newest.sent,
            new_round,
            limit: if timed { newest.limit } else { Limit::Application },
            delivered,
            lost,
            congested,
            radio_loss,
            rtt: timed.then(|| self.rtt.present()),
            standing_rtt: self.rtt.standing(),
            jitter: self.rtt.jitter(),
            link_rate: rates.map(|rates| rates.carried()),
            spread: rates.is_some_and(|rates| rates.spread),
            goodput: rates.map(|rates| rates.delivered),
        })
    }
}
