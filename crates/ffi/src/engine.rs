//! What a client shares with its requests.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::control::Control;

/// What a running request needs. The client's thread ends when the last one is dropped.
#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) client: fulmar::Client,
    pub(crate) runtime: Handle,
    #[cfg(feature = "cache")]
    pub(crate) cache: Option<fulmar_cache::Cache>,
    pub(crate) _alive: mpsc::Sender<()>,
}

/// What requests know of their client, which they may outlive.
pub(crate) struct Registry {
    /// `None` once the client has been freed.
    pub(crate) engine: Option<Engine>,
    /// By the control's address.
    pub(crate) running: HashMap<usize, Arc<Control>>,
}

/// The box gives it the type of the core's tasks, so that the runtime's code is there only once.
pub(crate) fn spawn(runtime: &Handle, work: impl Future<Output = ()> + Send + 'static) {
    runtime.spawn(Box::pin(work) as Pin<Box<dyn Future<Output = ()> + Send>>);
}
