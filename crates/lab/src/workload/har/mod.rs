//! Turns a HAR recording into a list of requests, and says what it understood.
//!
//! Only sizes, times and URLs are kept. No host or URL is in the sentences that reach a result.

mod call;
mod causes;
mod entry;
mod hosts;
mod options;
mod pages;

use std::{collections::BTreeMap, path::Path, time::Duration};

use serde::Deserialize;
use serde_json::Value;

pub use self::options::Replay;
use self::{
    call::Call,
    entry::{BodySize, Dialect, Entry},
    hosts::{Hosts, counted},
    pages::Pages,
};
use super::Request;
use crate::{InputError, input::read_text, units::Time};

/// Recordings hold whole bodies, so they get large.
const MAX_MB: u64 = 1000;
/// A longer silence is someone reading, which no transport shortens.
const MAX_PAUSE: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
#[serde(expecting = "an object that has a log")]
struct Har {
    log: Log,
}

#[derive(Deserialize)]
#[serde(expecting = "an object that has entries")]
struct Log {
    #[serde(default)]
    creator: Value,
    entries: Vec<Entry>,
}

#[derive(Debug)]
pub(crate) struct Recording {
    pub(crate) requests: Vec<Request>,
    /// What was understood, in sentences that a report may keep.
    pub(crate) account: Vec<String>,
    /// How much of it each step can speed up.
    pub(crate) reach: String,
    /// A sentence that names hosts, for the user's eyes only.
    pub(crate) hosts: String,
}

pub(crate) fn load(path: &Path, replay: &Replay) -> Result<Recording, InputError> {
    parse(&read_text(path, MAX_MB)?, replay).map_err(|error| InputError::in_file(path, error))
}

fn parse(text: &str, replay: &Replay) -> Result<Recording, String> {
    let Har { log } = serde_json::from_str(text).map_err(|error| match error.is_eof() {
        true => format!("not a HAR file, or one that is cut short: {error}"),
        false => format!("not a HAR file: {error}"),
    })?;
    let (dialect, entries) = (Dialect::of(&log.creator, &log.entries), in_order(&log.entries)?);
    let pages = Pages::new(entries.iter().map(|&(_, entry)| entry));
    let picked = pages.pick(&replay.pages)?;
    let (mut calls, mut skipped) = (Vec::new(), BTreeMap::new());
    for (&(start, entry), page) in entries.iter().zip(&pages.of_entries) {
        let on_page = picked.binary_search(page).map_err(|_| "on other pages");
        match on_page.and_then(|_| entry.crossed(dialect)) {
            Ok(size) => calls.push(Call { entry, start, size }),
            Err(why) => *skipped.entry(why).or_default() += 1,
        }
    }
    let mut account = vec![tally(calls.len(), &skipped)];
    account.extend(pages.describe(&picked));
    if calls.is_empty() {
        return Err(format!("nothing in it crossed the network. {}", account.join(" ")));
    }
    let no_size = |call: &Call<'_>| call.size == BodySize::Unknown;
    if calls.iter().all(|call| call.size.bytes() == 0) && calls.iter().any(no_size) {
        return Err("no response has a size in bodySize, _transferSize, content or Content-Length; export it again with sizes".into());
    }

    let (hosts, causes) = (Hosts::new(&calls, replay)?, causes::find(&calls));
    let request = |(index, (call, &(after, gap))): (usize, (&Call<'_>, &(_, Duration)))| {
        let wait = call.entry.wait().unwrap_or_default().saturating_sub(hosts.round_trip(index));
        Request {
            down: call.size.bytes(),
            up: call.entry.upload(),
            after,
            delay: gap.min(MAX_PAUSE),
            wait: Duration::from_millis((wait.as_secs_f64() * 1e3).round() as u64),
            host: hosts.of(index),
            url: None,
            recorded: Some(call.entry.url().to_owned()),
        }
    };
    let requests: Vec<_> = calls.iter().zip(&causes).enumerate().map(request).collect();
    account.push(shape(&requests, hosts.count()));
    let pauses = causes.iter().filter(|&&(_, gap)| gap > MAX_PAUSE).count();
    account.extend(doubts(&calls, pauses, &hosts));
    Ok(Recording { requests, account, reach: hosts.describe(), hosts: hosts.largest() })
}

/// The entries by their starts, which count from the earliest.
fn in_order(entries: &[Entry]) -> Result<Vec<(Duration, &Entry)>, String> {
    let (mut timed, mut first_is_zoned) = (Vec::new(), None);
    for (number, entry) in (1..).zip(entries) {
        let (start, zoned) = entry.start().map_err(|error| format!("entry {number}: {error}"))?;
        if *first_is_zoned.get_or_insert(zoned) != zoned {
            return Err(format!("of entries 1 and {number}, only one has a time zone"));
        }
        timed.push((start, entry));
    }
    timed.sort_by_key(|&(start, _)| start);
    Ok(timed.iter().map(|&(start, entry)| ((start - timed[0].0).unsigned_abs(), entry)).collect())
}

fn tally(replayed: usize, skipped: &BTreeMap<&str, usize>) -> String {
    let reasons: Vec<_> = skipped.iter().map(|(why, count)| format!("{count} {why}")).collect();
    let why = if skipped.is_empty() { String::new() } else { format!(" ({})", reasons.join(", ")) };
    let entries = if replayed == 1 { "entry" } else { "entries" };
    let skipped: usize = skipped.values().sum();
    format!("The recording: {replayed} {entries} replayed, {skipped} skipped{why}.")
}

fn shape(requests: &[Request], hosts: usize) -> String {
    // Of the chain that ends in each request: its length, the servers' time, and the app's.
    let mut chains: Vec<(usize, Duration, Duration)> = Vec::new();
    for request in requests {
        let (length, servers, app) = request.after.map_or(Default::default(), |at| chains[at]);
        chains.push((length + 1, servers + request.wait, app + request.delay));
    }
    let (length, servers, app) = chains.into_iter().max().unwrap_or_default();
    let bytes = |size: fn(&Request) -> u64| requests.iter().map(size).fold(0, u64::saturating_add);
    let time = |time: Duration| Time(Duration::from_millis(time.as_millis() as u64));
    format!(
        "That is {} to {}, with {} bytes down and {} up. The servers' time is {} in all. \
        The longest chain is {}, and waits {} for servers and {} for the app.",
        counted(requests.len(), "request"),
        counted(hosts, "host"),
        bytes(|request| request.down),
        bytes(|request| request.up),
        time(requests.iter().map(|request| request.wait).sum()),
        counted(length, "request"),
        time(servers),
        time(app),
    )
}

/// A sentence for each way in which the replay may differ from what happened.
fn doubts(calls: &[Call<'_>], pauses: usize, hosts: &Hosts) -> Vec<String> {
    let count = |test: fn(&Call<'_>) -> bool| calls.iter().filter(|call| test(call)).count();
    let waits = count(|call| call.entry.wait().is_some_and(|wait| !wait.is_zero()));
    let is_coarse = calls.len() > 1 && count(|call| call.start.subsec_nanos() > 0) == 0;
    let doubts = [
        (count(|call| call.size == BodySize::Unknown), "no size, so an empty body is replayed"),
        (
            count(|call| matches!(call.size, BodySize::Unpacked(_))),
            "only a size before compression, which is too large",
        ),
        (
            count(|call| call.entry.wait().is_none()),
            "no timings.wait, so no server's time is replayed and a gain may look too large",
        ),
        (
            if hosts.show_round_trips() { 0 } else { waits },
            "a server's time that includes the recording's round trip, since no handshake shows that",
        ),
        (pauses, "a pause of over 1 s before the start, which is cut to 1 s"),
        (
            if is_coarse { calls.len() } else { 0 },
            "a start in whole seconds, so what each waited for is a guess: those of one second go together",
        ),
    ];
    let sentence = |(count, what)| {
        format!("{} {} {what}.", counted(count, "request"), if count == 1 { "has" } else { "have" })
    };
    doubts.into_iter().filter(|&(count, _)| count > 0).map(sentence).collect()
}

#[cfg(test)]
mod tests;
