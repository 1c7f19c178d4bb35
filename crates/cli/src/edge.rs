//! `fulmar edge`: flags, signals and messages.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::{Command, ExitCode};

use clap::ArgGroup;
use fulmar_edge::config::{Host, Route};
use fulmar_edge::{Config, Edge, Error, SelfSigned, Sockets, Start};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Failure, one_line};

/// Serves files or an origin over HTTP/3 on UDP, and HTTP/2 and 1.1 on the same TCP port.
///
/// SIGHUP reloads the configuration and certificates. SIGTERM finishes the requests in flight,
/// and then exits; an edge that starts meanwhile takes over its ports. SIGUSR2 starts one.
/// SIGUSR1 reopens the access log.
#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("content").args(["root", "upstream", "config"])))]
#[command(group(ArgGroup::new("job").required(true).multiple(true).args(["root", "upstream", "config", "relay"])))]
pub(crate) struct Args {
    /// Where to listen; may repeat. Port 0 picks a free one
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: Vec<SocketAddr>,
    /// Where to redirect plain HTTP to HTTPS; may repeat
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen_http: Vec<SocketAddr>,
    /// Takes the ports from a running edge, which then drains
    #[arg(long)]
    replace: bool,
    /// The certificate chain, in PEM
    #[arg(long, value_name = "FILE", required_unless_present_any = ["config", "self_signed"])]
    cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", required_unless_present_any = ["config", "self_signed"])]
    key: Option<PathBuf>,
    /// Makes a certificate for localhost, and writes it to FILE for clients to trust
    #[arg(long, value_name = "FILE", num_args = 0..=1, conflicts_with_all = ["cert", "key"])]
    #[arg(default_missing_value = "fulmar-self-signed.pem")]
    self_signed: Option<PathBuf>,
    /// Serves the files in this folder
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Passes requests to this origin
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// Allows CONNECT to this target, where *. stands for one or more labels; may repeat
    #[arg(long, value_name = "HOST:PORT")]
    relay: Vec<String>,
    /// Takes hosts, routes and limits from this TOML file. Other flags override it
    #[arg(long, value_name = "FILE", conflicts_with_all = ["cert", "key", "self_signed"])]
    config: Option<PathBuf>,
    /// Checks the configuration and its files, and exits
    #[arg(long)]
    check: bool,
    /// QUIC's congestion controller: goodput (the default), cubic, newreno or bbr
    #[arg(long, value_name = "NAME")]
    controller: Option<fulmar_edge::config::Congestion>,
    /// Never sends repair
    #[arg(long)]
    no_repair: bool,
    /// Never sends copies of handshakes and small flights
    #[arg(long)]
    no_copies: bool,
    /// The kernel's congestion controller for TCP [default: bbr, where allowed]
    #[arg(long, value_name = "NAME")]
    tcp_controller: Option<String>,
    /// Listens on UDP alone, and leaves the TCP port to another server
    #[arg(long)]
    no_tcp: bool,
    /// Never compresses text
    #[arg(long)]
    no_compress: bool,
    /// Serves /metrics and /healthz here, over plain HTTP
    #[arg(long, value_name = "ADDRESS:PORT")]
    admin: Option<SocketAddr>,
    /// Writes a JSON line for each request; - is standard output
    #[arg(long, value_name = "FILE")]
    access_log: Option<PathBuf>,
    /// Threads that serve connections [default: one for each core]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Config(message) => Self::usage(message),
            Error::System(message) => Self::runtime(message),
        }
    }
}

impl Args {
    fn config(&self, self_signed: Option<&SelfSigned>) -> Result<Config, Error> {
        let mut config = match &self.config {
            Some(path) => Config::load(path)?,
            None => {
                let (root, upstream) = (self.root.clone(), self.upstream.clone());
                let serves = root.is_some() || upstream.is_some();
                let host = Host {
                    names: Vec::new(),
                    cert: self.cert.clone(),
                    key: self.key.clone(),
                    self_signed: self_signed.cloned(),
                    routes: Vec::from_iter(serves.then(|| Route {
                        root,
                        upstream,
                        ..Route::default()
                    })),
                };
                Config { hosts: vec![host], ..Config::default() }
            }
        };
        if !self.listen.is_empty() {
            config.listen.clone_from(&self.listen);
        }
        if !self.listen_http.is_empty() {
            config.listen_http.clone_from(&self.listen_http);
        }
        if !self.relay.is_empty() {
            config.relay.targets.clone_from(&self.relay);
        }
        config.compress &= !self.no_compress;
        config.tcp &= !self.no_tcp;
        config.admin = self.admin.or(config.admin);
        config.access_log = self.access_log.clone().or(config.access_log);
        config.workers = self.workers.unwrap_or(config.workers);
        let transport = &mut config.transport;
        transport.controller = self.controller.as_ref().unwrap_or(&transport.controller).clone();
        transport.repair &= !self.no_repair;
        transport.copies &= !self.no_copies;
        transport.tcp_controller = self.tcp_controller.clone().or(transport.tcp_controller.take());
        Ok(config)
    }

    fn self_signed(&self) -> Result<SelfSigned, Error> {
        let listed = self.listen.iter().map(SocketAddr::ip).filter(|ip| !ip.is_unspecified());
        let local = ["localhost", "127.0.0.1", "::1"].map(String::from);
        SelfSigned::new(local.into_iter().chain(listed.map(|ip| ip.to_string())).collect())
    }
}

fn say(message: &str) {
    // A closed standard error must not stop a server.
    let _ = writeln!(std::io::stderr(), "fulmar edge: {}", one_line(message));
}

pub(crate) fn run(mut args: Args) -> Result<ExitCode, Failure> {
    let mut start = Start::default();
    (start.sockets, start.replace) = (Sockets::activated()?, args.replace);
    let self_signed = args.self_signed.as_ref().map(|_| args.self_signed()).transpose()?;
    let mut config = args.config(self_signed.as_ref())?;
    let mut successor = Successor::new(args.replace);
    if config.listen.is_empty() {
        args.listen = start.sockets.addresses();
        args.listen.retain(|&it| !config.listen_http.contains(&it) && config.admin != Some(it));
        config.listen.clone_from(&args.listen);
        successor.0.extend(args.listen.iter().map(|address| format!("--listen={address}").into()));
    }
    if config.listen.is_empty() && args.config.is_none() {
        return Err(Failure::usage("--listen ADDRESS:PORT is needed"));
    }
    if args.check {
        fulmar_edge::check(config)?;
        let _ = writeln!(std::io::stdout(), "the configuration is valid");
        return Ok(ExitCode::SUCCESS);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime =
        runtime.map_err(|error| Failure::runtime(format_args!("can't start: {error}")))?;
    let served = runtime.block_on(serve(&args, config, start, &successor, self_signed.as_ref()));
    runtime.shutdown_background();
    served
}

/// The command that starts the next edge: this one's own, with the program that has its name by then.
struct Successor(Vec<OsString>);

impl Successor {
    fn new(has_replace: bool) -> Self {
        Self(std::env::args_os().chain((!has_replace).then(|| "--replace".into())).collect())
    }

    fn start(&self) {
        if std::process::id() == 1 {
            return say("can't upgrade as process 1, whose exit would end the new edge too");
        }
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]);
        std::thread::spawn(move || match command.status() {
            Ok(status) if status.success() => {}
            Ok(status) => say(&format!("the new edge failed ({status})")),
            Err(error) => say(&format!("can't start {}: {error}", command.get_program().display())),
        });
    }
}

/// Replaces only an earlier certificate, never a key or anything else that was named by mistake.
/// This comes before the start, after which a failure could leave no edge running.
fn check_certificate_file(path: &Path) -> Result<(), Failure> {
    let lone_certificate = |text: &str| {
        text.matches("-----BEGIN").eq(["-----BEGIN"]) && text.starts_with("-----BEGIN CERTIFICATE")
    };
    let name = path.display();
    if path.exists() && !std::fs::read_to_string(path).is_ok_and(|text| lone_certificate(&text)) {
        return Err(Failure::usage(format_args!("{name} exists, and isn't a lone certificate")));
    }
    let writable = match path.exists() {
        true => File::options().append(true).open(path),
        false => {
            std::path::absolute(path).and_then(|it| tempfile::tempfile_in(it.with_file_name("")))
        }
    };
    writable.map(drop).map_err(|error| unwritable(path, &error))
}

fn unwritable(path: &Path, error: &std::io::Error) -> Failure {
    Failure::usage(format_args!("can't write {}: {error}", path.display()))
}

async fn serve(
    args: &Args,
    config: Config,
    start: Start,
    successor: &Successor,
    self_signed: Option<&SelfSigned>,
) -> Result<ExitCode, Failure> {
    let listen_for = |kind| {
        signal(kind)
            .map_err(|error| Failure::runtime(format_args!("can't handle signals: {error}")))
    };
    let mut hangup = listen_for(SignalKind::hangup())?;
    let (mut terminate, mut interrupt) =
        (listen_for(SignalKind::terminate())?, listen_for(SignalKind::interrupt())?);
    let (mut reopen, mut upgrade) =
        (listen_for(SignalKind::user_defined1())?, listen_for(SignalKind::user_defined2())?);
    let protocols = match (config.http3, config.tcp) {
        (true, true) => "HTTP/3 on UDP, HTTP/2 and 1.1 on TCP",
        (true, false) => "HTTP/3 on UDP",
        (false, true) => "HTTP/2 and 1.1 on TCP",
        (false, false) => "both HTTP/3 and TCP are off",
    };

    args.self_signed.as_deref().map(check_certificate_file).transpose()?;
    let mut edge = Edge::start_with(config, start, say)?;
    if let (Some(path), Some(certificate)) = (&args.self_signed, self_signed) {
        std::fs::write(path, certificate.pem()).map_err(|error| unwritable(path, &error))?;
        say(&format!(
            "made a certificate for localhost; trust it with --cacert {}",
            path.display()
        ));
    }
    if let Some(admin) = edge.admin_address() {
        say(&format!("admin on {admin} (/metrics, /healthz)"));
    }
    for address in edge.http_addresses() {
        say(&format!("redirecting from {address} (plain HTTP)"));
    }
    // Where systemd has not asked to be told, this does nothing.
    let _ = sd_notify::notify(&[NotifyState::MainPid(std::process::id()), NotifyState::Ready]);
    for address in edge.addresses() {
        say(&format!("listening on {address} ({protocols})"));
    }
    loop {
        tokio::select! {
            _ = hangup.recv() => match edge.reload(args.config(self_signed)) {
                Ok(()) => say("reloaded"),
                Err(error) => say(&format!("reload failed, and nothing changed: {error}")),
            },
            _ = reopen.recv() => reopen_log(&edge),
            _ = upgrade.recv() => successor.start(),
            () = edge.replaced() => break,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    say("draining; Ctrl-C stops at once");
    let mut drain = pin!(edge.drain());
    let cut = loop {
        tokio::select! {
            cut = &mut drain => break cut,
            _ = reopen.recv() => reopen_log(&edge),
            _ = interrupt.recv() => return Err(Failure::runtime("stopped before the drain had ended")),
        }
    };
    if cut > 0 {
        say(&format!("drain_timeout has passed, with {cut} connections still open"));
    }
    Ok(ExitCode::SUCCESS)
}

fn reopen_log(edge: &Edge) {
    match edge.reopen_log() {
        Ok(()) => say("reopened the access log"),
        Err(error) => say(&format!("still writing to the old file: {error}")),
    }
}
