//! Clients that come while a response is still arriving.

use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::script::{FRESH, Feed, Script, body, expect, rest, text};
use crate::edge::client::{Client, ask, full, next_frame};
use crate::edge::harness::{PATIENCE, pattern};

fn pour(mut feed: Feed, bytes: Bytes) {
    tokio::spawn(async move { feed.send_data(bytes).await });
}

#[tokio::test(flavor = "multi_thread")]
async fn each_subscriber_to_an_event_stream_has_its_own_at_once() {
    let mut script = Script::start("", "default_ttl = '1h'").await;
    for (path, fields) in [
        ("/default", "content-type: text/event-stream"),
        ("/fresh", "content-type: text/event-stream\ncache-control: max-age=600"),
        ("/checked", "cache-control: no-cache\netag: \"1\""),
    ] {
        let mut open = Vec::new();
        for event in ["data: 1\n\n", "data: 2\n\n", "data: 3\n\n"] {
            let call = script.get(path);
            let mut feed = script.asked(path).await.begin(fields);
            feed.send_data(event.into()).await.unwrap();
            let mut body = body(call).await;
            expect(&mut body, event).await;
            open.push((feed, body));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_poll_does_not_wait_out_another() {
    let mut script = Script::start("", "").await;
    let (_first, _held) = (script.get("/poll"), script.asked("/poll").await);
    // Well short of the time that the first may take.
    timeout(PATIENCE / 2, script.miss(ask("GET /poll"), "", "second")).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn followers_stream_with_their_ranges_and_conditions() {
    let mut script = Script::start("", "").await;
    for (path, length) in [("/sized", "\ncontent-length: 10"), ("/chunked", "")] {
        let get = |name, value| ask(&format!("GET {path}")).header(name, value);
        let (leader, waiter) = (script.get(path), script.get(path));
        let mut feed = script.asked(path).await.begin(&format!("{FRESH}\netag: \"1\"{length}"));
        feed.send_data("01234".into()).await.unwrap();
        drop(leader.await.unwrap());
        let mut bodies = [body(waiter).await, body(script.get(path)).await];
        for body in &mut bodies {
            expect(body, "01234").await;
        }
        assert_eq!(script.call(get("if-none-match", "\"1\"")).await.unwrap().status(), 304);
        assert_eq!(script.call(ask(&format!("HEAD {path}"))).await.unwrap().status(), 200);
        let tail = script.call(get("range", "bytes=7-")).await.unwrap();
        if !length.is_empty() {
            assert_eq!(text(script.call(get("range", "bytes=1-3"))).await, "123");
        }
        pour(feed, "56789".into());
        for body in bodies {
            assert_eq!(rest(body).await.unwrap(), "56789");
        }
        let expected = if length.is_empty() { (200, "0123456789") } else { (206, "789") };
        assert_eq!(tail.status(), expected.0);
        assert_eq!(rest(tail.into_body()).await.unwrap(), expected.1);
        assert_eq!(script.purge(&format!("url=https://localhost{path}")), 1);
    }
    script.assert_quiet().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fill_is_followed_only_by_those_whom_it_is_for() {
    let mut script = Script::start("", "default_ttl = '1h'").await;
    for (path, fields) in [("/unstated", ""), ("/varied", "cache-control: max-age=60\nvary: x-key")]
    {
        let by = |user| ask(&format!("GET {path}")).header("x-key", user);
        let mut open = Vec::new();
        for user in ["alice", "bob"] {
            let call = script.call(by(user));
            let mut feed = script.asked(path).await.begin(fields);
            feed.send_data(user.into()).await.unwrap();
            open.push((feed, call.await.unwrap()));
        }
        for user in ["bob", "alice"] {
            expect(&mut body(script.call(by(user))).await, user).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fill_that_breaks_is_an_error_for_all_and_is_not_stored() {
    let mut script = Script::start("", "").await;
    let leader = script.get("/a");
    let mut feed = script.asked("/a").await.begin(FRESH);
    feed.send_data("half".into()).await.unwrap();
    let mut bodies = vec![body(leader).await];
    for protocol in ["h3", "http/1.1"] {
        let mut client = Client::new(&script.site, script.edge.address, protocol).await;
        let body = client.send(ask("GET /a"), full("")).await.unwrap().into_body();
        bodies.push(body.map_frame(move |frame| (&client, frame).1).boxed());
    }
    for body in &mut bodies {
        expect(body, "half").await;
    }
    feed.abort("on purpose".into());
    for body in bodies {
        assert!(rest(body).await.is_err());
    }
    script.miss(ask("GET /a"), FRESH, "whole").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_left_behind_by_an_outsized_fill_gets_the_same_bytes_or_an_error() {
    // Far more than flow control lets a client leave unread.
    let whole = Bytes::from(pattern(251).repeat(32_000));
    let mut script = Script::start("[cache]\nmax_object = '100KB'", "").await;
    for (path, changes) in [("/same", false), ("/changed", true)] {
        let mut stalled = Client::new(&script.site, script.edge.address, "h2").await;
        let fast = script.get(path);
        let mut feed = script.asked(path).await.begin(FRESH);
        feed.send_data(whole.slice(..1000)).await.unwrap();
        let mut fast = body(fast).await;
        let slow = stalled.send(ask(&format!("GET {path}")), full("")).await.unwrap().into_body();
        // In steps smaller than the window, so that this client is never the one left behind.
        let mut read = Vec::new();
        for step in whole[1000..].chunks(50_000) {
            feed.send_data(whole.slice_ref(step)).await.unwrap();
            let sent = read.len().max(1000) + step.len();
            while read.len() < sent {
                read.extend_from_slice(next_frame(&mut fast).await.data_ref().unwrap());
            }
        }
        drop(feed);
        assert!(read == whole && rest(fast).await.unwrap().is_empty());
        let slow = tokio::spawn(rest(slow));
        let second = if changes { [b"x", &whole[1..]].concat().into() } else { whole.clone() };
        pour(script.asked(path).await.begin(FRESH), second);
        assert_eq!(slow.await.unwrap().ok().map(|read| read == whole), (!changes).then_some(true));
    }
    assert_eq!(script.edge.metric("cache_bytes"), 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn past_three_times_its_size_the_cache_gathers_no_more() {
    let mut script = Script::start("[cache]\nsize = '100KB'", "").await;
    let fields = format!("{FRESH}\ncontent-length: 50000");
    let mut open = Vec::new();
    for path in (0..6).map(|number| format!("/{number}")) {
        let call = script.get(&path);
        let mut feed = script.asked(&path).await.begin(&fields);
        feed.send_data("x".into()).await.unwrap();
        open.push((feed, body(call).await));
    }
    for _ in 0..2 {
        script.miss(ask("GET /more"), FRESH, "more").await;
    }
    for (feed, body) in open {
        pour(feed, vec![0; 49_999].into());
        assert_eq!(rest(body).await.unwrap().len(), 50_000);
    }
    script.miss(ask("GET /more"), FRESH, "kept").await;
    assert_eq!(text(script.get("/more")).await, "kept");
}
