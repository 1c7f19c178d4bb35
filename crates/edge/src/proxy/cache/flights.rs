//! The fetches whose responses may be stored. Only one that is listed here is joined or stored, so
//! taking it off the list keeps it from undoing a purge.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use fulmar_cache::{Filling, Pending};
use http::Response;
use tokio::sync::watch;
use tokio::time::Instant;

use super::spool::{Spool, Tap};
use crate::lock::Lock;

/// How long nobody waits for a URL that couldn't be shared, and how many such are remembered.
const PASS_FOR: Duration = Duration::from_secs(10);
const MAX_PASSES: usize = 65_536;

/// Each miss looks through the fetches of its URL, of which every user may have one.
const MAX_FLIGHTS: usize = 16;

#[derive(Default)]
pub(super) struct Flights(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_name: HashMap<Arc<str>, Vec<Flight>>,
    begun: u64,
    /// By a name's hash. A collision could cost a fetch, and never a wrong answer.
    passing: HashMap<u64, Instant>,
    hasher: RandomState,
}

struct Flight {
    id: u64,
    renews: Option<u128>,
    stage: Stage,
}

enum Stage {
    /// Those who wait for the head are woken when this is dropped.
    Asking(watch::Sender<()>),
    Arriving(Arc<Filling>, Spool),
}

/// What a request that missed is to do.
pub(super) enum Turn {
    Follow(Response<Tap>),
    Wait(watch::Receiver<()>),
    Lead(Lead),
    Pass,
}

/// What a request may do besides following.
#[derive(Clone, Copy)]
pub(super) struct May {
    pub(super) wait: bool,
    pub(super) lead: bool,
}

/// A listed fetch. Dropping it, in any way, wakes those who wait.
pub(super) struct Lead {
    flights: Arc<Flights>,
    name: Arc<str>,
    id: u64,
}

impl Flights {
    pub(super) fn turn(self: &Arc<Self>, name: &Arc<str>, pending: &Pending, may: May) -> Turn {
        let (mut table, now) = (self.0.locked(), SystemTime::now());
        let mut asking = None;
        for flight in table.of(name) {
            match &flight.stage {
                Stage::Asking(head) => asking = asking.or(Some(head)),
                Stage::Arriving(filling, spool) => {
                    if let Some(head) = pending.follow(filling, now) {
                        return Turn::Follow(head.map(|()| spool.tap()));
                    }
                }
            }
        }
        match asking {
            Some(head) if may.wait => Turn::Wait(head.subscribe()),
            _ if may.lead => self.begin(&mut table, name, pending).map_or(Turn::Pass, Turn::Lead),
            _ => Turn::Pass,
        }
    }

    /// The fetch that renews a stale response, unless there is one already.
    pub(super) fn renew(self: &Arc<Self>, name: &Arc<str>, pending: &Pending) -> Option<Lead> {
        let mut table = self.0.locked();
        let taken = table.of(name).iter().any(|flight| flight.renews == pending.renews());
        if taken { None } else { self.begin(&mut table, name, pending) }
    }

    /// Whether the last response for this name was of no use to a second request.
    pub(super) fn is_passing(&self, name: &str) -> bool {
        let table = self.0.locked();
        table.passing.get(&table.hasher.hash_one(name)).is_some_and(|&end| Instant::now() < end)
    }

    /// Those who already read these fetches go on, and nobody else gets them.
    pub(super) fn disown(&self, name: &str) {
        self.0.locked().by_name.remove(name);
    }

    pub(super) fn disown_all(&self, matches: impl Fn(&str) -> bool) {
        self.0.locked().by_name.retain(|name, _| !matches(name));
    }

    fn begin(
        self: &Arc<Self>,
        table: &mut Table,
        name: &Arc<str>,
        pending: &Pending,
    ) -> Option<Lead> {
        (table.of(name).len() < MAX_FLIGHTS).then(|| {
            table.begun += 1;
            let (id, stage) = (table.begun, Stage::Asking(watch::Sender::new(())));
            let flight = Flight { id, renews: pending.renews(), stage };
            table.by_name.entry(name.clone()).or_default().push(flight);
            Lead { flights: self.clone(), name: name.clone(), id }
        })
    }
}

impl Table {
    fn of(&self, name: &str) -> &[Flight] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    fn listed(&mut self, lead: &Lead) -> Option<&mut Flight> {
        self.by_name.get_mut(&lead.name)?.iter_mut().find(|flight| flight.id == lead.id)
    }
}

impl Lead {
    /// Notes whether waiting for a fetch like this one is of any use.
    pub(super) fn report(&self, reusable: bool) {
        let mut table = self.flights.0.locked();
        let key = table.hasher.hash_one(&*self.name);
        if reusable {
            table.passing.remove(&key);
            return;
        }
        if table.passing.len() == MAX_PASSES {
            table.passing.clear();
        }
        table.passing.insert(key, Instant::now() + PASS_FOR);
    }

    /// Lets others follow.
    pub(super) fn open(&self, filling: Arc<Filling>, spool: Spool) {
        if let Some(flight) = self.flights.0.locked().listed(self) {
            flight.stage = Stage::Arriving(filling, spool);
        }
    }

    pub(super) fn store(&self, body: Bytes) {
        // Under the lock, so that a purge finds either the fetch or its entry.
        let mut table = self.flights.0.locked();
        if let Some(Flight { stage: Stage::Arriving(filling, _), .. }) = table.listed(self) {
            filling.finish_with(&self.name, body);
        }
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        let by_name = &mut self.flights.0.locked().by_name;
        let Some(flights) = by_name.get_mut(&self.name) else { return };
        flights.retain(|flight| flight.id != self.id);
        if flights.is_empty() {
            by_name.remove(&self.name);
        }
    }
}
