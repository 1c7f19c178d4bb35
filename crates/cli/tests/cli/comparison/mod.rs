//! The same clients and origins through the edge, nginx and Caddy, and `fulmar get` beside curl.
//! Wherever its peers are all right, Fulmar must be. `--nocapture` shows who got what wrong.

mod case;
mod cases;
mod client;
mod command;
mod message;
mod origin;

use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::case::{Case, Manner};
use self::client::Client;
use self::message::Message;
use self::origin::Script;
use crate::edge::harness::{Edge, PATIENCE, Process, Site, eventually, free_port, tool};

const ORIGINS: [&str; 3] = ["h1", "h1s", "h2"];

/// A peer that takes longer counts as wrong, which asks less of Fulmar and so fails no test.
const PEER_PATIENCE: Duration = Duration::from_secs(2);

type Verdict = Result<(), String>;

struct Stage {
    site: Site,
    script: Arc<Script>,
    origins: Vec<SocketAddr>,
}

impl Stage {
    async fn new() -> Arc<Self> {
        let site = Site::new();
        let script = Arc::new(Script { cases: cases::all(), seen: Default::default() });
        let mut origins = Vec::new();
        for kind in ORIGINS {
            origins.push(origin::start(&site, &script, kind).await);
        }
        Arc::new(Self { site, script, origins })
    }

    fn url(&self, origin: usize) -> String {
        let scheme = if ORIGINS[origin] == "h1" { "http" } else { "https" };
        format!("{scheme}://{}", self.origins[origin])
    }

    /// One for each origin.
    fn edges(&self) -> [Edge; 3] {
        [0, 1, 2].map(|origin| {
            let ca = if ORIGINS[origin] == "h1" { "" } else { "ca = 'cert.pem'" };
            let settings =
                format!("workers = 1\n[upstream.app]\norigins = '{}'\n{ca}", self.url(origin));
            self.site.configured_edge(&settings, "upstream = 'app'")
        })
    }

    /// Set up as its manual advises for WebSockets, and with room for large messages. Its gRPC
    /// module is its way to an HTTP/2 origin.
    fn nginx(&self, program: &Path, ports: [u16; 3]) -> Process {
        let servers = [0, 1, 2].map(|origin| {
            let pass = match ORIGINS[origin] {
                "h2" => format!("grpc_pass grpcs://{}", self.origins[origin]),
                _ => format!("proxy_pass {}", self.url(origin)),
            };
            format!(
                "server {{ listen 127.0.0.1:{} ssl http2; location / {{ {pass}; }} }}",
                ports[origin]
            )
        });
        let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = kinds.map(|kind| format!("{kind}_temp_path tmp-{kind};")).concat();
        let settings = "access_log off; client_max_body_size 0; underscores_in_headers on;
            ignore_invalid_headers off; ssl_certificate cert.pem; ssl_certificate_key key.pem;
            ssl_protocols TLSv1.3; proxy_ssl_protocols TLSv1.3; grpc_ssl_protocols TLSv1.3;
            proxy_buffer_size 64k; proxy_buffers 8 64k; grpc_buffer_size 64k; proxy_http_version 1.1;
            map $http_upgrade $hop { default upgrade; '' close; }
            proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $hop;";
        let basics = "daemon off; master_process off; pid nginx.pid; events {}";
        let http = format!("http {{ {temporary} {settings} {} }}", servers.concat());
        self.site.write("nginx.conf", format!("{basics} {http}"));
        let mut command = self.site.command(program, "-e nginx.log -c nginx.conf -p");
        Process::serving(command.arg(self.site.dir.path()), ports[2])
    }

    fn caddy(&self, program: &Path, ports: [u16; 3]) -> Process {
        let servers = [0, 1, 2].map(|origin| {
            let trust = if ORIGINS[origin] == "h1" { "" } else { "tls_insecure_skip_verify" };
            let proxy = format!(
                "reverse_proxy {} {{\ntransport http {{\n{trust}\n}}\n}}",
                self.url(origin)
            );
            format!(
                "https://:{} {{\nbind 127.0.0.1\ntls cert.pem key.pem\n{proxy}\n}}\n",
                ports[origin]
            )
        });
        let options = "admin off\nauto_https off\nskip_install_trust\nocsp_stapling off";
        self.site.write("Caddyfile", format!("{{\n{options}\n}}\n{}", servers.concat()));
        let process =
            Process::serving(self.site.command(program, "run").stderr(Stdio::null()), ports[0]);
        let listens = |port| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok();
        eventually("Caddy listens", || ports.into_iter().all(listens));
        process
    }

    fn judge(&self, case: &Case, run: &str, got: Result<Message, String>) -> Verdict {
        case.judge(self.script.seen.lock().unwrap().remove(run), got)
    }
}

/// How one case went on one path.
struct Row {
    place: usize,
    path: String,
    ours: Verdict,
    peers: Vec<Verdict>,
}

/// Fulmar gets all the time that it needs where it has to be right.
fn patience(case: &Case, path: &str) -> Duration {
    if case.is_required(path) { PATIENCE } else { PEER_PATIENCE }
}

fn conclude(script: &Script, mut rows: Vec<Row>) {
    rows.sort_by_key(|row| (row.place, row.path.clone()));
    let (mut faults, mut agreed) = (Vec::new(), 0);
    for Row { place, path, ours, peers } in &rows {
        let (case, all_right) = (&script.cases[*place], peers.iter().all(Result::is_ok));
        let line = format!("{}, {path}: ours {ours:?}, peers {peers:?}", case.name);
        if ours.is_err() || !all_right {
            println!("{line}");
        }
        agreed += usize::from(all_right);
        faults.extend((ours.is_err() && !case.excuses(path, all_right)).then_some(line));
    }
    let right = rows.iter().filter(|row| row.ours.is_ok()).count();
    let (cases, runs) = (script.cases.len(), rows.len());
    println!("{cases} cases, {runs} runs: Fulmar is right in {right}, and all peers in {agreed}");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(agreed > runs / 3, "the peers are not set up to compare with");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_edge_passes_on_whatever_nginx_and_caddy_do() {
    let (Some(nginx), Some(caddy)) = (tool("nginx"), tool("caddy")) else { return };
    let stage = Stage::new().await;
    let ports = [(); 2].map(|()| [(); 3].map(|()| free_port()));
    let _peers = (stage.nginx(&nginx, ports[0]), stage.caddy(&caddy, ports[1]));
    let edges = stage.edges();
    let clients = Arc::new(["h1", "h2", "h3"].map(|name| Client::new(&stage.site, name)));
    let (turns, mut rows) = (Arc::new(Semaphore::new(12)), JoinSet::new());
    for (place, case) in stage.script.cases.iter().enumerate() {
        for (client, origin) in (0..9).map(|n| (n / 3, n % 3)) {
            let path = format!("{}>{}", clients[client].name, ORIGINS[origin]);
            if !case.runs_on(&path) {
                continue;
            }
            let (stage, clients, edge) = (stage.clone(), clients.clone(), edges[origin].address);
            let turn = turns.clone().acquire_owned().await;
            rows.spawn(async move {
                let (_turn, case) = (turn, &stage.script.cases[place]);
                let [nginx, caddy] = ports.map(|ports| ([127, 0, 0, 1], ports[origin]).into());
                let mut verdicts = Vec::new();
                // This nginx has no HTTP/3, so what it does for HTTP/2 stands in.
                for (to, client, limit) in [
                    (edge, client, patience(case, &path)),
                    (nginx, client.min(1), PEER_PATIENCE),
                    (caddy, client, PEER_PATIENCE),
                ] {
                    let run = format!("{place} {path} {}", verdicts.len());
                    verdicts.push(
                        match timeout(limit, clients[client].send(to, case, &run)).await {
                            Ok(got) => {
                                stage.judge(case, &run, got.map_err(|error| error.to_string()))
                            }
                            Err(_) => Err("it hangs".into()),
                        },
                    );
                }
                Row { place, path, ours: verdicts.remove(0), peers: verdicts }
            });
        }
    }
    conclude(&stage.script, rows.join_all().await);
}

/// curl also goes through the edge, since its HTTP/2 is stricter than the other test's.
#[tokio::test(flavor = "multi_thread")]
async fn get_fetches_whatever_curl_does_and_so_does_curl_through_the_edge() {
    let Some(_) = tool("curl") else { return };
    let stage = Stage::new().await;
    let edges = stage.edges();
    let (turns, mut rows) = (Arc::new(Semaphore::new(4)), JoinSet::new());
    for (place, case) in stage.script.cases.iter().enumerate() {
        for (origin, kind) in ORIGINS.into_iter().enumerate() {
            let plain = case.manner == Manner::Plain && !case.request.streamed;
            if !plain || !case.runs_on(&format!("get>{kind}")) {
                continue;
            }
            let (stage, edge) = (stage.clone(), format!("https://{}", edges[origin].address));
            let turn = turns.clone().acquire_owned().await;
            rows.spawn_blocking(move || {
                let (_turn, case, direct) = (turn, &stage.script.cases[place], stage.url(origin));
                let fetch = |program, base: &str, path: &str, limit| {
                    let run = format!("{place} {path}");
                    let got = command::run(&stage.site, program, base, case, &run, limit);
                    stage.judge(case, &run, got)
                };
                let curl = fetch("curl", &direct, &format!("direct>{kind}"), PEER_PATIENCE);
                let edge = Some(("curl", edge)).filter(|_| case.is_required(&format!("h2>{kind}")));
                let row = |(program, base): (_, String)| {
                    let path = format!("{program}>{kind}");
                    let ours = fetch(program, &base, &path, patience(case, &path));
                    Row { place, path, ours, peers: vec![curl.clone()] }
                };
                Vec::from_iter([("get", direct)].into_iter().chain(edge).map(row))
            });
        }
    }
    conclude(&stage.script, rows.join_all().await.into_iter().flatten().collect());
}
