//! Bodies that move to TCP from a stock server that is losing packets.

use std::sync::Arc;

use fulmar::host::{Next, TcpStack};
use fulmar::{Client, Mode, Protocol, ResponseBody};
use fulmar_transport::Config;
use http::StatusCode;
use http::header::RANGE;
use tokio::task::JoinSet;

use crate::pages::{content, get, request};
use crate::server::{Server, identity};

const SIZE: usize = 100_000;

/// A host whose every request for a body's rest is refused.
struct Refused;

impl TcpStack for Refused {}

/// Fetches eight bodies at once, checks their bytes, and returns how many the host gave back.
async fn screenful(server: &Server, client: &Client, page: &str) -> usize {
    // It fails where the host is asked to send it.
    while !get(client, &server.url("/file/1"))
        .await
        .is_ok_and(|(_, record)| record.protocol == Some(Protocol::Http3))
    {
        assert!(server.script().seen.len() < 1000);
    }
    server.script().weak = true;
    let mut reads = JoinSet::new();
    for _ in 0..8 {
        let (client, url) = (client.clone(), server.url(&format!("/{page}/{SIZE}")));
        reads.spawn(async move {
            read(client.send(request("GET", &url, ())).await.unwrap().into_body()).await
        });
    }
    reads.join_all().await.into_iter().sum()
}

async fn read(mut body: ResponseBody) -> usize {
    let (mut all, mut given_back) = (Vec::new(), 0);
    loop {
        match body.next().await.unwrap() {
            Next::Data(bytes) => all.extend(bytes),
            Next::End => break,
            Next::Tcp(mut handover) => {
                let refusal =
                    handover.response(Protocol::Http2, StatusCode::FORBIDDEN, &Default::default());
                assert!(refusal.is_err());
                (body, given_back) = (ResponseBody::take_back(handover).unwrap(), given_back + 1);
            }
        }
    }
    assert!(all == content(0, SIZE));
    given_back
}

#[tokio::test]
async fn a_body_is_whole_whether_or_not_tcp_may_fetch_its_rest() {
    for page in ["file", "once"] {
        let server = Server::configured(identity(|_| {}), Config::stock()).await;
        screenful(&server, &server.client(Mode::Http3), page).await;
        assert!(server.script().seen.iter().any(|seen| seen.head.headers.contains_key(RANGE)));
    }
}

#[tokio::test]
async fn a_host_gives_back_a_body_whose_rest_it_was_refused() {
    let server = Server::configured(identity(|_| {}), Config::stock()).await;
    let client = server.builder(Mode::Http3).tcp_stack(Arc::new(Refused)).host_gives_back();
    assert!(screenful(&server, &client.build().unwrap(), "once").await > 0);
}
