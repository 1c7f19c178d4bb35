//! `fulmar get`.

mod args;
mod output;
mod transfer;
mod upload;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fulmar::http::{HeaderMap, HeaderValue, Method, header};
use fulmar::{Builder, Client, Metered, Mode, Multipath, Options, Relay};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

pub(crate) use self::args::{Args, Url, fixed_address, url};
use self::output::{Print, Printer, Sink};
use self::transfer::{Fetched, Job};
use self::upload::Upload;
use crate::failure::Failure;

/// For `--cacert` and `--policy`. A system's whole bundle of roots is about 250 KB.
const MAX_FILE: u64 = 8 << 20;

/// Bodies that may be ahead of the one being printed. Each can hold a file open, and macOS allows 256.
const MAX_SPOOLS: usize = 200;

pub(crate) fn run(args: Args) -> Result<ExitCode, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime =
        runtime.map_err(|error| Failure::runtime(format_args!("cannot start: {error}")))?;
    let printer = Printer::new();
    let outcome = runtime.block_on(async {
        let job = Arc::new(prepare(&args)?);
        let mut transfers = JoinSet::new();
        let outcome = tokio::select! {
            all_fetched = fetch_all(&args, &job, &mut transfers, &printer.queue) => Ok(all_fetched),
            () = printer.queue.closed() => Ok(false),
            () = interrupted() => Err(Failure::runtime("interrupted")),
        };
        // This removes the files that are not whole.
        transfers.shutdown().await;
        job.bar.finish_and_clear();
        job.client.close().await;
        outcome
    });
    // A name lookup that nobody waits for may never return.
    runtime.shutdown_background();
    let all_fetched = outcome?;
    printer.finish().map_err(|error| {
        Failure::runtime(format_args!("cannot write to standard output: {error}"))
    })?;
    Ok(if all_fetched { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Checks every flag and file before anything is sent.
fn prepare(args: &Args) -> Result<Job, Failure> {
    let cleartext = args.urls.iter().find(|url| url.uri.scheme_str() == Some("http"));
    if let Some(url) = cleartext.filter(|_| args.mode() == Mode::Http3Only) {
        return Err(Failure::usage(format_args!("{}: HTTP/3 needs an https:// URL", url.text)));
    }
    let upload = Upload::new(args.data_binary.as_deref(), args.urls.len())?;
    let client = client(args)?;
    if let Some(dir) = &args.output_dir {
        make_dir("--output-dir", dir)?;
    }
    let has_body = args.data_binary.is_some();
    Ok(Job {
        client,
        method: args.method.clone().unwrap_or(if has_body { Method::POST } else { Method::GET }),
        headers: headers(args),
        upload,
        output_dir: args.output_dir.clone(),
        fresh_connections: args.fresh_connections,
        bar: progress_bar(args),
        epoch: Instant::now(),
    })
}

fn client(args: &Args) -> Result<Client, Failure> {
    let limit = |flag: Option<Duration>| flag.filter(|limit| !limit.is_zero());
    let redirects = if args.location { 20 } else { 0 };
    let mut options = Options::default().max_redirects(redirects).gzip(args.compressed);
    if args.max_time.is_some() {
        options = options.timeout(limit(args.max_time)).stall_timeout(None);
    }
    let mut builder = Client::builder()
        .mode(args.mode())
        .edges_only(args.edges_only)
        .defaults(options)
        .on_warning(warn);
    // A second more, so that it is --max-time that is seen to run out.
    let whole = limit(args.max_time).map(|limit| limit.saturating_add(Duration::from_secs(1)));
    if let Some(limit) = limit(args.connect_timeout).or(whole) {
        builder = builder.connect_timeout(limit);
    }
    for (origin, addresses) in &args.resolve {
        for &address in addresses {
            builder = builder.resolve(origin.host(), origin.port(), address);
        }
    }
    if let Some(url) = &args.relay {
        builder = builder.relay(relay(url, args)?);
    }
    builder = interfaces(builder, args)?;
    if let Some(dir) = &args.state_dir {
        builder = builder.state_dir(dir);
    }
    if let Some(path) = &args.records {
        let file = File::options().append(true).create(true).open(path);
        builder = builder.record_lines(file.map_err(|error| bad_file("--records", path, error))?);
    }
    if let Some(dir) = &args.qlog_dir {
        make_dir("--qlog-dir", dir)?;
        builder = builder.qlog_dir(dir);
    } else {
        builder = from_environment(builder, "QLOGDIR", Builder::qlog_dir);
    }
    builder = from_environment(builder, "SSLKEYLOGFILE", Builder::key_log);
    // Every other argument has been checked, so the roots are all that `build` can refuse.
    let client = match &args.cacert {
        Some(path) => {
            let built = builder.root_certificates(&read("--cacert", path)?).build();
            built.map_err(|error| bad_file("--cacert", path, error))?
        }
        None => builder.build().map_err(Failure::runtime)?,
    };
    if let Some(path) = &args.policy {
        client
            .set_policy(&read("--policy", path)?)
            .map_err(|error| bad_file("--policy", path, error))?;
    }
    client.set_data_saver(args.data_saver);
    Ok(client)
}

fn interfaces(builder: Builder, args: &Args) -> Result<Builder, Failure> {
    for name in &args.interface {
        let checked = fulmar_net::Named(name.clone()).check();
        checked.map_err(|error| Failure::usage(format_args!("--{error}")))?;
    }
    let plain = args.multipath.is_none() && args.metered_budget.is_none();
    match &args.interface[..] {
        [] if plain => Ok(builder),
        [only] if plain => Ok(builder.interface(only)),
        [first, second] if first == second => {
            Err(Failure::usage(format_args!("--interface {first} is given twice; name two links")))
        }
        [first, second] => {
            let mode = args.multipath.unwrap_or(Multipath::Handover);
            let budget = args.metered_budget.map_or(u64::MAX, |size| size.0);
            Ok(builder.interface(first).multipath(Metered::named(second, mode, budget)))
        }
        [] | [_] => Err(Failure::usage("--multipath and --metered-budget need --interface twice")),
        _ => Err(Failure::usage("--interface may be given at most twice")),
    }
}

fn relay(url: &str, args: &Args) -> Result<Relay, Failure> {
    let mut relay = args.relay_host.iter().fold(Relay::new(url), |relay, host| relay.host(host));
    if let Some(token) = &args.relay_token {
        relay = relay.token(&relay_token(token)?);
    }
    let checked = Client::builder().relay(relay.clone()).build();
    checked.map(|_| relay).map_err(|error| Failure::usage(format_args!("--relay: {error}")))
}

/// A file may be the edge's own `token_file`, whose first token is taken.
pub(crate) fn relay_token(argument: &str) -> Result<String, Failure> {
    let Some(path) = argument.strip_prefix('@').map(Path::new) else { return Ok(argument.into()) };
    let text = String::from_utf8_lossy(&read("--relay-token", path)?).into_owned();
    let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let token = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
    token.map(str::to_owned).ok_or_else(|| bad_file("--relay-token", path, "it holds no token"))
}

/// A variable may have been set for another program, so a bad path in it only costs a warning.
fn from_environment(builder: Builder, name: &str, set: fn(Builder, PathBuf) -> Builder) -> Builder {
    let Some(path) = std::env::var_os(name).filter(|path| !path.is_empty()) else { return builder };
    match set(Client::builder(), path.clone().into()).build() {
        Ok(_) => set(builder, path.into()),
        Err(error) => {
            warn(&format!("ignoring {name}: {error}"));
            builder
        }
    }
}

fn warn(line: &str) {
    Failure::runtime(format_args!("warning: {line}")).report();
}

fn headers(args: &Args) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in &args.headers {
        value.clone().map(|value| headers.append(name, value));
    }
    let form = args.data_binary.as_ref().map(|_| "application/x-www-form-urlencoded");
    for (name, value) in [
        (header::USER_AGENT, Some(concat!("fulmar/", env!("CARGO_PKG_VERSION")))),
        (header::ACCEPT, Some("*/*")),
        (header::CONTENT_TYPE, form),
    ] {
        if let Some(value) = value.filter(|_| args.headers.iter().all(|(given, _)| *given != name))
        {
            headers.insert(name, HeaderValue::from_static(value));
        }
    }
    headers
}

/// Shown on a terminal, unless the output goes there too.
fn progress_bar(args: &Args) -> ProgressBar {
    let prints = args.json || args.output_dir.is_none();
    if !io::stderr().is_terminal() || (prints && io::stdout().is_terminal()) {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(
        "{wide_bar} {decimal_bytes} at {decimal_bytes_per_sec}, {msg}",
    );
    let bar = ProgressBar::new(0).with_style(style.expect("the template is valid"));
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

/// Returns whether every URL was fetched.
async fn fetch_all(
    args: &Args,
    job: &Arc<Job>,
    transfers: &mut JoinSet<(usize, Result<Fetched, String>)>,
    stdout: &mpsc::Sender<Print>,
) -> bool {
    let mut urls = args.urls.iter().cloned().enumerate();
    let (mut all_fetched, mut turn, mut ended) = (true, 0, BTreeMap::new());
    loop {
        job.bar.set_message(format!("{} of {} URLs", turn + ended.len(), args.urls.len()));
        let spooling = !args.json && args.output_dir.is_none();
        let room = usize::from(args.parallel) - transfers.len();
        let room = if spooling {
            room.min(MAX_SPOOLS.saturating_sub(ended.len() + transfers.len()))
        } else {
            room
        };
        for (index, url) in urls.by_ref().take(room) {
            let sink = match index == turn {
                _ if args.json => Sink::Nowhere,
                true => Sink::Stdout(stdout.clone()),
                false => Sink::spool(),
            };
            let job = job.clone();
            transfers.spawn(async move { (index, job.fetch(&url, sink).await) });
        }
        let Some(joined) = transfers.join_next().await else { return all_fetched };
        let (index, outcome) =
            joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        let url = &args.urls[index].text;
        let mut prints = Vec::new();
        if args.json {
            prints.push(Print::Bytes(json_line(url, &outcome).into()));
        }
        if let Err(error) = outcome.as_ref().map_err(|error| format!("{url}: {error}")) {
            all_fetched = false;
            if !stdout.is_closed() {
                job.bar.suspend(|| Failure::runtime(error).report());
            }
        }
        ended.insert(index, outcome.ok().and_then(|fetched| fetched.unprinted));
        while let Some(unprinted) = ended.remove(&turn) {
            prints.extend(unprinted.map(Print::Spool));
            turn += 1;
        }
        for print in prints {
            all_fetched &= stdout.send(print).await.is_ok();
        }
    }
}

fn json_line(url: &str, outcome: &Result<Fetched, String>) -> String {
    #[derive(Serialize)]
    struct Line<'a> {
        url: &'a str,
        #[serde(flatten)]
        fetched: Option<&'a Fetched>,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<&'a String>,
    }
    let line = Line { url, fetched: outcome.as_ref().ok(), error: outcome.as_ref().err() };
    serde_json::to_string(&line).expect("every key is a string") + "\n"
}

async fn interrupted() {
    match (signal(SignalKind::interrupt()), signal(SignalKind::terminate())) {
        (Ok(mut interrupt), Ok(mut terminate)) => tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        },
        // The signal then ends the process in the usual way.
        _ => std::future::pending().await,
    }
}

fn read(flag: &str, path: &Path) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes));
    match read.map_err(|error| bad_file(flag, path, error))? as u64 {
        ..=MAX_FILE => Ok(bytes),
        _ => Err(bad_file(flag, path, "it is larger than 8 MiB")),
    }
}

fn make_dir(flag: &str, dir: &Path) -> Result<(), Failure> {
    fs::create_dir_all(dir).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => bad_file(flag, dir, "it is not a folder"),
        _ => bad_file(flag, dir, error),
    })
}

fn bad_file(flag: &str, path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::usage(format_args!("{flag} {}: {cause}", path.display()))
}
