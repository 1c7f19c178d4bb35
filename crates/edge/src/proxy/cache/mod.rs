//! The cache in front of an upstream. `fulmar_cache` has the rules and the store; this decides who
//! asks the origin, so that a missed object is fetched once however many want it.

mod answer;
mod fetch;
mod flights;
mod follower;
mod question;
mod room;
mod spool;
pub(crate) mod url;

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use fulmar_cache::{Lookup, Pending, Sharing};
use http::header::{self, HOST};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Uri, request};
use tokio::time::{Instant, timeout_at};

use self::fetch::{Fetch, Fetched};
use self::flights::{Flights, Lead, May, Turn};
use self::question::{NARROWING, Question, whole};
use self::room::Room;
use super::headers::has_token;
use super::{BROKEN, Forward};
use crate::body::Body;
use crate::config;
use crate::error::Refusal;
use crate::lock::Lock;

/// A request waits for the heads of this many fetches by others. The second is for another variant,
/// or follows one that failed. More would only hand a slow origin's delay from each to the next.
const MAX_WAITS: usize = 2;

/// How long it waits in all. Longer spares a slow origin, and holds up a long poll.
const PATIENCE: Duration = Duration::from_secs(5);

/// Bodies that are stored, arriving, or evicted and still being sent take this many times the size.
const ROOM: u64 = 3;

pub(crate) struct Cache {
    store: fulmar_cache::Cache,
    flights: Arc<Flights>,
    room: Arc<Room>,
    max_object: u64,
    /// Those that anything was fetched from. A URL may be stored under each.
    upstreams: Mutex<Vec<HeaderValue>>,
}

type Served = (&'static str, Result<Response<Body>, Refusal>);

impl Cache {
    pub(crate) fn new(settings: &config::Cache) -> Self {
        let mut config = fulmar_cache::Config::shared(settings.size.0);
        config.max_body = settings.max_object.0.min(settings.size.0 / 2);
        Self {
            store: fulmar_cache::Cache::memory(config),
            flights: Arc::default(),
            room: Room::new(config.capacity.saturating_mul(ROOM)),
            max_object: config.max_body,
            upstreams: Mutex::default(),
        }
    }

    pub(crate) fn size(&self) -> u64 {
        self.store.size()
    }

    /// Drops, and counts, the stored responses whose name `matches` that of `url`.
    pub(crate) fn purge(&self, url: &Uri, matches: impl Fn(&str, &str) -> bool) -> usize {
        let wanted = url::name(url);
        self.flights.disown_all(|name| matches(name, &wanted));
        self.store.purge(|name| matches(name, &wanted))
    }

    /// Answers a request, and says how for the log.
    pub(crate) async fn serve(
        &self,
        mut forward: Forward,
        head: &request::Parts,
        body: Body,
        sharing: &Sharing,
    ) -> Served {
        let reads = matches!(head.method, Method::GET | Method::HEAD) && forward.tunnel.is_none();
        if reads {
            sharing.screen(&mut forward.headers);
        }
        match Question::new(&self.store, &forward, head, sharing) {
            Some(question) if reads => self.read(&question, forward, head, body).await,
            question => {
                let response = forward.send(body).await;
                if let (Some(question), Ok(response)) = (question, &response)
                    && !head.method.is_safe()
                {
                    self.invalidate(&question.uri, response);
                }
                ("pass", response)
            }
        }
    }

    async fn read(
        &self,
        question: &Question,
        forward: Forward,
        head: &request::Parts,
        body: Body,
    ) -> Served {
        let stored = |stored| Ok(answer::stored(head, question.announce(stored)));
        let has = |names: &[_]| names.iter().any(|name| head.headers.contains_key(name));
        let for_origin = forward.declared.unwrap_or(0) > 0
            || has(&[header::IF_MATCH, header::IF_UNMODIFIED_SINCE]);
        let (mut waits, deadline, mut lead) = (0, Instant::now() + PATIENCE, None);
        let served = loop {
            // Asked again after taking the lead, since another's fetch may have ended just before.
            let pending = match question.look_up() {
                Lookup::Hit(response) => return ("hit", stored(response)),
                Lookup::Miss(pending) => pending,
            };
            if for_origin {
                return ("pass", forward.send(body).await);
            }
            if let Some(response) = pending.while_revalidating(SystemTime::now()) {
                self.renew(question, &forward, &pending, lead);
                return ("stale_while_revalidate", stored(response));
            }
            if let Some(lead) = lead.take() {
                break lead_fetch(self.fetch(lead, question), question, forward, head, pending)
                    .await;
            }
            // What is likely to go unshared keeps its range and conditions.
            let passing = self.flights.is_passing(&question.name);
            let narrow = passing && has(&NARROWING) && pending.validators().is_empty();
            // The head of an event stream may come only with its first event.
            let subscribes = has_token(&head.headers, header::ACCEPT, "text/event-stream");
            let get = head.method == Method::GET;
            let wait = get && !passing && !subscribes && waits < MAX_WAITS;
            match self.flights.turn(&question.name, &pending, May { wait, lead: get && !narrow }) {
                Turn::Follow(response) => {
                    let response = question.announce(response);
                    return ("hit", Ok(answer::arriving(head, response, whole(&forward))));
                }
                Turn::Wait(mut other) => match timeout_at(deadline, other.changed()).await {
                    Ok(_) => waits += 1,
                    Err(_) => waits = MAX_WAITS,
                },
                Turn::Lead(taken) => lead = Some(taken),
                Turn::Pass => break ("pass", forward.send(body).await),
            }
        };
        let status = served.1.as_ref().map_or_else(|refusal| refusal.status, Response::status);
        // RFC 5861 §4. The store is asked again, in case of a purge meanwhile.
        if !matches!(status.as_u16(), 500 | 502..=504) {
            return served;
        }
        match question.look_up() {
            Lookup::Hit(response) => ("hit", stored(response)),
            Lookup::Miss(pending) => match pending.if_error(SystemTime::now()) {
                Some(response) => ("stale_if_error", stored(response)),
                None => served,
            },
        }
    }

    /// Refreshes a stale response in the background, unless that is being done or just was.
    fn renew(&self, question: &Question, forward: &Forward, stale: &Pending, lead: Option<Lead>) {
        if let Some(lead) = lead.or_else(|| self.flights.renew(&question.name, stale))
            && let Lookup::Miss(pending) = question.look_up()
        {
            self.fetch(lead, question).start(forward, pending);
        }
    }

    fn fetch(&self, lead: Lead, question: &Question) -> Fetch {
        let mut upstreams = self.upstreams.locked();
        if !upstreams.contains(&question.upstream) {
            upstreams.push(question.upstream.clone());
        }
        let (question, claim) = (question.clone(), self.room.claim());
        Fetch { lead, question, claim, max_object: self.max_object }
    }

    /// Drops what an unsafe request to `target` has changed (RFC 9111 §4.4).
    fn invalidate(&self, target: &Uri, response: &Response<Body>) {
        if !(response.status().is_success() || response.status().is_redirection()) {
            return;
        }
        let fields = [header::LOCATION, header::CONTENT_LOCATION];
        let named = fields.iter().filter_map(|name| response.headers().get(name));
        for url in named.filter_map(|it| url::within_origin(target, it)).chain([target.clone()]) {
            self.flights.disown(&url::name(&url));
            for upstream in self.upstreams.locked().iter() {
                self.store.remove(&url, &HeaderMap::from_iter([(HOST, upstream.clone())]));
            }
        }
    }
}

/// Answers the request that causes a fetch.
async fn lead_fetch(
    fetch: Fetch,
    question: &Question,
    forward: Forward,
    head: &request::Parts,
    pending: Box<Pending>,
) -> Served {
    match fetch.start(&forward, pending).await.unwrap_or(Err(BROKEN)) {
        Ok(Fetched::Validated(stored)) => {
            ("revalidated", Ok(answer::stored(head, question.announce(stored))))
        }
        Ok(Fetched::Arriving(response)) => {
            ("miss", Ok(answer::arriving(head, question.announce(response), whole(&forward))))
        }
        // The origin is better at ranges of what is too large to store.
        Ok(Fetched::Unshared(response))
            if response.status() == StatusCode::OK && head.headers.contains_key(header::RANGE) =>
        {
            drop(response);
            ("pass", forward.send(Body::default()).await)
        }
        Ok(Fetched::Unshared(response)) => {
            ("pass", Ok(answer::passing(head, question.announce(response))))
        }
        Err(refusal) => ("miss", Err(refusal)),
    }
}
