//! Tables for tuning, which assert nothing: `cargo test -p fulmar-transport -- --ignored --nocapture`.

use fulmar_link::{Burst, Policer, Rate};
use fulmar_transport::Config;

use crate::app::*;
use crate::measure::*;
use crate::world::*;

#[test]
#[ignore]
fn named() {
    for (name, workload) in [("gallery", GALLERY), ("feed", FEED)] {
        let mut logs = 0.0;
        for network in surveyed() {
            print!("{name:8}");
            for loss in LOSSES {
                let c = cell(&network.clone().loss(loss), &Config::default(), workload, 15);
                logs += c.median.ln();
                print!(
                    " | {:.3} {:.2} b{:.2}",
                    c.median,
                    c.p90,
                    c.bytes / ((1.12 + 2.5 * loss) / (1.0 - loss))
                );
            }
            println!();
        }
        println!("mean {:.3}", (logs / 18.0).exp());
    }
    for burst in [Burst::Packets(3.0), Burst::Time(ms(30))] {
        for network in surveyed() {
            for loss in [0.05, 0.2] {
                let c = cell(
                    &network.clone().loss(loss).both(|l| l.burst = burst),
                    &Config::default(),
                    GALLERY,
                    15,
                );
                print!(" | {:.3} {:.2} b{:.2}", c.median, c.p90, c.bytes);
            }
        }
        println!(" {burst:?}");
    }
    let up = Workload { requests: 1, parallel: 1, up: 2_000_000, down: 100 };
    for network in surveyed() {
        print!(" upload {:.2}", cell(&network.loss(0.1), &Config::default(), up, 5).median);
    }
    for mbit in [100.0, 500.0] {
        for w in [GALLERY, FEED, download(10_000_000)] {
            let n = Network::new(mbit, mbit, ms(5));
            print!(
                " fast {:.2}/{:.2}",
                cell(&n, &Config::default(), w, 1).median,
                cell(&n, &Config::stock(), w, 1).median
            );
        }
    }
    println!();
}

#[test]
#[ignore]
fn drawn_networks() {
    let mut all: Vec<_> = (0..200)
        .map(|seed| (cell(&drawn(seed, 0.2), &Config::default(), GALLERY, 3), seed))
        .collect();
    all.sort_by(|a, b| b.0.median.total_cmp(&a.0.median));
    for (c, seed) in &all[..14] {
        let n = drawn(*seed, 0.2);
        println!(
            "{seed} {:.2} b{:.2} {:.1}M {:?} buf {} loss {:.2} {:?}",
            c.median,
            c.bytes,
            n.down.capacity.mean_rate().unwrap().bits_per_second() as f64 / 1e6,
            n.rtt(),
            n.down.buffer,
            n.down.loss,
            n.down.burst
        );
    }
    let t: Vec<_> = all.iter().map(|c| c.0.median).collect();
    println!(
        "drawn p50 {:.3} p90 {:.3} p95 {:.3} within {}",
        quantile(t.clone(), 0.5),
        quantile(t.clone(), 0.9),
        quantile(t.clone(), 0.95),
        t.iter().filter(|t| **t <= 1.6).count()
    );
}

#[test]
#[ignore]
fn sharing() {
    let (f, c) = (Config::default, Config::stock);
    let link = |buffer| Network::new(10.0, 10.0, ms(60)).down(|l| l.buffer = buffer);
    let policed = |burst| {
        Network::new(100.0, 100.0, ms(60))
            .down(|l| l.policer = Some(Policer { rate: Rate::from_mbit(10.0), burst }))
    };
    let cases = [
        ("cubic 1bdp", link(50), vec![f(), c()]),
        ("cubic first", link(50), vec![c(), f()]),
        ("cubic 1/4", link(13), vec![f(), c()]),
        ("cubic 5bdp", link(250), vec![c(), f()]),
        ("four", link(50), vec![f(), f(), f(), f()]),
        ("four deep", link(500), vec![f(), f(), f(), f()]),
        ("four 1/4", link(13), vec![f(), f(), f(), f()]),
        ("four 5%", link(50).loss(0.05), vec![f(), f(), f(), f()]),
        ("deep", link(500), vec![f()]),
        ("deep 20%", link(500).loss(0.2), vec![f()]),
        ("jitter", link(500).both(|l| l.jitter = ms(20)), vec![f()]),
        ("5 packets", link(5), vec![f()]),
        ("5 pk 10%", link(5).loss(0.1), vec![f()]),
        ("policer", policed(15_000), vec![f()]),
        ("policer big", policed(250_000), vec![f()]),
        ("policer 10%", policed(15_000).loss(0.1), vec![f()]),
    ];
    for (name, network, configs) in cases {
        print!("{name:12}");
        for seed in 0..2 {
            let s = share(&network, &configs, seed, 20);
            print!(
                " | {:.1?} j{:.2} drop {:.3} rtt {:.2} radio {:.3}",
                s.mbit,
                s.jain(),
                s.dropped,
                s.rtt_p95,
                s.radio_loss
            );
        }
        println!();
    }
}
