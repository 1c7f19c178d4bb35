//! What is measured in a trial, from what its client and the path saw.

use std::{collections::BTreeMap, time::Duration};

use clap::ValueEnum;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{
    experiment::Cell,
    path::{Crossing, Direction},
    stats::quantile,
    units::keyword,
    workload::{Exchange, Plan, playback},
};

/// One number about a trial.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Measure {
    Time,
    OverFloor,
    WireBytes,
    Setup,
    Startup,
    Rebuffering,
    OnHttp3,
    LinkUse,
    OthersShare,
    Jain,
    Dropped,
    QueueRtt,
    ClientCpu,
    ServerCpu,
    ClientMemory,
    ServerMemory,
}

impl<'de> Deserialize<'de> for Measure {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        keyword(deserializer)
    }
}

impl Measure {
    /// Its name in a report, with its unit.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Time => "Time, s",
            Self::OverFloor => "Time / floor",
            Self::WireBytes => "Wire bytes per body byte",
            Self::Setup => "Time to a usable connection, ms",
            Self::Startup => "Time to first frame, s",
            Self::Rebuffering => "Rebuffering, %",
            Self::OnHttp3 => "Requests on HTTP/3, %",
            Self::LinkUse => "Link use, %",
            Self::OthersShare => "Others' share, %",
            Self::Jain => "Jain's index",
            Self::Dropped => "Dropped, %",
            Self::QueueRtt => "p95 RTT / base",
            Self::ClientCpu => "Client CPU, ms/MB",
            Self::ServerCpu => "Server CPU, ms/MB",
            Self::ClientMemory => "Client memory, MB",
            Self::ServerMemory => "Server memory, MB",
        }
    }

    /// Its name in a file.
    pub(crate) fn key(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    pub(crate) fn less_is_better(self) -> bool {
        !matches!(self, Self::OnHttp3 | Self::LinkUse | Self::OthersShare | Self::Jain)
    }

    /// What to show when an experiment doesn't say.
    pub(crate) fn usual(plan: &Plan) -> Vec<Self> {
        match plan {
            Plan::Requests { .. } => vec![Self::Time, Self::OverFloor, Self::WireBytes],
            Plan::Video { .. } => vec![Self::Startup, Self::Rebuffering, Self::WireBytes],
            Plan::Bulk { .. } => {
                vec![Self::LinkUse, Self::OthersShare, Self::Jain, Self::Dropped, Self::QueueRtt]
            }
        }
    }
}

/// What one process cost.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) cpu: Duration,
    pub(crate) peak_bytes: u64,
}

/// A trial that ran to its end, as its first flow's client and the path saw it.
#[derive(Debug, Default)]
pub(crate) struct Observed {
    pub(crate) exchanges: Vec<Exchange>,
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
    /// How long the plan took.
    pub(crate) fn length(&self, plan: &Plan) -> Duration {
        match plan {
            Plan::Bulk { duration } => *duration,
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
        let mut values = BTreeMap::new();
        if let Plan::Bulk { duration } = plan {
            // Flows need some time to find their shares.
            let all_started = cell.workload.stagger * cell.workload.beside.len() as u32;
            values.extend(self.sharing(cell, all_started + (*duration - all_started) / 4, length));
        } else {
            values.extend(self.sharing(cell, Duration::ZERO, length));
            values.insert(Time, length.as_secs_f64());
            values.extend(floor.map(|floor| (OverFloor, length.as_secs_f64() / floor)));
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

    /// How the flows used the link between two times.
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
        for packet in self.packets(Duration::ZERO, to).filter(arrived) {
            if let Some(bytes) = delivered.get_mut(usize::from(packet.flow)) {
                *bytes += f64::from(packet.bytes);
                waits.push(packet.queued.as_secs_f64());
            }
        }
        let own = self.packets(from, to).filter(|packet| packet.flow == 0);
        let (sent, dropped) =
            (own.clone().count() as f64, own.filter(|packet| packet.congested).count() as f64);
        waits.sort_by(f64::total_cmp);
        let total: f64 = delivered.iter().sum();
        let mut values = vec![
            (Measure::LinkUse, 100.0 * total / capacity),
            (Measure::Dropped, 100.0 * dropped / sent),
            (Measure::QueueRtt, 1.0 + quantile(&waits, 0.95) / cell.network.rtt().as_secs_f64()),
        ];
        if delivered.len() > 1 {
            let squares: f64 = delivered.iter().map(|bytes| bytes * bytes).sum();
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
            congested: millis % 5 == 4,
            queued: Duration::from_millis(if millis < 500 { 400 } else { 50 }),
            bytes: 1500,
            flow: u8::from(millis % 5 == 3),
            direction: Direction::Down,
        };
        let observed = Observed { log: (0..4000).map(packet).collect(), ..Observed::default() };
        let values = observed.measure(&cell("bulk = { duration = '4s', flows = 2 }"), None);
        let expected = [
            (Measure::LinkUse, 80.0),
            (Measure::OthersShare, 20.0),
            (Measure::Jain, 0.8),
            (Measure::Dropped, 25.0),
            (Measure::QueueRtt, 1.5),
        ];
        assert_eq!(values, BTreeMap::from(expected));
    }

    #[test]
    fn a_late_segment_stalls_the_player() {
        let segment = |second| {
            let end = Duration::from_secs(second);
            Exchange { start: Duration::ZERO, first_byte: end, end, down: 1, up: 0, http3: true }
        };
        let observed = Observed { exchanges: [1, 2, 7].map(segment).into(), ..Observed::default() };
        let values = observed.measure(
            &cell("video = { bitrate = '1mbit', length = '6s', segment = '2s', ahead = '4s' }"),
            None,
        );
        assert_eq!((values[&Measure::Startup], values[&Measure::Rebuffering]), (1.0, 25.0));
    }
}
