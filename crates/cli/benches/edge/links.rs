//! The CPU for a byte when every client is behind a slow link of its own.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fulmar_h3::{self as h3, Part};
use fulmar_link::Rate;
use fulmar_transport::{Congestion, Datagram};
use tokio::net::UdpSocket;
use tokio::task::JoinSet;

use crate::clients::{self, connect, download};
use crate::edge::client::ask;
use crate::edge::harness::Site;
use crate::server::Server;
use crate::{median, rounds, wire};

const CLIENTS: usize = 40;
const FILE: &str = "/5MB";

/// Each client connects and downloads one file. It needs the right to make a network namespace.
pub(crate) fn run(site: &Arc<Site>) {
    let site = site.clone();
    let inside = move || {
        let link = fulmar_link::Config::new(Rate::from_mbit(5.0), Duration::from_millis(80));
        if let Err(error) = wire::enter(&vec![link; CLIENTS]) {
            return println!("links  skipped: {error}; run as root, or under `unshare -r`");
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(compare(&site));
    };
    std::thread::spawn(inside).join().unwrap();
}

async fn compare(site: &Arc<Site>) {
    let servers = Server::all(site, "", Some(wire::HOST));
    let kinds = ["h2", "h3", "h3 eager"];
    let mut results = vec![kinds.map(|_| Vec::new()); servers.len()];
    for _ in 0..rounds(1) {
        for (server, results) in servers.iter().zip(&mut results) {
            for (kind, results) in kinds.into_iter().zip(results) {
                results.push(measure(site, server, kind).await);
            }
        }
    }
    for (Server { name, .. }, results) in servers.iter().zip(results) {
        let results =
            results.map(|all| [0, 1, 2].map(|i| median(all.iter().map(|it| it[i]).collect())));
        for (kind, [cost, wake_ups, mbit]) in kinds.into_iter().zip(results) {
            let ratio = cost / results[0][0];
            println!(
                "links  {name:7} {kind:8} {cost:5.2} CPU s/GB, {ratio:5.2} x h2, \
                 {wake_ups:3.0} wake-ups/MB, {mbit:.2} Mbit/s each"
            );
        }
    }
}

/// CPU seconds for a GB, wake-ups for a MB, and the clients' mean rate in Mbit/s.
async fn measure(site: &Arc<Site>, server: &Server, kind: &'static str) -> [f64; 3] {
    let (cpu, wake_ups, mut clients) = (server.cpu(), server.wake_ups(), JoinSet::new());
    for link in 0..CLIENTS {
        let (site, address) = (site.clone(), (wire::address(link), server.address.port()).into());
        clients.spawn(async move {
            // Clients that started together would stay in step, and share their wake-ups.
            tokio::time::sleep(Duration::from_millis(7) * link as u32).await;
            let start = Instant::now();
            let length = match kind {
                "h3 eager" => download_eagerly(&site, address).await,
                _ => download(&mut connect(&site, address, kind).await, FILE).await,
            };
            (length as f64, start.elapsed().as_secs_f64())
        });
    }
    let done = clients.join_all().await;
    let (bytes, seconds) = done.iter().fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    let (cpu, wake_ups) = (server.cpu() - cpu, server.wake_ups() - wake_ups);
    [cpu * 1e9 / bytes, wake_ups * 1e6 / bytes, bytes * 8e-6 / seconds]
}

/// Downloads as most other HTTP/3 clients do: it reads each packet as it comes, and acknowledges
/// every second one. Ours does that under one of the engine's controllers, and without its driver.
async fn download_eagerly(site: &Site, remote: SocketAddr) -> usize {
    let socket = UdpSocket::bind((wire::HOST, 0)).await.unwrap();
    let mut seed = [0; 32];
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut seed).unwrap();
    let mut endpoint = h3::Endpoint::client(seed);
    let config = fulmar_transport::Config::default().controller(Congestion::Cubic).repair(false);
    let tls = clients::tls(site, "h3");
    let handle = endpoint.connect(Instant::now(), remote, "localhost", tls, &config).unwrap();
    let mut connection = endpoint.connection(handle).unwrap();
    let id = connection.send_request(&ask(&format!("GET {FILE}")).body(()).unwrap()).unwrap();
    connection.finish(id).unwrap();
    let (mut length, mut ended, mut outgoing, mut incoming) = (0, false, Vec::new(), [0; 2048]);
    loop {
        while endpoint.poll_event().is_some() {}
        let mut connection = endpoint.connection(handle).unwrap();
        while !ended && let Some(part) = connection.read(id).unwrap() {
            match part {
                Part::Data(data) => length += data.len(),
                Part::End => {
                    connection.close();
                    ended = true;
                }
                _ => {}
            }
        }
        while endpoint.poll_transmit(Instant::now(), 1, &mut outgoing).is_some() {
            socket.send_to(&outgoing, remote).await.unwrap();
        }
        if ended {
            return length;
        }
        let deadline = endpoint.poll_timeout().unwrap().into();
        if let Ok(read) = tokio::time::timeout_at(deadline, socket.recv(&mut incoming)).await {
            let payload = incoming[..read.unwrap()].into();
            endpoint
                .receive(Instant::now(), Datagram { remote, local_ip: None, ecn: None, payload });
        }
        endpoint.handle_timeout(Instant::now());
    }
}
