//! What a request is made with.

use std::sync::Arc;

use crate::dialer::Dialer;
use crate::driver::Core;

/// A client's shared core, and the scope whose connections it uses.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) core: Arc<Core>,
    pub(crate) dialer: Arc<Dialer>,
}

impl Caller {
    /// Makes the scope known to the core.
    pub(crate) fn new(core: Arc<Core>, dialer: Dialer) -> Self {
        let dialer = Arc::new(dialer);
        core.with(|state, _| {
            state.dialers.retain(|(_, dialer)| dialer.strong_count() > 0);
            state.dialers.push((dialer.scope, Arc::downgrade(&dialer)));
        });
        Self { core, dialer }
    }
}
