//! One trial from start to end, small enough to keep.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{measure::Observed, workload::Plan};

/// About one for each pixel of the chart.
const BINS: usize = 300;

/// The trial's length is cut into equal bins.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Timeline {
    /// Which contender, and in which cell.
    pub(crate) subject: String,
    pub(crate) length_s: f64,
    /// Wire bytes that arrived in each bin, in the direction of the bodies.
    pub(crate) arrived_bytes: Vec<u64>,
    /// Packets sent in each bin that never arrived.
    pub(crate) lost: Vec<u64>,
    /// Packets rebuilt from repair. A live client learns of them as each request ends.
    pub(crate) repaired: Vec<u64>,
    /// Requests that ended in each bin.
    pub(crate) finished: Vec<u64>,
}

impl Timeline {
    pub(crate) fn new(subject: String, observed: &Observed, plan: &Plan) -> Self {
        let length = observed.length(plan).max(Duration::from_micros(1));
        let bins = |events: &mut dyn Iterator<Item = (Duration, u64)>| {
            let mut bins = vec![0; BINS];
            for (time, amount) in events.filter(|&(time, _)| time <= length) {
                bins[((time.div_duration_f64(length) * BINS as f64) as usize).min(BINS - 1)] +=
                    amount;
            }
            bins
        };
        let packets = observed.packets(Duration::ZERO, length).filter(|packet| packet.flow == 0);
        let since = |time: Duration| time - observed.start;
        Self {
            subject,
            length_s: length.as_secs_f64(),
            arrived_bytes: bins(
                &mut packets.clone().filter_map(|p| Some((since(p.arrived?), p.bytes.into()))),
            ),
            lost: bins(&mut packets.filter(|p| p.arrived.is_none()).map(|p| (since(p.sent), 1))),
            repaired: bins(&mut observed.repairs.iter().copied()),
            finished: bins(&mut observed.exchanges.iter().map(|exchange| (exchange.end, 1))),
        }
    }
}
