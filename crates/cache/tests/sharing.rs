//! Whom a shared cache gives a response to.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use fulmar_cache::{Body, Cache, Config, Filling, Lookup, Outcome, Pending, Sharing};
use http::{HeaderMap, HeaderName, Method, Response, StatusCode};
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use proptest::test_runner::{RngSeed, TestRunner};

const MODIFIED: &str = "last-modified: Sun, 06 Nov 1994 08:49:37 GMT";

fn headers(text: &str) -> HeaderMap {
    let fields = text.lines().filter_map(|line| line.split_once(": "));
    fields.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

fn cache(default_ttl: u64, across: &[&str]) -> Cache {
    let across: Vec<HeaderName> = across.iter().map(|name| name.parse().unwrap()).collect();
    Cache::memory(Config::shared(1 << 20))
        .with_sharing(&Sharing::new(Duration::from_secs(default_ttl), &across))
}

fn text(response: &Response<Body>) -> String {
    String::from_utf8(response.body().read_at(0, 9999).unwrap().into()).unwrap()
}

/// Like most origins, this one confirms any copy whose validator matches, whoever asks.
fn status_for(pending: &Pending) -> StatusCode {
    if pending.validators().is_empty() { StatusCode::OK } else { StatusCode::NOT_MODIFIED }
}

/// One request to an origin that answers with `response` and echoes the request as its body. Gives
/// the request that the body was made for, and whether the origin was spared.
fn fetch(cache: &Cache, method: Method, request: &str, response: &str, at: u64) -> (String, bool) {
    let now = UNIX_EPOCH + Duration::from_secs(1_800_000_000 + at);
    let uri = "https://example.com/".parse().unwrap();
    let pending = match cache.lookup(&method, &uri, &headers(request), now) {
        Lookup::Hit(stored) => return (text(&stored), true),
        Lookup::Miss(pending) => pending,
    };
    let status = status_for(&pending);
    match pending.response(status, &headers(response), now) {
        Outcome::Validated(stored) => return (text(&stored), false),
        Outcome::Store(mut filling) => {
            assert!(filling.push(request.as_bytes()) && filling.finish())
        }
        Outcome::Pass => {}
    }
    (request.to_owned(), false)
}

fn is_hit(cache: &Cache, request: &str, response: &str, at: u64) -> bool {
    fetch(cache, Method::GET, request, response, at).1
}

#[test]
fn no_lifetime_is_guessed() {
    for hint in ["", "pragma: public", "cache-control: public", "cache-control: immutable"] {
        let (cache, response) = (cache(0, &[]), format!("{hint}\n{MODIFIED}"));
        is_hit(&cache, "", &response, 0);
        assert_eq!(cache.size(), 0, "{hint}");
    }
}

#[test]
fn a_valid_cdn_cache_control_decides_and_a_malformed_one_only_forbids() {
    for (targeted, general, fresh_for) in [
        ("max-age=60", "no-store", 60),
        ("max-age=10;a=b, other=\"x, no-store\"", "max-age=60", 10),
        ("max-age=0", "max-age=60", 0),
        ("no-store", "max-age=60", 0),
        ("private, max-age=60", "max-age=60", 0),
        ("no-cache=\"a\", max-age=60", "max-age=60", 0),
        ("none", "max-age=60", 0),
        ("max-age=\"60\"", "no-store", 0),
        ("max-age=60, &&", "max-age=10", 10),
        ("", "max-age=10", 10),
        ("No-Store", "max-age=60", 0),
    ] {
        let cache = cache(3600, &[]);
        let response = format!("cdn-cache-control: {targeted}\ncache-control: {general}");
        is_hit(&cache, "x-user: a", &response, 0);
        let missed = (0..100).find(|&at| !is_hit(&cache, "x-user: b", &response, at));
        assert_eq!(missed, Some(fresh_for), "{response}");
    }
}

#[test]
fn each_of_many_users_keeps_a_copy_until_it_expires_or_the_url_changes() {
    let cache = cache(60, &[]);
    let hits =
        |at| (0..30).filter(|n| is_hit(&cache, &format!("x-key: {n}"), MODIFIED, at)).count();
    assert_eq!([0, 59, 60, 119].map(hits), [0, 30, 0, 30]);
    fetch(&cache, Method::POST, "", "", 119);
    assert_eq!(cache.size(), 0);
}

#[test]
fn vary_holds_whatever_the_operator_allows() {
    let cache = cache(60, &["*"]);
    let hit = |request| is_hit(&cache, request, "vary: accept", 0);
    assert_eq!(["accept: a", "accept: b", "accept: a\nx-key: 1"].map(hit), [false, false, true]);
}

/// Nothing here is leave to share, alone or together.
const UNSHARED: [&str; 21] = [
    MODIFIED,
    "etag: \"1\"",
    "pragma: public",
    "expires: 0",
    "vary: accept-encoding",
    "content-type: image/png",
    "cache-control: max-age=0",
    "cache-control: s-maxage=0",
    "cache-control: no-cache",
    "cache-control: must-revalidate",
    "cache-control: proxy-revalidate",
    "cache-control: immutable, no-transform",
    "cache-control: stale-while-revalidate=60",
    "cache-control: stale-if-error=60",
    "cache-control: max-age=0, stale-while-revalidate=60, stale-if-error=600",
    "cdn-cache-control: max-age=0, stale-while-revalidate=60, stale-if-error=600",
    "age: soon",
    "vary: x-other",
    "cache-control: private, max-age=60",
    "cdn-cache-control: max-age=60, &",
    "cdn-cache-control: must-revalidate",
];

fn secret_name() -> impl Strategy<Value = String> {
    let known = ["cookie", "authorization", "user-agent", "referer", "forwarded", "x-real-ip"];
    prop_oneof![select(known.to_vec()).prop_map(String::from), "x-[a-z]{1,8}"]
}

/// A request in a proxy, from its lookup until its response is stored.
enum Flight {
    Asking(Box<Pending>),
    Arriving(Box<Filling>),
}

#[derive(Debug, Clone)]
enum Step {
    /// By a user, with a method and another header.
    Ask(Option<&'static str>, Method, &'static str),
    /// Takes one of the flights a stage further. With no headers, the origin fails.
    Advance(Index, Option<Vec<&'static str>>),
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    let user = select(&[None, Some(""), Some("alice"), Some("bob")][..]);
    let method = select(vec![Method::GET, Method::GET, Method::HEAD]);
    let extra =
        select(&["", "", "range: bytes=1-", "cache-control: max-stale", "pragma: no-cache"][..]);
    let response = prop::option::weighted(0.7, subsequence(&UNSHARED[..], 0..7));
    prop_oneof![
        3 => (user, method, extra).prop_map(|(user, method, extra)| Step::Ask(user, method, extra)),
        4 => (any::<Index>(), response).prop_map(|(which, response)| Step::Advance(which, response)),
        1 => (0..80u64).prop_map(Step::Wait),
    ]
}

/// Plays a proxy whose fetches overlap, before an origin that echoes each request as its body.
/// `deliver` is told how a request got a response, the request, and whom the response was made for.
fn play(
    cache: &Cache,
    name: &str,
    steps: Vec<Step>,
    mut deliver: impl FnMut(&'static str, &str, &str),
) {
    let uri = "https://example.com/".parse().unwrap();
    let (mut flights, mut now) = (Vec::<(String, Flight)>::new(), UNIX_EPOCH);
    for step in steps {
        match step {
            Step::Wait(seconds) => now += Duration::from_secs(seconds),
            Step::Ask(user, method, extra) => {
                let request = user.map(|it| format!("{name}: {it}\n")).unwrap_or_default() + extra;
                let pending = match cache.lookup(&method, &uri, &headers(&request), now) {
                    Lookup::Hit(stored) => {
                        deliver("stored", &request, &text(&stored));
                        continue;
                    }
                    Lookup::Miss(pending) => pending,
                };
                if let Some(stale) = pending.while_revalidating(now) {
                    deliver("while revalidating", &request, &text(&stale));
                }
                for (leader, flight) in &flights {
                    if matches!(flight, Flight::Arriving(it) if pending.follow(it, now).is_some()) {
                        deliver("followed", &request, leader);
                    }
                }
                flights.push((request, Flight::Asking(pending)));
            }
            Step::Advance(..) if flights.is_empty() => {}
            Step::Advance(which, answer) => {
                match (flights.remove(which.index(flights.len())), answer) {
                    ((request, Flight::Asking(pending)), None) => {
                        if let Some(stale) = pending.if_error(now) {
                            deliver("on error", &request, &text(&stale));
                        }
                    }
                    ((request, Flight::Asking(pending)), Some(answer)) => {
                        let status = status_for(&pending);
                        match pending.response(status, &headers(&answer.join("\n")), now) {
                            Outcome::Validated(it) => deliver("validated", &request, &text(&it)),
                            Outcome::Store(it) => flights.push((request, Flight::Arriving(it))),
                            Outcome::Pass => {}
                        }
                    }
                    ((request, Flight::Arriving(filling)), Some(_)) => {
                        assert!(filling.finish_with("", request.into()));
                    }
                    ((_, Flight::Arriving(_)), None) => {}
                }
            }
        }
    }
}

#[test]
fn without_leave_no_response_reaches_a_request_with_another_value() {
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 1000,
        failure_persistence: None,
        ..Default::default()
    };
    let across = subsequence(&["accept", "x-forwarded-for"][..], 0..=2);
    let cases =
        (secret_name(), select(&[0, 60][..]), across, prop::collection::vec(step(), 20..60));
    let ways = RefCell::new(BTreeMap::new());
    let result = TestRunner::new(config).run(&cases, |(name, default_ttl, across, steps)| {
        play(&cache(default_ttl, &across), &name, steps, |way, request, made_for| {
            assert_eq!(headers(made_for).remove(&name), headers(request).remove(&name), "{way}");
            *ways.borrow_mut().entry(way).or_insert(0) += 1;
        });
        Ok(())
    });
    result.unwrap();
    let ways = ways.into_inner();
    assert!(ways.len() == 5 && ways.values().all(|&count| count >= 20), "untried: {ways:?}");
}
