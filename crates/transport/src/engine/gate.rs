//! Stands where the engine expects a congestion controller, so that our pacer decides instead.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use noq_proto::congestion::{Controller, ControllerFactory, ControllerMetrics};

/// A window, in bytes, and a rate, in bytes a second, that never bind.
const UNBOUNDED: u64 = 1 << 40;

/// One path's congestion window, which is either unbounded or zero. It starts shut.
#[derive(Debug, Clone, Default)]
pub(super) struct Gate(Arc<State>);

#[derive(Debug, Default)]
struct State {
    open: AtomicBool,
    pushed: AtomicBool,
}

impl Gate {
    /// The gate that this controller is, unless it is one of the engine's.
    pub(super) fn of(controller: &dyn Controller) -> Option<Self> {
        controller.clone_box().into_any().downcast().ok().map(|gate| *gate)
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

/// Makes a gate for each path.
#[derive(Debug)]
pub(super) struct Gates;

impl ControllerFactory for Gates {
    fn build(self: Arc<Self>, _: Instant, _: u16) -> Box<dyn Controller> {
        Box::new(Gate::default())
    }
}

impl Controller for Gate {
    fn window(&self) -> u64 {
        if self.0.open.load(Relaxed) { UNBOUNDED } else { 0 }
    }

    fn on_cwnd_limited(&mut self) {
        self.0.pushed.store(true, Relaxed);
    }

    fn metrics(&self) -> ControllerMetrics {
        let mut metrics = ControllerMetrics::default();
        metrics.congestion_window = UNBOUNDED;
        metrics.pacing_rate = Some(UNBOUNDED);
        metrics
    }

    fn initial_window(&self) -> u64 {
        UNBOUNDED
    }

    fn on_congestion_event(&mut self, _: Instant, _: Instant, _: bool, _: bool, _: u64, _: u64) {}

    fn on_mtu_update(&mut self, _: u16) {}

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(self.clone())
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
