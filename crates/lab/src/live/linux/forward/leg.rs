//! Where a relay leads, and what it tells the user when that fails.

use std::{
    io::{self, ErrorKind},
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// TCP connections of one port, and its UDP flows. A phone has some dozens.
pub(super) const MOST_CLIENTS: usize = 4096;

/// At which end of the link a relay stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// Its target is across the link.
    Entrance,
    /// Its clients are.
    Exit,
}

/// One protocol's way on from a relay.
#[derive(Debug)]
pub(super) struct Leg {
    protocol: &'static str,
    pub(super) place: Place,
    pub(super) target: SocketAddr,
    warn: fn(&str),
    /// So that a client that keeps trying causes one line.
    failing: AtomicBool,
    was_full: AtomicBool,
}

impl Leg {
    pub(super) fn new(
        protocol: &'static str,
        place: Place,
        target: SocketAddr,
        warn: fn(&str),
    ) -> Arc<Self> {
        Arc::new(Self {
            protocol,
            place,
            target,
            warn,
            failing: false.into(),
            was_full: false.into(),
        })
    }

    pub(super) fn failed(&self, error: &io::Error) {
        let Self { protocol, target, .. } = self;
        if !self.failing.swap(true, Relaxed) {
            (self.warn)(&match (self.place, error.kind()) {
                (Place::Entrance, _) => {
                    format!("{protocol} port {} can't cross the link: {error}", target.port())
                }
                (_, ErrorKind::ConnectionRefused) => {
                    format!("nothing listens for {protocol} at {target}; is the server running?")
                }
                _ => format!("{target} can't be reached over {protocol}: {error}"),
            });
        }
    }

    pub(super) fn answered(&self) {
        if self.failing.swap(false, Relaxed) && self.place == Place::Exit {
            (self.warn)(&format!("{} answers over {} now", self.target, self.protocol));
        }
    }

    pub(super) fn full(&self, consequence: &str) {
        if !self.was_full.swap(true, Relaxed) {
            let protocol = self.protocol;
            (self.warn)(&format!(
                "a {protocol} port has its limit of {MOST_CLIENTS} clients: {consequence}"
            ));
        }
    }
}
