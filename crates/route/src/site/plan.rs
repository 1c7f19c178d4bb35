//! Which protocol an origin's requests should use now.

use super::lookup::Lookups;
use super::notes::Notes;
use super::traffic::Traffic;
use crate::context::Context;
use crate::discovery::Target;
use crate::{Arm, Mode, Why};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Choice {
    TcpOnly(Why),
    /// TCP, and HTTP/3 only if TCP can't connect.
    TcpFirst(Why),
    /// HTTP/3, or TCP if that is ready first.
    Race,
    QuicOnly,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) choice: Choice,
    pub(super) arm: Arm,
    /// Where HTTP/3 may be, best first.
    pub(super) targets: Vec<Target>,
    /// How we know.
    pub(super) source: Why,
}

/// The connections that are lacking.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Wants {
    pub(super) quic: bool,
    /// TCP, after HTTP/3's head start.
    pub(super) tcp_later: bool,
    pub(super) tcp_now: bool,
    /// No connection, but a look at the origin's HTTPS records.
    pub(super) records: bool,
}

impl Plan {
    pub(super) fn new(cx: &Context, traffic: &Traffic, notes: &Notes, lookups: &Lookups) -> Self {
        let origin = &traffic.origin;
        let mode = *cx.config.origins.get(origin).unwrap_or(&cx.config.mode);
        let arm = cx.arm(origin.host());
        let own = Target::of(origin);
        // A connection stays good after its advertisement expires (RFC 7838 §2.2).
        let in_use = traffic.pool.iter().filter(|(_, conn)| conn.is_open());
        let known = ((mode == Mode::Http3).then_some((&own, Why::Hint)).into_iter())
            .chain(notes.alternatives(cx).map(|target| (target, Why::AltSvc)))
            .chain(lookups.record_targets().iter().map(|target| (target, Why::HttpsRecord)))
            .chain(in_use.filter_map(|(_, conn)| Some((conn.target.as_ref()?, Why::AltSvc))));
        let (mut targets, mut source) = (Vec::new(), None);
        for (target, why) in known {
            source.get_or_insert(why);
            if !targets.contains(target) {
                targets.push(target.clone());
            }
        }
        if mode == Mode::Http3Only {
            (targets, source) = (vec![own], Some(Why::Forced));
        }

        let notes = notes.path(cx);
        let choice = match mode {
            _ if !origin.is_secure() => Choice::TcpOnly(Why::Cleartext),
            _ if arm == Arm::Tcp => Choice::TcpOnly(Why::Policy),
            Mode::TcpOnly => Choice::TcpOnly(Why::Forced),
            Mode::Http3Only => Choice::QuicOnly,
            _ if targets.is_empty() => Choice::TcpOnly(Why::Undiscovered),
            _ if cx.config.host_tcp && lookups.offers_ech() => Choice::TcpOnly(Why::Ech),
            _ if cx.config.edges_only && notes.is_no_edge(cx.now) => {
                Choice::TcpOnly(Why::NotAnEdge)
            }
            _ if notes.broken.holds(cx.now) => Choice::TcpFirst(Why::Broken),
            _ if notes.tcp_faster.holds(cx.now) => Choice::TcpFirst(Why::Faster),
            _ => Choice::Race,
        };
        Self { choice, arm, targets, source: source.unwrap_or(Why::Undiscovered) }
    }
}
