//! Everything in progress for one origin.
//!
//! An event only records a fact. [`Site::advance`] then works out what follows from all the facts,
//! so the order in which events arrive can't leave a request stranded.

mod black_hole;
mod dial;
mod lookup;
mod pause;
mod plan;
mod pool;
mod request;
mod retry;
mod switching;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::memory::PathNotes;
use crate::meter::Meter;
use crate::router::Context;
use crate::{Action, Origin, Scope, Time};

/// The round-trip time to assume until one is measured.
const FIRST_RTT: Duration = Duration::from_millis(100);
const LONGEST_BROKEN: Duration = Duration::from_secs(2 * 86_400);

/// One of the two ways to an origin. Indexes the pairs in [`Site`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Leg {
    Quic,
    Tcp,
}

#[derive(Debug)]
pub(crate) struct Site {
    id: u64,
    origin: Origin,
    /// `origin` as the memory spells it.
    key: String,
    scope: Scope,
    requests: BTreeMap<u64, request::Request>,
    /// The requests that have no connection, oldest first.
    queue: BTreeSet<u64>,
    conns: BTreeMap<u64, pool::Conn>,
    lookups: Vec<lookup::Lookup>,
    dials: [Option<dial::Dial>; 2],
    meters: [Meter; 2],
    rtt: Duration,
    /// When TCP last connected or brought a response.
    tcp_worked: Option<Time>,
    /// When HTTP/3 failed, while it is still unknown whether TCP does better.
    quic_failed: Option<Time>,
    watch: black_hole::Watch,
    switching: switching::Switching,
    /// When [`Self::advance`] must run again.
    pub(crate) wake: Option<Time>,
}

impl Site {
    pub(crate) fn new(id: u64, origin: Origin, scope: Scope) -> Self {
        Self {
            id,
            key: origin.to_string(),
            origin,
            scope,
            requests: BTreeMap::new(),
            queue: BTreeSet::new(),
            conns: BTreeMap::new(),
            lookups: Vec::new(),
            dials: [None, None],
            meters: Default::default(),
            rtt: FIRST_RTT,
            tcp_worked: None,
            quic_failed: None,
            watch: Default::default(),
            switching: Default::default(),
            wake: None,
        }
    }

    pub(crate) fn serves(&self, origin: &Origin, scope: Scope) -> bool {
        self.scope == scope && self.origin == *origin
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.requests.is_empty() && self.conns.is_empty() && self.wake.is_none()
    }

    /// Does whatever is due, and sets [`Self::wake`].
    pub(crate) fn advance(&mut self, cx: &mut Context) {
        loop {
            self.wake = None;
            self.watch_readers(cx);
            self.expire_connections(cx);
            let plan = self.plan(cx);
            let wants_witness = self.watch_paths(cx, &plan);
            let wants_rival = self.compare(cx, &plan);
            let queued = self.queue.len();
            let mut wants = self.place_requests(cx, &plan);
            let placed = self.queue.len() < queued;
            wants.tcp_now |= wants_witness || wants_rival;
            // A dial that fails changes what its requests can do, and one that was just sent
            // must be watched.
            if !self.run_dials(cx, &plan, wants) && !placed {
                return self.expire_connections(cx);
            }
        }
    }

    /// Whether `at` has come. If not, the site is woken then.
    fn due(&mut self, cx: &Context, at: Time) -> bool {
        if at > cx.now {
            self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
        }
        at <= cx.now
    }

    pub(crate) fn network_changed(&mut self, cx: &mut Context) {
        self.lookups.clear();
        (self.tcp_worked, self.quic_failed) = (None, None);
        self.abandon_comparison(cx);
        for leg in [Leg::Quic, Leg::Tcp] {
            self.stop_dial(cx, leg);
            self.meters[leg as usize].restart(cx.now);
            self.meters[leg as usize].waited = Duration::ZERO;
        }
        for request in self.requests.values_mut() {
            request.dial_failures = [None, None];
        }
        self.retire_misfits(cx);
        for serial in self.conns.keys().copied().collect::<Vec<_>>() {
            let id = self.conn_id(serial);
            let Some(conn) = self.conns.get_mut(&serial) else { continue };
            if conn.leg == Leg::Quic {
                conn.suspicion = None;
                cx.act(Action::Migrate(id));
            } else {
                // TCP can't move, and the old network may just go silent. A host's stack is left
                // to deal with that in its own way.
                self.retire(serial);
                if !cx.config.host_tcp {
                    self.evacuate(cx, serial, None);
                }
            }
        }
    }

    fn path_key(&self, cx: &Context) -> String {
        format!("{} {}", cx.network.key(), self.key)
    }

    fn notes(&self, cx: &Context) -> PathNotes {
        cx.memory.paths.get(&self.path_key(cx)).cloned().unwrap_or_default()
    }

    fn edit_notes<'a>(&self, cx: &'a mut Context) -> &'a mut PathNotes {
        let (key, now) = (self.path_key(cx), cx.now);
        cx.learn().paths.edit(&key, now)
    }

    fn mark_broken(&mut self, cx: &mut Context) {
        let now = cx.now;
        self.quic_failed = None;
        cx.save(true);
        self.edit_notes(cx).broken.strike(now, LONGEST_BROKEN);
    }

    /// HTTP/3 failed at some time after `since`. It is broken only if TCP works meanwhile.
    fn note_quic_failure(&mut self, cx: &mut Context, since: Time) {
        match self.tcp_worked {
            Some(at) if at >= since => self.mark_broken(cx),
            _ => self.quic_failed = Some(cx.now),
        }
    }

    fn note_tcp_success(&mut self, cx: &mut Context) {
        /// After this long the network may simply have come back.
        const SAME_CONDITIONS: Duration = Duration::from_secs(5);
        self.tcp_worked = Some(cx.now);
        if self.quic_failed.take().is_some_and(|at| cx.now - at < SAME_CONDITIONS) {
            self.mark_broken(cx);
        }
    }
}
