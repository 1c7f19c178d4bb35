//! The app's switches: for one request, for other vendors' servers and for a logout.

use fulmar::{Mode, Off, Protocol, Why};
use fulmar_transport::Config;

use crate::monitoring::KILL;
use crate::pages::{get, request};
use crate::server::{HOST, Server, identity};

#[tokio::test]
async fn one_request_can_be_kept_on_tcp_beside_an_open_http3_connection() {
    let (server, client) = Server::speaking(Protocol::Http3).await;
    for (tcp_only, protocol) in
        [(false, Protocol::Http3), (true, Protocol::Http2), (false, Protocol::Http3)]
    {
        let request = request("GET", &server.url("/file/1"), ());
        let response = client.send_with(request, client.defaults().tcp_only(tcp_only)).await;
        assert_eq!(response.unwrap().body().record().protocol, Some(protocol));
    }
}

#[tokio::test]
async fn with_edges_only_no_request_reaches_another_server_over_http3() {
    let server = Server::configured(identity(|_| {}), Config::stock()).await;
    let client = server.builder(Mode::Http3).edges_only(true).build().unwrap();
    loop {
        let (_, record) = get(&client, &server.url("/file/1")).await.unwrap();
        assert_eq!(record.protocol, Some(Protocol::Http2));
        if record.why == Some(Why::NotAnEdge) {
            break;
        }
        assert!(record.why == Some(Why::WonRace) && server.script().seen.len() < 1000);
    }
    client.retire_connections();
    get(&client, &server.url("/file/1")).await.unwrap();
    assert_eq!(server.script().tokens.len(), 1);
}

#[tokio::test]
async fn an_edge_is_known_even_to_a_client_that_wants_no_repair() {
    let server = Server::start().await;
    let policy = br#"{"version": 1, "default": "http3-no-repair"}"#;
    let client = server.builder(Mode::Http3).edges_only(true).initial_policy(policy);
    let client = client.build().unwrap();
    loop {
        match get(&client, &server.url("/file/1")).await.unwrap().1.why.unwrap() {
            Why::Hint => break,
            why => assert!(why == Why::WonRace && server.script().seen.len() < 1000),
        }
    }
}

#[tokio::test]
async fn after_an_eviction_no_scope_shows_a_ticket_or_a_token() {
    let (server, root) = Server::speaking(Protocol::Http3).await;
    for client in [root.unpooled(), root.scoped(Default::default())] {
        for evict in [false, true] {
            // The second response comes after the ticket and the token.
            for _ in 0..2 {
                get(&client, &server.url("/file/1")).await.unwrap();
            }
            if evict {
                root.evict_connections()
            } else {
                root.retire_connections()
            }
            let before = server.script().tokens.len();
            let (_, record) = get(&client, &server.url("/file/1")).await.unwrap();
            assert_eq!(
                (record.zero_rtt, &server.script().tokens[before..]),
                (!evict, &[!evict][..])
            );
        }
    }
}

#[tokio::test]
async fn it_says_why_http3_is_off() {
    let client = fulmar::Client::builder().build().unwrap();
    let rule = br#"{"version": 1, "rules": [{"hosts": ["site.test"], "arms": [{"arm": "tcp", "percent": 100}]}]}"#;
    client.set_policy(rule).unwrap();
    assert_eq!([client.why_off("SITE.test"), client.why_off("a.test")], [Some(Off::TcpArm), None]);
    client.set_policy(KILL).unwrap();
    assert_eq!(client.why_off(HOST), Some(Off::Killed));
    client.set_enabled(false);
    assert_eq!(client.why_off(HOST), Some(Off::Disabled));
}
