//! The format of an experiment's file, and the built-in experiments, which use it too.

use std::{num::NonZeroU32, path::Path, time::Duration};

use fulmar_link::{FULL_PACKET, Rate, Rng};
use serde::Deserialize;
use toml::Spanned;

use super::{
    contender::{Contender, ContenderSpec},
    workload::WorkloadSpec,
};
use crate::{
    InputError,
    input::Source,
    measure::Measure,
    network::NetworkSpec,
    results::Published,
    units::{Buffer, Burst, Share, Speed, Time},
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
    "hostile",
    "fairness",
    "footprint",
    "caddy",
    "okhttp",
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

/// Checks `specs`, or gives the gallery's contenders if there are none.
pub(super) fn contenders(
    source: &Source<'_>,
    specs: Vec<Spanned<ContenderSpec>>,
) -> Result<Vec<Contender>, InputError> {
    if specs.is_empty() {
        let gallery = Source { path: Path::new(BUILTIN[0].0), text: BUILTIN[0].1 };
        return contenders(&gallery, File::parse(&gallery)?.contender);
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

/// Networks drawn at random, so that nothing can be tuned to them.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Draw {
    count: u16,
    max_loss: Share,
}

impl Draw {
    /// Log-uniform over 0.3 to 100 Mbit/s, 5 to 800 ms, and buffers of 0.1 to 10 bandwidth-delay
    /// products but at least 8 packets. Loss is uniform, and comes in bursts on half of them.
    pub(super) fn networks(&self, seed: u64) -> impl Iterator<Item = NetworkSpec> {
        let mut rng = Rng::new(seed);
        (1..=self.count).map(move |number| {
            let mbit = (rng.log_uniform(0.3, 100.0) * 10.0).round() / 10.0;
            let rate = Rate::from_mbit(mbit);
            let rtt = Duration::from_millis(rng.log_uniform(5.0, 800.0) as u64);
            let buffer = (rng.log_uniform(0.1, 10.0) * rate.bytes_in(rtt) / FULL_PACKET as f64)
                .max(8.0)
                .ceil();
            let loss = Share((rng.unit() * self.max_loss.0 * 1e3).round() / 1e3);
            let run = rng.chance(0.5).then(|| (2 + rng.below(4)) as f64);
            let bursts = run.map(|run| format!(", bursts of {run}")).unwrap_or_default();
            NetworkSpec {
                name: Some(format!("{number}: {mbit} Mbit/s, queue {buffer}{bursts}")),
                down: Some(Speed(Some(rate))),
                up: Some(Speed(Some(rate))),
                rtt: Some(Time(rtt)),
                buffer: Some(Buffer::Packets(buffer)),
                loss: Some(loss),
                burst: run.map(|run| Burst(fulmar_link::Burst::Packets(run))),
                ..NetworkSpec::default()
            }
        })
    }
}
