//! The cache in front of an upstream. `fulmar_cache` has the rules and the store; this makes sure
//! that a missed object is fetched once however many ask.

mod fill;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use fulmar_cache::{Lookup, Outcome, Pending, Sharing};
use http::header::{self, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Uri, request};
use http_body::Body as _;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::{BROKEN, Forward};
use crate::body::{Body, declared_length};
use crate::error::Refusal;
use crate::lock::Lock;
use crate::{config, ranges};

/// How long a URL that couldn't be shared is fetched by everyone at once, with no queue, and how
/// many such URLs are remembered.
const PASS_FOR: Duration = Duration::from_secs(10);
const MAX_PASSES: usize = 65_536;

/// A request waits for this many fetches by others. The second is for another variant, or follows
/// one that failed. More would only hand a slow origin's delay from each request to the next.
const MAX_WAITS: usize = 2;

/// What makes an origin answer with less than the whole object.
const NARROWING: [HeaderName; 4] =
    [header::RANGE, header::IF_RANGE, header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE];

/// A hash of the upstream and URL. It only groups requests: a collision could cost a wait, and
/// never a wrong answer.
type Key = u64;

#[derive(Default)]
struct Flights {
    /// Fetches in progress. Those who wait for one are woken when its sender is dropped.
    fetching: HashMap<Key, watch::Sender<()>>,
    passing: HashMap<Key, Instant>,
}

pub(crate) struct Cache {
    store: fulmar_cache::Cache,
    flights: Mutex<Flights>,
    keys: RandomState,
    /// Bytes fetched ahead of the clients that caused them, and the most that there may be.
    ahead: Arc<AtomicU64>,
    max_ahead: u64,
}

/// A request, as the store is asked about it.
struct Question {
    uri: Uri,
    headers: HeaderMap,
    key: Key,
    sharing: Sharing,
}

/// The one fetch of a key. Dropping it, in any way, wakes those who wait.
struct Lead {
    cache: Arc<Cache>,
    question: Question,
}

enum Fetched {
    Validated(Response<fulmar_cache::Body>),
    Storing(Response<Body>),
    Unshared(Response<Body>),
}

type Served = (&'static str, Result<Response<Body>, Refusal>);

impl Cache {
    pub(crate) fn new(settings: &config::Cache) -> Self {
        let mut config = fulmar_cache::Config::shared(settings.size.0);
        config.max_body = settings.max_object.0.min(settings.size.0 / 2);
        let (flights, keys, ahead) = Default::default();
        Self {
            store: fulmar_cache::Cache::memory(config),
            flights,
            keys,
            ahead,
            max_ahead: config.capacity,
        }
    }

    pub(crate) fn size(&self) -> u64 {
        self.store.size()
    }

    fn flights(&self) -> MutexGuard<'_, Flights> {
        self.flights.locked()
    }

    fn look_up(&self, method: &Method, question: &Question) -> Lookup {
        let store = self.store.with_sharing(&question.sharing);
        store.lookup(method, &question.uri, &question.headers, SystemTime::now())
    }

    /// Answers a request, and says how for the log.
    pub(crate) async fn serve(
        self: &Arc<Self>,
        forward: Forward,
        head: &request::Parts,
        body: Body,
        sharing: &Sharing,
    ) -> Served {
        let Some(question) = self.question(&forward, head, sharing) else {
            return ("pass", forward.send(body).await);
        };
        let conditions = [header::IF_MATCH, header::IF_UNMODIFIED_SINCE];
        let plain = head.method == Method::GET
            && forward.declared.unwrap_or(0) == 0
            && !conditions.iter().any(|name| head.headers.contains_key(name));
        let mut waits = 0;
        loop {
            // The store is asked after the flights, or a fetch could end unseen between the two.
            let turn = plain.then(|| self.take_turn(question.key, false)).flatten();
            let pending = match self.look_up(&head.method, &question) {
                Lookup::Hit(mut stored) => {
                    sharing.announce(&question.headers, &mut stored);
                    return ("hit", Ok(answer_stored(head, stored)));
                }
                Lookup::Miss(pending) => pending,
            };
            let passing =
                self.flights().passing.get(&question.key).is_some_and(|&t| Instant::now() < t);
            if !plain || passing || waits == MAX_WAITS {
                let response = forward.send(body).await;
                // This is how an unsafe request drops what is stored of its URL.
                if let (false, Ok(response)) = (head.method.is_safe(), &response) {
                    pending.response(response.status(), response.headers(), SystemTime::now());
                }
                return ("pass", response);
            }
            match turn.or_else(|| self.take_turn(question.key, true)) {
                Some(mut other) => {
                    waits += 1;
                    drop(
                        timeout(forward.upstream.settings.response_timeout.0, other.changed())
                            .await,
                    );
                }
                None => {
                    return Lead { cache: self.clone(), question }
                        .serve(forward, head, *pending)
                        .await;
                }
            }
        }
    }

    /// The fetch to wait for, if there is one. If not, and `claim`, the fetch is now the caller's.
    fn take_turn(&self, key: Key, claim: bool) -> Option<watch::Receiver<()>> {
        let mut flights = self.flights();
        let other = flights.fetching.get(&key).map(watch::Sender::subscribe);
        if claim && other.is_none() {
            flights.fetching.insert(key, watch::Sender::new(()));
        }
        other
    }

    fn question(
        &self,
        forward: &Forward,
        head: &request::Parts,
        sharing: &Sharing,
    ) -> Option<Question> {
        let uri = Uri::builder().scheme("https").authority(forward.authority.clone());
        let uri = uri.path_and_query(head.uri.path_and_query()?.clone()).build().ok()?;
        let mut headers = forward.headers.clone();
        NARROWING.iter().for_each(|name| drop(headers.remove(name)));
        // The store's key includes Host, so a route that moves to another upstream starts empty.
        let upstream = HeaderValue::from_bytes(forward.upstream.name.as_bytes()).ok()?;
        let key = self.keys.hash_one((&upstream, &uri));
        headers.insert(HOST, upstream);
        forward.tunnel.is_none().then_some(Question { uri, headers, key, sharing: sharing.clone() })
    }
}

impl Lead {
    async fn serve(self, forward: Forward, head: &request::Parts, pending: Pending) -> Served {
        let mut whole = forward.clone();
        NARROWING.iter().for_each(|name| drop(whole.headers.remove(name)));
        whole.headers.extend(pending.validators().clone());
        // In a task of its own: others wait for it even if this client leaves.
        let fetched = tokio::spawn(self.fetch(whole, pending)).await.unwrap_or(Err(BROKEN));
        match fetched {
            Ok(Fetched::Validated(stored)) => ("revalidated", Ok(answer_stored(head, stored))),
            Ok(Fetched::Storing(response)) => ("miss", Ok(answer_arriving(head, response))),
            // The origin is better at ranges of what is too large to store.
            Ok(Fetched::Unshared(response))
                if response.status() == StatusCode::OK
                    && head.headers.contains_key(header::RANGE) =>
            {
                drop(response);
                ("pass", forward.send(Body::default()).await)
            }
            Ok(Fetched::Unshared(response)) => ("pass", Ok(answer_arriving(head, response))),
            Err(refusal) => ("miss", Err(refusal)),
        }
    }

    async fn fetch(self, whole: Forward, pending: Pending) -> Result<Fetched, Refusal> {
        let mut response = whole.send(Body::default()).await?;
        let status = response.status();
        let mut outcome = pending.response(status, response.headers(), SystemTime::now());
        let Question { sharing, headers, .. } = &self.question;
        match &mut outcome {
            Outcome::Validated(stored) => sharing.announce(headers, stored),
            _ => sharing.announce(headers, &mut response),
        }
        Ok(match outcome {
            Outcome::Store(filling) => {
                Fetched::Storing(response.map(|body| fill::start(self, *filling, body)))
            }
            Outcome::Validated(stored) => {
                self.conclude();
                Fetched::Validated(stored)
            }
            Outcome::Pass => {
                // A passing failure says nothing of whether the object can be stored.
                if !status.is_server_error() && status != StatusCode::TOO_EARLY {
                    self.conclude();
                }
                Fetched::Unshared(response)
            }
        })
    }

    /// If those who wait would gain nothing from this fetch, the next ones won't wait.
    fn conclude(self) {
        if let Lookup::Miss(_) = self.cache.look_up(&Method::GET, &self.question) {
            let mut flights = self.cache.flights();
            if flights.passing.len() == MAX_PASSES {
                flights.passing.clear();
            }
            flights.passing.insert(self.question.key, Instant::now() + PASS_FOR);
        }
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        self.cache.flights().fetching.remove(&self.question.key);
    }
}

fn answer_stored(head: &request::Parts, stored: Response<fulmar_cache::Body>) -> Response<Body> {
    let (parts, body) = stored.into_parts();
    let (whole, length) = (Response::from_parts(parts, ()), body.len());
    match whole.status() {
        StatusCode::OK => ranges::answer(head, whole, length, |range| fill::stored(body, range)),
        _ => whole.map(|()| fill::stored(body, 0..length)),
    }
}

fn answer_arriving(head: &request::Parts, response: Response<Body>) -> Response<Body> {
    let Some(length) =
        declared_length(response.headers()).filter(|_| response.status() == StatusCode::OK)
    else {
        return response;
    };
    let (parts, body) = response.into_parts();
    ranges::answer(head, Response::from_parts(parts, ()), length, |range| {
        if range == (0..length) || body.is_end_stream() { body } else { fill::cut(body, range) }
    })
}
