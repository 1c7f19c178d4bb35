//! Order statistics.

/// Those that Google reported for QUIC (Langley et al., SIGCOMM 2017).
pub(crate) const PERCENTILES: [u8; 7] = [1, 5, 10, 50, 90, 95, 99];

/// The quantile `q` of `sorted`, between its two nearest ranks. NaN if there are no values.
///
/// Infinite values, which stand for failures, make every quantile that touches them infinite.
pub(crate) fn quantile(sorted: &[f64], q: f64) -> f64 {
    let Some(last) = sorted.len().checked_sub(1) else { return f64::NAN };
    let rank = q * last as f64;
    let (low, high) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    if low == high { low } else { low * (1.0 - rank.fract()) + high * rank.fract() }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_rank_last() {
        let values = [1.0, 2.0, 4.0, f64::INFINITY];
        assert_eq!([0.0, 0.5, 0.9].map(|q| quantile(&values, q)), [1.0, 3.0, f64::INFINITY]);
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
