//! Workloads: what a client asks for, and when.

mod body;
pub(crate) mod har;
mod script;

use std::{collections::BTreeSet, time::Duration};

pub(crate) use body::{Body, Check, NOISE, Stream};
use fulmar_link::{Wave, floor};
pub(crate) use script::{Exchange, Script};
use serde::{Deserialize, Serialize};

use crate::network::{Faults, Network};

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
    /// A real URL, in place of a made-up body.
    pub(crate) url: Option<String>,
}

impl Request {
    /// The URL that the user knows it by.
    pub(crate) fn address(&self) -> Option<&str> {
        self.url.as_deref()
    }

    /// Whether it is for a made-up body, and waits for nothing but its turn.
    pub(crate) fn is_plain(&self) -> bool {
        self.after.is_none() && self.delay.is_zero() && self.url.is_none()
    }
}

/// A request that is due.
#[derive(Debug, Clone)]
pub(crate) struct Fetch {
    /// Requests are numbered from 0.
    pub(crate) index: usize,
    pub(crate) response: Body,
    pub(crate) upload: Option<Body>,
    pub(crate) url: Option<String>,
}

impl Fetch {
    /// The request that opens a connection or earns a ticket before the clock starts.
    pub(crate) fn warm_up() -> Self {
        Self { index: 0, response: Body::new(1000, 0), upload: None, url: None }
    }

    /// The request's head, for the lab's server at `authority`. An upload's query gives its size.
    pub(crate) fn request(&self, authority: &str) -> http::Result<http::Request<()>> {
        let target = match &self.url {
            Some(url) => {
                url.parse::<http::Uri>()?.path_and_query().map_or("/".into(), ToString::to_string)
            }
            None => self.response.path(),
        };
        match self.upload {
            Some(Body { len, .. }) => {
                http::Request::post(format!("https://{authority}{target}?{len}"))
                    .header(http::header::CONTENT_LENGTH, len)
            }
            None => http::Request::get(format!("https://{authority}{target}")),
        }
        .body(())
    }
}

impl Plan {
    pub(crate) fn fetch(&self, index: usize) -> Fetch {
        let (down, up, url) = match self {
            Self::Requests { requests, .. } => {
                (requests[index].down, requests[index].up, requests[index].url.clone())
            }
            Self::Video { size, .. } => (*size, 0, None),
            Self::Bulk { .. } => {
                let size = if index < FIRST_CALL { BULK_PIECE } else { CALL };
                return Fetch { index, response: Body::new(size, index % 2), ..Fetch::warm_up() };
            }
        };
        Fetch {
            index,
            response: Body::new(down, index),
            upload: (up > 0).then(|| Body::new(up, index)),
            url,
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
        matches!(self, Self::Requests { requests, .. } if requests.iter().any(|request| request.up > 0))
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
