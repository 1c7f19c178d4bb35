//! The link does what its settings say.

use std::time::Duration;

use fulmar_link::{
    Burst, Capacity, CoDel, Config, Fate, Link, Packet, Policer, Rate, Trace, TraceError, Wave,
    draw, floor,
};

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
fn a_change_keeps_the_order_and_frees_what_a_stall_held() {
    let stalls = Vec::from_iter(Some(ms(2)..Duration::from_secs(3600)));
    let (mut link, _) = offer(Config { stalls, ..clean() }, 4, Duration::ZERO);
    link.change(ms(5), Config::new(Rate::from_mbit(1.2), Duration::ZERO));
    link.send(Duration::ZERO, vec![4; 1500]);
    let next = || Some((link.next_arrival()?, link.recv(Duration::MAX)?[3]));
    let arrivals = Vec::from_iter(std::iter::from_fn(next));
    assert_eq!(arrivals, [(ms(6), 0), (ms(7), 1), (ms(10), 2), (ms(20), 3), (ms(30), 4)]);
    assert_eq!((link.counters().sent, link.counters().delivered), (5, 5));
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

fn arrivals(fates: &[Fate]) -> Vec<Duration> {
    let arrival = |fate: &Fate| if let Fate::Arrives(at) = fate { Some(*at) } else { None };
    fates.iter().filter_map(arrival).collect()
}

#[test]
fn a_retry_holds_up_the_packets_behind_it() {
    let (link, fates) = offer(Config { retry: 0.02, ..clean() }, 5000, ms(1));
    let times = arrivals(&fates);
    let late: Vec<_> = (0..).zip(&times).map(|(n, &at)| (at - ms(11 + n)).as_millis()).collect();
    assert!(times.len() == 5000 && times.is_sorted());
    assert!(late.windows(2).all(|pair| pair[1] == 8 || pair[1] == pair[0].saturating_sub(1)));
    assert_eq!(late.iter().filter(|&&late| late == 8).count() as u64, link.counters().retried);
    assert!((75..125).contains(&link.counters().retried));
}

#[test]
fn batches_are_released_together_and_cost_no_capacity() {
    let times = arrivals(&offer(Config { batch: ms(25), ..clean() }, 200, ms(1)).1);
    let batches: Vec<_> = times.chunk_by(|a, b| a == b).collect();
    assert!(batches.windows(2).all(|pair| pair[1][0] - pair[0][0] == ms(25)));
    assert!(batches[1..batches.len() - 1].iter().all(|batch| batch.len() == 25));
    assert!((0..).zip(times).all(|(n, at)| (ms(11 + n)..ms(36 + n)).contains(&at)));
}

#[test]
fn a_step_in_rate_applies_to_what_is_queued() {
    let rate_steps = vec![(ms(12), Rate::from_mbit(6.0)), (ms(2), Rate::from_mbit(1.2))];
    let (_, fates) = offer(Config { rate_steps, ..clean() }, 4, ms(0));
    assert_eq!(arrivals(&fates), [11, 12, 22, 24].map(ms));
}

#[test]
fn a_step_in_delay_keeps_order() {
    let delay_steps = vec![(ms(10), ms(50)), (ms(20), ms(5))];
    let (_, fates) = offer(Config { delay_steps, ..clean() }, 8, ms(10));
    assert_eq!(arrivals(&fates), [11, 61, 61, 61, 61, 61, 66, 76].map(ms));
}

#[test]
fn a_step_in_mtu_drops_from_its_time() {
    let (_, fates) = offer(Config { mtu_steps: vec![(ms(1), 1280)], ..clean() }, 2, ms(1));
    assert_eq!(fates, [Fate::Arrives(ms(11)), Fate::TooBig]);
}

#[test]
fn a_stall_queues_on_every_kind_of_capacity() {
    let trace = Capacity::Trace("1".parse().unwrap());
    let cases = [
        (clean().capacity, [1, 2, 41, 42]),
        (trace, [1, 40, 41, 42]),
        (Capacity::Unlimited, [0, 1, 40, 40]),
    ];
    for (capacity, expected) in cases {
        let stalls = vec![ms(20)..ms(40), ms(2)..ms(30)];
        let (_, fates) = offer(Config { stalls, ..Config::new(capacity, ms(0)) }, 4, ms(1));
        assert_eq!(arrivals(&fates), expected.map(ms));
    }
}

#[test]
fn codel_drops_ever_faster_while_the_queue_stands() {
    let config = Config { codel: Some(CoDel::default()), buffer: 1000, ..clean() };
    assert_eq!(offer(config.clone(), 100, ms(0)).0.counters().overflowed, 0);
    let (_, fates) = offer(config, 400, ms(0));
    let drops = (0..400).filter(|&n| fates[n] == Fate::Overflowed);
    let times: Vec<_> = drops.enumerate().map(|(earlier, n)| n - earlier).collect();
    // 5 ms, then 100 ms, then 100 ms over the roots of 1, 2, 3 and 4.
    assert_eq!(times, [105, 205, 276, 334, 384]);
}

#[test]
fn codel_marks_what_can_be_marked_if_asked() {
    #[derive(Clone)]
    struct Capable(bool);
    impl Packet for Capable {
        fn wire_len(&self) -> usize {
            1500
        }
        fn bytes_mut(&mut self) -> &mut [u8] {
            &mut []
        }
        fn mark_congested(&mut self) -> bool {
            self.0
        }
    }
    for (mark, capable, expected) in
        [(true, true, (5, 0)), (true, false, (0, 5)), (false, true, (0, 5))]
    {
        let codel = Some(CoDel { mark, ..CoDel::default() });
        let mut link = Link::new(Config { codel, buffer: 1000, ..clean() }, 0);
        for _ in 0..400 {
            link.send(ms(0), Capable(capable));
        }
        assert_eq!((link.counters().marked, link.counters().overflowed), expected);
    }
}

#[test]
fn the_floor_walks_loss_steps_stalls_traces_and_policers() {
    let two_waves = |down: Config| floor(&down, &clean(), [Wave { up: 0, down: 150_000 }; 2]);
    assert_eq!(two_waves(clean()), Some(ms(3 * 20 + 200)));
    assert_eq!(two_waves(Config { loss: 0.5, ..clean() }), Some(ms(460)));
    assert_eq!(two_waves(Config { loss: 1.0, ..clean() }), None);
    assert_eq!(two_waves(Config { stalls: vec![ms(50)..ms(550)], ..clean() }), Some(ms(760)));
    let rate_steps = vec![(ms(200), Rate::from_mbit(6.0))];
    assert_eq!(two_waves(Config { rate_steps, ..clean() }), Some(ms(310)));
    assert_eq!(two_waves(Config { delay_steps: vec![(ms(99), ms(30))], ..clean() }), Some(ms(300)));
    // The handshake leaves at 50 ms, and the waves take the slots from 100 and from 5,100 ms.
    let trace: Trace = "50".parse().unwrap();
    assert_eq!(two_waves(Config::new(trace, ms(20))), Some(ms(10_060)));
    // The bucket saves 300 ms once, and refills during the round trip between the waves.
    let policer = Some(Policer { rate: Rate::from_mbit(1.2), burst: 45_000 });
    assert_eq!(two_waves(Config { policer, ..clean() }), Some(ms(40 + 2000 - 300)));
    assert_eq!(floor(&clean(), &clean(), [Wave { up: 15_000, down: 0 }]), Some(ms(50)));
}

#[test]
fn no_flight_beats_the_floor_of_a_drawn_network() {
    for seed in 0..100 {
        let (down, up) = draw(seed, 0.0);
        let open = |config| Config { buffer: 1000, codel: None, mtu_steps: Vec::new(), ..config };
        let (down, up) = (Config { policer: None, ..open(down) }, open(up));
        let least = floor(&down, &up, [Wave { up: 0, down: 750_000 }]).unwrap();
        let mut links = [up, down].map(|config| Link::new(config, seed));
        let mut now = Duration::ZERO;
        for (way, count, size) in [(0, 1, 40), (1, 1, 40), (0, 1, 40), (1, 500, 1500)] {
            let fates: Vec<_> = (0..count).map(|_| links[way].send(now, vec![0; size])).collect();
            now = arrivals(&fates).into_iter().max().unwrap();
        }
        assert!(now >= least, "seed {seed}: {now:?} against {least:?}");
    }
}

#[test]
fn drawn_networks_replay_and_have_every_feature_in_each_direction() {
    let features = |config: &Config| {
        [
            matches!(config.capacity, Capacity::Trace(_)),
            config.loss > 0.0,
            matches!(config.burst, Burst::Time(_)),
            config.retry > 0.0,
            config.reorder > 0.0,
            !config.batch.is_zero(),
            !config.jitter.is_zero(),
            !config.rate_steps.is_empty(),
            !config.delay_steps.is_empty(),
            !config.mtu_steps.is_empty(),
            !config.stalls.is_empty(),
            config.codel.is_some(),
            config.policer.is_some(),
        ]
    };
    let (downs, ups): (Vec<_>, Vec<_>) = (0..200).map(|seed| draw(seed, 0.2)).unzip();
    assert_eq!(offer(draw(9, 0.2).0, 500, ms(1)).1, offer(downs[9].clone(), 500, ms(1)).1);
    for configs in [downs, ups] {
        for feature in 0..features(&clean()).len() {
            let count = configs.iter().filter(|config| features(config)[feature]).count();
            assert!((3..140).contains(&count), "feature {feature} is on {count}");
        }
    }
}
