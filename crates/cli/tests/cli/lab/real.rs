//! What reaches real origins: `fulmar probe` and `fulmar bench --urls`. Here they are on loopback.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    process::{Child, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use super::{Desk, lacks_live_link};

/// An edge that serves `/a`, with a certificate for `localhost` in `cert.pem`.
struct Edge {
    process: Child,
    port: u16,
}

impl Edge {
    fn start(desk: &Desk, flags: &str) -> Self {
        let identity =
            rcgen::generate_simple_self_signed(["localhost".to_owned(), "127.0.0.1".to_owned()])
                .unwrap();
        desk.write("cert.pem", identity.cert.pem());
        desk.write("key.pem", identity.signing_key.serialize_pem());
        fs::create_dir_all(desk.path().join("www")).unwrap();
        desk.write("www/a", [0; 50_000]);
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let arguments = format!(
            "edge --listen 127.0.0.1:{port} --cert cert.pem --key key.pem --root www {flags}"
        );
        let edge =
            Self { process: desk.command(&arguments).stderr(Stdio::null()).spawn().unwrap(), port };
        let listening = |_| {
            TcpStream::connect(("127.0.0.1", port))
                .inspect_err(|_| thread::sleep(Duration::from_millis(10)))
                .is_ok()
        };
        assert!((0..3000).any(listening));
        edge
    }
}

impl Drop for Edge {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn probe(desk: &Desk, edge: &Edge, link: &str) -> Value {
    let port = edge.port;
    let (before, address) = match link {
        "" => (String::new(), "127.0.0.1"),
        link => (format!("lab run --forward {port} {link} -- {}", super::FULMAR), "198.18.0.1"),
    };
    let flags =
        format!("--json --timeout 3s --cacert cert.pem --resolve localhost:{port}:{address}");
    serde_json::from_str(
        &desk.succeed(&format!("{before} probe {flags} https://localhost:{port}/a")),
    )
    .unwrap()
}

#[test]
fn probe_finds_what_an_edge_offers() {
    for (flags, repair) in [("", true), ("--no-repair", false)] {
        let desk = Desk::new();
        let found = probe(&desk, &Edge::start(&desk, flags), "");
        let seen = [
            &found["offers_http3"],
            &found["http3"]["zero_rtt"],
            &found["http3"]["repair"],
            &found["largest_udp_payload"],
        ];
        assert_eq!(json!(seen), json!([true, true, repair, 1500]), "{found}");
    }
}

#[test]
fn probe_tells_a_small_mtu_from_blocked_udp_and_from_a_black_hole() {
    if lacks_live_link() {
        return;
    }
    let desk = Desk::new();
    let edge = Edge::start(&desk, "");
    let cases = [
        ("--mtu 1400 --rtt 30ms", json!([true, true, 1370])),
        ("--udp-blocked", json!([false, false, null])),
        ("--black-hole handshake", json!([true, false, 1470])),
    ];
    thread::scope(|scope| {
        for (link, expected) in &cases {
            let (desk, edge) = (&desk, &edge);
            scope.spawn(move || {
                let found = probe(desk, edge, link);
                assert_eq!(
                    &json!([
                        found["udp_passes"],
                        found["http3"].is_object(),
                        found["largest_udp_payload"]
                    ]),
                    expected,
                    "{found}"
                );
            });
        }
    });
}

#[test]
fn probe_says_in_words_that_an_untrusted_origin_was_not_reached() {
    let (desk, other) = (Desk::new(), Desk::new());
    let (edge, _) = (Edge::start(&desk, ""), Edge::start(&other, ""));
    let ended = other.run(&format!("probe --cacert cert.pem https://127.0.0.1:{}/", edge.port));
    assert!(
        ended.code == Some(1)
            && ended.out.contains("could not be reached")
            && ended.out.contains("certificate"),
        "{}",
        ended.out
    );
    assert_eq!(ended.out.matches("bad certificate from 127.0.0.1: it").count(), 2, "{}", ended.out);
    assert!(desk.refuse("probe http://127.0.0.1:1/").contains("https://"));
}

#[test]
fn probe_trusts_what_the_client_trusts() {
    // As `openssl req -x509` makes it.
    let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let (site, key) = (crate::edge::harness::Site::new(), rcgen::KeyPair::generate().unwrap());
    site.write("cert.pem", params.self_signed(&key).unwrap().pem());
    site.write("key.pem", key.serialize_pem());
    let edge = site.edge("--root www");
    let probe = |flags: &str| {
        let output = site.fulmar(&format!("probe {flags} https://{}/", edge.address)).output();
        super::Ended::from(output.unwrap()).out
    };
    assert!(probe("--cacert cert.pem").contains("and it works from here"));
    let out = probe("");
    assert_eq!(out.matches("it is not signed by a trusted authority").count(), 2, "{out}");
}

#[test]
fn urls_are_fetched_over_each_protocol_and_their_queries_are_not_kept() {
    let desk = Desk::new();
    let edge = Edge::start(&desk, "");
    desk.write(
        "urls.txt",
        format!(
            "# Mine\r\n\r\nhttps://127.0.0.1:{0}/a?key=hunter2\r\n HTTPS://127.0.0.1:{0}/a\r\n",
            edge.port
        ),
    );
    desk.succeed("bench --urls urls.txt --cacert cert.pem --trials 2");
    let results = desk.results();
    let share = |contender: usize| {
        &results["cells"][0]["series"][contender]["trials"][1]["values"]["on-http3"]
    };
    assert_eq!(json!([share(0), share(1)]), json!([0.0, 100.0]), "{}", results["notes"]);
    assert!(!results.to_string().contains("hunter2"));
}

#[test]
fn a_dead_origin_is_called_one() {
    let desk = Desk::new();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    desk.write("urls.txt", format!("https://127.0.0.1:{port}/\n"));
    let out = desk.finding("bench --urls urls.txt --only HTTP/2 --trials 1");
    assert!(
        out.starts_with("No trial finished: URL 1: its server refused the connection"),
        "{out}"
    );
    if !lacks_live_link() {
        let link = "--network cable --trials 1 --only HTTP/2";
        let out = desk.finding(&format!(
            "bench urls --urls urls.txt --upstream http://127.0.0.1:{port} {link}"
        ));
        assert!(out.starts_with("No trial finished:") && out.contains("origin is down"), "{out}");
    }
}

#[test]
fn an_upstream_is_put_behind_the_edge_and_the_link() {
    if lacks_live_link() {
        return;
    }
    let origin = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (sender, asked)) = (origin.local_addr().unwrap(), mpsc::channel());
    thread::spawn(move || {
        for mut stream in origin.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let _ = head.first().map(|line| sender.send(line.clone()));
            let _ = stream
                .write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\nok");
        }
    });
    let desk = Desk::new();
    desk.write("urls.txt", "https://shop.invalid/item?id=1\n");
    desk.succeed(&format!("bench urls --urls urls.txt --upstream http://{address} --down 10mbit --rtt 100ms --trials 1"));
    assert_eq!(asked.try_iter().collect::<Vec<_>>(), ["GET /item?id=1 HTTP/1.1"; 3]);
    let results = desk.results();
    let mut series = results["cells"][0]["series"].as_array().unwrap().iter();
    assert!(series.all(|series| series["median"].as_f64().unwrap() > 0.2), "{results}");
}

#[test]
fn report_reads_the_records_that_the_client_writes() {
    let desk = Desk::new();
    let edge = Edge::start(&desk, "");
    let url = format!("https://127.0.0.1:{}/a", edge.port);
    desk.succeed(&format!("get --cacert cert.pem --records r.jsonl --json {url} {url}"));
    assert!(
        desk.succeed("report r.jsonl")
            .contains("Records: 2. Cancelled and left out: 0. Lines skipped: 0.")
    );
}
