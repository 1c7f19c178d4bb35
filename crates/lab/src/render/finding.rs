//! What a run found, in sentences and in a table of intervals.

use std::collections::{BTreeMap, BTreeSet};

use super::{Table, number, with_unit};
use crate::{
    results::{Call, CellResult, Contrast, Group, Measure, Results, Series},
    units::Share,
};

/// Scripts look for these words.
const OPEN: &str = "too few trials";
/// A finding names this many cells that go against its verdict. The table has them all.
const MAX_EXCEPTIONS: usize = 3;

impl Results {
    /// What was found: the verdict, and then whatever qualifies it.
    pub fn finding(&self) -> String {
        self.sentences().join(" ")
    }

    /// The first is the verdict.
    pub(super) fn sentences(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if self.all_trials().all(|trial| trial.error.is_some()) {
            return vec![format!("No trial finished{}.", cause(self.cells.iter()))];
        }
        let label = self.labeller();
        for group in self.groups() {
            sentences.push(self.verdict(&group));
            for (cell, rival, contrast) in group.exceptions().into_iter().take(MAX_EXCEPTIONS) {
                let (place, name) = (label(cell.cells[0]), &self.contenders[self.subject()]);
                let (change, rival) = (change(&contrast), &self.contenders[rival]);
                sentences.push(format!("On {place}, {name} is {change} than {rival}."));
            }
        }
        let count = |contender: usize, count: fn(&Series) -> usize| -> usize {
            self.cells.iter().map(|cell| count(&cell.series[contender])).sum()
        };
        for contender in [self.subject()].into_iter().chain(self.baseline()) {
            let (name, trials) =
                (&self.contenders[contender], count(contender, |s| s.trials.len()));
            match count(contender, |series| series.failures) {
                0 => {}
                failed => sentences.push(format!("{name} failed {failed} of its {trials} trials.")),
            }
        }
        sentences.extend(self.interrupted.then(|| "The run was interrupted.".to_owned()));
        sentences.extend(self.is_starved().then(|| "The run was starved of CPU.".to_owned()));
        sentences
    }

    fn verdict(&self, group: &Group<'_>) -> String {
        let (place, subject) = (place(group), self.subject());
        if !group.cells.iter().flat_map(|cell| &cell.series).any(|s| s.failures < s.trials.len()) {
            return format!("{place}, no trial finished{}.", cause(group.cells.iter().copied()));
        }
        let ours = if group.series(subject).all(Series::failed) {
            format!("{} fails", self.contenders[subject])
        } else {
            format!("{} {}", self.topic(group), self.figures(group, subject))
        };
        let Some((rival, contrast)) = group.verdict() else {
            let trials: usize = group.series(subject).map(|series| series.trials.len()).sum();
            let plural = if trials == 1 { "" } else { "s" };
            return format!("{place}, {ours}, over {trials} trial{plural}.");
        };
        let both = format!("{ours}, against {}", self.figures(group, rival));
        let (subject, rival) = (&self.contenders[subject], &self.contenders[rival]);
        match contrast.call() {
            Call::Open if group.is_split() => {
                format!(
                    "{place}, whether {subject} or {rival} is ahead differs from one to another: {both}."
                )
            }
            Call::Open => {
                let bounds = bounds(&contrast).map(|bounds| format!(" ({bounds})"));
                format!(
                    "{place}, there are {OPEN} to tell {subject} from {rival}: {both}{}.",
                    bounds.unwrap_or_default()
                )
            }
            _ => format!("{place}, {both} ({}){}.", change(&contrast), price(&contrast)),
        }
    }

    /// What is measured, with its verb.
    fn topic(&self, group: &Group<'_>) -> String {
        let workloads: BTreeSet<_> = group.cells.iter().map(|cell| &cell.workload).collect();
        match (self.judged(), &self.request, workloads.len()) {
            (Measure::Time, _, 1) => format!("{} takes", group.cells[0].workload),
            (Measure::Time, _, count) => format!("the {count} workloads take"),
            (Measure::RequestTime, Some(request), _) => format!("request {request} ends after"),
            (measure, ..) => format!("{} is", measure.noun()),
        }
    }

    /// A contender's medians and its name.
    fn figures(&self, group: &Group<'_>, contender: usize) -> String {
        match self.contenders[contender].as_str() {
            "Today" => format!("{} today", self.medians(group, contender)),
            name => format!("{} with {name}", self.medians(group, contender)),
        }
    }

    /// The range of a contender's medians over the cells.
    pub(super) fn medians(&self, group: &Group<'_>, contender: usize) -> String {
        let medians = group.series(contender).map(|series| series.median(self.judged()));
        let finite = || medians.clone().filter(|median| median.is_finite());
        let [low, high] = [f64::min, f64::max].map(|pick| finite().fold(f64::NAN, pick));
        let range = match with_unit(high, self.judged()) {
            high_text if number(low) == number(high) => high_text,
            high_text => format!("{} to {high_text}", number(low)),
        };
        match (high.is_nan(), medians.clone().any(f64::is_infinite)) {
            (true, true) => "a failure".to_owned(),
            (true, false) => "an unknown amount".to_owned(),
            (false, true) => format!("{range} or a failure"),
            (false, false) => range,
        }
    }

    /// A row for each kind of network and then for each cell, as far as they have intervals.
    pub(super) fn verdict_table(&self) -> Option<Table> {
        let steps = self.baseline().map(|_| self.matches());
        let (subject, measure) = (&self.contenders[self.subject()], self.judged().name());
        let (who, head) = match (&steps, &self.baseline) {
            (Some(steps), Some(baseline)) => (
                format!("each step against {baseline}"),
                steps.iter().map(|step| self.contenders[step[0]].as_str()).collect(),
            ),
            _ => (format!("{subject} against its best peer"), vec!["Peer", "Verdict"]),
        };
        let caption = format!("{measure}, {who}: 98% intervals, from trials paired by seed");
        let labels = ["Cell", "Kind"].into_iter().chain(head);
        let (mut table, label) = (Table::new(caption, labels, ["Pairs"]), self.labeller());
        let wholes = self.groups().filter(|group| group.cells.len() > 1);
        let wholes: Vec<_> = wholes.map(|all| (format!("All {}", all.cells.len()), all)).collect();
        let cells: Vec<_> = self.cells.iter().map(|cell| (label(cell), self.alone(cell))).collect();
        for rows in [wholes, cells] {
            let verdicts: Vec<_> = rows.iter().map(|(_, group)| group.verdict()).collect();
            if !verdicts.iter().flatten().any(|(_, contrast)| contrast.interval.is_some()) {
                continue;
            }
            for ((name, group), verdict) in rows.into_iter().zip(verdicts) {
                let (rival, contrast) = verdict?;
                let verdicts = match &steps {
                    Some(steps) => {
                        steps.iter().map(|&step| change(&group.contrast(step))).collect()
                    }
                    None => vec![self.contenders[rival].clone(), change(&contrast)],
                };
                let row = [name, kind(group.cells[0]).to_owned()].into_iter().chain(verdicts);
                table.push(row.chain([contrast.pairs.to_string()]));
            }
        }
        (!table.is_empty()).then_some(table)
    }
}

pub(super) fn kind(cell: &CellResult) -> &'static str {
    match (cell.settings.is_empty(), cell.stress) {
        (true, _) => "real",
        (false, true) => "stress test",
        (false, false) => "typical",
    }
}

/// The opening of a sentence about these cells.
pub(super) fn place(group: &Group<'_>) -> String {
    let links: BTreeSet<_> =
        group.cells.iter().map(|cell| (&cell.network, &cell.settings)).collect();
    let CellResult { network, loss, settings, .. } = group.cells[0];
    let loss = if *loss > 0.0 { format!(" at {} loss", Share(*loss)) } else { String::new() };
    match (links.len(), group.is_stress()) {
        (1, _) if settings.is_empty() => format!("On {network}"),
        (1, false) => format!("On {network}{loss}, a typical network"),
        (1, true) => format!("On {network}{loss}, a stress test"),
        (count, false) => format!("On {count} typical networks"),
        (count, true) => format!("In {count} stress tests"),
    }
}

/// The commonest error of these cells, to end a sentence with.
fn cause<'a>(cells: impl Iterator<Item = &'a CellResult>) -> String {
    let mut errors = BTreeMap::<_, usize>::new();
    for trial in cells.flat_map(|cell| &cell.series).flat_map(|series| &series.trials) {
        *errors.entry(trial.error.as_ref()).or_default() += 1;
    }
    match errors.into_iter().max_by_key(|&(_, count)| count) {
        Some((Some(error), _)) => format!(": {error}"),
        _ => format!(" in time, so there are {OPEN} for a verdict"),
    }
}

/// A shift as people say it: in per cent of the rival's value, or in the measure's own unit.
pub(super) fn amount(shift: f64, measure: Measure) -> f64 {
    if measure.by_ratio() { 100.0 * shift.exp_m1() } else { shift }
}

/// The unit of an [`amount`], as it follows a number.
pub(super) fn amount_unit(measure: Measure) -> &'static str {
    match measure.unit() {
        "ms" => " ms",
        "%" => " points",
        _ => "%",
    }
}

/// The words for a fall and for a rise.
pub(super) fn directions(measure: Measure) -> [&'static str; 2] {
    match measure {
        Measure::Time | Measure::RequestTime | Measure::Startup | Measure::Setup => {
            ["sooner", "later"]
        }
        _ => ["lower", "higher"],
    }
}

/// The size of a shift, rounded by `round`: to tenths while it is small.
fn size(shift: f64, measure: Measure, round: fn(f64) -> f64) -> f64 {
    match (amount(shift, measure).abs() * 1e6).round() / 1e6 {
        small @ ..1.0 => round(small * 10.0) / 10.0,
        large => round(large),
    }
}

/// What a contrast shows, in a few words. Its interval is rounded outwards.
pub(super) fn change(contrast: &Contrast) -> String {
    let (measure, unit) = (contrast.measure, amount_unit(contrast.measure));
    let (Some([low, high]), Call::Better | Call::Worse) = (contrast.interval, contrast.call())
    else {
        return match contrast.call() {
            Call::Level => "level".to_owned(),
            _ => OPEN.to_owned(),
        };
    };
    let [fall, rise] = directions(measure);
    let (near, far, way) = if high < 0.0 { (high, low, fall) } else { (low, high, rise) };
    match [size(near, measure, f64::floor), size(far, measure, f64::ceil)] {
        _ if near.is_infinite() => format!("far {way}"),
        [near, _] if far.is_infinite() => format!("at least {near}{unit} {way}"),
        [near, far] if near == far => format!("{near}{unit} {way}"),
        [near, far] => format!("{near} to {far}{unit} {way}"),
    }
}

/// What an open verdict has ruled out so far.
pub(super) fn bounds(contrast: &Contrast) -> Option<String> {
    let finite = contrast.interval.filter(|interval| interval.iter().all(|end| end.is_finite()))?;
    let [low, high] = finite.map(|end| size(end, contrast.measure, f64::ceil));
    let ([fall, rise], unit) = (directions(contrast.measure), amount_unit(contrast.measure));
    Some(format!("between {low}{unit} {fall} and {high}{unit} {rise}"))
}

/// The cost in data, to end a sentence with.
pub(super) fn price(contrast: &Contrast) -> String {
    let data = contrast.data.filter(|_| contrast.measure != Measure::WireBytes);
    match data.map(|ratio| (100.0 * (ratio - 1.0)).round()) {
        None => String::new(),
        Some(0.0) => ", for the same data".to_owned(),
        Some(more @ 0.0..) => format!(", for {more}% more data"),
        Some(less) => format!(", for {}% less data", -less),
    }
}
