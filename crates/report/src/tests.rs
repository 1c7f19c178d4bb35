//! Results that are made up, and what is said of them.

use crate::{
    budget::Budget,
    compare::Comparison,
    results::{CellResult, Measure, Results, Series, Trial},
};

/// Timed cells with no trials yet, of contenders called A, B and so on.
pub(crate) fn blank(cells: usize, contenders: usize) -> Results {
    let contenders: Vec<_> = ('A'..).take(contenders).map(String::from).collect();
    let cell = |number: usize| CellResult {
        network: format!("net{number}"),
        workload: "home".to_owned(),
        settings: "some".to_owned(),
        series: contenders.iter().cloned().map(Series::new).collect(),
        ..CellResult::default()
    };
    let cells = (1..=cells).map(cell).collect();
    Results { measures: vec![Measure::Time], cells, contenders, ..Results::default() }
}

/// A failure, if it has no time.
pub(crate) fn trial(number: usize, time: Option<f64>) -> Trial {
    Trial {
        number,
        error: time.is_none().then(|| "timed out".to_owned()),
        values: time.map(|time| (Measure::Time, time)).into_iter().collect(),
        ..Trial::default()
    }
}

/// `time` is given the cell, the contender and the trial's number.
fn filled(
    [cells, contenders, trials]: [usize; 3],
    mut time: impl FnMut(usize, usize, usize) -> Option<f64>,
) -> Results {
    let mut results = Results { trials, ..blank(cells, contenders) };
    for (place, cell) in results.cells.iter_mut().enumerate() {
        for (contender, series) in cell.series.iter_mut().enumerate() {
            (1..=trials).for_each(|n| series.push(trial(n, time(place, contender, n))));
        }
    }
    results
}

#[test]
fn trials_are_compared_in_pairs_and_a_failure_is_the_worst() {
    let over = |ours: [Option<f64>; 3], theirs: [Option<f64>; 3]| {
        let results = filled([1, 2, 3], |_, contender, n| [ours, theirs][contender][n - 1]);
        results.cells[0].series[0].over(&results.cells[0].series[1], Measure::Time)
    };
    assert_eq!(over([1.0, 5.0, 8.0].map(Some), [2.0, 4.0, 16.0].map(Some)), 0.5);
    assert_eq!(over([None, None, Some(1.0)], [Some(2.0); 3]), f64::INFINITY);
    assert_eq!(over([None; 3], [None; 3]), 1.0);
}

#[test]
fn a_finding_gives_both_times_an_interval_and_the_price() {
    let mut results =
        filled([1, 2, 9], |_, who, n| Some(1.6 * [1.0, 0.7 + (n - 1) as f64 / 80.0][who]));
    results.contenders = ["Today", "Edge"].map(String::from).into();
    for (series, bytes) in results.cells[0].series.iter_mut().zip([1.0, 1.04]) {
        series.trials.iter_mut().for_each(|t| t.values.extend([(Measure::WireBytes, bytes)]));
    }
    assert_eq!(
        results.finding(),
        "On net1, a typical network, home takes 1.20 s with Edge, against 1.60 s today \
         (20 to 30% sooner), for 4% more data."
    );
}

#[test]
fn a_finding_claims_no_more_than_its_trials_show() {
    let finding = |trials, time: fn(usize, usize) -> Option<f64>| {
        let finding = filled([1, 2, trials], |_, who, n| time(who, n)).finding();
        finding.replace("On net1, a typical network, ", "")
    };
    let cases = [
        (
            finding(7, |who, _| Some([9.0, 1.0][who])),
            "there are too few trials to tell B from A: home takes 1.00 s with B, against 9.00 s with A.",
        ),
        (
            finding(10, |who, n| Some([1.0, [0.9, 1.2][n % 2]][who])),
            "there are too few trials to tell B from A: home takes 1.05 s with B, against 1.00 s with A \
             (between 10% sooner and 20% later).",
        ),
        (
            finding(8, |who, _| Some([1.0, 1.01][who])),
            "home takes 1.01 s with B, against 1.00 s with A (level).",
        ),
        (
            finding(8, |who, n| [Some(1.0), (n > 1).then_some(2.0)][who]),
            "home takes 2.00 s with B, against 1.00 s with A (at least 100% later). \
             B failed 1 of its 8 trials.",
        ),
        (
            finding(8, |who, _| [Some(1.0), None][who]),
            "B fails, against 1.00 s with A (far later). B failed 8 of its 8 trials.",
        ),
        (
            finding(8, |who, _| [None, Some(1.0)][who]),
            "home takes 1.00 s with B, against a failure with A (far sooner).",
        ),
        (finding(8, |_, _| None), "No trial finished: timed out."),
    ];
    for (found, expected) in cases {
        assert_eq!(found, expected);
    }
}

#[test]
fn stress_tests_are_judged_apart_and_a_lost_cell_is_named() {
    let mut results =
        filled([6, 2, 20], |cell, who, _| Some([2.0, [1.0, 1.0, 1.0, 3.0, 0.2, 0.4][cell]][who]));
    results.cells[4..].iter_mut().for_each(|cell| cell.stress = true);
    assert_eq!(
        results.finding(),
        "On 4 typical networks, home takes 1.00 to 3.00 s with B, against 2.00 s with A (50% sooner). \
         On net4, B is 50% later than A. \
         In 2 stress tests, home takes 0.20 to 0.40 s with B, against 2.00 s with A (80 to 90% sooner)."
    );
}

#[test]
fn the_rival_is_the_baseline_or_else_the_best_peer() {
    let mut results = filled([1, 3, 12], |_, who, _| Some([4.0, 1.0, 2.0][who]));
    assert!(results.finding().ends_with("with B (100% later)."));
    results.baseline = Some("A".to_owned());
    assert!(results.finding().contains("with A (50% sooner)."));
    assert!(results.text().contains("| net1 | typical | 75% sooner | 50% sooner |    12 |"));
}

#[test]
fn a_step_that_beats_the_baseline_and_the_last_is_named() {
    let finding = |times: [f64; 3]| {
        let results = filled([1, 3, 12], |_, who, _| Some(times[who]));
        Results { baseline: Some("A".to_owned()), ..results }.finding()
    };
    assert!(
        finding([4.0, 1.0, 2.0]).ends_with("(50% sooner). B does better: 1.00 s (75% sooner).")
    );
    assert!([[4.0, 3.0, 2.0], [1.0, 2.0, 4.0]].iter().all(|&times| !finding(times).contains('B')));
}

#[test]
fn cells_that_disagree_are_not_blamed_on_too_few_trials() {
    let mut results = filled([2, 2, 12], |cell, who, _| Some([2.0, [1.0, 4.0][cell]][who]));
    for baseline in [None, Some("A".to_owned())] {
        results.baseline = baseline;
        assert!(results.finding().contains("differs from one to another"));
        for report in [results.text(), crate::page::page(&results)] {
            assert!(report.contains("mixed") && !report.contains("too few"), "{report}");
        }
    }
}

#[test]
fn trials_after_a_missing_one_prove_nothing() {
    let mut results = filled([1, 2, 30], |_, who, _| Some([2.0, 1.0][who]));
    results.cells[0].series[1].trials.remove(3);
    assert!(results.finding().contains("too few trials"));
}

#[test]
fn a_budget_names_each_cell_that_breaks_it() {
    let results = filled([2, 1, 11], |cell, _, n| (cell + n < 12).then_some((cell + n) as f64));
    let breaches = |text: &str| text.parse::<Budget>().unwrap().breaches(&results).concat();
    assert_eq!(breaches("Time = 7000ms"), "");
    assert_eq!(
        breaches("time=6s"),
        "On net2, the median time of A is 7.00 s; the limit is 6.00 s."
    );
    assert_eq!(
        breaches("time.p100=1min"),
        "On net2, time.p100 of A is a failed trial; the limit is 60.0 s."
    );
    assert!(
        breaches("goodput=1mbit").contains("On net1, the median goodput of A was not measured")
    );
    for (text, cause) in [
        ("time<2s", "like time=2s"),
        ("tim=2s", "not one of time,"),
        ("time=2", "needs a unit"),
        ("time.p0=2s", "not a percentile"),
        ("wire-bytes=nan", "not a plain number"),
    ] {
        assert!(text.parse::<Budget>().unwrap_err().contains(cause), "{text}");
    }
}

#[test]
fn a_gate_seldom_fails_by_chance_and_sees_through_a_traces_noise() {
    let mut rng = fulmar_link::Rng::new(1);
    let mut run = |factor: f64| {
        filled([8, 1, 16], |cell, _, n| {
            Some(n as f64 * (1.0 + 0.1 * rng.unit()) * if cell == 0 { factor } else { 1.0 })
        })
    };
    let mut breaches = |factor| Comparison::new(&run(1.0), &run(factor), true).breaches().len();
    assert!((0..200).filter(|_| breaches(1.0) > 0).count() <= 10);
    assert_eq!([breaches(1.2), breaches(0.8)], [1, 0]);
}

#[test]
fn a_gate_that_could_see_nothing_does_not_pass() {
    let run = |trials| filled([1, 1, trials], |_, _, _| Some(1.0));
    let breaches = |old, new| Comparison::new(&old, &new, true).breaches().concat();
    assert_eq!(breaches(run(5), run(5)), "");
    assert!(breaches(run(3), run(3)).contains("too few trials"));
    assert!(breaches(blank(1, 1), run(5)).contains("no cell of A"));
}

#[test]
fn the_page_shows_the_data_cost_of_cells_beside_a_sweep_and_of_two_points() {
    let charts = |swept: usize| {
        let mut results = filled([swept + 1, 1, 2], |_, _, _| Some(1.0));
        for (step, cell) in results.cells[1..].iter_mut().enumerate() {
            (cell.network, cell.loss) = ("swept".to_owned(), step as f64 / 100.0);
        }
        for trial in results.cells.iter_mut().flat_map(|cell| &mut cell.series[0].trials) {
            trial.values.insert(Measure::WireBytes, 1.1);
        }
        let page = crate::page::page(&results);
        ["against loss", "of each trial"]
            .map(|kind| page.matches(&format!("label=\"Wire bytes per body byte {kind}")).count())
    };
    assert_eq!([charts(2), charts(3)], [[0, 3], [1, 1]]);
}
