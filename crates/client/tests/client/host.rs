//! A host with a TCP stack of its own, played by a second client.

use std::future::poll_fn;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use fulmar::host::{Handover, Next, Overrides, Started, TcpStack};
use fulmar::{
    Client, Error, ErrorKind, HttpsRecord, Mode, Protocol, Resolution, Resolver, Resolving, Why,
};

use crate::certificates::Pinner;
use crate::fallback::doom;
use crate::pages::{content, get, request};
use crate::server::Server;

struct Bare;

impl TcpStack for Bare {}

fn hosted(server: &Server, mode: Mode) -> Client {
    server.builder(mode).tcp_stack(Arc::new(Bare)).build().unwrap()
}

async fn carry(server: &Server, mut handover: Handover, into: &mut Vec<u8>) -> Result<(), Error> {
    let (head, mut body) =
        server.client(Mode::TcpOnly).send(handover.request().clone()).await?.into_parts();
    handover.resolved(Duration::from_millis(1));
    handover.connected(Duration::from_millis(2));
    handover.sent(3);
    let skip = handover.response(Protocol::Http2, head.status, &head.headers)?;
    handover.waiting();
    let bytes = body.collect(usize::MAX).await?.slice(skip as usize..);
    handover.received(bytes.len() as u64)?;
    into.extend(bytes);
    handover.finish()
}

/// The body, and how much of it the client itself carried.
async fn fetch(server: &Server, client: &Client, path: &str) -> Result<(Vec<u8>, usize), Error> {
    let mut all = Vec::new();
    let handover =
        match client.start(request("GET", &server.url(path), ()), client.defaults()).await? {
            Started::Tcp(handover) => handover,
            Started::Response(mut response) => loop {
                match response.body_mut().next().await? {
                    Next::Data(bytes) => all.extend(bytes),
                    Next::End => return Ok((all.clone(), all.len())),
                    Next::Tcp(handover) => break handover,
                }
            },
        };
    let carried = all.len();
    assert_eq!(handover.is_resuming(), carried > 0);
    carry(server, handover, &mut all).await.map(|()| (all, carried))
}

#[tokio::test]
async fn what_the_host_reports_teaches_the_client_and_is_recorded() {
    let server = Server::start().await;
    let client = hosted(&server, Mode::Discover);
    assert_eq!(fetch(&server, &client, "/file/100").await.unwrap().1, 0);
    let record = &client.recent_records()[0];
    assert_eq!((record.protocol, record.why), (Some(Protocol::Http2), Some(Why::Undiscovered)));
    assert_eq!((record.status, record.bytes_received, record.error), (Some(200), 100, None));
    let times = [record.dns, record.handshake].map(|time| time.unwrap().as_millis());
    assert_eq!((times, record.bytes_sent), ([1, 2], 3));
    while fetch(&server, &client, "/file/100").await.unwrap().1 == 0 {}
    assert_eq!(client.recent_records().last().unwrap().why, Some(Why::AltSvc));
}

#[tokio::test]
async fn with_udp_blocked_the_host_gets_the_request_and_plain_send_says_why_it_cannot() {
    let server = Server::start().await;
    server.script().udp_left = Some(0);
    let client = hosted(&server, Mode::Http3);
    assert_eq!(fetch(&server, &client, "/file/100").await.unwrap(), (content(0, 100).into(), 0));
    assert_eq!(get(&client, &server.url("/file/1")).await.unwrap_err().kind(), ErrorKind::NeedsTcp);
}

#[tokio::test]
async fn the_host_fetches_the_rest_after_a_black_hole_but_not_of_another_version() {
    for changes in [false, true] {
        let server = Server::start().await;
        let client = hosted(&server, Mode::Http3);
        doom(&server, &client, 500_000).await;
        let (outcome, ()) = tokio::join!(fetch(&server, &client, "/file/2000000"), async {
            server.until(|script| script.udp_left == Some(0)).await;
            server.script().version = changes.into();
        });
        match outcome {
            Ok((body, carried)) => {
                assert!(!changes && body == content(0, 2_000_000) && carried < 500_000)
            }
            Err(error) => assert!(changes && error.kind() == ErrorKind::Changed, "{error}"),
        }
    }
}

#[tokio::test]
async fn a_scope_with_its_own_trust_does_not_ride_on_anothers_connection_or_ticket() {
    let (server, client) = Server::speaking(Protocol::Http3).await;
    doom(&server, &client, usize::MAX).await;
    let (pinner, mut overrides) = (Pinner::default(), Overrides::default());
    pinner.revoked.store(true, std::sync::atomic::Ordering::SeqCst);
    overrides.verifier = Some(Arc::new(pinner));
    let error = get(&client.scoped(overrides), &server.url("/file/1")).await.unwrap_err();
    assert_eq!((error.kind(), server.script().seen.len()), (ErrorKind::Certificate, 0));
}

#[tokio::test]
async fn a_staged_request_waits_to_be_sent_and_may_be_amended() {
    for method in ["GET", "POST"] {
        let server = Server::start().await;
        let client = hosted(&server, Mode::Http3Only);
        let mut staged =
            client.stage(request("GET", &server.url("/file/1"), ()), client.defaults()).unwrap();
        let route = poll_fn(|cx| staged.poll_route(cx)).await.unwrap().unwrap();
        assert_eq!((route.address.port(), route.fresh), (server.port, true));
        staged.amend(request(method, &server.url("/file/7"), ())).unwrap();
        let Ok(Started::Response(mut response)) = poll_fn(|cx| staged.poll_start(cx)).await else {
            panic!()
        };
        response.body_mut().abort(ErrorKind::Timeout);
        let seen = server
            .script()
            .seen
            .iter()
            .map(|seen| format!("{} {}", seen.head.method, seen.head.uri.path()))
            .collect::<Vec<_>>();
        assert_eq!(seen, [format!("{method} /file/7")]);
        assert!(
            client
                .recent_records()
                .iter()
                .map(|record| record.error)
                .eq([Some(ErrorKind::Timeout)])
        );
    }
}

#[tokio::test]
async fn a_staged_request_for_tcp_is_handed_over_as_amended() {
    let server = Server::start().await;
    let client = hosted(&server, Mode::Discover);
    let mut staged =
        client.stage(request("GET", &server.url("/a"), ()), client.defaults()).unwrap();
    assert_eq!(poll_fn(|cx| staged.poll_route(cx)).await, Ok(None));
    staged.amend(request("GET", &server.url("/b"), ())).unwrap();
    let Ok(Started::Tcp(handover)) = poll_fn(|cx| staged.poll_start(cx)).await else { panic!() };
    assert_eq!(handover.request().uri().path(), "/b");
}

/// Says that HTTP/3 is on this port of another name.
struct Records(u16);

impl Resolver for Records {
    fn resolve(&self, _: &str, _: u16) -> Resolving {
        let (mut answer, mut record) =
            (Resolution::from(vec![Ipv4Addr::LOCALHOST.into()]), HttpsRecord::default());
        (record.priority, record.target) = (1, "pool.test.".into());
        (record.port, record.alpn) = (Some(self.0), vec!["h3".into()]);
        answer.https.push(record);
        Box::pin(async { Ok(answer) })
    }
}

#[tokio::test]
async fn a_hosts_resolver_can_point_the_first_request_at_http3() {
    let (server, elsewhere) = (Server::start().await, Server::start().await);
    let builder = Client::builder().root_certificates(server.root.as_bytes());
    let client = builder.resolver(Arc::new(Records(server.port))).build().unwrap();
    assert_eq!(
        get(&client, &elsewhere.url("/file/1")).await.unwrap().1.why,
        Some(Why::HttpsRecord)
    );
    assert_eq!(
        server.script().seen[0].head.headers["alt-used"],
        format!("pool.test:{}", server.port)
    );
}
