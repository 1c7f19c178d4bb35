//! What a request's handle points to.

use std::sync::{Arc, Mutex, Weak};

use fulmar::{Body, Priority};

use crate::control::Control;
use crate::engine::Registry;
use crate::handover::Handover;

/// One request and its response. It can be started once.
pub struct Request {
    pub(crate) this: Weak<Request>,
    pub(crate) registry: Arc<Mutex<Registry>>,
    pub(crate) control: Arc<Control>,
    /// `None` once it has started.
    pub(crate) draft: Mutex<Option<Draft>>,
    pub(crate) priority: Mutex<Option<Priority>>,
    /// Filled only while `on_failed` runs.
    pub(crate) handover: Mutex<Option<Box<Handover>>>,
}

pub(crate) struct Draft {
    pub(crate) head: http::Request<()>,
    pub(crate) options: fulmar::Options,
    /// `None` for no body, and with it whether it is streamed.
    pub(crate) body: Option<(Body, bool)>,
}

impl Draft {
    pub(crate) fn configure(&mut self, change: impl FnOnce(fulmar::Options) -> fulmar::Options) {
        self.options = change(std::mem::take(&mut self.options));
    }
}
