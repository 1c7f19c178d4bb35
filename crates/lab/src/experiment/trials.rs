//! How many trials an experiment runs.

use std::{num::NonZeroU32, time::Duration};

use crate::units::Time;

/// Of a whole run.
pub(super) const MAX_TRIALS: usize = 1_000_000;
/// Of one series with an open verdict. It shows a gain of 10% between trials that vary by 40%.
const MAX_ADDED: usize = 1000;
/// What an experiment gets that says nothing, however long they take.
const USUAL_LEAST: usize = 5;
/// With the start and the reports, a run then ends within three minutes.
const USUAL_LIMIT: Duration = Duration::from_secs(160);

/// A number of trials and a time limit, as the flags or a file give them.
type Stated = (Option<NonZeroU32>, Option<Time>);

/// The trials of each contender in each cell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trials {
    Exactly(usize),
    /// Until the verdict is firm, or until the `limit` has passed and each series has the `least`.
    UntilFirm {
        least: usize,
        limit: Duration,
    },
}

impl Trials {
    /// Flags come before the file. Someone's real origin gets more trials only on request.
    pub(super) fn new(
        flags: Stated,
        file: Stated,
        real_origin: bool,
    ) -> Result<Self, &'static str> {
        if let (Some(_), Some(_)) = file {
            return Err("has both trials and time-limit; give one");
        }
        if [flags, file].iter().any(|(_, limit)| limit.is_some_and(|it| it.0.is_zero())) {
            return Err("has a time limit of zero, which allows no trial");
        }
        let stated = [flags, file].into_iter().find_map(|(count, limit)| {
            let exactly = count.map(|count| Self::Exactly(count.get() as usize));
            exactly.or(limit.map(|limit| Self::UntilFirm { least: 0, limit: limit.0 }))
        });
        let usual = Self::UntilFirm { least: USUAL_LEAST, limit: USUAL_LIMIT };
        Ok(stated.unwrap_or(if real_origin { Self::Exactly(USUAL_LEAST) } else { usual }))
    }

    /// How long trials are added for, if they are.
    pub(crate) fn limit(self) -> Option<Duration> {
        match self {
            Self::Exactly(_) => None,
            Self::UntilFirm { limit, .. } => Some(limit),
        }
    }

    pub(crate) fn least(self) -> usize {
        let (Self::Exactly(least) | Self::UntilFirm { least, .. }) = self;
        least
    }

    /// The most that one series gets, in a run with that many.
    pub(crate) fn most(self, series: usize) -> usize {
        match self {
            Self::Exactly(count) => count,
            Self::UntilFirm { .. } => MAX_ADDED.min(MAX_TRIALS / series),
        }
    }
}
