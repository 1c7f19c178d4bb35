//! A new edge takes over from an old one.

use std::net::{TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::time::Duration;

use fulmar_net::Connection;
use rustls::HandshakeKind;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsConnector;

use super::client::{self, Client, PROTOCOLS, ask};
use super::harness::{Edge, PATIENCE, Site, eventually, free_port, plain_get, signal};
use super::load::Load;
use super::origin::Origin;

/// With the flags that start an edge on a port of its own.
async fn site(settings: &str) -> (Arc<Site>, Origin, String) {
    let (site, origin) = (Site::new(), Origin::start(false).await);
    site.configure(settings, &origin.route());
    (site.into(), origin, format!("--config edge.toml --listen 127.0.0.1:{}", free_port()))
}

#[tokio::test(flavor = "multi_thread")]
async fn no_request_fails_while_three_edges_follow_each_other() {
    let cluster = format!("[cluster]\nserver_id = '0a'\nkey = '{}'", "5a".repeat(16));
    for settings in ["", &cluster] {
        let (site, origin, flags) = site(&format!("successor_wait = '1m'\n{settings}")).await;
        let mut first = site.start(&format!("{flags} --workers 2"));
        let mut load = Load::start(&site, first.address).await;
        first.signal("TERM", "draining");
        load.go_on(&origin);
        let mut second = site.start(&format!("{flags} --workers 3"));
        load.go_on(&origin);
        let third = site.start(&format!("{flags} --workers 1 --replace"));
        second.hear("draining");
        assert!(second.process.exit().success());

        let before = first.metric("connections_total");
        load.go_on(&origin);
        assert_eq!(first.metric("connections_total"), before);
        assert!(first.metric("open_connections") >= 3.0);
        load.finish(&origin).await;
        assert!(first.process.exit().success());
        for protocol in PROTOCOLS {
            assert!(third.metric(&format!("connections_total{{protocol=\"{protocol}")) > 0.0);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edge_outlives_a_successor_that_fails_or_dies_and_waits_for_another() {
    let (site, origin, flags) = site("").await;
    let mut old = site.start(&flags);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let doomed = format!("edge {flags} --replace --admin {}", taken.local_addr().unwrap());
    assert_eq!(site.fulmar(&doomed).output().unwrap().status.code(), Some(1));
    assert!(plain_get(old.admin, "/healthz").contains(" 200 "));

    origin.notes.holding.store(true, std::sync::atomic::Ordering::Relaxed);
    let mut client = Client::new(&site, old.address, "h3").await;
    let held = tokio::spawn(async move { client.get("/held/x").await.status });
    eventually("it arrives", || origin.notes.count("GET /held") == 1);
    drop(site.start(&format!("{flags} --replace")));
    old.hear("the new edge has gone");
    let new = site.start(&flags);
    for protocol in PROTOCOLS {
        assert_eq!(Client::new(&site, new.address, protocol).await.get("/").await.status, 200);
    }
    origin.notes.holding.store(false, std::sync::atomic::Ordering::Relaxed);
    assert_eq!(held.await.unwrap(), 200);
    assert!(old.process.exit().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edge_that_comes_late_in_the_drain_still_gets_every_port() {
    let (site, _origin, flags) = site("successor_wait = 0").await;
    let flags = format!(
        "{flags} --admin 127.0.0.1:{} --listen-http 127.0.0.1:{}",
        free_port(),
        free_port()
    );
    let mut old = site.start(&flags);
    let (mut client, (upload, body)) = (Client::new(&site, old.address, "h3").await, client::fed());
    let stream = client.send(ask("PUT /echo"), body).await.unwrap();
    old.signal("TERM", "draining");
    eventually("TCP is closed", || std::net::TcpStream::connect(old.address).is_err());
    let new = site.start(&flags);
    for protocol in PROTOCOLS {
        assert_eq!(Client::new(&site, new.address, protocol).await.get("/").await.status, 200);
    }
    assert!(plain_get(old.admin, "/healthz").contains(" 200 "));
    drop(upload);
    http_body_util::BodyExt::collect(stream.into_body()).await.unwrap();
    assert!(old.process.exit().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_may_still_be_reading_is_left_to_close_first() {
    let site = Site::new();
    let mut edge = site.configured_edge("successor_wait = 0", "root = 'www'");
    let connection = client::quic(&client::tls(&site, "h3"), edge.address);
    Client::Http3(connection.clone()).get("/a.bin").await;
    edge.signal("TERM", "draining");
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert!(connection.status().going_away && connection.status().closed.is_none());
    drop(connection);
    assert!(edge.process.exit().success());
}

/// The datagrams of a resumed handshake's first flight, with a GET in 0-RTT.
fn first_flight(tls: &Arc<rustls::ClientConfig>, path: &str) -> Vec<Vec<u8>> {
    let recorder = UdpSocket::bind("127.0.0.1:0").unwrap();
    let connection = client::quic(tls, recorder.local_addr().unwrap());
    let _request = connection.request(&ask(&format!("GET {path}")).body(()).unwrap(), true);
    recorder.peek(&mut [0]).unwrap();
    recorder.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    let mut space = [0; 2000];
    let datagrams =
        std::iter::from_fn(|| recorder.recv(&mut space).ok().map(|n| space[..n].into()));
    datagrams.take(16).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_in_0_rtt_is_accepted_once_across_both_edges() {
    let (site, origin, flags) = site("").await;
    let (old, tls) = (site.start(&flags), client::tls(&site, "h3"));
    Client::Http3(client::quic(&tls, old.address)).get("/").await;
    let [used, unused] = ["/used", "/unused"].map(|path| first_flight(&tls, path));
    let play = |flight: &[Vec<u8>], edge: &Edge| {
        let (socket, before) =
            (UdpSocket::bind("127.0.0.1:0").unwrap(), edge.metric("connections_total"));
        flight.iter().for_each(|datagram| _ = socket.send_to(datagram, edge.address).unwrap());
        eventually("its hello is read", || edge.metric("connections_total") > before);
    };
    play(&used, &old);
    eventually("it is run", || origin.notes.count("GET /used") == 1);

    let new = site.start(&format!("{flags} --replace"));
    play(&used, &new);
    play(&unused, &new);
    eventually("the other is run", || new.metric("zero_rtt_requests_total") > 0.0);
    assert_eq!(["GET /used", "GET /unused"].map(|note| origin.notes.count(note)), [1, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn address_tokens_and_the_tickets_of_tcp_outlive_a_reload_and_an_upgrade() {
    let (site, _origin, flags) = site("[limits]\nhandshakes = 0").await;
    let (quic, tcp, tokens) =
        (client::tls(&site, "h3"), client::tls(&site, "http/1.1"), Default::default());
    let visit = async |edge: &Edge| {
        let before = edge.limited("handshakes");
        let connection = Connection::connect(edge.address, "localhost", quic.clone(), &tokens);
        let mut client = Client::Http3(connection.unwrap());
        for _ in 0..3 {
            client.get("/").await;
        }
        let stream = tokio::net::TcpStream::connect(edge.address).await.unwrap();
        let stream =
            TlsConnector::from(tcp.clone()).connect("localhost".try_into().unwrap(), stream);
        let mut stream = stream.await.unwrap();
        stream.write_all(b"GET / HTTP/1.0\r\nhost: localhost\r\n\r\n").await.unwrap();
        stream.read_u8().await.unwrap();
        let resumed = stream.get_ref().1.handshake_kind() == Some(HandshakeKind::Resumed);
        (edge.limited("handshakes") == before, resumed)
    };
    let old = site.start(&flags);
    assert_eq!(visit(&old).await, (false, false));
    old.signal("HUP", "reloaded");
    assert_eq!(visit(&old).await, (true, true));
    assert_eq!(visit(&site.start(&format!("{flags} --replace"))).await, (true, true));
}

/// An edge that another started.
struct Grandchild(u32);

impl Drop for Grandchild {
    fn drop(&mut self) {
        signal(self.0, "KILL");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn systemds_sockets_bridge_a_restart_and_sigusr2_tells_it_of_the_new_process() {
    let (site, origin) = (Arc::new(Site::new()), Origin::start(false).await);
    let tcp = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let (address, systemd) =
        (tcp.local_addr().unwrap(), UnixDatagram::bind(site.path("notify")).unwrap());
    let udp = UdpSocket::bind(address).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let activate = || {
        let flags = format!(
            "--admin 127.0.0.1:0 --cert cert.pem --key key.pem --upstream {}",
            origin.url()
        );
        let mut command = site.command("sh", "-c");
        command.arg(format!(
            "LISTEN_FDS=2 LISTEN_PID=$$ exec \"$0\" edge {flags} 3<&0 4>&1 0</dev/null >&2"
        ));
        command.arg(env!("CARGO_BIN_EXE_fulmar")).env("NOTIFY_SOCKET", site.path("notify"));
        command.stdin(OwnedFd::from(tcp.try_clone().unwrap()));
        Edge::spawn(command.stdout(OwnedFd::from(udp.try_clone().unwrap())))
    };
    let main_process = || {
        let mut message = [0; 100];
        let length = systemd.recv(&mut message).unwrap();
        let message = str::from_utf8(&message[..length]).unwrap();
        message
            .strip_prefix("MAINPID=")
            .unwrap()
            .strip_suffix("\nREADY=1\n")
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    let mut first = activate();
    assert_eq!((first.address, main_process()), (address, first.process.0.id()));
    first.signal("TERM", "draining");
    assert!(first.process.exit().success());
    let waiting = PROTOCOLS.map(|protocol| {
        let site = site.clone();
        tokio::spawn(
            async move { Client::new(&site, address, protocol).await.get("/").await.status },
        )
    });
    let mut second = activate();
    assert_eq!(main_process(), second.process.0.id());
    for request in waiting {
        assert_eq!(request.await.unwrap(), 200);
    }

    let load = Load::start(&site, address).await;
    second.signal("USR2", "draining");
    let third = Grandchild(main_process());
    assert_ne!(third.0, second.process.0.id());
    load.finish(&origin).await;
    assert!(second.process.exit().success());
}
