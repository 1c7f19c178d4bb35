//! Speed, delay and bytes on recorded and generated radios, with deep buffers and no added loss.

use std::path::Path;
use std::time::Duration;

use fulmar_link::{Radio, Rate, Trace, Wave};
use fulmar_transport::{Config, Congestion};

use crate::app::{ENDLESS, FEED, GALLERY, Workload, download};
use crate::measure::{geometric_mean, quantile, share};
use crate::world::{Network, World, ms};

const SEGMENTS: Workload = Workload { requests: 4, down: 600_000, ..GALLERY };
const UPLOAD: Workload = Workload { up: 600_000, ..download(100) };

fn network([down, up]: [Trace; 2]) -> Network {
    Network::of(fulmar_link::Config::new(down, ms(70)), fulmar_link::Config::new(up, ms(70)))
}

/// Radios of 2 to 16 Mbit/s, with half of that upwards.
fn generated() -> impl Iterator<Item = Network> {
    (0..8).map(|seed| {
        let mbit = f64::from(2 << (seed % 4));
        let trace = |mbit| Radio::new(Rate::from_mbit(mbit)).trace(Duration::from_secs(60), seed);
        network([mbit, mbit / 2.0].map(trace)).both(|link| link.buffer = 1000)
    })
}

/// The time that a load takes, and the bytes sent both ways.
fn load(network: &Network, config: &Config, workload: Workload) -> (Duration, f64) {
    let mut world = World::start(network, 0, config, workload);
    (world.finish(), (world.down.counters().sent_bytes + world.up.counters().sent_bytes) as f64)
}

#[test]
fn loads_are_near_the_floor_for_no_more_bytes_than_stock_quic_sends() {
    let (mut times, mut bytes) = (Vec::new(), Vec::new());
    for network in generated() {
        for workload in [GALLERY, FEED, SEGMENTS, UPLOAD] {
            let floor = network.floor(workload);
            let [ours, stock] = [Config::default(), Config::stock()]
                .map(|config| load(&network, &config, workload));
            times.push(ours.0.div_duration_f64(floor));
            bytes.push(ours.1 / stock.1);
        }
    }
    assert!(geometric_mean(&times) <= 1.1, "{times:.2?}");
    assert!(geometric_mean(&bytes) <= 1.05, "{bytes:.2?}");
}

#[test]
fn small_calls_cost_no_more_bytes_than_with_stock_quic() {
    let calls = |requests| Workload { requests, parallel: 1, up: 300, down: 2000, tunnel: false };
    let ratio = |network: Network| {
        let [ours, stock] = [Config::default(), Config::stock()].map(|config| {
            load(&network, &config, calls(100)).1 - load(&network, &config, calls(1)).1
        });
        ours / stock
    };
    let ratios: Vec<_> = generated().map(ratio).collect();
    assert!(geometric_mean(&ratios) <= 1.05, "{ratios:.2?}");
}

/// The engine's BBR, which draws on the system's randomness, queues about 115 ms here.
#[test]
fn a_long_download_uses_the_link_behind_a_short_queue() {
    let (mut used, mut delays) = (Vec::new(), Vec::new());
    for network in generated() {
        let mut world = World::start(&network, 0, &Config::default(), ENDLESS);
        let samples = (0..400).map(|_| {
            world.run_for(ms(50));
            world.down.queue_delay(world.now).as_secs_f64()
        });
        delays.push(quantile(samples.collect(), 0.5));
        let wave = Wave { up: 0, down: world.down.counters().delivered_bytes };
        let least = fulmar_link::floor(&network.down, &network.up, [wave]).unwrap();
        used.push(least.div_duration_f64(world.now));
    }
    assert!(geometric_mean(&used) >= 0.9, "{used:.2?}");
    assert!(geometric_mean(&delays) <= 0.0575, "{delays:.3?}");
}

#[test]
fn a_cellular_link_is_used_as_well_as_bbr_uses_it() {
    let Some(data) = std::env::var_os("FULMAR_TEST_DATA") else {
        assert!(std::env::var_os("CI").is_none(), "FULMAR_TEST_DATA is not set");
        return println!("skipped a_cellular_link_is_used_as_well_as_bbr_uses_it: no traces");
    };
    for name in ["ATT-LTE-driving-2016", "Verizon-LTE-short"] {
        let network = network(["down", "up"].map(|end| {
            let path = Path::new(&data).join(format!("traces/{name}.{end}"));
            std::fs::read_to_string(path).unwrap().parse().unwrap()
        }));
        let rate = |config| share(&network, &[config], 0, 60).total();
        assert!(
            rate(Config::default()) >= 0.9 * rate(Config::stock().controller(Congestion::Bbr)),
            "{name}"
        );
    }
}
