//! Examines one origin from where this machine stands: is HTTP/3 there, and does it get through?

mod quic;
mod relay;
mod size;
mod trust;
mod tunnel;

use std::{
    fmt, io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use fulmar::{Client, ErrorKind, Mode, Options, Origin, Peer};
use http::{Request, Uri};
pub use relay::{RelayFindings, Token};
use serde::Serialize;
use tokio::{net::lookup_host, time::timeout};

use self::quic::{Http3, millis};
use crate::{InputError, Roots, client::runtime, plain};

const VERSION: u32 = 1;

/// What to examine.
#[derive(Debug)]
pub struct Probe {
    /// An https URL. It is asked for with HEAD, three times at most.
    pub url: Uri,
    /// Certificates to trust in place of the system's.
    pub roots: Option<Roots>,
    /// Addresses to use in place of a lookup.
    pub resolve: Vec<(Origin, Vec<IpAddr>)>,
    /// How long to wait for each step.
    pub timeout: Duration,
}

/// What was found: it prints in plain words, and serialises as JSON.
#[derive(Debug, Serialize)]
pub struct Findings {
    version: u32,
    origin: String,
    tcp: Option<Tcp>,
    tcp_error: Option<String>,
    #[serde(skip)]
    bad_certificate: bool,
    /// Whether an Alt-Svc header names HTTP/3. Null if TCP gave no response to tell by.
    offers_http3: Option<bool>,
    udp_address: Option<SocketAddr>,
    udp_passes: bool,
    http3: Option<Http3>,
    http3_error: Option<String>,
    /// Of the sizes from 1,200 to 1,500 in steps of 5, towards the server.
    largest_udp_payload: Option<u16>,
}

#[derive(Debug, Serialize)]
struct Tcp {
    address: Option<SocketAddr>,
    protocol: &'static str,
    status: u16,
    handshake_ms: Option<f64>,
    /// The best alternative's host, unless it is the origin's, and its port.
    #[serde(skip)]
    alternative: Option<(Option<String>, u16)>,
}

impl Probe {
    /// Examines the origin. What fails on the network is a finding, not an error.
    pub fn run(&self) -> Result<Findings, InputError> {
        let origin = secure(&self.url)?;
        let tls = trust::client(self.roots.as_ref(), &[fulmar_h3::ALPN])?;
        Ok(runtime().map_err(InputError::new)?.block_on(self.examine(&origin, tls)))
    }

    async fn examine(&self, origin: &Origin, tls: Arc<rustls::ClientConfig>) -> Findings {
        let tcp = self.over_tcp(&self.url).await;
        let alternative = tcp.as_ref().ok().map(|tcp| tcp.alternative.clone());
        let mut findings = Findings {
            version: VERSION,
            origin: origin.to_string(),
            tcp_error: tcp.as_ref().err().map(ToString::to_string),
            bad_certificate: tcp.as_ref().is_err_and(|it| it.kind() == ErrorKind::Certificate),
            tcp: tcp.ok(),
            offers_http3: alternative.as_ref().map(Option::is_some),
            udp_address: None,
            udp_passes: false,
            http3: None,
            http3_error: None,
            largest_udp_payload: None,
        };
        // Where nothing is advertised, HTTP/3 may still be on the same port.
        let (host, port) = alternative.flatten().unwrap_or((None, origin.port()));
        let known = findings.tcp.as_ref().and_then(|tcp| tcp.address).filter(|_| host.is_none());
        let server = match known {
            Some(address) => Ok(SocketAddr::new(address.ip(), port)),
            None => self.look_up(host.as_deref().unwrap_or(origin.host()), port).await,
        };
        let server = match server {
            Ok(server) => *findings.udp_address.insert(server),
            Err(error) => return Findings { http3_error: Some(error), ..findings },
        };
        match quic::examine(server, origin.host(), &self.url, tls, self.timeout).await {
            Ok(http3) => (findings.udp_passes, findings.http3) = (true, Some(http3)),
            Err(quic::Failure { heard, cause }) => {
                (findings.udp_passes, findings.http3_error) = (heard, Some(cause))
            }
        }
        // A server that has shown no sign of QUIC is not sent 240 large packets.
        if findings.udp_passes || findings.offers_http3 == Some(true) {
            let rtt = findings.http3.as_ref().map_or(250.0, |http3| http3.rtt_ms);
            let patience = Duration::from_secs_f64((2.0 * rtt + 100.0) / 1e3).min(self.timeout);
            findings.largest_udp_payload =
                size::largest_payload(server, patience).await.ok().flatten();
            findings.udp_passes |= findings.largest_udp_payload.is_some();
        }
        findings
    }

    async fn over_tcp(&self, url: &Uri) -> Result<Tcp, fulmar::Error> {
        let options = Options::default().timeout(Some(self.timeout)).max_redirects(0);
        let mut builder = Client::builder().mode(Mode::TcpOnly).defaults(options);
        builder = self.roots.iter().fold(builder, |builder, roots| roots.trusted_by(builder));
        for (origin, addresses) in &self.resolve {
            builder = addresses.iter().fold(builder, |builder, &address| {
                builder.resolve(origin.host(), origin.port(), address)
            });
        }
        let client = builder.build()?;
        let mut request = Request::new(());
        (*request.method_mut(), *request.uri_mut()) = (http::Method::HEAD, url.clone());
        let response = client.send(request).await?;
        let record = response.body().record();
        let tcp = Tcp {
            address: response.extensions().get::<Peer>().map(|peer| peer.address),
            protocol: record.protocol.map_or("", fulmar::Protocol::as_str),
            status: response.status().as_u16(),
            handshake_ms: record.handshake.map(millis),
            alternative: fulmar_route::best_alternative(response.headers()),
        };
        client.close().await;
        Ok(tcp)
    }

    async fn look_up(&self, host: &str, port: u16) -> Result<SocketAddr, String> {
        let mut fixed = self
            .resolve
            .iter()
            .filter(|(origin, _)| origin.host() == host)
            .flat_map(|(_, addresses)| addresses);
        if let Some(&address) = fixed.next() {
            return Ok(SocketAddr::new(address, port));
        }
        let found = timeout(self.timeout, lookup_host((host, port))).await;
        let found = found.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
        let mut found = found.map_err(|error| format!("{host} can't be looked up: {error}"))?;
        found.next().ok_or_else(|| format!("{host} has no address"))
    }
}

fn secure(url: &Uri) -> Result<Origin, InputError> {
    let origin = Origin::of(url).map_err(InputError::new)?;
    match origin.is_secure() {
        true => Ok(origin),
        false => Err(InputError::new("HTTP/3 needs a URL that starts with https://")),
    }
}

impl Findings {
    /// Whether a request got a response, over either protocol.
    pub fn reached(&self) -> bool {
        self.tcp.is_some() || self.http3.is_some()
    }

    fn verdict(&self) -> &'static str {
        match (self.offers_http3, self.udp_passes, &self.http3) {
            (Some(true), _, Some(_)) => "offers HTTP/3, and it works from here",
            (Some(false), _, Some(_)) => {
                "speaks HTTP/3 but sends no Alt-Svc for it, so clients need a hint or an HTTPS record"
            }
            (None, _, Some(_)) => "speaks HTTP/3, and could not be reached over TCP",
            (Some(true), false, None) => "offers HTTP/3, but UDP doesn't get through from here",
            (Some(_), true, None) => "answers over UDP, but HTTP/3 fails",
            (Some(false), false, None) => "doesn't offer HTTP/3",
            (None, _, None) if self.bad_certificate => {
                "could not be reached, for its certificate; --cacert FILE trusts one of your own"
            }
            (None, _, None) => "could not be reached",
        }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {}.\n", self.origin, self.verdict())?;
        let mut line = |name: &str, text: &str| writeln!(f, "{name:<15} {}", plain(text));
        if let Some(Tcp { protocol, status, handshake_ms, .. }) = &self.tcp {
            line(
                "TCP",
                &format!(
                    "{protocol}, status {status}; handshake with TLS in {:.1} ms",
                    handshake_ms.unwrap_or(0.0)
                ),
            )?;
        }
        self.tcp_error.iter().try_for_each(|error| line("TCP", error))?;
        if let Some(address) = self.udp_address {
            line(
                "UDP",
                &format!(
                    "{} {address}",
                    if self.udp_passes { "gets through to" } else { "no answer from" }
                ),
            )?;
        }
        self.http3_error.iter().try_for_each(|error| line("HTTP/3", error))?;
        if let Some(Http3 { status, handshake_ms, rtt_ms, zero_rtt, repair }) = self.http3 {
            line(
                "HTTP/3",
                &format!("status {status}; handshake in {handshake_ms:.1} ms; RTT {rtt_ms:.1} ms"),
            )?;
            line("0-RTT", if zero_rtt { "accepted" } else { "not accepted" })?;
            line("Repair", if repair { "agreed" } else { "not offered (it needs a Fulmar edge)" })?;
        }
        match self.largest_udp_payload {
            Some(size) => {
                line("Largest packet", &format!("{size} bytes of UDP payload reach the server"))
            }
            None if self.udp_passes => {
                line("Largest packet", "unknown: the server ignores packets of an unknown version")
            }
            None => Ok(()),
        }
    }
}
