//! Taking bodies off a TCP connection that has gone silent, where a second link might carry them.
//!
//! TCP shows nothing of its path, so a slow server looks the same. Each move therefore doubles the wait
//! for the next.

use std::time::Duration;

use super::leg::Leg;
use super::request::Request;
use super::traffic::Traffic;
use crate::context::Context;
use crate::meter::Reading;

/// The least silence that counts: a few of TCP's shortest timeouts.
const SILENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Stall {
    /// TCP's meter when bytes were last seen to come.
    moved: Reading,
    moves: u32,
}

impl Stall {
    pub(super) fn watch(&mut self, cx: &mut Context, traffic: &mut Traffic) {
        if !cx.config.has_metered || cx.config.host_tcp {
            return;
        }
        let at_stake = |(serial, request): (u64, &Request)| {
            let flight = request.awaited_flight().filter(|_| request.may_shelve())?;
            (flight.leg == Leg::Tcp && flight.metered).then_some((serial, flight.conn))
        };
        let bodies: Vec<_> = traffic.iter().filter_map(at_stake).collect();
        let reading = traffic.meters[Leg::Tcp as usize].read(cx.now);
        let limit = SILENCE.max(traffic.rtt * 4) * (1 << self.moves.min(5));
        if bodies.is_empty() || reading.bytes != self.moved.bytes {
            self.moved = reading;
        } else if reading.time >= self.moved.time + limit {
            self.moves += 1;
            for &(serial, conn) in &bodies {
                traffic.pool.retire(conn);
                traffic.requeue(cx, serial);
            }
        }
        if !bodies.is_empty() {
            cx.due(cx.now + limit / 4);
        }
    }
}
