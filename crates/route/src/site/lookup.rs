//! Name lookups, shared by both legs and kept for a short while.

use std::net::IpAddr;
use std::time::Duration;

use crate::context::Context;
use crate::discovery::{self, Target};
use crate::{Action, Failure, FailureKind, LookupId, Origin, Resolution, Scope, Time};

/// Resolvers give no TTL, and have their own caches. This only spares a fallback or a second
/// connection the wait.
const KEPT: Duration = Duration::from_secs(60);

#[derive(Debug)]
struct Lookup {
    serial: u64,
    host: String,
    /// When it was asked, and then when it was answered.
    at: Time,
    answer: Option<Result<Vec<IpAddr>, Failure>>,
    /// What the HTTPS records said, for the origin's own host.
    targets: Vec<Target>,
    ech: bool,
}

#[derive(Debug)]
pub(super) struct Lookups {
    site: u64,
    scope: Scope,
    origin: Origin,
    lookups: Vec<Lookup>,
}

impl Lookups {
    pub(super) fn new(site: u64, scope: Scope, origin: Origin) -> Self {
        Self { site, scope, origin, lookups: Vec::new() }
    }

    /// The target's addresses in the order to try them, or `None` while they are looked up.
    pub(super) fn addresses(
        &mut self,
        cx: &mut Context,
        target: &Target,
    ) -> Option<Result<Vec<IpAddr>, Failure>> {
        if let Ok(address) = target.host.parse() {
            return Some(Ok(vec![address]));
        }
        if let Some(lookup) = self.lookups.iter().find(|lookup| lookup.host == target.host) {
            return lookup.answer.clone();
        }
        let (serial, host) = (cx.next_serial(), target.host.clone());
        let lookup = LookupId { site: self.site, serial };
        cx.act(Action::Resolve {
            lookup,
            scope: self.scope,
            host: host.clone(),
            port: target.port,
        });
        self.lookups.push(Lookup {
            serial,
            host,
            at: cx.now,
            answer: None,
            targets: Vec::new(),
            ech: false,
        });
        None
    }

    pub(super) fn drop_old(&mut self, now: Time) {
        self.lookups.retain(|lookup| now - lookup.at < KEPT);
    }

    pub(super) fn drop_failed(&mut self) {
        self.lookups.retain(|lookup| !matches!(lookup.answer, Some(Err(_))));
    }

    pub(super) fn clear(&mut self) {
        self.lookups.clear();
    }

    pub(super) fn drop_answers(&mut self) {
        self.lookups.retain(|lookup| lookup.answer.is_none());
    }

    /// When the latest answer came, of those that came by `limit`.
    pub(super) fn last_answer(&self, limit: Time) -> Option<Time> {
        let answered = self.lookups.iter().filter(|lookup| lookup.answer.is_some());
        answered.map(|lookup| lookup.at).filter(|&at| at <= limit).max()
    }

    pub(super) fn resolved(
        &mut self,
        cx: &Context,
        serial: u64,
        answer: Result<Resolution, String>,
    ) {
        let Some(lookup) = self.lookups.iter_mut().find(|lookup| lookup.serial == serial) else {
            return;
        };
        let addresses = answer.and_then(|resolution| {
            if lookup.host == self.origin.host() {
                lookup.targets = discovery::from_records(&self.origin, &resolution.https);
                lookup.ech = resolution.https.iter().any(|record| record.ech);
            }
            let addresses = discovery::interleave(&resolution.addresses);
            if addresses.is_empty() { Err("it has no address".to_owned()) } else { Ok(addresses) }
        });
        let failure = |cause| {
            Failure::new(FailureKind::Dns, format!("cannot resolve {}: {cause}", lookup.host))
        };
        lookup.answer = Some(addresses.map_err(failure));
        lookup.at = cx.now;
    }

    /// Whether the origin's HTTPS records offer Encrypted Client Hello (RFC 9849).
    pub(super) fn offers_ech(&self) -> bool {
        self.lookups.iter().any(|lookup| lookup.ech)
    }

    pub(super) fn record_targets(&self) -> &[Target] {
        let own = self.lookups.iter().find(|lookup| lookup.host == self.origin.host());
        own.map_or(&[], |lookup| &lookup.targets)
    }
}
