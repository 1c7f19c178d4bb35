//! A protocol just large enough to stand in for HTTP/3: one setting, requests and responses.
//!
//! A request is the size of the response, in eight bytes, and then its own body. Every body is a
//! known pattern, checked as it arrives.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use fulmar_transport::{CloseReason, Connection, Dir, Event, Quic, Side, StreamEvent, StreamId};

/// Set in the size that a request asks for.
const TUNNEL: u64 = 1 << 63;
const PERIOD: usize = 65_521;
static PATTERN: LazyLock<Bytes> =
    LazyLock::new(|| (0..2 * PERIOD).map(|i| ((i % PERIOD).pow(2) >> 5) as u8).collect());

/// What a client fetches.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Workload {
    pub(crate) requests: usize,
    pub(crate) parallel: usize,
    pub(crate) up: u64,
    pub(crate) down: u64,
    /// The server leaves each stream open after its response.
    pub(crate) tunnel: bool,
}

pub(crate) const GALLERY: Workload =
    Workload { requests: 16, parallel: 1, up: 60, down: 45_000, tunnel: false };
pub(crate) const FEED: Workload = Workload { parallel: 16, ..GALLERY };
pub(crate) const ENDLESS: Workload = download(1 << 40);

pub(crate) const fn download(bytes: u64) -> Workload {
    Workload { requests: 1, down: bytes, ..GALLERY }
}

#[derive(Default)]
struct Exchange {
    head: Vec<u8>,
    read: u64,
    unsent: Bytes,
    written: u64,
    to_write: Option<u64>,
    stays_open: bool,
}

#[derive(Default)]
pub(crate) struct App {
    workload: Option<Workload>,
    exchanges: BTreeMap<StreamId, Exchange>,
    started: usize,
    greeted: bool,
    /// It leaves what arrives on requests' streams unread. A server then never answers.
    pub(crate) paused: bool,
    pub(crate) received: u64,
    pub(crate) finished: Vec<Duration>,
    pub(crate) closed: Option<CloseReason>,
    /// The connection's own events, without those of streams.
    pub(crate) events: Vec<(Duration, Event)>,
}

impl App {
    pub(crate) fn client(workload: Workload) -> Self {
        Self { workload: Some(workload), ..Self::default() }
    }

    /// The bytes of bodies that the transport has taken.
    pub(crate) fn written(&self) -> u64 {
        self.exchanges.values().map(|it| it.written.saturating_sub(it.unsent.len() as u64)).sum()
    }

    pub(crate) fn is_done(&self) -> bool {
        self.closed.is_some() || self.workload.is_some_and(|w| self.finished.len() == w.requests)
    }

    pub(crate) fn on_event(&mut self, now: Duration, quic: &mut Connection, event: Event) {
        match &event {
            Event::Stream(StreamEvent::Opened(id)) => {
                self.exchanges.insert(*id, Exchange::default());
                self.read(now, quic, *id);
            }
            Event::Stream(StreamEvent::Readable(id)) => self.read(now, quic, *id),
            Event::Stream(StreamEvent::Writable(id)) => self.write(quic, *id),
            Event::EarlyDataRejected => {
                (self.exchanges, self.started, self.greeted) = Default::default()
            }
            Event::Closed(reason) => self.closed = Some(reason.clone()),
            _ => {}
        }
        if !matches!(event, Event::Stream(_)) {
            self.events.push((now, event));
        }
        self.start(quic);
    }

    pub(crate) fn start(&mut self, quic: &mut Connection) {
        if !self.greeted
            && let Some(id) = quic.open(Dir::Uni)
        {
            self.greeted = true;
            let offer = quic.repair_offer().unwrap_or(0).to_be_bytes();
            quic.write(id, &mut offer.to_vec().into()).unwrap();
        }
        let Some(workload) = self.workload else { return };
        while self.started < workload.requests.min(self.finished.len() + workload.parallel)
            && let Some(id) = quic.open(Dir::Bi)
        {
            self.started += 1;
            let unsent = (workload.down | if workload.tunnel { TUNNEL } else { 0 })
                .to_be_bytes()
                .to_vec()
                .into();
            self.exchanges.insert(
                id,
                Exchange { unsent, to_write: Some(workload.up), ..Exchange::default() },
            );
            self.write(quic, id);
        }
    }

    pub(crate) fn repeat(&mut self, quic: &mut Connection) {
        (self.started, self.finished) = Default::default();
        self.start(quic);
    }

    pub(crate) fn resume(&mut self, now: Duration, quic: &mut Connection) {
        self.paused = false;
        for id in self.exchanges.keys().copied().collect::<Vec<_>>() {
            self.read(now, quic, id);
        }
    }

    fn write(&mut self, quic: &mut Connection, id: StreamId) {
        let Some(exchange) = self.exchanges.get_mut(&id) else { return };
        while let Some(total) = exchange.to_write
            && quic.write(id, &mut exchange.unsent).is_ok()
        {
            let len = (total - exchange.written).min(PERIOD as u64);
            exchange.unsent = pattern(exchange.written, len as usize);
            exchange.written += len;
            if len == 0 {
                exchange.to_write = None;
                if !exchange.stays_open {
                    quic.finish(id).unwrap();
                }
            }
        }
    }

    fn read(&mut self, now: Duration, quic: &mut Connection, id: StreamId) {
        let reads = !self.paused || id.dir() == Dir::Uni;
        let Some(exchange) = self.exchanges.get_mut(&id).filter(|_| reads) else { return };
        let head_len = if id.opener() == quic.side() { 0 } else { 8 };
        loop {
            let lacking = head_len - exchange.head.len();
            match quic.read(id, if lacking > 0 { lacking } else { PERIOD }) {
                Ok(Some(bytes)) if lacking > 0 => exchange.head.extend(bytes),
                Ok(Some(bytes)) => {
                    assert!(bytes == pattern(exchange.read, bytes.len()), "wrong bytes on {id}");
                    exchange.read += bytes.len() as u64;
                    self.received += bytes.len() as u64;
                }
                Ok(None) => break,
                Err(_) if self.workload.is_some_and(|it| it.tunnel && it.down == exchange.read) => {
                    break;
                }
                Err(_) => {
                    if let (Dir::Uni, Ok(head)) = (id.dir(), exchange.head[..].try_into()) {
                        quic.set_peer_repair_offer(
                            Some(u64::from_be_bytes(head)).filter(|&o| o != 0),
                        );
                    }
                    return;
                }
            }
        }
        if quic.side() == Side::Server {
            let asked = u64::from_be_bytes(exchange.head[..].try_into().unwrap());
            (exchange.to_write, exchange.stays_open) = (Some(asked & !TUNNEL), asked >= TUNNEL);
            if exchange.stays_open {
                quic.mark_tunnel(id);
            }
            self.write(quic, id);
        } else {
            assert_eq!(Some(exchange.read), self.workload.map(|w| w.down), "a cut response");
            self.exchanges.remove(&id);
            self.finished.push(now);
        }
    }
}

fn pattern(offset: u64, len: usize) -> Bytes {
    let start = (offset % PERIOD as u64) as usize;
    PATTERN.slice(start..start + len)
}
