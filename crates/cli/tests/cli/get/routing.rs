use std::fs;
use std::net::UdpSocket;

use super::{assert_complaint, column, get};
use crate::edge::harness::Site;

/// Whether the first request was known to have HTTP/3. On a busy machine TCP may still win the race.
fn discovered(output: &std::process::Output) -> bool {
    column(output, "why")[0] != "undiscovered"
}

#[test]
fn alt_svc_is_kept_under_every_flag_but_only_in_a_state_folder() {
    let site = Site::new();
    let edge = site.edge("--root www");
    for (index, flag) in ["", "--http2", "--http3", "--http3-only"].into_iter().enumerate() {
        column(&get(&site, &edge, &format!("{flag} --state-dir state{index} --json {{}}/")), "why");
        assert!(
            discovered(&get(&site, &edge, &format!("--state-dir state{index} --json {{}}/"))),
            "{flag}"
        );
        assert!(!discovered(&get(&site, &edge, "--json {}/")));
    }
}

#[test]
fn processes_that_share_a_state_folder_leave_it_readable() {
    let site = Site::new();
    let edge = site.edge("--root www");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            let mut command =
                super::command(&site, &edge, "--state-dir state --records records --json {}/");
            scope.spawn(move || column(&command.output().unwrap(), "why"));
        }
    });
    let run = get(&site, &edge, "--state-dir state --json {}/");
    assert!(discovered(&run) && run.stderr.is_empty());
    assert_eq!(fs::read_to_string(site.path("records")).unwrap().lines().count(), 4);

    site.write("state/state.json", "{");
    assert_complaint(&get(&site, &edge, "--state-dir state {}/"), 0, "warning: starting afresh");
}

#[test]
fn fresh_connections_are_resumed_in_0_rtt() {
    let site = Site::new();
    let edge = site.edge("--root www");
    let run = get(
        &site,
        &edge,
        &format!("--http3-only --fresh-connections --json {}", "{}/a.bin ".repeat(5)),
    );
    assert_eq!(column(&run, "zero_rtt"), [false, true, true, true, true]);
}

#[test]
fn a_silent_udp_port_costs_a_race_and_not_the_request() {
    let site = Site::new();
    let edge = site.edge("--root www");
    // A port whose TCP leads to the edge, and whose UDP nobody reads.
    let front = loop {
        let tcp = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        if let Ok(udp) = UdpSocket::bind(tcp.local_addr().unwrap()) {
            break (tcp, udp);
        }
    };
    let ((tcp, _silent), back) = (front, edge.address);
    let url = format!("https://{}/a.bin", tcp.local_addr().unwrap());
    std::thread::spawn(move || {
        let (near, far) = (tcp.accept().unwrap().0, std::net::TcpStream::connect(back).unwrap());
        std::thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut &near, &mut &far));
            drop(std::io::copy(&mut &far, &mut &near));
        });
    });
    let run = get(&site, &edge, &format!("--http3 --json {url}"));
    assert_eq!(column(&run, "protocol"), ["h2"]);
    assert_eq!(column(&run, "bytes"), [300_000]);
}

#[test]
fn a_policy_outranks_the_flags_and_outlives_the_run() {
    let site = Site::new();
    let edge = site.edge("--root www");
    site.write("kill.json", "\u{feff}{\"version\": 1,\r\n\"kill\": true}\r\n");
    for flag in ["--policy kill.json", ""] {
        let run = get(&site, &edge, &format!("--http3 --state-dir state {flag} --json {{}}/"));
        assert_eq!(column(&run, "why"), ["policy"]);
    }
}

#[test]
fn a_qlog_is_written_for_each_connection() {
    let site = Site::new();
    let edge = site.edge("--root www");
    column(
        &get(&site, &edge, "--http3-only --fresh-connections --qlog-dir q --json {}/ {}/"),
        "why",
    );
    let logs: Vec<_> = fs::read_dir(site.path("q"))
        .unwrap()
        .map(|e| fs::read_to_string(e.unwrap().path()).unwrap())
        .collect();
    assert_eq!(logs.len(), 2);
    for log in logs {
        let mut records = log
            .split('\x1e')
            .skip(1)
            .map(|r| serde_json::from_str::<serde_json::Value>(r).unwrap());
        assert_eq!(records.next().unwrap()["trace"]["vantage_point"]["type"], "client");
        let events: Vec<_> = records.collect();
        let data = |name| events.iter().filter(move |e| e["name"] == name).map(|e| &e["data"]);
        let frames = |name| data(name).flat_map(|packet| packet["frames"].as_array().unwrap());
        assert!(frames("quic:packet_received").any(|f| f["stream_id"] == 0 && f["fin"] == true));
        assert!(frames("quic:packet_sent").any(|f| f["acked_ranges"][0][0] == 0));
        assert!(frames("quic:packet_received").all(|f| f["frame_type"] != "unknown"));
        assert_eq!(data("quic:parameters_set").next().unwrap()["initial_max_streams_bidi"], 128);
        let recovery = data("quic:recovery_metrics_updated").next().unwrap();
        assert_eq!(recovery["congestion_window"], 48_000);
        assert_eq!(data("quic:connection_started").count(), 1);
    }
}

#[test]
fn the_environment_names_a_qlog_folder_and_a_key_log_as_for_curl() {
    let site = Site::new();
    let edge = site.edge("--root www");
    for flag in ["--http3-only", "--http2"] {
        let mut get = super::command(&site, &edge, &format!("{flag} --json {{}}/"));
        column(&get.env("QLOGDIR", "q").env("SSLKEYLOGFILE", "keys").output().unwrap(), "why");
    }
    let logs: Vec<_> = fs::read_dir(site.path("q")).unwrap().map(Result::unwrap).collect();
    assert_eq!(logs.len(), 1);
    assert!(fs::read_to_string(logs[0].path()).unwrap().contains("quic:connection_closed"));
    let keys = fs::read_to_string(site.path("keys")).unwrap();
    let secrets = keys.lines().filter_map(|line| line.strip_prefix("SERVER_TRAFFIC_SECRET_0 "));
    assert_eq!(secrets.map(|rest| rest.find(' ')).collect::<Vec<_>>(), [Some(64); 2], "{keys}");

    let mut get = super::command(&site, &edge, "--json {}/");
    let output = get.env("QLOGDIR", "").env("SSLKEYLOGFILE", "keys/below").output().unwrap();
    super::assert_complaint(&output, 0, "ignoring SSLKEYLOGFILE: cannot write to keys/below");
}

#[test]
fn an_edge_without_repair_is_taken_for_another_server() {
    for (flags, protocol) in [("--root www", "h3"), ("--root www --no-repair", "h2")] {
        let site = Site::new();
        let edge = site.edge(flags);
        let words = format!("--http3 --edges-only --json{}", " {}/".repeat(50));
        assert_eq!(column(&get(&site, &edge, &words), "protocol")[49], protocol);
    }
}
