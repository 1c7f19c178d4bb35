//! Runs an experiment's trials, and gathers their results.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    env, io,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use fulmar_link::Rng;

use crate::{
    client,
    experiment::{Cell, Client, Contender, Experiment, Start},
    live::{Lateness, Live},
    measure::{Measure, Observed},
    results::{self, CellResult, Mode, Results, Series, Timeline, Trial},
    sim,
    stats::quantile,
    units::Share,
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

/// One trial to run.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Job<'a> {
    pub(crate) cell: &'a Cell,
    pub(crate) contender: &'a Contender,
    pub(crate) seed: u64,
    /// The indices of the cell and the contender.
    place: (usize, usize),
    number: usize,
}

/// A trial that ran to its end, or why it didn't.
pub(crate) type Outcome = Result<Observed, String>;

/// A run under way, shared by the threads that work on it.
pub(crate) struct Run<'a> {
    pub(crate) experiment: &'a Experiment,
    pub(crate) jobs: Vec<Job<'a>>,
    stop: &'a AtomicBool,
    progress: &'a (dyn Fn(usize, usize) + Sync),
    /// The series whose first trial's timeline is kept.
    featured: Option<(usize, usize)>,
    finished: Mutex<Finished>,
}

#[derive(Default)]
struct Finished {
    count: usize,
    trials: BTreeMap<(usize, usize), Vec<Trial>>,
    timeline: Option<Timeline>,
}

/// Runs every trial, or until `stop` is set. `progress` is told how many are done, out of how many.
pub fn run(
    experiment: &Experiment,
    venue: &Venue,
    stop: &AtomicBool,
    progress: &(dyn Fn(usize, usize) + Sync),
) -> Result<Results, BenchError> {
    let mut notes = [experiment.notes.clone(), experiment.warnings()].concat();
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
    let contenders: Vec<_> =
        experiment.contenders.iter().filter(|c| can_run(&c.name, obstacle(c))).collect();
    let neighbours_obstacle =
        |cell: &Cell| cell.workload.beside.iter().flatten().find_map(obstacle);
    let cells = experiment.cells.iter();
    let cells: Vec<_> = cells
        .filter(|cell| {
            can_run(&format!("The workload {:?}", cell.workload.name), neighbours_obstacle(cell))
        })
        .collect();
    if contenders.is_empty() || cells.is_empty() {
        return Err(BenchError::NothingToRun(notes));
    }

    let lossiest = (0..cells.len())
        .max_by(|&a, &b| cells[a].network.down.loss.total_cmp(&cells[b].network.down.loss));
    let run = Run {
        experiment,
        jobs: jobs(experiment, &cells, &contenders),
        stop,
        progress,
        featured: lossiest
            .filter(|_| experiment.needs_link())
            .map(|cell| (cell, contenders.len() - 1)),
        finished: Mutex::default(),
    };
    progress(0, run.jobs.len());
    match venue {
        Venue::Simulator => {
            run.on_threads(cores(), |job| sim::trial(job, experiment.timeout, stop))
        }
        Venue::Namespaces(live) => live.run_trials(&run)?,
        Venue::RealNetwork => run.on_threads(1, |job| client::real_trial(experiment, job, stop)),
    }
    let mode = if matches!(venue, Venue::Simulator) { Mode::Sim } else { Mode::Live };
    Ok(run.into_results(mode, &cells, &contenders, notes))
}

pub(crate) fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// A trial's seed depends on neither the contender, the number of trials, nor which cells run.
fn seeds(experiment: &Experiment, cell: &Cell) -> impl Iterator<Item = u64> + use<> {
    let mut seeds = Rng::new(Rng::new(experiment.seed).next_u64() ^ cell.number as u64).fork();
    (0..experiment.trials).map(move |_| seeds.next_u64())
}

/// A floor is walked from the link's first packet, which a warm-up leaves behind.
fn floor(cell: &Cell, contender: &Contender, seed: u64) -> Option<f64> {
    cell.floor(contender, seed)
        .filter(|_| contender.start == Start::Cold || cell.network.is_steady())
}

fn median_floor(experiment: &Experiment, cell: &Cell, subject: &Contender) -> Option<f64> {
    let floors = seeds(experiment, cell).map(|seed| floor(cell, subject, seed));
    let mut floors = floors.collect::<Option<Vec<_>>>()?;
    floors.sort_by(f64::total_cmp);
    Some(quantile(&floors, 0.5))
}

/// Contenders take turns, in an order that rotates, so that a drift in the machine or the network
/// favours none. The slowest cells go first, so that their timeouts pass while the others run.
fn jobs<'a>(
    experiment: &Experiment,
    cells: &[&'a Cell],
    contenders: &[&'a Contender],
) -> Vec<Job<'a>> {
    let mut jobs = Vec::new();
    for (place, &cell) in cells.iter().enumerate() {
        for (number, seed) in (1..).zip(seeds(experiment, cell)) {
            let turns = (0..contenders.len()).map(|turn| (turn + number) % contenders.len());
            jobs.extend(turns.map(|turn| Job {
                cell,
                contender: contenders[turn],
                seed,
                place: (place, turn),
                number,
            }));
        }
    }
    jobs.sort_by_key(|job| Reverse(job.cell.network.rtt().mul_f64(job.cell.network.down.loss)));
    jobs
}

impl Run<'_> {
    pub(crate) fn stopped(&self) -> bool {
        self.stop.load(Relaxed)
    }

    fn on_threads(&self, threads: usize, trial: impl Fn(&Job<'_>) -> Outcome + Sync) {
        let next = AtomicUsize::new(0);
        let work = || {
            while let Some(job) =
                self.jobs.get(next.fetch_add(1, Relaxed)).filter(|_| !self.stopped())
            {
                self.record(job, trial(job), None);
            }
        };
        thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    }

    pub(crate) fn record(&self, job: &Job<'_>, outcome: Outcome, lateness: Option<Lateness>) {
        // Being cut short by the user is not the contender's failure.
        if outcome.is_err() && self.stopped() {
            return;
        }
        let floor = floor(job.cell, job.contender, job.seed);
        let values =
            outcome.as_ref().map(|observed| observed.measure(job.cell, floor)).unwrap_or_default();
        let mut finished = self.finished.lock().unwrap_or_else(PoisonError::into_inner);
        if let (Ok(observed), true) =
            (&outcome, job.number == 1 && Some(job.place) == self.featured)
        {
            let Cell { network, workload, .. } = job.cell;
            let subject = format!(
                "{} on {} at {} loss",
                job.contender.name,
                network.name,
                Share(network.down.loss)
            );
            finished.timeline = Some(Timeline::new(subject, observed, &workload.plan));
        }
        let trial = Trial { number: job.number, error: outcome.err(), values, lateness };
        finished.trials.entry(job.place).or_default().push(trial);
        finished.count += 1;
        (self.progress)(finished.count, self.jobs.len());
    }

    fn into_results(
        self,
        mode: Mode,
        cells: &[&Cell],
        contenders: &[&Contender],
        mut notes: Vec<String>,
    ) -> Results {
        let Self { experiment, jobs, finished, .. } = self;
        let Finished { count, mut trials, timeline } =
            finished.into_inner().unwrap_or_else(PoisonError::into_inner);
        if count < jobs.len() {
            notes.push(format!("Interrupted after {count} of {} trials. Quick trials end first, so the figures flatter.", jobs.len()));
        }
        notes.extend(punctuality(trials.values().flatten().filter_map(|trial| trial.lateness)));
        let mut errors: BTreeMap<_, usize> = BTreeMap::new();
        for (&(_, contender), trials) in &trials {
            for error in trials.iter().filter_map(|trial| trial.error.as_ref()) {
                *errors.entry((contender, error)).or_default() += 1;
            }
        }
        let failures = errors.iter().map(|((who, error), count)| {
            format!("{} failed {count} ×: {error}.", contenders[*who].name)
        });
        notes.extend(failures.take(12));
        for (who, contender) in contenders.iter().enumerate().filter(|(_, it)| it.relay) {
            let own = trials.iter().filter(|(place, _)| place.1 == who).flat_map(|(_, own)| own);
            notes.extend(unrelayed(&contender.name, own));
        }

        let cell = |(place, cell @ Cell { network, workload, .. }): (usize, &Cell)| CellResult {
            network: network.name.clone(),
            workload: workload.name.clone(),
            rtt_ms: network.rtt().as_micros() as f64 / 1e3,
            loss: network.down.loss,
            settings: if experiment.needs_link() { network.describe() } else { String::new() },
            floor_s: contenders.last().and_then(|last| median_floor(experiment, cell, last)),
            series: (contenders.iter().enumerate())
                .map(|(index, contender)| {
                    let trials = trials.remove(&(place, index)).unwrap_or_default();
                    Series::new(contender.name.clone(), trials, experiment.measures[0])
                })
                .collect(),
        };
        let build = if cfg!(debug_assertions) { " (a debug build)" } else { "" };
        Results {
            version: results::VERSION,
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
            trials: experiment.trials,
            timeout_s: experiment.timeout.as_secs_f64(),
            interrupted: count < jobs.len(),
            notes,
            measures: experiment.measures.clone(),
            reductions: experiment.reductions,
            contenders: contenders.iter().map(|contender| contender.name.clone()).collect(),
            cells: cells.iter().copied().enumerate().map(cell).collect(),
            timeline,
            published: experiment.published.clone(),
        }
    }
}

/// Says how much went round the relay. Its origin has no HTTP/3, so that measure counts tunnels.
fn unrelayed<'a>(name: &str, trials: impl Iterator<Item = &'a Trial>) -> Option<String> {
    let shares: Vec<f64> =
        trials.filter_map(|trial| trial.values.get(&Measure::OnHttp3)).copied().collect();
    let direct = shares.iter().filter(|&&share| share < 100.0).count();
    (direct > 0).then(|| {
        format!(
            "{name} went directly, and not through the relay, for some requests in {direct} of {} trials: {:.1}% of all.",
            shares.len(),
            100.0 - shares.iter().sum::<f64>() / shares.len() as f64
        )
    })
}

/// Says how late the links were, and calls the run starved if a tenth of them were.
fn punctuality(links: impl Iterator<Item = Lateness>) -> Option<String> {
    let (mut all, mut count, mut starved) = (Lateness::default(), 0, 0);
    for link in links {
        all.merge(link);
        count += 1;
        starved += usize::from(link.starved());
    }
    let verdict = if starved * 10 > count {
        "THE RUN WAS STARVED OF CPU, so its times are too long. "
    } else {
        ""
    };
    (count > 0).then(|| {
        format!(
            "{verdict}The link delivered packets {:.2} ms late on average and {:.0} ms at worst; in {starved} of {count} trials the average was over 1 ms.",
            all.mean_ms(),
            all.max_ms()
        )
    })
}
