//! When bytes have crossed a capacity, through its steps and stalls.

use std::time::Duration;

use crate::{Capacity, Config, FULL_PACKET, config::stepped};

const SLOT: u64 = FULL_PACKET as u64;

/// How much of a direction's capacity is spoken for. Bytes cross in the order they are offered.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Drain {
    /// When the last byte so far will have crossed.
    pub(crate) busy_until: Duration,
    /// Bytes of a trace's slots that are used or have gone by.
    trace_position: u64,
}

impl Drain {
    /// Says when `bytes` that are ready at `now` will have crossed.
    pub(crate) fn take(&mut self, config: &Config, now: Duration, mut bytes: usize) -> Duration {
        let mut at = now.max(self.busy_until);
        self.busy_until = loop {
            if let Some(stall) = config.stalls.iter().find(|stall| stall.contains(&at)) {
                at = stall.end;
                continue;
            }
            let stalls = config.stalls.iter().map(|stall| stall.start);
            let changes = stalls.chain(config.rate_steps.iter().map(|step| step.0));
            let change = changes.filter(|&time| time > at).min().unwrap_or(Duration::MAX);
            let step = stepped(&config.rate_steps, at).map(Capacity::Rate);
            let crossed = match step.as_ref().unwrap_or(&config.capacity) {
                Capacity::Unlimited => break at,
                Capacity::Rate(rate) => {
                    let end = at + rate.time_for(bytes);
                    if end <= change {
                        break end;
                    }
                    rate.bytes_in(change - at) as usize
                }
                Capacity::Trace(trace) => {
                    let start = self.trace_position.max(trace.slot_at(at) * SLOT);
                    let position = start + bytes.max(1) as u64;
                    let end = trace.time_of((position - 1) / SLOT);
                    if end < change {
                        self.trace_position = position;
                        break end;
                    }
                    (trace.slot_at(change) * SLOT).saturating_sub(start) as usize
                }
            };
            (at, bytes) = (change, bytes.saturating_sub(crossed));
        };
        self.busy_until
    }
}
