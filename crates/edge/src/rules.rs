//! The operator's rules for header fields.

use http::header::{CACHE_CONTROL, ORIGIN, SET_COOKIE, VARY};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Response};

use crate::asker::Asker;
use crate::error::Error;
use crate::path::{self, Path};
use crate::{config, names};

/// They frame or route a message, so only the edge may write them.
const RESERVED: [&str; 9] = [
    "connection",
    "content-length",
    "host",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub(crate) struct Rules(Vec<Rule>);

struct Rule {
    hosts: Vec<String>,
    prefix: Vec<Vec<u8>>,
    /// Each with its dot.
    endings: Vec<String>,
    origins: Vec<String>,
    request: Edits,
    response: Edits,
}

/// A field with no value is removed.
type Edits = Vec<(HeaderName, Option<Value>)>;

enum Value {
    Fixed(HeaderValue),
    Client,
    RequestId,
    Origin,
}

/// The rules for one request.
#[derive(Default)]
pub(crate) struct Matched<'a> {
    rules: Vec<&'a Rule>,
    origin: Option<HeaderValue>,
    /// Another `Origin` could have matched others.
    varies: bool,
}

impl Rules {
    pub(crate) fn new(rules: &[config::Headers]) -> Result<Self, Error> {
        let made = rules.iter().zip(1..).map(|(rule, number)| {
            Rule::new(rule)
                .map_err(|error| error.within(format_args!("[[headers]] number {number}")))
        });
        made.collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn find(&self, host: &str, path: &Path<'_>, request: &HeaderMap) -> Matched<'_> {
        let origin = request.get(ORIGIN).cloned();
        let mut rules: Vec<_> = self.0.iter().filter(|rule| rule.covers(host, path)).collect();
        let varies = rules.iter().any(|rule| !rule.origins.is_empty());
        let listed = |allowed: &String| origin.as_ref().is_some_and(|origin| origin == allowed);
        rules.retain(|rule| rule.origins.is_empty() || rule.origins.iter().any(listed));
        Matched { rules, origin, varies }
    }
}

impl Rule {
    fn new(rule: &config::Headers) -> Result<Self, Error> {
        let (request, response) = (edits(&rule.request)?, edits(&rule.response)?);
        if request.is_empty() && response.is_empty() {
            return Err(Error::config("it neither sets nor removes a field"));
        }
        let echoes = request.iter().chain(&response).any(|it| matches!(it.1, Some(Value::Origin)));
        if echoes && rule.origins.is_empty() {
            return Err(Error::config("{origin} needs a list of origins"));
        }
        if let Some(host) =
            rule.hosts.iter().find(|it| !it.parse::<Authority>().is_ok_and(|a| a.host() == *it))
        {
            return Err(Error::config(format_args!("{host:?} is not a host name without a port")));
        }
        let ending = |it: &String| format!(".{}", it.trim_start_matches(['*', '.']));
        Ok(Self {
            hosts: rule.hosts.iter().map(|name| names::plain(name)).collect(),
            prefix: path::prefix(&rule.path)?,
            endings: rule.extensions.iter().map(ending).collect(),
            origins: rule.origins.iter().map(|it| origin(it)).collect::<Result<_, _>>()?,
            request,
            response,
        })
    }

    fn covers(&self, host: &str, path: &Path<'_>) -> bool {
        let (host, last) = (names::plain(host), path.segments().last().unwrap_or_default());
        let parent = host.split_once('.').map(|(_, parent)| parent);
        let named =
            |name: &String| *name == host || parent.is_some() && name.strip_prefix("*.") == parent;
        let ends = |ending: &String| {
            last[last.len().saturating_sub(ending.len())..].eq_ignore_ascii_case(ending.as_bytes())
        };
        path.starts_with(&self.prefix)
            && (self.hosts.is_empty() || self.hosts.iter().any(named))
            && (self.endings.is_empty() || self.endings.iter().any(ends))
    }
}

fn is_personal(response: &HeaderMap) -> bool {
    let mut lines = response.get_all(CACHE_CONTROL).into_iter().flat_map(HeaderValue::to_str);
    let forbids = |line: &str| {
        ["private", "no-store"].iter().any(|it| line.to_ascii_lowercase().contains(it))
    };
    response.contains_key(SET_COOKIE) || lines.any(forbids)
}

/// As a browser writes it (RFC 6454 §6.2).
fn origin(text: &str) -> Result<String, Error> {
    let lower = text.trim_end_matches('/').to_ascii_lowercase();
    let default_port = match lower.split_once("://") {
        Some((scheme, host)) if !host.is_empty() && !host.contains(['/', '*', '?']) => {
            if scheme == "http" { ":80" } else { ":443" }
        }
        _ => {
            return Err(Error::config(format_args!(
                "{text:?} is not an origin such as \"https://example.com\""
            )));
        }
    };
    Ok(lower.trim_end_matches(default_port).to_owned())
}

fn edits(edits: &config::Edits) -> Result<Edits, Error> {
    let removed = edits.remove.iter().map(|name| (name, None));
    let all = removed.chain(edits.set.iter().map(|(name, text)| (name, Some(text))));
    all.map(|(name, text)| {
        let wrong = |why: &str| Error::config(format_args!("{name:?} {why}"));
        let field: HeaderName = name.parse().map_err(|_| wrong("is not a header's name"))?;
        if RESERVED.contains(&field.as_str()) || name.contains('*') {
            return Err(wrong("can't be changed by a rule"));
        }
        let value = text.map(|text| match &*text.trim().to_ascii_lowercase() {
            "{client}" => Ok(Value::Client),
            "{request_id}" => Ok(Value::RequestId),
            "{origin}" => Ok(Value::Origin),
            lower
                if ["{client}", "{request_id}", "{origin}"].iter().any(|it| lower.contains(it)) =>
            {
                Err(wrong("has a placeholder that is not its whole value"))
            }
            _ => text
                .trim()
                .parse()
                .map(Value::Fixed)
                .map_err(|_| wrong("has a control character in its value")),
        });
        Ok((field, value.transpose()?))
    })
    .collect()
}

impl Matched<'_> {
    pub(crate) fn edit_request(&self, headers: &mut HeaderMap, asker: &Asker) {
        for (name, value) in self.rules.iter().flat_map(|rule| &rule.request) {
            // CGI and its heirs would take this spelling for the same field.
            let plain = |name: &HeaderName| name.as_str().replace('_', "-");
            let aliases =
                headers.keys().filter(|it| it.as_str().contains('_') && plain(it) == plain(name));
            for alias in Vec::from_iter(aliases.cloned()) {
                headers.remove(alias);
            }
            self.edit(headers, name, value.as_ref(), asker);
        }
    }

    pub(crate) fn edit_response<B>(&self, response: &mut Response<B>, asker: &Asker) {
        for (name, value) in self.rules.iter().flat_map(|rule| &rule.response) {
            // A lifetime is meant for the files, and not for a 404 from before they were copied,
            // or for what an origin keeps to one user.
            let lasts = name == CACHE_CONTROL
                && matches!(value, Some(Value::Fixed(it)) if it.to_str().is_ok_and(|it| it.contains("age=")));
            if !lasts || (response.status().as_u16() < 400 && !is_personal(response.headers())) {
                self.edit(response.headers_mut(), name, value.as_ref(), asker);
            }
        }
        if self.varies {
            response.headers_mut().append(VARY, HeaderValue::from_static("origin"));
        }
    }

    fn edit(
        &self,
        headers: &mut HeaderMap,
        name: &HeaderName,
        value: Option<&Value>,
        asker: &Asker,
    ) {
        let value = value.and_then(|value| match value {
            Value::Fixed(value) => Some(value.clone()),
            Value::Client => asker.client.to_string().try_into().ok(),
            Value::RequestId => Some(asker.request_id()),
            Value::Origin => self.origin.clone(),
        });
        match value {
            Some(value) => headers.insert(name, value),
            None => headers.remove(name),
        };
    }
}
