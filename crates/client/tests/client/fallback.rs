//! Discovery, fallback, resuming, migration and 0-RTT, with real bytes.

use fulmar::{Client, ErrorKind, Mode, Network, NetworkKind, Protocol, Retry, Why};
use fulmar_link::Rng;

use crate::pages::{content, get, request, send};
use crate::server::{PROTOCOLS, STREAMS, Server};

const SIZE: usize = 2_000_000;

/// A client with an open HTTP/3 connection, on a path that dies after `udp_left` more bytes.
pub(crate) async fn doom(server: &Server, client: &Client, udp_left: usize) {
    while get(client, &server.url("/file/1"))
        .await
        .is_ok_and(|(_, r)| r.protocol != Some(Protocol::Http3))
    {}
    let mut script = server.script();
    (script.udp_left, script.seen) = (Some(udp_left), Vec::new());
}

#[tokio::test]
async fn alt_svc_leads_from_tcp_to_http3() {
    let server = Server::start().await;
    let (client, url) = (server.client(Mode::Discover), server.url("/file/1"));
    assert_eq!(get(&client, &url).await.unwrap().1.why, Some(Why::Undiscovered));
    doom(&server, &client, usize::MAX).await;
    let (_, record) = get(&client, &url).await.unwrap();
    assert_eq!((record.protocol, record.why), (Some(Protocol::Http3), Some(Why::AltSvc)));
}

#[tokio::test]
async fn with_udp_blocked_a_post_goes_once_over_tcp() {
    let server = Server::start().await;
    server.script().udp_left = Some(0);
    let (_, record) = send(&server.client(Mode::Http3), request("POST", &server.url("/echo"), "x"))
        .await
        .unwrap();
    assert_eq!((record.protocol, record.why), (Some(Protocol::Http2), Some(Why::WonRace)));
    assert_eq!(server.script().seen.len(), 1);
}

#[tokio::test]
async fn a_black_hole_leaves_the_body_intact_whether_or_not_the_server_knows_ranges() {
    for (udp_left, ignores_range, http1) in
        [(0, false, false), (SIZE / 4, false, true), (SIZE / 4, true, false)]
    {
        let server = Server::start().await;
        let client = server.client(Mode::Http3);
        doom(&server, &client, udp_left).await;
        server.script().ignores_range = ignores_range;
        server.script().http1 = http1;
        let (body, record) = get(&client, &server.url(&format!("/file/{SIZE}"))).await.unwrap();
        assert!(body == content(0, SIZE));
        assert_eq!(
            (record.status, record.attempts, record.bytes_received),
            (Some(200), 2, SIZE as u64)
        );
        assert_ne!(record.protocol, Some(Protocol::Http3));
        let headers = server.script().seen.last().unwrap().head.headers.clone();
        assert_eq!(headers.contains_key("range") && headers["if-range"] == "\"0\"", udp_left > 0);
    }
}

#[tokio::test]
async fn a_body_that_changed_or_has_no_validator_is_an_error() {
    let broken = async |page| {
        let server = Server::start().await;
        let client = server.client(Mode::Http3);
        doom(&server, &client, SIZE / 4).await;
        let mut response = client.get(&server.url(&format!("/{page}/{SIZE}"))).await.unwrap();
        server.script().version = 1;
        response.body_mut().collect(SIZE).await.unwrap_err().kind()
    };
    assert_eq!(
        tokio::join!(broken("file"), broken("plain")),
        (ErrorKind::Changed, ErrorKind::ConnectionLost)
    );
}

#[tokio::test]
async fn r1_a_post_whose_connection_dies_before_any_reply_is_an_error_and_was_seen_once() {
    for (protocol, go_away_first) in PROTOCOLS.into_iter().flat_map(|p| [(p, false), (p, true)]) {
        let (server, client) = Server::speaking(protocol).await;
        let (outcome, ()) =
            tokio::join!(client.send(request("POST", &server.url("/hang"), "x")), async {
                server.until(|script| script.seen.len() == 1).await;
                if go_away_first {
                    server.go_away();
                    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                }
                server.kill();
            });
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::ConnectionLost, "{protocol:?}");
        assert_eq!(server.script().seen.len(), 1);
    }
}

#[tokio::test]
async fn a_post_to_a_server_that_forgot_the_connection_runs_once_if_it_may_be_sent_again() {
    let server = Server::start().await;
    let client = server.client(Mode::Http3);
    doom(&server, &client, usize::MAX).await;
    server.script().forgotten = 1;
    let options = client.defaults().retry(Retry::IfUnacknowledged);
    let response = client.send_with(request("POST", &server.url("/echo"), "x"), options).await;
    assert_eq!(response.unwrap().into_body().collect(1).await.unwrap(), "x");
    assert_eq!(server.script().seen.len(), 1);
    server.until(|script| script.connections[0] == 2).await;
    doom(&server, &client, usize::MAX).await;
}

#[tokio::test]
async fn r1_a_post_that_crosses_a_goaway_is_run_once_on_a_new_connection() {
    for protocol in [Protocol::Http3, Protocol::Http2] {
        let (server, client) = Server::speaking(protocol).await;
        for round in 1..=5 {
            assert_eq!(
                send(&client, request("POST", &server.url("/echo"), "x")).await.unwrap().0,
                "x"
            );
            assert_eq!(server.script().seen.len(), round);
            server.go_away();
        }
        assert!(server.script().connections.iter().sum::<usize>() >= 3);
    }
}

#[tokio::test]
async fn r2_a_download_goes_on_after_a_change_of_network() {
    for (protocol, attempts) in PROTOCOLS.into_iter().zip([1, 2, 2]) {
        let (server, client) = Server::speaking(protocol).await;
        let mut body = client.get(&server.url("/file/6000000")).await.unwrap().into_body();
        let first = body.chunk().await.unwrap().unwrap();
        client.network_changed(Network::new(NetworkKind::Cellular, "310260"));
        assert!([first, body.collect(usize::MAX).await.unwrap()].concat() == content(0, 6_000_000));
        assert_eq!((body.record().protocol, body.record().attempts), (Some(protocol), attempts));
    }
}

#[tokio::test]
async fn a_resumed_connection_takes_only_safe_requests_in_0_rtt_and_survives_a_425() {
    for (method, path, zero_rtt, early) in [
        ("GET", "/file/1", true, &[true][..]),
        ("POST", "/echo", false, &[false]),
        ("GET", "/early", false, &[true, false]),
    ] {
        let (server, client) = Server::speaking(Protocol::Http3).await;
        doom(&server, &client, usize::MAX).await;
        doom(&server, &client, usize::MAX).await;
        let (_, record) =
            send(&client.unpooled(), request(method, &server.url(path), ())).await.unwrap();
        assert_eq!((record.status, record.zero_rtt), (Some(200), zero_rtt));
        assert_eq!(server.script().seen.iter().map(|seen| seen.early).collect::<Vec<_>>(), early);
    }
}

#[tokio::test]
async fn requests_beyond_the_servers_streams_get_a_second_connection() {
    let (server, client) = Server::speaking(Protocol::Http3).await;
    let mut running = tokio::task::JoinSet::new();
    for _ in 0..STREAMS + 10 {
        let (client, url) = (client.clone(), server.url("/hang"));
        running.spawn(async move { client.get(&url).await });
    }
    server.until(|script| script.seen.len() == STREAMS as usize + 10).await;
    assert_eq!(server.script().connections, [2, 0]);
}

#[tokio::test]
async fn a_preconnect_leaves_nothing_for_the_request_to_wait_for() {
    let (server, client) = Server::speaking(Protocol::Http3).await;
    client.preconnect(&server.url("/")).await.unwrap();
    assert_eq!(get(&client, &server.url("/file/1")).await.unwrap().1.handshake, None);
    assert_eq!((server.script().connections, client.recent_records().len()), ([1, 0], 1));
}

#[tokio::test]
async fn mixed_requests_among_kills_goaways_and_moves_give_no_wrong_byte_and_run_no_post_twice() {
    let server = Server::start().await;
    let (client, mut rng) = (server.client(Mode::Http3), Rng::new(1));
    let (mut running, mut whole) = (tokio::task::JoinSet::new(), 0);
    for serial in 0..1000 {
        match rng.below(60) {
            0 => server.kill(),
            1 => server.go_away(),
            2 => client.network_changed(Network::new(NetworkKind::Wifi, &serial.to_string())),
            3 => client.set_enabled(rng.chance(0.6)),
            4 => server.script().http1 = rng.chance(0.3),
            _ => {}
        }
        let length = rng.log_uniform(1.0, 200_000.0) as usize;
        let (request, expected) = match rng.chance(0.3) {
            true => (
                request("POST", &server.url("/echo"), serial.to_string()),
                serial.to_string().into(),
            ),
            false => {
                (request("GET", &server.url(&format!("/file/{length}")), ()), content(0, length))
            }
        };
        let client = client.clone();
        running.spawn(async move {
            send(&client, request).await.map(|(body, _)| assert!(body == expected))
        });
        if running.len() == 12 {
            whole += usize::from(running.join_next().await.unwrap().unwrap().is_ok());
        }
    }
    running.join_all().await;
    let mut posts = std::collections::HashSet::new();
    let script = server.script();
    let mut bodies =
        script.seen.iter().filter(|seen| seen.head.method == "POST").flat_map(|seen| &seen.body);
    assert!(bodies.all(|body| posts.insert(body)), "a POST ran twice");
    assert!(whole > 850, "{whole}");
}

#[tokio::test]
async fn an_upload_that_was_cut_off_midway_is_sent_again_if_its_caller_allows_it() {
    let server = Server::start().await;
    let client = server.client(Mode::Http3);
    doom(&server, &client, 300).await;
    let (post, whole) =
        (request("POST", &server.url("/file/1"), content(0, SIZE)), content(0, SIZE));
    let response = client.send_with(post, client.defaults().retry(Retry::IfUnacknowledged)).await;
    assert_eq!(response.unwrap().body().record().attempts, 2);
    assert_eq!(
        server.script().seen.iter().filter(|it| it.body.as_ref() == Some(&whole)).count(),
        1
    );
}

#[tokio::test]
async fn a_quiet_connection_is_checked_before_its_callers_time_runs_out() {
    let (server, client) = Server::speaking(Protocol::Http3).await;
    let limit = std::time::Duration::from_secs(3);
    let options = client.defaults().stall_timeout(None).host_timeout(Some(limit));
    let response = client.send_with(request("GET", &server.url("/stall/10"), ()), options).await;
    tokio::spawn(async { response.unwrap().body_mut().collect(SIZE).await });
    tokio::time::sleep(limit / 4).await;
    server.script().udp_left = Some(SIZE);
    // This gives up before the 25 s after which any quiet connection has a PING.
    server.until(|script| script.udp_left < Some(SIZE)).await;
}
