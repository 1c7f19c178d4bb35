//! What `fulmar bench` concludes: its verdict, the trials that it adds, and budgets.

use serde_json::{Value, json};

use super::{Desk, Ended};

/// `e.toml`: two requests over `link`, for these contenders.
fn experiment(link: &str, contenders: &str) -> Desk {
    let desk = Desk::new();
    let workload = "workload = [{ requests = { count = 2, size = '30KB' } }]";
    desk.write(
        "e.toml",
        format!("version = 1\n{workload}\nnetwork = [{{ {link} }}]\ncontender = [{contenders}]"),
    );
    desk
}

const UNEQUAL: &str = "{ name = 'Today', controller = 'cubic', repair = false }, { name = 'New' }";

fn counts(results: &Value) -> Vec<usize> {
    let series = results["cells"][0]["series"].as_array().unwrap();
    series.iter().map(|series| series["trials"].as_array().unwrap().len()).collect()
}

#[test]
fn six_seeds_give_one_verdict_and_a_few_trials_give_none() {
    let desk = experiment("like = 'india'", UNEQUAL);
    for seed in 1..=6 {
        let Ended { out, err, .. } =
            desk.run(&format!("bench e.toml --sim --seed {seed} --trials 3"));
        assert!(out.contains("| too few trials |"), "{out}");
        assert!(err.lines().next().unwrap().contains("too few trials"), "{err}");
        assert_eq!(
            (counts(&desk.results()), &desk.results()["verdict"]),
            (vec![3, 3], &json!("open"))
        );

        let out = desk.finding(&format!("bench e.toml --sim --seed {seed}"));
        assert!(out.starts_with("On india at 8% loss, a stress test, 2 × 30 KB takes "), "{out}");
        assert!(out.contains(" s today (") && out.contains("% sooner), for "), "{out}");
        assert_eq!(desk.results()["verdict"], "better");
    }
}

#[test]
fn a_seed_replays_a_run_that_adds_trials() {
    let close = "{ name = 'a', repair = false }, { name = 'b' }";
    let desk = experiment("like = 'india'", close);
    let run = || (desk.succeed("bench e.toml --sim"), desk.results());
    let first = run();
    assert!(counts(&first.1)[0] > 10 && first == run(), "{}", first.0);
}

#[test]
fn a_time_limit_ends_a_run_with_whole_rounds() {
    let desk = Desk::new();
    let ended = desk.run("bench gallery --sim --time-limit 300ms");
    assert!(
        ended.code == Some(0) && ended.err.contains("time limit of 300 ms came"),
        "{}",
        ended.err
    );
    for cell in desk.results()["cells"].as_array().unwrap() {
        let count = |series: usize| cell["series"][series]["trials"].as_array().unwrap().len();
        assert_eq!(count(0), count(1));
    }
}

#[test]
fn a_trace_alone_gets_a_round_trip_and_a_note() {
    let desk = Desk::new();
    desk.write("a.down", "1");
    let ended = desk.run("bench feed --sim --trials 1 --loss 0 --down-trace a.down");
    assert!(ended.err.contains("No --rtt was given, so the round trip is 60 ms."), "{}", ended.err);
    assert_eq!(desk.results()["cells"][0]["rtt_ms"], 60.0);
}

#[test]
fn a_named_request_is_timed_and_has_its_row() {
    let desk = experiment("down = '100mbit', rtt = '100ms'", "{ name = 'a' }");
    desk.succeed("bench e.toml --sim --trials 1 --request 1");
    let cell = &desk.results()["cells"][0];
    let values = &cell["series"][0]["trials"][0]["values"];
    // A handshake, and a round trip for each request.
    let round_trips =
        ["request-time", "time"].map(|key| (values[key].as_f64().unwrap() * 10.0).floor());
    assert_eq!(round_trips, [2.0, 3.0]);
    let row = &cell["waterfall"]["rows"][0];
    assert_eq!((&row["named"], &row["spans"][0]["end"]), (&json!(true), &values["request-time"]));
}

#[test]
fn a_lost_packet_has_its_cause() {
    for (link, cause) in [
        ("loss = '10%'", "radio"),
        ("buffer = '2 packets'", "queue"),
        ("policer = '200kbit', policer-burst = '9KB'", "policer"),
        ("outage = ['50ms..300ms']", "outage"),
        ("udp-limit = '200kbit', policer-burst = '9KB'", "firewall"),
    ] {
        let desk = experiment(&format!("like = 'cable', {link}"), "{ name = 'a' }");
        desk.succeed("bench e.toml --sim --trials 1");
        let lost = &desk.results()["cells"][0]["series"][0]["trials"][0]["packets"]["lost"];
        assert_eq!(Vec::from_iter(lost.as_object().unwrap().keys()), [cause]);
    }
}

#[test]
fn a_broken_budget_or_a_regression_fails_the_exit_status() {
    let desk = experiment("like = 'india'", "{ name = 'a' }");
    let bench = "bench e.toml --sim --trials 12";
    desk.succeed(&format!("{bench} --out old --budget time=9s --budget wire-bytes.p90=3"));
    let ended = desk.run(&format!("{bench} --budget time=9s --budget time.p90=100ms"));
    assert!(
        ended.code == Some(1) && ended.err.matches("Budget not met").count() == 1,
        "{}",
        ended.err
    );

    let gate = format!("{bench} --compare old/results.json --fail-on-regression");
    desk.succeed(&format!("{gate} --seed 2"));
    desk.write(
        "e.toml",
        desk.read("e.toml")
            .replace("'a'", "'a', controller = 'newreno', copies = false, repair = false"),
    );
    let ended = desk.run(&gate);
    assert!(
        ended.code == Some(1) && ended.err.contains("the time of a regressed"),
        "{}",
        ended.err
    );
    assert!(ended.err.ends_with(" s.\n"), "{}", ended.err);
}

#[test]
fn runs_that_have_nothing_in_common_are_not_compared() {
    let desk = experiment("like = 'cable'", "{ name = 'a' }");
    let bench = "bench e.toml --sim --trials 5";
    desk.succeed(&format!("{bench} --request 1 --out old"));
    let gate = format!("{bench} --compare old/results.json --fail-on-regression");
    desk.succeed(&format!("{gate} --request 1"));
    for (flags, why) in [
        ("--request 2", "The old run timed request 1, and this one 2."),
        ("--request 1 --rtt 90ms", "The old run lacks"),
    ] {
        let Ended { code, out, err } = desk.run(&format!("{gate} {flags}"));
        assert!(out.contains(&format!("Nothing was compared. {why}")), "{out}");
        assert!(code == Some(1) && !err.contains("regressed"), "{err}");
    }
}

/// The first release wrote the file, with `fulmar bench first.toml --sim`.
#[test]
fn the_first_releases_results_still_compare() {
    let desk = Desk::new();
    desk.write("old.json", include_str!("../first_release/results.json"));
    let file = include_str!("../first_release/first.toml");
    desk.write("first.toml", file);
    let gate = "bench first.toml --sim --compare old.json --fail-on-regression";
    let out = desk.succeed(gate);
    assert!(out.contains("0 of 2 series regressed") && !out.contains("nothing to match"), "{out}");

    desk.write("first.toml", file.replace(r#""goodput""#, r#""newreno", repair = false"#));
    let Ended { code, out, .. } = desk.run(gate);
    assert!(code == Some(1) && out.contains("1 of 2 series regressed"), "{out}");
}
