//! What the edge costs its operator, beside Caddy in the same run. Linux only.
//!
//! `cargo bench -p fulmar-cli --bench edge -- [idle] [rate] [bytes] [slow] [churn]`

#[allow(dead_code, reason = "shared with the tests")]
#[path = "../tests/cli/edge"]
mod edge {
    pub(crate) mod client;
    pub(crate) mod harness;
}

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::edge::client::{self, Client, ask, full};
use crate::edge::harness::{Process, Site, free_port, output, pattern, tool};

const CONNECTIONS: usize = 10_000;
const RATE_ROUND: Duration = Duration::from_secs(3);
const CHURN_MINUTES: usize = 10;

struct Server {
    name: &'static str,
    address: SocketAddr,
    process: Process,
}

impl Server {
    fn edge(site: &Site, settings: &str, route: &str) -> Self {
        let edge = site.configured_edge(settings, route);
        Self { name: "fulmar", address: edge.address, process: edge.process }
    }

    /// `settings` are the edge's.
    fn both(site: &Site, settings: &str) -> Vec<Self> {
        let port = free_port();
        let caddy = tool("caddy").map(|program| site.caddy(&program, port, ""));
        let address = ([127, 0, 0, 1], port).into();
        let caddy = caddy.map(|process| Self { name: "caddy", address, process });
        [Self::edge(site, settings, "root = 'www'")].into_iter().chain(caddy).collect()
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{file}", self.process.0.id())).unwrap()
    }

    /// Resident memory, in MB.
    fn memory(&self) -> f64 {
        let status = self.read("status");
        let line = status.lines().find(|line| line.starts_with("VmRSS:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
    }

    /// User and system time, in seconds. /proc counts it in hundredths.
    fn cpu(&self) -> f64 {
        let stat = self.read("stat");
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
    }
}

/// Reads a whole response, and gives its length.
async fn download(client: &mut Client, path: &str) -> usize {
    let response = client.send(ask(&format!("GET {path}")), full("")).await.unwrap();
    assert_eq!(response.status(), 200);
    let (mut body, mut length) = (response.into_body(), 0);
    while let Some(frame) = body.frame().await {
        length += frame.unwrap().data_ref().map_or(0, bytes::Bytes::len);
    }
    length
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Memory for each open connection that has fetched one 45 KB image.
async fn idle(site: &Site) {
    for server in Server::both(site, "") {
        let (before, tls) = (server.memory(), client::tls(site, "h3"));
        let (mut connections, mut pings) = (Vec::new(), JoinSet::new());
        while connections.len() < CONNECTIONS {
            let mut opening = JoinSet::new();
            for _ in 0..50 {
                let connection = client::quic(&tls, server.address);
                let (mut client, kept) = (Client::Http3(connection.clone()), connection.clone());
                opening.spawn(async move { download(&mut client, "/image").await });
                pings.spawn(async move {
                    loop {
                        sleep(Duration::from_secs(15)).await;
                        kept.ping();
                    }
                });
                connections.push(connection);
            }
            // A connection that fails is left out of the count.
            while opening.join_next().await.is_some() {}
        }
        sleep(Duration::from_secs(5)).await;
        let open = connections.iter().filter(|c| c.status().closed.is_none()).count();
        let each = (server.memory() - before) * 1e3 / open as f64;
        println!("idle   {:7} {open} connections, {each:.1} KB each", server.name);
    }
}

/// Requests for a 1 KB file over HTTP/3: 16 connections, with 16 in flight on each.
async fn rate(site: &Site) {
    let servers = Server::both(site, "");
    let mut results = vec![(Vec::new(), Vec::new()); servers.len()];
    for _ in 0..3 {
        for (server, (rates, costs)) in servers.iter().zip(&mut results) {
            let mut clients = Vec::new();
            for _ in 0..16 {
                clients.push(Client::new(site, server.address, "h3").await);
            }
            let (cpu, start, mut load) = (server.cpu(), Instant::now(), JoinSet::new());
            for mut client in clients.iter().cycle().take(256).map(Client::share) {
                load.spawn(async move {
                    let mut done = 0.0;
                    while start.elapsed() < RATE_ROUND {
                        assert_eq!(download(&mut client, "/small").await, 1000);
                        done += 1.0;
                    }
                    done
                });
            }
            let done: f64 = load.join_all().await.into_iter().sum();
            rates.push(done / start.elapsed().as_secs_f64());
            costs.push((server.cpu() - cpu) * 1e6 / done);
        }
    }
    for (server, (rates, costs)) in servers.iter().zip(results) {
        let (rate, cost) = (median(rates), median(costs));
        println!("rate   {:7} {rate:.0} requests/s, {cost:.1} µs of CPU each", server.name);
    }
}

/// The server's CPU for one large download, and for new connections.
async fn bytes(site: &Site) {
    for server in Server::both(site, "") {
        let mut costs = [Vec::new(), Vec::new()];
        for _ in 0..9 {
            for (protocol, costs) in ["h3", "h2"].into_iter().zip(&mut costs) {
                let (mut client, cpu) =
                    (Client::new(site, server.address, protocol).await, server.cpu());
                let length = download(&mut client, "/500MB").await;
                costs.push((server.cpu() - cpu) * 1e9 / length as f64);
            }
        }
        let ([h3, h2], name) = (costs.map(median), server.name);
        println!("bytes  {name:7} CPU s/GB: HTTP/3 {h3:.2}, HTTP/2 {h2:.2}, ratio {:.2}", h3 / h2);

        let cpu = server.cpu();
        for _ in 0..1000 {
            download(&mut Client::new(site, server.address, "h3").await, "/small").await;
        }
        println!("bytes  {name:7} {:.2} ms of CPU for a full handshake", server.cpu() - cpu);
    }
}

/// 5 GB through the proxy, to a reader that stops for a second after each 500 MB.
async fn slow(site: &Site) {
    let origin = site.edge("--root www");
    let upstream =
        format!("[upstream.app]\norigins = 'https://{}'\nca = 'cert.pem'", origin.address);
    let server = Server::edge(site, &upstream, "upstream = 'app'");
    let mut client = Client::new(site, server.address, "h3").await;
    let mut body = client.send(ask("GET /5GB"), full("")).await.unwrap().into_body();
    let (mut read, mut memory) = (0, Vec::new());
    while let Some(frame) = body.frame().await {
        read += frame.unwrap().data_ref().map_or(0, bytes::Bytes::len);
        if read / 500_000_000 > memory.len() {
            sleep(Duration::from_secs(1)).await;
            memory.push(server.memory());
        }
    }
    println!("slow   fulmar  {read} bytes; MB resident after each 500 MB: {memory:.0?}");
}

/// Connections that come, fetch, cancel a request and go: 50 a second to each server, half of them
/// over TCP.
async fn churn(site: &Arc<Site>) {
    // The ticket store grows to its limit, so a small one lets a leak show within the run.
    let servers = Server::both(site, "[limits]\ntickets = 1024");
    let (start, mut visits, mut count) = (Instant::now(), JoinSet::new(), 0);
    let mut memory = vec![Vec::new(); servers.len()];
    let mut pace = tokio::time::interval(Duration::from_millis(20));
    while memory[0].len() < CHURN_MINUTES {
        pace.tick().await;
        let protocol = ["h3", "h2", "h3", "http/1.1"][count % 4];
        count += 1;
        for (server, memory) in servers.iter().zip(&mut memory) {
            let (site, address) = (site.clone(), server.address);
            visits.spawn(async move {
                let mut client = Client::new(&site, address, protocol).await;
                assert_eq!(download(&mut client, "/image").await, 45_000);
                client.send(ask("GET /a.bin"), full("")).await.unwrap();
            });
            if start.elapsed().as_secs() / 60 > memory.len() as u64 {
                memory.push(server.memory());
            }
        }
        while visits.len() > 50 {
            visits.join_next().await.unwrap().unwrap();
        }
    }
    for (Server { name, .. }, memory) in servers.iter().zip(memory) {
        println!(
            "churn  {name:7} {count} connections; MB resident after each minute: {memory:.1?}"
        );
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wanted = |part: &str| named.is_empty() || named.iter().any(|name| name == part);
    let site = Arc::new(Site::new());
    site.write("www/small", pattern(1000));
    site.write("www/image", pattern(45_000));
    for (name, length) in [("www/500MB", 500_000_000), ("www/5GB", 5_000_000_000)] {
        std::fs::File::create(site.path(name)).unwrap().set_len(length).unwrap();
    }
    if wanted("idle") {
        // Each of the client's connections has a socket.
        let raise = format!("--pid {} --nofile={}:", std::process::id(), CONNECTIONS + 1000);
        output(&mut site.command("prlimit", &raise));
        idle(&site).await;
    }
    if wanted("rate") {
        rate(&site).await;
    }
    if wanted("bytes") {
        bytes(&site).await;
    }
    if wanted("slow") {
        slow(&site).await;
    }
    if wanted("churn") {
        churn(&site).await;
    }
}
