//! The model of a radio varies and stalls as recorded radios do.

use std::{path::Path, time::Duration};

use fulmar_link::{Config, Fate, Link, Radio, Rate, Trace};

const LENGTH: Duration = Duration::from_secs(240);
const FIGURES: [&str; 6] = [
    "spread of each second's rate",
    "tenth percentile of that rate, over the mean",
    "autocorrelation after 1 s",
    "autocorrelation after 5 s",
    "gaps of 100 ms a minute",
    "gaps of 1 s a minute",
];

/// The [`FIGURES`] of one period of a trace, seen through a link that is kept busy.
fn figures(trace: &Trace) -> [f64; 6] {
    let seconds = trace.period().as_secs() as usize;
    let config = Config { buffer: usize::MAX, ..Config::new(trace.clone(), Duration::ZERO) };
    let mut link = Link::new(config, 0);
    let (mut rates, mut gaps, mut last) = (vec![0.0; seconds], [0.0; 2], Duration::ZERO);
    while let Fate::Arrives(at) = link.send(Duration::ZERO, vec![0; 1500])
        && let Some(rate) = rates.get_mut(at.as_secs() as usize)
    {
        link.recv(at);
        *rate += 1.0;
        for (count, least) in gaps.iter_mut().zip([100, 1000]) {
            *count += f64::from((at - last).as_millis() >= least) * 60.0 / seconds as f64;
        }
        last = at;
    }
    let mean = rates.iter().sum::<f64>() / seconds as f64;
    let covariance = |lag: usize| {
        let pairs = rates.iter().zip(&rates[lag..]);
        pairs.map(|(a, b)| (a - mean) * (b - mean)).sum::<f64>() / seconds as f64
    };
    let [variance, next, later] = [0, 1, 5].map(covariance);
    rates.sort_by(f64::total_cmp);
    let low = rates[seconds / 10] / mean;
    [variance.sqrt() / mean, low, next / variance, later / variance, gaps[0], gaps[1]]
}

/// The lower quartile, median and upper quartile of one figure.
fn quartiles(traces: &[[f64; 6]], figure: usize) -> [f64; 3] {
    let mut values: Vec<_> = traces.iter().map(|figures| figures[figure]).collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}

#[test]
fn the_usual_radio_is_within_the_quartiles_of_recorded_ones() {
    let Some(data) = std::env::var_os("FULMAR_TEST_DATA") else {
        assert!(std::env::var_os("CI").is_none(), "FULMAR_TEST_DATA is not set");
        return println!("skipped the_usual_radio_is_within_the_quartiles_of_recorded_ones");
    };
    let recorded: Vec<_> = std::fs::read_dir(Path::new(&data).join("traces"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|end| end == "down" || end == "up"))
        .map(|path| figures(&std::fs::read_to_string(path).unwrap().parse().unwrap()))
        .collect();
    let radio = Radio::new(Rate::from_mbit(5.0));
    let modelled: Vec<_> = (0..15).map(|seed| figures(&radio.trace(LENGTH, seed))).collect();
    for (figure, name) in FIGURES.iter().enumerate() {
        let ([low, median, high], ours) =
            (quartiles(&recorded, figure), quartiles(&modelled, figure)[1]);
        println!("{name}: {ours:.2}, against {low:.2}, {median:.2} and {high:.2}");
        assert!((low..=high).contains(&ours), "{name}");
    }
}

#[test]
fn a_radio_has_its_mean_rate_and_replays_by_seed() {
    let radio = Radio::new(Rate::from_mbit(2.0));
    let trace = radio.trace(LENGTH, 1);
    assert_eq!(trace.period(), LENGTH);
    assert!(trace.mean_rate().bits_per_second().abs_diff(2_000_000) <= 100);
    assert_eq!(figures(&trace), figures(&radio.trace(LENGTH, 1)));
    assert_ne!(figures(&trace), figures(&radio.trace(LENGTH, 2)));
}

#[test]
fn a_radio_without_spread_or_stalls_only_flutters() {
    let radio = Radio { spread: 0.0, stalls_per_minute: 0.0, ..Radio::new(Rate::from_mbit(2.0)) };
    let [spread, .., short_gaps, _] = figures(&radio.trace(LENGTH, 1));
    assert!(spread < 0.1 && short_gaps == 0.0, "{spread}, {short_gaps}");
}
