//! What an app does for a few minutes, and what befalls it. A seed decides all of it.

use std::ops::Range;
use std::time::Duration;

use fulmar_link::{Rate, Rng};
use fulmar_route::{Mode, Origin, Relay, Retry};
use fulmar_transport::Multipath;
use http::Method;

pub(crate) const LENGTH: Duration = Duration::from_secs(180);

/// One call, and how the server answers it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Spec {
    pub(crate) method: Method,
    pub(crate) retry: Retry,
    pub(crate) upload: usize,
    pub(crate) size: usize,
    pub(crate) etag: bool,
    /// The server's wait before the head.
    pub(crate) think: Duration,
    /// If not zero, the body has no length, and its bytes come singly and this far apart.
    pub(crate) gap: Duration,
    /// The caller stops after this many bytes, for this long.
    pub(crate) pause: Option<(usize, Duration)>,
    pub(crate) cancel_after: Option<Duration>,
    pub(crate) stall_timeout: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Step {
    Call(usize),
    /// The process is killed, and starts again with what it had stored.
    ColdStart,
    /// The server forgets everything, and tells nobody.
    Restart,
    /// The server sends GOAWAY.
    Reload,
    /// The device moves to the network with this name, and says so.
    Move(u64),
    /// A NAT gives the device's UDP flows new addresses.
    Rebind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Spell {
    Stall,
    Outage,
    Offline,
    UdpBlocked,
    ServerDown,
}

#[derive(Debug)]
pub(crate) struct Script {
    pub(crate) seed: u64,
    pub(crate) config: fulmar_route::Config,
    /// The use of a second link, which only the device's being offline takes away.
    pub(crate) multipath: Option<Multipath>,
    /// The server's sender is ours, and not a stock one.
    pub(crate) edge: bool,
    pub(crate) keeps_reset_key: bool,
    pub(crate) rtt: Duration,
    pub(crate) loss: f64,
    /// Up, and down.
    pub(crate) rates: [Rate; 2],
    pub(crate) calls: Vec<Spec>,
    /// In the order of time.
    pub(crate) steps: Vec<(Duration, Step)>,
    pub(crate) spells: Vec<(Spell, Range<Duration>)>,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.below(choices.len() as u64) as usize]
}

fn seconds(rng: &mut Rng, low: f64, high: f64) -> Duration {
    Duration::from_secs_f64(rng.log_uniform(low, high))
}

impl Script {
    pub(crate) fn new(seed: u64) -> Self {
        let rng = &mut Rng::new(seed).fork();
        let (mode, host_tcp) = (pick(rng, &[Mode::Discover, Mode::Http3]), rng.chance(0.5));
        let mut script = Self {
            seed,
            config: fulmar_route::Config { mode, host_tcp, ..Default::default() },
            multipath: None,
            edge: rng.chance(0.5),
            keeps_reset_key: rng.chance(0.25),
            rtt: seconds(rng, 0.03, 0.3),
            loss: pick(rng, &[0.0, 0.0, 0.005, 0.02, 0.05]),
            rates: [(1.0, 4.0), (3.0, 20.0)].map(|(a, b)| Rate::from_mbit(rng.log_uniform(a, b))),
            calls: Vec::new(),
            steps: Vec::new(),
            spells: Vec::new(),
        };
        let mut at = Duration::ZERO;
        while at < LENGTH {
            script.act(rng, at);
            // The long gaps are idleness, either side of the 30 s after which connections end.
            at += if rng.chance(0.05) { seconds(rng, 20.0, 40.0) } else { seconds(rng, 0.2, 6.0) };
        }
        at = seconds(rng, 0.1, 20.0);
        while at < LENGTH {
            at = script.trouble(rng, at) + seconds(rng, 1.0, 50.0);
        }
        script.steps.sort_by_key(|&(at, _)| at);
        script
    }

    /// The same, with a relay that shares the server's troubles.
    pub(crate) fn relayed(seed: u64) -> Self {
        let mut script = Self::new(seed);
        let relay = Relay::new(Origin::https("relay.test", 443).unwrap(), &["*".into()]);
        (script.config.mode, script.config.relay) = (Mode::Discover, relay.ok());
        script
    }

    /// The same with two links, and in one run of four with a relay too.
    pub(crate) fn on_two_links(seed: u64) -> Self {
        let mut script = if seed % 4 == 3 { Self::relayed(seed) } else { Self::new(seed) };
        let modes = [Multipath::Handover, Multipath::Interactive, Multipath::Aggregate];
        (script.multipath, script.config.has_metered) = (Some(modes[seed as usize % 3]), true);
        script
    }

    fn act(&mut self, rng: &mut Rng, at: Duration) {
        let size = |rng: &mut Rng, low, high| rng.log_uniform(low, high) as usize;
        let (etag, stall_timeout) = (rng.chance(0.7), Duration::from_secs(10));
        let get = Spec { size: size(rng, 100.0, 1e5), etag, stall_timeout, ..Spec::default() };
        let retry = pick(rng, &[Retry::IfIdempotent, Retry::IfUnacknowledged, Retry::Always]);
        let post = Spec { method: Method::POST, retry, size: 100, etag: false, ..get.clone() };
        // An app allows its polls and streams more time than the server takes.
        let (quiet, stall_timeout) = match rng.chance(0.7) {
            true => (seconds(rng, 1.0, 6.5), stall_timeout),
            false => (seconds(rng, 10.0, 50.0), Duration::from_secs(60)),
        };
        let specs = match rng.below(24) {
            0..6 => (0..3 + rng.below(8))
                .map(|_| Spec { size: size(rng, 500.0, 3e4), ..get.clone() })
                .collect(),
            6 => {
                let most = if rng.chance(0.1) { 4e7 } else { 5e5 };
                let pause = Some((50_000, seconds(rng, 0.5, 200.0)));
                vec![Spec { size: size(rng, 2e5, most).min(5_000_000), pause, ..get }]
            }
            7 | 8 => vec![Spec { pause: Some((0, LENGTH)), cancel_after: Some(LENGTH), ..get }],
            9..12 => vec![Spec { upload: size(rng, 2e3, 3e5), ..post }],
            12..16 => vec![Spec { upload: 200, think: seconds(rng, 0.001, 1.0), ..post }],
            16..19 => vec![Spec { size: 100, think: quiet, stall_timeout, ..get }],
            19 | 20 => vec![Spec { size: 3, etag: false, gap: quiet, stall_timeout, ..get }],
            21 | 22 => vec![Spec { cancel_after: Some(seconds(rng, 0.001, 0.5)), ..get }],
            _ => return self.steps.push((at, Step::ColdStart)),
        };
        for spec in specs {
            self.steps.push((at, Step::Call(self.calls.len())));
            self.calls.push(spec);
        }
    }

    /// Returns when it ends.
    fn trouble(&mut self, rng: &mut Rng, at: Duration) -> Duration {
        let span = if rng.chance(0.1) { seconds(rng, 5.0, 45.0) } else { seconds(rng, 0.3, 3.0) };
        let (step, spell) = match rng.below(16) {
            0..3 => (None, Some((Spell::Stall, span))),
            3..5 => (None, Some((Spell::Outage, span))),
            5..7 => (None, Some((Spell::Offline, span))),
            7 => (None, Some((Spell::UdpBlocked, seconds(rng, 0.3, 60.0)))),
            8 | 9 => (Some(Step::Restart), None),
            10 => (Some(Step::Restart), Some((Spell::ServerDown, seconds(rng, 0.05, 1.0)))),
            11 => (Some(Step::Reload), None),
            12 | 13 => (Some(Step::Move(rng.below(3))), None),
            _ => (Some(Step::Rebind), None),
        };
        self.steps.extend(step.map(|step| (at, step)));
        self.spells.extend(spell.map(|(spell, span)| (spell, at..at + span)));
        at + spell.map_or(Duration::ZERO, |(_, span)| span)
    }

    pub(crate) fn times(&self, spell: Spell) -> impl Iterator<Item = Range<Duration>> {
        self.spells.iter().filter(move |(it, _)| *it == spell).map(|(_, time)| time.clone())
    }

    /// The conditions, and the troubles that can have touched a call with this `life`.
    pub(crate) fn describe(&self, life: Range<Duration>) -> String {
        let near = life.start.saturating_sub(Duration::from_secs(30))..life.end;
        let is_trouble = |(at, step): &&_| near.contains(at) && !matches!(step, Step::Call(_));
        let steps: Vec<_> = self.steps.iter().filter(is_trouble).collect();
        let spells =
            self.spells.iter().filter(|(_, it)| it.start < near.end && near.start < it.end);
        let (spells, host_tcp): (Vec<_>, _) = (spells.collect(), self.config.host_tcp);
        format!("{:?}, loss {}, host's TCP {host_tcp}: {steps:?} {spells:?}", self.rtt, self.loss)
    }

    pub(crate) fn has_step(&self, test: fn(Step) -> bool, span: &Range<Duration>) -> bool {
        self.steps.iter().any(|&(at, step)| test(step) && (span.start..=span.end).contains(&at))
    }

    /// Whether a spell of one of these kinds, and at `least` so long, overlaps `span`.
    pub(crate) fn has_spell(
        &self,
        kinds: &[Spell],
        least: Duration,
        span: &Range<Duration>,
    ) -> bool {
        let mut times = kinds.iter().flat_map(|&kind| self.times(kind));
        times.any(|it| it.end - it.start >= least && it.start <= span.end && span.start < it.end)
    }

    pub(crate) fn is(&self, spell: Spell, now: Duration) -> bool {
        self.times(spell).any(|time| time.contains(&now))
    }
}
