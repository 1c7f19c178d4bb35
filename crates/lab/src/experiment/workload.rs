//! Workloads as users write them.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::Deserialize;

use super::contender::{Client, Contender, ContenderSpec};
use crate::{
    InputError,
    input::read_text,
    units::{Size, Speed, Time},
    workload::{
        Plan, Request,
        har::{self, Replay},
    },
};

const MAX_REQUESTS: usize = 100_000;
const MAX_BYTES: Size = Size(20_000_000_000);
const MAX_FLOWS: usize = 32;
const MAX_URLS_MB: u64 = 50;

/// A checked workload.
#[derive(Debug, Clone)]
pub(crate) struct Workload {
    pub(crate) name: String,
    pub(crate) plan: Plan,
    /// Other flows on the same link, where `None` is the contender once more.
    pub(crate) beside: Vec<Option<Contender>>,
    /// The time between one flow's start and the next one's.
    stagger: Duration,
    /// The flows start in reverse order, and so the contender's own is the last.
    last: bool,
    /// The time from the start that measures of sharing leave out.
    pub(crate) unsettled: Duration,
    /// The names of the networks to run on, or none for all.
    pub(crate) on: Vec<String>,
    /// What was understood of a recording, for reports.
    pub(crate) account: Vec<String>,
    /// How much of a recording each step can speed up.
    pub(crate) reach: Option<String>,
    /// A sentence that names a recording's hosts, which no report keeps.
    pub(crate) hosts: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
#[serde(expecting = "a table such as { requests = { size = \"20KB\" } }")]
pub(super) struct WorkloadSpec {
    name: Option<String>,
    #[serde(default)]
    on: Vec<String>,
    requests: Option<Requests>,
    video: Option<Video>,
    bulk: Option<Bulk>,
    har: Option<PathBuf>,
    #[serde(default)]
    pages: Vec<NonZeroUsize>,
    #[serde(default)]
    edge_hosts: Vec<String>,
    #[serde(default)]
    relay_hosts: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
#[serde(expecting = "a table such as { count = 16, size = \"20KB\" }")]
struct Requests {
    count: Option<NonZeroUsize>,
    size: Size,
    #[serde(default)]
    upload: Size,
    parallel: Option<NonZeroUsize>,
    #[serde(default)]
    fresh_connections: bool,
    flows: Option<NonZeroUsize>,
    #[serde(default)]
    stagger: Time,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[serde(expecting = "a table with bitrate, length, segment and ahead")]
struct Video {
    bitrate: Speed,
    length: Time,
    segment: Time,
    ahead: Time,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[serde(expecting = "a table such as { duration = \"30s\" }")]
struct Bulk {
    duration: Time,
    flows: Option<NonZeroUsize>,
    #[serde(default)]
    beside: Vec<ContenderSpec>,
    #[serde(default)]
    stagger: Time,
    #[serde(default)]
    last: bool,
    settle: Option<Time>,
    calls: Option<Time>,
}

impl WorkloadSpec {
    /// Checks it. A recording is looked for in `folder`.
    pub(super) fn check(self, folder: &Path) -> Result<Workload, String> {
        let Self { pages, edge_hosts, relay_hosts, .. } = self;
        let replay = Replay { pages, edge_hosts, relay_hosts };
        if self.har.is_none() && replay != Replay::default() {
            return Err("pages, edge-hosts and relay-hosts are for a har".into());
        }
        let workload = match (self.requests, self.video, self.bulk, self.har) {
            (Some(requests), None, None, None) => requests.check()?,
            (None, Some(video), None, None) => video.check()?,
            (None, None, Some(bulk), None) => bulk.check()?,
            (None, None, None, Some(har)) => {
                Workload::from_har(&folder.join(har), &replay).map_err(|error| error.to_string())?
            }
            _ => return Err("a workload needs exactly one of requests, video, bulk and har".into()),
        };
        Ok(Workload { name: self.name.unwrap_or(workload.name), on: self.on, ..workload })
    }
}

fn within_limits(requests: usize, bytes: u64) -> Result<(), String> {
    if requests > MAX_REQUESTS {
        Err(format!("{requests} requests are over the limit of {MAX_REQUESTS}"))
    } else if bytes > MAX_BYTES.0 {
        Err(format!("the bodies add up to {}, over the limit of {MAX_BYTES}", Size(bytes)))
    } else {
        Ok(())
    }
}

/// The contender's flows but its first, if they and `others` are within the limit.
fn crowd(own: Option<NonZeroUsize>, others: usize) -> Result<Vec<Option<Contender>>, String> {
    let own = own.map_or(1, usize::from);
    match own.saturating_add(others) {
        ..=MAX_FLOWS => Ok(vec![None; own - 1]),
        flows => Err(format!("{flows} flows are over the limit of {MAX_FLOWS}")),
    }
}

impl Requests {
    fn check(self) -> Result<Workload, String> {
        let Self { size, upload, fresh_connections, .. } = self;
        let [count, parallel] = [self.count, self.parallel].map(|n| n.map_or(1, usize::from));
        let beside = crowd(self.flows, 0)?;
        let all = count.saturating_mul(1 + beside.len());
        within_limits(all, (size.0 + upload.0).saturating_mul(all as u64))?;
        if fresh_connections && parallel > 1 {
            return Err("fresh-connections needs parallel = 1".into());
        }
        let requests = vec![Request { down: size.0, up: upload.0, ..Request::default() }; count];
        let name = format!("{count} × {}", Size(size.0.max(upload.0)));
        let plan = Plan::Requests { requests, parallel, fresh_connections };
        Ok(Workload { beside, stagger: self.stagger.0, ..Workload::new(name, plan) })
    }
}

impl Video {
    fn check(self) -> Result<Workload, String> {
        let (length, rate) =
            (self.segment.0, self.bitrate.0.ok_or("a bitrate can't be unlimited")?);
        if length.is_zero() || length > self.length.0.min(self.ahead.0) {
            return Err("a segment must be above 0, and no longer than length and ahead".into());
        }
        let count = |time: Time| time.0.div_duration_f64(length).round() as usize;
        let (segments, size) = (count(self.length), rate.bytes_in(length) as u64);
        within_limits(segments, size.saturating_mul(segments as u64))?;
        let plan = Plan::Video { segments, size, length, ahead: count(self.ahead) };
        Ok(Workload::new(format!("video at {}", self.bitrate), plan))
    }
}

impl Bulk {
    fn check(self) -> Result<Workload, String> {
        let mut beside = crowd(self.flows, self.beside.len())?;
        let (duration, stagger) = (self.duration.0, self.stagger.0);
        let all_started = stagger * (beside.len() + self.beside.len()) as u32;
        // Flows need some time to find their shares.
        let usual = duration.saturating_sub(all_started) / 4;
        let unsettled = all_started + self.settle.map_or(usual, |time| time.0);
        if unsettled >= duration {
            return Err("the duration ends before the last flow has started and settled".into());
        }
        for spec in self.beside {
            let other = Contender::try_from(spec)?;
            if other.client != Client::Fulmar {
                return Err("only Fulmar's client makes long downloads".into());
            }
            beside.push(Some(other));
        }
        let plan = Plan::Bulk { duration, calls: self.calls.map(|time| time.0) };
        let name = format!("{} download", self.duration);
        Ok(Workload { beside, stagger, last: self.last, unsettled, ..Workload::new(name, plan) })
    }
}

impl Workload {
    fn new(name: String, plan: Plan) -> Self {
        Self {
            name,
            plan,
            beside: Vec::new(),
            stagger: Duration::ZERO,
            last: false,
            unsettled: Duration::ZERO,
            on: Vec::new(),
            account: Vec::new(),
            reach: None,
            hosts: None,
        }
    }

    fn from_file(path: &Path, requests: Vec<Request>, parallel: usize) -> Result<Self, InputError> {
        let sizes = requests.iter().flat_map(|request| [request.down, request.up]);
        within_limits(requests.len(), sizes.fold(0, u64::saturating_add))
            .map_err(|error| InputError::in_file(path, error))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self::new(name, Plan::Requests { requests, parallel, fresh_connections: false }))
    }

    pub(super) fn from_har(path: &Path, replay: &Replay) -> Result<Self, InputError> {
        let har::Recording { requests, account, reach, hosts } = har::load(path, replay)?;
        let (reach, hosts) = (Some(reach), Some(hosts));
        Ok(Self { account, reach, hosts, ..Self::from_file(path, requests, MAX_REQUESTS)? })
    }

    /// One https URL a line, fetched one after another.
    pub(super) fn from_urls(path: &Path) -> Result<Self, InputError> {
        let mut requests = Vec::new();
        for (line, text) in (1..).zip(read_text(path, MAX_URLS_MB)?.lines().map(str::trim)) {
            if text.is_empty() || text.starts_with('#') {
                continue;
            }
            let https = |url: &http::Uri| url.scheme() == Some(&http::uri::Scheme::HTTPS);
            let url = text.parse().ok().filter(https).ok_or_else(|| {
                InputError::in_file(
                    path,
                    format_args!("line {line}: not a URL that starts with https://"),
                )
            })?;
            requests.push(Request { url: Some(url.to_string()), ..Request::default() });
        }
        if requests.is_empty() {
            return Err(InputError::in_file(path, "has no URLs"));
        }
        Self::from_file(path, requests, 1)
    }

    /// How long after the earliest flow this one starts.
    pub(crate) fn delay(&self, flow: usize) -> Duration {
        self.stagger * if self.last { self.beside.len() - flow } else { flow } as u32
    }

    /// Each flow of a trial: who runs it, when it starts, and what it does.
    pub(crate) fn flows<'a>(&'a self, contender: &'a Contender) -> Vec<Flow<'a>> {
        let others = self.beside.iter().map(|other| other.as_ref().unwrap_or(contender));
        let flow = |(number, contender)| {
            let delay = self.delay(number);
            let plan = match self.plan {
                Plan::Bulk { duration, calls } => Plan::Bulk { duration: duration - delay, calls },
                _ => self.plan.clone(),
            };
            Flow { contender, delay, plan }
        };
        (0..).zip([contender].into_iter().chain(others)).map(flow).collect()
    }
}

/// One client and its server.
#[derive(Debug)]
pub(crate) struct Flow<'a> {
    pub(crate) contender: &'a Contender,
    pub(crate) delay: Duration,
    pub(crate) plan: Plan,
}
