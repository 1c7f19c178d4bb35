//! Runs an experiment's trials, and gathers their results.

use std::{env, io, sync::atomic::AtomicBool};

use fulmar_report::{CellResult, Mode, Results, Series};

use crate::{
    client,
    experiment::{Cell, Client, Contender, Experiment},
    live::Live,
    run::{Run, cores},
    sim,
};

/// Where trials run.
#[derive(Debug)]
pub enum Venue {
    /// In virtual time.
    Simulator,
    /// Between network namespaces.
    Namespaces(Live),
    /// Over the machine's own network, for an experiment that needs no link.
    RealNetwork,
}

/// Why a run has no results.
#[derive(Debug, thiserror::Error)]
pub enum BenchError {
    /// Every contender was left out, for these reasons.
    #[error("nothing can run here. {}", .0.join(" "))]
    NothingToRun(Vec<String>),
    /// The lab itself failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Runs the trials, or until `stop` is set. `progress` is told how many are done, out of how many
/// are planned by then.
pub fn run(
    experiment: &Experiment,
    venue: &Venue,
    stop: &AtomicBool,
    progress: &(dyn Fn(usize, usize) + Sync),
) -> Result<Results, BenchError> {
    let mut notes =
        [experiment.account(false), experiment.notes.clone(), experiment.warnings()].concat();
    let before_obstacles = notes.len();
    let obstacle = |contender: &Contender| match venue {
        Venue::Simulator => sim::obstacle(contender, &experiment.target),
        Venue::Namespaces(live) => live.obstacle(contender, experiment),
        Venue::RealNetwork if contender.server.program().is_some() => {
            Some("its server runs only over a link".to_owned())
        }
        Venue::RealNetwork => (contender.client != Client::Fulmar)
            .then(|| "its client runs only over a link".to_owned()),
    };
    let mut can_run = |what: &str, obstacle: Option<String>| {
        let note = obstacle.map(|why| format!("{what} is left out: {why}."));
        notes.extend(note.clone().filter(|note| !notes.contains(note)));
        note.is_none()
    };
    let mut contenders = Vec::new();
    for list in [&experiment.contenders, &experiment.stand_ins] {
        if contenders.is_empty() {
            contenders.extend(list.iter().filter(|c| can_run(&c.name, obstacle(c))));
        }
    }
    let neighbours_obstacle =
        |cell: &Cell| cell.workload.beside.iter().flatten().find_map(obstacle);
    let cells = experiment.cells.iter();
    let cells: Vec<_> = cells
        .filter(|cell| {
            can_run(&format!("The workload {:?}", cell.workload.name), neighbours_obstacle(cell))
        })
        .collect();
    if contenders.is_empty() || cells.is_empty() {
        return Err(BenchError::NothingToRun(notes.split_off(before_obstacles)));
    }

    let mode = if matches!(venue, Venue::Simulator) { Mode::Sim } else { Mode::Live };
    let results = blank_results(experiment, mode, &cells, &contenders, notes);
    let run = Run::new(experiment, cells, contenders, results, stop, progress);
    run.watching(|| match venue {
        Venue::Simulator => {
            run.on_threads(cores(), |job| sim::trial(job, experiment.timeout, &run.halt));
            Ok(())
        }
        Venue::Namespaces(live) => live.run_trials(&run),
        Venue::RealNetwork => {
            run.on_threads(1, |job| client::real_trial(experiment, job, &run.halt));
            Ok(())
        }
    })?;
    Ok(run.into_results())
}

/// A run's results before its first trial.
fn blank_results(
    experiment: &Experiment,
    mode: Mode,
    cells: &[&Cell],
    contenders: &[&Contender],
    notes: Vec<String>,
) -> Results {
    let names = || contenders.iter().map(|contender| contender.name.clone());
    let cell = |cell @ Cell { network, workload, .. }: &Cell| CellResult {
        network: network.name.clone(),
        workload: workload.name.clone(),
        rtt_ms: network.rtt().as_micros() as f64 / 1e3,
        loss: network.down.loss,
        settings: if experiment.needs_link() { network.describe() } else { String::new() },
        stress: cell.is_stress(),
        floor_s: None,
        series: names().map(Series::new).collect(),
        waterfall: None,
    };
    let build = if cfg!(debug_assertions) { " (a debug build)" } else { "" };
    Results {
        version: Results::VERSION,
        mode,
        experiment: experiment.name.clone(),
        title: experiment.title.clone(),
        about: experiment.about.clone(),
        host: format!(
            "Fulmar {}{build} on {} {} with {} cores",
            env!("CARGO_PKG_VERSION"),
            env::consts::ARCH,
            env::consts::OS,
            cores()
        ),
        seed: experiment.seed,
        trials: experiment.trials.most(cells.len() * contenders.len()),
        timeout_s: experiment.timeout.as_secs_f64(),
        interrupted: false,
        notes,
        measures: experiment.measures.clone(),
        reductions: experiment.reductions,
        contenders: names().collect(),
        baseline: experiment.baseline.clone(),
        request: experiment.request.clone(),
        cells: cells.iter().copied().map(cell).collect(),
        timeline: None,
        published: experiment.published.clone(),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use fulmar_link::Rng;
    use fulmar_report::{Call, Measure, Schedule, Trial};

    use super::*;
    use crate::{Overrides, input::Source};

    /// The verdict on two contenders whose times are drawn from `times`, the last's times `factor`.
    fn verdict(times: &[f64], factor: f64, seed: u64) -> Call {
        let contenders = ["a", "b"].map(String::from);
        let series = contenders.clone().map(Series::new).into();
        let results = Results {
            trials: 1000,
            measures: vec![Measure::Time],
            contenders: contenders.into(),
            cells: vec![CellResult { series, ..CellResult::default() }],
            ..Results::default()
        };
        let (mut schedule, mut rng) = (Schedule::new(results, vec![0], true), Rng::new(seed));
        while let Some(slot) = schedule.take() {
            let time =
                times[rng.below(times.len() as u64) as usize] * [1.0, factor][slot.contender];
            let trial = Trial {
                number: slot.number,
                error: time.is_infinite().then(String::new),
                values: [(Measure::Time, time)].into(),
                ..Trial::default()
            };
            schedule.record(slot, trial);
        }
        schedule.finish(None).verdict().unwrap()
    }

    /// One seed would give two equal contenders the same trial, so each draws a time of its own.
    #[test]
    fn simulated_times_seldom_show_a_false_difference_and_mostly_show_a_gain_of_a_tenth() {
        let text = "version = 1\ntrials = 100\ntimeout = '2s'\ncontender = [{ name = 'a' }]\n\
            network = [{ like = 'india' }, { like = 'radio-lte' }]\n\
            workload = [{ requests = { size = '40KB' } }]";
        let source = Source { path: Path::new("mine.toml"), text };
        let experiment = Experiment::parse(&source, Overrides::default()).unwrap();
        let stop = AtomicBool::new(false);
        for cell in run(&experiment, &Venue::Simulator, &stop, &|_, _| {}).unwrap().cells {
            let times = cell.series[0].sorted(Measure::Time);
            let count = |factor, calls: &[Call]| {
                (0..200).filter(|&seed| calls.contains(&verdict(&times, factor, seed))).count()
            };
            let (wrong, found) =
                (count(1.0, &[Call::Better, Call::Worse]), count(0.9, &[Call::Better]));
            println!("of 200 runs on {}: {wrong} wrong, {found} found", cell.network);
            assert!(wrong <= 10 && found >= 160);
        }
    }
}
