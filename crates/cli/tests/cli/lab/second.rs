//! A client with a second link.

use serde_json::Value;

use super::{Desk, Ended, FULMAR, lacks_live_link};
use crate::edge::harness::{Site, pattern};

/// The first link dies, after the handshake or before it, and the second is slower.
const DYING: &str = "version = 1\ntrials = 1\ntimeout = '20s'\n\
    workload = [{ requests = { count = 8, size = '20KB' } }]\n\
    network = [\n\
      { name = 'whole', down = '8mbit', rtt = '20ms', second = { down = '4mbit', rtt = '50ms' } },\n\
      { name = 'dying', down = '8mbit', rtt = '20ms', outage = ['150ms..600s'], second = { down = '4mbit', rtt = '50ms' } },\n\
      { name = 'dead', down = '8mbit', rtt = '20ms', outage = ['0s..600s'], second = { down = '4mbit', rtt = '50ms' } },\n\
    ]\n\
    contender = [\n\
      { name = 'first' },\n\
      { name = 'second', multipath = 'second-only' },\n\
      { name = 'both', multipath = 'Interactive' },\n\
    ]";

/// A measure of each contender's first trial in a cell. It is NaN for one that failed.
fn values<const N: usize>(results: &Value, cell: usize, measure: &str) -> [f64; N] {
    let trial = |contender: usize| &results["cells"][cell]["series"][contender]["trials"][0];
    std::array::from_fn(|at| trial(at)["values"][measure].as_f64().unwrap_or(f64::NAN))
}

#[test]
fn a_simulated_client_outlives_its_first_link_and_is_judged_by_the_surviving_one() {
    let desk = Desk::new();
    desk.write("mine.toml", DYING);
    desk.succeed("bench mine.toml --sim");
    let results = desk.results();
    // Nine round trips and 160 KB.
    let floors =
        [0, 1, 2].map(|cell| format!("{:.2}", results["cells"][cell]["floor_s"].as_f64().unwrap()));
    assert_eq!(floors, ["0.34", "0.77", "0.77"]);
    assert_eq!(values(&results, 0, "second-share"), [0.0, 100.0, 0.0]);

    let [first, second, both] = values(&results, 1, "slowest-request");
    assert!(first.is_nan() && second < both && both < second + 0.4, "{second} {both}");
    let ([.., share], [.., wire]) =
        (values::<3>(&results, 1, "second-share"), values::<3>(&results, 1, "wire-bytes"));
    assert!((40.0..90.0).contains(&share) && wire > 1.0, "{share} {wire}");

    let [_, second, both] = values(&results, 2, "time");
    assert!((0.2..0.4).contains(&(both - second)), "{second} {both}");
}

#[test]
fn a_live_trial_takes_the_links_that_its_contender_names() {
    if lacks_live_link() {
        return;
    }
    let desk = Desk::new();
    desk.write("mine.toml", DYING);
    desk.succeed("bench mine.toml --only dying --only second --only both");
    let [second, both] = values(&desk.results(), 0, "second-share");
    assert!(second == 100.0 && (1.0..100.0).contains(&both), "{second} {both}");
}

#[test]
fn get_finishes_on_its_second_interface_when_the_first_goes_silent() {
    if lacks_live_link() {
        return;
    }
    let site = Site::new();
    let edge = site.edge("--root www");
    let port = edge.address.port();
    for [first, second] in [["lab0", "lab1"], ["198.18.1.1", "198.18.4.1"]] {
        let get = format!(
            "get --http3-only --interface {first} --interface {second} --multipath interactive --max-time 50 \
             --cacert cert.pem --resolve localhost:{port}:198.18.0.1 https://localhost:{port}/a.bin"
        );
        // The first link can carry a third of the body before it dies.
        let link = format!("lab run --down 2mbit --rtt 20ms --outage 400ms..600s --forward {port}");
        let mut command = site.fulmar(&link);
        command.args(["--second", "--down '10 mbit' --rtt 40ms", "--", FULMAR]);
        let output = command.args(get.split_whitespace()).output().unwrap();
        let whole = output.stdout == pattern(300_000);
        let Ended { code, err, .. } = output.into();
        assert!(code == Some(0) && whole, "{err}");
        let (first, second) = err.split_once("the second link:\ndown  ").unwrap();
        let kilobytes: f64 = second.split(' ').next().unwrap().parse().unwrap();
        assert!(first.contains("in an outage") && kilobytes > 200.0, "{err}");
    }
}

#[test]
fn a_second_link_that_is_wrong_or_missing_is_refused() {
    let desk = Desk::new();
    for (arguments, cause) in [
        ("lab run --second=--loss=5 -- true", "needs a unit"),
        ("lab run --second down=1mbit -- true", "give link flags"),
        ("lab run --second=--network=6g -- true", "the second link: no network is called"),
        ("lab run --second=--second=--codel -- true", "a second of its own"),
        ("lab gateway --forward 4433 --second=--codel", "a gateway has one link"),
        ("bench two-paths --sim --network lte", "needs a second link, and lte has none"),
    ] {
        let said = desk.refuse(arguments);
        assert!(said.contains(cause), "{arguments}: {said}");
    }
}
