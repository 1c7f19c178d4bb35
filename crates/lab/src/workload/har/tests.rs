use serde_json::json;

use super::*;

fn entry(start_ms: u32, took_ms: u32, response: Value) -> Value {
    json!({
        "startedDateTime": format!("2025-03-01T12:00:{:02}.{:03}+07:00", start_ms / 1000, start_ms % 1000),
        "time": took_ms,
        "request": { "method": "GET", "url": "https://a.example/?secret", "bodySize": -1 },
        "response": response,
    })
}

fn sized(start_ms: u32, took_ms: u32, size: u32) -> Value {
    entry(start_ms, took_ms, json!({ "status": 200, "bodySize": size }))
}

fn with(mut entry: Value, key: &str, value: Value) -> Value {
    entry[key] = value;
    entry
}

fn to(url: &str, entry: Value) -> Value {
    with(entry, "request", json!({ "url": url }))
}

fn replayed(entries: &[Value], replay: &Replay) -> Result<Recording, String> {
    parse(&json!({ "log": { "entries": entries } }).to_string(), replay)
}

fn read(entries: &[Value]) -> Recording {
    replayed(entries, &Replay::default()).unwrap()
}

fn each<T>(recording: &Recording, part: fn(&Request) -> T) -> Vec<T> {
    recording.requests.iter().map(part).collect()
}

fn says(recording: &Recording, words: &str) -> bool {
    recording.account.join(" ").contains(words)
}

#[test]
fn each_recorders_sizes_are_understood() {
    use BodySize::*;
    let plain = |response| entry(0, 0, response);
    let slow = |response| entry(0, 30, response);
    let header = |name, value| json!([{ "name": name, "value": value }]);
    let found = json!({ "status": 200, "bodySize": 500 });
    let cases = [
        // Chrome over HTTP/2, then from its cache, then blocked, then cut off.
        (
            plain(
                json!({"status": 200, "bodySize": -1, "headersSize": -1, "_transferSize": 700, "content": {"size": 9000}}),
            ),
            Ok(Sent(700)),
        ),
        (with(plain(found.clone()), "_fromCache", json!("disk")), Err("cached")),
        (plain(json!({"status": 0, "bodySize": -1, "_transferSize": 0})), Err("failed")),
        (
            slow(
                json!({"status": 206, "_transferSize": 700, "headers": header("Content-Length", "9000")}),
            ),
            Ok(Sent(700)),
        ),
        // Firefox from its cache in two ways, then revalidated, then never answered.
        (plain(json!({"status": 200, "bodySize": 0, "content": {"size": 9000}})), Err("cached")),
        (with(plain(found.clone()), "timings", json!({})), Err("cached")),
        (plain(json!({"status": 304, "bodySize": 9000, "content": {"size": 9000}})), Ok(Sent(0))),
        (plain(json!({"status": 0, "bodySize": null, "content": {}})), Err("failed")),
        // Safari.
        (with(plain(found.clone()), "_fetchType", json!("Memory Cache")), Err("cached")),
        (with(plain(found.clone()), "_fetchType", json!("Network Load")), Ok(Sent(500))),
        // Charles.
        (
            with(
                plain(found.clone()),
                "request",
                json!({"method": "CONNECT", "url": "https://a.example"}),
            ),
            Err("not HTTP"),
        ),
        (
            plain(
                json!({"status": 200, "bodySize": -1, "content": {"size": 900, "compression": 600}}),
            ),
            Ok(Sent(300)),
        ),
        // WebPageTest.
        (plain(json!({"status": "200", "bodySize": "1234"})), Ok(Sent(1234))),
        (plain(json!({"status": 12029, "bodySize": -1})), Err("failed")),
        (
            with(slow(json!({"status": 200, "headersSize": 300})), "_bytesIn", json!("750")),
            Ok(Sent(450)),
        ),
        // Recorders that write 0 for what they don't count.
        (
            slow(json!({"status": 200, "bodySize": 0, "headers": header("content-length", "70")})),
            Ok(Sent(70)),
        ),
        (
            slow(
                json!({"status": 200, "bodySize": 0, "_transferSize": 0, "content": {"size": 80}}),
            ),
            Ok(Sent(80)),
        ),
        (
            slow(json!({"status": 200, "content": {"text": "AAAAAAAA", "encoding": "base64"}})),
            Ok(Sent(6)),
        ),
        (
            slow(
                json!({"status": 200, "content": {"size": 80}, "headers": header("Content-Encoding", "br")}),
            ),
            Ok(Unpacked(80)),
        ),
        (slow(json!({"status": 200, "bodySize": 0, "content": null})), Ok(Unknown)),
        (
            with(slow(found.clone()), "timings", json!({"wait": 25_000})),
            Err("held open for over 20 s"),
        ),
        (to("data:image/png;base64,AA", plain(found)), Err("not HTTP")),
    ];
    for (json, expected) in cases {
        let entries = [Entry::deserialize(&json).unwrap()];
        assert_eq!(entries[0].crossed(Dialect::of(&Value::Null, &entries)), expected, "{json}");
    }
}

#[test]
fn a_recording_without_sizes_is_refused_and_one_with_a_few_gaps_says_so() {
    let error = replayed(&[sized(0, 10, 0), sized(20, 10, 0)], &Replay::default()).unwrap_err();
    assert!(error.contains("no response has a size"), "{error}");
    assert!(says(&read(&[sized(0, 10, 0), sized(20, 10, 5)]), "1 request has no size"));
}

#[test]
fn a_request_follows_the_last_one_that_ended_before_it() {
    let failed = entry(50, 0, json!({ "status": 0 }));
    let recording = read(&[
        sized(130, 500, 3),
        sized(0, 100, 1),
        sized(120, 50, 2),
        failed,
        sized(30_000, 10, 4),
    ]);
    let expected = [(1, None, 0), (2, Some(0), 20), (3, Some(0), 30), (4, Some(2), 1000)];
    assert_eq!(each(&recording, |r| (r.down, r.after, r.delay.as_millis())), expected);
    for words in [
        "4 entries replayed, 1 skipped (1 failed)",
        "4 requests to 1 host, with 10 bytes down and 0 up",
        "chain is 3 requests, and waits 0 ms for servers and 1.03 s for the app",
        "1 request has a pause of over 1 s",
    ] {
        assert!(says(&recording, words), "{:?}", recording.account);
    }
}

#[test]
fn a_request_follows_what_named_it_and_a_call_does_not_wait_for_an_image() {
    let image = |start, took| {
        entry(start, took, json!({"status": 200, "content": {"size": 9, "mimeType": "image/png"}}))
    };
    let named = |entry| with(entry, "_initiator", json!({ "url": "https://a.example/page" }));
    let recording = read(&[
        with(to("https://a.example/page", sized(0, 100, 1)), "timings", json!({ "receive": 40 })),
        sized(70, 40, 1),
        named(image(105, 10)),
        named(image(120, 5)),
        sized(130, 500, 1),
        image(140, 5),
    ]);
    assert_eq!(each(&recording, |r| r.after), [None, Some(0), Some(0), Some(0), Some(1), Some(3)]);
}

#[test]
fn a_request_that_the_browser_held_back_follows_what_ended_its_hold() {
    let held = |ms| with(sized(110, 400, 1), "timings", json!({ "_blocked_queueing": ms }));
    let entries = [sized(0, 100, 1), sized(105, 15, 1), sized(105, 195, 1), held(20), held(200)];
    let causes = each(&read(&entries), |r| (r.after, r.delay.as_millis()));
    assert_eq!(causes[3..], [(Some(0), 10), (Some(2), 10)]);
}

#[test]
fn the_servers_time_is_the_wait_less_the_recordings_round_trip() {
    let timed = |host: &str, took, timings| {
        with(to(&format!("https://{host}/"), sized(0, took, 1)), "timings", timings)
    };
    let recording = read(&[
        timed("a", 500, json!({ "connect": 70, "ssl": 40, "wait": 430 })),
        timed("a", 130, json!({ "connect": -1, "wait": 130 })),
        // TLS is counted apart from the connection.
        timed("b", 350, json!({ "connect": 80, "ssl": 70, "wait": 200 })),
        timed("c", 100, json!({ "wait": 100 })),
    ]);
    assert_eq!(each(&recording, |r| r.wait.as_millis()), [400, 100, 120, 70]);
    let alone = read(&[timed("a", 400, json!({ "wait": 400 }))]);
    assert!(alone.requests[0].wait.as_millis() == 400 && says(&alone, "no handshake"));
}

#[test]
fn the_first_run_is_replayed_unless_pages_are_picked() {
    let pages = [("home", 1), ("item", 2), ("home?again", 3), ("item", 4)].map(|(path, page)| {
        let entry = to(&format!("https://a.example/{path}"), sized(page * 100, 10, page));
        with(entry, "pageref", json!(format!("page_{page}")))
    });
    let entries = [&pages[..], &[sized(350, 10, 5)]].concat();
    let pick = |page: &str| {
        replayed(&entries, &Replay { pages: vec![page.parse().unwrap()], ..Replay::default() })
    };
    let usual = read(&entries);
    assert_eq!(each(&usual, |r| r.down), [1, 2]);
    assert!(says(&usual, "page 3 begins another run. Pages 1, 2 are replayed"));
    assert_eq!(each(&pick("3").unwrap(), |r| r.down), [3, 5]);
    assert!(pick("5").unwrap_err().contains("its last is page 4"));
}

#[test]
fn only_the_hosts_that_are_named_or_else_the_first_are_the_users() {
    let urls = ["https://A.example:443/", "http://me@x.cdn.example:81/", "https://a.example?x"];
    let entries = urls.map(|url| to(url, sized(0, 10, 1)));
    let hosts = |edge: &[&str], relay: &[&str]| {
        let [edge_hosts, relay_hosts] =
            [edge, relay].map(|list| list.iter().map(|&host| host.to_owned()).collect());
        replayed(&entries, &Replay { edge_hosts, relay_hosts, pages: Vec::new() })
            .map(|recording| each(&recording, |r| (r.host.number, r.host.foreign, r.host.relayed)))
    };
    assert_eq!(hosts(&[], &[]).unwrap(), [(0, false, None), (1, true, None), (0, false, None)]);
    let named = hosts(&["*.CDN.example"], &["a.example"]).unwrap();
    assert_eq!(named[..2], [(0, true, Some(true)), (1, false, Some(false))]);
    assert!(hosts(&["cdn.example"], &[]).unwrap_err().contains("a.example, x.cdn.example:81"));
}

#[test]
fn times_are_read_as_people_write_them_and_whole_seconds_get_a_warning() {
    let starting = |times: [&str; 2]| {
        let entries = times.map(|time| with(sized(0, 100, 1), "startedDateTime", json!(time)));
        replayed(&entries, &Replay::default())
    };
    for times in [
        ["2025-03-01 12:00:00Z", "2025-03-01 19:00:00.250 +07:00"],
        ["2025-03-01t12:00:00z", "2025-03-01T19:00:00,250+0700"],
        ["2025-03-01T12:00:00 UTC", "2025-03-01 12:00:00.25 GMT"],
        ["2025-03-01 12:00:00", "2025-03-01T12:00:00.250"],
    ] {
        let recording = starting(times).unwrap();
        assert_eq!(recording.requests[1].delay.as_millis(), 150, "{times:?}");
        assert!(!says(&recording, "whole seconds"));
    }
    let whole = "2025-03-01T12:00:00Z";
    assert!(says(&starting([whole, "2025-03-01T12:00:01Z"]).unwrap(), "whole seconds"));
    assert!(starting([whole, "2025-03-01T12:00:01"]).unwrap_err().contains("time zone"));
    assert!(starting([whole, "01/03/2025"]).unwrap_err().contains("entry 2: its startedDateTime"));
}
