//! Putting waiting requests on connections.

use super::balance::Balance;
use super::exposure::Allowance;
use super::leg::Leg;
use super::plan::{Choice, Plan, Wants};
use super::request::Request;
use super::traffic::Traffic;
use crate::context::Context;
use crate::{Action, Arm, Failure, FailureKind, Why};

/// Requests behind this many that found no connection would find none either.
const LOOKAHEAD: usize = 64;

/// Which GETs go over TCP though HTTP/3 is there.
#[derive(Debug)]
pub(super) enum Diversion {
    None,
    /// For a comparison.
    All,
    /// Those that it would finish sooner.
    By(Balance),
    /// Those past an allowance, unless they are to wait.
    Past(Allowance),
}

impl Diversion {
    fn takes_next(&self, traffic: &Traffic) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::Past(allowance) => allowance.left == 0,
            Self::By(balance) => {
                balance.favours_tcp() && traffic.pool.free_connection(Leg::Tcp, false).is_some()
            }
        }
    }
}

/// Sends each waiting request that has a connection, and fails each that never will.
pub(super) fn place_all(
    cx: &mut Context,
    traffic: &mut Traffic,
    plan: &Plan,
    mut diversion: Diversion,
) -> Wants {
    let mut wants = Wants::default();
    let (mut next, mut unplaced) = (0, 0);
    while let Some(serial) = traffic.queue().first_from(next).filter(|_| unplaced < LOOKAHEAD) {
        next = serial + 1;
        let is_get = traffic.get(serial).is_some_and(Request::is_plain_get);
        let held = matches!(diversion, Diversion::Past(Allowance { left: 0, rest_waits: true }));
        if !(is_get && held && plan.choice == Choice::Race) {
            place(cx, traffic, plan, diversion.takes_next(traffic), serial, &mut wants);
        }
        match (&mut diversion, traffic.get(serial).filter(|_| is_get).and_then(|it| it.flight)) {
            (Diversion::By(balance), Some(flight)) => balance.add_request(flight.leg),
            (Diversion::Past(allowance), Some(flight)) if flight.leg == Leg::Quic => {
                allowance.left = allowance.left.saturating_sub(1);
            }
            _ => {}
        }
        unplaced += usize::from(traffic.queue().get(&serial).is_some());
    }
    // A request in 0-RTT has no more proof of a path than one that waits.
    let tcp_untried = |serial| {
        traffic.get(serial).is_some_and(|it| it.dial_failures[Leg::Tcp as usize].is_none())
    };
    wants.tcp_later |=
        plan.choice == Choice::Race && traffic.in_early_data().into_iter().any(tcp_untried);
    wants
}

fn place(
    cx: &mut Context,
    traffic: &mut Traffic,
    plan: &Plan,
    diverting: bool,
    serial: u64,
    wants: &mut Wants,
) {
    let Some(request) = traffic.get(serial) else { return };
    let choice = match plan.choice {
        Choice::TcpOnly(why) => Choice::TcpOnly(why),
        _ if request.tcp_only => Choice::TcpOnly(Why::Forced),
        Choice::Race if request.retries.fled => Choice::TcpFirst(Why::Fallback),
        Choice::Race if diverting && request.is_plain_get() => Choice::TcpFirst(Why::Trial),
        choice => choice,
    };
    let (quic, tcp) = open_legs(choice, request);
    if !quic && !tcp {
        // TCP's failure is the one that people know how to read, unless it hides a bad
        // certificate on a server that only speaks HTTP/3.
        let [by_quic, by_tcp] = request.dial_failures.clone();
        let certificate = by_quic.clone().filter(|f| f.kind == FailureKind::Certificate);
        let failure = certificate.or(by_tcp).or(by_quic);
        return fail(cx, traffic, serial, failure.expect("a leg is closed only by its failure"));
    }

    let tcp_why = match choice {
        Choice::TcpOnly(why) | Choice::TcpFirst(why) => why,
        _ => Why::WonRace,
    };
    let open_quic = traffic.pool.free_connection(Leg::Quic, false).filter(|_| quic);
    let mut open_tcp = traffic.pool.free_connection(Leg::Tcp, false).filter(|_| tcp);
    let early =
        traffic.pool.free_connection(Leg::Quic, true).filter(|_| quic && request.may_go_early());
    if cx.config.host_tcp && tcp && !quic {
        open_tcp = open_tcp.or_else(|| Some(traffic.pool.assume_host_connection(cx)));
        wants.records |= matches!(tcp_why, Why::Undiscovered | Why::Ech) && cx.config.https_records;
    }
    wants.quic |= quic && open_quic.is_none() && traffic.pool.has_room(Leg::Quic, cx.now);
    match (open_quic, open_tcp, early) {
        (Some(conn), ..) | (_, None, Some(conn)) => {
            send(cx, traffic, serial, conn, plan.source, plan.arm)
        }
        (_, Some(conn), _) => send(cx, traffic, serial, conn, tcp_why, plan.arm),
        _ if !tcp || !traffic.pool.has_room(Leg::Tcp, cx.now) => {}
        // When HTTP/3 works and is merely full, its streams will come free.
        _ if quic => wants.tcp_later |= traffic.pool.has_room(Leg::Quic, cx.now),
        _ => wants.tcp_now = true,
    }
}

fn send(cx: &mut Context, traffic: &mut Traffic, serial: u64, conn: u64, why: Why, arm: Arm) {
    if traffic.get(serial).is_some_and(Request::has_caller) {
        return cx.act(Action::Send(traffic.dispatch(cx.now, serial, conn, why, arm)));
    }
    traffic.remove(cx.now, serial);
    cx.act(Action::Finish(traffic.id(serial)));
}

fn fail(cx: &mut Context, traffic: &mut Traffic, serial: u64, failure: Failure) {
    if let Some(request) = traffic.remove(cx.now, serial) {
        cx.act(Action::Fail(traffic.id(serial), request.retries.explain(failure)));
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
