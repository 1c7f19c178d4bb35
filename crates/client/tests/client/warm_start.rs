//! What one launch leaves for the next.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::Arc;

use fulmar::{Builder, Client, ErrorKind, Mode, Network, NetworkKind, Resolver, Resolving};
use serde_json::Value;
use tokio::sync::watch;

use crate::pages::get;
use crate::server::Server;

/// Answers once it is told what to say.
struct Held(watch::Receiver<Option<Vec<IpAddr>>>);

impl Resolver for Held {
    fn resolve(&self, _: &str, _: u16) -> Resolving {
        let mut answer = self.0.clone();
        Box::pin(async move {
            let found = answer.wait_for(Option::is_some).await.map_err(std::io::Error::other)?;
            Ok(found.clone().unwrap().into())
        })
    }
}

fn builder(server: &Server, dir: &Path) -> (Builder, watch::Sender<Option<Vec<IpAddr>>>) {
    let (answer, held) = watch::channel(None);
    let builder = Client::builder().mode(Mode::Http3Only).root_certificates(server.root.as_bytes());
    (builder.resolver(Arc::new(Held(held))).state_dir(dir), answer)
}

/// A whole launch that fetches from each server.
async fn launch(servers: &[&Server], dir: &Path, warm: bool) {
    let builder = servers.iter().fold(servers[0].builder(Mode::Http3Only), |builder, server| {
        builder.root_certificates(server.root.as_bytes())
    });
    let client = builder.state_dir(dir).build().unwrap();
    if warm {
        client.warm_start();
    }
    for server in servers {
        // The second response comes after the token.
        for _ in 0..2 {
            get(&client, &server.url("/file/1")).await.unwrap();
        }
    }
    client.close().await;
}

fn stored(dir: &Path, field: &str) -> Vec<Value> {
    let file: Value = serde_json::from_slice(&fs::read(dir.join("launch.json")).unwrap()).unwrap();
    file["origins"].as_array().unwrap().iter().map(|origin| origin[field].clone()).collect()
}

#[tokio::test]
async fn the_next_launch_connects_with_its_token_before_the_lookup_and_sends_only_after_it() {
    for (addresses, outcome) in
        [(vec![Ipv4Addr::LOCALHOST.into()], Ok(())), (vec![], Err(ErrorKind::Dns))]
    {
        let (server, dir) = (Server::start().await, tempfile::tempdir().unwrap());
        launch(&[&server], dir.path(), true).await;
        let (builder, answer) = builder(&server, dir.path());
        let (client, url) = (builder.build().unwrap(), server.url("/file/1"));
        client.warm_start();
        let (fetched, ()) = tokio::join!(get(&client, &url), async {
            server.until(|script| script.connections[0] == 2).await;
            answer.send(Some(addresses)).unwrap();
        });
        assert_eq!(fetched.map(drop).map_err(|error| error.kind()), outcome);
        assert_eq!(server.script().seen.len(), 2 + usize::from(outcome.is_ok()));
        assert_eq!(server.script().tokens, [false, true]);
    }
}

#[tokio::test]
async fn a_warm_connection_is_judged_by_this_launchs_trust() {
    let (server, dir) = (Server::start().await, tempfile::tempdir().unwrap());
    launch(&[&server], dir.path(), true).await;
    let (builder, answer) = builder(&Server::start().await, dir.path());
    let client = builder.build().unwrap();
    client.warm_start();
    answer.send(Some(vec![Ipv4Addr::LOCALHOST.into()])).unwrap();
    let error = get(&client, &server.url("/file/1")).await.unwrap_err();
    assert_eq!((error.kind(), server.script().seen.len()), (ErrorKind::Certificate, 2));
}

#[tokio::test]
async fn another_network_gets_a_warm_start_without_the_token() {
    let (server, dir) = (Server::start().await, tempfile::tempdir().unwrap());
    launch(&[&server], dir.path(), true).await;
    let builder = server.builder(Mode::Http3Only).network(Network::new(NetworkKind::Wifi, "cafe"));
    let client = builder.state_dir(dir.path()).build().unwrap();
    client.warm_start();
    server.until(|script| script.tokens == [false, false]).await;
}

#[tokio::test]
async fn only_the_first_four_origins_of_the_last_launch_that_made_a_request_are_kept() {
    let (mut servers, dir) = (Vec::new(), tempfile::tempdir().unwrap());
    for _ in 0..5 {
        servers.push(Server::start().await);
    }
    let (servers, dir): (Vec<_>, _) = (servers.iter().collect(), dir.path());
    launch(&servers, dir, false).await;
    assert!(!dir.join("launch.json").exists());
    launch(&servers, dir, true).await;
    assert_eq!(stored(dir, "port"), servers[..4].iter().map(|it| it.port).collect::<Vec<_>>());
    launch(&servers[4..], dir, true).await;

    let idle = servers[4].builder(Mode::TcpOnly).state_dir(dir).build().unwrap();
    idle.warm_start();
    idle.close().await;
    assert_eq!(stored(dir, "port"), [servers[4].port]);
    assert_eq!(stored(dir, "token"), [Value::Array(vec![])], "a token serves one launch");

    let on_tcp = servers[4].builder(Mode::TcpOnly).state_dir(dir).build().unwrap();
    on_tcp.warm_start();
    get(&on_tcp, &servers[4].url("/file/1")).await.unwrap();
    on_tcp.close().await;
    assert!(stored(dir, "port").is_empty());
}

#[tokio::test]
async fn a_logout_leaves_nothing_for_the_next_launch() {
    let (server, dir) = (Server::start().await, tempfile::tempdir().unwrap());
    launch(&[&server], dir.path(), true).await;
    let client = server.builder(Mode::Http3Only).state_dir(dir.path()).build().unwrap();
    client.warm_start();
    get(&client, &server.url("/file/1")).await.unwrap();
    client.evict_connections();
    assert!(!dir.path().join("launch.json").exists());
    get(&client, &server.url("/file/1")).await.unwrap();
    client.close().await;
    assert!(!dir.path().join("launch.json").exists());
}

#[tokio::test]
async fn a_file_that_cannot_be_used_only_costs_the_warm_start() {
    let (server, dir) = (Server::start().await, tempfile::tempdir().unwrap());
    let odd = r#"{"version": 1, "origins": [{"host": "a b", "port": 0, "network": "", "address": "x", "token": [1]}]}"#;
    for file in ["", "{\"version\": 2, \"origins\": []}", &"[".repeat(100_000), odd] {
        fs::write(dir.path().join("launch.json"), file).unwrap();
        launch(&[&server], dir.path(), true).await;
        assert_eq!(stored(dir.path(), "port"), [server.port]);
    }
}
