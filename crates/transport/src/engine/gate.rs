//! Stands where the engine expects a congestion controller, so that we can overrule the window.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use noq_proto::RttEstimator;
use noq_proto::congestion::{Controller, ControllerFactory, ControllerMetrics};

/// A window, in bytes, and a rate, in bytes a second, that never bind.
const UNBOUNDED: u64 = 1 << 40;

/// Opens and shuts one path's gate. It starts shut.
#[derive(Debug, Clone, Default)]
pub(super) struct Latch(Arc<State>);

#[derive(Debug, Default)]
struct State {
    open: AtomicBool,
    pushed: AtomicBool,
}

impl Latch {
    pub(super) fn of(controller: &dyn Controller) -> Option<Self> {
        controller.clone_box().into_any().downcast::<Gate>().ok().map(|gate| gate.latch)
    }

    pub(super) fn set_open(&self, open: bool) {
        self.0.open.store(open, Relaxed);
        self.0.pushed.store(false, Relaxed);
    }

    /// Whether the engine has had something to send since the gate was last shut.
    pub(super) fn was_pushed(&self) -> bool {
        self.0.pushed.load(Relaxed)
    }
}

/// Makes a gate for each path, around one of the engine's controllers or none.
pub(super) struct Gates(pub(super) Option<Arc<dyn ControllerFactory + Send + Sync>>);

impl ControllerFactory for Gates {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        let inner = self.0.clone().map(|factory| factory.build(now, mtu));
        Box::new(Gate { latch: Latch::default(), inner })
    }
}

/// One path's window: unbounded while open, and otherwise the inner controller's, or zero.
#[derive(Debug)]
struct Gate {
    latch: Latch,
    inner: Option<Box<dyn Controller>>,
}

impl Gate {
    fn is_open(&self) -> bool {
        self.latch.0.open.load(Relaxed)
    }
}

/// Passes these events to the inner controller.
macro_rules! forward {
    ($($event:ident($($name:ident: $type:ty),*);)*) => {$(
        fn $event(&mut self, $($name: $type),*) {
            if let Some(inner) = &mut self.inner {
                inner.$event($($name),*);
            }
        }
    )*};
}

impl Controller for Gate {
    forward! {
        on_sent(now: Instant, bytes: u64, largest: u64);
        on_packet_sent(now: Instant, bytes: u16, number: u64);
        on_ack(now: Instant, sent: Instant, bytes: u64, number: u64, idle: bool, rtt: &RttEstimator);
        on_end_acks(now: Instant, in_flight: u64, idle: bool, largest: Option<u64>);
        on_congestion_event(now: Instant, sent: Instant, lasts: bool, ecn: bool, bytes: u64, largest: u64);
        on_packet_lost(bytes: u16, number: u64, now: Instant);
        on_spurious_congestion_event();
        on_mtu_update(mtu: u16);
        on_ack_frequency_update(threshold: u64, delay: Duration);
    }

    fn window(&self) -> u64 {
        if self.is_open() { UNBOUNDED } else { self.inner.as_ref().map_or(0, |c| c.window()) }
    }

    fn on_cwnd_limited(&mut self) {
        match &mut self.inner {
            Some(inner) => inner.on_cwnd_limited(),
            None => self.latch.0.pushed.store(true, Relaxed),
        }
    }

    fn metrics(&self) -> ControllerMetrics {
        if let Some(inner) = &self.inner {
            return inner.metrics();
        }
        let mut metrics = ControllerMetrics::default();
        metrics.congestion_window = UNBOUNDED;
        metrics.pacing_rate = Some(UNBOUNDED);
        metrics
    }

    fn initial_window(&self) -> u64 {
        self.inner.as_ref().map_or(UNBOUNDED, |inner| inner.initial_window())
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        let inner = self.inner.as_ref().map(|inner| inner.clone_box());
        Box::new(Self { latch: self.latch.clone(), inner })
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
