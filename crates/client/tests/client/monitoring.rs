use std::sync::{Arc, Mutex};

use fulmar::{Arm, ErrorKind, Mode, Protocol, Why};

use crate::pages::{get, request};
use crate::server::{HOST, Server};

pub(crate) const KILL: &[u8] = br#"{"version": 1, "kill": true}"#;

#[tokio::test]
async fn every_request_has_one_record_in_either_arm_with_nothing_private_in_it() {
    let (server, lines) = (Server::start().await, Arc::new(Mutex::new(Vec::new())));
    let sink = lines.clone();
    let builder = server
        .builder(Mode::Http3Only)
        .on_record(move |record| sink.lock().unwrap().push(record.to_json()));
    let client = builder.build().unwrap();
    for _ in 0..2 {
        let mut request = request("GET", &server.url("/file/5000?token=secret"), ());
        request.headers_mut().insert("authorization", "secret".parse().unwrap());
        let response = client.send_with(request, client.defaults().tag("screen", "a\"\nb")).await;
        response.unwrap().body_mut().collect(5000).await.unwrap();
        client.set_policy(KILL).unwrap();
    }
    let lines = lines.lock().unwrap();
    assert_eq!(lines.len(), 2);
    for (line, (arm, protocol, why)) in
        lines.iter().zip([("http3", "h3", "forced"), ("tcp", "h2", "policy")])
    {
        assert!(!line.contains("secret") && !line.contains('\n'), "{line}");
        let record: serde_json::Value = serde_json::from_str(line).unwrap();
        assert_eq!([&record["arm"], &record["protocol"], &record["why"]], [arm, protocol, why]);
        assert_eq!([&record["host"], &record["install_id"]], [HOST, client.install_id()]);
        assert!(record["bytes_received"] == 5000 && record["tags"]["screen"] == "a\"\nb");
        let times = ["handshake_ms", "first_byte_ms", "last_byte_ms"]
            .map(|key| record[key].as_f64().unwrap());
        assert!(times[0] > 0.0 && times.is_sorted(), "{line}");
    }
    assert!(client.quality().rtt().is_some());
}

#[tokio::test]
async fn a_bad_policy_is_refused_and_the_old_one_stays() {
    let server = Server::start().await;
    let client = server.client(Mode::Http3);
    client.set_policy(KILL).unwrap();
    assert_eq!(client.set_policy(b"<html>").unwrap_err().kind(), ErrorKind::Invalid);
    let (_, record) = get(&client, &server.url("/file/1")).await.unwrap();
    assert_eq!(
        (client.arm(HOST), record.why, server.script().connections),
        (Arm::Tcp, Some(Why::Policy), [0, 1])
    );
}

#[tokio::test]
async fn the_data_saver_takes_effect_from_the_next_request() {
    let (server, client) = Server::speaking(Protocol::Http3).await;
    for (on, connections) in [(false, 1), (true, 2), (true, 2)] {
        client.set_data_saver(on);
        get(&client, &server.url("/file/1")).await.unwrap();
        assert_eq!(server.script().connections[0], connections);
    }
}

#[tokio::test]
async fn only_the_latest_records_are_kept() {
    let (server, client) = Server::speaking(Protocol::Http2).await;
    for length in 0..130 {
        get(&client, &server.url(&format!("/file/{length}"))).await.unwrap();
    }
    assert!(client.recent_records().iter().map(|record| record.bytes_received).eq(2..130));
}
