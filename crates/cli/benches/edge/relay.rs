//! What the relay costs: memory for an idle tunnel, CPU for a byte, and bytes read ahead.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use fulmar_link::{Config, Rate};
use http::Request;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::sleep;

use crate::clients::{connect, download};
use crate::edge::client::{Body, Client, fed, full};
use crate::edge::harness::{Site, free_port};
use crate::server::Server;
use crate::{median, rounds, wire};

const CONNECTIONS: usize = 500;
const TUNNELS_EACH: usize = 10;
const LARGE: usize = 500_000_000;

/// A client's end of a tunnel.
enum Tunnel {
    Http3(http_body_util::channel::Sender<Bytes, crate::edge::client::Error>, Body),
    Http2(TokioIo<hyper::upgrade::Upgraded>, Vec<u8>),
}

impl Tunnel {
    /// Asks the origin at `target` for `length` bytes.
    async fn open(client: &mut Client, target: SocketAddr, length: usize) -> Self {
        let (head, (up, body)) = (Request::connect(target.to_string()), fed());
        let http3 = matches!(client, Client::Http3(_));
        let response = client.send(head, if http3 { body } else { full("") }).await.unwrap();
        assert_eq!(response.status(), 200);
        let mut tunnel = match http3 {
            true => Self::Http3(up, response.into_body()),
            false => {
                Self::Http2(TokioIo::new(hyper::upgrade::on(response).await.unwrap()), Vec::new())
            }
        };
        let request = format!("GET /{length} HTTP/1.1\r\n\r\n");
        match &mut tunnel {
            Self::Http3(up, _) => up.send_data(request.into()).await.unwrap(),
            Self::Http2(stream, _) => stream.write_all(request.as_bytes()).await.unwrap(),
        }
        tunnel
    }

    /// Reads at least `length` bytes, and says how many.
    async fn read(&mut self, length: usize) -> usize {
        let mut read = 0;
        while read < length {
            read += match self {
                Self::Http3(_, down) => {
                    down.frame().await.unwrap().unwrap().into_data().unwrap().len()
                }
                Self::Http2(stream, buffer) => {
                    buffer.resize(16 << 10, 0);
                    Some(stream.read(buffer).await.unwrap()).filter(|&read| read > 0).unwrap()
                }
            };
        }
        read
    }
}

/// Answers `GET /LENGTH` in plain HTTP/1.1, and counts what its kernel has taken. With a
/// `send_buffer` that is small, nearly all of that has left.
fn origin(address: SocketAddr, send_buffer: Option<u32>) -> Arc<AtomicUsize> {
    let (socket, written) = (TcpSocket::new_v4().unwrap(), Arc::<AtomicUsize>::default());
    send_buffer.into_iter().for_each(|size| socket.set_send_buffer_size(size).unwrap());
    socket.bind(address).unwrap();
    tokio::spawn(accept(socket.listen(1024).unwrap(), written.clone()));
    written
}

async fn accept(listener: TcpListener, written: Arc<AtomicUsize>) {
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(answer(stream, written.clone()));
    }
}

async fn answer(mut stream: TcpStream, written: Arc<AtomicUsize>) -> std::io::Result<()> {
    static ZEROS: [u8; 1 << 16] = [0; 1 << 16];
    let mut request = vec![0; 1024];
    stream.set_nodelay(true)?;
    while let len @ 1.. = stream.read(&mut request).await? {
        let text = String::from_utf8_lossy(&request[..len]);
        let mut left: usize = text.split(' ').nth(1).unwrap()[1..].parse().unwrap();
        stream
            .write_all(format!("HTTP/1.1 200 OK\r\ncontent-length: {left}\r\n\r\n").as_bytes())
            .await?;
        while left > 0 {
            let taken = stream.write(&ZEROS[..left.min(ZEROS.len())]).await?;
            written.fetch_add(taken, Relaxed);
            left -= taken;
        }
    }
    Ok(())
}

/// An edge that both relays to a new origin and proxies for it.
fn edge_and_origin(site: &Site) -> (Server, SocketAddr) {
    let target = SocketAddr::from(([127, 0, 0, 1], free_port()));
    origin(target, None);
    let flags = format!("--relay {target} --upstream http://{target}");
    (Server::edge_at(site, ([127, 0, 0, 1], free_port()).into(), &flags), target)
}

/// Memory for each open tunnel that has carried one 45 KB image, beyond its connection's, which has
/// too. And how often they wake the edge.
pub(crate) async fn tunnels(site: &Site) {
    for protocol in ["h3", "h2"] {
        let ((server, target), mut clients, mut open) = (edge_and_origin(site), vec![], vec![]);
        let mut memory = Vec::new();
        for _ in 0..CONNECTIONS {
            clients.push(connect(site, server.address, protocol).await);
        }
        // The first tunnel of each keeps its connection open.
        for count in [1, TUNNELS_EACH] {
            for client in &mut clients {
                for _ in 0..count {
                    open.push(Tunnel::open(client, target, 45_000).await);
                    open.last_mut().unwrap().read(45_000).await;
                }
            }
            sleep(Duration::from_secs(2)).await;
            memory.push(server.memory());
        }
        let (each, cpu) =
            ((memory[1] - memory[0]) * 1e3 / (CONNECTIONS * TUNNELS_EACH) as f64, server.cpu());
        sleep(Duration::from_secs(25)).await;
        let cpu = (server.cpu() - cpu) * 1e6 / 25.0 / CONNECTIONS as f64;
        println!(
            "tunnels {protocol} {} idle, {each:.1} KB each; {cpu:.1} µs of CPU a second for each connection",
            open.len()
        );
    }
}

/// The edge's CPU for one large download from one origin: through a tunnel, and proxied.
pub(crate) async fn relayed(site: &Site) {
    let (server, target) = edge_and_origin(site);
    for protocol in ["h3", "h2"] {
        let mut costs = [Vec::new(), Vec::new()];
        for _ in 0..rounds(7) {
            for (tunnel, costs) in [true, false].into_iter().zip(&mut costs) {
                let (mut client, cpu) =
                    (connect(site, server.address, protocol).await, server.cpu());
                let length = match tunnel {
                    true => Tunnel::open(&mut client, target, LARGE).await.read(LARGE).await,
                    false => download(&mut client, &format!("/{LARGE}")).await,
                };
                costs.push((server.cpu() - cpu) * 1e9 / length as f64);
            }
        }
        let ratio = median(costs[0].iter().zip(&costs[1]).map(|(a, b)| a / b).collect());
        let [relayed, proxied] = costs.map(median);
        println!(
            "relayed {protocol} CPU s/GB: {relayed:.2} relayed, {proxied:.2} proxied, ratio {ratio:.2}"
        );
    }
}

/// How far an endless download runs ahead of a client on a slow link, which is what an urgent
/// response in the same tunnel waits for. And the rate from a far origin to a near client.
pub(crate) fn ahead(site: &Arc<Site>) {
    let site = site.clone();
    let inside = move || {
        let link = |mbit, rtt| Config::new(Rate::from_mbit(mbit), Duration::from_millis(rtt));
        let lossy = Config { loss: 0.1, ..link(5.0, 80) };
        let links = [link(5.0, 80), lossy, link(1000.0, 10), link(100.0, 10), link(1000.0, 100)];
        if let Err(error) = wire::enter(&links) {
            return println!("ahead  skipped: {error}; run as root, or under `unshare -r`");
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        for protocol in ["h3", "h2"] {
            for (what, links) in
                [("5 Mbit/s", [0, 2]), ("with 10% loss", [1, 2]), ("far origin", [3, 4])]
            {
                let (lead, mbit) = runtime.block_on(run_ahead(&site, protocol, links));
                match links[1] {
                    2 => {
                        println!("ahead  {protocol} {what}: {lead:.0} KB ahead at {mbit:.2} Mbit/s")
                    }
                    _ => println!("ahead  {protocol} {what}: {mbit:.1} Mbit/s"),
                }
            }
        }
    };
    std::thread::spawn(inside).join().unwrap();
}

/// The median lead in KB, and the rate in Mbit/s. `links` are the client's and the origin's.
async fn run_ahead(site: &Site, protocol: &str, links: [usize; 2]) -> (f64, f64) {
    let own = |port| SocketAddr::new(wire::HOST.parse().unwrap(), port);
    let (ports, near) = ([free_port(), free_port()], links[1] == 2);
    let [edge, target] = [0, 1].map(|i| SocketAddr::from((wire::address(links[i]), ports[i])));
    let written = origin(own(ports[1]), near.then_some(16 << 10));
    let _server = Server::edge_at(site, own(ports[0]), &format!("--relay {target}"));
    let mut client = connect(site, edge, protocol).await;
    let mut tunnel = Tunnel::open(&mut client, target, LARGE).await;
    let (start, mut read, mut leads) = (Instant::now(), 0, Vec::new());
    while start.elapsed() < Duration::from_secs(8) {
        read += tunnel.read(1).await;
        leads.push(written.load(Relaxed).saturating_sub(read) as f64 / 1e3);
    }
    (median(leads), read as f64 * 8e-6 / start.elapsed().as_secs_f64())
}
