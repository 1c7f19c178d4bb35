//! Clients on all three protocols that must not notice what is done to the edge meanwhile.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::channel::Sender;
use tokio::task::JoinSet;

use super::client::{Body, Client, Error, PROTOCOLS, ask, fed, full, next_frame};
use super::harness::{Site, eventually, pattern};
use super::origin::Origin;

/// A stream in mid-flow on each protocol, and POSTs on old and new connections.
pub(crate) struct Load {
    streams: Vec<(Client, Sender<Bytes, Error>, Body)>,
    posts: JoinSet<usize>,
    stop: Arc<AtomicBool>,
}

impl Load {
    pub(crate) async fn start(site: &Arc<Site>, address: SocketAddr) -> Self {
        let mut load = Self { streams: Vec::new(), posts: JoinSet::new(), stop: Arc::default() };
        for protocol in PROTOCOLS {
            let mut client = Client::new(site, address, protocol).await;
            let (mut upload, body) = fed();
            upload.send_data("first".into()).await.unwrap();
            let mut echo = client.send(ask("PUT /echo"), body).await.unwrap().into_body();
            assert_eq!(next_frame(&mut echo).await.into_data().unwrap(), "first");
            load.streams.push((client, upload, echo));
            for per_connection in [2, usize::MAX] {
                load.posts.spawn(post(
                    site.clone(),
                    address,
                    protocol,
                    per_connection,
                    load.stop.clone(),
                ));
            }
        }
        load
    }

    /// Waits until more requests have been served.
    pub(crate) fn go_on(&mut self, origin: &Origin) {
        let before = origin.notes.count("POST");
        eventually("there is load", || {
            self.posts.try_join_next().map(Result::unwrap);
            origin.notes.count("POST") > before + 60
        });
    }

    /// Checks that every stream ends whole, and that each POST was run once and answered.
    pub(crate) async fn finish(mut self, origin: &Origin) {
        self.go_on(origin);
        self.stop.store(true, Relaxed);
        let answered: usize = self.posts.join_all().await.into_iter().sum();
        assert_eq!(answered, origin.notes.count("POST"));
        for (client, mut upload, echo) in self.streams {
            if let Client::Http3(connection) = &client {
                connection.network_changed();
            }
            tokio::spawn(async move { upload.send_data(pattern(500_000).into()).await });
            assert!(echo.collect().await.unwrap().to_bytes() == pattern(500_000));
        }
    }
}

/// Like any client it takes a new connection when it is told to, and only then.
async fn post(
    site: Arc<Site>,
    address: SocketAddr,
    protocol: &'static str,
    per_connection: usize,
    stop: Arc<AtomicBool>,
) -> usize {
    let mut answered = 0;
    while !stop.load(Relaxed) {
        let mut client = Client::new(&site, address, protocol).await;
        for _ in (0..per_connection).take_while(|_| !stop.load(Relaxed)) {
            match client.try_fetch(ask("POST /echo"), full("body")).await {
                Ok(reply) => {
                    assert_eq!(reply.body, "body");
                    answered += 1;
                    if reply.headers.contains_key("connection") {
                        break;
                    }
                }
                Err(error) => {
                    assert!(was_told_to_go(protocol, &error), "{protocol}: {error:?}");
                    break;
                }
            }
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    }
    answered
}

fn was_told_to_go(protocol: &str, error: &Error) -> bool {
    let unsent = |error: &hyper::Error| {
        error.is_canceled() || error.is_closed() || format!("{error:?}").contains("GoAway")
    };
    match protocol {
        "h3" => error.downcast_ref().is_some_and(fulmar_net::Error::is_unprocessed),
        "h2" => error.downcast_ref().is_some_and(unsent),
        _ => false,
    }
}
