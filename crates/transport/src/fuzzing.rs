//! Feeds arbitrary bytes to this crate's parsers, most of which are behind authentication that a
//! fuzzer could never get past. Nothing may panic.

use std::time::{Duration, Instant};

use crate::config::PathHint;
use crate::controller::{Controller, Goodput, Limit};
use crate::engine::unprotected;
use crate::frame;
use crate::packet::{Contents, Space};
use crate::path::{Inbound, Packet, Path};
use crate::repair::{Decoder, Encoder, MAX_SPAN, Message, Offer};

/// Plays `script` as a lying peer. Each step is a kind, a length, and that many bytes.
pub fn play(mut now: Instant, mut script: &[u8]) {
    assert!(unprotected::plausible_len(script) <= script.len());
    unprotected::is_false(script, script.first_chunk::<8>().map(|id| &id[..]), || false);
    let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
    let mut path = Path::new(now, &PathHint::default());
    let mut controller =
        Goodput::new(now, path.rtt.smoothed(), None, crate::Config::default().first_window);
    let mut next = 0;
    while let Some((&[kind, len], rest)) = script.split_first_chunk() {
        let bytes;
        (bytes, script) = rest.split_at(rest.len().min(len.into()));
        let amount = u64::from(kind >> 3);
        match kind & 0b111 {
            0 => now += Duration::from_micros(1 << amount.min(24)),
            1 => {
                let numbers = next..next + (4 * amount).min(MAX_SPAN);
                next = numbers.end;
                for number in numbers.clone() {
                    let (offset, pace) = (path.log.depart(now, 1200), controller.pacing_rate());
                    let (sent, limit) = (now, Limit::Window);
                    let packet = Packet {
                        number,
                        sent,
                        size: 1200,
                        offset,
                        pace,
                        limit,
                        follows: number % 2 == 0,
                        telling: true,
                        resent: None,
                    };
                    path.log.record(Space::Data, packet);
                    encoder.on_packet_sent(number);
                }
                encoder.add_block(now, numbers.map(|number| (number, bytes.to_vec())).collect());
            }
            2 => drop(decoder.on_datagram(now, amount, bytes)),
            3 => match Message::decode(bytes) {
                Some(Message::Symbol(symbol)) => drop(decoder.on_symbol(now, symbol)),
                Some(Message::Report(report)) => {
                    report.lacked.numbers().for_each(|number| path.log.rebuilt(number));
                    encoder.on_report(&report);
                }
                None => {}
            },
            4 => {
                if encoder.plan(now, path.loss.estimate(), path.rtt.patience()) {
                    let symbol = encoder.next_symbol(now).expect("a planned symbol exists");
                    decoder.on_symbol(now, symbol);
                }
                decoder.poll_report().inspect(|report| encoder.on_report(report));
            }
            5 => path.loss.hint(
                frame::parameters(bytes)
                    .find_map(|(_, value)| Offer::decode(value))
                    .map_or(0.0, |offer| offer.loss),
            ),
            _ => {
                let Some((_, ack)) = Contents::scan(bytes).acks.pop() else { continue };
                encoder.on_ack(&ack);
                let delay = Duration::from_millis(ack.delay.min(1 << 14));
                path.on_ack(now, Space::Data, &ack, delay, &Inbound::default())
                    .inspect(|feedback| controller.on_feedback(feedback));
                assert!(controller.window() > 0 && path.loss.estimate().share < 1.0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_script_panics(steps in prop::collection::vec((any::<u8>(), prop::collection::vec(0..6u8, 0..24)), 0..80)) {
            let step = |(kind, bytes): (u8, Vec<u8>)| [vec![kind, bytes.len() as u8], bytes].concat();
            play(Instant::now(), &steps.into_iter().flat_map(step).collect::<Vec<_>>());
        }
    }
}
