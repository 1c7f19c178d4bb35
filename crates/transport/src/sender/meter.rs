//! Decides how much may leave now, by the controller's window and rate.

use std::time::{Duration, Instant};

use super::pacer::Pacer;
use crate::congestion::Congestion;
use crate::controller::{Controller, Feedback, Goodput, Limit};
use crate::engine;
use crate::frame::PathId;
use crate::path::Path;
use crate::rate::Rate;

/// After this long with nothing sent, the controller starts afresh. Longer keeps the rate between
/// more requests, and bursts an old window into more links that have slowed since.
const STALE: Duration = Duration::from_secs(10);

/// Datagrams that leave within this time are one train.
const TRAIN_GAP: Duration = Duration::from_micros(50);

/// How many datagrams may leave, or what stops them and until when.
pub(super) type Allowance = Result<u64, (Limit, Instant)>;

enum Steering {
    Own(Box<Goodput>),
    Custom(Box<dyn Controller>),
    /// The engine paces its own packets, and only copies and repair are metered here, by its window.
    Engine,
}

pub(super) struct Meter {
    congestion: Congestion,
    first_window: u32,
    steering: Steering,
    pacer: Pacer,
    /// One datagram may pass a full window.
    probe: bool,
    /// Probes since the last feedback.
    unanswered: u32,
    last_sent: Instant,
    last_size: u64,
}

impl Meter {
    pub(super) fn new(
        now: Instant,
        congestion: Congestion,
        first_window: u32,
        rtt: Duration,
        known: Option<Rate>,
    ) -> Self {
        let steering = match &congestion {
            Congestion::Goodput => {
                Steering::Own(Box::new(Goodput::new(now, rtt, known, first_window)))
            }
            Congestion::Custom(make) => Steering::Custom(make()),
            Congestion::Cubic | Congestion::NewReno | Congestion::Bbr => Steering::Engine,
        };
        Self {
            congestion,
            first_window,
            steering,
            pacer: Pacer::new(now),
            probe: false,
            unanswered: 0,
            last_sent: now,
            last_size: 0,
        }
    }

    pub(super) fn restart(&mut self, now: Instant, rtt: Duration) {
        *self = Self::new(now, self.congestion.clone(), self.first_window, rtt, None);
    }

    /// Whether the engine's packets are metered here too.
    pub(super) fn gates_engine(&self) -> bool {
        !matches!(self.steering, Steering::Engine)
    }

    pub(super) fn couple(&mut self, coupled: bool) {
        if let Steering::Own(goodput) = &mut self.steering {
            goodput.coupled = coupled;
        }
    }

    pub(super) fn on_feedback(&mut self, feedback: &Feedback) {
        self.unanswered = 0;
        match &mut self.steering {
            Steering::Own(goodput) => goodput.on_feedback(feedback),
            Steering::Custom(custom) => custom.on_feedback(feedback),
            Steering::Engine => {}
        }
    }

    /// Lets one datagram past the window, unless something left in the last `quiet`. The engine
    /// holds back even ACKs and PINGs while it has data that the window stops.
    pub(super) fn permit_probe(&mut self, now: Instant, quiet: Duration) {
        self.probe |= now >= self.last_sent + quiet;
    }

    pub(super) fn window_and_rate(
        &self,
        engine: &engine::Connection,
        id: PathId,
        path: &Path,
    ) -> (u64, Rate) {
        match &self.steering {
            Steering::Own(goodput) => (goodput.window(), goodput.pacing_rate()),
            Steering::Custom(custom) => (custom.window(), custom.pacing_rate()),
            // RFC 9002 §7.7.
            Steering::Engine => {
                (engine.window(id), Rate::of(engine.window(id), path.rtt.smoothed()) * 1.25)
            }
        }
    }

    pub(super) fn allow(
        &mut self,
        now: Instant,
        engine: &engine::Connection,
        id: PathId,
        path: &mut Path,
        max_segments: u64,
        idle: bool,
    ) -> Allowance {
        if idle && now > self.last_sent + STALE {
            self.restart(now, path.rtt.smoothed());
        }
        if let (true, Steering::Own(goodput)) = (idle, &mut self.steering) {
            goodput.on_idle(now, path.log.in_flight());
        }
        let mtu = engine.mtu(id) as u64;
        let (window, rate) = self.window_and_rate(engine, id, path);
        let window = window.max(2 * mtu);
        let expiry = idle
            .then(|| path.log.expire(now, path.rtt.smoothed(), window.saturating_mul(2)))
            .flatten();
        let packets = window / mtu;
        let thrifty = Pacer::thrifty_batch(packets, if idle { 0.0 } else { path.spare_share() });
        let (window, thrifty) = match &self.steering {
            // The window has grown to make room for such batches, and a dip must empty that too.
            Steering::Own(goodput) if goodput.is_dipping() => (window - thrifty * mtu, 0),
            Steering::Own(_) => (window, thrifty),
            _ => (window, 0),
        };
        let usual = Pacer::batch(rate, mtu, path.rtt.min()).min(packets / 8);
        let batch = match now < self.last_sent + TRAIN_GAP {
            true => 1,
            false => usual.max(thrifty).min(max_segments).max(2).min(packets / 2),
        };
        let paced = self.pacer.allow(now, rate, mtu, batch, idle);
        let room = window.saturating_sub(path.log.in_flight()).saturating_add(mtu / 2) / mtu;
        if room < batch {
            // If the whole window or all its ACKs were lost, nothing will open it. The engine's own
            // timeout allows for a delayed ACK, which is many round trips on a short path.
            let wait = path.rtt.patience().max(rate.time_for(mtu));
            let overdue = self.last_sent + wait * (1 << (self.unanswered / 2).min(8));
            self.unanswered += u32::from(!self.probe && overdue <= now);
            self.probe |= overdue <= now;
            return if self.probe {
                Ok(1)
            } else {
                Err((Limit::Window, expiry.map_or(overdue, |time| time.min(overdue))))
            };
        }
        paced.map(|paced| paced.min(room).min(max_segments)).map_err(|due| (Limit::Pacer, due))
    }

    /// Says whether the datagram left in a train, right behind one that was no larger.
    pub(super) fn on_sent(&mut self, now: Instant, bytes: u64) -> bool {
        self.pacer.spend(bytes);
        self.probe = false;
        let no_smaller = bytes >= std::mem::replace(&mut self.last_size, bytes);
        now < std::mem::replace(&mut self.last_sent, now) + TRAIN_GAP && no_smaller
    }
}
