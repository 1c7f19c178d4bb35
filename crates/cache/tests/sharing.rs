//! Whom a shared cache gives a response to.

use std::time::{Duration, UNIX_EPOCH};

use fulmar_cache::{Cache, Config, Lookup, Outcome, Sharing};
use http::{HeaderMap, HeaderName, Method, StatusCode};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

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

/// One request to an origin that answers with `response` and echoes the request as its body. Like
/// most, it confirms any copy whose validator matches, whoever asks. Gives the request that the
/// body was made for, and whether the origin was spared.
fn fetch(cache: &Cache, method: Method, request: &str, response: &str, at: u64) -> (String, bool) {
    let now = UNIX_EPOCH + Duration::from_secs(1_800_000_000 + at);
    let text = |body: &fulmar_cache::Body| String::from_utf8(body.read_at(0, 9999).unwrap().into());
    let uri = "https://example.com/".parse().unwrap();
    let pending = match cache.lookup(&method, &uri, &headers(request), now) {
        Lookup::Hit(stored) => return (text(stored.body()).unwrap(), true),
        Lookup::Miss(pending) => pending,
    };
    let asked = !pending.validators().is_empty();
    let status = if asked { StatusCode::NOT_MODIFIED } else { StatusCode::OK };
    match pending.response(status, &headers(response), now) {
        Outcome::Validated(stored) => return (text(stored.body()).unwrap(), false),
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
const UNSHARED: [&str; 16] = [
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
    "cache-control: private, max-age=60",
    "cdn-cache-control: max-age=60, &",
    "cdn-cache-control: must-revalidate",
];

fn secret_name() -> impl Strategy<Value = String> {
    let known = ["cookie", "authorization", "user-agent", "referer", "forwarded", "x-real-ip"];
    prop_oneof![select(known.to_vec()).prop_map(String::from), "x-[a-z]{1,8}"]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 2000,
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn without_leave_no_response_reaches_a_request_with_another_value(
        name in secret_name(),
        default_ttl in select(&[0, 60][..]),
        across in subsequence(&["accept", "x-forwarded-for"][..], 0..=2),
        steps in prop::collection::vec(
            (
                select(&[None, Some(""), Some("alice"), Some("bob")][..]),
                select(vec![Method::GET, Method::GET, Method::HEAD]),
                select(&["", "", "range: bytes=1-", "cache-control: max-stale", "pragma: no-cache"][..]),
                subsequence(&UNSHARED[..], 0..4),
                0..40u64,
            ),
            2..12,
        ),
    ) {
        let (cache, mut now) = (cache(default_ttl, &across), 0);
        for (user, method, extra, response, wait) in steps {
            now += wait;
            let request = user.map(|user| format!("{name}: {user}\n")).unwrap_or_default() + extra;
            let (made_for, _) = fetch(&cache, method, &request, &response.join("\n"), now);
            prop_assert_eq!(headers(&made_for).remove(&name), headers(&request).remove(&name));
        }
    }
}
