//! The cache as its users see it. Each test of behaviour runs in memory and on disk.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fulmar_cache::{Body, Cache, Config, Filling, Lookup, Outcome, Pending};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};

const FRESH: &str = "cache-control: max-age=60";
const CAPACITY: u64 = 256 * 1024;

struct Scratch(PathBuf);

impl Scratch {
    fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("cache-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        Self(PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name))
    }

    fn open(&self) -> Cache {
        Cache::disk(&self.0, Config::private(CAPACITY)).unwrap()
    }

    fn files(&self, extension: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(&self.0).unwrap().map(|file| file.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn both(config: Config, test: impl Fn(&Cache)) {
    test(&Cache::memory(config));
    test(&Cache::disk(&Scratch::new().0, config).unwrap());
}

fn at(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_800_000_000 + seconds)
}

fn headers(text: &str) -> HeaderMap {
    let fields = text.lines().map(|line| line.split_once(": ").unwrap());
    fields
        .map(|(n, v)| {
            (n.parse::<HeaderName>().unwrap(), HeaderValue::try_from(v.as_bytes()).unwrap())
        })
        .collect()
}

fn ask(cache: &Cache, method: Method, path: &str, request: &str, time: u64) -> Lookup {
    let uri = format!("https://example.com{path}").parse().unwrap();
    cache.lookup(&method, &uri, &headers(request), at(time))
}

fn miss(cache: &Cache, path: &str, request: &str, time: u64) -> Box<Pending> {
    match ask(cache, Method::GET, path, request, time) {
        Lookup::Miss(pending) => pending,
        Lookup::Hit(response) => panic!("{path} was a hit: {response:?}"),
    }
}

fn hit(cache: &Cache, path: &str, request: &str, time: u64) -> Option<Response<Body>> {
    match ask(cache, Method::GET, path, request, time) {
        Lookup::Hit(response) => Some(response),
        Lookup::Miss(_) => None,
    }
}

fn begin(cache: &Cache, path: &str, request: &str, response: &str) -> Option<Box<Filling>> {
    match miss(cache, path, request, 0).response(StatusCode::OK, &headers(response), at(0)) {
        Outcome::Store(filling) => Some(filling),
        _ => None,
    }
}

fn store(cache: &Cache, path: &str, request: &str, response: &str, body: &[u8]) -> bool {
    begin(cache, path, request, response).is_some_and(|mut it| it.push(body) && it.finish())
}

fn bytes(response: &Response<Body>) -> Vec<u8> {
    response.body().read_at(0, usize::MAX).unwrap().into()
}

#[test]
fn a_fresh_response_is_served_with_all_its_headers_and_its_age() {
    both(Config::private(CAPACITY), |cache| {
        let head = "Cache-Control: Max-Age=60\nlink: a\nlink: b\nage: 5\nset-cookie: a=1";
        assert!(store(cache, "/a", "", head, b"hello"));
        let response = hit(cache, "/a", "", 10).unwrap();
        let expected = "cache-control: Max-Age=60\nlink: a\nlink: b\nage: 15";
        assert_eq!(response.headers(), &headers(expected));
        assert_eq!(bytes(&response), b"hello");
        assert_eq!(response.body().read_at(1, 3).unwrap(), "ell");
        assert_eq!(response.body().read_at(9, 3).unwrap(), "");
        assert!(hit(cache, "/a", "", 55).is_none());
        assert!(hit(cache, "/a?b", "", 10).is_none());
        for request in ["cache-control: No-Cache", "range: bytes=1-", "if-none-match: \"x\""] {
            assert!(hit(cache, "/a", request, 10).is_none(), "{request}");
        }
    });
}

#[test]
fn a_304_renews_a_stale_response() {
    both(Config::private(CAPACITY), |cache| {
        let head = "cache-control: no-cache\netag: \"1\"\ncontent-length: 5\nx-old: a long value";
        assert!(store(cache, "/a", "", head, b"hello"));
        assert!(hit(cache, "/a", "cache-control: max-stale", 1).is_none());
        let pending = miss(cache, "/a", "", 100);
        assert_eq!(pending.validators(), &headers("if-none-match: \"1\""));
        let news = headers(
            "cache-control: max-age=60\ncontent-length: 0\ncontent-md5: x\nx-old: b\nset-cookie: a",
        );
        let Outcome::Validated(response) =
            pending.response(StatusCode::NOT_MODIFIED, &news, at(100))
        else {
            panic!("the 304 was passed on");
        };
        assert_eq!(response.status(), StatusCode::OK);
        assert_eq!(response.headers()["set-cookie"], "a");
        let response = hit(cache, "/a", "", 150).unwrap();
        assert_eq!(bytes(&response), b"hello");
        assert_eq!(response.headers()["content-length"], "5");
        assert!(!response.headers().contains_key("content-md5"));
        assert_eq!(response.headers()["x-old"], "b");
        assert!(!response.headers().contains_key("set-cookie"));
    });
}

#[test]
fn a_304_for_another_version_neither_renews_nor_relabels() {
    both(Config::private(CAPACITY), |cache| {
        assert!(store(cache, "/a", "", "cache-control: no-cache\netag: \"1\"", b"old"));
        let news = headers("cache-control: max-age=60\netag: \"2\"");
        let outcome = miss(cache, "/a", "", 1).response(StatusCode::NOT_MODIFIED, &news, at(1));
        let Outcome::Validated(response) = outcome else { panic!("the 304 was passed on") };
        assert_eq!(response.headers()["etag"], "\"1\"");
        assert_eq!(response.headers()["cache-control"], "no-cache");
        assert!(miss(cache, "/a", "", 2).validators().is_empty());
    });
}

#[test]
fn a_shared_cache_stores_nothing_that_is_one_users() {
    both(Config::shared(CAPACITY), |cache| {
        for (request, response) in [
            ("", "cache-control: max-age=60, Private"),
            ("", "cache-control: max-age=60\ncache-control: private, x=\"é\""),
            ("", "cache-control: NO-STORE, max-age=60"),
            ("", "cache-control: public, max-age=60\nset-cookie: a=1"),
            ("", "cache-control: max-age=60\nvary: accept, *"),
            ("", "cache-control: max-age=60\nage: 18446744073709551615"),
            ("", "content-type: text/plain"),
            ("", "cache-control: max-age=60\nsurrogate-control: no-store"),
            ("authorization: secret", FRESH),
            ("cache-control: no-store", FRESH),
        ] {
            assert!(!store(cache, "/a", request, response, b"x"), "{request} {response}");
        }
        assert!(store(cache, "/a", "authorization: secret", "cache-control: s-maxage=60", b"x"));
        assert!(hit(cache, "/a", "range: bytes=0-", 1).is_some());
        assert!(matches!(ask(cache, Method::HEAD, "/a", "", 1), Lookup::Hit(_)));
        assert!(hit(cache, "/a", "host: other.example.com", 1).is_none());
    });
}

#[test]
fn a_doubtful_age_is_stale_in_a_shared_cache_and_ignored_in_a_private_one() {
    let doubtful = ["abc", "-7200", "7.0", "7;a=b", "", "0, 0", "0\nage: 0", "0\nage: 7200"];
    for (ages, sound) in [(&doubtful[..], false), (&["0", "59", "0,7200"], true)] {
        for age in ages {
            for config in [Config::private(CAPACITY), Config::shared(CAPACITY)] {
                let cache = Cache::memory(config);
                store(&cache, "/a", "", &format!("{FRESH}\nage: {age}\netag: \"1\""), b"x");
                assert_eq!(hit(&cache, "/a", "", 0).is_some(), sound || !config.shared, "{age}");
            }
        }
    }
}

#[test]
fn a_proxy_serves_stale_only_as_long_as_the_origin_allows() {
    let both = "max-age=10, stale-while-revalidate=5, Stale-If-Error=\"20\"";
    for (response, revalidating, on_error) in [
        (format!("cache-control: {both}"), 5, 20),
        (format!("cache-control: {both}, must-revalidate"), 0, 0),
        (format!("cache-control: {both}, proxy-revalidate"), 0, 0),
        (format!("cache-control: {both}, no-cache"), 0, 0),
        (format!("cache-control: {both}, s-maxage=10"), 0, 0),
        (format!("cache-control: {both}\ncdn-cache-control: max-age=10, stale-if-error=7"), 0, 7),
        ("cache-control: max-age=0, stale-while-revalidate=12".into(), 2, 0),
        ("cache-control: max-age=10, stale-while-revalidate, stale-if-error=-1".into(), 0, 0),
    ] {
        let cache = Cache::memory(Config::shared(CAPACITY));
        assert!(store(&cache, "/a", "", &response, b"x"));
        let seconds = |serves: fn(&Pending, SystemTime) -> Option<Response<Body>>| {
            (10..50)
                .filter(|&time| serves(&miss(&cache, "/a", "", time), at(time)).is_some())
                .count()
        };
        let found = (seconds(Pending::while_revalidating), seconds(Pending::if_error));
        assert_eq!(found, (revalidating, on_error), "{response}");
        let demanding = miss(&cache, "/a", "cache-control: no-cache", 10);
        assert!(demanding.while_revalidating(at(10)).is_none());
    }
}

#[test]
fn a_proxy_keeps_a_stale_response_until_its_successor_is_whole() {
    let cache = Cache::memory(Config::shared(CAPACITY));
    assert!(store(&cache, "/a", "", &format!("{FRESH}, stale-if-error=60"), b"old"));
    let outcome = miss(&cache, "/a", "", 70).response(StatusCode::OK, &headers(FRESH), at(70));
    assert!(matches!(outcome, Outcome::Store(_)));
    assert_eq!(bytes(&miss(&cache, "/a", "", 70).if_error(at(70)).unwrap()), b"old");
}

#[test]
fn a_purge_goes_by_name_in_memory_and_takes_everything_on_disk() {
    let (config, scratch) = (Config::shared(CAPACITY), Scratch::new());
    for (cache, count) in
        [(Cache::memory(config), 1), (Cache::disk(&scratch.0, config).unwrap(), 2)]
    {
        for path in ["/a", "/b"] {
            assert!(begin(&cache, path, "", FRESH).unwrap().finish_with(path, "body".into()));
            assert_eq!(bytes(&hit(&cache, path, "", 1).unwrap()), b"body");
        }
        assert_eq!(cache.purge(|name| name == "/a"), count);
        assert!(hit(&cache, "/a", "", 1).is_none());
        assert_eq!(hit(&cache, "/b", "", 1).is_some(), count == 1);
    }
}

#[test]
fn a_late_304_does_not_relabel_a_newer_empty_response() {
    let cache = Cache::memory(Config::shared(CAPACITY));
    assert!(store(&cache, "/a", "", &format!("{FRESH}\netag: \"old\""), b""));
    let late = miss(&cache, "/a", "", 100);
    let newer = headers(&format!("{FRESH}\netag: \"new\""));
    let outcome = miss(&cache, "/a", "", 100).response(StatusCode::OK, &newer, at(100));
    assert!(matches!(outcome, Outcome::Store(filling) if filling.finish_with("/a", "".into())));
    late.response(StatusCode::NOT_MODIFIED, &HeaderMap::new(), at(101));
    assert_eq!(hit(&cache, "/a", "", 102).unwrap().headers()["etag"], "\"new\"");
}

#[test]
fn variants_live_side_by_side_up_to_a_limit() {
    both(Config::private(CAPACITY), |cache| {
        let request = |number: u8| format!("cookie: same\ncookie: {number}");
        for number in 0..9 {
            let head = "cache-control: max-age=60\nvary: Cookie";
            assert!(store(cache, "/a", &request(number), head, &[number]));
        }
        assert!(hit(cache, "/a", &request(0), 1).is_none());
        assert!(hit(cache, "/a", "", 1).is_none());
        for number in 1..9 {
            assert_eq!(bytes(&hit(cache, "/a", &request(number), 1).unwrap()), [number]);
        }
    });
}

#[test]
fn a_successful_post_drops_what_is_stored() {
    both(Config::private(CAPACITY), |cache| {
        assert!(store(cache, "/a", "", FRESH, b"x"));
        for (status, kept) in [(StatusCode::FORBIDDEN, true), (StatusCode::OK, false)] {
            let Lookup::Miss(post) = ask(cache, Method::POST, "/a", "", 1) else { panic!("a hit") };
            assert!(matches!(post.response(status, &headers(FRESH), at(1)), Outcome::Pass));
            assert_eq!(hit(cache, "/a", "", 1).is_some(), kept);
        }
        let response = hit(cache, "/a", "cache-control: only-if-cached", 1).unwrap();
        assert_eq!(response.status(), StatusCode::GATEWAY_TIMEOUT);
    });
}

#[test]
fn the_least_recently_used_make_room() {
    both(Config::private(CAPACITY), |cache| {
        assert!(store(cache, "/loved", "", FRESH, &[1; 30_000]));
        assert!(store(cache, "/held", "", FRESH, &[2; 30_000]));
        let held = hit(cache, "/held", "", 1).unwrap();
        for number in 0..20 {
            assert!(store(cache, &format!("/{number}"), "", FRESH, &[0; 30_000]));
            assert!(hit(cache, "/loved", "", 1).is_some());
            assert!(cache.size() <= CAPACITY);
        }
        assert!(hit(cache, "/held", "", 1).is_none());
        assert_eq!(bytes(&held), [2; 30_000]);
        assert!(hit(cache, "/19", "", 1).is_some());
    });
}

#[test]
fn only_whole_bodies_within_the_limits_are_kept() {
    both(Config::private(CAPACITY), |cache| {
        assert!(!store(cache, "/a", "", FRESH, &[0; 40_000]));
        assert!(!store(cache, "/a", "", "cache-control: max-age=60\ncontent-length: 2", b"x"));
        let mut many: Vec<_> = (0..10).map(|_| begin(cache, "/a", "", FRESH).unwrap()).collect();
        assert_eq!(many.iter_mut().map(|it| usize::from(it.push(&[0; 30_000]))).sum::<usize>(), 8);
        cache.clear();
        assert!(many.into_iter().all(|filling| !filling.finish()));
        assert_eq!(cache.size(), 0);
        assert!(store(cache, "/a", "", FRESH, &[0; 30_000]));
    });
}

#[test]
fn a_folder_outlives_its_cache_and_holds_no_secret_of_the_request() {
    let scratch = Scratch::new();
    let cache = scratch.open();
    let head = "cache-control: max-age=60\nvary: cookie\nset-cookie: secret";
    assert!(store(&cache, "/a?secret", "cookie: secret", head, b"hello"));
    drop(begin(&cache, "/b", "", FRESH));
    assert!(scratch.files("draft").is_empty());
    assert!(Cache::disk(&scratch.0, Config::private(CAPACITY)).is_err());
    drop(cache);

    let stored = fs::read(&scratch.files("entry")[0]).unwrap();
    assert!(!String::from_utf8_lossy(&stored).contains("secret"));
    assert_eq!(bytes(&hit(&scratch.open(), "/a?secret", "cookie: secret", 1).unwrap()), b"hello");

    fs::write(scratch.0.join("notes.entry"), "mine").unwrap();
    assert_eq!(Cache::disk(&scratch.0, Config::private(100)).unwrap().size(), 0);
    assert_eq!(scratch.files("entry"), [scratch.0.join("notes.entry")]);
}

#[test]
fn a_damaged_entry_or_another_version_is_a_miss() {
    let scratch = Scratch::new();
    let cache = scratch.open();
    assert!(store(&cache, "/a", "", FRESH, b""));
    let path = scratch.files("entry").remove(0);
    let sound = fs::read(&path).unwrap();
    drop(cache);
    for place in 0..sound.len() {
        let mut flipped = sound.clone();
        flipped[place] ^= 3;
        for damaged in [&flipped, &sound[..place]] {
            fs::write(&path, damaged).unwrap();
            assert!(hit(&scratch.open(), "/a", "", 1).is_none(), "byte {place}");
            assert!(!path.exists());
        }
    }
}
