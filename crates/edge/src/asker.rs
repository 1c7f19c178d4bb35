//! Who made a request, as the origin and the log are to know it.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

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
        Self { peer, config, early, trusted, client, number, stated_id, answered: Mutex::default() }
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

/// The last address in `X-Forwarded-For` that isn't a trusted proxy's. Anything before it is that
/// client's own word.
fn behind_proxies(headers: &HeaderMap, config: &Config) -> Option<IpAddr> {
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
