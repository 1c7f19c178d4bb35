//! Networks: two directions of a link, and the faults of the boxes along it.

mod spec;

use std::{path::Path, time::Duration};

use fulmar_link::{Capacity, Config, FULL_PACKET, Policer, Rate, Trace};
pub use spec::NetworkSpec;

use crate::{
    InputError,
    input::read_text,
    units::{Buffer, Onset, Period, Share, Size, Speed, Time},
};

/// A trace of an hour at 300 Mbit/s is smaller.
const MAX_TRACE_MB: u64 = 1000;
/// Twenty full packets: an initial window passes, and little more.
const DEFAULT_BUCKET: Size = Size(30_000);

/// A checked network, with its traces loaded.
#[derive(Debug, Clone)]
pub struct Network {
    /// What reports call it.
    pub name: String,
    /// Towards the client.
    pub down: Config,
    /// Towards the server.
    pub up: Config,
    /// What happens to UDP and to the client's address.
    pub faults: Faults,
    /// The depth as it was given, since it may depend on the RTT.
    buffer: Option<Buffer>,
}

/// What firewalls, NATs and handovers do. Times count from the first packet.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Faults {
    /// All UDP is dropped.
    pub udp_blocked: bool,
    /// UDP is policed, each way.
    pub udp_limit: Option<Policer>,
    /// When UDP stops passing.
    pub black_hole: Option<Onset>,
    /// When a NAT gives the client new UDP ports.
    pub rebind: Option<Duration>,
    /// When the client's address changes.
    pub change_address: Option<Duration>,
}

impl Network {
    /// Checks `spec` and loads its traces.
    pub fn new(spec: NetworkSpec) -> Result<Self, InputError> {
        let spec = spec.with_builtin().map_err(InputError::new)?;
        let rtt = spec.rtt.unwrap_or_default().0;
        let mtu = spec.mtu.map_or(FULL_PACKET, usize::from);
        if !(576..=FULL_PACKET).contains(&mtu) {
            return Err(InputError::new(format_args!("an mtu of {mtu} is not from 576 to 1500")));
        }
        let bucket = spec.policer_burst.unwrap_or(DEFAULT_BUCKET).0 as usize;
        if bucket < mtu {
            return Err(InputError::new("the policer-burst is too small for one full packet"));
        }
        let policer = |speed: Option<Speed>| Some(Policer { rate: speed?.0?, burst: bucket });
        let direction = |speed, trace: Option<&Path>| {
            let config = Config::new(capacity(speed, trace)?, rtt);
            Ok(Config {
                jitter: spec.jitter.unwrap_or_default().0,
                loss: spec.loss.unwrap_or_default().0,
                burst: spec.burst.map(|burst| burst.0).unwrap_or_default(),
                reorder: spec.reorder.unwrap_or_default().0,
                duplicate: spec.duplicate.unwrap_or_default().0,
                corrupt: spec.corrupt.unwrap_or_default().0,
                mtu,
                outages: spec.outage.iter().map(|&Period(start, end)| start..end).collect(),
                ..config
            })
        };
        let mut network = Self {
            name: String::new(),
            buffer: spec.buffer,
            down: Config {
                policer: policer(spec.policer),
                cross_traffic: spec.cross_traffic.and_then(|speed| speed.0),
                ..direction(spec.down, spec.down_trace.as_deref())?
            },
            up: direction(spec.up, spec.up_trace.as_deref())?,
            faults: Faults {
                udp_blocked: spec.udp_blocked,
                udp_limit: policer(spec.udp_limit),
                black_hole: spec.black_hole,
                rebind: spec.rebind.map(|time| time.0),
                change_address: spec.change_address.map(|time| time.0),
            },
        };
        network.name = match (spec.name, spec.down_trace.as_deref().and_then(Path::file_stem)) {
            (Some(name), _) => name,
            (None, Some(trace)) => trace.to_string_lossy().into_owned(),
            (None, None) => Speed(network.down.capacity.mean_rate()).to_string(),
        };
        Ok(network.varied(None, None))
    }

    /// The same network at another RTT or loss.
    pub(crate) fn varied(&self, rtt: Option<Time>, loss: Option<Share>) -> Self {
        let mut network = self.clone();
        let rtt = rtt.map_or(self.rtt(), |time| time.0);
        for link in [&mut network.down, &mut network.up] {
            let usual = Config::new(link.capacity.clone(), rtt);
            link.delay = usual.delay;
            link.buffer = self
                .buffer
                .map_or(usual.buffer, |buffer| packets(buffer, link.capacity.mean_rate(), rtt));
            link.loss = loss.map_or(link.loss, |share| share.0);
        }
        network
    }

    /// The round trip with empty queues.
    pub(crate) fn rtt(&self) -> Duration {
        self.down.delay + self.up.delay
    }

    /// Every setting that isn't harmless, in words.
    pub(crate) fn describe(&self) -> String {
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
        let parts = [
            Some(format!("{} down, {} up, RTT {}", rate(down), rate(up), Time(self.rtt()))),
            down.capacity.mean_rate().map(|_| format!("a queue of {} packets", down.buffer)),
            share(down.loss, "loss each way"),
            match down.burst {
                fulmar_link::Burst::Independent => None,
                fulmar_link::Burst::Packets(run) => Some(format!("in bursts of {run} packets")),
                fulmar_link::Burst::Time(fade) => Some(format!("in fades of {}", Time(fade))),
            },
            (!down.jitter.is_zero()).then(|| format!("jitter up to {}", Time(down.jitter))),
            share(down.reorder, "reordered"),
            share(down.duplicate, "duplicated"),
            share(down.corrupt, "corrupted"),
            (down.mtu < FULL_PACKET).then(|| format!("MTU {}", down.mtu)),
            down.policer.map(|policer| format!("policed {}", policed(policer))),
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
        let outages = down.outages.iter();
        let outages =
            outages.map(|at| format!("an outage from {} to {}", Time(at.start), Time(at.end)));
        parts.into_iter().flatten().chain(outages).collect::<Vec<_>>().join(", ")
    }
}

fn capacity(speed: Option<Speed>, trace: Option<&Path>) -> Result<Capacity, InputError> {
    match (speed, trace) {
        (Some(_), Some(_)) => Err(InputError::new("a direction has both a rate and a trace")),
        (Some(Speed(Some(rate))), None) => Ok(rate.into()),
        (_, None) => Ok(Capacity::Unlimited),
        (None, Some(path)) => match read_text(path, MAX_TRACE_MB)?.parse::<Trace>() {
            Ok(trace) => Ok(trace.into()),
            Err(error) => Err(InputError::in_file(path, error)),
        },
    }
}

fn packets(buffer: Buffer, rate: Option<Rate>, rtt: Duration) -> usize {
    let leaving_in = |time| rate.map_or(0.0, |rate| rate.bytes_in(time)) / FULL_PACKET as f64;
    let packets = match buffer {
        Buffer::Packets(packets) => packets,
        Buffer::Products(products) => products * leaving_in(rtt),
        Buffer::Time(time) => leaving_in(time),
    };
    (packets.ceil() as usize).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn network(text: &str) -> Result<Network, InputError> {
        Network::new(toml::from_str(text).unwrap())
    }

    #[test]
    fn settings_override_the_named_network() {
        let network = network("like = 'India'\ndown = '10mbit'\nbuffer = '0.25bdp'").unwrap();
        assert_eq!(network.name, "india");
        assert_eq!(
            network.describe(),
            "10 Mbit/s down, 1 Mbit/s up, RTT 188 ms, a queue of 40 packets, 8% loss each way"
        );
    }

    #[test]
    fn an_unknown_name_lists_the_known() {
        assert!(network("like = '5g'").unwrap_err().to_string().contains("guest-wifi, dtac-4g"));
    }
}
