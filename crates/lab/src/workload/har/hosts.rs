//! The hosts of a recording: how far each was, and which are the user's to speed up.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use super::{call::Call, options::Replay};
use crate::workload::Host;

const MAX_HOSTS: usize = 1000;
/// A list for the user to pick from has this many.
const SHOWN: usize = 8;

#[derive(Debug)]
struct Recorded {
    name: String,
    host: Host,
    requests: usize,
    bytes: u64,
    handshakes: Vec<Duration>,
    least_wait: Duration,
}

impl Recorded {
    /// `pattern` is a host with or without its port, `*.` and a domain, or `*`.
    fn is(&self, pattern: &str) -> bool {
        let pattern = pattern.trim().to_lowercase();
        let bare = self.name.rsplit_once(':').map_or(&*self.name, |(name, _port)| name);
        [&*self.name, bare].into_iter().any(|name| match pattern.strip_prefix('*') {
            Some(end) => (end.is_empty() || end.starts_with('.')) && name.ends_with(end),
            None => name == pattern,
        })
    }

    fn round_trip(&self) -> Option<Duration> {
        self.handshakes.iter().copied().min()
    }
}

/// In the order of their first requests.
#[derive(Debug)]
pub(super) struct Hosts {
    all: Vec<Recorded>,
    /// The host of each call.
    of_calls: Vec<usize>,
    /// To the nearest host.
    least_round_trip: Option<Duration>,
    /// The user named none as theirs.
    guessed: bool,
}

impl Hosts {
    pub(super) fn new(calls: &[Call<'_>], replay: &Replay) -> Result<Self, String> {
        let (mut all, mut numbers, mut of_calls) = (Vec::new(), HashMap::new(), Vec::new());
        for Call { entry, size, .. } in calls {
            let name = entry.host().unwrap_or_default();
            let number = *numbers.entry(name.clone()).or_insert(all.len());
            if number == all.len() {
                let host = Host { number, tcp_only: true, ..Host::default() };
                let (handshakes, least_wait) = (Vec::new(), Duration::MAX);
                all.push(Recorded { name, host, requests: 0, bytes: 0, handshakes, least_wait });
            }
            let one = &mut all[number];
            one.host.tcp_only &= !entry.shows_http3();
            one.requests += 1;
            one.bytes = one.bytes.saturating_add(size.bytes()).saturating_add(entry.upload());
            one.handshakes.extend(entry.round_trip());
            one.least_wait = one.least_wait.min(entry.wait().unwrap_or(Duration::MAX));
            of_calls.push(number);
        }
        if all.len() > MAX_HOSTS {
            return Err(format!("{} hosts are over the limit of {MAX_HOSTS}", all.len()));
        }
        let Replay { edge_hosts, relay_hosts, .. } = replay;
        let least_round_trip = all.iter().filter_map(Recorded::round_trip).min();
        let mut hosts = Self { all, of_calls, least_round_trip, guessed: edge_hosts.is_empty() };
        let is_known = |pattern: &&String| hosts.all.iter().any(|one| one.is(pattern));
        if let Some(pattern) = edge_hosts.iter().chain(relay_hosts).find(|p| !is_known(p)) {
            return Err(format!("no replayed host is {pattern:?}. {}", hosts.largest()));
        }
        for one in &mut hosts.all {
            let among = |list: &[String]| {
                (!list.is_empty()).then(|| list.iter().any(|pattern| one.is(pattern)))
            };
            let (own, relayed) = (among(edge_hosts), among(relay_hosts));
            (one.host.foreign, one.host.relayed) = (!own.unwrap_or(one.host.number == 0), relayed);
        }
        Ok(hosts)
    }

    pub(super) fn count(&self) -> usize {
        self.all.len()
    }

    pub(super) fn of(&self, call: usize) -> Host {
        self.all[self.of_calls[call]].host
    }

    /// The part of that call's wait that was the recording's own network, and not the server.
    pub(super) fn round_trip(&self, call: usize) -> Duration {
        let one = &self.all[self.of_calls[call]];
        one.round_trip().or(self.least_round_trip).unwrap_or_default().min(one.least_wait)
    }

    pub(super) fn show_round_trips(&self) -> bool {
        self.least_round_trip.is_some()
    }

    /// Says how much of the traffic each step can reach, and names no host.
    pub(super) fn describe(&self) -> String {
        let part = |belongs: fn(Host) -> bool| {
            let some = || self.all.iter().filter(|one| belongs(one.host));
            let all_bytes: f64 = self.all.iter().map(|one| one.bytes as f64).sum();
            match some().count() {
                0 => "no host".to_owned(),
                count if count == self.all.len() => "every host".to_owned(),
                count => format!(
                    "{} ({}, {:.0}% of the bytes)",
                    counted(count, "host"),
                    counted(some().map(|one| one.requests).sum(), "request"),
                    100.0 * some().map(|one| one.bytes as f64).sum::<f64>() / all_bytes.max(1.0)
                ),
            }
        };
        let guess = match self.guessed && self.all.len() > 1 {
            true => ": the first request's, unless --edge-host names yours",
            false => "",
        };
        format!(
            "The recording shows HTTP/3 at {}. A relay carries {}. The edge serves {}{guess}.",
            part(|host| !host.tcp_only),
            part(|host| host.relayed != Some(false)),
            part(|host| !host.foreign),
        )
    }

    /// Names the hosts that matter most.
    pub(super) fn largest(&self) -> String {
        let mut all: Vec<_> = self.all.iter().collect();
        all.sort_by_key(|one| Reverse((one.bytes, one.requests)));
        let names: Vec<_> = all.iter().take(SHOWN).map(|one| one.name.as_str()).collect();
        let more = match all.len() - names.len() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        format!("Its first host is {}. By bytes: {}{more}.", self.all[0].name, names.join(", "))
    }
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
