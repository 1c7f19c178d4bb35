//! `fulmar bench` with a HAR recording.

use std::{collections::BTreeSet, env, fs, io::Write, path::Path};

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use super::{Desk, lacks_live_link, skip};

const LINK: &str = "--down 100mbit --rtt 100ms --loss 0 --trials 1";

/// Calls that go one after another, each to a host that takes `wait_ms` and speaks `version`.
fn chain(calls: &[(&str, &str)], wait_ms: u32) -> String {
    let entries = (0..).zip(calls).map(|(index, (host, version))| {
        let start = 1 + index * wait_ms;
        json!({
            "startedDateTime": format!("2025-01-01 00:00:{:02}.{:03}", start / 1000, start % 1000),
            "time": wait_ms,
            "timings": { "wait": wait_ms },
            "request": { "method": "GET", "url": format!("https://{host}/{index}") },
            "response": { "status": 200, "httpVersion": version, "bodySize": 0, "content": { "size": 900 } },
        })
    });
    json!({ "log": { "entries": entries.collect::<Vec<_>>() } }).to_string()
}

/// That measure of each contender's first trial.
fn each(desk: &Desk, measure: &str) -> Vec<f64> {
    let results = desk.results();
    let series = results["cells"][0]["series"].as_array().unwrap().iter();
    let value = |series: &Value| series["trials"][0]["values"][measure].as_f64();
    series.map(value).collect::<Option<_>>().unwrap_or_else(|| panic!("{}", results["notes"]))
}

#[test]
fn a_replay_pays_the_servers_time_and_a_handshake_for_each_host() {
    let desk = Desk::new();
    for (hosts, handshakes) in [(["a", "a", "a"], 1.0), (["a", "b", "a"], 2.0)] {
        desk.write("app.har", chain(&hosts.map(|host| (host, "h2")), 400));
        desk.succeed(&format!("bench app.har --sim {LINK}"));
        // In whole round trips: each call takes one, and four more for the server.
        let round_trips = each(&desk, "time").into_iter().map(|time| (time / 0.1).floor());
        assert_eq!(Vec::from_iter(round_trips), [3.0 * 5.0 + handshakes; 2]);
    }
}

#[test]
fn a_host_that_is_not_the_users_gets_nothing_of_the_edges_sender() {
    let desk = Desk::new();
    let har = chain(&[("a", "h2"), ("b", "h2")], 1);
    let (small, large) = har.rsplit_once("900").unwrap();
    desk.write("app.har", format!("{small}500000{large}"));
    let time = |own| {
        let link = "--network true-4g --loss 10% --trials 1 --only Fulmar";
        desk.succeed(&format!("bench app.har --sim --edge-host {own} {link}"));
        each(&desk, "time")[0]
    };
    let (left, served) = (time("a"), time("b"));
    assert!(left > 3.0 * served, "{left}, {served}");
}

#[test]
fn each_step_reaches_only_its_own_hosts() {
    if lacks_live_link() {
        return;
    }
    let desk = Desk::new();
    desk.write("app.har", chain(&[("own", "h2"), ("b", "h3"), ("c", "h2"), ("d", "h2")], 50));
    let cases = [("", [0.0, 25.0, 100.0, 50.0]), ("--relay-host c", [0.0, 25.0, 50.0, 75.0])];
    for (flags, on_http3) in cases {
        let ended = desk.run(&format!("bench app.har {LINK} {flags}"));
        assert_eq!(desk.results()["contenders"], json!(["Today", "SDK alone", "Relay", "Edge"]));
        assert_eq!(each(&desk, "on-http3"), on_http3, "{}", ended.err);
        let page = desk.read("fulmar-results/report.html");
        let steps = page.split("<h2>").find(|part| part.starts_with("What each step gives"));
        assert!(steps.unwrap().contains("The edge serves 1 host (1 request, 25% of the bytes)"));
        // Each host needs a handshake, a request and its own time.
        assert!(each(&desk, "time").iter().all(|&time| time > 4.0 * 0.25));
    }
}

#[test]
fn a_recording_may_be_gzipped_and_a_wrong_one_is_named() {
    let desk = Desk::new();
    let har = chain(&[("a.example", "h2")], 10);
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(har.as_bytes()).unwrap();
    let gzip = gzip.finish().unwrap();
    desk.write("App.HAR.gz", &gzip);
    let ended = desk.run(&format!("bench App.HAR.gz --sim {LINK}"));
    assert_eq!(
        ended.err.matches("1 request to 1 host, with 900 bytes").count(),
        1,
        "{}",
        ended.err
    );
    assert!(ended.err.contains("a.example") && !desk.results().to_string().contains("a.example"));

    desk.write("cut.har.gz", &gzip[..gzip.len() / 2]);
    desk.write("cut.har", &har[..har.len() / 2]);
    desk.write("app.json", &har);
    desk.write("app.zip", b"PK\x03\x04");
    for (arguments, complaint) in [
        ("cut.har.gz", "its gzip is damaged"),
        ("cut.har", "cut short"),
        ("app.json", "goes after --har"),
        ("--har app.zip", "zip archive"),
        ("App.HAR.gz --har app.json", "not two"),
        ("--har app.json --page 2", "no page 2"),
        ("--har app.json --edge-host b.example", "By bytes: a.example"),
        ("--page 2", "need --har"),
    ] {
        let message = desk.refuse(&format!("bench {arguments}"));
        assert!(message.contains(complaint), "{message}");
    }
}

#[test]
fn one_loss_for_all_makes_one_network_of_those_that_differed_in_it() {
    let desk = Desk::new();
    desk.write("app.har", chain(&[("a", "h2")], 10));
    desk.succeed("bench app.har --sim --trials 1 --loss 3%");
    let results = desk.results();
    let networks = results["cells"].as_array().unwrap().iter().map(|cell| &cell["network"]);
    assert_eq!(Vec::from_iter(networks), ["radio-lte", "radio-3g", "true-4g"]);
}

#[test]
fn an_ill_formed_url_keeps_its_label_and_no_report_has_its_secrets() {
    let desk = Desk::new();
    let url = "https://me:hush@a.example/<b>@2x.jpg?key=hush";
    desk.write("app.har", chain(&[("a", "h2")], 10).replace("https://a/0", url));
    for (flag, label) in [("", "jpg, 900 B"), ("--show-urls", "a.example/<b>@2x.jpg")] {
        desk.succeed(&format!("bench app.har --sim {LINK} --request {url} {flag}"));
        assert_eq!(desk.results()["cells"][0]["waterfall"]["rows"][0]["label"], label);
        for file in ["results.json", "report.html", "chart.svg"] {
            let text = desk.read(&format!("fulmar-results/{file}"));
            assert!(!text.contains("hush"), "{file}");
        }
        assert!(!desk.read("fulmar-results/report.html").contains("<b>@"));
    }
}

#[test]
fn a_run_that_leaves_everyone_out_gives_only_the_cause() {
    let desk = Desk::new();
    desk.write("app.har", chain(&[("a", "h2")], 10));
    let ended = desk.run("bench app.har --sim --only Edge");
    assert!(ended.err.contains("nothing can run here. Edge is left out"), "{}", ended.err);
}

/// The bytes of a body, by the one field that is right for that recorder, or `None` if none crossed.
fn bytes_by_recorder(file: &str, entry: &Value) -> Option<u64> {
    let response = &entry["response"];
    let number = |value: &Value| value.as_u64().or_else(|| value.as_str()?.parse().ok());
    let mut headers = response["headers"].as_array().unwrap().iter();
    let stated =
        headers.find(|it| it["name"].as_str().unwrap().eq_ignore_ascii_case("content-length"));
    let stated = stated.and_then(|header| number(&header["value"]));
    let (size, head) = (number(&response["bodySize"]), number(&response["headersSize"]));
    match (file, response["status"].as_u64().unwrap()) {
        (_, 0 | 101) => None,
        (_, 204 | 304) => Some(0),
        ("firefox", _) => entry.get("connection").and(number(&response["content"]["size"])),
        ("safari", _) => size.filter(|_| entry["_fetchType"] == "Network Load"),
        ("chrome" | "charles", _) => stated,
        ("nine-runs", _) => size,
        // WebPageTest leaves `bodySize` at 0 for many.
        _ => (size.filter(|&size| size > 0).or(stated))
            .or(Some(number(&entry["_bytesIn"])?.saturating_sub(head?))),
    }
}

#[test]
fn real_exports_give_the_requests_bytes_and_hosts_that_their_recorders_fields_do() {
    let Some(data) = env::var_os("FULMAR_TEST_DATA") else {
        skip("FULMAR_TEST_DATA is not set");
        return;
    };
    let desk = Desk::new();
    for (file, flags, page) in [
        ("charles", "", None),
        ("chrome", "", None),
        ("firefox", "", None),
        ("safari", "", None),
        ("nine-runs", "", Some("page_1")),
        ("nine-runs", "--page 3", Some("page_1-1-1")),
        ("many-hosts", "", Some("page_1_0")),
        ("many-hosts", "--page 2", Some("page_1_1")),
    ] {
        let text = fs::read(Path::new(&data).join(format!("har/{file}.har"))).unwrap();
        let har: Value = serde_json::from_slice(&text).unwrap();
        let (mut requests, mut bytes, mut hosts) = (0, 0, BTreeSet::new());
        for entry in har["log"]["entries"].as_array().unwrap() {
            let on_page = page.is_none_or(|page| entry["pageref"] == page);
            let Some(size) = bytes_by_recorder(file, entry).filter(|_| on_page) else { continue };
            (requests, bytes) = (requests + 1, bytes + size);
            hosts.insert(entry["request"]["url"].as_str().unwrap().split('/').nth(2));
        }
        desk.write("app.har", text);
        let ended = desk.run(&format!("bench app.har --sim --only Fulmar {LINK} {flags}"));
        let plural = |count| if count == 1 { "" } else { "s" };
        let (s, hosts, hosts_s) = (plural(requests), hosts.len(), plural(hosts.len()));
        let expected =
            format!(" {requests} request{s} to {hosts} host{hosts_s}, with {bytes} bytes");
        assert!(ended.err.contains(&expected), "{file}:{expected}: {}", ended.err);
        assert!(each(&desk, "time")[0] > 0.2);
    }
}
