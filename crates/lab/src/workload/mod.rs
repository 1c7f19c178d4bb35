//! Workloads: what a client asks for, and when.

mod body;
pub(crate) mod har;
mod script;

use std::{collections::BTreeSet, time::Duration};

pub(crate) use body::{Body, Check, NOISE, Stream};
use fulmar_link::{Wave, floor};
pub(crate) use script::{Exchange, Script};
use serde::{Deserialize, Serialize};

use crate::{
    network::{Faults, Network},
    tls::NAME,
};

/// Of a long download. Two are always asked for, so the server never runs out of data.
const BULK_PIECE: u64 = 4_000_000;
/// The size of a call's reply during a long download.
pub(crate) const CALL: u64 = 2000;
/// Calls are numbered from here, far past the pieces.
const FIRST_CALL: usize = 1 << 30;

/// What one client does in one trial.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Plan {
    /// A list of requests, begun in order as their turn comes, at most `parallel` at once.
    Requests { requests: Vec<Request>, parallel: usize, fresh_connections: bool },
    /// A player that fetches segments one by one, and stops when `ahead` of them are waiting.
    Video { segments: usize, size: u64, length: Duration, ahead: usize },
    /// A download that is cut off after `duration`. Beside it may go `calls`, with this pause before each.
    Bulk { duration: Duration, calls: Option<Duration> },
}

/// One request of a list.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Request {
    /// The size of the response's body.
    pub(crate) down: u64,
    /// The size of the request's body. Above zero, it is a POST.
    pub(crate) up: u64,
    /// The earlier request whose end this one waits for.
    pub(crate) after: Option<usize>,
    /// A further wait, from that end or else from the start.
    pub(crate) delay: Duration,
    /// How long the server takes, from the request's end to the response's start.
    pub(crate) wait: Duration,
    pub(crate) host: Host,
    /// A real URL, in place of a made-up body.
    pub(crate) url: Option<String>,
    /// The URL in a recording, which is never fetched.
    #[serde(skip)]
    pub(crate) recorded: Option<String>,
}

/// Whom a request is for. Each has a connection of its own, and only a recording has several.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Host {
    /// From 0.
    pub(crate) number: usize,
    /// It is not the user's, so it can't be put behind a contender's server.
    pub(crate) foreign: bool,
    /// As it is today, it has no HTTP/3.
    pub(crate) tcp_only: bool,
    /// Whether it is among the relay's hosts, if the user listed them.
    pub(crate) relayed: Option<bool>,
}

impl Host {
    /// Its name in the lab.
    pub(crate) fn name(self) -> String {
        match self.number {
            0 => NAME.to_owned(),
            number => format!("host-{number}.{NAME}"),
        }
    }
}

impl Request {
    /// The URL that the user knows it by.
    pub(crate) fn address(&self) -> Option<&str> {
        self.url.as_deref().or(self.recorded.as_deref())
    }

    /// Whether it is for a made-up body from the first host, and waits for nothing but its turn.
    pub(crate) fn is_plain(&self) -> bool {
        let waits = self.after.is_some() || !self.delay.is_zero() || !self.wait.is_zero();
        !waits && self.host.number == 0 && self.url.is_none()
    }
}

/// The host and path of a URL, or of a part of one. Recorded URLs need not be well formed.
pub(crate) fn without_secrets(url: &str) -> &str {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let Some((_, rest)) = url.split_once("://") else { return url };
    let authority = rest.split('/').next().unwrap_or_default();
    &rest[authority.rfind('@').map_or(0, |at| at + 1)..]
}

/// A request that is due.
#[derive(Debug, Clone)]
pub(crate) struct Fetch {
    /// Requests are numbered from 0.
    pub(crate) index: usize,
    pub(crate) response: Body,
    pub(crate) upload: Option<Body>,
    pub(crate) wait: Duration,
    pub(crate) host: Host,
    pub(crate) url: Option<String>,
}

impl Fetch {
    /// The request that opens a connection or earns a ticket before the clock starts.
    pub(crate) fn warm_up() -> Self {
        let (response, wait, host) = (Body::new(1000, 0), Duration::ZERO, Host::default());
        Self { index: 0, response, upload: None, wait, host, url: None }
    }

    /// The request's head, for the lab's server at `authority`. Its query has what [`Asked`] needs.
    pub(crate) fn request(&self, authority: &str) -> http::Result<http::Request<()>> {
        let target = match &self.url {
            Some(url) => {
                url.parse::<http::Uri>()?.path_and_query().map_or("/".into(), ToString::to_string)
            }
            None => self.response.path(),
        };
        let wait = match self.wait.as_millis() {
            0 => String::new(),
            millis => format!("&{millis}"),
        };
        match self.upload {
            Some(Body { len, .. }) => {
                http::Request::post(format!("https://{authority}{target}?{len}{wait}"))
                    .header(http::header::CONTENT_LENGTH, len)
            }
            None if wait.is_empty() => http::Request::get(format!("https://{authority}{target}")),
            None => http::Request::get(format!("https://{authority}{target}?0{wait}")),
        }
        .body(())
    }
}

/// A [`Fetch`], as a server reads it from the request's head.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Asked {
    pub(crate) response: Body,
    pub(crate) upload: Body,
    pub(crate) wait: Duration,
}

impl Asked {
    pub(crate) fn by(uri: &http::Uri) -> Option<Self> {
        let (response, query) = (Body::at(uri.path())?, uri.query().unwrap_or("0"));
        let (upload, wait) = query.split_once('&').unwrap_or((query, "0"));
        let (upload, wait) = (response.resized(upload.parse().ok()?), wait.parse().ok()?);
        Some(Self { response, upload, wait: Duration::from_millis(wait) })
    }
}

impl Plan {
    pub(crate) fn fetch(&self, index: usize) -> Fetch {
        let sized =
            |size, kind| Fetch { index, response: Body::new(size, kind), ..Fetch::warm_up() };
        match self {
            Self::Requests { requests, .. } => {
                let Request { down, up, wait, host, ref url, .. } = requests[index];
                let upload = (up > 0).then(|| Body::new(up, index));
                Fetch { upload, wait, host, url: url.clone(), ..sized(down, index) }
            }
            Self::Video { size, .. } => sized(*size, index),
            Self::Bulk { .. } => {
                sized(if index < FIRST_CALL { BULK_PIECE } else { CALL }, index % 2)
            }
        }
    }

    /// Every body that a server must have.
    pub(crate) fn bodies(&self) -> BTreeSet<Body> {
        let count = match self {
            Self::Requests { requests, .. } => requests.len(),
            Self::Video { segments, .. } => *segments,
            Self::Bulk { .. } => 2,
        };
        let calls = if matches!(self, Self::Bulk { calls: Some(_), .. }) { 2 } else { 0 };
        (0..count)
            .chain(FIRST_CALL..FIRST_CALL + calls)
            .map(|index| self.fetch(index))
            .chain([Fetch::warm_up()])
            .map(|fetch| fetch.response)
            .collect()
    }

    pub(crate) fn uploads(&self) -> bool {
        self.requests().iter().any(|request| request.up > 0)
    }

    /// Whether a server of files is not enough for it.
    pub(crate) fn needs_origin(&self) -> bool {
        self.uploads() || self.requests().iter().any(|request| !request.wait.is_zero())
    }

    pub(crate) fn hosts(&self) -> BTreeSet<Host> {
        match self {
            Self::Requests { requests, .. } => requests.iter().map(|it| it.host).collect(),
            _ => [Host::default()].into(),
        }
    }

    /// Those of a list.
    fn requests(&self) -> &[Request] {
        if let Self::Requests { requests, .. } = self { requests } else { &[] }
    }

    pub(crate) fn fresh_connections(&self) -> bool {
        matches!(self, Self::Requests { fresh_connections: true, .. })
    }

    /// The seconds that no protocol can beat from a cold start, if it sets up its keys in one round
    /// trip. There is none unless the requests go one by one or all at once, and the link is
    /// theirs alone and never fails.
    pub(crate) fn floor(&self, network: &Network) -> Option<f64> {
        let (Self::Requests { requests, parallel, .. }, Network { down, up, faults, .. }) =
            (self, network)
        else {
            return None;
        };
        let whole = down.cross_traffic.is_none() && down.outages.is_empty();
        if !requests.iter().all(Request::is_plain) || !whole || *faults != Faults::default() {
            return None;
        }
        let waves = requests.iter().map(|request| Wave { up: request.up, down: request.down });
        let floor = match *parallel {
            1 => floor(down, up, waves)?,
            // One request's response may overlap another's upload.
            parallel if parallel >= requests.len() => {
                let uploads = Wave { up: waves.clone().map(|wave| wave.up).sum(), down: 0 };
                let responses = Wave { up: 0, down: waves.map(|wave| wave.down).sum() };
                floor(down, up, [uploads])?.max(floor(down, up, [responses])?)
            }
            _ => return None,
        }
        .as_secs_f64();
        floor.is_normal().then_some(floor)
    }
}

/// When each segment of a video starts to play, given when each arrived.
pub(crate) fn playback(
    arrivals: impl Iterator<Item = Duration>,
    length: Duration,
) -> impl Iterator<Item = Duration> {
    arrivals.scan(Duration::ZERO, move |free, arrival| {
        let start = arrival.max(*free);
        *free = start + length;
        Some(start)
    })
}
