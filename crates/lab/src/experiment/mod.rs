//! Experiments: every network × every workload × every contender, read from a TOML file.

mod contender;
mod file;
mod trials;
mod workload;

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU32,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub(crate) use contender::{Client, Contender, Paths, Protocol, Server, Start};
use fulmar_link::Rng;
use fulmar_report::{Measure, Published};
pub(crate) use trials::Trials;
pub(crate) use workload::{Flow, Workload};

use self::{
    file::{BUILTIN, File},
    trials::MAX_TRIALS,
};
use crate::{
    InputError, Roots,
    input::{Source, read_text},
    network::{Faults, Network, NetworkSpec},
    units::{Share, Time},
    workload::{Plan, har::Replay, without_secrets},
};

const MAX_FILE_MB: u64 = 10;
const MAX_CELLS: usize = 100_000;
/// Real bad networks mostly stall and queue. Connections that lose anything average 3.5% (Uber).
const STRESS_LOSS: f64 = 0.05;
/// A trace holds no delay. This is a usual round trip over LTE.
const TRACE_RTT: Time = Time(Duration::from_millis(60));

/// What the command line changes in an experiment.
#[derive(Debug, Default)]
pub struct Overrides {
    /// Trials of each contender in each cell.
    pub trials: Option<NonZeroU32>,
    /// How long trials may be added for.
    pub time_limit: Option<Time>,
    /// The time after which a trial has failed.
    pub timeout: Option<Time>,
    /// The seed of every link, and of drawn networks.
    pub seed: u64,
    /// A name, a rate or a trace here replaces the networks. Other settings apply to each of them.
    pub link: NetworkSpec,
    /// A recording that replaces the workloads.
    pub har: Option<PathBuf>,
    /// How to replay it.
    pub replay: Replay,
    /// A list of real URLs that replaces the workloads.
    pub urls: Option<PathBuf>,
    /// The origin of those URLs, to be put behind the edge and the link.
    pub upstream: Option<String>,
    /// Certificates to trust on the real network, in place of the system's.
    pub cacert: Option<PathBuf>,
    /// The request to time: its number, or a part of its URL.
    pub request: Option<String>,
    /// Whether the results may hold the hosts and paths of requests.
    pub show_urls: bool,
}

/// Where requests go.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Target {
    /// Over the link, to a server with made-up bodies.
    MadeUp,
    /// Over the link, to the edge in front of this origin.
    Upstream(String),
    /// Over the real network, trusting these certificates or else the system's.
    Real(Option<Roots>),
}

/// One workload on one network.
#[derive(Debug, Clone)]
pub(crate) struct Cell {
    /// Its place in the whole experiment, from 0.
    pub(crate) number: usize,
    pub(crate) network: Network,
    pub(crate) workload: Arc<Workload>,
    /// The index of the request that the user named.
    pub(crate) request: Option<usize>,
}

impl Cell {
    /// Whether its network loses more than users' networks commonly do, or breaks.
    pub(crate) fn is_stress(&self) -> bool {
        let Network { down, faults, .. } = &self.network;
        down.loss + down.corrupt >= STRESS_LOSS
            || !down.outages.is_empty()
            || *faults != Faults::default()
    }

    /// The floor of the contender's trial that has this seed, in seconds. Of two links it is the
    /// lower, and one that fails has none.
    pub(crate) fn floor(&self, contender: &Contender, seed: u64) -> Option<f64> {
        let way = contender.way_over(self.network.placed(&mut Rng::new(seed)));
        let floors = way.links().filter_map(|link| self.workload.plan.floor(link));
        floors.reduce(f64::min).filter(|_| self.workload.beside.is_empty())
    }
}

/// A checked experiment, ready to run.
#[derive(Debug)]
pub struct Experiment {
    pub(crate) name: String,
    pub(crate) title: String,
    pub(crate) about: String,
    pub(crate) seed: u64,
    pub(crate) trials: Trials,
    pub(crate) timeout: Duration,
    pub(crate) at_once: usize,
    /// The first is the headline.
    pub(crate) measures: Vec<Measure>,
    pub(crate) reductions: bool,
    pub(crate) target: Target,
    pub(crate) cells: Vec<Cell>,
    /// The last is the subject, and the others are its peers.
    pub(crate) contenders: Vec<Contender>,
    /// Who runs if none of them can.
    pub(crate) stand_ins: Vec<Contender>,
    /// The name of the contender that the others are steps from.
    pub(crate) baseline: Option<String>,
    /// What the user called the request to time, without any query or credentials.
    pub(crate) request: Option<String>,
    pub(crate) show_urls: bool,
    pub(crate) published: Option<Published>,
    pub(crate) notes: Vec<String>,
}

impl Experiment {
    /// The name and title of each built-in experiment.
    pub fn builtin() -> impl Iterator<Item = (&'static str, String)> {
        BUILTIN.iter().map(|&(name, text)| {
            let file = File::parse(&Source { path: Path::new(name), text });
            (name, file.ok().and_then(|file| file.title).unwrap_or_default())
        })
    }

    /// The file of a built-in experiment.
    pub fn builtin_text(name: &str) -> Option<&'static str> {
        BUILTIN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|&(_, text)| text)
    }

    /// Reads a built-in experiment by its name, or else a file by its path.
    pub fn load(path: &Path, overrides: Overrides) -> Result<Self, InputError> {
        let text = match path.to_str().and_then(Self::builtin_text) {
            Some(text) => text.to_owned(),
            None if path.extension().is_none() && !path.exists() => {
                let message = "no such file or built-in experiment; fulmar bench --list names them";
                return Err(InputError::in_file(path, message));
            }
            None => read_text(path, MAX_FILE_MB)?,
        };
        if text.trim_start().starts_with('{') {
            let message = "this is JSON, and an experiment is TOML; a recording goes after --har";
            return Err(InputError::in_file(path, message));
        }
        Self::parse(&Source { path, text: &text }, overrides)
    }

    pub(crate) fn parse(source: &Source<'_>, overrides: Overrides) -> Result<Self, InputError> {
        let mut file = File::parse(source)?;
        if overrides.har.is_none() && overrides.replay != Replay::default() {
            return Err(InputError::new("--page, --edge-host and --relay-host need --har"));
        }
        let name = source.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let target = match (&overrides.urls, &overrides.upstream) {
            (None, _) => Target::MadeUp,
            (Some(_), Some(origin))
                if !origin.parse().is_ok_and(|url| fulmar::Origin::of(&url).is_ok()) =>
            {
                return Err(InputError::new(format_args!(
                    "--upstream {origin:?} is not an http or https URL"
                )));
            }
            (Some(_), Some(origin)) => Target::Upstream(origin.clone()),
            (Some(_), None) => {
                Target::Real(overrides.cacert.as_deref().map(Roots::load).transpose()?)
            }
        };
        let mut notes = Vec::new();
        let networks = match target {
            Target::Real(_) if overrides.link != NetworkSpec::default() => {
                return Err(InputError::new(
                    "--urls uses the real network; a link needs --upstream too",
                ));
            }
            Target::Real(_) => {
                let name = Some("the real network".to_owned());
                vec![Network::new(NetworkSpec { name, ..NetworkSpec::default() })?]
            }
            _ => networks(source, &file, &overrides, &mut notes)?,
        };
        let own = match (&overrides.har, &overrides.urls) {
            (Some(har), _) => Some(Workload::from_har(har, &overrides.replay)?),
            (None, Some(urls)) => Some(Workload::from_urls(urls)?),
            (None, None) => None,
        };
        if let Some(workload) = &own {
            file.title = Some(workload.name.clone());
            if !file.workload.is_empty()
                || overrides.link != NetworkSpec::default()
                || file.about.is_empty()
            {
                file.about =
                    format!("The requests of {}, in the setting of {name}.", workload.name);
            }
            file.measures.clear();
        }
        // Someone else's figures belong to the experiment as it was written.
        let as_written = own.is_none() && overrides.link == NetworkSpec::default();
        let published = file.published.take().filter(|_| as_written);
        // So do a built-in's trials, which are for its published table.
        let built_in = source.path.to_str().and_then(Self::builtin_text).is_some();
        file.trials = file.trials.filter(|_| as_written || !built_in || target != Target::MadeUp);
        let trials = Trials::new(
            (overrides.trials, overrides.time_limit),
            (file.trials, file.time_limit),
            target != Target::MadeUp,
        )
        .map_err(|error| InputError::in_file(source.path, error))?;
        let workloads = own.map_or_else(|| workloads(source, &mut file), |own| Ok(vec![own]))?;
        for Workload { name, reach, .. } in &workloads {
            file.about.extend(reach.iter().map(|reach| match workloads.len() {
                1 => format!(" {reach}"),
                _ => format!(" {name}: {reach}"),
            }));
        }
        if file.measures.is_empty() {
            file.measures = usual_measures(&workloads[0].plan);
        }
        let request = overrides.request.or(file.request);
        if request.is_some() {
            file.measures.retain(|&m| m != Measure::RequestTime && m != Measure::OverFloor);
            file.measures.insert(0, Measure::RequestTime);
        }
        let find = |workload| request.as_deref().map(|text| find(workload, text, &mut notes));
        let named = workloads.iter().map(find).map(Option::transpose);
        let named = named.collect::<Result<Vec<_>, _>>()?;
        let contenders = file::contenders(source, file.contender)?;
        // The steps that a recording is taken through all need TCP, and so a live link.
        let stand_ins = match built_in && name.eq_ignore_ascii_case("app") {
            true => file::contenders(source, Vec::new())?,
            false => Vec::new(),
        };
        let baseline = file::baseline(source, file.baseline, &contenders)?;
        let longest = workloads.iter().filter_map(|workload| match workload.plan {
            Plan::Bulk { duration, .. } => Some(duration),
            Plan::Video { segments, length, .. } => Some(length * segments as u32),
            Plan::Requests { .. } => None,
        });
        let usual_timeout = Duration::from_secs(120) + longest.max().unwrap_or_default();
        let at_once = file.at_once.map_or(usize::MAX, |most| most.get() as usize);
        let experiment = Self {
            title: file.title.unwrap_or_else(|| name.clone()),
            name,
            about: file.about.split_whitespace().collect::<Vec<_>>().join(" "),
            seed: overrides.seed,
            trials,
            timeout: overrides.timeout.or(file.timeout).map_or(usual_timeout, |time| time.0),
            at_once: match target {
                Target::MadeUp => at_once,
                // Trials would share one real link, or crowd someone's origin.
                Target::Real(_) => 1,
                Target::Upstream(_) => at_once.min(4),
            },
            measures: file.measures,
            reductions: file.reductions,
            target,
            cells: cells(source, networks, workloads, named, overrides.link.replaces_networks())?,
            contenders,
            stand_ins,
            baseline,
            request: request.map(|text| without_secrets(&text).to_owned()),
            show_urls: overrides.show_urls,
            published,
            notes,
        };
        for Cell { network, workload, .. } in &experiment.cells {
            let mut all = experiment.contenders.iter().chain(workload.beside.iter().flatten());
            if let Some(it) = all.find(|it| it.multipath != Paths::Off && network.second.is_none())
            {
                let (who, name) = (&it.name, &network.name);
                let message = format!(
                    "{who} needs a second link, and {name} has none; give it `second`, or --second"
                );
                return Err(InputError::in_file(source.path, message));
            }
        }
        let total = (experiment.cells.len() * experiment.contenders.len())
            .saturating_mul(experiment.trials.least().max(1));
        if total > MAX_TRIALS {
            return Err(InputError::new(format_args!(
                "{total} trials in all are over the limit of {MAX_TRIALS}"
            )));
        }
        Ok(experiment)
    }

    /// Keeps only the workloads, networks and contenders that have one of these names. Of a kind
    /// that none names, all are kept. Each cell keeps its seeds.
    pub fn only(mut self, names: &[String]) -> Result<Self, InputError> {
        let workloads = self.cells.iter().map(|cell| cell.workload.name.clone());
        let networks = self.cells.iter().map(|cell| cell.network.name.clone());
        let contenders = self.contenders.iter().chain(&self.stand_ins).map(|it| it.name.clone());
        let kinds: [BTreeSet<_>; 3] =
            [workloads.collect(), networks.collect(), contenders.collect()];
        let known = || kinds.iter().flatten();
        if let Some(name) = names.iter().find(|n| !known().any(|k| k.eq_ignore_ascii_case(n))) {
            let some: Vec<_> = known().take(50).collect();
            return Err(InputError::new(format_args!(
                "no workload, network or contender is called {name:?}; there are {some:?}"
            )));
        }
        let named = |known: &String| names.iter().any(|name| name.eq_ignore_ascii_case(known));
        let [workloads, networks, contenders] = kinds.map(|kind| !kind.iter().any(named));
        for list in [&mut self.contenders, &mut self.stand_ins] {
            list.retain(|contender| contenders || named(&contender.name));
        }
        self.cells.retain(|Cell { workload, network, .. }| {
            (workloads || named(&workload.name)) && (networks || named(&network.name))
        });
        if self.cells.is_empty() {
            return Err(InputError::new("none of those workloads runs on those networks"));
        }
        Ok(self)
    }

    /// Runs no more than this many live trials at a time. It never raises the experiment's limit.
    pub fn at_most_at_once(self, trials: NonZeroU32) -> Self {
        Self { at_once: self.at_once.min(trials.get() as usize), ..self }
    }

    /// What was understood of its recordings, a sentence or two at a time. With `hosts`, it also says
    /// which hosts each step reaches, and names some.
    pub fn account(&self, hosts: bool) -> Vec<String> {
        let mut workloads: Vec<_> = self.cells.iter().map(|cell| &cell.workload).collect();
        workloads.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let mut lines = Vec::new();
        for workload in &workloads {
            let on_hosts = workload.reach.iter().chain(&workload.hosts).filter(|_| hosts);
            let own = workload.account.iter().chain(on_hosts);
            lines.extend(own.map(|line| match workloads.len() {
                1 => line.clone(),
                _ => format!("{}: {line}", workload.name),
            }));
        }
        lines
    }

    /// A sentence for each setting that has no effect on some network, at any point of its sweeps.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut by_name = BTreeMap::new();
        for Cell { network, .. } in &self.cells {
            let own: Vec<_> = network.links().flat_map(Network::warnings).copied().collect();
            let common = by_name.entry(&network.name).or_insert(own.clone());
            common.retain(|warning| own.contains(warning));
        }
        let sentence = |warning: &&str| {
            let mut names = by_name.iter().filter(|(_, all)| all.contains(warning));
            let first = names.next().map_or("", |(name, _)| name.as_str());
            match names.count() {
                0 => format!("On {first}, {warning}."),
                more => format!("On {first} and {more} more, {warning}."),
            }
        };
        by_name.values().flatten().collect::<BTreeSet<_>>().into_iter().map(sentence).collect()
    }

    /// Whether live trials need an emulated link, and so namespaces.
    pub fn needs_link(&self) -> bool {
        !matches!(self.target, Target::Real(_))
    }
}

/// The file's networks, each at every RTT and loss of its sweeps.
fn networks(
    source: &Source<'_>,
    file: &File,
    overrides: &Overrides,
    notes: &mut Vec<String>,
) -> Result<Vec<Network>, InputError> {
    let link = &overrides.link;
    let load = |spec: NetworkSpec| -> Result<Vec<_>, InputError> {
        let swept = spec.sweep.unwrap_or(true);
        spec.for_each_trace()?.into_iter().map(|spec| Ok((Network::new(spec)?, swept))).collect()
    };
    let mut bases = Vec::new();
    if link.replaces_networks() {
        let mut link = link.clone();
        if link.like.is_none() && link.rtt.is_none() && file.rtt.is_empty() {
            link.rtt = link.down_trace.as_ref().map(|_| TRACE_RTT);
            let rtt = link.rtt.unwrap_or_default();
            notes.push(format!("No --rtt was given, so the round trip is {rtt}."));
        }
        bases = load(link)?;
    } else {
        let folder = source.path.parent().unwrap_or(Path::new(""));
        for spec in &file.network {
            let own = link.clone().over(&spec.get_ref().clone().with_traces_in(folder));
            bases.extend(load(own).map_err(|error| source.error(spec.span(), error))?);
        }
        for network in file.draw.iter().flat_map(|draw| draw.networks(overrides.seed, link)) {
            bases.push((network?, true));
        }
    }
    if bases.is_empty() {
        return Err(InputError::in_file(source.path, "has no network; add one, or give --network"));
    }
    fn sweep<T: Copy>(values: &[T], fixed: bool) -> Vec<Option<T>> {
        if fixed || values.is_empty() {
            vec![None]
        } else {
            values.iter().copied().map(Some).collect()
        }
    }
    // A network that is asked for by name keeps a loss of its own.
    let lossy = link.like.is_some() && bases.iter().any(|(base, _)| base.down.loss > 0.0);
    let (rtts, losses) =
        (sweep(&file.rtt, link.rtt.is_some()), sweep(&file.loss, link.loss.is_some() || lossy));
    if let (Some(name), Some(_)) = (&link.like, rtts[0]) {
        notes
            .push(format!("The experiment's round trips replace that of {name}; --rtt picks one."));
    }
    if bases.len().saturating_mul(rtts.len() * losses.len()) > MAX_CELLS {
        return Err(too_many_cells(source));
    }
    let mut networks = Vec::new();
    for (base, swept) in bases {
        if !swept {
            networks.push(base);
            continue;
        }
        for &rtt in &rtts {
            networks.extend(losses.iter().map(|&loss| base.varied(rtt, loss)));
        }
    }
    // Networks that differed only in what the flags replace are now one.
    if link.rtt.is_some() || link.loss.is_some() {
        let mut seen = BTreeSet::new();
        networks.retain(|network| seen.insert((network.name.clone(), network.describe())));
    }
    Ok(networks)
}

fn workloads(source: &Source<'_>, file: &mut File) -> Result<Vec<Workload>, InputError> {
    if file.workload.is_empty() {
        return Err(InputError::in_file(
            source.path,
            "has no workload; add one, or give --har or --urls",
        ));
    }
    let folder = source.path.parent().unwrap_or(Path::new(""));
    let names = file
        .network
        .iter()
        .filter_map(|spec| spec.get_ref().name.as_ref().or(spec.get_ref().like.as_ref()));
    let names: BTreeSet<_> = names.map(|name| name.to_lowercase()).collect();
    let mut workloads = Vec::new();
    for spec in file.workload.drain(..) {
        let span = spec.span();
        let workload =
            spec.into_inner().check(folder).map_err(|error| source.error(span.clone(), error))?;
        if let Some(name) = workload.on.iter().find(|name| !names.contains(&name.to_lowercase())) {
            return Err(
                source.error(span, format_args!("this file has no network called {name:?}"))
            );
        }
        workloads.push(workload);
    }
    Ok(workloads)
}

/// What to show when an experiment doesn't say.
fn usual_measures(plan: &Plan) -> Vec<Measure> {
    use Measure::*;
    match plan {
        Plan::Requests { .. } => vec![Time, OverFloor, WireBytes],
        Plan::Video { .. } => vec![Startup, Rebuffering, WireBytes],
        Plan::Bulk { .. } => vec![LinkUse, OthersShare, Jain, Dropped, QueueRtt],
    }
}

/// The index of the request that has this number, or else of the first with this text in its URL.
fn find(workload: &Workload, text: &str, notes: &mut Vec<String>) -> Result<usize, InputError> {
    let name = &workload.name;
    let Plan::Requests { requests, .. } = &workload.plan else {
        return Err(InputError::new(format_args!("{name} has no list of requests to name one of")));
    };
    let (wanted, count) = (text.trim().to_lowercase(), requests.len());
    if let Some(number) = wanted.parse::<usize>().ok().filter(|n| (1..=count).contains(n)) {
        return Ok(number - 1);
    }
    let has_it = |&index: &usize| {
        requests[index].address().is_some_and(|url| url.to_lowercase().contains(&wanted))
    };
    let mut matches = (0..count).filter(has_it);
    let first = matches.next().filter(|_| !wanted.is_empty()).ok_or_else(|| {
        InputError::new(format_args!(
            "no request of {name} has {text:?} in its URL; give a part of one, or a number from 1 to {count}"
        ))
    })?;
    let among = match matches.count() {
        0 => String::new(),
        more => format!(", the first of {} that match", 1 + more),
    };
    notes.push(format!("The named request is number {} of {name}{among}.", first + 1));
    Ok(first)
}

fn cells(
    source: &Source<'_>,
    networks: Vec<Network>,
    workloads: Vec<Workload>,
    named: Vec<Option<usize>>,
    everywhere: bool,
) -> Result<Vec<Cell>, InputError> {
    if networks.len() * workloads.len() > MAX_CELLS {
        return Err(too_many_cells(source));
    }
    let (mut cells, mut seen) = (Vec::new(), BTreeSet::new());
    for (workload, request) in workloads.into_iter().map(Arc::new).zip(named) {
        for network in &networks {
            let chosen = workload.on.iter().any(|name| name.eq_ignore_ascii_case(&network.name));
            if !(everywhere || chosen || workload.on.is_empty()) {
                continue;
            }
            let (rtt, loss) = (Time(network.rtt()), Share(network.down.loss));
            let label = format!("{} on {} at {rtt} and {loss}", workload.name, network.name);
            if let Some(label) = seen.replace(label) {
                let message = format!(
                    "{label} comes twice; give each network and workload a name of its own"
                );
                return Err(InputError::in_file(source.path, message));
            }
            cells.push(Cell {
                number: cells.len(),
                network: network.clone(),
                workload: workload.clone(),
                request,
            });
        }
    }
    Ok(cells)
}

fn too_many_cells(source: &Source<'_>) -> InputError {
    InputError::in_file(source.path, format_args!("has more than {MAX_CELLS} cells"))
}

#[cfg(test)]
mod tests;
