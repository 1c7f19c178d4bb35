//! What a reader must know of how a run's trials went.

use std::collections::BTreeMap;

use crate::results::{Lateness, Results};

/// A sentence for each of the first few ways in which a contender failed.
pub(crate) fn failures(results: &Results) -> Vec<String> {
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
pub(crate) fn punctuality(results: &Results) -> Option<String> {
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
