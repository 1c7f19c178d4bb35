//! How many GETs a stock server's HTTP/3 is trusted with, on a network that may be lossy.
//!
//! A body that can't move stays where it began, however slow loss makes that. So only a few GETs
//! go out until a head shows what the origin's bodies are like, and if they can't move, the others
//! go over TCP. Those few keep a new connection busy meanwhile.

use std::time::Duration;

use super::leg::Leg;
use super::traffic::Traffic;
use crate::context::Context;
use crate::{PathReport, Time};

/// What browsers ask of a host at once over HTTP/1.1, and one more than OkHttp does by default.
const TRUSTED: usize = 6;

#[derive(Debug, Default, Clone, Copy, PartialEq)]
enum Bodies {
    #[default]
    Unknown,
    /// The first head is waited for until then.
    Awaited(Time),
    /// They can move, or are too small to matter.
    Free,
    Pinned,
}

#[derive(Debug, Default)]
pub(super) struct Exposure {
    bodies: Bodies,
    edge: bool,
}

/// How many more GETs HTTP/3 may have, and what becomes of the others.
#[derive(Debug, Clone, Copy)]
pub(super) struct Allowance {
    pub(super) left: usize,
    /// If not, they go over TCP.
    pub(super) rest_waits: bool,
}

impl Exposure {
    /// A server that thinks for longer than `deadline` holds nothing up.
    pub(super) fn quic_connected(&mut self, deadline: Time) {
        if self.bodies == Bodies::Unknown {
            self.bodies = Bodies::Awaited(deadline);
        }
    }

    pub(super) fn measure(&mut self, report: &PathReport) {
        self.edge = report.loss_tolerant.unwrap_or(self.edge);
    }

    pub(super) fn head_came(&mut self, pinned: bool) {
        self.bodies = if pinned { Bodies::Pinned } else { Bodies::Free };
    }

    pub(super) fn allowance(&self, cx: &mut Context, traffic: &Traffic) -> Option<Allowance> {
        let rest_waits = match self.bodies {
            _ if self.edge || !cx.config.compares || cx.network_notes().is_clean() => return None,
            Bodies::Awaited(deadline) if !cx.due(deadline) => true,
            Bodies::Pinned if traffic.pool.has_open(Leg::Tcp) => false,
            Bodies::Pinned if tcp_is_near(cx, traffic) => true,
            _ => return None,
        };
        let gets = traffic.iter().filter(|(_, request)| request.is_plain_get());
        let flights = gets.filter_map(|(_, request)| request.awaited_flight());
        let taken = flights.filter(|flight| flight.leg == Leg::Quic).count();
        Some(Allowance { left: TRUSTED.saturating_sub(taken), rest_waits })
    }
}

/// Whether a TCP handshake is running, and has taken no longer than one lost packet explains.
fn tcp_is_near(cx: &mut Context, traffic: &Traffic) -> bool {
    let mut handshakes =
        traffic.pool.iter().filter(|(_, it)| it.leg == Leg::Tcp && it.is_connecting());
    handshakes.any(|(_, conn)| !cx.due(conn.started + Duration::from_secs(1) + traffic.rtt * 3))
}
