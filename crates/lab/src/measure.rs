//! What is measured in a trial, from what its client and the path saw.

use std::{collections::BTreeMap, time::Duration};

use fulmar_report::{Cause, Measure, quantile};
use serde::{Deserialize, Serialize};

use crate::{
    experiment::{Cell, Workload},
    path::{Crossing, Direction},
    workload::{CALL, Exchange, Plan, playback},
};

/// What one process cost.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) cpu: Duration,
    pub(crate) peak_bytes: u64,
}

/// A trial that ran to its end, as its clients and the path saw it.
#[derive(Debug, Default)]
pub(crate) struct Observed {
    pub(crate) exchanges: Vec<Exchange>,
    /// Bytes of responses' bodies, those that were cut off included.
    pub(crate) received: u64,
    /// When packets were rebuilt from repair, and how many. Times count from the plan's start.
    pub(crate) repairs: Vec<(Duration, u64)>,
    /// The path's time at which the plan started.
    pub(crate) start: Duration,
    /// Empty on a real network.
    pub(crate) log: Vec<Crossing>,
    /// The client's and the server's, in a live trial.
    pub(crate) usage: Option<[Usage; 2]>,
}

impl Observed {
    /// A trial, from what the client of each flow saw. Lists of requests are taken together, from
    /// the first start to the last end. Of long downloads, the first flow's is kept.
    pub(crate) fn of_flows(workload: &Workload, mut flows: Vec<Self>, log: Vec<Crossing>) -> Self {
        if flows.len() == 1 || matches!(workload.plan, Plan::Bulk { .. }) {
            let first = flows.swap_remove(0);
            return Self { start: first.start.saturating_sub(workload.delay(0)), log, ..first };
        }
        let start = flows.iter().map(|flow| flow.start).min().unwrap_or_default();
        let mut exchanges = Vec::new();
        for flow in flows {
            let later = flow.start - start;
            exchanges.extend(flow.exchanges.into_iter().map(|exchange| Exchange {
                start: exchange.start + later,
                first_byte: exchange.first_byte + later,
                end: exchange.end + later,
                ..exchange
            }));
        }
        exchanges.sort_by_key(|exchange| exchange.end);
        Self { exchanges, start, log, ..Self::default() }
    }

    /// How long the plan took.
    pub(crate) fn length(&self, plan: &Plan) -> Duration {
        match plan {
            Plan::Bulk { duration, .. } => *duration,
            _ => self.exchanges.last().map_or(Duration::ZERO, |last| last.end),
        }
    }

    /// The direction in which most of the bodies went.
    pub(crate) fn direction(&self) -> Direction {
        if self.body_bytes(Direction::Up) > self.body_bytes(Direction::Down) {
            Direction::Up
        } else {
            Direction::Down
        }
    }

    /// The packets sent in that direction between two of the plan's times.
    pub(crate) fn packets(
        &self,
        from: Duration,
        to: Duration,
    ) -> impl Iterator<Item = &Crossing> + Clone {
        let (direction, period) = (self.direction(), self.start + from..self.start + to);
        self.log
            .iter()
            .filter(move |packet| packet.direction == direction && period.contains(&packet.sent))
    }

    fn body_bytes(&self, direction: Direction) -> f64 {
        let size = |exchange: &Exchange| {
            if direction == Direction::Up { exchange.up } else { exchange.down }
        };
        self.exchanges.iter().map(size).sum::<u64>() as f64
    }

    /// Every measure that applies, given the trial's floor.
    pub(crate) fn measure(&self, cell: &Cell, floor: Option<f64>) -> BTreeMap<Measure, f64> {
        use Measure::*;
        let (plan, rtt) = (&cell.workload.plan, cell.network.rtt());
        let length = self.length(plan);
        let mut values = BTreeMap::from_iter(self.sharing(cell, cell.workload.unsettled, length));
        if let Plan::Bulk { calls, .. } = *plan {
            let own = length - cell.workload.delay(0);
            values.insert(Goodput, self.received as f64 * 8.0 / 1e6 / own.as_secs_f64());
            let call = calls.and_then(|pause| self.median_call(pause, own));
            values.extend(call.map(|call| (CallDelay, (call - rtt.as_secs_f64()).max(0.0) * 1e3)));
        } else {
            values.insert(Time, length.as_secs_f64());
            let named =
                self.exchanges.iter().rfind(|exchange| Some(exchange.index) == cell.request);
            values.extend(named.map(|exchange| (RequestTime, exchange.end.as_secs_f64())));
            values.extend(floor.map(|floor| (OverFloor, length.as_secs_f64() / floor)));
            let times = self.exchanges.iter().map(|it| (it.end - it.start).as_secs_f64());
            let mut times: Vec<_> = times.collect();
            times.sort_by(f64::total_cmp);
            values.insert(SlowestRequest, quantile(&times, 1.0));
            values.insert(RequestP95, quantile(&times, 0.95));
            let body = self.body_bytes(self.direction());
            // What is sent after the last byte has arrived is paid for too.
            let wire: f64 = self
                .packets(Duration::ZERO, length + rtt)
                .map(|packet| f64::from(packet.bytes))
                .sum();
            values.extend((!self.log.is_empty()).then_some((WireBytes, wire / body)));
            for (usage, [cpu, memory]) in self
                .usage
                .iter()
                .flatten()
                .zip([[ClientCpu, ClientMemory], [ServerCpu, ServerMemory]])
            {
                values.insert(cpu, usage.cpu.as_secs_f64() * 1e3 / (body / 1e6));
                values.insert(memory, usage.peak_bytes as f64 / 1e6);
            }
        }
        values.extend(cell.network.second.as_ref().map(|_| (SecondShare, self.second_share())));
        if let Some(first) = self.exchanges.first() {
            // The request and its reply take one round trip over any connection.
            values.insert(Setup, first.first_byte.saturating_sub(rtt).as_secs_f64() * 1e3);
            let on_http3 = self.exchanges.iter().filter(|exchange| exchange.http3).count();
            values.insert(OnHttp3, 100.0 * on_http3 as f64 / self.exchanges.len() as f64);
        }
        if let Plan::Video { segments, length, .. } = *plan {
            let starts: Vec<_> =
                playback(self.exchanges.iter().map(|segment| segment.end), length).collect();
            let watched = starts[segments - 1] + length - starts[0];
            let stalled = watched - length * segments as u32;
            values.insert(Startup, starts[0].as_secs_f64());
            values.insert(Rebuffering, 100.0 * stalled.div_duration_f64(watched));
        }
        values.retain(|_, value| value.is_finite());
        values
    }

    /// The percentage of the bytes sent, both ways and from the plan's start on, that took the second link.
    fn second_share(&self) -> f64 {
        let mut bytes = [0.0; 2];
        for packet in self.log.iter().filter(|packet| packet.sent >= self.start) {
            bytes[usize::from(packet.second)] += f64::from(packet.bytes);
        }
        100.0 * bytes[1] / (bytes[0] + bytes[1])
    }

    /// The median seconds of the calls beside a download. The one that `end` cut off counts for as
    /// long as it had waited, unless that is too short to rank it, or a starved call would not show.
    fn median_call(&self, pause: Duration, end: Duration) -> Option<f64> {
        let calls = || self.exchanges.iter().filter(|exchange| exchange.down == CALL);
        let mut times: Vec<_> = calls().map(|call| (call.end - call.start).as_secs_f64()).collect();
        times.sort_by(f64::total_cmp);
        let last_start = calls().next_back().map_or(Duration::ZERO, |call| call.end) + pause;
        let waited = end.saturating_sub(last_start).as_secs_f64();
        if waited > quantile(&times, 0.5).max(0.0) {
            times.insert(times.partition_point(|&time| time < waited), waited);
        }
        (!times.is_empty()).then(|| quantile(&times, 0.5))
    }

    /// How the flows used the first link between two times.
    fn sharing(&self, cell: &Cell, from: Duration, to: Duration) -> Vec<(Measure, f64)> {
        let link =
            if self.direction() == Direction::Up { &cell.network.up } else { &cell.network.down };
        let rate = link
            .capacity
            .mean_rate()
            .into_iter()
            .chain(link.policer.map(|policer| policer.rate))
            .min();
        let capacity = rate.map_or(f64::NAN, |rate| rate.bytes_in(to - from));
        let mut delivered = vec![0.0; 1 + cell.workload.beside.len()];
        let mut waits = Vec::new();
        // Counted as they arrive: what is sent into a growing queue exceeds what the link carries.
        let arrived = |packet: &&Crossing| {
            packet.arrived.is_some_and(|at| (self.start + from..self.start + to).contains(&at))
        };
        let packets = |from| self.packets(from, to).filter(|packet| !packet.second);
        for packet in packets(Duration::ZERO).filter(arrived) {
            if let Some(bytes) = delivered.get_mut(usize::from(packet.flow)) {
                *bytes += f64::from(packet.bytes);
                waits.push(packet.queued.as_secs_f64());
            }
        }
        let dropped = |counted: fn(&&Crossing) -> bool| {
            let sent = packets(from).filter(counted);
            let congested = |p: &&Crossing| matches!(p.lost, Some(Cause::Queue | Cause::Policer));
            100.0 * sent.clone().filter(congested).count() as f64 / sent.count() as f64
        };
        waits.sort_by(f64::total_cmp);
        let total: f64 = delivered.iter().sum();
        let mut values = vec![
            (Measure::LinkUse, 100.0 * total / capacity),
            (Measure::Dropped, dropped(|packet| packet.flow == 0)),
            (Measure::QueueDelay, 1e3 * quantile(&waits, 0.5)),
            (Measure::QueueRtt, 1.0 + quantile(&waits, 0.95) / cell.network.rtt().as_secs_f64()),
        ];
        if delivered.len() > 1 {
            let squares: f64 = delivered.iter().map(|bytes| bytes * bytes).sum();
            values.push((Measure::AllDropped, dropped(|_| true)));
            values.push((Measure::OwnShare, 100.0 * delivered[0] / capacity));
            values.push((Measure::OthersShare, 100.0 * (total - delivered[0]) / capacity));
            values.push((Measure::Jain, total * total / (delivered.len() as f64 * squares)));
        }
        values
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::{Experiment, Overrides, input::Source};

    fn cell(workload: &str) -> Cell {
        let text = format!(
            "version = 1\nnetwork = [{{ down = '12mbit', rtt = '100ms' }}]\nworkload = [{{ {workload} }}]"
        );
        Experiment::parse(&Source { path: Path::new("e"), text: &text }, Overrides::default())
            .unwrap()
            .cells
            .remove(0)
    }

    #[test]
    fn shares_and_drops_are_counted_after_the_flows_have_settled() {
        // The link carries a packet a millisecond. Of every five, three are the first flow's and one
        // the second's; the fifth is the first flow's, and is dropped.
        let packet = |millis: u64| Crossing {
            sent: Duration::from_millis(millis),
            arrived: (millis % 5 != 4).then(|| Duration::from_millis(millis + 100)),
            lost: (millis % 5 == 4).then_some(Cause::Queue),
            queued: Duration::from_millis(if millis < 500 { 400 } else { 50 }),
            bytes: 1500,
            flow: u8::from(millis % 5 == 3),
            direction: Direction::Down,
            second: false,
        };
        let observed = Observed {
            log: (0..4000).map(packet).collect(),
            received: 3_000_000,
            ..Observed::default()
        };
        let values = observed.measure(&cell("bulk = { duration = '4s', flows = 2 }"), None);
        let expected = [
            (Measure::LinkUse, 80.0),
            (Measure::OthersShare, 20.0),
            (Measure::Jain, 0.8),
            (Measure::Dropped, 25.0),
            (Measure::QueueRtt, 1.5),
            (Measure::OwnShare, 60.0),
            (Measure::AllDropped, 20.0),
            (Measure::QueueDelay, 50.0),
            (Measure::Goodput, 6.0),
        ];
        assert_eq!(values, BTreeMap::from(expected));
    }

    #[test]
    fn a_crowd_of_lists_lasts_from_the_first_start_to_the_last_end() {
        let flow = |(start, length)| {
            let [start, end] = [start, length].map(Duration::from_secs);
            let only = Exchange {
                index: 0,
                start: Duration::ZERO,
                first_byte: end,
                end,
                down: 1,
                up: 0,
                http3: true,
            };
            Observed { exchanges: vec![only], start, ..Observed::default() }
        };
        let cell = cell("requests = { size = '1B', flows = 3, stagger = '1s' }");
        let flows = [(1, 4), (2, 5), (3, 1)].map(flow).into();
        let values = Observed::of_flows(&cell.workload, flows, Vec::new()).measure(&cell, None);
        assert_eq!(values[&Measure::Time], 6.0);
    }

    #[test]
    fn a_call_that_never_ends_counts_for_as_long_as_it_waited() {
        let call = |(start, end)| {
            let [start, end] = [start, end].map(Duration::from_secs);
            Exchange { index: 0, start, first_byte: end, end, down: CALL, up: 0, http3: true }
        };
        let cell = cell("bulk = { duration = '10s', calls = '1s' }");
        let delay = |calls: &[(u64, u64)]| {
            let exchanges = calls.iter().copied().map(call).collect();
            let observed = Observed { exchanges, ..Observed::default() };
            observed.measure(&cell, None)[&Measure::CallDelay].round()
        };
        assert_eq!([delay(&[]), delay(&[(1, 2)]), delay(&[(1, 8)])], [8900.0, 3900.0, 6900.0]);
    }

    #[test]
    fn a_late_segment_stalls_the_player() {
        let segment = |second| {
            let end = Duration::from_secs(second);
            Exchange {
                index: 0,
                start: Duration::ZERO,
                first_byte: end,
                end,
                down: 1,
                up: 0,
                http3: true,
            }
        };
        let observed = Observed { exchanges: [1, 2, 7].map(segment).into(), ..Observed::default() };
        let values = observed.measure(
            &cell("video = { bitrate = '1mbit', length = '6s', segment = '2s', ahead = '4s' }"),
            None,
        );
        assert_eq!((values[&Measure::Startup], values[&Measure::Rebuffering]), (1.0, 25.0));
    }
}
