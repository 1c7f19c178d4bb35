//! What all workers share, whatever the configuration.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::watch;

use crate::gate::Gate;
use crate::memory::Budget;
use crate::metrics::Metrics;

/// Long enough for every worker to have had a turn.
pub(crate) const SETTLE: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Serving,
    /// Still serving, while `/healthz` tells the balancer to stop sending.
    Leaving,
    Draining,
    /// Draining while another edge has the ports, so nobody waits for the end.
    Replaced,
}

pub(crate) struct State {
    phase: watch::Sender<Phase>,
    /// Whether the configuration has HTTP/3 on.
    http3: watch::Sender<bool>,
    pub(crate) gate: Arc<Gate>,
    pub(crate) memory: Arc<Budget>,
    /// Requests begun and ended. A tunnel counts as one.
    begun: AtomicU64,
    ended: AtomicU64,
    /// Tells this process's request IDs from others'.
    pub(crate) salt: u64,
    pub(crate) metrics: Metrics,
    pub(crate) report: Box<dyn Fn(&str) + Send + Sync>,
}

/// A request, counted as in flight until this is dropped.
pub(crate) struct InFlight {
    state: Arc<State>,
    pub(crate) number: u64,
}

impl State {
    pub(crate) fn new(salt: u64, report: Box<dyn Fn(&str) + Send + Sync>) -> Self {
        let (gate, memory, begun, ended) = Default::default();
        let (phase, http3) = (watch::Sender::new(Phase::Serving), watch::Sender::new(true));
        Self { phase, http3, gate, memory, begun, ended, salt, metrics: Metrics::new(), report }
    }

    pub(crate) fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    /// Moves on to `phase`, unless that is past.
    pub(crate) fn enter(&self, phase: Phase) {
        self.phase.send_if_modified(|old| std::mem::replace(old, phase.max(*old)) < phase);
    }

    /// The edge that took the ports has gone.
    pub(crate) fn outlive_successor(&self) {
        self.phase.send_replace(Phase::Draining);
    }

    pub(crate) async fn reached(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|&now| now >= phase).await;
    }

    /// Waits until `grace` has passed in a drain that somebody may be waiting for.
    pub(crate) async fn hurried(&self, grace: Duration) {
        let mut phase = self.phase.subscribe();
        loop {
            let _ = phase.wait_for(|&now| now == Phase::Draining).await;
            tokio::time::sleep(grace).await;
            if self.phase() == Phase::Draining {
                return;
            }
        }
    }

    pub(crate) fn set_http3(&self, on: bool) {
        self.http3.send_if_modified(|old| std::mem::replace(old, on) != on);
    }

    pub(crate) async fn http3_withdrawn(&self) {
        let mut http3 = self.http3.subscribe();
        tokio::select! {
            _ = http3.wait_for(|&on| !on) => {}
            () = self.reached(Phase::Draining) => {}
        }
    }

    pub(crate) fn begin(self: &Arc<Self>) -> InFlight {
        InFlight { state: self.clone(), number: self.begun.fetch_add(1, Relaxed) }
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.ended.load(Relaxed) < self.begun.load(Relaxed)
    }

    /// Waits until nothing is in flight, and no request has come for `quiet`.
    pub(crate) async fn lull(&self, quiet: Duration) {
        loop {
            let before = self.ended.load(Relaxed);
            tokio::time::sleep(quiet).await;
            if self.begun.load(Relaxed) == before && self.memory.used() == 0 {
                return;
            }
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.state.ended.fetch_add(1, Relaxed);
    }
}
