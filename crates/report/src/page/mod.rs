//! `report.html`: one file, with no script and nothing to fetch.

mod charts;
mod closeups;
mod intervals;
mod svg;

use std::collections::{BTreeSet, HashSet};

pub(crate) use charts::poster;
use fulmar_input::units::Share;

use self::{
    charts::{MAX_PANELS, Sweep},
    intervals::intervals,
    svg::{Svg, WIDTH},
};
use crate::{
    finding::{medians, sentences},
    results::{CellResult, Measure, Mode, Results},
    tables::{published_table, tables},
    text::{
        Escaped, Table,
        phrases::{bounds, change, kind, place, price},
        standing,
    },
    verdict::{Call, Group},
};

const INTERVALS: &str = "Trials that share a seed are compared in pairs. A mark is the median of the pairs, and its \
    bar holds the true median at least 98 times in 100. Within 3% is level.";

pub(crate) fn page(results: &Results) -> String {
    let (measure, sweep) = (results.headline(), Sweep::of(results));
    let whiskers = "Medians. An upright line runs from the 10th to the 90th percentile.";
    let dots = "Each mark is one trial, and the upright line is their median.";
    let legend = |measure| charts::legend(results, measure, WIDTH).finish("Key");
    let lines =
        sweep.map(|sweep| legend(measure) + &panels(charts::lines(results, sweep, measure)));
    let has_data = results.all_trials().any(|trial| trial.values.contains_key(&Measure::WireBytes));
    let data = has_data.then(|| {
        let legend = sweep.map(|_| legend(Measure::WireBytes)).unwrap_or_default();
        legend + &panels(charts::overview(results, Measure::WireBytes))
    });
    // Steps mean little until the reader knows what they are, and how much they reach.
    let about = wrapped("<p>", Escaped(&results.about).to_string(), "</p>\n");
    let (about_steps, about) = match results.baseline() {
        Some(_) => (about, String::new()),
        None => (String::new(), about),
    };
    let timeline = results.timeline.as_ref().map(|timeline| {
        panels(vec![(
            format!("One trial's timeline: {}", timeline.subject),
            closeups::timeline(timeline),
        )])
    });
    let sections: [(&str, &str, String); _] = [
        (
            if results.baseline().is_some() { "What each step gives" } else { "Against each peer" },
            INTERVALS,
            Group::all(results)
                .map(|group| matches(results, &group))
                .chain([about_steps])
                .collect(),
        ),
        (
            "Network by network",
            "A stress test loses 5% of its packets or more, or has an outage or a fault. Real bad networks mostly stall and queue.",
            cell_by_cell(results),
        ),
        (
            &format!("{} against {}", measure.name(), sweep.map_or("", Sweep::name)),
            whiskers,
            lines.unwrap_or_default(),
        ),
        ("Every trial", dots, panels(charts::distributions(results, measure))),
        (
            "Requests",
            "A bar is pale until its first byte arrives. The thin line runs from the 10th to the 90th percentile of its end.",
            waterfalls(results),
        ),
        (
            "RTT × loss",
            "How many times as long the best of the other contenders took. Boxed cells are lost beyond chance.",
            heat_maps(results),
        ),
        (
            "Data cost",
            &format!(
                "IP bytes sent for each byte of a body: headers, retransmissions, copies and repair. {}",
                if sweep.is_some() { whiskers } else { dots }
            ),
            data.unwrap_or_default(),
        ),
        (
            "Why packets were lost",
            "Both ways, in the trials that finished. The thin line runs from the 10th to the 90th percentile.",
            losses(results),
        ),
        (
            "One trial",
            "The first trial in the cell with the most loss. Taller strokes stand for more.",
            timeline.unwrap_or_default(),
        ),
        (
            "Figures",
            "A failed trial ranks last. No protocol with a one-round-trip handshake beats the floor from a cold start.",
            tables(results).iter().map(Table::html).collect(),
        ),
        (
            "Published figures",
            "For context only: other people measured these, on other systems and real networks.",
            published_table(results).map(|table| table.html()).unwrap_or_default(),
        ),
        (
            "Links",
            "Each direction is a drop-tail queue, then the rate, then loss, then half the RTT.",
            links(results),
        ),
    ];
    let section = |(heading, explanation, body): &(&str, &str, String)| {
        format!("<h2>{heading}</h2>\n<p class=\"quiet\">{explanation}</p>\n{body}\n")
    };
    let sections: String =
        sections.iter().filter(|(_, _, body)| !body.is_empty()).map(section).collect();
    let sentences = sentences(results);
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}</title>\n<style>\n{css}</style>\n<main>\n<h1>{title}</h1>\n\
         <p class=\"finding\">{verdict}</p>\n<p>{rest}</p>\n\
         <p class=\"quiet\">{mode}, seed {seed}; {host}.</p>\n{sections}\
         <h2>About this run</h2>\n{about}{notes}</main>\n</html>\n",
        title = Escaped(&results.title),
        css = include_str!("page.css"),
        verdict = Escaped(&sentences[0]),
        rest = Escaped(&sentences[1..].join(" ")),
        notes = list(results.notes.iter().map(|note| Escaped(note).to_string())),
        mode = if results.mode == Mode::Sim {
            "Simulated in virtual time"
        } else {
            "Live, with real sockets"
        },
        seed = results.seed,
        host = Escaped(&results.host),
    )
}

fn panels(panels: Vec<(String, Svg)>) -> String {
    let panels: String = panels.iter().map(|(description, svg)| svg.finish(description)).collect();
    wrapped("<div class=\"panels\">\n", panels, "</div>")
}

fn list(items: impl Iterator<Item = String>) -> String {
    wrapped("<ul>", items.map(|item| format!("<li>{item}</li>")).collect(), "</ul>")
}

/// Nothing, if there is nothing inside.
fn wrapped(open: &str, inside: String, close: &str) -> String {
    if inside.is_empty() { inside } else { format!("{open}{inside}{close}") }
}

/// Each step against the baseline, or the subject against each peer: as a chart, and in words.
fn matches(results: &Results, group: &Group<'_>) -> String {
    let side = usize::from(results.baseline().is_none());
    let (mut rows, mut items) = (Vec::new(), Vec::new());
    for contenders in results.matches() {
        let contrast = group.contrast(contenders);
        let [ours, theirs] = contenders.map(|contender| &results.contenders[contender]);
        let [our_time, their_time] = contenders.map(|contender| medians(results, group, contender));
        let verdict = match (contrast.call(), bounds(&contrast)) {
            _ if contrast.mixed => "mixed, since its cells disagree".to_owned(),
            (Call::Open, Some(bounds)) => format!("{} to tell, {bounds}", change(&contrast)),
            (Call::Open, None) => format!("{} to tell", change(&contrast)),
            _ => change(&contrast) + &price(&contrast),
        };
        let name = &results.contenders[contenders[side]];
        let (ours, theirs) = (Escaped(ours), Escaped(theirs));
        items
            .push(format!("<b>{ours}</b>, {our_time}, against {theirs}, {their_time}: {verdict}."));
        rows.push((name.clone(), contrast));
    }
    if rows.is_empty() {
        return String::new();
    }
    let heading = place(group);
    let chart = intervals(&heading, results.judged(), &rows);
    panels(vec![(heading, chart)]) + &list(items.into_iter())
}

/// The subject's verdict in each cell, where there are several of a kind.
fn cell_by_cell(results: &Results) -> String {
    let label = results.labeller();
    let panel = |group: Group<'_>| {
        let row = |cell: Group<'_>| Some((label(cell.cells[0]), cell.verdict()?.1));
        let rows = group.each().take(MAX_PANELS).map(row).collect::<Option<Vec<_>>>()?;
        let rival = results.baseline().map_or("its best peer", |base| &results.contenders[base]);
        let kind = if group.is_stress() { "Stress tests" } else { "Typical" };
        let heading = format!("{kind}: {} against {rival}", results.contenders[results.subject()]);
        let chart = intervals(&heading, results.judged(), &rows);
        Some((heading, chart))
    };
    let several = Group::all(results).any(|group| group.cells.len() > 1);
    panels(Group::all(results).filter(|_| several).filter_map(panel).collect())
}

/// The first cell's is open, and the others' are folded.
fn waterfalls(results: &Results) -> String {
    let (mut html, label) = (String::new(), results.labeller());
    for cell in Group::all(results).flat_map(|group| group.cells) {
        let Some(waterfall) = &cell.waterfall else { continue };
        let mut about =
            format!("Trial {}, the most usual of the first {}.", waterfall.trial, waterfall.among);
        if waterfall.rows.len() < waterfall.requests {
            about +=
                &format!(" It shows {} of {} requests.", waterfall.rows.len(), waterfall.requests);
        }
        if let Some(row) = waterfall.rows.iter().find(|row| row.named) {
            about += &format!(" The named request, number {}, is on yellow.", row.number);
        }
        html += &format!(
            "<details{}><summary>{}</summary><p class=\"quiet\">{about}</p>{}</details>\n",
            if html.is_empty() { " open" } else { "" },
            Escaped(&label(cell)),
            panels(closeups::waterfalls(results, waterfall))
        );
    }
    html
}

fn losses(results: &Results) -> String {
    let causes = |cell: &CellResult| -> BTreeSet<_> {
        cell.series.iter().flat_map(|series| closeups::shares(series).into_keys()).collect()
    };
    let (mut cells, label) = (charts::shown_cells(results), results.labeller());
    cells.retain(|cell| !causes(cell).is_empty());
    if cells.is_empty() && results.all_trials().any(|trial| trial.packets.is_some()) {
        return "<p>None was lost.</p>".to_owned();
    }
    let key = cells.iter().flat_map(|cell| causes(cell)).collect::<BTreeSet<_>>().into_iter();
    let key = key.map(closeups::explain).map(|(name, meaning, colour)| {
        format!(
            "<span class=\"swatch\" style=\"background:{colour}\"></span><b>{name}</b>: {meaning}"
        )
    });
    let panel = |cell: &&CellResult| {
        (format!("Packets lost, by cause: {}", label(cell)), closeups::losses(&label(cell), cell))
    };
    wrapped("<div class=\"key\">", list(key), "</div>") + &panels(cells.iter().map(panel).collect())
}

/// A table for each workload, with a row for each network and RTT.
fn heat_maps(results: &Results) -> String {
    let measure = results.headline();
    if Sweep::of(results) != Some(Sweep::Loss)
        || results.contenders.len() < 2
        || !measure.less_is_better()
    {
        return String::new();
    }
    let shaded = |cell: &&CellResult| {
        let against = cell.against_best_peer(measure);
        let gain = against.cost().map_or(f64::NAN, f64::recip);
        let depth = if gain > 1.0 { (gain.log2() / 3.0).min(1.0) } else { 0.0 };
        let text = standing(against, f64::recip);
        let call = Group::alone(results, cell).verdict().map(|(_, contrast)| contrast.call());
        let class = if call == Some(Call::Worse) { "n behind" } else { "n" };
        format!(
            "<td class=\"{class}\" style=\"background:hsl(203 75% {:.0}%)\">{text}</td>",
            97.0 - 42.0 * depth
        )
    };
    let mut html = String::new();
    let mut swept = Sweep::Loss.groups(results);
    swept.retain(|row| row.len() > 1);
    for rows in swept.chunk_by_mut(|a, b| a[0].workload == b[0].workload) {
        rows.sort_by(|a, b| a[0].rtt_ms.total_cmp(&b[0].rtt_ms));
        let losses: String = rows[0]
            .iter()
            .map(|cell| format!("<th class=\"n\">{}</th>", Share(cell.loss)))
            .collect();
        html += &format!(
            "<h3>{}</h3><div class=\"scroll\" tabindex=\"0\"><table class=\"heat\"><tr><td></td>{losses}</tr>\n",
            Escaped(&rows[0][0].workload)
        );
        for row in rows {
            let (rtt, network, cells) = (
                row[0].rtt(),
                Escaped(&row[0].network),
                row.iter().map(shaded).collect::<String>(),
            );
            html += &format!(
                "<tr><th>{rtt}<br><span class=\"quiet\">{network}</span></th>{cells}</tr>\n"
            );
        }
        html += "</table></div>";
    }
    html
}

fn links(results: &Results) -> String {
    let mut seen = HashSet::new();
    let cells = results
        .cells
        .iter()
        .filter(|cell| !cell.settings.is_empty() && seen.insert((&cell.network, &cell.settings)));
    let item = |cell: &CellResult| {
        format!("{} ({}): {}", Escaped(&cell.network), kind(cell), Escaped(&cell.settings))
    };
    wrapped(
        "<details><summary>Every link's settings</summary>",
        list(cells.map(item)),
        "</details>",
    )
}
