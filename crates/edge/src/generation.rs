//! The configuration in force. A request keeps the one that it began with, so a reload disturbs none.

use std::sync::{Arc, PoisonError, RwLock};

use crate::access_log::AccessLog;
use crate::config::Config;
use crate::error::Error;
use crate::sessions::Sessions;
use crate::site::Site;
use crate::state::State;

/// What one load of the configuration made.
pub(crate) struct Generation {
    pub(crate) site: Site,
    pub(crate) log: Option<AccessLog>,
}

impl Generation {
    pub(crate) fn new(
        config: Config,
        old: Option<&Site>,
        sessions: &Sessions,
        state: &State,
    ) -> Result<Self, Error> {
        let site = Site::new(config, old, sessions, &state.metrics)?;
        let open = |path| AccessLog::open(path, state.metrics.log_drops.clone());
        let log = site.config.access_log.as_deref().map(open).transpose()?;
        for fault in site.identities.iter().filter_map(|identity| identity.fault()) {
            (state.report)(&fault);
        }
        Ok(Self { site, log })
    }
}

/// A running edge, as its listeners see it.
pub(crate) struct Live {
    pub(crate) state: Arc<State>,
    generation: RwLock<Arc<Generation>>,
}

impl Live {
    pub(crate) fn new(state: Arc<State>, generation: Generation) -> Arc<Self> {
        state.set_http3(generation.site.config.http3);
        Arc::new(Self { state, generation: RwLock::new(generation.into()) })
    }

    pub(crate) fn current(&self) -> Arc<Generation> {
        self.generation.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        self.current().site.config.clone()
    }

    pub(crate) fn replace(&self, generation: Generation) {
        let http3 = generation.site.config.http3;
        *self.generation.write().unwrap_or_else(PoisonError::into_inner) = generation.into();
        self.state.set_http3(http3);
    }
}
