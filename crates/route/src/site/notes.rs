//! One origin's part of the memory.

use std::time::Duration;

use http::HeaderMap;

use crate::context::Context;
use crate::discovery::{self, Target};
use crate::memory::PathNotes;
use crate::{Origin, PathHint, PathReport};

const LONGEST_ON_TCP: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(super) struct Notes {
    /// The origin as the memory spells it.
    key: String,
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
        Self { key: origin.to_string() }
    }

    fn path_key(&self, cx: &Context) -> String {
        format!("{} {}", cx.network.key(), self.key)
    }

    /// What is known of the origin on the current network.
    pub(super) fn path(&self, cx: &Context) -> PathNotes {
        cx.memory.paths.get(&self.path_key(cx)).cloned().unwrap_or_default()
    }

    pub(super) fn edit_path<'a>(&self, cx: &'a mut Context) -> &'a mut PathNotes {
        let (key, now) = (self.path_key(cx), cx.now);
        cx.learn().paths.edit(&key, now)
    }

    pub(super) fn measure(&self, cx: &mut Context, report: &PathReport) {
        let quality = &mut cx.edit_network().quality;
        quality.add_rtt(report.rtt);
        quality.add_loss(report.loss);
        let hint = &mut self.edit_path(cx).hint;
        let send_rate = report.send_rate.or(hint.and_then(|old| old.send_rate()));
        *hint = Some(PathHint::new(report.rtt, send_rate, report.loss));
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
