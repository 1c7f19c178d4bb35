//! Other people's clients and servers, with and without loss. None is ever sent repair.

use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::client::{self, Client, ask, full};
use super::harness::{Edge, Process, Site, eventually, free_port, output, pattern, skip, tool};
use super::origin::Origin;
use super::relay::Relay;

const LOSSES: [f64; 2] = [0.0, 0.1];

/// A connection's counters are all in once it has ended.
fn repair_bytes(edge: &Edge) -> f64 {
    edge.signal("HUP", "reloaded");
    eventually("the connections have ended", || edge.metric("open_connections") == 0.0);
    assert!(edge.metric("quic_sent_bytes_total") > 300_000.0);
    edge.metric("quic_repair_bytes_total")
}

/// Runs `fetch` against a fresh edge behind each loss, and gives the repair that each sent.
async fn through_relay(site: &Site, fetch: impl Fn(&Relay)) -> Vec<f64> {
    let mut repair = Vec::new();
    for loss in LOSSES {
        site.configure("", "root = 'www'");
        let edge = site.start("--config edge.toml");
        let relay = Relay::start(edge.address, loss).await;
        fetch(&relay);
        assert_eq!(relay.dropped.load(Relaxed) > 0, loss > 0.0);
        // Draining ends even a connection whose close was lost.
        site.configure("http3 = false", "root = 'www'");
        repair.push(repair_bytes(&edge));
    }
    repair
}

#[tokio::test(flavor = "multi_thread")]
async fn our_own_client_is_sent_repair_under_loss() {
    let site = Site::new();
    let repair = through_relay(&site, |relay| {
        let urls = format!("https://{}/a.bin ", relay.address).repeat(4);
        let bodies =
            output(&mut site.fulmar(&format!("get --http3-only --cacert cert.pem {urls}")));
        assert!(bodies == pattern(300_000).repeat(4));
    });
    assert!(repair.await[1] > 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn ngtcp2_fetches_from_the_edge() {
    let Some(gtlsclient) = tool("gtlsclient") else { return };
    let site = Site::new();
    let repair = through_relay(&site, |relay| {
        site.write("got/a.bin", "");
        let (port, url) = (relay.address.port(), "https://localhost");
        let flags = "-q --exit-on-all-streams-close --download got";
        output(&mut site.command(
            &gtlsclient,
            &format!("{flags} 127.0.0.1 {port} {url}/a.bin {url}/index.html"),
        ));
        assert!(std::fs::read(site.path("got/a.bin")).unwrap() == pattern(300_000));
    });
    assert_eq!(repair.await, [0.0; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unsafe_request_in_early_data_waits_for_the_handshake() {
    let Some(gtlsclient) = tool("gtlsclient") else { return };
    let (site, origin) = (Site::new(), Origin::start(false).await);
    let edge = site.edge(&format!("--upstream {}", origin.url()));
    let relay = Relay::start(edge.address, 0.0).await;
    let client = |name: &str, method: &str| {
        let (port, files) =
            (relay.address.port(), format!("--session-file {name} --tp-file {name}.tp"));
        let flags =
            format!("-q --exit-on-all-streams-close --handshake-timeout 60s {files} -m {method}");
        site.command(&gtlsclient, &format!("{flags} 127.0.0.1 {port} https://localhost/{name}"))
    };
    for name in ["unsafe", "safe"] {
        output(&mut client(name, "HEAD"));
    }
    *relay.loss.lock().unwrap() = [0.0, 1.0];
    let mut post = Process(client("unsafe", "POST").spawn().unwrap());
    eventually("its hello is in", || edge.metric("connections_total") == 3.0);
    let _get = Process(client("safe", "GET").spawn().unwrap());
    eventually("a safe request goes through", || origin.notes.count("GET /safe") == 1);
    assert_eq!(origin.notes.count("POST"), 0);
    *relay.loss.lock().unwrap() = [0.0, 0.0];
    assert!(post.exit().success());
    assert_eq!(origin.notes.count("POST /unsafe"), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn chromium_fetches_from_the_edge() {
    let Some(chromium) = tool("chromium") else { return };
    let site = Site::new();
    // The edge compresses them, and they must still fill many packets.
    let draws = std::iter::successors(Some(1u64), |x| Some(x * 16_807 % 0x7fff_ffff));
    site.write(
        "www/numbers.js",
        format!("const numbers = {:?};", Vec::from_iter(draws.take(100_000))),
    );
    site.write(
        "www/index.html",
        "<body><script src=numbers.js></script><script>
         const right = numbers.length == 100000
             && numbers.slice(1).every((n, i) => n == numbers[i] * 16807 % 0x7fffffff);
         document.write(right + ' over ' + performance.getEntriesByType('navigation')[0].nextHopProtocol);
         </script>",
    );
    let key = BASE64_STANDARD.encode(ring::digest::digest(&ring::digest::SHA256, &site.public_key));
    let root = output(&mut site.command("id", "-u")) == b"0\n";
    let repair = through_relay(&site, |relay| {
        let (address, sandbox) = (relay.address, if root { "--no-sandbox" } else { "" });
        let flags = format!(
            "--headless {sandbox} --disable-gpu --no-first-run --no-proxy-server --no-pings \
             --disable-background-networking --disable-component-update --disable-sync \
             --disable-default-apps --disable-extensions --disable-domain-reliability \
             --disable-breakpad --user-data-dir=profile-{} --origin-to-force-quic-on={address} \
             --ignore-certificate-errors-spki-list={key} --dump-dom https://{address}/",
            address.port()
        );
        let mut command = site.command(&chromium, &flags);
        let page = output(command.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"));
        let page = String::from_utf8_lossy(&page);
        assert!(page.contains("true over h3"), "{}", &page[..page.floor_char_boundary(2000)]);
        assert!(relay.saw_hybrid());
    });
    assert_eq!(repair.await, [0.0; 2]);
}

/// Debian's curl has no HTTP/3, and losing TCP's packets takes the lab's link.
#[test]
fn curl_fetches_from_the_edge() {
    let Some(curl) = tool("curl") else { return };
    let site = Site::new();
    let edge = site.edge("--root www");
    let port = edge.address.port();
    for (flag, version) in [("--http2", "2"), ("--http1.1", "1.1")] {
        let flags = format!(
            "-qsS {flag} --cacert cert.pem -w %{{http_version}} https://localhost:{port}/a.bin"
        );
        let expected = [pattern(300_000), version.into()].concat();
        assert!(
            output(
                &mut site.command(&curl, &format!("{flags} --resolve localhost:{port}:127.0.0.1"))
            ) == expected
        );

        let mut lab = site.fulmar(&format!("lab run --down 50mbit --up 50mbit --rtt 10ms --loss 5% --seed 1 --forward {port} -- sh -c"));
        let lossy = lab
            .arg(format!("curl {flags} --resolve localhost:{port}:$FULMAR_LAB_HOST"))
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&lossy.stderr);
        if said.contains("no live link here") {
            return skip(&said);
        }
        assert!(lossy.stdout == expected, "{said}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_client_fetches_from_caddy() {
    let Some(caddy) = tool("caddy") else { return };
    let (site, origin, port) = (Site::new(), Origin::start(false).await, free_port());
    let _caddy = site.caddy(&caddy, port, &format!("reverse_proxy /sink {}", origin.address));
    let get = |flag, address| {
        output(&mut site.fulmar(&format!("get {flag} --cacert cert.pem https://{address}/a.bin")))
    };
    let address = ([127, 0, 0, 1], port).into();
    assert!(get("--http2", address) == pattern(300_000));
    for loss in LOSSES {
        let relay = Relay::start(address, loss).await;
        assert!(get("--http3-only", relay.address) == pattern(300_000));

        let connection = client::quic(&client::tls(&site, "h3"), relay.address);
        let mut client = Client::Http3(connection.clone());
        for _ in 0..3 {
            assert_eq!(
                client.try_fetch(ask("PUT /sink"), full(pattern(100_000))).await.unwrap().body,
                "100000"
            );
        }
        let stats = connection.stats();
        assert!(loss == 0.0 || stats.packets_lost > 0);
        assert_eq!((stats.repair_agreed, stats.repair_bytes_sent), (false, 0));
    }
}
