//! Follows a plan, without I/O: the simulator and the live client both ask it what to fetch next.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{FIRST_CALL, Fetch, Plan, playback};

/// One finished request. Times count from the start of the plan.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Exchange {
    /// Which request of the plan it was, from 0.
    pub(crate) index: usize,
    pub(crate) start: Duration,
    pub(crate) first_byte: Duration,
    pub(crate) end: Duration,
    pub(crate) down: u64,
    pub(crate) up: u64,
    /// Whether HTTP/3 carried its last byte, by itself or as a tunnel to the relay.
    pub(crate) http3: bool,
}

/// A plan under way. Times count from its start.
#[derive(Debug)]
pub(crate) struct Script<'a> {
    plan: &'a Plan,
    /// Requests that wait only for their time and a free place.
    due: BinaryHeap<Reverse<(Duration, usize)>>,
    /// For each request of a list, those that wait for it.
    dependents: Vec<Vec<usize>>,
    in_flight: usize,
    finished: Vec<Exchange>,
}

impl<'a> Script<'a> {
    pub(crate) fn new(plan: &'a Plan) -> Self {
        let (mut due, mut dependents) = (Vec::new(), Vec::new());
        match plan {
            Plan::Requests { requests, .. } => {
                dependents.resize(requests.len(), Vec::new());
                for (index, request) in requests.iter().enumerate() {
                    match request.after {
                        Some(earlier) => dependents[earlier].push(index),
                        None => due.push((request.delay, index)),
                    }
                }
            }
            Plan::Video { .. } => due.push((Duration::ZERO, 0)),
            Plan::Bulk { calls, .. } => {
                due.extend([(Duration::ZERO, 0), (Duration::ZERO, 1)]);
                due.extend(calls.map(|pause| (pause, FIRST_CALL)));
            }
        }
        let due = due.into_iter().map(Reverse).collect();
        Self { plan, due, dependents, in_flight: 0, finished: Vec::new() }
    }

    /// The next request to begin.
    pub(crate) fn poll(&mut self, now: Duration) -> Option<Fetch> {
        self.next_due().filter(|&due| due <= now)?;
        let Reverse((_, index)) = self.due.pop()?;
        self.in_flight += 1;
        Some(self.plan.fetch(index))
    }

    /// When to poll again, or to ask [`is_over`](Self::is_over), if no request ends before.
    pub(crate) fn wake(&self) -> Option<Duration> {
        match self.plan {
            Plan::Bulk { duration, .. } => {
                Some(self.next_due().unwrap_or(*duration).min(*duration))
            }
            _ => self.next_due(),
        }
    }

    pub(crate) fn finish(&mut self, index: usize, exchange: Exchange) {
        self.in_flight -= 1;
        self.finished.push(exchange);
        let now = exchange.end;
        match self.plan {
            Plan::Requests { requests, .. } => {
                let released = self.dependents[index].iter();
                self.due.extend(released.map(|&next| Reverse((now + requests[next].delay, next))));
            }
            Plan::Video { segments, length, ahead, .. } if index + 1 < *segments => {
                let mut starts = playback(self.finished.iter().map(|segment| segment.end), *length);
                let room = (index + 1).checked_sub(*ahead).and_then(|oldest| starts.nth(oldest));
                self.due.push(Reverse((room.unwrap_or(now), index + 1)));
            }
            Plan::Video { .. } => {}
            Plan::Bulk { calls: Some(pause), .. } if index >= FIRST_CALL => {
                self.due.push(Reverse((now + *pause, index + 1)));
            }
            Plan::Bulk { .. } => self.due.push(Reverse((now, index + 2))),
        }
    }

    pub(crate) fn is_over(&self, now: Duration) -> bool {
        match self.plan {
            Plan::Bulk { duration, .. } => now >= *duration,
            _ => self.in_flight == 0 && self.due.is_empty(),
        }
    }

    /// The requests, in the order in which they ended.
    pub(crate) fn into_exchanges(self) -> Vec<Exchange> {
        self.finished
    }

    fn next_due(&self) -> Option<Duration> {
        let full =
            matches!(self.plan, Plan::Requests { parallel, .. } if self.in_flight >= *parallel);
        self.due.peek().filter(|_| !full).map(|&Reverse((due, _))| due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Request;

    /// The second at which each request starts, if each takes one.
    fn starts(plan: &Plan) -> Vec<u64> {
        let (mut script, mut starts, mut running) = (Script::new(plan), Vec::new(), Vec::new());
        for now in (0..100).map(Duration::from_secs) {
            for index in running.drain(..) {
                let done = Exchange {
                    index,
                    start: now,
                    first_byte: now,
                    end: now,
                    down: 0,
                    up: 0,
                    http3: true,
                };
                script.finish(index, done);
            }
            if script.is_over(now) {
                break;
            }
            while let Some(fetch) = script.poll(now) {
                running.push(fetch.index);
                starts.push(now.as_secs());
            }
        }
        starts
    }

    #[test]
    fn requests_wait_for_a_place_and_for_each_other() {
        let mut requests = vec![Request::default(); 4];
        requests[3] =
            Request { after: Some(2), delay: Duration::from_secs(3), ..Request::default() };
        let plan = Plan::Requests { requests, parallel: 2, fresh_connections: false };
        assert_eq!(starts(&plan), [0, 0, 1, 5]);
    }

    #[test]
    fn a_player_with_a_full_buffer_fetches_at_the_pace_of_play() {
        let plan = Plan::Video { segments: 5, size: 1, length: Duration::from_secs(4), ahead: 2 };
        assert_eq!(starts(&plan), [0, 1, 2, 5, 9]);
    }

    #[test]
    fn a_long_download_keeps_two_requests_open_until_its_time() {
        let plan = |seconds, calls| Plan::Bulk { duration: Duration::from_secs(seconds), calls };
        assert_eq!(starts(&plan(2, None)), [0, 0, 1, 1]);
        assert_eq!(starts(&plan(4, Some(Duration::from_secs(1)))), [0, 0, 1, 1, 1, 2, 2, 3, 3, 3]);
    }
}
