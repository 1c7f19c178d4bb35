//! Routes with `cache = true`.

mod dropping;
mod filling;
mod script;
mod stale;

use std::sync::atomic::Ordering::Relaxed;

use http::request::Builder;

use super::client::{Client, ask};
use super::harness::{Edge, Site, eventually, pattern};
use super::origin::Origin;

async fn cached(settings: &str, route: &str) -> (Site, Origin, Edge, Client) {
    let (site, origin) = (Site::new(), Origin::start(false).await);
    let edge =
        site.configured_edge(settings, &format!("{}\ncache = true\n{route}", origin.route()));
    let client = Client::new(&site, edge.address, "h3").await;
    (site, origin, edge, client)
}

fn object(name: &str, directives: &str) -> Builder {
    ask(&format!("GET /object/{name}")).header("x-set-cache-control", directives)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missed_object_is_fetched_once_even_if_the_first_to_ask_leaves() {
    let (site, origin, edge, mut first) = cached("", "").await;
    origin.notes.holding.store(true, Relaxed);
    let mut clients = Vec::new();
    for protocol in ["h3", "h2"].repeat(10) {
        clients.push(Client::new(&site, edge.address, protocol).await);
    }
    let leader = tokio::spawn(async move { first.fetch(object("a", "max-age=600")).await });
    eventually("the origin is asked", || origin.notes.count("GET") == 1);
    let mut others = Vec::new();
    for (start, mut client) in clients.into_iter().enumerate() {
        let request = object("a", "max-age=600").header("range", format!("bytes={start}-"));
        others.push(tokio::spawn(async move { client.fetch(request).await }));
    }
    leader.abort();
    eventually("the first has left", || edge.metric("requests_total") == 1.0);
    origin.notes.holding.store(false, Relaxed);
    for (start, other) in others.into_iter().enumerate() {
        let reply = other.await.unwrap();
        assert!(reply.status == 206 && reply.body == pattern(200_000)[start..]);
    }
    assert_eq!(origin.notes.count("GET"), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_range_fills_the_cache_and_a_post_empties_it() {
    let (_site, origin, edge, mut client) = cached("", "").await;
    let part = client.fetch(object("a", "max-age=600").header("range", "bytes=70000-140000")).await;
    assert!(part.status == 206 && part.body == pattern(200_000)[70_000..=140_000]);
    assert!(client.get("/object/a").await.body == pattern(200_000));
    edge.signal("HUP", "reloaded");
    assert_eq!(client.fetch(ask("HEAD /object/a")).await.headers["content-length"], "200000");
    assert_eq!(
        client.fetch(ask("GET /object/a").header("if-none-match", "\"v\"")).await.status,
        304
    );
    assert_eq!((origin.notes.count("GET"), origin.notes.count("HEAD")), (1, 0));

    client.fetch(ask("POST /object/a")).await;
    client.fetch(object("a", "no-cache")).await;
    assert!(client.fetch(object("a", "no-cache")).await.body == pattern(200_000));
    assert_eq!(origin.notes.count("GET"), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stale_object_is_revalidated() {
    let (_site, origin, _edge, mut client) = cached("", "").await;
    client.fetch(object("a", "max-age=1")).await;
    while origin.notes.count("not modified") == 0 {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        assert!(client.fetch(object("a", "max-age=600")).await.body == pattern(200_000));
    }
    assert_eq!(origin.notes.count("GET"), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_gets_past_the_cache_only_if_the_operator_allows() {
    let demands = [
        ("cache-control", "no-store"),
        ("cache-control", "No-Cache"),
        ("cache-control", "max-age=0"),
        ("cache-control", "min-fresh=9999"),
        ("cache-control", "max-stale, no-cache"),
        ("pragma", "no-cache"),
    ];
    for (route, fetches) in [("", 1), ("client_refresh = true", 2 * demands.len())] {
        let (_site, origin, _edge, mut client) = cached("", route).await;
        for (name, value) in demands.repeat(2) {
            let reply = client.fetch(object("a", "max-age=600").header(name, value)).await;
            assert!(reply.body == pattern(200_000));
        }
        assert_eq!(origin.notes.count("GET"), fetches, "{route}");
        let absent = ask("GET /b").header("cache-control", "no-cache, only-if-cached");
        assert_eq!(client.fetch(absent).await.status, 504);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_private_response_is_never_shared() {
    let (_site, _origin, _edge, mut client) = cached("", "default_ttl = '1h'").await;
    let cases: [(&[(&str, &str)], bool); 9] = [
        (&[("x-set-cache-control", "max-age=600")], true),
        (&[], false),
        (&[("x-set-cache-control", "Private, max-age=600")], false),
        (&[("x-set-cache-control", "no-store")], false),
        (&[("x-set-cache-control", "public, max-age=600"), ("x-set-set-cookie", "a=1")], false),
        (&[("x-set-cache-control", "max-age=600"), ("authorization", "x")], false),
        (&[("x-set-cache-control", "max-age=600"), ("x-set-vary", "x-user")], false),
        (&[("x-set-last-modified", "Sun, 06 Nov 1994 08:49:37 GMT"), ("cookie", "a=1")], false),
        (
            &[
                ("x-set-last-modified", "Sun, 06 Nov 1994 08:49:37 GMT"),
                ("x-set-cache-control", "no-transform"),
                ("cookie", "a=1"),
            ],
            false,
        ),
    ];
    for (case, (fields, shared)) in cases.into_iter().enumerate() {
        let request = ask(&format!("GET /{case}")).header("x-user", "alice");
        client.fetch(fields.iter().fold(request, |r, (name, value)| r.header(*name, *value))).await;
        assert_eq!(
            client.get(&format!("/{case}")).await.text().contains("alice"),
            shared,
            "{fields:?}"
        );
    }
}

const LONG_AGO: &str = "Sun, 06 Nov 1994 08:49:37 GMT";

/// A request that the origin echoes, in a response with these headers.
fn echoed(line: &str, response: &[(&str, &str)]) -> Builder {
    response.iter().fold(ask(line), |it, (name, value)| it.header(format!("x-set-{name}"), *value))
}

#[tokio::test(flavor = "multi_thread")]
async fn freshness_is_never_guessed() {
    let (_site, origin, _edge, mut client) = cached("", "").await;
    let fields = [("pragma", "public"), ("last-modified", LONG_AGO)];
    for user in ["user=alice", "user=bob", "user=bob"] {
        assert!(
            client
                .fetch(echoed("GET /", &fields).header("cookie", user))
                .await
                .text()
                .contains(user)
        );
    }
    assert_eq!(origin.notes.count("GET"), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_default_lifetime_keeps_users_apart_whatever_names_them() {
    let (_site, origin, _edge, mut client) = cached("", "default_ttl = '1h'").await;
    for name in ["x-api-key", "cookie", "user-agent", "x-ssl-client-cert"] {
        let line = format!("GET /{name}");
        client.fetch(ask(&line)).await;
        for user in ["alice", "bob", "alice"] {
            let text = client.fetch(ask(&line).header(name, user)).await.text();
            assert!(text.contains(&format!("{name}: {user}")), "{name}: {text}");
        }
        let anonymous = client.fetch(ask(&line)).await;
        assert!(!anonymous.text().contains("alice") && anonymous.headers.contains_key("age"));
        assert_eq!(anonymous.headers["cache-control"], "private, max-age=3600");
    }
    assert_eq!(origin.notes.count("GET /x-api-key"), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_default_lifetime_yields_to_the_origin() {
    let (_site, origin, _edge, mut client) = cached("", "default_ttl = '1h'").await;
    for field in [("cache-control", "must-revalidate"), ("cdn-cache-control", "no-store")] {
        for _ in 0..2 {
            client.fetch(echoed(&format!("GET /{}", field.0), &[field])).await;
        }
        assert_eq!(origin.notes.count(&format!("GET /{}", field.0)), 2, "{field:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn public_is_leave_to_share_for_the_default_lifetime() {
    let (_site, _origin, _edge, mut client) = cached("", "default_ttl = '1h'").await;
    for user in ["alice", "bob"] {
        let request = echoed("GET /", &[("cache-control", "public")]).header("x-api-key", user);
        assert!(client.fetch(request).await.text().contains("alice"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn those_who_wait_for_another_users_fetch_get_their_own() {
    let (_site, origin, _edge, mut client) = cached("", "default_ttl = '1h'").await;
    origin.notes.holding.store(true, Relaxed);
    let calls = ["alice", "bob", "carol", "dave"].map(|user| {
        let mut client = client.share();
        let request = ask("GET /held").header("x-api-key", user).header("range", "bytes=1-");
        (user, tokio::spawn(async move { client.fetch(request).await }))
    });
    eventually("the origin is asked", || origin.notes.count("GET /held") == 1);
    // By the time this is answered, the requests before it are waiting.
    client.get("/").await;
    origin.notes.holding.store(false, Relaxed);
    for (user, call) in calls {
        assert!(call.await.unwrap().text().contains(user));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_media_is_shared_between_addresses_by_default() {
    let (site, origin, edge, _) =
        cached("trusted_proxies = '127.0.0.1'", "default_ttl = '1h'").await;
    for (kind, fetches) in [("image/jpeg", 1), ("application/json", 2)] {
        for (protocol, address) in [("h3", "192.0.2.1"), ("h2", "192.0.2.2"), ("h2", "192.0.2.1")] {
            let request = echoed(&format!("GET /{kind}"), &[("content-type", kind)])
                .header("x-forwarded-for", address)
                .header("forwarded", format!("for={address}"));
            Client::new(&site, edge.address, protocol).await.fetch(request).await;
        }
        assert_eq!(origin.notes.count(&format!("GET /{kind}")), fetches);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_operator_may_share_across_headers_and_take_that_back() {
    let (site, origin, edge, mut client) =
        cached("", "default_ttl = '1h'\nshare_across = '*'").await;
    client.fetch(ask("GET /").header("x-api-key", "alice")).await;
    let shared = client.fetch(ask("GET /").header("cookie", "user=bob")).await;
    assert!(shared.text().contains("alice"));
    assert_eq!(client.get("/").await.headers["cache-control"], "max-age=3600");

    let route = format!("{}\ncache = true\ndefault_ttl = '1h'", origin.route());
    site.configure("", &format!("{route}\nshare_across = ['X-App-Version']"));
    edge.signal("HUP", "reloaded");
    for version in ["1", "2"] {
        let reply = client.fetch(ask("GET /").header("x-app-version", version)).await;
        assert!(reply.text().contains("x-app-version: 1"));
    }
    site.configure("", &format!("{route}\nshare_across = ['x-*']"));
    assert!(edge.signal("HUP", "share_across").contains("\"x-*\""));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cache_keeps_to_its_size_and_passes_what_is_too_large() {
    let (_site, origin, edge, mut client) = cached("[cache]\nsize = '1MB'", "").await;
    for name in 0..20 {
        client.fetch(object(&name.to_string(), "max-age=600")).await;
        assert!(edge.metric("cache_bytes") <= 1e6);
    }
    client.get("/object/19").await;
    assert_eq!(origin.notes.count("GET"), 20);

    let (_site, origin, _edge, mut client) = cached("[cache]\nmax_object = '100KB'", "").await;
    for _ in 0..2 {
        assert!(client.fetch(object("a", "max-age=600")).await.body == pattern(200_000));
    }
    assert_eq!(origin.notes.count("GET"), 2);
}
