//! The flags of `fulmar get`, and their checks.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use fulmar::http::{HeaderName, HeaderValue, Method, Uri};
use fulmar::{Mode, Origin};

/// Fetch URLs over HTTP/3 or TCP.
///
/// With no protocol flag, TCP is used until Alt-Svc or stored state says that HTTP/3 is there.
/// Any HTTP status is success. TLS secrets are appended to the file that SSLKEYLOGFILE names.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// What to fetch
    #[arg(required = true, value_name = "URL", value_parser = url)]
    pub(super) urls: Vec<Url>,

    /// Try HTTP/3 at once, raced against TCP, with fallback
    #[arg(long, group = "protocol")]
    http3: bool,
    /// HTTP/3, with no fallback
    #[arg(long, group = "protocol")]
    http3_only: bool,
    /// TCP only: HTTP/2, or HTTP/1.1 if the server has nothing else
    #[arg(long, group = "protocol")]
    http2: bool,

    /// Use HTTP/3 only with Fulmar edges, and TCP with other servers
    #[arg(long, conflicts_with_all = ["http3_only", "http2"])]
    pub(super) edges_only: bool,

    /// Reach origins through this edge, and directly where it refuses, fails or is slower.
    /// With --http3 or --http3-only they are reached directly
    #[arg(long, value_name = "https://HOST:PORT")]
    pub(super) relay: Option<String>,
    /// Relay only this host, or with *. those below it; repeats
    #[arg(long, value_name = "HOST", requires = "relay", default_value = "*")]
    pub(super) relay_host: Vec<String>,
    /// The relay's token, or with @ a file that holds it
    #[arg(long, value_name = "TOKEN|@FILE", requires = "relay", allow_hyphen_values = true)]
    pub(super) relay_token: Option<String>,

    /// Leave by this interface or address. Given twice, the first is preferred and the second is metered
    #[arg(long, value_name = "NAME-OR-ADDRESS")]
    pub(super) interface: Vec<String>,
    /// How to use the second interface [default: handover]
    #[arg(long, value_name = "handover|interactive|aggregate", value_parser = multipath)]
    pub(super) multipath: Option<fulmar::Multipath>,
    /// Stop using the second interface after this much, such as 20MB
    #[arg(long, value_name = "SIZE")]
    pub(super) metered_budget: Option<fulmar_lab::units::Size>,

    /// Trust the certificates in this file, in place of the system's
    #[arg(long, value_name = "FILE")]
    pub(super) cacert: Option<PathBuf>,
    /// Use these addresses for a host and port; repeats
    #[arg(long, value_name = "HOST:PORT:ADDRESS", value_parser = fixed_address)]
    pub(super) resolve: Vec<(Origin, Vec<IpAddr>)>,

    /// The method [default: GET, or POST with --data-binary]
    #[arg(short = 'X', long = "request", value_name = "METHOD", value_parser = method)]
    pub(super) method: Option<Method>,
    /// Add a header; repeats. 'Name:' removes one, and 'Name;' sends it empty
    #[arg(short = 'H', long = "header", value_name = "'NAME: VALUE'", value_parser = OsStringValueParser::new().try_map(header))]
    pub(super) headers: Vec<(HeaderName, Option<HeaderValue>)>,
    /// The body: a file, standard input with @-, or without @ the text itself
    #[arg(long, value_name = "@FILE", allow_hyphen_values = true)]
    pub(super) data_binary: Option<String>,
    /// Follow up to 20 redirects
    #[arg(short = 'L', long)]
    pub(super) location: bool,
    /// Ask for gzip, and decode it
    #[arg(long)]
    pub(super) compressed: bool,
    /// The most time for each URL; 0 means no limit
    #[arg(short = 'm', long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    pub(super) max_time: Option<Duration>,
    /// The most time for a name lookup and a handshake [default: 20, or --max-time]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    pub(super) connect_timeout: Option<Duration>,

    /// Requests in flight, on one connection per origin
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub(super) parallel: u16,
    /// A new connection for each URL, resumed where it can be
    #[arg(long)]
    pub(super) fresh_connections: bool,
    /// Send no copies and no repair, and ask the server not to
    #[arg(long)]
    pub(super) data_saver: bool,

    /// Write each body here, under its URL's last path segment
    #[arg(long, value_name = "DIR")]
    pub(super) output_dir: Option<PathBuf>,
    /// One JSON line per URL as it ends, in place of the body
    #[arg(long)]
    pub(super) json: bool,
    /// Keep what is learnt here; without it nothing is stored
    #[arg(long, value_name = "DIR")]
    pub(super) state_dir: Option<PathBuf>,
    /// Apply this policy document, and keep it in --state-dir
    #[arg(long, value_name = "FILE")]
    pub(super) policy: Option<PathBuf>,
    /// Append a JSON record of each request to this file
    #[arg(long, value_name = "FILE")]
    pub(super) records: Option<PathBuf>,
    /// Write a qlog of each HTTP/3 connection here [default: $QLOGDIR]
    #[arg(long, value_name = "DIR")]
    pub(super) qlog_dir: Option<PathBuf>,
}

impl Args {
    pub(super) fn mode(&self) -> Mode {
        match (self.http3, self.http3_only, self.http2) {
            (true, ..) => Mode::Http3,
            (_, true, _) => Mode::Http3Only,
            (.., true) => Mode::TcpOnly,
            _ => Mode::Discover,
        }
    }
}

/// A URL, as it was typed and as it is sent.
#[derive(Debug, Clone)]
pub(crate) struct Url {
    pub(super) text: String,
    pub(crate) uri: Uri,
}

/// What a browser's address bar shows unescaped is escaped here.
pub(crate) fn url(text: &str) -> Result<Url, String> {
    let bare = text.trim();
    let (_, rest) = bare.split_once("://").ok_or("it must start with https:// or http://")?;
    let tail = rest.find(['/', '?', '#']).map_or("", |start| &rest[start..]);
    let mut escaped = bare[..bare.len() - tail.len()].to_owned();
    if !escaped.is_ascii() {
        return Err("write the host name in its ASCII form (xn--...)".into());
    }
    for byte in tail.bytes() {
        match byte {
            b' ' | b'"' | b'<' | b'>' | b'`' | 0x80.. => escaped += &format!("%{byte:02X}"),
            _ => escaped.push(byte.into()),
        }
    }
    let uri: Uri = escaped.parse().map_err(|error| format!("it is not a URL ({error})"))?;
    Origin::of(&uri).map_err(|error| error.to_string())?;
    Ok(Url { text: text.to_owned(), uri })
}

pub(crate) fn fixed_address(text: &str) -> Result<(Origin, Vec<IpAddr>), String> {
    const FORM: &str = "write it as HOST:PORT:ADDRESS, such as example.com:443:127.0.0.1";
    let (host, rest) = text.trim().split_once(':').ok_or(FORM)?;
    let (port, list) = rest.split_once(':').ok_or(FORM)?;
    let port = port.parse().map_err(|_| format!("{port:?} is not a port; {FORM}"))?;
    let addresses = list.split(',').map(|address| {
        let bare = address.trim().trim_matches(['[', ']']);
        bare.parse().map_err(|_| format!("{address:?} is not an IP address"))
    });
    let origin = Origin::https(host, port).map_err(|error| error.to_string())?;
    Ok((origin, addresses.collect::<Result<_, _>>()?))
}

fn method(text: &str) -> Result<Method, &'static str> {
    match Method::from_bytes(text.as_bytes()) {
        Ok(Method::CONNECT) => Err("CONNECT is not supported"),
        Ok(method) => Ok(method),
        Err(_) => Err("a method is one word, such as GET or PUT"),
    }
}

/// A value may have any bytes, as in curl.
fn header(text: OsString) -> Result<(HeaderName, Option<HeaderValue>), String> {
    let text = text.as_encoded_bytes();
    let (name, value) = match (text.iter().position(|&byte| byte == b':'), text.strip_suffix(b";"))
    {
        (Some(colon), _) => {
            (&text[..colon], Some(text[colon + 1..].trim_ascii()).filter(|value| !value.is_empty()))
        }
        (None, Some(name)) => (name, Some(&[][..])),
        (None, None) => return Err("write it as 'Name: value'".into()),
    };
    let name = String::from_utf8_lossy(name);
    let name = name.trim().parse().map_err(|_| format!("{name:?} is not a header name"))?;
    let value = value.map(HeaderValue::from_bytes).transpose();
    Ok((name, value.map_err(|_| "a header's value can't hold a line break or control character")?))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let span = text.trim().parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    span.ok_or("give a number of seconds, such as 2.5")
}

fn multipath(name: &str) -> Result<fulmar::Multipath, &'static str> {
    use fulmar::Multipath::*;
    let mut modes = [Handover, Interactive, Aggregate].into_iter();
    let mode = modes.find(|mode| mode.as_str().eq_ignore_ascii_case(name.trim()));
    mode.ok_or("use handover, interactive or aggregate")
}
