//! What can be set for one request.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fulmar_net::PriorityHandle;

use crate::{Retry, lock};

/// A request's settings. [`Builder::defaults`](crate::Builder::defaults) sets them for a client.
#[derive(Debug, Clone)]
pub struct Options {
    pub(crate) timeout: Option<Duration>,
    pub(crate) stall_timeout: Option<Duration>,
    pub(crate) host_timeout: Option<Duration>,
    pub(crate) max_redirects: u32,
    #[cfg(feature = "gzip")]
    pub(crate) gzip: bool,
    pub(crate) priority: Option<Priority>,
    pub(crate) retry: Retry,
    pub(crate) tcp_only: bool,
    pub(crate) tags: BTreeMap<String, String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: None,
            stall_timeout: Some(Duration::from_secs(60)),
            host_timeout: None,
            max_redirects: 20,
            #[cfg(feature = "gzip")]
            gzip: true,
            priority: None,
            retry: Retry::default(),
            tcp_only: false,
            tags: BTreeMap::new(),
        }
    }
}

impl Options {
    /// The time for everything, from the name lookup to the last byte of the last redirect's
    /// body. By default there is no limit.
    pub fn timeout(mut self, limit: Option<Duration>) -> Self {
        self.timeout = limit;
        self
    }

    /// How long to wait on a connection with nothing sent or received. The default, 60 s, outlasts
    /// most long polls.
    pub fn stall_timeout(mut self, limit: Option<Duration>) -> Self {
        self.stall_timeout = limit;
        self
    }

    /// A stall timeout that the host keeps itself. A quiet connection is checked shortly before it.
    #[doc(hidden)]
    pub fn host_timeout(mut self, limit: Option<Duration>) -> Self {
        self.host_timeout = limit;
        self
    }

    /// How many redirects to follow. The default is 20, as in browsers. With 0 a redirect is a
    /// response like any other.
    pub fn max_redirects(mut self, limit: u32) -> Self {
        self.max_redirects = limit;
        self
    }

    /// Whether to ask for gzip and decode it. On by default, except for a request that has its own
    /// `Accept-Encoding` or `Range`, or when the host's stack is the TCP leg.
    #[cfg(feature = "gzip")]
    pub fn gzip(mut self, on: bool) -> Self {
        self.gzip = on;
        self
    }

    /// The request's priority. Keep a clone to change it later.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = Some(priority);
        self
    }

    /// When to send it again after a lost connection. By default only if its method is idempotent.
    pub fn retry(mut self, when: Retry) -> Self {
        self.retry = when;
        self
    }

    /// Keeps the request and its redirects off HTTP/3 and the relay, whatever the mode.
    pub fn tcp_only(mut self, on: bool) -> Self {
        self.tcp_only = on;
        self
    }

    /// A label of the app's own for the request's [`Record`](crate::Record).
    pub fn tag(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.tags.insert(name.into(), value.into());
        self
    }
}

/// How soon a response is wanted (RFC 9218). Clones are one value, which any number of requests
/// may share.
#[derive(Clone)]
pub struct Priority(Arc<Mutex<Cell>>);

struct Cell {
    value: fulmar_h3::Priority,
    streams: Vec<std::sync::Weak<PriorityHandle>>,
}

impl Priority {
    /// `urgency` runs from 0, the most urgent, to 7; a request without a priority has 3. Responses
    /// of one urgency share the link if `incremental`, and otherwise come one after another.
    pub fn new(urgency: u8, incremental: bool) -> Self {
        let value = fulmar_h3::Priority::new(urgency, incremental);
        Self(Arc::new(Mutex::new(Cell { value, streams: Vec::new() })))
    }

    /// Changes it. Requests in flight on HTTP/3 tell the server; those on TCP stay as they were.
    pub fn set(&self, urgency: u8, incremental: bool) {
        let mut cell = lock(&self.0);
        cell.value = fulmar_h3::Priority::new(urgency, incremental);
        for stream in cell.streams.iter().filter_map(std::sync::Weak::upgrade) {
            stream.set(cell.value);
        }
    }

    pub(crate) fn get(&self) -> fulmar_h3::Priority {
        lock(&self.0).value
    }

    /// Sends changes to `stream` for as long as it lives. Its request said `sent`.
    pub(crate) fn follow(&self, stream: &Arc<PriorityHandle>, sent: fulmar_h3::Priority) {
        let mut cell = lock(&self.0);
        if cell.value != sent {
            stream.set(cell.value);
        }
        cell.streams.retain(|stream| stream.strong_count() > 0);
        cell.streams.push(Arc::downgrade(stream));
    }
}

impl fmt::Debug for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Priority({})", self.get())
    }
}
