//! What a caller saw, and whether the network is to blame for it.

use std::time::Duration;

use fulmar_route::Retry;

use crate::evidence::check_after;
use crate::script::{Script, Spec, Spell, Step};
use crate::server::content;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// A quiet connection ends if nothing passes for about this long when its PING is due.
const KEEP_ALIVE_LEAD: Duration = Duration::from_secs(4);

#[derive(Debug, Default)]
pub(crate) struct Call {
    pub(crate) number: usize,
    pub(crate) spec: Spec,
    pub(crate) began: Duration,
    pub(crate) ended: Duration,
    /// When each attempt left, and whether by QUIC.
    pub(crate) sends: Vec<(Duration, bool)>,
    /// The last went through the relay.
    pub(crate) relayed: bool,
    /// `None` until the head has come.
    pub(crate) received: Option<usize>,
    pub(crate) away: bool,
    pub(crate) away_until: Duration,
    pub(crate) waiting_since: Duration,
    pub(crate) cancelled: bool,
    /// The start of the wait whose connection was last checked.
    pub(crate) checked: Option<Duration>,
    /// It went by TCP because HTTP/3 was marked broken.
    pub(crate) fled: bool,
    pub(crate) error: Option<String>,
    /// How often the server carried it out.
    pub(crate) runs: u32,
}

impl Call {
    pub(crate) fn new(number: usize, spec: Spec, began: Duration) -> Self {
        Self { number, spec, began, ..Self::default() }
    }

    /// Whether its caller is just back from a pause.
    pub(crate) fn returns(&mut self, now: Duration) -> bool {
        self.away_until <= now && std::mem::take(&mut self.away)
    }

    pub(crate) fn check_due(&self) -> Duration {
        let due = self.waiting_since + check_after(self.spec.stall_timeout);
        if self.checked == Some(self.waiting_since) { Duration::MAX } else { due }
    }

    pub(crate) fn progress(&mut self, at: Duration) {
        self.waiting_since = self.waiting_since.max(at);
    }

    pub(crate) fn take_head(&mut self, now: Duration) {
        assert_eq!(self.received.replace(0), None, "a second head: {self:?}");
        self.take_data(now, &[]);
    }

    pub(crate) fn take_data(&mut self, now: Duration, data: &[u8]) {
        let from = self.received.expect("data before the head");
        let expected = content(self.number, self.spec.size);
        assert!(expected[from..].starts_with(data), "wrong bytes: {self:?}");
        self.received = Some(from + data.len());
        if let Some((_, span)) = self.spec.pause.take_if(|(after, _)| from + data.len() >= *after) {
            (self.away, self.away_until) = (true, now + span);
            self.progress(now + span);
        }
    }

    /// Whether it was kept from HTTP/3, which had done no worse than TCP.
    pub(crate) fn fled_needlessly(&self, script: &Script) -> bool {
        let so_far = Duration::ZERO..self.ended;
        self.fled
            && !script.has_step(|it| it == Step::Restart, &so_far)
            && !script.has_spell(&[Spell::UdpBlocked], Duration::ZERO, &so_far)
    }

    /// What is wrong with a call that has ended, if anything.
    pub(crate) fn fault(&self, script: &Script) -> Option<&'static str> {
        if !self.spec.method.is_safe() && self.spec.retry == Retry::IfIdempotent && self.runs > 1 {
            return Some("a POST ran twice");
        }
        match self.error {
            None => (self.received != Some(self.spec.size)).then_some("a body was cut short"),
            Some(_) => (!self.cancelled && !self.was_doomed(script)).then_some("a call failed"),
        }
    }

    fn was_doomed(&self, script: &Script) -> bool {
        use Spell::*;
        let (sent, by_quic) = self.sends.last().copied().unwrap_or((self.began, true));
        let (wanted, any) = (self.began.max(self.away_until), Duration::ZERO);
        let repeatable = match (self.received, self.spec.retry) {
            _ if self.runs >= 3 => false,
            (Some(_), _) => self.spec.etag,
            (None, _) if self.spec.method.is_idempotent() => true,
            (None, Retry::IfUnacknowledged) => by_quic && !self.relayed && self.runs == 0,
            (None, retry) => retry == Retry::Always,
        };
        // With half of its time lost to one spell, backing off may take the rest.
        let limit = if self.sends.is_empty() { CONNECT_TIMEOUT } else { self.spec.stall_timeout };
        let starved = script.has_spell(&[Stall, Outage, Offline], limit / 2, &(wanted..self.ended));
        // Nothing connects while the device is offline, and a refusal is believed 3 s later.
        let lately = self.ended.saturating_sub(Duration::from_secs(4))..self.ended;
        let unreachable = script.has_spell(&[Offline], any, &(wanted..wanted + script.rtt * 3))
            || script.has_spell(&[ServerDown], any, &lately);
        let flight = sent..self.ended;
        let severed = if by_quic {
            // Until a head comes, the connection may have been dead all along.
            let idle = if self.received.is_none() { IDLE_TIMEOUT } else { any };
            script.has_step(|it| it == Step::Restart, &(sent.saturating_sub(idle)..self.ended))
                || script.has_spell(&[UdpBlocked], any, &flight)
                || script.has_spell(&[Stall, Outage, Offline], KEEP_ALIVE_LEAD, &flight)
        } else {
            script.has_step(|it| matches!(it, Step::Restart | Step::Move(_)), &flight)
        };
        // A dead connection's successor needs a network, and a quiet one's death is found late.
        let late = self.checked == Some(self.waiting_since);
        let cornered = script.is(Offline, self.ended)
            || late && script.has_spell(&[Stall, Outage, Offline], any, &lately);
        // What a host's own stack makes of a request is what the app had before.
        let hosts = (!by_quic || self.relayed) && script.config.host_tcp;
        starved || unreachable || hosts || severed && (!repeatable || cornered)
    }
}
