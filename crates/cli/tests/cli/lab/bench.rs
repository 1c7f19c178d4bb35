//! `fulmar bench`, simulated and live.

use std::{fs, path::PathBuf, process::Stdio, thread, time::Duration};

use serde_json::{Value, json};

use super::{Desk, Ended, lacks, lacks_live_link, signal, skip};

const ONE_CELL: &str = "bench --sim --network dtac-4g --loss 10%";

fn series(results: &Value) -> impl Iterator<Item = &Value> {
    results["cells"].as_array().unwrap().iter().flat_map(|cell| cell["series"].as_array().unwrap())
}

/// A measure of the first trial.
fn first(series: &Value, measure: &str) -> f64 {
    series["trials"][0]["values"][measure]
        .as_f64()
        .unwrap_or_else(|| panic!("no {measure} in {series}"))
}

#[test]
fn a_seed_gives_the_same_trials_and_only_tables_go_to_standard_output() {
    let desk = Desk::new();
    let run =
        |seed| (desk.succeed(&format!("{ONE_CELL} --trials 3 --seed {seed}")), desk.results());
    let (table, results) = run(7);
    assert_eq!(run(7), (table.clone(), results.clone()));
    assert_ne!(run(8).0, table);
    assert!(
        table.contains("| dtac-4g | 10%  |  3.94 |") && !table.contains("report.html"),
        "{table}"
    );
    assert_eq!(
        (&results["mode"], &results["contenders"]),
        (&json!("sim"), &json!(["Stock QUIC", "Fulmar"]))
    );
    assert_eq!(desk.read("fulmar-results/results.csv").lines().count(), 1 + 2 * 3);
}

#[test]
fn a_shown_experiment_runs_as_a_file_however_it_was_saved() {
    let desk = Desk::new();
    assert!(desk.succeed("bench --list").lines().any(|line| line.starts_with("handover ")));
    desk.write(
        "mine.toml",
        format!("\u{feff}{}", desk.succeed("bench --show image").replace('\n', "\r\n")),
    );
    assert_eq!(
        desk.succeed("bench mine.toml --sim --trials 1"),
        desk.succeed("bench image --sim --trials 1")
    );
}

#[test]
fn a_trial_that_times_out_is_counted_and_never_dropped() {
    let desk = Desk::new();
    assert!(desk.succeed(&format!("{ONE_CELL} --trials 2 --timeout 7s")).contains("2 failed"));
    let results = desk.results();
    let outcomes: Vec<_> =
        series(&results).map(|series| (&series["failures"], series["median"].is_null())).collect();
    assert_eq!(outcomes, [(&json!(2), true), (&json!(0), false)]);
}

#[test]
fn a_start_saves_the_round_trips_that_it_should() {
    let desk = Desk::new();
    desk.succeed("bench handshake --sim --trials 1 --rtt 200ms");
    let round_trips: Vec<_> =
        series(&desk.results()).map(|series| (first(series, "setup") / 200.0).round()).collect();
    assert_eq!(round_trips, [1.0, 0.0, 0.0]);
}

#[test]
fn compare_shows_a_regression_and_no_other() {
    let desk = Desk::new();
    let file = |controller: &str| {
        let fixed = "version = 1\nnetwork = [{ like = 'usa' }]\nworkload = [{ requests = { size = '500KB' } }]";
        desk.write("e.toml", format!("{fixed}\ncontender = [{{ name = 'a' }}, {{ name = 'b', controller = '{controller}' }}]"));
    };
    file("goodput");
    desk.succeed("bench e.toml --sim --trials 9 --out old");
    file("newreno");
    let out = desk.succeed("bench e.toml --sim --trials 9 --compare old/results.json");
    assert!(out.contains("1 of 2 series regressed"), "{out}");
    assert!(out.lines().any(|line| line.contains("| b ") && line.contains("REGRESSED")), "{out}");
}

#[test]
fn a_recording_is_replayed_and_none_of_its_secrets_is_kept() {
    let desk = Desk::new();
    let entry = |second: u32, url: &str, up: i32, down: i32| {
        let cookies = json!([{ "name": "session", "value": "hunter2" }]);
        json!({
            "startedDateTime": format!("2025-01-01T00:00:0{second}.000Z"),
            "time": 1000,
            "request": { "method": "GET", "url": url, "cookies": cookies, "bodySize": up },
            "response": { "status": 200, "bodySize": down },
        })
    };
    let url = "https://hunter2.invalid/?token=hunter2";
    let entries = [
        entry(0, url, -1, 9000),
        entry(1, url, 5000, 100),
        entry(2, url, 0, -1),
        entry(2, "data:,hunter2", 0, 7),
    ];
    desk.write("app.har", json!({ "log": { "entries": entries } }).to_string());
    let ended =
        desk.run("bench --sim --har app.har --down 100mbit --rtt 100ms --loss 0 --trials 1");
    assert!(ended.err.contains("3 entries replayed, 1 skipped (1 not HTTP)"), "{}", ended.err);
    // A handshake, and three requests that each wait for the last.
    assert!(series(&desk.results()).all(|series| (0.4..0.5).contains(&first(series, "time"))));
    for file in fs::read_dir(desk.path().join("fulmar-results")).unwrap() {
        assert!(!fs::read_to_string(file.unwrap().path()).unwrap().contains("hunter2"));
    }
}

#[test]
fn video_plays_over_a_cellular_trace() {
    let Some(data) = std::env::var_os("FULMAR_TEST_DATA").map(PathBuf::from) else {
        skip("FULMAR_TEST_DATA is not set");
        return;
    };
    let desk = Desk::new();
    let mut command = desk.command("bench video --sim --trials 1 --rtt 60ms --down-trace");
    assert!(
        command.arg(data.join("traces/Verizon-LTE-short.down")).output().unwrap().status.success()
    );
    let results = desk.results();
    assert_eq!(results["cells"][0]["network"], "Verizon-LTE-short");
    assert!(
        series(&results)
            .all(|series| first(series, "startup") > 0.12 && first(series, "rebuffering") < 50.0)
    );
}

#[test]
fn a_folder_of_traces_is_a_network_for_each() {
    let desk = Desk::new();
    assert!(desk.refuse("bench --down-trace .").contains("no trace whose name ends in .down"));
    for (name, every) in
        [("a.down", "1"), ("a.up", "2"), ("b.down", "3"), ("c.down", "4"), ("c.up", "6")]
    {
        desk.write(name, every);
    }
    desk.succeed(
        "bench links --sim --trials 1 --only upload --only fulmar --down-trace . --rtt 60ms",
    );
    let results = desk.results();
    let cells = results["cells"].as_array().unwrap();
    // Two round trips, and 400 packets at the uplink's pace.
    let floors = cells.iter().map(|cell| (cell["floor_s"].as_f64().unwrap() * 10.0).round());
    assert_eq!(floors.collect::<Vec<_>>(), [9.0, 9.0, 25.0]);
    assert!(series(&results).all(|series| first(series, "over-floor") > 1.0));
}

#[test]
fn a_warm_start_has_no_floor_on_a_link_that_varies() {
    let desk = Desk::new();
    desk.succeed("bench calls --sim --trials 1 --only lte --only radio-lte");
    let cells = &desk.results()["cells"];
    assert_eq!([0, 1].map(|cell| cells[cell]["floor_s"].is_number()), [true, false]);
}

#[test]
fn a_smaller_first_window_costs_an_image_round_trips() {
    let desk = Desk::new();
    let rest = "network = [{ like = 'guest-wifi' }]\nworkload = [{ requests = { size = '40KB' } }]";
    let contenders =
        "[{ name = 'a', first-window = '12KB' }, { name = 'b', first-window = '48KB' }]";
    desk.write("e.toml", format!("version = 1\n{rest}\ncontender = {contenders}"));
    desk.succeed("bench e.toml --sim --trials 1");
    let times: Vec<_> = series(&desk.results()).map(|series| first(series, "time")).collect();
    assert!(times[0] > times[1] + 0.4, "{times:?}");
}

#[test]
fn a_finding_gives_shares_of_drops_and_no_ratio_of_them() {
    let desk = Desk::new();
    let crowd = "workload = [{ bulk = { duration = '2s', flows = 2, settle = '0s' } }]";
    let rest = "measures = ['all-dropped']\nnetwork = [{ like = 'cable' }]";
    desk.write("e.toml", format!("version = 1\n{crowd}\n{rest}"));
    let Ended { err, .. } = desk.run("bench e.toml --sim --trials 8");
    assert!(err.contains("share of all packets dropped is") && err.contains(" points "), "{err}");
}

#[test]
fn a_wrong_call_is_refused_before_any_trial() {
    let desk = Desk::new();
    desk.write("typo.toml", "version = 1\n\ntrails = 3\n");
    desk.write("new.json", r#"{"version": 9}"#);
    desk.write("urls.txt", "https://localhost/\nlocalhost/a\n");
    for (arguments, complaint) in [
        ("galery", "--list"),
        ("typo.toml", "typo.toml: line 3: unknown field `trails`"),
        ("--trials 0", "--trials"),
        ("--trials 4000000000", "over the limit"),
        ("--compare new.json", "reads version 1, not 9"),
        ("--trials 3 --time-limit 9s", "cannot be used with"),
        ("--budget time=2", "needs a unit"),
        ("--fail-on-regression", "--compare"),
        ("--request 17", "a number from 1 to 16"),
        ("--har new.json", "new.json: not a HAR file"),
        ("--urls urls.txt", "urls.txt: line 2"),
        ("--out typo.toml", "can't write to typo.toml"),
    ] {
        let message = desk.refuse(&format!("bench {arguments}"));
        assert!(message.contains(complaint), "{message}");
    }
}

const LIVE: &str = "version = 1
trials = 1
network = [{ down = '20mbit', up = '20mbit', rtt = '20ms', loss = '2%' }]
workload = [{ requests = { count = 3, size = '30KB' } }, { requests = { size = '1KB', upload = '200KB' } }]
";

fn assert_live_run_succeeds(contenders: &str, on_http3: [f64; 2]) {
    let desk = Desk::new();
    desk.write("live.toml", format!("{LIVE}contender = [{contenders}]"));
    desk.succeed("bench live.toml");
    let results = desk.results();
    assert_eq!(
        (&results["mode"], series(&results).count()),
        (&json!("live"), 4),
        "{}",
        results["notes"]
    );
    for (series, &share) in series(&results).zip(on_http3.iter().cycle()) {
        assert_eq!(first(series, "on-http3"), share);
        assert!(
            first(series, "time") > 0.06
                && first(series, "wire-bytes") > 1.0
                && first(series, "server-memory") > 1.0,
            "{series}"
        );
    }
}

#[test]
fn live_downloads_and_uploads_cross_the_link_over_tcp_and_quic() {
    if !lacks_live_link() {
        assert_live_run_succeeds(
            "{ name = 'tcp', protocol = 'h2', controller = 'newreno' }, { name = 'quic', start = 'resumed' }",
            [0.0, 100.0],
        );
    }
}

#[test]
fn a_live_crowd_shares_one_link_and_calls_go_beside_a_download() {
    if lacks_live_link() {
        return;
    }
    let desk = Desk::new();
    let workloads = "[{ requests = { size = '20KB', flows = 3, stagger = '300ms' } }, \
        { bulk = { duration = '3s', flows = 2, calls = '100ms' } }]";
    let rest = "trials = 1\nnetwork = [{ like = 'cable' }]\ncontender = [{ name = 'a' }]";
    desk.write("e.toml", format!("version = 1\nworkload = {workloads}\n{rest}"));
    desk.succeed("bench e.toml");
    let results = desk.results();
    let [lists, downloads] = [0, 1].map(|cell| &results["cells"][cell]["series"][0]);
    assert!(first(lists, "wire-bytes") > 1.0 && first(lists, "others-share") > 0.0, "{lists}");
    assert!((0.001..5.0).contains(&first(downloads, "goodput")), "{downloads}");
    assert!(first(downloads, "call-delay") > 0.0, "{downloads}");
}

#[test]
fn caddy_can_be_the_server() {
    if !lacks("caddy") && !lacks_live_link() {
        assert_live_run_succeeds(
            "{ name = 'tcp', protocol = 'h2', server = 'caddy' }, { name = 'quic', server = 'caddy' }",
            [0.0, 100.0],
        );
    }
}

#[test]
fn the_relay_and_the_direct_way_both_pay_for_the_origins_distance() {
    if lacks("caddy") || lacks_live_link() {
        return;
    }
    let desk = Desk::new();
    let contenders = "{ name = 'direct', protocol = 'h2', server = 'caddy', origin-delay = '100ms' }, \
        { name = 'relay', relay = true, origin-delay = '100ms' }";
    desk.write("live.toml", format!("{LIVE}contender = [{contenders}]"));
    desk.succeed("bench live.toml --rtt 200ms --loss 0");
    let results = desk.results();
    assert_eq!(series(&results).count(), 4, "{}", results["notes"]);
    for (series, relayed) in series(&results).zip([false, true].into_iter().cycle()) {
        // TCP, TLS and the request each cross the whole way, or the link and the rest in turn.
        assert!(first(series, "time") > 0.9 && first(series, "over-floor") > 1.0, "{series}");
        assert_eq!(first(series, "on-http3") > 0.0, relayed, "{series}");
    }
}

#[test]
fn a_run_says_when_requests_went_round_the_relay() {
    if lacks("caddy") || lacks_live_link() {
        return;
    }
    let desk = Desk::new();
    desk.write("live.toml", format!("{LIVE}contender = [{{ name = 'relay', relay = true }}]"));
    let ended = desk.run("bench live.toml --loss 0 --udp-blocked");
    assert!(ended.err.contains("in 2 of 2 trials: 4 of 4 requests"), "{}", ended.err);
}

#[test]
fn chromium_can_be_the_client_and_starts_every_trial_cold() {
    if lacks("chromium") || lacks("caddy") || lacks_live_link() {
        return;
    }
    let desk = Desk::new();
    let contenders = "{ name = 'a', client = 'chromium' }, { name = 'b', client = 'chromium', server = 'caddy' }";
    desk.write("live.toml", format!("{LIVE}contender = [{contenders}]"));
    desk.succeed("bench live.toml --trials 2 --rtt 200ms --loss 0");
    let results = desk.results();
    assert_eq!(series(&results).count(), 4);
    for trial in series(&results).flat_map(|series| series["trials"].as_array().unwrap()) {
        let value = |measure: &str| trial["values"][measure].as_f64().unwrap_or(0.0);
        assert!(value("setup") > 200.0 && value("wire-bytes") > 1.0, "{trial}");
    }
}

#[test]
fn an_interrupted_run_keeps_its_finished_trials_and_leaves_nothing_behind() {
    if lacks_live_link() {
        return;
    }
    let (desk, scratch) = (Desk::new(), Desk::new());
    let workloads = "[{ requests = { size = '1KB' } }, { bulk = { duration = '10min' } }]";
    let rest = "trials = 1\nnetwork = [{ like = 'cable' }]\ncontender = [{ name = 'a' }]";
    desk.write("long.toml", format!("version = 1\nworkload = {workloads}\n{rest}"));
    let bench = desk
        .command("bench long.toml --at-once 1")
        .env("TMPDIR", scratch.path())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();

    // Each trial has a server of its own, whose arguments name the scratch folder.
    let servers = || -> Vec<_> {
        let ours = |process: &PathBuf| {
            fs::read_to_string(process.join("cmdline"))
                .is_ok_and(|line| line.contains(scratch.path().to_str().unwrap()))
        };
        fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).filter(ours).collect()
    };
    let mut seen = std::collections::BTreeSet::new();
    for _ in 0..6000 {
        seen.extend(servers());
        if seen.len() == 2 {
            break;
        }
        thread::sleep(Duration::from_millis(5));
    }
    signal(&bench, "INT");
    let ended = Ended::from(bench.wait_with_output().unwrap());
    assert!(
        ended.code == Some(1) && ended.err.contains("Interrupted after 1 of 2 trials"),
        "{}",
        ended.err
    );
    let kept: Vec<_> =
        series(&desk.results()).map(|series| series["trials"].as_array().unwrap().len()).collect();
    assert_eq!(
        (kept, servers(), fs::read_dir(scratch.path()).unwrap().count()),
        (vec![1, 0], vec![], 0)
    );
}
