//! What the edge costs its operator, beside Caddy in the same run. Linux only.
//!
//! `cargo bench -p fulmar-cli --bench edge -- [PART]...`, of `links`, `bytes`, `hello`, `rate`, `idle`,
//! `gone`, `slow`, `churn`, `tunnels`, `relayed` and `ahead`.
//! docs/edge-cost.md has the figures, and the variables that it reads.

#[allow(dead_code, reason = "shared with the tests")]
#[path = "../../tests/cli/edge"]
mod edge {
    pub(crate) mod client;
    pub(crate) mod harness;
}
mod clients;
#[cfg(target_os = "linux")]
mod links;
#[cfg(target_os = "linux")]
mod relay;
mod server;
#[cfg(target_os = "linux")]
mod wire;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::clients::{connect, download};
use crate::edge::client::{self, Client, ask, full};
use crate::edge::harness::{Site, output, pattern};
use crate::server::Server;

const CONNECTIONS: usize = 10_000;
const RATE_ROUND: Duration = Duration::from_secs(3);
const CHURN_MINUTES: usize = 10;

/// How many connections come and go, and how many at a time shake hands.
const VISITORS: usize = 5000;
const OPENING: usize = 50;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

fn rounds(default: u64) -> u64 {
    setting("FULMAR_ROUNDS", default)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Memory for each open connection that has fetched one 45 KB image.
async fn idle(site: &Site) {
    for server in Server::all(site, "", None) {
        let (before, tls) = (server.memory(), client::tls(site, "h3"));
        let (mut connections, mut pings) = (Vec::new(), JoinSet::new());
        while connections.len() < CONNECTIONS {
            let mut opening = JoinSet::new();
            for _ in 0..OPENING {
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
    let servers = Server::all(site, "", None);
    let mut results = vec![(Vec::new(), Vec::new()); servers.len()];
    for _ in 0..rounds(3) {
        for (server, (rates, costs)) in servers.iter().zip(&mut results) {
            let mut clients = Vec::new();
            for _ in 0..16 {
                clients.push(connect(site, server.address, "h3").await);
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

/// The server's CPU for one large download.
async fn bytes(site: &Site) {
    let servers = Server::all(site, "", None);
    let mut costs = vec![[Vec::new(), Vec::new()]; servers.len()];
    for _ in 0..rounds(7) {
        for (server, costs) in servers.iter().zip(&mut costs) {
            for (protocol, costs) in ["h3", "h2"].into_iter().zip(costs) {
                let (mut client, cpu) =
                    (connect(site, server.address, protocol).await, server.cpu());
                let length = download(&mut client, "/500MB").await;
                costs.push((server.cpu() - cpu) * 1e9 / length as f64);
            }
        }
    }
    for (Server { name, .. }, costs) in servers.iter().zip(costs) {
        let [h3, h2] = costs.map(median);
        println!("bytes  {name:7} CPU s/GB: HTTP/3 {h3:.2}, HTTP/2 {h2:.2}, ratio {:.2}", h3 / h2);
    }
}

/// The server's CPU for a connection that asks for 1 KB and closes, one at a time. Each client is
/// new, so it has no ticket. The certificate is P-256, and the key exchange X25519MLKEM768.
async fn hello(site: &Site) {
    for server in Server::all(site, "", None) {
        let mut costs = Vec::new();
        for protocol in ["h3", "h2"] {
            let cpu = server.cpu();
            for _ in 0..1000 {
                download(&mut connect(site, server.address, protocol).await, "/small").await;
            }
            sleep(Duration::from_millis(500)).await;
            costs.push(server.cpu() - cpu);
        }
        println!("hello  {:7} CPU ms: HTTP/3 {:.2}, HTTP/2 {:.2}", server.name, costs[0], costs[1]);
    }
}

/// Resident memory before connections come, while all are open, and a while after they have left.
/// Each fetches one 45 KB image.
async fn gone(site: &Arc<Site>) {
    let mut runs = Vec::new();
    for protocol in ["h3", "h2"] {
        for server in Server::all(site, "", None) {
            // The first request pages in the code.
            download(&mut connect(site, server.address, protocol).await, "/image").await;
            let (before, mut clients) = (server.memory(), Vec::new());
            while clients.len() < VISITORS {
                let mut opening = JoinSet::new();
                for _ in 0..OPENING {
                    let (site, address) = (site.clone(), server.address);
                    opening.spawn(async move {
                        let mut client = connect(&site, address, protocol).await;
                        download(&mut client, "/image").await;
                        client
                    });
                }
                clients.extend(opening.join_all().await);
            }
            runs.push((protocol, before, server.memory(), server));
        }
    }
    let wait = setting("FULMAR_WAIT", 300);
    sleep(Duration::from_secs(wait)).await;
    for (protocol, before, open, server) in runs {
        let (name, after) = (&server.name, server.memory());
        println!(
            "gone   {name:7} {protocol} MB resident: {before:.1} before, {open:.0} with {VISITORS} \
             open, {after:.1} after {wait} s, ratio {:.2}",
            after / before
        );
    }
}

/// 5 GB through the proxy, to a reader that stops for a second after each 500 MB.
async fn slow(site: &Site) {
    let origin = site.edge("--root www");
    let upstream =
        format!("[upstream.app]\norigins = 'https://{}'\nca = 'cert.pem'", origin.address);
    let server = Server::edge(site, &upstream, "upstream = 'app'");
    let mut client = connect(site, server.address, "h3").await;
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
    let servers = Server::all(site, "[limits]\ntickets = 1024", None);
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

fn site_with_p256() -> Site {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let names = ["localhost", "127.0.0.1"].map(String::from);
    let made = rcgen::CertificateParams::new(names).unwrap().self_signed(&key).unwrap();
    let mut site = Site::new();
    site.write("cert.pem", made.pem());
    site.write("key.pem", key.serialize_pem());
    site.certificate = made.der().clone();
    site
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wanted = |part: &str| named.is_empty() || named.iter().any(|name| name == part);
    let site = Arc::new(site_with_p256());
    site.write("www/small", pattern(1000));
    site.write("www/image", pattern(45_000));
    for (name, length) in [("www/500MB", 500_000_000), ("www/5GB", 5_000_000_000)] {
        std::fs::File::create(site.path(name)).unwrap().set_len(length).unwrap();
    }
    site.write("www/5MB", pattern(5_000_000));
    // Each of the client's connections has a socket.
    let raise = format!("--pid {} --nofile={}:", std::process::id(), CONNECTIONS + 1000);
    output(&mut site.command("prlimit", &raise));
    #[cfg(target_os = "linux")]
    if wanted("links") {
        links::run(&site);
    }
    if wanted("hello") {
        hello(&site).await;
    }
    if wanted("idle") {
        idle(&site).await;
    }
    if wanted("gone") {
        gone(&site).await;
    }
    if wanted("rate") {
        rate(&site).await;
    }
    if wanted("bytes") {
        bytes(&site).await;
    }
    #[cfg(target_os = "linux")]
    {
        if wanted("tunnels") {
            relay::tunnels(&site).await;
        }
        if wanted("relayed") {
            relay::relayed(&site).await;
        }
        if wanted("ahead") {
            relay::ahead(&site);
        }
    }
    if wanted("slow") {
        slow(&site).await;
    }
    if wanted("churn") {
        churn(&site).await;
    }
}
