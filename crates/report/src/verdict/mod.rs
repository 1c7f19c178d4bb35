//! What a run's trials support, and where more of them would help.
//!
//! A finding makes up to four kinds of claim: on the typical networks, on the stress tests, on single
//! cells that go against those, and on a step that gives more than the last. Their chances of error add up to 5%.

mod contrast;

pub use contrast::Call;
pub(crate) use contrast::Contrast;

use self::contrast::shift;
use crate::results::{CellResult, Results, Series, Trial};

/// That one interval is wrong. Below 1/50.3, eight pairs would no longer be enough for one.
const CHANCE: f64 = 0.02;
/// That any exception is wrong, and again that any step is wrongly called the better one.
const ASIDES_CHANCE: f64 = 0.005;

/// Cells that are judged together: the typical ones, the stress tests, or one alone.
#[derive(Debug, Clone)]
pub(crate) struct Group<'a> {
    results: &'a Results,
    /// Never empty.
    pub(crate) cells: Vec<&'a CellResult>,
}

fn is_open(contrast: &Contrast) -> bool {
    contrast.pairs > 0 && contrast.call() == Call::Open && !contrast.mixed
}

impl<'a> Group<'a> {
    /// The typical cells and then the stress tests, as far as there are any.
    pub(crate) fn all(results: &'a Results) -> impl Iterator<Item = Self> {
        [false, true].into_iter().filter_map(|stress| Self::of_kind(results, stress))
    }

    /// Without the cells in which some contender has yet to finish its first trial.
    pub(crate) fn of_kind(results: &'a Results, stress: bool) -> Option<Self> {
        let cells = results.cells.iter().filter(|cell| cell.stress == stress && cell.rounds() > 0);
        Some(Self { results, cells: cells.collect() }).filter(|group| !group.cells.is_empty())
    }

    pub(crate) fn alone(results: &'a Results, cell: &'a CellResult) -> Self {
        Self { results, cells: vec![cell] }
    }

    /// Whether more trials could settle its verdict.
    pub(crate) fn is_open(&self) -> bool {
        self.verdict().is_some_and(|(_, contrast)| is_open(&contrast))
    }

    /// Whether more trials could settle what some step from the baseline gives.
    pub(crate) fn has_open_step(&self) -> bool {
        self.results.baseline().is_some()
            && self.results.matches().into_iter().any(|step| is_open(&self.contrast(step)))
    }

    pub(crate) fn is_stress(&self) -> bool {
        self.cells[0].stress
    }

    pub(crate) fn series(&self, contender: usize) -> impl Iterator<Item = &'a Series> + Clone {
        self.cells.iter().map(move |cell| &cell.series[contender])
    }

    pub(crate) fn each(&self) -> impl Iterator<Item = Self> {
        self.cells.iter().map(|cell| Self::alone(self.results, cell))
    }

    /// How the first of two contenders differs from the second.
    pub(crate) fn contrast(&self, contenders: [usize; 2]) -> Contrast {
        self.marked(self.contrast_at(contenders, CHANCE), |cell| Some(cell.contrast(contenders)))
    }

    /// Marks the contrast of the `whole` as mixed, if it is.
    fn marked(&self, whole: Contrast, of_cell: impl Fn(Self) -> Option<Contrast>) -> Contrast {
        let calls = self.each().filter_map(of_cell).map(|contrast| contrast.call());
        let mut firm = calls.filter(|&call| call != Call::Open);
        let mixed = self.cells.len() > 1
            && whole.call() == Call::Open
            && firm.next().is_some_and(|first| firm.any(|call| call != first));
        Contrast { mixed, ..whole }
    }

    fn contrast_at(&self, contenders: [usize; 2], chance: f64) -> Contrast {
        let couples: Vec<_> = self.cells.iter().map(|c| contenders.map(|n| &c.series[n])).collect();
        Contrast::new(&couples, self.results.judged(), chance)
    }

    /// The subject's rival, and how it does against that one: the baseline, or else the peer that it
    /// compares worst with. There is none for a lone contender.
    pub(crate) fn verdict(&self) -> Option<(usize, Contrast)> {
        let (rival, whole) = self.verdict_at(CHANCE)?;
        Some((rival, self.marked(whole, |cell| Some(cell.verdict()?.1))))
    }

    fn verdict_at(&self, chance: f64) -> Option<(usize, Contrast)> {
        let subject = self.results.subject();
        let rivals = self.results.baseline().map_or(0..subject, |base| base..base + 1);
        // The rival is picked after the fact, so the intervals must hold for all of them at once.
        let chance = chance / rivals.len() as f64;
        let harm = |contrast: &Contrast| contrast.harm().max(f64::NEG_INFINITY);
        let contrasts = rivals.map(|rival| (rival, self.contrast_at([subject, rival], chance)));
        contrasts.max_by(|a, b| harm(&a.1).total_cmp(&harm(&b.1)).then(a.1.pairs.cmp(&b.1.pairs)))
    }

    /// The best of the steps that beat both the baseline and the subject, against the baseline.
    pub(crate) fn better_step(&self) -> Option<(usize, Contrast)> {
        let (base, subject) = (self.results.baseline()?, self.results.subject());
        // Each other step has its chance, on both kinds of network.
        let chance = ASIDES_CHANCE / (2 * (subject - 1)) as f64;
        let beats = |step, rival| self.contrast_at([step, rival], chance).call() == Call::Better;
        let steps = (0..subject).filter(|&step| beats(step, base) && beats(step, subject));
        let steps = steps.map(|step| (step, self.contrast([step, base])));
        steps.min_by(|a, b| a.1.harm().total_cmp(&b.1.harm()))
    }

    /// The cells that show a difference which the whole doesn't, the worst first.
    pub(crate) fn exceptions(&self) -> Vec<(Self, usize, Contrast)> {
        let chance = ASIDES_CHANCE / self.results.cells.len() as f64;
        let whole = self.verdict().map(|(_, contrast)| contrast.call());
        let exception = |cell: Self| {
            let (rival, contrast) = cell.verdict_at(chance)?;
            let differs = matches!(contrast.call(), Call::Better | Call::Worse);
            (differs && Some(contrast.call()) != whole).then_some((cell, rival, contrast))
        };
        let mut exceptions: Vec<_> = self.each().filter_map(exception).collect();
        exceptions.sort_by(|a, b| b.2.harm().total_cmp(&a.2.harm()));
        exceptions
    }

    /// Of the first cell's trials up to number `last`, the one that is nearest to the verdict and to
    /// the subject's median.
    pub(crate) fn usual_trial(&self, last: usize) -> Option<usize> {
        let (series, measure) = (&self.cells[0].series, self.results.judged());
        let (subject, verdict) = (&series[self.results.subject()], self.verdict());
        let rival = verdict.map_or(subject, |(rival, _)| &series[rival]);
        let (usual_shift, usual) = (verdict.map_or(0.0, |v| v.1.median), subject.median(measure));
        let oddness = |pair: [&Trial; 2]| {
            let apart = (shift(pair, measure)? - usual_shift).abs();
            let unlike = (pair[0].value(measure)? / usual).ln().abs();
            // Twice the weight for the gap between the two, which is what a reader looks for.
            Some((2.0 * apart + unlike).min(f64::INFINITY))
        };
        let pairs = subject.pairs(rival).take(last);
        let ranked = pairs.filter_map(|pair| Some((oddness(pair)?, pair[0].number)));
        ranked.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, number)| number)
    }
}
