//! A network in words.

use fulmar_link::{Capacity, Config, FULL_PACKET, Policer};

use super::Network;
use crate::units::{Onset, Share, Size, Speed, Time};

impl Network {
    /// Every setting that isn't harmless, in words.
    pub fn describe(&self) -> String {
        let Self { down, up, faults, .. } = self;
        let rate = |config: &Config| match &config.capacity {
            Capacity::Trace(trace) => format!("a trace of mean {}", Speed(Some(trace.mean_rate()))),
            capacity => Speed(capacity.mean_rate()).to_string(),
        };
        let share =
            |share: f64, what: &str| (share > 0.0).then(|| format!("{} {what}", Share(share)));
        let policed = |policer: Policer| {
            format!(
                "to {} with a bucket of {}",
                Speed(Some(policer.rate)),
                Size(policer.burst as u64)
            )
        };
        let batches = |config: &Config, way: &str| {
            (!config.batch.is_zero()).then(|| format!("batches {way} every {}", Time(config.batch)))
        };
        let parts = [
            Some(format!("{} down, {} up, RTT {}", rate(down), rate(up), Time(self.rtt()))),
            down.capacity.mean_rate().map(|_| format!("a queue of {} packets", down.buffer)),
            down.codel.map(|_| "CoDel".to_owned()),
            share(down.loss, "loss each way"),
            match down.burst {
                fulmar_link::Burst::Independent => None,
                fulmar_link::Burst::Packets(run) => Some(format!("in bursts of {run} packets")),
                fulmar_link::Burst::Time(fade) => Some(format!("in fades of {}", Time(fade))),
            },
            (!down.jitter.is_zero()).then(|| format!("jitter up to {}", Time(down.jitter))),
            share(down.retry, "retried"),
            batches(down, "down"),
            batches(up, "up"),
            share(down.reorder, "reordered"),
            share(down.duplicate, "duplicated"),
            share(down.corrupt, "corrupted"),
            (down.mtu < FULL_PACKET).then(|| format!("MTU {}", down.mtu)),
            down.policer.map(|policer| format!("policed {}", policed(policer))),
            up.policer.map(|policer| format!("the uplink policed {}", policed(policer))),
            down.cross_traffic.map(|rate| format!("{} of cross traffic", Speed(Some(rate)))),
            faults.udp_blocked.then(|| "UDP blocked".to_owned()),
            faults.udp_limit.map(|policer| format!("UDP held {}", policed(policer))),
            faults.black_hole.map(|onset| match onset {
                Onset::AfterHandshake => "UDP dropped after the handshake".to_owned(),
                Onset::At(time) => format!("UDP dropped from {}", Time(time)),
            }),
            faults.rebind.map(|time| format!("NAT rebinding at {}", Time(time))),
            faults.change_address.map(|time| format!("a new address at {}", Time(time))),
        ];
        let mut parts: Vec<_> = parts.into_iter().flatten().collect();
        for (what, periods) in [("an outage", &down.outages), ("a stall", &down.stalls)] {
            let periods = periods.iter().map(|at| (Time(at.start), Time(at.end)));
            parts.extend(periods.map(|(from, to)| format!("{what} from {from} to {to}")));
        }
        let mut step = |at, what: String| parts.push(format!("{what} from {}", Time(at)));
        for (way, config) in [("down", down), ("up", up)] {
            for &(at, rate) in &config.rate_steps {
                step(at, format!("{} {way}", Speed(Some(rate))));
            }
        }
        down.delay_steps.iter().for_each(|&(at, half)| step(at, format!("RTT {}", Time(2 * half))));
        down.mtu_steps.iter().for_each(|&(at, mtu)| step(at, format!("MTU {mtu}")));
        let second = self.second.iter().map(|it| format!("; the second link: {}", it.describe()));
        parts.join(", ") + &second.collect::<String>()
    }
}
