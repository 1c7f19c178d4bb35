//! Clients that pause, never read, trickle or never finish a hello.

use std::time::Duration;

use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::client::{Client, PROTOCOLS, ask, fed, full};
use super::harness::{Edge, Site, eventually, pattern};
use super::origin::Origin;

/// Files of 3 and 30 MiB, with an origin under `/up`.
async fn limited(limits: &str) -> (Site, Origin, Edge) {
    let (site, origin) =
        (Site { memory_cap: Some(128 << 10), ..Site::new() }, Origin::start(false).await);
    for size in [3, 30] {
        std::fs::File::create(site.path(&format!("www/{size}")))
            .unwrap()
            .set_len(size << 20)
            .unwrap();
    }
    let routes = format!(
        "root = 'www'\n[[host.route]]\npath = '/up'\nstrip_prefix = true\n{}",
        origin.route()
    );
    let edge = site.configured_edge(&format!("workers = 1\n[limits]\n{limits}"), &routes);
    (site, origin, edge)
}

async fn assert_serves(site: &Site, edge: &Edge) {
    for protocol in PROTOCOLS {
        let mut client = Client::new(site, edge.address, protocol).await;
        assert!(client.get("/a.bin").await.body == pattern(300_000));
        let upload = client.try_fetch(ask("PUT /up/sink"), full(pattern(300_000))).await;
        assert_eq!(upload.unwrap().body, "300000");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_download_goes_on_after_a_pause_longer_than_the_idle_timeout() {
    let (site, _origin, edge) = limited("idle_timeout = '1500ms'").await;
    let mut paused = Vec::new();
    for (protocol, size) in PROTOCOLS.into_iter().flat_map(|it| [(it, 3), (it, 30)]) {
        let mut client = Client::new(&site, edge.address, protocol).await;
        paused.push((
            client.send(ask(&format!("GET /{size}")), full("")).await.unwrap(),
            size,
            client,
        ));
    }
    tokio::time::sleep(Duration::from_secs(5)).await;
    for (response, size, _client) in paused {
        assert_eq!(response.into_body().collect().await.unwrap().to_bytes().len(), size << 20);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_takes_nothing_is_closed_in_time_and_its_memory_freed() {
    let (site, _origin, edge) = limited("idle_timeout = '2s'\nsend_timeout = '3s'").await;
    let mut stalled = Vec::new();
    for protocol in PROTOCOLS {
        let mut client = Client::new(&site, edge.address, protocol).await;
        stalled.push((client.send(ask("GET /30"), full("")).await.unwrap(), client));
    }
    eventually("they are gone", || {
        edge.metric("open_connections") + edge.metric("buffer_bytes") == 0.0
    });
    assert!(edge.limited("send_timeout") >= 2.0);
    for (response, _client) in stalled {
        assert!(response.into_body().collect().await.is_err());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_largest_holders_are_closed_first_and_others_are_served_meanwhile() {
    let (site, _origin, edge) = limited("buffer_memory = '8MiB'").await;
    let mut modest = Client::new(&site, edge.address, "http/1.1").await;
    let paused = modest.send(ask("GET /30"), full("")).await.unwrap();
    let mut hogs = Vec::new();
    for protocol in ["h2", "h3"].repeat(3) {
        let hog = Client::new(&site, edge.address, protocol).await;
        for mut same in std::iter::repeat_with(|| hog.share()).take(100) {
            hogs.push(tokio::spawn(async move {
                (same.send(ask("GET /up/endless"), full("")).await, same)
            }));
        }
    }
    eventually("the limit is met", || edge.limited("buffer_memory") > 0.0);
    assert_serves(&site, &edge).await;
    eventually("room is made", || {
        edge.metric("open_connections") < 7.0 && edge.metric("buffer_bytes") <= f64::from(6 << 20)
    });
    assert_eq!(paused.into_body().collect().await.unwrap().to_bytes().len(), 30 << 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn uploads_that_trickle_count_for_what_they_hold_and_not_for_their_windows() {
    let (site, _origin, edge) = limited("buffer_memory = '8MiB'").await;
    let mut trickles = Vec::new();
    // Their windows would be 15 times the limit.
    for protocol in PROTOCOLS.repeat(20) {
        let mut client = Client::new(&site, edge.address, protocol).await;
        let (mut upload, body) = fed();
        upload.send_data("a".into()).await.unwrap();
        trickles.push((client.send(ask("PUT /up/echo"), body).await.unwrap(), upload, client));
    }
    assert_serves(&site, &edge).await;
    for (response, upload, _client) in trickles {
        drop(upload);
        assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), "a");
    }
    assert_eq!(edge.limited("buffer_memory"), 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn large_heads_that_wait_for_an_origin_count_too() {
    let (site, origin, edge) = limited("buffer_memory = '4MiB'").await;
    let (hog, mut requests) = (Client::new(&site, edge.address, "h2").await, Vec::new());
    for mut same in std::iter::repeat_with(|| hog.share()).take(100) {
        let request = ask("GET /up/hang").header("cookie", "c".repeat(50_000));
        requests.push(tokio::spawn(async move {
            same.try_fetch(request, full("")).await.is_ok_and(|it| it.status == 200)
        }));
    }
    eventually("it is closed", || {
        edge.metric("open_connections") + edge.metric("buffer_bytes") == 0.0
    });
    assert!(origin.notes.count("GET /hang") < 100);
    assert_serves(&site, &edge).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_address_has_only_so_many_requests_on_all_its_connections() {
    let (site, origin, edge) =
        limited("requests_per_address = 3\nconnections_per_address = 3").await;
    let (first, mut hanging) =
        (Client::new(&site, edge.address, "h2").await, tokio::task::JoinSet::new());
    for mut same in std::iter::repeat_with(|| first.share()).take(3) {
        hanging.spawn(async move { same.get("/up/hang").await });
    }
    eventually("they arrive", || origin.notes.count("GET /hang") == 3);
    let mut second = Client::new(&site, edge.address, "http/1.1").await;
    assert_eq!(second.get("/").await.status, 429);
    drop(hanging);
    eventually("they have left", || edge.metric("buffer_bytes") == 0.0);
    assert_eq!(second.get("/").await.status, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn unfinished_tls_hellos_make_room_for_newer_ones() {
    let (site, _origin, edge) = limited("hellos = 16\nhandshakes = 8\nidle_timeout = '5m'").await;
    let mut mute = Vec::new();
    for _ in 0..160 {
        let mut stream = TcpStream::connect(edge.address).await.unwrap();
        let _ = stream.write_all(&[22, 3, 1, 8, 0, 1]).await;
        mute.push(stream);
    }
    eventually("all but one address's share are gone", || edge.limited("hellos") == 152.0);
    assert!(mute[151].read_u8().await.is_err());
    assert_serves(&site, &edge).await;
}
