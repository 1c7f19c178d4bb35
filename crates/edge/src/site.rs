//! One generation of the configuration, checked and ready to serve. A request keeps the one that
//! it began with, so a reload disturbs none.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use fulmar_cache::Sharing;
use rustls::ServerConfig;

use crate::config::{self, Config};
use crate::error::Error;
use crate::files::Root;
use crate::names::Names;
use crate::path::Path;
use crate::proxy::{Cache, Upstream};
use crate::tls::{self, Identities, Sessions};

pub(crate) struct Site {
    pub(crate) config: Config,
    pub(crate) quic_tls: Arc<ServerConfig>,
    pub(crate) tcp_tls: Arc<ServerConfig>,
    pub(crate) upstreams: BTreeMap<String, Arc<Upstream>>,
    pub(crate) cache: Arc<Cache>,
    sessions: Sessions,
    names: Arc<Names>,
    /// For each host, its routes, longest first.
    routes: Vec<Vec<Route>>,
}

pub(crate) struct Route {
    prefix: Vec<Vec<u8>>,
    /// How many leading segments the target doesn't see.
    pub(crate) skip: usize,
    pub(crate) target: Target,
}

pub(crate) enum Target {
    Files(Root),
    Proxy(Arc<Upstream>),
    Cached(Arc<Upstream>, Sharing),
}

impl Site {
    /// Takes over from `previous` its sessions, its cache and what it knows of origins' health.
    pub(crate) fn new(config: Config, previous: Option<&Self>) -> Result<Self, Error> {
        config.check_values()?;
        let mut upstreams = BTreeMap::new();
        for (name, settings) in &config.upstreams {
            let upstream = Upstream::new(name, settings.clone());
            let upstream =
                upstream.map_err(|error| error.within(format_args!("upstream {name}")))?;
            upstreams.insert(name.clone(), Arc::new(upstream));
        }
        let names = Arc::new(Names::new(&config.hosts)?);
        let prefer_p384 = config.transport.prefer_p384;
        let mut identities = Identities { names: names.clone(), by_host: Vec::new(), prefer_p384 };
        let mut routes = Vec::new();
        for host in &config.hosts {
            let place = |error: Error| match host.names.first() {
                Some(name) => error.within(format_args!("host {name}")),
                None => error,
            };
            identities.by_host.push(tls::identity(host).map_err(place)?);
            routes.push(routes_of(host, &mut upstreams).map_err(place)?);
        }
        for (name, upstream) in &upstreams {
            if let Some(old) = previous.and_then(|previous| previous.upstreams.get(name)) {
                upstream.inherit_health(old);
            }
        }
        let sessions = match previous {
            Some(previous) => previous.sessions.clone(),
            None => Sessions::new(config.limits.tickets)?,
        };
        let cache = match previous.filter(|previous| previous.config.cache == config.cache) {
            Some(previous) => previous.cache.clone(),
            None => Cache::new(&config.cache).into(),
        };
        let (quic_tls, tcp_tls) = sessions.serve(identities, config.transport.early_data)?;
        Ok(Self { config, quic_tls, tcp_tls, upstreams, cache, sessions, names, routes })
    }

    /// The routes of the host with this name.
    pub(crate) fn host(&self, name: &str) -> Option<&[Route]> {
        self.names.find(name).map(|place| &self.routes[place][..])
    }

    pub(crate) fn trusts(&self, address: IpAddr) -> bool {
        self.config.trusted_proxies.iter().any(|network| network.contains(address))
    }
}

impl Route {
    pub(crate) fn matches(&self, path: &Path<'_>) -> bool {
        path.starts_with(&self.prefix)
    }
}

fn routes_of(
    host: &config::Host,
    upstreams: &mut BTreeMap<String, Arc<Upstream>>,
) -> Result<Vec<Route>, Error> {
    let mut routes = Vec::new();
    for route in &host.routes {
        let made = route_of(route, upstreams).map_err(|error| match route.path.as_str() {
            "" => error,
            path => error.within(format_args!("route {path}")),
        });
        routes.push(made?);
    }
    routes.sort_by(|a: &Route, b| (b.prefix.len(), &b.prefix).cmp(&(a.prefix.len(), &a.prefix)));
    if let Some(pair) = routes.windows(2).find(|pair| pair[0].prefix == pair[1].prefix) {
        let path = String::from_utf8_lossy(&pair[0].prefix.join(&b'/')).into_owned();
        return Err(Error::config(format_args!("two routes have the path /{path}")));
    }
    if routes.is_empty() {
        return Err(Error::config("there is no [[host.route]]"));
    }
    Ok(routes)
}

fn route_of(
    route: &config::Route,
    upstreams: &mut BTreeMap<String, Arc<Upstream>>,
) -> Result<Route, Error> {
    let plain = route.path.is_empty() || route.path.starts_with('/');
    let path =
        Path::new(&route.path).ok().filter(|_| plain && !route.path.contains(['*', '?', '#']));
    let path = path.ok_or(Error::config("path must be a plain prefix that starts with /"))?;
    let prefix: Vec<_> = path.segments().map(Vec::from).collect();

    let target = match (&route.root, &route.upstream) {
        (Some(_), None) if route.cache => return Err(Error::config("cache needs an upstream")),
        (Some(root), None) => Target::Files(Root::new(root)?),
        (None, Some(name)) => {
            if !upstreams.contains_key(name) {
                if !name.contains([':', '.', '/']) {
                    return Err(Error::config(format_args!(
                        "upstream {name:?} is neither an http:// or https:// URL nor an [upstream.NAME]"
                    )));
                }
                let settings =
                    config::Upstream { origins: vec![name.clone()], ..Default::default() };
                upstreams.insert(name.clone(), Upstream::new(name, settings)?.into());
            }
            match route.cache {
                true => Target::Cached(upstreams[name].clone(), sharing_of(route)?),
                false => Target::Proxy(upstreams[name].clone()),
            }
        }
        _ => return Err(Error::config("a route needs either root or upstream")),
    };
    if !route.cache && !route.default_ttl.0.is_zero() {
        return Err(Error::config("default_ttl needs cache = true"));
    }
    if !route.cache && !route.share_across.is_empty() {
        return Err(Error::config("share_across needs cache = true"));
    }
    Ok(Route { skip: if route.strip_prefix { prefix.len() } else { 0 }, prefix, target })
}

fn sharing_of(route: &config::Route) -> Result<Sharing, Error> {
    let names = route.share_across.iter().map(|name| {
        let header = name.parse().ok().filter(|_| name == "*" || !name.contains('*'));
        header.ok_or_else(|| {
            Error::config(format_args!(
                "share_across: {name:?} is neither a header's name nor \"*\""
            ))
        })
    });
    Ok(Sharing::new(route.default_ttl.0, &names.collect::<Result<Vec<_>, _>>()?))
}
