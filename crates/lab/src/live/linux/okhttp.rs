//! OkHttp as a trial's client, through a command that takes and prints what `fulmar get` does.

use std::{
    collections::HashMap,
    env,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Stdio,
    thread,
    time::{Duration, SystemTime},
};

use serde::Deserialize;

use super::{
    child::{Child, tethered},
    servers::Site,
};
use crate::{
    client::{Errand, Report, Servers},
    experiment::Protocol,
    tls::{NAME, RELAY_NAME},
    workload::{Body, Check, Exchange, Plan},
};

pub(super) fn command() -> Option<PathBuf> {
    env::var_os("FULMAR_OKHTTP").map(PathBuf::from).filter(|path| path.is_file())
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Line {
    Failed {
        error: String,
    },
    Done {
        url: String,
        protocol: String,
        bytes: u64,
        start_ms: f64,
        end_ms: f64,
        relayed: Option<bool>,
    },
}

/// Runs the errand from this thread's namespace. The JVM's start is not part of its times.
pub(super) fn run(
    errand: &Errand,
    Servers { own: server, relay, .. }: Servers,
    site: &Site,
    give_up: impl Fn() -> bool,
) -> io::Result<Result<Report, String>> {
    let (bodies, parallel) = match &errand.plan {
        Plan::Requests { requests, parallel, fresh_connections: false }
            if requests.iter().all(|request| request.is_plain() && request.up == 0) =>
        {
            (
                (0..requests.len())
                    .map(|index| errand.plan.fetch(index).response)
                    .collect::<Vec<_>>(),
                parallel,
            )
        }
        _ => return Ok(Err("OkHttp takes only a plain list of downloads".to_owned())),
    };
    let folder = tempfile::tempdir_in(site.path(""))?;
    let (output, origin) = (folder.path().join("lines"), format!("{NAME}:{}", server.port()));
    let mut command = tethered(command().ok_or(io::ErrorKind::NotFound)?)?;
    match relay {
        // `--http3` is a hint, which would keep the origin from the relay.
        Some(relay) => command.args([
            "--relay",
            &format!("https://{RELAY_NAME}:{}", relay.port()),
            "--resolve",
            &format!("{RELAY_NAME}:{}:{}", relay.port(), relay.ip()),
        ]),
        None if errand.contender.protocol == Protocol::H2 => command.arg("--http2"),
        None => command.arg("--http3"),
    };
    command.args([
        "--json",
        "--resolve",
        &format!("{origin}:{}", server.ip()),
        "--parallel",
        &parallel.to_string(),
    ]);
    command.args(["--max-time", &errand.timeout.as_secs_f64().to_string()]);
    command.arg("--cacert").arg(site.path("root.pem")).arg("--output-dir").arg(folder.path());
    command.args(bodies.iter().map(|body| format!("https://{origin}{}", body.path())));
    let started = SystemTime::now();
    let mut client = Child::spawn(command.stdout(File::create(&output)?).stderr(Stdio::null()))?;
    while !client.has_ended() {
        if give_up() {
            return Ok(Err(crate::client::timed_out(errand.timeout)));
        }
        thread::sleep(Duration::from_millis(100));
    }
    let exchanges = check(&fs::read_to_string(output)?, &bodies, folder.path(), errand.timeout);
    Ok(exchanges.map(|exchanges| Report::new(started, exchanges)))
}

fn check(
    lines: &str,
    bodies: &[Body],
    folder: &Path,
    timeout: Duration,
) -> Result<Vec<Exchange>, String> {
    let time =
        |millis: f64| Duration::try_from_secs_f64(millis / 1e3).map_err(|error| error.to_string());
    // Of the requests for one body, the earliest is taken to end first.
    let mut unanswered = HashMap::<_, Vec<_>>::new();
    for (index, body) in bodies.iter().enumerate().rev() {
        unanswered.entry(body.path()).or_default().push(index);
    }
    let mut exchanges = Vec::new();
    for line in lines.lines() {
        match serde_json::from_str(line).map_err(|error| format!("OkHttp's output: {error}"))? {
            Line::Failed { error } => return Err(error),
            Line::Done { end_ms, .. } if time(end_ms)? > timeout => {
                return Err(crate::client::timed_out(timeout));
            }
            Line::Done { url, protocol, bytes, start_ms, end_ms, relayed } => {
                let path = &url[url.rfind('/').unwrap_or(0)..];
                let index = unanswered.get_mut(path).and_then(Vec::pop);
                // Its lines don't time the first byte.
                let (start, end) = (time(start_ms)?, time(end_ms)?);
                exchanges.push(Exchange {
                    index: index.ok_or("OkHttp fetched a URL that it wasn't given")?,
                    start,
                    first_byte: end,
                    end,
                    down: bytes,
                    up: 0,
                    http3: protocol == "h3" || relayed == Some(true),
                });
            }
        }
    }
    if exchanges.len() != bodies.len() {
        return Err(format!("OkHttp finished {} of {} requests", exchanges.len(), bodies.len()));
    }
    for &body in bodies {
        let mut check = Check::new(body);
        check
            .feed(&fs::read(folder.join(&body.path()[1..])).map_err(|error| error.to_string())?)?;
        check.finish()?;
    }
    exchanges.sort_by_key(|exchange| exchange.end);
    Ok(exchanges)
}
