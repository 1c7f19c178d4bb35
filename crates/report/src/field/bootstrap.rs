//! One arm against the baseline, with intervals from resampling installs.

use fulmar_link::Rng;
use serde::Serialize;

use super::tally::{CLUSTERS, Summary, Tally};
use crate::stats::{PERCENTILES, quantile};

const RESAMPLES: usize = 1000;
/// With fewer clusters in an arm, a bootstrap's interval can't be trusted.
pub(super) const MIN_INSTALLS: usize = 20;
/// A percentile needs this many requests beyond it.
const MIN_TAIL: f64 = 10.0;

/// A figure in percent, with its 95% interval if the data can give one.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct Estimate {
    pub(super) value: f64,
    pub(super) interval: Option<[f64; 2]>,
}

impl Estimate {
    /// Whether the interval leaves out zero.
    pub(super) fn is_clear(&self) -> bool {
        self.interval.is_some_and(|[low, high]| low > 0.0 || high < 0.0)
    }
}

/// The mean or a percentile, in both arms.
#[derive(Debug, Serialize)]
pub(super) struct Statistic {
    pub(super) name: String,
    pub(super) baseline_ms: f64,
    pub(super) arm_ms: f64,
    /// Above zero, the arm is faster.
    pub(super) reduction: Estimate,
}

/// Pairs are the baseline's figure and then the arm's. Rates are in percent.
#[derive(Debug, Serialize)]
pub(super) struct Contrast {
    pub(super) requests: [u64; 2],
    pub(super) times: Vec<Statistic>,
    pub(super) error_rate: [f64; 2],
    /// The arm's error rate less the baseline's.
    pub(super) added_errors: Estimate,
    pub(super) fallback_rate: [f64; 2],
}

impl Contrast {
    pub(super) fn new(baseline: &Tally, arm: &Tally) -> Self {
        let both =
            |weights: &[u32; CLUSTERS]| [baseline.summarise(weights), arm.summarise(weights)];
        let whole = both(&[1; CLUSTERS]);
        let clusters = baseline.clusters().min(arm.clusters());
        let mut rng = Rng::new(0);
        // Both arms get the same draw, since one install may have been in both.
        let resample = |_| {
            let mut weights = [0; CLUSTERS];
            (0..CLUSTERS).for_each(|_| weights[rng.below(CLUSTERS as u64) as usize] += 1);
            both(&weights)
        };
        let resamples: Vec<_> =
            (0..if clusters < MIN_INSTALLS { 0 } else { RESAMPLES }).map(resample).collect();
        let estimate = |figure: &dyn Fn(&[Summary; 2]) -> f64| {
            let value = figure(&whole);
            let mut values: Vec<_> =
                resamples.iter().map(figure).filter(|value| value.is_finite()).collect();
            values.sort_by(f64::total_cmp);
            // A percentile interval runs narrow on few clusters, by about Student's t over the
            // normal and by the square root of n / (n - 1).
            let widen = |q| value + (quantile(&values, q) - value) * (1.0 + 1.7 / clusters as f64);
            Estimate {
                value,
                interval: (values.len() * 10 > RESAMPLES * 9).then(|| [0.025, 0.975].map(widen)),
            }
        };
        let requests = [baseline.requests(), arm.requests()];
        let statistic = |(index, percentile): (usize, Option<u8>)| {
            let mut reduction = estimate(&|[baseline, arm]| {
                100.0 * (1.0 - arm.times[index] / baseline.times[index])
            });
            let tail = percentile.map_or(1.0, |p| f64::from(p.min(100 - p)) / 100.0);
            reduction.interval.take_if(|_| tail * (requests[0].min(requests[1]) as f64) < MIN_TAIL);
            let name = percentile.map_or("mean".to_owned(), |p| format!("p{p}"));
            Statistic {
                name,
                baseline_ms: whole[0].times[index],
                arm_ms: whole[1].times[index],
                reduction,
            }
        };
        Self {
            requests,
            times: [None]
                .into_iter()
                .chain(PERCENTILES.map(Some))
                .enumerate()
                .map(statistic)
                .collect(),
            error_rate: whole.map(|summary| 100.0 * summary.error_rate),
            added_errors: estimate(&|[baseline, arm]| {
                100.0 * (arm.error_rate - baseline.error_rate)
            }),
            fallback_rate: whole.map(|summary| 100.0 * summary.fallback_rate),
        }
    }

    pub(super) fn mean(&self) -> Estimate {
        self.times[0].reduction
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::field::tally::Sample;

    /// Installs differ from each other far more than the gains that we look for.
    fn arm(rng: &mut Rng, installs: usize, each: usize, factor: f64) -> Tally {
        let mut tally = Tally::default();
        for _ in 0..installs {
            let (cluster, usual) =
                (rng.below(CLUSTERS as u64) as usize, rng.log_uniform(200.0, 800.0));
            for _ in 0..each {
                let millis = Some(factor * usual * rng.log_uniform(0.8, 1.25));
                tally.add(Sample { cluster, millis, fell_back: false });
            }
        }
        tally
    }

    #[test]
    fn a_planted_gain_is_found_at_the_mean_and_every_percentile() {
        let mut rng = Rng::new(1);
        let contrast =
            Contrast::new(&arm(&mut rng, 20_000, 5, 1.0), &arm(&mut rng, 20_000, 5, 0.95));
        for Statistic { name, reduction, .. } in contrast.times {
            assert!(
                reduction.is_clear() && (reduction.value - 5.0).abs() < 1.5,
                "{name}: {reduction:?}"
            );
        }
    }

    /// Resampling single requests would raise an alarm in about two of three such experiments.
    #[test]
    fn equal_arms_raise_about_one_false_alarm_in_twenty() {
        let mut rng = Rng::new(2);
        let alarm = |_: &u32| {
            Contrast::new(&arm(&mut rng, 40, 20, 1.0), &arm(&mut rng, 40, 20, 1.0))
                .mean()
                .is_clear()
        };
        let alarms = (0..300).filter(alarm).count();
        assert!((6..=24).contains(&alarms), "{alarms} in 300");
    }

    #[test]
    fn many_requests_from_few_installs_tell_nothing() {
        let mut rng = Rng::new(3);
        assert!(
            Contrast::new(&arm(&mut rng, 5, 1000, 1.0), &arm(&mut rng, 5, 1000, 0.5))
                .mean()
                .interval
                .is_none()
        );
    }
}
