//! `stale-while-revalidate` and `stale-if-error`. Responses arrive stale, so that no test waits.

use super::script::{FRESH, Script, text};
use crate::edge::client::ask;
use crate::edge::harness::{PATIENCE, eventually};

pub(super) const REVALIDATING: &str =
    "cache-control: max-age=1, stale-while-revalidate=600\nage: 5\netag: \"1\"";
pub(super) const IF_ERROR: &str = "cache-control: max-age=1, stale-if-error=600\nage: 5";

#[tokio::test(flavor = "multi_thread")]
async fn a_stale_response_answers_while_one_request_renews_it() {
    let mut script = Script::start("", "").await;
    // For everyone, as its successor is, which then takes its place only when whole.
    script.miss(ask("GET /a"), &format!("{REVALIDATING}\ncache-control: public"), "old").await;
    assert_eq!(text(script.call(ask("HEAD /a"))).await, "");
    let refresh = script.asked("/a").await;
    assert_eq!(refresh.headers["if-none-match"], "\"1\"");
    for call in [(); 10].map(|()| script.get("/a")) {
        assert_eq!(text(call).await, "old");
    }
    let mut feed = refresh.begin(FRESH);
    feed.send_data("new".into()).await.unwrap();
    assert_eq!(text(script.call(ask("GET /a").header("range", "bytes=1-"))).await, "ld");
    eventually("all are counted", || script.count("stale_while_revalidate") == 12.0);
    drop(feed);
    let renewed = async { while text(script.get("/a")).await != "new" {} };
    tokio::time::timeout(PATIENCE, renewed).await.unwrap();
    script.assert_quiet().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_user_has_their_own_stale_response_and_refresh() {
    let mut script = Script::start("", "").await;
    let by = |user| ask("GET /a").header("x-key", user);
    let mut held = Vec::new();
    for user in ["alice", "bob"] {
        script.miss(by(user), REVALIDATING, user).await;
    }
    for user in ["alice", "bob"] {
        assert_eq!(text(script.call(by(user))).await, user);
        let refresh = script.asked("/a").await;
        assert_eq!(refresh.headers["x-key"], user);
        held.push(refresh);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stale_response_takes_the_place_of_an_error_where_the_origin_allows() {
    let mut script = Script::start("", "").await;
    script.miss(ask("GET /a"), IF_ERROR, "old").await;
    for status in [Some(500), Some(503), None] {
        let call = script.get("/a");
        let asked = script.asked("/a").await;
        status
            .into_iter()
            .zip([asked])
            .for_each(|(status, asked)| asked.answer(status, "", "down"));
        assert_eq!(text(call).await, "old");
    }
    eventually("all are counted", || script.count("stale_if_error") == 3.0);

    let strict = format!("{IF_ERROR}\ncache-control: must-revalidate");
    script.miss(ask("GET /strict"), &strict, "old").await;
    for (path, user, status) in
        [("/a", Some("bob"), 503), ("/strict", None, 503), ("/a", None, 404)]
    {
        let request = ask(&format!("GET {path}"));
        let call = script.call(user.into_iter().fold(request, |it, user| it.header("x-key", user)));
        script.asked(path).await.answer(status, "", "down");
        assert_eq!(text(call).await, "down");
    }
}
