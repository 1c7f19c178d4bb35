//! The scheduler: which of a connection's paths are trusted, and which carry what (RFC 10069).
//!
//! Both ends run the same rules. A client says by each path's status how it wants it used, so a
//! server needs to know no mode.

mod alarm;
mod links;
mod split;

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use self::alarm::Alarm;
pub(crate) use self::links::Links;
use self::links::{FAILURE, LINGER};
use self::split::{Split, lags_at};
use crate::config::{Config, Link};
use crate::engine::{self, PathNews};
use crate::frame::PathId;
use crate::lane::{Lane, Lanes};
use crate::stream::Side;

/// A path that is silent for 1.5 round trips and this is overdue. It covers a delayed ACK.
const SLACK: Duration = Duration::from_millis(40);

/// A path that still answers is late once a packet has waited this many times its patience.
const LATE: u32 = 3;

/// What another path is taken to have to carry, if it takes over, and how long that takes
/// until its rate is known.
const FLIGHT: (u64, Duration) = (32_000, Duration::from_millis(150));

/// A server needs a packet to arrive before it can resend what is stuck, and only just after it
/// has learnt of the need. So a client that changes paths sends another this much later.
const NUDGE: Duration = Duration::from_millis(5);

pub(crate) struct Scheduler {
    config: Config,
    /// A client's.
    pub(crate) links: Option<Links>,
    split: Split,
    alarm: Alarm,
}

impl Scheduler {
    pub(crate) fn of(now: Instant, config: &Config, side: Side) -> Option<Box<Self>> {
        let links = config.multipath.filter(|_| side == Side::Client);
        config.offers_multipath(side).then(|| {
            Box::new(Self {
                config: config.clone().path_hint(Default::default()),
                links: links.map(|(mode, first)| Links::new(now, mode, first)),
                split: Split::default(),
                alarm: Alarm::new(now),
            })
        })
    }

    /// Gives a lane to a path that the engine has just opened, or let the peer open.
    pub(crate) fn adopt(
        &self,
        now: Instant,
        path: PathId,
        link: Link,
        lanes: &mut Lanes,
        engine: &mut engine::Connection,
    ) {
        if let Some(remote) = engine.adopt(path) {
            lanes.add(now, path, link, remote, &self.config);
        }
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.alarm.next()
    }

    /// Does what is due, and says whether there is more to send than ACKs. A response is `awaited`.
    pub(crate) fn steer(
        &mut self,
        now: Instant,
        lanes: &mut Lanes,
        engine: &mut engine::Connection,
        awaited: bool,
    ) -> bool {
        self.alarm = Alarm::new(now);
        let mut changed = false;
        while let Some((path, news)) = engine.poll_path_news() {
            self.take_news(path, news, lanes, engine);
            changed = true;
        }
        // A client knows the server's address already, so any packet shows that its path works.
        let is_proven = |it: &&Lane| !it.validated && it.watch.heard > it.watch.opened;
        if let Some(lane) = lanes.iter().find(is_proven).filter(|_| self.links.is_some()) {
            self.take_news(lane.sender.id, PathNews::Validated, lanes, engine);
        }
        let active = lanes.iter().any(|lane| !self.alarm.is_due(lane.watch.carried + LINGER));
        for index in 0..lanes.len() {
            self.judge(lanes, index, engine.backlog == 0 && lanes.is_dry());
        }
        if let Some(links) = &mut self.links {
            let open;
            (open, changed) = links.steer(&mut self.alarm, lanes, engine, awaited, active, changed);
            open.inspect(|&(path, link)| self.adopt(now, path, link, lanes, engine));
        }
        if engine.is_multipath() {
            changed |= self.choose(lanes, engine);
            let stranded = lanes.iter().all(|lane| !lane.is_trusted());
            for index in 0..lanes.len() {
                self.attend(lanes, index, engine, active || awaited && stranded);
            }
        }
        changed || lanes.iter().any(|lane| lane.watch.owes_ping())
    }

    fn take_news(
        &mut self,
        path: PathId,
        news: PathNews,
        lanes: &mut Lanes,
        engine: &mut engine::Connection,
    ) {
        let (now, Some(lane)) = (self.alarm.now, lanes.get_mut(path)) else { return };
        match news {
            PathNews::Validated if !lane.validated => {
                lane.validated = true;
                engine.rtt(path).into_iter().for_each(|rtt| lane.sender.path.rtt.bound(rtt));
                lane.watch.trust();
                // The peer ignores the status of a path that it has yet to hear of.
                engine.set_available(path, !lane.available);
                engine.set_available(path, lane.available);
            }
            PathNews::Validated => {}
            PathNews::Backup(backup) => lane.spurned = backup.then(|| lane.spurned.unwrap_or(now)),
            PathNews::Closed => (lane.closed, lane.available) = (true, false),
            PathNews::Gone => lanes.remove(path),
        }
    }

    fn is_patient(&self) -> bool {
        self.links.as_ref().is_some_and(Links::is_patient)
    }

    /// How long a path may be silent. Another that is further away or slower would be no quicker.
    fn patience(&self, lanes: &Lanes, index: usize) -> Duration {
        let others = lanes.others(index).filter(|other| other.is_trusted());
        let takes = |other: &Lane| {
            let path = &other.sender.path;
            // One that was opened for this very silence has been waited for already.
            let standing = other.watch.opened < lanes[index].watch.moved;
            let carrying = path.best_rate().map_or(FLIGHT.1, |rate| rate.time_for(FLIGHT.0));
            path.rtt.min() + carrying * u32::from(standing)
        };
        let other = others.map(takes).min().unwrap_or_default();
        self.own_patience(&lanes[index]).max(other)
    }

    fn own_patience(&self, lane: &Lane) -> Duration {
        let rtt = &lane.sender.path.rtt;
        match self.is_patient() {
            true => FAILURE.max(rtt.expected() * 3),
            false => rtt.min() * 3 / 2 + SLACK,
        }
    }

    /// Doubts a path that is silent, late, or holds up the end of the data. One answer in good time
    /// ends the doubt.
    fn judge(&mut self, lanes: &mut Lanes, index: usize, dry: bool) {
        let (now, patience) = (self.alarm.now, self.patience(lanes, index));
        let lane = &lanes[index];
        let late = lane.watch.waiting_since().filter(|_| !self.is_patient());
        let others = lanes.others(index).filter(|other| dry && other.available);
        let lagging =
            others.filter(|it| it.is_trusted()).filter_map(|it| lags_at(now, lane, it, index == 0));
        let limits = [
            lane.watch.silent_since().map(|since| since + patience),
            late.map(|since| since + patience * LATE),
            lagging.min(),
        ];
        let overdue = limits.into_iter().flatten().min().is_some_and(|it| self.alarm.is_due(it));
        let watch = &mut lanes[index].watch;
        let timely = watch.answer.take().is_some_and(|took| took <= patience);
        if overdue {
            watch.doubted.get_or_insert(now);
        } else if timely {
            watch.trust();
        }
    }

    /// Sets each path's status, and puts the one that leads first. Says whether any changed.
    fn choose(&mut self, lanes: &mut Lanes, engine: &mut engine::Connection) -> bool {
        for lane in lanes.iter_mut() {
            let favoured = self.links.as_ref().map(|links| links.favours(lane.link));
            lane.wanted = lane.is_trusted() && favoured.unwrap_or(lane.spurned.is_none());
        }
        // With no good path, the one that leads keeps its place for as long as it answers.
        let silent = self.is_silent(lanes, 0);
        let rank = |(index, lane): &(usize, &Lane)| {
            let keeps = *index == 0 && !silent;
            let heard = lane.is_open().then_some(lane.watch.heard);
            // The engine sends every ACK by the lowest path that is available.
            let lowest = lane.wanted.then_some(Reverse(lane.sender.id.0));
            // One packet can answer two paths, and each change of lead costs a frame.
            (lowest, lane.is_trusted(), lane.is_open() && keeps, heard, *index == 0)
        };
        let lead = lanes.iter().enumerate().max_by_key(rank).map_or(0, |(index, _)| index);
        lanes.promote(lead);
        self.split.share(lanes, engine.backlog);
        // A path that has no rival is used whatever its status, which can then tell the client.
        let alone = self.links.is_none() && lanes.iter().filter(|it| it.is_open()).count() == 1;
        let mut changed = false;
        for (index, lane) in lanes.iter_mut().enumerate().filter(|(_, lane)| !lane.closed) {
            // The engine's probes take new data along, so a server keeps a path that it has no use
            // for as a backup. A client's status says what the server may use.
            let available = match index {
                0 => lane.is_trusted() || !alone,
                _ => lane.wanted && (self.links.is_some() || self.split.is_bulk()),
            };
            if std::mem::replace(&mut lane.available, available) != available {
                engine.set_available(lane.sender.id, available);
                changed = true;
            }
        }
        if changed && self.links.is_some() {
            lanes[0].watch.ping_at = Some(self.alarm.now + NUDGE);
        }
        changed
    }

    fn is_silent(&self, lanes: &Lanes, index: usize) -> bool {
        let silent_since = lanes[index].watch.silent_since();
        silent_since.is_some_and(|since| self.alarm.now >= since + self.patience(lanes, index))
    }

    /// Has what is stuck on a doubted path resent on another, and sends the PINGs that show whether
    /// a path works.
    fn attend(
        &mut self,
        lanes: &mut Lanes,
        index: usize,
        engine: &mut engine::Connection,
        probing: bool,
    ) {
        let (now, patience) = (self.alarm.now, self.own_patience(&lanes[index]));
        let (lane, lead) = (&lanes[index], &lanes[0]);
        if lane.closed || !lane.validated && self.links.is_none() {
            return;
        }
        let relieved = index != 0
            && lane.validated
            && !lane.is_trusted()
            && (lead.is_trusted()
                || self.is_silent(lanes, index) && lead.watch.heard > lane.watch.heard);
        // The lead carries every path's ACKs, and nothing answers those.
        let passed_by = lanes.others(index).any(|it| it.watch.asked > lane.watch.heard + patience);
        let (alone, idle) = (lanes.len() == 1, lane.watch.waiting_since().is_none());

        let Lane { watch, sender, .. } = &mut lanes[index];
        if watch.ping_at.take_if(|time| self.alarm.is_due(*time)).is_some()
            || index == 0 && passed_by && idle
        {
            watch.ping();
        }
        if watch.doubted.is_some()
            && probing
            && (idle || !alone)
            && self.alarm.is_due(watch.next_probe(patience))
        {
            watch.probe(now);
        }
        if relieved && let Some(blank) = watch.write_off(now, patience) {
            engine.write_off(sender.id, blank);
            sender.write_off();
            lanes[0].watch.ping();
        }
    }
}
