//! A network as users write it. One struct gives both the flags and the keys of a file.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use clap::{Parser, error::ErrorKind};
use serde::Deserialize;

use crate::{
    InputError,
    input::Source,
    units::{Buffer, Burst, Onset, Period, Share, Size, Speed, Step, Time},
};

pub(super) const NO_THIRD: &str = "a second link can't have a second of its own";

/// The settings of a link. What is left out comes from the named network, or else is harmless.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[command(next_help_heading = "Link")]
#[serde(expecting = "a table such as { like = \"lte\" }")]
pub struct NetworkSpec {
    /// What reports call it.
    #[arg(skip)]
    pub name: Option<String>,
    /// Whether an experiment's lists of losses and RTTs apply to it. By default they do.
    #[arg(skip)]
    pub sweep: Option<bool>,
    /// Start from a built-in network, such as true-4g, guest-wifi, 3g or radio-lte
    #[arg(long = "network", value_name = "NAME")]
    pub like: Option<String>,
    /// Rate towards the client, such as 5.7mbit
    #[arg(long, value_name = "RATE", conflicts_with = "down_trace")]
    pub down: Option<Speed>,
    /// Rate towards the server
    #[arg(long, value_name = "RATE", conflicts_with = "up_trace")]
    pub up: Option<Speed>,
    /// A Mahimahi trace in place of --down; for bench, also a folder of *.down and *.up
    #[arg(long, value_name = "FILE")]
    pub down_trace: Option<PathBuf>,
    /// A Mahimahi trace in place of --up
    #[arg(long, value_name = "FILE")]
    pub up_trace: Option<PathBuf>,
    /// Make --down and --up the means of a mobile radio, which wanders and stalls
    #[arg(long)]
    pub radio: bool,
    /// How much the radio's rate varies from second to second [default: 60%]
    #[arg(long, value_name = "PERCENT")]
    pub radio_spread: Option<Share>,
    /// The radio's stalls of 100 ms or more in a minute, up to 255 [default: 10]
    #[arg(long, value_name = "N")]
    pub radio_stalls: Option<u8>,
    /// Round-trip time with empty queues, such as 466ms
    #[arg(long, value_name = "TIME")]
    pub rtt: Option<Time>,
    /// Packets lost each way, such as 5%
    #[arg(long, value_name = "PERCENT")]
    pub loss: Option<Share>,
    /// Mean length of a burst of loss, such as 4packets or 20ms [default: independent losses]
    #[arg(long, value_name = "LENGTH")]
    pub burst: Option<Burst>,
    /// Each queue's depth, such as 20packets, 0.25bdp, 64KB or 200ms [default: 1bdp, at least 50packets]
    #[arg(long, value_name = "DEPTH")]
    pub buffer: Option<Buffer>,
    /// Manage each queue with CoDel
    #[arg(long)]
    pub codel: bool,
    /// Packets that the link layer sends again, which holds them and all behind them for 8 ms
    #[arg(long, value_name = "PERCENT")]
    pub retry: Option<Share>,
    /// Release packets towards the client in batches, this often
    #[arg(long, value_name = "TIME")]
    pub down_batch: Option<Time>,
    /// Release packets towards the server, and so ACKs, in batches, this often
    #[arg(long, value_name = "TIME")]
    pub up_batch: Option<Time>,
    /// The most extra delay each way; order is kept
    #[arg(long, value_name = "TIME")]
    pub jitter: Option<Time>,
    /// Packets held back 10 ms while others pass
    #[arg(long, value_name = "PERCENT")]
    pub reorder: Option<Share>,
    /// Packets that arrive twice
    #[arg(long, value_name = "PERCENT")]
    pub duplicate: Option<Share>,
    /// Packets with one bit flipped
    #[arg(long, value_name = "PERCENT")]
    pub corrupt: Option<Share>,
    /// The largest IP packet, 576 to 1500; larger ones vanish, and TCP's MSS is clamped to fit
    #[arg(long, value_name = "BYTES")]
    pub mtu: Option<u16>,
    /// A token bucket towards the client that drops what exceeds this rate
    #[arg(long, value_name = "RATE")]
    pub policer: Option<Speed>,
    /// The same towards the server
    #[arg(long, value_name = "RATE")]
    pub up_policer: Option<Speed>,
    /// What the buckets of the policers and of --udp-limit hold [default: 30KB]
    #[arg(long, value_name = "SIZE")]
    pub policer_burst: Option<Size>,
    /// Other people's packets in the queue towards the client, at this mean rate
    #[arg(long, value_name = "RATE")]
    pub cross_traffic: Option<Speed>,
    /// Lose everything in this period, such as 1s..3s (may be given again). Times count from the first packet
    #[arg(long, value_name = "FROM..TO")]
    pub outage: Vec<Period>,
    /// Let nothing leave the queues in this period (may be given again)
    #[arg(long, value_name = "FROM..TO")]
    pub stall: Vec<Period>,
    /// A steady rate towards the client from a time on, such as 2s=1mbit (may be given again)
    #[arg(long, value_name = "TIME=RATE")]
    pub down_step: Vec<Step<Speed>>,
    /// The same towards the server
    #[arg(long, value_name = "TIME=RATE")]
    pub up_step: Vec<Step<Speed>>,
    /// Another round-trip time from a time on, such as 2s=200ms (may be given again)
    #[arg(long, value_name = "TIME=TIME")]
    pub rtt_step: Vec<Step<Time>>,
    /// Another MTU from a time on, such as 2s=1280 (may be given again)
    #[arg(long, value_name = "TIME=BYTES")]
    pub mtu_step: Vec<Step<u16>>,
    /// Drop all UDP
    #[arg(long)]
    pub udp_blocked: bool,
    /// Drop UDP that exceeds this rate, each way
    #[arg(long, value_name = "RATE")]
    pub udp_limit: Option<Speed>,
    /// Drop all UDP from a time on, or with "handshake" all but QUIC's handshake
    #[arg(long, value_name = "WHEN")]
    pub black_hole: Option<Onset>,
    /// At this time a NAT forgets the client's UDP ports and gives it new ones
    #[arg(long, value_name = "TIME")]
    pub rebind: Option<Time>,
    /// At this time the client's address changes, and the old one goes silent
    #[arg(long, value_name = "TIME")]
    pub change_address: Option<Time>,
    /// Give the client a second link, with these link flags, such as '--network lte --loss 1%'
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true, value_parser = Self::from_flags)]
    pub second: Option<Box<NetworkSpec>>,
}

impl NetworkSpec {
    /// Reads a line of link flags, quoted as for a shell.
    pub fn from_flags(line: &str) -> Result<Box<Self>, String> {
        #[derive(Parser)]
        #[command(no_binary_name = true, disable_help_flag = true)]
        struct Line {
            #[command(flatten)]
            spec: NetworkSpec,
        }
        if line.matches("--second").count() > 1 {
            return Err(NO_THIRD.to_owned());
        }
        let words = shlex::split(line).ok_or("a quote is not closed")?;
        let line = Line::try_parse_from(words).map_err(|error| {
            let text = error.to_string();
            let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            match error.kind() {
                ErrorKind::UnknownArgument => {
                    format!("{cause}; give link flags, such as --rtt 70ms")
                }
                _ => cause.to_owned(),
            }
        })?;
        Ok(line.spec.into())
    }

    /// These settings, with `base`'s wherever these are silent.
    pub(crate) fn over(self, base: &Self) -> Self {
        let base = base.clone();
        // A rate and a trace are two answers to one question.
        let (down, down_trace) = match (self.down, self.down_trace) {
            (None, None) => (base.down, base.down_trace),
            given => given,
        };
        let (up, up_trace) = match (self.up, self.up_trace) {
            (None, None) => (base.up, base.up_trace),
            given => given,
        };
        Self {
            name: self.name.or(base.name),
            sweep: self.sweep.or(base.sweep),
            like: self.like.or(base.like),
            down,
            up,
            down_trace,
            up_trace,
            radio: self.radio || base.radio,
            radio_spread: self.radio_spread.or(base.radio_spread),
            radio_stalls: self.radio_stalls.or(base.radio_stalls),
            rtt: self.rtt.or(base.rtt),
            loss: self.loss.or(base.loss),
            burst: self.burst.or(base.burst),
            buffer: self.buffer.or(base.buffer),
            codel: self.codel || base.codel,
            retry: self.retry.or(base.retry),
            down_batch: self.down_batch.or(base.down_batch),
            up_batch: self.up_batch.or(base.up_batch),
            jitter: self.jitter.or(base.jitter),
            reorder: self.reorder.or(base.reorder),
            duplicate: self.duplicate.or(base.duplicate),
            corrupt: self.corrupt.or(base.corrupt),
            mtu: self.mtu.or(base.mtu),
            policer: self.policer.or(base.policer),
            up_policer: self.up_policer.or(base.up_policer),
            policer_burst: self.policer_burst.or(base.policer_burst),
            cross_traffic: self.cross_traffic.or(base.cross_traffic),
            outage: list_or(self.outage, base.outage),
            stall: list_or(self.stall, base.stall),
            down_step: list_or(self.down_step, base.down_step),
            up_step: list_or(self.up_step, base.up_step),
            rtt_step: list_or(self.rtt_step, base.rtt_step),
            mtu_step: list_or(self.mtu_step, base.mtu_step),
            udp_blocked: self.udp_blocked || base.udp_blocked,
            udp_limit: self.udp_limit.or(base.udp_limit),
            black_hole: self.black_hole.or(base.black_hole),
            rebind: self.rebind.or(base.rebind),
            change_address: self.change_address.or(base.change_address),
            second: self.second.or(base.second),
        }
    }

    /// These settings as a change to `first`. Naming a network starts afresh.
    pub fn amending(self, first: &Self) -> Self {
        if self.like.is_some() { self } else { self.over(first) }
    }

    /// A sentence for each setting that a link like this needs, and that was left out.
    pub fn omissions(&self) -> Vec<&'static str> {
        let limited = |speed: Option<Speed>| speed.is_some_and(|speed| speed.0.is_some());
        let traced = self.down_trace.is_some() || self.up_trace.is_some();
        let shaped = traced || limited(self.down) || limited(self.up);
        let unset =
            |speed: Option<Speed>, trace: &Option<PathBuf>| speed.is_none() && trace.is_none();
        let omitted = [
            (
                (shaped || self.loss.is_some()) && self.rtt.is_none(),
                "the round trip is 0 ms; give one with --rtt, or start from a --network",
            ),
            (
                traced && unset(self.up, &self.up_trace),
                "the way up is unlimited; give --up-trace or --up",
            ),
            (
                traced && unset(self.down, &self.down_trace),
                "the way down is unlimited; give --down-trace or --down",
            ),
            (
                !shaped
                    && self.down_step.len() + self.up_step.len() + self.stall.len() == 0
                    && (self.buffer.is_some() || self.codel || self.cross_traffic.is_some()),
                "no queue forms without a rate; give --down or --up",
            ),
        ];
        omitted.iter().filter(|it| it.0 && self.like.is_none()).map(|it| it.1).collect()
    }

    /// Whether these settings make a network by themselves, rather than adjust another.
    pub(crate) fn replaces_networks(&self) -> bool {
        self.like.is_some() || self.down.is_some() || self.down_trace.is_some()
    }

    /// Takes the paths of traces as relative to `folder`.
    pub(crate) fn with_traces_in(self, folder: &Path) -> Self {
        let [down_trace, up_trace] =
            [&self.down_trace, &self.up_trace].map(|path| Some(folder.join(path.as_ref()?)));
        let second = self.second.map(|second| second.with_traces_in(folder).into());
        Self { down_trace, up_trace, second, ..self }
    }

    /// Itself, or if its `down_trace` is a folder, a network for each `NAME.down` there. Unless an
    /// uplink is given, that is `NAME.up`, or else the folder's first.
    pub(crate) fn for_each_trace(self) -> Result<Vec<Self>, InputError> {
        let Some(folder) = self.down_trace.as_deref().filter(|path| path.is_dir()) else {
            return Ok(vec![self]);
        };
        let files = fs::read_dir(folder).and_then(|all| all.map(|file| Ok(file?.path())).collect());
        let mut files: Vec<PathBuf> = files.map_err(|error| InputError::in_file(folder, error))?;
        files.sort();
        let ending = |end| files.iter().filter(move |path| path.extension() == Some(end));
        let network = |down: &PathBuf| {
            let ups = || ending("up".as_ref()).filter(|_| self.up.is_none());
            let up = ups().find(|up| up.file_stem() == down.file_stem()).or(ups().next());
            let stem = down.file_stem().unwrap_or_default().display();
            Self {
                name: Some(self.name.as_ref().map_or(stem.to_string(), |n| format!("{stem}, {n}"))),
                down_trace: Some(down.clone()),
                up_trace: self.up_trace.as_ref().or(up).cloned(),
                ..self.clone()
            }
        };
        let networks: Vec<_> = ending("down".as_ref()).map(network).collect();
        if networks.is_empty() {
            return Err(InputError::in_file(folder, "has no trace whose name ends in .down"));
        }
        Ok(networks)
    }

    /// Fills in what the network named by `like` sets.
    pub(super) fn with_builtin(self) -> Result<Self, String> {
        let Some(like) = &self.like else { return Ok(self) };
        let named = |spec: &&Self| spec.name.as_ref().is_some_and(|n| n.eq_ignore_ascii_case(like));
        match BUILTIN.iter().find(named) {
            Some(base) => Ok(self.over(base)),
            None => {
                let names: Vec<_> =
                    BUILTIN.iter().filter_map(|spec| spec.name.as_deref()).collect();
                Err(format!("no network is called {like:?}; there are {}", names.join(", ")))
            }
        }
    }
}

pub(super) fn list_or<T>(list: Vec<T>, base: Vec<T>) -> Vec<T> {
    if list.is_empty() { base } else { list }
}

static BUILTIN: LazyLock<Vec<NetworkSpec>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        network: Vec<NetworkSpec>,
    }
    let text = include_str!("../../builtin/networks.toml");
    let source = Source { path: Path::new("networks.toml"), text };
    source.toml::<File>().expect("the built-in networks are valid").network
});
