//! Taking GETs off a TCP connection that has gone silent, where a second link might carry them.
//!
//! TCP shows nothing of its path, so a slow server looks the same. Each move therefore doubles the wait
//! for the next, and a GET with no head yet moves only to an HTTP/3 connection that is open.

use std::time::Duration;

use super::leg::Leg;
use super::request::Request;
use super::traffic::Traffic;
use crate::Time;
use crate::context::Context;

/// The least silence that counts: a few of TCP's shortest timeouts.
const SILENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Stall {
    /// What TCP had delivered when the present silence began, and when that was.
    silent: Option<(u64, Time)>,
    moves: u32,
}

impl Stall {
    pub(super) fn watch(&mut self, cx: &mut Context, traffic: &mut Traffic) {
        if !cx.config.has_metered || cx.config.host_tcp {
            return;
        }
        let has_quic = traffic.pool.has_open(Leg::Quic);
        let at_stake = |(serial, request): (u64, &Request)| {
            let flight = request.awaited_flight().filter(|it| it.leg == Leg::Tcp)?;
            let may_move = match request.body {
                Some(_) => request.may_shelve() && flight.metered && flight.waiting,
                None => has_quic && request.may_go_early() && !request.tcp_only,
            };
            may_move.then_some((serial, flight))
        };
        let stuck: Vec<_> = traffic.iter().filter_map(at_stake).collect();
        let Some(oldest) = stuck.iter().map(|(_, flight)| flight.sent).min() else {
            return self.silent = None;
        };
        let bytes = traffic.meters[Leg::Tcp as usize].read(cx.now).bytes;
        let since = self.silent.filter(|it| it.0 == bytes).map_or(cx.now, |it| it.1).max(oldest);
        self.silent = Some((bytes, since));
        let limit = SILENCE.max(traffic.rtt * 4) * (1 << self.moves.min(5));
        if cx.now >= since + limit {
            self.moves += 1;
            for (serial, flight) in stuck {
                traffic.pool.retire(flight.conn);
                traffic.requeue(cx, serial);
            }
        }
        cx.due(cx.now + limit / 4);
    }
}
