//! `--relay`, and the library's proxy on loopback, between two edges: an origin and a relay.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

use super::{assert_complaint, column, command, get};
use crate::edge::harness::{Edge, Process, Site, eventually, output, pattern, signal, tool};

fn edges(site: &Site) -> (Edge, Edge) {
    let origin = site.edge("--root www");
    let relay = site.edge(&format!("--relay {}", origin.address));
    (origin, relay)
}

/// A busy machine may let the direct way win a race. With no address for it, there is no race.
fn relay_only(site: &Site, origin: &Edge, relay: &Edge, words: &str) -> std::process::Output {
    let (port, relay) = (origin.address.port(), relay.address);
    let closed = format!("--resolve localhost:{port}:127.0.0.2");
    let words = words.replace("{}", &format!("https://localhost:{port}"));
    get(site, origin, &format!("--relay https://{relay} {closed} {words}"))
}

fn by_name(site: &Site, origin: &Edge, settings: &str) -> Edge {
    let (address, port) = (origin.address, origin.address.port());
    let relay = format!("[relay]\ntargets = ['localhost:{port}', '{address}']\n{settings}");
    site.configured_edge(&relay, "root = 'www'")
}

#[test]
fn bodies_cross_the_relay_whole_in_one_tunnel_and_say_so() {
    let site = Site::new();
    let origin = site.edge("--root www");
    let relay = by_name(&site, &origin, "");
    let words =
        "--json --output-dir out --records records --parallel 2 {}/a.bin {}/index.html {}/a.bin";
    let fetched = relay_only(&site, &origin, &relay, words);
    for (field, value) in
        [("relayed", Value::from(true)), ("protocol", "h2".into()), ("why", "relay".into())]
    {
        assert_eq!(column(&fetched, field), [value.clone(), value.clone(), value]);
    }
    assert_eq!(std::fs::read(site.path("out/a.bin")).unwrap(), pattern(300_000));
    let records = std::fs::read_to_string(site.path("records")).unwrap();
    assert_eq!(records.matches(r#""relayed":true"#).count(), 3);
    assert_eq!(relay.metric("relay_tunnels_total"), 1.0);
}

#[test]
fn a_token_is_shown_from_the_flag_or_from_the_edges_own_file() {
    let site = Site::new();
    site.write("tokens", "\u{feff}# apps\r\n\r\ns3cret-s3cret-s3cret\r\n");
    let origin = site.edge("--root www");
    let relay = by_name(&site, &origin, "token_file = 'tokens'");
    for token in ["@tokens", "s3cret-s3cret-s3cret"] {
        let fetched = relay_only(&site, &origin, &relay, &format!("--relay-token {token} {{}}/"));
        assert_eq!(fetched.stdout, b"home", "{fetched:?}");
    }
    let refused = relay_only(&site, &origin, &relay, "--relay-token wrong {}/");
    let said = String::from_utf8_lossy(&refused.stderr);
    assert!(said.contains("the relay answered 407") && !said.contains("wrong"), "{said}");
}

#[test]
fn a_relay_that_refuses_or_is_down_is_passed_by_and_remembered() {
    let site = Site::new();
    let (origin, other) = (site.edge("--root www"), site.edge("--relay a.test:1"));
    let gone = site.edge("--relay a.test:1").address;
    for (state, relay) in [("refusing", other.address), ("down", gone)] {
        let words = format!("--http2 --relay https://{relay} --state-dir {state} --json {{}}/");
        eventually("the relay is marked", || {
            let fetched = get(&site, &origin, &words);
            assert_eq!(column(&fetched, "relayed"), [false]);
            column(&fetched, "why") == ["relay-broken"]
        });
    }
}

#[test]
fn hinted_and_unlisted_hosts_and_the_policys_control_arm_go_directly() {
    let site = Site::new();
    let (origin, relay) = edges(&site);
    site.write("policy", r#"{"version": 1, "default": "http3-no-relay"}"#);
    for flags in ["--http3", "--relay-host *.b.test", "--policy policy"] {
        let fetched =
            get(&site, &origin, &format!("--relay https://{} {flags} --json {{}}/", relay.address));
        assert_eq!(column(&fetched, "relayed"), [false], "{flags}");
    }
    assert_eq!(relay.metric("relay_up_bytes_total"), 0.0);
}

#[test]
fn a_body_goes_on_directly_when_the_relay_is_killed() {
    let site = Site::new();
    site.write("www/big.bin", pattern(20_000_000));
    let (origin, relay) = edges(&site);
    let words = format!(
        "--http2 --relay https://{} --records records {{}}/ {{}}/ {{}}/big.bin",
        relay.address
    );
    // Nobody reads its output yet, so it stops in mid-body.
    let mut fetching = command(&site, &origin, &words);
    let mut fetching = Process(fetching.stdout(std::process::Stdio::piped()).spawn().unwrap());
    let mut printed = vec![0; 1000];
    let mut stdout = fetching.0.stdout.take().unwrap();
    stdout.read_exact(&mut printed).unwrap();
    signal(relay.process.0.id(), "KILL");
    stdout.read_to_end(&mut printed).unwrap();
    assert!(fetching.exit().success() && printed[8..] == pattern(20_000_000));
}

#[test]
fn a_bad_setting_is_refused_before_anything_is_sent() {
    let site = Site::new();
    site.write("empty", "# none\n");
    for (flags, words) in [
        ("--relay edge.test:443", "https://HOST:PORT"),
        ("--relay http://edge.test", "https://HOST:PORT"),
        ("--relay https://edge.test/path", "https://HOST:PORT"),
        ("--relay https://me:pw@edge.test", "https://HOST:PORT"),
        ("--relay https://edge.test:99999", "is not a port"),
        ("--relay https://edge.test --relay-host a.test:443", "\"a.test:443\" is not a host"),
        ("--relay https://edge.test --relay-token @empty", "it holds no token"),
        ("--relay https://edge.test --relay-token é", "a token is"),
    ] {
        let refused = site.fulmar(&format!("get {flags} https://127.0.0.1:1/")).output().unwrap();
        assert_complaint(&refused, 2, words);
    }
}

fn local_proxy(site: &Site, relay: SocketAddr) -> fulmar::LocalProxy {
    let relay = fulmar::Relay::new(&format!("https://{relay}")).host("localhost");
    let roots = std::fs::read(site.path("cert.pem")).unwrap();
    let builder = fulmar::Client::builder().root_certificates(&roots).relay(relay);
    builder.build().unwrap().local_proxy().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn curl_reaches_listed_hosts_through_the_local_proxy_and_the_relay_and_others_directly() {
    let (site, Some(curl)) = (Site::new(), tool("curl")) else { return };
    let origin = site.edge("--root www");
    let relay = by_name(&site, &origin, "");
    let proxy = local_proxy(&site, relay.address);
    let fetch = |user: &str, host: &str| {
        let (secret, port, to) = (proxy.secret(), proxy.port(), origin.address.port());
        let flags = format!("-sS --cacert cert.pem -x http://{user}:{secret}@127.0.0.1:{port}");
        let body = output(&mut site.command(&curl, &format!("{flags} https://{host}:{to}/a.bin")));
        assert!(body == pattern(300_000));
    };
    fetch("app", "127.0.0.1");
    assert_eq!(relay.metric("relay_up_bytes_total"), 0.0);
    eventually("it wins a race", || {
        fetch("app", "localhost");
        relay.metric("relay_down_bytes_total") > 3e5
    });
    signal(relay.process.0.id(), "KILL");
    fetch("app", "localhost");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_local_proxy_serves_only_those_with_its_secret_and_only_while_it_is_held() {
    let site = Site::new();
    let (origin, relay) = edges(&site);
    let proxy = local_proxy(&site, relay.address);
    let ask = |line: &str, credentials: &str| {
        let mut stream = TcpStream::connect(("127.0.0.1", proxy.port())).unwrap();
        write!(stream, "{line} HTTP/1.1\r\nPROXY-authorization: {credentials}\r\n\r\n").unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        (String::from_utf8_lossy(&status[9..]).into_owned(), stream)
    };
    let (connect, bearer) =
        (format!("CONNECT {}", origin.admin), format!("bearer {}", proxy.secret()));
    let _strangers: Vec<_> =
        (0..200).map(|_| TcpStream::connect(("127.0.0.1", proxy.port()))).collect();
    for (line, credentials, status) in [
        (&*connect, "", "407"),
        (&connect, &bearer[..bearer.len() - 1], "407"),
        (&connect, "Basic !", "407"),
        ("GET http://127.0.0.1/", &bearer, "405"),
        ("CONNECT a..b:443", &bearer, "400"),
        ("CONNECT 127.0.0.1:1", &bearer, "502"),
    ] {
        assert_eq!(ask(line, credentials).0, status, "{line}");
    }
    // What is not TLS goes directly, though its host is listed.
    let (_, mut plain) = ask(&format!("CONNECT localhost:{}", origin.admin.port()), &bearer);
    let mut reply = String::new();
    plain
        .write_all(b"GET /healthz HTTP/1.0\r\n\r\n")
        .and(plain.read_to_string(&mut reply))
        .unwrap();
    assert!(reply.starts_with(" OK\r\n\r\nHTTP/1.0 200"), "{reply}");

    let (_, mut open) = ask(&connect, &bearer);
    let port = proxy.port();
    drop(proxy);
    eventually("it stops listening", || TcpStream::connect(("127.0.0.1", port)).is_err());
    reply.clear();
    open.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").and(open.read_to_string(&mut reply)).unwrap();
    assert!(reply.contains("HTTP/1.0 200"), "{reply}");
}
