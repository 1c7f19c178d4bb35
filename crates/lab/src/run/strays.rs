//! Counts the requests that were meant for the relay, and went directly.

use crate::{
    experiment::{Cell, Contender},
    measure::Observed,
};

/// One contender's count.
#[derive(Debug, Clone, Default)]
pub(super) struct Strays {
    trials: usize,
    trials_with_any: usize,
    meant: usize,
    direct: usize,
}

impl Strays {
    pub(super) fn record(&mut self, cell: &Cell, contender: &Contender, observed: &Observed) {
        let host = |index| cell.workload.plan.fetch(index).host;
        let meant = observed.exchanges.iter().filter(|it| contender.relays(host(it.index)));
        // A relayed host is never offered HTTP/3 directly.
        let direct = meant.clone().filter(|exchange| !exchange.http3).count();
        self.trials += 1;
        self.trials_with_any += usize::from(direct > 0);
        self.meant += meant.count();
        self.direct += direct;
    }

    pub(super) fn note(&self, contender: &str) -> Option<String> {
        let Self { trials, trials_with_any, meant, direct } = self;
        (*direct > 0).then(|| {
            format!(
                "{contender} went directly, and not through the relay, in {trials_with_any} of {trials} trials: {direct} of {meant} requests."
            )
        })
    }
}
