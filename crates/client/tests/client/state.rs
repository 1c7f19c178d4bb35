//! The state folder.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use fulmar::{Arm, Client, Mode, Why};

use crate::monitoring::KILL;
use crate::pages::get;
use crate::server::{HOST, Server};

/// One run of an app. Returns why its request went as it did, and its warnings.
async fn run(server: &Server, dir: &Path) -> (Why, Vec<String>) {
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let sink = warnings.clone();
    let builder = server.builder(Mode::Discover).state_dir(dir);
    let client =
        builder.on_warning(move |line| sink.lock().unwrap().push(line.to_owned())).build().unwrap();
    let (_, record) = get(&client, &server.url("/file/1")).await.unwrap();
    client.close().await;
    (record.why.unwrap(), warnings.lock().unwrap().clone())
}

#[tokio::test]
async fn clients_that_share_a_folder_share_an_install_and_keep_each_others_news() {
    let (servers, dir) =
        ([Server::start().await, Server::start().await], tempfile::tempdir().unwrap());
    let clients =
        servers.each_ref().map(|s| s.builder(Mode::TcpOnly).state_dir(dir.path()).build().unwrap());
    assert_eq!(clients[0].install_id(), clients[1].install_id());
    for (server, client) in servers.iter().zip(&clients) {
        get(client, &server.url("/file/1")).await.unwrap();
    }
    drop(clients);
    for server in &servers {
        assert_eq!(run(server, dir.path()).await, (Why::AltSvc, vec![]));
    }
}

#[tokio::test]
async fn a_damaged_file_costs_one_warning_and_is_replaced() {
    let (server, dir) = (Server::start().await, tempfile::tempdir().unwrap());
    for damage in [&b""[..], b"{\"version\": 1, \"install", &[0xff; 100], &[b'['; 100_000]] {
        fs::write(dir.path().join("state.json"), damage).unwrap();
        let (why, warnings) = run(&server, dir.path()).await;
        assert!(
            why == Why::Undiscovered && matches!(&warnings[..], [line] if line.contains("damaged")),
            "{warnings:?}"
        );
        assert_eq!(run(&server, dir.path()).await, (Why::AltSvc, vec![]));
    }
}

#[tokio::test]
async fn a_newer_file_costs_one_warning_and_is_left_alone() {
    let (server, dir) = (Server::start().await, tempfile::tempdir().unwrap());
    let (path, newer) = (dir.path().join("state.json"), r#"{"version": 2}"#);
    fs::write(&path, newer).unwrap();
    assert!(matches!(&run(&server, dir.path()).await.1[..], [line] if line.contains("version 2")));
    assert_eq!(fs::read_to_string(path).unwrap(), newer);
}

#[tokio::test]
async fn a_folder_that_cannot_be_written_costs_one_warning_and_loses_nothing() {
    let (server, dir) = (Server::start().await, tempfile::tempdir().unwrap());
    run(&server, dir.path()).await;
    let state = dir.path().join("state.json");
    assert_eq!(run(&server, &state.join("below a file")).await.1.len(), 1);

    let before = fs::read(&state).unwrap();
    fs::create_dir(dir.path().join("state.json.tmp")).unwrap();
    let (why, warnings) = run(&server, dir.path()).await;
    assert_eq!((why, warnings.len(), fs::read(&state).unwrap()), (Why::AltSvc, 1, before));
}

#[tokio::test]
async fn a_fresh_install_can_start_switched_off_and_a_policy_outlives_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let start = || Client::builder().state_dir(dir.path()).initial_policy(KILL).build().unwrap();
    assert_eq!(start().arm(HOST), Arm::Tcp);
    start().set_policy(br#"{"version": 1, "default": "http3-no-repair"}"#).unwrap();
    start().set_policy(b"{").unwrap_err();
    assert_eq!(start().arm(HOST), Arm::Http3NoRepair);
}

#[tokio::test]
async fn alt_svc_is_kept_though_the_process_dies_a_second_later() {
    let (server, dir) = (Server::start().await, tempfile::tempdir().unwrap());
    let (builder, url) =
        (server.builder(Mode::Discover).state_dir(dir.path()), server.url("/file/1"));
    let first_run = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let client = builder.build().unwrap();
            get(&client, &url).await.unwrap();
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            // Neither closed nor dropped. Dropping the runtime waits for a write that has begun.
            std::mem::forget(client);
        });
    };
    tokio::task::spawn_blocking(first_run).await.unwrap();
    assert_eq!(run(&server, dir.path()).await, (Why::AltSvc, vec![]));
}
