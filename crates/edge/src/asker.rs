//! Who made a request, as the origin and the log are to know it.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

use crate::config::Config;
use crate::lock::Lock;
use crate::peer::Peer;

pub(crate) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// The origin that was asked last, and how long after the request its head, or its failure, came.
pub(crate) type Answered = (Arc<str>, Duration);

pub(crate) struct Asker {
    pub(crate) peer: Arc<Peer>,
    pub(crate) config: Arc<Config>,
    /// The request came in 0-RTT.
    pub(crate) early: bool,
    /// The peer is a proxy whose word on the client before it is taken.
    pub(crate) trusted: bool,
    /// The peer's address, or that of the client behind trusted proxies.
    pub(crate) client: IpAddr,
    pub(crate) interim: Interim,
    number: u64,
    stated_id: Option<HeaderValue>,
    answered: Mutex<Option<Answered>>,
}

impl Asker {
    /// `number` is the request's place among all of this process's.
    pub(crate) fn new(
        peer: Arc<Peer>,
        config: Arc<Config>,
        headers: &HeaderMap,
        early: bool,
        number: u64,
    ) -> Self {
        // In 0-RTT the address is not proven.
        let trusted = !early && config.trusts(peer.from.address);
        let behind = trusted.then(|| behind_proxies(headers, &config)).flatten();
        let client = behind.unwrap_or(peer.from.address);
        let stated_id = headers.get(REQUEST_ID).filter(|id| id.to_str().is_ok()).cloned();
        let (interim, answered) = Default::default();
        Self { peer, config, early, trusted, client, interim, number, stated_id, answered }
    }

    /// The client's own ID for the request, or else a new one.
    pub(crate) fn request_id(&self) -> HeaderValue {
        self.stated_id.clone().unwrap_or_else(|| {
            let made = format!("{:016x}{:016x}", self.peer.state.salt, self.number);
            made.try_into().unwrap_or(HeaderValue::from(self.number))
        })
    }

    pub(crate) fn note_origin(&self, answered: Answered) {
        *self.answered.locked() = Some(answered);
    }

    pub(crate) fn answered(&self) -> Option<Answered> {
        self.answered.locked().clone()
    }
}

/// The most that one request's 1xx responses may take, counted as HTTP/2 counts fields. They are
/// only hints, and flow control doesn't hold them back.
const INTERIM_BYTES: usize = 16 << 10;

/// The 1xx responses that wait to be sent to a client.
#[derive(Default)]
pub(crate) struct Interim(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    heads: Vec<Response<()>>,
    spent: usize,
    reader: Option<Waker>,
}

impl Interim {
    pub(crate) fn push(&self, status: StatusCode, headers: HeaderMap) {
        let sizes = headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 32);
        let mut waiting = self.0.locked();
        waiting.spent = waiting.spent.saturating_add(sizes.sum::<usize>() + 42);
        if waiting.spent <= INTERIM_BYTES {
            let mut head = Response::new(());
            (*head.status_mut(), *head.headers_mut()) = (status, headers);
            waiting.heads.push(head);
            waiting.reader.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Those that have come. The next one wakes this task.
    pub(crate) fn take(&self, cx: &Context<'_>) -> Vec<Response<()>> {
        let mut waiting = self.0.locked();
        waiting.reader = Some(cx.waker().clone());
        std::mem::take(&mut waiting.heads)
    }
}

/// The last address in `X-Forwarded-For` that isn't a trusted proxy's. Anything before it is that
/// client's own word.
pub(crate) fn behind_proxies(headers: &HeaderMap, config: &Config) -> Option<IpAddr> {
    let lines = headers.get_all("x-forwarded-for").into_iter().rev();
    let hops = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
    let addresses = hops.map_while(|hop| {
        let hop = str::from_utf8(hop).ok()?.trim();
        hop.parse().ok().or_else(|| Some(hop.parse::<SocketAddr>().ok()?.ip()))
    });
    let mut last = None;
    for address in addresses.map(|address: IpAddr| address.to_canonical()) {
        last = Some(address);
        if !config.trusts(address) {
            break;
        }
    }
    last
}
