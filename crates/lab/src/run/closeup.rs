//! Draws from a trial what the page shows of it: its packets, its timeline and its requests.

use std::{collections::BTreeMap, time::Duration};

use fulmar_report::{FIRST_ROUND, Packets, Results, Row, Slot, Span, Timeline, Waterfall, spread};

use crate::{
    experiment::Cell,
    measure::Observed,
    units::Size,
    workload::{Plan, Request, without_secrets},
};

/// About one for each pixel of the chart.
const BINS: usize = 300;
/// More would make a page that nobody reads.
const MAX_WATERFALLS: usize = 4;
const MAX_ROWS: usize = 200;
/// The endings of a URL's path that are kept as its kind. Any other could be a part of a secret.
const KINDS: [&str; 16] = [
    "avif", "css", "gif", "html", "ico", "jpeg", "jpg", "js", "json", "mp4", "png", "svg", "ttf",
    "webp", "woff", "woff2",
];

/// There are none on a real network.
pub(super) fn packets(observed: &Observed) -> Option<Packets> {
    let mut packets = Packets { sent: observed.log.len() as u64, ..Packets::default() };
    for cause in observed.log.iter().filter_map(|packet| packet.lost) {
        *packets.lost.entry(cause).or_default() += 1;
    }
    (packets.sent > 0).then_some(packets)
}

pub(super) fn timeline(subject: String, observed: &Observed, plan: &Plan) -> Timeline {
    let length = observed.length(plan).max(Duration::from_micros(1));
    let bins = |events: &mut dyn Iterator<Item = (Duration, u64)>| {
        let mut bins = vec![0; BINS];
        for (time, amount) in events.filter(|&(time, _)| time <= length) {
            bins[((time.div_duration_f64(length) * BINS as f64) as usize).min(BINS - 1)] += amount;
        }
        bins
    };
    let packets = observed.packets(Duration::ZERO, length).filter(|packet| packet.flow == 0);
    let since = |time: Duration| time - observed.start;
    Timeline {
        subject,
        length_s: length.as_secs_f64(),
        arrived_bytes: bins(
            &mut packets.clone().filter_map(|p| Some((since(p.arrived?), p.bytes.into()))),
        ),
        lost: bins(&mut packets.filter(|p| p.arrived.is_none()).map(|p| (since(p.sent), 1))),
        repaired: bins(&mut observed.repairs.iter().copied()),
        finished: bins(&mut observed.exchanges.iter().map(|exchange| (exchange.end, 1))),
    }
}

/// The start, first byte and end of each request that has a row, by its index.
type Times = BTreeMap<usize, [f64; 3]>;

/// The requests of the first trials in a few cells, until the run shows which trial is the most usual.
#[derive(Debug)]
pub(super) struct Waterfalls(BTreeMap<usize, Draft>);

#[derive(Debug)]
struct Draft {
    requests: usize,
    rows: BTreeMap<usize, Row>,
    /// By contender and number.
    trials: BTreeMap<(usize, usize), Times>,
}

impl Waterfalls {
    /// For the first cells that are one client's list of requests, the typical ones before others.
    pub(super) fn new(cells: &[&Cell], show_urls: bool) -> Self {
        let mut places: Vec<_> = (0..cells.len()).collect();
        places.sort_by_key(|&place| cells[place].is_stress());
        let draft = |place: usize| {
            let Cell { workload, request: named, .. } = cells[place];
            let Plan::Requests { requests, .. } = &workload.plan else { return None };
            let evenly = (0..requests.len()).rev().step_by(requests.len().div_ceil(MAX_ROWS));
            let row = |index: usize| {
                let (label, named) = (label(&requests[index], show_urls), Some(index) == *named);
                (index, Row { number: index + 1, label, named, spans: Vec::new() })
            };
            let rows = evenly.chain([0]).chain(*named).map(row).collect();
            let draft = Draft { requests: requests.len(), rows, trials: BTreeMap::new() };
            workload.beside.is_empty().then_some((place, draft))
        };
        Self(places.into_iter().filter_map(draft).take(MAX_WATERFALLS).collect())
    }

    pub(super) fn record(&mut self, slot: Slot, observed: &Observed) {
        let Some(draft) = self.0.get_mut(&slot.cell).filter(|_| slot.number <= FIRST_ROUND) else {
            return;
        };
        let shown = observed.exchanges.iter().filter(|e| draft.rows.contains_key(&e.index));
        let times =
            shown.map(|e| (e.index, [e.start, e.first_byte, e.end].map(|time| time.as_secs_f64())));
        draft.trials.insert((slot.contender, slot.number), times.collect());
    }

    pub(super) fn add_to(self, results: &mut Results) {
        for (place, Draft { requests, rows, trials }) in self.0 {
            let among = results.cells[place].rounds().min(FIRST_ROUND);
            let Some(trial) = results.usual_trial(place, among) else {
                continue;
            };
            let span = |contender, index| {
                let times = |number| trials.get(&(contender, number))?.get(&index).copied();
                let spread = spread((1..=among).filter_map(times).map(|[.., end]| end).collect());
                times(trial).map(|[start, first_byte, end]| Span { start, first_byte, end, spread })
            };
            let contenders = 0..results.contenders.len();
            let filled = |(index, row)| Row {
                spans: contenders.clone().map(|contender| span(contender, index)).collect(),
                ..row
            };
            let rows = rows.into_iter().map(filled).collect();
            results.cells[place].waterfall = Some(Waterfall { trial, among, requests, rows });
        }
    }
}

/// A request's kind and size, or if asked for its host and path. Never its query or credentials.
fn label(request: &Request, show_url: bool) -> String {
    let url = request.address().map(without_secrets);
    if let (Some(url), true) = (url, show_url) {
        return url.to_owned();
    }
    let ending =
        url.and_then(|url| Some(url.split_once('/')?.1.rsplit_once('.')?.1.to_lowercase()));
    let size = |bytes: u64| match bytes {
        ..1000 => Size(bytes),
        1000..1_000_000 => Size((bytes + 500) / 1000 * 1000),
        _ => Size((bytes + 50_000) / 100_000 * 100_000),
    };
    let parts = [
        ending.filter(|ending| KINDS.contains(&ending.as_str())),
        (request.up > 0).then(|| format!("{} up", size(request.up))),
        (request.down > 0).then(|| size(request.down).to_string()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
