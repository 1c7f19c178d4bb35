//! Which trial runs next, and when a cell has had enough.

use std::{collections::BTreeSet, time::Duration};

use fulmar_input::units::Time;

use crate::{
    notes,
    results::{Results, Trial},
    verdict::Group,
};

/// Every cell starts with this many. Against up to three peers, that can be a firm verdict.
pub const FIRST_ROUND: usize = 10;

/// A trial's place in a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    /// The cell's index.
    pub cell: usize,
    /// The contender's index.
    pub contender: usize,
    /// From 1.
    pub number: usize,
}

/// A run's results so far, and the trials still wanted.
///
/// Trials are added only when a cell, or a whole group, has finished those it had. So the order in
/// which they end changes nothing, and a seed replays a simulated run.
#[derive(Debug)]
pub struct Schedule {
    results: Results,
    /// The cells in the order in which they start, and each cell's rank in that.
    order: Vec<usize>,
    ranks: Vec<usize>,
    /// Round, rank, number and turn. A run that may be cut short takes each number as a round, so
    /// that its cells advance together.
    waiting: BTreeSet<(usize, usize, usize, usize)>,
    /// Trials of each contender that each cell has been given.
    planned: Vec<usize>,
    /// Unfinished trials: of each cell, and of the typical cells and the stress tests.
    left: Vec<usize>,
    left_in_group: [usize; 2],
    /// What an open verdict can raise a cell's trials to, if trials are added at all.
    most: Option<usize>,
    done: usize,
}

impl Schedule {
    /// Runs `results.trials` of each series: exactly, or if `adaptive` at most.
    pub fn new(results: Results, order: Vec<usize>, adaptive: bool) -> Self {
        let mut ranks = vec![0; order.len()];
        order.iter().enumerate().for_each(|(rank, &cell)| ranks[cell] = rank);
        let first = if adaptive { results.trials.min(FIRST_ROUND) } else { results.trials };
        let mut schedule = Self {
            waiting: BTreeSet::new(),
            planned: vec![0; order.len()],
            left: vec![0; order.len()],
            left_in_group: [0; 2],
            most: adaptive.then_some(results.trials),
            done: 0,
            results,
            order,
            ranks,
        };
        (0..schedule.order.len()).for_each(|cell| schedule.plan(cell, first));
        schedule
    }

    /// The next trial to start. If there is none, one that is running may still bring more.
    ///
    /// Contenders take turns, in an order that rotates, so that a drift in the machine or the network
    /// favours none.
    pub fn take(&mut self) -> Option<Slot> {
        let (_, rank, number, turn) = self.waiting.pop_first()?;
        let contender = (turn + number) % self.results.contenders.len();
        Some(Slot { cell: self.order[rank], contender, number })
    }

    /// How many trials are done, and how many are planned by now.
    pub fn progress(&self) -> (usize, usize) {
        (self.done, self.done + self.left_in_group.iter().sum::<usize>())
    }

    /// Whether every contender has finished its first `count` trials in every cell.
    pub fn has_rounds(&self, count: usize) -> bool {
        self.results.cells.iter().all(|cell| cell.rounds() >= count)
    }

    /// Takes a finished trial, and plans more if they could settle a verdict.
    pub fn record(&mut self, Slot { cell, contender, .. }: Slot, trial: Trial) {
        let stress = self.results.cells[cell].stress;
        self.results.cells[cell].series[contender].push(trial);
        self.done += 1;
        self.left[cell] -= 1;
        self.left_in_group[usize::from(stress)] -= 1;
        let Some(most) = self.most else { return };
        if self.left[cell] == 0 && Group::alone(&self.results, &self.results.cells[cell]).is_open()
        {
            self.plan(cell, most.min(2 * self.planned[cell]));
        }
        let is_open = |group: Group<'_>| group.is_open() || (!stress && group.has_open_step());
        if self.left_in_group[usize::from(stress)] == 0
            && Group::of_kind(&self.results, stress).is_some_and(is_open)
        {
            // A group's verdict takes as many trials from each cell as its shortest has.
            let group = (0..self.order.len()).filter(|&c| self.results.cells[c].stress == stress);
            let group: Vec<_> = group.collect();
            let fewest = group.iter().map(|&cell| self.planned[cell]).min().unwrap_or(most);
            group.into_iter().for_each(|cell| self.plan(cell, most.min(2 * fewest)));
        }
    }

    /// The results. Trials that are still wanted were cut off: by this time limit, or if there is
    /// none by an interrupt.
    pub fn finish(self, limit: Option<Duration>) -> Results {
        let (done, planned) = self.progress();
        let mut results = self.results;
        let (headline, limit) = (results.headline(), limit.filter(|_| done < planned));
        for cell in &mut results.cells {
            // Quick trials end first, so those that are ahead of an unfinished one would flatter.
            let last = limit.map_or(usize::MAX, |_| cell.rounds());
            cell.series.iter_mut().for_each(|series| series.close(last, headline));
        }
        if self.most.is_some() {
            let series = results.cells.iter().flat_map(|cell| &cell.series);
            results.trials = series.map(|series| series.count()).max().unwrap_or(0);
        }
        results.interrupted = done < planned && limit.is_none();
        let kept = results.all_trials().count();
        let cut_off = match limit {
            Some(limit) => format!(
                "The time limit of {} came after {kept} trials in whole rounds; --time-limit allows more.",
                Time(limit)
            ),
            None => format!(
                "Interrupted after {done} of {planned} trials. Quick trials end first, so the figures flatter."
            ),
        };
        results.notes.extend((done < planned).then_some(cut_off));
        results.notes.extend(notes::punctuality(&results));
        results.notes.extend(notes::failures(&results));
        results
    }

    /// Raises a cell's trials of each contender to `count`.
    fn plan(&mut self, cell: usize, count: usize) {
        let contenders = self.results.contenders.len();
        for number in self.planned[cell] + 1..=count {
            let round = if self.most.is_some() { number } else { 0 };
            self.waiting
                .extend((0..contenders).map(|turn| (round, self.ranks[cell], number, turn)));
            self.planned[cell] = number;
            self.left[cell] += contenders;
            self.left_in_group[usize::from(self.results.cells[cell].stress)] += contenders;
        }
    }
}

#[cfg(test)]
mod tests {
    use fulmar_link::Rng;

    use super::*;
    use crate::{
        tests::{blank, trial},
        verdict::Call,
    };

    /// A factor on a trial's time, or a failure.
    type Noise = fn(&mut Rng) -> Option<f64>;

    fn bell(rng: &mut Rng) -> f64 {
        (0..3).map(|_| 2.0 * rng.unit() - 1.0).sum()
    }

    /// A spread of 15%; Cauchy's tails; rare stalls that multiply the time; and failures.
    const NOISES: [Noise; 4] = [
        |rng| Some((0.15 * bell(rng)).exp()),
        |rng| Some((0.05 * (3.1 * (rng.unit() - 0.5)).tan()).exp()),
        |rng| Some((0.1 * bell(rng)).exp() * if rng.unit() < 0.2 { 5.0 } else { 1.0 }),
        |rng| Some((0.1 * bell(rng)).exp()).filter(|_| rng.unit() > 0.2),
    ];

    /// A whole run, in which the subject's times in each cell are multiplied by its factor.
    fn run(
        seed: u64,
        factors: &[f64],
        peers: usize,
        noise: impl Fn(&mut Rng) -> Option<f64>,
        most: usize,
    ) -> Results {
        let mut results = Results { trials: most, ..blank(factors.len(), peers + 1) };
        results.cells.iter_mut().skip(2).for_each(|cell| cell.stress = true);
        let mut schedule = Schedule::new(results, (0..factors.len()).collect(), true);
        let mut rng = Rng::new(seed);
        while let Some(slot) = schedule.take() {
            // What both trials of a pair meet.
            let place = 1.0 + 9.0 * Rng::new(seed << 32 | slot.number as u64).unit();
            let factor = if slot.contender == peers { factors[slot.cell] } else { 1.0 };
            let time = noise(&mut rng).map(|noise| place * factor * noise);
            schedule.record(slot, trial(slot.number, time));
        }
        assert_eq!(schedule.left_in_group, [0, 0]);
        schedule.results
    }

    fn claims_a_difference(results: &Results) -> bool {
        Group::all(results).any(|group| {
            matches!(group.verdict().unwrap().1.call(), Call::Better | Call::Worse)
                || !group.exceptions().is_empty()
        })
    }

    fn finds_a_gain(results: &Results) -> bool {
        Group::all(results).all(|group| group.verdict().unwrap().1.call() == Call::Better)
    }

    #[test]
    fn equal_contenders_are_told_apart_in_at_most_one_run_of_twenty() {
        let wrong = |cells: &[f64], peers, noise, most| {
            (0..200)
                .filter(|&seed| claims_a_difference(&run(seed, cells, peers, noise, most)))
                .count()
        };
        let counts = NOISES.map(|noise| wrong(&[1.0], 1, noise, 1000));
        let many = wrong(&[1.0; 4], 3, NOISES[3], 40);
        println!("of 200 runs: {counts:?}; with four cells and three peers: {many}");
        assert!(counts.iter().all(|&count| count <= 10) && many <= 10);
    }

    #[test]
    fn a_gain_of_a_tenth_is_found_in_four_runs_of_five() {
        let runs = |noise| (0..200).map(move |seed| run(seed, &[0.9], 1, noise, 1000));
        let counts = NOISES.map(|noise| runs(noise).filter(finds_a_gain).count());
        println!("of 200 runs: {counts:?}");
        assert!(counts.iter().all(|&count| count >= 160));
    }

    #[test]
    fn trials_go_where_the_verdict_is_open() {
        let rounds = |factors: &[f64], peers, noise| {
            Vec::from_iter(run(1, factors, peers, noise, 60).cells.iter().map(|cell| cell.rounds()))
        };
        assert_eq!(rounds(&[0.2, 0.2, 1.0], 1, NOISES[0]), [10, 10, 60]);
        // Cells that go opposite ways, a level pair, a lone contender, and nothing but failures.
        assert_eq!(rounds(&[0.2, 5.0], 1, NOISES[0]), [10, 10]);
        assert_eq!(rounds(&[1.01], 1, |_| Some(1.0)), [10]);
        assert_eq!(rounds(&[1.0], 0, NOISES[0]), [10]);
        assert_eq!(rounds(&[1.0], 1, |_| None), [10]);
    }
}
