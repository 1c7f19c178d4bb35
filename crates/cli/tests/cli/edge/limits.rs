//! Each limit refuses whoever passes it, under a memory cap, while another client is served.

use std::net::UdpSocket;

use fulmar_link::Rng;
use http_body_util::BodyExt;
use tokio::io::AsyncReadExt;

use super::client::{self, Client, PROTOCOLS, ask, fed, full};
use super::harness::{Edge, Site, eventually, pattern};
use super::origin::Origin;
use super::relay::Relay;

/// Files, with an origin under `/up`.
async fn limited(limits: &str) -> (Site, Origin, Edge) {
    let site = Site { memory_cap: Some(128 << 10), ..Site::new() };
    let origin = Origin::start(false).await;
    let routes = format!(
        "root = 'www'\n[[host.route]]\npath = '/up'\nstrip_prefix = true\n{}",
        origin.route()
    );
    let edge = site.configured_edge(&format!("workers = 2\n[limits]\n{limits}"), &routes);
    (site, origin, edge)
}

async fn assert_serves(site: &Site, edge: &Edge) {
    for protocol in PROTOCOLS {
        assert!(
            Client::new(site, edge.address, protocol).await.get("/a.bin").await.body
                == pattern(300_000)
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_past_the_limit_are_refused_until_one_leaves() {
    for limit in ["connections", "connections_per_address"] {
        let (site, _origin, edge) = limited(&format!("{limit} = 3")).await;
        let mut clients = Vec::new();
        for protocol in PROTOCOLS {
            clients.push(Client::new(&site, edge.address, protocol).await);
        }
        for protocol in PROTOCOLS {
            assert!(Client::try_new(&site, edge.address, protocol).await.is_err(), "{protocol}");
        }
        assert!(edge.limited(limit) >= 3.0);
        for client in &mut clients {
            assert_eq!(client.get("/").await.body, "home");
        }
        drop(clients);
        eventually("they have left", || edge.metric("open_connections") == 0.0);
        assert_serves(&site, &edge).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_handshake_flood_only_clients_that_answer_a_retry_get_a_connection() {
    let site = Site { memory_cap: Some(128 << 10), ..Site::new() };
    let edge = site.configured_edge("workers = 1\n[limits]\nhandshakes = 4", "root = 'www'");
    let deaf = Relay::start(edge.address, 0.0).await;
    *deaf.loss.lock().unwrap() = [0.0, 1.0];
    let tls = client::tls(&site, "h3");
    let _flood: Vec<_> = (0..40).map(|_| client::quic(&tls, deaf.address)).collect();
    eventually("the rest are sent a Retry", || edge.limited("handshakes") >= 36.0);
    eventually("only the first few got in", || edge.metric("open_connections") == 4.0);
    assert_serves(&site, &edge).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn large_heads_and_bodies_are_refused() {
    let (site, origin, edge) = limited("header_size = '4KiB'\nbody_size = '100KB'").await;
    for protocol in PROTOCOLS {
        let connect = || Client::new(&site, edge.address, protocol);
        let large = ask("GET /up/x").header("x", "0".repeat(5000));
        let reply = connect().await.try_fetch(large, full("")).await;
        assert!(reply.map_or(true, |reply| reply.status == 431), "{protocol}");

        let (_upload, body) = fed();
        let declared = ask("PUT /up/x").header("content-length", 100_001);
        assert_eq!(connect().await.send(declared, body).await.unwrap().status(), 413);
        let (mut upload, body) = fed();
        upload.send_data(pattern(100_001).into()).await.unwrap();
        assert_eq!(connect().await.send(ask("PUT /up/sink"), body).await.unwrap().status(), 413);
        let fits = connect().await.try_fetch(ask("PUT /up/sink"), full(pattern(100_000))).await;
        assert_eq!(fits.unwrap().body, "100000");
    }
    assert_eq!(
        ["GET /x", "PUT /x", "whole upload"].map(|note| origin.notes.count(note)),
        [0, 0, 3]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_past_the_stream_limit_wait() {
    let (site, origin, edge) = limited("streams = 3").await;
    let connection = client::quic(&client::tls(&site, "h3"), edge.address);
    let head = ask("GET /up/hang").body(()).unwrap();
    let _held: Vec<_> = (0..5).map(|_| connection.request(&head, true).unwrap()).collect();
    eventually("three arrive", || origin.notes.count("GET /hang") == 3);
    assert_serves(&site, &edge).await;
    assert_eq!((origin.notes.count("GET /hang"), connection.waiting_requests()), (3, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_cancels_too_fast_loses_its_connection() {
    for protocol in ["h3", "h2"] {
        let (site, origin, edge) = limited("resets_per_second = 3").await;
        let mut client = Client::new(&site, edge.address, protocol).await;
        let mut asking = tokio::task::JoinSet::new();
        for mut same in std::iter::repeat_with(|| client.share()).take(8) {
            asking.spawn(async move { same.get("/up/hang").await });
        }
        eventually("they arrive", || origin.notes.count("GET /hang") == 8);
        drop(asking);
        eventually("the limit is met", || edge.limited("resets_per_second") == 1.0);
        assert!(client.try_fetch(ask("GET /"), full("")).await.is_err());
        assert_serves(&site, &edge).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn silent_peers_are_dropped_and_those_who_wait_for_an_origin_are_not() {
    let (site, origin, edge) = limited("idle_timeout = '2s'").await;
    origin.notes.holding.store(true, std::sync::atomic::Ordering::Relaxed);
    let (mut idle, mut waiting, mut stalled) = (Vec::new(), Vec::new(), Vec::new());
    for protocol in PROTOCOLS {
        let mut client = Client::new(&site, edge.address, protocol).await;
        waiting.push(tokio::spawn(async move { client.get("/up/held").await.status }));
        idle.push(Client::new(&site, edge.address, protocol).await);
        let mut client = Client::new(&site, edge.address, protocol).await;
        stalled.push(tokio::spawn(async move {
            let (_upload, body) = fed();
            client.send(ask("PUT /up/sink"), body).await.unwrap().status()
        }));
    }
    let mut mute = tokio::net::TcpStream::connect(edge.address).await.unwrap();
    assert!(mute.read_u8().await.is_err());
    for upload in stalled {
        assert_eq!(upload.await.unwrap(), 408);
    }
    eventually("only those who wait are left", || edge.metric("open_connections") == 3.0);
    origin.notes.holding.store(false, std::sync::atomic::Ordering::Relaxed);
    for request in waiting {
        assert_eq!(request.await.unwrap(), 200);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_that_never_read_cannot_take_the_memory_that_others_need() {
    let (site, _origin, edge) = limited("buffer_memory = '4MiB'").await;
    std::fs::File::create(site.path("www/big")).unwrap().set_len(1 << 30).unwrap();
    let (tls, mut hogs) = (client::tls(&site, "h3"), Vec::new());
    let stingy = fulmar_transport::Config::default().stream_window(1000);
    for _ in 0..6 {
        let hog = fulmar_net::Connection::connect(edge.address, "localhost", tls.clone(), &stingy)
            .unwrap();
        for _ in 0..50 {
            let (_, mut receiver) = hog.request(&ask("GET /big").body(()).unwrap(), true).unwrap();
            receiver.response().await.unwrap();
            hogs.push(receiver);
        }
    }
    // Unchecked, 300 streams would hold 19 MiB.
    let held = edge.metric("buffer_bytes");
    assert!((2e6..4.5e6).contains(&held), "{held}");
    assert_serves(&site, &edge).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_response_does_not_wait_for_the_memory_that_large_ones_hold() {
    let (site, _origin, edge) = limited("buffer_memory = '4MiB'").await;
    let (tls, stingy) =
        (client::tls(&site, "h3"), fulmar_transport::Config::default().stream_window(4000));
    let connection = fulmar_net::Connection::connect(edge.address, "localhost", tls, &stingy);
    let (mut client, mut unread) = (Client::Http3(connection.unwrap()), Vec::new());
    for _ in 0..50 {
        unread.push(client.send(ask("GET /a.bin"), full("")).await.unwrap());
    }
    assert!(edge.metric("buffer_bytes") >= f64::from(2 << 20));

    assert_eq!(client.get("/").await.body, "home");
    // The origin states the length of one, and not of the other.
    let sized = client.try_fetch(ask("POST /up/sink"), full(vec![0; 2000])).await;
    assert_eq!(sized.unwrap().body, "2000");
    let chunked = client.get("/up/chunked").await;
    assert_eq!((chunked.headers.get("content-length"), &*chunked.text()), (None, "one, two"));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_read_ahead_from_an_origin_counts_as_buffer_memory() {
    let (site, origin) =
        (Site { memory_cap: Some(128 << 10), ..Site::new() }, Origin::start(true).await);
    let upstream = format!("[upstream.app]\norigins = '{}'\nprotocol = 'http2'", origin.url());
    let settings = format!("workers = 2\n[limits]\nbuffer_memory = '4MiB'\n{upstream}");
    let routes = "root = 'www'\n[[host.route]]\npath = '/endless'\nupstream = 'app'";
    let edge = site.configured_edge(&settings, routes);
    let (tls, stingy) =
        (client::tls(&site, "h3"), fulmar_transport::Config::default().stream_window(1000));
    let mut held = Vec::new();
    // Unchecked, 300 responses would hold 150 MiB.
    for _ in 0..3 {
        let hog = fulmar_net::Connection::connect(edge.address, "localhost", tls.clone(), &stingy);
        let (hog, head) = (hog.unwrap(), ask("GET /endless").body(()).unwrap());
        for (_, mut receiver) in Vec::from_iter((0..100).map(|_| hog.request(&head, true).unwrap()))
        {
            if receiver.response().await.unwrap().status() == 200 {
                held.push(receiver);
            }
        }
    }
    assert!((3..100).contains(&held.len()), "{}", held.len());
    assert!(edge.limited("buffer_memory") >= 200.0);
    assert_serves(&site, &edge).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn loss_cannot_make_the_edge_send_more_than_its_multiple() {
    let (site, _origin, edge) = limited("send_multiple = 2").await;
    let relay = Relay::start(edge.address, 0.0).await;
    let mut client = Client::new(&site, relay.address, "h3").await;
    client.get("/").await;
    *relay.loss.lock().unwrap() = [0.0, 0.65];
    let fetching = tokio::spawn(async move {
        while let Ok(response) = client.send(ask("GET /a.bin"), full("")).await {
            let _ = response.into_body().collect().await;
        }
    });
    eventually("the limit is met", || edge.limited("send_multiple") == 1.0);
    fetching.abort();
    assert_serves(&site, &edge).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_datagram_stops_the_edge() {
    let (site, _origin, edge) = limited("").await;
    let (socket, mut rng) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Rng::new(1));
    for round in 0..3000 {
        let length = [0, 1, 9, 21, 50, 1200, 1500, 8000][round % 8];
        let mut datagram: Vec<u8> = (0..length).map(|_| rng.next_u64() as u8).collect();
        if let (true, Some(version)) = (rng.chance(0.5), datagram.get_mut(1..6)) {
            version.copy_from_slice(&[0, 0, 0, 1, 8]);
        }
        socket.send_to(&datagram, edge.address).unwrap();
    }
    // New source ports, so that every worker is reached.
    for _ in 0..8 {
        assert_eq!(Client::new(&site, edge.address, "h3").await.get("/").await.body, "home");
    }
}
