//! The format of an experiment's file, and the built-in experiments, which use it too.

use std::{num::NonZeroU32, path::Path};

use fulmar_link::{Rate, Rng};
use fulmar_report::{Measure, Published};
use serde::Deserialize;
use toml::Spanned;

use super::{
    contender::{Contender, ContenderSpec},
    workload::WorkloadSpec,
};
use crate::{
    InputError,
    input::Source,
    network::{Network, NetworkSpec},
    units::{Share, Time},
};

const VERSION: i64 = 1;

macro_rules! builtin {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../builtin/", $name, ".toml")))),*]
    };
}

pub(super) const BUILTIN: &[(&str, &str)] = &builtin![
    "gallery",
    "feed",
    "links",
    "fast-feed",
    "peers",
    "ablation",
    "presets",
    "drawn",
    "clean",
    "image",
    "sequential",
    "handshake",
    "search",
    "video",
    "upload",
    "handover",
    "two-paths",
    "drawn-pairs",
    "hostile",
    "fairness",
    "crowds",
    "rush",
    "rival",
    "download",
    "calls",
    "footprint",
    "caddy",
    "okhttp",
    "relay",
    "relay-okhttp",
    "app",
    "urls"
];

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct File {
    #[serde(rename = "version")]
    _version: i64,
    pub(super) title: Option<String>,
    #[serde(default)]
    pub(super) about: String,
    pub(super) trials: Option<NonZeroU32>,
    pub(super) time_limit: Option<Time>,
    pub(super) timeout: Option<Time>,
    /// The most trials that run live at once.
    pub(super) at_once: Option<NonZeroU32>,
    #[serde(default)]
    pub(super) measures: Vec<Measure>,
    #[serde(default)]
    pub(super) reductions: bool,
    #[serde(default)]
    pub(super) loss: Vec<Share>,
    #[serde(default)]
    pub(super) rtt: Vec<Time>,
    pub(super) draw: Option<Draw>,
    #[serde(default)]
    pub(super) network: Vec<Spanned<NetworkSpec>>,
    #[serde(default)]
    pub(super) workload: Vec<Spanned<WorkloadSpec>>,
    #[serde(default)]
    pub(super) contender: Vec<Spanned<ContenderSpec>>,
    pub(super) baseline: Option<Spanned<String>>,
    pub(super) request: Option<String>,
    pub(super) published: Option<Published>,
}

impl File {
    pub(super) fn parse(source: &Source<'_>) -> Result<Self, InputError> {
        // A newer file may have keys that we lack, and its version is the better complaint.
        #[derive(Deserialize)]
        struct Head {
            version: Option<Spanned<i64>>,
        }
        match source.toml::<Head>()?.version {
            None => {
                Err(source
                    .error(0..0, format_args!("the file must start with version = {VERSION}")))
            }
            Some(version) if *version.get_ref() != VERSION => {
                let message =
                    format!("this fulmar reads version {VERSION}, not {}", version.get_ref());
                Err(source.error(version.span(), message))
            }
            Some(_) => source.toml(),
        }
    }
}

/// Checks `specs`, or gives the usual contenders if there are none.
pub(super) fn contenders(
    source: &Source<'_>,
    specs: Vec<Spanned<ContenderSpec>>,
) -> Result<Vec<Contender>, InputError> {
    if specs.is_empty() {
        let text = include_str!("../../builtin/contenders.toml");
        let usual = Source { path: Path::new("contenders.toml"), text };
        return contenders(&usual, File::parse(&usual)?.contender);
    }
    let mut checked: Vec<Contender> = Vec::new();
    for spec in specs {
        let span = spec.span();
        let contender =
            Contender::try_from(spec.into_inner()).map_err(|e| source.error(span.clone(), e))?;
        if checked.iter().any(|other| other.name == contender.name) {
            return Err(
                source.error(span, format_args!("two contenders are called {:?}", contender.name))
            );
        }
        checked.push(contender);
    }
    Ok(checked)
}

/// The name of the baseline: the contender that the file names, or else one called Today.
pub(super) fn baseline(
    source: &Source<'_>,
    name: Option<Spanned<String>>,
    contenders: &[Contender],
) -> Result<Option<String>, InputError> {
    let peers = &contenders[..contenders.len() - 1];
    let called = |name: &str| peers.iter().find(|peer| peer.name.eq_ignore_ascii_case(name));
    let Some(name) = name else { return Ok(called("Today").map(|peer| peer.name.clone())) };
    let unknown = format!("no contender before the last is called {:?}", name.get_ref());
    let peer = called(name.get_ref()).ok_or_else(|| source.error(name.span(), unknown))?;
    Ok(Some(peer.name.clone()))
}

/// Networks drawn at random, so that nothing can be tuned to them.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
#[serde(expecting = "a table such as { count = 40, max-loss = \"20%\" }")]
pub(super) struct Draw {
    count: u16,
    max_loss: Share,
    /// Each has a second link, which is drawn too.
    #[serde(default)]
    pairs: bool,
}

impl Draw {
    /// Each is named for its number and its mean rate, and has `link`'s settings over its own.
    pub(super) fn networks(
        &self,
        seed: u64,
        link: &NetworkSpec,
    ) -> impl Iterator<Item = Result<Network, InputError>> {
        let mut rng = Rng::new(seed);
        (1..=self.count).map(move |number| {
            let mut network = Network::drawn(link.clone(), rng.next_u64(), self.max_loss)?;
            if self.pairs && network.second.is_none() {
                let second = Network::drawn(NetworkSpec::default(), rng.next_u64(), self.max_loss)?;
                network.second = Some(second.into());
            }
            let rates = network.links().map(|link| {
                let bits = link.down.capacity.mean_rate().map_or(0, Rate::bits_per_second);
                format!("{:.1}", bits as f64 / 1e6)
            });
            network.name = format!("{number}: {} Mbit/s", Vec::from_iter(rates).join(" + "));
            Ok(network)
        })
    }
}
