//! One origin's part of the memory.

use std::time::Duration;

use http::HeaderMap;

use crate::context::Context;
use crate::discovery::{self, Target};
use crate::memory::PathNotes;
use crate::time::Backoff;
use crate::{Origin, PathHint, PathReport};

const LONGEST_ON_TCP: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(super) struct Notes {
    /// The origin as the memory spells it.
    key: String,
    /// The same for the relay, if these are the notes on the way through it.
    relay: Option<String>,
}

/// What a response's `Alt-Svc` did to the known alternatives.
#[derive(Debug, PartialEq)]
pub(super) enum Advertisement {
    Absent,
    Cleared,
    Stored,
}

impl Notes {
    pub(super) fn new(origin: &Origin) -> Self {
        Self { key: origin.to_string(), relay: None }
    }

    pub(super) fn through(&self, relay: &Origin) -> Self {
        Self { key: self.key.clone(), relay: Some(relay.to_string()) }
    }

    pub(super) fn is_relayed(&self) -> bool {
        self.relay.is_some()
    }

    fn path_key(&self, cx: &Context) -> String {
        match cx.config.relay.as_ref().filter(|_| self.is_relayed()) {
            Some(relay) => format!("{} {} via {}", cx.network.key(), self.key, relay.mark()),
            None => format!("{} {}", cx.network.key(), self.key),
        }
    }

    /// The key of the path that QUIC runs over, which all relayed origins share.
    fn quic_key(&self, cx: &Context) -> String {
        format!("{} {}", cx.network.key(), self.relay.as_ref().unwrap_or(&self.key))
    }

    /// What is known of the origin on the current network.
    pub(super) fn path(&self, cx: &Context) -> PathNotes {
        let mut notes = cx.memory.paths.get(&self.path_key(cx)).cloned().unwrap_or_default();
        if self.is_relayed()
            && let Some(relay) = cx.memory.paths.get(&self.quic_key(cx))
        {
            notes.hint = relay.hint;
            if relay.broken.holds(cx.now) {
                notes.broken = relay.broken;
            }
        }
        notes
    }

    pub(super) fn edit_path<'a>(&self, cx: &'a mut Context) -> &'a mut PathNotes {
        let (key, now) = (self.path_key(cx), cx.now);
        cx.learn().paths.edit(&key, now)
    }

    fn edit_quic<'a>(&self, cx: &'a mut Context) -> &'a mut PathNotes {
        let (key, now) = (self.quic_key(cx), cx.now);
        cx.learn().paths.edit(&key, now)
    }

    /// Changes the mark against the QUIC leg: the origin's, and if `widely` the relay's too.
    pub(super) fn edit_broken(&self, cx: &mut Context, widely: bool, edit: &dyn Fn(&mut Backoff)) {
        edit(&mut self.edit_path(cx).broken);
        if widely && self.is_relayed() {
            edit(&mut self.edit_quic(cx).broken);
        }
    }

    pub(super) fn measure(&self, cx: &mut Context, report: &PathReport) {
        let now = cx.now;
        let quality = &mut cx.edit_network().quality;
        quality.add_rtt(report.rtt);
        quality.add_loss(report.loss);
        let PathNotes { hint, identity, .. } = self.edit_quic(cx);
        let send_rate = report.send_rate.or(hint.and_then(|old| old.send_rate()));
        *hint = Some(PathHint::new(report.rtt, send_rate, report.loss));
        *identity = report.loss_tolerant.map(|is_edge| (is_edge, now)).or(*identity);
    }

    pub(super) fn identify(&self, cx: &mut Context, is_edge: bool) {
        cx.save(!is_edge);
        self.edit_path(cx).identity = Some((is_edge, cx.now));
    }

    /// TCP has clearly beaten HTTP/3's `quic_rate`, in bytes per second.
    pub(super) fn prefer_tcp(&self, cx: &mut Context, quic_rate: f64) {
        let now = cx.now;
        cx.save(true);
        let notes = self.edit_path(cx);
        notes.tcp_faster.strike(now, LONGEST_ON_TCP);
        (notes.settled, notes.quic_rate) = (Default::default(), quic_rate as u64);
        // The plan that the rest of this pass works from is out of date.
        cx.due(now + Duration::from_micros(1));
    }

    /// The alternatives that hold here and now, best first.
    pub(super) fn alternatives<'a>(&self, cx: &'a Context) -> impl Iterator<Item = &'a Target> {
        let holding = cx.memory.origins.get(&self.key).into_iter().flatten().filter(|it| {
            it.expires > cx.now && it.network.as_ref().is_none_or(|key| key == cx.network.key())
        });
        holding.map(|alternative| &alternative.target)
    }

    /// Takes in a response's `Alt-Svc`.
    pub(super) fn discover(
        &self,
        cx: &mut Context,
        origin: &Origin,
        headers: &HeaderMap,
    ) -> Advertisement {
        let now = cx.now;
        let found = discovery::from_headers(origin, headers, cx.network.key(), now);
        let Some(found) = found.filter(|_| origin.is_secure()) else {
            return Advertisement::Absent;
        };
        if found.is_empty() {
            return Advertisement::Cleared;
        }
        // Most responses only repeat what is known, with a later expiry.
        let known = cx.memory.origins.get(&self.key).into_iter().flatten();
        let known = known.filter(|it| it.expires > now).map(|it| (&it.target, &it.network));
        let is_news = !known.eq(found.iter().map(|it| (&it.target, &it.network)));
        cx.save(is_news);
        *cx.learn().origins.edit(&self.key, now) = found;
        Advertisement::Stored
    }

    /// Returns whether there were any.
    pub(super) fn forget_alternatives(&self, cx: &mut Context) -> bool {
        let (any, now) =
            (cx.memory.origins.get(&self.key).is_some_and(|it| !it.is_empty()), cx.now);
        if any {
            cx.save(true);
            cx.learn().origins.edit(&self.key, now).clear();
        }
        any
    }
}
