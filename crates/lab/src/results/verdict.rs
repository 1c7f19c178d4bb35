//! What a run's trials support, and where more of them would help.
//!
//! A finding makes up to three kinds of claim: on the typical networks, on the stress tests, and on
//! single cells that go against those. Their chances of error add up to 5%.

use super::{Call, CellResult, Contrast, Measure, Results, Series, contrast::shift};

/// That one interval is wrong. Below 1/50.3, eight pairs would no longer be enough for one.
const CHANCE: f64 = 0.02;
/// That any exception is wrong.
const EXCEPTIONS_CHANCE: f64 = 0.01;

/// Cells that are judged together: the typical ones, the stress tests, or one alone.
#[derive(Debug, Clone)]
pub(crate) struct Group<'a> {
    results: &'a Results,
    /// Never empty.
    pub(crate) cells: Vec<&'a CellResult>,
}

impl Results {
    /// The typical cells and then the stress tests, as far as there are any.
    pub(crate) fn groups(&self) -> impl Iterator<Item = Group<'_>> {
        [false, true].into_iter().filter_map(|stress| self.group(stress))
    }

    fn group(&self, stress: bool) -> Option<Group<'_>> {
        let cells: Vec<_> = self.cells.iter().filter(|cell| cell.stress == stress).collect();
        (!cells.is_empty()).then_some(Group { results: self, cells })
    }

    pub(crate) fn alone<'a>(&'a self, cell: &'a CellResult) -> Group<'a> {
        Group { results: self, cells: vec![cell] }
    }

    /// The measure that the verdict is on. Both trials of a pair have one floor.
    pub(crate) fn judged(&self) -> Measure {
        if self.headline() == Measure::OverFloor { Measure::Time } else { self.headline() }
    }

    pub(crate) fn subject(&self) -> usize {
        self.contenders.len() - 1
    }

    pub(crate) fn baseline(&self) -> Option<usize> {
        self.contenders[..self.subject()].iter().position(|c| Some(c) == self.baseline.as_ref())
    }

    /// Each contender with the baseline, or without one the subject with each peer.
    pub(crate) fn matches(&self) -> Vec<[usize; 2]> {
        match self.baseline() {
            Some(base) => (0..=self.subject()).filter(|&c| c != base).map(|c| [c, base]).collect(),
            None => (0..self.subject()).map(|peer| [self.subject(), peer]).collect(),
        }
    }

    /// Whether more trials could settle the verdict on this cell.
    pub(crate) fn cell_is_open(&self, cell: usize) -> bool {
        self.alone(&self.cells[cell]).verdict().is_some_and(|(_, contrast)| is_open(&contrast))
    }

    /// Whether more trials could settle the verdict on the typical cells or on the stress tests, or
    /// what a step gives on the typical ones.
    pub(crate) fn group_is_open(&self, stress: bool) -> bool {
        let Some(group) = self.group(stress) else { return false };
        let steps = if self.baseline().is_some() && !stress { self.matches() } else { Vec::new() };
        let whole = group.verdict().is_some_and(|(_, contrast)| is_open(&contrast));
        (whole && !group.is_split()) || steps.into_iter().any(|step| group.could_settle(step))
    }
}

fn is_open(contrast: &Contrast) -> bool {
    contrast.pairs > 0 && contrast.call() == Call::Open
}

/// Whether some of these calls are firm and differ. Then the median of all may never settle.
fn disagree(calls: impl Iterator<Item = Call>) -> bool {
    let mut firm = calls.filter(|&call| call != Call::Open);
    firm.next().is_some_and(|first| firm.any(|call| call != first))
}

impl<'a> Group<'a> {
    pub(crate) fn is_stress(&self) -> bool {
        self.cells[0].stress
    }

    pub(crate) fn series(&self, contender: usize) -> impl Iterator<Item = &'a Series> + Clone {
        self.cells.iter().map(move |cell| &cell.series[contender])
    }

    pub(crate) fn each(&self) -> impl Iterator<Item = Self> {
        self.cells.iter().map(|cell| self.results.alone(cell))
    }

    /// How the first of two contenders differs from the second.
    pub(crate) fn contrast(&self, contenders: [usize; 2]) -> Contrast {
        self.contrast_at(contenders, CHANCE)
    }

    fn contrast_at(&self, contenders: [usize; 2], chance: f64) -> Contrast {
        let couples: Vec<_> = self.cells.iter().map(|c| contenders.map(|n| &c.series[n])).collect();
        Contrast::new(&couples, self.results.judged(), chance)
    }

    fn could_settle(&self, contenders: [usize; 2]) -> bool {
        is_open(&self.contrast(contenders))
            && !disagree(self.each().map(|cell| cell.contrast(contenders).call()))
    }

    /// The subject's rival, and how it does against that one: the baseline, or else the peer that it
    /// compares worst with. There is none for a lone contender.
    pub(crate) fn verdict(&self) -> Option<(usize, Contrast)> {
        self.verdict_at(CHANCE)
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

    /// Whether its cells have firm verdicts that differ.
    pub(crate) fn is_split(&self) -> bool {
        disagree(self.each().filter_map(|cell| Some(cell.verdict()?.1.call())))
    }

    /// The cells that show a difference which the whole doesn't, the worst first.
    pub(crate) fn exceptions(&self) -> Vec<(Self, usize, Contrast)> {
        let chance = EXCEPTIONS_CHANCE / self.results.cells.len() as f64;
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
        let oddness = |pair: [&super::Trial; 2]| {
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
