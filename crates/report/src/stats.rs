//! Order statistics.

/// Those that Google reported for QUIC (Langley et al., SIGCOMM 2017).
pub(crate) const PERCENTILES: [u8; 7] = [1, 5, 10, 50, 90, 95, 99];

/// The quantile `q` of `sorted`, between its two nearest ranks. NaN if there are no values.
///
/// Infinite values, which stand for failures, make every quantile that touches them infinite.
pub fn quantile(sorted: &[f64], q: f64) -> f64 {
    let Some(last) = sorted.len().checked_sub(1) else { return f64::NAN };
    let rank = q * last as f64;
    let (low, high) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    if low == high { low } else { low * (1.0 - rank.fract()) + high * rank.fract() }
}

/// The 10th and the 90th percentile, which every chart gives as the spread.
pub fn spread(mut values: Vec<f64>) -> [f64; 2] {
    values.sort_by(f64::total_cmp);
    [0.1, 0.9].map(|q| quantile(&values, q))
}

/// The chance, under no difference, that `new` ranks at least as far above `old` as it does.
///
/// It is the Mann-Whitney test in its normal approximation, with a continuity correction.
pub(crate) fn chance_of_rise(old: &[f64], new: &[f64]) -> f64 {
    let below = |&value: &f64| {
        (old.partition_point(|&o| o < value) + old.partition_point(|&o| o <= value)) as f64 / 2.0
    };
    let (pairs, count) = ((old.len() * new.len()) as f64, (old.len() + new.len()) as f64);
    let z = (new.iter().map(below).sum::<f64>() - pairs / 2.0 - 0.5)
        / (pairs * (count + 1.0) / 12.0).sqrt();
    // A logistic curve that is within 0.0002 of the normal tail (Bowling et al., 2009).
    1.0 / (1.0 + (0.07056 * z.powi(3) + 1.5976 * z).exp())
}

/// The evidence that a coin is biased, after `tosses` of which 0, 1, 2… up to half fell one way.
///
/// It is the logarithm of the Krichevsky-Trofimov mixture's likelihood over a fair coin's. For a fair
/// coin that ratio is a martingale, so the chance that it *ever* reaches `1 / c` is at most `c`
/// (Ville's inequality), however often one looks and whatever makes one stop.
fn evidence(tosses: usize) -> impl Iterator<Item = f64> {
    let unanimous: f64 = (1..=tosses).map(|toss| (2.0 - 1.0 / toss as f64).ln()).sum();
    (0..tosses.div_ceil(2)).scan(unanimous, move |next, few| {
        let step = ((few as f64 + 0.5) / ((tosses - few) as f64 - 0.5)).ln();
        Some(std::mem::replace(next, *next + step))
    })
}

/// Bounds on the median of whatever `sorted` was drawn from, or none if there are too few values.
///
/// The `chance` that they miss it covers every look at a growing sample together. Only ranks count,
/// so heavy tails and infinite values do no harm.
pub(crate) fn median_interval(sorted: &[f64], chance: f64) -> Option<[f64; 2]> {
    let ruled_out = evidence(sorted.len()).take_while(|&evidence| evidence >= -chance.ln()).count();
    Some([sorted[ruled_out.checked_sub(1)?], sorted[sorted.len() - ruled_out]])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_rank_last() {
        let values = [1.0, 2.0, 4.0, f64::INFINITY];
        assert_eq!([0.0, 0.5, 0.9].map(|q| quantile(&values, q)), [1.0, 3.0, f64::INFINITY]);
    }

    #[test]
    fn an_interval_takes_eight_values_and_narrows_with_more() {
        let interval =
            |count: u32| median_interval(&Vec::from_iter((1..=count).map(f64::from)), 0.02);
        let expected = [None, None, Some([1.0, 8.0]), Some([3.0, 18.0]), Some([33.0, 68.0])];
        assert_eq!([0, 7, 8, 20, 100].map(interval), expected);
    }

    /// Sums the chance of every sequence of tosses up to its first miss.
    #[test]
    fn a_look_after_every_value_misses_the_median_less_often_than_stated() {
        let (mut unmissed, mut missed) = (vec![1.0], 0.0);
        for count in 1..=1000 {
            let halves = |below: usize| unmissed.get(below).map_or(0.0, |chance| chance / 2.0);
            unmissed = (0..=count).map(|n| halves(n) + halves(n.wrapping_sub(1))).collect();
            let ranks = Vec::from_iter((0..count).map(|rank| rank as f64 + 0.5));
            let Some([low, high]) = median_interval(&ranks, 0.02) else { continue };
            for below in (0..=count).filter(|&below| !(low..high).contains(&(below as f64))) {
                missed += std::mem::take(&mut unmissed[below]);
            }
        }
        assert!((0.01..0.02).contains(&missed), "{missed}");
    }

    #[test]
    fn only_a_clear_rise_is_unlikely() {
        let old = [1.0, 2.0, 3.0, 4.0, 5.0];
        // z is 2.507 here, whose upper tail is 0.0061.
        assert!((chance_of_rise(&old, &old.map(|v| v + 10.0)) - 0.0061).abs() < 0.0003);
        assert!(chance_of_rise(&old, &old.map(|v| v + 0.5)) > 0.3);
        assert!(chance_of_rise(&old, &old) > 0.5);
    }
}
