//! Counts open connections, in all and by address, and decides who may open another.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard};

use fulmar_transport::hellos::subscriber;
use fulmar_transport::{Admission, Arrival};
use tokio::sync::Notify;

use crate::config::Config;
use crate::lock::Lock;
use crate::metrics::Limit;

#[derive(Default)]
struct Counts {
    total: usize,
    /// Connections, and their requests.
    by_address: HashMap<IpAddr, (usize, Arc<AtomicUsize>)>,
}

#[derive(Default)]
pub(crate) struct Gate {
    counts: Mutex<Counts>,
    emptied: Notify,
}

/// One connection's place, given back when this is dropped.
pub(crate) struct Place {
    gate: Arc<Gate>,
    key: IpAddr,
    /// In flight, on all connections from its address.
    pub(crate) requests: Arc<AtomicUsize>,
}

impl Counts {
    /// The limit that one more connection would pass, if only `1 / share` of each were allowed.
    fn exceeded(&self, config: &Config, address: IpAddr, share: usize) -> Option<Limit> {
        let limits = &config.limits;
        let from_there = self.by_address.get(&subscriber(address)).map_or(0, |counts| counts.0);
        if self.total >= limits.connections.div_ceil(share) {
            return Some(Limit::Connections);
        }
        let crowded = from_there >= limits.connections_per_address.div_ceil(share);
        (crowded && !config.is_front(address.to_canonical()))
            .then_some(Limit::ConnectionsPerAddress)
    }
}

impl Gate {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.locked()
    }

    pub(crate) fn enter(
        self: &Arc<Self>,
        config: &Config,
        address: IpAddr,
    ) -> Result<Place, Limit> {
        let mut counts = self.counts();
        if let Some(limit) = counts.exceeded(config, address, 1) {
            return Err(limit);
        }
        counts.total += 1;
        let (connections, requests) = counts.by_address.entry(subscriber(address)).or_default();
        *connections += 1;
        Ok(Place { gate: self.clone(), key: subscriber(address), requests: requests.clone() })
    }

    /// Judges a QUIC client's first packet. Its address may be forged, so the second half of each
    /// limit is kept for clients that prove theirs.
    pub(crate) fn admit(&self, config: &Config, arrival: &Arrival) -> (Admission, Option<Limit>) {
        let (counts, address) = (self.counts(), arrival.remote.ip());
        if let Some(limit) = counts.exceeded(config, address, 1) {
            return (Admission::Refuse, Some(limit));
        }
        let flooded = arrival.handshakes >= config.limits.handshakes;
        if !arrival.validated && (flooded || counts.exceeded(config, address, 2).is_some()) {
            return (Admission::Retry, Some(Limit::Handshakes));
        }
        (Admission::Accept, None)
    }

    pub(crate) fn open(&self) -> usize {
        self.counts().total
    }

    /// Waits until no connection is open.
    pub(crate) async fn empty(&self) {
        while self.open() > 0 {
            self.emptied.notified().await;
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut counts = self.gate.counts();
        counts.total -= 1;
        let left = counts.by_address.get_mut(&self.key).map(|(count, _)| {
            *count -= 1;
            *count
        });
        if left == Some(0) {
            counts.by_address.remove(&self.key);
        }
        if counts.total == 0 {
            self.gate.emptied.notify_one();
        }
    }
}
