//! Long downloads leave room for others, and keep queues and drops small.

use fulmar_link::{Policer, Rate};
use fulmar_transport::Config;

use crate::measure::{Sharing, share};
use crate::world::{Network, ms};

/// 50 packets are one bandwidth-delay product.
fn link(buffer: usize) -> Network {
    Network::new(10.0, 10.0, ms(60)).down(|link| link.buffer = buffer)
}

fn alone(network: &Network) -> Sharing {
    share(network, &[Config::default()], 0, 12)
}

#[test]
fn cubic_keeps_its_share() {
    for (buffer, least) in [(50, 3.0), (13, 2.5)] {
        for cubic in 0..2 {
            let mut configs = vec![Config::default()];
            configs.insert(cubic, Config::stock());
            let sharing = share(&link(buffer), &configs, 0, 20);
            assert!((least..=7.5).contains(&sharing.mbit[cubic]), "{buffer}: {sharing:?}");
            assert!(sharing.total() >= 8.0, "{buffer}: {sharing:?}");
        }
    }
}

#[test]
fn in_deeper_buffers_each_keeps_a_quarter_whichever_starts_first() {
    for (buffer, cubic) in [(100, 0), (100, 1), (200, 0), (200, 1)] {
        let mut configs = vec![Config::default()];
        configs.insert(cubic, Config::stock());
        let sharing = share(&link(buffer), &configs, 0, 20);
        let part = sharing.mbit[cubic] / sharing.total();
        assert!((0.25..=0.75).contains(&part), "{buffer}: {sharing:?}");
    }
}

#[test]
fn hosts_that_freeze_now_and_then_cost_neither_fairness_nor_a_short_queue() {
    for (seed, freezes) in (0..).zip([(0.5, ms(30)), (3.0, ms(10)), (5.0, ms(15))]) {
        let busy = |buffer| Network { freezes, ..link(buffer) };
        let sharing = share(&busy(13), &[Config::default(), Config::stock()], seed, 25);
        assert!(sharing.mbit[1] >= 2.5, "{freezes:?}: {sharing:?}");
        let sharing = alone(&busy(500));
        assert!(sharing.rtt_p95 <= 1.5, "{freezes:?}: {sharing:?}");
    }
}

#[test]
fn cubic_in_a_deep_buffer_does_not_starve_us() {
    let sharing = share(&link(500), &[Config::default(), Config::stock()], 0, 40);
    assert!((1.8..7.0).contains(&sharing.mbit[0]), "{sharing:?}");
}

#[test]
fn four_flows_share_evenly_and_drop_little() {
    for buffer in [13, 50, 500] {
        let sharing = share(&link(buffer), &vec![Config::default(); 4], 0, 20);
        assert!(sharing.jain() >= 0.9 && sharing.dropped <= 0.08, "{buffer}: {sharing:?}");
    }
}

#[test]
fn a_deep_buffer_stays_nearly_empty() {
    for loss in [0.0, 0.2] {
        let sharing = alone(&link(500).loss(loss));
        assert!(sharing.rtt_p95 <= 1.5 && sharing.total() >= 9.0 * (1.0 - loss), "{sharing:?}");
        assert!((sharing.radio_loss - loss).abs() <= 0.04, "{sharing:?}");
    }
}

#[test]
fn drops_at_a_shallow_buffer_are_not_taken_for_radio_loss() {
    let sharing = alone(&link(5));
    assert!(sharing.dropped <= 0.05 && sharing.total() >= 7.5, "{sharing:?}");
    assert!(sharing.radio_loss <= 0.005, "{sharing:?}");
}

#[test]
fn a_policer_is_found() {
    for burst in [15_000, 250_000] {
        let policer = Some(Policer { rate: Rate::from_mbit(10.0), burst });
        let sharing =
            alone(&Network::new(100.0, 100.0, ms(60)).down(|link| link.policer = policer));
        assert!(sharing.dropped <= 0.15 && sharing.total() >= 7.5, "{burst}: {sharing:?}");
    }
}

#[test]
fn a_policer_whose_bucket_holds_under_three_packets_is_still_used() {
    let policer = Some(Policer { rate: Rate::from_mbit(3.0), burst: 4000 });
    let sharing = alone(&Network::new(20.0, 5.0, ms(100)).down(|link| link.policer = policer));
    assert!(sharing.dropped <= 0.05 && sharing.total() >= 2.0, "{sharing:?}");
}

#[test]
fn congestion_marks_shorten_the_queue() {
    let sharing = alone(&link(500).down(|link| link.mark_after = Some(ms(4))));
    assert!(sharing.rtt_p95 <= 1.15 && sharing.total() >= 7.5, "{sharing:?}");
}
