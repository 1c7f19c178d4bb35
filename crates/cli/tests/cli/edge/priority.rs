//! RFC 9218, over both protocols that multiplex.

use std::time::Duration;

use http_body_util::BodyExt;

use super::client::{Body, Client, ask, full};
use super::harness::Site;

const SIZE: usize = 30_000_000;

fn site() -> Site {
    let site = Site::new();
    site.write("www/big", vec![0; SIZE]);
    site
}

async fn start(client: &mut Client, priority: &str) -> Body {
    client.send(ask("GET /big").header("priority", priority), full("")).await.unwrap().into_body()
}

/// How much of `other` comes until `first` has ended.
async fn overlap(mut first: Body, mut other: Body) -> usize {
    let mut read = 0;
    loop {
        tokio::select! {
            frame = first.frame() => if frame.transpose().unwrap().is_none() { return read },
            Some(frame) = other.frame() => read += frame.unwrap().into_data().unwrap().len(),
        }
    }
}

#[tokio::test]
async fn responses_go_by_urgency_and_then_in_order_unless_incremental() {
    let site = site();
    let edge = site.edge("--root www");
    for protocol in ["h3", "h2"] {
        for (earlier, later, overtakes, shares) in
            [("u=5", "u=1", true, false), ("u=3", "u=3", false, false), ("i", "i", false, true)]
        {
            let mut client = Client::new(&site, edge.address, protocol).await;
            let (a, b) = (start(&mut client, earlier).await, start(&mut client, later).await);
            let read = if overtakes { overlap(b, a).await } else { overlap(a, b).await };
            // Flow control stops the one that goes first now and then, and the other fills in.
            let expected = if shares { SIZE / 4..=SIZE } else { 0..=SIZE * 3 / 4 };
            assert!(expected.contains(&read), "{protocol} {earlier} {later}: {read}");
        }
    }
}

#[tokio::test]
async fn an_urgent_response_that_is_read_slowly_holds_up_no_other() {
    let site = site();
    let edge = site.edge("--root www");
    for protocol in ["h3", "h2"] {
        let mut client = Client::new(&site, edge.address, protocol).await;
        let mut urgent = start(&mut client, "u=0").await;
        let reading = tokio::spawn(async move {
            while let Some(frame) = urgent.frame().await {
                let length = frame.unwrap().into_data().unwrap().len();
                tokio::time::sleep(Duration::from_micros(5) * length as u32).await;
            }
        });
        assert_eq!(client.get("/big").await.body.len(), SIZE);
        assert!(!reading.is_finished(), "{protocol}");
        reading.abort();
    }
}
