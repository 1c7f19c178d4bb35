//! The relay: CONNECT over each protocol, to listeners of the test's own.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use super::client::{self, Body, Client, Error, PROTOCOLS, fed, next_frame};
use super::harness::{Edge, PATIENCE, Site, eventually, free_port, output, pattern, tool};
use super::relay::Relay;

/// A client's end of a tunnel.
struct Tunnel {
    status: u16,
    headers: HeaderMap,
    /// Dropping it closes this way.
    up: Option<mpsc::Sender<Bytes>>,
    down: Body,
    /// QUIC's, which would close with its last stream, whatever that has yet to deliver.
    connection: Option<Client>,
}

impl Tunnel {
    /// Sends `hello` with the request, before any answer.
    async fn open(
        site: &Site,
        edge: SocketAddr,
        protocol: &str,
        target: &str,
        token: &str,
    ) -> Self {
        let (up, mut chunks) = mpsc::channel::<Bytes>(1);
        up.send("hello".into()).await.unwrap();
        let request = Request::connect(target).header("proxy-authorization", token);
        let ((mut feed, body), mut connection) = (fed(), None);
        let (head, down) = match protocol {
            "h3" => {
                tokio::spawn(async move {
                    while let Some(chunk) = chunks.recv().await
                        && feed.send_data(chunk).await.is_ok()
                    {}
                });
                connection
                    .insert(Client::new(site, edge, protocol).await)
                    .send(request, body)
                    .await
                    .unwrap()
                    .into_parts()
            }
            "h2" => {
                let stream = client::tcp(site, edge, protocol, "localhost").await.unwrap();
                let (mut sender, connection) = h2::client::handshake(stream).await.unwrap();
                tokio::spawn(connection);
                let (response, mut stream) =
                    sender.send_request(request.body(()).unwrap(), false).unwrap();
                tokio::spawn(async move {
                    while let Some(chunk) = chunks.recv().await {
                        stream.send_data(chunk, false)?;
                    }
                    stream.send_data(Bytes::new(), true)
                });
                let (head, mut stream) = response.await.unwrap().into_parts();
                tokio::spawn(async move {
                    while let Some(data) = stream.data().await {
                        let data = match data {
                            Ok(data) => data,
                            Err(error) => {
                                return feed.abort(format!("{:?}", error.reason()).into());
                            }
                        };
                        let _ = stream.flow_control().release_capacity(data.len());
                        if !data.is_empty() && feed.send_data(data).await.is_err() {
                            return;
                        }
                    }
                });
                (head, body)
            }
            _ => {
                let stream = client::tcp(site, edge, protocol, "localhost").await.unwrap();
                let (mut reader, mut writer) = tokio::io::split(stream);
                let head = format!(
                    "CONNECT {target} HTTP/1.1\r\nhost: {target}\r\nproxy-authorization: {token}\r\n\r\n"
                );
                writer
                    .write_all(&[head.as_bytes(), &chunks.recv().await.unwrap()].concat())
                    .await
                    .unwrap();
                tokio::spawn(async move {
                    while let Some(chunk) = chunks.recv().await {
                        writer.write_all(&chunk).await?;
                        writer.flush().await?;
                    }
                    writer.shutdown().await
                });
                let mut text = String::new();
                while !text.ends_with("\r\n\r\n") {
                    text.push(reader.read_u8().await.unwrap().into());
                }
                tokio::spawn(async move {
                    loop {
                        let mut data = Vec::with_capacity(16_384);
                        match reader.read_buf(&mut data).await {
                            Ok(1..) if feed.send_data(data.into()).await.is_ok() => {}
                            Ok(_) => return,
                            Err(error) => return feed.abort(error.into()),
                        }
                    }
                });
                let fields = text.lines().filter_map(|line| line.split_once(": "));
                let head = fields.fold(http::Response::builder(), |head, (name, value)| {
                    head.header(name, value)
                });
                (head.status(&text[9..12]).body(()).unwrap().into_parts().0, body)
            }
        };
        Self { status: head.status.as_u16(), headers: head.headers, up: Some(up), down, connection }
    }

    async fn rest(self) -> Result<Bytes, Error> {
        Ok(tokio::time::timeout(PATIENCE, self.down.collect()).await.expect("no end")?.to_bytes())
    }

    fn refusal(&self) -> (u16, &str) {
        let status = self.headers.get("proxy-status").map_or("", |it| it.to_str().unwrap());
        (self.status, status.trim_start_matches("fulmar; error="))
    }
}

struct Scene {
    site: Site,
    target: TcpListener,
    address: String,
    edge: Edge,
}

impl Scene {
    async fn new(settings: &str) -> Self {
        let (site, target) = (Site::new(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let address = target.local_addr().unwrap().to_string();
        site.write("tokens", "\u{feff}# Old and new.\r\nfirst\r\n\r\nsecond \r\n");
        site.configure(
            &format!("access_log = 'access.log'\n[relay]\ntargets = '{address}'\n{settings}"),
            "root = 'www'",
        );
        let edge = site.start(&format!("--config edge.toml --listen 127.0.0.1:{}", free_port()));
        Self { site, target, address, edge }
    }

    async fn ask(&self, protocol: &str, token: &str) -> Tunnel {
        Tunnel::open(&self.site, self.edge.address, protocol, &self.address, token).await
    }

    /// Both ends of a tunnel, whose first bytes have crossed.
    async fn open(&self, protocol: &str, token: &str) -> (Tunnel, TcpStream) {
        let tunnel = self.ask(protocol, token).await;
        assert_eq!(tunnel.refusal(), (200, ""), "{protocol}");
        let timing = tunnel.headers["server-timing"].to_str().unwrap();
        assert!(timing.strip_prefix("connect;dur=").unwrap().parse::<f64>().is_ok(), "{timing}");
        let (mut far, mut first) = (self.target.accept().await.unwrap().0, [0; 5]);
        far.read_exact(&mut first).await.unwrap();
        assert_eq!(&first, b"hello");
        (tunnel, far)
    }
}

async fn rest_of(far: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let mut all = Vec::new();
    tokio::time::timeout(PATIENCE, far.read_to_end(&mut all)).await.expect("no end").map(|_| all)
}

#[tokio::test(flavor = "multi_thread")]
async fn each_way_of_a_tunnel_ends_by_itself_and_a_reset_is_never_an_end() {
    let scene = Scene::new("").await;
    for protocol in PROTOCOLS {
        let (mut tunnel, mut far) = scene.open(protocol, "none").await;
        tunnel.up.take().unwrap().send(pattern(300_000).into()).await.unwrap();
        assert!(rest_of(&mut far).await.unwrap() == pattern(300_000));
        tokio::spawn(async move { far.write_all(&pattern(400_000)).await });
        assert!(tunnel.rest().await.unwrap() == pattern(400_000), "{protocol}");

        let (mut tunnel, mut far) = scene.open(protocol, "none").await;
        let (up, _kept) = (tunnel.up.take().unwrap(), tunnel.connection.take());
        far.shutdown().await.unwrap();
        assert_eq!(tunnel.rest().await.unwrap(), "");
        up.send("later".into()).await.unwrap();
        drop(up);
        assert_eq!(rest_of(&mut far).await.expect(protocol), b"later", "{protocol}");

        let (tunnel, far) = scene.open(protocol, "none").await;
        far.set_zero_linger().unwrap();
        drop(far);
        let error = tunnel.rest().await.unwrap_err().to_string();
        assert!(protocol == "http/1.1" || error.contains("CONNECT_ERROR"), "{error}");
    }
    eventually("they have ended", || scene.edge.metric("relay_open_tunnels") == 0.0);
    assert_eq!(scene.edge.metric("relay_down_bytes_total"), 1_200_000.0);
    let line = &scene.site.log(9)[0];
    assert!(
        line["method"] == "CONNECT" && line["host"] == *scene.address && line["bytes"] == 400_000
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_has_gone_does_not_take_its_last_bytes_with_it() {
    const LENGTH: usize = 100_000;
    let scene = Scene::new("").await;
    for protocol in PROTOCOLS {
        for orderly in [true, false] {
            let (mut tunnel, mut far) = scene.open(protocol, "none").await;
            let before = scene.edge.metric("relay_down_bytes_total");
            far.write_all(&pattern(LENGTH)).await.unwrap();
            if !orderly {
                // A reset overtakes what the edge has not received.
                eventually("it is read", || {
                    scene.edge.metric("relay_down_bytes_total") == before + LENGTH as f64
                });
                far.set_zero_linger().unwrap();
            }
            drop(far);
            // As an HTTP/2 client's window updates do, these meet a closed socket.
            for _ in 0..3 {
                let _ = tunnel.up.as_ref().unwrap().send("more".into()).await;
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            let mut read = Vec::new();
            while read.len() < LENGTH {
                read.extend(next_frame(&mut tunnel.down).await.into_data().unwrap());
            }
            assert!(read == pattern(LENGTH));
            assert_eq!(tunnel.rest().await.is_ok(), orderly, "{protocol}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tunnel_that_is_not_read_stops_its_sender_and_an_idle_one_is_reset() {
    let scene = Scene::new("idle_timeout = '2s'").await;
    let mut stalled = Vec::new();
    for protocol in PROTOCOLS {
        let (tunnel, mut far) = scene.open(protocol, "none").await;
        stalled.push(tokio::spawn(async move {
            let mut sent = 0;
            while far.write_all(&[0; 1 << 16]).await.is_ok() {
                sent += 1 << 16;
                assert!(sent < 64 << 20, "{protocol}");
            }
            assert!(tunnel.rest().await.is_err(), "{protocol}");
        }));
    }
    for tunnel in stalled {
        tunnel.await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_listed_targets_are_reached_and_no_name_leads_to_loopback() {
    let (site, secret, closed) =
        (Site::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap(), free_port());
    let port = secret.local_addr().unwrap().port();
    let (off, on) = (
        site.edge("--root www"),
        site.edge(&format!(
            "--relay localhost:{port} --relay 127.0.0.1:{closed} --relay localhost:{closed}"
        )),
    );
    for protocol in PROTOCOLS {
        for (edge, target, expected) in [
            (&off, format!("127.0.0.1:{port}"), (501, "http_request_denied")),
            (&on, format!("127.0.0.1:{port}"), (403, "http_request_denied")),
            (&on, format!("LOCALHOST:{port}"), (502, "destination_ip_prohibited")),
            (&on, "localhost".into(), (400, "http_request_error")),
            (&on, format!("127.0.0.1:{closed}"), (502, "connection_refused")),
            (&on, format!("localhost:{closed}"), (502, "connection_refused")),
        ] {
            let tunnel = Tunnel::open(&site, edge.address, protocol, &target, "none").await;
            assert_eq!(tunnel.refusal(), expected, "{protocol} {target}");
            assert!(protocol != "http/1.1" || tunnel.headers["connection"] == "close");
        }
    }
    secret.set_nonblocking(true).unwrap();
    assert!(secret.accept().is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn tokens_are_checked_counted_rotated_and_never_logged() {
    let scene =
        Scene::new("token_file = 'tokens'\ntunnels_per_token = 2\ntunnels_per_address = 3").await;
    for wrong in ["none", "Bearer firs", "Bearer # Old and new.", "Basic Zmlyc3Q6"] {
        let tunnel = scene.ask("h2", wrong).await;
        assert!(tunnel.status == 407 && tunnel.headers.contains_key("proxy-authenticate"));
    }
    let mut kept =
        vec![scene.open("h3", "Bearer first").await, scene.open("h2", "basic dTpmaXJzdA==").await];
    let full = (503, "connection_limit_reached");
    assert_eq!(scene.ask("h3", "Bearer first").await.refusal(), full);
    kept.push(scene.open("http/1.1", "Bearer second").await);

    scene.site.write("tokens", "second");
    scene.edge.signal("HUP", "reloaded");
    assert_eq!(scene.ask("h3", "Bearer second").await.refusal(), full);
    drop(kept);
    eventually("they have ended", || scene.edge.metric("relay_open_tunnels") == 0.0);
    assert_eq!(scene.ask("h3", "Bearer first").await.status, 407);
    scene.open("h3", "Bearer second").await;
    let log = format!("{:?}", scene.site.log(10));
    assert!(!["first", "second", "dTpm"].iter().any(|token| log.contains(token)), "{log}");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_connection_has_only_so_many_tunnels() {
    let scene = Scene::new("tunnels_per_connection = 2").await;
    let (mut client, mut kept) =
        (Client::new(&scene.site, scene.edge.address, "h3").await, Vec::new());
    for status in [200, 200, 503] {
        let (up, body) = fed();
        kept.push((client.send(Request::connect(&scene.address), body).await.unwrap(), up));
        assert_eq!(kept.last().unwrap().0.status(), status);
    }
    assert_eq!(scene.ask("h3", "none").await.status, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_run_of_tiny_messages_is_no_flood() {
    let scene = Scene::new("[limits]\nsend_multiple = 2").await;
    let path = Relay::start(scene.edge.address, 0.0).await;
    let mut tunnel = Tunnel::open(&scene.site, path.address, "h3", &scene.address, "none").await;
    let mut far = scene.target.accept().await.unwrap().0;
    far.set_nodelay(true).unwrap();
    *path.loss.lock().unwrap() = [0.3, 0.1];
    tokio::spawn(async move {
        for _ in 0..20_000 {
            far.write_all(b".").await?;
            tokio::task::block_in_place(|| std::thread::sleep(Duration::from_micros(80)));
        }
        far.shutdown().await?;
        rest_of(&mut far).await
    });
    let _kept = (tunnel.up.take(), tunnel.connection.take());
    assert_eq!(tunnel.rest().await.unwrap().len(), 20_000);
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn quiet_tunnels_outlive_an_upgrade_and_end_with_a_plain_drain() {
    let mut scene = Scene::new("").await;
    let mut tunnels = Vec::new();
    for protocol in PROTOCOLS {
        tunnels.push(scene.open(protocol, "none").await);
    }
    let new =
        scene.site.start(&format!("--config edge.toml --listen {} --replace", scene.edge.address));
    tokio::time::sleep(Duration::from_millis(2500)).await;
    for (tunnel, far) in &mut tunnels {
        far.write_all(b"still").await.unwrap();
        assert_eq!(next_frame(&mut tunnel.down).await.into_data().unwrap(), "still");
    }
    drop(new);
    for (_, far) in &mut tunnels {
        assert!(rest_of(far).await.is_err());
    }
    assert!(scene.edge.process.exit().success());
}

#[test]
fn curl_fetches_through_the_relay_with_its_own_tls() {
    let Some(curl) = tool("curl") else { return };
    let site = Site::new();
    let origin = site.edge("--root www");
    let relay = site.edge(&format!("--relay {}", origin.address));
    let flags =
        format!("-qsS --proxy https://{} --proxy-cacert cert.pem --cacert cert.pem", relay.address);
    let body =
        output(&mut site.command(curl, &format!("{flags} https://{}/a.bin", origin.address)));
    assert!(
        body == pattern(300_000) && relay.metric("relay_tunnels_total{result=\"opened\"}") == 1.0
    );
}
