//! The engine's paths, in our types.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use noq_proto::{FourTuple, NetworkChangeHint, PathEvent, PathStatus};

use super::connection::Connection;
use super::known::{Known, PathNews};
use super::tap::our_path;
use crate::datagram::MIN_MTU;
use crate::frame::PathId;

/// Has a path keep its number when its address changes. Otherwise the engine would replace it.
#[derive(Debug)]
struct Recoverable;

impl NetworkChangeHint for Recoverable {
    fn is_path_recoverable(&self, _: noq_proto::PathId, _: FourTuple) -> bool {
        true
    }
}

impl Connection {
    pub(crate) fn is_multipath(&self) -> bool {
        self.inner.is_multipath_negotiated()
    }

    /// `None` until the server has sent connection IDs for one more path.
    pub(crate) fn open_path(&mut self, now: Instant, remote: SocketAddr) -> Option<PathId> {
        self.hurry();
        let path = FourTuple::from_remote(remote);
        self.inner.open_path(path, PathStatus::Backup, now).ok().map(our_path)
    }

    /// Finds a new path's gate, and returns its address.
    pub(crate) fn adopt(&mut self, path: PathId) -> Option<SocketAddr> {
        let remote = self.inner.network_path(path.0.into()).ok()?.remote();
        self.paths.push(Known::new(&self.inner, path));
        self.set_available(path, false);
        self.read_mtus();
        Some(remote)
    }

    pub(crate) fn close_path(&mut self, now: Instant, path: PathId) -> bool {
        self.hurry();
        self.inner.close_path(now, path.0.into(), 0u32.into()).is_ok()
    }

    /// Data and ACKs take another path only if no validated one is available. The peer is told.
    pub(crate) fn set_available(&mut self, path: PathId, available: bool) {
        self.hurry();
        let status = if available { PathStatus::Available } else { PathStatus::Backup };
        let _ = self.inner.set_path_status(path.0.into(), status);
    }

    pub(crate) fn ping_path(&mut self, path: PathId) {
        self.hurry();
        let _ = self.inner.ping_path(path.0.into());
    }

    /// Has the engine resend what `path` carried before the packet `blank`, which delivers nothing.
    /// It does so when the next packet comes by another path: see [`Seen`](super::tap::Seen).
    pub(crate) fn write_off(&mut self, path: PathId, blank: u64) {
        let write_offs = &mut self.tap.lock().write_offs;
        write_offs.retain(|&(id, _)| id != path);
        write_offs.push((path, blank));
    }

    /// A packet that is no duplicate has come by `path`, and has taken the others' write-offs in.
    pub(crate) fn settle_write_offs(&mut self, path: PathId) {
        self.tap.lock().write_offs.retain(|&(id, _)| id == path);
    }

    pub(crate) fn network_changed(&mut self, now: Instant) {
        self.hurry();
        self.inner.handle_network_change(Some(&Recoverable), now);
    }

    /// A path's present address. Call it whenever that may have changed: the engine builds a new
    /// gate for a new network, and it stays shut until it is found here.
    pub(crate) fn locate(&mut self, path: PathId) -> Option<SocketAddr> {
        self.held = false;
        let known = self.paths.iter_mut().find(|known| known.id == path)?;
        known.gate = Known::new(&self.inner, path).gate;
        Some(self.inner.network_path(path.0.into()).ok()?.remote())
    }

    /// What the engine has found on `path`.
    pub(crate) fn mtu(&self, path: PathId) -> usize {
        let known = self.paths.iter().find(|known| known.id == path && self.paths.len() > 1);
        known.map_or(self.inner.current_mtu().into(), |known| known.mtu)
    }

    pub(super) fn read_mtus(&mut self) {
        if self.paths.len() > 1 {
            for known in &mut self.paths {
                let stats = self.inner.path_stats(known.id.0.into());
                known.mtu = stats.map_or(MIN_MTU, |stats| stats.current_mtu.into());
            }
        }
    }

    /// The engine's own estimate, which starts from the path's validation.
    pub(crate) fn rtt(&self, path: PathId) -> Option<Duration> {
        self.inner.rtt(path.0.into())
    }

    /// The congestion window, when the controller is one of the engine's.
    pub(crate) fn window(&self, path: PathId) -> u64 {
        self.inner.congestion_state(path.0.into()).map_or(0, |controller| controller.window())
    }

    pub(super) fn on_path_event(&mut self, event: PathEvent) {
        let (id, news) = match event {
            PathEvent::Established { id, .. } => (id, PathNews::Validated),
            // The event itself may be of a frame that was overtaken.
            PathEvent::RemoteStatus { id, .. } => {
                let status = self.inner.remote_path_status(id);
                (id, PathNews::Backup(status == Some(PathStatus::Backup)))
            }
            PathEvent::Abandoned { id, .. } => (id, PathNews::Closed),
            PathEvent::Discarded { id, .. } => {
                self.paths.retain(|known| known.id != our_path(id));
                self.set_shields(our_path(id), Vec::new());
                (id, PathNews::Gone)
            }
            _ => return,
        };
        // A closed connection is no longer steered.
        if !self.is_closed() {
            self.path_news.push_back((our_path(id), news));
        }
    }

    pub(crate) fn poll_path_news(&mut self) -> Option<(PathId, PathNews)> {
        self.path_news.pop_front()
    }
}
