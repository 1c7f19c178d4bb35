//! Purges, and what an unsafe request drops.

use super::script::{FRESH, Script, body, expect, rest, text};
use super::stale::{IF_ERROR, REVALIDATING};
use crate::edge::client::ask;

#[tokio::test(flavor = "multi_thread")]
async fn a_purge_drops_every_copy_of_a_url_or_under_a_prefix() {
    let mut script = Script::start("", "default_ttl = '1h'").await;
    for user in ["alice", "bob"] {
        script.miss(ask("GET /a?x=1&y").header("x-key", user), "", user).await;
        let varied = ask("GET /d/1").header("accept", user);
        script.miss(varied, &format!("{FRESH}\nvary: accept"), user).await;
    }
    for path in ["/a", "/%64/2", "/dd"] {
        script.miss(ask(&format!("GET {path}")), FRESH, "old").await;
    }
    assert_eq!(script.purge("prefix=https://a.test/"), 0);
    assert_eq!(script.purge("url=https://LOCALHOST:8443/a?x=1&y"), 2);
    assert_eq!(script.purge("prefix=https%3A%2F%2Flocalhost%2Fd%2F"), 3);
    script.miss(ask("GET /a?x=1&y").header("x-key", "bob"), "", "new").await;
    for path in ["/a", "/dd"] {
        assert_eq!(text(script.get(path)).await, "old");
    }
    assert_eq!(script.purge("prefix=https://localhost"), 3);
    assert_eq!(script.edge.metric("cache_bytes"), 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_web_page_or_a_malformed_request_purges_nothing() {
    let mut script = Script::start("", "").await;
    script.miss(ask("GET /"), FRESH, "kept").await;
    for (line, fields, status) in [
        ("GET /cache?url=https://localhost/", "", "405"),
        ("POST /cache?url=https://localhost/", "content-length: 0\r\n", "405"),
        ("OPTIONS /cache?url=https://localhost/", "", "405"),
        ("DELETE /cache?url=https://localhost/", "origin: http://a.test\r\n", "403"),
        ("DELETE /cache", "", "400"),
        ("DELETE /cache?prefix=", "", "400"),
        ("DELETE /cache?prefix=/", "", "400"),
        ("DELETE /cache?prefix=https://*/", "", "400"),
        ("DELETE /cache?all=https://localhost/", "", "400"),
    ] {
        let response = script.admin(line, fields);
        assert_eq!(response.split(' ').nth(1), Some(status), "{line}: {response}");
    }
    assert_eq!(text(script.get("/")).await, "kept");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fetch_that_began_before_a_purge_or_a_post_brings_nothing_back() {
    let mut script = Script::start("", "").await;
    for (path, by_post) in [("/purged", false), ("/posted", true)] {
        let drop_it = async |script: &mut Script| match by_post {
            true => script.miss(ask(&format!("POST {path}")), "", "").await,
            false => drop(script.purge(&format!("url=https://localhost{path}"))),
        };
        // Before its head, and then in the middle of its body.
        let first = script.get(path);
        let asked = script.asked(path).await;
        drop_it(&mut script).await;
        asked.answer(200, FRESH, "first");
        assert_eq!(text(first).await, "first");

        let second = script.get(path);
        let mut feed = script.asked(path).await.begin(FRESH);
        feed.send_data("second".into()).await.unwrap();
        let mut second = body(second).await;
        expect(&mut second, "second").await;
        drop_it(&mut script).await;
        script.miss(ask(&format!("GET {path}")), FRESH, "third").await;
        drop(feed);
        assert_eq!(rest(second).await.unwrap(), "");
        assert_eq!(text(script.get(path)).await, "third");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_purged_response_is_neither_renewed_nor_served_stale() {
    let mut script = Script::start("", "").await;
    script.miss(ask("GET /a"), REVALIDATING, "old").await;
    assert_eq!(text(script.get("/a")).await, "old");
    let refresh = script.asked("/a").await;
    assert_eq!(script.purge("url=https://localhost/a"), 1);
    refresh.answer(304, REVALIDATING, "");
    script.assert_quiet().await;
    script.miss(ask("GET /a"), IF_ERROR, "new").await;

    let call = script.get("/a");
    let asked = script.asked("/a").await;
    assert_eq!(script.purge("url=https://localhost/a"), 1);
    asked.answer(503, "", "down");
    assert_eq!(text(call).await, "down");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unsafe_request_drops_the_urls_of_its_own_origin_that_its_response_names() {
    let mut script = Script::start("", "").await;
    for (path, status, field, dropped) in [
        ("/d/1", 201, "location: 1", true),
        ("/d/2?x", 200, "content-location: https://localhost/d/2?x", true),
        ("/other/3", 303, "location: ../other/3", true),
        ("/d/4", 500, "location: /d/4", false),
        ("/d/5", 201, "location: https://a.test/d/5", false),
    ] {
        script.miss(ask(&format!("GET {path}")), FRESH, "old").await;
        let call = script.call(ask("PUT /d/"));
        script.asked("/d/").await.answer(status, field, "");
        text(call).await;
        let left = script.purge(&format!("url=https://localhost{path}"));
        assert_eq!(left, u64::from(!dropped), "{field}");
    }
}
