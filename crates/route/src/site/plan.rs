//! Which protocol an origin's requests should use now, and putting them on connections.

use http::HeaderMap;

use super::request::Request;
use super::{Leg, Site};
use crate::discovery::{self, Target};
use crate::router::Context;
use crate::{Action, Arm, FailureKind, Mode, Why};

/// Requests behind this many that found no connection would find none either.
const LOOKAHEAD: usize = 64;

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
}

impl Site {
    pub(super) fn plan(&self, cx: &Context) -> Plan {
        let mode = *cx.config.origins.get(&self.origin).unwrap_or(&cx.config.mode);
        let arm = cx.arm(self.origin.host());
        let (targets, source) = self.targets(cx, mode);
        let notes = self.notes(cx);
        let choice = match mode {
            _ if !self.origin.is_secure() => Choice::TcpOnly(Why::Cleartext),
            _ if arm == Arm::Tcp => Choice::TcpOnly(Why::Policy),
            Mode::TcpOnly => Choice::TcpOnly(Why::Forced),
            Mode::Http3Only => Choice::QuicOnly,
            _ if targets.is_empty() => Choice::TcpOnly(Why::Undiscovered),
            _ if cx.config.host_tcp && self.offers_ech() => Choice::TcpOnly(Why::Ech),
            _ if notes.broken.holds(cx.now) => Choice::TcpFirst(Why::Broken),
            _ if notes.tcp_faster.holds(cx.now) => Choice::TcpFirst(Why::Faster),
            _ => Choice::Race,
        };
        Plan { choice, arm, targets, source }
    }

    fn targets(&self, cx: &Context, mode: Mode) -> (Vec<Target>, Why) {
        let own = || std::iter::once(Target::of(&self.origin));
        if mode == Mode::Http3Only {
            return (own().collect(), Why::Forced);
        }
        let stored = cx.memory.origins.get(&self.key).into_iter().flatten().filter(|alternative| {
            alternative.expires > cx.now
                && alternative.network.as_ref().is_none_or(|key| key == cx.network.key())
        });
        // A connection stays good after its advertisement expires (RFC 7838 §2.2).
        let in_use = self.conns.values().filter(|conn| conn.is_open());
        let known = (own().filter(|_| mode == Mode::Http3).map(|target| (target, Why::Hint)))
            .chain(stored.map(|alternative| (alternative.target.clone(), Why::AltSvc)))
            .chain(self.record_targets().iter().map(|target| (target.clone(), Why::HttpsRecord)))
            .chain(in_use.filter_map(|conn| Some((conn.target.clone()?, Why::AltSvc))));
        let (mut targets, mut source) = (Vec::new(), None);
        for (target, why) in known {
            source.get_or_insert(why);
            if !targets.contains(&target) {
                targets.push(target);
            }
        }
        (targets, source.unwrap_or(Why::Undiscovered))
    }

    /// Takes in a response's `Alt-Svc`.
    pub(super) fn discover(&mut self, cx: &mut Context, headers: &HeaderMap) {
        let found = discovery::from_headers(&self.origin, headers, cx.network.key(), cx.now);
        let Some(found) = found.filter(|_| self.origin.is_secure()) else { return };
        if found.is_empty() {
            return self.forget_alternatives(cx);
        }
        let (now, before) = (cx.now, self.plan(cx).choice);
        // Most responses only repeat what is known, with a later expiry.
        let known = cx.memory.origins.get(&self.key).into_iter().flatten();
        let known = known.filter(|it| it.expires > now).map(|it| (&it.target, &it.network));
        let is_news = !known.eq(found.iter().map(|it| (&it.target, &it.network)));
        cx.save(is_news);
        *cx.learn().origins.edit(&self.key, now) = found;
        // Connecting while this body arrives has HTTP/3 ready for the next request.
        let plan = self.plan(cx);
        if before != Choice::Race && plan.choice == Choice::Race {
            self.start_dial(cx, Leg::Quic);
        }
    }

    pub(super) fn forget_alternatives(&mut self, cx: &mut Context) {
        if cx.memory.origins.get(&self.key).is_some_and(|known| !known.is_empty()) {
            let now = cx.now;
            cx.save(true);
            cx.learn().origins.edit(&self.key, now).clear();
            if self.plan(cx).source == Why::AltSvc {
                self.retire_leg(Leg::Quic);
            }
        }
    }

    /// Sends each waiting request that has a connection, and fails each that never will.
    pub(super) fn place_requests(&mut self, cx: &mut Context, plan: &Plan) -> Wants {
        let mut wants = Wants::default();
        let (mut next, mut unplaced) = (0, 0);
        while let Some(&serial) = self.queue.range(next..).next().filter(|_| unplaced < LOOKAHEAD) {
            next = serial + 1;
            self.place(cx, plan, serial, &mut wants);
            unplaced += usize::from(self.queue.contains(&serial));
        }
        // A request in 0-RTT has no more proof of a path than one that waits.
        let tcp_untried = |serial| self.requests[serial].dial_failures[Leg::Tcp as usize].is_none();
        wants.tcp_later |=
            plan.choice == Choice::Race && self.in_early_data().iter().any(tcp_untried);
        wants
    }

    fn place(&mut self, cx: &mut Context, plan: &Plan, serial: u64, wants: &mut Wants) {
        let request = &self.requests[&serial];
        let choice = match plan.choice {
            Choice::Race if request.fled => Choice::TcpFirst(Why::Fallback),
            Choice::Race if self.diverts(request) => Choice::TcpFirst(Why::Trial),
            choice => choice,
        };
        let (quic, tcp) = open_legs(choice, request);
        if !quic && !tcp {
            // TCP's failure is the one that people know how to read, unless it hides a bad
            // certificate on a server that only speaks HTTP/3.
            let [by_quic, by_tcp] = request.dial_failures.clone();
            let certificate = by_quic.clone().filter(|f| f.kind == FailureKind::Certificate);
            let failure = certificate.or(by_tcp).or(by_quic);
            return self.fail(cx, serial, failure.expect("a leg is closed only by its failure"));
        }

        let tcp_why = match choice {
            Choice::TcpOnly(why) | Choice::TcpFirst(why) => why,
            _ => Why::WonRace,
        };
        let open_quic = self.free_connection(Leg::Quic, false).filter(|_| quic);
        let mut open_tcp = self.free_connection(Leg::Tcp, false).filter(|_| tcp);
        let early =
            self.free_connection(Leg::Quic, true).filter(|_| quic && request.may_go_early());
        if cx.config.host_tcp && tcp && !quic {
            open_tcp = open_tcp.or_else(|| Some(self.assume_host_connection(cx)));
            if matches!(tcp_why, Why::Undiscovered | Why::Ech) && cx.config.https_records {
                self.addresses(cx, &Target::of(&self.origin));
            }
        }
        wants.quic |= quic && open_quic.is_none() && self.has_room(Leg::Quic, cx.now);
        match (open_quic, open_tcp, early) {
            (Some(conn), ..) | (_, None, Some(conn)) => {
                self.send(cx, serial, conn, plan.source, plan.arm)
            }
            (_, Some(conn), _) => self.send(cx, serial, conn, tcp_why, plan.arm),
            _ if !tcp || !self.has_room(Leg::Tcp, cx.now) => {}
            // When HTTP/3 works and is merely full, its streams will come free.
            _ if quic => wants.tcp_later |= self.has_room(Leg::Quic, cx.now),
            _ => wants.tcp_now = true,
        }
    }

    fn fail(&mut self, cx: &mut Context, serial: u64, mut failure: crate::Failure) {
        let id = self.request_id(serial);
        let Some(request) = self.remove(cx, serial) else { return };
        // It was sent once, so it must not look as if it never left.
        if let Some(first) = request.setback.filter(|first| first.kind.is_loss()) {
            failure.detail = format!("{}; then {}", first.detail, failure.detail);
            failure.kind = first.kind;
        }
        cx.act(Action::Fail(id, failure));
    }
}

/// Whether the request may still use HTTP/3, and TCP.
fn open_legs(choice: Choice, request: &Request) -> (bool, bool) {
    let [by_quic, by_tcp] = &request.dial_failures;
    let (quic, tcp) = (by_quic.is_none(), by_tcp.is_none());
    match choice {
        Choice::TcpOnly(_) => (false, tcp),
        Choice::TcpFirst(_) => {
            (quic && by_tcp.as_ref().is_some_and(|f| f.kind != FailureKind::Certificate), tcp)
        }
        Choice::Race => (quic, tcp),
        Choice::QuicOnly => (quic, false),
    }
}
