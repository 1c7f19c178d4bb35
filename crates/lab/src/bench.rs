//! Runs an experiment's trials, and gathers their results.

mod closeup;
mod schedule;

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    env, io, iter,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use fulmar_link::Rng;

use self::{
    closeup::Waterfalls,
    schedule::{Schedule, Slot},
};
use crate::{
    client,
    experiment::{Cell, Client, Contender, Experiment, Start, Trials},
    live::{Lateness, Live},
    measure::Observed,
    results::{self, CellResult, Mode, Results, Series, Trial},
    sim,
    stats::quantile,
    units::{Share, Time},
};

/// How soon an interrupt or the time limit reaches the trials.
const WATCH: Duration = Duration::from_millis(20);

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
    slot: Slot,
}

/// A trial that ran to its end, or why it didn't.
pub(crate) type Outcome = Result<Observed, String>;

/// A run under way, shared by the threads that work on it.
pub(crate) struct Run<'a> {
    pub(crate) experiment: &'a Experiment,
    pub(crate) contenders: Vec<&'a Contender>,
    cells: Vec<&'a Cell>,
    /// Of each cell's trials.
    seeds: Vec<Vec<u64>>,
    interrupt: &'a AtomicBool,
    /// Set by an interrupt, or by the time limit.
    halt: AtomicBool,
    progress: &'a (dyn Fn(usize, usize) + Sync),
    /// The trial whose timeline is kept.
    featured: Option<Slot>,
    gathered: Mutex<Gathered>,
}

struct Gathered {
    schedule: Schedule,
    waterfalls: Waterfalls,
}

/// Runs the trials, or until `stop` is set. `progress` is told how many are done, out of how many
/// are planned by then.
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
    let mode = if matches!(venue, Venue::Simulator) { Mode::Sim } else { Mode::Live };
    let results = blank_results(experiment, mode, &cells, &contenders, notes);
    // The slowest cells go first, so that their timeouts pass while the others run.
    let mut order: Vec<_> = (0..cells.len()).collect();
    order.sort_by_key(|&at| Reverse(cells[at].network.rtt().mul_f64(cells[at].network.down.loss)));
    let adaptive = matches!(experiment.trials, Trials::UntilFirm { .. });
    let seeds = cells.iter().map(|cell| seeds(experiment, cell).take(results.trials).collect());
    let run = Run {
        experiment,
        seeds: seeds.collect(),
        interrupt: stop,
        halt: AtomicBool::new(false),
        progress,
        featured: (lossiest.filter(|_| experiment.needs_link())).map(|cell| Slot {
            cell,
            contender: contenders.len() - 1,
            number: 1,
        }),
        gathered: Mutex::new(Gathered {
            schedule: Schedule::new(results, order, adaptive),
            waterfalls: Waterfalls::new(&cells, experiment.show_urls),
        }),
        cells,
        contenders,
    };
    progress(0, run.gathered().schedule.unfinished());
    thread::scope(|scope| {
        let ((_running, ended), run) = (mpsc::channel(), &run);
        scope.spawn(move || run.watch(&ended));
        match venue {
            Venue::Simulator => {
                run.on_threads(cores(), |job| sim::trial(job, experiment.timeout, &run.halt))
            }
            Venue::Namespaces(live) => live.run_trials(run)?,
            Venue::RealNetwork => {
                run.on_threads(1, |job| client::real_trial(experiment, job, &run.halt))
            }
        }
        io::Result::Ok(())
    })?;
    Ok(run.into_results())
}

pub(crate) fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// A trial's seed depends on neither the contender, the number of trials, nor which cells run.
fn seeds(experiment: &Experiment, cell: &Cell) -> impl Iterator<Item = u64> + use<> {
    let mut seeds = Rng::new(Rng::new(experiment.seed).next_u64() ^ cell.number as u64).fork();
    iter::repeat_with(move || seeds.next_u64())
}

/// A floor is walked from the link's first packet, which a warm-up leaves behind.
fn floor(cell: &Cell, contender: &Contender, seed: u64) -> Option<f64> {
    cell.floor(seed).filter(|_| contender.start == Start::Cold || cell.network.is_steady())
}

fn median_floor(cell: &Cell, subject: &Contender, seeds: &[u64]) -> Option<f64> {
    let floors = seeds.iter().map(|&seed| floor(cell, subject, seed));
    let mut floors = floors.collect::<Option<Vec<_>>>()?;
    floors.sort_by(f64::total_cmp);
    Some(quantile(&floors, 0.5))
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

impl<'a> Run<'a> {
    pub(crate) fn stopped(&self) -> bool {
        self.halt.load(Relaxed) || self.interrupt.load(Relaxed)
    }

    /// The next trial to start. If there is none, one that is running may still bring more.
    pub(crate) fn next_job(&self) -> Option<Job<'a>> {
        let slot = self.gathered().schedule.take()?;
        let (cell, contender) = (self.cells[slot.cell], self.contenders[slot.contender]);
        Some(Job { cell, contender, seed: self.seeds[slot.cell][slot.number - 1], slot })
    }

    fn gathered(&self) -> MutexGuard<'_, Gathered> {
        self.gathered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Halts the trials at an interrupt or at the time limit, unless they have `ended` before.
    fn watch(&self, ended: &Receiver<()>) {
        let started = Instant::now();
        let time_is_up = || match self.experiment.trials {
            Trials::Exactly(_) => false,
            Trials::UntilFirm { least, limit } => {
                let has_least = |cell: &CellResult| cell.rounds() >= least;
                started.elapsed() >= limit
                    && self.gathered().schedule.results.cells.iter().all(has_least)
            }
        };
        while ended.recv_timeout(WATCH) == Err(RecvTimeoutError::Timeout) {
            if self.stopped() || time_is_up() {
                return self.halt.store(true, Relaxed);
            }
        }
    }

    fn on_threads(&self, threads: usize, trial: impl Fn(&Job<'_>) -> Outcome + Sync) {
        loop {
            let jobs: Vec<_> = iter::from_fn(|| self.next_job()).collect();
            if jobs.is_empty() || self.stopped() {
                return;
            }
            let next = AtomicUsize::new(0);
            let work = || {
                while let Some(job) =
                    jobs.get(next.fetch_add(1, Relaxed)).filter(|_| !self.stopped())
                {
                    self.record(job, trial(job), None);
                }
            };
            thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
        }
    }

    pub(crate) fn record(&self, job: &Job<'_>, outcome: Outcome, lateness: Option<Lateness>) {
        // Being cut short is not the contender's failure.
        if outcome.is_err() && self.stopped() {
            return;
        }
        let floor = floor(job.cell, job.contender, job.seed);
        let values =
            outcome.as_ref().map(|observed| observed.measure(job.cell, floor)).unwrap_or_default();
        let packets = outcome.as_ref().ok().and_then(closeup::packets);
        let Gathered { schedule, waterfalls } = &mut *self.gathered();
        if let Ok(observed) = &outcome {
            waterfalls.record(job.slot, observed);
            if Some(job.slot) == self.featured {
                let Cell { network, workload, .. } = job.cell;
                let (name, loss) = (&job.contender.name, Share(network.down.loss));
                let subject = format!("{name} on {} at {loss} loss", network.name);
                schedule.results.timeline =
                    Some(closeup::timeline(subject, observed, &workload.plan));
            }
        }
        let trial =
            Trial { number: job.slot.number, error: outcome.err(), values, lateness, packets };
        schedule.record(job.slot, trial);
        (self.progress)(schedule.done, schedule.done + schedule.unfinished());
    }

    fn into_results(self) -> Results {
        let Self { experiment, cells, contenders, seeds, interrupt, gathered, .. } = self;
        let Gathered { schedule, waterfalls } =
            gathered.into_inner().unwrap_or_else(PoisonError::into_inner);
        let (done, planned) = (schedule.done, schedule.done + schedule.unfinished());
        let mut results = schedule.results;
        results.interrupted = done < planned && interrupt.load(Relaxed);
        let out_of_time = done < planned && !results.interrupted;
        let (headline, mut most) = (results.headline(), 0);
        for ((result, cell), seeds) in results.cells.iter_mut().zip(cells).zip(seeds) {
            // Quick trials end first, so those that are ahead of an unfinished one would flatter.
            let last = if out_of_time { result.rounds() } else { usize::MAX };
            result.series.iter_mut().for_each(|series| series.close(last, headline));
            let count = result.series.iter().map(|series| series.trials.len()).max().unwrap_or(0);
            result.floor_s =
                median_floor(cell, contenders[contenders.len() - 1], &seeds[..count.max(1)]);
            most = most.max(count);
        }
        if let Trials::UntilFirm { limit, .. } = experiment.trials {
            results.trials = most;
            let kept = results.all_trials().count();
            results.notes.extend(out_of_time.then(|| {
                format!(
                    "The time limit of {} came after {kept} trials in whole rounds; --time-limit allows more.",
                    Time(limit)
                )
            }));
        }
        if results.interrupted {
            results.notes.push(format!("Interrupted after {done} of {planned} trials. Quick trials end first, so the figures flatter."));
        }
        let punctuality = punctuality(&results);
        let failures = failures(&results);
        results.notes.extend(punctuality.into_iter().chain(failures));
        waterfalls.add_to(&mut results);
        results
    }
}

/// A sentence for each of the first few ways in which a contender failed.
fn failures(results: &Results) -> Vec<String> {
    let mut errors: BTreeMap<_, usize> = BTreeMap::new();
    for (who, series) in results.cells.iter().flat_map(|cell| cell.series.iter().enumerate()) {
        for error in series.trials.iter().filter_map(|trial| trial.error.as_ref()) {
            *errors.entry((who, error)).or_default() += 1;
        }
    }
    let sentence = |((who, error), count): ((usize, _), _)| {
        format!("{} failed {count} ×: {error}.", results.contenders[who])
    };
    errors.into_iter().take(12).map(sentence).collect()
}

/// Says how late the links were.
fn punctuality(results: &Results) -> Option<String> {
    let (mut all, mut count, mut starved) = (Lateness::default(), 0, 0);
    for link in results.all_trials().filter_map(|trial| trial.lateness) {
        all.merge(link);
        count += 1;
        starved += usize::from(link.starved());
    }
    let verdict = if results.is_starved() {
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
