//! Using both protocols at once, when someone else's server is losing packets.
//!
//! Its HTTP/3 probably slows down for each loss. Its TCP may do worse (Cubic) or many times better
//! (BBR), and a screen of images is over before a comparison could tell. So each GET goes to the
//! connection that would finish it sooner, and TCP takes over the rest of bodies that lag. The
//! traffic is its own measurement.

use std::time::Duration;

use super::balance::{Balance, Gauge};
use super::leg::Leg;
use super::notes::Notes;
use super::plan::{Choice, Plan};
use super::traffic::Traffic;
use crate::context::Context;
use crate::{Action, PathReport, Time, Why};

/// Less loss lets even Reno keep 30 packets in flight.
const LOSSY: f64 = 0.002;
/// Reno delivers about 1.2 / √loss packets in a round trip. A sender that is well above this bound
/// does not mind loss, or lost a burst by filling the link. It leaves room for a first window.
const HELD_BACK: f64 = 8.0 * 1400.0;
/// Less work than this is done before TCP could help.
const WORTH_A_CONNECTION: u64 = 80_000;
/// The least time between two connections that are opened for sharing.
const REDIAL: Duration = Duration::from_secs(30);
/// A request with no head or no length after this long waits for the server, and not for the network.
const THINKING: Duration = Duration::from_secs(5);
/// TCP is used alone once it has delivered this much, at this many times HTTP/3's rate.
const VERDICT: (u64, f64) = (300_000, 2.5);

#[derive(Debug, Default)]
pub(super) struct Sharing {
    /// The latest report on a server that is not a Fulmar edge.
    path: Option<PathReport>,
    gauges: [Gauge; 2],
    /// A running mean of the sizeable bodies.
    mean: Option<u64>,
    /// Whether the last of them could be resumed.
    resumable: bool,
    next_dial: Time,
    /// When PINGs began to measure the link's queue, and when the next is due.
    sounding: Option<(Time, Time)>,
}

/// What sharing asks of the other rules.
#[derive(Debug, Default)]
pub(super) struct Shares {
    /// Set while new GETs may go either way.
    pub(super) balance: Option<Balance>,
    pub(super) wants_tcp: bool,
}

impl Sharing {
    pub(super) fn measure(&mut self, report: &PathReport) {
        self.path = (report.loss_tolerant == Some(false)).then_some(*report);
    }

    pub(super) fn body_began(&mut self, length: u64, resumable: bool) {
        self.resumable = resumable;
        self.mean = Some(self.mean.map_or(length, |mean| mean / 4 * 3 + length / 4));
    }

    /// The size to assume of a response that has not begun. At first, four are worth a connection.
    fn typical(&self) -> u64 {
        self.mean.unwrap_or(WORTH_A_CONNECTION / 4)
    }

    pub(super) fn tcp_failed(&mut self, now: Time) {
        self.next_dial = now + REDIAL;
    }

    pub(super) fn network_changed(&mut self) {
        (self.path, self.next_dial) = Default::default();
        self.gauges.iter_mut().for_each(Gauge::forget);
    }

    /// Whether callers' own bodies are showing what TCP can do.
    pub(super) fn is_measuring(&self) -> bool {
        self.path.is_some_and(|path| path.loss >= LOSSY)
            && self.gauges[Leg::Tcp as usize].is_fresh()
    }

    /// Moves the bodies that TCP would finish sooner.
    pub(super) fn share(
        &mut self,
        cx: &mut Context,
        traffic: &mut Traffic,
        notes: &Notes,
        plan: &Plan,
    ) -> Shares {
        end_late_moves(cx, traffic);
        let rtt = self.path.map_or(traffic.rtt, |path| path.min_rtt).max(Duration::from_millis(5));
        for (gauge, meter) in self.gauges.iter_mut().zip(&mut traffic.meters) {
            gauge.follow(cx.now, meter.read(cx.now), rtt);
        }
        let [quic, tcp] = self.gauges;
        let Some(path) = self.path.filter(|_| plan.choice == Choice::Race && cx.config.compares)
        else {
            return Shares::default();
        };

        let lossy =
            path.loss >= LOSSY && quic.rate() * rtt.as_secs_f64() < HELD_BACK / path.loss.sqrt();
        let backlogs = self.backlogs(cx.now, traffic);
        if !traffic.pool.has_open(Leg::Tcp) {
            // A handshake that began only once loss showed would end too late for a screenful.
            let work = quic.total.saturating_add(backlogs[Leg::Quic as usize]);
            let wanted = (lossy && quic.is_fresh())
                || (work >= WORTH_A_CONNECTION && !cx.data_saver && !cx.network_notes().is_clean());
            return Shares { balance: None, wants_tcp: wanted && cx.now >= self.next_dial };
        }
        self.next_dial = cx.now + REDIAL;
        // Small responses gain from HTTP/3 whatever the sender.
        if !lossy || !(quic.is_fresh() || tcp.is_fresh()) {
            self.sounding = None;
            return Shares::default();
        }
        let won =
            quic.is_proven(rtt) && tcp.total >= VERDICT.0 && tcp.rate() >= quic.rate() * VERDICT.1;
        // A win moves every body, which is safe only with a way back.
        if won && (cx.config.can_return || traffic.resumable_on_quic().next().is_none()) {
            notes.prefer_tcp(cx, quic.rate());
            return Shares::default();
        }
        let mut balance = Balance::new(&self.gauges, backlogs, rtt, self.typical());
        if !(self.resumable && cx.config.can_return) || traffic.refuses_moves {
            balance.lift_stake();
        }
        let alone = traffic.bodies(Leg::Quic).count() == 1 && !tcp.is_fresh();
        if cx.config.can_return && (!alone || self.link_has_room(cx, traffic, &path)) {
            move_laggards(cx, traffic, plan, &mut balance);
        }
        Shares { balance: Some(balance), wants_tcp: false }
    }

    /// The bytes that callers await on each leg.
    fn backlogs(&self, now: Time, traffic: &Traffic) -> [u64; 2] {
        let mut backlogs = [0u64; 2];
        for (_, request) in traffic.iter().filter(|(_, request)| request.is_plain_get()) {
            let Some(flight) = request.awaited_flight() else { continue };
            let guess = if now - flight.sent < THINKING { self.typical() } else { 0 };
            let bytes = request.remaining().unwrap_or(guess);
            backlogs[flight.leg as usize] = backlogs[flight.leg as usize].saturating_add(bytes);
        }
        backlogs
    }

    /// A sender that fills the link loses packets too, but it leaves a queue. A lone download is
    /// not taken from it on a guess. A receiver has only PINGs to measure the queue with.
    fn link_has_room(&mut self, cx: &mut Context, traffic: &Traffic, path: &PathReport) -> bool {
        let (since, next) = self.sounding.get_or_insert((cx.now, cx.now));
        if cx.due(*next) {
            *next = cx.now + (path.rtt / 2).max(Duration::from_millis(50));
            let flights = traffic.bodies(Leg::Quic).filter_map(|(_, request, _)| request.flight);
            flights.for_each(|flight| cx.act(Action::Ping(traffic.pool.id(flight.conn))));
        }
        cx.now - *since >= path.rtt * 5 / 2 && path.rtt < path.min_rtt * 5 / 4
    }
}

/// The longest rest goes first, so that few bodies are cut. One whose caller is not waiting may
/// have arrived already.
fn move_laggards(cx: &mut Context, traffic: &mut Traffic, plan: &Plan, balance: &mut Balance) {
    while let Some(conn) = traffic.pool.free_connection(Leg::Tcp, false)
        && let Some((serial, _, rest)) = (traffic.movable_on_quic())
            .filter(|(_, request, _)| request.flight.is_some_and(|flight| flight.waiting))
            .max_by_key(|&(.., rest)| rest)
        && balance.shift(rest)
    {
        traffic.offer(cx, serial, conn, Why::Trial, plan.arm);
    }
}

/// Takes back the bodies whose rest TCP is slow to begin. HTTP/3 has been fetching them meanwhile.
fn end_late_moves(cx: &mut Context, traffic: &mut Traffic) {
    while let Some(serial) = {
        let mut moves = traffic.iter().filter(|(_, request)| request.kept.is_some());
        moves.find(|(_, it)| it.flight.is_some_and(|f| cx.due(f.sent + THINKING))).map(|it| it.0)
    } {
        traffic.take_back(cx, serial);
    }
}
