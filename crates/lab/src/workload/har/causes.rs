//! Works out what each recorded request waited for, which a recording doesn't say.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use super::call::Call;

/// How long an app takes, at most, to act on a response. A wider window would join more requests to
/// a document or a reply, where they really waited for something later.
const REACTION: Duration = Duration::from_millis(250);
/// A busy browser takes up to this to let a request go. One that it holds for longer awaits its turn.
const DISPATCH: Duration = Duration::from_millis(50);

/// For each call, in the order of their starts: the earlier one that it waited for, and the time
/// from that one's end, which is the app's own work.
///
/// The cause is a response that has just come: the one that named the request, or else the last that
/// could have. Failing that it is the last of any kind and age. A request that the browser held back,
/// as it does images until the scripts that block the page have come, waited for what ended its hold.
pub(super) fn find(calls: &[Call<'_>]) -> Vec<(Option<usize>, Duration)> {
    let (mut ends, mut readable_ends) = (BTreeMap::new(), BTreeMap::new());
    let (mut by_url, mut by_redirect) = (HashMap::new(), HashMap::new());
    let mut first_to_answer: Option<usize> = None;
    let mut causes = Vec::new();
    for (index, call @ Call { entry, start, .. }) in calls.iter().enumerate() {
        let last =
            |ends: &BTreeMap<Duration, usize>| ends.range(..=start).next_back().map(|e| *e.1);
        // A document names what it needs while it is still arriving.
        let is_fresh = |&cause: &usize| {
            calls[cause].first_byte() <= *start && *start <= calls[cause].end() + REACTION
        };
        let named = by_redirect.get(entry.url()).or_else(|| by_url.get(entry.named_by()?));
        let cause = (named.copied().filter(is_fresh))
            .or_else(|| last(&readable_ends).filter(|_| !entry.is_media()).filter(is_fresh))
            .or_else(|| last(&ends))
            .or_else(|| first_to_answer.filter(is_fresh));
        let since = cause.map_or(calls[0].start, |cause| calls[cause].end());
        let let_go = *start + entry.held_back();
        let turn = ends.range(*start..=let_go).next_back().filter(|_| let_go > *start + DISPATCH);
        causes.push(match turn {
            Some((&end, &cause)) => (Some(cause), let_go - end),
            None => (cause, start.saturating_sub(since)),
        });

        ends.insert(call.end(), index);
        if !entry.is_media() {
            readable_ends.insert(call.end(), index);
        }
        by_url.insert(entry.url(), index);
        by_redirect.extend(entry.redirects_to().map(|url| (url, index)));
        if first_to_answer.is_none_or(|first| call.first_byte() < calls[first].first_byte()) {
            first_to_answer = Some(index);
        }
    }
    causes
}
