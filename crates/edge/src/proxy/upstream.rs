//! A group of origins: whose turn it is, and which are healthy.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use http::Request;
use http::header::{HOST, USER_AGENT};
use http::uri::{PathAndQuery, Scheme};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::origin::{Channel, FAILURES_FOR_DOWN, Health, Origin};
use crate::body::{Body, BoxError};
use crate::config;
use crate::error::Error;
use crate::state::State;
use crate::tls;

pub(crate) struct Upstream {
    pub(super) name: String,
    pub(super) settings: config::Upstream,
    origins: Vec<Arc<Origin>>,
    turn: AtomicUsize,
}

impl Upstream {
    pub(crate) fn new(name: &str, settings: config::Upstream) -> Result<Self, Error> {
        let times = [settings.connect_timeout, settings.response_timeout, settings.health_interval];
        if times.iter().any(|time| time.0 < Duration::from_millis(10)) {
            return Err(Error::config("timeouts and health_interval must be at least 10ms"));
        }
        let is_path = |path: &String| path.starts_with('/') && path.parse::<PathAndQuery>().is_ok();
        if !settings.health_path.as_ref().is_none_or(is_path) {
            return Err(Error::config("health_path must be a path that starts with /"));
        }
        let origins = settings.origins.iter().map(|url| Origin::new(url));
        let mut origins = origins.collect::<Result<Vec<_>, _>>()?;
        if origins.is_empty() {
            return Err(Error::config("origins is empty"));
        }
        let mut secure =
            origins.iter_mut().filter(|origin| origin.scheme == Scheme::HTTPS).peekable();
        if secure.peek().is_some() {
            let tls = Arc::new(tls::client(settings.ca.as_deref())?);
            secure.for_each(|origin| origin.tls = Some(tls.clone()));
        } else if settings.ca.is_some() {
            return Err(Error::config("ca is set, and no origin starts with https://"));
        }
        let origins = origins.into_iter().map(Arc::new).collect();
        Ok(Self { name: name.to_owned(), settings, origins, turn: AtomicUsize::new(0) })
    }

    pub(crate) fn origins(&self) -> &[Arc<Origin>] {
        &self.origins
    }

    /// A reload must not send requests to an origin that is known to be down.
    pub(crate) fn inherit_health(&self, old: &Self) {
        for origin in self.origins.iter().filter(|_| self.settings.health_path.is_some()) {
            if let Some(same) = old.origins.iter().find(|old| old.authority == origin.authority) {
                *origin.health() = *same.health();
            }
        }
    }

    /// The next healthy origin that isn't among `tried`. If all of those are down, they are tried
    /// anyway: the checks may be wrong, and there is nothing to lose.
    pub(super) fn pick(&self, tried: &[&Arc<Origin>]) -> Option<&Arc<Origin>> {
        let untried = || self.origins.iter().filter(|o| !tried.iter().any(|t| Arc::ptr_eq(o, t)));
        let turn = self.turn.fetch_add(1, Relaxed);
        let healthy = || untried().filter(|origin| origin.is_up());
        let nth_healthy = turn.checked_rem(healthy().count()).and_then(|n| healthy().nth(n));
        nth_healthy.or_else(|| untried().nth(turn.checked_rem(untried().count())?))
    }

    async fn check(&self, origin: &Origin, path: &str) -> Result<(), BoxError> {
        let request = Request::builder().header(USER_AGENT, "fulmar-health");
        let answer = async {
            let channel =
                origin.connect(self.settings.protocol, self.settings.connect_timeout.0).await?;
            Ok::<_, BoxError>(match channel {
                Channel::Http1(mut sender) => {
                    let request = request.uri(path).header(HOST, origin.authority.as_str());
                    sender.send_request(request.body(Body::default())?).await?
                }
                Channel::Http2(mut sender, _) => {
                    let request = request.uri(format!("{origin}{path}"));
                    sender.send_request(request.body(Body::default())?).await?
                }
            })
        };
        let status = timeout(self.settings.connect_timeout.0, answer).await??.status();
        match status.is_success() || status.is_redirection() {
            true => Ok(()),
            false => Err(format!("{path} gave {status}").into()),
        }
    }
}

/// Checks the origins, and closes idle connections, until `tasks` is dropped.
pub(crate) fn watch_health(state: &Arc<State>, upstream: &Arc<Upstream>, tasks: &mut JoinSet<()>) {
    for origin in &upstream.origins {
        tasks.spawn(watch(state.clone(), upstream.clone(), origin.clone()));
    }
}

async fn watch(state: Arc<State>, upstream: Arc<Upstream>, origin: Arc<Origin>) {
    loop {
        if let Some(path) = &upstream.settings.health_path {
            let result = upstream.check(&origin, path).await;
            let mut health = origin.health();
            let before = health.failures;
            match result {
                Ok(()) => {
                    *health = Health::default();
                    if before >= FAILURES_FOR_DOWN {
                        (state.report)(&format!("origin {origin} is up"));
                    }
                }
                Err(error) => {
                    health.failures = before.saturating_add(1);
                    if health.failures == FAILURES_FOR_DOWN {
                        (state.report)(&format!("origin {origin} is down: {error}"));
                    }
                }
            }
        }
        sleep(upstream.settings.health_interval.0).await;
        origin.sweep();
    }
}
