//! One request's life, from its head to the last byte of its response, and the record that it leaves.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use bytes::Bytes;
use fulmar_h3::Priority;
use http::header::{HOST, USER_AGENT};
use http::{HeaderValue, Method, Response, StatusCode, Uri, request};
use http_body::{Body as _, Frame, SizeHint};
use tokio::time::Instant;

use crate::access_log::{AccessLog, Line, clip};
use crate::asker::Asker;
use crate::body::{Body, BoxError, ClientLeft, declared_length};
use crate::generation::Generation;
use crate::memory::Hold;
use crate::metrics::Requests;
use crate::peer::Peer;
use crate::state::InFlight;
use crate::turns::Turn;

/// As nginx logs it: the client left before there was a response.
const CLIENT_LEFT: u16 = 499;

/// What a request takes beside its head, and what each field takes in a table.
const UPKEEP: u64 = 2 << 10;
const FIELD: usize = 64;

/// What the access log wants of the request.
struct Asked {
    time: SystemTime,
    method: Method,
    uri: Uri,
    fields: [Option<HeaderValue>; 3],
}

/// It is counted and logged when dropped, so a cancelled request is too.
pub(crate) struct Visit {
    pub(crate) asker: Arc<Asker>,
    pub(crate) generation: Arc<Generation>,
    pub(crate) route: Option<Arc<Requests>>,
    pub(crate) cache: Option<&'static str>,
    pub(crate) error: Option<String>,
    asked: Option<Box<Asked>>,
    /// Its place among the connection's requests.
    number: u64,
    priority: Option<Priority>,
    began: Instant,
    status: Option<StatusCode>,
    bytes: u64,
    whole: bool,
    /// The head as it came, which a library may keep to the end; and its copies on the way to an
    /// origin, until there is a response.
    head: (Hold, Option<Hold>),
    _in_flight: InFlight,
}

impl Visit {
    pub(crate) fn new(
        peer: Arc<Peer>,
        generation: Arc<Generation>,
        request: &request::Parts,
        early: bool,
    ) -> Self {
        let number = {
            let mut activity = peer.activity();
            activity.in_flight += 1;
            activity.requests += 1;
            activity.requests
        };
        let (in_flight, config) = (peer.state.begin(), generation.site.config.clone());
        let asked = generation.log.is_some().then(|| {
            let names = [HOST.as_str(), USER_AGENT.as_str(), "traceparent"];
            let fields = names.map(|name| request.headers.get(name).cloned());
            let (method, uri) = (request.method.clone(), request.uri.clone());
            Box::new(Asked { time: SystemTime::now(), method, uri, fields })
        });
        let text = request.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        let text =
            text.sum::<usize>() + request.uri.path_and_query().map_or(0, |it| it.as_str().len());
        let copies = 2 * text + 3 * FIELD * request.headers.len();
        let head =
            (peer.memory.request(UPKEEP + text as u64), Some(peer.memory.request(copies as u64)));
        peer.place.requests.fetch_add(1, Relaxed);
        let (route, cache, error, status, bytes, whole) = Default::default();
        Self {
            priority: peer.turns.as_ref().and_then(|_| Priority::stated(None, &request.headers)),
            number,
            asker: Asker::new(peer, config, &request.headers, early, in_flight.number).into(),
            generation,
            route,
            cache,
            error,
            asked,
            began: Instant::now(),
            status,
            bytes,
            whole,
            head,
            _in_flight: in_flight,
        }
    }

    /// Goes on with the response's body, and ends with it.
    pub(crate) fn respond(mut self, response: Response<Body>) -> Response<Outgoing> {
        (self.status, self.head.1) = (Some(response.status()), None);
        self.whole = response.body().is_end_stream();
        let length = declared_length(response.headers());
        let turn = self.asker.peer.turns.clone().map(|turns| {
            let priority = Priority::stated(self.priority, response.headers());
            Turn::new(turns, priority.unwrap_or(Priority::UNSTATED), self.number)
        });
        response.map(|body| Outgoing { body, length, turn, asked: false, visit: self })
    }

    fn log(&self, log: &AccessLog, asked: &Asked, status: StatusCode) {
        let Asker { peer, client, early, .. } = &*self.asker;
        let (id, answered) = (self.asker.request_id(), self.asker.answered());
        let [host, user_agent, traceparent] =
            asked.fields.each_ref().map(|field| field.as_ref()?.to_str().ok().map(clip));
        let cancelled = !(self.whole || asked.method == Method::CONNECT && status.is_success());
        let since_1970 = asked.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        log.write(&Line {
            v: 1,
            time: since_1970.as_millis() as f64 / 1e3,
            request_id: clip(id.to_str().unwrap_or_default()),
            client: *client,
            proxy: Some(peer.from.address).filter(|proxy| proxy != client),
            protocol: peer.protocol.name(),
            method: clip(asked.method.as_str()),
            host: asked
                .uri
                .authority()
                .map(|name| clip(name.as_str()))
                .or(host)
                .unwrap_or_default(),
            path: clip(asked.uri.path()),
            status: status.as_u16(),
            bytes: self.bytes,
            duration_ms: self.began.elapsed().as_micros() as f64 / 1e3,
            zero_rtt: *early,
            origin: answered.as_ref().map(|(origin, _)| &**origin),
            origin_ms: answered.as_ref().map(|(_, took)| took.as_micros() as f64 / 1e3),
            user_agent,
            traceparent,
            cache: self.cache,
            error: self.error.as_deref().or(cancelled.then_some("cancelled by the client")),
        });
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let status = self.status.or(StatusCode::from_u16(CLIENT_LEFT).ok()).unwrap_or_default();
        let (peer, metrics) = (&self.asker.peer, &self.asker.peer.state.metrics);
        let by_route = self.route.as_deref();
        for series in by_route.into_iter().chain([&metrics.of(peer.protocol).requests]) {
            series.count(status, self.bytes, self.began.elapsed());
        }
        if self.asker.early {
            metrics.early_requests.inc();
        }
        if let Some(result) = self.cache {
            metrics.cache.get_or_create(&[("result", result)]).inc();
        }
        if let (Some(log), Some(asked)) = (&self.generation.log, &self.asked) {
            self.log(log, asked, status);
        }
        if !self.whole && self.error.is_none() {
            peer.count_cancellation(self.asker.config.limits.resets_per_second);
        }
        peer.place.requests.fetch_sub(1, Relaxed);
        peer.stirred.notify_one();
        let mut activity = peer.activity();
        activity.in_flight -= 1;
        activity.last_ended = Instant::now();
    }
}

/// A response's body, counted, and held back for a more urgent one or when its client has too much
/// memory.
pub(crate) struct Outgoing {
    body: Body,
    /// HTTP/1.1 stops reading at this length, without waiting for the end.
    length: Option<u64>,
    turn: Option<Turn>,
    asked: bool,
    visit: Visit,
}

impl http_body::Body for Outgoing {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { body, length, turn, asked, visit } = self.get_mut();
        let (peer, limits) = (&visit.asker.peer, &visit.asker.config.limits);
        let at_least = length.unwrap_or(visit.bytes);
        // A body that was asked is asked until it answers: only then is what it holds counted.
        if !*asked {
            ready!(turn.as_mut().map_or(Poll::Ready(()), |turn| turn.poll_ready(cx)));
            ready!(peer.memory.poll_room(cx, at_least, limits.buffer_memory.0));
        }
        let polled = Pin::new(&mut *body).poll_frame(cx);
        *asked = polled.is_pending();
        let frame = match ready!(polled) {
            Some(Ok(frame)) => frame,
            Some(Err(error)) => {
                visit.whole = error.is::<ClientLeft>();
                visit.error = (!visit.whole).then(|| error.to_string());
                return Poll::Ready(Some(Err(error)));
            }
            None => {
                visit.whole = true;
                return Poll::Ready(None);
            }
        };
        let size = frame.data_ref().map_or(0, Bytes::len) as u64;
        visit.bytes += size;
        visit.whole = frame.is_trailers() || body.is_end_stream() || *length == Some(visit.bytes);
        let mut activity = peer.activity();
        (activity.body_bytes, activity.chunks) = (activity.body_bytes + size, activity.chunks + 1);
        drop(activity);
        peer.stirred.notify_one();
        let frame = frame.map_data(|chunk| peer.memory.count(chunk, at_least));
        Poll::Ready(Some(Ok(match turn {
            Some(turn) => frame.map_data(|chunk| turn.count(chunk)),
            None => frame,
        })))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
