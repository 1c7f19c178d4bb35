//! A group of origins: whose turn it is, and which are healthy.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use http::header::{HOST, USER_AGENT};
use http::uri::{PathAndQuery, Scheme};
use http::{Method, Request, StatusCode};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::channel::Channel;
use super::origin::Origin;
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
        for origin in &self.origins {
            if let Some(same) = old.origins.iter().find(|old| old.authority == origin.authority) {
                *origin.health() = same.health().inherited(self.settings.health_path.is_some());
            }
        }
    }

    /// Takes out an origin that has answered nothing `since` a request began, unless checks decide
    /// that or no other could serve. Says whether it did.
    pub(super) fn take_out(&self, origin: &Origin, since: Instant) -> bool {
        let (now, interval) = (Instant::now(), self.settings.health_interval.0);
        self.settings.health_path.is_none()
            && self.origins.len() > 1
            && origin.health().fell_silent(since, now, interval)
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

    async fn connect(&self, origin: &Origin) -> Result<Channel, BoxError> {
        origin.connect(self.settings.protocol, self.settings.connect_timeout.0).await
    }

    async fn check(&self, origin: &Origin, path: &str) -> Result<(), BoxError> {
        let answer = async { ask(origin, self.connect(origin).await?, Method::GET, path).await };
        let status = timeout(self.settings.connect_timeout.0, answer).await??;
        match status.is_success() || status.is_redirection() {
            true => Ok(()),
            false => Err(format!("{path} gave {status}").into()),
        }
    }

    /// Whether an origin reacts at all. Nothing says that it serves this path, so an error or a
    /// close will do.
    async fn stirs(&self, origin: &Origin) -> bool {
        let Ok(channel) = self.connect(origin).await else { return false };
        let path = format!("{}/", origin.base);
        let answer = ask(origin, channel, Method::HEAD, &path);
        timeout(self.settings.response_timeout.0, answer).await.is_ok()
    }
}

async fn ask(
    origin: &Origin,
    channel: Channel,
    method: Method,
    path: &str,
) -> Result<StatusCode, BoxError> {
    let request = Request::builder().method(method).header(USER_AGENT, "fulmar-health");
    let request = match channel {
        Channel::Http1(_) => request.uri(path).header(HOST, origin.authority.as_str()),
        Channel::Http2(_) => request.uri(format!("{origin}{path}")),
    };
    let sent = channel.send(request.body(Body::default())?, |_, _| {}).await;
    Ok(sent.map_err(|failure| failure.cause)?.0.status())
}

/// Checks the origins, and closes idle connections, until `tasks` is dropped.
pub(crate) fn watch_health(state: &Arc<State>, upstream: &Arc<Upstream>, tasks: &mut JoinSet<()>) {
    for origin in &upstream.origins {
        tasks.spawn(watch(state.clone(), upstream.clone(), origin.clone()));
    }
}

async fn watch(state: Arc<State>, upstream: Arc<Upstream>, origin: Arc<Origin>) {
    loop {
        let due = origin.health().is_probe_due(Instant::now());
        let news = match &upstream.settings.health_path {
            Some(path) => match upstream.check(&origin, path).await {
                Ok(()) => origin.health().passed().then(|| "is up".to_owned()),
                Err(error) => origin.health().failed().then(|| format!("is down: {error}")),
            },
            None if due && upstream.stirs(&origin).await => {
                origin.health().stirred(Instant::now()).then(|| "is up".to_owned())
            }
            None => None,
        };
        if let Some(news) = news {
            (state.report)(&format!("origin {origin} {news}"));
        }
        sleep(upstream.settings.health_interval.0).await;
        origin.sweep();
    }
}
