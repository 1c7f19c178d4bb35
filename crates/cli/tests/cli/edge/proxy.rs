//! `--upstream`, and upstreams in a configuration.

mod connections;

use std::sync::atomic::Ordering::Relaxed;

use http::HeaderMap;
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::client::{self, Client, PROTOCOLS, ask, fed, full, next_frame, raw};
use super::harness::{Edge, Site, eventually, free_port, pattern};
use super::origin::Origin;

async fn proxy() -> (Site, Origin, Edge) {
    let (site, origin) = (Site::new(), Origin::start(false).await);
    let edge = site.edge(&format!("--workers 1 --upstream {}", origin.url()));
    (site, origin, edge)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_origin_gets_honest_fields_and_no_hop_by_hop_ones() {
    let (site, origin, edge) = proxy().await;
    for protocol in PROTOCOLS {
        let forged =
            ["x-forwarded-for", "x_forwarded_for", "forwarded", "x-real-ip", "x-forwarded-host"];
        let request =
            forged.into_iter().fold(ask("GET /a%2Fb?c=d"), |r, name| r.header(name, "forged"));
        let request = request
            .header("cookie", "a=1")
            .header("cookie", "b=2")
            .header("traceparent", "00-ab-cd-01")
            .header("x-set-connection", "x-private")
            .header("x-set-x-private", "1")
            .header("x-set-alt-svc", "h3=\"elsewhere:1\"");
        let reply = Client::new(&site, edge.address, protocol).await.fetch(request).await;
        let seen = reply.text();
        for line in [
            "/a%2Fb?c=d HTTP/1.1\n",
            "\nhost: localhost\n",
            "\ncookie: a=1; b=2\n",
            "\ntraceparent: 00-ab-cd-01\n",
            "\nx-forwarded-for: 127.0.0.1\n",
            "\nx-forwarded-proto: https\n",
            "\nforwarded: for=127.0.0.1;host=\"localhost\";proto=https\n",
        ] {
            assert!(seen.contains(line), "{line:?} in {seen}");
        }
        assert!(
            !["forged", "early-data", "transfer-encoding"].iter().any(|x| seen.contains(x)),
            "{seen}"
        );
        assert!(!reply.headers.contains_key("x-private"));
        assert!(reply.headers["alt-svc"].as_bytes().starts_with(b"h3=\":"));
    }
    let hop = "connection: close, x-hop, x-forwarded-for, upgrade\r\nx-hop: 1\r\nupgrade: h2c";
    let seen =
        raw(&site, edge.address, &format!("GET / HTTP/1.1\r\nhost: a\r\n{hop}\r\n\r\n")).await;
    assert!(
        seen.contains("x-forwarded-for: 127") && !seen.contains("x-hop") && !seen.contains("h2c")
    );
    assert!(origin.notes.count("connection") < 4, "connections are used again");

    let edge = site.configured_edge("trusted_proxies = '127.0.0.0/8'", &origin.route());
    let request = ask("GET /").header("x-forwarded-for", "192.0.2.1");
    let seen = Client::new(&site, edge.address, "h2").await.fetch(request).await.text();
    assert!(seen.contains("x-forwarded-for: 192.0.2.1, 127.0.0.1\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn bodies_stream_both_ways_and_end_in_trailers() {
    let site = Site::new();
    for (multiplexed, version) in [(false, "http1"), (true, "HTTP2")] {
        let origin = Origin::start(multiplexed).await;
        let upstream =
            format!("[upstream.app]\norigins = '{}'\nprotocol = '{version}'", origin.url());
        let edge = site.configured_edge(&upstream, "upstream = 'app'");
        for protocol in PROTOCOLS {
            let mut client = Client::new(&site, edge.address, protocol).await;
            let (mut upload, body) = fed();
            let request = ask("POST /echo").header("te", "trailers").header("trailer", "sum");
            let mut echo = client
                .send(request.header("x-set-trailer", "sum"), body)
                .await
                .unwrap()
                .into_body();
            for word in ["one", "two"] {
                upload.send_data(word.into()).await.unwrap();
                assert_eq!(next_frame(&mut echo).await.into_data().unwrap(), word);
            }
            let trailers = HeaderMap::from_iter([("sum".parse().unwrap(), 6.into())]);
            upload.send_trailers(trailers.clone()).await.unwrap();
            drop(upload);
            assert_eq!(
                echo.collect().await.unwrap().trailers(),
                Some(&trailers),
                "{protocol} {version}"
            );

            let request = ask("PUT /echo").header("content-length", 5_000_000);
            let reply = client.try_fetch(request, full(pattern(5_000_000))).await.unwrap();
            assert!(reply.body == pattern(5_000_000));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_early_reply_arrives_and_a_cut_body_is_an_error() {
    let (site, _origin, edge) = proxy().await;
    for protocol in PROTOCOLS {
        let (mut upload, body) = fed();
        upload.send_data("begun".into()).await.unwrap();
        let mut client = Client::new(&site, edge.address, protocol).await;
        let reply = client.try_fetch(ask("POST /early"), body).await.unwrap();
        assert_eq!((reply.status, &reply.body[..]), (403, &b"no"[..]));
        let mut client = Client::new(&site, edge.address, protocol).await;
        let cut = client.try_fetch(ask("GET /cut"), full("")).await;
        assert!(cut.as_ref().map_or(true, |reply| reply.status == 502), "{protocol}: {cut:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_reads_only_after_its_upload_still_gets_an_early_reply() {
    let (site, _origin, edge) = proxy().await;
    let head = "PUT /a/../b HTTP/1.1\r\nhost: a\r\ncontent-length: 20000000\r\n\r\n";
    let reply = raw(&site, edge.address, &format!("{head}{}", "0".repeat(20_000_000))).await;
    assert!(reply.starts_with("HTTP/1.1 400"), "{reply}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_reader_holds_the_origin_back_and_leaving_cancels() {
    let (site, origin, edge) = proxy().await;
    for (done, protocol) in PROTOCOLS.into_iter().enumerate() {
        origin.notes.produced.store(0, Relaxed);
        let mut client = Client::new(&site, edge.address, protocol).await;
        let response = client.send(ask("GET /endless"), full("")).await.unwrap();
        let mut last = 0;
        eventually("the origin is held back", || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            let produced = origin.notes.produced.load(Relaxed);
            assert!(produced < 100 << 20, "{protocol}");
            std::mem::replace(&mut last, produced) == produced
        });
        drop(response);
        eventually("the body is dropped", || origin.notes.count("abandoned") == 2 * done + 1);

        let mut client = Client::new(&site, edge.address, protocol).await;
        let waiting = tokio::spawn(async move { client.get("/hang").await });
        eventually("the origin is asked", || origin.notes.count("GET /hang") == done + 1);
        waiting.abort();
        eventually("the request is dropped", || origin.notes.count("abandoned") == 2 * done + 2);
    }
    eventually("all memory is given back", || edge.metric("buffer_bytes") == 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_malformed_message_never_reaches_the_origin() {
    let (site, origin, edge) = proxy().await;
    for protocol in ["h3", "h2"] {
        for (declared, sent) in [(10, 5), (10, 15), (0, 1), (100_000, 99_999), (100_000, 100_001)] {
            // The declared bytes come first and alone, as if the message were whole.
            let (mut upload, body) = fed();
            tokio::spawn(async move {
                for length in [sent.min(declared), sent - sent.min(declared)] {
                    let _ = upload.send_data(pattern(length).into()).await;
                    tokio::time::sleep(std::time::Duration::from_millis(30)).await;
                }
            });
            let request =
                ask(&format!("POST /sink/{declared}/")).header("content-length", declared);
            let reply =
                Client::new(&site, edge.address, protocol).await.try_fetch(request, body).await;
            assert!(
                reply.as_ref().map_or(true, |r| r.status == 400),
                "{protocol} {declared}: {reply:?}"
            );
        }
    }
    for fields in [
        "host: a\r\nx: a\rb",
        "host: a\r\nx: a\r\n b",
        "host: a\r\ncontent-length: 1\r\ncontent-length: 2",
        "host: a\r\nhost: b",
        "host: a;for=b",
        "x: no host",
    ] {
        let request = format!("POST /sink/0/ HTTP/1.1\r\nconnection: close\r\n{fields}\r\n\r\n");
        assert!(raw(&site, edge.address, &request).await.starts_with("HTTP/1.1 400"), "{fields:?}");
    }
    assert_eq!(
        ["POST /sink/10/", "POST /sink/0/", "whole upload"].map(|n| origin.notes.count(n)),
        [0; 3]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn failures_are_502_or_504_and_only_safe_requests_are_sent_again() {
    let (site, first, second) =
        (Site::new(), Origin::start(false).await, Origin::start(false).await);
    let closed = format!("http://127.0.0.1:{}", free_port());
    let upstreams = format!(
        "[upstream.app]\norigins = ['{closed}', '{}', '{}']\n\
         [upstream.hasty]\norigins = '{1}'\nresponse_timeout = '200ms'",
        first.url(),
        second.url()
    );
    let routes = format!(
        "upstream = 'app'\n[[host.route]]\npath = '/closed'\nupstream = '{closed}'\n\
         [[host.route]]\npath = '/hang'\nupstream = 'hasty'"
    );
    let edge = site.configured_edge(&upstreams, &routes);
    let seen = |note| first.notes.count(note) + second.notes.count(note);
    let mut client = Client::new(&site, edge.address, "h3").await;
    for _ in 0..4 {
        let reply = client.try_fetch(ask("POST /sink"), full(pattern(100_000))).await.unwrap();
        assert_eq!(reply.body, "100000");
    }
    assert!(first.notes.count("POST /sink") > 0 && second.notes.count("POST /sink") > 0);
    assert_eq!(client.fetch(ask("POST /die")).await.status, 502);
    assert_eq!(client.get("/die").await.status, 502);
    assert_eq!((seen("POST /sink"), seen("POST /die"), seen("GET /die")), (4, 1, 2));
    assert_eq!(client.get("/closed").await.status, 502);
    assert_eq!(client.get("/hang").await.status, 504);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_origin_that_fails_its_checks_gets_no_requests_until_it_recovers() {
    let (site, sick, well) = (Site::new(), Origin::start(false).await, Origin::start(false).await);
    let checks = "health_path = '/health'\nhealth_interval = '30ms'";
    let upstream =
        format!("[upstream.app]\norigins = ['{}', '{}']\n{checks}", sick.url(), well.url());
    let edge = site.configured_edge(&upstream, "upstream = 'app'");
    let mut client = Client::new(&site, edge.address, "h2").await;
    for (is_sick, said, share) in [(true, "is down: /health gave 503", 0), (false, "is up", 2)] {
        sick.notes.sick.store(is_sick, Relaxed);
        edge.hear(said);
        edge.signal("HUP", "reloaded");
        for _ in 0..4 {
            assert_eq!(client.get("/x").await.status, 200);
        }
        assert_eq!(sick.notes.count("GET /x"), share);
        assert_eq!(edge.metric("origin_up"), if is_sick { 1.0 } else { 2.0 });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_origin_behind_tls_is_verified() {
    let (site, _origin, inner) = proxy().await;
    site.write("other.pem", std::fs::read(Site::new().path("cert.pem")).unwrap());
    for (ca, version, via) in
        [("cert", "auto", "2"), ("cert", "http1", "1.1"), ("other", "auto", "")]
    {
        let origin = format!("origins = 'https://{}/base/'", inner.address);
        let upstream = format!("[upstream.app]\n{origin}\nca = '{ca}.pem'\nprotocol = '{version}'");
        let edge =
            site.configured_edge(&upstream, "path = '/api'\nstrip_prefix = true\nupstream = 'app'");
        let reply = Client::new(&site, edge.address, "h3").await.get("/api/x").await;
        if via.is_empty() {
            assert_eq!(reply.status, 502);
            continue;
        }
        let seen = reply.text();
        assert!(
            seen.starts_with("/base/x ") && seen.contains(&format!("via: {via} fulmar")),
            "{seen}"
        );
        assert!(seen.contains(&format!("\nhost: {}\n", inner.address)), "{seen}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_websocket_is_tunnelled() {
    let (site, _origin, edge) = proxy().await;
    let mut stream = client::tcp(&site, edge.address, "http/1.1", "localhost").await.unwrap();
    let upgrade =
        "GET /socket HTTP/1.1\r\nhost: a\r\nconnection: Upgrade\r\nupgrade: WebSocket\r\n\r\n";
    stream.write_all(upgrade.as_bytes()).await.unwrap();
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap().into());
    }
    assert!(head.starts_with("HTTP/1.1 101") && head.contains("upgrade: websocket"), "{head}");
    for word in [7, 8] {
        stream.write_u32(word).await.unwrap();
        assert_eq!(stream.read_u32().await.unwrap(), word);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_in_early_data_is_marked_even_after_a_reload() {
    let (site, _origin, edge) = proxy().await;
    let tls = client::tls(&site, "h3");
    let relay = super::relay::Relay::start(edge.address, 0.0).await;
    let mut first = Client::Http3(client::quic(&tls, relay.address));
    for _ in 0..2 {
        assert!(!first.get("/").await.text().contains("early-data"));
    }
    edge.signal("HUP", "reloaded");
    // While nothing reaches the client, the handshake can't end.
    *relay.loss.lock().unwrap() = [0.0, 1.0];
    let mut resumed = Client::Http3(client::quic(&tls, relay.address));
    let reply = tokio::spawn(async move { resumed.get("/").await });
    eventually("the request is served", || edge.metric("zero_rtt_requests_total") == 1.0);
    *relay.loss.lock().unwrap() = [0.0, 0.0];
    assert!(reply.await.unwrap().text().contains("early-data: 1\n"));
}
