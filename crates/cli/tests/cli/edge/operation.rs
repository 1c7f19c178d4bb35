//! Hosts, reloads, drains, logs and workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fulmar_h3::Closed;
use fulmar_transport::CloseReason;
use http::Request;
use http_body_util::BodyExt;

use super::client::{self, Client, PROTOCOLS, ask, full};
use super::harness::{Site, eventually, free_port, output, pattern, plain_get};
use super::origin::Origin;

#[tokio::test]
async fn hosts_are_chosen_by_name_and_routes_by_longest_path() {
    let (site, other) = (Site::new(), Site::new());
    site.write("deep/x", "deep");
    let host = |names: &str, dir: &std::path::Path, routes: &str| {
        let dir = dir.display();
        format!(
            "[[host]]\nnames = {names}\ncert = '{dir}/cert.pem'\nkey = '{dir}/key.pem'\nroute = [{routes}]\n"
        )
    };
    let routes = "{ root = 'www' }, { path = '/a/b/', root = 'deep', strip_prefix = true }";
    let hosts = host("['localhost', 'A.test']", site.dir.path(), routes)
        + &host("'*.b.test'", other.dir.path(), "{ path = '/x', root = 'deep' }");
    // As Notepad saves it.
    site.write(
        "edge.toml",
        format!("\u{feff}listen = '127.0.0.1:0'\n{hosts}").replace('\n', "\r\n"),
    );
    assert_eq!(
        output(&mut site.fulmar("edge --config edge.toml --check")),
        b"the configuration is valid\n"
    );
    let edge = site.start("--config edge.toml");

    assert!(client::tcp(&site, edge.address, "h2", "a.test").await.is_ok());
    assert!(client::tcp(&site, edge.address, "h2", "x.b.test").await.is_err());
    assert!(client::tcp(&other, edge.address, "h2", "x.b.test").await.is_ok());
    let mut client = Client::new(&site, edge.address, "h3").await;
    for (url, status) in [
        ("a.TEST.:443/", 200),
        ("a.test/a/b/x", 200),
        ("a.test/a/bx", 404),
        ("x.b.test/x", 200),
        ("x.b.test/", 404),
        ("x.x.b.test/x", 421),
    ] {
        assert_eq!(
            client.fetch(Request::get(format!("https://{url}"))).await.status,
            status,
            "{url}"
        );
    }
}

#[test]
fn a_self_signed_edge_serves_whoever_trusts_its_certificate() {
    let site = Site::new();
    for _ in 0..2 {
        let edge = site.start("--listen 127.0.0.1:0 --self-signed --root www");
        let get =
            format!("get --http3-only --cacert fulmar-self-signed.pem https://{}/", edge.address);
        assert_eq!(output(&mut site.fulmar(&get)), b"home");
    }
}

#[tokio::test]
async fn a_reload_takes_new_certificates_and_a_bad_one_changes_nothing() {
    let (site, renewed) = (Site::new(), Site::new());
    let edge = site.configured_edge("", "root = 'www'");
    let mut old = Client::new(&site, edge.address, "h3").await;

    std::fs::copy(renewed.path("cert.pem"), site.path("cert.pem")).unwrap();
    assert!(edge.signal("HUP", "reload failed").contains("doesn't belong to"));
    std::fs::copy(renewed.path("key.pem"), site.path("key.pem")).unwrap();
    site.configure("workers = 7", "root = 'www'");
    assert!(edge.signal("HUP", "reload failed").contains("workers can only change with a restart"));
    site.configure("oops", "root = 'www'");
    assert!(edge.signal("HUP", "reload failed").contains("line 2"));
    assert_eq!(Client::new(&site, edge.address, "h2").await.get("/").await.body, "home");

    site.write("new/index.html", "new");
    site.configure("", "root = 'new'");
    edge.signal("HUP", "reloaded");
    for protocol in PROTOCOLS {
        assert_eq!(Client::new(&renewed, edge.address, protocol).await.get("/").await.body, "new");
    }
    assert_eq!(old.get("/").await.body, "new");
    assert_eq!(edge.metric("reloads_total{result=\"failed\"}"), 3.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn reloads_and_a_drain_under_load_lose_no_request() {
    let (site, origin) = (Site::new(), Origin::start(false).await);
    let mut edge = site.configured_edge("successor_wait = 0", &origin.route());
    let (draining, mut loads) = (Arc::new(AtomicBool::new(false)), Vec::new());
    for protocol in PROTOCOLS.repeat(3) {
        let (mut client, draining) =
            (Client::new(&site, edge.address, protocol).await, draining.clone());
        loads.push(tokio::spawn(async move {
            let mut answered = 0;
            let error = loop {
                match client.try_fetch(ask("POST /echo"), full("body")).await {
                    Ok(reply) => assert_eq!(reply.body, "body"),
                    Err(error) => break error,
                }
                answered += 1;
            };
            assert!(draining.load(Relaxed), "{protocol}: {error}");
            let told = error.downcast_ref::<fulmar_net::Error>().is_none_or(|e| e.is_unprocessed());
            assert!(told, "{error}");
            answered
        }));
    }
    for round in 1..=5 {
        eventually("there is load", || origin.notes.count("POST") > round * 50);
        edge.signal("HUP", "reloaded");
    }
    draining.store(true, Relaxed);
    edge.signal("TERM", "draining");
    let mut answered = 0;
    for load in loads {
        answered += load.await.unwrap();
    }
    assert_eq!(answered, origin.notes.count("POST"), "whatever was run was answered");
    assert!(edge.process.exit().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drain_waits_for_slow_downloads_and_takes_nobody_new() {
    let site = Site::new();
    std::fs::File::create(site.path("www/big")).unwrap().set_len(30 << 20).unwrap();
    let mut edge = site.configured_edge("successor_wait = '100ms'", "root = 'www'");
    assert!(plain_get(edge.admin, "/healthz").contains(" 200 "));
    let mut downloads = Vec::new();
    for protocol in PROTOCOLS {
        let mut client = Client::new(&site, edge.address, protocol).await;
        downloads.push((client.send(ask("GET /big"), full("")).await.unwrap(), client));
    }
    edge.signal("TERM", "draining");
    eventually("TCP is closed", || std::net::TcpStream::connect(edge.address).is_err());
    assert!(plain_get(edge.admin, "/healthz").contains(" 503 "));
    assert!(Client::try_new(&site, edge.address, "h3").await.is_err());
    for (response, _client) in downloads {
        assert_eq!(response.into_body().collect().await.unwrap().to_bytes().len(), 30 << 20);
    }
    assert!(edge.process.exit().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn one_reload_rolls_http3_back_and_another_brings_it_again() {
    let (site, origin) = (Site::new(), Origin::start(false).await);
    let edge = site.configured_edge("", &origin.route());
    origin.notes.holding.store(true, Relaxed);
    let connection = client::quic(&client::tls(&site, "h3"), edge.address);
    let mut client = Client::Http3(connection.clone());
    let held = tokio::spawn(async move { client.get("/held").await.status });
    eventually("it arrives", || origin.notes.count("GET /held") == 1);

    site.configure("http3 = false", &origin.route());
    edge.signal("HUP", "reloaded");
    eventually("GOAWAY arrives", || connection.status().going_away);
    assert!(Client::try_new(&site, edge.address, "h3").await.is_err());
    assert_eq!(
        Client::new(&site, edge.address, "h2").await.get("/").await.headers["alt-svc"],
        "clear"
    );
    origin.notes.holding.store(false, Relaxed);
    assert_eq!(held.await.unwrap(), 200);
    eventually("HTTP/3 has drained", || edge.metric("open_connections{protocol=\"h3\"}") == 0.0);

    site.configure("alt_svc_port = 443", &origin.route());
    edge.signal("HUP", "reloaded");
    let reply = Client::new(&site, edge.address, "h3").await.get("/").await;
    assert_eq!(reply.headers["alt-svc"], "h3=\":443\"; ma=86400");
}

#[tokio::test]
async fn the_access_log_is_json_with_no_query_and_can_be_rotated() {
    let site = Site::new();
    let mut edge = site.edge("--root www --access-log access.log");
    let agent = "a\"}, {\"status\": 1\t";
    let request = ask("GET /a.bin?secret")
        .header("user-agent", format!("{agent}."))
        .header("traceparent", "00-1");
    Client::new(&site, edge.address, "h3").await.fetch(request).await;
    std::fs::rename(site.path("access.log"), site.path("old.log")).unwrap();
    edge.signal("HUP", "reloaded");
    super::client::raw(&site, edge.address, "GET /none HTTP/1.0\r\nhost: a\r\n\r\n").await;
    edge.signal("TERM", "draining");
    tokio::task::spawn_blocking(move || edge.process.exit()).await.unwrap();

    let read = |name| {
        serde_json::from_slice::<serde_json::Value>(&std::fs::read(site.path(name)).unwrap())
            .unwrap()
    };
    let mut line = read("old.log");
    assert!(line["time"].take().as_f64().unwrap() > 1e9 && line["duration_ms"].take().is_f64());
    assert_eq!(line["request_id"].take().as_str().unwrap().len(), 32);
    let expected = serde_json::json!({
        "request_id": null,
        "v": 1, "time": null, "client": "127.0.0.1", "protocol": "h3", "method": "GET",
        "host": "localhost", "path": "/a.bin", "status": 200, "bytes": 300_000, "duration_ms": null,
        "zero_rtt": false, "user_agent": format!("{agent}."), "traceparent": "00-1",
    });
    assert_eq!(line, expected);
    assert_eq!(read("access.log")["error"], "no such file");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_connection_stays_on_its_worker_when_it_migrates() {
    let site = Site::new();
    for cluster in ["", &format!("[cluster]\nserver_id = '0a01'\nkey = '{}'", "5a".repeat(16))] {
        let edge = site.configured_edge(&format!("workers = 4\n{cluster}"), "root = 'www'");
        let connection = client::quic(&client::tls(&site, "h3"), edge.address);
        let mut client = Client::Http3(connection.clone());
        for moves in 0.. {
            assert!(client.get("/a.bin").await.body == pattern(300_000));
            if moves > 2 && edge.metric("quic_steered_datagrams_total") > 0.0 {
                break;
            }
            assert!(moves < 30);
            connection.network_changed();
        }
        assert_eq!(edge.metric("connections_total"), 1.0);
    }
}

#[tokio::test]
async fn a_restarted_edge_resets_its_old_clients_at_once() {
    let site = Site::new();
    let by_default = cfg!(target_os = "linux").then_some("");
    for settings in by_default.into_iter().chain(["[cluster]\nreset_key_file = 'reset.key'"]) {
        site.configure(settings, "root = 'www'");
        let flags = format!("--config edge.toml --listen 127.0.0.1:{}", free_port());
        let edge = site.start(&flags);
        let connection = client::quic(&client::tls(&site, "h3"), edge.address);
        let mut client = Client::Http3(connection.clone());
        client.get("/").await;
        drop(edge);
        let _edge = site.start(&flags);
        assert!(client.try_fetch(ask("GET /a.bin"), full("")).await.is_err());
        assert_eq!(
            connection.closed().await,
            fulmar_net::Closed::Http3(Closed::Transport(CloseReason::Reset))
        );
    }
}
