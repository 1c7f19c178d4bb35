//! Which protocol an origin's requests should use now.

use super::lookup::Lookups;
use super::notes::Notes;
use super::traffic::Traffic;
use crate::context::Context;
use crate::discovery::Target;
use crate::{Arm, Mode, Relay, Why};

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
    /// The QUIC leg is tunnels through the relay.
    pub(super) relayed: bool,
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
        let (mode, arm) = (mode(cx, traffic), traffic.arm(cx));
        if notes.is_relayed() {
            let (choice, targets) = (relayed_choice(cx, notes), Vec::new());
            return Self { choice, arm, relayed: true, targets, source: Why::Relay };
        }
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
        Self { choice, arm, relayed: false, targets, source: source.unwrap_or(Why::Undiscovered) }
    }
}

fn mode(cx: &Context, traffic: &Traffic) -> Mode {
    match traffic.relay_arm {
        Some(_) => Mode::Http3Only,
        None => *cx.config.origins.get(&traffic.origin).unwrap_or(&cx.config.mode),
    }
}

/// The origin's notes for the way that it is to be reached now: through the relay, or directly.
pub(super) fn way(cx: &Context, traffic: &Traffic, relay: &Relay) -> Notes {
    let direct = Notes::new(&traffic.origin);
    let relayed = direct.through(relay.origin());
    let is_relayed = relay.covers(&traffic.origin)
        && matches!(mode(cx, traffic), Mode::Discover | Mode::TcpOnly)
        && matches!(traffic.arm(cx), Arm::Http3 | Arm::Http3NoRepair)
        && direct.path(cx).was_edge() != Some(true)
        // With no HTTP/3 of the origin's own, a broken relay is still the last resort.
        && !(relayed.path(cx).broken.holds(cx.now) && direct.alternatives(cx).next().is_some());
    if is_relayed { relayed } else { direct }
}

fn relayed_choice(cx: &Context, notes: &Notes) -> Choice {
    let notes = notes.path(cx);
    let against = match notes.broken.holds(cx.now) {
        true => Some(Why::RelayBroken),
        false => notes.tcp_faster.holds(cx.now).then_some(Why::Faster),
    };
    match cx.config.tunnels {
        true => against.map_or(Choice::Race, Choice::TcpFirst),
        false => Choice::TcpOnly(against.unwrap_or(Why::Relay)),
    }
}
