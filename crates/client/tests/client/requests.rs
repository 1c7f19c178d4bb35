//! What a request does, which is the same over every protocol.

use std::time::Duration;

use fulmar::{ErrorKind, Mode, Priority, Protocol};

use crate::pages::{content, get, request, send, streamed};
use crate::server::{PROTOCOLS, Server};

#[tokio::test]
async fn bodies_go_both_ways_on_one_connection() {
    for protocol in PROTOCOLS {
        let (server, client) = Server::speaking(protocol).await;
        for length in [0, 1, 300_000] {
            let sent = content(9, length);
            for body in [sent.clone().into(), streamed(sent.clone(), false)] {
                let (echo, record) =
                    send(&client, request("POST", &server.url("/echo"), body)).await.unwrap();
                assert_eq!(
                    (echo, record.protocol, record.bytes_sent),
                    (sent.clone(), Some(protocol), length as u64)
                );
            }
        }
        let head = send(&client, request("HEAD", &server.url("/file/4000"), ())).await.unwrap();
        assert_eq!(
            (head.0.len(), server.script().connections.iter().sum()),
            (0, 1),
            "{protocol:?}"
        );
    }
}

#[tokio::test]
async fn trailers_and_the_peer_reach_the_caller() {
    for protocol in [Protocol::Http3, Protocol::Http2] {
        let (server, client) = Server::speaking(protocol).await;
        let (head, mut body) = client.get(&server.url("/trailers/5")).await.unwrap().into_parts();
        body.collect(5).await.unwrap();
        assert_eq!(body.trailers().unwrap()["sum"], "7");
        let peer = head.extensions.get::<fulmar::Peer>().unwrap();
        assert!(matches!(peer.cipher_suite, Some(0x1301..=0x1303)));
        assert_eq!((peer.address.port(), peer.certificates.len()), (server.port, 1));
    }
}

#[tokio::test]
async fn a_cut_body_is_an_error_every_time_it_is_read() {
    for protocol in PROTOCOLS {
        let (server, client) = Server::speaking(protocol).await;
        let Ok(mut response) = client.get(&server.url("/cut/200000")).await else { continue };
        let error = response.body_mut().collect(usize::MAX).await.unwrap_err();
        assert_eq!(response.body_mut().chunk().await, Err(error));
    }
}

#[tokio::test]
async fn a_failing_or_mislabelled_upload_is_the_bodys_error_and_never_looks_whole() {
    for protocol in PROTOCOLS {
        let (server, client) = Server::speaking(protocol).await;
        for (fails, stated) in [(true, None), (false, Some(999)), (false, Some(1001))] {
            let mut request =
                request("PUT", &server.url("/echo"), streamed(content(0, 1000), fails));
            request
                .headers_mut()
                .extend(stated.map(|n: u64| (http::header::CONTENT_LENGTH, n.into())));
            let error = send(&client, request).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Body, "{protocol:?} {stated:?}: {error}");
        }
        get(&client, &server.url("/file/1")).await.unwrap();
        assert!(
            server
                .script()
                .seen
                .iter()
                .all(|seen| seen.head.method == "GET" || seen.body.is_none())
        );
    }
}

#[tokio::test]
async fn dropping_a_body_stops_the_server_and_is_recorded() {
    for protocol in PROTOCOLS {
        let (server, client) = Server::speaking(protocol).await;
        drop(client.get(&server.url("/file/30000000")).await.unwrap());
        server.until(|script| script.abandoned == 1).await;
        assert_eq!(client.recent_records()[0].error, Some(ErrorKind::Cancelled));
        get(&client, &server.url("/file/1")).await.unwrap();
    }
}

#[tokio::test]
async fn both_time_limits_end_a_wait_for_the_head_or_the_body() {
    let limit = Some(Duration::from_millis(100));
    for protocol in PROTOCOLS {
        let (server, client) = Server::speaking(protocol).await;
        for options in [client.defaults().timeout(limit), client.defaults().stall_timeout(limit)] {
            for path in ["/hang", "/stall/10"] {
                let response =
                    client.send_with(request("GET", &server.url(path), ()), options.clone());
                let error =
                    async { response.await?.body_mut().collect(99).await }.await.unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Timeout);
            }
        }
    }
}

#[tokio::test]
async fn cancel_all_and_close_end_what_is_in_flight() {
    let (server, client) = Server::speaking(Protocol::Http3).await;
    for (index, kind) in [ErrorKind::Cancelled, ErrorKind::Closed].into_iter().enumerate() {
        let url = server.url("/hang");
        let (outcome, ()) = tokio::join!(client.get(&url), async {
            server.until(|script| script.seen.len() > index).await;
            if index == 0 { client.cancel_all() } else { client.close().await }
        });
        assert_eq!(outcome.unwrap_err().kind(), kind);
    }
    assert_eq!(client.get(&server.url("/file/1")).await.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn gzip_is_decoded_only_when_the_client_asked_for_it() {
    let (server, client) = Server::speaking(Protocol::Http3).await;
    let mut response = client.get(&server.url("/gzip/500000")).await.unwrap();
    assert!(!response.headers().contains_key("content-length"));
    assert_eq!(response.body_mut().collect(usize::MAX).await.unwrap(), content(0, 500_000));

    let mut own = request("GET", &server.url("/gzip/500000"), ());
    own.headers_mut().insert("accept-encoding", "gzip".parse().unwrap());
    assert_eq!(send(&client, own).await.unwrap().0[..2], [0x1f, 0x8b]);
}

#[tokio::test]
async fn redirects_keep_or_drop_the_body_as_their_status_says() {
    let (server, client) = Server::speaking(Protocol::Http3).await;
    for (status, method, echo) in
        [(301, "GET", ""), (303, "GET", ""), (307, "POST", "x"), (308, "POST", "x")]
    {
        let url = server.url(&format!("/redirect/{status}?/echo"));
        assert_eq!(send(&client, request("POST", &url, "x")).await.unwrap().0, echo);
        assert_eq!(server.script().seen.last().unwrap().head.method, method);
    }
    let once = request("POST", &server.url("/redirect/307?/echo"), streamed("x".into(), false));
    assert_eq!(client.send(once).await.unwrap().status(), 307);
    for path in ["/redirect/302", "/redirect/302?ftp://a/"] {
        assert_eq!(client.get(&server.url(path)).await.unwrap_err().kind(), ErrorKind::Redirect);
    }
}

#[tokio::test]
async fn credentials_do_not_follow_a_redirect_to_another_origin() {
    let (server, client) = Server::speaking(Protocol::Http3).await;
    let back = server.url("/echo");
    let away = format!("https://other.test:{}/redirect/302?{back}", server.port);
    let mut request =
        request("GET", &server.url(&format!("/redirect/302?/redirect/302?{away}")), ());
    for name in ["authorization", "cookie", "x-key", "x-plain"] {
        let mut value = http::HeaderValue::from_static("v");
        value.set_sensitive(name == "x-key");
        request.headers_mut().insert(name, value);
    }
    let response = client.send(request).await.unwrap();
    assert_eq!(response.extensions().get::<http::Uri>().unwrap().to_string(), back);
    let carried = |seen: &crate::pages::Seen| {
        seen.head.headers.values().filter(|value| *value == "v").count()
    };
    assert_eq!(server.script().seen.iter().map(carried).collect::<Vec<_>>(), [4, 4, 1, 1]);
}

#[tokio::test]
async fn headers_meant_for_http1_are_made_to_fit_and_a_priority_is_stated() {
    for protocol in PROTOCOLS {
        let (server, client) = Server::speaking(protocol).await;
        let mut request = request("GET", &server.url("/file/1"), ());
        for (name, value) in
            [("host", "virtual.test"), ("connection", "keep-alive"), ("te", "gzip")]
        {
            request.headers_mut().insert(name, value.parse().unwrap());
        }
        client
            .send_with(request, client.defaults().priority(Priority::new(1, true)))
            .await
            .unwrap();
        let head = server.script().seen[0].head.clone();
        assert_eq!(
            head.uri.host().unwrap_or_else(|| head.headers["host"].to_str().unwrap()),
            "virtual.test"
        );
        assert_eq!(head.headers["priority"], "u=1, i");
    }
}

#[tokio::test]
async fn raising_a_priority_lets_a_later_response_overtake_an_earlier_one() {
    let (server, client) = Server::speaking(Protocol::Http3).await;
    let (url, priority) = (server.url("/lump/3000000"), Priority::new(7, false));
    let fetch = async |options| {
        let mut response = client.send_with(request("GET", &url, ()), options).await.unwrap();
        response.body_mut().collect(usize::MAX).await.unwrap();
    };
    // On an open connection both requests leave at their first poll, before this runs.
    client.preconnect(&url).await.unwrap();
    let raise = async { priority.set(0, false) };
    let later = client.defaults().priority(priority.clone()).tag("order", "later");
    tokio::join!(fetch(client.defaults()), fetch(later), raise);
    assert_eq!(server.script().seen[1].head.headers["priority"], "u=7");
    assert!(client.recent_records()[0].tags.contains_key("order"), "{:?}", client.recent_records());
}

#[tokio::test]
async fn bad_arguments_are_refused_before_anything_is_sent() {
    let server = Server::start().await;
    let client = server.client(Mode::Http3);
    for url in ["", "site.test", "ftp://site.test/", "https://site.test:99999/", "https://a b/"] {
        assert_eq!(client.get(url).await.unwrap_err().kind(), ErrorKind::Invalid, "{url}");
    }
    let mut wrong = request("POST", &server.url("/echo"), "abc");
    wrong.headers_mut().insert("content-length", 4.into());
    assert_eq!(client.send(wrong).await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(server.script().connections, [0, 0]);
    let error = server.builder(Mode::Http3).hint("https://a", 443).build().unwrap_err();
    assert_eq!(error.to_string(), r#""https://a" is not a host name or an IP address"#);
}
