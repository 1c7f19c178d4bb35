//! Files that the first release (commit f55beec) wrote, or ran with. They are never rewritten: a
//! new version of a format gets a folder of its own. `lab::verdict` opens the experiment and its
//! results.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use fulmar_cache::{Cache, Config, Lookup};
use fulmar_route::Memory;
use http::{HeaderMap, Method, header};
use serde_json::Value;

use crate::edge::harness::{Site, output};

const STATE: &str = include_str!("state.json");
const RECORDS: &str = include_str!("records.jsonl");

fn first_line(text: &str) -> Value {
    serde_json::from_str(text.lines().next().unwrap()).unwrap()
}

/// `new` has all of `old`, but for the values of the fields that `vary`.
#[track_caller]
fn assert_keeps(new: &Value, old: &Value, vary: fn(&str) -> bool) {
    let Value::Object(fields) = old else { return assert_eq!(new, old) };
    for (name, old) in fields {
        let new = new.get(name).unwrap_or_else(|| panic!("{name} is gone from {new}"));
        match vary(name) {
            true => assert_eq!(std::mem::discriminant(new), std::mem::discriminant(old), "{name}"),
            false => assert_keeps(new, old, vary),
        }
    }
}

#[test]
fn its_state_opens_whole() {
    let saved = Memory::parse(STATE.as_bytes()).unwrap().to_json();
    assert_keeps(&serde_json::from_slice(&saved).unwrap(), &first_line(STATE), |_| false);
}

#[test]
fn its_configuration_state_and_policy_give_the_same_record_and_log_line() {
    let site = Site::new();
    site.write("edge.toml", include_str!("edge.toml"));
    site.write("www/index.html", "home\n");
    site.write("state/state.json", STATE);
    site.write("state/policy.json", include_str!("policy.json"));
    let edge = site.start("--config edge.toml");
    let at = format!("a.test:{}", edge.address.port());
    let flags = "--cacert cert.pem --state-dir state --records records";
    output(&mut site.fulmar(&format!("get {flags} --resolve {at}:127.0.0.1 https://{at}/")));

    // The install's ID and its arm are among what must be the same.
    let record = first_line(&fs::read_to_string(site.path("records")).unwrap());
    assert_keeps(&record, &first_line(RECORDS), |name| name.ends_with("_ms") || name == "version");
    let varies = |name: &str| ["time", "host", "duration_ms", "user_agent"].contains(&name);
    assert_keeps(&site.log(1)[0], &first_line(include_str!("access.log")), varies);
}

#[test]
fn its_records_are_all_counted() {
    let site = Site::new();
    site.write("records", RECORDS);
    let report = output(&mut site.fulmar("report records --json"));
    let report: Value = serde_json::from_slice(&report).unwrap();
    assert_eq!(report["records"], 5);
    assert_eq!(report["comparisons"][0]["requests"], serde_json::json!([1, 4]));
}

#[test]
fn its_cache_still_answers_for_each_variant() {
    let folder = tempfile::tempdir().unwrap();
    let entries = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/first_release/cache");
    for entry in fs::read_dir(entries).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let cache = Cache::disk(folder.path(), Config::private(1 << 20)).unwrap();
    let url = "https://a.test/greeting?x=1".parse().unwrap();
    let a_minute_later = UNIX_EPOCH + Duration::from_secs(1_800_000_060);
    for (language, body) in [("en", "hello"), ("de", "hallo")] {
        let asked = HeaderMap::from_iter([(header::ACCEPT_LANGUAGE, language.parse().unwrap())]);
        let Lookup::Hit(stored) = cache.lookup(&Method::GET, &url, &asked, a_minute_later) else {
            panic!("{language} is gone");
        };
        assert_eq!(stored.headers()[header::ETAG], "\"v1\"");
        assert_eq!(stored.body().read_at(0, 99).unwrap(), body);
    }
}
