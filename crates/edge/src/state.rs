//! What all workers share.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use tokio::sync::watch;

use crate::access_log::AccessLog;
use crate::config::Config;
use crate::error::Error;
use crate::gate::Gate;
use crate::metrics::Metrics;
use crate::site::Site;

/// Long enough for every worker to have had a turn.
pub(crate) const SETTLE: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Serving,
    /// Still serving, while `/healthz` tells the balancer to stop sending.
    Leaving,
    Draining,
}

/// What one load of the configuration made.
pub(crate) struct Generation {
    pub(crate) site: Site,
    pub(crate) log: Option<AccessLog>,
}

impl Generation {
    pub(crate) fn new(
        config: Config,
        old: Option<&Site>,
        metrics: &Metrics,
    ) -> Result<Self, Error> {
        let site = Site::new(config, old)?;
        let open = |path| AccessLog::open(path, metrics.log_drops.clone());
        Ok(Self { log: site.config.access_log.as_deref().map(open).transpose()?, site })
    }
}

pub(crate) struct State {
    generation: RwLock<Arc<Generation>>,
    phase: watch::Sender<Phase>,
    /// Whether HTTP/3 is served: it is neither turned off nor draining.
    http3: watch::Sender<bool>,
    pub(crate) gate: Arc<Gate>,
    /// Bytes counted against `buffer_memory`.
    pub(crate) buffered: Arc<AtomicU64>,
    pub(crate) metrics: Metrics,
    pub(crate) report: Box<dyn Fn(&str) + Send + Sync>,
}

impl State {
    pub(crate) fn new(
        generation: Generation,
        metrics: Metrics,
        report: Box<dyn Fn(&str) + Send + Sync>,
    ) -> Self {
        Self {
            phase: watch::Sender::new(Phase::Serving),
            http3: watch::Sender::new(generation.site.config.http3),
            generation: RwLock::new(generation.into()),
            gate: Arc::default(),
            buffered: Arc::default(),
            metrics,
            report,
        }
    }

    pub(crate) fn current(&self) -> Arc<Generation> {
        self.generation.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn replace(&self, generation: Generation) {
        *self.generation.write().unwrap_or_else(PoisonError::into_inner) = generation.into();
        self.enter(self.phase());
    }

    pub(crate) fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub(crate) fn enter(&self, phase: Phase) {
        self.phase.send_if_modified(|old| std::mem::replace(old, phase) != phase);
        let http3 = self.current().site.config.http3 && phase < Phase::Draining;
        self.http3.send_if_modified(|old| std::mem::replace(old, http3) != http3);
    }

    pub(crate) fn serves_http3(&self) -> bool {
        *self.http3.borrow()
    }

    pub(crate) async fn draining(&self) {
        let _ = self.phase.subscribe().wait_for(|&phase| phase == Phase::Draining).await;
    }

    pub(crate) async fn http3_withdrawn(&self) {
        let _ = self.http3.subscribe().wait_for(|&served| !served).await;
    }
}
