//! A host's routes, checked and ready to serve.

use std::collections::BTreeMap;
use std::sync::Arc;

use fulmar_cache::Sharing;

use crate::config;
use crate::error::Error;
use crate::files::Root;
use crate::metrics::Requests;
use crate::path::{self, Path};
use crate::proxy::Upstream;

pub(crate) struct Route {
    prefix: Vec<Vec<u8>>,
    /// How many leading segments the target doesn't see.
    pub(crate) skip: usize,
    pub(crate) target: Target,
    pub(crate) compress: Option<bool>,
    pub(crate) requests: Arc<Requests>,
}

pub(crate) enum Target {
    Files(Root),
    Proxy(Arc<Upstream>),
    Cached(Arc<Upstream>, Sharing),
}

impl Route {
    pub(crate) fn matches(&self, path: &Path<'_>) -> bool {
        path.starts_with(&self.prefix)
    }
}

/// Longest first. `series` gives the metrics of the route with a path.
pub(crate) fn routes_of(
    host: &config::Host,
    series: impl Fn(&str) -> Requests,
    upstreams: &mut BTreeMap<String, Arc<Upstream>>,
) -> Result<Vec<Route>, Error> {
    let mut routes = Vec::new();
    for route in &host.routes {
        let made = route_of(
            route,
            series(if route.path.is_empty() { "/" } else { &route.path }),
            upstreams,
        )
        .map_err(|error| match route.path.as_str() {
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
    Ok(routes)
}

fn route_of(
    route: &config::Route,
    requests: Requests,
    upstreams: &mut BTreeMap<String, Arc<Upstream>>,
) -> Result<Route, Error> {
    let prefix = path::prefix(&route.path)?;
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
    let of_the_cache = [
        ("default_ttl", !route.default_ttl.0.is_zero()),
        ("share_across", !route.share_across.is_empty()),
        ("client_refresh", route.client_refresh),
    ];
    if let Some((key, _)) = of_the_cache.iter().find(|(_, set)| *set && !route.cache) {
        return Err(Error::config(format_args!("{key} needs cache = true")));
    }
    let skip = if route.strip_prefix { prefix.len() } else { 0 };
    Ok(Route { skip, prefix, target, compress: route.compress, requests: requests.into() })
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
    let across = names.collect::<Result<Vec<_>, _>>()?;
    Ok(Sharing::new(route.default_ttl.0, &across).client_refresh(route.client_refresh))
}
