//! One client's connection, as its requests see it.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use http::HeaderValue;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::config::Config;
use crate::gate::Place;
use crate::lock::Lock;
use crate::memory::Account;
use crate::metrics::{Limit, Protocol};
use crate::state::State;
use crate::turns::Turns;

/// This much has been read within a few seconds, even on a slow link.
const SMALL: u64 = 64 << 10;

/// Where a connection came in, and from whom.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Source {
    /// The address at the handshake. A later one isn't proven when its first request is read.
    pub(crate) address: IpAddr,
    pub(crate) port: u16,
    pub(crate) worker: usize,
    /// It came to `listen_http`.
    pub(crate) plain: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Activity {
    pub(crate) in_flight: usize,
    /// Those among them that are open tunnels. One way may go on after its request has ended.
    pub(crate) tunnels: usize,
    pub(crate) last_ended: Instant,
    pub(crate) requests: u64,
    pub(crate) body_bytes: u64,
    /// The pieces in which those came.
    pub(crate) chunks: u64,
    /// Whether the last request had a body.
    pub(crate) uploaded: bool,
    /// When the current second of cancellations began, and how many it has had.
    cancelled: (Instant, u32),
}

pub(crate) struct Peer {
    pub(crate) state: Arc<State>,
    pub(crate) from: Source,
    pub(crate) protocol: Protocol,
    pub(crate) memory: Arc<Account>,
    /// For HTTP/2 alone. HTTP/3 orders its responses by itself, and HTTP/1.1 has one at a time.
    pub(crate) turns: Option<Arc<Turns>>,
    /// Notified when a response has more to send, or has ended.
    pub(crate) stirred: Notify,
    /// Notified when the client has cancelled too much, too fast.
    overloaded: Notify,
    activity: Mutex<Activity>,
    pub(crate) place: Place,
}

impl Peer {
    pub(crate) fn new(
        state: Arc<State>,
        place: Place,
        from: Source,
        protocol: Protocol,
    ) -> Arc<Self> {
        state.metrics.of(protocol).connections.inc();
        state.metrics.of(protocol).open.inc();
        let now = Instant::now();
        let activity = Activity {
            in_flight: 0,
            tunnels: 0,
            last_ended: now,
            requests: 0,
            body_bytes: 0,
            chunks: 0,
            uploaded: false,
            cancelled: (now, 0),
        };
        Arc::new(Self {
            memory: state.memory.open_account(),
            state,
            from,
            protocol,
            turns: matches!(protocol, Protocol::Http2).then(Arc::default),
            stirred: Notify::new(),
            overloaded: Notify::new(),
            activity: Mutex::new(activity),
            place,
        })
    }

    pub(crate) fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.locked()
    }

    pub(crate) fn open_tunnel(self: &Arc<Self>) -> OpenTunnel {
        let mut activity = self.activity();
        activity.in_flight += 1;
        activity.tunnels += 1;
        self.state.metrics.open_tunnels.inc();
        OpenTunnel(self.clone())
    }

    /// Whether the tail of a large response, ended `within` this time, may be unread out of our sight.
    pub(crate) fn may_be_reading(&self, within: Duration) -> bool {
        let activity = self.activity();
        activity.body_bytes > SMALL && activity.last_ended.elapsed() < within
    }

    pub(crate) fn count_cancellation(&self, limit: u32) {
        let (start, count) = &mut self.activity().cancelled;
        if start.elapsed() >= Duration::from_secs(1) {
            (*start, *count) = (Instant::now(), 0);
        }
        *count += 1;
        if *count > limit {
            self.overloaded.notify_one();
        }
    }

    /// Waits until the connection has passed a limit, and must end at once.
    pub(crate) async fn expelled(&self) {
        tokio::select! {
            () = self.overloaded.notified() => self.state.metrics.limited(Limit::Resets),
            () = self.memory.reclaimed() => {}
        }
    }

    /// Waits until no request has been in flight for `limit`, and no response waits for its reader.
    pub(crate) async fn idle_for(&self, limit: Duration) {
        loop {
            let Activity { in_flight, last_ended, .. } = *self.activity();
            let at_rest = in_flight == 0 && self.memory.sending() == 0;
            let quiet = if at_rest { last_ended.elapsed() } else { Duration::ZERO };
            if quiet >= limit {
                return;
            }
            tokio::time::sleep(limit - quiet).await;
        }
    }

    /// The Alt-Svc for this client's responses.
    pub(crate) fn alt_svc(&self, config: &Config) -> Option<HeaderValue> {
        let port = config.alt_svc_port.unwrap_or(self.from.port);
        let host = config.alt_svc_host.as_deref().unwrap_or_default();
        match config.http3 {
            true => format!("h3=\"{host}:{port}\"; ma=86400").try_into().ok(),
            false => Some(HeaderValue::from_static("clear")),
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.state.metrics.of(self.protocol).open.dec();
    }
}

/// Keeps a connection from being idle until this is dropped.
pub(crate) struct OpenTunnel(Arc<Peer>);

impl Drop for OpenTunnel {
    fn drop(&mut self) {
        let mut activity = self.0.activity();
        activity.in_flight -= 1;
        activity.tunnels -= 1;
        activity.last_ended = Instant::now();
        self.0.state.metrics.open_tunnels.dec();
    }
}
