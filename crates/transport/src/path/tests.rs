//! Each estimator alone, fed by hand.

use std::time::{Duration, Instant};

use fulmar_link::Rng;

use super::alarm::Alarm;
use super::delivery::Delivery;
use super::radio::{Excuse, MAX_RADIO_LOSS, Radio};
use super::stalls::Stalls;
use super::tally::Tally;
use super::{Inbound, Packet, Rtt, SendLog};
use crate::controller::Limit;
use crate::frame::AckFrame;
use crate::packet::Space;
use crate::rate::Rate;

/// A packet each millisecond.
const LINK: Rate = Rate::from_bytes_per_second(1_000_000);

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn packet(number: u64, sent: Instant) -> Packet {
    Packet {
        number,
        sent,
        size: 1000,
        offset: (number + 1) * 1000,
        pace: LINK * 10.0,
        limit: Limit::Pacer,
        follows: false,
        telling: true,
        resent: None,
    }
}

/// Samples a packet every 10 ms for `seconds`, each with the round trip that its number gives.
fn time(rtt: &mut Rtt, start: Instant, seconds: u64, of: impl Fn(u64) -> Duration) -> Instant {
    for number in 0..seconds * 100 {
        let now = start + ms(number * 10);
        rtt.sample(now, &packet(number, now - of(number)), Duration::ZERO, None);
    }
    start + ms(seconds * 1000)
}

#[test]
fn a_longer_route_passes_for_a_queue_until_the_floor_expires() {
    let start = Instant::now() + ms(1000);
    let mut rtt = Rtt::new(start, ms(100));
    let queued = |rtt: &Rtt| rtt.present() > rtt.unqueued(ms(1));
    let now = time(&mut rtt, start, 1, |_| ms(40));
    assert!(!queued(&rtt));
    let now = time(&mut rtt, now, 10, |_| ms(90));
    assert!(rtt.min() == ms(40) && queued(&rtt));
    time(&mut rtt, now, 10, |_| ms(90));
    assert!(rtt.min() == ms(90) && !queued(&rtt));
}

#[test]
fn jitter_does_not_raise_the_standing_round_trip() {
    let start = Instant::now() + ms(1000);
    let mut rtt = Rtt::new(start, ms(100));
    time(&mut rtt, start, 1, |number| ms(60 + number % 5 * 10));
    assert_eq!(rtt.standing(), ms(60));
    assert!(rtt.smoothed() > ms(75));
}

#[test]
fn a_peers_delay_is_taken_off_but_never_below_the_floor() {
    let start = Instant::now();
    let mut rtt = Rtt::new(start, ms(100));
    let mut sample =
        |elapsed, delay| rtt.sample(start + ms(elapsed), &packet(0, start), ms(delay), None);
    assert_eq!([sample(50, 0), sample(80, 20), sample(90, 80)], [ms(50), ms(60), ms(50)]);
}

/// The usual stall and the longest, after 4 s of a packet every `gap` milliseconds.
fn stalls(gap: f64, arrival: impl Fn(u64, f64) -> f64) -> (u128, u128, u128) {
    let (start, mut stalls) = (Instant::now(), Stalls::default());
    let at = |milliseconds: f64| start + Duration::from_secs_f64(milliseconds / 1e3);
    for number in 0..(4000.0 / gap) as u64 {
        let sent = number as f64 * gap;
        let now = at(40.0 + arrival(number, sent));
        stalls.sample(now, &packet(number, at(sent)), now - at(sent), LINK);
    }
    (stalls.usual().as_millis(), stalls.longest().as_millis(), stalls.frequent().as_millis())
}

#[test]
fn a_link_that_delivers_in_batches_stalls_for_a_batch() {
    let (usual, _, frequent) = stalls(2.0, |_, sent| (sent / 25.0).ceil() * 25.0);
    assert!((20..=25).contains(&usual) && (20..=25).contains(&frequent), "{usual} {frequent}");
}

#[test]
fn our_own_queue_is_no_stall_and_a_rare_freeze_is_not_a_usual_one() {
    assert_eq!(stalls(0.5, |number, _| number as f64), (0, 0, 0));
    let (usual, longest, frequent) =
        stalls(2.0, |_, sent| if sent > 3800.0 { sent.max(3825.0) } else { sent });
    assert!(usual <= 5 && longest >= 18 && frequent <= 1, "{usual} {longest} {frequent}");
}

/// A flight of 30 packets that leaves at ten times the link's rate, `start` after the clock began.
fn flight(delivery: &mut Delivery, start: Instant, first: u64, spacing: Duration, each: u64) {
    for index in 0..30 {
        let acked = start + ms(100) + spacing * index;
        delivery.count(acked, each, ms(100));
        delivery.sample(
            &packet(first + u64::from(index), start + ms(1) / 10 * index),
            acked,
            ms(100),
            Duration::ZERO,
        );
    }
}

#[test]
fn one_short_flight_shows_the_rate_and_a_pause_does_not_lower_it() {
    let (start, mut delivery) = (Instant::now(), Delivery::default());
    flight(&mut delivery, start, 0, ms(1), 1000);
    flight(&mut delivery, start + ms(500), 30, ms(1), 1000);
    let rates = delivery.rates().unwrap();
    assert_eq!((rates.carried(), rates.spread), (LINK, true));
    delivery.count(start + ms(2000), 1000, ms(100));
    assert!(delivery.rates().is_none() && delivery.fastest() == Some(LINK));
}

#[test]
fn bunched_acks_show_no_more_than_the_rate_of_sending() {
    let mut delivery = Delivery::default();
    flight(&mut delivery, Instant::now(), 0, Duration::ZERO, 1000);
    let rates = delivery.rates().unwrap();
    assert_eq!((rates.carried(), rates.spread), (LINK * 10.0, false));
}

#[test]
fn lost_bytes_count_as_carried_only_as_far_as_a_radio_could_lose_them() {
    let carried = |each| {
        let mut delivery = Delivery::default();
        flight(&mut delivery, Instant::now(), 0, ms(1), each);
        delivery.rates().unwrap().carried()
    };
    assert_eq!(carried(800), LINK);
    assert!(carried(200) < LINK * 0.32);
}

/// What is blamed on the radio after 2,000 trains of two, where `lose` says which of a train go.
fn blamed(queued: bool, inbound: f64, mut lose: impl FnMut(&mut Rng) -> [bool; 2]) -> f64 {
    let (now, mut rng, mut run) = (Instant::now(), Rng::new(1), 0);
    let mut radio = Radio::new(now);
    radio.on_rtt(now + ms(100), queued, ms(40)..ms(43));
    for _ in 0..2000 {
        for (follows, lost) in [false, true].into_iter().zip(lose(&mut rng)) {
            if !lost {
                radio.count(run, follows);
            }
            run = if lost { run + 1 } else { 0 };
        }
    }
    radio.called = true;
    radio.on_round(now, Tally { packets: 1000.0, lost: inbound * 1e3, runs: inbound * 1e3 });
    radio.estimate().share
}

#[test]
fn loss_that_takes_any_packet_is_the_radios_up_to_a_limit() {
    for share in [0.0, 0.02, 0.2, 0.6] {
        let blamed = blamed(false, 0.0, |rng| [rng.chance(share), rng.chance(share)]);
        assert!((blamed - share.min(MAX_RADIO_LOSS)).abs() <= 0.02, "{share}: {blamed}");
    }
}

#[test]
fn loss_that_takes_the_ends_of_trains_is_not_the_radios() {
    assert_eq!(blamed(false, 0.0, |rng| [false, rng.chance(0.5)]), 0.0);
}

#[test]
fn loss_behind_a_queue_is_the_radios_only_if_the_other_direction_has_it_too() {
    let lose = |rng: &mut Rng| [rng.chance(0.1), rng.chance(0.1)];
    assert_eq!(blamed(true, 0.0, lose), 0.0);
    assert!(blamed(true, 0.1, lose) >= 0.08);
}

const QUIET: Tally = Tally { packets: 1000.0, lost: 0.0, runs: 0.0 };

/// A radio that has lost a tenth of its packets, one way, at a round trip of 90 ms and no queue.
fn excused(now: Instant) -> Radio {
    let mut radio = Radio::new(now);
    radio.on_rtt(now, false, ms(90)..ms(93));
    (0..1000).for_each(|index| radio.count(u32::from(index % 10 == 0), true));
    radio.on_round(now, QUIET);
    assert!(radio.excuse(true).runs > 0.09);
    radio
}

#[test]
fn an_excuse_lapses_unless_it_is_seen_again() {
    let now = Instant::now();
    let mut radio = excused(now);
    radio.on_round(now + Duration::from_secs(180), QUIET);
    assert!(radio.excuse(true).runs < 0.01);
}

#[test]
fn an_excuse_is_void_once_its_floor_proves_to_be_a_queue() {
    let now = Instant::now();
    let mut radio = excused(now);
    radio.on_rtt(now, false, ms(88)..ms(91));
    assert!(radio.excuse(true).runs > 0.09);
    radio.on_rtt(now, false, ms(60)..ms(63));
    assert_eq!(radio.excuse(true).runs, 0.0);
}

/// How often congestion is called in 10,000 packets, where `excused` of them may be lost.
fn calls(excused: f64, pressing: bool, mut lose: impl FnMut(u32) -> bool) -> usize {
    let runs = excused / (1.0 - excused);
    let (excuse, mut alarm, mut run) =
        (Excuse { runs, benefit: runs, length: 1.0 + runs }, Alarm::default(), 0);
    let called = (0..10_000).filter(|index| {
        let lost = lose(*index);
        alarm.observe(!lost, run, pressing, excuse);
        run = if lost { run + 1 } else { 0 };
        lost && alarm.calls(50)
    });
    called.count()
}

#[test]
fn the_alarm_sleeps_through_excused_loss_and_wakes_at_more() {
    let mut rng = Rng::new(2);
    assert!(calls(0.1, false, |_| rng.chance(0.1)) <= 1);
    assert!(calls(0.2, true, |_| rng.chance(0.2)) <= 1);
    assert!(calls(0.1, false, |_| rng.chance(0.3)) >= 100);
    assert_eq!(calls(0.0001, true, |index| index == 5000), 1);
}

#[test]
fn a_long_run_is_a_fade_unless_we_were_pressing() {
    let fade = |index| (5000..5020).contains(&index);
    assert_eq!((calls(0.01, false, fade), calls(0.01, true, fade)), (0, 1));
}

#[test]
fn inbound_loss_leaves_out_late_packets_and_skipped_numbers() {
    let share = |numbers: &mut dyn Iterator<Item = u64>| {
        let mut inbound = Inbound::default();
        numbers.for_each(|number| _ = inbound.on_packet(number));
        inbound.share()
    };
    assert_eq!(share(&mut (1000..1500).map(|number| number ^ u64::from(number > 1001))), 0.0);
    assert_eq!(share(&mut (0..200).filter(|number| ![20, 100].contains(number))), 0.0);
    let tenth = share(&mut (0..5000).filter(|number| number % 10 != 5));
    assert!((tenth - 0.1).abs() < 0.01, "{tenth}");
}

#[test]
fn one_gap_counts_at_once_if_it_left_a_hole_in_a_stream() {
    for (skipped, share) in [(true, 0.0), (false, 0.01)] {
        let mut inbound = Inbound::default();
        for number in (1..=100).filter(|&number| number != 50) {
            // Five streams take turns.
            let turn = number - 1 - u64::from(skipped && number > 50);
            inbound.on_packet(number);
            inbound.on_piece((turn % 5 * 4, turn / 5 * 1000, turn / 5 * 1000 + 1000));
        }
        assert_eq!((inbound.share(), inbound.proven_share()), (0.0, share));
    }
}

/// Sends ten packets a millisecond apart, acknowledges all but the third, and returns the lost.
fn overtake(log: &mut SendLog, start: Instant, first: u64) -> Vec<u64> {
    for index in 0..10 {
        log.depart(start + ms(index), 1000);
        log.record(Space::Data, packet(first + index, start + ms(index)));
    }
    log.acknowledge(Space::Data, &ack(vec![first + 3..=first + 9, first..=first + 1]));
    let verdicts = std::iter::from_fn(|| log.next_verdict(Space::Data, start + ms(50), ms(50)));
    verdicts.filter(|(_, arrived)| !arrived).map(|(packet, _)| packet.number).collect()
}

fn ack(ranges: Vec<std::ops::RangeInclusive<u64>>) -> AckFrame {
    AckFrame { ranges, delay: 0, marks: 0 }
}

#[test]
fn a_loss_frees_its_room_and_one_that_turns_up_teaches_patience() {
    let (start, mut log) = (Instant::now(), SendLog::default());
    assert_eq!((overtake(&mut log, start, 0), log.in_flight()), (vec![2], 0));
    log.learn_reordering(Space::Data, &ack(vec![0..=9]), ms(40));
    assert!(overtake(&mut log, start + ms(100), 10).is_empty());
}
