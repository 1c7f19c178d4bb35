//! Examines a relay: does a tunnel through it reach the target, and how far out of the way is it?

use std::{fmt, sync::Arc};

use fulmar::Origin;
use fulmar_net::Connection;
use http::{HeaderMap, HeaderValue, Response, StatusCode, Uri};
use serde::Serialize;

use super::{
    Probe, VERSION,
    quic::{self, millis},
    secure, trust,
    tunnel::{Target, authority},
};
use crate::{InputError, client::runtime, plain, units::rounded};

/// What a relay asks of its clients. It is never shown.
#[derive(Debug)]
pub struct Token(HeaderValue);

impl Token {
    /// `None` if it has a space, or is not ASCII.
    pub fn new(token: &str) -> Option<Self> {
        let value = HeaderValue::try_from(format!("Bearer {token}")).ok();
        let mut value = value.filter(|_| token.bytes().all(|byte| byte.is_ascii_graphic()))?;
        value.set_sensitive(true);
        Some(Self(value))
    }
}

/// What was found: it prints in plain words, and serialises as JSON.
#[derive(Debug, Default, Serialize)]
pub struct RelayFindings {
    version: u32,
    relay: String,
    target: String,
    http3: Option<Reached>,
    http3_error: Option<String>,
    token: Option<Admission>,
    /// Of the answer to the CONNECT, and the error in its `Proxy-Status`.
    status: Option<u16>,
    proxy_error: Option<String>,
    tunnel_error: Option<String>,
    /// The relay's own word on its TCP handshake with the target.
    connect_ms: Option<f64>,
    /// From the CONNECT to the end of the handshake with the target.
    tls_ms: Option<f64>,
    tls_error: Option<String>,
    direct: Option<Direct>,
    direct_error: Option<String>,
    /// What the relay adds to each round trip.
    detour_ms: Option<f64>,
}

#[derive(Debug, Serialize)]
struct Reached {
    handshake_ms: f64,
    rtt_ms: f64,
    repair: bool,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Admission {
    Taken,
    Refused,
    Missing,
    NotAskedFor,
}

#[derive(Debug, Serialize)]
struct Direct {
    connect_ms: f64,
    /// With TCP's handshake.
    tls_ms: f64,
}

impl Probe {
    /// Examines the way to the origin through `relay`. The origin is asked for nothing.
    pub fn run_through(
        &self,
        relay: &Uri,
        token: Option<&Token>,
    ) -> Result<RelayFindings, InputError> {
        let (origin, edge) = (secure(&self.url)?, secure(relay)?);
        let tls = |protocols| trust::client(self.roots.as_ref(), protocols);
        // With a ticket, the second handshake would be lighter than the first.
        let target = || {
            Ok(Target { origin: &origin, tls: tls(&[b"h2", b"http/1.1"])?, limit: self.timeout })
        };
        let (relayed, direct, quic_tls) = (target()?, target()?, tls(&[fulmar_h3::ALPN])?);
        let mut found = RelayFindings {
            version: VERSION,
            relay: authority(&edge),
            target: authority(&origin),
            ..RelayFindings::default()
        };
        runtime().map_err(InputError::new)?.block_on(async {
            match self.reach(&edge, relay, quic_tls).await {
                Ok((connection, handshake_ms)) => {
                    found.tunnel_error = found.try_tunnel(&connection, &relayed, token).await.err();
                    let stats = connection.stats();
                    let (rtt_ms, repair) = (millis(stats.min_rtt), stats.repair_agreed);
                    found.http3 = Some(Reached { handshake_ms, rtt_ms, repair });
                    quic::close(&connection).await;
                }
                Err(why) => found.http3_error = Some(why),
            }
            let address = self.look_up(origin.host(), origin.port()).await;
            match async { direct.directly(address?).await }.await.map(|times| times.map(millis)) {
                Ok([connect_ms, tls_ms]) => found.direct = Some(Direct { connect_ms, tls_ms }),
                Err(why) => found.direct_error = Some(why),
            }
        });
        found.detour_ms = found.detour();
        Ok(found)
    }

    /// A connection to the relay, and its handshake's milliseconds.
    async fn reach(
        &self,
        relay: &Origin,
        url: &Uri,
        tls: Arc<rustls::ClientConfig>,
    ) -> Result<(Connection, f64), String> {
        let address = self.look_up(relay.host(), relay.port()).await?;
        match quic::open(address, relay.host(), tls, self.timeout).await {
            Ok((connection, handshake)) => Ok((connection, millis(handshake))),
            Err(failure) if failure.heard => Err(failure.cause),
            Err(failure) => Err(match self.over_tcp(url).await {
                Ok(_) => {
                    format!("{}; it answers over TCP, so UDP is blocked or off", failure.cause)
                }
                Err(error) => format!("{}; and over TCP: {error}", failure.cause),
            }),
        }
    }
}

/// The value of the first parameter of that name in a list field, as `error` in `a; error=b`.
fn parameter<'a>(headers: &'a HeaderMap, field: &str, member: &str, name: &str) -> Option<&'a str> {
    let lines = headers.get_all(field).into_iter().filter_map(|line| line.to_str().ok());
    let members = lines.flat_map(|line| line.split(',')).map(str::trim);
    let parameters = members.filter(|it| it.starts_with(member)).flat_map(|it| it.split(';'));
    parameters.filter_map(|it| it.trim().split_once('=')).find(|it| it.0 == name).map(|it| it.1)
}

/// A refusal in words. The errors are those of RFC 9209 §2.3.
fn refusal(status: u16, error: Option<&str>) -> String {
    let why = match (status, error.unwrap_or_default()) {
        (407, _) => "it wants a valid token",
        (405 | 501, _) => "it is no relay; a Fulmar edge needs --relay HOST:PORT",
        (403, "" | "http_request_denied") => "it doesn't list that host and port",
        (_, "http_request_error") => "it doesn't take that for a host and port",
        (_, "dns_error") => "it can't look the name up",
        (_, "dns_timeout") => "its lookup of the name took too long",
        (_, "destination_ip_prohibited") => {
            "the name leads to a private address, or its own, which it must list to allow"
        }
        (_, "destination_ip_unroutable") => "it has no route to the target",
        (_, "connection_refused") => "the target refused its connection",
        (_, "connection_timeout") => "the target didn't answer it in time",
        (_, "connection_limit_reached") => "it has as many tunnels as it allows",
        (_, "destination_unavailable") => "it can't connect to the target",
        (_, "") => "it gives no reason",
        (_, other) => other,
    };
    format!("refused with status {status}: {why}")
}

impl RelayFindings {
    /// Whether a tunnel carried a whole handshake.
    pub fn works(&self) -> bool {
        self.tls_ms.is_some()
    }

    async fn try_tunnel(
        &mut self,
        relay: &Connection,
        target: &Target<'_>,
        token: Option<&Token>,
    ) -> Result<(), String> {
        let attempt = target.through(relay, token.map(|token| &token.0)).await?;
        let (status, headers) = (attempt.answer.status().as_u16(), attempt.answer.headers());
        let wants_token =
            |it: &Response<()>| it.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED;
        self.token = match (wants_token(&attempt.answer), token) {
            (true, Some(_)) => Some(Admission::Refused),
            (true, None) => Some(Admission::Missing),
            _ if matches!(status, 405 | 501) => None,
            (false, None) => Some(Admission::NotAskedFor),
            (false, Some(_)) => target.knock(relay).await.ok().map(|bare| {
                if wants_token(&bare) { Admission::Taken } else { Admission::NotAskedFor }
            }),
        };
        self.status = Some(status);
        self.proxy_error = parameter(headers, "proxy-status", "", "error").map(str::to_owned);
        let connect = parameter(headers, "server-timing", "connect;", "dur");
        self.connect_ms =
            connect.and_then(|ms| ms.parse().ok()).filter(|ms| (0.0..1e7).contains(ms));
        match attempt.handshake.ok_or_else(|| refusal(status, self.proxy_error.as_deref()))? {
            Ok(time) => self.tls_ms = Some(millis(time)),
            Err(why) => self.tls_error = Some(why),
        }
        Ok(())
    }

    fn detour(&self) -> Option<f64> {
        let relayed = self.http3.as_ref()?.rtt_ms + self.connect_ms?;
        Some(rounded(relayed - self.direct.as_ref()?.connect_ms))
    }

    fn lines(&self) -> [(&'static str, Option<String>); 6] {
        let http3 = self.http3.as_ref().map(|Reached { handshake_ms, rtt_ms, repair }| {
            let repair = if *repair { "agreed" } else { "not offered" };
            format!("handshake in {handshake_ms:.1} ms; RTT {rtt_ms:.1} ms; repair {repair}")
        });
        let token = self.token.map(|admission| match admission {
            Admission::Taken => "taken",
            Admission::Refused => "not taken",
            Admission::Missing => "needed; give --relay-token",
            Admission::NotAskedFor => "none is asked for, so anyone may use the relay",
        });
        let tunnel = self.status.map(|_| match self.connect_ms {
            Some(ms) => format!("open; the relay reached the target in {ms:.1} ms"),
            None => "open".to_owned(),
        });
        let tls = self.tls_ms.map(|ms| format!("handshake in {ms:.1} ms from the CONNECT"));
        let direct = self.direct.as_ref().map(|Direct { connect_ms, tls_ms }| {
            format!("handshake with TLS in {tls_ms:.1} ms; RTT {connect_ms:.1} ms")
        });
        [
            ("HTTP/3", self.http3_error.clone().or(http3)),
            ("Token", token.map(str::to_owned)),
            ("Tunnel", self.tunnel_error.clone().or(tunnel)),
            ("TLS inside", self.tls_error.clone().or(tls)),
            ("Direct", self.direct_error.clone().or(direct)),
            ("Detour", self.detour_ms.map(|ms| format!("{ms:+.1} ms on each round trip"))),
        ]
    }
}

impl fmt::Display for RelayFindings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { relay, target, .. } = self;
        match (&self.http3, &self.tunnel_error, self.works()) {
            (None, ..) => writeln!(f, "{relay} could not be reached over HTTP/3.\n"),
            (_, Some(_), _) => writeln!(f, "{relay} opens no tunnel to {target}.\n"),
            (.., false) => {
                writeln!(f, "{relay} opens a tunnel to {target}, but TLS fails in it.\n")
            }
            (.., true) => writeln!(f, "{relay} relays to {target}, and it works from here.\n"),
        }?;
        let mut lines = self.lines().into_iter().filter_map(|(name, text)| Some((name, text?)));
        lines.try_for_each(|(name, text)| writeln!(f, "{name:<15} {}", plain(&text)))
    }
}
