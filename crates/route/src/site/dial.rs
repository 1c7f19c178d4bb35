//! Racing: the addresses of one leg against each other (RFC 8305), and HTTP/3 against TCP.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::leg::Leg;
use super::lookup::Lookups;
use super::notes::Notes;
use super::plan::Plan;
use super::pool::{Conn, Pool};
use crate::context::Context;
use crate::discovery::{Resolution, Target};
use crate::{Action, Arm, Failure, FailureKind, Origin, PathHint, Scope, Time};

/// Between the starts of two addresses. Below the head start, so that HTTP/3 over IPv4 still beats
/// TCP when IPv6 is dead.
const STAGGER: Duration = Duration::from_millis(200);
/// HTTP/3's head start with no history: all that a network which blocks UDP ever costs.
const HEAD_START: Duration = Duration::from_millis(250);
/// How long QUIC may go on trying after TCP has had its answer, be it yes or no.
pub(super) const GRACE: Duration = Duration::from_secs(3);
/// How long a warm start may keep the radio busy while no request waits for it.
const UNASKED_LIMIT: Duration = Duration::from_secs(5);

/// The effort to open one connection on one leg.
#[derive(Debug)]
struct Dial {
    started: Time,
    deadline: Time,
    /// When the first and the latest handshake began.
    launched: Option<(Time, Time)>,
    tried: Vec<SocketAddr>,
    /// The first address, until it has been tried on the metered link too.
    untried: Option<(Target, SocketAddr)>,
    failure: Option<Failure>,
    /// It is a warm start that no request has wanted yet, so its failure counts for nothing.
    unasked: bool,
    guess: Option<Guess>,
}

/// A handshake with a stored address, which the lookup has yet to confirm.
#[derive(Debug, Clone, Copy)]
struct Guess {
    conn: u64,
    address: IpAddr,
    /// Set once the handshake is over.
    streams: Option<usize>,
}

/// An origin's dials, and the lookups that they share.
#[derive(Debug)]
pub(super) struct Dials {
    pub(super) scope: Scope,
    origin: Origin,
    lookups: Lookups,
    dials: [Option<Dial>; 2],
}

impl Dials {
    pub(super) fn new(site: u64, scope: Scope, origin: Origin) -> Self {
        let lookups = Lookups::new(site, scope, origin.clone());
        Self { scope, origin, lookups, dials: [None, None] }
    }

    fn is_idle(&self) -> bool {
        self.dials.iter().all(Option::is_none)
    }

    pub(super) fn lookups(&self) -> &Lookups {
        &self.lookups
    }

    pub(super) fn resolved(
        &mut self,
        cx: &Context,
        serial: u64,
        answer: Result<Resolution, String>,
    ) {
        self.lookups.resolved(cx, serial, answer);
    }

    /// Looks up the origin with no dial, for its HTTPS records.
    pub(super) fn look_up(&mut self, cx: &mut Context) {
        if self.is_idle() {
            self.lookups.drop_old(cx.now);
        }
        self.lookups.addresses(cx, &Target::of(&self.origin));
    }

    /// Has the next dial look its names up again, unless one is running.
    pub(super) fn doubt_addresses(&mut self) {
        if self.is_idle() {
            self.lookups.drop_answers();
        }
    }

    pub(super) fn network_changed(&mut self) {
        self.lookups.clear();
    }

    pub(super) fn start(&mut self, cx: &Context, leg: Leg) {
        if self.is_idle() {
            self.lookups.drop_old(cx.now);
            self.lookups.drop_failed();
        }
        let deadline = cx.now + cx.config.connect_timeout;
        let dial = self.dials[leg as usize].get_or_insert(Dial {
            started: cx.now,
            deadline,
            launched: None,
            tried: Vec::new(),
            untried: None,
            failure: None,
            unasked: false,
            guess: None,
        });
        if std::mem::take(&mut dial.unasked) {
            (dial.started, dial.deadline) = (cx.now, deadline);
        }
    }

    /// Ends a dial, and says when it had started.
    pub(super) fn stop(&mut self, leg: Leg) -> Option<Time> {
        self.dials[leg as usize].take().map(|dial| dial.started)
    }

    pub(super) fn hurry_quic(&mut self, deadline: Time) {
        if let Some(dial) = &mut self.dials[Leg::Quic as usize] {
            dial.deadline = dial.deadline.min(deadline);
        }
    }

    pub(super) fn handshake_failed(&mut self, leg: Leg, failure: Failure) {
        let Some(dial) = &mut self.dials[leg as usize] else { return };
        // An address that can't be reached says less than one that answered badly.
        let says_more = |old: &Failure| match old.kind {
            FailureKind::Offline | FailureKind::Dns => false,
            FailureKind::Connect => failure.kind == FailureKind::Offline,
            _ => true,
        };
        dial.failure = dial.failure.take().filter(says_more).or(Some(failure));
    }

    pub(super) fn head_start_is_over(&self, cx: &mut Context, notes: &Notes) -> bool {
        let [Some(quic), Some(_)] = &self.dials else { return true };
        // A lookup of the origin's own name delays both legs alike, so the head start follows it.
        let from = quic.launched.map_or(quic.started, |(first, _)| first);
        cx.due(from + head_start(cx, notes))
    }

    /// Starts the leg's next handshake if it is due and not `held`. An error ends the dial.
    pub(super) fn step(
        &mut self,
        cx: &mut Context,
        pool: &mut Pool,
        notes: &Notes,
        plan: &Plan,
        leg: Leg,
        held: bool,
    ) -> Result<(), Failure> {
        let Some(dial) = &self.dials[leg as usize] else { return Ok(()) };
        if cx.due(dial.deadline) {
            let name = if leg == Leg::Tcp {
                "TCP"
            } else if plan.relayed {
                "the relay"
            } else {
                "HTTP/3"
            };
            return Err(dial.timed_out(&self.origin, name));
        }
        if held {
            return Ok(());
        }
        let (launched, running) = (dial.launched, !pool.handshakes(leg).is_empty());
        let unaddressed = if leg == Leg::Tcp { cx.config.host_tcp } else { plan.relayed };
        let (next, pending) = match unaddressed {
            true => (launched.is_none().then_some(None), false),
            false => {
                let (next, pending) = self.next_address(cx, plan, leg);
                (next.map(Some), pending)
            }
        };
        let alone = !running && !pending && next.is_none();
        let running = self.try_metered(cx, pool, notes, plan.arm, leg, alone) || running;
        let Some(to) = next else {
            return if pending || running { Ok(()) } else { Err(self.exhausted(leg)) };
        };
        if !running || launched.is_none_or(|(_, latest)| cx.due(latest + STAGGER)) {
            if to.is_some() {
                cx.due(cx.now + STAGGER);
            }
            self.launch(cx, pool, notes, plan.arm, (leg, false), to);
        }
        Ok(())
    }

    /// Races the first address on the metered link, after a head start or once the preferred link
    /// has failed. Says whether it just did.
    fn try_metered(
        &mut self,
        cx: &mut Context,
        pool: &mut Pool,
        notes: &Notes,
        arm: Arm,
        leg: Leg,
        failed: bool,
    ) -> bool {
        let Some(dial) = self.dials[leg as usize].as_mut().filter(|it| !it.unasked) else {
            return false;
        };
        let Some((first, _)) = dial.launched else { return false };
        // A server that refuses has been reached.
        let failed =
            failed && dial.failure.as_ref().is_some_and(|it| it.kind == FailureKind::Offline);
        let wait = usual_head_start(notes.path(cx).hint) * if leg == Leg::Tcp { 2 } else { 1 };
        let to = dial.untried.take_if(|_| failed || cx.due(first + wait));
        let tries = to.is_some();
        if tries {
            self.launch(cx, pool, notes, arm, (leg, true), to);
        }
        tries
    }

    /// The best address not yet tried, and whether a lookup may still bring more.
    fn next_address(
        &mut self,
        cx: &mut Context,
        plan: &Plan,
        leg: Leg,
    ) -> (Option<(Target, SocketAddr)>, bool) {
        let own = [Target::of(&self.origin)];
        let mut pending = false;
        // A handshake with any alternative shows the origin's name, so its records must first allow that.
        let may_be_hidden = cx.config.host_tcp && cx.config.https_records;
        let cleared = !may_be_hidden || matches!(self.lookups.addresses(cx, &own[0]), Some(Ok(_)));
        for target in if leg == Leg::Quic && cleared { &plan.targets[..] } else { &own } {
            let answer = self.lookups.addresses(cx, target);
            let Some(dial) = &mut self.dials[leg as usize] else { break };
            match answer {
                None => pending = true,
                Some(Err(failure)) => _ = dial.failure.get_or_insert(failure),
                Some(Ok(addresses)) => {
                    let mut all = addresses.into_iter().map(|ip| SocketAddr::new(ip, target.port));
                    if let Some(address) = all.find(|address| !dial.tried.contains(address)) {
                        return (Some((target.clone(), address)), pending);
                    }
                }
            }
        }
        (None, pending)
    }

    /// A host's own stack needs no address, nor does a tunnel.
    fn launch(
        &mut self,
        cx: &mut Context,
        pool: &mut Pool,
        notes: &Notes,
        arm: Arm,
        (leg, metered): (Leg, bool),
        to: Option<(Target, SocketAddr)>,
    ) {
        let Some(dial) = &mut self.dials[leg as usize] else { return };
        if cx.config.has_metered && dial.launched.is_none() {
            dial.untried.clone_from(&to);
            cx.due(cx.now + HEAD_START / 2);
        }
        let (target, address) = to.unzip();
        dial.tried.extend(address);
        let first = dial.launched.map_or(cx.now, |(first, _)| first);
        dial.launched = Some((first, cx.now));

        let is_tunnel = leg == Leg::Quic && address.is_none();
        let mut conn = if is_tunnel { Conn::tunnel(cx, arm) } else { Conn::new(cx, leg, arm) };
        conn.setup.dns =
            self.lookups.last_answer(first).map_or(Duration::ZERO, |at| at - dial.started);
        (conn.target, conn.metered) = (target.filter(|_| leg == Leg::Quic), metered);
        let (conn, scope, origin) = (pool.add(cx, conn), self.scope, self.origin.clone());
        cx.act(match address.filter(|_| leg == Leg::Quic) {
            Some(address) => {
                let (repair, hint) =
                    (arm != Arm::Http3NoRepair, notes.path(cx).hint.filter(|_| !metered));
                Action::ConnectQuic { conn, scope, origin, address, repair, hint, metered }
            }
            None if is_tunnel => Action::ConnectTunnel { conn, scope, origin },
            None => Action::ConnectTcp { conn, scope, origin, address, metered },
        });
    }

    fn exhausted(&mut self, leg: Leg) -> Failure {
        let failure = self.dials[leg as usize].as_mut().and_then(|dial| dial.failure.take());
        failure.unwrap_or_else(|| {
            Failure::new(FailureKind::Connect, format!("no way to {}", self.origin))
        })
    }
}

/// A warm start.
impl Dials {
    pub(super) fn warm_up(
        &mut self,
        cx: &mut Context,
        pool: &mut Pool,
        notes: &Notes,
        plan: &Plan,
        guess: Option<IpAddr>,
    ) {
        self.start(cx, Leg::Quic);
        self.hurry_quic(cx.now + UNASKED_LIMIT);
        // Only the origin's own lookup can confirm an address.
        let target = plan.targets.first().filter(|target| target.host == self.origin.host());
        let guess = target.zip(guess).filter(|(it, _)| self.lookups.addresses(cx, it).is_none());
        if let Some((target, address)) = guess {
            let to = (target.clone(), SocketAddr::new(address, target.port));
            self.launch(cx, pool, notes, plan.arm, (Leg::Quic, false), Some(to));
        }
        let Some(dial) = &mut self.dials[Leg::Quic as usize] else { return };
        // An address that is only guessed is not worth a radio.
        (dial.unasked, dial.untried) = (true, None);
        let guess = guess.zip(pool.handshakes(Leg::Quic).pop());
        dial.guess = guess.map(|((_, address), conn)| Guess { conn, address, streams: None });
    }

    pub(super) fn is_unasked(&self, leg: Leg) -> bool {
        self.dials[leg as usize].as_ref().is_some_and(|dial| dial.unasked)
    }

    fn guess(&mut self, conn: u64) -> Option<&mut Guess> {
        self.dials[Leg::Quic as usize].as_mut()?.guess.as_mut().filter(|guess| guess.conn == conn)
    }

    pub(super) fn is_guess(&mut self, conn: u64) -> bool {
        self.guess(conn).is_some()
    }

    /// Whether a connection that is ready must wait for [`Self::check_guess`].
    pub(super) fn holds_back(&mut self, conn: u64, streams: usize) -> bool {
        self.guess(conn).map(|guess| guess.streams = Some(streams)).is_some()
    }

    /// Judges the guess once the lookup has answered. Returns a connection that is no longer held
    /// back, and its streams.
    pub(super) fn check_guess(
        &mut self,
        cx: &mut Context,
        pool: &mut Pool,
    ) -> Option<(u64, usize)> {
        let dial = self.dials[Leg::Quic as usize].as_mut()?;
        let guess = dial.guess?;
        let addresses = self.lookups.addresses(cx, &Target::of(&self.origin))?.unwrap_or_default();
        dial.guess = None;
        // The resolver's first choice starts at once, as it would have with no guess.
        if addresses.first() != Some(&guess.address) {
            dial.launched = None;
        }
        if addresses.contains(&guess.address) {
            return Some((guess.conn, guess.streams?));
        }
        dial.failure = None;
        pool.close(cx, guess.conn);
        None
    }
}

/// How long the QUIC leg is tried alone.
pub(super) fn head_start(cx: &Context, notes: &Notes) -> Duration {
    let notes = notes.path(cx);
    let lately_broken = notes.broken != Default::default();
    let unlikely = lately_broken || (cx.config.edges_only && notes.was_edge() == Some(false));
    match unlikely || cx.network_notes().udp_doubtful {
        true => Duration::ZERO,
        false => usual_head_start(notes.hint),
    }
}

/// The floor leaves room for the handshake's own arithmetic on a short path.
fn usual_head_start(hint: Option<PathHint>) -> Duration {
    hint.map_or(HEAD_START, |hint| (hint.rtt() * 3 / 2).clamp(HEAD_START / 2, HEAD_START * 4))
}

impl Dial {
    fn timed_out(&self, origin: &Origin, name: &str) -> Failure {
        let seconds = (self.deadline - self.started).as_secs_f64();
        match self.launched {
            Some(_) if self.guess.is_none() => Failure::new(
                FailureKind::ConnectTimeout,
                format!("no answer from {origin} over {name} in {seconds:.1} s"),
            ),
            _ => Failure::new(
                FailureKind::Dns,
                format!("cannot resolve {}: no answer in {seconds:.1} s", origin.host()),
            ),
        }
    }
}
