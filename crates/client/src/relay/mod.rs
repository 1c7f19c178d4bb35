//! Reaching hosts through a relay: the setting, its tunnels, and a proxy on loopback that leads to them.

mod connection;
pub(crate) mod fuzzing;
mod hello;
mod pipe;
mod proxy;
mod seat;
mod tunnel;

use std::fmt;

use http::{HeaderValue, Uri};

pub use self::proxy::LocalProxy;
use crate::Origin;
use crate::driver::Relaying;

const MAX_TOKEN: usize = 4096;

/// An edge that carries the client's TLS to other hosts, so that the bad hop gets Fulmar's transport.
///
/// ```
/// let relay = fulmar::Relay::new("https://edge.example.com").host("*.cdn.example.net");
/// let builder = fulmar::Client::builder().relay(relay);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Relay {
    url: String,
    hosts: Vec<String>,
    token: Option<String>,
}

impl Relay {
    /// The relay at `https://HOST` or `https://HOST:PORT`. It needs at least one [`host`](Self::host).
    pub fn new(url: &str) -> Self {
        Self { url: url.trim().to_owned(), hosts: Vec::new(), token: None }
    }

    /// Adds a host to reach through it, on any port: a name, `*.` and a name for all below that, or
    /// `*` for all. There may be 1,024.
    pub fn host(mut self, pattern: &str) -> Self {
        self.hosts.push(pattern.to_owned());
        self
    }

    /// The token that the relay asks for, of up to 4,096 bytes.
    pub fn token(mut self, token: &str) -> Self {
        self.token = Some(token.trim().to_owned());
        self
    }

    pub(crate) fn check(&self) -> Result<(fulmar_route::Relay, Relaying), String> {
        let checked = || {
            let route = fulmar_route::Relay::new(origin(&self.url)?, &self.hosts)?;
            let route = route.token(self.token.as_deref().unwrap_or_default());
            let credentials = self.token.as_deref().map(credentials).transpose()?;
            Ok((route, Relaying::new(credentials, connection::run)))
        };
        checked().map_err(|fault: String| format!("bad relay: {fault}"))
    }
}

/// The URL is left out of the messages, since it may hold a secret.
fn origin(url: &str) -> Result<Origin, String> {
    const FORM: &str = "write its URL as https://HOST or https://HOST:PORT";
    let uri: Uri = url.parse().map_err(|_| FORM)?;
    let is_bare = uri.path() == "/" && uri.query().is_none() && !url.contains('@');
    if !is_bare || uri.scheme() != Some(&http::uri::Scheme::HTTPS) {
        return Err(FORM.into());
    }
    Origin::of(&uri).map_err(|error| error.to_string())
}

fn credentials(token: &str) -> Result<HeaderValue, String> {
    let fits =
        (1..=MAX_TOKEN).contains(&token.len()) && token.bytes().all(|b| b.is_ascii_graphic());
    let value = HeaderValue::from_str(&format!("Bearer {token}")).ok().filter(|_| fits);
    let mut value = value
        .ok_or_else(|| format!("a token is 1 to {MAX_TOKEN} ASCII characters, with no space"))?;
    value.set_sensitive(true);
    Ok(value)
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relay").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}
