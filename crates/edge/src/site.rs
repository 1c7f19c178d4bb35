//! One generation of the configuration, checked and ready to serve.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustls::ServerConfig;

use crate::acme;
use crate::config::Config;
use crate::error::Error;
use crate::identity::Identity;
use crate::metrics::Metrics;
use crate::names::Names;
use crate::proxy::{Cache, Upstream};
use crate::relay::Relay;
use crate::route::{Route, routes_of};
use crate::rules::Rules;
use crate::sessions::Sessions;
use crate::tls::{self, Identities};

pub(crate) struct Site {
    pub(crate) config: Arc<Config>,
    pub(crate) quic_tls: Arc<ServerConfig>,
    pub(crate) tcp_tls: Arc<ServerConfig>,
    pub(crate) upstreams: BTreeMap<String, Arc<Upstream>>,
    pub(crate) cache: Arc<Cache>,
    pub(crate) relay: Relay,
    pub(crate) rules: Rules,
    /// For each host.
    pub(crate) identities: Vec<Arc<Identity>>,
    pub(crate) acme: Option<Arc<acme::Client>>,
    names: Arc<Names>,
    /// For each host, its routes, longest first.
    routes: Vec<Vec<Route>>,
}

impl Site {
    /// Takes over from `previous` its cache and what it knows of origins' health.
    pub(crate) fn new(
        config: Config,
        previous: Option<&Self>,
        sessions: &Sessions,
        metrics: &Metrics,
    ) -> Result<Self, Error> {
        config.check_values()?;
        let mut upstreams = BTreeMap::new();
        for (name, settings) in &config.upstreams {
            let upstream = Upstream::new(name, settings.clone());
            let upstream =
                upstream.map_err(|error| error.within(format_args!("upstream {name}")))?;
            upstreams.insert(name.clone(), Arc::new(upstream));
        }
        let names = Arc::new(Names::new(&config.hosts)?);
        let acme = config.acme.as_ref().map(acme::Client::new).transpose();
        let acme = acme.map_err(|error| error.within("[acme]"))?.map(Arc::new);
        let same_authority = previous.filter(|previous| previous.config.acme == config.acme);
        let acme = same_authority.map_or(acme, |previous| previous.acme.clone());
        let (mut identities, mut routes) = (Vec::new(), Vec::new());
        for host in &config.hosts {
            let place = |error: Error| match host.names.first() {
                Some(name) => error.within(format_args!("host {name}")),
                None => error,
            };
            let identity = Identity::new(host, acme.as_ref().map(|acme| acme.folder()));
            let earlier = same_authority.map_or(&[][..], |previous| &previous.identities);
            let identity = identity.map_err(place)?.or_among(earlier);
            if host.routes.is_empty() && config.relay.targets.is_empty() {
                return Err(place(Error::config("there is no [[host.route]]")));
            }
            let series = |path: &str| metrics.route(&identity.label, path);
            routes.push(routes_of(host, series, &mut upstreams).map_err(place)?);
            identities.push(identity);
        }
        for (name, upstream) in &upstreams {
            if let Some(old) = previous.and_then(|previous| previous.upstreams.get(name)) {
                upstream.inherit_health(old);
            }
        }
        let cache = match previous.filter(|previous| previous.config.cache == config.cache) {
            Some(previous) => previous.cache.clone(),
            None => Cache::new(&config.cache).into(),
        };
        let (rules, prefer_p384) = (Rules::new(&config.headers)?, config.transport.prefer_p384);
        let choice = Identities { names: names.clone(), by_host: identities.clone(), prefer_p384 };
        let (quic_tls, tcp_tls) = tls::server(choice, sessions, config.transport.early_data)?;
        let relay = Relay::new(&config.relay, previous.map(|previous| &previous.relay))?;
        let config = config.into();
        Ok(Self {
            config,
            quic_tls,
            tcp_tls,
            upstreams,
            cache,
            relay,
            rules,
            identities,
            acme,
            names,
            routes,
        })
    }

    /// The routes of the host with this name.
    pub(crate) fn host(&self, name: &str) -> Option<&[Route]> {
        self.names.find(name).map(|place| &self.routes[place][..])
    }
}
