//! The link does what its settings say.

use std::time::Duration;

use fulmar_link::{Burst, Capacity, Config, Fate, Link, Policer, Rate, Trace, TraceError};

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// One full packet a millisecond, 10 ms each way.
fn clean() -> Config {
    Config::new(Rate::from_mbit(12.0), ms(20))
}

/// Sends `count` numbered full packets, `gap` apart.
fn offer(config: Config, count: u32, gap: Duration) -> (Link<Vec<u8>>, Vec<Fate>) {
    let mut link = Link::new(config, 7);
    let send = |n: u32| {
        let mut packet = vec![0; 1500];
        packet[..4].copy_from_slice(&n.to_be_bytes());
        link.send(gap * n, packet)
    };
    let fates = (0..count).map(send).collect();
    (link, fates)
}

fn drain(link: &mut Link<Vec<u8>>) -> Vec<Vec<u8>> {
    std::iter::from_fn(|| link.recv(Duration::MAX)).collect()
}

/// The share lost, and the mean length of a run of losses.
fn losses(fates: &[Fate]) -> (f64, f64) {
    let runs = fates.chunk_by(|a, b| (*a == Fate::Lost) == (*b == Fate::Lost));
    let runs: Vec<_> = runs.filter(|run| run[0] == Fate::Lost).collect();
    let lost = runs.iter().map(|run| run.len()).sum::<usize>() as f64;
    (lost / fates.len() as f64, lost / runs.len() as f64)
}

#[test]
fn a_flight_leaves_at_the_rate_and_overflows_the_buffer() {
    let (mut link, fates) = offer(clean(), 52, Duration::ZERO);
    assert_eq!(fates[0], Fate::Arrives(ms(11)));
    assert_eq!(fates[49..], [Fate::Arrives(ms(60)), Fate::Overflowed, Fate::Overflowed]);
    assert_eq!(link.queue_delay(ms(20)), ms(30));
    assert!(link.recv(ms(10)).is_none());
    assert_eq!(drain(&mut link).len(), 50);
    assert_eq!((link.counters().sent_bytes, link.counters().delivered_bytes), (78_000, 75_000));
}

#[test]
fn the_default_buffer_grows_with_the_path() {
    assert_eq!(Config::new(Rate::from_mbit(5.7), ms(466)).buffer, 222);
}

#[test]
fn a_lost_packet_has_used_the_link() {
    let (_, fates) = offer(Config { loss: 0.5, ..clean() }, 50, Duration::ZERO);
    assert!(fates.contains(&Fate::Lost));
    for (n, fate) in (0..).zip(fates) {
        assert!(fate == Fate::Lost || fate == Fate::Arrives(ms(11 + n)));
    }
}

#[test]
fn bursts_change_the_runs_and_keep_the_share() {
    let cases =
        [(Burst::Independent, 1.25), (Burst::Packets(4.0), 4.0), (Burst::Time(ms(20)), 10.6)];
    for (burst, expected_run) in cases {
        let (_, fates) = offer(Config { loss: 0.2, burst, ..clean() }, 60_000, ms(2));
        let (share, run) = losses(&fates);
        assert!((share - 0.2).abs() < 0.02, "{burst:?} lost {share}");
        assert!((run / expected_run - 1.0).abs() < 0.1, "{burst:?} had runs of {run}");
    }
}

#[test]
fn no_loss_and_total_loss_are_exact() {
    for burst in [Burst::Independent, Burst::Packets(3.0), Burst::Time(ms(5))] {
        for (loss, lost) in [(0.0, 0), (1.0, 100)] {
            assert_eq!(
                offer(Config { loss, burst, ..clean() }, 100, ms(1)).0.counters().lost,
                lost
            );
        }
    }
}

#[test]
fn a_seed_replays() {
    let config = Config { loss: 0.1, jitter: ms(5), reorder: 0.1, ..clean() };
    assert_eq!(offer(config.clone(), 500, ms(1)).1, offer(config, 500, ms(1)).1);
}

#[test]
fn jitter_keeps_order_and_reordering_does_not() {
    let (mut link, fates) = offer(Config { jitter: ms(30), ..clean() }, 200, ms(1));
    assert!(matches!(fates[199], Fate::Arrives(at) if at > ms(210) && at <= ms(240)));
    assert!(drain(&mut link).is_sorted());
    let packets = drain(&mut offer(Config { reorder: 0.1, ..clean() }, 200, ms(1)).0);
    assert!(packets.len() == 200 && !packets.is_sorted());
}

#[test]
fn duplicates_and_corruption_reach_the_receiver() {
    let packets = drain(&mut offer(Config { duplicate: 1.0, corrupt: 1.0, ..clean() }, 1, ms(1)).0);
    assert_eq!(packets.len(), 2);
    assert_eq!(packets[0].iter().map(|byte| byte.count_ones()).sum::<u32>(), 1);
}

#[test]
fn a_policer_passes_its_burst_and_then_its_rate() {
    let policer = Some(Policer { rate: Rate::from_mbit(3.0), burst: 15_000 });
    let (link, _) = offer(Config { policer, ..clean() }, 1000, ms(1));
    assert_eq!(link.counters().policed, 1000 - 10 - 249);
}

#[test]
fn the_mtu_and_outages_drop() {
    assert_eq!(offer(Config { mtu: 1499, ..clean() }, 1, ms(1)).1, [Fate::TooBig]);
    let outages = vec![ms(10)..ms(30), ms(50)..ms(55)];
    assert_eq!(offer(Config { outages, ..clean() }, 100, ms(1)).0.counters().outage, 25);
}

#[test]
fn cross_traffic_takes_its_share_of_a_full_queue() {
    let config = Config { cross_traffic: Some(Rate::from_mbit(6.0)), buffer: 100_000, ..clean() };
    let (_, fates) = offer(config, 10_000, ms(1));
    assert!(matches!(fates[9_999], Fate::Arrives(at) if at > ms(14_700) && at < ms(15_300)));
}

#[test]
fn a_trace_gives_its_slots_and_starts_over() {
    let trace: Trace = "\u{feff}2\r\n2\r\n\r\n 10 \r\n".parse().unwrap();
    assert_eq!(trace.mean_rate(), Rate::from_mbit(3.6));
    let arrivals = |trace: Trace, gap| offer(Config::new(trace, ms(0)), 4, gap).1;
    let at = |times: [u64; 4]| times.map(|time| Fate::Arrives(ms(time)));
    assert_eq!(arrivals(trace.clone(), ms(0)), at([2, 2, 10, 12]));
    assert_eq!(arrivals(trace.clone(), ms(10)), at([2, 10, 20, 30]));
    assert_eq!(arrivals(trace.starting_at(ms(3)), ms(0)), at([7, 9, 9, 17]));
}

#[test]
fn small_packets_share_a_slot() {
    let trace: Trace = "5".parse().unwrap();
    let mut link = Link::new(Config::new(Capacity::Trace(trace), ms(0)), 0);
    let fates: Vec<_> = (0..4).map(|_| link.send(ms(0), vec![0; 500])).collect();
    assert_eq!(fates, [5, 5, 5, 10].map(|time| Fate::Arrives(ms(time))));
}

#[test]
fn a_bad_trace_names_its_line() {
    let error = |text: &str| text.parse::<Trace>().unwrap_err();
    assert_eq!(error("1\n\n9\n4\n"), TraceError::Backwards(4, 4, 9));
    assert_eq!(error("1\n2.5\n"), TraceError::NotATime(2, "2.5".into()));
    assert_eq!(error("0\n0\n"), TraceError::Empty);
}
