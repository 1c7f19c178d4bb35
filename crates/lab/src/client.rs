//! The client of a live trial: the `fulmar` library, following a plan.
//!
//! Over a link it is a process of its own, so that its CPU and memory can be measured. It reads an
//! [`Errand`] as one line of JSON, and answers with a [`Report`].

use std::{
    io::{self, Write},
    net::SocketAddrV4,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use fulmar::{Builder, Client, ErrorKind, Metered, Mode, Options, Relay};
use serde::{Deserialize, Serialize};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    Roots,
    experiment::{Contender, Experiment, Paths, Protocol, Start, Target},
    measure::Observed,
    path::DEVICES,
    run::{Job, Outcome},
    tls::{CHAIN_ROOT, RELAY_NAME},
    units::Time,
    workload::{Check, Exchange, Fetch, Host, Plan, Script},
};

/// The pause after a warm-up, in which its tickets arrive and its packets leave the link.
pub(crate) const SETTLE: Duration = Duration::from_secs(2);
/// Unused connections are kept for this long: the library's default.
const IDLE: Duration = Duration::from_secs(35);

pub(crate) fn timed_out(limit: Duration) -> String {
    format!("timed out after {}", Time(limit))
}

fn mode(protocol: Protocol) -> Mode {
    match protocol {
        Protocol::H2 => Mode::TcpOnly,
        Protocol::H3 => Mode::Http3Only,
        Protocol::Auto => Mode::Http3,
    }
}

fn in_words(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Dns => "its host name has no address",
        ErrorKind::Connect => "its server refused the connection, or can't be reached",
        ErrorKind::ConnectTimeout => "its server never answered the handshake",
        ErrorKind::Certificate => "its server's certificate is not trusted",
        other => other.as_str(),
    }
}

/// Where the lab's servers are.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Servers {
    pub(crate) own: SocketAddrV4,
    /// The ordinary server of the hosts that the contender leaves.
    pub(crate) others: Option<SocketAddrV4>,
    pub(crate) relay: Option<SocketAddrV4>,
}

impl Servers {
    pub(crate) fn of(&self, host: Host) -> SocketAddrV4 {
        self.others.filter(|_| host.foreign).unwrap_or(self.own)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Destination {
    /// Every request goes to the lab's servers.
    Lab(Servers),
    /// Each URL goes where it says, trusting these certificates or else the system's.
    Real(Option<Roots>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Errand {
    pub(crate) contender: Contender,
    pub(crate) plan: Plan,
    pub(crate) destination: Destination,
    /// A wait before the plan starts.
    pub(crate) delay: Duration,
    pub(crate) timeout: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) started: SystemTime,
    pub(crate) exchanges: Vec<Exchange>,
    pub(crate) received: u64,
    pub(crate) repairs: Vec<(Duration, u64)>,
}

impl Report {
    /// From a client that tells only of whole requests.
    pub(crate) fn new(started: SystemTime, exchanges: Vec<Exchange>) -> Self {
        let received = exchanges.iter().map(|exchange| exchange.down).sum();
        Self { started, exchanges, received, repairs: Vec::new() }
    }
}

/// The whole life of a client process. It stays until its input closes, so that it can be measured.
pub fn serve_errand() -> io::Result<()> {
    let mut lines = io::stdin().lines();
    let errand: Errand = serde_json::from_str(&lines.next().ok_or(io::ErrorKind::UnexpectedEof)??)?;
    let report = runtime()?.block_on(errand.run());
    writeln!(io::stdout(), "{}", serde_json::to_string(&report)?)?;
    lines.next().transpose().map(drop)
}

/// A trial over the machine's own network, in this process.
pub(crate) fn real_trial(experiment: &Experiment, job: &Job<'_>, stop: &AtomicBool) -> Outcome {
    let roots = if let Target::Real(roots) = &experiment.target { roots.clone() } else { None };
    let errand = Errand {
        contender: job.contender.clone(),
        plan: job.cell.workload.plan.clone(),
        destination: Destination::Real(roots),
        delay: Duration::ZERO,
        timeout: experiment.timeout,
    };
    let stopped = async {
        while !stop.load(Relaxed) {
            sleep(Duration::from_millis(100)).await;
        }
        Err("interrupted".to_owned())
    };
    let Report { exchanges, repairs, .. } =
        runtime().map_err(|error| error.to_string())?.block_on(async {
            tokio::select! { report = errand.run() => report, stopped = stopped => stopped }
        })?;
    Ok(Observed { exchanges, repairs, ..Observed::default() })
}

pub(crate) fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

impl Errand {
    async fn run(&self) -> Result<Report, String> {
        let client = self.client()?;
        let late = |_| timed_out(self.timeout);
        if self.contender.start != Start::Cold {
            let mut warm_ups = JoinSet::new();
            for host in self.plan.hosts() {
                let warm_up = Fetch { host, url: self.plan.fetch(0).url, ..Fetch::warm_up() };
                warm_ups.spawn(self.fetch(&client, warm_up, Instant::now(), Arc::default())?);
            }
            for ended in timeout(self.timeout, warm_ups.join_all()).await.map_err(late)? {
                ended?;
            }
            sleep(SETTLE).await;
            if self.contender.start == Start::Resumed {
                client.retire_connections();
            }
        }
        if !self.delay.is_zero() {
            sleep(self.delay).await;
        }
        let report = timeout(self.timeout, self.follow_plan(&client)).await.map_err(late)?;
        client.close().await;
        report
    }

    fn client(&self) -> Result<Client, String> {
        let mode = mode(self.contender.protocol);
        // The trial's timeout is the only one, and a body is measured as it is sent.
        let options = Options::default().stall_timeout(None).max_redirects(0).gzip(false);
        let builder = Client::builder().mode(mode).transport(self.contender.transport());
        let builder = builder.connect_timeout(2 * self.timeout).defaults(options);
        let builder = match &self.destination {
            Destination::Lab(servers) => self.in_lab(builder, servers),
            Destination::Real(Some(roots)) => roots.trusted_by(builder),
            Destination::Real(None) => builder,
        };
        builder.build().map_err(|error| error.to_string())
    }

    /// Tells the client where each host is, and how to reach it.
    fn in_lab(&self, mut builder: Builder, servers: &Servers) -> Builder {
        let hosts = self.plan.hosts();
        for &host in &hosts {
            let (name, at) = (host.name(), servers.of(host));
            builder = (builder.resolve(&name, at.port(), (*at.ip()).into())).origin_mode(
                &name,
                at.port(),
                mode(self.contender.protocol_to(host)),
            );
        }
        if let Some(at) = servers.relay {
            let relay = Relay::new(&format!("https://{RELAY_NAME}:{}", at.port()));
            let relayed = hosts.iter().filter(|&&host| self.contender.relays(host));
            builder = (builder.resolve(RELAY_NAME, at.port(), (*at.ip()).into()))
                .relay(relayed.fold(relay, |relay, host| relay.host(&host.name())));
        }
        let [first, second] = DEVICES;
        if let Some(mode) = self.contender.multipath.mode() {
            builder = builder.interface(first).multipath(Metered::named(second, mode, u64::MAX));
        } else if self.contender.multipath == Paths::SecondOnly {
            builder = builder.interface(second);
        }
        // A host keeps its connection, however many others there are.
        builder
            .idle_connections(IDLE, 16 + 2 * hosts.len())
            .root_certificates(CHAIN_ROOT.as_bytes())
    }

    async fn follow_plan(&self, client: &Client) -> Result<Report, String> {
        let (started, start) = (SystemTime::now(), Instant::now());
        let (mut script, mut running, mut repairs) =
            (Script::new(&self.plan), JoinSet::new(), Vec::new());
        let (mut last_end, received) = (Duration::ZERO, Arc::new(AtomicU64::new(0)));
        while !script.is_over(start.elapsed()) {
            while let Some(fetch) = script.poll(start.elapsed()) {
                running.spawn(self.fetch(client, fetch, start, received.clone())?);
            }
            let wake = script.wake().unwrap_or(self.timeout).saturating_sub(start.elapsed());
            let (index, exchange, recovered) = tokio::select! {
                Some(ended) = running.join_next() => ended.map_err(|error| error.to_string())??,
                () = sleep(wake) => continue,
            };
            // Requests that overlap report the same packets, so each adds only what those before
            // it can't have counted.
            let seen = repairs.iter().rev().take_while(|&&(time, _)| time > exchange.start);
            let new = recovered.saturating_sub(seen.map(|&(_, count)| count).sum());
            last_end = last_end.max(exchange.end);
            repairs.extend((new > 0).then_some((last_end, new)));
            script.finish(index, Exchange { end: last_end, ..exchange });
            if self.plan.fresh_connections() {
                client.retire_connections();
            }
        }
        Ok(Report {
            started,
            exchanges: script.into_exchanges(),
            received: received.load(Relaxed),
            repairs,
        })
    }

    /// Gives the request's index, its times from `origin`, and the packets rebuilt while it ran.
    /// Its body is added to `received` as it arrives.
    fn fetch(
        &self,
        client: &Client,
        fetch: Fetch,
        origin: Instant,
        received: Arc<AtomicU64>,
    ) -> Result<impl Future<Output = Result<(usize, Exchange, u64), String>> + use<>, String> {
        let request = match (&self.destination, &fetch.url) {
            (Destination::Lab(servers), _) => {
                fetch.request(&format!("{}:{}", fetch.host.name(), servers.of(fetch.host).port()))
            }
            (Destination::Real(_), url) => {
                http::Request::get(url.as_deref().unwrap_or_default()).body(())
            }
        };
        let body = fetch
            .upload
            .map_or_else(fulmar::Body::empty, |body| fulmar::Body::stream(body.stream()));
        let (client, request) =
            (client.clone(), request.map_err(|error| error.to_string())?.map(|()| body));
        Ok(async move {
            // A real URL's query may hold a secret, and the library's message may quote the URL.
            let number = fetch.index + 1;
            let explain = |error: fulmar::Error| match fetch.url {
                Some(_) => format!("URL {number}: {}", in_words(error.kind())),
                None => error.to_string(),
            };
            let start = origin.elapsed();
            let mut response = client.send(request).await.map_err(explain)?;
            let first_byte = origin.elapsed();
            if response.status().as_u16() >= 400 {
                let status = response.status();
                let why =
                    if status == 502 { ", so its origin is down or out of reach" } else { "" };
                return Err(format!("request {number} got status {status}{why}"));
            }
            let (mut check, mut down) =
                (fetch.url.is_none().then(|| Check::new(fetch.response)), 0);
            while let Some(chunk) = response.body_mut().chunk().await.map_err(explain)? {
                check.as_mut().map_or(Ok(()), |check| check.feed(&chunk))?;
                down += chunk.len() as u64;
                received.fetch_add(chunk.len() as u64, Relaxed);
            }
            check.as_ref().map_or(Ok(()), Check::finish)?;
            let record = response.body().record();
            let (up, http3) = (
                fetch.upload.map_or(0, |body| body.len),
                record.protocol == Some(fulmar::Protocol::Http3) || record.relayed,
            );
            let exchange = Exchange {
                index: fetch.index,
                start,
                first_byte,
                end: origin.elapsed(),
                down,
                up,
                http3,
            };
            Ok((fetch.index, exchange, record.packets_recovered))
        })
    }
}
