//! How likely the repair sent so far is to fall short.

use crate::path::Loss;

/// The chance that more than `spare` of `packets` are lost.
pub(super) fn shortfall_risk(packets: usize, spare: isize, loss: Loss) -> f64 {
    // An estimate from few packets errs as much as the flight itself varies.
    let spread = loss.clustering * (1.0 + packets as f64 / loss.packets.max(packets as f64 + 1.0));
    let (n, p) = (packets as f64, loss.share);
    if spare < 0 {
        return 1.0;
    }
    // The binomial tail, at a point drawn towards the mean by as much as the real spread is wider.
    let point = n * p + (spare as f64 + 0.5 - n * p) / spread.sqrt() - 0.5;
    let (mut term, mut covered) = ((1.0 - p).powi(packets as i32), 0.0);
    for lost in (0..=packets).map(|lost| lost as f64).take_while(|lost| lost - 1.0 < point) {
        covered += term * (point - lost + 1.0).min(1.0);
        term *= (n - lost) / (lost + 1.0) * p / (1.0 - p);
    }
    if spare as usize >= packets { 0.0 } else { 1.0 - covered }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KNOWN: Loss = Loss { share: 0.2, clustering: 1.0, packets: f64::MAX };

    #[test]
    fn a_well_known_independent_loss_gives_the_binomial_tail() {
        assert!((shortfall_risk(3, 0, KNOWN) - 0.488).abs() < 1e-9);
        assert!((shortfall_risk(3, 1, KNOWN) - 0.104).abs() < 1e-9);
        assert_eq!(shortfall_risk(3, 3, KNOWN), 0.0);
        assert_eq!(shortfall_risk(3, -1, KNOWN), 1.0);
    }

    #[test]
    fn a_clean_path_has_no_risk() {
        assert_eq!(shortfall_risk(100, 0, Loss { share: 0.0, ..KNOWN }), 0.0);
    }

    #[test]
    fn bursts_and_doubt_raise_the_risk() {
        let plain = shortfall_risk(50, 15, KNOWN);
        assert!(shortfall_risk(50, 15, Loss { clustering: 4.0, ..KNOWN }) > 3.0 * plain);
        assert!(shortfall_risk(50, 15, Loss { packets: 40.0, ..KNOWN }) > 2.0 * plain);
    }
}
