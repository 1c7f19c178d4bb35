//! A run under way: it hands out trials, and gathers what they measured.

mod closeup;
mod strays;

use std::{
    cmp::Reverse,
    iter,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use fulmar_link::Rng;
use fulmar_report::{Lateness, Results, Schedule, Series, Slot, Timeline, Trial, quantile};

use self::{closeup::Waterfalls, strays::Strays};
use crate::{
    experiment::{Cell, Contender, Experiment, Start},
    measure::Observed,
    units::Share,
};

/// How soon an interrupt or the time limit reaches the trials.
const WATCH: Duration = Duration::from_millis(20);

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
    pub(crate) halt: AtomicBool,
    progress: &'a (dyn Fn(usize, usize) + Sync),
    /// The trial whose timeline is kept.
    featured: Option<Slot>,
    gathered: Mutex<Gathered>,
}

struct Gathered {
    schedule: Schedule,
    waterfalls: Waterfalls,
    timeline: Option<Timeline>,
    /// Of each contender.
    strays: Vec<Strays>,
}

impl<'a> Run<'a> {
    /// `blank` are the results of these cells and contenders before their first trial.
    pub(crate) fn new(
        experiment: &'a Experiment,
        cells: Vec<&'a Cell>,
        contenders: Vec<&'a Contender>,
        blank: Results,
        interrupt: &'a AtomicBool,
        progress: &'a (dyn Fn(usize, usize) + Sync),
    ) -> Self {
        let loss = |cell: usize| cells[cell].network.down.loss;
        let lossiest = (0..cells.len()).max_by(|&a, &b| loss(a).total_cmp(&loss(b)));
        let featured = lossiest.filter(|_| experiment.needs_link());
        let featured =
            featured.map(|cell| Slot { cell, contender: contenders.len() - 1, number: 1 });
        // The slowest cells go first, so that their timeouts pass while the others run.
        let mut order: Vec<_> = (0..cells.len()).collect();
        order.sort_by_key(|&cell| Reverse(cells[cell].network.rtt().mul_f64(loss(cell))));
        let seeds = cells.iter().map(|cell| seeds(experiment, cell).take(blank.trials).collect());
        let seeds = seeds.collect();
        let schedule = Schedule::new(blank, order, experiment.trials.limit().is_some());
        progress(0, schedule.progress().1);
        let waterfalls = Waterfalls::new(&cells, experiment.show_urls);
        let strays = vec![Strays::default(); contenders.len()];
        let gathered = Mutex::new(Gathered { schedule, waterfalls, timeline: None, strays });
        let halt = AtomicBool::new(false);
        Self { experiment, contenders, cells, seeds, interrupt, halt, progress, featured, gathered }
    }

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

    /// Halts the `trials` at an interrupt or at the time limit, unless they end before.
    pub(crate) fn watching<T>(&self, trials: impl FnOnce() -> T) -> T {
        let (started, plan) = (Instant::now(), self.experiment.trials);
        let time_is_up = move || {
            plan.limit().is_some_and(|limit| started.elapsed() >= limit)
                && self.gathered().schedule.has_rounds(plan.least())
        };
        thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            scope.spawn(move || {
                while ended.recv_timeout(WATCH) == Err(RecvTimeoutError::Timeout) {
                    if self.stopped() || time_is_up() {
                        return self.halt.store(true, Relaxed);
                    }
                }
            });
            trials()
        })
    }

    pub(crate) fn on_threads(&self, threads: usize, trial: impl Fn(&Job<'_>) -> Outcome + Sync) {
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
        let Gathered { schedule, waterfalls, timeline, strays } = &mut *self.gathered();
        if let Ok(observed) = &outcome {
            waterfalls.record(job.slot, observed);
            strays[job.slot.contender].record(job.cell, job.contender, observed);
            if Some(job.slot) == self.featured {
                let Cell { network, workload, .. } = job.cell;
                let (name, loss) = (&job.contender.name, Share(network.down.loss));
                let subject = format!("{name} on {} at {loss} loss", network.name);
                *timeline = Some(closeup::timeline(subject, observed, &workload.plan));
            }
        }
        let trial =
            Trial { number: job.slot.number, error: outcome.err(), values, lateness, packets };
        schedule.record(job.slot, trial);
        let (done, planned) = schedule.progress();
        (self.progress)(done, planned);
    }

    pub(crate) fn into_results(self) -> Results {
        let Self { experiment, cells, contenders, seeds, interrupt, gathered, .. } = self;
        let Gathered { schedule, waterfalls, timeline, strays } =
            gathered.into_inner().unwrap_or_else(PoisonError::into_inner);
        let limit = experiment.trials.limit().filter(|_| !interrupt.load(Relaxed));
        let mut results = Results { timeline, ..schedule.finish(limit) };
        for ((result, cell), seeds) in results.cells.iter_mut().zip(cells).zip(seeds) {
            let count = result.series.iter().map(Series::count).fold(1, usize::max);
            result.floor_s = median_floor(cell, contenders[contenders.len() - 1], &seeds[..count]);
        }
        waterfalls.add_to(&mut results);
        results
            .notes
            .extend(strays.iter().zip(contenders).filter_map(|(it, who)| it.note(&who.name)));
        results
    }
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
    cell.floor(contender, seed)
        .filter(|_| contender.start == Start::Cold || cell.network.is_steady())
}

fn median_floor(cell: &Cell, subject: &Contender, seeds: &[u64]) -> Option<f64> {
    let floors = seeds.iter().map(|&seed| floor(cell, subject, seed));
    let mut floors = floors.collect::<Option<Vec<_>>>()?;
    floors.sort_by(f64::total_cmp);
    Some(quantile(&floors, 0.5))
}
