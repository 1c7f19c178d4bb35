//! The controller's behaviour, as snapshots: one endless flow over a link, with no QUIC around it.
//!
//! After a change, run these with `UPDATE_EXPECT=1` and read the diff.

use std::fmt::Write;
use std::time::{Duration, Instant};

use expect_test::expect_file;
use fulmar_link::{self as link, CoDel, Config, Link, Policer};

use super::feedback::PACKET;
use super::{Controller, Goodput, Limit};
use crate::config::PathHint;
use crate::frame::AckFrame;
use crate::packet::Space;
use crate::path::{Inbound, Packet, Path};

const SIZE: u64 = PACKET as u64;
const TICK: Duration = Duration::from_micros(250);

#[derive(Clone)]
struct Numbered(u64);

impl link::Packet for Numbered {
    fn wire_len(&self) -> usize {
        SIZE as usize
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut []
    }
}

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Runs 8 s over 10 Mbit/s and 60 ms, which hold 54 packets. Packets leave in pairs, and an
/// arrival is its own ACK.
fn snapshot(name: &str, change: impl FnOnce(&mut Config)) {
    let mut config = Config::new(link::Rate::from_mbit(10.0), ms(60));
    (config.delay, config.buffer) = (ms(60), 500);
    change(&mut config);
    let (start, mut link) = (Instant::now(), Link::new(config, 1));
    let mut path = Path::new(start, &PathHint::default());
    let mut goodput = Goodput::new(start, ms(60), None, 48_000);
    let mut inbound = Inbound::default();
    (0..1000).for_each(|number| _ = inbound.on_packet(number));
    let (mut number, mut due, mut last_sent, mut calls) = (0, start, start, 0);
    let mut table = String::from("   ms window  rtt radio calls arrived dropped\n");
    for time in (0..=32_000).map(|tick| TICK * tick) {
        let now = start + time;
        while let Some(Numbered(arrived)) = link.recv(time) {
            let ack = AckFrame { ranges: vec![arrived..=arrived], delay: 0, marks: 0 };
            if let Some(feedback) = path.on_ack(now, Space::Data, &ack, ms(0), &inbound) {
                calls += u32::from(feedback.congested);
                goodput.on_feedback(&feedback);
            }
        }
        let room = path.log.in_flight() + SIZE <= goodput.window();
        if now >= due && (room || now > last_sent + path.rtt.patience()) {
            let pace = goodput.pacing_rate();
            for follows in [false, true] {
                let (sent, size, offset) = (now, SIZE, path.log.depart(now, SIZE));
                let (limit, telling, resent) = (Limit::Window, true, None);
                let packet =
                    Packet { number, sent, size, offset, pace, limit, follows, telling, resent };
                path.log.record(Space::Data, packet);
                link.send(time, Numbered(number));
                number += 1;
            }
            (due, last_sent) = (due.max(now - TICK) + pace.time_for(2 * SIZE), now);
        }
        if time.as_micros() % if time < ms(500) { 100_000 } else { 500_000 } == 0 {
            let counters = link.counters();
            writeln!(
                table,
                "{:5} {:6} {:4} {:5.2} {calls:5} {:7} {:7}",
                time.as_millis(),
                goodput.window() / SIZE,
                path.rtt.smoothed().as_millis(),
                path.loss.estimate().share,
                counters.delivered,
                counters.overflowed + counters.policed,
            )
            .unwrap();
        }
    }
    expect_file![format!("snapshots/{name}.txt")].assert_eq(&table);
}

#[test]
fn in_a_deep_buffer() {
    snapshot("deep", |_| ());
}

#[test]
fn in_a_shallow_buffer() {
    snapshot("shallow", |link| link.buffer = 8);
}

#[test]
fn under_radio_loss() {
    snapshot("lossy", |link| link.loss = 0.15);
}

#[test]
fn behind_a_policer() {
    let policer = Policer { rate: link::Rate::from_mbit(3.0), burst: 100_000 };
    snapshot("policer", |link| link.policer = Some(policer));
}

#[test]
fn behind_a_managed_queue() {
    snapshot("codel", |link| link.codel = Some(CoDel::default()));
}

#[test]
fn when_the_rate_falls_tenfold_and_recovers() {
    let steps = [(ms(1000), 1.0), (ms(5000), 10.0)];
    let steps = steps.map(|(time, mbit)| (time, link::Rate::from_mbit(mbit)));
    snapshot("rate-steps", |link| link.rate_steps = steps.to_vec());
}

#[test]
fn when_the_route_gets_longer() {
    snapshot("longer-route", |link| link.delay_steps = vec![(ms(1000), ms(150))]);
}

#[test]
fn on_a_link_that_delivers_in_batches() {
    snapshot("batches", |link| link.batch = ms(25));
}
