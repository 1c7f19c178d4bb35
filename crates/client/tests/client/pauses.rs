//! Bodies that are left unread, as a video feed leaves them.

use std::time::Duration;

use fulmar::{Client, ResponseBody};

use crate::pages::{content, get};
use crate::server::{PROTOCOLS, Server};

/// More than a stream's window, and than the kernel's buffers take of HTTP/1.1.
const VIDEO: usize = 20_000_000;

/// The body and its first bytes.
async fn begin(client: &Client, url: &str) -> (ResponseBody, bytes::Bytes) {
    let mut body = client.get(url).await.unwrap().into_body();
    let first = body.chunk().await.unwrap().unwrap();
    (body, first)
}

#[tokio::test]
async fn paused_downloads_hold_up_no_call_and_those_past_the_limit_are_freed_and_resumed() {
    for protocol in PROTOCOLS {
        let (server, client) = Server::speaking(protocol).await;
        let client = &client;
        let (mut signed, _) = begin(client, &server.url(&format!("/file/{VIDEO}?sig=1"))).await;
        let feed = async {
            let mut paused = Vec::new();
            for _ in 0..10 {
                paused.push(begin(client, &server.url(&format!("/file/{VIDEO}"))).await);
            }
            server.until(|script| script.abandoned == 3).await;
            let (other, _) = get(client, &server.url("/file/5000000")).await.unwrap();
            assert!(other == content(0, 5_000_000));
            paused
        };
        let mut paused = tokio::time::timeout(Duration::from_secs(120), feed).await.unwrap();
        signed.collect(VIDEO).await.unwrap();
        assert_eq!(signed.record().attempts, 1, "a signed URL is not asked for twice");
        for (index, attempts) in [(0, 2), (9, 1)] {
            let (body, first) = &mut paused[index];
            let rest = body.collect(VIDEO).await.unwrap();
            assert!(rest == content(0, VIDEO).slice(first.len()..));
            assert_eq!(body.record().attempts, attempts, "{protocol:?}");
        }
    }
}
