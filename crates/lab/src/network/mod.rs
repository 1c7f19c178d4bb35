//! Networks: two directions of a link, and the faults of the boxes along it.

mod describe;
mod spec;

use std::{
    collections::BTreeSet,
    iter,
    path::{Path, PathBuf},
    time::Duration,
};

use fulmar_link::{Capacity, CoDel, Config, FULL_PACKET, Policer, Radio, Rate, Rng, Trace};
pub use spec::NetworkSpec;

use self::spec::{NO_THIRD, list_or};
use crate::{
    InputError,
    input::read_text,
    units::{Buffer, Onset, Period, Share, Size, Speed, Step, Time},
};

/// A trace of an hour at 300 Mbit/s is smaller.
const MAX_TRACE_MB: u64 = 1000;
/// Twenty full packets: an initial window passes, and little more.
const DEFAULT_BUCKET: Size = Size(30_000);
/// A modelled radio is one long trace, and each trial starts at another place in it.
const RADIO_LENGTH: Duration = Duration::from_secs(600);

const IDLE_BUCKET: &str = "policer-burst does nothing without policer, up-policer or udp-limit";
const IDLE_BURST: &str = "burst does nothing without loss";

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
    /// The client's other link, which leads to the same servers.
    pub second: Option<Box<Network>>,
    /// The depths down and up as they were given, since they may depend on the RTT.
    buffers: [Option<Buffer>; 2],
    warnings: Vec<&'static str>,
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
        let clean = Config::new(Capacity::Unlimited, Duration::ZERO);
        Self::over(spec, [clean.clone(), clean], [None; 2])
    }

    /// A network drawn at random, but for what `spec` sets.
    pub(crate) fn drawn(spec: NetworkSpec, seed: u64, max_loss: Share) -> Result<Self, InputError> {
        let links: [Config; 2] = fulmar_link::draw(seed, max_loss.0).into();
        let buffers = links.each_ref().map(|link| Some(Buffer::Packets(link.buffer as f64)));
        Self::over(spec, links, buffers)
    }

    /// The directions `down` and `up`, with `spec`'s settings in place of theirs.
    fn over(
        spec: NetworkSpec,
        [down, up]: [Config; 2],
        buffers: [Option<Buffer>; 2],
    ) -> Result<Self, InputError> {
        // Traces may take the place of a named network's radio.
        let radio_is_replaced = !spec.radio && spec.down_trace.is_some();
        let spec = spec.with_builtin().map_err(InputError::new)?;
        let mtus = || spec.mtu.into_iter().chain(spec.mtu_step.iter().map(|step| step.1));
        if let Some(mtu) = mtus().find(|&mtu| !(576..=FULL_PACKET).contains(&mtu.into())) {
            return Err(InputError::new(format_args!("an mtu of {mtu} is not from 576 to 1500")));
        }
        let bucket = spec.policer_burst.unwrap_or(DEFAULT_BUCKET).0 as usize;
        if bucket < spec.mtu.and(mtus().max()).map_or(FULL_PACKET, usize::from) {
            return Err(InputError::new("the policer-burst is too small for one full packet"));
        }
        if !spec.radio && (spec.radio_spread.is_some() || spec.radio_stalls.is_some()) {
            return Err(InputError::new("radio-spread and radio-stalls need radio"));
        }
        if spec.radio
            && !radio_is_replaced
            && [spec.down, spec.up].iter().flatten().all(|speed| speed.0.is_none())
        {
            return Err(InputError::new("a radio needs its mean rate; give down or up"));
        }
        one_at_a_time("down-step", &spec.down_step)?;
        one_at_a_time("up-step", &spec.up_step)?;
        one_at_a_time("rtt-step", &spec.rtt_step)?;
        one_at_a_time("mtu-step", &spec.mtu_step)?;
        let policed = [spec.policer, spec.up_policer, spec.udp_limit]
            .iter()
            .flatten()
            .any(|speed| speed.0.is_some());
        let warnings = [
            spec.policer_burst.filter(|_| !policed).map(|_| IDLE_BUCKET),
            spec.burst.map(|_| IDLE_BURST),
        ];
        let policer = |speed: Speed| Some(Policer { rate: speed.0?, burst: bucket });
        let down = Config {
            capacity: capacity(&spec, spec.down, &spec.down_trace)?.unwrap_or(down.capacity),
            policer: spec.policer.map_or(down.policer, policer),
            batch: spec.down_batch.map_or(down.batch, |time| time.0),
            rate_steps: list_or(rate_steps(&spec.down_step)?, down.rate_steps),
            cross_traffic: spec.cross_traffic.and_then(|speed| speed.0),
            ..down
        };
        let up = Config {
            capacity: capacity(&spec, spec.up, &spec.up_trace)?.unwrap_or(up.capacity),
            policer: spec.up_policer.map_or(up.policer, policer),
            batch: spec.up_batch.map_or(up.batch, |time| time.0),
            rate_steps: list_or(rate_steps(&spec.up_step)?, up.rate_steps),
            ..up
        };
        let name = match (&spec.name, spec.down_trace.as_deref().and_then(Path::file_stem)) {
            (Some(name), _) => name.clone(),
            (None, Some(trace)) => trace.to_string_lossy().into_owned(),
            (None, None) => spec.down.unwrap_or(Speed(None)).to_string(),
        };
        let second = spec.second.as_deref().map(Self::second).transpose()?;
        let network = Self {
            name,
            second: second.map(Box::new),
            down: alike_each_way(&spec, down),
            up: alike_each_way(&spec, up),
            faults: Faults {
                udp_blocked: spec.udp_blocked,
                udp_limit: spec.udp_limit.and_then(policer),
                black_hole: spec.black_hole,
                rebind: spec.rebind.map(|time| time.0),
                change_address: spec.change_address.map(|time| time.0),
            },
            buffers: buffers.map(|buffer| spec.buffer.or(buffer)),
            warnings: warnings.into_iter().flatten().collect(),
        };
        Ok(network.varied(spec.rtt, spec.loss))
    }

    fn second(spec: &NetworkSpec) -> Result<Self, InputError> {
        if spec.second.is_some() {
            return Err(InputError::new(NO_THIRD));
        }
        if spec.change_address.is_some() {
            return Err(InputError::new("change-address is only for the first link"));
        }
        Self::new(spec.clone())
            .map_err(|error| InputError::new(format_args!("the second link: {error}")))
    }

    /// This link, and then the second if there is one.
    pub fn links(&self) -> impl Iterator<Item = &Self> {
        iter::once(self).chain(self.second.as_deref())
    }

    /// The same network at another RTT or loss.
    pub(crate) fn varied(&self, rtt: Option<Time>, loss: Option<Share>) -> Self {
        let mut network = self.clone();
        let rtt = rtt.map_or(self.rtt(), |time| time.0);
        for (link, buffer) in [&mut network.down, &mut network.up].into_iter().zip(self.buffers) {
            let usual = Config::new(link.capacity.clone(), rtt);
            link.delay = usual.delay;
            link.buffer =
                buffer.map_or(usual.buffer, |depth| packets(depth, link.capacity.mean_rate(), rtt));
            link.loss = loss.map_or(link.loss, |share| share.0);
        }
        if network.down.loss > 0.0 {
            network.warnings.retain(|&warning| warning != IDLE_BURST);
        }
        network
    }

    /// A sentence for each setting that was given and has no effect.
    pub fn warnings(&self) -> &[&'static str] {
        &self.warnings
    }

    /// Checks that this can take the place of `first` on a live link.
    pub fn may_follow(&self, first: &Self) -> Result<(), InputError> {
        match (self.least_mtu(), first.least_mtu()) {
            (wanted, fitted) if wanted < fitted => Err(InputError::new(format_args!(
                "TCP's segments were sized for an MTU of {fitted}; start again with --mtu {wanted}"
            ))),
            _ => Ok(()),
        }
    }

    /// The network as one trial meets it: `rng` picks where its traces start.
    pub(crate) fn placed(&self, rng: &mut Rng) -> Self {
        let (mut network, place) = (self.clone(), rng.unit());
        for Config { capacity, .. } in [&mut network.down, &mut network.up] {
            if let Capacity::Trace(trace) = capacity {
                *trace = trace.starting_at(trace.period().mul_f64(place));
            }
        }
        network.second = network.second.map(|second| second.placed(rng).into());
        network
    }

    /// Whether a transfer takes as long whenever it starts.
    pub(crate) fn is_steady(&self) -> bool {
        self.links().flat_map(|it| [&it.down, &it.up]).all(|link| {
            !matches!(link.capacity, Capacity::Trace(_))
                && link.rate_steps.len() + link.delay_steps.len() + link.stalls.len() == 0
        })
    }

    /// The largest packet that passes at all times, on every link.
    pub(crate) fn least_mtu(&self) -> usize {
        let steps = self.links().flat_map(|it| &it.down.mtu_steps).map(|step| step.1);
        steps.chain(self.links().map(|it| it.down.mtu)).fold(FULL_PACKET, usize::min)
    }

    /// The round trip with empty queues.
    pub(crate) fn rtt(&self) -> Duration {
        self.down.delay + self.up.delay
    }
}

/// `base`, with those of `spec`'s settings that hold for both directions.
fn alike_each_way(spec: &NetworkSpec, base: Config) -> Config {
    let share = |given: Option<Share>, base| given.map_or(base, |share| share.0);
    let periods = |list: &[Period]| list.iter().map(|&Period(start, end)| start..end).collect();
    let delay_steps = spec.rtt_step.iter().map(|&Step(at, Time(rtt))| (at, rtt / 2));
    let mtu_steps = spec.mtu_step.iter().map(|&Step(at, mtu)| (at, mtu.into()));
    Config {
        jitter: spec.jitter.map_or(base.jitter, |time| time.0),
        burst: spec.burst.map_or(base.burst, |burst| burst.0),
        reorder: share(spec.reorder, base.reorder),
        duplicate: share(spec.duplicate, base.duplicate),
        corrupt: share(spec.corrupt, base.corrupt),
        retry: share(spec.retry, base.retry),
        codel: spec.codel.then(CoDel::default).or(base.codel),
        mtu: spec.mtu.map_or(base.mtu, usize::from),
        outages: periods(&spec.outage),
        stalls: list_or(periods(&spec.stall), base.stalls),
        delay_steps: list_or(delay_steps.collect(), base.delay_steps),
        mtu_steps: list_or(mtu_steps.collect(), base.mtu_steps),
        ..base
    }
}

fn capacity(
    spec: &NetworkSpec,
    speed: Option<Speed>,
    trace: &Option<PathBuf>,
) -> Result<Option<Capacity>, InputError> {
    Ok(Some(match (speed, trace) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => {
            return Err(InputError::new("a direction has both a rate and a trace"));
        }
        (Some(Speed(None)), None) => Capacity::Unlimited,
        (Some(Speed(Some(rate))), None) if spec.radio => {
            let mut radio = Radio::new(rate);
            radio.spread = spec.radio_spread.map_or(radio.spread, |share| share.0);
            radio.stalls_per_minute = spec.radio_stalls.map_or(radio.stalls_per_minute, f64::from);
            radio.trace(RADIO_LENGTH, 0).into()
        }
        (Some(Speed(Some(rate))), None) => rate.into(),
        (None, Some(path)) => {
            let trace = read_text(path, MAX_TRACE_MB)?.parse::<Trace>();
            trace.map_err(|error| InputError::in_file(path, error))?.into()
        }
    }))
}

fn one_at_a_time<T>(key: &str, steps: &[Step<T>]) -> Result<(), InputError> {
    let mut seen = BTreeSet::new();
    match steps.iter().find(|step| !seen.insert(step.0)) {
        Some(step) => Err(InputError::new(format_args!("{key} has two steps at {}", Time(step.0)))),
        None => Ok(()),
    }
}

fn rate_steps(steps: &[Step<Speed>]) -> Result<Vec<(Duration, Rate)>, InputError> {
    let steps = steps.iter().map(|&Step(at, Speed(rate))| Some((at, rate?)));
    steps.collect::<Option<_>>().ok_or_else(|| InputError::new("a step's rate can't be unlimited"))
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
    fn what_radios_do_reaches_the_link() {
        let settings = "like = 'lte'\ncodel = true\nretry = '5%'\ndown-batch = '25ms'\n\
            up-batch = '10ms'\nup-policer = '1mbit'\nstall = ['1s..2s']\ndown-step = ['2s=1mbit']\n\
            up-step = ['3s = 2mbit']\nrtt-step = ['4s=200ms']\nmtu-step = ['5s=1280']";
        let network = network(settings).unwrap();
        assert_eq!(
            network.describe(),
            "12 Mbit/s down, 12 Mbit/s up, RTT 70 ms, a queue of 70 packets, CoDel, 5% retried, \
             batches down every 25 ms, batches up every 10 ms, \
             the uplink policed to 1 Mbit/s with a bucket of 30 KB, a stall from 1 s to 2 s, \
             1 Mbit/s down from 2 s, 2 Mbit/s up from 3 s, RTT 200 ms from 4 s, MTU 1280 from 5 s"
        );
        assert_eq!(network.least_mtu(), 1280);
    }

    #[test]
    fn settings_that_make_no_link_are_refused() {
        for (settings, cause) in [
            ("radio = true", "needs its mean rate"),
            ("down = '1mbit'\nradio-stalls = 3", "need radio"),
            ("second = { mtu = 100 }", "the second link: an mtu of 100"),
            ("second = { second = {} }", "a second of its own"),
            ("second = { change-address = '1s' }", "only for the first link"),
            ("mtu-step = ['1s=100']", "an mtu of 100"),
            ("up-step = ['1s=unlimited']", "can't be unlimited"),
            (
                "down-step = ['1s=1mbit', '2s=2mbit', '1000ms=3mbit']",
                "down-step has two steps at 1 s",
            ),
            ("up-step = ['1s=1mbit', '1s=2mbit']", "up-step has two"),
            ("rtt-step = ['1s=10ms', '1s=20ms']", "rtt-step has two"),
            ("mtu-step = ['1s=1280', '1s=1400']", "mtu-step has two"),
        ] {
            assert!(network(settings).unwrap_err().to_string().contains(cause), "{settings}");
        }
    }

    #[test]
    fn an_unknown_name_lists_the_known() {
        assert!(network("like = '5g'").unwrap_err().to_string().contains("guest-wifi, dtac-4g"));
    }
}
