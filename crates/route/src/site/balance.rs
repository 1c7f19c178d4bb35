//! Which of two open connections would deliver a piece of work sooner.

use std::time::Duration;

use super::leg::Leg;
use crate::Time;
use crate::meter::Reading;

/// The round trips of waiting that a rate rests on. More are steadier, and follow a window that
/// opens or shuts later.
const HORIZON: f64 = 8.0;
/// A connection has shown what it can do after this many, since it starts slowly.
const PROVEN: f64 = 3.5;
/// A leg that was left unused for this long gets another chance.
const STALE: Duration = Duration::from_secs(5);
/// How many times HTTP/3's rate TCP is taken to deliver until it has shown otherwise. It is what
/// the app had, so doubt is in its favour.
const PRESUMED: f64 = 8.0;
/// What a host's stack has taken can't be taken back. So TCP is trusted with half of the work, or
/// with four round trips of slow start if that is more.
const FIRST_STAKE: f64 = 200e3;
/// Or with this many round trips at its rate, which leaves room to grow and to wait for losses.
const STAKE: f64 = 16.0;

/// One leg's recent rate.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Gauge {
    seen: Reading,
    used: Time,
    /// These two fade over [`HORIZON`].
    bytes: f64,
    seconds: f64,
    /// The bytes since it was last stale.
    pub(super) total: u64,
}

impl Gauge {
    pub(super) fn follow(&mut self, now: Time, reading: Reading, rtt: Duration) {
        let step = reading - std::mem::replace(&mut self.seen, reading);
        if step.bytes > 0 || !step.time.is_zero() {
            let kept = 1.0 / (1.0 + step.time.as_secs_f64() / (rtt.as_secs_f64() * HORIZON));
            self.bytes = (self.bytes + step.bytes as f64) * kept;
            self.seconds = (self.seconds + step.time.as_secs_f64()) * kept;
            (self.used, self.total) = (now, self.total.saturating_add(step.bytes));
        } else if now - self.used > STALE {
            self.forget();
        }
    }

    pub(super) fn forget(&mut self) {
        *self = Self { seen: self.seen, ..Self::default() };
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.seconds > 0.0
    }

    pub(super) fn is_proven(&self, rtt: Duration) -> bool {
        self.seconds >= rtt.as_secs_f64() * PROVEN
    }

    /// In bytes per second, and never zero.
    pub(super) fn rate(&self) -> f64 {
        (self.bytes / self.seconds.max(1e-3)).max(1.0)
    }
}

/// Both legs' backlogs and rates at one moment.
#[derive(Debug)]
pub(super) struct Balance {
    backlogs: [f64; 2],
    rates: [f64; 2],
    /// TCP takes nothing more once its backlog is this large.
    stake: f64,
    rtt: f64,
    /// The size to assume of a response that has not begun.
    typical: u64,
}

impl Balance {
    pub(super) fn new(
        gauges: &[Gauge; 2],
        backlogs: [u64; 2],
        rtt: Duration,
        typical: u64,
    ) -> Self {
        let [quic, tcp] = gauges;
        let quic_rate = quic.rate().max(if quic.is_proven(rtt) { 0.0 } else { tcp.rate() });
        let presumed = if tcp.is_proven(rtt) { 0.0 } else { quic_rate * PRESUMED };
        let (rtt, backlogs) = (rtt.as_secs_f64(), backlogs.map(|bytes| bytes as f64));
        Self {
            backlogs,
            rates: [quic_rate, tcp.rate().max(presumed)],
            stake: (tcp.rate() * rtt * STAKE)
                .max(FIRST_STAKE)
                .max((backlogs[0] + backlogs[1]) / 2.0),
            rtt,
            typical,
        }
    }

    /// The seconds until `leg` would be through its backlog and `more`.
    fn done(&self, leg: Leg, more: u64) -> f64 {
        (self.backlogs[leg as usize] + more as f64) / self.rates[leg as usize]
    }

    fn tcp_has_room(&self) -> bool {
        self.backlogs[Leg::Tcp as usize] < self.stake
    }

    /// Whether a new request should go over TCP.
    pub(super) fn favours_tcp(&self) -> bool {
        self.tcp_has_room()
            && self.done(Leg::Tcp, self.typical) < self.done(Leg::Quic, self.typical)
    }

    /// What is given to HTTP/3 can't be taken back either, and TCP is what the app had.
    pub(super) fn lift_stake(&mut self) {
        self.stake = f64::INFINITY;
    }

    pub(super) fn add_request(&mut self, leg: Leg) {
        self.backlogs[leg as usize] += self.typical as f64;
    }

    /// Counts the `rest` of a body as TCP's, if that pays. Asking takes a round trip, and what was
    /// on its way over HTTP/3 is thrown away, which is worth another.
    pub(super) fn shift(&mut self, rest: u64) -> bool {
        let pays = self.done(Leg::Tcp, rest) + self.rtt * 2.0 < self.done(Leg::Quic, 0);
        let shifts = pays && self.tcp_has_room();
        if shifts {
            self.backlogs = [self.backlogs[0] - rest as f64, self.backlogs[1] + rest as f64];
        }
        shifts
    }
}
