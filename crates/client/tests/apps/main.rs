//! Whole app runs in virtual time, through the router, HTTP/3 and the transport, over a modelled link.

#[path = "../../src/leg/evidence.rs"]
mod evidence;
#[path = "../../src/leg/limits.rs"]
mod limits;
mod network;
mod oracle;
mod quic;
mod script;
mod server;
mod tcp;
mod tunnel;
mod world;

use std::collections::BTreeMap;

use fulmar_route::{RequestInfo, Retry};

use crate::script::Script;
use crate::world::World;

#[derive(Debug, Default)]
struct Tally {
    by_http3: usize,
    by_tcp: usize,
    by_relay: usize,
    moved: usize,
    doomed: usize,
    /// Runs in which HTTP/3 was marked broken for a trouble that TCP shared.
    misjudged: u64,
    faults: BTreeMap<&'static str, usize>,
}

impl Tally {
    fn play(&mut self, script: Script, tamper: fn(&mut RequestInfo)) {
        let seed = script.seed;
        let calls = std::panic::catch_unwind(|| World::play(&script, tamper));
        let calls = calls.unwrap_or_else(|_| panic!("that was seed {seed}"));
        self.misjudged += u64::from(calls.iter().any(|call| call.fled_needlessly(&script)));
        for call in calls {
            if let Some(fault) = call.fault(&script) {
                *self.faults.entry(fault).or_default() += 1;
                println!(
                    "seed {seed}: {fault}: {call:?}\n  {}",
                    script.describe(call.began..call.ended)
                );
            }
            match (&call.error, call.sends.last()) {
                (None, _) if call.relayed => self.by_relay += 1,
                (None, Some((_, true))) => self.by_http3 += 1,
                (None, _) => self.by_tcp += 1,
                (Some(_), _) => self.doomed += usize::from(!call.cancelled),
            }
            self.moved += usize::from(call.error.is_none() && call.sends.len() > 1);
        }
    }
}

/// `FULMAR_RUNS=1000` plays that many, and `FULMAR_RUNS=17..18` plays one seed.
fn play(usual: u64, script: fn(u64) -> Script) -> (Tally, u64) {
    let runs = std::env::var("FULMAR_RUNS").unwrap_or(usual.to_string());
    let (first, end) = runs.split_once("..").unwrap_or(("0", &runs));
    let [first, end] = [first, end].map(|it| it.parse().expect("FULMAR_RUNS is N or A..B"));
    let mut tally = Tally::default();
    (first..end).for_each(|seed| tally.play(script(seed), |_| {}));
    println!("{tally:?}");
    assert!(tally.faults.is_empty());
    (tally, end - first)
}

#[test]
fn no_call_fails_that_the_network_would_have_carried() {
    let (tally, runs) = play(36, Script::new);
    // The runs would prove little if most calls had an excuse, or stayed on TCP.
    let Tally { by_http3, by_tcp, moved, doomed, misjudged, .. } = tally;
    let telling = by_http3 > by_tcp.max(doomed * 10) && moved > 0;
    assert!(runs < 30 || telling && misjudged * 30 <= runs);
}

#[test]
fn nor_does_one_through_a_relay() {
    let (Tally { by_http3, by_tcp, by_relay, moved, .. }, runs) = play(12, Script::relayed);
    assert!(runs < 12 || by_relay > by_http3 + by_tcp && moved > 0);
}

#[test]
fn a_second_link_saves_calls_that_one_alone_would_lose() {
    let (both, runs) = play(12, Script::on_two_links);
    assert!(runs < 12 || both.doomed < play(12, Script::new).0.doomed);
}

fn is_caught(fault: &str, tamper: fn(&mut RequestInfo)) -> bool {
    let mut tally = Tally::default();
    (0..200).any(|seed| {
        tally.play(Script::new(seed), tamper);
        tally.faults.contains_key(fault)
    })
}

#[test]
fn a_router_that_repeats_every_post_is_caught() {
    assert!(is_caught("a POST ran twice", |info| info.retry = Retry::Always));
}

#[test]
fn a_router_that_repeats_nothing_is_caught() {
    assert!(is_caught("a call failed", |info| info.one_shot = true));
}
