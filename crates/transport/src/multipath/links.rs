//! When a client opens and closes a path on each of its two links.
//!
//! A metered radio costs battery even when idle, so its path exists only while it is needed.

use std::time::{Duration, Instant};

use super::alarm::Alarm;
use crate::config::{Link, Multipath};
use crate::engine;
use crate::frame::PathId;
use crate::lane::{Lane, Lanes};
use crate::watch::Watch;

/// In `handover`, one has failed after this, or three round trips. Less wakes a radio for hiccups.
pub(super) const FAILURE: Duration = Duration::from_millis(400);

/// A connection is active, and a path in use, for this long after stream data.
pub(super) const LINGER: Duration = Duration::from_secs(2);

/// `aggregate` opens the metered path after this much data without a pause.
const BULK: u64 = 16_000;

/// A server's doubt must last this long before the metered path is opened for it.
const LASTING: Duration = Duration::from_millis(100);

/// A path that has been doubted for this long is replaced. After a long outage its packet numbers
/// may have run too far ahead to be read, or a NAT may have forgotten it.
const RENEWAL: Duration = Duration::from_secs(4);

/// Without multipath, the preferred link is tried again after this long, doubling up to 16 times.
const FIRST_EXILE: Duration = Duration::from_secs(5);

const BOTH: [Link; 2] = [Link::Preferred, Link::Metered];

pub(crate) struct Links {
    mode: Multipath,
    /// The links that have a socket.
    ready: [bool; 2],
    wanted: [bool; 2],
    /// The server has no multipath, so the one path moves between the links.
    migrates: bool,
    /// How often it has left the preferred link, and when it last moved.
    exiles: (u32, Instant),
    /// It is to return to the preferred link at once.
    pub(crate) recalled: bool,
    /// The stream data that had passed when the connection was last at rest.
    rested_at: u64,
    /// A path that can't be opened yet costs a frame for each try.
    next_try: Instant,
}

impl Links {
    pub(super) fn new(now: Instant, mode: Multipath, first: Link) -> Self {
        let ready = BOTH.map(|link| link == first);
        Self {
            mode,
            ready,
            wanted: ready,
            migrates: false,
            exiles: (0, now),
            recalled: false,
            rested_at: 0,
            next_try: now,
        }
    }

    pub(crate) fn wants(&self, link: Link) -> bool {
        self.wanted[link as usize]
    }

    /// Whether the preferred link is being tried, or can be at a word.
    pub(crate) fn tries_preferred(&self) -> bool {
        self.migrates || self.wants(Link::Preferred)
    }

    pub(crate) fn set_ready(&mut self, link: Link, ready: bool) {
        self.ready[link as usize] = ready;
    }

    pub(crate) fn set_mode(&mut self, mode: Multipath) {
        self.mode = mode;
    }

    /// Whether a path is left only once it has failed. A migration costs too much to do sooner.
    pub(super) fn is_patient(&self) -> bool {
        self.mode == Multipath::Handover || self.migrates
    }

    /// Whether a link is used while another works.
    pub(super) fn favours(&self, link: Link) -> bool {
        link == Link::Preferred || self.mode == Multipath::Aggregate
    }

    /// Returns a path that it has opened, and whether anything has `changed`.
    pub(super) fn steer(
        &mut self,
        alarm: &mut Alarm,
        lanes: &mut Lanes,
        engine: &mut engine::Connection,
        awaited: bool,
        active: bool,
        mut changed: bool,
    ) -> (Option<(PathId, Link)>, bool) {
        for lane in lanes.iter_mut().filter(|lane| !self.ready[lane.link as usize]) {
            lane.watch.doubted.get_or_insert(alarm.now);
        }
        self.migrates = !engine.is_multipath();
        if self.migrates {
            return (None, self.migrate(alarm, &mut lanes[0], engine, awaited, active) || changed);
        }
        if !active {
            self.rested_at = lanes.carried;
        }
        let needed = BOTH.map(|link| self.needs(link, alarm, lanes, awaited, active));
        let carried = lanes.iter().map(|lane| lane.watch.carried).max().unwrap_or(alarm.now);
        for index in 0..lanes.len() {
            let relieved = lanes.others(index).any(Lane::is_trusted);
            let lane = &mut lanes[index];
            // A server can't resend what is stuck on a path whose new address it can't reach. Only
            // a client closes paths, or the two ends might each close the other's last.
            let spurned = lane.spurned.filter(|_| index == 0 && awaited && relieved);
            let stuck = spurned.is_some_and(|since| alarm.is_due(since.max(carried) + FAILURE));
            // A server that has never heard of a path would not give its number back.
            if lane.is_open()
                && relieved
                && (stuck || self.is_spent(alarm, lane, index == 0, needed, active))
            {
                lane.closed = engine.close_path(alarm.now, lane.sender.id);
                lane.available &= !lane.closed;
                changed = true;
            }
        }
        let has = |link| lanes.iter().any(|lane| lane.link == link && !lane.closed);
        let works = |link| lanes.iter().any(|lane| lane.link == link && lane.is_open());
        self.wanted = BOTH.map(|link| needed[link as usize] || works(link));
        let lacking = |&link: &Link| self.wants(link) && self.ready[link as usize] && !has(link);
        let remote = lanes[0].migration.remote();
        let link = BOTH.into_iter().find(lacking).filter(|_| alarm.is_due(self.next_try));
        let opened = link.and_then(|link| Some((engine.open_path(alarm.now, remote)?, link)));
        if link.is_some() && opened.is_none() {
            self.next_try = alarm.now + lanes[0].sender.path.rtt.min().max(LASTING) / 2;
            alarm.is_due(self.next_try);
        }
        (opened, changed || opened.is_some())
    }

    fn needs(
        &self,
        link: Link,
        alarm: &mut Alarm,
        lanes: &Lanes,
        awaited: bool,
        active: bool,
    ) -> bool {
        let other = lanes.iter().find(|lane| lane.link != link && lane.is_trusted());
        let Some(other) = other else { return awaited };
        match link {
            Link::Preferred => active,
            Link::Metered if self.mode == Multipath::Aggregate => {
                active && lanes.carried > self.rested_at + BULK
            }
            Link::Metered => {
                awaited
                    && !self.is_patient()
                    && other.spurned.is_some_and(|since| alarm.is_due(since + LASTING))
            }
        }
    }

    /// Whether a path is to be closed, given that another works.
    fn is_spent(
        &self,
        alarm: &mut Alarm,
        lane: &Lane,
        leads: bool,
        needed: [bool; 2],
        active: bool,
    ) -> bool {
        let Watch { doubted, carried, .. } = lane.watch;
        let stuck = lane.watch.loaded_at().is_some();
        let failing = doubted.or(lane.spurned.filter(|_| leads));
        let unused = lane.link == Link::Metered && !needed[Link::Metered as usize];
        match failing {
            _ if !self.ready[lane.link as usize] && !stuck => true,
            // The engine would go on probing it.
            Some(_) if !active && !stuck => true,
            Some(since) if alarm.is_due(since + RENEWAL) => true,
            _ => unused && alarm.is_due(carried + LINGER),
        }
    }

    /// Moves the only path to the other link when it fails, and back now and then. Says if it did.
    fn migrate(
        &mut self,
        alarm: &mut Alarm,
        lane: &mut Lane,
        engine: &mut engine::Connection,
        awaited: bool,
        active: bool,
    ) -> bool {
        let (exiles, moved) = self.exiles;
        let other = BOTH[1 - lane.link as usize];
        let exile = FIRST_EXILE * (1 << exiles.saturating_sub(1).min(4));
        let returns = other == Link::Preferred && active && alarm.is_due(moved + exile);
        let recalled = std::mem::take(&mut self.recalled) && other == Link::Preferred;
        let leaves = recalled || awaited && (lane.watch.doubted.is_some() || returns);
        self.wanted = BOTH.map(|link| link == lane.link || leaves);
        if !leaves || !self.ready[other as usize] || !engine.is_confirmed() {
            return false;
        }
        let now = alarm.now;
        self.exiles = (exiles + u32::from(other == Link::Metered), now);
        (lane.link, lane.watch) = (other, Watch::new(now));
        engine.network_changed(now);
        lane.sender.on_moved(now, false);
        true
    }
}
